import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.prior.model.network_features import CURBS_PER_HALF_EDGE, NetworkFeatures
from ghostfleet_assets.prior.model.requests import find_endpoint_half_edges
from ghostfleet_assets.prior.model.route_choice import ROUTE_CLASS_PRIOR, RouteChoiceModel
from tests.factories.geometry import make_grid_network

NETWORK = make_grid_network()
FEATURES = NetworkFeatures(NETWORK)
HALF_EDGES = np.arange(len(FEATURES.half_edge_xy))


def sample_routes(route_classes, edge_cost_s=NETWORK.edge_free_flow_s):
    rng = np.random.default_rng(0)
    endpoints = rng.choice(HALF_EDGES, (len(route_classes), 2))
    model = RouteChoiceModel(edge_cost_s, ROUTE_CLASS_PRIOR[None], HALF_EDGES)
    return endpoints, model.sample_routes(
        FEATURES, endpoints * CURBS_PER_HALF_EDGE, route_classes, rng
    )


def test_routes_are_connected_and_join_requested_half_edges():
    endpoints, route_spans = sample_routes(np.arange(3000) % len(ROUTE_CLASS_PRIOR))
    routes = route_spans.routes
    later = np.flatnonzero(ragged.get_indices_in_row(routes.offsets))
    assert (
        NETWORK.edge_head[routes.edges[later - 1]] == NETWORK.edge_tail[routes.edges[later]]
    ).all()
    assert (find_endpoint_half_edges(route_spans, FEATURES) == endpoints)[routes.sizes > 1].all()


def test_direct_routes_are_nearly_shortest_and_detours_are_not():
    def compute_distance_ratio(route_class):
        endpoints, route_spans = sample_routes(np.full(1000, route_class))
        manhattan_m = np.abs(np.diff(FEATURES.half_edge_xy[endpoints], axis=1)).sum()
        return route_spans.distance_m.sum() / manhattan_m

    assert compute_distance_ratio(0) < 1.15
    assert compute_distance_ratio(len(ROUTE_CLASS_PRIOR) - 1) > 1.8


def test_routes_avoid_edges_with_high_costs():
    is_arterial = NETWORK.edge_class == 2

    def compute_arterial_fraction(cost_multiplier):
        edge_cost_s = NETWORK.edge_free_flow_s * np.where(is_arterial, cost_multiplier, 1)
        _, route_spans = sample_routes(np.zeros(1000, dtype=int), edge_cost_s)
        return is_arterial[route_spans.routes.edges].mean()

    assert compute_arterial_fraction(5) < compute_arterial_fraction(1) / 3
