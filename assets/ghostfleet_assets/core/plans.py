"""Trip plans: trips without their fixes, on which the denoiser is conditioned."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.linear_referencing import RoutePositions, locate_along_routes
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips, Routes


@dataclass(frozen=True)
class RouteSpans:
    """Routes, with the span of each that is driven.

    Attributes:
        routes: One route for each trip.
        span_m: The distances along each route of the trip's start and end, shape `(trip_count, 2)`.
        periods: Each trip's row in any edge weights of shape `(period_count, edge_count)`.
    """

    routes: Routes
    span_m: Floats
    periods: Ints | None = None

    @classmethod
    def from_routed_trips(cls, routed: RoutedTrips) -> Self:
        """Return the span from each trip's first fix to its last."""
        offsets = routed.trips.offsets
        return cls(routed.routes, routed.along_m[np.c_[offsets[:-1], offsets[1:] - 1]])

    def __len__(self) -> int:
        return len(self.routes)

    @property
    def distance_m(self) -> Floats:
        """The length of each span."""
        return self.span_m[:, 1] - self.span_m[:, 0]

    def take(self, rows: Ints | Bools) -> RouteSpans:
        """Return the spans that the indices or the mask `rows` select."""
        periods = None if self.periods is None else self.periods[rows]
        return RouteSpans(self.routes.take(rows), self.span_m[rows], periods)

    def locate_endpoints(self, network: RoadNetwork, edge_weights: Floats) -> RoutePositions:
        """Locate each span's start and end, measured in `edge_weights`; shape `(trip_count, 2)`."""
        offsets, lengths_m = np.arange(len(self) + 1) * 2, network.edge_length_m
        positions = locate_along_routes(
            self.routes,
            offsets,
            self.span_m.ravel(),
            input_weights=lengths_m,
            output_weights=edge_weights,
            periods=self.periods,
        )
        return RoutePositions._make(array.reshape(-1, 2) for array in positions)

    def sum_edge_weights(self, network: RoadNetwork, edge_weights: Floats) -> Floats:
        """Sum `edge_weights` over each span, prorating its first and last edge."""
        measures = self.locate_endpoints(network, edge_weights).measure
        return measures[:, 1] - measures[:, 0]

    def interpolate_positions(
        self, network: RoadNetwork, edge_seconds: Floats, offsets: Ints, fractions: Floats
    ) -> RoutePositions:
        """Locate the positions at given fractions of each span's typical travel time.

        Args:
            network: The road network.
            edge_seconds: Each edge's typical travel time.
            offsets: Trip i has the fractions `fractions[offsets[i]:offsets[i + 1]]`.
            fractions: Values in [0, 1], nondecreasing within a trip.

        Returns:
            Positions with the shape of `fractions`, measured in meters.
        """
        start_s, end_s = (
            self.locate_endpoints(network, edge_seconds).measure[ragged.get_row_ids(offsets)].T
        )
        measures_s, lengths_m = start_s + fractions * (end_s - start_s), network.edge_length_m
        return locate_along_routes(
            self.routes,
            offsets,
            measures_s,
            input_weights=edge_seconds,
            output_weights=lengths_m,
            periods=self.periods,
        )


@dataclass(frozen=True)
class TripPlans:
    """The route and the timing of each trip. The arrays have shape `(trip_count,)`.

    Attributes:
        route_spans: The driven part of each route.
        departure_s: Seconds since 1970 on the local clock.
        duration_s: The time from the first fix to the last.
        step_counts: The number of fixes minus 1.
        external_ends: As in `RoutedTrips`; `None` if there are none.
    """

    route_spans: RouteSpans
    departure_s: Floats
    duration_s: Floats
    step_counts: Ints
    external_ends: Bools | None = None

    @classmethod
    def from_routed_trips(cls, routed: RoutedTrips, timezone: str) -> Self:
        """Extract the plans of `routed`, with departures in `timezone`."""
        trips = routed.trips
        departure_s = calendar.to_local_s(trips.start_s, timezone)
        return cls(
            RouteSpans.from_routed_trips(routed), departure_s, trips.duration_s, trips.sizes - 1
        )

    def __len__(self) -> int:
        return len(self.route_spans)

    @property
    def step_offsets(self) -> Ints:
        """The ragged offsets of an array with one item per step."""
        return ragged.sizes_to_offsets(self.step_counts)

    @property
    def fix_offsets(self) -> Ints:
        """The ragged offsets of an array with one item per fix."""
        return ragged.sizes_to_offsets(self.step_counts + 1)

    def take(self, rows: Ints | Bools) -> TripPlans:
        """Return the plans that the indices or the mask `rows` select."""
        route_spans = self.route_spans.take(rows)
        return TripPlans(
            route_spans,
            self.departure_s[rows],
            self.duration_s[rows],
            self.step_counts[rows],
            None if self.external_ends is None else self.external_ends[rows],
        )
