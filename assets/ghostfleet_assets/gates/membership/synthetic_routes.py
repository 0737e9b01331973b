"""Resolves the routes of synthetic trips: the published ones if given, else by map matching.

A real route with regenerated fixes differs from its source in fixes, but not in roads.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import map_chunks
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.membership.turns import detect_off_map_routes
from ghostfleet_assets.matching.matcher import Matcher
from ghostfleet_assets.matching.segments import MatchedSegments
from ghostfleet_resources.settings.root import Settings


@dataclass(frozen=True)
class SyntheticTrips:
    """The trips that the membership tests receive.

    Attributes:
        rides: The occupied trips.
        routes: The published routes of the first rides, or None. The others are map-matched.
        empty_legs: The driving between rides.
    """

    rides: Trips
    routes: Routes | None = None
    empty_legs: Trips = field(default_factory=Trips.create_empty)

    @classmethod
    def from_fleet(cls, fleet: SyntheticFleet) -> Self:
        """Take the fixes and the rides' routes of `fleet`."""
        legs = fleet.empty_legs.trips if fleet.empty_legs else Trips.create_empty()
        return cls(fleet.rides.trips, fleet.rides.routes, legs)

    def append_trips(self, other: SyntheticTrips) -> SyntheticTrips:
        """Return these trips, which must have all their routes or none, and then `other`."""
        routes = self.routes
        if routes is not None and other.routes is not None:
            routes = Routes.concatenate([routes, other.routes])
        rides = Trips.concatenate([self.rides, other.rides])
        legs = Trips.concatenate([self.empty_legs, other.empty_legs])
        return SyntheticTrips(rides, routes, legs)


@dataclass(frozen=True)
class SyntheticRoutes:
    """The synthetic trips that have a route in the road network.

    Attributes:
        trips: Trip i follows route i.
        routes: One route per trip.
        off_map_count: The number of published routes that are not in the network; `None` if no
            routes were published.
        matched: The result of map matching, if no routes were published.
    """

    trips: Trips
    routes: Routes
    off_map_count: int | None
    matched: RoutedTrips | None = None


def resolve_routes(
    trips: Trips, routes: Routes | None, network: RoadNetwork, settings: Settings
) -> SyntheticRoutes:
    """Pair the first `len(routes)` trips with `routes`, and map-match the others."""
    if routes is None:
        matched = _match_trips(trips, network, settings)
        return SyntheticRoutes(matched.trips, matched.routes, None, matched)
    valid_rows = np.flatnonzero(~detect_off_map_routes(routes, network))
    if len(valid_rows) == len(trips):  # The case of a release, which may be too large to copy.
        return SyntheticRoutes(trips, routes, 0)
    chunks = [(trips.take(valid_rows), routes.take(valid_rows))]
    if len(routes) < len(trips):
        unrouted = trips.take(np.arange(len(routes), len(trips)))
        matched = _match_trips(unrouted, network, settings)
        chunks.append((matched.trips, matched.routes))
    trip_chunks, route_chunks = zip(*chunks, strict=True)
    return SyntheticRoutes(
        Trips.concatenate(trip_chunks),
        Routes.concatenate(route_chunks),
        off_map_count=len(routes) - len(valid_rows),
    )


def _match_trips(trips: Trips, network: RoadNetwork, settings: Settings) -> RoutedTrips:
    matcher = Matcher.build(network, settings.matching, settings.trips)

    def match_chunk(start: int, stop: int) -> MatchedSegments:
        segments = matcher.match(trips, slice(start, stop))
        return segments.take(segments.distance_m >= settings.trips.min_length_m / 2)

    segments = MatchedSegments.concatenate(
        map_chunks(match_chunk, len(trips), chunk_size=3_000, label="Matching")
    )
    return segments.cut_from(trips)
