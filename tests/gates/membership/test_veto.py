"""The membership veto as a whole, and the diagnostics beside it."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.validation import (
    get_test_sample_size,
    run_membership_tests,
    validate_trips,
)
from ghostfleet_assets.gates.verdict import CheckStatus
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.gates import MIN_HELD_OUT_VEHICLES, MIN_TRAINING_VEHICLES
from tests.factories.fleets import (
    NETWORK,
    SETTINGS,
    make_fleet,
    make_real_fleets,
    regenerate_fixes,
    translate_trips,
)

REAL = make_fleet(0)
FLEET, MATCHED = make_real_fleets(REAL)
REFERENCE = RealReference(FLEET, MATCHED, NETWORK, SETTINGS)
TRAINING = REAL.take(~FLEET.held_out)
INDEPENDENT = make_fleet(1)


def run_veto(*samples, real=(FLEET, MATCHED), has_routes=True):
    sample = RoutedTrips.concatenate(samples)
    return run_membership_tests(
        RealReference(*real, NETWORK, SETTINGS),
        SyntheticTrips(sample.trips, sample.routes if has_routes else None),
    )


def copy_routes(routed, seed=0):
    return regenerate_fixes(routed, np.random.default_rng(seed))


def get_failed_tests(result):
    assert result.verdict.outcome is CheckStatus.FAIL
    return [reason.split(":")[0] for reason in result.list_failure_reasons()]


def make_small_fleet(training_count=MIN_TRAINING_VEHICLES, held_out_count=MIN_HELD_OUT_VEHICLES):
    routed = REAL.take(REAL.trips.vehicle < training_count + held_out_count)
    return make_real_fleets(routed, routed.trips.vehicle < held_out_count)


def compute_diagnostics(*samples):
    sample = RoutedTrips.concatenate(samples)
    validation = validate_trips(REFERENCE, SyntheticTrips(sample.trips, sample.routes))
    return validation.diagnostics.to_metrics()


@pytest.mark.parametrize("has_routes", [True, False])
def test_veto_passes_independent_trips(has_routes):
    result = run_veto(INDEPENDENT, has_routes=has_routes)
    assert result.verdict.passed
    assert not result.raw_trace_copy


@pytest.mark.parametrize("is_held_out", [False, True])
def test_veto_detects_single_raw_trace_copy(is_held_out):
    rows = np.flatnonzero((FLEET.held_out == is_held_out) & (REAL.trips.sizes == 8))
    source = REAL.take(rows[:1])
    result = run_veto(INDEPENDENT, replace(source, trips=translate_trips(source.trips, (70, -70))))
    assert get_failed_tests(result) == ["Raw traces"]
    assert (result.raw_trace_copy, result.subsequence_copy_count) == (True, 1)


def test_veto_detects_raw_trace_copy_when_fixes_are_interpolated():
    source = TRAINING.take(np.flatnonzero(TRAINING.trips.sizes >= 14)[::30])
    xy, last_fixes = source.trips.xy, source.trips.offsets[1:] - 1
    interpolated_xy = 0.8 * xy + 0.2 * np.roll(xy, -1, axis=0)
    interpolated_xy[last_fixes] = xy[last_fixes]
    result = run_veto(INDEPENDENT, replace(source, trips=replace(source.trips, xy=interpolated_xy)))
    assert get_failed_tests(result) == ["Raw traces"]
    assert (result.raw_trace_copy, result.subsequence_copy_count) == (True, 0)


@pytest.mark.parametrize("has_routes", [True, False])
def test_veto_detects_route_copies_without_raw_trace_copy(has_routes):
    copies = copy_routes(TRAINING.take(np.arange(0, len(TRAINING), 10)))
    result = run_veto(INDEPENDENT, copies, has_routes=has_routes)
    assert get_failed_tests(result) == ["Route copies"]
    assert not result.raw_trace_copy


def test_veto_detects_noisy_off_road_copies_among_extra_draws():
    source = TRAINING.take(np.arange(0, len(TRAINING), 10)).trips
    copies = translate_trips(source, np.random.default_rng(0).normal((60, 60), 8, source.xy.shape))
    result = validate_trips(
        REFERENCE,
        SyntheticTrips(INDEPENDENT.trips, INDEPENDENT.routes),
        extra_draws=SyntheticTrips(copies),
    ).membership_result
    assert get_failed_tests(result) == ["Route copies"]
    assert result.verdict.figures["audited_trips"] == len(INDEPENDENT) + len(source)


def test_veto_tests_selected_days_without_the_draws_that_would_dilute_their_copies():
    copies = copy_routes(TRAINING.take(np.arange(0, len(TRAINING), 10)))
    sample = RoutedTrips.concatenate([INDEPENDENT, copies])
    result = validate_trips(
        REFERENCE,
        SyntheticTrips(sample.trips, sample.routes),
        extra_draws=SyntheticTrips(make_fleet(2).trips),
        days=range(20_000, 20_002),
    ).membership_result
    own_tests = run_veto(sample).hit_tests
    assert [test.excess for test in result.hit_tests[: len(own_tests)]] == [
        test.excess for test in own_tests
    ]
    assert get_failed_tests(result) == ["Route copies"]


def test_utility_checks_fail_when_far_more_trips_leave_the_map_than_real_ones():
    off_map = translate_trips(make_fleet(2).trips, (30_000, 0))
    passed = [
        {
            verdict.name: verdict.passed
            for verdict in validate_trips(REFERENCE, SyntheticTrips(trips)).utility
        }["visitation"]
        for trips in (INDEPENDENT.trips, Trips.concatenate([INDEPENDENT.trips, off_map]))
    ]
    assert passed == [True, False]


def test_veto_passes_routes_shared_by_all_vehicles():
    shared = make_fleet(6, trip_count=40).take(np.tile(np.arange(40), 50))
    shared = replace(shared, trips=replace(shared.trips, vehicle=np.repeat(np.arange(50), 40)))
    real = make_real_fleets(RoutedTrips.concatenate([REAL, copy_routes(shared, 1)]))
    assert run_veto(INDEPENDENT, copy_routes(shared, 2), real=real).verdict.passed


def test_veto_detects_concentration_when_one_training_trip_is_repeated():
    repeated = TRAINING.take(np.full(40, TRAINING.trips.sizes.argmax()))
    assert get_failed_tests(run_veto(INDEPENDENT, copy_routes(repeated))) == ["Concentration"]


@pytest.mark.parametrize("edge", [0, -1, NETWORK.edge_count])
def test_veto_detects_edge_or_turn_outside_network(edge):
    edges = INDEPENDENT.routes.edges.copy()
    edges[2] = edge
    result = run_veto(replace(INDEPENDENT, routes=replace(INDEPENDENT.routes, edges=edges)))
    assert get_failed_tests(result) == ["Public roads"]
    assert result.off_map_route_count == 1


def test_veto_separates_copies_from_independent_trips_when_fleet_is_minimal():
    real = _, matched = make_small_fleet()
    assert run_veto(INDEPENDENT, real=real).verdict.passed
    copies = copy_routes(matched.routed.take(~matched.held_out))
    assert "Route copies" in get_failed_tests(run_veto(copies, real=real))


@pytest.mark.parametrize(
    ("real", "trip_count", "requirement"),
    [
        (make_small_fleet(training_count=19), 4_000, "20 training vehicles, and has 19"),
        (make_small_fleet(held_out_count=2), 4_000, "3 held-out vehicles, and has 2"),
        (make_small_fleet(held_out_count=0), 4_000, "200 held-out trips, and has 0"),
        (make_small_fleet(0, 0), 4_000, "20 training vehicles, and has 0"),
        (make_small_fleet(), 999, "1,000 synthetic trips, and has 999"),
        (make_small_fleet(), 0, "1,000 synthetic trips, and has 0"),
    ],
)
def test_validation_blocks_and_states_requirement_when_data_is_too_little(
    real, trip_count, requirement
):
    synthetic = INDEPENDENT.take(np.arange(trip_count)).trips
    validation = validate_trips(RealReference(*real, NETWORK, SETTINGS), SyntheticTrips(synthetic))
    assert validation.membership.outcome is CheckStatus.INSUFFICIENT_DATA
    assert requirement in validation.membership.reason
    assert not validation.passed


def test_veto_detects_raw_trace_copy_when_data_is_too_little():
    longest_trip = TRAINING.take(TRAINING.trips.sizes.argsort()[-1:])
    assert get_failed_tests(run_veto(longest_trip)) == ["Raw traces"]


@pytest.mark.parametrize("field", ["xy", "time_s"])
def test_veto_rejects_nan(field):
    values = getattr(INDEPENDENT.trips, field).copy()
    values[5] = np.nan
    with pytest.raises(InputError, match="NaN"):
        run_veto(replace(INDEPENDENT, trips=replace(INDEPENDENT.trips, **{field: values})))


@pytest.mark.parametrize(
    ("training_count", "expected"), [(10, 1_000), (5_000, 5_000), (10**6, 30_000)]
)
def test_sample_size_is_training_trip_count_within_limits(training_count, expected):
    assert get_test_sample_size(replace(FLEET, held_out=np.zeros(training_count, bool))) == expected


def test_dcr_matches_its_baseline_when_trips_are_independent():
    metrics = compute_diagnostics(INDEPENDENT)
    assert metrics["least_distance_m"] < 1
    assert metrics["least_distance_m_baseline"] < 1
    assert metrics["within_1_m"] == pytest.approx(metrics["within_1_m_baseline"], rel=0.2)


def test_attack_auc_stays_at_chance_when_few_trips_are_copied():
    metrics = compute_diagnostics(INDEPENDENT, TRAINING.take(np.arange(40)))
    assert metrics["attack_auc"] == pytest.approx(0.5, abs=0.03)


def test_diagnostics_are_maximal_when_all_training_trips_are_copied():
    metrics = compute_diagnostics(TRAINING)
    assert metrics["attack_auc"] == metrics["within_1_m"] == metrics["rare_turns_reproduced"] == 1
    assert metrics["rare_turns_reproduced_baseline"] == 0
    assert metrics["attack_auc_baseline"] == pytest.approx(0.5)
