"""Segments only the days whose rows have changed, with the same result as segmenting all.

The segmenter processes each run on its own. So a day depends on its own rows, on the runs that it
shares with other days, and on a margin in which a new row could extend a run. That period is
recorded when the day is segmented. While its rows stay the same, so does the day's partition.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import duckdb
import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.core.calendar import HOUR_S, get_local_day
from ghostfleet_assets.core.fix_intervals import INTERVALS_S, classify_intervals
from ghostfleet_assets.core.fleet import FullTripPartition, Rides, VacantRuns
from ghostfleet_assets.core.parallel import map_in_order, track_progress
from ghostfleet_assets.core.partitions import select_partitions, write_day_partition
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.ingest.segmentation.bounding_box import BoundingBox
from ghostfleet_assets.ingest.segmentation.duplicates import (
    count_nested_trips,
    find_duplicate_trips,
    mask_runs_beside_duplicates,
)
from ghostfleet_assets.ingest.segmentation.segmenter import TripSegmenter, get_max_gap_s
from ghostfleet_assets.ingest.segmentation.sorting import BATCH_ROWS, iter_sorted_batches, to_tracks
from ghostfleet_assets.ingest.segmentation.time_buckets import Period, TimeBucketIndex
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact, ArtifactStore
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_source_code

_STATES_FILE = "cuts.json"
_INITIAL_MARGIN_S = 12 * HOUR_S
_MARGIN_GROWTH = 4


class DayPartitionState(BaseModel):
    """The result of segmenting one day's rows."""

    overnight_period: Period | None
    """The extent of the runs that it shares with other days."""
    cache_key: str
    """A hash of its rows, the map, the settings and the code."""
    dropped: dict[str, int]
    lost_rides: dict[str, int] = {}
    lost_m: dict[str, int] = {}
    """These three are by drop reason: fixes, whole rides and meters."""
    partition: str | None = None
    """The file of its trips, if it has any."""
    fix_count: int = 0
    ride_count: int = 0
    length_m: int = 0
    interval_votes: list[int] = []
    """For each of `INTERVALS_S`, the number of trips with that interval."""
    vehicle_aliases: list[tuple[str, str]] = []
    """Pairs of vehicle ids under which the same ride appeared."""
    nested_ride_count: int = 0


DayStates = dict[int, DayPartitionState]


class _StoredStates(BaseModel):
    format_version: Literal[2] = 2
    days: DayStates


def save_day_states(states: DayStates, directory: Path) -> None:
    """Write the states into an artifact's directory."""
    content = _StoredStates(days=states).model_dump_json()
    (directory / _STATES_FILE).write_text(content, encoding="utf-8")


def load_day_states(artifact: Artifact | None) -> DayStates:
    """Read an artifact's states. They are a cache: empty if damaged or of another version."""
    if artifact and not select_partitions(artifact, ()).find_modified_files():
        with suppress(OSError, ValidationError):
            content = (artifact.directory / _STATES_FILE).read_bytes()
            return _StoredStates.model_validate_json(content).days
    return {}


@dataclass(frozen=True)
class IncrementalSegmenter:
    """Keeps the partitions in `store` up to date with `fixes`."""

    db: duckdb.DuckDBPyConnection
    fixes: RawGpsDataset
    index: TimeBucketIndex
    box: BoundingBox
    settings: Settings
    store: ArtifactStore

    def update_days(self, previous: DayStates) -> tuple[DayStates, list[int]]:
        """Return every day's state, in order, and the days that had to be segmented."""
        states = {
            day: state
            for day, state in previous.items()
            if day in self.index.days
            and state.cache_key == self._compute_cache_key(day, state.overnight_period)
            and not (state.partition and self.store.discard_partition_if_damaged(state.partition))
        }
        stale_days = [day for day in self.index.days if day not in states]
        margin_s = _INITIAL_MARGIN_S
        while pending_days := [day for day in stale_days if day not in states]:
            is_selected = np.zeros(len(self.index.buckets), dtype=bool)
            for day in pending_days:
                overnight_period = previous[day].overnight_period if day in previous else None
                start_s, end_s = self._get_dependency_period(day, overnight_period)
                is_selected[self.index.select_buckets((start_s - margin_s, end_s + margin_s))] = (
                    True
                )
            states.update(self._segment_days(pending_days, is_selected))
            margin_s *= _MARGIN_GROWTH
        return dict(sorted(states.items())), stale_days

    def _segment_days(
        self, days: list[int], is_selected: Bools
    ) -> Iterator[tuple[int, DayPartitionState]]:
        """Segment the selected buckets. Omit a day that turns out to depend on other buckets."""
        totals, timezone = self._create_segmenter(), self.settings.gps.timezone
        chunks: dict[int, list[tuple[Trips, Rides]]] = defaultdict(list)
        vacant_chunks: dict[int, list[Trips]] = defaultdict(list)
        batches = iter_sorted_batches(self.db, self.fixes, self.index, is_selected)
        batch_count = int(self.index.row_counts[is_selected].sum()) // BATCH_ROWS + 2
        results = track_progress(
            map_in_order(self._segment_batch, batches), "Segmenting", total=batch_count
        )
        first_ride_number = 0
        for row_count, segmenter, trips, rides, vacant in results:
            rides = replace(rides, number=rides.number + first_ride_number)
            for day, rows in _split_by_day(trips, timezone):
                chunks[day].append((_slice_trips(trips, rows), rides.take(rows)))
            for day, rows in _split_by_day(vacant, timezone):
                vacant_chunks[day].append(_slice_trips(vacant, rows))
            totals.merge_statistics(segmenter)
            first_ride_number += row_count

        def store_partition(day: int) -> tuple[int, DayPartitionState]:
            period = totals.overnight_periods.get(day)
            state = DayPartitionState(
                overnight_period=period,
                cache_key=self._compute_cache_key(day, period),
                dropped=totals.dropped[day],
                lost_rides=totals.lost_rides[day],
                lost_m=totals.lost_m[day],
            )
            if day in chunks:
                self._store_trips(day, chunks[day], vacant_chunks.get(day), state)
            return day, state

        def has_all_rows(day: int) -> bool:
            period = self._get_dependency_period(day, totals.overnight_periods.get(day))
            return bool(is_selected[self.index.select_buckets(period)].all())

        return map_in_order(store_partition, filter(has_all_rows, days))

    def _create_segmenter(self) -> TripSegmenter:
        limits, timezone = self.settings.trips, self.settings.gps.timezone
        return TripSegmenter(
            limits, self.box, self.index.span, timezone, self.fixes.segmentation_mode
        )

    def _segment_batch(self, rows: pa.Table) -> tuple[int, TripSegmenter, Trips, Rides, Trips]:
        segmenter, tracks = self._create_segmenter(), to_tracks(rows, self.fixes)
        trips, rides = segmenter.segment_tracks(tracks)
        return len(rows), segmenter, trips, rides, segmenter.segment_vacant_runs(tracks)

    def _store_trips(
        self,
        day: int,
        chunks: list[tuple[Trips, Rides]],
        vacant_chunks: list[Trips] | None,
        state: DayPartitionState,
    ) -> None:
        trip_chunks, ride_chunks = zip(*chunks, strict=True)
        trips, rides = Trips.concatenate(trip_chunks), Rides.concatenate(ride_chunks)
        is_duplicate, vehicle_pairs = find_duplicate_trips(trips, rides.number, self.box.crs)
        ids = self.index.vehicle_ids
        vacant = Trips.concatenate(vacant_chunks) if vacant_chunks else None
        if is_duplicate.any():
            if vacant:
                vacant = vacant.take(~mask_runs_beside_duplicates(vacant, trips, is_duplicate))
            state.dropped["duplicate_ride"] = int(trips.sizes[is_duplicate].sum())
            state.vehicle_aliases = [(ids[first], ids[second]) for first, second in vehicle_pairs]
            state.nested_ride_count = count_nested_trips(trips, is_duplicate)
            trips, rides = trips.take(~is_duplicate), rides.take(np.flatnonzero(~is_duplicate))
        partition = FullTripPartition.from_rides(trips, rides, ids)
        if vacant:
            partition = replace(partition, vacant=VacantRuns.from_runs(vacant, ids))
        state.partition = write_day_partition(self.store, day, partition)
        state.fix_count, state.ride_count = len(trips.time_s), len(np.unique(rides.number))
        state.length_m = round(float(trips.length_m.sum()))
        votes = np.bincount(classify_intervals(trips), minlength=len(INTERVALS_S))
        state.interval_votes = votes.tolist()

    def _get_dependency_period(self, day: int, overnight_period: Period | None) -> Period:
        times_s, limits = (*self.index.days[day], *(overnight_period or ())), self.settings.trips
        # An occupancy dropout joins two runs that are up to two time steps apart.
        margin_s = max(get_max_gap_s(limits, self.fixes.segmentation_mode), 2 * limits.max_gap_s)
        return min(times_s) - margin_s, max(times_s) + margin_s

    def _compute_cache_key(self, day: int, overnight_period: Period | None) -> str:
        period = self._get_dependency_period(day, overnight_period)
        return compute_cache_key(self._configuration_key, self.index.hash_period(period))

    @cached_property
    def _configuration_key(self) -> str:
        fixes, box = self.fixes, self.box
        return compute_cache_key(
            (self.settings.trips, self.settings.gps.timezone, fixes.segmentation_mode, fixes.crs),
            (box.crs, box.min_xy.tolist(), box.max_xy.tolist()),
            (hash_source_code("ghostfleet_assets.ingest"), duckdb.__version__),
        )


def _split_by_day(trips: Trips, timezone: str) -> Iterator[tuple[int, slice]]:
    """Return each day with its rows in `trips`, which must be sorted by day."""
    days, starts, sizes = np.unique(
        get_local_day(trips.start_s, timezone), return_index=True, return_counts=True
    )
    return zip(days.tolist(), map(slice, starts, starts + sizes, strict=True), strict=True)


def _slice_trips(trips: Trips, rows: slice) -> Trips:
    """Return a view of consecutive trips, without copying their fixes."""
    offsets = trips.offsets[rows.start : rows.stop + 1]
    fixes = slice(offsets[0], offsets[-1])
    return Trips(offsets - offsets[0], trips.vehicle[rows], trips.time_s[fixes], trips.xy[fixes])
