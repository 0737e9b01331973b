"""The shortest-path index and the spatial index, each compared with an exhaustive search."""

from dataclasses import replace

import numba
import numpy as np
import pytest
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ghostfleet_assets.matching.hmm import hub_queries
from ghostfleet_assets.matching.hmm.candidates import (
    CANDIDATE_DTYPE,
    build_segment_grid,
    find_candidates,
)
from ghostfleet_assets.matching.hmm.hub_labels import (
    COST_SHIFT,
    HUB_MASK,
    INFINITE_COST,
    build_hub_labels,
)
from ghostfleet_assets.matching.hmm.turn_costs import COST_UNITS_PER_M, build_turn_graph
from ghostfleet_resources.settings.matching import MatchingSettings
from tests.factories.geometry import CORNER_XY, make_grid_network

find_shortest_paths = numba.njit(hub_queries.find_shortest_paths)


def make_irregular_network(seed):
    """Return the grid network with random speeds and some one-way streets."""
    rng, grid = np.random.default_rng(seed), make_grid_network(side=10)
    is_open = rng.random(grid.edge_count) < 0.85
    return replace(
        grid,
        edge_tail=grid.edge_tail[is_open],
        edge_head=grid.edge_head[is_open],
        edge_speed_mps=rng.uniform(5, 25, is_open.sum()),
        point_offsets=np.arange(is_open.sum() + 1) * 2,
        point_xy=grid.point_xy[np.repeat(is_open, 2)],
    )


def build_adjacency_matrix(graph):
    edge_count = len(graph.edge_cost)
    return csr_array((graph.arc_cost, graph.successors, graph.offsets))[:edge_count, :edge_count]


@pytest.mark.parametrize("max_distance_m", [300, 10_000])
@pytest.mark.parametrize(
    "network", [make_grid_network(side=10), make_irregular_network(0)], ids=["regular", "irregular"]
)
def test_hub_labels_match_dijkstra_up_to_max_cost(network, max_distance_m):
    graph, edge_count = build_turn_graph(network), network.edge_count
    starts, stops, entries = build_hub_labels(graph, max_distance_m * COST_UNITS_PER_M)
    hub_costs = np.full((2 * edge_count, edge_count), INFINITE_COST)
    for row, start, stop in zip(hub_costs, starts, stops, strict=True):
        row[entries[start:stop] & HUB_MASK] = entries[start:stop] >> COST_SHIFT
    label_costs = np.array(
        [(row + hub_costs[edge_count:]).min(axis=1) for row in hub_costs[:edge_count]]
    )
    expected_costs = dijkstra(build_adjacency_matrix(graph))
    is_covered = expected_costs - graph.edge_cost <= max_distance_m * COST_UNITS_PER_M
    assert np.array_equal(label_costs[is_covered], expected_costs[is_covered])
    assert (label_costs >= np.minimum(expected_costs, INFINITE_COST)).all()


def test_extend_route_reconstructs_path_of_reported_cost():
    graph = build_turn_graph(make_irregular_network(1))
    labels, matrix = build_hub_labels(graph, INFINITE_COST // 2), build_adjacency_matrix(graph)
    expected_costs, hub_table, rng = (
        dijkstra(matrix),
        hub_queries.create_hub_table(graph),
        np.random.default_rng(2),
    )
    sources, targets = np.zeros(3, hub_queries.SOURCE_DTYPE), np.zeros(4, hub_queries.TARGET_DTYPE)
    for _ in range(20):
        sources["edge"], targets["edge"] = np.split(rng.permutation(len(expected_costs))[:7], [3])
        sources["cost"], targets["cost"] = rng.integers(-3000, 3000, 3), 0
        find_shortest_paths(
            labels, hub_table, sources.copy(), targets, INFINITE_COST // 2, INFINITE_COST // 2
        )
        for edge, cost, source, hub in targets[targets["hub"] != hub_queries.NO_HUB].tolist():
            assert cost == (sources["cost"] + expected_costs[sources["edge"], edge]).min()
            route = np.full(len(expected_costs), sources["edge"][source])
            route = route[: hub_queries.extend_route(graph, labels, route, 1, hub, edge)]
            assert route[-1] == edge
            assert sources["cost"][source] + matrix[route[:-1], route[1:]].sum() == cost
        reachable = np.isfinite(expected_costs[sources["edge"]][:, targets["edge"]]).any(axis=0)
        assert np.array_equal(targets["hub"] != hub_queries.NO_HUB, reachable)


def test_find_shortest_paths_ignores_stale_hub_table_entries():
    graph = build_turn_graph(make_irregular_network(1))
    labels, reused_table = (
        build_hub_labels(graph, INFINITE_COST // 2),
        hub_queries.create_hub_table(graph),
    )
    rng, has_path = np.random.default_rng(3), []
    for max_cost in rng.choice([0, 2000, 8000, INFINITE_COST // 2], 300):
        sources, targets = (
            np.zeros(rng.integers(4), hub_queries.SOURCE_DTYPE),
            np.zeros(4, hub_queries.TARGET_DTYPE),
        )
        for records in (sources, targets):
            records["edge"] = rng.choice(len(graph.edge_cost), len(records), replace=False)
            records["cost"] = rng.integers(-3000, 3000, len(records))
        sources["cost"][rng.random(len(sources)) < 0.2] = INFINITE_COST
        expected_targets = targets.copy()
        find_shortest_paths(
            labels,
            hub_queries.create_hub_table(graph),
            sources.copy(),
            expected_targets,
            max_cost,
            2000,
        )
        find_shortest_paths(labels, reused_table, sources, targets, max_cost, 2000)
        assert np.array_equal(targets, expected_targets)
        has_path += list(targets["hub"] != hub_queries.NO_HUB)
    assert 0.1 < np.mean(has_path) < 0.9


def test_hub_labels_stop_growing_when_map_exceeds_max_cost():
    small, large = (
        build_hub_labels(build_turn_graph(make_grid_network(n)), 4000) for n in (20, 40)
    )
    assert (large.stops - large.starts).mean() < 1.3 * (small.stops - small.starts).mean()


def test_find_candidates_returns_exactly_the_edges_within_radius():
    network = make_irregular_network(3)
    grid = build_segment_grid(
        network, build_turn_graph(network).edge_cost, MatchingSettings(noise_m=20)
    )
    lines = shapely.linestrings(network.point_xy.reshape(-1, 2, 2))
    candidates = np.empty(grid.max_segments_per_cell, CANDIDATE_DTYPE)
    for xy in CORNER_XY + np.random.default_rng(4).uniform(-200, 1550, (100, 2)):
        actual = np.sort(candidates[: find_candidates(grid, *xy, True, candidates)], order="edge")
        distance_m = shapely.distance(shapely.points(xy), lines)
        assert np.array_equal(actual["edge"], np.flatnonzero(distance_m <= 80))
        assert np.sqrt(actual["distance_m2"]) == pytest.approx(
            distance_m[distance_m <= 80], abs=0.01
        )
