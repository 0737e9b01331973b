"""The result of map matching: trip segments that each follow one connected route."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips


@dataclass(frozen=True)
class MatchedSegments:
    """Matched segments, as a ragged array of fixes.

    Storing fix indices instead of copies halves the memory that a large fleet needs.

    Attributes:
        trip_indices: The input trip of each segment, shape `(segment_count,)`.
        offsets: Delimits each segment's fixes, shape `(segment_count + 1,)`.
        fix_indices: Indices into the fix arrays of the input trips, shape `(fix_count,)`.
        along_m: Each fix's distance along its segment's route, shape `(fix_count,)`.
        routes: One route per segment.
    """

    trip_indices: Ints
    offsets: Ints
    fix_indices: Ints
    along_m: Floats
    routes: Routes

    @property
    def distance_m(self) -> Floats:
        """The route distance from each segment's first fix to its last."""
        return self.along_m[self.offsets[1:] - 1] - self.along_m[self.offsets[:-1]]

    def cut_from(self, trips: Trips) -> RoutedTrips:
        """Return each segment as a routed trip. `trips` must be the input that was matched."""
        xy = trips.xy.take(self.fix_indices, axis=0)
        segments = Trips(
            self.offsets, trips.vehicle[self.trip_indices], trips.time_s[self.fix_indices], xy
        )
        return RoutedTrips(segments, self.routes, self.along_m)

    def take(self, rows: Ints | Bools) -> MatchedSegments:
        """Select segments by index or mask."""
        offsets, items = ragged.take_rows(self.offsets, rows)
        routes = self.routes.take(rows)
        return MatchedSegments(
            self.trip_indices[rows], offsets, self.fix_indices[items], self.along_m[items], routes
        )

    @classmethod
    def concatenate(cls, chunks: Sequence[MatchedSegments]) -> Self:
        """Concatenate results that index the same input trips."""
        return cls(
            np.concatenate([chunk.trip_indices for chunk in chunks]),
            ragged.concatenate_offsets(chunk.offsets for chunk in chunks),
            np.concatenate([chunk.fix_indices for chunk in chunks]),
            np.concatenate([chunk.along_m for chunk in chunks]),
            Routes.concatenate([chunk.routes for chunk in chunks]),
        )
