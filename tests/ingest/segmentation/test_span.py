"""Which days of a feed are complete. Hours and days are counted from 2024-03-01."""

from collections import Counter
from datetime import date

import numpy as np
import pytest

from ghostfleet_assets.core.calendar import DAY_S, HOUR_S, to_day
from ghostfleet_assets.ingest.segmentation.span import MAX_DAYS, VehicleDays, find_span
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.inputs import GpsSettings

ORIGIN_DAY = to_day(date(2024, 3, 1))
TODAY = ORIGIN_DAY + 5000
MAX_RIDE_S = 2 * HOUR_S


def make_activity(*groups):
    """Each group is `(start_hour, stop_hour, vehicle_count)`, and has vehicles of its own."""
    rows, first_vehicle = [], 0
    for start_hour, stop_hour, vehicle_count in groups:
        start_s, end_s = (ORIGIN_DAY * DAY_S + hour * HOUR_S for hour in (start_hour, stop_hour))
        rows += [
            (vehicle, day, max(start_s, day * DAY_S), min(end_s, (day + 1) * DAY_S) - 1)
            for vehicle in range(first_vehicle, first_vehicle + vehicle_count)
            for day in range(start_s // DAY_S, (end_s - 1) // DAY_S + 1)
        ]
        first_vehicle += vehicle_count
    vehicle, day, first_s, last_s = np.array(rows, dtype=int).reshape(-1, 4).T
    return VehicleDays(vehicle, day, first_s.astype(float), last_s.astype(float))


def compute_span(activity, **gps):
    return find_span(activity, GpsSettings(path="gps", timezone="UTC", **gps), MAX_RIDE_S, TODAY)


def get_complete_days(*groups, **gps):
    """Return the first day and the last complete day, as days of March."""
    span = compute_span(make_activity(*groups), **gps)
    assert not span.is_ambiguous
    return span.first_day - ORIGIN_DAY + 1, span.last_day - ORIGIN_DAY + 1


@pytest.mark.parametrize(
    ("start_hour", "stop_hour", "expected"),
    [(0, 73, (1, 2)), (0, 75, (1, 3)), (23, 75, (1, 3)), (0, 12, (1, 0))],
)
def test_day_is_complete_when_feed_has_passed_it_by_longest_ride(start_hour, stop_hour, expected):
    assert get_complete_days((start_hour, stop_hour, 500)) == expected


def test_span_ignores_few_vehicles_with_wrong_clocks():
    wrong_clocks = [(-9000, -8999, 3), (80, 81, 1), (200, 201, 2), (8760, 8832, 10)]
    assert get_complete_days((0, 72, 500), *wrong_clocks) == (1, 2)


@pytest.mark.parametrize(("vehicle_count", "expected"), [(300, (1, 101)), (200, (1, 1))])
def test_span_continues_after_long_gap_only_when_most_vehicles_resume(vehicle_count, expected):
    assert get_complete_days((0, 48, 500), (2400, 2430, vehicle_count)) == expected


def test_span_continues_after_short_gap_when_few_vehicles_resume():
    assert get_complete_days((0, 48, 500), (96, 126, 10)) == (1, 5)


def test_declared_days_are_complete():
    assert get_complete_days((0, 72, 500), last_day="2024-03-03") == (1, 3)
    assert get_complete_days((24, 72, 500), first_day="2024-03-02", last_day="2024-03-02") == (2, 2)


def test_declared_day_is_incomplete_when_feed_has_not_reached_it():
    assert get_complete_days((0, 72, 500), last_day="2024-03-09") == (1, 2)


@pytest.mark.parametrize(
    ("vehicle_count", "expected"), [(2, (2, False)), (3, (2, True)), (4, (3, False))]
)
def test_span_is_ambiguous_when_one_vehicle_decides_last_day(vehicle_count, expected):
    span = compute_span(make_activity((0, 72, 50), (0, 75, vehicle_count)))
    assert (span.last_day - ORIGIN_DAY + 1, span.is_ambiguous) == expected


@pytest.mark.parametrize(
    ("groups", "gps"),
    [
        ([], {"first_day": "2025-01-01"}),
        ([(0, 72, 500)], {"last_day": "2024-01-01"}),
        ([(0, 24 * (MAX_DAYS + 1), 1)], {}),
    ],
    ids=["before_first_day", "after_last_day", "too_many_days"],
)
def test_find_span_names_settings_when_it_has_no_days_or_too_many(groups, gps):
    with pytest.raises(InputError, match=r"gps\.first_day and gps\.last_day"):
        compute_span(make_activity(*groups), **gps)


def sample_activity(rng):
    """Sample a fleet whose last days have vehicle counts near the thresholds."""
    fleet_size, rows = rng.integers(22, 28), []
    later_days = np.sort(rng.choice([1, 2, 3, 8, 9, 10, 30, 31], 3, replace=False))
    later_counts = rng.choice([1, 2, 3, 4, 5, *(fleet_size // 2 + np.arange(3)), fleet_size], 3)
    day_counts = zip([0, *later_days], [fleet_size - rng.integers(2), *later_counts], strict=True)
    for day_offset, vehicle_count in day_counts:
        day = ORIGIN_DAY + day_offset
        rows += [
            (vehicle, day, day * DAY_S, day * DAY_S + rng.choice([1, 3, 23]) * HOUR_S)
            for vehicle in rng.choice(fleet_size, vehicle_count, replace=False)
        ]
    vehicle, day, first_s, last_s = np.array(rows).T
    return VehicleDays(vehicle, day, first_s.astype(float), last_s.astype(float))


def iter_neighbors(activity, rng):
    """Yield `activity` without one late ride, one vehicle-day, and one vehicle."""
    row = rng.choice(np.flatnonzero(activity.day > ORIGIN_DAY))
    is_row = np.arange(len(activity.day)) == row
    last_s = np.where(is_row, activity.first_s, activity.last_s)
    yield VehicleDays(activity.vehicle, activity.day, activity.first_s, last_s)
    for is_removed in (is_row, activity.vehicle == activity.vehicle[row]):
        yield VehicleDays(*(array[~is_removed] for array in vars(activity).values()))


@pytest.mark.parametrize("gps", [{}, {"last_day": "2024-03-10"}])
def test_neighboring_inputs_have_same_last_day_when_both_are_unambiguous(gps):
    rng, case_counts = np.random.default_rng(0), Counter()
    for _ in range(400):
        activity = sample_activity(rng)
        span = compute_span(activity, **gps)
        for neighbor in iter_neighbors(activity, rng):
            other = compute_span(neighbor, **gps)
            is_ambiguous = span.is_ambiguous or other.is_ambiguous
            case_counts[is_ambiguous, span.last_day != other.last_day] += 1
    assert case_counts[False, True] == 0
    assert case_counts[False, False] > 300
    assert case_counts[True, True] > 10, "the sample must reach the thresholds"
