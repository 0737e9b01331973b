"""Plausibility of the simulated city and of its fleet's GPS."""

from datetime import date

import numpy as np
import pytest
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ghostfleet_assets.core.network import ROAD_CLASSES
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.demo.city import build_city
from ghostfleet_assets.demo.driving import INTERVAL_S
from ghostfleet_assets.demo.routing import ShortestPathTable
from ghostfleet_assets.demo.simulation import Simulation

MONDAY, SATURDAY = date(2025, 3, 3), date(2025, 3, 8)


@pytest.fixture(scope="module")
def simulation():
    return Simulation(vehicle_count=200, seed=1)


@pytest.fixture(scope="module")
def monday_fixes(simulation):
    return simulation.simulate_day(MONDAY)


def mask_on_map(simulation, fixes):
    return fixes.xy[:, 1] >= simulation.network.point_xy[:, 1].min()


def count_pickups_by_hour(fixes):
    is_pickup = np.diff(fixes.is_occupied.astype(int), prepend=0) == 1
    return np.bincount((fixes.time_s[is_pickup] // 3600 % 24).astype(int), minlength=24)


@pytest.mark.parametrize("seed", range(4))
def test_city_is_strongly_connected(seed):
    city = build_city(seed)
    graph = coo_array((city.edge_length_m, (city.edge_tail, city.edge_head)))
    assert connected_components(graph, connection="strong")[0] == 1
    assert city.node_count > 1000
    assert city.edge_length_m.min() > 0


def test_city_has_road_hierarchy_and_one_way_streets(simulation):
    city = simulation.network
    classes = {ROAD_CLASSES[index] for index in city.edge_class}
    assert classes == {"trunk", "primary", "secondary", "tertiary", "residential"}
    pairs = set(zip(city.edge_tail, city.edge_head, strict=True))
    assert 0.03 < np.mean([(head, tail) not in pairs for tail, head in pairs]) < 0.3


def test_routes_connect_origin_to_destination(simulation):
    city, rng = simulation.network, np.random.default_rng(0)
    origins, destinations = rng.integers(city.edge_count, size=(2, 200))
    destinations[0] = origins[0]
    offsets, edges = ShortestPathTable(city, rng, city.edge_count).get_routes(
        np.arange(200) % 2, origins, destinations
    )
    routes = np.split(edges, offsets[1:-1])
    for origin, route, destination in zip(origins, routes, destinations, strict=True):
        assert list(city.edge_tail[route]) == list(city.edge_head[[origin, *route[:-1]]])
        assert route[-1] == destination


def test_fixes_have_realistic_distance_from_roads(simulation, monday_fixes):
    city = simulation.network
    roads = shapely.STRtree(
        [shapely.LineString(line) for line in np.split(city.point_xy, city.point_offsets[1:-1])]
    )
    points = shapely.points(monday_fixes.xy[mask_on_map(simulation, monday_fixes)][::50])
    _, off_road_m = roads.query_nearest(points, return_distance=True, all_matches=False)
    assert 2 < np.median(off_road_m) < 6
    assert np.quantile(off_road_m, 0.99) < 25


def test_occupied_fixes_have_regular_interval_and_urban_speeds(monday_fixes):
    is_within_ride = (
        monday_fixes.is_occupied[1:]
        & monday_fixes.is_occupied[:-1]
        & (np.diff(monday_fixes.vehicle) == 0)
    )
    interval_s = np.diff(monday_fixes.time_s)[is_within_ride]
    speed_mps = compute_norms(np.diff(monday_fixes.xy, axis=0))[is_within_ride] / interval_s
    assert np.median(interval_s) == INTERVAL_S
    assert interval_s.min() > 0
    assert 4 < np.median(speed_mps) < 9
    assert 0.005 < np.mean(speed_mps < 0.7) < 0.2


def test_demand_has_morning_peak_only_on_weekdays(simulation, monday_fixes):
    weekday, weekend = (
        count_pickups_by_hour(monday_fixes),
        count_pickups_by_hour(simulation.simulate_day(SATURDAY)),
    )
    assert weekday[8] > 1.5 * weekend[8]
    assert weekday[8] > 5 * weekday[3]
    assert weekend[1] > weekday[1]


def test_fleet_serves_and_queues_at_airport_beyond_the_map(simulation, monday_fixes):
    is_beyond = ~mask_on_map(simulation, monday_fixes)
    changes = np.diff(monday_fixes.is_occupied.astype(int), prepend=0)
    assert 0.02 < is_beyond[changes == 1].mean() < is_beyond[changes == -1].mean() < 0.1
    step_m = compute_norms(np.diff(monday_fixes.xy, axis=0, prepend=0))
    queue_s = INTERVAL_S * np.sum(is_beyond & ~monday_fixes.is_occupied & (step_m < 30))
    assert 600 < queue_s / is_beyond[changes == 1].sum() < 2400


def test_vacant_vehicles_cruise_and_wait_at_few_stands(simulation, monday_fixes):
    is_vacant = mask_on_map(simulation, monday_fixes) & ~monday_fixes.is_occupied
    is_stationary = compute_norms(np.diff(monday_fixes.xy, axis=0, prepend=0)) < 30
    assert 0.3 < is_stationary[is_vacant].mean() < 0.7
    cells = monday_fixes.xy[is_vacant & is_stationary] // 200
    counts = np.sort(np.unique(cells, axis=0, return_counts=True)[1])
    assert counts[-20:].sum() > 0.6 * counts.sum()


def test_many_shifts_cross_midnight(monday_fixes):
    is_at_midnight = abs(monday_fixes.time_s - 86_400) < INTERVAL_S
    assert len(np.unique(monday_fixes.vehicle[is_at_midnight])) > 30


def test_shifts_of_one_vehicle_do_not_overlap(simulation):
    sunday_fixes, monday_fixes = (simulation.simulate_day(date(2025, 3, day)) for day in (9, 10))
    for vehicle in np.intersect1d(sunday_fixes.vehicle, monday_fixes.vehicle):
        shift_end_s = sunday_fixes.time_s[sunday_fixes.vehicle == vehicle].max()
        assert shift_end_s < 86_400 + monday_fixes.time_s[monday_fixes.vehicle == vehicle].min()
