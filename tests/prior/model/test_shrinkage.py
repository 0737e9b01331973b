import numpy as np
import pytest

from ghostfleet_assets.prior.model.shrinkage import (
    estimate_low_rank_ratio,
    estimate_posterior_offset,
    estimate_posterior_ratio,
    estimate_probabilities,
)


def test_posterior_ratio_follows_large_counts_and_shrinks_small_ones(rng):
    expected, true_ratio = np.repeat([5000.0, 1.0], 500), rng.lognormal(-0.125, 0.5, 1000)
    noisy = rng.normal(expected * true_ratio, 15)
    ratio = estimate_posterior_ratio(noisy, np.full(1000, 15.0**2), expected)
    assert np.abs(np.log(ratio / true_ratio))[:500].mean() < 0.02
    assert ratio[500:].std() < 0.1


def test_posterior_ratio_uses_group_ratio_when_cell_is_unmeasured(rng):
    groups, is_measured = np.arange(400) // 200, np.arange(400) % 2 == 0
    true_ratio = np.array([0.5, 1.5])[groups]
    noisy = np.where(is_measured, rng.normal(200 * true_ratio, 5), 0)
    variance = np.where(is_measured, 25, np.inf)
    ratio = estimate_posterior_ratio(noisy, variance, np.full(400, 200.0), groupings=[groups])
    np.testing.assert_allclose(ratio, true_ratio, rtol=0.1)


def test_probabilities_keep_empty_cells_nearly_empty(rng):
    noisy = rng.normal(np.where(np.arange(4000) < 200, 500.0, 0), 20)
    probabilities = estimate_probabilities(
        noisy, np.full(4000, 400.0), np.ones(4000), groupings=[np.arange(4000) // 100]
    )
    assert probabilities[200:].sum() < 0.03
    assert noisy[200:].clip(0).sum() / noisy.clip(0).sum() > 0.2


def test_probabilities_are_uniform_when_all_counts_are_negative():
    probabilities = estimate_probabilities(np.full(5, -30.0), np.full(5, 100.0), np.ones(5))
    np.testing.assert_allclose(probabilities, 0.2)


@pytest.mark.parametrize("measured_count", [0, 2])
def test_probabilities_follow_prior_weights_when_cells_are_unmeasured(measured_count):
    prior_weights, is_measured = np.arange(1.0, 5), np.arange(4) < measured_count
    noisy, variance = 1000 * prior_weights * is_measured, np.where(is_measured, 1, np.inf)
    probabilities = estimate_probabilities(noisy, variance, prior_weights)
    np.testing.assert_allclose(probabilities, prior_weights / 10, rtol=0.02)


def test_posterior_offset_shrinks_towards_group_mean(rng):
    groups = np.arange(2000) // 100
    true_offsets = rng.normal(0, 0.2, 20)[groups]
    measured = rng.normal(true_offsets, 0.5)
    offsets = estimate_posterior_offset(measured, np.full(2000, 0.25), groupings=[groups])
    assert np.std(offsets - true_offsets) < 0.07


def test_low_rank_ratio_recovers_pattern_below_noise_and_ignores_pure_noise(rng):
    expected, variance = np.full((16, 64), 50.0), np.full((16, 64), 25.0**2)
    true_ratio = 1 + 0.3 * np.outer(rng.choice([-1, 1], 16), rng.choice([-1, 1], 64))
    ratio = estimate_low_rank_ratio(rng.normal(expected * true_ratio, 25), variance, expected)
    assert np.std(ratio - true_ratio) < 0.15
    assert np.std(estimate_low_rank_ratio(rng.normal(expected, 25), variance, expected)) < 0.06
