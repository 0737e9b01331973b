"""Candidate search: the nearest point of each edge near a fix, found with a spatial hash grid."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import inline_kernel, kernel
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.matching.hmm.prefetch import prefetch
from ghostfleet_resources.settings.matching import MatchingSettings

Records = NDArray[Any]
"""A one-dimensional NumPy structured array."""

MAX_CANDIDATES = 24
CANDIDATE_DTYPE = np.dtype(
    {
        "names": ["edge", "along_m", "distance_m2", "cost_per_m", "cost_to_head"],
        "formats": ["i8", "f8", "f8", "f4", "f4"],
    }
)
"""The projection of a fix onto an edge. `distance_m2` is its squared distance from the fix."""
_SEGMENT_DTYPE = np.dtype(
    {
        "names": ["x", "y", "direction_x", "direction_y", "length_m", "along_m", "edge"],
        "formats": ["f8", "f8", "f4", "f4", "f4", "f4", "i8"],
    }
)
"""A line segment of an edge: its start point, unit direction, length and offset along the edge."""
_SIMPLIFY_TOLERANCE_M = 1.0
"""Simplifying the edges with this tolerance removes more than half of the line segments."""


class SegmentGrid(NamedTuple):
    """A spatial hash: each square cell lists the line segments within `radius_m`, grouped by edge.

    Cell coordinates wrap around, so memory grows with road length and not with the map's extent.

    Attributes:
        segments: Records of `_SEGMENT_DTYPE`.
        edge_costs: The cost per meter and the total cost of each edge, shape `(edge_count, 2)`.
        offsets: Delimits each cell's `segment_indices`, shape `(cells_per_side**2 + 1,)`.
        segment_indices: Indices into `segments`.
        max_segments_per_cell: The largest number of segments in one cell.
        cells_per_side: The grid's width and height in cells, a power of two.
        cell_size_m: A cell's side length.
        radius_m: The maximum distance from a fix to a candidate.
        margin_m: A candidate is at most this much farther from the fix than the nearest edge is.
    """

    segments: Records
    edge_costs: Floats
    offsets: Ints
    segment_indices: Ints
    max_segments_per_cell: int
    cells_per_side: int
    cell_size_m: float
    radius_m: float
    margin_m: float


def build_segment_grid(
    network: RoadNetwork, edge_cost: Ints, settings: MatchingSettings
) -> SegmentGrid:
    """Build the spatial index of `network`. `edge_cost` has shape `(edge_count,)`."""
    cell_size_m = max(settings.radius_m / 2, 25.0)
    cells_per_side = 2 << int(np.log2(1 + 2 * network.edge_length_m.sum() / cell_size_m) / 2)
    grid = SegmentGrid(
        segments=_build_segments(network),
        edge_costs=np.column_stack([edge_cost / network.edge_length_m, edge_cost]).astype("f4"),
        offsets=np.zeros(cells_per_side**2 + 1, np.int64),
        segment_indices=np.empty(0, np.int32),
        max_segments_per_cell=0,
        cells_per_side=cells_per_side,
        cell_size_m=cell_size_m,
        radius_m=float(settings.radius_m),
        margin_m=5.0 * settings.noise_m,
    )
    _fill_cells(grid, count_only=True)
    cell_sizes = grid.offsets
    grid = grid._replace(
        offsets=np.cumsum(cell_sizes),
        segment_indices=np.empty(cell_sizes.sum(), np.int32),
        max_segments_per_cell=int(cell_sizes.max()),
    )
    _fill_cells(grid, count_only=False)
    return grid


def _build_segments(network: RoadNetwork) -> Records:
    # The distance along the edge is passed as z, so that it survives simplification.
    points = np.column_stack([network.point_xy, network.point_along_m])
    lines = shapely.linestrings(points, indices=ragged.get_row_ids(network.point_offsets))
    lines = shapely.simplify(lines, _SIMPLIFY_TOLERANCE_M)
    points, edges = shapely.get_coordinates(lines, include_z=True, return_index=True)
    starts = np.flatnonzero(np.diff(edges) == 0)
    x, y, along_m = points[starts].T
    vectors = points[starts + 1, :2] - points[starts, :2]
    length_m = np.maximum(compute_norms(vectors), 1e-6)
    columns = [x, y, *(vectors.T / length_m), length_m, along_m, edges[starts]]
    return np.asarray(np.rec.fromarrays(columns, dtype=_SEGMENT_DTYPE)).view(_SEGMENT_DTYPE)


@kernel
def _fill_cells(grid: SegmentGrid, count_only: bool) -> None:
    """Run one pass of a counting sort: count each cell's segments, or fill cells backwards."""
    max_distance_m = grid.radius_m + grid.cell_size_m * 0.71  # Half of the cell's diagonal.
    for i in range(len(grid.segments)):
        segment = grid.segments[i]
        delta_x = segment["direction_x"] * segment["length_m"]
        delta_y = segment["direction_y"] * segment["length_m"]
        west, east = _get_cell_range(segment["x"], delta_x, max_distance_m, grid.cell_size_m)
        south, north = _get_cell_range(segment["y"], delta_y, max_distance_m, grid.cell_size_m)
        for row in range(south, north):
            for column in range(west, east):
                x, y = (column + 0.5) * grid.cell_size_m, (row + 0.5) * grid.cell_size_m
                if _project_onto_segment(segment, x, y)[1] <= max_distance_m * max_distance_m:
                    cell = _get_cell_index(grid, x, y)
                    grid.offsets[cell] += 1 if count_only else -1
                    if not count_only:
                        grid.segment_indices[grid.offsets[cell]] = i


@inline_kernel
def _get_cell_range(
    start_m: float, delta_m: float, padding_m: float, cell_size_m: float
) -> tuple[int, int]:
    """Return the half-open range of cells that a padded interval covers on one axis."""
    low_m, high_m = start_m + min(delta_m, 0.0) - padding_m, start_m + max(delta_m, 0.0) + padding_m
    return int(low_m // cell_size_m), int(high_m // cell_size_m) + 1


@inline_kernel
def _get_cell_index(grid: SegmentGrid, x: float, y: float) -> int:
    column, row = int(np.floor(x / grid.cell_size_m)), int(np.floor(y / grid.cell_size_m))
    wrap_mask = grid.cells_per_side - 1
    return (row & wrap_mask) * grid.cells_per_side + (column & wrap_mask)


@inline_kernel
def _project_onto_segment(segment: Any, x: float, y: float) -> tuple[float, float]:
    """Return the nearest point's offset along `segment`, and its squared distance from (x, y)."""
    x, y = x - segment["x"], y - segment["y"]
    dot_product = x * segment["direction_x"] + y * segment["direction_y"]
    along_m = min(max(dot_product, 0.0), segment["length_m"])
    x, y = x - along_m * segment["direction_x"], y - along_m * segment["direction_y"]
    return along_m, x * x + y * y


@inline_kernel
def find_candidates(
    grid: SegmentGrid, x: float, y: float, is_first_fix: bool, candidates: Records
) -> int:
    """Write up to `MAX_CANDIDATES` candidates for the fix at (x, y), and return their count.

    An edge's tail duplicates the heads of its predecessors, so it is a candidate only if
    `is_first_fix`. `candidates` needs capacity for `grid.max_segments_per_cell` records.
    """
    count, min_distance_m2 = _project_onto_cell_edges(grid, x, y, candidates)
    radius_m = min(grid.radius_m, np.sqrt(min_distance_m2) + grid.margin_m)
    while True:
        kept_count = 0
        for i in range(count):
            candidate = candidates[np.uint64(kept_count)] = candidates[i]
            is_near = candidate["distance_m2"] <= radius_m * radius_m
            kept_count += is_near & (is_first_fix | (candidate["along_m"] > 0))
        if kept_count <= MAX_CANDIDATES or (0.9 * radius_m) ** 2 <= min_distance_m2 + 1:
            break
        count, radius_m = kept_count, 0.9 * radius_m
    count = min(kept_count, MAX_CANDIDATES)
    for i in range(count):
        candidate = candidates[i]
        candidate["cost_per_m"] = cost_per_m = grid.edge_costs[candidate["edge"], 0]
        edge_cost = grid.edge_costs[candidate["edge"], 1]
        candidate["cost_to_head"] = edge_cost - cost_per_m * candidate["along_m"]
    return count


@inline_kernel
def prefetch_cells(grid: SegmentGrid, xy: Floats, fix: int) -> None:
    """Prefetch the grid memory that the two fixes after index `fix` will read."""
    next_fix, second_fix = min(fix + 1, len(xy) - 1), min(fix + 2, len(xy) - 1)
    prefetch(grid.offsets, _get_cell_index(grid, xy[second_fix, 0], xy[second_fix, 1]))
    start = grid.offsets[_get_cell_index(grid, xy[next_fix, 0], xy[next_fix, 1])]
    prefetch(grid.segment_indices, start)
    prefetch(grid.segment_indices, start + 16)


@inline_kernel
def _project_onto_cell_edges(
    grid: SegmentGrid, x: float, y: float, candidates: Records
) -> tuple[int, float]:
    """Write one candidate per edge in the cell. Return the count and the minimum `distance_m2`."""
    cell = _get_cell_index(grid, x, y)
    count, edge, best_along_m, best_distance_m2, min_distance_m2 = 0, -1, 0.0, np.inf, np.inf
    # For speed, the loop is branchless, and unsigned indices skip Numba's wraparound check.
    for entry_index in range(grid.offsets[cell], grid.offsets[cell + 1]):
        segment = grid.segments[np.uint64(grid.segment_indices[np.uint64(entry_index)])]
        offset_m, distance_m2 = _project_onto_segment(segment, x, y)
        is_new_edge = segment["edge"] != edge
        is_best = is_new_edge | (distance_m2 < best_distance_m2)
        count, edge = count + is_new_edge, segment["edge"]
        best_along_m = segment["along_m"] + offset_m if is_best else best_along_m
        best_distance_m2 = distance_m2 if is_best else best_distance_m2
        min_distance_m2 = min(min_distance_m2, distance_m2)
        candidate = candidates[np.uint64(count - 1)]
        candidate["edge"], candidate["along_m"] = edge, best_along_m
        candidate["distance_m2"] = best_distance_m2
    return count, min_distance_m2
