"""The gaps between the consecutive rides of a car, which empty legs fill."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.model.empty_leg_counts import classify_legs

_MAX_STATION_DISTANCE_M = 2000.0
"""An exit and an entry within this distance belong to one external station."""
_STATION_CANDIDATE_COUNT = 8


@dataclass(frozen=True)
class RideGaps:
    """Where and when each leg must start and end. Arrays have a row for each gap.

    Attributes:
        vehicle: The vehicle of the ride before the gap.
        start_s: The end of that ride, rounded down to whole seconds.
        wait_s: The whole seconds from `start_s` to the next ride.
        edges: The edges of the leg's start and end, shape `(gap_count, 2)`.
        fractions: The fraction of each of `edges` that precedes the position.
        xy: The positions, shape `(gap_count, 2, 2)`.
        is_external: Whether the car is beyond the map before the start, and after the end.
        is_on_map: False if the two rides meet beyond one external station.
        is_same_day: Whether the two rides start on one local day, as those of measured legs do.
        pace: The two rides' ratio of duration to typical time, which reflects the hour's traffic.
    """

    vehicle: Ints
    start_s: Floats
    wait_s: Floats
    edges: Ints
    fractions: Floats
    xy: Floats
    is_external: Bools
    is_on_map: Bools
    is_same_day: Bools
    pace: Floats

    @classmethod
    def from_rides(
        cls,
        rides: RoutedTrips,
        previous_ride: Ints,
        network: RoadNetwork,
        edge_seconds: Floats,
        rng: np.random.Generator,
    ) -> Self:
        """Find the gaps, sorted by vehicle and time.

        After an external destination a leg starts at a nearby external origin of some ride, and
        before an external origin it ends at a nearby external destination.
        """
        trips, later = rides.trips, np.flatnonzero(previous_ride >= 0)
        later = later[
            np.lexsort((trips.end_s[previous_ride[later]], trips.vehicle[previous_ride[later]]))
        ]
        earlier = previous_ride[later]
        # Ride i has the endpoints 2 * i and 2 * i + 1.
        endpoints = np.column_stack([2 * earlier + 1, 2 * later])
        positions = RouteSpans.from_routed_trips(rides).locate_endpoints(network, edge_seconds)
        edges, fractions = positions.edge.ravel(), positions.fraction.ravel()
        xy, _ = network.locate_on_edges(edges, fractions * network.edge_length_m[edges])
        is_external = rides.external_ends.ravel()[endpoints]
        is_near = compute_norms(xy[endpoints[:, 1]] - xy[endpoints[:, 0]]) < _MAX_STATION_DISTANCE_M
        for end in range(2):
            stations = 2 * np.flatnonzero(rides.external_ends[:, end]) + end
            rows = is_external[:, end]
            endpoints[rows, end] = _sample_nearby_stations(endpoints[rows, end], stations, xy, rng)
        typical_s, duration_s = np.diff(positions.measure)[:, 0].clip(1), trips.duration_s
        pace = (duration_s[earlier] + duration_s[later]) / (typical_s[earlier] + typical_s[later])
        start_s = np.floor(trips.end_s[earlier])
        return cls(
            vehicle=trips.vehicle[earlier],
            start_s=start_s,
            wait_s=np.floor(trips.start_s[later]) - start_s,
            edges=edges[endpoints].astype(np.int64),
            fractions=fractions[endpoints],
            xy=xy[endpoints],
            is_external=is_external,
            is_on_map=~(is_external.all(axis=1) & is_near),
            is_same_day=trips.vehicle[earlier] == trips.vehicle[later],
            pace=pace.clip(0.5, 2),
        )

    def __len__(self) -> int:
        return len(self.vehicle)

    @property
    def classes(self) -> Ints:
        """The class of each gap's leg."""
        return classify_legs(self.is_external.sum(axis=1), self.wait_s)

    @property
    def is_through(self) -> Bools:
        """Whether each gap starts and ends beyond the map."""
        return self.is_external[:, 0] & self.is_external[:, 1]

    def take(self, rows: Ints | Bools | slice) -> Self:
        """Return the gaps that `rows` selects."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def _sample_nearby_stations(
    endpoints: Ints, stations: Ints, xy: Floats, rng: np.random.Generator
) -> Ints:
    """Replace each endpoint with the nearest of a few random `stations`, if that one is near."""
    if not len(stations):
        return endpoints
    candidates = rng.choice(stations, (len(endpoints), _STATION_CANDIDATE_COUNT))
    distances_m = compute_norms(xy[candidates] - xy[endpoints, None])
    nearest = candidates[np.arange(len(endpoints)), distances_m.argmin(axis=1)]
    return np.where(distances_m.min(axis=1) < _MAX_STATION_DISTANCE_M, nearest, endpoints)
