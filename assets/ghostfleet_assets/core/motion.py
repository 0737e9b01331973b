"""Motion: a trip's progress along its route, step by step. This is what the denoiser generates.

A speed is relative to the road's typical speed and to the trip's mean, so a step on a motorway and
a step in congestion both have a relative speed near 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.signal import lfilter

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips


@dataclass(frozen=True)
class Motion:
    """The steps between consecutive fixes.

    In the methods, `edge_seconds` is each edge's typical travel time.

    Attributes:
        offsets: Trip i has the steps `offsets[i]:offsets[i + 1]`.
        step_s: Each step's duration.
        relative_speed: Each step's fraction of the route's typical travel time, divided by its
            fraction of the trip's duration.
        lateral_offset_m: The distance to the left of the road at each step's end.
    """

    offsets: Ints
    step_s: Floats
    relative_speed: Floats
    lateral_offset_m: Floats

    @classmethod
    def from_routed_trips(
        cls, routed: RoutedTrips, network: RoadNetwork, edge_seconds: Floats
    ) -> Self:
        """Extract the motion of `routed`."""
        trips, lengths_m = routed.trips, network.edge_length_m
        edges, fractions, measures_s = locate_along_routes(
            routed.routes,
            trips.offsets,
            routed.along_m,
            input_weights=lengths_m,
            output_weights=edge_seconds,
        )
        road_xy, headings = network.locate_on_edges(edges, fractions * lengths_m[edges])
        lateral_offset_m = ((trips.xy - road_xy) * _rotate_left(headings)).sum(axis=1)
        ends_step = ragged.get_indices_in_row(trips.offsets) > 0
        offsets, step_s = ragged.sizes_to_offsets(trips.sizes - 1), trips.step_s[ends_step]
        typical_s = ragged.diff_rows(trips.offsets, measures_s)[ends_step]
        relative_speed = normalize_rows(offsets, typical_s) / normalize_rows(offsets, step_s)
        return cls(offsets, step_s, relative_speed, lateral_offset_m[ends_step])

    @classmethod
    def simulate(cls, plans: TripPlans, rng: np.random.Generator) -> Self:
        """Simulate generic traffic: autocorrelated speeds, stops, and irregular fix intervals."""
        offsets, step_trips = plans.step_offsets, ragged.get_row_ids(plans.step_offsets)
        count = len(step_trips)
        interval_factors = np.exp(rng.laplace(0, 0.25, count) * (rng.random(count) < 0.3))
        step_s = normalize_rows(offsets, interval_factors) * plans.duration_s[step_trips]
        # An AR(1) process with unit variance and a correlation time of 30 s.
        correlation = np.exp(-np.median(step_s) / 30)
        noise = lfilter(
            [np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(count)
        )
        pace_s_per_m = plans.duration_s / plans.route_spans.distance_m.clip(1)
        pace_s_per_m = pace_s_per_m[step_trips].clip(0.05, 0.5)
        sqrt_speed = 1 + noise * 0.6 * np.sqrt(pace_s_per_m) * (60 / step_s) ** 0.2
        sqrt_speed = np.minimum(sqrt_speed, np.sqrt(1 + 8 * pace_s_per_m))
        sqrt_speed[rng.random(count) < 0.3 * pace_s_per_m] = 0
        route_fractions = normalize_rows(offsets, sqrt_speed.clip(0.01) ** 2 * step_s)
        relative_speed = route_fractions / normalize_rows(offsets, step_s)
        return cls(offsets, step_s, relative_speed, rng.laplace(0, 5, count))

    @property
    def route_fractions(self) -> Floats:
        """The fraction of its route's typical travel time that each step covers."""
        return normalize_rows(self.offsets, self.relative_speed * self.step_s)

    def compute_along_m(
        self, plans: TripPlans, network: RoadNetwork, edge_seconds: Floats
    ) -> Floats:
        """Return each fix's distance along its route, shape `(fix_count,)`."""
        offsets = plans.fix_offsets
        fractions = ragged.cumsum_rows(
            offsets, np.insert(self.route_fractions, self.offsets[:-1], 0)
        )
        return plans.route_spans.interpolate_positions(
            network, edge_seconds, offsets, fractions
        ).measure

    def to_routed_trips(
        self, plans: TripPlans, network: RoadNetwork, edge_seconds: Floats
    ) -> RoutedTrips:
        """Convert the motion to fixes on the routes of `plans`, with times on the local clock."""
        return self.build_routed_trips(
            self.compute_along_m(plans, network, edge_seconds), plans, network
        )

    def build_routed_trips(
        self, along_m: Floats, plans: TripPlans, network: RoadNetwork
    ) -> RoutedTrips:
        """Build fixes at the distances `along_m`, with this motion's times and lateral offsets."""
        offsets, first_steps, lengths_m = (
            plans.fix_offsets,
            self.offsets[:-1],
            network.edge_length_m,
        )
        edges, fractions, measures_m = locate_along_routes(
            plans.route_spans.routes,
            offsets,
            along_m,
            input_weights=lengths_m,
            output_weights=lengths_m,
        )
        road_xy, headings = network.locate_on_edges(edges, fractions * lengths_m[edges])
        lateral_offset_m = np.insert(
            self.lateral_offset_m, first_steps, self.lateral_offset_m[first_steps]
        )
        elapsed_s = ragged.cumsum_rows(offsets, np.insert(self.step_s, first_steps, 0))
        trips = Trips(
            offsets=offsets,
            vehicle=np.zeros(len(plans), dtype=np.int32),
            time_s=elapsed_s + np.repeat(plans.departure_s, plans.step_counts + 1),
            xy=road_xy + _rotate_left(headings) * lateral_offset_m[:, None],
        )
        return RoutedTrips(trips, plans.route_spans.routes, measures_m, plans.external_ends)


def normalize_rows(offsets: Ints, values: Floats) -> Floats:
    """Scale each ragged row of non-negative `values` to sum to 1. Zero rows become uniform."""
    values = values + 1e-9
    return values / np.repeat(ragged.sum_rows(offsets, values), np.diff(offsets))


def _rotate_left(headings: Floats) -> Floats:
    return np.column_stack([-headings[:, 1], headings[:, 0]])
