"""The histogram axes. Real and simulated trips are binned by the same code.

Every bin edge is a constant, or is derived from the map and from noisy counts. The edges are part
of the stored format: changing one invalidates existing noisy counts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.network_features import NetworkFeatures

WEEK_HOURS = 7 * 24
TIME_SLOT_COUNT = 2 * 24
"""The size of the `TIME_SLOT` axis."""
_WEEKDAY_PERIODS = np.repeat([0, 1, 2, 3, 4, 0], [6, 4, 5, 4, 3, 2])
_WEEKEND_PERIODS = np.repeat([0, 5, 4, 0], [8, 11, 3, 2])
TRAVEL_PERIODS = np.concatenate([_WEEKDAY_PERIODS] * 5 + [_WEEKEND_PERIODS] * 2)
"""By hour of the week: night, morning peak, midday, afternoon peak, evening or weekend daytime."""
PERIOD_COUNT = 6
ZONES_PER_DISTRICT = 4
ENDPOINTS = ORIGIN, DESTINATION = 0, 1

DISPLACEMENT_EDGES_M = np.concatenate([[50, 120, 200], np.geomspace(300, 60_000, 44)])
COARSE_DISPLACEMENT_EDGES_M = np.geomspace(150, 38_400, 9)
TRACK_CIRCUITY_EDGES = 1 + np.geomspace(0.01, 10, 16)
TRACK_LENGTH_EDGES_M = np.geomspace(250, 80_000, 56)
TRAVEL_TIME_INDEX_EDGES = np.geomspace(0.5, 16, 31)
DURATION_RATIO_BOUNDS = np.geomspace(0.2, 5, 33)
"""Bin edges, including the two outer ones."""
DURATION_EDGES_S = np.concatenate([np.arange(1.5, 20), np.geomspace(20.5, 120, 18)]) * 60
INTERVAL_RATIO_EDGES = np.exp(0.01 * np.sinh(np.linspace(-5, 5, 26)))
"""Finest near 1, where the trips of a regular feed are."""


@dataclass(frozen=True)
class BinningScheme:
    """The data-dependent bins, derived from the first spend's first round of noisy counts.

    Later spends reuse them, so that their counts can be summed.

    Attributes:
        half_edge_zones: Shape `(half_edge_count,)`. Zone z is in district
            `z // ZONES_PER_DISTRICT`.
        median_duration_ratio: The threshold of the `IS_SLOW` axis.
    """

    half_edge_zones: Annotated[Ints, StoredKey("zone_of_spot")]
    median_duration_ratio: Annotated[float, StoredKey("median_lateness")]

    def is_slow(self, displacement_bins: Ints, duration_s: Floats) -> Bools:
        """Return whether each trip's duration ratio is above the median."""
        return compute_duration_ratio(displacement_bins, duration_s) > self.median_duration_ratio


class Axis(NamedTuple):
    """Each trip's bin index on one axis, and the axis's number of bins."""

    bin_indices: Ints
    size: int


Axes = Mapping[str, Axis]


def digitize_values(values: Floats | Ints, bin_edges: Floats | Ints) -> Axis:
    """Bin `values` by the inner `bin_edges`. The first and last bins are unbounded."""
    return Axis(np.searchsorted(bin_edges, values, "right"), len(bin_edges) + 1)


def take_axes(axes: Axes, rows: Ints | Bools) -> Axes:
    """Return the bins of the trips that the indices or the mask `rows` select."""
    return {name: Axis(axis.bin_indices[rows], axis.size) for name, axis in axes.items()}


def get_table_shape(table: str, axes: Axes) -> tuple[int, ...]:
    """Return the number of bins on each axis of `table`."""
    return tuple(axes[name].size for name in names.split_axes(table))


def get_cell_indices(table: str, axes: Axes) -> Ints:
    """Return each trip's cell index in the flattened `table`."""
    first_axis, *other_axes = (axes[name] for name in names.split_axes(table))
    cells = first_axis.bin_indices
    for axis in other_axes:
        cells = cells * axis.size + axis.bin_indices
    return cells


def get_week_hour(local_s: Floats) -> Ints:
    """Return the hour of the week, from 0 on Monday at midnight, of each local time."""
    hours = (local_s // calendar.HOUR_S).astype(np.int64)
    return calendar.get_weekday(hours // 24) * 24 + hours % 24


def build_time_axes(week_hour: Ints) -> Axes:
    """Bin trips by departure time."""
    hour, is_weekend = week_hour % 24, week_hour // 24 >= 5
    return {
        names.WEEK_HOUR: Axis(week_hour, WEEK_HOURS),
        names.HOUR: Axis(hour, 24),
        names.TIME_SLOT: Axis(is_weekend * 24 + hour, TIME_SLOT_COUNT),
        names.TIME_PERIOD: Axis(is_weekend * 8 + hour // 3, 16),
        names.DAYPART: digitize_values((hour + 2) % 24, np.array([9, 12, 17])),
    }


def build_location_axes(features: NetworkFeatures, half_edge_zones: Ints, endpoints: Ints) -> Axes:
    """Bin trips by zone, district and displacement. `endpoints` is `(trip_count, 2)` half-edges."""
    axes = build_displacement_axes(features, endpoints)
    max_zone = int(half_edge_zones.max())
    for endpoint, zones in enumerate(half_edge_zones[endpoints.T]):
        axes[names.ZONE_AXES[endpoint]] = Axis(zones, max_zone + 1)
        axes[names.DISTRICT_AXES[endpoint]] = Axis(
            zones // ZONES_PER_DISTRICT, max_zone // ZONES_PER_DISTRICT + 1
        )
    return axes


def build_displacement_axes(features: NetworkFeatures, endpoints: Ints) -> dict[str, Axis]:
    """Bin trips by the straight-line distance between their endpoint half-edges."""
    displacement_m = _compute_displacement_m(features, endpoints)
    return {
        names.DISPLACEMENT: digitize_values(displacement_m, DISPLACEMENT_EDGES_M),
        names.COARSE_DISPLACEMENT: digitize_values(displacement_m, COARSE_DISPLACEMENT_EDGES_M),
    }


def build_route_axes(features: NetworkFeatures, endpoints: Ints, distance_m: Floats) -> Axes:
    """Bin trips by circuity, given the `distance_m` along their routes."""
    circuity = distance_m / np.maximum(_compute_displacement_m(features, endpoints), 50)
    return {names.CIRCUITY: digitize_values(circuity, np.array([1.2, 1.5, 1.9, 3, 8]))}


def _compute_displacement_m(features: NetworkFeatures, endpoints: Ints) -> Floats:
    xy = features.half_edge_xy
    return compute_norms(xy[endpoints[:, DESTINATION]] - xy[endpoints[:, ORIGIN]])


def compute_duration_ratio(displacement_bins: Ints, duration_s: Floats) -> Floats:
    """Divide each duration by a reference duration that depends on the displacement bin alone."""
    reference_s: Floats = (np.append(0, DISPLACEMENT_EDGES_M)[displacement_bins] + 300) ** 0.8
    return duration_s / reference_s


def build_travel_time_axes(free_flow_s: Floats, duration_s: Floats, interval_ratio: Floats) -> Axes:
    """Bin trips by duration and sampling interval. The arguments broadcast against each other."""
    travel_time_index = duration_s / np.maximum(free_flow_s, 1)
    return {
        names.FREE_FLOW_TIME: digitize_values(free_flow_s, np.geomspace(30, 1920, 9)),
        names.TRAVEL_TIME_INDEX: digitize_values(travel_time_index, TRAVEL_TIME_INDEX_EDGES),
        names.DURATION: digitize_values(duration_s, DURATION_EDGES_S),
        names.COARSE_DURATION: digitize_values(duration_s, np.array([210, 450, 990])),
        names.INTERVAL_RATIO: digitize_values(interval_ratio, INTERVAL_RATIO_EDGES),
    }


def build_track_axes(trips: Trips) -> Axes:
    """Bin trips by the statistics that require their fixes."""
    length_m, step_counts, ends_step = trips.length_m, trips.sizes - 1, trips.step_s > 0
    speed_mps = trips.step_m / np.maximum(trips.step_s, 1e-3)
    mean_mps = np.maximum(length_m / trips.duration_s, 1e-3)
    peak_to_mean = np.maximum.reduceat(speed_mps, trips.offsets[:-1]) / mean_mps
    stationary_fraction = ragged.sum_rows(trips.offsets, (speed_mps < 1) & ends_step) / step_counts
    deviation_mps = (speed_mps - mean_mps.repeat(trips.sizes)) * ends_step
    variation = np.sqrt(ragged.sum_rows(trips.offsets, deviation_mps**2) / step_counts) / mean_mps
    circuity = length_m / np.maximum(trips.displacement_m, 1)
    return {
        names.TRACK_LENGTH: digitize_values(length_m, TRACK_LENGTH_EDGES_M),
        names.COARSE_TRACK_LENGTH: digitize_values(length_m, TRACK_LENGTH_EDGES_M[4::6]),
        names.TRACK_DISPLACEMENT: digitize_values(
            trips.displacement_m, COARSE_DISPLACEMENT_EDGES_M
        ),
        names.TRACK_CIRCUITY: digitize_values(circuity, TRACK_CIRCUITY_EDGES),
        names.MEAN_SPEED: digitize_values(mean_mps, np.geomspace(2, 20, 11)),
        names.PEAK_TO_MEAN_SPEED: digitize_values(peak_to_mean, 1 + np.geomspace(0.1, 3, 12)),
        names.SPEED_VARIATION: digitize_values(variation, np.geomspace(0.2, 1.4, 9)),
        names.STATIONARY_FRACTION: digitize_values(
            stationary_fraction, np.array([0.001, 0.1, 0.17, 0.26, 0.4, 0.6])
        ),
    }
