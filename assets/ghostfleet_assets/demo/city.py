"""The road network of the demo city, which lies on a fictional island in the Atlantic."""

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.demo.street_plan import Street, generate_streets

CRS = "+proj=tmerc +lat_0=42 +lon_0=-27 +datum=WGS84 +units=m"
TIMEZONE = "Atlantic/Azores"
_SPEED_LIMIT_KPH = {"trunk": 80, "primary": 60, "secondary": 50, "tertiary": 40, "residential": 30}
_JUNCTION_MERGE_DISTANCE_M = 35

_Edge = tuple[Street, Floats]
"""A street, and the `(n, 2)` polyline of one direction of it between two junctions."""


def build_city(seed: int) -> RoadNetwork:
    """Generate a street plan from `seed`, and convert it to a strongly connected road network."""
    segments = _split_at_intersections(generate_streets(np.random.default_rng(seed)))
    node_xy, segment_nodes = _merge_junctions(np.array([points[[0, -1]] for _, points in segments]))
    edges: dict[tuple[int, int], _Edge] = {}
    for (street, points), (tail, head) in zip(segments, segment_nodes.tolist(), strict=True):
        if tail != head:
            polyline = np.vstack([node_xy[tail], points[1:-1], node_xy[head]])
            edges.setdefault((tail, head), (street, polyline))
            if not street.is_one_way:
                edges.setdefault((head, tail), (street, polyline[::-1]))
    return _build_connected_network(node_xy, edges)


def _split_at_intersections(streets: list[Street]) -> list[_Edge]:
    """Split `streets` into segments that keep their direction and order, so major roads lead."""
    lines = np.array([street.line for street in streets])
    segments = shapely.get_parts(shapely.node(shapely.multilinestrings(lines)))
    first_point, second_point = (
        shapely.line_interpolate_point(segments, fraction, normalized=True)
        for fraction in (0.4, 0.6)
    )
    street_indices = shapely.STRtree(lines).nearest(first_point)
    first_m, second_m = (
        shapely.line_locate_point(lines[street_indices], point)
        for point in (first_point, second_point)
    )
    segments = np.where(first_m > second_m, shapely.reverse(segments), segments)
    return [
        (streets[street_indices[index]], shapely.get_coordinates(segments[index]))
        for index in np.argsort(street_indices)
    ]


def _merge_junctions(endpoint_xy: Floats) -> tuple[Floats, Ints]:
    """Cluster nearby endpoints, of shape `(segment_count, 2, 2)`, into nodes.

    Returns:
        The nodes' positions, of shape `(node_count, 2)`, and the node of each endpoint, of shape
        `(segment_count, 2)`.
    """
    points = endpoint_xy.reshape(-1, 2)
    close_pairs = KDTree(points).query_pairs(_JUNCTION_MERGE_DISTANCE_M, output_type="ndarray")
    nodes = _label_components(close_pairs, len(points), "weak")
    return ragged.compute_group_means(nodes, points), nodes.reshape(-1, 2)


def _build_connected_network(node_xy: Floats, edges: dict[tuple[int, int], _Edge]) -> RoadNetwork:
    """Keep the largest strongly connected component, because one-way streets isolate some nodes."""
    node_pairs = np.array(sorted(edges))
    labels = _label_components(node_pairs, len(node_xy), "strong")
    node_mask = labels == np.bincount(labels).argmax()
    node_pairs = node_pairs[node_mask[node_pairs].all(axis=1)]
    streets, polylines = zip(*(edges[tail, head] for tail, head in node_pairs), strict=True)
    edge_tail, edge_head = (np.cumsum(node_mask) - 1)[node_pairs].T
    return RoadNetwork(
        crs=CRS,
        node_osmid=np.arange(node_mask.sum()) + 1,
        node_xy=node_xy[node_mask],
        edge_tail=edge_tail,
        edge_head=edge_head,
        edge_class=np.array([ROAD_CLASSES.index(street.road_class) for street in streets]),
        edge_speed_mps=np.array([_SPEED_LIMIT_KPH[street.road_class] / 3.6 for street in streets]),
        point_offsets=ragged.sizes_to_offsets(np.array([len(polyline) for polyline in polylines])),
        point_xy=np.concatenate(polylines),
    )


def _label_components(node_pairs: Ints, node_count: int, connection: str) -> Ints:
    graph = coo_array((np.ones(len(node_pairs)), node_pairs.T), shape=(node_count, node_count))
    labels: Ints = connected_components(graph, connection=connection)[1]
    return labels
