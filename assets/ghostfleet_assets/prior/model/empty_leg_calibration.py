"""The fit of the empty leg model to noisy counts, by the method of simulated moments.

A leg depends on the gap that trip chaining leaves for it, so the fit runs on each sample's own
gaps. It is post-processing, and costs no privacy budget.
"""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import ROAD_CLASSES
from ghostfleet_assets.core.parallel import map_chunks, track_progress
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.sparse import clip_rows
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.empty_leg_counts import (
    CLASS_SHAPE,
    DISTANCE,
    LEG_COUNT,
    MAX_WAITS_S,
    MIN_STEP_S,
    MOVING_TIME,
    STATIONARY_TIME,
    TOTAL_AXIS,
    TOTAL_UNITS,
    EmptyLegCounter,
)
from ghostfleet_assets.prior.model.empty_leg_routes import EmptyRouteModel
from ghostfleet_assets.prior.model.empty_legs import EmptyLegModel
from ghostfleet_assets.prior.model.network_features import NetworkFeatures, get_grid_cells
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms, get_axis_groups
from ghostfleet_assets.prior.model.requests import find_endpoint_half_edges
from ghostfleet_assets.prior.model.ride_gaps import RideGaps
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_ratio, estimate_probabilities
from ghostfleet_resources.settings.inputs import TripSettings

_MIN_SNR = 4.0
"""Noise alone reaches this with a probability of 3e-5."""
_ITERATION_COUNT = 10
_SAMPLE_SIZE_RANGE = (1000, 12_000)
_CHUNK_SIZE = 4000
_INITIAL_CRUISING_S = 900.0
_INITIAL_REPORTED_STOP_S = 900.0
_MAX_DISTANCE_SCALE = 1.5
_MAX_COST_FACTOR = 2.0
_CLASS_PSEUDOCOUNT = 2.0
_STAND_PSEUDOCOUNT = 2.0


def has_empty_driving(counts: NoisyHistograms) -> bool:
    """Return whether `counts` shows vacant fixes that are significant against its noise."""
    if names.EMPTY_TOTALS not in counts.values:
        return False
    values, variances = _get_class_totals(counts)
    if not np.isfinite(variances).all():
        return False
    # The weights are independent of the noise in the other columns.
    weights, columns = values[:, [LEG_COUNT]].clip(0), [DISTANCE, MOVING_TIME]
    noise_std = np.sqrt((weights**2 * variances[:, columns]).sum())
    return bool((weights * values[:, columns]).sum() > _MIN_SNR * noise_std)


def calibrate_empty_legs(
    counts: NoisyHistograms,
    counter: EmptyLegCounter,
    rides: RoutedTrips,
    gaps: RideGaps,
    *,
    edge_cost_s: Floats,
    edge_seconds: Floats,
    limits: TripSettings,
    rng: np.random.Generator,
) -> EmptyLegModel:
    """Fit the model with which the legs of `gaps` match `counts`.

    Args:
        counts: Noisy counts for which `has_empty_driving` is true.
        counter: Bins legs as the real ones were binned.
        rides: The synthetic rides, which give the prior for where empty cars are.
        gaps: The gaps between `rides` of one day; at least one.
        edge_cost_s: The rides' generalized edge costs, from which the fit starts.
        edge_seconds: The rides' typical edge travel times.
        limits: The limits that legs must meet.
        rng: The source of simulation randomness.
    """
    features, class_count = counter.features, len(TOTAL_UNITS)
    traffic, activity = _estimate_activity(rides, features)
    stands = np.column_stack([_estimate_stands(counts, counter, activity, i) for i in range(2)])
    model = EmptyLegModel(
        EmptyRouteModel(features, edge_cost_s, activity, stands[:, 1]),
        edge_seconds,
        max(float(np.median(rides.trips.displacement_m / rides.trips.duration_s)), 1.0),
        cruising_logits=_build_initial_cruising_logits(),
        paces=np.ones(class_count),
        reported_stop_s=np.full(class_count, _INITIAL_REPORTED_STOP_S),
        stand_weights=stands / traffic[:, None],
    )
    sample_size, distance_scale = int(np.clip(len(gaps), *_SAMPLE_SIZE_RANGE)), 1.0
    for iteration in track_progress(range(_ITERATION_COUNT), "fitting empty legs"):
        sample = gaps.take(np.resize(rng.permutation(len(gaps)), sample_size))
        simulated = _simulate_counts(model, counter, sample, limits, rng)
        totals = simulated[names.EMPTY_TOTALS].reshape(TOTAL_UNITS.shape)
        if iteration == 0:
            class_means, mean_distance_m = _estimate_class_means(counts, totals)
        elif iteration > 1:
            # The classes' means give another total if the gaps differ from the real ones.
            distance_m = totals[:, DISTANCE] @ TOTAL_UNITS[:, DISTANCE] / sample_size
            distance_scale *= (mean_distance_m / max(distance_m, 1)) ** 0.7
            distance_scale = np.clip(distance_scale, 1 / _MAX_DISTANCE_SCALE, _MAX_DISTANCE_SCALE)
        # The steps decay, so that the last sample does not determine the result.
        step_size = min(1, 4 / (iteration + 1))
        moving_ratio = _estimate_moving_ratio(counts, counter, simulated[names.EMPTY_MOVING])
        stand_ratio = _compute_stand_ratio(stands, simulated[names.EMPTY_STANDS])
        model = replace(
            _update_classes(model, totals, class_means, distance_scale, step_size),
            route_model=_update_routes(model.route_model, moving_ratio**step_size, edge_cost_s),
            stand_weights=model.stand_weights * stand_ratio**step_size,
        )
    return model


def _build_initial_cruising_logits() -> Floats:
    """Assume that cruising saturates in long waits, and is rare next to an external ride."""
    external_counts, _ = get_axis_groups(CLASS_SHAPE)
    logits: Floats = np.log(_INITIAL_CRUISING_S / MAX_WAITS_S) - 2 * external_counts
    return logits


def _estimate_class_means(counts: NoisyHistograms, simulated: Floats) -> tuple[Floats, float]:
    """Shrink `EMPTY_TOTALS` towards the `simulated` table, which has a row for each class.

    Returns:
        A leg's mean contribution to its class's row, and the mean distance of all legs in meters.
    """
    values, variances = _get_class_totals(counts)

    def estimate_column(column: int, weights: Floats) -> Floats:
        noisy, variance = values[:, column], variances[:, column]
        scale = max(weights @ noisy, np.sqrt(weights**2 @ variance)) / (weights @ weights)
        estimate: Floats = scale * weights
        return estimate * estimate_posterior_ratio(
            noisy, variance, estimate, groupings=get_axis_groups(CLASS_SHAPE), overdispersion=0.2
        )

    simulated = simulated + 0.1
    real_counts = estimate_column(LEG_COUNT, simulated[:, LEG_COUNT])
    expected = simulated * (real_counts / simulated[:, LEG_COUNT])[:, None]
    totals = np.column_stack(
        [real_counts, *(estimate_column(column, expected[:, column]) for column in TOTAL_AXIS[1:])]
    )
    leg_counts = real_counts * TOTAL_UNITS[:, LEG_COUNT]
    distance_m = totals[:, DISTANCE] @ TOTAL_UNITS[:, DISTANCE]
    return totals / leg_counts[:, None], float(distance_m / leg_counts.sum())


def _estimate_stands(
    counts: NoisyHistograms, counter: EmptyLegCounter, activity: Floats, column: int
) -> Floats:
    """Return one column of `EMPTY_STANDS` as a distribution, shrunk towards `activity`."""
    noisy, variance = (
        table[names.EMPTY_STANDS][:, column] for table in (counts.values, counts.variances)
    )
    # A depot may be where no ride goes, so a count that noise cannot explain is kept as it is.
    is_peak = noisy > np.sqrt(2 * np.log(10 * len(noisy)) * variance)
    # The sum of all counts is mostly noise, so the total comes from the counts of active roads.
    precisions = activity * ~is_peak / variance
    total = max(precisions @ noisy, np.sqrt(precisions @ (activity * ~is_peak))) / max(
        precisions @ activity, 1e-30
    )
    features = counter.features
    groupings = [
        features.network.edge_class[features.half_edge_edges],
        get_grid_cells(features.half_edge_xy, 1000),
        counter.half_edge_cells,
    ]
    expected = max(total, 1e-9) * activity
    ratio = estimate_posterior_ratio(
        noisy, np.where(is_peak, np.inf, variance), expected, groupings=groupings
    )
    estimate = np.where(is_peak, noisy, expected * ratio)
    probabilities: Floats = estimate / estimate.sum()
    return probabilities


def _get_class_totals(counts: NoisyHistograms) -> tuple[Floats, Floats]:
    values, variances = counts.flatten_table(names.EMPTY_TOTALS)
    return values.reshape(TOTAL_UNITS.shape), variances.reshape(TOTAL_UNITS.shape)


def _estimate_activity(rides: RoutedTrips, features: NetworkFeatures) -> tuple[Floats, Floats]:
    """Return two positive distributions over half-edges.

    The first is the rides' traffic. The second mixes their pickups with traffic off the motorways.
    """
    network, edges = features.network, features.half_edge_edges
    pickups = find_endpoint_half_edges(RouteSpans.from_routed_trips(rides), features)[:, 0]
    pickup_counts = np.bincount(pickups[~rides.external_ends[:, 0]], minlength=len(edges)) + 0.02
    traffic = np.bincount(rides.routes.edges, minlength=network.edge_count) + 1.0
    traffic = np.maximum(traffic, traffic[features.reverse_edges])[edges]
    local = traffic * np.where(network.edge_class[edges] == ROAD_CLASSES.index("motorway"), 0.01, 1)
    return traffic / traffic.sum(), (pickup_counts / pickup_counts.sum() + local / local.sum()) / 2


def _simulate_counts(
    model: EmptyLegModel,
    counter: EmptyLegCounter,
    gaps: RideGaps,
    limits: TripSettings,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Return the flattened tables of one leg for each gap, clipped like the real ones."""
    interval_s = max(counter.interval_s, MIN_STEP_S)
    legs, gap_indices = sample_in_chunks(model, gaps, interval_s, limits, rng)
    fix_gaps = gap_indices[ragged.get_row_ids(legs.trips.offsets)]
    contributions = counter.build_contributions(legs.trips, fix_gaps, gaps.classes)
    return {table: clip_rows(matrix, 1).sum(axis=0) for table, matrix in contributions.items()}


def sample_in_chunks(
    model: EmptyLegModel,
    gaps: RideGaps,
    interval_s: float,
    limits: TripSettings,
    rng: np.random.Generator,
) -> tuple[RoutedTrips, Ints]:
    """Call `model.sample_legs` in parallel, on chunks whose numbers of fixes are bounded."""
    chunk_size, seed = int(min(_CHUNK_SIZE, 500 * max(interval_s, 1))), int(rng.integers(2**63))

    def sample_chunk(start: int, stop: int) -> tuple[RoutedTrips, Ints]:
        chunk_rng = np.random.default_rng([seed, start])
        legs, rows = model.sample_legs(gaps.take(slice(start, stop)), interval_s, limits, chunk_rng)
        return legs, start + rows

    legs, gap_indices = zip(
        *map_chunks(sample_chunk, len(gaps), chunk_size=chunk_size), strict=True
    )
    return RoutedTrips.concatenate(legs), np.concatenate(gap_indices)


def _update_classes(
    model: EmptyLegModel, totals: Floats, means: Floats, distance_scale: float, step_size: float
) -> EmptyLegModel:
    """Move cruising towards the real distance, pace towards speed, and stops towards their time."""
    leg_counts = totals[:, [LEG_COUNT]] / means[:, [LEG_COUNT]]
    errors = np.log(
        means * (leg_counts + _CLASS_PSEUDOCOUNT) / (totals + means * _CLASS_PSEUDOCOUNT)
    )
    distance_errors = errors[:, DISTANCE] + np.log(distance_scale) * (leg_counts[:, 0] > 0)
    pace_errors = errors[:, MOVING_TIME] - errors[:, DISTANCE]
    stop_factors = np.exp(step_size * errors[:, STATIONARY_TIME].clip(-1, 1))
    return replace(
        model,
        cruising_logits=(
            model.cruising_logits + step_size * (3 * distance_errors).clip(-1.5, 1.5)
        ).clip(-5, 3),
        paces=(model.paces * np.exp(step_size * pace_errors)).clip(0.6, 2.5),
        reported_stop_s=model.reported_stop_s * stop_factors,
    )


def _estimate_moving_ratio(
    counts: NoisyHistograms, counter: EmptyLegCounter, simulated: Floats
) -> Floats:
    """Return the ratio of the real to the simulated share of driving, in each half-edge's cell."""
    noisy, variance = counts.flatten_table(names.EMPTY_MOVING)
    cells, simulated = counter.half_edge_cells, simulated + 0.05
    cell_xy = ragged.compute_group_means(cells, counter.features.half_edge_xy)
    groupings = [get_grid_cells(cell_xy, size_m) for size_m in (2000, 1000, 500)]
    real = estimate_probabilities(noisy, variance, simulated, groupings=groupings)
    ratio: Floats = (real * simulated.sum() / simulated).clip(1 / 3, 3)[cells]
    return ratio


def _update_routes(model: EmptyRouteModel, ratio: Floats, ride_cost_s: Floats) -> EmptyRouteModel:
    """Attract waypoints and routes to the half-edges whose `ratio` exceeds 1."""
    edges = np.arange(len(ride_cost_s))
    half_edges = model.features.find_half_edges(edges, np.zeros(len(edges)))
    edge_cost_s = model.edge_cost_s * (ratio[half_edges] * ratio[half_edges ^ 1]) ** -0.125
    return replace(
        model,
        edge_cost_s=edge_cost_s.clip(
            ride_cost_s / _MAX_COST_FACTOR, ride_cost_s * _MAX_COST_FACTOR
        ),
        waypoint_weights=model.waypoint_weights * ratio,
    )


def _compute_stand_ratio(probabilities: Floats, simulated: Floats) -> Floats:
    simulated = simulated.reshape(probabilities.shape)
    expected = probabilities * simulated.sum(axis=0)
    ratio: Floats = (expected + _STAND_PSEUDOCOUNT) / (simulated + _STAND_PSEUDOCOUNT)
    return ratio
