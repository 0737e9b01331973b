"""Simulated fleets with GPS noise on a street grid, and copies of their trips."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.fleet import FeedMetadata, Fleet
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.settings.root import parse_settings
from tests.factories.geometry import make_grid_network

NODES_PER_SIDE = 30
BLOCK_M = 150.0
DAY_COUNT = 4
FIRST_DAY = 20_000
NETWORK = make_grid_network(NODES_PER_SIDE, BLOCK_M)
SETTINGS = parse_settings({"gps": {"path": "gps", "timezone": "UTC"}, "roads": {"source": "map"}})


def sample_routes(route_count, rng, straight=False):
    """Sample routes of at least five edges: east or west, north or south, then east or west."""
    node_pairs = zip(NETWORK.edge_tail, NETWORK.edge_head, strict=True)
    edge_by_nodes = {nodes: edge for edge, nodes in enumerate(node_pairs)}
    rows = []
    while len(rows) < route_count:
        x0, y0, x1, y1 = rng.integers(NODES_PER_SIDE, size=4)
        y1 = y0 if straight else y1
        x_count, first_x_count = abs(x1 - x0), rng.integers(abs(x1 - x0) + 1)
        x_step, y_step = np.sign(x1 - x0), np.sign(y1 - y0) * NODES_PER_SIDE
        steps = [x_step] * first_x_count + [y_step] * abs(y1 - y0)
        steps += [x_step] * (x_count - first_x_count)
        nodes = np.cumsum([y0 * NODES_PER_SIDE + x0, *steps])
        if len(steps) >= 5:
            rows.append([edge_by_nodes[pair] for pair in pairwise(nodes)])
    return Routes(
        ragged.sizes_to_offsets(np.array([len(row) for row in rows])), np.concatenate(rows)
    )


def simulate_trips(
    routes, vehicle, rng, *, noise_m=4.0, interval_s=40, speed_sigma=0.5, trim_m=None
):
    """Simulate fixes along `routes`, spreading each vehicle's trips over a few days.

    Each vehicle's rows must be contiguous. `speed_sigma` is the log-normal sigma of the speed
    between fixes. `trim_m`, shape `(2, route_count)`, is the distance omitted at each route's start
    and end; by default it is random.
    """
    trip_count = len(routes)
    start_m, end_m = rng.uniform(0, BLOCK_M, (2, trip_count)) if trim_m is None else trim_m
    distance_m = routes.sizes * BLOCK_M - start_m - end_m
    sizes = 3 + (distance_m / rng.uniform(6, 9, trip_count) / interval_s).astype(int)
    offsets = ragged.sizes_to_offsets(sizes)
    fix_index, trip = ragged.get_indices_in_row(offsets), ragged.get_row_ids(offsets)
    progress = ragged.cumsum_rows(
        offsets, rng.lognormal(0, speed_sigma, len(trip)) * (fix_index > 0)
    )
    along_m = start_m[trip] + progress / progress[offsets[1:] - 1][trip] * distance_m[trip]
    length_m = NETWORK.edge_length_m
    edge, fraction, _ = locate_along_routes(
        routes, offsets, along_m, input_weights=length_m, output_weights=length_m
    )
    xy = NETWORK.locate_on_edges(edge, fraction * BLOCK_M)[0]
    departure_s = _sample_departures_s(vehicle, sizes * interval_s, rng)
    time_s = departure_s[trip] + fix_index * float(interval_s)
    trips = Trips(offsets, vehicle, time_s, xy + rng.normal(0, noise_m, xy.shape))
    return RoutedTrips(trips, routes, along_m)


def _sample_departures_s(vehicle, duration_s, rng):
    vehicle_day = vehicle * DAY_COUNT + rng.integers(DAY_COUNT, size=len(vehicle))
    order = np.argsort(vehicle_day, kind="stable")
    shift_offsets = ragged.sizes_to_offsets(np.unique(vehicle_day, return_counts=True)[1])
    cycle_s = duration_s + rng.lognormal(5.5, 0.8, len(vehicle_day)).round()
    departure_s = np.empty(len(vehicle_day))
    departure_s[order] = ragged.cumsum_rows(shift_offsets, cycle_s[order]) - duration_s[order]
    return departure_s + (FIRST_DAY + vehicle_day % DAY_COUNT) * 86_400


@cache
def make_fleet(seed, trip_count=4_000, vehicle_count=50, straight=False, **simulation_options):
    """Return a fleet's routed trips. Different seeds give i.i.d. fleets."""
    rng = np.random.default_rng(seed)
    vehicle = np.sort(rng.integers(vehicle_count, size=trip_count))
    return simulate_trips(
        sample_routes(trip_count, rng, straight), vehicle, rng, **simulation_options
    )


def make_real_fleets(routed, held_out=None):
    """Return `routed` as a `Fleet` and a `MatchedFleet`, by default with every fifth held out."""
    held_out = routed.trips.vehicle % 5 == 0 if held_out is None else held_out
    feed, rows = (
        FeedMetadata("UTC", 40, FIRST_DAY, FIRST_DAY + DAY_COUNT - 1, True),
        np.arange(len(routed)),
    )
    return Fleet(feed, routed.trips, rows, held_out), MatchedFleet(feed, routed, held_out)


def regenerate_fixes(routed, rng, **simulation_options):
    """Return the same routes, origins and destinations with new fixes."""
    offsets = routed.trips.offsets
    first_m, last_m = routed.along_m[offsets[:-1]], routed.along_m[offsets[1:] - 1]
    trim_m = first_m, routed.routes.sizes * BLOCK_M - last_m
    return simulate_trips(
        routed.routes, routed.trips.vehicle, rng, trim_m=trim_m, **simulation_options
    )


def translate_trips(trips, offset_m):
    """Return `trips` translated by `offset_m`, which is broadcast to `trips.xy`."""
    return replace(trips, xy=trips.xy + offset_m)
