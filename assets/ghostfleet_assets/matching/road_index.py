"""Geometric comparisons of fixes with the roads, which are independent of the matcher.

In a dense city almost any trace matches some route, so a match rate cannot reveal a wrong map.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.ndimage import distance_transform_edt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import compute_norms

_CELL_M = 10
_RASTER_CELLS = 1600
_MAX_SHIFT_CELLS = 150
"""Covers the usual datum shifts. BD-09's, the largest, is about 1.3 km."""
_DISTANCE_CAP_M = 40
_DENSITY_CELL_M = 2000
_MIN_SHIFT_FIXES = 100
# A translation explains the fixes if it reduces their mean distance below both of these limits.
_MAX_RESIDUAL_RATIO = 0.75
_MAX_RESIDUAL_M = 17
_TIE_FRACTION = 0.15
_CHANCE_RATIO = 0.85
_CHANCE_CELLS = 30

_MIN_MEDIAN_MULTIPLE = 3
"""In a noisy feed, an off-road fix is also this many times as far as the median fix."""
_DENSITY_RADIUS_M = 15
_BACKGROUND_RADIUS_M = 45
_MIN_RIDGE_FRACTION = 0.22
"""The smaller circle has 1/9 of the larger one's uniform scatter, and 1/3 of a line's fixes."""
_MIN_NEIGHBOR_COUNT = 6
_LINK_CELL_M = 20
_LINK_DISTANCE_M = 100
"""Bridges the gap at a cross street, near which fixes are not off the roads."""
_MIN_STREET_LENGTH_M = 200
_MIN_STREET_FIXES = 30
_MIN_STREET_VEHICLES = 3


class RoadIndex:
    """An R-tree of a network's edges."""

    def __init__(self, network: RoadNetwork) -> None:
        edge_indices = ragged.get_row_ids(network.point_offsets)
        self._lines = shapely.linestrings(network.point_xy, indices=edge_indices)
        self._tree = shapely.STRtree(self._lines)

    def snap_points(self, xy: Floats) -> Floats:
        """Return the nearest point of a road to each row of `xy`, shape `(n, 2)`."""
        points = shapely.points(xy)
        connectors = shapely.shortest_line(points, self._lines[self._tree.nearest(points)])
        snapped_xy: Floats = shapely.get_coordinates(connectors)[1::2]
        return snapped_xy

    def rasterize_distances(self, xy: Floats) -> DistanceRaster:
        """Compute the distance transform of the roads, in a window around the densest of `xy`."""
        cells, counts = np.unique(xy // _DENSITY_CELL_M, axis=0, return_counts=True)
        size_m = _RASTER_CELLS * _CELL_M
        origin_xy = (cells[counts.argmax()] + 0.5) * _DENSITY_CELL_M - size_m / 2
        lines = self._lines[self._tree.query(shapely.box(*origin_xy, *(origin_xy + size_m)))]
        road_xy = shapely.get_coordinates(shapely.segmentize(lines, _CELL_M))
        is_off_road = np.ones((_RASTER_CELLS, _RASTER_CELLS), bool)
        is_off_road[*_to_raster_cells(road_xy, origin_xy, margin=0).T] = False
        distances_m = np.minimum(distance_transform_edt(is_off_road) * _CELL_M, _DISTANCE_CAP_M)
        return DistanceRaster(origin_xy, distances_m.astype(np.float32))


@dataclass(frozen=True)
class Shift:
    """The translation of some fixes from the roads.

    Attributes:
        offset_xy: Meters east and north of the roads; zero if no translation explains the fixes.
        is_unrelated: Whether the fixes are no nearer to the roads than displaced fixes would be.
    """

    offset_xy: Floats
    is_unrelated: bool


@dataclass(frozen=True)
class DistanceRaster:
    """The capped distance to the nearest road, on a square grid indexed by `[x, y]`."""

    origin_xy: Floats
    distances_m: Floats

    def estimate_shift(self, xy: Floats) -> Shift | None:
        """Register `xy` to the roads by chamfer matching. Return None if there are too few."""
        radius = _MAX_SHIFT_CELLS
        cells = np.unique(_to_raster_cells(xy, self.origin_xy, margin=radius), axis=0)
        if len(cells) < _MIN_SHIFT_FIXES:
            return None
        costs = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
        for x, y in cells - radius:
            costs += self.distances_m[x : x + len(costs), y : y + len(costs)]
        cost, min_cost = costs[radius, radius], costs.min()
        nearby = slice(radius - _CHANCE_CELLS, radius + _CHANCE_CELLS + 1)
        is_unrelated = bool(cost > _CHANCE_RATIO * np.median(costs[nearby, nearby]))
        if min_cost >= min(_MAX_RESIDUAL_RATIO * cost, _MAX_RESIDUAL_M * len(cells)):
            return Shift(np.zeros(2), is_unrelated)
        # A regular street grid fits again at each block, so the shortest good translation is taken.
        candidates = np.argwhere(costs <= min_cost + _TIE_FRACTION * (cost - min_cost)) - radius
        offsets_xy = -_CELL_M * candidates.astype(float)
        return Shift(offsets_xy[compute_norms(offsets_xy).argmin()], is_unrelated)


@dataclass(frozen=True)
class MissingStreet:
    """A line of dense traffic where the map has no road. `xy` holds its real fixes."""

    xy: Floats

    @property
    def length_m(self) -> float:
        """The diagonal of the fixes' bounding box."""
        return float(compute_norms(np.ptp(self.xy, axis=0)))


def find_missing_streets(
    xy: Floats, road_xy: Floats, vehicle: Ints, min_distance_m: float
) -> list[MissingStreet]:
    """Cluster the off-road fixes into streets, and list them with the busiest first.

    Args:
        xy: Fixes of moving vehicles, shape `(n, 2)`.
        road_xy: The nearest point of a road to each.
        vehicle: The vehicle of each.
        min_distance_m: The distance beyond which a fix is off the roads.
    """
    distances_m = compute_norms(xy - road_xy)
    rows = np.flatnonzero(
        distances_m > max(min_distance_m, _MIN_MEDIAN_MULTIPLE * float(np.median(distances_m)))
    )
    tree = KDTree(xy)
    count, background_count = (
        tree.query_ball_point(xy[rows], radius_m, return_length=True)
        for radius_m in (_DENSITY_RADIUS_M, _BACKGROUND_RADIUS_M)
    )
    # A street is a ridge of density, and GPS noise between tall buildings is not.
    rows = rows[(count >= _MIN_NEIGHBOR_COUNT) & (count > _MIN_RIDGE_FRACTION * background_count)]
    if not len(rows):
        return []
    cells, cell_indices = np.unique(xy[rows] // _LINK_CELL_M, axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(_LINK_DISTANCE_M / _LINK_CELL_M, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(cells), len(cells)))
    labels = connected_components(graph, directed=False)[1][cell_indices]
    clusters = (rows[labels == label] for label in np.argsort(-np.bincount(labels)))
    return [
        street
        for cluster in clusters
        if (street := MissingStreet(xy[cluster])).length_m >= _MIN_STREET_LENGTH_M
        and len(cluster) >= _MIN_STREET_FIXES
        and len(np.unique(vehicle[cluster])) >= _MIN_STREET_VEHICLES
    ]


def _to_raster_cells(xy: Floats, origin_xy: Floats, margin: int) -> Ints:
    """Return the cells of those points that are at least `margin` cells inside the raster."""
    cells = ((xy - origin_xy) // _CELL_M).astype(int)
    inside_cells: Ints = cells[((cells >= margin) & (cells < _RASTER_CELLS - margin)).all(axis=1)]
    return inside_cells
