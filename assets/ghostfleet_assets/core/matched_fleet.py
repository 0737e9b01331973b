"""The real fleet after map matching. All of it is private."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.fleet import FeedMetadata, FleetMetadata
from ghostfleet_assets.core.partitions import PartitionHeader, PartitionMerger, select_partitions
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.storage.artifact_store import Artifact


@dataclass(frozen=True)
class SourceTrips:
    """The result of map matching for each projected trip."""

    outcome: Annotated[Ints, StoredKey("outcome")]
    """The `RideOutcome` of its ride."""
    is_first: Annotated[Bools, StoredKey("is_first")]
    """Whether it is its ride's first trip."""
    on_map_sizes: Annotated[Ints, StoredKey("on_map_sizes")]
    """The number of its fixes that are not beyond the map."""
    length_m: Annotated[Floats, StoredKey("length_m")]
    kept_length_m: Annotated[Floats, StoredKey("kept_length_m")]
    """The length of the matched trip that was cut from it, or 0."""


@dataclass(frozen=True)
class MatchedHeader(PartitionHeader):
    """The small arrays of a matched partition."""

    route_sizes: Annotated[Ints, StoredKey("route_sizes")]
    """Per trip: its number of edges."""
    status_counts: Annotated[dict[str, Ints], StoredKey("fates")]
    """The number of the day's projected trips with each match status."""
    source_trip: Annotated[Ints | None, StoredKey("source_trip")] = field(
        default=None, kw_only=True
    )
    """Per trip: its row in the partition of projected trips. Absent in version 1."""
    external_ends: Annotated[Bools | None, StoredKey("external_ends")] = field(
        default=None, kw_only=True
    )
    """See `RoutedTrips.external_ends`. Absent in version 1."""
    sources: Annotated[SourceTrips | None, StoredKey("sources")] = field(default=None, kw_only=True)
    """Absent in version 1."""


@dataclass(frozen=True)
class MatchedPartition(MatchedHeader):
    """A partition of matched trips: those that start on one local day, by vehicle and time."""

    time_s: Annotated[Floats, StoredKey("time_s")]
    xy: Annotated[Floats, StoredKey("xy")]
    along_m: Annotated[Floats, StoredKey("along_m")]
    edges: Annotated[Ints, StoredKey("edges")]

    @classmethod
    def from_routed_trips(
        cls,
        routed: RoutedTrips,
        vehicle_ids: Sequence[str],
        status_counts: Mapping[str, int],
        source_trip: Ints | None = None,
        sources: SourceTrips | None = None,
    ) -> Self:
        """Build the partition of `routed`, whose vehicles are indices into `vehicle_ids`."""
        return cls(
            **vars(PartitionHeader.from_trips(routed.trips, vehicle_ids)),
            route_sizes=routed.routes.sizes.astype(np.int32),
            status_counts={status: np.array(count) for status, count in status_counts.items()},
            time_s=routed.trips.time_s,
            xy=routed.trips.xy,
            along_m=routed.along_m,
            edges=routed.routes.edges,
            source_trip=source_trip,
            external_ends=routed.external_ends,
            sources=sources,
        )


@dataclass(frozen=True)
class MatchedFleet:
    """Merged matched partitions, sorted by vehicle and then time.

    A ride has at most one trip, its longest matched segment, so that it contributes only once.

    Attributes:
        held_out: Per trip, whether its vehicle is held out.
    """

    feed: FeedMetadata
    routed: RoutedTrips
    held_out: Bools

    @classmethod
    def load(cls, artifact: Artifact, days: Container[int] | None = None) -> Self:
        """Load `days` of a `matched_trips` artifact, or all of them."""
        return cls.from_partitions(
            FleetMetadata.load(artifact), select_partitions(artifact, days).partition_files
        )

    @classmethod
    def from_partitions(cls, metadata: FleetMetadata, files: Sequence[Path]) -> Self:
        """Merge partition files, which must be in order of day."""
        headers = [load_arrays(MatchedHeader, file) for file in files]
        merger = PartitionMerger(headers, metadata.vehicle_ids)
        offsets = merger.compute_offsets([header.sizes for header in headers])
        route_offsets = merger.compute_offsets([header.route_sizes for header in headers])
        trips = Trips(offsets, merger.vehicle, np.empty(offsets[-1]), np.empty((offsets[-1], 2)))
        routes = Routes(route_offsets, np.empty(route_offsets[-1], np.int32))
        along_m, external_ends = np.empty(offsets[-1]), np.zeros((len(trips), 2), dtype=bool)
        for index, file in enumerate(files):
            day, fixes = (
                load_arrays(MatchedPartition, file),
                merger.get_item_indices(offsets, index),
            )
            trips.time_s[fixes], trips.xy[fixes], along_m[fixes] = day.time_s, day.xy, day.along_m
            routes.edges[merger.get_item_indices(route_offsets, index)] = day.edges
            if day.external_ends is not None:
                external_ends[merger.rows[index]] = day.external_ends
        is_held_out = np.array(metadata.held_out)[trips.vehicle]
        return cls(metadata.feed, RoutedTrips(trips, routes, along_m, external_ends), is_held_out)
