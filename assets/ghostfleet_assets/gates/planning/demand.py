"""Measures of where and when rides start and end."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.calendar import DAY_S, get_weekday, to_local_s
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.gates.planning.comparison import (
    MIN_CELL_COUNT,
    Measure,
    Sides,
    compute_total_variation,
)
from ghostfleet_assets.gates.planning.resolution import Periods, Zones, get_hours

_EVENT_Z_SCORE = 4.0
_MIN_EVENT_COUNT = 5
_MIN_EVENT_DAY_COUNT = 21
"""The usual count is a median over dates of the same weekday, which needs three weeks."""


@dataclass(frozen=True)
class RideEnds:
    """Each ride's origin and destination.

    Attributes:
        xy: Shape `(ride_count, 2, 2)`: the origin, then the destination.
        is_on_map: Shape `(ride_count, 2)`. Whether that end is on the map, not an external station.
        local_s: The local time of departure, shape `(ride_count,)`.
    """

    xy: Floats
    is_on_map: Bools
    local_s: Floats

    @classmethod
    def from_rides(cls, rides: RoutedTrips, timezone: str) -> Self:
        """Extract the ends of `rides`."""
        xy = np.stack([rides.trips.origin_xy, rides.trips.destination_xy], axis=1)
        return cls(xy, ~rides.external_ends, to_local_s(rides.trips.start_s, timezone))

    def locate_days(self, days: Ints) -> Ints:
        """Return each ride's index in the sorted `days`, which must contain its day."""
        return np.searchsorted(days, self.local_s // DAY_S)


def measure_curb_demand(ends: Sides[RideEnds], periods: Periods) -> Measure:
    """Compare pickups by period, in the smallest zones that the held-out rides can fill."""
    pickup_xy = ends.held_out.xy[ends.held_out.is_on_map[:, 0], 0]
    zones = Zones.from_points(pickup_xy, len(pickup_xy) / len(periods) / MIN_CELL_COUNT)

    def count_pickups(side: RideEnds) -> Ints:
        cells = zones.locate_points(side.xy[:, 0]) * len(periods) + periods.locate_times(
            side.local_s
        )
        return np.bincount(cells[side.is_on_map[:, 0]], minlength=len(zones) * len(periods))

    return Measure(
        "curb_demand_error",
        "Share of pickups at the wrong curb or period",
        0,
        f"{len(zones):,} zones, {len(periods)} periods",
        *ends.map(count_pickups).compare(compute_total_variation),
    )


def measure_od_flows(ends: Sides[RideEnds], periods: Periods) -> Measure:
    """Compare rides by origin zone, destination zone and period."""
    pair_count = len(ends.held_out.xy) / len(periods) / MIN_CELL_COUNT
    zones = Zones.from_points(ends.held_out.xy.reshape(-1, 2), max(np.sqrt(pair_count), 2))

    def count_rides(side: RideEnds) -> Ints:
        cells = locate_pairs(side.xy, zones) * len(periods) + periods.locate_times(side.local_s)
        return np.bincount(cells, minlength=len(zones) ** 2 * len(periods))

    return Measure(
        "od_by_period_error",
        "Share of rides with the wrong origin, destination or period",
        0,
        f"{len(zones):,} zones, {len(periods)} periods",
        *ends.map(count_rides).compare(compute_total_variation),
    )


def measure_date_demand(ends: Sides[RideEnds], days: Ints) -> Measure:
    """Compare departures by date and hour. `days` is empty if the dates are not comparable."""
    header = "date_hour_error", "Share of rides on the wrong date or hour", 0
    if not len(days):
        return Measure(*header, "synthetic rides on the real dates")

    def count_rides(side: RideEnds) -> Ints:
        cells = side.locate_days(days) * 24 + get_hours(side.local_s)
        return np.bincount(cells, minlength=len(days) * 24)

    values = ends.map(count_rides).compare(compute_total_variation)
    return Measure(*header, f"{len(days):,} dates, 24 hours", *values)


def measure_events(ends: Sides[RideEnds], periods: Periods, days: Ints) -> Measure:
    """Compare the peaks of ride ends above the usual day, by zone, period and date."""
    header = "event_recall", "Share of each event's extra rides that is reproduced", 1
    if len(days) < _MIN_EVENT_DAY_COUNT:
        return Measure(*header, f"{_MIN_EVENT_DAY_COUNT} dates, and has {len(days)}")
    end_xy = ends.held_out.xy[ends.held_out.is_on_map]
    zones = Zones.from_points(end_xy, len(end_xy) / len(days) / len(periods) / MIN_CELL_COUNT)
    shape, weekdays = (len(days), len(periods), len(zones)), get_weekday(days)

    def split_counts(side: RideEnds) -> tuple[Floats, Floats]:
        """Return the usual counts and the excess over them, scaled to the held-out rides."""
        rides = np.nonzero(side.is_on_map)[0]
        counts = np.zeros(shape)
        cells = (
            side.locate_days(days)[rides],
            periods.locate_times(side.local_s)[rides],
            zones.locate_points(side.xy[side.is_on_map]),
        )
        np.add.at(counts, cells, len(ends.held_out.xy) / len(side.xy))
        usual = np.array([np.median(counts[weekdays == weekday], axis=0) for weekday in weekdays])
        return usual, counts - usual

    counts = ends.map(split_counts)
    usual, excess = counts.held_out
    # The square root stabilizes the variance of a Poisson count at a quarter.
    is_event = 2 * (np.sqrt(usual + excess + 1) - np.sqrt(usual + 1)) > _EVENT_Z_SCORE
    if (event_count := int(is_event.sum())) < _MIN_EVENT_COUNT:
        return Measure(*header, f"{_MIN_EVENT_COUNT} held-out events, and has {event_count}")
    values = counts.compare(
        lambda _, side: (side[1][is_event] / excess[is_event]).clip(0, 1).mean()
    )
    resolution = f"{event_count:,} events, in {len(zones):,} zones and {len(periods)} periods"
    return Measure(*header, resolution, *values)


def locate_pairs(end_xy: Floats, zones: Zones) -> Ints:
    """Return each ride's origin-destination pair, from `end_xy` of shape `(ride_count, 2, 2)`."""
    return zones.locate_points(end_xy[:, 0]) * len(zones) + zones.locate_points(end_xy[:, 1])
