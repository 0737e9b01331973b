"""Statistical distances and their bootstrap errors."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from ghostfleet_assets.gates.utility.distances import (
    compare_power_law_exponents,
    compute_emd,
    compute_ks_distance,
)
from ghostfleet_assets.gates.utility.strata import Observations
from tests.factories.fleets import make_fleet


def make_observations(values, vehicle=None):
    vehicle = np.arange(len(values)) % 100 if vehicle is None else vehicle
    return Observations(values, vehicle, np.ones(len(values), int))


def sample_power_law(exponent, seed, scale=1.0):
    """Sample the density x ** -exponent on [100, 10,000], then multiply by `scale`."""
    low, high = np.array([100.0, 10_000.0]) ** (1 - exponent)
    uniforms = np.random.default_rng(seed).random(100_000)
    return make_observations(scale * (low + uniforms * (high - low)) ** (1 / (1 - exponent)))


@pytest.mark.parametrize("exponent", [0.6, 1.6, 2.5])
def test_exponent_fit_recovers_true_exponent(exponent):
    real = sample_power_law(exponent, 0)
    distance = compare_power_law_exponents(real, sample_power_law(exponent, 1))
    assert distance.real_statistic == pytest.approx(exponent, abs=0.03)
    assert distance.synthetic_statistic == pytest.approx(exponent, abs=0.03)
    assert distance.is_within_tolerance
    higher_exponent_sample = sample_power_law(exponent + 0.15, 1)
    assert not compare_power_law_exponents(real, higher_exponent_sample).is_within_tolerance


def test_ks_distance_detects_rescaling_that_preserves_exponent():
    real, rescaled = sample_power_law(1.01, 0), sample_power_law(1.01, 1, scale=1.5)
    assert compare_power_law_exponents(real, rescaled).is_within_tolerance
    assert not compute_ks_distance(real, rescaled).is_within_tolerance


def test_exponent_comparison_fails_when_values_are_outside_real_range():
    real, synthetic = sample_power_law(1.6, 0), sample_power_law(1.6, 1, scale=1e6)
    assert not compare_power_law_exponents(real, synthetic).is_within_tolerance


def test_ks_distance_agrees_with_scipy():
    real, synthetic = sample_power_law(1.6, 0), sample_power_law(1.4, 1)
    expected = ks_2samp(real.values, synthetic.values, method="asymp").statistic
    assert compute_ks_distance(real, synthetic).value == pytest.approx(expected, abs=1e-3)


def test_ks_tolerance_covers_sampling_error_when_vehicles_are_few():
    rng = np.random.default_rng(0)
    distances = [
        compute_ks_distance(
            *(make_observations(rng.normal(size=size), np.arange(size)) for size in (316, 500))
        )
        for _ in range(20)
    ]
    assert sum(distance.value > distance.margin for distance in distances) >= 8
    assert all(distance.is_within_tolerance for distance in distances)


def test_bootstrap_resamples_vehicles_not_records():
    rng, vehicle = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    samples = [rng.normal(size=40)[vehicle] + rng.normal(size=2_000) for _ in range(2)]
    by_vehicle, by_record = (
        compute_ks_distance(*(make_observations(values, clusters) for values in samples))
        for clusters in (vehicle, np.arange(2_000))
    )
    assert by_vehicle.bootstrap_error > 2.5 * by_record.bootstrap_error


@pytest.mark.parametrize("offset_m", [(0, 0), (300, 0), (0, 1_000), (6_000, 0), (-3_000, 4_000)])
def test_emd_equals_translation_length(offset_m):
    xy = make_fleet(0).trips.xy
    distance = compute_emd(make_observations(xy), make_observations(xy + offset_m))
    assert distance.value == pytest.approx(np.hypot(*offset_m), abs=40)
    assert distance.is_within_tolerance == (np.hypot(*offset_m) < 500)
