"""The route choice model: least-cost routes under random costs, some of them via a waypoint."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.spatial import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints, StoredKey
from ghostfleet_assets.core.parallel import map_chunks
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.prior.model.network_features import (
    CURBS_PER_HALF_EDGE,
    NetworkFeatures,
    get_curb_fractions,
)
from ghostfleet_assets.prior.model.search import NO_WAYPOINT, SearchGraph, find_routes
from ghostfleet_assets.prior.model.weighted_sampling import sample_categorical

# A row for each latent route class: the scale of its cost noise, the root mean square distance of
# its waypoint from the straight line (0 for no waypoint), and its prior probability.
ROUTE_CLASS_NOISE_SCALES, ROUTE_CLASS_DETOURS_M, ROUTE_CLASS_PRIOR = np.array(
    [
        (0.25, 0, 0.5),
        (0.6, 0, 0.35),
        (0.35, 150, 0.05),
        (0.35, 350, 0.04),
        (0.35, 700, 0.03),
        (0.35, 1400, 0.02),
        (0.35, 3200, 0.01),
    ]
).T

_NOISE_OFFSET_COUNT = 2**16
"""Trips read one shared noise array at random offsets, so none needs a draw for every corridor."""


@dataclass(frozen=True)
class RouteChoiceModel:
    """A mixture of route classes over generalized edge costs.

    Attributes:
        edge_cost_s: The generalized cost that drivers minimize, shape `(edge_count,)`.
        route_class_probabilities: A distribution over the route classes for each bin of
            `COARSE_DISPLACEMENT`.
        waypoints: The half-edges through which a detour may pass.
        turn_factors: The multiplier of each turn's cost. Absent in version 1.
    """

    edge_cost_s: Annotated[Floats, StoredKey("edge_cost_s")]
    route_class_probabilities: Annotated[Floats, StoredKey("style_shares")]
    waypoints: Annotated[Ints, StoredKey("waypoints")]
    turn_factors: Annotated[Floats | None, StoredKey("turn_factors")] = None

    def sample_route_classes(self, displacement_bins: Ints, rng: np.random.Generator) -> Ints:
        """Draw a route class for each trip, given its bin of `COARSE_DISPLACEMENT`."""
        return sample_categorical(self.route_class_probabilities[displacement_bins], rng)

    def sample_routes(
        self,
        features: NetworkFeatures,
        curbs: Ints,
        route_classes: Ints,
        rng: np.random.Generator,
    ) -> RouteSpans:
        """Draw a route between each pair of `curbs`, shape `(trip_count, 2)`."""
        endpoints = curbs // CURBS_PER_HALF_EDGE
        graph = SearchGraph.from_features(features, self.edge_cost_s, self.turn_factors)
        origin_edges, destination_edges = features.half_edge_edges[endpoints].T
        detours_m = ROUTE_CLASS_DETOURS_M[route_classes]
        waypoint_edges = self._sample_waypoints(features, endpoints, detours_m, rng)
        stops = np.column_stack([origin_edges, waypoint_edges, destination_edges])
        cost_noise = rng.uniform(-1, 1, features.network.edge_count + _NOISE_OFFSET_COUNT)
        noise_offsets = rng.integers(_NOISE_OFFSET_COUNT, size=len(stops))
        noise_scales = ROUTE_CLASS_NOISE_SCALES[route_classes]

        def find_chunk_routes(start: int, stop: int) -> Routes:
            rows = slice(start, stop)
            return Routes(
                *find_routes(
                    graph, stops[rows], noise_scales[rows], cost_noise, noise_offsets[rows]
                )
            )

        routes = Routes.concatenate(map_chunks(find_chunk_routes, len(stops), chunk_size=2000))
        return RouteSpans(routes, _sample_spans_m(features, routes, curbs, rng))

    def _sample_waypoints(
        self,
        features: NetworkFeatures,
        endpoints: Ints,
        detours_m: Floats,
        rng: np.random.Generator,
    ) -> Ints:
        """Return each trip's waypoint edge, or `NO_WAYPOINT` where `detours_m` is 0."""
        waypoint_edges, rows = np.full(len(endpoints), NO_WAYPOINT), np.flatnonzero(detours_m)
        origin_xy, destination_xy = features.half_edge_xy[endpoints[rows].T]
        line_xy = origin_xy + rng.random((len(rows), 1)) * (destination_xy - origin_xy)
        offsets_m = rng.standard_normal((len(rows), 2)) * detours_m[rows, None] / np.sqrt(2)
        _, nearest = KDTree(features.half_edge_xy[self.waypoints]).query(line_xy + offsets_m)
        waypoint_edges[rows] = features.half_edge_edges[self.waypoints[nearest]]
        return waypoint_edges


def _sample_spans_m(
    features: NetworkFeatures, routes: Routes, curbs: Ints, rng: np.random.Generator
) -> Floats:
    """Draw each trip's start and end along its route, uniformly within its `curbs`."""
    lengths_m = features.network.edge_length_m
    end_edges = routes.edges[np.column_stack([routes.offsets[:-1], routes.offsets[1:] - 1])]
    fractions = get_curb_fractions(curbs, rng.random(curbs.shape))
    is_forward = end_edges == features.half_edge_edges[curbs // CURBS_PER_HALF_EDGE]
    fractions = np.where(is_forward, fractions, 1 - fractions)
    span_m: Floats = fractions * lengths_m[end_edges]
    route_lengths_m = ragged.sum_rows(routes.offsets, lengths_m[routes.edges])
    span_m[:, 1] += route_lengths_m - lengths_m[end_edges[:, 1]]
    return np.sort(span_m, axis=1)
