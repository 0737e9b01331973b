"""The number of trips in each hour of the usual week, and in each hour of each date."""

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import Bools, Floats
from ghostfleet_assets.core.ragged import compute_group_means
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import WEEK_HOURS
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.resolutions import HOURLY
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_ratio, estimate_probabilities
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL, find_cells

_OUTAGE_LOG_ODDS = -5.0
"""The prior log odds that the feed stops or resumes in a given hour."""
_HOURLY_VARIATION = 0.3
"""The relative deviation from the usual count that an hour with a running feed may have."""


def estimate_week_hour_probabilities(counts: NoisyCounts) -> Floats:
    """Return the distribution over the hours of the week; 0 on a weekday that has no date."""
    weekday, hour = np.divmod(np.arange(WEEK_HOURS), 24)
    date_counts = np.bincount(calendar.get_weekday(counts.days), minlength=7)[weekday]
    groupings = [hour // 3, hour, (weekday >= 5) * 8 + hour // 3, weekday * 4 + hour // 6]
    return estimate_probabilities(
        *counts.flatten_table(names.WEEK_HOUR), date_counts.astype(float), groupings=groupings
    )


def estimate_hourly_weights(counts: NoisyCounts, week_hour_probabilities: Floats) -> Floats:
    """Estimate the relative number of trips, shape `(day_count, 24)`; 0 while the feed was off."""
    weekdays = calendar.get_weekday(counts.days)
    usual = week_hour_probabilities.reshape(7, 24)[weekdays] / np.bincount(weekdays)[weekdays, None]
    day_probabilities = counts.estimate_probabilities(names.DAY, usual.sum(axis=1))
    weights: Floats = usual * (day_probabilities / usual.sum(axis=1))[:, None]
    if not (table := counts.sparse.get(HOURLY.name)):
        return weights

    local_hour = (counts.days[:, None] * 24 + np.arange(24)).ravel()
    cells = find_cells(table.keys, local_hour)
    # A spend of format 1 has no hourly counts, so later ones may cover only a part of a day.
    coverage = table.exposures[cells].clip(1) / counts.values[names.DAY].repeat(24).clip(1)
    is_measured = (cells != NO_CELL) & (coverage > 0.5)
    noisy = table.values[cells] / coverage
    variance = np.where(is_measured, table.variances[cells] / coverage**2, np.inf)
    # The profile of all weekdays or weekend days, which one outage hardly affects.
    slots = ((weekdays[:, None] >= 5) * 24 + np.arange(24)).ravel()
    slots = np.unique(slots, return_inverse=True)[1]
    profile = compute_group_means(slots, usual.ravel())[slots] * counts.total_trip_count
    is_running = _detect_running_hours(noisy, variance, profile)
    hours = local_hour - local_hour[0]
    estimates = is_running * usual.ravel() * counts.total_trip_count
    estimates *= estimate_posterior_ratio(
        noisy,
        variance,
        estimates,
        groupings=[hours // 24, (hours + 3) // 8, (hours + 1) // 4, hours // 2],
    )
    is_measured, estimates = is_measured.reshape(-1, 24), estimates.reshape(-1, 24)
    return np.where(is_measured, estimates, weights * counts.total_trip_count)


def _detect_running_hours(noisy: Floats, variance: Floats, usual: Floats) -> Bools:
    """Decode a two-state hidden Markov model of whether the feed ran. Some hour always did."""
    is_measured = np.isfinite(variance)
    off_variance = np.where(is_measured, variance, 1)
    on_variance = off_variance + usual + (_HOURLY_VARIATION * usual) ** 2
    off_deviance = noisy**2 / off_variance + np.log(off_variance)
    on_deviance = (noisy - usual) ** 2 / on_variance + np.log(on_variance)
    evidence = is_measured * (off_deviance - on_deviance) / 2
    # With two states, Viterbi needs only the best score of "running" minus that of "off".
    score_differences, difference = np.empty(len(noisy)), -_OUTAGE_LOG_ODDS
    for hour, hour_evidence in enumerate(evidence.tolist()):
        difference = max(_OUTAGE_LOG_ODDS, min(difference, -_OUTAGE_LOG_ODDS)) + hour_evidence
        score_differences[hour] = difference
    is_running, is_next_running = np.empty(len(noisy), dtype=bool), True
    for hour in reversed(range(len(noisy))):
        threshold = _OUTAGE_LOG_ODDS if is_next_running else -_OUTAGE_LOG_ODDS
        is_running[hour] = is_next_running = score_differences[hour] > threshold
    return is_running if is_running.any() else ~is_running
