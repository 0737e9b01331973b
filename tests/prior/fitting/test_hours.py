import numpy as np
import pytest

from ghostfleet_assets.prior.fitting.hours import estimate_hourly_weights
from ghostfleet_assets.prior.measurement.adaptive import add_sparse_table
from ghostfleet_assets.prior.measurement.workload import list_slots
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.resolutions import HOURLY

DAYS = np.arange(20_000, 20_014)
USUAL = np.tile(450 + 380 * np.sin((np.arange(24) - 10) * np.pi / 12), (len(DAYS), 1))
WEEK_HOURS = np.tile(USUAL[0], 7) / USUAL[:7].sum()
NOISE_STD = 30


def make_counts(hourly_counts, rng, days=DAYS, has_hours=True):
    values = {names.TRIP_TOTAL: np.array([hourly_counts.sum()]), names.DAY: hourly_counts.sum(1)}
    variances = {name: np.full(table.shape, NOISE_STD**2) for name, table in values.items()}
    counts = NoisyCounts(values, variances, days, binning=None)
    noisy = rng.normal(hourly_counts, NOISE_STD).ravel()
    hours = list_slots(HOURLY, days)
    return add_sparse_table(counts, HOURLY, hours, noisy, NOISE_STD**2) if has_hours else counts


def test_hourly_weights_are_zero_only_while_feed_is_off(rng):
    real = USUAL.copy()
    real[0, :11] = real[6, 13:17] = real[-1, 19:] = 0
    weights = estimate_hourly_weights(make_counts(real, rng), WEEK_HOURS)
    np.testing.assert_array_equal(weights == 0, real == 0)


def test_hourly_weights_follow_holiday_and_have_less_noise_than_counts(rng):
    real = USUAL.copy()
    real[3, 5:13] *= 0.4
    weights = estimate_hourly_weights(make_counts(real, rng), WEEK_HOURS)
    assert weights[3, 5:13].sum() == pytest.approx(real[3, 5:13].sum(), rel=0.2)
    assert (weights - real).std() < NOISE_STD / 2


def test_hourly_weights_are_usual_on_days_of_spend_without_hourly_counts(rng):
    old = make_counts(USUAL[:7] / 2, rng, DAYS[:7], has_hours=False)
    counts = NoisyCounts.merge_counts([old, make_counts(USUAL[7:], rng, DAYS[7:])])
    weights = estimate_hourly_weights(counts, WEEK_HOURS)
    np.testing.assert_allclose(weights[:7], USUAL[:7] / 2, rtol=0.1)
    np.testing.assert_allclose(weights[7:], USUAL[7:], rtol=0.1)
