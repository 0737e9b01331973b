"""The selection of one matched segment for each ride."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ghostfleet_assets.core.calendar import DAY_S, HOUR_S
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.ride_outcomes import RideOutcome
from ghostfleet_assets.core.trip_limits import is_within_limits
from ghostfleet_assets.matching import rides
from ghostfleet_assets.matching.boundary import MapBoundary
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.matching import MatchingSettings
from tests.factories.drives import (
    add_outliers,
    build_matcher,
    get_route_nodes,
    make_fix_rows,
    make_random_drives,
)
from tests.factories.geometry import CORNER_XY, make_grid_network, make_trips
from tests.factories.workspaces import change_settings, run_pipeline

NETWORK = make_grid_network()
BOUNDARY = MapBoundary.build(NETWORK, MatchingSettings())
TIMEZONE = "Asia/Tokyo"
MIDNIGHT_S = 100 * DAY_S - 9 * HOUR_S


def match_rides(trips, ride_numbers=None):
    ride_numbers = np.arange(len(trips)) if ride_numbers is None else np.array(ride_numbers)
    with ThreadPoolExecutor() as pool:
        matcher = rides.RideMatcher(
            build_matcher(NETWORK), BOUNDARY, TripSettings(), TIMEZONE, pool
        )
        return matcher.match_rides(trips, ride_numbers)


def make_eastward_trip(fix_count, start_s=0, north_m=150):
    return make_fix_rows(
        [(60 + 150 * index, north_m) for index in range(fix_count)], start_s=start_s
    )


def test_ride_matcher_keeps_only_longest_segment_of_ride():
    rows = [make_eastward_trip(size, 1000 * index) for index, size in enumerate([4, 8, 5, 4])]
    matched = match_rides(make_trips(rows), [0, 0, 0, 1])
    assert list(matched.trip_indices) == [1, 3]
    assert +matched.status_counts == {"kept": 2, "shorter_part_of_ride": 2}


@pytest.mark.parametrize(("first_north_m", "expected"), [(150, [0]), (-90, [])])
def test_ride_matcher_drops_segment_that_starts_on_day_after_its_ride(first_north_m, expected):
    rows = [
        make_eastward_trip(4, MIDNIGHT_S - 600, first_north_m),
        make_eastward_trip(9, MIDNIGHT_S + 10),
    ]
    matched = match_rides(make_trips(rows), [0, 0])
    assert list(matched.trip_indices) == expected
    assert matched.status_counts["on_a_later_day"] == 1


def test_ride_matcher_drops_trip_when_skipped_fixes_move_it_past_midnight():
    rows = make_eastward_trip(9, MIDNIGHT_S - 10)
    rows[0, 2] -= 245
    matched = match_rides(make_trips([rows]))
    assert len(matched.trip_indices) == 0
    assert +matched.status_counts == {"on_a_later_day": 1}


def test_ride_matcher_counts_unmatched_trips_by_status():
    parked = make_fix_rows(np.random.default_rng(0).normal((225, 150), 8, (40, 2)), start_s=2000)
    rows = [make_eastward_trip(5), make_eastward_trip(5, 1000, north_m=-90), parked]
    matched = match_rides(make_trips(rows))
    assert +matched.status_counts == {"kept": 1, "far_from_roads": 1, "no_drivable_route": 1}
    assert rides.compute_match_rate(matched.status_counts) == pytest.approx(1 / 3)


def make_exit_trip(first_x_m):
    """Drive west along the road at 300 m north, to 1 km beyond the grid."""
    return make_fix_rows([(x_m, 300) for x_m in range(first_x_m, -1200, -400)], interval_s=40)


@pytest.mark.parametrize("is_inbound", [False, True])
def test_ride_matcher_extends_external_end_to_station(is_inbound):
    rows, end = make_exit_trip(1030), 0 if is_inbound else -1
    if is_inbound:
        rows[:, 1:] = rows[::-1, 1:].copy()
    matched = match_rides(make_trips([rows]))
    routed, edges = matched.routed, matched.routed.routes.edges
    assert routed.external_ends.tolist() == [[is_inbound, not is_inbound]]
    assert matched.sources.outcome.tolist() == [RideOutcome.EXTERNAL]
    assert routed.trips.sizes.tolist() == [4]
    assert get_route_nodes(NETWORK, edges)[end] == (0, 300)
    np.testing.assert_allclose(routed.trips.xy[end] - CORNER_XY, (0, 300))
    assert np.array_equal(NETWORK.edge_head[edges[:-1]], NETWORK.edge_tail[edges[1:]])
    np.testing.assert_allclose(np.diff(routed.along_m), routed.trips.step_m[1:], atol=1)
    np.testing.assert_allclose(routed.trips.step_m[1:] / routed.trips.step_s[1:], 10, rtol=0.05)


def test_ride_matcher_gives_each_ride_one_outcome_and_rates_only_those_on_the_map():
    off_map = make_eastward_trip(5, north_m=-5000)
    rows = [make_eastward_trip(5), make_exit_trip(630), make_exit_trip(230), off_map]
    matched = match_rides(make_trips(rows, np.arange(4)))
    assert matched.sources.outcome.tolist() == list(RideOutcome)
    assert +matched.status_counts == {"kept": 2, "too_little_on_the_map": 1, "off_the_map": 1}
    assert rides.compute_match_rate(matched.status_counts) == 1


def test_ride_matcher_marks_no_external_end_when_last_fix_is_only_off_the_road():
    rows = make_eastward_trip(5, north_m=0)
    rows[-1, 2] -= 95
    assert not match_rides(make_trips([rows])).routed.external_ends.any()


def test_map_boundary_masks_points_inside_box_that_are_far_from_every_road():
    boundary = MapBoundary.build(make_grid_network(side=3, block_m=1200), MatchingSettings())
    points = CORNER_XY + np.array([(600, 600), (600, 200), (-150, 0)])
    assert boundary.mask_beyond(points).tolist() == [True, False, True]


def test_external_ends_do_not_depend_on_other_rides():
    rows = [make_exit_trip(1030), make_eastward_trip(5, 1000), make_exit_trip(930)[::-1]]
    rows[2][:, 0] = 2000 - rows[2][:, 0]
    trips = make_trips(rows)
    together = match_rides(trips).routed
    assert together.external_ends.tolist() == [[False, True], [False, False], [True, False]]
    for row in np.arange(3)[:, None]:
        alone, expected = match_rides(trips.take(row)).routed, together.take(row)
        assert np.array_equal(alone.trips.time_s, expected.trips.time_s)
        assert np.array_equal(alone.along_m, expected.along_m)
        assert np.array_equal(alone.routes.edges, expected.routes.edges)


def test_require_min_match_rate_names_map_setting_when_no_trip_matches():
    rows = [make_eastward_trip(5, 1000 * index, north_m=-5000) for index in range(3)]
    matched = match_rides(make_trips(rows))
    with pytest.raises(InputError, match=r"0\.0%.*roads\.source"):
        rides.require_min_match_rate(matched.status_counts)


def test_ride_matcher_keeps_limits_and_source_trips_for_any_chunk_size(monkeypatch):
    trips = add_outliers(make_random_drives(NETWORK, 150, seed=1, noise_m=25)[0], seed=2)
    matched = match_rides(trips)
    kept = matched.routed.trips
    assert is_within_limits(kept, TripSettings()).all()
    assert matched.status_counts["kept"] == len(kept) > 140
    assert len(kept.xy) < 0.95 * len(trips.xy)
    assert np.array_equal(kept.vehicle, trips.vehicle[matched.trip_indices])
    assert (np.diff(matched.trip_indices) > 0).all()

    monkeypatch.setattr(rides, "_FIXES_PER_CHUNK", 1)
    chunked = match_rides(trips).routed
    assert np.array_equal(chunked.trips.xy, kept.xy)
    assert np.array_equal(chunked.along_m, matched.routed.along_m)
    assert np.array_equal(chunked.routes.edges, matched.routed.routes.edges)


def test_matched_trips_count_every_trip_and_are_rebuilt_only_when_settings_change(
    matched_workspace_copy,
):
    store = matched_workspace_copy.matched_trips
    first = store.get_current()
    details, fleet = (
        first.record.details,
        Fleet.load(matched_workspace_copy.projected_trips.get_current()),
    )
    assert details["trips"] == len(MatchedFleet.load(first).routed)
    assert details["trips"] + sum(details["dropped"].values()) == len(fleet.trips)
    assert details["match_rate"] > 0.98
    ride_counts = [details[f"{outcome.name.lower()}_rides"] for outcome in RideOutcome]
    assert sum(ride_counts) == len(np.unique(fleet.ride))
    routed = MatchedFleet.load(first).routed
    assert routed.external_ends.any(axis=1).sum() == details["external_rides"] > 100
    assert details["beyond_map_km"] == pytest.approx(5 * details["external_rides"], rel=0.2)

    run_pipeline(matched_workspace_copy, only="matched_trips")
    assert store.get_current() == first
    change_settings(matched_workspace_copy, matching={"noise_m": 15})
    run_pipeline(matched_workspace_copy, only="matched_trips")
    assert store.get_current().id != first.id
