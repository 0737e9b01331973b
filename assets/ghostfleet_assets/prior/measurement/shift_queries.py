"""The histograms of vehicle-days, and of the waits between their trips.

No query relates the trips of two days, which may be in different spends.
"""

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.prior.measurement.query import (
    PER_CONSECUTIVE_PAIR,
    SHIFT_TOTAL,
    Query,
    build_query,
)
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import Axis
from ghostfleet_assets.prior.model.shift_statistics import (
    VEHICLE_DAY_TABLES,
    VehicleDays,
    VehicleDayTable,
)
from ghostfleet_assets.privacy.counts import SensitivityBound
from ghostfleet_assets.privacy.training_set import TrainingSet

SHIFT_WEIGHTS = {
    names.WAIT: 0.7,
    names.DEADHEAD: 0.5,
    names.WAIT_BY_DEADHEAD: 1.1,
    names.SHIFT_TOTAL: 0.3,
    names.SHIFT_SIZE_KNOT: 0.4,
    names.SIZE_CLASS_BY_WAIT: 1.9,
    names.EXTERNAL_KIND_BY_WAIT: 0.4,
    names.VACANT_HOUR: 0.6,
    names.DROPOFF_DISTANCE: 0.6,
}
"""By stored table name: its percentage of the histograms' mu squared."""

_ROUNDING_MARGIN = 1e-5
"""Each cell of a vector is truncated to a multiple of 2**-20, and no table has 100 cells."""


def build_shift_queries(real: TrainingSet) -> dict[str, Query]:
    """Attribute a pair of consecutive trips to the later one, and a vehicle-day to its first."""
    days = VehicleDays(real.routed.trips, real.routed.external_ends, real.day, real.timezone)
    (later_trips, axes), first_trips = days.build_pair_axes(), days.shifts.first_trips
    total_axes = {names.SHIFT_TOTAL: Axis(np.zeros_like(first_trips), 1)}
    return {
        **{
            name: build_query(real, name, axes, later_trips, PER_CONSECUTIVE_PAIR)
            for name in (names.WAIT, names.DEADHEAD, names.WAIT_BY_DEADHEAD)
        },
        names.SHIFT_TOTAL: build_query(
            real, names.SHIFT_TOTAL, total_axes, first_trips, SHIFT_TOTAL
        ),
        **{name: _build_day_query(days, table) for name, table in VEHICLE_DAY_TABLES.items()},
    }


def _build_day_query(days: VehicleDays, table: VehicleDayTable) -> Query:
    """Build `table`. One trip changes only the vector of its own vehicle-day."""
    vectors = table.compute_contributions(days).tocoo()
    entries = vectors.data, (days.shifts.first_trips[vectors.row], vectors.col)
    sensitivity = table.trip_sensitivity / table.l2_norm_bound + _ROUNDING_MARGIN
    return Query(
        csr_array(entries, (len(days.trips), vectors.shape[1])),
        table.shape,
        SensitivityBound(trip_sensitivity=sensitivity, once_per_shift=True),
    )
