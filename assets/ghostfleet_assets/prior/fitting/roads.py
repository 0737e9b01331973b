"""The fit of the route choice and travel time models, by the method of simulated moments.

Each iteration simulates trips, bins them as real trips were binned, and moves the parameters
towards the noisy counts.
"""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import track_progress
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trip_limits import is_within_limits
from ghostfleet_assets.prior.fitting.costs import CostFitter
from ghostfleet_assets.prior.fitting.delays import update_delay_factors
from ghostfleet_assets.prior.fitting.speeds import SpeedFitter
from ghostfleet_assets.prior.model import raking
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import (
    COARSE_DISPLACEMENT_EDGES_M,
    TRAVEL_PERIODS,
    TRAVEL_TIME_INDEX_EDGES,
    build_track_axes,
    take_axes,
)
from ghostfleet_assets.prior.model.demand import DemandModel
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.road_counts import (
    build_dwell_contributions,
    compute_mean_row,
)
from ghostfleet_assets.prior.model.route_choice import (
    ROUTE_CLASS_DETOURS_M,
    ROUTE_CLASS_PRIOR,
    RouteChoiceModel,
)
from ghostfleet_assets.prior.model.route_prior import RoutedRequests
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_ratio
from ghostfleet_assets.prior.model.tables import TRAVEL_TIME_TABLES
from ghostfleet_assets.prior.model.travel_time import DurationCandidates, TravelTimeModel
from ghostfleet_assets.prior.model.weighted_sampling import resample_systematic
from ghostfleet_resources.settings.inputs import TripSettings

_ITERATION_COUNT = 14
_ANNEALED_ITERATION_COUNT = 4
_ROUTE_CLASS_PSEUDOCOUNT = 5


def build_edge_groupings(features: NetworkFeatures) -> list[Ints]:
    """Group the edges for shrinkage: by road class, by ever finer grid cells, and by corridor."""
    grid_cells = [features.get_edge_grid_cells(size_m) for size_m in (2000, 1000, 500)]
    return [features.network.edge_class, *grid_cells, features.edge_corridors]


def fit_road_models(
    counts: NoisyCounts,
    features: NetworkFeatures,
    demand: DemandModel,
    interval_s: float,
    limits: TripSettings,
    rng: np.random.Generator,
) -> tuple[RouteChoiceModel, TravelTimeModel]:
    """Fit route choice and travel time together, given the fitted `demand`."""
    network, internal = features.network, demand.weekly[names.INTERNAL]
    route_choice = initialize_route_choice(
        internal.origin_probabilities + internal.destination_probabilities, network, rng
    )
    travel_time = initialize_travel_time(counts, network, interval_s)
    cost_fitter, speed_fitter = CostFitter(counts, features), SpeedFitter(counts, features)
    sample_size = int(np.clip(counts.total_trip_count / 6, 8000, 60_000))
    for iteration in track_progress(range(_ITERATION_COUNT), "fitting routes"):
        requests = RoutedRequests.sample(features, demand, route_choice, sample_size, rng)
        travel_time, candidates = _update_durations(counts, network, travel_time, requests, rng)
        if iteration == _ITERATION_COUNT - 1:
            break
        plans = requests.to_plans(travel_time, candidates, rng)
        routed = Motion.simulate(plans, rng).to_routed_trips(
            plans, network, travel_time.period_edge_seconds
        )
        is_valid = is_within_limits(routed.trips, limits)
        valid = routed.take(is_valid)
        periods = TRAVEL_PERIODS[requests.requests.week_hour[is_valid]]
        # The last steps shrink, so that the costs do not follow one sample's noise.
        step_scale = min(1, (_ITERATION_COUNT - 1 - iteration) / _ANNEALED_ITERATION_COUNT)
        route_choice = replace(
            cost_fitter.step(route_choice, valid.routes, step_scale),
            route_class_probabilities=_update_route_classes(counts, requests, routed, is_valid),
        )
        travel_time = replace(
            travel_time,
            edge_seconds=_update_edge_seconds(counts, features, travel_time.edge_seconds, valid),
            period_factors=speed_fitter.step(valid, periods),
        )
    return route_choice, travel_time


def initialize_route_choice(
    endpoint_weights: Floats, network: RoadNetwork, rng: np.random.Generator
) -> RouteChoiceModel:
    """Start from the free-flow times, with waypoints drawn from `endpoint_weights`."""
    return RouteChoiceModel(
        edge_cost_s=network.edge_free_flow_s,
        route_class_probabilities=_build_route_class_prior(),
        waypoints=np.unique(resample_systematic(endpoint_weights, network.edge_count, rng)),
    )


def estimate_travel_time_index(counts: NoisyCounts) -> float:
    """Estimate the median ratio of a trip's duration to its free-flow time."""
    index_cdf = counts.estimate_probabilities(names.FREE_FLOW_BY_TRAVEL_TIME_INDEX).sum(0).cumsum()
    return float(np.interp(0.5, index_cdf[:-1], TRAVEL_TIME_INDEX_EDGES))


def initialize_travel_time(
    counts: NoisyCounts, network: RoadNetwork, interval_s: float
) -> TravelTimeModel:
    """Start from the free-flow times, multiplied by the median travel time index."""
    interval_ratios = counts.estimate_probabilities(names.DURATION_BY_INTERVAL_RATIO).sum(axis=0)
    return TravelTimeModel(
        interval_s=interval_s,
        edge_seconds=estimate_travel_time_index(counts) * network.edge_free_flow_s,
        delay_factors={},
        interval_ratio_probabilities=interval_ratios,
        factors={},
    )


def _update_durations(
    counts: NoisyCounts,
    network: RoadNetwork,
    travel_time: TravelTimeModel,
    requests: RoutedRequests,
    rng: np.random.Generator,
) -> tuple[TravelTimeModel, DurationCandidates]:
    """Update the delay factors, which shift durations, and then the factors of their dispersion."""
    candidates = travel_time.propose_candidates(network, requests.route_spans, requests.axes, rng)
    is_internal = requests.requests.strata == 0
    delay_factors = update_delay_factors(
        counts, travel_time, candidates.take(is_internal), take_axes(requests.axes, is_internal)
    )
    travel_time = replace(travel_time, delay_factors=delay_factors)
    candidates = travel_time.propose_candidates(network, requests.route_spans, requests.axes, rng)
    internal = candidates.take(is_internal)
    factors = raking.fit_factors(
        counts, TRAVEL_TIME_TABLES, internal.axes, internal.weights, sweep_count=3
    )
    return replace(travel_time, factors=factors), candidates


def _update_edge_seconds(
    counts: NoisyCounts, features: NetworkFeatures, edge_seconds: Floats, simulated: RoutedTrips
) -> Floats:
    """Raise the travel time of edges with too few simulated fixes, keeping the total time."""
    if not counts.list_measured([names.ROAD_DWELL]):
        return edge_seconds
    free_flow_s = features.network.edge_free_flow_s
    simulated_dwell = compute_mean_row(build_dwell_contributions(simulated, features.network))
    simulated_dwell *= counts.total_trip_count
    # Each iteration starts from the free-flow times, so the same noise is not fitted repeatedly.
    free_flow_dwell = simulated_dwell * free_flow_s / edge_seconds
    ratio = estimate_posterior_ratio(
        *counts.flatten_table(names.ROAD_DWELL),
        free_flow_dwell * (simulated_dwell.sum() / free_flow_dwell.sum()),
        groupings=build_edge_groupings(features),
        overdispersion=2,
    ).clip(0.25, 6)
    target_s = free_flow_s * ratio * simulated_dwell.sum() / (free_flow_dwell @ ratio)
    # Half a step, so that the result depends on more than the last sample.
    updated_s: Floats = np.sqrt(target_s * edge_seconds)
    return updated_s


def _build_route_class_prior() -> Floats:
    """Return the prior by displacement bin. A trip that ends near its origin is likely a detour."""
    probabilities = np.tile(ROUTE_CLASS_PRIOR, (len(COARSE_DISPLACEMENT_EDGES_M) + 1, 1))
    probabilities[0] = np.sqrt(ROUTE_CLASS_DETOURS_M) / np.sqrt(ROUTE_CLASS_DETOURS_M).sum()
    return probabilities


def _update_route_classes(
    counts: NoisyCounts, requests: RoutedRequests, routed: RoutedTrips, is_valid: Bools
) -> Floats:
    """Take one EM step: each route class gets the total raking weight of its trips."""
    axes = build_track_axes(routed.trips)
    base_weights = (is_valid & (requests.requests.strata == 0)) + 1e-9
    tables = [names.TRACK_DISPLACEMENT_BY_CIRCUITY, names.TRACK_DISPLACEMENT_BY_LENGTH]
    factors = raking.fit_factors(counts, tables, axes, base_weights, sweep_count=2)
    probabilities = _ROUTE_CLASS_PSEUDOCOUNT * _build_route_class_prior()
    cells = requests.axes[names.COARSE_DISPLACEMENT].bin_indices, requests.route_classes
    np.add.at(probabilities, cells, raking.apply_factors(factors, axes, base_weights))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
