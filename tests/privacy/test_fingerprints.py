"""Recognition of a charged ride by its vehicle and time interval."""

import numpy as np
import pytest

from ghostfleet_assets.privacy.fingerprints import RideIntervals, hash_vehicle_ids

MAX_GAP_S = 300


def make_intervals(start_s, end_s, open_ends=(False, False), mark=1):
    fields = (np.uint64(7), mark, float(start_s), float(end_s), open_ends)
    return RideIntervals(*(np.array([value]) for value in fields))


@pytest.mark.parametrize(
    ("ride", "expected"),
    [
        (make_intervals(500, 1500), True),
        (make_intervals(500, 1500, mark=2), False),
        (make_intervals(500, 1000, mark=2), True),
        (make_intervals(1060, 1500, (True, False)), True),
        (make_intervals(1060, 1500, (False, True)), False),
        (make_intervals(1060, 1500, (True, False), mark=2), False),
        (make_intervals(1001 + MAX_GAP_S, 1500, (True, False)), False),
        (make_intervals(-500, -60, (True, True)), False),
    ],
    ids=[
        "concurrent",
        "concurrent_with_other_trip_id",
        "same_end_with_other_trip_id",
        "continuation",
        "closed_start",
        "other_trip_id",
        "long_gap",
        "earlier",
    ],
)
def test_intervals_overlap_when_concurrent_or_one_continues_the_other(ride, expected):
    charged = make_intervals(0, 1000, (False, True))
    assert ride.mask_overlaps(charged, MAX_GAP_S).tolist() == [expected]
    assert charged.mask_overlaps(ride, MAX_GAP_S).tolist() == [expected]


@pytest.mark.parametrize(
    ("ride", "expected"),
    [
        (make_intervals(400, 600), True),
        (make_intervals(400, 600, (False, True)), False),
        (make_intervals(200, 600), False),
    ],
    ids=["closed", "open_end", "starts_before"],
)
def test_ride_is_within_a_gap_only_if_it_is_enclosed_by_vacant_fixes(ride, expected):
    assert ride.mask_within_gaps(make_intervals(300, 700)).tolist() == [expected]


def test_concurrent_pairs_share_a_vehicle_and_more_than_half_of_the_shorter_ride():
    periods = [(0, 1000), (900, 1500), (30, 970), (1400, 1460), (0, 1000)]
    rides = RideIntervals.concatenate([make_intervals(*period) for period in periods])
    rides.vehicle_hash[-1] = 8
    no_gaps = rides.take(np.zeros(5, bool))
    assert sorted(rides.find_concurrent_pairs(no_gaps).T.tolist()) == [[0, 2], [1, 3]]


def test_ride_in_the_gap_of_a_reused_trip_id_is_concurrent_only_with_its_own_copy():
    periods = [(0, 5000), (2000, 2600), (2030, 2570)]
    rides = RideIntervals.concatenate(
        [make_intervals(*period, mark=mark) for mark, period in enumerate(periods)]
    )
    gaps = make_intervals(600, 4400, mark=0)
    assert rides.find_concurrent_pairs(gaps).T.tolist() == [[1, 2]]


def test_vehicle_hash_depends_on_id_and_key():
    first, second, repeated = hash_vehicle_ids(["7", "007", "7"], b"key")
    assert first == repeated != second
    assert hash_vehicle_ids(["7"], b"other key")[0] != first
