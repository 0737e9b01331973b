"""The fit of the trip chaining model to noisy counts."""

import numpy as np
from scipy.optimize import nnls
from scipy.stats import lognorm, weibull_min

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.prior.model import shrinkage
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.chaining import (
    MAX_DEADHEAD_SPEED_MPS,
    SHIFT_SIZE_BOUNDS,
    SHIFT_SIZE_CENTERS,
    TripChainingModel,
)
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms
from ghostfleet_assets.prior.model.shift_statistics import (
    DEADHEAD_EDGES_M,
    VEHICLE_DAY_TABLES,
    WAIT_EDGES_S,
    interpolate_sizes,
)

_MIN_SIGNAL_TO_NOISE = 4.0
"""A table is used if its total exceeds this many standard deviations of its noise."""
_TRIP_RELATIVE_STD = 0.1
"""Allows for vehicle-level clipping, which lowers the count of trips but not of vehicle-days."""
_SIZE_PRIOR_RELATIVE_STD = 0.4


def fit_chaining(counts: NoisyHistograms) -> TripChainingModel:
    """Estimate the distributions of vehicle-days from the tables that `counts` has."""

    def normalize_counts(table: str) -> Floats:
        normalized: Floats = counts.values[table] / counts.values[table].sum()
        return normalized

    estimators = {
        names.EXTERNAL_KIND_BY_WAIT: counts.estimate_probabilities,
        names.VACANT_HOUR: lambda table: shrinkage.estimate_probabilities(
            *counts.flatten_table(table), np.ones(24), groupings=[np.arange(24) // 3]
        ),
        # Few parameters are fitted to these tables, so shrinkage would only bias them.
        names.SIZE_CLASS_BY_WAIT: normalize_counts,
        names.DROPOFF_DISTANCE: normalize_counts,
    }
    vacant_hours_per_trip = None
    if _has_signal(counts, names.VACANT_HOUR):
        scale = VEHICLE_DAY_TABLES[names.VACANT_HOUR].l2_norm_bound / counts.total_trip_count
        vacant_hours_per_trip = scale * float(counts.values[names.VACANT_HOUR].sum())
    return TripChainingModel(
        vacant_hours_per_trip=vacant_hours_per_trip,
        wait_deadhead_probabilities=_estimate_wait_deadhead_probabilities(counts),
        shift_size_probabilities=_estimate_shift_size_probabilities(counts),
        table_probabilities={
            table: estimate(table)
            for table, estimate in estimators.items()
            if _has_signal(counts, table)
        },
    )


def _has_signal(counts: NoisyHistograms, table: str) -> bool:
    if table not in counts.values:
        return False
    values, variances = counts.flatten_table(table)
    return bool(values.sum() > _MIN_SIGNAL_TO_NOISE * np.sqrt(variances.sum()))


def _estimate_shift_size_probabilities(counts: NoisyHistograms) -> Floats:
    """Solve for the vehicle-days of each size, shrunk towards the best-fitting Weibull law."""
    design, measured = _build_size_equations(counts)
    shapes, means = np.meshgrid(np.geomspace(0.8, 8, 24), np.geomspace(0.3, 120, 120))
    scales = (means / weibull_min.mean(shapes)).reshape(-1, 1)
    cdfs = weibull_min.cdf(SHIFT_SIZE_BOUNDS - 1, shapes.reshape(-1, 1), scale=scales)
    candidates = np.diff(cdfs)
    predicted = candidates @ design.T
    totals = (predicted @ measured / (predicted**2).sum(axis=1)).clip(1)
    best = ((totals[:, None] * predicted - measured) ** 2).sum(axis=1).argmin()
    prior_counts = totals[best] * candidates[best]
    prior_stds = _SIZE_PRIOR_RELATIVE_STD * prior_counts + 0.01 * totals[best]
    # A few vehicle-days in a bin of large sizes would hold many trips.
    prior_stds *= np.minimum(1, candidates[best] @ SHIFT_SIZE_CENTERS / SHIFT_SIZE_CENTERS)
    shift_counts, _ = nnls(
        np.vstack([design, np.diag(1 / prior_stds)]), np.append(measured, prior_counts / prior_stds)
    )
    shift_counts += 1e-6 * prior_counts
    probabilities: Floats = shift_counts / shift_counts.sum()
    return probabilities


def _build_size_equations(counts: NoisyHistograms) -> tuple[Floats, Floats]:
    """Return the design matrix of the counts by size, and the measurements, both whitened."""
    sizes = np.arange(SHIFT_SIZE_BOUNDS[0], SHIFT_SIZE_BOUNDS[-1])
    knot_weights = ragged.compute_group_means(
        ragged.get_row_ids(SHIFT_SIZE_BOUNDS), interpolate_sizes(sizes).toarray()
    )
    designs = {
        names.SHIFT_TOTAL: np.ones((1, len(SHIFT_SIZE_CENTERS))),
        names.SHIFT_SIZE_KNOT: knot_weights.T,
        names.SHIFT_SIZE: np.eye(len(SHIFT_SIZE_CENTERS)),
    }
    tables, trip_count = counts.list_measured(designs), counts.total_trip_count
    values, variances = np.hstack([counts.flatten_table(table) for table in tables])
    trip_variance = counts.variances[names.TRIP_TOTAL] + (_TRIP_RELATIVE_STD * trip_count) ** 2
    stds = np.sqrt(np.append(variances, trip_variance))
    design = np.vstack([*(designs[table] for table in tables), SHIFT_SIZE_CENTERS])
    return design / stds[:, None], np.append(values, trip_count) / stds


def _estimate_wait_deadhead_probabilities(counts: NoisyHistograms) -> Floats:
    """Rake the joint table to its two marginals, which are less noisy."""
    wait_prior = _build_lognormal_prior(WAIT_EDGES_S, median=600)
    deadhead_prior = _build_lognormal_prior(DEADHEAD_EDGES_M, median=1000)
    waits = counts.estimate_probabilities(names.WAIT, wait_prior)
    deadheads = counts.estimate_probabilities(names.DEADHEAD, deadhead_prior)
    max_distance_m = MAX_DEADHEAD_SPEED_MPS * np.append(WAIT_EDGES_S, np.inf)
    is_feasible = np.append(0, DEADHEAD_EDGES_M) < max_distance_m[:, None]
    joint_prior = np.outer(waits, deadheads) * is_feasible
    joint = counts.estimate_probabilities(names.WAIT_BY_DEADHEAD, joint_prior)
    for _ in range(10):
        joint *= deadheads / joint.sum(axis=0)
        joint *= (waits / joint.sum(axis=1))[:, None]
    return joint


def _build_lognormal_prior(bin_edges: Floats, *, median: float) -> Floats:
    """Return a wide log-normal's bin probabilities, which matter only where counts are small."""
    cdf: Floats = lognorm.cdf(bin_edges, s=1.5, scale=median)
    return np.diff(cdf, prepend=0, append=1)
