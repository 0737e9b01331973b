"""Fidelity metrics: how similar synthetic trips are to real ones. They block no release."""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.calendar import DAY_S, HOUR_S, to_local_s
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.measuring import RoadDistanceIndex, subsample_indices

MAX_TRIP_COUNT = 30_000
MAX_ROAD_DISTANCE_M = 20.0
REGIONS_PER_AXIS = 3
_DENSITY_CELLS_PER_AXIS = 64
_MAX_VALIDITY_FIX_COUNT = 20_000


@dataclass(frozen=True)
class Fidelity:
    """Lower is better. A JSD is a Jensen-Shannon divergence in nats, from 0 to 0.693.

    Attributes:
        jsd_density: Of fixes on a 64 by 64 grid.
        jsd_length: Of trip length, in 200 m bins.
        jsd_duration: Of trip duration, in 1 minute bins.
        jsd_speed: Of speed between fixes, in 0.5 m/s bins.
        jsd_outflow: Of departures by region and hour of the day.
        travel_time_error_s: The mean absolute error on the real trips of a travel-time model
            trained on the other trips (train on synthetic, test on real).
    """

    jsd_density: float
    jsd_length: float
    jsd_duration: float
    jsd_speed: float
    jsd_outflow: float
    travel_time_error_s: float


def measure_fidelity(
    real: Trips, other: Trips, timezone: str, *, most_trips: int = MAX_TRIP_COUNT
) -> Fidelity:
    """Compare `other` with `real`, on at most `most_trips` trips of each.

    A JSD decreases with sample size, so compare only results from samples of the same size.
    """
    samples = real, other = tuple(
        trips.take(subsample_indices(len(trips), most_trips)) for trips in (real, other)
    )
    region_edges = compute_region_edges(real)
    return Fidelity(
        jsd_density=_compute_jsd(*(_count_grid_cells(trips.xy, real.xy) for trips in samples)),
        jsd_length=_compute_jsd(*(_count_bins(trips.length_m / 200, 100) for trips in samples)),
        jsd_duration=_compute_jsd(
            *(_count_bins(trips.duration_s / 60 + 0.5, 60) for trips in samples)
        ),
        jsd_speed=_compute_jsd(
            *(_count_bins(compute_speeds_mps(trips) * 2, 80) for trips in samples)
        ),
        jsd_outflow=_compute_jsd(
            *(compute_outflow(trips, region_edges, timezone) for trips in samples)
        ),
        travel_time_error_s=_compute_travel_time_error_s(real, other, timezone),
    )


def compute_on_road_fraction(trips: Trips, road_index: RoadDistanceIndex) -> float:
    """Estimate the fraction of fixes within `MAX_ROAD_DISTANCE_M` of a road (road validity)."""
    xy = trips.xy[subsample_indices(len(trips.xy), _MAX_VALIDITY_FIX_COUNT)]
    return float(np.mean(road_index.query_distance_m(xy) <= MAX_ROAD_DISTANCE_M))


def compute_speeds_mps(trips: Trips) -> Floats:
    """Return the speed between each pair of consecutive fixes with distinct times."""
    has_duration = trips.step_s > 0
    return trips.step_m[has_duration] / trips.step_s[has_duration]


def compute_region_edges(real: Trips) -> Floats:
    """Return the quantiles of the origins on each axis, shape `(2, REGIONS_PER_AXIS - 1)`."""
    levels = np.arange(1, REGIONS_PER_AXIS) / REGIONS_PER_AXIS
    return np.quantile(real.origin_xy, levels, axis=0).T


def compute_outflow(trips: Trips, region_edges: Floats, timezone: str) -> Floats:
    """Return the fraction of departures by region and hour, shape `(REGIONS_PER_AXIS**2, 24)`.

    Regions are in row-major order, from the southwest.
    """
    column, row = map(np.searchsorted, region_edges, trips.origin_xy.T, strict=True)
    hour = _compute_departure_hour(trips, timezone).astype(int)
    bins = (row * REGIONS_PER_AXIS + column) * 24 + hour
    return _count_bins(bins, REGIONS_PER_AXIS**2 * 24).reshape(-1, 24) / len(trips)


def _compute_departure_hour(trips: Trips, timezone: str) -> Floats:
    return to_local_s(trips.start_s, timezone) % DAY_S / HOUR_S


def _count_bins(values: Floats | Ints, bin_count: int) -> Ints:
    return np.bincount(np.clip(values, 0, bin_count - 1).astype(int), minlength=bin_count)


def _count_grid_cells(xy: Floats, real_xy: Floats) -> Ints:
    """Count `xy` on a grid over the bounding box of `real_xy`."""
    min_xy, extent_m = real_xy.min(axis=0), np.maximum(np.ptp(real_xy, axis=0), 1)
    grid_xy = (xy - min_xy) / extent_m * _DENSITY_CELLS_PER_AXIS
    column, row = np.clip(grid_xy, 0, _DENSITY_CELLS_PER_AXIS - 1).astype(int).T
    return _count_bins(row * _DENSITY_CELLS_PER_AXIS + column, _DENSITY_CELLS_PER_AXIS**2)


def _compute_jsd(counts: Floats | Ints, other_counts: Floats | Ints) -> float:
    if not (counts.any() and other_counts.any()):
        return np.nan
    p, q = counts / counts.sum(), other_counts / other_counts.sum()
    return float((rel_entr(p, (p + q) / 2).sum() + rel_entr(q, (p + q) / 2).sum()) / 2)


def _compute_travel_time_error_s(real: Trips, training: Trips, timezone: str) -> float:
    def build_features(trips: Trips) -> Floats:
        hour = _compute_departure_hour(trips, timezone)
        return np.column_stack([trips.origin_xy, trips.destination_xy, trips.displacement_m, hour])

    model = HistGradientBoostingRegressor(
        learning_rate=0.2, max_iter=40, early_stopping=False, random_state=0
    )
    # On a loaded machine, OpenMP threads spend far longer at barriers than computing.
    with threadpool_limits(1, "openmp"):
        model.fit(build_features(training), np.log1p(training.duration_s))
        predicted_s = np.expm1(model.predict(build_features(real)))
    return float(np.abs(predicted_s - real.duration_s).mean())
