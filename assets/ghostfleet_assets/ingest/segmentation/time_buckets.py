"""A summary of all fixes that needs no sort: the vehicles, the days, and checksums by time."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from duckdb import DuckDBPyConnection

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.calendar import (
    DAY_S,
    get_local_day,
    get_midnight_s,
    get_today,
    to_day,
    to_local_s,
)
from ghostfleet_assets.core.fleet import HeldBackRows
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.ingest.segmentation.span import Span, VehicleDays, find_span
from ghostfleet_resources.settings.inputs import GpsSettings
from ghostfleet_resources.settings.root import Settings

BUCKET_S = 600
BUCKET_SQL = f"floor(time_s / {BUCKET_S})::BIGINT"
_SAMPLE_SIZE = 5000

Period = tuple[float, float]
"""A first and a last time, in seconds since 1970 UTC."""


@dataclass(frozen=True)
class TimeBucketIndex:
    """The usable fixes, aggregated in buckets of `BUCKET_S` seconds.

    Attributes:
        vehicle_ids: Every vehicle, sorted.
        vehicle_counts: By day, the number of vehicles that have a fix.
        buckets: The non-empty buckets, sorted. The remaining arrays are per bucket.
        checksums: Independent of the order of the rows, and of the files that hold them.
    """

    gps: GpsSettings
    today: int
    vehicle_ids: list[str]
    vehicle_counts: Counter[int]
    span: Span
    buckets: Ints
    row_counts: Ints
    vacant_counts: Ints
    checksums: Ints

    @classmethod
    def from_fixes(cls, db: DuckDBPyConnection, fixes: RawGpsDataset, settings: Settings) -> Self:
        """Scan the fixes twice: by vehicle and day, and by bucket."""
        gps, today = settings.gps, get_today(settings.gps.timezone)
        vehicle_ids, activity = _summarize_vehicles(db, fixes, gps, today)
        span = find_span(activity, gps, settings.trips.max_duration_s, today)
        table = db.sql(f"""
            SELECT {BUCKET_SQL}, count(*), count(*) FILTER (ride = 0),
                   (sum(hash(hash(vehicle, time_s, x, y, ride))) % {2**63})::BIGINT
            FROM {fixes.usable_rows_sql} GROUP BY 1 ORDER BY 1
        """).to_arrow_table()
        columns = (column.to_numpy() for column in table.columns)
        return cls(gps, today, vehicle_ids, Counter(activity.day.tolist()), span, *columns)

    @cached_property
    def days(self) -> dict[int, Period]:
        """Each day that may have a fix, and when. In some zones a bucket spans midnight."""
        start_s = np.repeat(self.buckets * float(BUCKET_S), 2)
        day = get_local_day(
            start_s + np.tile([0, BUCKET_S - 1], len(self.buckets)), self.gps.timezone
        )
        days, first = np.unique(day, return_index=True)
        last = len(day) - 1 - np.unique(day[::-1], return_index=True)[1]
        periods = zip(start_s[first].tolist(), (start_s[last] + BUCKET_S).tolist(), strict=True)
        return dict(zip(days.tolist(), periods, strict=True))

    def select_buckets(self, period: Period) -> slice:
        """Return the indices of the buckets that intersect `period`."""
        first, last = (int(time_s // BUCKET_S) for time_s in period)
        return slice(*np.searchsorted(self.buckets, [first, last + 1]))

    def count_rows(self, day: int) -> tuple[int, int]:
        """Return the day's number of rows, and how many of them are vacant."""
        start_s, end_s = self.days[day]
        buckets = self.select_buckets((start_s, end_s - 1))
        return int(self.row_counts[buckets].sum()), int(self.vacant_counts[buckets].sum())

    def count_held_back_rows(self) -> HeldBackRows:
        """Count the rows after the span, by the reason that they are not read."""
        start_s = self.buckets * float(BUCKET_S)
        is_after_span = start_s >= self.span.end_s
        is_future = get_local_day(start_s, self.gps.timezone) > self.today
        past_count = int(self.row_counts[is_after_span & ~is_future].sum())
        is_declared = bool(self.gps.last_day and self.span.last_day == to_day(self.gps.last_day))
        return HeldBackRows(
            future=int(self.row_counts[is_future].sum()),
            after_last_day=past_count if is_declared else 0,
            ahead_of_fleet=0 if is_declared else past_count,
        )

    def hash_period(self, period: Period) -> str:
        """Return a hash of the period's rows, and of the part of the period inside the span."""
        buckets = self.select_buckets(period)
        bounds_s = np.clip([self.span.start_s, self.span.end_s], *period)
        arrays = (self.buckets, self.row_counts, self.checksums)
        content = b"".join(array[buckets].tobytes() for array in arrays) + bounds_s.tobytes()
        return hashlib.sha256(content).hexdigest()


def sample_positions(db: DuckDBPyConnection, fixes: RawGpsDataset) -> Floats:
    """Return a deterministic sample of the fixes in degrees, shape `(n, 2)`."""
    sample = db.sql(
        f"SELECT x, y FROM {fixes.usable_rows_sql} ORDER BY hash(x, y) LIMIT {_SAMPLE_SIZE}"
    )
    return fixes.convert_to_lonlat(np.array(sample.fetchall()))


def _summarize_vehicles(
    db: DuckDBPyConnection, fixes: RawGpsDataset, gps: GpsSettings, today: int
) -> tuple[list[str], VehicleDays]:
    """Return every vehicle's id, and the activity between `gps.first_day` and `today`."""
    start_s = get_midnight_s(to_day(gps.first_day), gps.timezone) if gps.first_day else 0.0
    end_s = get_midnight_s(today + 1, gps.timezone)
    # One UTC offset serves all dates, because these days are only used to count vehicles.
    reference_s = 1_700_000_000.0
    offset_s = to_local_s(np.array([reference_s]), gps.timezone)[0] - reference_s
    table = db.sql(f"""
        SELECT vehicle, time_s >= {start_s} AND time_s < {end_s} AS is_included,
               floor((time_s + {offset_s}) / {DAY_S})::BIGINT AS day, min(time_s), max(time_s)
        FROM {fixes.usable_rows_sql} GROUP BY ALL ORDER BY vehicle
    """).to_arrow_table()
    vehicles = table["vehicle"].combine_chunks().dictionary_encode()
    is_included, *columns = (column.to_numpy() for column in table.columns[1:])
    activity = VehicleDays(
        *(array[is_included] for array in (vehicles.indices.to_numpy(), *columns))
    )
    return vehicles.dictionary.to_pylist(), activity
