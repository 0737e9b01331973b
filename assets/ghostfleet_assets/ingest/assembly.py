"""Builds the `projected_trips` artifact from stored fixes: day partitions and their metadata."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb
import numpy as np

from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.fix_intervals import INTERVALS_S
from ghostfleet_assets.core.fleet import (
    DayStatistics,
    FeedMetadata,
    Fleet,
    FleetMetadata,
    count_trips_by_vehicle,
)
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.ingest.holdout import mask_held_out_vehicles
from ghostfleet_assets.ingest.plausibility import list_vehicle_id_warnings, require_plausible_fleet
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.ingest.segmentation.bounding_box import BoundingBox
from ghostfleet_assets.ingest.segmentation.incremental import (
    DayPartitionState,
    DayStates,
    IncrementalSegmenter,
    save_day_states,
)
from ghostfleet_assets.ingest.segmentation.time_buckets import TimeBucketIndex, sample_positions
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import ArtifactStore, StagedArtifact


@dataclass(frozen=True)
class SegmentedFeed:
    """The result of segmenting a feed.

    Attributes:
        segmented_days: The days that were segmented; the other partitions were reused.
        row_count: The number of input rows: the fixes in trips, plus all of `dropped`.
        dropped: Row counts by drop reason.
        warnings: Signs that the vehicle column is misread.
    """

    metadata: FleetMetadata
    store: ArtifactStore
    day_states: DayStates
    segmented_days: list[int]
    row_count: int
    dropped: Counter[str]
    warnings: list[str]

    @property
    def partition_files(self) -> list[Path]:
        """The partitions of the days that have trips, in order."""
        names = (state.partition for state in self.day_states.values())
        return [self.store.partitions_directory / name for name in names if name]

    @cached_property
    def fleet(self) -> Fleet:
        """All the trips, loaded."""
        return Fleet.from_partitions(self.metadata, self.partition_files)

    @property
    def metrics(self) -> dict[str, object]:
        """Exact counts, for the data's owner only."""
        feed, trip_counts = self.metadata.feed, count_trips_by_vehicle(self.partition_files)
        held_out_counts = self.metadata.select_held_out(trip_counts)
        complete_day_count = max(0, feed.last_day - feed.first_day + 1)
        states = self.day_states.values()
        lost_rides = sum((Counter(state.lost_rides) for state in states), Counter[str]())
        lost_m = sum((Counter(state.lost_m) for state in states), Counter[str]())
        return {
            "rows": self.row_count,
            "fixes": sum(state.fix_count for state in states),
            "trips": trip_counts.total(),
            "rides": sum(state.ride_count for state in states),
            "length_km": _to_km(sum(state.length_m for state in states)),
            "lost_rides": lost_rides.total(),
            "lost_km": _to_km(lost_m.total()),
            "losses": {
                reason: {"rides": lost_rides[reason], "km": _to_km(lost_m[reason])}
                for reason in sorted(lost_rides | lost_m, key=lambda r: (-lost_rides[r], r))
            },
            "vehicles": len(trip_counts),
            "held_out_trips": held_out_counts.total(),
            "held_out_vehicles": len(held_out_counts),
            "interval_s": feed.interval_s,
            "first_day": str(to_date(feed.first_day)),
            "last_complete_day": str(to_date(feed.last_day)) if complete_day_count else None,
            "complete_days": complete_day_count,
            "dropped": dict(self.dropped.most_common()),
        }

    def save(self, staged: StagedArtifact) -> None:
        """Write the metadata and the list of partitions into an artifact."""
        self.metadata.save(staged.directory)
        save_day_states(self.day_states, staged.directory)
        staged.partition_names += [file.name for file in self.partition_files]
        staged.details.update(self.metrics)

    def require_trips(self) -> None:
        """Raise `InputError` if every row was dropped."""
        if not self.partition_files:
            raise InputError(
                f"No trip is left of {self.row_count:,} rows: "
                f"{_format_reasons(self.dropped)}. Check "
                "[gps.columns], and that the limits in [trips] suit the feed."
            )


def assemble_fleet(
    db: duckdb.DuckDBPyConnection,
    fixes: RawGpsDataset,
    network: RoadNetwork,
    settings: Settings,
    split_key: bytes,
    store: ArtifactStore,
    previous_states: DayStates,
) -> SegmentedFeed:
    """Segment the days that differ from `previous_states` into `store`. There may be no trips."""
    gps, box = settings.gps, BoundingBox.from_network(network)
    if fixes.row_count == fixes.drop_counts.total():
        raise InputError(f"No row is usable: {_format_reasons(fixes.drop_counts)}.")
    buckets = TimeBucketIndex.from_fixes(db, fixes, settings)
    box.require_overlap(sample_positions(db, fixes))
    require_plausible_fleet(db, fixes, buckets, gps)
    segmenter = IncrementalSegmenter(db, fixes, buckets, box, settings, store)
    states, segmented_days = segmenter.update_days(previous_states)
    dropped = Counter(vacant=int(buckets.vacant_counts.sum()))
    dropped = sum((Counter(state.dropped) for state in states.values()), dropped)
    _require_distinct_vehicles(dropped, fixes.row_count - fixes.drop_counts.total())

    interval_s, span = gps.interval_s or _find_modal_interval_s(states), buckets.span
    is_held_out = mask_held_out_vehicles(buckets.vehicle_ids, split_key, settings.holdout.share)
    index = FleetMetadata(
        feed=FeedMetadata(
            gps.timezone, interval_s, span.first_day, span.last_day, fixes.marks_rides
        ),
        vehicle_ids=buckets.vehicle_ids,
        held_out=is_held_out.tolist(),
        is_last_day_ambiguous=span.is_ambiguous,
        held_back_rows=buckets.count_held_back_rows(),
        unusable_file_count=fixes.unusable_file_count,
        days={day: _summarize_day(day, state, buckets) for day, state in states.items()},
    )
    return SegmentedFeed(
        index,
        store,
        states,
        segmented_days,
        fixes.row_count,
        fixes.drop_counts + dropped,
        list_vehicle_id_warnings(db, fixes, buckets),
    )


def _summarize_day(day: int, state: DayPartitionState, buckets: TimeBucketIndex) -> DayStatistics:
    row_count, vacant_count = buckets.count_rows(day)
    return DayStatistics(
        vehicle_count=buckets.vehicle_counts[day],
        row_count=row_count,
        dropped={**state.dropped, "vacant": vacant_count},
        vehicle_aliases=state.vehicle_aliases,
        nested_ride_count=state.nested_ride_count,
    )


def _require_distinct_vehicles(dropped: Counter[str], usable_count: int) -> None:
    occupied_count = usable_count - dropped["vacant"] - dropped["repeated_row"]
    conflict_count = dropped["two_places_at_once"] + dropped["wild_fix"]
    if conflict_count > occupied_count / 3:
        raise InputError(
            f"{conflict_count:,} of {occupied_count:,} fixes put a vehicle in two places at once, "
            "or move it too fast. Either gps.columns.vehicle does not tell vehicles apart, or the "
            "times have lost their seconds, as when a spreadsheet saves them."
        )


def _to_km(length_m: int) -> float:
    return round(length_m / 1000, 1)


def _format_reasons(dropped: Counter[str]) -> str:
    return ", ".join(f"{row_count:,} {reason}" for reason, row_count in dropped.most_common())


def _find_modal_interval_s(states: DayStates) -> float:
    """Return the interval of the most trips. It is exact: a model estimates its own with noise."""
    votes = [state.interval_votes for state in states.values() if state.partition]
    return float(INTERVALS_S[np.sum(votes, axis=0).argmax() if votes else -1])
