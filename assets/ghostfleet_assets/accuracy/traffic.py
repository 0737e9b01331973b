"""Volumes and travel times by road and time bin. Exports and the error model share them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class RoadTraffic:
    """Sums over traversals, each of shape `(road_count, bin_count)` or `(road_count,)`.

    Attributes:
        volumes: The number of traversals, including those that start or end on the road.
        timed_counts: The number that drive the whole road. Only those are timed.
        travel_times_s: The sum of their travel times.
        squared_times_s2: The sum of their squared travel times.
    """

    volumes: Ints
    timed_counts: Ints
    travel_times_s: Floats
    squared_times_s2: Floats

    @classmethod
    def from_traversals(
        cls, edges: Ints, is_first: Bools, entry_s: Floats, bins: Ints, shape: tuple[int, int]
    ) -> Self:
        """Sum the rows of whole routes, in order.

        Args:
            edges: Each row's road.
            is_first: Whether the row starts a route.
            entry_s: When the road is entered.
            bins: The row's time bin.
            shape: `(road_count, bin_count)`.
        """
        cells = edges.astype(np.int64) * shape[1] + bins
        is_timed = ~is_first[:-1] & ~is_first[1:]
        timed_cells, times_s = cells[:-1][is_timed], np.diff(entry_s)[is_timed]
        size = shape[0] * shape[1]
        return cls(
            np.bincount(cells, minlength=size).reshape(shape),
            np.bincount(timed_cells, minlength=size).reshape(shape),
            np.bincount(timed_cells, times_s, size).astype(float).reshape(shape),
            np.bincount(timed_cells, times_s**2, size).astype(float).reshape(shape),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: sums + vars(other)[name] for name, sums in vars(self).items()})

    def sum_bins(self, bins: Bools | Ints | slice = slice(None)) -> Self:
        """Return the sums over the selected `bins`, of shape `(road_count,)`."""
        return type(self)(**{name: sums[:, bins].sum(axis=1) for name, sums in vars(self).items()})

    def compute_speeds_kmh(self, length_m: Floats) -> Floats:
        """Return the space-mean speed of each road after `sum_bins`; NaN where none is timed."""
        times_s = np.where(self.travel_times_s > 0, self.travel_times_s, np.nan)
        speeds_kmh: Floats = 3.6 * length_m * self.timed_counts / times_s
        return speeds_kmh
