"""Trips with known routes on the grid of `tests.factories.geometry`, for map matching tests."""

import numpy as np

from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.matching.matcher import Matcher
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.matching import MatchingSettings
from tests.factories.geometry import CORNER_XY, make_trips


def build_matcher(network, **settings):
    return Matcher.build(network, MatchingSettings(**settings), TripSettings())


def make_fix_rows(points, interval_s=30, start_s=0):
    """Convert meters east and north of the grid's corner to (time_s, x, y) rows."""
    return np.column_stack([start_s + interval_s * np.arange(len(points)), CORNER_XY + points])


def match_points(matcher, points, interval_s=30):
    return matcher.match(make_trips([make_fix_rows(points, interval_s)]))


def get_route_nodes(network, edges):
    """Return the (east, north) position in meters of each node on a route."""
    nodes = [network.edge_tail[edges[0]], *network.edge_head[edges]]
    return [tuple(xy) for xy in (network.node_xy[nodes] - CORNER_XY).round().astype(int).tolist()]


def make_random_drives(network, count, *, seed, noise_m, step_m=120):
    """Return noisy trips along random walks without U-turns, and their true routes."""
    rng = np.random.default_rng(seed)
    rows, routes = [], []
    for _ in range(count):
        route = [rng.integers(network.edge_count)]
        for _ in range(rng.integers(5, 25)):
            is_successor = network.edge_tail == network.edge_head[route[-1]]
            is_u_turn = network.edge_head == network.edge_tail[route[-1]]
            route.append(rng.choice(np.flatnonzero(is_successor & ~is_u_turn)))
        edge_ends_m = np.cumsum(network.edge_length_m[route])
        along_m = np.linspace(70, edge_ends_m[-1] - 70, int(edge_ends_m[-1] / step_m) + 1)
        route_index = np.searchsorted(edge_ends_m, along_m)
        edge = np.array(route)[route_index]
        xy, _ = network.locate_on_edges(
            edge, along_m - edge_ends_m[route_index] + network.edge_length_m[edge]
        )
        rows.append(make_fix_rows(xy - CORNER_XY + rng.normal(0, noise_m, xy.shape), step_m / 8))
        routes.append(route)
    return make_trips(rows, np.arange(count)), routes


def add_outliers(trips, *, seed):
    """Displace a tenth of the fixes by hundreds of meters."""
    rng = np.random.default_rng(seed)
    is_outlier = rng.random((len(trips.xy), 1)) < 0.1
    xy = trips.xy + is_outlier * rng.normal(0, 900, trips.xy.shape)
    return Trips(trips.offsets, trips.vehicle, trips.time_s, xy)
