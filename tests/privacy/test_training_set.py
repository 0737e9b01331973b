"""Downsampling and contribution bounds, which a spend's DP estimates determine."""

import numpy as np
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.privacy.training_set import FeedEstimate
from tests.factories import fleets
from tests.factories.spends import make_training_set

DAYS = fleets.FIRST_DAY + np.arange(3)
DENSE_TRIPS = fleets.make_fleet(0, trip_count=20, interval_s=1)


def downsample_trips(routed, interval_s):
    return make_training_set(routed).apply_estimate(FeedEstimate(DAYS, interval_s)).routed


def test_downsampling_keeps_endpoints_and_observed_fixes_at_model_interval():
    thinned = downsample_trips(DENSE_TRIPS, 30)
    trips, original = thinned.trips, DENSE_TRIPS.trips
    assert np.array_equal(trips.start_s, original.start_s)
    assert np.array_equal(trips.end_s, original.end_s)
    assert np.allclose(trips.step_s[trips.step_s > 0], 30, rtol=0.25)
    trip = ragged.get_row_ids(trips.offsets)
    fix_indices = original.offsets[trip] + (trips.time_s - trips.start_s[trip]).astype(int)
    assert np.array_equal(trips.xy, original.xy[fix_indices])
    assert np.array_equal(thinned.along_m, DENSE_TRIPS.along_m[fix_indices])
    assert np.array_equal(thinned.routes.edges, DENSE_TRIPS.routes.edges)


def test_downsampling_keeps_three_fixes_when_trip_is_shorter_than_interval():
    assert downsample_trips(DENSE_TRIPS, 6000).trips.sizes.tolist() == [3] * len(DENSE_TRIPS)


@pytest.mark.parametrize("interval_s", [None, 10, 40, 90])
def test_downsampling_leaves_trips_unchanged_when_they_are_not_much_denser(interval_s):
    routed = fleets.make_fleet(0, trip_count=20, interval_s=40)
    assert np.array_equal(downsample_trips(routed, interval_s).trips.xy, routed.trips.xy)


def test_downsampling_of_a_trip_does_not_depend_on_other_trips():
    routed = RoutedTrips.concatenate(
        [DENSE_TRIPS, fleets.make_fleet(1, trip_count=5, interval_s=40)]
    )
    thinned = downsample_trips(routed, 30)
    for index in np.arange(len(routed))[:, None]:
        single_trip_result = downsample_trips(routed.take(index), 30)
        assert np.array_equal(single_trip_result.trips.xy, thinned.take(index).trips.xy)


@pytest.mark.parametrize(("unit", "expected_day_count"), [("vehicle_day", 1), ("vehicle", 3)])
def test_apply_estimate_sets_contribution_bound(unit, expected_day_count):
    training_set = make_training_set(DENSE_TRIPS, unit)
    units = training_set.apply_estimate(FeedEstimate(DAYS, trips_per_unit=17)).units
    assert (units.max_trips, units.day_count) == (17, expected_day_count)
    assert np.array_equal(units.unit_indices, training_set.units.unit_indices)
