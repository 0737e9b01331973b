import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.search import NO_WAYPOINT, SearchGraph, find_routes
from tests.factories.geometry import make_grid_network

NETWORK = make_grid_network()
GRAPH = SearchGraph.from_features(NetworkFeatures(NETWORK), NETWORK.edge_free_flow_s)


def search_routes(stops, rng, noise_scale=0.0):
    cost_noise = rng.uniform(-1, 1, NETWORK.edge_count + 1000)
    noise_scales, noise_offsets = (
        np.full(len(stops), noise_scale),
        rng.integers(1000, size=len(stops)),
    )
    offsets, edges = find_routes(GRAPH, stops, noise_scales, cost_noise, noise_offsets)
    return np.split(edges, offsets[1:-1])


def get_both_directions(edge):
    return [edge, GRAPH.reverse_edges[edge]]


def test_search_costs_stay_near_dijkstra_when_there_is_no_noise(rng):
    turn_costs = GRAPH.turn_costs + GRAPH.edge_costs[GRAPH.successors]
    turns = csr_array((turn_costs, GRAPH.successors, GRAPH.turn_offsets))
    min_costs, turn_matrix = dijkstra(turns), turns.toarray()
    stops = rng.integers(NETWORK.edge_count, size=(300, 3))
    stops[:, 1] = NO_WAYPOINT
    costs, optimal_costs = [], []
    for (origin, _, destination), route in zip(stops, search_routes(stops, rng), strict=True):
        sources, targets = get_both_directions(origin), get_both_directions(destination)
        assert route[0] in sources
        assert route[-1] in targets
        assert turn_matrix[route[:-1], route[1:]].all()
        costs.append(turn_matrix[route[:-1], route[1:]].sum())
        optimal_costs.append(min_costs[np.ix_(sources, targets)].min())
    assert sum(optimal_costs) <= sum(costs) + 1 < 1.03 * sum(optimal_costs)


def test_search_passes_through_waypoint(rng):
    stops = rng.integers(NETWORK.edge_count, size=(200, 3))
    for waypoint, route in zip(stops[:, 1], search_routes(stops, rng), strict=True):
        assert np.isin(get_both_directions(waypoint), route).any()
        assert (NETWORK.edge_head[route[:-1]] == NETWORK.edge_tail[route[1:]]).all()


def test_search_varies_routes_only_with_cost_noise(rng):
    stops = np.tile([0, NO_WAYPOINT, NETWORK.edge_count - 1], (100, 1))
    assert len(set(map(tuple, search_routes(stops, rng)))) == 1
    assert len(set(map(tuple, search_routes(stops, rng, noise_scale=0.6)))) > 10
