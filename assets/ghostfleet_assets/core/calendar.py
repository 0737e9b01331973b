"""Conversions between Unix time and the fleet's local time.

Local time is in seconds, and a day number in days, since 1970-01-01 00:00 on the local clock.
Every conversion uses the database of `zoneinfo`. Arrow and DuckDB have their own, which may differ.
"""

from bisect import bisect_left
from datetime import date, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints

HOUR_S = 3600
DAY_S = 24 * HOUR_S
_TRANSITION_DAYS = range(47_482)
"""From 1970 to 2100. An earlier or a later time has the nearest offset."""


@cache
def get_transitions(timezone: str) -> tuple[Ints, Ints]:
    """Return the Unix times from which `timezone` has each UTC offset, and the offsets in seconds.

    The first time precedes every timestamp.
    """
    zone = ZoneInfo(timezone)

    def get_offset_s(time_s: int) -> int:
        return int(
            (datetime.fromtimestamp(time_s, zone).utcoffset() or timedelta()).total_seconds()
        )

    daily_offsets_s = [get_offset_s(day * DAY_S) for day in _TRANSITION_DAYS]
    starts_s, offsets_s = [-(2**53)], daily_offsets_s[:1]
    for day, (before_s, after_s) in enumerate(pairwise(daily_offsets_s)):
        if before_s != after_s:
            times_s = range(day * DAY_S, (day + 1) * DAY_S + 1)
            index = bisect_left(
                times_s, True, key=lambda time_s: get_offset_s(time_s) != offsets_s[-1]
            )
            starts_s.append(times_s[index])
            offsets_s.append(after_s)
    return np.array(starts_s), np.array(offsets_s)


def to_local_s(time_s: Floats, timezone: str) -> Floats:
    """Convert Unix times to local times in the IANA zone `timezone`."""
    starts_s, offsets_s = get_transitions(timezone)
    local_s: Floats = time_s + offsets_s[np.searchsorted(starts_s[1:], time_s, side="right")]
    return local_s


def to_utc_s(local_s: Floats, timezone: str) -> Floats:
    """Convert local times to Unix times.

    At a daylight saving transition, an ambiguous time maps to its first occurrence, and a
    nonexistent time to the end of the gap.
    """
    starts_s, offsets_s = get_transitions(timezone)
    interval = np.searchsorted(starts_s[1:] + offsets_s[:-1], local_s, side="right")
    time_s: Floats = np.maximum(local_s - offsets_s[interval], starts_s[interval] + local_s % 1)
    return time_s


def get_local_day(time_s: Floats, timezone: str) -> Ints:
    """Return the local day number of each Unix time."""
    return (to_local_s(time_s, timezone) // DAY_S).astype(np.int64)


def get_weekday(day: Ints) -> Ints:
    """Return the weekday of each day number, from Monday (0) to Sunday (6)."""
    return (day + 3) % 7


def to_date(day: int) -> date:
    """Convert a day number to a date."""
    return date(1970, 1, 1) + timedelta(days=day)


def to_day(day: date) -> int:
    """Convert a date to its number of days since 1970-01-01."""
    return (day - to_date(0)).days


def get_today(timezone: str) -> int:
    """Return the current local day."""
    return to_day(datetime.now(ZoneInfo(timezone)).date())


def get_midnight_s(day: int, timezone: str) -> float:
    """Return the start of a local day, in seconds since 1970 UTC."""
    return float(to_utc_s(np.array([float(day * DAY_S)]), timezone)[0])


def get_day_at(time_s: float, timezone: str) -> int:
    """Return the local day that contains a time in seconds since 1970 UTC."""
    return int(get_local_day(np.array([time_s]), timezone)[0])
