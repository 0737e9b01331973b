"""The six jitter tests.

Four of them have a false positive rate of about 1e-4 at any number of vehicles. That of `lattice`
is about 1e-6, and `subject_stability` is deterministic. In metric keys, a subject is a vehicle.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.gates.jitter.offsets import VehicleOffsets
from ghostfleet_assets.gates.verdict import CheckStatus, Verdict

MIN_SUBJECTS = 100
"""With fewer vehicles, even a uniformly sampled radius would often pass."""
KS_LIMIT = 2.23
"""The critical value of the Kolmogorov-Smirnov distance times sqrt(vehicle count)."""
RAYLEIGH_LIMIT = 10.31
DEVIATION_LIMIT_M = 0.2
LATTICE_LIMIT = 15.9
CORRELATION_LIMIT = 3.89

_HARMONICS = {1: "one side", 2: "one axis", 4: "four directions"}
"""Harmonic order -> the concentration of bearings that it detects."""
# Tolerances for a tool that assumes a spherical Earth, or writes six decimals.
_RADIUS_RELATIVE_TOLERANCE, _RADIUS_TOLERANCE_M = 0.005, 0.1
_REFERENCE_SAMPLE_SIZE = 20_000


def run_jitter_tests(offsets: VehicleOffsets) -> list[Verdict]:
    """Return one verdict per test, in the order of `JITTER_TESTS`."""
    return [
        check_radial_cdf(offsets),
        check_bearing_uniformity(offsets),
        check_independence(offsets),
        check_subject_stability(offsets),
        check_lattice(offsets),
        check_density_correlation(offsets),
    ]


def check_radial_cdf(offsets: VehicleOffsets) -> Verdict:
    """Test offset lengths against the declared radial CDF (Kolmogorov-Smirnov).

    Any offset beyond the radius or the boundary, and clamping to the boundary, also fail.
    """
    distribution, vehicle_count = offsets.distribution, len(offsets)
    radius = compute_norms(distribution.standardize_offsets(offsets.offset_xy))
    max_radius = 1 + _RADIUS_RELATIVE_TOLERANCE + _RADIUS_TOLERANCE_M / distribution.scale_m
    outside_count = np.count_nonzero(radius > max_radius) if distribution.is_bounded else 0
    empirical_cdf = np.arange(1, vehicle_count + 1) / vehicle_count
    cdf_difference = empirical_cdf - np.sort(offsets.radial_quantile)
    ks_distance = np.maximum(cdf_difference, 1 / vehicle_count - cdf_difference).max()
    median_m = np.median(compute_norms(offsets.offset_xy))
    expected_median_m = np.median(compute_norms(sample_reference_offsets(offsets)))
    medians = f"the median is {median_m:.1f} m, and {expected_median_m:.1f} m is expected"
    verdict = _build_verdict(
        "radial_cdf",
        offsets,
        ks_distance,
        KS_LIMIT / math.sqrt(vehicle_count),
        pass_reason=f"Offset lengths follow the declared distribution: {medians}",
        failure_reason=f"Offset lengths do not follow the declared distribution: {medians}",
        median_m=median_m,
        expected_median_m=expected_median_m,
        outside=outside_count + offsets.outside_boundary_count,
    )
    for violation_count, violation in (
        (outside_count, "were moved beyond the declared radius"),
        (offsets.outside_boundary_count, "were moved beyond the boundary"),
        (offsets.clamped_count, "lie on the boundary, which indicates clamping"),
    ):
        if violation_count:
            reason = f"{violation_count:,} of {vehicle_count:,} vehicles {violation}."
            reason += f" {verdict.reason}" if verdict.outcome is CheckStatus.FAIL else ""
            return verdict.model_copy(update={"outcome": CheckStatus.FAIL, "reason": reason})
    return verdict


def check_bearing_uniformity(offsets: VehicleOffsets) -> Verdict:
    """Test that bearings are uniform (Rayleigh test at harmonics 1, 2 and 4)."""
    statistics = {
        pattern: _compute_rayleigh_statistic(order * offsets.bearing)
        for order, pattern in _HARMONICS.items()
    }
    return _build_verdict(
        "bearing_uniformity",
        offsets,
        _max_propagating_nan(statistics.values()),
        RAYLEIGH_LIMIT,
        pass_reason="Offset bearings are uniform",
        failure_reason=f"Offset bearings favor {max(statistics, key=statistics.__getitem__)}",
    )


def check_independence(offsets: VehicleOffsets) -> Verdict:
    """Test that length and bearing are independent (Rayleigh test weighted by length rank)."""
    weights = _standardize_ranks(offsets.radial_quantile)
    return _build_verdict(
        "independence",
        offsets,
        _max_propagating_nan(
            _compute_rayleigh_statistic(order * offsets.bearing, weights) for order in _HARMONICS
        ),
        RAYLEIGH_LIMIT,
        pass_reason="Offset length is independent of bearing",
        failure_reason="Offset length depends on bearing, as when x and y are sampled separately",
    )


def check_subject_stability(offsets: VehicleOffsets) -> Verdict:
    """Test that all fixes of each vehicle were moved by the same offset."""
    unstable_count = np.count_nonzero(~(offsets.max_deviation_m <= DEVIATION_LIMIT_M))
    return _build_verdict(
        "subject_stability",
        offsets,
        float(offsets.max_deviation_m.max().round(4)),
        DEVIATION_LIMIT_M,
        pass_reason="All of a vehicle's fixes share one offset",
        failure_reason=(
            f"The fixes of {unstable_count:,} of {len(offsets):,} vehicles do not share one offset"
        ),
        unstable=unstable_count,
    )


def check_lattice(offsets: VehicleOffsets) -> Verdict:
    """Test that coordinates were not rounded (Rayleigh test of their phase on common grids)."""
    degrees = offsets.first_fix_lonlat
    coordinates_by_grid = {
        "five decimals or fewer": degrees * 1e5,
        "tenths of an arc-second": degrees * 36_000,
        "float32": degrees / np.spacing(np.abs(degrees).astype(np.float32)),
        "whole metres": offsets.first_fix_xy,
    }
    statistics = {
        grid: _max_propagating_nan(
            _compute_rayleigh_statistic(2 * np.pi * (axis % 1)) for axis in coordinates.T
        )
        for grid, coordinates in coordinates_by_grid.items()
    }
    return _build_verdict(
        "lattice",
        offsets,
        _max_propagating_nan(statistics.values()),
        LATTICE_LIMIT,
        pass_reason="The points lie on no grid",
        failure_reason=f"The points were rounded to {max(statistics, key=statistics.__getitem__)}",
    )


def check_density_correlation(offsets: VehicleOffsets) -> Verdict:
    """Test that radial quantiles are uncorrelated with local vehicle density (Spearman)."""
    density_ranks = _standardize_ranks(-offsets.knn_distance_m.round(3))
    spearman = np.mean(density_ranks * _standardize_ranks(offsets.radial_quantile))
    return _build_verdict(
        "density_correlation",
        offsets,
        abs(spearman) * math.sqrt(len(offsets) - 1),
        CORRELATION_LIMIT,
        pass_reason="Offsets follow the declared distribution in both dense and sparse areas",
        failure_reason=(
            f"Offsets are too {'long' if spearman > 0 else 'short'} where vehicles are dense"
        ),
        spearman=spearman,
    )


def sample_reference_offsets(offsets: VehicleOffsets) -> Floats:
    """Sample offsets, shape `(n, 2)`, from the declared distribution, to show beside `offsets`."""
    scale_m = np.tile(offsets.distribution.scale_m, _REFERENCE_SAMPLE_SIZE // len(offsets) + 1)
    return replace(offsets.distribution, scale_m=scale_m).sample_offsets(np.random.default_rng(0))


def _build_verdict(
    name: str,
    offsets: VehicleOffsets,
    statistic: float,
    limit: float,
    *,
    pass_reason: str,
    failure_reason: str,
    **extra_metrics: Any,
) -> Verdict:
    if not statistic <= limit:  # Negated so that NaN fails.
        outcome, reason = CheckStatus.FAIL, failure_reason
    elif len(offsets) < MIN_SUBJECTS:
        outcome = CheckStatus.INSUFFICIENT_DATA
        reason = f"The test needs {MIN_SUBJECTS} vehicles, and there are {len(offsets)}"
    else:
        outcome, reason = CheckStatus.PASS, pass_reason
    metrics = {"statistic": statistic, "limit": limit, "subjects": len(offsets), **extra_metrics}
    return Verdict(name=name, outcome=outcome, reason=f"{reason}.", figures=metrics)


def _compute_rayleigh_statistic(angles: Floats, weights: Floats | float = 1.0) -> float:
    """Return n times the squared mean resultant length, which is Exp(1) for uniform `angles`."""
    return float(abs(np.sum(weights * np.exp(1j * angles))) ** 2 / len(angles))


def _max_propagating_nan(statistics: Iterable[float]) -> float:
    return float(np.max(list(statistics)))


def _standardize_ranks(values: Floats) -> Floats:
    """Return ranks with mean 0 and variance 1; zeros for constant `values` (no correlation)."""
    centered: Floats = rankdata(values) - (len(values) + 1) / 2
    return centered / (centered.std() or 1)
