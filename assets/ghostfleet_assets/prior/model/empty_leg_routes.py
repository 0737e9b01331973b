"""The route choice of empty cars: from the drop-off, through cruising waypoints, to the pickup."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.model.network_features import NetworkFeatures, get_grid_keys
from ghostfleet_assets.prior.model.ride_gaps import RideGaps
from ghostfleet_assets.prior.model.search import NO_WAYPOINT, SearchGraph, find_routes
from ghostfleet_assets.prior.model.tables import GRID_CELL_SIZE_M
from ghostfleet_assets.prior.model.weighted_sampling import sample_categorical, sample_within_groups

_MAX_WAYPOINT_COUNT = 6
_CANDIDATE_COUNT = 12
_MIN_DETOUR_M = 200.0
_WAYPOINT_DETOUR_RANGE_M = (500.0, 4000.0)
"""The distance that one waypoint adds to a leg that cruises for longer."""
_BREAK_DETOUR_SCALE_M = 4000.0
_COST_NOISE_SCALE = 0.4
_NOISE_OFFSET_COUNT = 2**16
_MAX_BACKWARD_M = 30.0
"""A pickup that is this far behind the drop-off on a one-way road counts as the same position."""


@dataclass(frozen=True)
class EmptyRouteModel:
    """Least-cost routes under random costs, through waypoints that add a requested distance.

    Attributes:
        features: The road network.
        edge_cost_s: The generalized cost that empty cars minimize, shape `(edge_count,)`.
        waypoint_weights: Each half-edge's positive weight as a cruising waypoint.
        break_probabilities: The distribution over half-edges of the stands at which breaks occur.
    """

    features: NetworkFeatures
    edge_cost_s: Floats
    waypoint_weights: Floats
    break_probabilities: Floats

    def sample_waypoints(
        self, gaps: RideGaps, detour_m: Floats, takes_break: Bools, rng: np.random.Generator
    ) -> Ints:
        """Draw waypoints that lengthen the straight line of each gap by about `detour_m`.

        Returns:
            Edges or `NO_WAYPOINT`, a row for each gap. Where `takes_break`, the first is a stand.
        """
        waypoints = np.full((len(gaps), _MAX_WAYPOINT_COUNT + 1), NO_WAYPOINT)
        xy, remaining_m = gaps.xy.copy(), detour_m.copy()
        for column in range(waypoints.shape[1]):
            if column == 0:
                rows = np.flatnonzero(takes_break)
                half_edges = self._sample_stands(xy[rows], remaining_m[rows], rng)
            else:
                rows = np.flatnonzero(remaining_m > _MIN_DETOUR_M)
                added_m = rng.uniform(*_WAYPOINT_DETOUR_RANGE_M, len(rows))
                added_m = added_m.clip(
                    remaining_m[rows] / (waypoints.shape[1] - column), remaining_m[rows]
                )
                is_found, half_edges = self._sample_on_ellipses(xy[rows], added_m, rng)
                rows = rows[is_found]
            waypoint_xy = self.features.half_edge_xy[half_edges]
            detours_m = _compute_detours_m(xy[rows], waypoint_xy[:, None])[:, 0]
            remaining_m[rows] -= detours_m.clip(_MIN_DETOUR_M)
            xy[rows, 0] = waypoint_xy
            waypoints[rows, column] = self.features.half_edge_edges[half_edges]
        return waypoints

    def sample_routes(
        self, gaps: RideGaps, waypoints: Ints, rng: np.random.Generator
    ) -> RouteSpans:
        """Draw a route for each gap through its row of `waypoints`, which may have no columns."""
        network, reverse_edges = self.features.network, self.features.reverse_edges
        lengths_m, first_edges = network.edge_length_m, gaps.edges[:, 0]
        # On a one-way road, a pickup behind the drop-off is reached around the block.
        is_behind = (first_edges == gaps.edges[:, 1]) & (first_edges == reverse_edges[first_edges])
        is_behind &= -np.diff(gaps.fractions)[:, 0] * lengths_m[first_edges] > _MAX_BACKWARD_M
        turn_offsets, successors = network.turn_graph
        loop_edges = np.where(is_behind, successors[turn_offsets[first_edges]], NO_WAYPOINT)
        offsets, edges = find_routes(
            self._search_graph,
            np.column_stack([first_edges, loop_edges, waypoints, gaps.edges[:, 1]]),
            np.full(len(gaps), _COST_NOISE_SCALE),
            rng.uniform(-1, 1, network.edge_count + _NOISE_OFFSET_COUNT),
            rng.integers(_NOISE_OFFSET_COUNT, size=len(gaps)),
        )
        end_edges = edges[np.column_stack([offsets[:-1], offsets[1:] - 1])]
        fractions = np.where(end_edges == gaps.edges, gaps.fractions, 1 - gaps.fractions)
        is_reversed = (np.diff(offsets) == 1) & (fractions[:, 1] < fractions[:, 0])
        is_reversed &= first_edges != reverse_edges[first_edges]
        edges[offsets[:-1][is_reversed]] = reverse_edges[end_edges[is_reversed, 0]]
        fractions[is_reversed] = 1 - fractions[is_reversed]
        span_m = fractions * lengths_m[end_edges]
        span_m[:, 1] += ragged.sum_rows(offsets, lengths_m[edges]) - lengths_m[end_edges[:, 1]]
        return RouteSpans(Routes(offsets, edges), np.maximum.accumulate(span_m, axis=1))

    def _sample_stands(self, xy: Floats, detour_m: Floats, rng: np.random.Generator) -> Ints:
        """Draw a stand for each break, preferring those that add little more than `detour_m`."""
        probabilities = self.break_probabilities
        candidates = rng.choice(len(probabilities), (len(xy), _CANDIDATE_COUNT), p=probabilities)
        detours_m = _compute_detours_m(xy, self.features.half_edge_xy[candidates])
        detours_m -= detours_m.min(axis=1, keepdims=True)
        weights = np.exp(-detours_m / (detour_m[:, None] + _BREAK_DETOUR_SCALE_M))
        return candidates[np.arange(len(xy)), sample_categorical(weights, rng)]

    def _sample_on_ellipses(
        self, xy: Floats, detour_m: Floats, rng: np.random.Generator
    ) -> tuple[Bools, Ints]:
        """Draw half-edges that add `detour_m` to the straight line between each pair of `xy`.

        Returns:
            Whether each row had a candidate on the map, and the half-edges of those rows.
        """
        start, end = (xy[..., 0] + 1j * xy[..., 1]).T[..., None]
        focal_m = abs(end - start) / 2
        major_m = focal_m + detour_m[:, None] / 2
        angles = rng.uniform(0, 2 * np.pi, (len(xy), _CANDIDATE_COUNT))
        points = major_m * np.cos(angles) + 1j * np.sqrt(major_m**2 - focal_m**2) * np.sin(angles)
        points = ((start + end) / 2 + points * np.exp(1j * np.angle(end - start))).ravel()
        keys = get_grid_keys(np.column_stack([points.real, points.imag]), GRID_CELL_SIZE_M)
        keys, (cell_keys, half_edge_cells) = keys.reshape(angles.shape), self._grid
        cells = np.searchsorted(cell_keys, keys).clip(max=len(cell_keys) - 1)
        weights = np.bincount(half_edge_cells, self.waypoint_weights)[cells] * (
            cell_keys[cells] == keys
        )
        is_found = weights.sum(axis=1) > 0
        chosen_cells = cells[is_found, sample_categorical(weights[is_found], rng)]
        return is_found, sample_within_groups(
            self.waypoint_weights, half_edge_cells, chosen_cells, rng
        )

    @cached_property
    def _search_graph(self) -> SearchGraph:
        return SearchGraph.from_features(self.features, self.edge_cost_s)

    @cached_property
    def _grid(self) -> tuple[Ints, Ints]:
        """The sorted keys of the grid cells, and each half-edge's cell."""
        keys = get_grid_keys(self.features.half_edge_xy, GRID_CELL_SIZE_M)
        return np.unique(keys, return_inverse=True)


def _compute_detours_m(xy: Floats, waypoint_xy: Floats) -> Floats:
    """Return what each of `waypoint_xy`, `(n, k, 2)`, adds to the line `xy`, `(n, 2, 2)`."""
    start_xy, end_xy = xy[:, :1], xy[:, 1:]
    via_m = compute_norms(waypoint_xy - start_xy) + compute_norms(end_xy - waypoint_xy)
    return via_m - compute_norms(end_xy - start_xy)
