"""The six jitter tests, on arrays."""

from itertools import permutations
from typing import get_args

import numpy as np
import pytest

from ghostfleet_assets.export.jitter import apply_jitter
from ghostfleet_assets.gates.jitter.statistics import MIN_SUBJECTS, run_jitter_tests
from ghostfleet_assets.gates.verdict import JITTER_TESTS, CheckStatus
from ghostfleet_resources.settings.export import JitterDistributionName, JitterSettings
from tests.factories.jitter import FAULTS, JitterScenario, get_failed_tests

DISTRIBUTION_SETTINGS = [
    JitterSettings(law=name, bearing_deg=30) for name in get_args(JitterDistributionName)
]


@pytest.mark.parametrize("fault_name", FAULTS)
def test_jitter_tests_fail_fault_and_pass_correct_jitter(fault_name):
    fault = FAULTS[fault_name]
    scenario = JitterScenario.from_vehicle_count(seed=list(FAULTS).index(fault_name))
    assert fault.test_name in get_failed_tests(scenario.measure_offsets(fault.apply(scenario)))
    assert get_failed_tests(scenario.measure_offsets(scenario.apply_disc_jitter())) == set()


def test_bearing_uniformity_fails_noise_in_degrees_when_latitude_is_high():
    scenario = JitterScenario.from_vehicle_count(500, lat=55)
    after_xy = FAULTS["noise in degrees"].apply(scenario)
    assert "bearing_uniformity" in get_failed_tests(scenario.measure_offsets(after_xy))
    assert get_failed_tests(scenario.measure_offsets(scenario.apply_disc_jitter())) == set()


@pytest.mark.parametrize("settings", DISTRIBUTION_SETTINGS, ids=get_args(JitterDistributionName))
def test_jitter_tests_pass_declared_distribution(settings):
    scenario = JitterScenario.from_vehicle_count(20_000)
    after = apply_jitter(scenario.before, settings, scenario.rng)
    verdicts = run_jitter_tests(scenario.measure_offsets(after.xy, settings))
    assert [verdict.name for verdict in verdicts if verdict.passed] == list(JITTER_TESTS)


def test_radial_cdf_fails_when_another_distribution_is_declared():
    scenario = JitterScenario.from_vehicle_count(1_000)
    for applied, declared in permutations(DISTRIBUTION_SETTINGS, 2):
        after = apply_jitter(scenario.before, applied, scenario.rng)
        failed_tests = get_failed_tests(scenario.measure_offsets(after.xy, declared))
        assert "radial_cdf" in failed_tests, (applied, declared)


def test_bearing_uniformity_fails_when_ellipse_is_rotated():
    scenario = JitterScenario.from_vehicle_count()
    applied, declared = (JitterSettings(law="anisotropic", bearing_deg=deg) for deg in (45, 30))
    after = apply_jitter(scenario.before, applied, scenario.rng)
    assert "bearing_uniformity" in get_failed_tests(scenario.measure_offsets(after.xy, declared))


@pytest.mark.parametrize("decimals", [6, 7])
def test_jitter_tests_pass_when_rounding_is_finer_than_gps_precision(decimals):
    scenario = JitterScenario.from_vehicle_count()
    after_xy = scenario.apply_disc_jitter()
    rounded_xy = scenario.transform_lonlat(after_xy, lambda lonlat: lonlat.round(decimals))
    assert get_failed_tests(scenario.measure_offsets(rounded_xy)) == set()


def test_jitter_tests_pass_when_density_is_constant():
    scenario = JitterScenario.from_vehicle_count(500, spread_m=0)
    assert get_failed_tests(scenario.measure_offsets(scenario.apply_disc_jitter())) == set()


@pytest.mark.parametrize("vehicle_count", [1, 2, MIN_SUBJECTS - 1])
def test_jitter_tests_report_too_little_data_when_vehicles_are_few(vehicle_count):
    scenario = JitterScenario.from_vehicle_count(vehicle_count)
    for verdict in run_jitter_tests(scenario.measure_offsets(scenario.apply_disc_jitter())):
        assert verdict.outcome is CheckStatus.INSUFFICIENT_DATA
        assert str(MIN_SUBJECTS) in verdict.reason


def test_radial_cdf_fails_offset_beyond_radius_when_vehicles_are_few():
    scenario = JitterScenario.from_vehicle_count(5)
    after_xy = FAULTS["one offset outside the disc"].apply(scenario)
    assert run_jitter_tests(scenario.measure_offsets(after_xy))[0].outcome is CheckStatus.FAIL


def test_jitter_tests_all_fail_when_position_is_nan():
    scenario = JitterScenario.from_vehicle_count(500)
    after_xy = scenario.apply_disc_jitter()
    after_xy[0] = np.nan
    with np.errstate(invalid="ignore"):
        assert get_failed_tests(scenario.measure_offsets(after_xy)) == set(JITTER_TESTS)
