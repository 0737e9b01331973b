"""The cells of the sparse tables. Real and simulated trips are binned by the same code.

A cell's key has its location in the high bits and its time slot in the low ones. Locations are
squares of the map's projection. The layout is part of the stored format.
"""

from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL

_SLOT_BITS = 21
_COORDINATE_BITS = 10
"""The grid repeats after 1,024 squares. Squares that share a key are counted together."""
DIRECTION_COUNT = 8
"""Enough to keep perpendicular streets apart, however a city's grid is rotated."""
SQUARE_COUNT = 4**_COORDINATE_BITS
_FIRST_SLOT_HOUR = 3
"""Time slots start when demand is lowest."""


class Measure(StrEnum):
    """What a sparse table counts. The values are stored."""

    HOURS = "hours"
    """Departures by date and hour."""
    ENDS = "ends"
    """Pickups and drop-offs by square."""
    CURBS = "curbs"
    """Pickups by square and time of day."""
    FLOWS = "flows"
    """Trips by origin square, destination square and time of day."""
    EVENTS = "events"
    """Pickups and drop-offs by square, date and time of day."""
    SPEEDS = "speeds"
    """Speed residuals by square, direction and travel period."""
    TURNS = "turns"
    """Left, right and U-turns by pair of edges."""


DEMAND_MEASURES = (Measure.ENDS, Measure.FLOWS, Measure.CURBS, Measure.EVENTS)
"""In the order in which they are fitted."""


class Resolution(NamedTuple):
    """The definition of a sparse table.

    Attributes:
        cell_size_m: The side of its squares.
        slot_hours: The length of its time slots. For `SPEEDS`, anything under 24 selects the
            travel periods.
        reference_percent: For `SPEEDS`, the travel time index from which residuals are taken.
    """

    measure: Measure
    cell_size_m: int = 0
    slot_hours: int = 24
    reference_percent: int = 0

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Parse a stored table name."""
        measure, *parameters = name.split()
        return cls(Measure(measure), *map(int, parameters))

    @property
    def name(self) -> str:
        """The stored table name."""
        return " ".join(map(str, self))

    @property
    def is_dated(self) -> bool:
        """Whether each cell belongs to one date."""
        return self.measure in (Measure.HOURS, Measure.EVENTS)

    @property
    def slots_per_day(self) -> int:
        """The number of time slots in a day."""
        return 24 // self.slot_hours

    def get_days(self, keys: Ints) -> Ints:
        """Return the local day of each key of a dated table."""
        return split_keys(keys)[1] // self.slots_per_day

    @property
    def end_count(self) -> int:
        """The number of cells of a table of demand to which one trip adds."""
        return 1 + (self.measure in (Measure.ENDS, Measure.EVENTS))

    def get_cell_ends(self, keys: Ints) -> Ints:
        """Return the column of `compute_request_keys` to which each of `keys` belongs."""
        ends: Ints = split_keys(keys)[0] // SQUARE_COUNT % self.end_count
        return ends

    def get_cell_squares(self, keys: Ints) -> Ints:
        """Return the squares of each of `keys`, shape `(1 or 2, cell_count)`."""
        prefixes, squares = np.divmod(split_keys(keys)[0], SQUARE_COUNT)
        return np.array([prefixes, squares] if self.measure == Measure.FLOWS else [squares])

    def compute_request_keys(self, requests: TripRequests, features: NetworkFeatures) -> Ints:
        """Return each request's cells, shape `(trip_count, 1 or 2)`; `NO_CELL` beyond the map."""
        if self.is_dated:  # A slot lies within one date, and so within one spend.
            slots = requests.local_hour // self.slot_hours
        else:
            slots = (requests.local_hour - _FIRST_SLOT_HOUR) % 24 // self.slot_hours
        if self.measure == Measure.HOURS:
            return slots[:, None]
        squares = get_squares(features.curb_xy, self.cell_size_m)[requests.curbs]
        is_external = requests.external_ends
        if self.measure == Measure.CURBS:
            locations, is_external = squares[:, :1], is_external[:, :1]
        elif self.measure == Measure.FLOWS:
            locations = join_locations(squares[:, :1], squares[:, 1:])
            is_external = is_external.any(axis=1, keepdims=True)
        else:
            locations = join_locations(np.arange(2), squares)
        return np.where(is_external, NO_CELL, join_keys(locations, slots[:, None]))


HOURLY = Resolution(Measure.HOURS, slot_hours=1)
TURNS = Resolution(Measure.TURNS)


def get_squares(xy: Floats, cell_size_m: float) -> Ints:
    """Return the location code of each point's square."""
    columns, rows = (xy // cell_size_m).astype(np.int64).T % 2**_COORDINATE_BITS
    squares: Ints = columns << _COORDINATE_BITS | rows
    return squares


def join_locations(prefix: Ints, squares: Ints) -> Ints:
    """Combine `squares` with another square, an endpoint or a direction."""
    return prefix << 2 * _COORDINATE_BITS | squares


def coarsen_locations(locations: Ints, level_count: int) -> Ints:
    """Return the locations of squares that are `2**level_count` times as wide."""
    low_bits = (1 << level_count) - 1
    return locations & ~(low_bits << _COORDINATE_BITS | low_bits)


def build_road_groupings(locations: Ints) -> list[Ints]:
    """Group the locations of a `SPEEDS` table, ever more finely: by area, direction and street."""
    prefixes, squares = np.divmod(locations, SQUARE_COUNT)
    undirected = join_locations(prefixes // DIRECTION_COUNT, squares)
    columns, rows = np.divmod(squares, 2**_COORDINATE_BITS)
    bearings = 2 * np.pi * prefixes / DIRECTION_COUNT
    along = np.rint(columns * np.sin(bearings) + rows * np.cos(bearings))
    across = np.rint(columns * np.cos(bearings) - rows * np.sin(bearings))
    groupings = [
        [coarsen_locations(undirected, 3)],
        [coarsen_locations(undirected, 2)],
        [coarsen_locations(locations, 2)],
        [coarsen_locations(undirected, 1)],
        [prefixes, across, along // 4],
        [coarsen_locations(locations, 1)],
        [prefixes, across, (along + 1) // 2],
        [undirected],
    ]
    return [np.unique(groups, axis=1, return_inverse=True)[1] for groups in groupings]


def join_keys(locations: Ints, slots: Ints) -> Ints:
    """Combine locations and time slots, which broadcast against each other."""
    return locations << _SLOT_BITS | slots


def split_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Invert `join_keys`."""
    return keys >> _SLOT_BITS, keys & (2**_SLOT_BITS - 1)
