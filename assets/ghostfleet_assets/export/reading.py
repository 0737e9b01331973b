"""Reads synthetic trajectories from a file written by ghostfleet or by any other generator."""

import glob
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.errors import InputError

REQUIRED_COLUMNS = ("vehicle_id", "trip_id", "timestamp", "lon", "lat")
MAX_FILE_BYTES = 20 * 2**30
_ID_COLUMNS = REQUIRED_COLUMNS[:2]
_MAX_EPOCH_S = 1e11
"""A larger epoch timestamp is in milliseconds: this is the year 5138 in s, and 1973 in ms."""


@dataclass(frozen=True)
class FixTable:
    """A file's distinct rows, sorted by vehicle id, trip id and time.

    Attributes:
        offsets: Shape `(trip_count + 1,)`. Trip i has the fixes `offsets[i]:offsets[i + 1]`.
        ids: One row per trip, with its `vehicle_id` and `trip_id`.
        time_s: Shape `(fix_count,)`. Seconds since the Unix epoch.
        lonlat: Shape `(fix_count, 2)`. WGS 84 degrees.
    """

    offsets: Ints
    ids: pa.Table
    time_s: Floats
    lonlat: Floats

    @property
    def vehicle(self) -> Ints:
        """Each trip's vehicle, shape `(trip_count,)`, numbered consecutively from 0."""
        indices: Ints = np.cumsum(_differs_from_previous(self.ids["vehicle_id"])) - 1
        return indices

    def project(self, crs: str) -> Trips:
        """Return the trips in `crs`. Raise `InputError` if a fix cannot be projected to it."""
        xy = to_xy(self.lonlat, crs)
        if not np.isfinite(xy).all():
            raise InputError(f"Some fixes cannot be projected to {crs}. Are lon and lat swapped?")
        return Trips(self.offsets, self.vehicle, self.time_s, xy)


def read_fixes(file: Path) -> FixTable:
    """Read `REQUIRED_COLUMNS` from a Parquet, GeoPackage or CSV file.

    Raises:
        InputError: If the file is unreadable or any row is invalid. The gates must test every
            row, so none is dropped. The message quotes no value from the file.
    """
    if not (file.is_file() and file.stat().st_size):
        raise InputError(f"{file} is missing or empty.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} exceeds the size limit of {MAX_FILE_BYTES // 2**30} GiB.")
    with duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": ""}
    ) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        table = _cast_columns(_open_relation(connection, file), file).to_arrow_table()
    _require_valid_rows(table, file)
    fixes = _group_by_trip(table, file)
    del table
    # Arrow's memory pool otherwise retains gigabytes that NumPy cannot reuse.
    pa.default_memory_pool().release_unused()
    return fixes


def _open_relation(connection: duckdb.DuckDBPyConnection, file: Path) -> duckdb.DuckDBPyRelation:
    try:
        match file.suffix.lower():
            case ".parquet" | ".geoparquet" | ".pq":
                names = pq.read_schema(file).names
                columns = [name for name in names if _normalize_name(name) in REQUIRED_COLUMNS]
                return connection.from_arrow(pq.read_table(file, columns=columns or None))
            case ".gpkg":
                from pyogrio import read_arrow

                return connection.from_arrow(read_arrow(file, read_geometry=False)[1])
            case _:
                rows = connection.read_csv(glob.escape(str(file)), header=True, all_varchar=True)
                return connection.from_arrow(rows.to_arrow_table())
    except duckdb.Error, pa.ArrowException, OSError, RuntimeError:
        # The cause is dropped because the libraries' messages quote rows, which may be real.
        raise InputError(f"{file} is not a valid Parquet, GeoPackage or UTF-8 CSV file.") from None


def _normalize_name(column_name: str) -> str:
    return column_name.strip().lower()


def _cast_columns(rows: duckdb.DuckDBPyRelation, file: Path) -> duckdb.DuckDBPyRelation:
    """Select `REQUIRED_COLUMNS`, with null for a value that cannot be parsed."""
    positions = {_normalize_name(name): position for position, name in enumerate(rows.columns, 1)}
    if missing := [name for name in REQUIRED_COLUMNS if name not in positions]:
        raise InputError(
            f"{file} has no column {', '.join(missing)}. "
            f"The required columns are {', '.join(REQUIRED_COLUMNS)}."
        )
    rows = rows.project(", ".join(f'#{positions[name]} AS "{name}"' for name in REQUIRED_COLUMNS))
    types = dict(zip(REQUIRED_COLUMNS, map(str, rows.types), strict=True))

    def build_double_sql(name: str) -> str:
        value = f"""replace("{name}", ',', '.')""" if types[name] == "VARCHAR" else f'"{name}"'
        return f"try_cast({value} AS DOUBLE)"

    epoch_sql, lon_sql, lat_sql = map(build_double_sql, ("timestamp", "lon", "lat"))
    time_sql = (
        f"coalesce({epoch_sql} / if({epoch_sql} > {_MAX_EPOCH_S}, 1000, 1), "
        'epoch(try_cast("timestamp" AS TIMESTAMPTZ)))'
    )
    is_blank_sql = " AND ".join(f'"{name}" IS NULL' for name in REQUIRED_COLUMNS)
    return rows.filter(f"NOT ({is_blank_sql})").project(
        f"vehicle_id, trip_id, {time_sql} AS timestamp, {lon_sql} AS lon, {lat_sql} AS lat"
    )


def _require_valid_rows(table: pa.Table, file: Path) -> None:
    if not len(table):
        raise InputError(f"{file} has no rows.")
    for name, limit, expected in (
        ("vehicle_id", None, "an id"),
        ("trip_id", None, "an id"),
        ("timestamp", _MAX_EPOCH_S, "an ISO 8601 time or seconds since 1970"),
        ("lon", 180, "in degrees"),
        ("lat", 90, "in degrees (are lon and lat swapped?)"),
    ):
        is_valid = pc.less_equal(pc.abs(table[name]), limit) if limit else table[name].is_valid()
        if invalid_count := len(table) - pc.sum(is_valid, min_count=0).as_py():
            raise InputError(
                f"In {invalid_count:,} rows of {file}, {name} is missing or not {expected}."
            )


def _group_by_trip(table: pa.Table, file: Path) -> FixTable:
    for index, name in enumerate(_ID_COLUMNS):
        table = table.set_column(index, name, _normalize_ids(table[name]))
    sort_keys = [(name, "ascending") for name in (*_ID_COLUMNS, "timestamp")]
    table = table.combine_chunks().sort_by(sort_keys)
    changed = {name: _differs_from_previous(table[name]) for name in REQUIRED_COLUMNS}
    is_trip_start = changed["vehicle_id"] | changed["trip_id"]
    is_distinct = is_trip_start | changed["timestamp"]
    if conflict_count := np.count_nonzero(~is_distinct & (changed["lon"] | changed["lat"])):
        raise InputError(
            f"{conflict_count:,} rows of {file} repeat a trip_id and timestamp "
            "with a different position."
        )
    trip_starts = np.flatnonzero(is_trip_start[is_distinct])
    return FixTable(
        offsets=np.append(trip_starts, np.count_nonzero(is_distinct)),
        ids=table.select(_ID_COLUMNS).filter(is_trip_start),
        time_s=table["timestamp"].to_numpy()[is_distinct],
        lonlat=np.column_stack([table[name].to_numpy()[is_distinct] for name in ("lon", "lat")]),
    )


def _normalize_ids(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `ids` to int64 if that is lossless, else to strings, so that all formats sort alike."""
    if pa.types.is_integer(ids.type) and ids.type != pa.uint64():
        return ids.cast(pa.int64())
    strings = ids.cast(pa.string())
    are_integers = pc.all(pc.match_substring_regex(strings, r"^(0|-?[1-9]\d{0,17})$")).as_py()
    return strings.cast(pa.int64()) if are_integers else strings


def _differs_from_previous(column: pa.ChunkedArray) -> Bools:
    """Return whether each row differs from the previous one; true for the first row."""
    return np.append(True, pc.not_equal(column[1:], column[:-1]).to_numpy()).astype(bool)
