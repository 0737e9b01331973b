"""The correspondence between the edges of two versions of a road network."""

import numpy as np
from scipy.spatial import KDTree

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_lonlat, to_xy

UNMATCHED = -1
MATCH_TOLERANCE_M = 5.0

_SAMPLE_FRACTIONS = np.linspace(0, 1, 5)
_CANDIDATE_COUNT = 4
"""Old edges examined per new edge. Parallel edges can have nearly the same geometry."""


def match_edges(old_network: RoadNetwork, new_network: RoadNetwork) -> Ints:
    """Find the same directed road in `old_network` for each edge of `new_network`.

    Two edges match if they have the same direction and points at equal fractions of their lengths
    are within `MATCH_TOLERANCE_M`. Node ids, edge order and the projection do not matter. A road
    that was split or merged is unmatched. Each old edge is matched at most once, closest first.

    Returns:
        Shape `(new_network.edge_count,)`: an index of an old edge, or `UNMATCHED` (-1).
    """
    old_xy = reproject_points(_sample_edge_points(old_network), old_network.crs, new_network.crs)
    old_edges, new_edges = _find_candidate_pairs(old_xy, _sample_edge_points(new_network))
    matches = np.full(new_network.edge_count, UNMATCHED)
    while len(new_edges):
        # Greedy matching: accept each pair that is the closest remaining one of both its edges.
        accepted = np.intersect1d(
            np.unique(old_edges, return_index=True)[1], np.unique(new_edges, return_index=True)[1]
        )
        matches[new_edges[accepted]] = old_edges[accepted]
        is_open = (matches[new_edges] == UNMATCHED) & ~np.isin(old_edges, old_edges[accepted])
        old_edges, new_edges = old_edges[is_open], new_edges[is_open]
    return matches


def reproject_points(xy: Floats, source_crs: str, target_crs: str) -> Floats:
    """Transform points of shape `(..., 2)`, in meters, from `source_crs` to `target_crs`."""
    if source_crs == target_crs:
        return xy
    return to_xy(to_lonlat(xy.reshape(-1, 2), source_crs), target_crs).reshape(xy.shape)


def _sample_edge_points(network: RoadNetwork) -> Floats:
    """Return evenly spaced points on each edge, shape `(edge_count, sample_count, 2)`."""
    edges = np.arange(network.edge_count)
    points = [
        network.locate_on_edges(edges, fraction * network.edge_length_m)[0]
        for fraction in _SAMPLE_FRACTIONS
    ]
    return np.stack(points, axis=1)


def _find_candidate_pairs(old_xy: Floats, new_xy: Floats) -> tuple[Ints, Ints]:
    """Return the old and new edge of each pair within the tolerance, closest pair first."""
    distances_m, neighbors = KDTree(old_xy.reshape(len(old_xy), -1)).query(
        new_xy.reshape(len(new_xy), -1),
        k=_CANDIDATE_COUNT,
        distance_upper_bound=MATCH_TOLERANCE_M * np.sqrt(len(_SAMPLE_FRACTIONS)),
    )
    new_edges, ranks = np.nonzero(np.isfinite(distances_m))
    old_edges = neighbors[new_edges, ranks]
    old_points, new_points = old_xy[old_edges], new_xy[new_edges]
    is_close = np.linalg.norm(old_points - new_points, axis=2).max(axis=1) <= MATCH_TOLERANCE_M
    # An edge shorter than the tolerance is also close to its own reverse.
    is_aligned = (np.diff(old_points, axis=1) * np.diff(new_points, axis=1)).sum(axis=(1, 2)) > 0
    order = np.lexsort((old_edges, new_edges, distances_m[new_edges, ranks]))
    order = order[(is_close & is_aligned)[order]]
    return old_edges[order], new_edges[order]
