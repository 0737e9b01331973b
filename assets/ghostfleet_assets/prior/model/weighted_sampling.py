"""Sampling from weights and histograms. Weights are non-negative and need not sum to 1."""

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints


def resample_systematic(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` indices in proportion to `weights` by systematic resampling, shuffled."""
    cumulative_weights = np.cumsum(weights)
    thresholds = (np.arange(count) + rng.random()) * (cumulative_weights[-1] / count)
    return rng.permutation(np.searchsorted(cumulative_weights, thresholds))


def sample_without_replacement(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` distinct indices. Inclusion probabilities follow `weights`, capped at 1."""
    tail_sums = np.cumsum(np.sort(weights))[::-1]
    max_weight = (tail_sums[:count] / (count - np.arange(count))).min()
    return resample_systematic(np.minimum(weights, max_weight), count, rng)


def invert_histogram_cdf(
    probabilities: Floats, bin_edges: Floats | Ints, quantiles: Floats
) -> Floats:
    """Evaluate the inverse CDF of a histogram whose density is uniform within each bin.

    Args:
        probabilities: Shape `(bin_count,)`; sums to 1.
        bin_edges: Shape `(bin_count + 1,)`; increasing.
        quantiles: Values in [0, 1], of any shape. Uniform draws give samples from the histogram.

    Returns:
        Values between `bin_edges[0]` and `bin_edges[-1]`, with the shape of `quantiles`.
    """
    cumulative_probabilities = np.append(0, np.cumsum(probabilities))
    values: Floats = np.interp(quantiles, cumulative_probabilities, bin_edges)
    return values


def sample_categorical(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw one column index for each row of `weights`."""
    cumulative_weights = weights.cumsum(axis=1)
    thresholds = rng.random((len(weights), 1)) * cumulative_weights[:, -1:]
    columns: Ints = (cumulative_weights < thresholds).sum(axis=1)
    return columns


def sample_within_groups(
    weights: Floats, groups: Ints, requested_groups: Ints, rng: np.random.Generator
) -> Ints:
    """Draw one item from each of `requested_groups`, each of which must have some weight.

    `weights` and `groups` have shape `(item_count,)`.
    """
    order = np.argsort(groups, kind="stable")
    # Each group with weight sums to 1, so the k-th such group spans (k, k + 1].
    totals = np.bincount(groups, weights)
    cumulative_weights = np.cumsum((weights / np.where(totals, totals, 1)[groups])[order])
    group_ranks = np.cumsum(totals > 0) - 1
    thresholds = group_ranks[requested_groups] + rng.random(len(requested_groups))
    return order.take(np.searchsorted(cumulative_weights, thresholds), mode="clip")
