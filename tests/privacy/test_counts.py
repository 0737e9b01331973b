"""The sensitivity of the histogram queries, and the distributions of the privacy noise."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from dp_accounting import ComposedDpEvent, GaussianDpEvent, pld
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.stats import kstest

from ghostfleet_assets.prior.measurement import adaptive, counting, coverage_queries
from ghostfleet_assets.prior.measurement.coverage_queries import COVERAGE_WEIGHTS
from ghostfleet_assets.prior.measurement.empty_leg_queries import EMPTY_LEG_WEIGHTS
from ghostfleet_assets.prior.measurement.queries import (
    WEIGHTS,
    build_first_round_queries,
    build_hourly_query,
    build_second_round_queries,
)
from ghostfleet_assets.prior.measurement.query import PER_ROUTE, Query
from ghostfleet_assets.prior.measurement.shift_queries import build_shift_queries
from ghostfleet_assets.prior.measurement.workload import HALF_EDGES, Candidate, TripSample
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import TRAVEL_PERIODS, BinningScheme
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.resolutions import HOURLY, TURNS, Measure, Resolution
from ghostfleet_assets.privacy import feed_estimation, noise
from ghostfleet_assets.privacy.counts import (
    FIXED_POINT_SCALE,
    SensitivityBound,
    add_noise,
    add_noise_to_distance,
    sum_clipped_contributions,
)
from ghostfleet_assets.privacy.units import PrivacyUnits
from tests.factories import fleets
from tests.factories.canaries import record_noise_inputs, repeat_trip
from tests.factories.spends import MECHANISMS, make_spend, make_training_set, replace_config

FEATURES = NetworkFeatures(fleets.NETWORK)
BINNING = BinningScheme(np.arange(len(FEATURES.half_edge_edges)) % 16, median_duration_ratio=1.0)


SPARSE_TABLES = [
    Resolution(Measure.ENDS, 360),
    Resolution(Measure.CURBS, 90, 4),
    Resolution(Measure.FLOWS, 1440, 4),
    Resolution(Measure.EVENTS, 720, 2),
    Resolution(Measure.SPEEDS, 280, 4, 200),
    TURNS,
]


def make_fleet(seed, **options):
    """Make a fleet in which a third of the trips' ends are beyond the map."""
    routed = fleets.make_fleet(seed, **options)
    is_external = np.random.default_rng(seed).random((len(routed), 2)) < 1 / 3
    return replace(routed, stored_external_ends=is_external)


def make_sample(routed):
    requests = TripRequests.from_trips(routed, FEATURES, "UTC")
    return TripSample(requests, routed, TRAVEL_PERIODS[requests.week_hour])


@cache
def list_candidates():
    simulated = make_sample(fleets.make_fleet(0, trip_count=2000))
    counts = NoisyCounts({}, {}, np.unique(simulated.requests.local_hour // 24), BINNING)
    return [
        Candidate.from_simulation(table, simulated, counts, FEATURES)
        for table in (*SPARSE_TABLES, HALF_EDGES, names.ZONE_PAIR, names.ROAD_USE)
    ]


def answer_queries(training_set):
    """Return each query's clipped counts, without noise, and its declared sensitivity."""
    sample = make_sample(training_set.routed)
    queries = build_first_round_queries(training_set, sample.requests, FEATURES)
    queries |= build_second_round_queries(training_set, sample.requests, FEATURES, BINNING, 40)
    queries |= build_shift_queries(training_set)
    queries[HOURLY.name] = build_hourly_query(sample.requests, list_candidates()[0].counts.days)
    for candidate in list_candidates():
        queries[candidate.table] = Query(candidate.build_contributions(sample)[0], (), PER_ROUTE)
    return {
        name: (
            sum_clipped_contributions(query.contributions, query.bound, training_set.units)
            / FIXED_POINT_SCALE,
            query.bound.compute_sensitivity(training_set.units, query.contributions.shape[1]),
        )
        for name, query in queries.items()
    }


def assert_within_sensitivity(answers, neighbor_answers, tolerance):
    assert answers.keys() >= WEIGHTS.keys() - EMPTY_LEG_WEIGHTS.keys() - COVERAGE_WEIGHTS.keys()
    for name, (counts, sensitivity) in answers.items():
        assert np.linalg.norm(counts - neighbor_answers[name][0]) <= sensitivity + tolerance, name


@pytest.mark.parametrize("unit", ["trip", "vehicle_day", "vehicle"])
@settings(derandomize=True, max_examples=12, deadline=None)
@given(seed=st.integers(0, 10**6), trip_count=st.integers(1, 60), vehicle_count=st.integers(1, 3))
def test_queries_stay_within_sensitivity_when_unit_is_removed(
    unit, seed, trip_count, vehicle_count
):
    routed = make_fleet(seed, trip_count=trip_count, vehicle_count=vehicle_count)
    training_set = make_training_set(routed, unit)
    units = training_set.units
    neighbor = make_training_set(routed.take(units.unit_indices != seed % units.count), unit)
    assert_within_sensitivity(answer_queries(training_set), answer_queries(neighbor), 1e-5)


@pytest.mark.parametrize("unit", ["vehicle_day", "vehicle"])
@pytest.mark.parametrize("max_trips", [1, 5])
def test_vehicle_level_sensitivity_covers_removal_of_one_trip(unit, max_trips):
    routed = fleets.make_fleet(0, trip_count=12, vehicle_count=1)
    answers = answer_queries(make_training_set(routed, unit, max_trips))
    for trip in range(12):
        neighbor = make_training_set(routed.take(np.arange(12) != trip), unit, max_trips)
        assert_within_sensitivity(answers, answer_queries(neighbor), 1e-5)


def test_pair_query_reaches_sensitivity_when_middle_of_three_equal_trips_is_removed():
    shift = repeat_trip(fleets.make_fleet(0, trip_count=1, vehicle_count=1), 3)
    (counts, sensitivity), (neighbor_counts, _) = (
        answer_queries(make_training_set(routed))["wait leg"]
        for routed in (shift, shift.take(np.array([0, 2])))
    )
    assert np.linalg.norm(counts - neighbor_counts) == pytest.approx(sensitivity) == math.sqrt(5)


@pytest.mark.parametrize("unit", ["trip", "vehicle_day", "vehicle"])
@pytest.mark.parametrize("declared_interval_s", [None, 40])
def test_all_queries_together_spend_exactly_mu(monkeypatch, unit, declared_interval_s):
    mus = []

    def record_mu(contributions, bound, units, mu):
        mus.append(mu)
        return add_noise(contributions, bound, units, mu)

    def record_probe_mu(contributions, expected, bound, units, mu):
        mus.append(mu)
        return add_noise_to_distance(contributions, expected, bound, units, mu)

    for module in (counting, coverage_queries, feed_estimation, adaptive):
        monkeypatch.setattr(module, "add_noise", record_mu)
    monkeypatch.setattr(adaptive, "add_noise_to_distance", record_probe_mu)
    training_set = make_training_set(fleets.make_fleet(1, trip_count=200), unit)
    measured = replace_config(
        make_spend(unit=unit, format_version=2), interval_s=declared_interval_s
    )
    with record_noise_inputs() as noise_inputs:
        counting.count_with_noise(training_set, FEATURES, measured)
    assert len(mus) == len(noise_inputs) > len(WEIGHTS)
    assert math.hypot(*mus) == pytest.approx(MECHANISMS.counts_mu)

    # An independent accountant, given the mechanisms that were chosen, finds the same epsilon.
    chosen, single = (pld.PLDAccountant(value_discretization_interval=1e-3) for _ in range(2))
    chosen.compose(ComposedDpEvent([GaussianDpEvent(1 / mu) for mu in mus]))
    single.compose(GaussianDpEvent(1 / MECHANISMS.counts_mu))
    assert chosen.get_epsilon(1e-5) == pytest.approx(single.get_epsilon(1e-5), rel=0.01)


@pytest.mark.parametrize("unit", ["trip", "vehicle_day"])
def test_privacy_loss_of_adaptive_choices_is_within_mu(unit):
    routed, spend = make_fleet(2, trip_count=300), make_spend(unit=unit, format_version=2)
    training_set = make_training_set(routed, unit)
    neighbor = make_training_set(routed.take(training_set.units.unit_indices != 7), unit)
    with record_noise_inputs() as calls:
        counting.count_with_noise(training_set, FEATURES, spend)
    with record_noise_inputs(calls) as neighbor_calls:
        counting.count_with_noise(neighbor, FEATURES, spend)
    assert [scale for _, scale in calls] == [scale for _, scale in neighbor_calls]
    mus = [
        np.linalg.norm(counts - neighbor_counts) / scale
        for (counts, scale), (neighbor_counts, _) in zip(calls, neighbor_calls, strict=True)
    ]
    assert MECHANISMS.counts_mu / 3 < math.hypot(*mus) <= MECHANISMS.counts_mu


def test_distance_query_reaches_but_does_not_exceed_sensitivity():
    distances = []
    for trip_count in (3, 4):
        contributions = csr_array(np.tile([30.0, -40.0], (trip_count, 1)))
        with record_noise_inputs():
            units = PrivacyUnits.from_trip_count(trip_count)
            distances.append(
                add_noise_to_distance(contributions, np.array([-0.6, 0.8]), PER_ROUTE, units, mu=1)
            )
    (distance, sigma), (neighbor_distance, _) = distances
    assert 0.999 < neighbor_distance - distance <= sigma


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_clipping_bounds_extreme_contribution(outlier):
    counts = (
        sum_clipped_contributions(
            csr_array([[outlier, 3.0]]), SensitivityBound(1), PrivacyUnits.from_trip_count(1)
        )
        / FIXED_POINT_SCALE
    )
    assert 0 < np.linalg.norm(counts) <= 1


def test_add_noise_has_stated_deviation_when_there_are_no_trips():
    noisy, sigma = add_noise(
        csr_array((0, 20_000)),
        SensitivityBound(math.sqrt(5)),
        PrivacyUnits.from_trip_count(0),
        mu=0.1,
    )
    assert sigma == pytest.approx(10 * math.sqrt(5))
    assert kstest(noisy / sigma, "norm").pvalue > 1e-7


def test_gradient_noise_is_standard_normal_and_ignores_global_seed():
    samples = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        samples.append(noise.sample_standard_normal(50_000))
    assert kstest(samples[0], "norm").pvalue > 1e-7
    assert abs(np.corrcoef(samples)[0, 1]) < 0.03


def test_poisson_batch_sizes_are_binomial():
    sizes = [len(noise.sample_poisson_batch(1000, 0.05)) for _ in range(2000)]
    assert np.mean(sizes) == pytest.approx(50, abs=1)
    assert np.var(sizes) == pytest.approx(47.5, rel=0.2)
