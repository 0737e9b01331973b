"""Privacy accounting over the prior's noisy histograms and DP-SGD.

The histograms are Gaussian mechanisms, which compose exactly to one with parameter mu1. DP-SGD is
a sequence of Poisson-subsampled Gaussian mechanisms. Opacus's PRV accountant composes the two into
an upper bound on epsilon. For scale, one Gaussian mechanism with mu = 0.268 is (1, 1e-5)-DP.

All parameters are fixed from the settings before any data is read. If DP-SGD's depended on the
noisy counts, the composition would be fully adaptive, which this accountant does not cover.
"""

import math
import warnings
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import combinations
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
from opacus.accountants import PRVAccountant
from pydantic import BaseModel
from scipy.optimize import brentq
from scipy.stats import norm

from ghostfleet_resources.errors import BudgetExceededError, RefusedError
from ghostfleet_resources.ledger.records import MechanismParameters, Spend
from ghostfleet_resources.settings.generator import ModelSettings, PrivacySettings, PrivacyUnit

_MAX_REMAINING_SPENDS = 1024

_Interval = tuple[datetime, datetime]


class Guarantee(BaseModel):
    """The worst case over units. Only epsilon is enforced; the mus are for comparison."""

    epsilon: float
    delta: float
    unit: PrivacyUnit
    trips_per_unit: int
    mu1: float
    mu2: float
    mu: float
    uncovered_spends: int = 0
    """How many spends it does not cover, which no model uses; see `_select_covered_spends`."""


def compute_guarantee(spends: Sequence[Spend], delta: float) -> Guarantee:
    """Compute the guarantee of everything derived from `spends`, which must not be empty.

    Spends that share no unit compose in parallel, and all others in sequence. If their units
    differ, the guarantee is stated for a trip: every unit's bound covers one of its trips. A
    vehicle's bound does not cover one of its days, which can reverse the direction of the
    vehicle's clipped contribution and so move it by more than its norm.
    """
    spend_count, spends = len(spends), _select_covered_spends(spends)
    unit = spends[0].basis.unit if len(set(map(_get_unit_definition, spends))) == 1 else "trip"
    compositions = {
        tuple(spend.mechanisms for spend in group) for group in group_composed_spends(spends, unit)
    }
    worst = max(compositions, key=lambda composition: compute_epsilon(composition, delta))
    mu1 = math.hypot(*(mechanisms.counts_mu for mechanisms in worst))
    mu2 = math.hypot(*map(_approximate_sgd_mu, worst))
    return Guarantee(
        epsilon=compute_epsilon(worst, delta),
        delta=delta,
        unit=unit,
        trips_per_unit=1 if unit == "trip" else max(spend.trips_per_unit for spend in spends),
        mu1=mu1,
        mu2=mu2,
        mu=math.hypot(mu1, mu2),
        uncovered_spends=spend_count - len(spends),
    )


def require_within_cap(spends: Sequence[Spend], privacy: PrivacySettings) -> Guarantee:
    """Return the guarantee of `spends`, or raise `BudgetExceededError` if it exceeds the cap."""
    total = compute_guarantee(spends, privacy.delta)
    covered = _select_covered_spends(spends)
    uncovered_ids = {spend.id for spend in spends} - {spend.id for spend in covered}
    if (total.unit == "trip" and not all(spend.basis.marks_rides for spend in covered)) or any(
        uncovered_ids.intersection(spend.overlaps) for spend in covered
    ):
        raise BudgetExceededError(
            "No guarantee can be stated. Without occupancy or trip ids, all spends need the same "
            "privacy.unit and gps.timezone. No ride of a ghostfleet 0.1.0 spend whose epsilon did "
            "not hold may be read again, whatever privacy.lifetime_epsilon is."
        )
    if total.epsilon > privacy.epsilon_cap:
        raise BudgetExceededError(
            f"The privacy budget is spent: one {total.unit} would reach epsilon {total.epsilon:g} "
            f"at delta {privacy.delta:g}, above privacy.lifetime_epsilon = {privacy.epsilon_cap:g}."
        )
    return total


def require_covered_model(spends: Sequence[Spend]) -> None:
    """Raise `RefusedError` if a model's `spends` include one whose epsilon does not hold."""
    for spend in spends:
        if spend.has_repeated_rides or _lacks_ride_marks(spend):
            raise RefusedError(
                f"The model uses spend {spend.id} of ghostfleet 0.1.0, whose epsilon does not "
                "hold, so it cannot be published. Follow the upgrade steps in the changelog."
            )


def group_composed_spends(spends: Sequence[Spend], unit: PrivacyUnit) -> Iterator[list[Spend]]:
    """Yield every maximal group of spends that may all include one unit, each oldest first.

    A vehicle may be in every spend. Another unit's spends overlap pairwise, so they are a clique.
    """
    if unit == "vehicle":
        yield list(spends)
        return
    for get_interval in (_get_utc_interval, _get_naive_interval):
        graph = nx.empty_graph(len(spends))
        graph.add_edges_from(_list_overlapping_pairs(spends, get_interval))
        for clique in nx.find_cliques(graph):
            yield [spends[index] for index in sorted(clique)]


def count_remaining_spends(
    spends: Sequence[Spend], privacy: PrivacySettings, model: ModelSettings
) -> int | None:
    """Count the further spends that the cap allows under the unit `vehicle`, up to 1,024.

    Returns None under the other units, where each new unit has the whole cap.
    """
    if privacy.unit != "vehicle":
        return None
    spent, mechanisms = tuple(spend.mechanisms for spend in spends), calibrate_noise(privacy, model)

    def exceeds_cap(spend_count: int) -> bool:
        return (
            compute_epsilon(spent + (mechanisms,) * spend_count, privacy.delta)
            > privacy.epsilon_cap
        )

    bound = next(filter(exceeds_cap, (2**power for power in range(10))), _MAX_REMAINING_SPENDS)
    return bisect(range(1, bound + 1), False, lo=bound // 2, key=exceeds_cap)


@cache
def compute_epsilon(composition: tuple[MechanismParameters, ...], delta: float) -> float:
    """Compute an upper bound, rounded up, on the epsilon of these mechanisms in sequence."""
    counts_mu = math.hypot(*(mechanisms.counts_mu for mechanisms in composition))
    accountant = PRVAccountant()
    accountant.history = [(1 / counts_mu, 1.0, 1)] + [
        (mechanisms.noise_multiplier, mechanisms.sample_rate, mechanisms.steps * repeat_count)
        for mechanisms, repeat_count in Counter(composition).items()
    ]
    # Opacus takes log(1 - rate), and warns about the orders that size its grid; both are harmless.
    with np.errstate(divide="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")
        bound = accountant.get_epsilon(delta, eps_error=counts_mu / 50, delta_error=delta / 1000)
    return math.ceil(float(bound) * 1e4) / 1e4


def calibrate_noise(privacy: PrivacySettings, model: ModelSettings) -> MechanismParameters:
    """Give the histograms their fraction of mu, and DP-SGD the least noise that fits in epsilon."""
    mu = compute_gaussian_mu(privacy.epsilon, privacy.delta)

    def build_mechanisms(noise_multiplier: float) -> MechanismParameters:
        return MechanismParameters(
            counts_mu=mu * math.sqrt(privacy.prior_share),
            sample_rate=model.sample_rate,
            noise_multiplier=noise_multiplier,
            steps=model.private_steps,
        )

    def is_within_budget(noise_multiplier: float) -> bool:
        return (
            compute_epsilon((build_mechanisms(noise_multiplier),), privacy.delta) <= privacy.epsilon
        )

    # The Gaussian approximation only starts the search; the accountant checks every candidate.
    per_step = mu**2 * (1 - privacy.prior_share) / (model.sample_rate**2 * model.private_steps)
    lower = upper = 1 / math.sqrt(math.log1p(per_step))
    while not is_within_budget(upper):
        lower, upper = upper, upper * 1.1
    while upper > lower * 1.004:
        middle = (lower + upper) / 2
        lower, upper = (lower, middle) if is_within_budget(middle) else (middle, upper)
    return build_mechanisms(upper)


def compute_gaussian_mu(epsilon: float, delta: float) -> float:
    """Solve for the mu of the Gaussian mechanism that is exactly (epsilon, delta)-DP."""

    def compute_excess_delta(mu: float) -> float:
        shift = epsilon / mu
        tails = norm.cdf(mu / 2 - shift) - math.exp(epsilon) * norm.cdf(-mu / 2 - shift)
        return float(tails - delta)

    return float(brentq(compute_excess_delta, 1e-4, 50))


def _select_covered_spends(spends: Sequence[Spend]) -> Sequence[Spend]:
    """Leave out the version 1 spends whose epsilon does not hold, unless there are no others.

    Those read rides twice, or spent per trip on a feed in which no ride can be isolated. The
    latter stay while all spends are of version 1, so that their releases audit as they were made.
    """
    has_version_2 = any(spend.format_version > 1 for spend in spends)
    return [
        spend
        for spend in spends
        if not spend.has_repeated_rides and not (has_version_2 and _lacks_ride_marks(spend))
    ] or spends


def _lacks_ride_marks(spend: Spend) -> bool:
    return spend.basis.unit == "trip" and not spend.basis.marks_rides


def _get_unit_definition(spend: Spend) -> tuple[PrivacyUnit, str | None]:
    """Return the unit, with the time zone if that determines its extent."""
    basis = spend.basis
    return basis.unit, basis.timezone if basis.unit == "vehicle_day" else None


def _list_overlapping_pairs(
    spends: Sequence[Spend], get_interval: Callable[[Spend], _Interval]
) -> Iterator[tuple[int, int]]:
    """Yield the indices of spends that share a unit.

    A version 2 spend lists them. Two version 1 spends do if their intervals intersect.
    """
    index_by_id = {spend.id: index for index, spend in enumerate(spends)}
    for index, spend in enumerate(spends):
        other_ids = (index_by_id.keys() & spend.overlaps) - {spend.id}
        yield from ((index_by_id[other_id], index) for other_id in other_ids)
    intervals = [
        (index, *get_interval(spend))
        for index, spend in enumerate(spends)
        if spend.format_version == 1
    ]
    for (first, first_start, first_end), (second, start, end) in combinations(intervals, 2):
        if first_start < end and start < first_end:
            yield first, second


def _get_utc_interval(spend: Spend) -> _Interval:
    return spend.start, spend.end


def _get_naive_interval(spend: Spend) -> _Interval:
    """Return the interval as written in a file whose times have no offset.

    Another `gps.clock` or time zone moves those times in UTC, but not here.
    """
    zone = ZoneInfo("UTC" if spend.basis.clock == "utc" else spend.basis.timezone)
    start, end = (time.astimezone(zone).replace(tzinfo=None) for time in (spend.start, spend.end))
    return start, end


def _approximate_sgd_mu(mechanisms: MechanismParameters) -> float:
    variance = mechanisms.steps * math.expm1(mechanisms.noise_multiplier**-2)
    return mechanisms.sample_rate * math.sqrt(variance)
