"""Routes on the road network, and the matched, simulated or synthetic trips that follow them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.trips import Trips
from ghostfleet_resources.storage.artifact_store import Artifact

ROUTED_FILE = "routed.npz"
_ROUTES_PER_CHUNK = 30_000


@dataclass(frozen=True)
class Routes:
    """Nonempty, connected sequences of edges. Route i is `edges[offsets[i]:offsets[i + 1]]`."""

    offsets: Annotated[Ints, StoredKey("offsets")]
    edges: Annotated[Ints, StoredKey("edges")]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Ints:
        """The number of edges of each route."""
        return np.diff(self.offsets)

    def take(self, rows: Ints | Bools) -> Routes:
        """Return the routes that the indices or the mask `rows` select."""
        offsets, edge_indices = ragged.take_rows(self.offsets, rows)
        return Routes(offsets, self.edges[edge_indices])

    def iter_chunks(self) -> Iterator[tuple[int, Routes]]:
        """Yield at least one `(first_row, chunk)`, to bound the memory of per-edge work."""
        for first_row in range(0, max(len(self), 1), _ROUTES_PER_CHUNK):
            offsets = self.offsets[first_row : first_row + _ROUTES_PER_CHUNK + 1]
            yield first_row, Routes(offsets - offsets[0], self.edges[offsets[0] : offsets[-1]])

    @staticmethod
    def concatenate(chunks: Sequence[Routes]) -> Routes:
        """Join `chunks` in order."""
        offsets = ragged.concatenate_offsets(chunk.offsets for chunk in chunks)
        return Routes(offsets, np.concatenate([chunk.edges for chunk in chunks]))


@dataclass(frozen=True)
class RoutedTrips:
    """Trips with their routes. A trip's first and last fix are on its route's first and last edge.

    Attributes:
        trips: The fixes as observed, not snapped to the road.
        routes: One route for each trip.
        along_m: Each fix's distance along its route from the tail of the first edge, shape
            `(fix_count,)`. Nondecreasing within a trip.
        stored_external_ends: See `external_ends`. Absent in version 1.
    """

    trips: Annotated[Trips, StoredKey("trips")]
    routes: Annotated[Routes, StoredKey("routes")]
    along_m: Annotated[Floats, StoredKey("along_m")]
    stored_external_ends: Annotated[Bools | None, StoredKey("external_ends")] = None

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read the `ROUTED_FILE` of `artifact`."""
        return load_arrays(cls, artifact.directory / ROUTED_FILE)

    def __len__(self) -> int:
        return len(self.trips)

    @property
    def external_ends(self) -> Bools:
        """Whether each trip's origin and destination are beyond the map, shape `(trip_count, 2)`.

        At such an end, the fixes and the route stop at the external station: the road by which the
        trip crosses the map's boundary.
        """
        if self.stored_external_ends is None:
            return np.zeros((len(self), 2), dtype=bool)
        return self.stored_external_ends

    def take(self, rows: Ints | Bools) -> RoutedTrips:
        """Return the trips that the indices or the mask `rows` select."""
        _, fix_indices = ragged.take_rows(self.trips.offsets, rows)
        return RoutedTrips(
            self.trips.take(rows),
            self.routes.take(rows),
            self.along_m[fix_indices],
            self.external_ends[rows],
        )

    @staticmethod
    def concatenate(chunks: Sequence[RoutedTrips]) -> RoutedTrips:
        """Join `chunks` in order, keeping their vehicle indices."""
        return RoutedTrips(
            Trips.concatenate([chunk.trips for chunk in chunks]),
            Routes.concatenate([chunk.routes for chunk in chunks]),
            np.concatenate([chunk.along_m for chunk in chunks]),
            np.concatenate([chunk.external_ends for chunk in chunks]),
        )
