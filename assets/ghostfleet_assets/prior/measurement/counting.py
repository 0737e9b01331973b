"""Computes the noisy histograms of real trips. This module returns no count without noise."""

import io
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import Floats, save_arrays
from ghostfleet_assets.core.fleet import FeedMetadata
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.ragged import sum_groups
from ghostfleet_assets.prior.fitting.remapping import merge_counts_on_network, remap_binning_scheme
from ghostfleet_assets.prior.fitting.zoning import build_binning_scheme
from ghostfleet_assets.prior.measurement.adaptive import AdaptiveRound, add_sparse_table
from ghostfleet_assets.prior.measurement.coverage_queries import COVERAGE_WEIGHTS, measure_coverage
from ghostfleet_assets.prior.measurement.empty_leg_queries import build_empty_leg_queries
from ghostfleet_assets.prior.measurement.queries import (
    WEIGHTS,
    build_first_round_queries,
    build_hourly_query,
    build_second_round_queries,
)
from ghostfleet_assets.prior.measurement.query import Query
from ghostfleet_assets.prior.measurement.shift_queries import build_shift_queries
from ghostfleet_assets.prior.measurement.workload import TripSample, list_slots
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import (
    TRAVEL_PERIODS,
    WEEK_HOURS,
    BinningScheme,
    get_week_hour,
)
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts, NoisyHistograms
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.resolutions import HOURLY
from ghostfleet_assets.privacy.counts import add_noise
from ghostfleet_assets.privacy.feed_estimation import (
    FeedBudget,
    estimate_dates,
    estimate_interval_s,
    get_day_domain,
)
from ghostfleet_assets.privacy.model_spends import ModelSpends
from ghostfleet_assets.privacy.training_set import (
    FeedEstimate,
    TrainingSet,
    load_noisy_counts,
    load_training_set,
)
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.errors import LedgerError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend, SpendConfig
from ghostfleet_resources.workspace import Workspace

_BOUND_MARGIN = 1.1


def count_with_noise(
    real: TrainingSet,
    features: NetworkFeatures,
    spend: Spend,
    *,
    interval_s: float | None = None,
    binning: BinningScheme | None = None,
    known_days: Collection[int] = (),
    spend_count: int = 1,
) -> NoisyCounts:
    """Measure the prior's tables. The result is `spend.mechanisms.counts_mu`-GDP for one unit.

    Later queries and their mus depend on earlier answers, but the total is fixed beforehand. The
    caller must have reserved `spend`, and must keep only one result for it.

    Args:
        real: The spend's trips.
        features: The road network on which they were matched.
        spend: The spend.
        interval_s: The model's interval, if an earlier spend has fixed it.
        binning: The model's binning scheme, if an earlier spend has fixed it.
        known_days: The earlier spends' days. Like `interval_s` and `binning`, they must be public
            or DP outputs.
        spend_count: The number of the model's spends, this one included.
    """
    unit, interval_s = spend.basis.unit, interval_s or spend.basis.interval_s
    budget = FeedBudget.from_mu(spend.mechanisms.counts_mu, unit, estimates_interval=not interval_s)
    interval_s = interval_s or estimate_interval_s(
        real.routed.trips, real.units, budget.interval_mu
    )
    dates = estimate_dates(
        real.day,
        real.units,
        get_day_domain(spend),
        budget.dates_mu,
        known_days=known_days,
        is_declared=all(spend.declared_days),
    )
    is_per_day = unit == "vehicle" and spend.format_version > 1
    trips_per_unit = spend.trips_per_unit * (max(1, len(dates.days)) if is_per_day else 1)
    real = real.apply_estimate(FeedEstimate(dates.days, interval_s, trips_per_unit))
    requests = TripRequests.from_trips(real.routed, features, real.timezone)
    values: dict[str, Floats] = {}
    variances: dict[str, Floats] = {}

    def get_mu(percent: float) -> float:
        return budget.histograms_mu * math.sqrt(percent / 100)

    def answer_queries(queries: Mapping[str, Query], units: PrivacyUnits) -> None:
        for name, query in queries.items():
            noisy, sigma = add_noise(query.contributions, query.bound, units, get_mu(WEIGHTS[name]))
            values.update(query.split_tables(name, noisy))
            variances.update(query.split_tables(name, np.full_like(noisy, sigma**2)))

    answer_queries(build_first_round_queries(real, requests, features), real.units)
    answer_queries(build_shift_queries(real), real.units)
    answer_queries(build_empty_leg_queries(real, features, interval_s), real.units)
    for name, noisy, sigma in measure_coverage(
        real,
        training_mu=get_mu(sum(COVERAGE_WEIGHTS.values())),
        held_out_mu=spend.mechanisms.counts_mu,
    ):
        values[name], variances[name] = noisy, np.full(len(noisy), sigma**2)
    first_round = NoisyHistograms(values, variances)
    binning = binning or build_binning_scheme(first_round, features)
    # The histogram of dates counts units. Pooling spends needs it in trips.
    scale = first_round.total_trip_count / max(float(dates.counts.sum()), dates.sigma)
    scale = 1 if unit == "trip" else scale
    values[names.DAY] = dates.counts * scale
    variances[names.DAY] = np.full(len(dates.days), (dates.sigma * scale) ** 2)

    units = _tighten_bound(real.units, scale)
    answer_queries(build_second_round_queries(real, requests, features, binning, interval_s), units)
    hourly = build_hourly_query(requests, dates.days)
    noisy, sigma = add_noise(
        hourly.contributions, hourly.bound, units, get_mu(WEIGHTS[HOURLY.name])
    )
    hours = list_slots(HOURLY, dates.days)
    week_hours = get_week_hour(hours * float(calendar.HOUR_S))
    values[names.WEEK_HOUR] = sum_groups(week_hours, noisy, WEEK_HOURS)
    variances[names.WEEK_HOUR] = np.bincount(week_hours, minlength=WEEK_HOURS) * sigma**2
    counts = NoisyCounts(values, variances, dates.days, binning, interval_s, trips_per_unit)
    if not len(dates.days):  # Too few rides to be dated, and so to fit a coarse model.
        return counts
    counts = add_sparse_table(counts, HOURLY, hours, noisy, sigma**2)
    sample = TripSample(requests, real.routed, TRAVEL_PERIODS[requests.week_hour])
    adaptive_round = AdaptiveRound(sample, units, counts, features, spend_count)
    return adaptive_round.measure_tables(interval_s, get_mu(100 - sum(WEIGHTS.values())))


def _tighten_bound(units: PrivacyUnits, trips_per_date_count: float) -> PrivacyUnits:
    """Lower the contribution bound to about the noisy mean number of trips of a unit.

    A bound that suits the busiest unit would add noise for all. In the histogram of dates, a unit
    adds up to the square root of its number of days.
    """
    mean_trips = trips_per_date_count * math.sqrt(units.day_count)
    return replace(units, max_trips=min(units.max_trips, math.ceil(_BOUND_MARGIN * mean_trips)))


def measure_spends(
    workspace: Workspace, ledger: Ledger, model: ModelSpends, spends: list[Spend], network_id: str
) -> NoisyCounts:
    """Return the merged counts of reserved `spends` on a network, drawing those not yet drawn."""

    @cache
    def load_network(artifact_id: str) -> RoadNetwork:
        return RoadNetwork.load(workspace.road_network[artifact_id])

    measured: list[tuple[NoisyCounts, RoadNetwork]] = []
    for spend in spends:
        network = load_network(spend.basis.road_network)
        if ledger.get_noisy_counts(spend) is None:
            interval_s, binning = None, None
            candidates = (*model.poolable_spends, *spends)
            if first := next(
                (s for s in candidates if ledger.get_noisy_counts(s) is not None), None
            ):
                reference = load_stored_counts(ledger, first)
                old_network = load_network(first.basis.road_network)
                interval_s = reference.interval_s
                binning = remap_binning_scheme(reference.binning, old_network, network)
            counts = count_with_noise(
                load_training_set(workspace, ledger, spend),
                NetworkFeatures(network),
                spend,
                interval_s=interval_s,
                binning=binning,
                known_days={day for earlier, _ in measured for day in earlier.days.tolist()},
                spend_count=len(measured) + 1,
            )
            # If another run has stored a draw meanwhile, this one is discarded unread.
            save_arrays(counts, buffer := io.BytesIO())
            ledger.store_noisy_counts(spend, buffer.getvalue())
        measured.append((load_stored_counts(ledger, spend), network))
    return merge_counts_on_network(measured, load_network(network_id))


def load_stored_counts(ledger: Ledger, spend: Spend) -> NoisyCounts:
    """Load a spend's noisy counts. Version 1 kept the last two fields in the spend instead."""
    if (counts := load_noisy_counts(NoisyCounts, ledger, spend)) is None:
        raise LedgerError(f"Spend {spend.id} has no noisy counts yet. Materialize route_prior.")
    return replace(
        counts,
        interval_s=counts.interval_s or spend.basis.interval_s,
        trips_per_unit=counts.trips_per_unit or spend.trips_per_unit,
    )


def build_public_feed(counts: NoisyCounts, basis: SpendConfig) -> FeedMetadata:
    """Build the feed metadata that a release states, from noisy counts and settings alone."""
    if counts.interval_s is None:
        raise ValueError("counts.interval_s is None; load counts with `load_stored_counts`.")
    first_day, last_day = counts.days[[0, -1]].tolist()
    return FeedMetadata(basis.timezone, counts.interval_s, first_day, last_day, basis.marks_rides)
