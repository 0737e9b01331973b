"""Checks of the parsed fixes against what is true of any fleet, which detect a misread column.

No message quotes a vehicle id.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ghostfleet_assets.core.calendar import DAY_S, HOUR_S
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.ingest.readers.sql import Column, quote_list
from ghostfleet_assets.ingest.segmentation.time_buckets import TimeBucketIndex
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.inputs import GpsSettings

_MIN_ROWS = 20
_MIN_ROWS_WITHOUT_VACANCY = 200
"""Fewer rows may be a single ride."""
_EXPONENT_PATTERN = re.compile(r"\d([.,]\d+[eE]\+?|[eE]\+)\d+")
# A spreadsheet shows 6 significant digits of a long number, and stores 15.
_ZERO_FILLED_PATTERN = re.compile(r"[1-9]\d{5}0{6,}|[1-9]\d{14}0{2,}")
_MIN_PLACEHOLDER_ROW_FRACTION = 0.02
_MAX_DAILY_VEHICLE_FRACTION = 0.6


def require_plausible_fleet(
    connection: DuckDBPyConnection, dataset: RawGpsDataset, index: TimeBucketIndex, gps: GpsSettings
) -> None:
    """Raise `InputError` if the vehicle, occupancy or trip column cannot mean what it should."""
    row_count, vacant_count = int(index.row_counts.sum()), int(index.vacant_counts.sum())
    _require_repeated_vehicle_ids(index, row_count)
    integer_texts = _convert_to_integer_text(connection, index.vehicle_ids)
    _require_unrounded_vehicle_ids(list(integer_texts.values()))
    if gps.numeric_vehicle_ids is None:
        _require_one_spelling(connection, dataset, integer_texts)
    if dataset.segmentation_mode == "occupancy":
        _require_varying_occupancy(row_count, vacant_count)
    if dataset.segmentation_mode == "trip" and any(t.format != "Porto" for t in dataset.tables):
        _require_no_placeholder(connection, dataset, row_count)


def list_vehicle_id_warnings(
    connection: DuckDBPyConnection, dataset: RawGpsDataset, index: TimeBucketIndex
) -> list[str]:
    """Warn of files that follow another in time, and share no vehicle id with any earlier file."""
    daily_counts = list(index.vehicle_counts.values())
    is_stable = len(daily_counts) > 2 and (
        median(daily_counts) > _MAX_DAILY_VEHICLE_FRACTION * len(index.vehicle_ids)
    )
    if is_stable or dataset.file_count == 1 or all(t.has_ids_in_paths for t in dataset.tables):
        return []
    files = connection.sql(f"""
        SELECT min(time_s) AS start_s, max(time_s), list(DISTINCT vehicle) AS vehicle_ids
        FROM {dataset.tables_sql} WHERE problem IS NULL
        GROUP BY filename, file_index HAVING len(vehicle_ids) > 1 ORDER BY start_s
    """).fetchall()
    known_ids, change_count = set[str](), 0
    for (start_s, end_s, vehicle_ids), (next_start_s, _, next_ids) in pairwise(files):
        known_ids.update(vehicle_ids)
        is_later = next_start_s > max(end_s - HOUR_S, (start_s + end_s) / 2)
        change_count += is_later and known_ids.isdisjoint(next_ids)
    if not change_count:
        return []
    return [
        f"The vehicle ids change from file to file: {change_count:,} of {len(files):,} files share "
        "no id with an earlier one. One vehicle can then be both trained on and held out, and "
        'privacy.unit = "vehicle" does not cover it. Check gps.columns.vehicle.'
    ]


def _require_repeated_vehicle_ids(index: TimeBucketIndex, row_count: int) -> None:
    # Row numbers may restart in each day's file, so each id is counted once per day.
    id_count = max(len(index.vehicle_ids), index.vehicle_counts.total())
    if row_count >= _MIN_ROWS and id_count > row_count / 2:
        raise SettingsError(
            f"Nearly every row has a vehicle of its own: {row_count:,} rows have "
            f"{len(index.vehicle_ids):,} vehicle ids, so that column numbers the rows. Set "
            "gps.columns.vehicle to the column that identifies the vehicle."
        )


def _convert_to_integer_text(
    connection: DuckDBPyConnection, vehicle_ids: Sequence[str]
) -> dict[str, str]:
    """Map each id to itself, or to its digits if it is an integer that is written as a float."""
    ids = connection.from_arrow(pa.table({"vehicle": vehicle_ids}))
    return dict(ids.project(f"vehicle, {Column('vehicle').integer_text_sql}").fetchall())


def _require_unrounded_vehicle_ids(vehicle_ids: Sequence[str]) -> None:
    if any(map(_EXPONENT_PATTERN.fullmatch, vehicle_ids)) or (
        len(vehicle_ids) > 1 and all(map(_ZERO_FILLED_PATTERN.fullmatch, vehicle_ids))
    ):
        raise InputError(
            "The vehicle ids have lost digits: they were rounded to numbers of the form "
            "1.23457E+14, so several vehicles may share one. Export the column of "
            "gps.columns.vehicle as text, without a spreadsheet."
        )


def _require_one_spelling(
    connection: DuckDBPyConnection, dataset: RawGpsDataset, integer_texts: dict[str, str]
) -> None:
    """Reject ids that are the same number, unless only leading zeros differ and they coexist."""
    spellings = defaultdict(list)
    for vehicle_id, text in integer_texts.items():
        if text.isdecimal():
            spellings[text.lstrip("0")].append(vehicle_id)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups:
        return
    ambiguous_ids = [vehicle_id for group in groups for vehicle_id in group]
    rows = connection.sql(f"""
        SELECT vehicle, min(time_s), max(time_s) FROM {dataset.usable_rows_sql}
        WHERE vehicle IN {quote_list(ambiguous_ids)} GROUP BY vehicle
    """).fetchall()
    periods = {vehicle_id: (start_s, end_s) for vehicle_id, start_s, end_s in rows}
    for group in groups:
        starts_s, ends_s = zip(*(periods[vehicle_id] for vehicle_id in group), strict=True)
        if max(starts_s) > min(ends_s) or not all(map(str.isdecimal, group)):
            raise SettingsError(
                "Some vehicle ids are one number in two spellings, with and without a fraction "
                "or leading zeros. Set gps.numeric_vehicle_ids to true if those are one vehicle, "
                "or to false if they are two."
            )


def _require_varying_occupancy(row_count: int, vacant_count: int) -> None:
    if row_count >= _MIN_ROWS_WITHOUT_VACANCY and vacant_count in (0, row_count):
        raise SettingsError(
            f"All {row_count:,} rows are {'vacant' if vacant_count else 'occupied'}, so the "
            "occupancy column marks no rides. Check gps.columns.occupied and gps.occupied_values, "
            'or set gps.columns.occupied = "" to split trips at stops and gaps.'
        )


def _require_no_placeholder(
    connection: DuckDBPyConnection, dataset: RawGpsDataset, row_count: int
) -> None:
    """Reject a trip id that all rows have, or that recurs between the rides of a vehicle's day."""
    rows = dataset.usable_rows_sql
    [(max_row_count,)] = connection.sql(f"""
        SELECT coalesce(max(row_count), 0)
        FROM (SELECT count(*) AS row_count FROM {rows} WHERE ride <> 0 GROUP BY ride)
    """).fetchall()
    if row_count >= _MIN_ROWS_WITHOUT_VACANCY and max_row_count in (0, row_count):
        raise SettingsError(
            f"The trip id never varies in {row_count:,} rows, so it marks no rides. Set "
            'gps.columns.trip to another column, or to "" to ignore it.'
        )
    if max_row_count < _MIN_PLACEHOLDER_ROW_FRACTION * row_count:
        return  # Avoids a sort.
    # A run is a vehicle's consecutive rows with one id.
    runs = connection.sql(f"""
        SELECT count(*) AS run_count, count(DISTINCT (vehicle, floor(time_s / {DAY_S}))),
               sum(run_count) OVER ()
        FROM (SELECT *, lag(ride) OVER (PARTITION BY vehicle ORDER BY time_s, ride) AS previous
              FROM {rows})
        WHERE ride <> 0 AND ride IS DISTINCT FROM previous
        GROUP BY ride ORDER BY ALL DESC LIMIT 2
    """).fetchall()
    if not runs:
        return
    (run_count, vehicle_day_count, total_count), *others = runs
    next_run_count = others[0][0] if others else 0
    if run_count >= max(1.5 * vehicle_day_count, 2 * next_run_count, total_count / 4, 3):
        raise SettingsError(
            f"One trip id is shared by the vehicles and recurs between their rides, {run_count:,} "
            'times, so it means "no ride". List it in gps.no_trip_values, such as ["0"], or set '
            'gps.columns.trip = "" to ignore the column.'
        )
