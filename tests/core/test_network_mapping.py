from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.network_mapping import UNMATCHED, match_edges
from tests.factories.geometry import make_grid_network, reproject_network, shuffle_nodes, take_edges

NETWORK = make_grid_network(6)
EDGES = np.arange(NETWORK.edge_count)


def add_parallel_edge(network, bend_m):
    """Insert, as edge 0, a copy of edge 0 whose midpoint is `bend_m` to the north."""
    network = take_edges(network, np.append(0, np.arange(network.edge_count)))
    midpoint_xy = network.point_xy[:2].mean(axis=0) + np.array([0, bend_m])
    return replace(
        network,
        point_offsets=np.append(0, network.point_offsets[1:] + 1),
        point_xy=np.insert(network.point_xy, 1, midpoint_xy, axis=0),
    )


@pytest.mark.parametrize("crs", ["EPSG:32610", "EPSG:32611"])
def test_match_edges_ignores_node_numbers_and_projection(crs):
    shuffled, old_edges = shuffle_nodes(NETWORK, np.random.default_rng(0))
    np.testing.assert_array_equal(match_edges(NETWORK, reproject_network(shuffled, crs)), old_edges)


def test_match_edges_marks_new_edges_as_unmatched():
    matches = match_edges(take_edges(NETWORK, EDGES % 3 > 0), NETWORK)
    assert (matches[EDGES % 3 == 0] == UNMATCHED).all()
    np.testing.assert_array_equal(matches[EDGES % 3 > 0], np.arange((EDGES % 3 > 0).sum()))


@pytest.mark.parametrize(("offset_m", "is_matched"), [(3, True), (8, False)])
def test_match_edges_tolerates_only_small_offsets(offset_m, is_matched):
    translated = replace(NETWORK, point_xy=NETWORK.point_xy + np.array([offset_m, 0]))
    expected = EDGES if is_matched else UNMATCHED
    assert (match_edges(NETWORK, translated) == expected).all()


@pytest.mark.parametrize("bend_m", [2, 30])
def test_match_edges_distinguishes_parallel_edges(bend_m):
    with_parallel = add_parallel_edge(NETWORK, bend_m)
    np.testing.assert_array_equal(match_edges(with_parallel, NETWORK), EDGES + 1)
    np.testing.assert_array_equal(match_edges(NETWORK, with_parallel), np.append(UNMATCHED, EDGES))


def test_match_edges_matches_each_old_edge_once_when_edges_are_identical():
    duplicated = take_edges(NETWORK, np.append(0, EDGES))
    assert sorted(match_edges(duplicated, duplicated)) == list(range(duplicated.edge_count))
    assert sorted(match_edges(NETWORK, duplicated)) == [UNMATCHED, *EDGES]


def test_match_edges_respects_direction_when_edge_is_shorter_than_tolerance():
    network = make_grid_network(2, block_m=2.0)
    forward, backward = (
        take_edges(network, (network.edge_tail == tail) & (network.edge_head == 1 - tail))
        for tail in (0, 1)
    )
    assert match_edges(forward, backward).tolist() == [UNMATCHED]
