"""Real or synthetic trips, as ragged arrays of fixes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey


@dataclass(frozen=True)
class Trips:
    """A collection of trips, each with strictly increasing times.

    Attributes:
        offsets: Shape `(trip_count + 1,)`. Trip i has the fixes `offsets[i]:offsets[i + 1]`.
        vehicle: Each trip's vehicle index, shape `(trip_count,)`.
        time_s: Seconds since 1970 in UTC, shape `(fix_count,)`.
        xy: Meters in the road network's projection, shape `(fix_count, 2)`.
    """

    offsets: Annotated[Ints, StoredKey("offsets")]
    vehicle: Annotated[Ints, StoredKey("vehicle")]
    time_s: Annotated[Floats, StoredKey("time_s")]
    xy: Annotated[Floats, StoredKey("xy")]

    @staticmethod
    def create_empty() -> Trips:
        """Return a collection without trips."""
        return Trips(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), np.empty((0, 2)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Ints:
        """The number of fixes of each trip."""
        return np.diff(self.offsets)

    @property
    def start_s(self) -> Floats:
        """The time of each trip's first fix."""
        return self.time_s[self.offsets[:-1]]

    @property
    def end_s(self) -> Floats:
        """The time of each trip's last fix."""
        return self.time_s[self.offsets[1:] - 1]

    @property
    def duration_s(self) -> Floats:
        """The time from each trip's first fix to its last."""
        return self.end_s - self.start_s

    @property
    def origin_xy(self) -> Floats:
        """The position of each trip's first fix, shape `(trip_count, 2)`."""
        return self.xy[self.offsets[:-1]]

    @property
    def destination_xy(self) -> Floats:
        """The position of each trip's last fix, shape `(trip_count, 2)`."""
        return self.xy[self.offsets[1:] - 1]

    @property
    def displacement_m(self) -> Floats:
        """The straight-line distance from each trip's origin to its destination."""
        return compute_norms(self.destination_xy - self.origin_xy)

    @cached_property
    def step_m(self) -> Floats:
        """Each fix's distance from the previous one; 0 for a trip's first fix."""
        return compute_norms(ragged.diff_rows(self.offsets, self.xy))

    @cached_property
    def step_s(self) -> Floats:
        """Each fix's time since the previous one; 0 for a trip's first fix."""
        return ragged.diff_rows(self.offsets, self.time_s)

    @cached_property
    def length_m(self) -> Floats:
        """The length of each trip's polyline of fixes, which is shorter than its route."""
        return ragged.sum_rows(self.offsets, self.step_m)

    def take(self, rows: Ints | Bools) -> Trips:
        """Return the trips that the indices or the mask `rows` select."""
        offsets, fix_indices = ragged.take_rows(self.offsets, rows)
        return Trips(offsets, self.vehicle[rows], self.time_s[fix_indices], self.xy[fix_indices])

    @staticmethod
    def concatenate(chunks: Sequence[Trips]) -> Trips:
        """Join `chunks` in order, keeping their vehicle indices."""
        return Trips(
            ragged.concatenate_offsets(chunk.offsets for chunk in chunks),
            np.concatenate([chunk.vehicle for chunk in chunks]),
            np.concatenate([chunk.time_s for chunk in chunks]),
            np.concatenate([chunk.xy for chunk in chunks]),
        )


def compute_norms(vectors: Floats) -> Floats:
    """Return the Euclidean lengths of `vectors`, of shape `(..., 2)`."""
    lengths: Floats = np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
    return lengths


def build_sort_keys(vehicle: Ints, time_s: Floats) -> Ints:
    """Return keys that sort by vehicle and then by time, to the second."""
    return vehicle.astype(np.int64) * 2**34 + time_s.astype(np.int64)
