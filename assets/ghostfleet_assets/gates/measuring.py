"""Subsampling and distance to roads, shared by the membership tests and the utility checks."""

import numpy as np
import shapely

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork


def subsample_indices(count: int, max_count: int) -> Ints:
    """Return a sorted random sample of at most `max_count` indices from `range(count)`.

    The seed is fixed, so that verdicts are reproducible.
    """
    return np.sort(np.random.default_rng(0).choice(count, min(max_count, count), replace=False))


class RoadDistanceIndex:
    """A spatial index of road centerlines, for nearest-road distance queries."""

    def __init__(self, network: RoadNetwork) -> None:
        edge_indices = ragged.get_row_ids(network.point_offsets)
        self._tree = shapely.STRtree(shapely.linestrings(network.point_xy, indices=edge_indices))

    def query_distance_m(self, xy: Floats) -> Floats:
        """Return the distance from each point of `xy`, shape `(n, 2)`, to the nearest road."""
        points = shapely.points(xy)
        nearest_roads = self._tree.geometries[self._tree.nearest(points)]
        distance_m: Floats = shapely.distance(points, nearest_roads)
        return distance_m
