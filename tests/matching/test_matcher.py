from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_resources.errors import InputError
from tests.factories.drives import (
    add_outliers,
    build_matcher,
    get_route_nodes,
    make_fix_rows,
    make_random_drives,
    match_points,
)
from tests.factories.geometry import CORNER_XY, make_grid_network, make_trips

GRID = make_grid_network()
EASTBOUND_NODES = [(x, 150) for x in range(0, 751, 150)]


@pytest.fixture(scope="module")
def matcher():
    return build_matcher(GRID)


def make_network(lines):
    """Build a network of one-way edges, each a list of (east, north) points in meters."""
    lines = sorted(lines)
    endpoints = [(line[0], line[-1]) for line in lines]
    nodes, index = np.unique(np.reshape(endpoints, (-1, 2)), axis=0, return_inverse=True)
    return RoadNetwork(
        crs=GRID.crs,
        node_osmid=np.arange(len(nodes)),
        node_xy=CORNER_XY + nodes,
        edge_tail=index[::2].astype(np.int32),
        edge_head=index[1::2].astype(np.int32),
        edge_class=np.zeros(len(lines), np.int8),
        edge_speed_mps=np.full(len(lines), 10.0),
        point_offsets=ragged.sizes_to_offsets(np.array([len(line) for line in lines])),
        point_xy=CORNER_XY + np.concatenate(lines),
    )


def test_match_recovers_routes_of_noisy_trips(matcher):
    trips, expected_routes = make_random_drives(GRID, 200, seed=1, noise_m=8)
    routes = matcher.match(trips).routes
    matched_routes = np.split(routes.edges, routes.offsets[1:-1])
    assert (
        np.mean(
            [
                list(actual) == expected
                for actual, expected in zip(matched_routes, expected_routes, strict=True)
            ]
        )
        >= 0.95
    )


@pytest.mark.parametrize(("noise_m", "step_m"), [(0, 10), (5, 10), (30, 100), (15, 600)])
def test_match_returns_connected_routes_that_contain_their_fixes(matcher, noise_m, step_m):
    trips, _ = make_random_drives(GRID, 100, seed=2, noise_m=noise_m, step_m=step_m)
    trips = add_outliers(trips, seed=3)
    routed = matcher.match(trips).cut_from(trips)
    routes, offsets = routed.routes, routed.trips.offsets
    non_first = np.flatnonzero(ragged.get_indices_in_row(routes.offsets))
    assert (
        GRID.edge_head[routes.edges[non_first - 1]] == GRID.edge_tail[routes.edges[non_first]]
    ).all()
    assert ragged.diff_rows(offsets, routed.along_m).min() >= 0
    assert (routed.along_m[offsets[:-1]] <= 150).all()
    assert (np.abs(routes.sizes * 150 - 75 - routed.along_m[offsets[1:] - 1]) <= 75).all()
    length_m = GRID.edge_length_m
    positions = locate_along_routes(
        routes, offsets, routed.along_m, input_weights=length_m, output_weights=length_m
    )
    road_xy, _ = GRID.locate_on_edges(positions.edge, positions.fraction * 150)
    assert np.median(compute_norms(road_xy - routed.trips.xy)) <= noise_m + 0.01


def test_match_is_bitwise_independent_of_other_trips(matcher):
    trips = add_outliers(make_random_drives(GRID, 60, seed=4, noise_m=20)[0], seed=5)
    batch_result, rebuilt_matcher = matcher.match(trips), build_matcher(GRID)
    for row in range(len(trips)):
        single = rebuilt_matcher.match(trips.take(np.array([row])))
        from_batch = batch_result.take(batch_result.trip_indices == row)
        assert np.array_equal(single.fix_indices + trips.offsets[row], from_batch.fix_indices)
        assert np.array_equal(single.routes.edges, from_batch.routes.edges)
        assert np.array_equal(single.along_m, from_batch.along_m)


@pytest.mark.parametrize("outlier", [(400, -500), (1500, 1500), (np.nan, 0), (1e300, -1e300)])
@pytest.mark.parametrize("outlier_index", [0, 2, 5])
def test_match_skips_outlier(matcher, outlier, outlier_index):
    points = [(x, 150) for x in (60, 200, 350, 500, 690)]
    points.insert(outlier_index, outlier)
    segments = match_points(matcher, points, interval_s=15)
    assert list(segments.fix_indices) == [fix for fix in range(6) if fix != outlier_index]
    assert get_route_nodes(GRID, segments.routes.edges) == EASTBOUND_NODES


def test_match_splits_trip_at_time_gap(matcher):
    points = [(x, 150) for x in range(50, 1600, 150)]
    row = np.concatenate([make_fix_rows(points[:5]), make_fix_rows(points[5:], start_s=1000)])
    assert list(matcher.match(make_trips([row])).offsets) == [0, 5, 11]


def test_match_splits_trip_when_roads_are_disconnected():
    network = make_network([[(0, y), (2000, y)] for y in (0, 500)])
    points = [(100 * i + 50, 0 if i < 8 else 500) for i in range(16)]
    assert list(match_points(build_matcher(network), points).offsets) == [0, 8, 16]


@pytest.mark.parametrize("interval_s", [1, 15, 60])
@pytest.mark.parametrize("stop_m", [300, 310, 375])
def test_match_adds_no_loops_when_vehicle_is_stationary(matcher, interval_s, stop_m):
    for stationary_xy in np.random.default_rng(6).normal((stop_m, 150), 10, (10, 60, 2)):
        xy = np.array([(60, 150), (200, 150), *stationary_xy, (520, 150), (690, 150)])
        time_s = np.cumsum([0, 30, 30, *[interval_s] * 59, 30, 30])
        segments = matcher.match(make_trips([np.column_stack([time_s, CORNER_XY + xy])]))
        assert get_route_nodes(GRID, segments.routes.edges) == EASTBOUND_NODES


def test_match_adds_no_side_street_when_endpoints_are_near_junctions(matcher):
    points = [(1, 146), (200, 150), (500, 150), (750, 154)]
    assert get_route_nodes(GRID, match_points(matcher, points).routes.edges) == EASTBOUND_NODES


def test_match_keeps_real_u_turn(matcher):
    points = [(x, 150) for x in (60, 200, 400, 590, 400, 200, 60)]
    route = get_route_nodes(GRID, match_points(matcher, points).routes.edges)
    assert [x for x, _ in route] == [0, 150, 300, 450, 600, 450, 300, 150, 0]


def test_match_prefers_faster_road_when_fixes_are_sparse(matcher):
    segments = match_points(matcher, [(450, 520), (1500, 680)], interval_s=120)
    assert {y for x, y in get_route_nodes(GRID, segments.routes.edges) if 450 < x < 1500} == {600}


def test_match_prefers_fewer_turns_when_lengths_are_equal():
    network = replace(GRID, edge_speed_mps=np.full(GRID.edge_count, 10.0))
    segments = match_points(build_matcher(network), [(60, 0), (750, 690)], interval_s=120)
    assert (750, 0) in get_route_nodes(network, segments.routes.edges)


def test_match_respects_one_way_streets():
    network = make_network([[(0, 0), (900, 0)], [(900, 0), (900, 25), (0, 25), (0, 0)]])
    segments = match_points(build_matcher(network), [(x, 5) for x in (800, 600, 400, 200)])
    assert get_route_nodes(network, segments.routes.edges) == [(900, 0), (0, 0)]
    assert segments.along_m == pytest.approx([125, 325, 525, 725])


def test_match_follows_self_loop_edge():
    network = make_network([[(0, 0), (200, 0), (400, 0), (400, 400), (0, 400), (0, 0)]])
    lap = [(100, 0), (300, 0), (400, 100), (400, 300), (300, 400), (100, 400), (0, 300), (0, 100)]
    segments = match_points(build_matcher(network), lap)
    assert list(segments.routes.edges) == [0]
    assert segments.along_m == pytest.approx(np.arange(100, 1600, 200))


def test_match_connects_edges_longer_than_reach_m():
    network = make_network([[(x, 0), (x + 9000, 0)] for x in (0, 9000, 18_000)])
    points = [(x, 0) for x in range(500, 27_000, 1000)]
    assert list(match_points(build_matcher(network, reach_m=100), points).routes.edges) == [0, 1, 2]


def test_match_returns_whole_routes_when_edge_buffer_must_grow():
    network = make_network([[(x, 0), (x + 5, 0)] for x in range(0, 1000, 5)])
    segments = build_matcher(network).match(
        make_trips([make_fix_rows([(2, 0), (998, 0)], 60)] * 40)
    )
    assert (segments.distance_m > 950).all()
    assert (np.diff(segments.routes.take(np.array([39])).edges) == 1).all()


def test_match_returns_no_segments_when_input_is_empty_or_off_road(matcher):
    trips = make_trips([make_fix_rows([(-500, 0), (-700, 0), (-900, 0)])])
    assert len(matcher.match(trips).routes) == len(matcher.match(trips, slice(0)).routes) == 0


def test_build_rejects_junction_above_max_degree():
    with pytest.raises(InputError, match=r"300.*256"):
        build_matcher(make_network([[(0, 0), (100, y)] for y in range(300)]))
