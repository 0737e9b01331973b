"""Decides which local days of a feed are complete, so that a spend may read them.

The decision uses exact data, so no single privacy unit may change it. It counts vehicles, never
rows, and it is made twice, with every threshold raised by one vehicle the second time. A unit
changes one vehicle's rows, so two neighboring inputs on which both results agree have the same
last complete day. If they disagree the day is *ambiguous*, and no spend is made.
"""

import math
from dataclasses import dataclass
from datetime import date

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.calendar import get_day_at, get_local_day, get_midnight_s, to_day
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.inputs import GpsSettings

MAX_DAYS = 3660
_QUORUM_SIZE = 3
"""The number of vehicles that must report after a time for the feed to have passed it."""
_SMALL_FLEET_SIZE = 20
"""With fewer vehicles than this no spend is possible, so the quorum is one vehicle."""
_MAX_GAP_DAYS = 7
"""A minority of the fleet that reports only after a longer gap has wrong clocks."""
_HIGH_VOLUME_FRACTION = 0.1
"""A high-volume day has at least this fraction of the largest daily vehicle count."""


@dataclass(frozen=True)
class VehicleDays:
    """One row for each vehicle and day that has a fix. Days ignore daylight saving time.

    Attributes:
        first_s: The time of the vehicle's first fix on that day.
        last_s: The time of its last fix on that day.
    """

    vehicle: Ints
    day: Ints
    first_s: Floats
    last_s: Floats


@dataclass(frozen=True)
class Span:
    """The days of a feed. Rides that start outside `[start_s, end_s)` are dropped.

    Attributes:
        first_day: The declared first day, or the first high-volume day. For display only.
        last_day: The last complete day. It is before `first_day` if no day is complete.
        is_ambiguous: Whether one more vehicle would make a later day complete.
    """

    first_day: int
    last_day: int
    is_ambiguous: bool
    start_s: float
    end_s: float


def find_span(activity: VehicleDays, gps: GpsSettings, max_ride_s: float, today: int) -> Span:
    """Find the feed's days. `activity` must have no fix before `gps.first_day` or after `today`."""
    last_allowed_day = min(today, to_day(gps.last_day or date.max))
    if not (get_local_day(activity.first_s, gps.timezone) <= last_allowed_day).any():
        raise InputError(
            "No fix lies between gps.first_day and gps.last_day, or today if that is earlier. "
            "Check those settings, and the times that `ghostfleet inspect` reads."
        )
    days, vehicle_counts = np.unique(activity.day, return_counts=True)
    if np.count_nonzero(days <= last_allowed_day) > MAX_DAYS:
        raise InputError(
            f"The feed has {len(days):,} days, and the limit is {MAX_DAYS:,}. Select a part with "
            "gps.first_day and gps.last_day."
        )
    is_small_fleet = len(np.unique(activity.vehicle)) < _SMALL_FLEET_SIZE
    quorum_size = 1 if is_small_fleet else _QUORUM_SIZE
    majority_count = math.ceil(vehicle_counts.max() / 2)
    (last_day_without_increment, last_feed_day), (last_day, _) = (
        _find_last_days(
            activity, gps, max_ride_s, majority_count + increment, quorum_size + increment
        )
        for increment in (0, 0 if is_small_fleet else 1)
    )
    high_volume_days = days[vehicle_counts >= _HIGH_VOLUME_FRACTION * vehicle_counts.max()]
    first_high_volume_s = activity.first_s[activity.day == high_volume_days[0]].min()
    first_day = (
        to_day(gps.first_day) if gps.first_day else get_day_at(first_high_volume_s, gps.timezone)
    )
    return Span(
        first_day=first_day,
        last_day=last_day,
        is_ambiguous=last_day != last_day_without_increment,
        start_s=get_midnight_s(first_day, gps.timezone) if gps.first_day else -math.inf,
        end_s=get_midnight_s(min(last_feed_day, last_allowed_day) + 1, gps.timezone),
    )


def _find_last_days(
    activity: VehicleDays,
    gps: GpsSettings,
    max_ride_s: float,
    majority_count: int,
    quorum_size: int,
) -> tuple[int, int]:
    """Return the last complete day, and the last day whose rows belong to the feed.

    Neither increases with `majority_count` or `quorum_size`, nor decreases when rows are added.
    """
    if gps.last_day:
        watermark_s = _find_watermark_s(activity, quorum_size, int(activity.day.max()))
        if get_day_at(watermark_s, gps.timezone) >= to_day(gps.last_day):
            return to_day(gps.last_day), to_day(gps.last_day)
    last_feed_day = get_day_at(
        _find_watermark_s(activity, majority_count, int(activity.day.max())), gps.timezone
    )
    days, vehicle_counts = np.unique(activity.day, return_counts=True)
    for day in days[vehicle_counts >= quorum_size].tolist():
        if last_feed_day < day <= last_feed_day + _MAX_GAP_DAYS:
            last_feed_day = day
    watermark_s = _find_watermark_s(activity, quorum_size, last_feed_day + 1)
    return get_day_at(watermark_s - max_ride_s, gps.timezone) - 1, last_feed_day + 1


def _find_watermark_s(activity: VehicleDays, vehicle_count: int, max_day: int) -> float:
    """Return the latest time, up to `max_day`, that `vehicle_count` vehicles' fixes reach."""
    last_s = np.zeros(activity.vehicle.max() + 1 + vehicle_count)
    is_included = activity.day <= max_day
    np.maximum.at(last_s, activity.vehicle[is_included], activity.last_s[is_included])
    return float(np.sort(last_s)[-vehicle_count])
