"""Empirical Bayes shrinkage of noisy counts towards a coarser model.

With a noise standard deviation of 15, a count of 1,000 where 500 were expected gives a ratio of 2,
and a count of 20 where 10 were expected gives about 1. The width of the prior is estimated from
the counts, so no constant depends on the size of the fleet.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy.stats import t as student_t

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.ragged import sum_groups

# The quadrature grid: log ratios from -5 to 5, closely spaced near 0.
_LOG_RATIOS = 0.05 * np.sinh(np.linspace(-5.3, 5.3, 81))
_RATIOS = np.exp(_LOG_RATIOS)
_GRID_SPACING = np.gradient(_LOG_RATIOS)
_MIN_LOW_RANK_RATIO = 0.25
_ROW_EFFECT_VARIANCE = 0.02
_COVARIANCE_ROW_COUNT = 500
"""The most precise rows determine a covariance. The others would only slow its convergence."""
_MIN_MIXTURE_CELLS = 300


def estimate_posterior_ratio(
    noisy: Floats,
    variance: Floats,
    expected: Floats,
    *,
    groupings: Iterable[Ints] = (),
    overdispersion: float = 1.0,
) -> Floats:
    """Estimate the ratio of each cell's true count to its expected count.

    A cell whose count is small against its noise, or is unmeasured, gets the ratio of its groups.

    Args:
        noisy: The noisy counts, shape `(cell_count,)`.
        variance: The variance of each count's noise. Infinite for an unmeasured cell.
        expected: The counts that a coarser model predicts.
        groupings: Each gives every cell's group index. Coarsest first.
        overdispersion: A count's sampling variance divided by its mean. The estimate does not
            follow variation of this size.
    """
    ratio: Floats = np.ones(len(noisy))
    is_measured = np.isfinite(variance)
    if not is_measured.any():
        return ratio
    noisy, variance = noisy * is_measured, np.where(is_measured, variance, 0)
    # The median, because a few cells that were measured by fewer spends have far more noise.
    noise_scale = np.sqrt(np.median(variance[variance > 0]))
    # A model tends to have one bias in all its small cells, and another in its large ones.
    size_classes = np.log2(1 + 16 * expected / noise_scale).astype(np.int64)
    # A cell with an expected count of 0 has a flat likelihood, and no weight in its groups.
    expected = expected * is_measured
    for groups in (np.zeros_like(size_classes), size_classes, *groupings):
        estimate = expected * ratio
        total_variance: Floats = variance + overdispersion * estimate
        # A cell with a small expected count would add only noise to its group.
        weights = estimate / (estimate + np.sqrt(total_variance) + 1e-9)
        terms = (weights * noisy, weights**2 * total_variance, weights * estimate)
        ratio *= _compute_posterior_mean(*(sum_groups(groups, term) for term in terms))[groups]
    total_variance = variance + overdispersion * expected * ratio
    return ratio * _compute_posterior_mean(noisy, total_variance, expected * ratio)


def estimate_low_rank_ratio(noisy: Floats, variance: Floats, expected: Floats) -> Floats:
    """Estimate each cell's ratio of true to expected count from a low-rank fit of the residuals.

    This finds patterns that no single cell shows above its noise, such as morning departures from
    all residential zones. The singular values are shrunk by Gavish and Donoho's rule, which sets
    those of pure noise to zero. All arrays have shape `(row_count, column_count)`.
    """
    row_variance = variance.mean(axis=1, keepdims=True)
    noise_scale = np.sqrt(row_variance * (variance / row_variance).mean(axis=0))
    left, singular_values, right = np.linalg.svd(
        (noisy - expected) / noise_scale, full_matrices=False
    )
    row_count, column_count = noisy.shape
    excess_power = np.maximum(singular_values**2 - row_count - column_count, 0)
    signal = excess_power**2 - 4 * row_count * column_count
    shrunk_values = np.sqrt(signal.clip(0)) / singular_values.clip(1)
    residuals = (left * shrunk_values) @ right * noise_scale
    ratio: Floats = np.maximum(1 + residuals / (expected + noise_scale / 10), _MIN_LOW_RANK_RATIO)
    return ratio


def estimate_probabilities(
    noisy: Floats, variance: Floats, prior_weights: Floats, *, groupings: Iterable[Ints] = ()
) -> Floats:
    """Estimate a distribution over the cells, shrunk towards `prior_weights`.

    The other arguments are those of `estimate_posterior_ratio`. A cell with a prior weight of 0
    gets a probability of 0.
    """
    counts, is_measured = prior_weights, np.isfinite(variance)
    if measured_weight := prior_weights[is_measured].sum():
        total = max(noisy[is_measured].sum(), np.sqrt(variance[is_measured].sum()))
        expected = prior_weights * total / measured_weight
        counts = expected * estimate_posterior_ratio(noisy, variance, expected, groupings=groupings)
    probabilities: Floats = counts / counts.sum()
    return probabilities


def estimate_posterior_offset(
    measured: Floats, variance: Floats, *, groupings: Iterable[Ints] = ()
) -> Floats:
    """Shrink additive effects of shape `(cell_count,)` towards their groups' means and to 0."""
    offsets = np.zeros(len(measured))
    for groups in (*groupings, np.arange(len(measured))):
        weights = 1 / (variance + _estimate_signal_variance(measured - offsets, variance))
        total_weights = np.bincount(groups, weights) + 1e-9
        means = np.bincount(groups, weights * (measured - offsets)) / total_weights
        mean_variance = np.bincount(groups, weights**2 * variance) / total_weights**2
        signal_variance = _estimate_signal_variance(means, mean_variance)
        offsets += (means * signal_variance / (signal_variance + mean_variance))[groups]
    return offsets


def estimate_posterior_vectors(
    measured: Floats, precisions: Floats, groupings: Iterable[Ints]
) -> Floats:
    """Shrink rows of additive effects towards their groups' and to 0.

    The covariance of the columns is learned, so a column borrows from those that resemble it. The
    arrays have shape `(row_count, column_count)`, and an unmeasured entry has a precision of 0.
    """
    offsets = np.zeros_like(measured)
    # Without a cap, one busy row would determine the effect of its whole group.
    weights = precisions / (1 + _ROW_EFFECT_VARIANCE * precisions)
    for groups in groupings:
        sums, totals = (
            np.column_stack([sum_groups(groups, column) for column in terms.T])
            for terms in (weights * (measured - offsets), weights)
        )
        offsets += _shrink_vectors(sums / totals.clip(1e-9), totals)[groups]
    return offsets + _shrink_vectors(measured - offsets, precisions)


def _shrink_vectors(measured: Floats, precisions: Floats) -> Floats:
    """Return posterior means under a normal prior with mean 0, whose covariance is fitted by EM."""
    identity = np.eye(measured.shape[1])

    def compute_posteriors(covariance: Floats, rows: Ints | slice) -> tuple[Floats, Floats]:
        covariances = np.linalg.inv(np.linalg.inv(covariance) + precisions[rows, None] * identity)
        return np.matvec(covariances, (precisions * measured)[rows]), covariances

    covariance = _ROW_EFFECT_VARIANCE * (0.7 + 0.3 * identity)
    rows = np.argsort(-precisions.sum(axis=1))[:_COVARIANCE_ROW_COUNT]
    for _ in range(15):
        means, covariances = compute_posteriors(covariance, rows)
        covariance = means.T @ means / len(rows) + covariances.mean(axis=0)
    return compute_posteriors(covariance, slice(None))[0]


def _estimate_signal_variance(measured: Floats, variance: Floats) -> float:
    """Return the maximum-likelihood variance of the true values, assumed normal with mean 0."""
    candidates = np.geomspace(1e-5, 0.25, 24)
    total_variance = variance[:, None] + candidates
    deviance = (measured[:, None] ** 2 / total_variance + np.log(total_variance)).sum(axis=0)
    return float(candidates[deviance.argmin()])


def _compute_posterior_mean(noisy: Floats, variance: Floats, expected: Floats) -> Floats:
    """Return each cell's posterior mean ratio, under the prior with the largest evidence.

    With enough cells that prior is a mixture of widths, so that a few large deviations, such as
    events, survive among many cells that have none.
    """
    means = np.outer(expected, _RATIOS).astype(np.float32)
    # Each grid point represents the interval around it, which matters once counts are precise.
    grid_variance = (0.6 * _GRID_SPACING * means) ** 2
    total_variance = (variance[:, None] + 1e-9 + grid_variance).astype(np.float32)
    log_likelihood = -0.5 * ((noisy[:, None].astype(np.float32) - means) ** 2 / total_variance)
    log_likelihood -= 0.5 * np.log(total_variance)
    log_likelihood -= log_likelihood.max(axis=1, keepdims=True)
    likelihood, priors = np.exp(np.maximum(log_likelihood, -60)), _build_ratio_priors()
    evidence = likelihood @ priors.T
    mixture = np.eye(len(priors))[np.log(evidence).sum(axis=0).argmax()]
    # A cell whose likelihood is flat would only slow the convergence of EM.
    evidence = evidence[evidence.max(axis=1) > 1.5 * evidence.min(axis=1)]
    if len(evidence) >= _MIN_MIXTURE_CELLS:
        mixture = 0.7 * mixture + 0.3 / len(priors)
        for _ in range(60):
            mixture *= (1 / (evidence @ mixture)) @ evidence / len(evidence)
    prior = mixture @ priors
    ratio: Floats = likelihood @ (prior * _RATIOS) / (likelihood @ prior)
    return ratio


@cache
def _build_ratio_priors() -> Floats:
    """Return Student's t priors on the log ratio, narrow to wide, each with a mean ratio of 1."""
    scales, centers = np.geomspace(0.01, 2.5, 18)[:, None], np.zeros((18, 1))
    for _ in range(30):
        priors: Floats = student_t.pdf((_LOG_RATIOS - centers) / scales, df=6) * _GRID_SPACING
        priors /= priors.sum(axis=1, keepdims=True)
        centers -= np.log(priors @ _RATIOS)[:, None]
    return priors
