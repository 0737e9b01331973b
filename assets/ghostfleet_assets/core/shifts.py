"""Shifts: the trips that one vehicle starts on one local day."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.trips import Trips, compute_norms


@dataclass(frozen=True)
class Shifts:
    """A grouping of trips. Shift i is the trips `order[offsets[i]:offsets[i + 1]]`, by start time.

    Methods take the `Trips` from which the shifts were built.
    """

    order: Ints
    offsets: Ints

    @classmethod
    def from_trips(cls, trips: Trips, day: Ints) -> Self:
        """Group `trips` by vehicle and by `day`, of shape `(trip_count,)`."""
        order = np.lexsort((trips.start_s, day, trips.vehicle))
        starts_shift = np.ones(len(order), dtype=bool)
        starts_shift[1:] = (np.diff(trips.vehicle[order]) != 0) | (np.diff(day[order]) != 0)
        return cls(order, np.append(np.flatnonzero(starts_shift), len(order)))

    @property
    def sizes(self) -> Ints:
        """The number of trips in each shift."""
        return np.diff(self.offsets)

    @property
    def first_trips(self) -> Ints:
        """The index of each shift's first trip."""
        return self.order[self.offsets[:-1]]

    def filter_trips(self, is_kept: Bools) -> Shifts:
        """Return the same shifts with only the masked trips. A shift may become empty."""
        kept_indices = np.flatnonzero(is_kept[self.order])
        return Shifts(self.order[kept_indices], np.searchsorted(kept_indices, self.offsets))

    def get_consecutive_pairs(self) -> tuple[Ints, Ints]:
        """Return the earlier and the later trip of each pair of consecutive trips in a shift."""
        later_indices = np.flatnonzero(ragged.get_indices_in_row(self.offsets))
        return self.order[later_indices - 1], self.order[later_indices]

    def compute_waits_s(self, trips: Trips) -> Floats:
        """Return the time from drop-off to next pickup for each consecutive pair."""
        earlier, later = self.get_consecutive_pairs()
        return trips.start_s[later] - trips.end_s[earlier]

    def compute_deadhead_distances_m(self, trips: Trips) -> Floats:
        """Return the straight-line distance from drop-off to pickup for each consecutive pair."""
        earlier, later = self.get_consecutive_pairs()
        return compute_norms(trips.origin_xy[later] - trips.destination_xy[earlier])

    def compute_gyration_radii_m(self, trips: Trips) -> Floats:
        """Return each shift's radius of gyration: its drop-offs' RMS distance from their mean."""
        dropoff_xy, shifts = trips.destination_xy[self.order], ragged.get_row_ids(self.offsets)
        distances_m = compute_norms(
            dropoff_xy - ragged.compute_group_means(shifts, dropoff_xy)[shifts]
        )
        return np.sqrt(ragged.compute_group_means(shifts, distances_m**2))
