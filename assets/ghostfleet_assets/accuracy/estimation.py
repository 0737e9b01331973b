"""Estimates the error model from the noisy counts and the synthetic trips.

The noise variances give the error that shrinkage leaves. The residuals of the road counts give the
error that the fit leaves. The constants are ratios that were calibrated together on simulated and
real fleets; `benchmarks/intervals.py` measures the coverage that results.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from scipy.special import ndtri

from ghostfleet_assets.accuracy.model import CONFIDENCE, ErrorModel
from ghostfleet_assets.accuracy.traffic import RoadTraffic
from ghostfleet_assets.core.arrays import Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts, NoisyHistograms
from ghostfleet_assets.prior.model.route_prior import PRIOR_FILE, RoutePrior
from ghostfleet_resources.storage.artifact_store import Artifact

_COUNTS = np.array([0.1, *(digit * 10.0**power for power in range(6) for digit in (1, 3)), 1e6])
_PAIR_TABLES = (names.ZONE_PAIR, names.DISTRICT_PAIR)
_MIN_ERROR = 0.02
_MIN_CLASS_SIZE = 20

_OD_ERROR_AT_NOISE = 0.36
"""The error of a flow that equals the noise, if all trips are `_REFERENCE_SIGNAL` times that."""
_OD_COUNT_EXPONENT = 0.31
_OD_SIGNAL_EXPONENT = 0.1
_REFERENCE_SIGNAL = 10_000
_MAX_OD_NOISE_FRACTION = 0.02
"""With more noise than this fraction of all trips, flows are those of the gravity model."""
_HALF_WEIGHT_VOLUME = 2.0
"""In noise standard deviations: the volume at which shrinkage gives a road's count half weight."""
_ROUTE_CHOICE_ERROR = 0.6
"""The error on even the busiest road, if the fleet is too small to correct the route choice."""
_BACKGROUND_RATIO = 0.03
"""`ErrorModel.background_volume` over the geometric mean of the noise and the mean volume."""
_EMPTY_NOISE_RATIO = 4.0
_EMPTY_MISFIT = 0.35
"""Empty legs are counted by grid cell alone, so even the busiest road has this error."""
_SPEED_ERROR_PER_VARIATION = 0.64
"""The error of a speed that the counts do not resolve, relative to `travel_time_variation`."""
_SPEED_COUNT_EXPONENT = 0.41
_LOCAL_SPEED_ERROR = 0.65
"""The error on even the busiest road, if the fleet is too small to locate its delays."""
_MIN_SPEED_ERROR = 0.06
_DEFAULT_VARIATION = 0.6


@dataclass(frozen=True)
class PriorCounts:
    """The only part of a stored prior that the error model reads."""

    FORMAT_VERSION: ClassVar[int] = RoutePrior.FORMAT_VERSION

    counts: Annotated[NoisyCounts, StoredKey("counts")]


def load_prior_counts(prior: Artifact) -> NoisyCounts:
    """Read the noisy counts of a `route_prior` artifact."""
    return load_arrays(PriorCounts, prior.directory / PRIOR_FILE).counts


def compute_covered_fraction(counts: NoisyCounts, first_day: int, last_day: int) -> float:
    """Return the noisy fraction of the counted trips that are on these local days, inclusive."""
    day_counts = np.maximum(counts.values[names.DAY], 1)
    is_covered = (first_day <= counts.days) & (counts.days <= last_day)
    return min(max(float(day_counts[is_covered].sum()), 1) / float(day_counts.sum()), 1)


def estimate_error_model(
    counts: NoisyHistograms,
    routes: Routes,
    traffic: RoadTraffic,
    *,
    expansion_factor: float,
    covered_fraction: float,
) -> ErrorModel:
    """Estimate the generator's error. This is post-processing, and costs no privacy budget.

    Args:
        counts: The model's noisy counts. Any table may be absent or unmeasured.
        routes: The synthetic rides' routes.
        traffic: Their traffic, of shape `(edge_count,)`.
        expansion_factor: The number of real rides for which a synthetic one stands.
        covered_fraction: See `ErrorModel`.
    """
    scale = expansion_factor / covered_fraction
    road_noise, misfit = _estimate_road_errors(counts, routes, traffic.volumes, scale)
    variation = _compute_travel_time_variation(traffic)
    unresolved_speed_error = _SPEED_ERROR_PER_VARIATION * variation
    speed_error = unresolved_speed_error * (1 + _COUNTS / road_noise) ** -_SPEED_COUNT_EXPONENT
    signal = scale * _compute_typical_volume(traffic.volumes) / road_noise
    local_speed_error = max(_LOCAL_SPEED_ERROR / (1 + signal) ** 0.75, _MIN_SPEED_ERROR)
    misfit = np.hypot(misfit, _ROUTE_CHOICE_ERROR / (1 + signal))
    curves = {
        "od_error": _estimate_od_error(counts, scale * len(routes)),
        "volume_error": np.hypot(_compute_shrinkage_error(road_noise), misfit),
        "empty_volume_error": np.hypot(
            _compute_shrinkage_error(_EMPTY_NOISE_RATIO * road_noise),
            np.hypot(misfit, _EMPTY_MISFIT),
        ),
        "speed_error": np.hypot(speed_error, local_speed_error),
    }
    background_volume = _BACKGROUND_RATIO * (scale * traffic.volumes.mean() * road_noise) ** 0.5
    return ErrorModel(
        counts=_COUNTS.tolist(),
        background_volume=round(background_volume, 3),
        travel_time_variation=round(variation, 3),
        covered_fraction=covered_fraction,
        **{name: errors.clip(_MIN_ERROR).round(3).tolist() for name, errors in curves.items()},
    )


def _get_noise_sigma(counts: NoisyHistograms, table: str) -> float:
    """Return the noise of a typical cell of `table`; infinite unless most cells are measured."""
    return float(np.sqrt(np.median(counts.variances.get(table, np.inf))))


def _estimate_od_error(counts: NoisyHistograms, trip_count: float) -> Floats:
    """Return a power law, because a recipient's zone cuts across the model's at every scale.

    A smaller fleet has coarser zones, so the same count is resolved less well.
    """
    # The tables leave out held-out vehicles, so their noise is scaled up with their counts.
    scale = max(trip_count / counts.total_trip_count, 1)
    sigma = scale * min(_get_noise_sigma(counts, table) for table in _PAIR_TABLES)
    sigma = min(sigma, _MAX_OD_NOISE_FRACTION * trip_count)
    errors: Floats = (
        _OD_ERROR_AT_NOISE
        * (sigma / _COUNTS) ** _OD_COUNT_EXPONENT
        * (_REFERENCE_SIGNAL * sigma / trip_count) ** _OD_SIGNAL_EXPONENT
    )
    return errors


def _compute_shrinkage_error(noise: float) -> Floats:
    """Return the posterior deviation: that of the noise, times the root of the count's weight."""
    weights = _COUNTS / (_COUNTS + _HALF_WEIGHT_VOLUME * noise)
    errors: Floats = noise * np.sqrt(weights) / _COUNTS
    return errors


def _estimate_road_errors(
    counts: NoisyHistograms, routes: Routes, volumes: Ints, scale: float
) -> tuple[float, Floats]:
    """Return the noise of a road's count in traversals, and the fit's relative error at `_COUNTS`.

    One synthetic traversal stands for `scale` counted ones.
    """
    # With more noise than a typical volume, counts are uninformative and routes are shortest paths.
    max_noise = scale * _compute_typical_volume(volumes)
    if not np.isfinite(sigma := _get_noise_sigma(counts, names.ROAD_USE)):
        return max_noise, np.zeros(len(_COUNTS))
    noisy, variances = counts.flatten_table(names.ROAD_USE)
    is_measured = np.isfinite(variances)
    # Measurement scales each route to norm 1.
    weights = np.repeat(routes.sizes**-0.5, routes.sizes)
    clipped = np.bincount(routes.edges, weights, len(volumes))
    noisy_total = noisy[is_measured].sum()
    is_used = is_measured & (volumes > 0)
    if noisy_total <= 3 * np.sqrt(variances[is_measured].sum()) or not is_used.any():
        return max_noise, np.zeros(len(_COUNTS))
    noisy, variances, volumes = noisy[is_used], variances[is_used], volumes[is_used]
    # Held-out vehicles and the bound on a vehicle's contribution lower all counts alike.
    expected = clipped[is_used] * noisy_total / clipped[is_used].sum()
    noise = sigma * scale * volumes.sum() / expected.sum()
    sampling_variances = expected**2 * (1 + 1 / scale) / volumes
    sizes, misfits = [], []
    size_classes = np.floor(np.log(scale * volumes / noise) / np.log(3))
    # Below three times the noise, a residual is indistinguishable from noise.
    for size_class in np.unique(size_classes[size_classes >= 1]):
        if np.count_nonzero(rows := size_classes == size_class) >= _MIN_CLASS_SIZE:
            residuals = np.abs(noisy[rows] / expected[rows] - 1)
            deviation = np.quantile(residuals, CONFIDENCE) / ndtri((1 + CONFIDENCE) / 2)
            explained = np.mean((variances + sampling_variances)[rows] / expected[rows] ** 2)
            sizes.append(scale * np.median(volumes[rows]))
            misfits.append(np.sqrt(max(deviation**2 - explained, 0)))
    misfit = np.interp(np.log(_COUNTS), np.log(sizes or [1]), misfits or [0])
    return min(float(noise), max_noise), misfit


def _compute_typical_volume(volumes: Ints) -> float:
    """Return the volume of a road, averaged over traversals."""
    return float(np.average(volumes, weights=volumes))


def _compute_travel_time_variation(traffic: RoadTraffic) -> float:
    """Return the median coefficient of variation of the travel times on a well-sampled road."""
    rows = (traffic.timed_counts >= _MIN_CLASS_SIZE) & (traffic.travel_times_s > 0)
    if not rows.any():
        return _DEFAULT_VARIATION
    second_moments = traffic.squared_times_s2[rows] * traffic.timed_counts[rows]
    return float(np.sqrt(max(np.median(second_moments / traffic.travel_times_s[rows] ** 2) - 1, 0)))
