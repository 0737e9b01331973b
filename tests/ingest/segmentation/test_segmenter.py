"""The trip segmenter, on one vehicle's fixes: `(seconds from noon, meters east, ride mark)`."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ghostfleet_assets.core.calendar import DAY_S
from ghostfleet_assets.core.fleet import Rides
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.core.trip_limits import is_within_limits
from ghostfleet_assets.ingest.segmentation.bounding_box import BoundingBox
from ghostfleet_assets.ingest.segmentation.segmenter import Tracks, TripSegmenter
from ghostfleet_assets.ingest.segmentation.span import Span
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories.geometry import CORNER_XY, make_grid_network, make_trips

BOX = BoundingBox.from_network(make_grid_network(side=30, block_m=300))
LIMITS = TripSettings()
FIRST_DAY = 20_000
SPAN = Span(FIRST_DAY, FIRST_DAY + 1, False, FIRST_DAY * DAY_S, (FIRST_DAY + 2) * DAY_S)
MIDNIGHT_S = DAY_S // 2
"""The end of the first day, in seconds from its noon."""
NOON_S = FIRST_DAY * DAY_S + MIDNIGHT_S
OUTLIER_M = 90_000


class Segmentation(NamedTuple):
    trip_times_s: list[list[float]]
    rides: Rides
    dropped: Counter[str]


def make_tracks(fixes):
    time_s, east_m, mark = np.array(fixes, dtype=float).reshape(-1, 3).T
    lonlat = to_lonlat(CORNER_XY + np.column_stack([east_m, 0 * east_m]), BOX.crs)
    return Tracks(np.zeros(len(mark), int), NOON_S + time_s, lonlat, mark.astype(int))


def split_times_s(trips):
    return [times.tolist() for times in np.split(trips.time_s - NOON_S, trips.offsets[1:])[:-1]]


def segment_vacant_fixes(fixes, mode="occupancy"):
    segmenter = TripSegmenter(LIMITS, BOX, SPAN, "UTC", mode)
    return split_times_s(segmenter.segment_vacant_runs(make_tracks(fixes)))


def segment_fixes(fixes, mode="occupancy"):
    """Segment `fixes`, and assert that each is in a valid trip or counted as dropped."""
    tracks, segmenter = make_tracks(fixes), TripSegmenter(LIMITS, BOX, SPAN, "UTC", mode)
    trips, rides = segmenter.segment_tracks(tracks)
    dropped = sum(segmenter.dropped.values(), Counter(vacant=sum(tracks.ride == 0)))
    assert len(trips.time_s) + dropped.total() == len(fixes)
    assert is_within_limits(trips, LIMITS).all()
    return Segmentation(split_times_s(trips), rides, +dropped)


def make_ride(start_s, fix_count=5, start_m=0, step_s=60, step_m=300):
    return [(start_s + step_s * index, start_m + step_m * index, 1) for index in range(fix_count)]


def mark_vacant(fixes, *indices):
    return [(*fix[:2], 0) if index in indices else fix for index, fix in enumerate(fixes)]


def get_times_s(fixes):
    return [fix[0] for fix in fixes]


@pytest.mark.parametrize("index", range(5))
def test_segmenter_drops_outlier_at_any_index_and_keeps_ride(index):
    ride = make_ride(0)
    ride[index] = (ride[index][0], OUTLIER_M, 1)
    result = segment_fixes(ride)
    assert result.trip_times_s == [get_times_s(ride[:index] + ride[index + 1 :])]
    assert result.dropped == {"wild_fix": 1}


def test_segmenter_drops_outlier_when_only_one_neighbor_can_reach_it():
    ride = [(0, 0, 1), (60, 300, 1), (120, 2900, 1), (130, 600, 1), (250, 900, 1)]
    assert segment_fixes(ride).trip_times_s == [[0, 60, 130, 250]]


def test_segmenter_keeps_both_sides_of_consecutive_outliers():
    ride = [(step, OUTLIER_M if 50 <= step < 80 else 10 * step, 1) for step in range(130)]
    assert segment_fixes(ride).trip_times_s == [[*range(50), *range(80, 130)]]


def test_segmenter_keeps_whole_ride_when_it_leaves_the_map():
    for start_m in (6000, 60_000):
        ride = make_ride(0, fix_count=12, start_m=start_m)
        assert segment_fixes(ride).trip_times_s == [get_times_s(ride)]


def test_segmenter_drops_ride_that_is_implausibly_far_from_the_map():
    assert segment_fixes(make_ride(0, start_m=600_000)).dropped == {"far_from_the_map": 5}


def test_segmenter_gives_trips_of_one_ride_the_same_number():
    first, second, other = make_ride(0), make_ride(900, start_m=2000), make_ride(1500)
    result = segment_fixes([*first, *second, (1400, 0, 0), *other])
    assert result.trip_times_s == list(map(get_times_s, (first, second, other)))
    numbers = result.rides.number
    assert numbers[0] == numbers[1] != numbers[2]
    assert (result.rides.start_s - NOON_S).tolist() == [0, 0, 1500]
    assert (result.rides.end_s - NOON_S).tolist() == [1140, 1140, 1740]


def test_segmenter_separates_rides_when_gap_exceeds_longest_ride():
    assert len(set(segment_fixes(make_ride(0) + make_ride(9000)).rides.number)) == 2


def test_segmenter_assigns_ride_to_day_on_which_it_starts():
    overnight, resumed = make_ride(MIDNIGHT_S - 100), make_ride(MIDNIGHT_S + 800, start_m=2000)
    result = segment_fixes(overnight + resumed)
    assert result.trip_times_s == [get_times_s(overnight)]
    assert result.dropped == {"resumed_next_day": 5}
    assert segment_fixes(make_ride(-MIDNIGHT_S - 100)).dropped == {"outside_the_days": 5}


def test_segmenter_does_not_move_ride_to_next_day_when_first_fix_is_outlier():
    result = segment_fixes([(MIDNIGHT_S - 10, OUTLIER_M, 1), *make_ride(MIDNIGHT_S + 50)])
    assert (result.trip_times_s, result.dropped) == ([], {"wild_fix": 1, "resumed_next_day": 5})


@pytest.mark.parametrize(("step_s", "step_m"), [(60, 600), (15, 60)])
@pytest.mark.parametrize("repeat_count", [1, 2])
def test_segmenter_keeps_ride_whole_when_occupancy_drops_for_one_fix_at_speed(
    step_s, step_m, repeat_count
):
    ride = make_ride(0, fix_count=13, step_s=step_s, step_m=step_m)
    result = segment_fixes([fix for fix in mark_vacant(ride, 6) for _ in range(repeat_count)])
    assert result.trip_times_s == [get_times_s(ride[:6] + ride[7:])]


@pytest.mark.parametrize(
    "fixes",
    [
        mark_vacant(make_ride(0, fix_count=11, step_m=300), 5),
        mark_vacant(make_ride(0, fix_count=12, step_m=600), 5, 6),
        [*make_ride(0, step_m=600), (300, 2400, 0), *make_ride(360, start_m=3000, step_m=600)],
        [*make_ride(0, step_m=600), (300, 3000, 0), *make_ride(360, start_m=3000, step_m=600)],
    ],
    ids=["slow", "two_vacant_fixes", "stop_before", "stop_after"],
)
def test_segmenter_separates_rides_when_passengers_could_have_changed(fixes):
    assert len(set(segment_fixes(fixes).rides.number)) == 2


@pytest.mark.parametrize(
    ("fixes", "expected"),
    [
        (make_ride(0), [True, True]),
        ([(-60, 0, 0), *make_ride(0)], [False, True]),
        ([*make_ride(0), (300, 1200, 0)], [True, False]),
        ([(-60, 0, 0), *make_ride(0), (300, 1200, 0)], [False, False]),
        ([(-9000, 0, 0), *make_ride(0), (9000, 1200, 0)], [True, True]),
    ],
)
def test_ride_end_is_open_unless_vacant_fix_is_adjacent(fixes, expected):
    assert segment_fixes(fixes).rides.open_ends.tolist() == [expected]


@pytest.mark.parametrize(("mode", "is_open"), [("trip", True), ("stops", False)])
def test_ride_ends_depend_only_on_mode_when_feed_has_no_occupancy(mode, is_open):
    assert segment_fixes(make_ride(0), mode).rides.open_ends.tolist() == [[is_open, is_open]]


def test_segmenter_splits_at_stay_point_or_gap_but_not_short_stop_without_ride_marks():
    east_m = [0, 300, 600, 605, 900, 1200, 1210, 1195, 1205, 1200, 1500, 1800]
    fixes = [(60 * step, east, 1) for step, east in enumerate(east_m)] + make_ride(1500)
    result = segment_fixes(fixes, "stops")
    assert result.trip_times_s == list(map(get_times_s, (fixes[:6], fixes[9:12], fixes[12:])))
    assert len(set(result.rides.number)) == 3
    assert result.dropped == {"stopped": 3}


def test_segmenter_splits_at_midnight_without_ride_marks():
    fixes = make_ride(MIDNIGHT_S - 300, fix_count=10)
    expected = [get_times_s(fixes[:5]), get_times_s(fixes[5:])]
    assert segment_fixes(fixes, "stops").trip_times_s == expected


def test_segmenter_counts_only_wholly_dropped_rides_but_all_dropped_meters():
    split_ride = make_ride(0) + make_ride(900, fix_count=2, start_m=2000)
    short_ride = make_ride(1500, step_m=10) + make_ride(2500, step_m=10)
    segmenter = TripSegmenter(LIMITS, BOX, SPAN, "UTC", "occupancy")
    segmenter.segment_tracks(make_tracks([*split_ride, (1400, 0, 0), *short_ride]))
    assert +segmenter.lost_rides[FIRST_DAY] == {"too_short": 1}
    assert segmenter.lost_m[FIRST_DAY] == {"too_few_fixes": 300, "too_short": 80}


@pytest.mark.parametrize("mode", ["occupancy", "trip"])
def test_vacant_runs_end_at_rides_gaps_and_midnight(mode):
    expected = [[-120, -60], [300], [700, 760], [MIDNIGHT_S - 30], [MIDNIGHT_S + 30]]
    vacant, ride = [(time_s, 0, 0) for run in expected for time_s in run], make_ride(0, step_m=50)
    fixes = vacant + ride if mode == "trip" else sorted(vacant + ride)
    assert segment_vacant_fixes(fixes, mode) == expected


def test_vacant_runs_keep_fixes_beyond_the_map_but_no_duplicates_or_outliers():
    east_m = [20_000, 20_000, OUTLIER_M, 20_300, 9e5, 20_600]
    fixes = [(60 * step, east, 0) for step, east in enumerate(east_m) for _ in range(2)]
    assert segment_vacant_fixes(fixes) == [[0, 60, 180, 300]]


def test_vacant_runs_omit_occupancy_dropouts():
    assert segment_vacant_fixes(mark_vacant(make_ride(0, fix_count=13, step_m=600), 6)) == []
    assert segment_vacant_fixes(make_ride(0), "stops") == []


def test_each_trip_limit_rejects_a_violating_trip():
    valid = [(0, 0, 0), (60, 200, 0), (120, 400, 0)]
    invalid = [
        valid[::2],
        [(0, 0, 0), (60, 50, 0), (120, 100, 0)],
        [(0, 0, 0), (20, 200, 0), (40, 400, 0)],
        [(100 * step, 100 * step, 0) for step in range(80)],
        [(0, 0, 0), (60, 200, 0), (61, 400, 0)],
        [(0, 0, 0), (60, 200, 0), (500, 400, 0)],
        [(0, 0, 0), (60, np.nan, 0), (120, 400, 0)],
    ]
    is_valid = is_within_limits(make_trips([valid, *invalid]), LIMITS)
    assert is_valid.tolist() == [True] + [False] * len(invalid)


STEPS = st.tuples(
    st.sampled_from([0, 1, 30, 60, 60, 60, 60, 400, 8000]),
    st.sampled_from([0, 5, 300, 300, 300, -200]),
    st.sampled_from([0] * 8 + [3000, OUTLIER_M]),
)
"""Each is a duration in seconds, a displacement in meters and a position error in meters."""
RIDES = st.lists(st.lists(STEPS, min_size=1, max_size=12), min_size=1, max_size=5)


def accumulate_steps(steps, start_s):
    durations_s, moves_m, errors_m = np.array(steps).T
    time_s, east_m = start_s + durations_s.cumsum(), 1000 + moves_m.cumsum() + errors_m
    return [(*fix, 1) for fix in zip(time_s.tolist(), east_m.tolist(), strict=True)]


def make_consecutive_rides(rides):
    """Return each ride's fixes, followed by two vacant ones: one could be an occupancy dropout."""
    start_s, fixes_by_ride = 0, []
    for steps in rides:
        fixes = accumulate_steps(steps, start_s)
        end_s = fixes[-1][0]
        fixes_by_ride.append([*fixes, (end_s + 1, 1000, 0), (end_s + 2, 1000, 0)])
        start_s = end_s + 3
    return fixes_by_ride


@settings(derandomize=True, max_examples=100, deadline=None)
@given(rides=RIDES, data=st.data())
def test_removing_a_ride_changes_no_other_rides_trips(rides, data):
    fixes_by_ride = make_consecutive_rides(rides)
    removed = fixes_by_ride[data.draw(st.integers(0, len(rides) - 1))][:-2]
    fixes = [fix for ride in fixes_by_ride for fix in ride]
    trips = segment_fixes(fixes).trip_times_s
    expected = [trip for trip in trips if trip[0] not in get_times_s(removed)]
    assert segment_fixes([fix for fix in fixes if fix not in removed]).trip_times_s == expected


@settings(derandomize=True, max_examples=100, deadline=None)
@given(steps=st.lists(STEPS, min_size=10, max_size=40), midnight_index=st.integers(1, 9))
@example(steps=[(60, 300, 0)] * 12, midnight_index=6)
@example(steps=[(60, 300, 0)] * 4 + [(60, 0, 0)] * 4 + [(60, 300, 0)] * 4, midnight_index=6)
@example(steps=[(60, 300, 0)] * 6 + [(1, 300, 3000)] + [(60, 300, 3000)] * 4, midnight_index=6)
def test_removing_a_vehicle_day_changes_no_other_days_trips_without_ride_marks(
    steps, midnight_index
):
    elapsed_s = sum(step[0] for step in steps[: midnight_index + 1])
    fixes = accumulate_steps(steps, MIDNIGHT_S - elapsed_s)
    first_day = [fix for fix in fixes if fix[0] < MIDNIGHT_S]
    daily_trips = [
        trip
        for day_fixes in (first_day, fixes[len(first_day) :])
        for trip in segment_fixes(day_fixes, "stops").trip_times_s
    ]
    assert segment_fixes(fixes, "stops").trip_times_s == daily_trips


@settings(derandomize=True, max_examples=100, deadline=None)
@given(rides=RIDES, mode=st.sampled_from(["occupancy", "stops"]))
def test_trips_are_observed_fixes_in_order_and_ignore_repeated_rows(rides, mode):
    fixes = [fix for ride in make_consecutive_rides(rides) for fix in ride]
    fixes = [fix for fix in fixes if mode == "occupancy" or fix[2]]
    trips = segment_fixes(fixes, mode).trip_times_s
    times_s = [time_s for trip in trips for time_s in trip]
    assert times_s == sorted(set(times_s))
    assert set(times_s) <= {time_s for time_s, _, mark in fixes if mark}
    assert segment_fixes([fix for fix in fixes for _ in range(2)], mode).trip_times_s == trips
