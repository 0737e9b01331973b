"""The dates and the periods of the local day that an export covers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.release.manifest import PublicFeed
from ghostfleet_resources.errors import InputError

_DAY_MINUTES = 24 * 60
_PERIOD_PATTERN = re.compile(
    r"(?:(\w+)\s*=\s*)?(\d{1,2})(?::([0-5]\d))?\s*-\s*(\d{1,2})(?::([0-5]\d))?"
)
_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAYS_BY_NAME = {
    **{key: [index] for index, name in enumerate(_WEEKDAY_NAMES) for key in (name, name[:3])},
    "weekdays": [0, 1, 2, 3, 4],
    "weekends": [5, 6],
}

type Items = str | Iterable[str]
"""Comma-separated text, or several such texts."""


@dataclass(frozen=True)
class TimeSelection:
    """Divides local time into bins, of which each period is a union. Periods may overlap.

    Attributes:
        periods: By name, a mask of shape `(bin_count,)`. The last bin holds the dates that are not
            selected, and is in no period.
        minute_bins: The bin of each minute of a selected date, shape `(1440,)`.
        days: The selected local days, or `None` for all.
    """

    periods: dict[str, Bools]
    minute_bins: Ints
    days: Ints | None

    @classmethod
    def from_text(cls, periods: Items, days: Items, feed: PublicFeed) -> Self:
        """Parse the values of `--periods` and `--days`. No value selects everything."""
        minutes_by_name = _parse_periods(_split_items(periods) or ["all"])
        masks, minute_bins = np.unique(list(minutes_by_name.values()), axis=1, return_inverse=True)
        masks = np.pad(masks, ((0, 0), (0, 1)))
        selected_days = _parse_days(items, feed) if (items := _split_items(days)) else None
        return cls(dict(zip(minutes_by_name, masks, strict=True)), minute_bins, selected_days)

    @property
    def bin_count(self) -> int:
        """The number of bins, including the last."""
        return int(self.minute_bins.max()) + 2

    def find_bins(self, local_s: Floats) -> Ints:
        """Return the bin of each local time."""
        days, minutes = np.divmod(local_s.astype(np.int64) // 60, _DAY_MINUTES)
        bins: Ints = self.minute_bins[minutes]
        if self.days is not None:
            bins[~np.isin(days, self.days)] = self.bin_count - 1
        return bins

    def mask_selected(self, local_s: Floats) -> Bools:
        """Return whether each local time is in any period of a selected date."""
        is_selected: Bools = np.logical_or.reduce(list(self.periods.values()))[
            self.find_bins(local_s)
        ]
        return is_selected


def _split_items(texts: Items) -> list[str]:
    text = texts if isinstance(texts, str) else ",".join(texts)
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse_periods(items: list[str]) -> dict[str, Bools]:
    """Return each period's minutes of the day, by name."""
    periods: dict[str, Bools] = {}
    for item in items:
        for text in [f"{hour}-{hour + 1}" for hour in range(24)] if item == "hourly" else [item]:
            name, minutes = _parse_period("all=0-24" if text == "all" else text)
            if name in periods:
                raise InputError(f"--periods has two periods named {name!r}.")
            periods[name] = minutes
    return periods


def _parse_period(text: str) -> tuple[str, Bools]:
    if match := _PERIOD_PATTERN.fullmatch(text):
        start, end = (60 * int(match[group]) + int(match[group + 1] or 0) for group in (2, 4))
        if start < _DAY_MINUTES and end <= _DAY_MINUTES and start != end:
            name = match[1] or "-".join(f"{time // 60:02}:{time % 60:02}" for time in (start, end))
            length = (end - start) % _DAY_MINUTES or _DAY_MINUTES
            return name, (np.arange(_DAY_MINUTES) - start) % _DAY_MINUTES < length
    raise InputError(
        f"--periods has {text!r}. Expected all, hourly, or [NAME=]START-END with two different "
        "local times from 00:00 to 24:00, such as am=07:00-09:30 or 22-6. "
        "NAME may have letters, digits and underscores."
    )


def _parse_days(items: list[str], feed: PublicFeed) -> Ints:
    """Return the release's days that match one of the dates and one of the weekdays in `items`."""
    days = np.arange(calendar.to_day(feed.first_day), calendar.to_day(feed.last_day) + 1)
    weekdays = [index for item in items for index in _WEEKDAYS_BY_NAME.get(item.lower(), [])]
    if weekdays:
        days = days[np.isin(calendar.get_weekday(days), weekdays)]
    if ranges := [_parse_range(item) for item in items if item.lower() not in _WEEKDAYS_BY_NAME]:
        days = days[np.any([(first <= days) & (days <= last) for first, last in ranges], axis=0)]
    if not len(days):
        raise InputError(
            f"--days {','.join(items)} selects no date of this release, which covers "
            f"{feed.first_day} to {feed.last_day}."
        )
    return days


def _parse_range(text: str) -> tuple[int, int]:
    first, separator, last = text.partition("..")
    try:
        dates = date.fromisoformat(first), date.fromisoformat(last if separator else first)
    except ValueError as error:
        raise InputError(
            f"--days has {text!r}. Expected weekdays, weekends, a day of the week such as mon, "
            "a date such as 2024-05-17, or a range such as 2024-05-17..2024-05-23."
        ) from error
    return calendar.to_day(dates[0]), calendar.to_day(dates[1])
