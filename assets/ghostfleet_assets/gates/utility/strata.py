"""The mobility measures that the utility checks compare, stratified by trips per vehicle-day."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.shifts import Shifts
from ghostfleet_assets.core.trips import Trips


@dataclass(frozen=True)
class Stratum:
    """The vehicle-days with `min_trip_count` to `max_trip_count` trips, inclusive."""

    name: str
    min_trip_count: float = 1
    max_trip_count: float = np.inf

    def __str__(self) -> str:
        if self == POOLED:
            return self.name
        if self.max_trip_count == np.inf:
            upper_bound = " or more"
        else:
            upper_bound = f" to {self.max_trip_count}" * (self.max_trip_count > self.min_trip_count)
        return f"{self.name} ({self.min_trip_count}{upper_bound} a day)"


POOLED = Stratum("all")


@dataclass(frozen=True)
class Observations:
    """Observations of one mobility measure.

    Attributes:
        values: Shape `(n,)`, or `(n, 2)` for positions.
        vehicle: Shape `(n,)`. The observed vehicle's index.
        daily_trip_count: Shape `(n,)`. The number of trips that vehicle made that day.
    """

    values: Floats
    vehicle: Ints
    daily_trip_count: Ints

    def select_stratum(self, stratum: Stratum) -> Observations:
        """Return the observations from the vehicle-days in `stratum`."""
        trip_count = self.daily_trip_count
        rows = (trip_count >= stratum.min_trip_count) & (trip_count <= stratum.max_trip_count)
        return Observations(self.values[rows], self.vehicle[rows], trip_count[rows])


@dataclass(frozen=True)
class MobilityMeasures:
    """A fleet's observations for the four utility checks.

    Attributes:
        displacement_m: Per trip, the straight-line distance from origin to destination (jump
            length).
        wait_s: The time from each drop-off to the next pick-up in the same vehicle-day.
        gyration_m: Per vehicle-day, the radius of gyration.
        visit_xy: Per fix, its position.
    """

    displacement_m: Observations
    wait_s: Observations
    gyration_m: Observations
    visit_xy: Observations

    @classmethod
    def from_trips(cls, trips: Trips, timezone: str) -> Self:
        """Measure `trips`, with days in `timezone`."""
        shifts = Shifts.from_trips(trips, get_local_day(trips.start_s, timezone))
        vehicle = np.unique(trips.vehicle, return_inverse=True)[1].astype(np.int32)
        daily_trip_count = np.empty(len(trips), np.int32)
        daily_trip_count[shifts.order] = np.repeat(shifts.sizes, shifts.sizes)

        def build_observations(values: Floats, trip_indices: Ints) -> Observations:
            return Observations(values, vehicle[trip_indices], daily_trip_count[trip_indices])

        return cls(
            displacement_m=build_observations(trips.displacement_m, np.arange(len(trips))),
            wait_s=build_observations(
                shifts.compute_waits_s(trips), shifts.get_consecutive_pairs()[0]
            ),
            gyration_m=build_observations(
                shifts.compute_gyration_radii_m(trips), shifts.first_trips
            ),
            visit_xy=build_observations(trips.xy, ragged.get_row_ids(trips.offsets)),
        )

    def get_terciles(self) -> list[Stratum]:
        """Split the vehicle-days by trip count. Ties stay together, so there may be under three."""
        trip_counts = self.gyration_m.daily_trip_count
        if not len(trip_counts):
            return []
        low, high = np.quantile(trip_counts, [1 / 3, 2 / 3], method="lower").tolist()
        strata = (
            Stratum("light", 1, low),
            Stratum("medium", low + 1, high),
            Stratum("heavy", high + 1),
        )
        return [
            stratum for stratum in strata if len(self.gyration_m.select_stratum(stratum).values)
        ]
