"""The fit of the route prior to noisy counts."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core.fleet import FeedMetadata
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.prior.fitting.chaining import fit_chaining
from ghostfleet_assets.prior.fitting.demand import fit_demand
from ghostfleet_assets.prior.fitting.roads import fit_road_models
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_resources.errors import InsufficientDataError
from ghostfleet_resources.settings.inputs import TripSettings


def fit_prior(
    counts: NoisyCounts,
    network: RoadNetwork,
    feed: FeedMetadata,
    limits: TripSettings,
    rng: np.random.Generator,
    fleet_ride_count: int | None = None,
) -> RoutePrior:
    """Fit the route prior. This is post-processing, and costs no privacy budget.

    Args:
        counts: Noisy counts on `network`.
        network: The road network.
        feed: Stored in the prior, with its first and last day replaced by those of `counts`. The
            caller must ensure that its other fields are public or DP outputs.
        limits: The limits that the counted trips met.
        rng: The source of simulation randomness, which need not be secret.
        fleet_ride_count: The default size of a sample, if not the noisy count of training trips.

    Raises:
        InsufficientDataError: If `counts.days` is empty.
    """
    if not len(counts.days):
        raise InsufficientDataError(
            "The noisy counts have no date on which to generate trips. Add more GPS data and "
            "repeat `ghostfleet run`."
        )
    features = NetworkFeatures(network)
    demand = fit_demand(counts, features, rng)
    route_choice, travel_time = fit_road_models(
        counts, features, demand, feed.interval_s, limits, rng
    )
    return RoutePrior(
        feed=replace(feed, first_day=int(counts.days.min()), last_day=int(counts.days.max())),
        counts=counts,
        demand=demand,
        route_choice=route_choice,
        travel_time=travel_time,
        fleet_ride_count=fleet_ride_count,
        chaining=fit_chaining(counts),
    )
