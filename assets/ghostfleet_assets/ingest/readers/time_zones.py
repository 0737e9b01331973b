"""UTC offsets: those of the fleet's time zone as SQL, and those that an input file declares.

DuckDB's own time zone conversion has another database, is slower, and silently resolves an
ambiguous local time.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from ghostfleet_assets.core.calendar import HOUR_S, get_transitions

# The plausible range of Unix times, from 2000-01-02 to 2090-01-01. A GPS receiver that has lost its
# clock reports 1970, 1980, 1999, 2000-01-01 or 2099.
MIN_TIME_S, MAX_TIME_S = 946_771_200, 3_786_912_000
_DECLARED_OFFSET_PATTERN = re.compile(
    r"(?:(?<![a-z])|time|stamp|date)(?:utc|gmt|zulu)"
    r"(?:(?:[ _]?(?P<sign>[-+\u2212]|plus|minus)[ _]?)?"
    r"(?P<hours>[01]?\d)(?::?(?P<minutes>[034]\d))?)?"
)


@cache
def build_utc_offset_sql(local_time_sql: str, timezone: str) -> str:
    """Return SQL for the UTC offset of a local time, in seconds.

    The offset is NaN for a time that a daylight saving transition repeats or skips.

    Args:
        local_time_sql: SQL for the local time, in seconds since 1970-01-01 on the local clock.
        timezone: An IANA time zone.
    """
    starts_s, offsets_s = _list_intervals(timezone)
    interval_starts_s, offsets = [-np.inf], [str(offsets_s[0])]
    for start_s, (before_s, after_s) in zip(starts_s[1:], pairwise(offsets_s), strict=True):
        interval_starts_s += sorted([start_s + before_s, start_s + after_s])
        offsets += ["'NaN'", str(after_s)]
    return _build_binary_search_sql(local_time_sql, interval_starts_s, offsets)


@cache
def get_offsets_by_zone_name(timezone: str) -> dict[str, int | None]:
    """Return the UTC offset, in seconds, of each abbreviation of `timezone`, such as CDT.

    The offset is None for a name that means only "local time": the zone's own name, or an
    abbreviation that has had several offsets.
    """
    offsets_by_name = defaultdict(set)
    for start_s, offset_s in zip(*_list_intervals(timezone), strict=True):
        name = datetime.fromtimestamp(max(start_s, MIN_TIME_S), ZoneInfo(timezone)).tzname()
        if name and name.isalpha():
            offsets_by_name[name].add(offset_s)
    offsets_s = {name: s.pop() if len(s) == 1 else None for name, s in offsets_by_name.items()}
    return {timezone: None, **offsets_s}


def find_declared_offset_s(
    column_names: Iterable[str | None], time_format: str | None
) -> int | None:
    """Return the UTC offset that a column's name or a literal in `time_format` declares, if any."""
    for name in filter(None, [*column_names, time_format]):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        if match := _DECLARED_OFFSET_PATTERN.search(words):
            offset_s = HOUR_S * int(match["hours"] or 0) + 60 * int(match["minutes"] or 0)
            return -offset_s if match["sign"] in ("-", "\u2212", "minus") else offset_s
    return 0 if re.search(r"(?<!%)Z$", time_format or "") else None


def _list_intervals(timezone: str) -> tuple[list[int], list[int]]:
    """Return the start and the UTC offset of each interval that has a plausible time."""
    starts_s, offsets_s = get_transitions(timezone)
    first, stop = np.searchsorted(starts_s, [MIN_TIME_S, MAX_TIME_S], side="right")
    return starts_s[first - 1 : stop].tolist(), offsets_s[first - 1 : stop].tolist()


def _build_binary_search_sql(key: str, interval_starts: list[float], values: list[str]) -> str:
    """Return nested CASE expressions that select the value of the interval containing `key`."""
    if len(values) == 1:
        return f"{values[0]}::DOUBLE"
    middle = len(values) // 2
    lower = _build_binary_search_sql(key, interval_starts[:middle], values[:middle])
    upper = _build_binary_search_sql(key, interval_starts[middle:], values[middle:])
    return f"CASE WHEN {key} < {interval_starts[middle]:.0f} THEN {lower} ELSE {upper} END"
