"""Fixed-length shape descriptors of trips, and exact nearest-neighbor search among them.

A trip is resampled to 24 points, evenly spaced by arc length. The distance between two trips is
the root mean square distance between corresponding points, after removing a translation of up to
100 m. A descriptor holds the points' discrete cosine transform (DCT), which preserves distances.
Its first pair of coefficients is the centroid and the next few carry nearly all of the shape, so
a k-d tree on those prunes well.

Arrays of descriptors have shape `(trip_count, 2 * POINT_COUNT)`, with x and y interleaved.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from sklearn.neighbors import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import kernel, map_chunks
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.core.trips import Trips, compute_norms

POINT_COUNT = 24
TRANSLATION_TOLERANCE_M = 100.0
_DCT_MATRIX = dct(np.eye(POINT_COUNT), axis=0, norm="ortho") / np.sqrt(POINT_COUNT)
_INDEXED_DIMENSION_COUNT = 10
_CENTROID_WEIGHT = 0.3
"""The translation tolerance weakens pruning by centroid, so the tree splits on it less often."""
_CHUNK_SIZE = 20_000


def compute_fix_descriptors(trips: Trips) -> Floats:
    """Return the descriptors of the polylines through each trip's fixes."""

    def compute_chunk(start: int, stop: int) -> Floats:
        chunk = trips.take(np.arange(start, stop))
        return _compute_descriptors(chunk.offsets, chunk.xy)

    return np.concatenate(map_chunks(compute_chunk, len(trips), chunk_size=_CHUNK_SIZE))


def compute_route_descriptors(trips: Trips, routes: Routes, network: RoadNetwork) -> Floats:
    """Return the descriptors of the polylines from first fix, through route nodes, to last fix."""
    origin_xy, destination_xy = trips.origin_xy, trips.destination_xy

    def compute_chunk(start: int, stop: int) -> Floats:
        chunk = routes.take(np.arange(start, stop))
        xy = network.node_xy[network.edge_tail[chunk.edges]]
        xy[chunk.offsets[:-1]] = origin_xy[start:stop]
        xy = np.insert(xy, chunk.offsets[1:], destination_xy[start:stop], axis=0)
        return _compute_descriptors(ragged.sizes_to_offsets(chunk.sizes + 1), xy)

    return np.concatenate(map_chunks(compute_chunk, len(trips), chunk_size=_CHUNK_SIZE))


def _compute_descriptors(offsets: Ints, xy: Floats) -> Floats:
    if not len(xy):
        return np.zeros((0, 2 * POINT_COUNT), np.float32)
    step_m = compute_norms(ragged.diff_rows(offsets, xy))
    step_m[offsets[:-1]] = 1  # Separates each polyline's start from the previous one's end.
    along_m = np.cumsum(step_m)
    sample_m = np.linspace(along_m[offsets[:-1]], along_m[offsets[1:] - 1], POINT_COUNT, axis=1)
    coefficients = [np.interp(sample_m, along_m, axis) @ _DCT_MATRIX.T for axis in xy.T]
    return np.stack(coefficients, axis=2).reshape(-1, 2 * POINT_COUNT).astype(np.float32)


class NearestTrips(NamedTuple):
    """Each query's nearest trip index and its distance; -1 and infinity if none is in range."""

    trip: Ints
    distance_m: Floats


class DescriptorIndex:
    """A k-d tree over one or more descriptors, each labeled with its vehicle."""

    def __init__(self, descriptors: Floats, vehicle: Ints) -> None:
        weights = np.where(np.arange(_INDEXED_DIMENSION_COUNT) < 2, _CENTROID_WEIGHT, 1)
        tree = KDTree(descriptors[:, :_INDEXED_DIMENSION_COUNT] * weights, 16)
        _, order, nodes, boxes = tree.get_arrays()
        self._trip_indices = np.append(order, -1)  # Index -1, "not found", maps to -1.
        self._tree_arrays = (
            descriptors[order],
            vehicle[order].astype(np.int64),
            np.column_stack([nodes["idx_start"], nodes["idx_end"]]),
            np.ascontiguousarray((boxes / weights).transpose(1, 0, 2), np.float32),
        )

    def find_nearest(
        self, queries: Floats, max_distance_m: float | Floats, *, excluded_vehicle: int | Ints = -1
    ) -> NearestTrips:
        """Find each query's nearest trip within `max_distance_m`, ignoring `excluded_vehicle`.

        Both parameters are scalars, or have one value per query.
        """
        radius_m = np.full(len(queries), max_distance_m, np.float64)
        excluded = np.full(len(queries), excluded_vehicle, np.int64)

        def search_chunk(start: int, stop: int) -> tuple[Ints, Floats]:
            rows = slice(start, stop)
            return _search_tree(*self._tree_arrays, queries[rows], radius_m[rows], excluded[rows])

        indices, distances_m = zip(
            *map_chunks(search_chunk, len(queries), chunk_size=2_000), strict=True
        )
        return NearestTrips(
            self._trip_indices[np.concatenate(indices)], np.concatenate(distances_m)
        )


@kernel
def _search_tree(
    descriptors: Floats,
    vehicle: Ints,
    node_ranges: Ints,
    boxes: Floats,
    queries: Floats,
    radius_m: Floats,
    excluded_vehicle: Ints,
) -> tuple[Ints, Floats]:
    """Search depth first, nearer child first. Node n has children 2n + 1 and 2n + 2."""
    indices, distance_m = np.full(len(queries), -1), np.full(len(queries), np.inf)
    stack, lower_bounds = np.zeros(128, np.int64), np.zeros(128)
    for query_index, query in enumerate(queries):
        min_squared, depth = radius_m[query_index] ** 2, 1
        stack[0], lower_bounds[0] = 0, 0.0
        while depth:
            depth -= 1
            node = stack[depth]
            if lower_bounds[depth] > min_squared:
                continue
            if 2 * node + 1 < len(node_ranges):
                left_bound = _compute_lower_bound(query, boxes, 2 * node + 1)
                right_bound = _compute_lower_bound(query, boxes, 2 * node + 2)
                left_slot = depth + (left_bound < right_bound)
                right_slot = 2 * depth + 1 - left_slot
                stack[left_slot], lower_bounds[left_slot] = 2 * node + 1, left_bound
                stack[right_slot], lower_bounds[right_slot] = 2 * node + 2, right_bound
                depth += 2
                continue
            for index in range(node_ranges[node, 0], node_ranges[node, 1]):
                squared = _compute_squared_distance(query, descriptors, index, min_squared)
                if squared <= min_squared and vehicle[index] != excluded_vehicle[query_index]:
                    min_squared = squared
                    indices[query_index], distance_m[query_index] = index, np.sqrt(squared)
    return indices, distance_m


@kernel
def _compute_squared_distance(
    query: Floats, descriptors: Floats, index: int, upper_bound: float
) -> float:
    """Return the squared distance, or a partial sum as soon as it exceeds `upper_bound`."""
    total = _compute_translation_cost(
        query[0] - descriptors[index, 0], query[1] - descriptors[index, 1]
    )
    for i in range(2, 2 * POINT_COUNT, 2):
        if total > upper_bound:
            break
        dx, dy = query[i] - descriptors[index, i], query[i + 1] - descriptors[index, i + 1]
        total += dx**2 + dy**2
    return total


@kernel
def _compute_lower_bound(query: Floats, boxes: Floats, node: int) -> float:
    """Return a lower bound on the squared distance to any descriptor in `node`."""
    total = _compute_translation_cost(
        _compute_axis_distance(query, boxes, node, 0), _compute_axis_distance(query, boxes, node, 1)
    )
    for axis in range(2, _INDEXED_DIMENSION_COUNT):
        total += _compute_axis_distance(query, boxes, node, axis) ** 2
    return total


@kernel
def _compute_axis_distance(query: Floats, boxes: Floats, node: int, axis: int) -> float:
    return float(max(boxes[node, 0, axis] - query[axis], query[axis] - boxes[node, 1, axis], 0.0))


@kernel
def _compute_translation_cost(dx: float, dy: float) -> float:
    """Return the square of the centroid distance in excess of `TRANSLATION_TOLERANCE_M`."""
    return float(max(np.sqrt(dx * dx + dy * dy) - TRANSLATION_TOLERANCE_M, 0.0) ** 2)
