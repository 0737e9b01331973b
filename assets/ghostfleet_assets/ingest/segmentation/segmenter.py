"""Segments vehicles' fixes into rides, and rides into trips.

A *run* is a sequence of fixes that is processed on its own: one ride if the feed marks rides, and
otherwise part of one vehicle's local day. Every later step sees one run and public settings, so
adding or removing a privacy unit changes no other unit's trips.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import Rides
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.core.trip_limits import find_limit_violations
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.ingest.segmentation.bounding_box import BoundingBox
from ghostfleet_assets.ingest.segmentation.kernels import detect_stay_points, filter_speed_outliers
from ghostfleet_assets.ingest.segmentation.span import Span
from ghostfleet_resources.settings.inputs import TripSettings

# The mean speed over a time step at which no passenger can have left and another boarded. A
# longer step leaves more time for a stop, so it needs a higher speed.
_NONSTOP_STEPS_S = (20, 60)
_NONSTOP_SPEEDS_MPS = (3, 8)
_MAX_DISTANCE_FROM_MAP_M = 500_000
"""A position that is farther is an error, and may have no projection."""


@dataclass(frozen=True)
class Tracks:
    """Whole vehicles' fixes, ordered so that each ride's are consecutive and sorted by time.

    Attributes:
        lonlat: Degrees, shape `(n, 2)`. The other arrays have shape `(n,)`.
        ride: 0 while vacant, and otherwise constant along a ride.
    """

    vehicle: Ints
    time_s: Floats
    lonlat: Floats
    ride: Ints


@dataclass(frozen=True)
class TripSegmenter:
    """Segments batches of vehicles, and accumulates statistics about them.

    Attributes:
        rides_by: What delimits a ride: "trip", "occupancy" or "stops".
        dropped: By day and then reason, the occupied fixes that are in no trip.
        lost_rides: Likewise, the rides of which no trip is left.
        lost_m: Likewise, the length of the dropped rides and trips, each rounded to meters.
        overnight_periods: By day, the first and last time of the runs that it shares with others.
    """

    limits: TripSettings
    box: BoundingBox
    span: Span
    timezone: str
    rides_by: str
    dropped: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    lost_rides: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    lost_m: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    overnight_periods: dict[int, tuple[float, float]] = field(default_factory=dict)

    def segment_tracks(self, tracks: Tracks) -> tuple[Trips, Rides]:
        """Return the trips, sorted by day, vehicle and time, and the ride of each."""
        runs, marks, open_ends = self._split_runs(tracks)
        self._record_overnight_runs(runs)
        rides = self._remove_outliers(runs)
        run: Ints = np.arange(len(runs))
        if self.rides_by == "stops":
            rides, run = self._split_at_stay_points(rides)
        violations = self._find_ride_violations(rides, runs.start_s[run])
        is_valid = self._filter_trips(rides, np.arange(len(rides)), violations)
        rides, run = rides.take(is_valid), run[is_valid]

        is_start = _mask_first_fixes(rides) | (rides.step_s > self.limits.max_gap_s)
        trips, ride = _regroup_fixes(rides, np.ones_like(is_start), is_start)
        # A ride is stored in the partition of its first day, so all its trips must start then.
        day = self._get_start_days(trips)
        next_day_violation = {"resumed_next_day": day != self._get_start_days(rides)[ride]}
        kept_indices = np.flatnonzero(
            self._filter_trips(
                trips, ride, find_limit_violations(trips, self.limits) | next_day_violation
            )
        )
        kept_indices = kept_indices[
            np.lexsort(
                (trips.start_s[kept_indices], trips.vehicle[kept_indices], day[kept_indices])
            )
        ]
        ride = ride[kept_indices]
        return trips.take(kept_indices), Rides(
            ride, marks[run[ride]], rides.end_s[ride], rides.start_s[ride], open_ends[run[ride]]
        )

    def segment_vacant_runs(self, tracks: Tracks) -> Trips:
        """Return the cleaned runs of vacant fixes, sorted by day, vehicle and time.

        A run ends at an occupied fix, a gap or local midnight. An occupancy dropout is part of its
        ride, and so is in no run.
        """
        if tracks.ride.all():
            return Trips.create_empty()
        if self.rides_by == "trip":
            order = np.lexsort((tracks.time_s, tracks.vehicle))
            tracks = Tracks(*(column[order] for column in vars(tracks).values()))
        rows = np.flatnonzero(tracks.ride == 0)
        vehicle, time_s = tracks.vehicle[rows], tracks.time_s[rows]
        is_start = np.ones(len(rows), dtype=bool)
        is_start[1:] = (
            (np.diff(rows) > 1)
            | (np.diff(vehicle) != 0)
            | (np.diff(time_s) > self.limits.max_gap_s)
            | (np.diff(get_local_day(time_s, self.timezone)) != 0)
        )
        offsets = np.append(np.flatnonzero(is_start), len(rows))
        xy = to_xy(tracks.lonlat.take(rows, axis=0), self.box.crs)
        runs = Trips(offsets, vehicle[is_start], time_s, xy)
        is_kept = (is_start | (runs.step_s > 0)) & self.box.contains(xy, _MAX_DISTANCE_FROM_MAP_M)
        is_kept &= (self.span.start_s <= time_s) & (time_s < self.span.end_s)
        if self.rides_by == "occupancy":
            dropouts = self._find_occupancy_dropouts(tracks, self._mask_disconnections(tracks))
            is_kept &= ~np.isin(rows[offsets[1:] - 1], dropouts).repeat(runs.sizes)
        runs, _ = _regroup_fixes(runs, is_kept, is_start)
        is_kept = filter_speed_outliers(
            runs.offsets, runs.time_s, runs.xy, self.limits.max_speed_mps
        )
        runs, _ = _regroup_fixes(runs, is_kept, _mask_first_fixes(runs))
        is_start = _mask_first_fixes(runs) | (runs.step_s > self.limits.max_gap_s)
        runs, _ = _regroup_fixes(runs, np.ones_like(is_start), is_start)
        return runs.take(np.argsort(self._get_start_days(runs), kind="stable"))

    def merge_statistics(self, other: TripSegmenter) -> None:
        """Add the statistics of a segmenter that processed other vehicles."""
        for day, reasons in other.dropped.items():
            self.dropped[day] += reasons
            self.lost_rides[day] += other.lost_rides[day]
            self.lost_m[day] += other.lost_m[day]
        for day, period in other.overnight_periods.items():
            self._extend_overnight_period(day, *period)

    def _get_start_days(self, trips: Trips) -> Ints:
        return get_local_day(trips.start_s, self.timezone)

    def _mask_disconnections(self, tracks: Tracks) -> Bools:
        """Mask the rows that no run can continue into, and one past the last: shape `(n + 1,)`."""
        is_disconnected = np.ones(len(tracks.ride) + 1, dtype=bool)
        is_disconnected[1:-1] = (np.diff(tracks.vehicle) != 0) | (
            np.diff(tracks.time_s) > get_max_gap_s(self.limits, self.rides_by)
        )
        return is_disconnected

    def _split_runs(self, tracks: Tracks) -> tuple[Trips, Ints, Bools]:
        """Return the runs of occupied fixes, with their `Rides.mark` and `Rides.open_ends`."""
        is_disconnected = self._mask_disconnections(tracks)
        is_start = is_disconnected[:-1].copy()
        is_start[1:] |= tracks.ride[1:] != tracks.ride[:-1]
        if self.rides_by == "stops":
            # Outlier removal reads a whole run, so a run must lie within one vehicle-day.
            is_start[1:] |= np.diff(get_local_day(tracks.time_s, self.timezone)) != 0
        elif self.rides_by == "occupancy":
            is_start[self._find_occupancy_dropouts(tracks, is_disconnected) + 1] = False

        occupied = np.flatnonzero(tracks.ride)
        offsets = np.append(np.flatnonzero(is_start[occupied]), len(occupied))
        first_rows, last_rows = occupied[offsets[:-1]], occupied[offsets[1:] - 1]
        xy = to_xy(tracks.lonlat.take(occupied, axis=0), self.box.crs)
        runs = Trips(offsets, tracks.vehicle[first_rows], tracks.time_s[occupied], xy)
        open_ends = np.column_stack([is_disconnected[first_rows], is_disconnected[last_rows + 1]])
        if self.rides_by != "occupancy":
            open_ends[:] = self.rides_by == "trip"
        return runs, tracks.ride[first_rows], open_ends

    def _find_occupancy_dropouts(self, tracks: Tracks, is_disconnected: Bools) -> Ints:
        """Return the last row of each dropout: one vacant timestamp within a moving ride.

        Splitting there would make one ride two privacy units. Repeated rows count once.
        """
        changes = np.flatnonzero(np.diff(tracks.ride == 0, prepend=True, append=True))
        first_rows, last_rows = changes[1:-1:2], changes[2:-1:2] - 1
        is_instant = (tracks.time_s[first_rows] == tracks.time_s[last_rows]) & (
            tracks.vehicle[first_rows] == tracks.vehicle[last_rows]
        )
        is_instant &= ~is_disconnected[first_rows] & ~is_disconnected[last_rows + 1]
        rows = np.column_stack([first_rows - 1, last_rows, last_rows + 1])[is_instant]
        xy = to_xy(tracks.lonlat[rows.ravel()], self.box.crs).reshape(-1, 3, 2)
        step_s = np.diff(tracks.time_s[rows], axis=1)
        min_step_m = step_s * np.interp(step_s, _NONSTOP_STEPS_S, _NONSTOP_SPEEDS_MPS)
        with np.errstate(invalid="ignore"):  # Far from the map, the projection is infinite.
            is_nonstop = compute_norms(np.diff(xy, axis=1)) > min_step_m
        dropouts: Ints = rows[(is_nonstop & (step_s <= self.limits.max_gap_s)).all(axis=1), 1]
        return dropouts

    def _record_overnight_runs(self, runs: Trips) -> None:
        start_s, end_s = runs.start_s, runs.end_s
        first_day, last_day = (
            get_local_day(start_s, self.timezone),
            get_local_day(end_s, self.timezone),
        )
        for run in np.flatnonzero(first_day != last_day):
            for day in range(first_day[run], last_day[run] + 1):
                self._extend_overnight_period(day, start_s[run], end_s[run])

    def _extend_overnight_period(self, day: int, start_s: float, end_s: float) -> None:
        since_s, until_s = self.overnight_periods.get(day, (np.inf, -np.inf))
        self.overnight_periods[day] = min(since_s, start_s), max(until_s, end_s)

    def _remove_outliers(self, runs: Trips) -> Trips:
        """Drop repeated, simultaneous and implausibly distant fixes. No run becomes empty."""
        is_first = _mask_first_fixes(runs)
        is_simultaneous = ~is_first & (runs.step_s == 0)
        with np.errstate(invalid="ignore"):
            is_repeated = is_simultaneous & (runs.step_m == 0)
        self._count_dropped("repeated_row", runs.time_s[is_repeated])
        self._count_dropped("two_places_at_once", runs.time_s[is_simultaneous & ~is_repeated])
        runs, _ = _regroup_fixes(runs, ~is_simultaneous, is_first)
        is_kept = filter_speed_outliers(
            runs.offsets, runs.time_s, runs.xy, self.limits.max_speed_mps
        )
        return self._filter_fixes(runs, is_kept, _mask_first_fixes(runs), "wild_fix")[0]

    def _split_at_stay_points(self, runs: Trips) -> tuple[Trips, Ints]:
        """Return the drives between stay points, each with one fix of either, and their runs."""
        radius_m, duration_s = self.limits.stop_radius_m, self.limits.stop_duration_s
        is_stationary = detect_stay_points(runs.offsets, runs.time_s, runs.xy, radius_m, duration_s)
        ends_move = ~_mask_first_fixes(runs) & ~(is_stationary & np.roll(is_stationary, 1))
        is_kept = ~is_stationary | ends_move | np.roll(ends_move, -1)
        return self._filter_fixes(runs, is_kept, ~ends_move, "stopped")

    def _find_ride_violations(self, rides: Trips, run_start_s: Floats) -> dict[str, Bools]:
        """Mask, by drop reason, the rides that are dropped whole."""
        start_s = rides.start_s
        return {
            # Otherwise another trips.max_speed_mps could move a ride to another vehicle-day.
            "resumed_next_day": self._get_start_days(rides)
            != get_local_day(run_start_s, self.timezone),
            "outside_the_days": (start_s < self.span.start_s) | (start_s >= self.span.end_s),
            "far_from_the_map": ragged.has_any_in_row(
                rides.offsets, ~self.box.contains(rides.xy, _MAX_DISTANCE_FROM_MAP_M)
            ),
            "too_long": rides.duration_s > self.limits.max_duration_s,
        }

    def _filter_fixes(
        self, trips: Trips, is_kept: Bools, is_start: Bools, reason: str
    ) -> tuple[Trips, Ints]:
        self._count_dropped(reason, trips.time_s[~is_kept])
        return _regroup_fixes(trips, is_kept, is_start)

    def _filter_trips(self, trips: Trips, ride: Ints, violations: dict[str, Bools]) -> Bools:
        """Mask the valid trips, and count each other trip under its first violation.

        A ride without a valid trip counts as lost under the violation of its first trip.
        """
        is_kept_ride = np.isin(ride, ride[~np.any(list(violations.values()), axis=0)])
        is_lost = ~is_kept_ride & (np.diff(ride, prepend=-1) > 0)
        is_valid = np.ones(len(trips), dtype=bool)
        for reason, is_violating in violations.items():
            dropped = trips.take(rows := np.flatnonzero(is_valid & is_violating))
            self._count_dropped(reason, dropped.time_s)
            with np.errstate(invalid="ignore"):  # Far from the map, the projection is infinite.
                length_m = np.nan_to_num(dropped.length_m, posinf=0).round()
            days = self._get_start_days(dropped)
            for day in np.unique(days).tolist():
                self.lost_rides[day][reason] += int(is_lost[rows][days == day].sum())
                self.lost_m[day][reason] += int(length_m[days == day].sum())
            is_valid &= ~is_violating
        return is_valid

    def _count_dropped(self, reason: str, time_s: Floats) -> None:
        days, counts = np.unique(get_local_day(time_s, self.timezone), return_counts=True)
        for day, count in zip(days.tolist(), counts.tolist(), strict=True):
            self.dropped[day][reason] += count


def get_max_gap_s(limits: TripSettings, rides_by: str) -> float:
    """Return the longest gap within a run. A marked ride's cannot exceed the longest ride."""
    return limits.max_gap_s if rides_by == "stops" else limits.max_duration_s


def _mask_first_fixes(trips: Trips) -> Bools:
    is_first = np.zeros(len(trips.time_s), dtype=bool)
    is_first[trips.offsets[:-1]] = True
    return is_first


def _regroup_fixes(trips: Trips, is_kept: Bools, is_start: Bools) -> tuple[Trips, Ints]:
    """Return the kept fixes as trips that begin at `is_start`, and each one's row in `trips`."""
    starts, kept_indices = np.flatnonzero(is_start), np.flatnonzero(is_kept)
    offsets = np.append(np.searchsorted(kept_indices, starts), len(kept_indices))
    is_nonempty = np.diff(offsets) > 0
    parent = np.searchsorted(trips.offsets, starts[is_nonempty], "right") - 1
    offsets = np.append(offsets[:-1][is_nonempty], len(kept_indices))
    xy = trips.xy.take(kept_indices, axis=0)
    return Trips(offsets, trips.vehicle[parent], trips.time_s[kept_indices], xy), parent
