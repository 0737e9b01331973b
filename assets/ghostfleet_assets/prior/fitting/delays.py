"""Delay factors by time and location, from the fraction of trips that are slow.

Two counts per cell determine its typical duration far better than a histogram with the same noise.
They depend on displacement rather than on the route, so durations are right even where the
simulated routes are slightly wrong.
"""

import numpy as np
from scipy.special import expit, logit

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import Axes, get_cell_indices
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts, get_axis_groups
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_offset
from ghostfleet_assets.prior.model.tables import DELAY_TABLES, append_slow_axis
from ghostfleet_assets.prior.model.travel_time import (
    LOG_DURATION_SCALE,
    DurationCandidates,
    TravelTimeModel,
)

_LOG_ODDS_SLOPE = 1.45 / LOG_DURATION_SCALE
"""The derivative of the log odds of being slow with respect to the log typical duration."""
_MAX_COUNT_RATIO = 1.5
"""The step is damped where the real count significantly exceeds this multiple of the simulated."""


def update_delay_factors(
    counts: NoisyCounts, travel_time: TravelTimeModel, candidates: DurationCandidates, axes: Axes
) -> dict[str, Floats]:
    """Take one Newton step on the log delay factors of each table in turn.

    Args:
        counts: The target histograms.
        travel_time: The current model.
        candidates: That model's candidate durations for a sample of simulated trips.
        axes: The bins of those trips.

    Returns:
        The new `TravelTimeModel.delay_factors`.
    """
    is_slow = counts.binning.is_slow(
        candidates.axes[names.DISPLACEMENT].bin_indices, candidates.duration_s
    )
    slow_probabilities = (travel_time.compute_probabilities(candidates) * is_slow).sum(axis=1)
    log_odds = logit(slow_probabilities.clip(0.01, 0.99))
    scale, delay_factors = counts.trip_count / len(log_odds), {}
    for table in DELAY_TABLES:
        if not counts.list_measured([append_slow_axis(table)]):
            continue
        values, variances = counts.flatten_table(append_slow_axis(table))
        (noisy_fast, noisy_slow), noise_variance = values.reshape(-1, 2).T, variances[::2]
        cells, probabilities = get_cell_indices(table, axes), expit(log_odds)
        expected_total, expected_slow, bernoulli_variance = (
            np.bincount(cells, weights, len(noise_variance)) * scale + 1e-6
            for weights in (None, probabilities, probabilities * (1 - probabilities))
        )
        slow_fraction = expected_slow / expected_total
        residuals = noisy_slow * (1 - slow_fraction) - noisy_fast * slow_fraction
        # The step diverges in a cell with far more real than simulated trips, as on a cropped map.
        total_std = np.sqrt(2 * noise_variance + (expected_total + scale) * (1 + scale))
        max_total = _MAX_COUNT_RATIO * expected_total
        residuals /= np.maximum((noisy_fast + noisy_slow - 5 * total_std) / max_total, 1)
        total_variance = noise_variance * (slow_fraction**2 + (1 - slow_fraction) ** 2)
        total_variance += expected_total * slow_fraction * (1 - slow_fraction) * (1 + scale)
        slopes = _LOG_ODDS_SLOPE * bernoulli_variance
        old_log_factors = np.log(travel_time.delay_factors.get(table, 1.0))
        new_log_factors = estimate_posterior_offset(
            old_log_factors + residuals / slopes,
            total_variance / slopes**2,
            groupings=get_axis_groups(counts.values[append_slow_axis(table)].shape[:-1]),
        )
        log_odds += _LOG_ODDS_SLOPE * (new_log_factors - old_log_factors)[cells]
        delay_factors[table] = np.exp(new_log_factors)
    return delay_factors
