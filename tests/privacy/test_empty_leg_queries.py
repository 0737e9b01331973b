"""The sensitivity of the empty legs' queries, and the fixes that they read."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.prior.measurement.empty_leg_queries import (
    EMPTY_LEG_WEIGHTS,
    build_empty_leg_queries,
)
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.empty_leg_counts import DISTANCE, TOTAL_UNITS
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.privacy.counts import FIXED_POINT_SCALE, sum_clipped_contributions
from tests.factories import fleets
from tests.factories.canaries import repeat_trip
from tests.factories.empty_legs import STAND_XY, simulate_vacant_runs, space_trips
from tests.factories.spends import make_training_set

FEATURES = NetworkFeatures(fleets.NETWORK)


def answer_queries(routed, vacant, unit="trip", interval_s=40):
    """Return each query's clipped counts, without noise, and its declared sensitivity."""
    real = replace(make_training_set(routed, unit), vacant=vacant)
    return {
        name: (
            sum_clipped_contributions(query.contributions, query.bound, real.units)
            / FIXED_POINT_SCALE,
            query.bound.compute_sensitivity(real.units, query.contributions.shape[1]),
        )
        for name, query in build_empty_leg_queries(real, FEATURES, interval_s).items()
    }


def compute_distance_m(answers):
    totals = answers[names.EMPTY_TOTALS][0].reshape(TOTAL_UNITS.shape) * TOTAL_UNITS
    return totals[:, DISTANCE].sum()


@pytest.mark.parametrize("unit", ["trip", "vehicle_day", "vehicle"])
@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    trip_count=st.integers(1, 16),
    wait_s=st.sampled_from([100, 900, 5000, 30_000]),
    interval_s=st.sampled_from([1, 60]),
)
def test_empty_leg_queries_stay_within_sensitivity_when_unit_and_its_legs_are_removed(
    unit, seed, trip_count, wait_s, interval_s
):
    routed = space_trips(fleets.make_fleet(seed, trip_count=trip_count, vehicle_count=2), wait_s)
    is_external = np.random.default_rng(seed).random((trip_count, 2)) < 0.2
    routed = replace(routed, stored_external_ends=is_external)
    answers = answer_queries(routed, simulate_vacant_runs(routed.trips, interval_s), unit)
    units = make_training_set(routed, unit).units
    neighbor = routed.take(units.unit_indices != seed % units.count)
    # The neighbor drives new legs across the removed trips, also those that cross midnight.
    neighbor_answers = answer_queries(
        neighbor, simulate_vacant_runs(neighbor.trips, interval_s), unit
    )
    assert answers.keys() == EMPTY_LEG_WEIGHTS.keys()
    for name, (counts, sensitivity) in answers.items():
        assert np.linalg.norm(counts - neighbor_answers[name][0]) <= sensitivity + 1e-4, name


@pytest.mark.parametrize("table", [names.EMPTY_MOVING, names.EMPTY_STANDS])
def test_empty_leg_query_changes_most_when_two_equal_legs_become_a_different_one(table):
    shift = space_trips(repeat_trip(fleets.make_fleet(0, trip_count=1, vehicle_count=1), 3), 3000)
    neighbor = shift.take(np.array([0, 2]))
    counts, sensitivity = answer_queries(shift, simulate_vacant_runs(shift.trips))[table]
    vacant = simulate_vacant_runs(neighbor.trips)
    is_moving = table == names.EMPTY_MOVING
    corner_xy = fleets.NETWORK.node_xy[0] + np.arange(len(vacant.xy))[:, None] % 2 * 90 * is_moving
    neighbor_counts, _ = answer_queries(neighbor, replace(vacant, xy=corner_xy))[table]
    assert np.linalg.norm(counts - neighbor_counts) == pytest.approx(math.sqrt(5), abs=1e-3)
    # The rest covers one changed leg in an earlier spend, which lacked the ride's rows.
    assert sensitivity**2 == pytest.approx(5 + 2)


def test_empty_leg_queries_ignore_fixes_outside_the_trips_of_a_vehicle_day():
    routed = space_trips(fleets.make_fleet(0, trip_count=3, vehicle_count=1), 50_000)
    assert len(set(routed.trips.start_s // 86_400)) == 2
    vacant = simulate_vacant_runs(routed.trips)
    across_midnight = vacant.take(vacant.start_s // 86_400 != vacant.end_s // 86_400)
    other_vehicle = replace(vacant, vehicle=vacant.vehicle + 1)
    assert compute_distance_m(answer_queries(routed, vacant)) > 0
    unread = Trips.concatenate([across_midnight, other_vehicle])
    assert compute_distance_m(answer_queries(routed, unread)) == 0


def test_empty_leg_queries_ignore_fixes_beyond_the_map():
    routed = space_trips(fleets.make_fleet(0, trip_count=5, vehicle_count=1), 1500)
    vacant = fleets.translate_trips(simulate_vacant_runs(routed.trips), 20_000)
    assert compute_distance_m(answer_queries(routed, vacant)) == 0


def test_empty_leg_distance_excludes_gps_error_of_a_fix_each_second():
    routed = space_trips(fleets.make_fleet(0, trip_count=20, vehicle_count=1), 1500)
    exact = simulate_vacant_runs(routed.trips, interval_s=1)
    noisy = fleets.translate_trips(exact, np.random.default_rng(0).normal(0, 3, exact.xy.shape))
    answers = answer_queries(routed, noisy, interval_s=1)
    assert noisy.length_m.sum() > 2 * exact.length_m.sum()
    assert compute_distance_m(answers) == pytest.approx(exact.length_m.sum(), rel=0.1)
    stands = answers[names.EMPTY_STANDS][0].reshape(-1, 2)
    assert np.linalg.norm(FEATURES.half_edge_xy[stands[:, 0].argmax()] - STAND_XY) < 40
