"""The empty legs between the rides of a synthetic fleet."""

import numpy as np

from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.synthetic_fleet import RideChains
from ghostfleet_assets.prior.model.empty_leg_calibration import (
    calibrate_empty_legs,
    has_empty_driving,
    sample_in_chunks,
)
from ghostfleet_assets.prior.model.empty_leg_counts import EmptyLegCounter
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.ride_gaps import RideGaps
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_resources.settings.inputs import TripSettings


def sample_empty_legs(
    rides: RoutedTrips,
    chains: RideChains,
    prior: RoutePrior,
    features: NetworkFeatures,
    limits: TripSettings,
    rng: np.random.Generator,
) -> RoutedTrips | None:
    """Sample the driving between each car's consecutive rides.

    Returns:
        The legs, sorted by vehicle and time, each with the vehicle of the ride before it. `None` if
        the prior's counts show no vacant fixes, or no gap between rides is long enough for a leg.
    """
    if not has_empty_driving(prior.counts):
        return None
    edge_seconds, interval_s = prior.travel_time.edge_seconds, prior.feed.interval_s
    gaps = RideGaps.from_rides(rides, chains.previous_ride, features.network, edge_seconds, rng)
    if not gaps.is_same_day.any():
        return None
    model = calibrate_empty_legs(
        prior.counts,
        EmptyLegCounter(features, interval_s),
        rides,
        gaps.take(gaps.is_same_day),
        edge_cost_s=prior.route_choice.edge_cost_s,
        edge_seconds=edge_seconds,
        limits=limits,
        rng=rng,
    )
    legs, _ = sample_in_chunks(model, gaps, interval_s, limits, rng)
    return legs if len(legs) else None
