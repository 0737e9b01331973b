"""Recognition of a ride by its positions."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.calendar import DAY_S
from ghostfleet_assets.core.position_hashes import CopyIndex, HashedWindows
from ghostfleet_assets.core.projection import to_lonlat, to_xy
from ghostfleet_assets.core.trips import Trips
from tests.factories import fleets

CRS = fleets.NETWORK.crs


def convert_positions(trips, convert):
    """Apply `convert` to the positions in degrees, as another export would."""
    return replace(trips, xy=to_xy(convert(to_lonlat(trips.xy, CRS)).astype(float), CRS))


def make_trips(trip_count=300, min_fix_count=3, **options):
    trips = fleets.make_fleet(0, trip_count=trip_count, **options).trips
    trips = trips.take(trips.sizes >= min_fix_count)
    assert len(trips) > trip_count / 5
    return convert_positions(trips, lambda lonlat: lonlat.round(6))


def trim_trips(trips, start_count, end_count):
    """Remove some fixes from the start and the end of every trip."""
    index = ragged.get_indices_in_row(trips.offsets)
    is_kept = (index >= start_count) & (index < trips.sizes.repeat(trips.sizes) - end_count)
    offsets = ragged.sizes_to_offsets(trips.sizes - start_count - end_count)
    return Trips(offsets, trips.vehicle, trips.time_s[is_kept], trips.xy[is_kept])


def hash_trips(trips, key=b"key"):
    return HashedWindows.from_trips(trips, np.arange(len(trips)), CRS, key)


def list_copies(indexed_batches, stored):
    return np.column_stack(CopyIndex(indexed_batches).find_copies(stored)).tolist()


def assert_are_copies(first, second):
    """Assert that each trip matches its counterpart and no other, whichever side is stored."""
    expected = [[index, index] for index in range(len(first))]
    for indexed, stored in ((first, second), (second, first)):
        assert list_copies([hash_trips(indexed)], hash_trips(stored).stored) == expected


def test_copies_match_when_dates_and_vehicles_differ():
    trips = make_trips()
    time_s = trips.time_s + 30 * DAY_S + 1234.567
    assert_are_copies(trips, replace(trips, time_s=time_s, vehicle=trips.vehicle + 1000))


@pytest.mark.parametrize(
    "convert",
    [
        lambda lonlat: lonlat.round(5),
        lambda lonlat: lonlat.round(4),
        lambda lonlat: lonlat.astype(np.float32),
    ],
    ids=["5_decimals", "4_decimals", "float32"],
)
class TestLowerPrecision:
    def test_whole_copies_match(self, convert):
        trips = make_trips()
        assert_are_copies(trips, convert_positions(trips, convert))

    def test_partial_copies_match(self, convert):
        trips = make_trips(min_fix_count=12)
        assert_are_copies(trips, trim_trips(convert_positions(trips, convert), 2, 1))


@pytest.mark.parametrize(("start_count", "end_count"), [(1, 0), (0, 1), (2, 3)])
def test_copies_match_when_one_is_part_of_the_other(start_count, end_count):
    trips = make_trips(min_fix_count=8)
    assert_are_copies(trips, trim_trips(trips, start_count, end_count))


@pytest.mark.parametrize("start_count", [0, 7, 33])
def test_copies_match_at_1_hz_when_part_starts_at_any_fix(start_count):
    trips = make_trips(40, min_fix_count=200, interval_s=1)
    assert_are_copies(trips, trim_trips(trips, start_count, 20))


def test_stored_windows_are_thinned_to_one_in_10_s():
    trips = make_trips(40, min_fix_count=200, interval_s=1)
    assert (hash_trips(trips).stored.window_counts <= trips.duration_s / 10).all()


@pytest.mark.parametrize(("trip_count", "interval_s"), [(4000, 40), (1000, 5)])
def test_distinct_rides_do_not_collide(trip_count, interval_s):
    trips = make_trips(trip_count, interval_s=interval_s)
    assert_are_copies(trips, trips)


def test_rides_do_not_match_when_they_share_only_one_window():
    trips = make_trips(min_fix_count=8)
    is_shared = ragged.get_indices_in_row(trips.offsets)[:, None] < 3
    others = replace(trips, xy=np.where(is_shared, trips.xy, trips.xy + 60))
    assert list_copies([hash_trips(others)], hash_trips(trips).stored) == []


def test_copies_do_not_match_when_keys_differ():
    trips = make_trips()
    assert list_copies([hash_trips(trips, b"other key")], hash_trips(trips).stored) == []


def test_copy_index_numbers_rides_through_batches_and_stored_selection():
    trips = make_trips()
    batches = [hash_trips(trips.take(rows)) for rows in np.split(np.arange(len(trips)), [100])]
    stored = hash_trips(trips).stored.take(np.array([250, 3]))
    assert list_copies(batches, stored) == [[3, 1], [250, 0]]


def test_any_trip_of_a_ride_identifies_the_ride():
    trips = make_trips().take(np.arange(4))
    rides = HashedWindows.from_trips(trips, np.array([1, 0, 1, 0]), CRS, b"key")
    assert list_copies([hash_trips(trips)], rides.stored) == [[0, 1], [1, 0], [2, 1], [3, 0]]


def test_hashes_equal_those_in_existing_ledgers():
    """If this fails, rides that existing ledgers have charged would be charged again."""
    lonlat = np.array(
        [
            (-122.419416, 37.774929),
            (-122.417312, 37.776633),
            (-122.414951, 37.778481),  # The longitude is near a cell boundary.
            (-122.412277, 37.780617),
        ]
    )
    trips = Trips(np.array([0, 4]), np.zeros(1, int), 30.0 * np.arange(4), to_xy(lonlat, CRS))
    stored = hash_trips(trips).stored
    assert (stored.window_counts.tolist(), stored.hash_counts.tolist()) == ([2], [5])
    assert stored.decimal_counts.tolist() == [6]
    assert stored.hashes.tolist() == [
        0x68878E50F4B81936,
        0x66A3A62836F21936,
        0xBDC9FA83D2400ED2,
        0x5CC0AFF8CA760ED2,
        0xB5E3C8B0428B35CE,
    ]
