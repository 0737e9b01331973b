"""Matches each day's partition once. Any number of processes or machines may share the work.

A matched partition's cache key is a hash of its trips, the map, the settings and the code.
"""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, load_arrays
from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.fleet import FleetMetadata, TripPartition
from ghostfleet_assets.core.matched_fleet import MatchedHeader, MatchedPartition
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import get_cpu_count, map_chunks
from ghostfleet_assets.core.partitions import (
    get_partition_files,
    parse_partition_key,
    write_day_partition,
)
from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.matching.rides import RideMatcher, compute_match_rate, require_min_match_rate
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import StagedArtifact
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_source_code
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class _DayTask:
    day: int
    trips_file: Path
    cache_key: str
    partition: str | None
    """The file name of its matched trips, if they are stored."""


def list_unmatched_days(workspace: Workspace, settings: Settings) -> list[int]:
    """List the current projected trips' days that have no intact matched partition."""
    store = workspace.matched_trips
    return [
        task.day
        for task in _list_tasks(workspace, settings)
        if not task.partition or store.discard_partition_if_damaged(task.partition)
    ]


def match_days(workspace: Workspace, settings: Settings, days: Iterable[int]) -> None:
    """Match and store those of `days` that have trips and are not matched yet."""
    requested_days, all_tasks = set(days), _list_tasks(workspace, settings)
    tasks = [task for task in all_tasks if task.day in requested_days and not task.partition]
    if not tasks:
        return
    network = RoadNetwork.load(workspace.road_network.get_current())
    timezone = FleetMetadata.load(workspace.projected_trips.get_current()).feed.timezone
    # The days share one pool, so that one large day or many small ones both use every core.
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        ride_matcher = RideMatcher.build(network, settings, timezone, pool)

        def match_day(task_index: int, _: int) -> None:
            task = tasks[task_index]
            projected = load_arrays(TripPartition, task.trips_file)
            rides = ride_matcher.match_rides(projected.trips, projected.ride)
            matched = MatchedPartition.from_routed_trips(
                rides.routed,
                projected.vehicle_ids,
                rides.status_counts,
                rides.trip_indices,
                rides.sources,
            )
            write_day_partition(workspace.matched_trips, task.day, matched, task.cache_key)

        map_chunks(match_day, len(tasks), chunk_size=1, label="Matching")


def list_matched_partitions(workspace: Workspace, settings: Settings) -> list[str]:
    """List every day's matched partition, in order. Raise `InputError` if one is missing."""
    tasks = _list_tasks(workspace, settings)
    if missing := [task.day for task in tasks if not task.partition]:
        raise InputError(f"{to_date(missing[0])} is not matched. Materialize matched_trips again.")
    return [task.partition for task in tasks if task.partition]


def write_metadata(
    staged: StagedArtifact, workspace: Workspace, settings: Settings, partitions: list[str]
) -> None:
    """Fill a `matched_trips` artifact that consists of `partitions`."""
    status_counts, fix_count, totals = Counter[str](), 0, np.zeros((3, len(RideOutcome)))
    for partition in partitions:
        header = load_arrays(
            MatchedHeader, workspace.matched_trips.partitions_directory / partition
        )
        status_counts.update({status: int(count) for status, count in header.status_counts.items()})
        fix_count += int(header.sizes.sum())
        if sources := header.sources:
            columns = (sources.is_first, sources.length_m / 1000, sources.kept_length_m / 1000)
            totals += [ragged.sum_groups(sources.outcome, c, len(RideOutcome)) for c in columns]
    require_min_match_rate(status_counts)
    FleetMetadata.load(workspace.projected_trips.get_current()).save(staged.directory)
    staged.partition_names += partitions
    staged.details.update(
        trips=status_counts["kept"],
        fixes=fix_count,
        match_rate=round(compute_match_rate(status_counts), 4),
        dropped={status: count for status, count in status_counts.items() if status != "kept"},
        **_summarize_rides(*totals),
        settings=settings.matching.model_dump(),
    )


def _summarize_rides(ride_counts: Floats, total_km: Floats, matched_km: Floats) -> dict[str, int]:
    """Summarize totals by `RideOutcome`. An external ride's unmatched part is beyond the map."""
    lost_km = np.maximum(total_km - matched_km, 0)
    return {
        **{f"{outcome.name.lower()}_rides": round(ride_counts[outcome]) for outcome in RideOutcome},
        "matched_km": round(matched_km.sum()),
        "unmatched_km": round(lost_km[[RideOutcome.ON_MAP, RideOutcome.UNMATCHED]].sum()),
        "beyond_map_km": round(lost_km[[RideOutcome.EXTERNAL, RideOutcome.OFF_MAP]].sum()),
    }


def _list_tasks(workspace: Workspace, settings: Settings) -> list[_DayTask]:
    roads, trips = workspace.road_network.get_current(), workspace.projected_trips.get_current()
    timezone, code = (
        FleetMetadata.load(trips).feed.timezone,
        hash_source_code("ghostfleet_assets.matching"),
    )
    configuration_key = compute_cache_key(
        roads.id, timezone, settings.matching, settings.trips, code
    )
    stored = {parse_partition_key(name): name for name in workspace.matched_trips.list_partitions()}
    return [
        _DayTask(day, file, key := compute_cache_key(configuration_key, file.name), stored.get(key))
        for day, file in get_partition_files(trips).items()
    ]
