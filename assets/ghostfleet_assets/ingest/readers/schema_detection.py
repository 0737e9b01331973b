"""Detection of the settings that `ghostfleet init` writes for the user to review."""

from collections import defaultdict
from dataclasses import dataclass

import duckdb

from ghostfleet_assets.ingest.readers.file_format import FileFormat, group_by_format
from ghostfleet_assets.ingest.readers.files import build_empty_input_error, find_files
from ghostfleet_assets.ingest.readers.row_limit import require_estimated_size
from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import Column, quote_literal
from ghostfleet_assets.ingest.readers.timestamps import TimestampParser
from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, GpsSettings
from ghostfleet_resources.storage.duckdb_config import build_duckdb_config
from ghostfleet_resources.workspace import Workspace

_RIDE_ROLES = ("occupied", "trip")


@dataclass(frozen=True)
class DetectedSchema:
    """The detected schema of the input files.

    Attributes:
        file_count: The number of files that are not blank.
        formats: The names of their formats.
        columns: The column name of each role on which all files agree.
        constant_roles: The roles that are not configured, and whose column never varies.
        marks_rides: Whether every file has occupancy or trip ids that vary.
        settings: The `[gps]` settings that the files declare or prove.
        warnings: What was skipped.
    """

    file_count: int
    formats: list[str]
    columns: dict[str, str]
    constant_roles: list[str]
    marks_rides: bool
    settings: dict[str, object]
    warnings: list[str]


def detect_schema(workspace: Workspace, gps: GpsSettings) -> DetectedSchema:
    """Detect the formats, columns, clock and date order of the files at `gps.path`.

    Raises:
        InputError: The files are missing, empty, too large or unreadable.
    """
    path = workspace.resolve_path(gps.path)
    listing = find_files(path)
    groups = group_by_format(listing.files, gps)
    if not groups:
        raise build_empty_input_error(path)
    require_estimated_size(path, groups)
    day_first_values, has_float_ids = set(), False
    values_by_role = defaultdict[str, set[str]](set)
    with duckdb.connect(config={**build_duckdb_config(workspace)}) as connection:
        for file_format, files in groups.items():
            with SourceTable.open(
                connection, file_format, files, gps.encoding, workspace.spill
            ) as source:
                day_first_values.add(TimestampParser(source, gps).detect_day_first())
                has_float_ids = has_float_ids or _has_float_vehicle_ids(source)
                for role in _RIDE_ROLES:
                    values_by_role[role] |= _find_two_values(source, role)
    day_first_values.discard(None)
    settings = {
        "day_first": day_first_values.pop() if len(day_first_values) == 1 else None,
        "clock": _choose_clock(list(groups)),
        "numeric_vehicle_ids": has_float_ids or None,
    }
    constant_roles = [
        role
        for role, values in values_by_role.items()
        if len(values) == 1 and getattr(gps.columns, role) is None
    ]
    ride_roles = [role for role in _RIDE_ROLES if role not in constant_roles]
    first_mapping, *other_mappings = mappings = [file_format.columns for file_format in groups]
    file_count = sum(map(len, groups.values()))
    return DetectedSchema(
        file_count=file_count,
        formats=sorted({file_format.name for file_format in groups}),
        columns={
            role: name
            for role, name in first_mapping._asdict().items()
            if name
            and role not in constant_roles
            and all(getattr(mapping, role) == name for mapping in other_mappings)
        },
        constant_roles=constant_roles,
        marks_rides=all(any(getattr(mapping, role) for role in ride_roles) for mapping in mappings),
        settings={name: value for name, value in settings.items() if value is not None},
        warnings=listing.list_warnings(file_count),
    )


def _choose_clock(file_formats: list[FileFormat]) -> str | None:
    offsets_s = {file_format.utc_offset_s for file_format in file_formats}
    return None if offsets_s == {None} else "utc" if offsets_s == {0} else "declared"


def _find_two_values(source: SourceTable, role: str) -> set[str]:
    """Return the value of the role's column in the first row, and another value if it has one."""
    columns = source.file_format.columns
    if not (name := getattr(columns, role)):
        return set()
    value = f"coalesce({source.get_column(name).integer_text_sql}, '')"
    time_text = source.get_column(columns.time).text_sql
    is_data_row = f"{time_text} NOT IN ('', {quote_literal(columns.time)})"
    query = f"SELECT {value} FROM {source.rows_sql} WHERE {is_data_row}"
    rows = source.connection.sql(f"{query} LIMIT 1").fetchall()
    if rows:
        query += f" AND {value} <> {quote_literal(rows[0][0])} LIMIT 1"
        rows += source.connection.sql(query).fetchall()
    return {text for (text,) in rows}


def _has_float_vehicle_ids(source: SourceTable) -> bool:
    """Return whether a vehicle id is an integer that a tool wrote as a float, such as 101.0."""
    name = source.file_format.columns.vehicle
    if name == FILE_NAME_COLUMN or (column := source.get_column(name)).type == "DOUBLE":
        return False
    vehicle = Column("vehicle")
    return bool(
        source.connection.sql(f"""
            FROM (SELECT DISTINCT {column.sql} AS vehicle FROM {source.rows_sql})
            WHERE {vehicle.integer_text_sql} <> {vehicle.text_sql} LIMIT 1
        """).fetchall()
    )
