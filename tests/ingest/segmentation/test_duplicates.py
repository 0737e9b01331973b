"""Detection of rides that overlapping exports hold twice."""

import numpy as np
import pytest

from ghostfleet_assets.ingest.segmentation.duplicates import (
    find_duplicate_trips,
    mask_runs_beside_duplicates,
)
from tests.factories import fleets
from tests.factories.drives import make_fix_rows
from tests.factories.geometry import make_trips


def make_ride(north_m=0, start_s=0):
    return make_fix_rows([(200 * index, north_m) for index in range(10)], start_s=start_s)


def find_duplicates(rows, vehicles, rides=None):
    """Return the indices of the duplicate trips, and the pairs of vehicle aliases."""
    ride_numbers = np.arange(len(rows)) if rides is None else np.array(rides)
    is_duplicate, vehicle_pairs = find_duplicate_trips(
        make_trips(rows, vehicles), ride_numbers, fleets.NETWORK.crs
    )
    return np.flatnonzero(is_duplicate).tolist(), vehicle_pairs.tolist()


def test_find_duplicates_keeps_first_of_equal_copies_and_pairs_their_vehicles():
    rows = [make_ride(), make_ride(north_m=500), make_ride(), make_ride()]
    assert find_duplicates(rows, [0, 1, 2, 3]) == ([2, 3], [[0, 2], [0, 3], [2, 3]])


def test_vacant_runs_are_masked_only_beside_copies_under_another_id():
    # Vehicle 0 has a nested copy of its first ride, and vehicle 1's second ride is a copy.
    starts_s, vehicles = [0, 5, 2000, 0, 2000, 4000, 6000], [0, 0, 0, 1, 1, 1, 1]
    trips = make_trips([make_ride(start_s=start_s) for start_s in starts_s], vehicles)
    is_duplicate = np.isin(np.arange(7), [1, 4])
    run_starts_s = [1000, 3000, 1000, 3000, 5000, 1000]
    runs = make_trips([make_ride(start_s=start_s) for start_s in run_starts_s], [0, 0, 1, 1, 1, 2])
    assert np.flatnonzero(mask_runs_beside_duplicates(runs, trips, is_duplicate)).tolist() == [2, 3]


def test_find_duplicates_keeps_longest_copy():
    assert find_duplicates([make_ride()[3:], make_ride()], [0, 1]) == ([0], [[0, 1]])


def test_find_duplicates_reports_no_alias_when_only_trip_ids_differ():
    assert find_duplicates([make_ride(), make_ride()], [0, 0]) == ([1], [])


def test_find_duplicates_drops_every_trip_of_duplicate_ride():
    first_trip, second_trip = make_ride(), make_ride(north_m=500, start_s=1000)
    rows = [first_trip, second_trip, first_trip, second_trip]
    assert find_duplicates(rows, [0, 0, 1, 1], rides=[4, 4, 9, 9]) == ([2, 3], [[0, 1]])


@pytest.mark.parametrize("other", [make_ride(north_m=30), make_ride(start_s=3600)])
def test_find_duplicates_keeps_ride_when_only_its_times_or_only_its_positions_are_equal(other):
    assert find_duplicates([make_ride(), other], [0, 1]) == ([], [])


def test_find_duplicates_keeps_rides_at_different_times_when_other_vehicle_passes_both():
    rows = [make_ride(north_m, start_s) for north_m in (10, 40) for start_s in (0, 3600)]
    assert find_duplicates(rows, [0, 0, 1, 1]) == ([], [])


def test_find_duplicates_keeps_all_rides_of_simulated_fleet():
    trips = fleets.make_fleet(0).trips
    is_duplicate, vehicle_pairs = find_duplicate_trips(
        trips, np.arange(len(trips)), fleets.NETWORK.crs
    )
    assert not is_duplicate.any()
    assert len(vehicle_pairs) == 0
