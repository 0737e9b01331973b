"""Statistical distances between real and synthetic observations, with bootstrap errors.

The bootstrap resamples whole vehicles (a cluster bootstrap). One vehicle's records are correlated,
so resampling records would understate the error.
"""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.gates.utility.strata import Observations

os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")  # Importing torch would take seconds.
import ot

EXPONENT_MARGIN = 0.05
KS_MARGIN = 0.05
EMD_MARGIN_M = 500.0
_ERROR_QUANTILE = 0.99
_RESAMPLE_COUNT = 200
_EMD_RESAMPLE_COUNT = 20
_LOG_BIN_COUNT = 12
_CDF_BIN_COUNT = 1_000
_MIN_CELL_SIZE_M = 200.0
_MAX_CELL_COUNT = 800


@dataclass(frozen=True)
class DistanceEstimate:
    """A distance between the real and the synthetic distribution.

    Attributes:
        metric: "exponent", "ks" or "emd_m". It is part of the verdict's metric keys.
        value: The observed distance; NaN if it cannot be estimated.
        margin: The distance that is tolerated without sampling error.
        bootstrap_error: The 99th percentile of the sampling error.
        real_statistic: If `value` is the difference of two statistics, the real one.
        synthetic_statistic: The synthetic one.
    """

    metric: str
    value: float
    margin: float
    bootstrap_error: float
    real_statistic: float | None = None
    synthetic_statistic: float | None = None

    @property
    def tolerance(self) -> float:
        """The largest `value` that passes."""
        return self.margin + self.bootstrap_error

    @property
    def is_within_tolerance(self) -> bool:
        """Whether `value` passes. False for NaN."""
        return self.value <= self.tolerance


def compare_power_law_exponents(real: Observations, synthetic: Observations) -> DistanceEstimate:
    """Return the difference between the exponents of two truncated power laws.

    Each is fitted by maximum likelihood on logarithmic bins of the real 10-90% range.
    """
    low, high = np.maximum(np.quantile(real.values, [0.1, 0.9]), 1)
    if low == high:
        return DistanceEstimate("exponent", np.nan, EXPONENT_MARGIN, np.nan)
    bin_edges = np.geomspace(low, high, _LOG_BIN_COUNT + 1)
    log_width = np.log(bin_edges[1] / bin_edges[0])
    real_exponents, synthetic_exponents = (
        _fit_exponents(_bootstrap_histogram(observations, bin_edges)[:, 1:-1], log_width)
        for observations in (real, synthetic)
    )
    differences = synthetic_exponents - real_exponents
    return DistanceEstimate(
        "exponent",
        float(abs(differences[0])),
        EXPONENT_MARGIN,
        _compute_bootstrap_error(np.abs(differences[1:] - differences[0])),
        real_exponents[0],
        synthetic_exponents[0],
    )


def compute_ks_distance(real: Observations, synthetic: Observations) -> DistanceEstimate:
    """Return the two-sample Kolmogorov-Smirnov distance, accurate to 0.001."""
    levels = np.linspace(0, 1, _CDF_BIN_COUNT)
    quantiles = [
        np.sort(values)[(levels * (len(values) - 1)).astype(int)]
        for values in (real.values, synthetic.values)
    ]
    bin_edges = np.unique(quantiles)
    differences = _bootstrap_histogram(synthetic, bin_edges) - _bootstrap_histogram(real, bin_edges)
    cdf_differences = np.cumsum(differences, axis=1)
    error = _compute_bootstrap_error(np.abs(cdf_differences[1:] - cdf_differences[0]).max(axis=1))
    return DistanceEstimate("ks", float(np.abs(cdf_differences[0]).max()), KS_MARGIN, error)


def compute_emd(real: Observations, synthetic: Observations) -> DistanceEstimate:
    """Return the exact 2-D earth mover's distance, in meters, between gridded positions."""
    cells, centroid_xy = _assign_cells(np.concatenate([real.values, synthetic.values]))
    real_cells, synthetic_cells = np.split(cells, [len(real.values)])
    real_probabilities, synthetic_probabilities = (
        _bootstrap_probabilities(vehicle, bins, len(centroid_xy), _EMD_RESAMPLE_COUNT)
        for vehicle, bins in ((real.vehicle, real_cells), (synthetic.vehicle, synthetic_cells))
    )
    differences = synthetic_probabilities - real_probabilities
    cost_m = cdist(centroid_xy, centroid_xy)
    deviations_m = [_solve_transport(row - differences[0], cost_m) for row in differences[1:]]
    error_m = _compute_bootstrap_error(np.array(deviations_m))
    return DistanceEstimate(
        "emd_m", _solve_transport(differences[0], cost_m), EMD_MARGIN_M, error_m
    )


def _bootstrap_histogram(observations: Observations, bin_edges: Floats) -> Floats:
    """Return `_bootstrap_probabilities` over `bin_edges`, with underflow and overflow bins."""
    bins = np.searchsorted(bin_edges, observations.values, "right")
    return _bootstrap_probabilities(observations.vehicle, bins, len(bin_edges) + 1, _RESAMPLE_COUNT)


def _bootstrap_probabilities(
    vehicle: Ints, bins: Ints, bin_count: int, resample_count: int
) -> Floats:
    """Return bin probabilities, shape `(1 + resample_count, bin_count)`. Row 0 is as observed."""
    counts = csr_array((np.ones(len(bins)), (vehicle, bins)), (vehicle.max() + 1, bin_count))
    counts = counts[np.diff(counts.indptr) > 0]
    vehicle_count = counts.shape[0]
    rng = np.random.default_rng([vehicle_count, len(bins)])
    # Resampling n - 1 of n vehicles makes the variance unbiased, which matters for a small n.
    uniform = np.full(vehicle_count, 1 / vehicle_count)
    weights = rng.multinomial(max(vehicle_count - 1, 1), uniform, resample_count)
    totals = np.vstack([np.ones(vehicle_count), weights]) @ counts
    probabilities: Floats = totals / totals.sum(axis=1, keepdims=True)
    return probabilities


def _compute_bootstrap_error(deviations: Floats) -> float:
    finite = deviations[np.isfinite(deviations)]
    return float(np.quantile(finite, _ERROR_QUANTILE)) if len(finite) else np.nan


def _fit_exponents(probabilities: Floats, log_width: float) -> Floats:
    """Return the maximum likelihood b of a density x ** -b, for each row of `probabilities`.

    The probabilities of logarithmic bins are then geometric, so b is set by the mean bin index.
    """
    bins, slopes = np.arange(_LOG_BIN_COUNT), np.sinh(np.linspace(-3, 3, 4001))
    weights = np.exp(np.outer(slopes, bins))
    expected_mean_bins = weights @ bins / weights.sum(axis=1)
    with np.errstate(invalid="ignore"):
        mean_bins = probabilities @ bins / probabilities.sum(axis=1)
    exponents: Floats = 1 - np.interp(mean_bins, expected_mean_bins, slopes) / log_width
    return exponents


def _assign_cells(xy: Floats) -> tuple[Ints, Floats]:
    """Return each point's cell and the cells' centroids, on the finest grid that solves quickly."""
    cell_size_m = _MIN_CELL_SIZE_M
    cells, centroid_xy, mass = _aggregate_to_grid(xy, np.ones(len(xy)), cell_size_m)
    while len(centroid_xy) > _MAX_CELL_COUNT:
        cell_size_m *= 1.25
        coarse_cells, centroid_xy, mass = _aggregate_to_grid(centroid_xy, mass, cell_size_m)
        cells = coarse_cells[cells]
    return cells, centroid_xy


def _aggregate_to_grid(xy: Floats, mass: Floats, cell_size_m: float) -> tuple[Ints, Floats, Floats]:
    """Return each point's cell, and each occupied cell's centroid and mass."""
    column, row = (((axis - axis.min()) / cell_size_m).astype(np.int64) for axis in xy.T)
    cells = pd.factorize(row * (column.max() + 1) + column)[0]
    return cells, ragged.compute_group_means(cells, xy, mass), ragged.sum_groups(cells, mass)


def _solve_transport(difference: Floats, cost_m: Floats) -> float:
    """Return the optimal transport cost. Mass common to both distributions does not move."""
    is_source, is_sink = difference > 1e-12, difference < -1e-12
    if not (is_source.any() and is_sink.any()):
        return 0.0
    cost_m = cost_m[np.ix_(is_source, is_sink)]
    return float(ot.emd2(difference[is_source], -difference[is_sink], cost_m, numItermax=10**7))
