"""Selects and loads the real trips with which the gates compare a sample.

These are the trips stored with the model's last spend. If old input was deleted, they may be too
few for the veto, and earlier spends' stored days are added.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Ints, load_arrays
from ghostfleet_assets.core.fleet import Fleet, FleetMetadata
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import (
    PartitionHeader,
    parse_partition_day,
    select_partitions,
)
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.minimum_data import list_unmet_requirements
from ghostfleet_resources.cpus import get_cpu_count
from ghostfleet_resources.errors import InsufficientDataError
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    from ghostfleet_assets.gates.reference import RealReference


@dataclass(frozen=True)
class RealDataSource:
    """Some days of one `matched_trips` artifact, and of the `projected_trips` behind it."""

    matched: Artifact
    projected: Artifact
    skipped_vehicle_ids: frozenset[str] = frozenset()
    """The vehicles whose trips on these days come from a newer source."""


@dataclass
class _TripCounter:
    """Counts the selected matched trips, each vehicle-day once."""

    counts: dict[int, dict[str, int]] = field(default_factory=dict)
    """By day, then by vehicle id."""
    training_ids: set[str] = field(default_factory=set)
    held_out_ids: set[str] = field(default_factory=set)

    def add_trips(self, matched: Artifact, metadata: FleetMetadata) -> bool:
        """Count the partitions of `matched`, and return whether they had a new vehicle-day."""
        is_held_out = dict(zip(metadata.vehicle_ids, metadata.held_out, strict=True))
        has_new_trips = False
        for file in matched.partition_files:
            header, counts = (
                load_arrays(PartitionHeader, file),
                self.counts.setdefault(parse_partition_day(file.name), {}),
            )
            trip_counts = np.bincount(header.vehicle).tolist()
            for vehicle_id, trip_count in zip(header.vehicle_ids, trip_counts, strict=True):
                if vehicle_id not in counts:
                    counts[vehicle_id], has_new_trips = trip_count, True
                (self.held_out_ids if is_held_out[vehicle_id] else self.training_ids).add(
                    vehicle_id
                )
        # A vehicle that any spend could train on is not held out.
        self.held_out_ids -= self.training_ids
        return has_new_trips

    def list_unmet_requirements(self) -> list[str]:
        """List what the counted trips lack for the veto."""
        held_out_trip_count = sum(
            counts.get(vehicle_id, 0)
            for counts in self.counts.values()
            for vehicle_id in self.held_out_ids
        )
        return list_unmet_requirements(
            len(self.training_ids), len(self.held_out_ids), held_out_trip_count
        )


@dataclass(frozen=True)
class RealData:
    """The stored real trips that the gates read.

    Attributes:
        sources: Newest first. The first has all its days, and each later one a single day.
        unmet_requirements: What they lack for the veto; empty if they are enough.
    """

    workspace: Workspace
    sources: list[RealDataSource]
    unmet_requirements: list[str]

    @property
    def matched_trips(self) -> list[Artifact]:
        """The artifacts that are read, newest first. Pruning must keep them and their inputs."""
        artifact_ids = dict.fromkeys(source.matched.id for source in self.sources)
        return [self.workspace.matched_trips[artifact_id] for artifact_id in artifact_ids]

    @property
    def artifact_views(self) -> list[Artifact]:
        """The matched and projected trips of each source, restricted to the days that are read."""
        return [view for source in self.sources for view in (source.matched, source.projected)]

    def require_enough_data(self) -> None:
        """Raise `InsufficientDataError` if the veto could not reach a verdict on these trips."""
        if self.unmet_requirements:
            raise InsufficientDataError(
                "The stored trips are too few for the membership veto. It needs "
                f"{'; '.join(self.unmet_requirements)}. Nothing was charged. Add more days or "
                "vehicles to the input."
            )

    def load_reference(self, network: Artifact, settings: Settings) -> RealReference:
        """Load the rides as `load_fleets` does, and the vacant runs of the same vehicle-days."""
        from ghostfleet_assets.gates.reference import RealReference  # This imports numba.

        rides, matched = self.load_fleets(network, settings)
        road_network = RoadNetwork.load(network)
        vacant = self._load_vacant(rides, road_network.crs)
        return RealReference(rides, matched, road_network, settings, vacant)

    def _load_vacant(self, rides: Fleet, crs: str) -> Fleet:
        from ghostfleet_assets.core.network_mapping import reproject_points  # This imports SciPy.

        source_vehicle_ids = [
            FleetMetadata.load(source.matched).vehicle_ids for source in self.sources
        ]
        vehicle_ids = np.unique(np.concatenate(source_vehicle_ids))
        is_held_out = np.ones(len(vehicle_ids), dtype=bool)
        is_held_out[rides.trips.vehicle[~rides.held_out]] = False
        chunks = []
        for source, ids in zip(self.sources, source_vehicle_ids, strict=True):
            runs, is_run_held_out = Fleet.load_vacant(source.projected)
            is_selected = ~np.isin(ids, list(source.skipped_vehicle_ids))[runs.vehicle]
            if len(self.sources) > 1:  # As in `_merge_fleets`.
                runs = _reindex_vehicles(runs, np.searchsorted(vehicle_ids, ids).astype(np.int32))
            is_held_out[runs.vehicle[~is_run_held_out]] = False
            source_network = self.workspace.road_network[
                source.matched.record.inputs["road_network"]
            ]
            xy = reproject_points(runs.xy, RoadNetwork.load(source_network).crs, crs)
            chunks.append(replace(runs, xy=xy).take(is_selected))
        runs = Trips.concatenate(chunks)
        return Fleet(rides.feed, runs, np.arange(len(runs)), is_held_out[runs.vehicle])

    def load_fleets(self, network: Artifact, settings: Settings) -> tuple[Fleet, MatchedFleet]:
        """Load the trips in the projection of `network`, with their routes on it.

        Trips that were matched on another network are matched again, in memory.
        """
        fleets = [self._load_source(source, network, settings) for source in self.sources]
        return fleets[0] if len(fleets) == 1 else _merge_fleets(self.sources, fleets)

    def _load_source(
        self, source: RealDataSource, network: Artifact, settings: Settings
    ) -> tuple[Fleet, MatchedFleet]:
        fleet, source_network_id = (
            Fleet.load(source.projected),
            source.matched.record.inputs["road_network"],
        )
        if source_network_id == network.id:
            return fleet, MatchedFleet.load(source.matched)
        source_crs = RoadNetwork.load(self.workspace.road_network[source_network_id]).crs
        return _match_again(fleet, source_crs, RoadNetwork.load(network), settings)


def load_current_reference(workspace: Workspace, settings: Settings) -> RealReference:
    """Load all the current matched trips, on the road network on which they were matched."""
    matched = workspace.matched_trips.get_current()
    inputs = matched.record.inputs
    source = RealDataSource(matched, workspace.projected_trips[inputs["projected_trips"]])
    network = workspace.road_network[inputs["road_network"]]
    return RealData(workspace, [source], []).load_reference(network, settings)


def select_real_data(workspace: Workspace, matched_trip_ids: Sequence[str]) -> RealData:
    """Select the newest stored trips, and then earlier days until the veto has enough data.

    Only the partitions' headers are read.

    Args:
        workspace: The workspace that stores the trips.
        matched_trip_ids: The `matched_trips` artifacts of the model's spends, oldest first. Those
            that are no longer stored are skipped.
    """
    counter, sources = _TripCounter(), list[RealDataSource]()
    for source, metadata in _iter_sources(workspace, matched_trip_ids):
        if sources:
            day = parse_partition_day(source.matched.record.parts[0])
            source = replace(source, skipped_vehicle_ids=frozenset(counter.counts.get(day, ())))
        if counter.add_trips(source.matched, metadata) or not sources:
            sources.append(source)
        if not counter.list_unmet_requirements():
            break
    return RealData(workspace, sources, counter.list_unmet_requirements())


def _iter_sources(
    workspace: Workspace, matched_trip_ids: Sequence[str]
) -> Iterator[tuple[RealDataSource, FleetMetadata]]:
    """Yield the newest artifact whole, and then each older one by day, newest day first."""
    seen_partitions: set[str] | None = None
    for artifact_id in dict.fromkeys(reversed(matched_trip_ids)):
        matched = workspace.matched_trips.get(artifact_id)
        if matched is None:
            continue
        projected = workspace.projected_trips.get(matched.record.inputs["projected_trips"])
        if projected is None:
            continue
        metadata = FleetMetadata.load(matched)
        if seen_partitions is None:
            yield RealDataSource(matched, projected), metadata
            seen_partitions = set(matched.record.parts)
        for partition in sorted(set(matched.record.parts) - seen_partitions, reverse=True):
            days = {parse_partition_day(partition)}
            yield (
                RealDataSource(
                    select_partitions(matched, days), select_partitions(projected, days)
                ),
                metadata,
            )
            seen_partitions.add(partition)


def _match_again(
    fleet: Fleet, source_crs: str, network: RoadNetwork, settings: Settings
) -> tuple[Fleet, MatchedFleet]:
    # These import numba and SciPy.
    from ghostfleet_assets.core.network_mapping import reproject_points
    from ghostfleet_assets.matching.rides import RideMatcher

    trips = replace(fleet.trips, xy=reproject_points(fleet.trips.xy, source_crs, network.crs))
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        ride_matcher = RideMatcher.build(network, settings, fleet.feed.timezone, pool)
        rides = ride_matcher.match_rides(trips, fleet.ride)
    matched = MatchedFleet(fleet.feed, rides.routed, fleet.held_out[rides.trip_indices])
    return replace(fleet, trips=trips), matched


def _merge_fleets(
    sources: Sequence[RealDataSource], fleets: Sequence[tuple[Fleet, MatchedFleet]]
) -> tuple[Fleet, MatchedFleet]:
    """Concatenate the sources' trips with common vehicle indices, by vehicle and then time."""
    source_vehicle_ids = [FleetMetadata.load(source.matched).vehicle_ids for source in sources]
    vehicle_ids = np.unique(np.concatenate(source_vehicle_ids))
    is_held_out = np.ones(len(vehicle_ids), dtype=bool)
    trip_chunks, ride_chunks, routed_chunks = list[Trips](), list[Ints](), list[RoutedTrips]()
    first_ride = 0
    for source, ids, (fleet, matched) in zip(sources, source_vehicle_ids, fleets, strict=True):
        indices = np.searchsorted(vehicle_ids, ids).astype(np.int32)
        is_selected: Bools = ~np.isin(ids, list(source.skipped_vehicle_ids))
        is_held_out[indices[fleet.trips.vehicle[~fleet.held_out]]] = False

        rows = is_selected[fleet.trips.vehicle]
        trip_chunks.append(_reindex_vehicles(fleet.trips.take(rows), indices))
        ride_chunks.append(first_ride + fleet.ride[rows])
        first_ride += len(fleet.trips)
        routed = matched.routed.take(is_selected[matched.routed.trips.vehicle])
        routed_chunks.append(replace(routed, trips=_reindex_vehicles(routed.trips, indices)))

    trips, routed = Trips.concatenate(trip_chunks), RoutedTrips.concatenate(routed_chunks)
    order = np.lexsort((trips.start_s, trips.vehicle))
    trips, rides = trips.take(order), np.concatenate(ride_chunks)[order]
    _, first_rows, ride_indices = np.unique(rides, return_index=True, return_inverse=True)
    routed = routed.take(np.lexsort((routed.trips.start_s, routed.trips.vehicle)))
    feed = fleets[0][0].feed
    return (
        Fleet(feed, trips, first_rows[ride_indices], is_held_out[trips.vehicle]),
        MatchedFleet(feed, routed, is_held_out[routed.trips.vehicle]),
    )


def _reindex_vehicles(trips: Trips, indices: Ints) -> Trips:
    return replace(trips, vehicle=indices[trips.vehicle])
