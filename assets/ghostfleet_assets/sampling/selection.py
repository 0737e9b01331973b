"""The filter after oversampling. It uses the trip limits and the prior, and no real trip."""

import numpy as np

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trip_limits import is_within_limits
from ghostfleet_assets.prior.model import raking, tables
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import take_axes
from ghostfleet_assets.prior.model.demand import normalize_hours
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_assets.prior.model.weighted_sampling import sample_without_replacement
from ghostfleet_resources.settings.inputs import TripSettings

_RAKED_TABLES = (
    names.DISTRICT_PAIR,
    names.DISPLACEMENT,
    names.DURATION,
    *tables.TRACK_TABLES,
)


def select_trips(
    candidates: RoutedTrips,
    count: int,
    prior: RoutePrior,
    features: NetworkFeatures,
    limits: TripSettings,
    rng: np.random.Generator,
) -> RoutedTrips:
    """Select at most `count` candidates within `limits`, with weights raked to the noisy counts."""
    valid = candidates.take(is_within_limits(candidates.trips, limits))
    if len(valid) <= count:
        return valid
    # The candidates' times are already on the local clock, so "UTC" leaves them unchanged.
    requests = TripRequests.from_trips(valid, features, "UTC")
    weights: Floats = np.ones(len(valid))
    is_internal = requests.strata == 0
    if is_internal.any():
        axes = tables.build_second_round_axes(
            valid, requests, features, prior.counts.binning, prior.feed.interval_s
        )
        axes = take_axes(axes, is_internal)
        factors = raking.fit_factors(prior.counts, _RAKED_TABLES, axes, weights[is_internal])
        raked = raking.apply_factors(factors, axes, weights[is_internal])
        weights[is_internal] = raked / raked.mean()
    # Systematic sampling in order of time keeps each hour's total.
    order, weights = np.argsort(requests.local_hour), normalize_hours(requests.local_hour, weights)
    return valid.take(order[sample_without_replacement(weights[order], count, rng)])
