"""The error model, its intervals and the supported tasks."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.accuracy import intervals
from ghostfleet_assets.accuracy.assessment import assess_accuracy
from ghostfleet_assets.accuracy.fleet_traffic import sum_road_traffic
from ghostfleet_assets.accuracy.intervals import IntervalEstimator
from ghostfleet_assets.accuracy.model import ErrorModel
from ghostfleet_assets.prior.model import stored_names as names
from tests.factories import fleets
from tests.factories.noisy_counts import make_noisy_counts

ALL_DAYS = fleets.FIRST_DAY, fleets.FIRST_DAY + fleets.DAY_COUNT


@pytest.fixture(scope="module")
def rides():
    return fleets.make_fleet(0, trip_count=6_000)


def assess_rides(rides, counts, *, day_range=ALL_DAYS, expansion_factor=1.0):
    traffic = sum_road_traffic(rides, fleets.NETWORK, "UTC")
    return assess_accuracy(
        counts,
        rides,
        traffic,
        timezone="UTC",
        day_range=day_range,
        expansion_factor=expansion_factor,
    )


def make_estimator(error, expansion_factor=1.0):
    curves = dict.fromkeys(
        ("od_error", "volume_error", "empty_volume_error", "speed_error"), (error,)
    )
    model = ErrorModel(
        counts=[1], background_volume=0, travel_time_variation=0.5, covered_fraction=1, **curves
    )
    return IntervalEstimator(model, expansion_factor)


@pytest.mark.parametrize(
    ("error", "expansion_factor"), [(0.02, 1), (0.3, 1), (0.1, 10), (0.1, 0.5)]
)
def test_flow_intervals_cover_90_percent_in_each_size_class(monkeypatch, error, expansion_factor):
    # The simulated error does not depend on the zones' size.
    monkeypatch.setattr(intervals, "_ZONE_SIZE_EXPONENT", 0)
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 2.5, 100_000)
    synthetic = rng.poisson(rates)
    real = rng.poisson(expansion_factor * rates * rng.gamma(error**-2, error**2, len(rates)))
    value, low, high = make_estimator(error, expansion_factor).estimate_flows(synthetic, synthetic)
    assert np.array_equal(value, expansion_factor * synthetic)
    size_classes = np.digitize(synthetic, [1, 3, 10, 100])
    for size_class in range(1, 5):
        assert 0.87 < ((low <= real) & (real <= high))[size_classes == size_class].mean() < 0.97


def test_flow_interval_is_wider_when_zones_are_larger():
    small, large = (
        make_estimator(0.3).estimate_flows(counts, counts)
        for counts in (np.array([100, 100]), np.array([100, 100_000]))
    )
    assert large.low[0] < small.low[0] < 100 < small.high[0] < large.high[0]


def test_speed_intervals_cover_90_percent():
    rng, counts = np.random.default_rng(0), np.full(5_000, 20)
    synthetic, real = 1 / rng.gamma(4, 0.25, (2, len(counts), 20)).mean(axis=2)
    real *= rng.lognormal(0, 0.2, len(counts))
    _, low, high = make_estimator(0.2).estimate_speeds(synthetic, counts, counts)
    assert ((low <= real) & (real <= high)).mean() == pytest.approx(0.9, abs=0.02)


def test_accuracy_is_lower_when_noise_is_larger(rides):
    precise, noisy = (
        assess_rides(rides, make_noisy_counts(rides, sigma=sigma)) for sigma in (0.3, 30)
    )
    for precise_task, noisy_task in zip(precise.tasks, noisy.tasks, strict=True):
        assert precise_task.relative_error <= noisy_task.relative_error
    assert precise.tasks[0].supported
    assert sum(task.supported for task in precise.tasks) > sum(
        task.supported for task in noisy.tasks
    )
    for name in ("od_trips", "road_volume", "speed_ratio"):
        assert np.ptp(getattr(precise.examples[1], name)) < np.ptp(getattr(noisy.examples[1], name))


def test_volume_error_includes_misfit_of_road_counts(rides):
    counts = make_noisy_counts(rides, sigma=0.3)
    assert assess_rides(rides, counts).error_model.volume_error[-1] < 0.05
    counts.values[names.ROAD_USE] *= np.random.default_rng(0).normal(
        1, 0.4, fleets.NETWORK.edge_count
    )
    assert assess_rides(rides, counts).error_model.volume_error[-1] == pytest.approx(0.35, abs=0.1)


@pytest.mark.parametrize("is_absent", [True, False])
def test_accuracy_is_low_but_finite_when_tables_are_unmeasured(rides, is_absent):
    counts = make_noisy_counts(rides, sigma=1)
    variances = {name: np.full(table.shape, np.inf) for name, table in counts.variances.items()}
    unmeasured = assess_rides(rides, replace(counts, variances={} if is_absent else variances))
    measured = assess_rides(rides, counts)
    for name in ("od_trips", "road_volume"):
        widths = [
            np.ptp(getattr(accuracy.examples[1], name)) for accuracy in (measured, unmeasured)
        ]
        assert widths[0] < widths[1] < 500


def test_error_model_counts_all_learned_days_when_release_covers_some(rides):
    counts, day = make_noisy_counts(rides), fleets.FIRST_DAY + 1
    day_rides = rides.take(rides.trips.start_s // 86_400 == day)
    whole = assess_rides(rides, counts).error_model
    part = assess_rides(day_rides, counts, day_range=(day, day)).error_model
    assert part.covered_fraction == pytest.approx(len(day_rides) / len(rides), abs=0.01)
    assert part.od_error == pytest.approx(whole.od_error, rel=0.05)
