import numpy as np

from ghostfleet_assets.prior.model import raking
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import Axis
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms


def make_histograms(variance=1.0, **tables):
    values = {name: np.array(counts, dtype=float) for name, counts in tables.items()}
    values[names.TRIP_TOTAL] = np.array([10_000.0])
    return NoisyHistograms(
        values, {name: np.full(counts.shape, variance) for name, counts in values.items()}
    )


def test_raking_fits_correlated_marginals(rng):
    counts = make_histograms(row=[6000, 3000, 1000], column=[1000, 9000])
    rows, base_weights = rng.integers(3, size=50_000), np.ones(50_000)
    axes = {"row": Axis(rows, 3), "column": Axis((rng.random(50_000) < 0.2 + 0.2 * rows) * 1, 2)}
    factors = raking.fit_factors(counts, ["row", "column"], axes, base_weights)
    weights = raking.apply_factors(factors, axes, base_weights)
    for name, (bin_indices, _) in axes.items():
        actual = np.bincount(bin_indices, weights) * 10_000 / weights.sum()
        np.testing.assert_allclose(actual, counts.values[name], rtol=0.03)


def test_raking_reweights_candidates_within_each_trip():
    counts, base_weights = make_histograms(option=[8000, 2000]), np.ones((5000, 2))
    axes = {"option": Axis(np.array([[0, 1]]), 2)}
    factors = raking.fit_factors(counts, ["option"], axes, base_weights)
    weights = raking.apply_factors(factors, axes, base_weights)
    np.testing.assert_allclose(weights[:, 0] / weights.sum(axis=1), 0.8, atol=0.02)


def test_raking_keeps_weights_nearly_equal_when_differences_are_noise(rng):
    counts = make_histograms(variance=100.0**2, row=rng.normal(100, 100, 100))
    axes = {"row": Axis(np.arange(50_000) % 100, 100)}
    factors = raking.fit_factors(counts, ["row"], axes, np.ones(50_000))["row"]
    assert factors.std() / factors.mean() < 0.2
