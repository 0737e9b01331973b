"""The statistics of vehicle-days. Real and synthetic trips are measured by the same code.

Every bin edge, knot and norm bound is part of the stored format of the noisy counts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.groups import expand_ranges
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.shifts import Shifts
from ghostfleet_assets.core.sparse import clip_rows
from ghostfleet_assets.core.synthetic_fleet import MAX_SHIFT_WAIT_S
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import Axes, digitize_values

WAIT_EDGES_S = np.concatenate([[30, 60], np.geomspace(100, 2**15, 17)])
COARSE_WAIT_EDGES_S = MAX_SHIFT_WAIT_S * 2.0 ** np.arange(-7, 2)
COARSE_WAIT_COUNT = len(COARSE_WAIT_EDGES_S) + 1
DEADHEAD_EDGES_M = np.geomspace(25, 25_600, 16)
DROPOFF_DISTANCE_EDGES_M = np.geomspace(250, 64_000, 17)
SIZE_KNOTS = np.array([0, 6, 12, 18, 24, 30, 36, 42, 48, 56, 66, 80, 100, 140, 200])
SIZE_CLASS_KNOTS = np.array([6, 18, 54])
EXTERNAL_KIND_COUNT = 3
"""A pair of trips has an external destination, an external origin, or both, between them."""

PAIR_SENSITIVITY = math.sqrt(5)
"""Removing a trip removes two consecutive pairs, perhaps from one cell, and adds one to another."""


@dataclass(frozen=True)
class VehicleDays:
    """Trips grouped by vehicle and local day. No statistic relates two groups.

    Attributes:
        trips: The trips, in UTC.
        external_ends: See `RoutedTrips.external_ends`.
        day: Each trip's local day.
        timezone: The zone of the local clock.
    """

    trips: Trips
    external_ends: Bools
    day: Ints
    timezone: str

    @cached_property
    def shifts(self) -> Shifts:
        """The vehicle-days."""
        return Shifts.from_trips(self.trips, self.day)

    @cached_property
    def _internal_shifts(self) -> Shifts:
        """The same vehicle-days without their external trips, so some may be empty."""
        return self.shifts.filter_trips(~self.external_ends.any(axis=1))

    @cached_property
    def _pair_shifts(self) -> Ints:
        return np.arange(len(self.shifts.sizes)).repeat(self.shifts.sizes - 1)

    @cached_property
    def _pair_kinds(self) -> Ints:
        """Per consecutive pair: 1 after an external destination, plus 2 before such an origin."""
        earlier, later = self.shifts.get_consecutive_pairs()
        kinds: Ints = self.external_ends[earlier, 1] + 2 * self.external_ends[later, 0]
        return kinds

    @cached_property
    def _pair_wait_bins(self) -> Ints:
        waits_s = self.shifts.compute_waits_s(self.trips)
        return digitize_values(waits_s, COARSE_WAIT_EDGES_S).bin_indices

    def build_pair_axes(self) -> tuple[Ints, Axes]:
        """Bin consecutive internal trips by wait and deadhead, and return each pair's later trip.

        External trips are skipped, as in counts of format 1, which have none.
        """
        shifts = self._internal_shifts
        deadheads_m = shifts.compute_deadhead_distances_m(self.trips)
        return shifts.get_consecutive_pairs()[1], {
            names.WAIT: digitize_values(shifts.compute_waits_s(self.trips), WAIT_EDGES_S),
            names.DEADHEAD: digitize_values(deadheads_m, DEADHEAD_EDGES_M),
        }

    def measure_sizes(self) -> csr_array:
        """Spread each vehicle-day over the two `SIZE_KNOTS` around its number of trips.

        One trip moves at most 1 / 6 from one knot to the next, where it could move a histogram's
        whole count.
        """
        return interpolate_sizes(self.shifts.sizes)

    def count_waits_by_size(self) -> csr_array:
        """Count each vehicle-day's waits h, and return the outer product c(n) h with its classes.

        The last column of h holds the waits beyond the map. One trip changes h by at most √5, and
        c(n) by at most √2 / ((n - 1) ln 3), while h keeps a norm below n - 1. So the product
        changes by at most √5 + √2 / ln 3.
        """
        columns = np.where(self._pair_kinds, COARSE_WAIT_COUNT, self._pair_wait_bins)
        classes = interpolate_size_classes(self.shifts.sizes)[self._pair_shifts].tocoo()
        pairs, column_count = classes.row, COARSE_WAIT_COUNT + 1
        return self._sum_entries(
            self._pair_shifts[pairs],
            classes.col * column_count + columns[pairs],
            classes.data,
            len(SIZE_CLASS_KNOTS) * column_count,
        )

    def count_external_waits(self) -> csr_array:
        """Count each vehicle-day's waits beyond the map, by kind. One trip changes them by √5."""
        pairs = np.flatnonzero(self._pair_kinds)
        return self._sum_entries(
            self._pair_shifts[pairs],
            (self._pair_kinds[pairs] - 1) * COARSE_WAIT_COUNT + self._pair_wait_bins[pairs],
            np.ones(len(pairs)),
            EXTERNAL_KIND_COUNT * COARSE_WAIT_COUNT,
        )

    def sum_vacant_hours(self) -> csr_array:
        """Sum the hours that each vehicle-day spends on duty between trips, by hour of the day.

        The waits are disjoint, so no cell changes by more than 1. Removing a trip removes two waits
        of at most 2 h, or replaces them by one that covers them: at most 4 h change. So the L2
        change is at most 2.
        """
        earlier, later = self.shifts.get_consecutive_pairs()
        # One UTC offset for the whole day keeps the waits disjoint when clocks change.
        noon_s = calendar.to_utc_s((self.day[later] + 0.5) * calendar.DAY_S, self.timezone)
        bounds_s = np.stack([self.trips.end_s[earlier], self.trips.start_s[later]])
        start_h, end_h = ((bounds_s - noon_s) / calendar.HOUR_S + 12).clip(0, 24)
        waits_s = bounds_s[1] - bounds_s[0]
        on_duty = np.flatnonzero((waits_s > 0) & (waits_s <= MAX_SHIFT_WAIT_S))
        rows, hours = expand_ranges(
            start_h[on_duty].astype(np.int64), np.ceil(end_h[on_duty]).astype(np.int64)
        )
        pairs = on_duty[rows]
        overlaps_h = np.minimum(end_h[pairs], hours + 1) - np.maximum(start_h[pairs], hours)
        return self._sum_entries(self._pair_shifts[pairs], hours, overlaps_h, 24)

    def count_dropoff_distances(self) -> csr_array:
        """Return n P(n): the distribution of distances between n internal drop-offs, times n.

        Half their mean square is the squared radius of gyration, which one trip could change
        without bound. Here, n P(n) = (n - 2) P(n - 1) + 2 Q, where Q is the distribution of the
        distances from one drop-off. So removing it changes the result by 2 Q - P(n - 1), whose norm
        is at most √5.
        """
        shifts = self._internal_shifts
        rows = np.flatnonzero(shifts.sizes > 1)
        offsets, indices = ragged.take_rows(shifts.offsets, rows)
        dropoff_xy = self.trips.destination_xy[shifts.order[indices]]
        counts = csr_array(_count_distances(offsets, dropoff_xy, DROPOFF_DISTANCE_EDGES_M)).tocoo()
        return self._sum_entries(rows[counts.row], counts.col, counts.data, counts.shape[1])

    def _sum_entries(self, shifts: Ints, cells: Ints, values: Floats, cell_count: int) -> csr_array:
        return csr_array((values, (shifts, cells)), (len(self.shifts.sizes), cell_count))


class VehicleDayTable(NamedTuple):
    """A table to which each vehicle-day contributes one vector.

    Attributes:
        shape: The table's shape.
        measure: Returns the vectors, shape `(vehicle_day_count, cell_count)`.
        trip_sensitivity: The largest L2 change of a vector when one trip is added or removed.
        l2_norm_bound: Vectors are divided by this, and clipped to norm 1. Clipping is a projection
            onto a convex set, so it increases no change.
    """

    shape: tuple[int, ...]
    measure: Callable[[VehicleDays], csr_array]
    trip_sensitivity: float
    l2_norm_bound: float

    def compute_contributions(self, days: VehicleDays) -> csr_array:
        """Return each vehicle-day's scaled and clipped vector."""
        return clip_rows(self.measure(days) / self.l2_norm_bound, 1)


VEHICLE_DAY_TABLES = {
    names.SHIFT_SIZE_KNOT: VehicleDayTable(
        (len(SIZE_KNOTS) - 1,),
        VehicleDays.measure_sizes,
        trip_sensitivity=math.sqrt(2) / np.diff(SIZE_KNOTS).min(),
        l2_norm_bound=1,
    ),
    names.SIZE_CLASS_BY_WAIT: VehicleDayTable(
        (len(SIZE_CLASS_KNOTS), COARSE_WAIT_COUNT + 1),
        VehicleDays.count_waits_by_size,
        trip_sensitivity=PAIR_SENSITIVITY + math.sqrt(2) / np.diff(np.log(SIZE_CLASS_KNOTS)).min(),
        l2_norm_bound=16,
    ),
    names.EXTERNAL_KIND_BY_WAIT: VehicleDayTable(
        (EXTERNAL_KIND_COUNT, COARSE_WAIT_COUNT),
        VehicleDays.count_external_waits,
        trip_sensitivity=PAIR_SENSITIVITY,
        l2_norm_bound=5,
    ),
    names.VACANT_HOUR: VehicleDayTable(
        (24,),
        VehicleDays.sum_vacant_hours,
        trip_sensitivity=math.sqrt(2 * MAX_SHIFT_WAIT_S / calendar.HOUR_S),
        l2_norm_bound=3,
    ),
    names.DROPOFF_DISTANCE: VehicleDayTable(
        (len(DROPOFF_DISTANCE_EDGES_M) + 1,),
        VehicleDays.count_dropoff_distances,
        trip_sensitivity=PAIR_SENSITIVITY,
        l2_norm_bound=12,
    ),
}


def interpolate_sizes(sizes: Ints) -> csr_array:
    """Return each size's weights on `SIZE_KNOTS` but the first, which stands for no vehicle-day."""
    return _interpolate_knots(sizes, SIZE_KNOTS)[:, 1:]


def interpolate_size_classes(sizes: Ints) -> csr_array:
    """Return each size's weights on `SIZE_CLASS_KNOTS`, which are linear in its logarithm."""
    return _interpolate_knots(np.log(sizes), np.log(SIZE_CLASS_KNOTS))


def _interpolate_knots(values: Floats | Ints, knots: Floats | Ints) -> csr_array:
    """Return linear interpolation weights, shape `(len(values), len(knots))`. Rows sum to 1."""
    positions = np.interp(values, knots, np.arange(len(knots)))
    lower = np.minimum(positions.astype(np.int64), len(knots) - 2)
    weights = np.column_stack([lower + 1 - positions, positions - lower])
    entries = weights.ravel(), (lower[:, None] + [0, 1]).ravel(), 2 * np.arange(len(values) + 1)
    return csr_array(entries, (len(values), len(knots)))


@kernel
def _count_distances(offsets: Ints, xy: Floats, bin_edges_m: Floats) -> Floats:
    """Return a histogram of all distances within each row of points, scaled to the row's size."""
    counts, squared_edges = np.zeros((len(offsets) - 1, len(bin_edges_m) + 1)), bin_edges_m**2
    for row in range(len(counts)):
        start, stop = offsets[row], offsets[row + 1]
        for first in range(start, stop):
            for second in range(start, first):
                squared = (xy[first, 0] - xy[second, 0]) ** 2 + (xy[first, 1] - xy[second, 1]) ** 2
                bin_index = 0
                for edge in range(len(squared_edges)):
                    bin_index += squared_edges[edge] <= squared
                counts[row, bin_index] += 2 / (stop - start - 1)
    return counts
