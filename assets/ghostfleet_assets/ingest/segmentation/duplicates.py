"""Finds rides that overlapping exports hold twice, under different vehicle or trip ids.

Only copies with the same times are found here. Spend planning finds those with other times.
"""

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.core.groups import expand_ranges, label_components, mask_group_maxima
from ghostfleet_assets.core.position_hashes import CopyIndex, HashedWindows
from ghostfleet_assets.core.trips import Trips, build_sort_keys

_CANDIDATE_CELL_M = 50


def find_duplicate_trips(trips: Trips, rides: Ints, crs: str) -> tuple[Bools, Ints]:
    """Find all but the longest of each set of copies.

    Args:
        trips: One day's trips, sorted by vehicle. Of equal copies the first is kept.
        rides: Per trip, a number that the trips of one ride share.
        crs: The projection of `trips`.

    Returns:
        A mask of the duplicate trips, and the pairs of different vehicles that have a ride in
        common, shape `(n, 2)`.
    """
    is_duplicate = np.zeros(len(trips), dtype=bool)
    candidates = np.flatnonzero(np.isin(rides, rides[_find_colocated_trips(trips)]))
    _, first_trips, ride = np.unique(rides[candidates], return_index=True, return_inverse=True)
    trips = trips.take(candidates)
    windows = HashedWindows.from_trips(trips, ride, crs, key=b"")
    first, second = CopyIndex([windows]).find_copies(windows.stored)
    # Otherwise a third vehicle, by making two rides candidates, could cause one to be dropped.
    start_s, end_s = trips.start_s[first_trips], np.zeros(len(first_trips))
    np.maximum.at(end_s, ride, trips.end_s)
    is_concurrent = (start_s[first] <= end_s[second]) & (start_s[second] <= end_s[first])
    first, second = first[is_concurrent], second[is_concurrent]
    components = label_components(len(first_trips), first, second)
    is_duplicate[candidates] = ~mask_group_maxima(components, np.bincount(ride, trips.sizes))[ride]
    vehicle_pairs = trips.vehicle[first_trips][np.column_stack([first, second])]
    vehicle_pairs = np.sort(vehicle_pairs[vehicle_pairs[:, 0] != vehicle_pairs[:, 1]], axis=1)
    return is_duplicate, np.unique(vehicle_pairs, axis=0)


def count_nested_trips(trips: Trips, is_duplicate: Bools) -> int:
    """Count the duplicates that overlap a kept trip of their own vehicle without equaling it."""
    kept_trips, duplicates = trips.take(~is_duplicate), trips.take(is_duplicate)
    duplicate_indices, kept_indices = expand_ranges(
        np.searchsorted(kept_trips.vehicle, duplicates.vehicle, "left"),
        np.searchsorted(kept_trips.vehicle, duplicates.vehicle, "right"),
    )
    start_s, end_s = duplicates.start_s[duplicate_indices], duplicates.end_s[duplicate_indices]
    overlaps = (start_s < kept_trips.end_s[kept_indices]) & (
        kept_trips.start_s[kept_indices] < end_s
    )
    is_equal = (start_s == kept_trips.start_s[kept_indices]) & (
        end_s == kept_trips.end_s[kept_indices]
    )
    return len(np.setdiff1d(duplicate_indices[overlaps], duplicate_indices[is_equal]))


def _find_colocated_trips(trips: Trips) -> Ints:
    """Return the trips with a fix in the same second and grid cell as another trip's.

    This is much faster than hashing every window.
    """
    column, row = (trips.xy // _CANDIDATE_CELL_M).astype(np.int64).T % 2**15
    keys = (trips.time_s.astype(np.int64) << 30) | (column << 15) | row
    order = np.argsort(keys)
    trip = ragged.get_row_ids(trips.offsets)[order]
    ties = np.flatnonzero((np.diff(keys[order]) == 0) & (np.diff(trip) != 0))
    return np.union1d(trip[ties], trip[ties + 1])


def mask_runs_beside_duplicates(vacant: Trips, trips: Trips, is_duplicate: Bools) -> Bools:
    """Mask the vacant runs whose vehicle's previous or next trip is a copy under another id.

    They reveal the ends of that ride, which would then affect the empty legs of two vehicles.
    """
    trip_keys = build_sort_keys(trips.vehicle, trips.start_s)
    run_keys = build_sort_keys(vacant.vehicle, vacant.start_s)
    order = np.argsort(trip_keys)
    # A copy that overlaps a kept trip of its own vehicle lies in no leg.
    starts_s, ends_s, vehicles = trips.start_s[order], trips.end_s[order], trips.vehicle[order]
    overlaps_next = (starts_s[1:] <= ends_s[:-1]) & (np.diff(vehicles) == 0)
    is_copy = (
        is_duplicate[order] & ~np.append(overlaps_next, False) & ~np.append(False, overlaps_next)
    )
    copy_vehicles = np.append(np.where(is_copy, vehicles, -1), -1)
    next_trips = np.searchsorted(trip_keys[order], run_keys)
    is_beside: Bools = (copy_vehicles[[next_trips - 1, next_trips]] == vacant.vehicle).any(axis=0)
    return is_beside
