"""DP estimates of a spend's dates and fix interval. Their exact values are never published.

Each estimate is post-processing of one noisy histogram, in which a unit has L2 norm at most 1.
The histograms' cells are public: the fixed list of intervals, and every date from 2000 to the day
of the spend unless the settings declare a narrower range.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.calendar import to_day
from ghostfleet_assets.core.fix_intervals import INTERVALS_S, classify_intervals
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.privacy.counts import FIXED_POINT_SCALE as FIXED_POINT_SCALE
from ghostfleet_assets.privacy.counts import SensitivityBound, add_noise, sum_clipped_contributions
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.generator import PrivacyUnit

DETECTION_Z = 6.0
"""Noise alone reaches this in some run of days for about one spend in 10,000."""
RELIABLE_Z = 8.0
"""A run of days with this true score is almost never missed."""

_ADJACENT_DAY_Z = 4.0
_EARLIEST_DAY = to_day(date(2000, 1, 1))
_RUN_LENGTHS = np.unique(np.r_[1:400, np.geomspace(400, 4000, 120).astype(int)])
_UNIT_NORM = SensitivityBound(trip_sensitivity=1)


@dataclass(frozen=True)
class FeedBudget:
    """How a spend's mu1 is divided. The squares of the three mus add up to mu1 squared."""

    dates_mu: float
    interval_mu: float
    histograms_mu: float
    """For all the prior's other histograms."""

    @classmethod
    def from_mu(cls, mu: float, unit: PrivacyUnit, *, estimates_interval: bool) -> FeedBudget:
        """Divide `mu`. There are fewer vehicle-level units, so they get larger fractions."""
        scale = 1 if unit == "trip" else 2
        dates_fraction, interval_fraction = 0.028 * scale, 0.007 * scale * estimates_interval
        fractions = (dates_fraction, interval_fraction, 1 - dates_fraction - interval_fraction)
        return cls(*(mu * math.sqrt(fraction) for fraction in fractions))


@dataclass(frozen=True)
class DateEstimate:
    """The days on which a spend has rides, with their noisy unit counts. There may be none."""

    days: Ints
    counts: Floats
    sigma: float


def get_day_domain(spend: Spend) -> range:
    """Return the public range of days that contains the spend's rides."""
    first_day, last_day = spend.declared_days
    latest_day = to_day(spend.reservation_date) + 1  # A local date may be ahead of UTC's.
    return range(
        max(_EARLIEST_DAY, to_day(first_day or date.min)),
        min(latest_day, to_day(last_day or date.max)) + 1,
    )


def estimate_interval_s(trips: Trips, units: PrivacyUnits, mu: float) -> float:
    """Return the interval with the most votes, one per unit. It is mu-GDP for one unit."""
    votes = _build_contributions(classify_intervals(trips), len(INTERVALS_S))
    noisy_votes, _ = add_noise(votes, _UNIT_NORM, _clip_to_one_trip(units), mu)
    return float(INTERVALS_S[noisy_votes.argmax()])


def estimate_dates(
    day: Ints,
    units: PrivacyUnits,
    domain: range,
    mu: float,
    *,
    known_days: Collection[int] = (),
    is_declared: bool = False,
) -> DateEstimate:
    """Find the days that have rides. It is mu-GDP for one unit.

    Args:
        day: Per trip, its local day, which must be in `domain`.
        units: The trips' units.
        domain: The candidate days. It must be public.
        mu: The privacy cost.
        known_days: Days of earlier spends. They must be DP outputs.
        is_declared: Whether the user declared `domain`, which then stands in for weak counts.
    """
    contributions = _build_contributions(day - domain.start, len(domain))
    counts, sigma = add_noise(contributions, _UNIT_NORM, _clip_to_one_trip(units), mu)
    is_known = np.isin(domain, list(known_days))
    if is_declared and not is_known.any() and _find_best_run(counts / sigma)[0] < RELIABLE_Z:
        is_active = np.ones(len(domain), dtype=bool)
    else:
        is_active = _detect_active_days(counts / sigma, is_known)
    return DateEstimate(domain.start + np.flatnonzero(is_active), counts[is_active], sigma)


def compute_detection_z(day: Ints, units: PrivacyUnits, mu: float) -> float:
    """Compute the expected score of the best run of days. It is exact: use it only to not spend."""
    if not len(day):
        return 0.0
    contributions = _build_contributions(day - day.min(), int(np.ptp(day)) + 1)
    counts = (
        sum_clipped_contributions(contributions, _UNIT_NORM, _clip_to_one_trip(units))
        / FIXED_POINT_SCALE
    )
    return _find_best_run(counts * mu)[0]


def _build_contributions(cells: Ints, cell_count: int) -> csr_array:
    return csr_array(
        (np.ones(len(cells)), cells, np.arange(len(cells) + 1)), (len(cells), cell_count)
    )


def _clip_to_one_trip(units: PrivacyUnits) -> PrivacyUnits:
    """Bound each unit as if it had one trip, so that no unit outweighs another."""
    return replace(units, max_trips=1, day_count=1)


def _detect_active_days(z_scores: Floats, is_known: Bools) -> Bools:
    """Mask the days whose counts, given in standard deviations of the noise, are not just noise.

    A scan statistic finds significant runs of days, strongest first. A single day needs less
    evidence beside an active or known day than among the thousands of other candidates.
    """
    is_active, remaining = np.zeros(len(z_scores), dtype=bool), z_scores.copy()
    score, run = _find_best_run(remaining)
    # A model must have a date, so its first spend accepts the best run whatever its score.
    while score >= DETECTION_Z or not (is_known.any() or is_active.any()):
        mean_z = score / math.sqrt(run.stop - run.start)
        # Where single days stand out from the noise, days without rides can be left out.
        is_active[run] |= remaining[run] > (_ADJACENT_DAY_Z if mean_z > RELIABLE_Z else -math.inf)
        remaining[run] = 0
        score, run = _find_best_run(remaining)
    while True:
        is_candidate = np.convolve(is_active | is_known, np.ones(3))[1:-1] > 0
        if not (is_added := is_candidate & ~is_active & (z_scores > _ADJACENT_DAY_Z)).any():
            return is_active
        is_active |= is_added


def _find_best_run(z_scores: Floats) -> tuple[float, slice]:
    """Return the highest z-score of the sum over a run of days, and that run."""
    totals = np.append(0, np.cumsum(z_scores))
    best_score, best_run = -math.inf, slice(0, 1)
    for length in _RUN_LENGTHS[len(z_scores) >= _RUN_LENGTHS].tolist():
        sums = totals[length:] - totals[:-length]
        start = int(sums.argmax())
        if (score := float(sums[start]) / math.sqrt(length)) > best_score:
            best_score, best_run = score, slice(start, start + length)
    return best_score, best_run
