"""The histograms of the vacant driving and waiting between a vehicle's trips."""

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.trips import build_sort_keys
from ghostfleet_assets.prior.measurement.query import PER_EMPTY_LEG, Query
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.empty_leg_counts import EmptyLegCounter, classify_legs
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.privacy.training_set import TrainingSet

EMPTY_LEG_WEIGHTS = {names.EMPTY_TOTALS: 1.5, names.EMPTY_MOVING: 3.0, names.EMPTY_STANDS: 2.5}
"""By stored table name: its percentage of the histograms' mu squared."""


def build_empty_leg_queries(
    real: TrainingSet, features: NetworkFeatures, interval_s: float
) -> dict[str, Query]:
    """Build the queries of empty legs, each of which is attributed to the trip after it.

    A leg is the vacant fixes between two consecutive trips of one vehicle-day. Removing a trip
    removes two legs and may create one, from any fixes. Rows are nonnegative and clipped to norm 1,
    so the L2 change is at most sqrt(2**2 + 1), to which `PER_EMPTY_LEG` adds a term for late rides.
    `interval_s` must be public or a DP output.

    Fixes before a day's first trip or after its last are not read. They also belong to a trip of
    another day, whose removal would then change a third row, or a row of another spend.
    """
    trips, is_external = real.routed.trips, real.routed.external_ends
    order = np.argsort(build_sort_keys(trips.vehicle, trips.start_s), kind="stable")
    is_pair = (np.diff(trips.vehicle[order]) == 0) & (np.diff(real.day[order]) == 0)
    earlier, later = order[:-1][is_pair], order[1:][is_pair]
    classes = classify_legs(
        is_external[earlier, 1].astype(np.int64) + is_external[later, 0],
        trips.start_s[later] - trips.end_s[earlier],
    )
    trip_by_leg = csr_array(
        (np.ones(len(later)), (later, np.arange(len(later)))), (len(trips), len(later))
    )
    counter, fix_legs = EmptyLegCounter(features, interval_s), _find_fix_legs(real, earlier, later)
    return {
        table: Query(trip_by_leg @ matrix, counter.table_shapes[table], PER_EMPTY_LEG)
        for table, matrix in counter.build_contributions(real.vacant, fix_legs, classes).items()
    }


def _find_fix_legs(real: TrainingSet, earlier: Ints, later: Ints) -> Ints:
    """Return the pair of trips between whose starts each vacant fix lies, or -1."""
    trips, vacant = real.routed.trips, real.vacant
    trip_keys = build_sort_keys(trips.vehicle, trips.start_s)
    fix_keys = build_sort_keys(vacant.vehicle.repeat(vacant.sizes), vacant.time_s)
    legs = np.searchsorted(trip_keys[earlier], fix_keys) - 1
    # Index -1 reads the appended key, which no fix precedes.
    end_keys = np.append(trip_keys[later], np.iinfo(np.int64).min)
    return np.where(fix_keys < end_keys[legs], legs, -1)
