"""The directed edges read from a map file, and their conversion to a `RoadNetwork`."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.edge_tags import EdgeTags, WayTags
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import get_utm_crs, to_xy
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_resources.errors import InputError

MAX_EDGES = 2_000_000
MAX_EXTENT_KM = 500
# Rounding to millimeters removes the differences between machines in a projection's last bits.
_DECIMALS = 3
_MIN_EDGE_LENGTH_M = 0.01
_MIN_CONNECTED_FRACTION = 0.25


@dataclass(frozen=True)
class EdgeList:
    """Directed road edges. The polyline of edge `i` is `points[offsets[i]:offsets[i + 1]]`.

    Attributes:
        tail: Shape `(edge_count,)`; the OSM id of the start node.
        head: Shape `(edge_count,)`; the OSM id of the end node.
        road_class: Shape `(edge_count,)`; an index into `ROAD_CLASSES`.
        speed_mps: Shape `(edge_count,)`; the free-flow speed.
        offsets: Shape `(edge_count + 1,)`.
        points: Shape `(point_count, 2)`; longitude and latitude, until `build_network` projects
            them to meters.
        tag_index: Shape `(edge_count,)`; an index into `way_tags`.
        way_tags: The tags, which several edges may share.
    """

    tail: Ints
    head: Ints
    road_class: Ints
    speed_mps: Floats
    offsets: Ints
    points: Floats
    tag_index: Ints
    way_tags: Sequence[WayTags]

    def __len__(self) -> int:
        return len(self.tail)

    def take(self, rows: Ints | Bools) -> EdgeList:
        """Return the edges selected by an index array or a mask."""
        offsets, point_indices = ragged.take_rows(self.offsets, rows)
        return EdgeList(
            self.tail[rows],
            self.head[rows],
            self.road_class[rows],
            self.speed_mps[rows],
            offsets,
            self.points[point_indices],
            self.tag_index[rows],
            self.way_tags,
        )

    def rank_tags(self) -> Ints:
        """Return a sort key for each edge's tags that does not depend on the order of the file."""
        order = sorted(range(len(self.way_tags)), key=self.way_tags.__getitem__)
        return np.argsort(order)[self.tag_index]

    def index_nodes(self) -> tuple[Ints, Ints, Ints]:
        """Return the sorted OSM node ids, and each edge's tail and head as indices into them."""
        osmids, indices = np.unique(np.concatenate([self.tail, self.head]), return_inverse=True)
        return osmids, indices[: len(self)], indices[len(self) :]


def split_at_barriers(
    edges: EdgeList, barrier_ids: Collection[int], drop_counts: Counter[str]
) -> EdgeList:
    """Replace each barrier node by one dead end per neighbor, with an unused negative id."""
    endpoints = np.column_stack([edges.tail, edges.head])
    is_barrier = np.isin(endpoints, list(barrier_ids))
    if not is_barrier.any():
        return edges
    drop_counts["barriers_closed_to_cars"] += len(np.unique(endpoints[is_barrier]))
    sides = np.column_stack([endpoints[is_barrier], endpoints[:, ::-1][is_barrier]])
    _, side_indices = np.unique(sides, axis=0, return_inverse=True)
    endpoints[is_barrier] = endpoints.min(initial=0) - 1 - side_indices
    return replace(edges, tail=endpoints[:, 0], head=endpoints[:, 1])


def build_network(edges: EdgeList, drop_counts: Counter[str]) -> RoadNetwork:
    """Project the largest strongly connected component of `edges` to its UTM zone.

    The result does not depend on the order of `edges`. Dropped edges are added to `drop_counts`.

    Raises:
        InputError: No connected roads remain, the coordinates are not degrees, or the map exceeds
            `MAX_EDGES` or `MAX_EXTENT_KM`.
    """
    _require_edges(edges, drop_counts)
    if not (np.abs(edges.points) <= (180, 90)).all():
        raise InputError("The map's coordinates are not degrees, and it declares no other CRS.")
    connected_edges = edges.take(_get_largest_component_mask(edges))
    _require_connectivity(len(connected_edges), len(edges))
    drop_counts["edges_not_connected"] += len(edges) - len(connected_edges)

    crs = get_utm_crs(*np.median(connected_edges.points, axis=0))
    xy = to_xy(connected_edges.points, crs).round(_DECIMALS)
    _require_size_limits(len(connected_edges), xy)
    sorted_edges = _sort_edges(_remove_repeated_points(replace(connected_edges, points=xy)))

    osmids, tail, head = sorted_edges.index_nodes()
    node_xy = np.empty((len(osmids), 2))
    node_xy[tail] = sorted_edges.points[sorted_edges.offsets[:-1]]
    return RoadNetwork(
        crs=crs,
        node_osmid=osmids.astype(np.int64),
        node_xy=node_xy,
        edge_tail=tail.astype(np.int32),
        edge_head=head.astype(np.int32),
        edge_class=sorted_edges.road_class.astype(np.int8),
        edge_speed_mps=sorted_edges.speed_mps.round(_DECIMALS),
        point_offsets=sorted_edges.offsets,
        point_xy=sorted_edges.points,
        edge_tags=EdgeTags.from_rows([edges.way_tags[i] for i in sorted_edges.tag_index.tolist()]),
    )


def _require_edges(edges: EdgeList, drop_counts: Counter[str]) -> None:
    if len(edges):
        return
    if drop_counts["segments_beyond_the_extract"]:
        cause = (
            "the nodes of its ways are missing. Export it with them: in Overpass, with "
            "`(._;>;); out;` or `out geom;`"
        )
    elif closed_count := drop_counts["ways_not_for_cars"] + drop_counts["edges_not_for_cars"]:
        cause = f"the highway or access tags of {closed_count:,} ways close them to taxis"
    elif drop_counts["ways_deleted"]:
        cause = "its ways are marked as deleted"
    else:
        cause = "it has no edge, or no way with a highway tag that leads to a junction"
    raise InputError(f"The map has no roads that a taxi can drive: {cause}. Check roads.source.")


def _require_connectivity(connected_count: int, edge_count: int) -> None:
    if connected_count < _MIN_CONNECTED_FRACTION * edge_count:
        raise InputError(
            f"{edge_count - connected_count:,} of the map's {edge_count:,} edges are not connected "
            "to the rest in both directions. In roads.source, lines that meet must share a node, "
            "and a two-way street needs an edge in each direction or oneway=no. If the map covers "
            "separate areas, clip it to the fleet's."
        )


def _require_size_limits(edge_count: int, xy: Floats) -> None:
    extent_km = np.ptp(xy, axis=0).max() / 1000
    if edge_count > MAX_EDGES or not extent_km <= MAX_EXTENT_KM:
        raise InputError(
            f"The map has {edge_count:,} edges and is {extent_km:,.0f} km across; the limits are "
            f"{MAX_EDGES:,} edges and {MAX_EXTENT_KM} km. Clip it to the fleet's area."
        )


def _get_largest_component_mask(edges: EdgeList) -> Bools:
    """Select the largest strongly connected component, in which a route always exists."""
    osmids, tail, head = edges.index_nodes()
    graph = coo_array((np.ones(len(tail)), (tail, head)), shape=(len(osmids), len(osmids)))
    _, labels = connected_components(graph, connection="strong")
    node_mask = labels == labels[np.bincount(labels)[labels].argmax()]
    edge_mask: Bools = node_mask[tail] & node_mask[head]
    return edge_mask


def _remove_repeated_points(edges: EdgeList) -> EdgeList:
    """Remove zero-length segments. A zero-length edge is extended, so its nodes stay connected."""
    keep_mask = compute_norms(ragged.diff_rows(edges.offsets, edges.points)) > 0
    zero_length_ends = edges.offsets[1:][~ragged.has_any_in_row(edges.offsets, keep_mask)] - 1
    points = edges.points.copy()
    points[zero_length_ends, 0] += _MIN_EDGE_LENGTH_M
    keep_mask[zero_length_ends] = keep_mask[edges.offsets[:-1]] = True
    offsets = np.searchsorted(np.flatnonzero(keep_mask), edges.offsets)
    return replace(edges, offsets=offsets, points=points[keep_mask])


def _sort_edges(edges: EdgeList) -> EdgeList:
    """Sort by tail and head, and order parallel edges by their geometry and attributes."""
    length_m = ragged.sum_rows(
        edges.offsets, compute_norms(ragged.diff_rows(edges.offsets, edges.points))
    )
    x, y = edges.points[edges.offsets[:-1] + 1].T
    sort_keys = (edges.speed_mps, edges.road_class, y, x, length_m, edges.head, edges.tail)
    return edges.take(np.lexsort((edges.rank_tags(), *sort_keys)))
