import numpy as np

from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from tests.factories.geometry import make_grid_network, take_edges

NETWORK = make_grid_network()
FEATURES = NetworkFeatures(NETWORK)


def test_half_edge_is_the_same_from_either_direction():
    edges = np.arange(NETWORK.edge_count)
    forward = FEATURES.find_half_edges(edges, np.full(len(edges), 0.2))
    backward = FEATURES.find_half_edges(FEATURES.reverse_edges, np.full(len(edges), 0.8))
    assert (forward == backward).all()
    assert (FEATURES.half_edge_nodes[forward] == NETWORK.edge_tail).all()


def test_reverse_edge_is_the_edge_itself_when_one_way():
    network = take_edges(NETWORK, np.arange(1, NETWORK.edge_count))
    is_one_way = NetworkFeatures(network).reverse_edges == np.arange(network.edge_count)
    assert network.edge_tail[is_one_way].tolist() == [NETWORK.edge_head[0]]
    assert network.edge_head[is_one_way].tolist() == [NETWORK.edge_tail[0]]


def test_corridors_are_straight_and_span_several_edges():
    directions, corridors = NETWORK.edge_head - NETWORK.edge_tail, FEATURES.edge_corridors
    assert len(set(zip(corridors, directions, strict=True))) == len(set(corridors))
    assert 3 < np.bincount(corridors).mean() <= np.bincount(corridors).max() <= 7
