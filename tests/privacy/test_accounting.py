"""The accountant, compared with Google's independent `dp_accounting`."""

import dp_accounting
import pytest

from ghostfleet_assets.privacy.accounting import (
    calibrate_noise,
    compute_epsilon,
    compute_gaussian_mu,
    compute_guarantee,
)
from ghostfleet_resources.settings.generator import ModelSettings, PrivacySettings
from tests.factories.spends import MECHANISMS, make_spend, replace_config

DELTA = 1e-5


def compute_reference_epsilon(mechanisms, delta, spend_count=1):
    step = dp_accounting.PoissonSampledDpEvent(
        mechanisms.sample_rate, dp_accounting.GaussianDpEvent(mechanisms.noise_multiplier)
    )
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-4)
    accountant.compose(dp_accounting.GaussianDpEvent(1 / mechanisms.counts_mu), spend_count)
    return accountant.compose(step, mechanisms.steps * spend_count).get_epsilon(delta)


def assert_composes(spends, spend_count):
    """Assert that the guarantee of `spends` is that of `spend_count` of them in sequence."""
    expected = compute_reference_epsilon(MECHANISMS, DELTA, spend_count)
    assert expected <= compute_guarantee(spends, DELTA).epsilon < 1.02 * expected


def make_version_2_spend(*overlapping_spends, day_offset=0, unit="trip"):
    overlaps = tuple(other.id for other in overlapping_spends)
    return make_spend(day_offset, unit=unit, format_version=2, overlaps=overlaps)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.5, 1e-5), (1, 1e-5), (4, 1e-7)])
def test_calibration_uses_nearly_all_of_epsilon_and_no_more(epsilon, delta):
    mechanisms = calibrate_noise(PrivacySettings(epsilon=epsilon, delta=delta), ModelSettings())
    assert 0.95 * epsilon < compute_reference_epsilon(mechanisms, delta) <= epsilon
    assert compute_epsilon((mechanisms,), delta) <= epsilon


def test_gaussian_mu_matches_published_value_for_epsilon_1():
    assert compute_gaussian_mu(1, DELTA) == pytest.approx(0.268, abs=5e-4)


@pytest.mark.parametrize("unit", ["trip", "vehicle_day"])
def test_guarantee_composes_version_1_spends_in_parallel_when_days_differ(unit):
    spends = [make_spend(day, unit=unit) for day in range(5)]
    assert compute_guarantee(spends, DELTA).epsilon == compute_guarantee(spends[:1], DELTA).epsilon


@pytest.mark.parametrize("format_version", [1, 2])
def test_guarantee_composes_all_spends_for_vehicle_unit(format_version):
    assert_composes(
        [make_spend(d, unit="vehicle", format_version=format_version) for d in range(5)], 5
    )


def test_guarantee_composes_version_1_spends_when_intervals_overlap_by_an_hour():
    assert_composes([make_spend(0), make_spend(23 / 24)], 2)


@pytest.mark.parametrize("unit", ["trip", "vehicle_day"])
def test_guarantee_composes_version_2_spends_in_parallel_when_they_share_only_a_day(unit):
    spends = [make_spend(unit=unit), *(make_version_2_spend(unit=unit) for _ in range(3))]
    assert compute_guarantee(spends, DELTA).epsilon == compute_guarantee(spends[:1], DELTA).epsilon


@pytest.mark.parametrize("format_version", [1, 2])
def test_guarantee_composes_overlapping_spends_even_when_their_days_differ(format_version):
    first = make_spend(format_version=format_version)
    assert_composes([first, make_version_2_spend(first, day_offset=30)], 2)


def test_guarantee_composes_only_spends_that_overlap_pairwise():
    first = make_version_2_spend()
    second = make_version_2_spend(first)
    assert_composes([first, second, make_version_2_spend(second)], 2)
    assert_composes([first, second, make_version_2_spend(first, second)], 3)


def test_guarantee_ignores_overlap_with_spend_that_is_not_given():
    later = make_version_2_spend(make_version_2_spend())
    assert compute_guarantee([later], DELTA).epsilon == compute_epsilon((MECHANISMS,), DELTA)


@pytest.mark.parametrize("other_unit", ["trip", "vehicle_day"])
def test_guarantee_is_stated_for_a_trip_when_units_differ(other_unit):
    total = compute_guarantee(
        [make_spend(0, unit="vehicle"), make_spend(1, unit=other_unit)], DELTA
    )
    assert (total.unit, total.trips_per_unit) == ("trip", 1)


def test_guarantee_is_stated_for_a_trip_when_vehicle_days_have_different_time_zones():
    first, second = (make_spend(day, unit="vehicle_day") for day in (0, 5))
    assert compute_guarantee([first, second], DELTA).unit == "vehicle_day"
    assert (
        compute_guarantee([first, replace_config(second, timezone="Asia/Tokyo")], DELTA).unit
        == "trip"
    )


@pytest.mark.parametrize(("day_offset", "spend_count"), [(1, 2), (2, 1)])
def test_guarantee_composes_version_1_spends_when_clock_change_could_move_rides_between_them(
    day_offset, spend_count
):
    spends = [
        replace_config(make_spend(7 / 24 + day), timezone="America/Los_Angeles", clock=clock)
        for day, clock in ((0, "utc"), (day_offset, "local"))
    ]
    assert compute_guarantee(spends, DELTA).epsilon == compute_epsilon(
        (MECHANISMS,) * spend_count, DELTA
    )
