"""Decides whether new rides are spent now or wait. Each function returns the reason to wait.

When a spend is made shows in a release's dates. So the nightly rhythm follows the calendar and
earlier noisy counts, which one unit cannot move. Exact counts only keep a spend from being wasted
on far too few rides; like the gates, that choice is outside the accounting.
"""

import math

import numpy as np

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.fleet import FleetMetadata
from ghostfleet_assets.privacy.feed_estimation import (
    DETECTION_Z,
    RELIABLE_Z,
    FeedBudget,
    compute_detection_z,
)
from ghostfleet_assets.privacy.model_spends import ModelSpends
from ghostfleet_assets.privacy.new_rides import NewRides
from ghostfleet_assets.privacy.spend_history import get_last_complete_day
from ghostfleet_assets.privacy.training_set import DailyCounts, load_noisy_counts
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.root import Settings

_MIN_FIRST_TRIPS_TIMES_MU = 400
"""With fewer trips than this over mu1 (1,600 at epsilon 1), even their total is largely noise."""
_MIN_LATER_TRIPS_TIMES_MU = 10
"""Fewer trips than this over mu1 (40 at epsilon 1) wait: a spend adds noise to every count."""
_MIN_INTERVAL_VOTES_Z = 5


def count_calendar_days(metadata: FleetMetadata, model: ModelSpends) -> int:
    """Count the days that have become complete since the model's last spend."""
    last_days = map(get_last_complete_day, model.spends)
    return max(0, metadata.feed.last_day - max(last_days, default=metadata.feed.first_day - 1))


def explain_missing_days(
    new_rides: NewRides, calendar_day_count: int, metadata: FleetMetadata, settings: Settings
) -> str | None:
    """Check that there are new rides, and that `privacy.days_per_spend` days have passed."""
    if metadata.is_last_day_ambiguous:
        return "It is unclear whether the last day is complete. Add rows, or set gps.last_day."
    if not new_rides.days and metadata.held_back_rows.after_last_day:
        return f"The input has no new complete day up to gps.last_day = {settings.gps.last_day}."
    if not new_rides.days:
        return "The input has no new complete day."
    if is_waiting_for_schedule(calendar_day_count, settings):
        return (
            f"New days are waiting: {calendar_day_count} of the "
            f"{settings.privacy.days_per_spend} in privacy.days_per_spend."
        )
    return None


def is_waiting_for_schedule(calendar_day_count: int, settings: Settings) -> bool:
    """Return whether `privacy.days_per_spend` holds the rides back. Late rides then wait too."""
    return settings.privacy.days_per_spend > max(1, calendar_day_count)


def explain_small_first_spend(new_rides: NewRides, spend: Spend) -> str | None:
    """Check that a model's first spend has enough rides to learn from, and to be dated."""
    min_count = _compute_min_trip_count(_MIN_FIRST_TRIPS_TIMES_MU, new_rides, spend)
    if (trip_count := len(new_rides.training_days)) < min_count:
        return (
            f"It has {trip_count:,} uncharged training trips on complete days, and needs "
            f"{min_count:,}. Add more days or vehicles."
        )
    unit, units = spend.basis.unit, new_rides.training_units
    budget = FeedBudget.from_mu(spend.mechanisms.counts_mu, unit, estimates_interval=True)
    names = []
    dates_z = compute_detection_z(new_rides.training_days, units, budget.dates_mu)
    if dates_z < RELIABLE_Z and None in spend.declared_days:
        names += ["gps.first_day", "gps.last_day"]
    if units.count * budget.interval_mu < _MIN_INTERVAL_VOTES_Z and not spend.basis.interval_s:
        names.append("gps.interval_s")
    if names:
        return (
            f"It has too few units of {unit!r} to estimate the feed's dates and interval with "
            f"noise. Declare {', '.join(names)}, which are then public."
        )
    return None


def explain_small_later_spend(
    new_rides: NewRides, spend: Spend, calendar_day_count: int, model: ModelSpends, ledger: Ledger
) -> str | None:
    """Check that a further spend would add more signal than noise."""
    reason = f"{new_rides.count:,} new rides are waiting for more: they would be lost in the noise."
    min_count = _compute_min_trip_count(_MIN_LATER_TRIPS_TIMES_MU, new_rides, spend)
    if len(new_rides.training_days) < min_count:
        return reason
    # Late rides need no new date. New days wait until the noise is unlikely to hide theirs.
    if calendar_day_count and (z_scores := _load_daily_z_scores(model, ledger)) is not None:
        day_count = len(z_scores) if spend.basis.unit == "vehicle" else calendar_day_count
        if np.median(z_scores) * math.sqrt(day_count) < DETECTION_Z:
            return reason
    return None


def _compute_min_trip_count(count_times_mu: float, new_rides: NewRides, spend: Spend) -> int:
    day_count = len(new_rides.days) if spend.basis.unit == "vehicle" else 1
    unit_size = spend.trips_per_unit * day_count
    return round(count_times_mu / spend.mechanisms.counts_mu * math.sqrt(unit_size))


def _load_daily_z_scores(model: ModelSpends, ledger: Ledger) -> Floats | None:
    """Return the noisy daily counts of the first version 2 spend that has any, over their noise."""
    for spend in model.spends:
        counts = load_noisy_counts(DailyCounts, ledger, spend) if spend.format_version > 1 else None
        if counts and len(counts.values):
            return counts.values / np.sqrt(counts.variances)
    return None
