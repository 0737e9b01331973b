"""Conversion of input rows to a Parquet table of fixes.

The table's columns are:

- `vehicle`: the vehicle id.
- `time_s`: Unix time, in seconds.
- `x`, `y`: the position, in the input's coordinate system.
- `ride`: 0 while the vehicle is vacant, and otherwise constant within a ride.
- `problem`: the reason why the row is dropped, or NULL if it is usable.
- `file_index`: the index of the row's input file.
"""

import re
from collections import Counter
from pathlib import Path

from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import Column, build_read_parquet_sql, quote_literal
from ghostfleet_assets.ingest.readers.time_zones import (
    MAX_TIME_S,
    MIN_TIME_S,
    build_utc_offset_sql,
    get_offsets_by_zone_name,
)
from ghostfleet_assets.ingest.readers.timestamp_text import TIME_OF_DAY_PATTERN
from ghostfleet_assets.ingest.readers.timestamps import TimestampParser
from ghostfleet_assets.ingest.readers.values import (
    build_invalid_fix_sql,
    build_position_sql,
    build_ride_sql,
    build_vehicle_sql,
)
from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, GpsSettings

USABLE = "usable"
"""The key under which rows without a drop reason are counted."""

_PORTO_INTERVAL_S = 15
_ZONE_ABBREVIATION_PATTERN = r":\d\d.* [A-Z]{2,4}T$"


def write_fix_table(source: SourceTable, gps: GpsSettings, output_file: Path) -> list[Counter[str]]:
    """Parse the rows of `source`, and write them to the Parquet file `output_file`.

    Returns:
        For each input file: its row count by drop reason, or under `USABLE`.
    """
    query = _build_fixes_sql(source, gps)
    source.connection.execute(f"COPY ({query}) TO {quote_literal(output_file)} (FORMAT parquet)")
    parsed_counts = source.connection.sql(f"""
        SELECT file_index, coalesce(problem, '{USABLE}'), count(*)
        FROM {build_read_parquet_sql([output_file])} GROUP BY ALL ORDER BY ALL
    """).fetchall()
    counts_by_file = [file.drop_counts.copy() for file in source.regular_files]
    for file_index, reason, row_count in parsed_counts:
        counts_by_file[file_index][reason] += row_count
    return counts_by_file


def _build_fixes_sql(source: SourceTable, gps: GpsSettings) -> str:
    file_format = source.file_format
    time_column = source.get_column(file_format.columns.time)
    rows = TimestampParser(source, gps).build_rows_sql()
    ride, elapsed_s, is_incomplete = build_ride_sql(source, gps), "0", "false"
    if file_format.name == "Porto":
        # Each row is a trip with a polyline. If fixes are missing, the others' times are unknown.
        # A lateral join would hold every polyline in memory, whereas this projection streams.
        polyline = f"try_cast({source.get_column(file_format.columns.point).sql} AS DOUBLE[][])"
        rows = f"""(
            SELECT *, unnest(points) AS point,
                   unnest(range(greatest(len(points), 1))) AS point_index
            FROM (SELECT *, {polyline} AS points FROM {rows}))"""
        ride = f"hash({time_column.sql}) | 1"
        elapsed_s = f"{_PORTO_INTERVAL_S} * point_index"
        if "MISSING_DATA" in file_format.column_names:
            is_incomplete = f"try_cast({source.get_column('MISSING_DATA').text_sql} AS BOOLEAN)"
    x, y = build_position_sql(source, gps)
    utc_offset_s, is_clock_undeclared = _build_clock_sql(file_format.utc_offset_s, gps)
    is_vehicle_blank = str(file_format.columns.vehicle == FILE_NAME_COLUMN)
    time_text = f"coalesce({Column('time_cell').text_sql}, '')"
    return f"""
        WITH parsed AS (
            SELECT {build_vehicle_sql(source, gps)} AS vehicle, {x} AS x, {y} AS y,
                   clock_s + {elapsed_s} - if(is_naive, {utc_offset_s}, 0) AS time_s,
                   ({ride})::UBIGINT AS ride, {is_incomplete} AS is_incomplete,
                   {build_invalid_fix_sql(source)} AS is_invalid,
                   {is_clock_undeclared} AS is_clock_undeclared,
                   file_index::INTEGER AS file_index, {time_column.sql} AS time_cell
            FROM {rows})
        SELECT vehicle, time_s, x, y, ride, CASE
            WHEN is_invalid THEN 'invalid_fix'
            WHEN coalesce(vehicle, '') = '' THEN 'no_vehicle'
            WHEN time_s IS NULL THEN CASE
                WHEN {not (file_format.columns.date or gps.fixed_date)}
                    AND regexp_matches({time_text}, '{TIME_OF_DAY_PATTERN}') THEN 'no_date'
                WHEN regexp_matches({time_text}, '{_ZONE_ABBREVIATION_PATTERN}')
                    AND NOT regexp_matches({time_text}, {_build_known_zone_pattern(gps)})
                    THEN 'unknown_time_zone'
                ELSE 'unreadable_time'
            END
            WHEN is_clock_undeclared THEN 'undeclared_clock'
            WHEN isnan(time_s) THEN 'clock_change'
            WHEN time_s NOT BETWEEN {MIN_TIME_S} AND {MAX_TIME_S} THEN 'impossible_time'
            WHEN NOT coalesce(isfinite(x + y), false) OR (x = 0 AND y = 0) THEN 'no_position'
            WHEN {file_format.crs is None} AND (abs(x) > 180 OR abs(y) > 90)
                THEN if(abs(x) <= 90 AND abs(y) <= 180, 'swapped_axes', 'not_degrees')
            WHEN ride IS NULL THEN 'unreadable_occupancy'
            WHEN is_incomplete THEN 'marked_incomplete'
        END AS problem, file_index
        FROM parsed
        -- Blank rows and repeated headers are skipped, and not counted as dropped.
        WHERE time_s IS NOT NULL OR x IS NOT NULL OR y IS NOT NULL OR if({time_text} = '',
            NOT {is_vehicle_blank} AND vehicle <> '',
            {time_text} <> {quote_literal(file_format.columns.time)})
    """


def _build_known_zone_pattern(gps: GpsSettings) -> str:
    names = ["GMT", *get_offsets_by_zone_name(gps.timezone)]
    return quote_literal(f" ({'|'.join(map(re.escape, names))})$")


def _build_clock_sql(declared_offset_s: int | None, gps: GpsSettings) -> tuple[str, str]:
    """Return SQL for the UTC offset of a naive time, and for whether `gps.clock` must be set.

    It must if the file declares another offset than the local one. The offset is not applied
    silently, because the ledger records `gps.clock` to detect rides whose times have moved.
    """
    if gps.clock == "utc" or (gps.clock == "declared" and declared_offset_s is not None):
        return str(declared_offset_s or 0), "false"
    local_offset_s = build_utc_offset_sql("clock_s", gps.timezone)
    if declared_offset_s is None or "clock" in gps.model_fields_set:
        return local_offset_s, "false"
    return local_offset_s, f"if(is_naive, {local_offset_s} <> {declared_offset_s}, false)"
