"""The map's boundary: which fixes are beyond it, and by which road a ride crosses it.

That road's end is the ride's *external station*, as in travel demand models. Everything here is
built from the map and the settings, and reads one ride's fixes at a time.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.ingest.segmentation.bounding_box import BoundingBox
from ghostfleet_resources.settings.matching import MatchingSettings

_MIN_BEYOND_DISTANCE_M = 400
"""A fix nearer to a road may be in a parking lot or a driveway, and is on the map."""
_ROAD_POINT_SPACING_M = 100
_OFF_ROAD_SPEED_FRACTION = 0.7
"""The off-road speed over the median road's. It is below 1, so that paths prefer roads."""
_RIGHT_ANGLE_PENALTY_S = 5.0
_MAX_DETOUR_S = 120.0
"""The search does not continue from an edge whose cost exceeds the best by more than this."""


class _SearchGraph(NamedTuple):
    """The turn graph in one direction. Edge e's arcs are `offsets[e]:offsets[e + 1]`.

    Attributes:
        arc_s: The time of each turn, plus that of the whole edge that it leads to.
        end_xy: The end of each edge in the direction of the search, shape `(edge_count, 2)`.
    """

    offsets: Ints
    neighbors: Ints
    arc_s: Floats
    end_xy: Floats
    off_road_speed_mps: float


@dataclass(frozen=True)
class StationPaths:
    """Paths from matched positions to external stations.

    Attributes:
        sizes: Per path, its number of edges beyond the matched position's own; possibly 0.
        edges: Those edges, in driving order.
        station_xy: Shape `(path_count, 2)`.
        time_fraction: The part of the time from the position to the target that the path takes.
    """

    sizes: Ints
    edges: Ints
    station_xy: Floats
    time_fraction: Floats


@dataclass(frozen=True)
class MapBoundary:
    """The boundary of one road network. Thread-safe.

    Attributes:
        max_distance_m: A fix that is farther from every road is beyond the map.
        graphs: The search graphs towards origins and towards destinations.
    """

    network: RoadNetwork
    box: BoundingBox
    road_points: KDTree
    max_distance_m: float
    graphs: tuple[_SearchGraph, _SearchGraph]

    @classmethod
    def build(cls, network: RoadNetwork, settings: MatchingSettings) -> Self:
        """Index the roads of `network`."""
        edge_indices = ragged.get_row_ids(network.point_offsets)
        lines = shapely.linestrings(network.point_xy, indices=edge_indices)
        road_xy = shapely.get_coordinates(shapely.segmentize(lines, _ROAD_POINT_SPACING_M))
        offsets, to_edges = network.turn_graph
        cosines = network.compute_turn_cosines(ragged.get_row_ids(offsets), to_edges)
        turn_s = csr_array(
            (_RIGHT_ANGLE_PENALTY_S * (1 - cosines), to_edges, offsets), (network.edge_count,) * 2
        )

        speed_mps = _OFF_ROAD_SPEED_FRACTION * float(np.median(network.edge_speed_mps))

        def build_graph(turns: csr_array, end_nodes: Ints) -> _SearchGraph:
            arc_s = turns.data + network.edge_free_flow_s[turns.indices]
            offsets, neighbors = turns.indptr.astype(np.int64), turns.indices.astype(np.int64)
            return _SearchGraph(offsets, neighbors, arc_s, network.node_xy[end_nodes], speed_mps)

        return cls(
            network,
            BoundingBox.from_network(network),
            KDTree(road_xy),
            max(_MIN_BEYOND_DISTANCE_M, 2 * settings.radius_m),
            (
                build_graph(turn_s.T.tocsr(), network.edge_tail),
                build_graph(turn_s, network.edge_head),
            ),
        )

    def mask_beyond(self, xy: Floats) -> Bools:
        """Mask the points, shape `(n, 2)`, that are outside the box or far from every road."""
        is_beyond = ~self.box.contains(xy)
        distances_m, _ = self.road_points.query(
            xy[~is_beyond], distance_upper_bound=self.max_distance_m
        )
        is_beyond[~is_beyond] = np.isinf(distances_m)
        return is_beyond

    def find_stations(
        self, edges: Ints, remaining_m: Floats, target_xy: Floats, *, is_destination: bool
    ) -> StationPaths:
        """Find the edge ends that minimize the time on roads plus a slow straight line to targets.

        Args:
            edges: The edge of each last matched position or, for origins, each first one.
            remaining_m: The distance from there to the edge's head or, for origins, its tail.
            target_xy: Each ride's adjacent fix beyond the map, shape `(n, 2)`.
            is_destination: Whether the rides leave the map. If not, they enter it.
        """
        graph, speed_mps = self.graphs[is_destination], self.network.edge_speed_mps
        sizes, path_edges, stations, road_s = _search_stations(
            graph, edges.astype(np.int64), remaining_m / speed_mps[edges], target_xy, is_destination
        )
        station_xy = graph.end_xy[stations]
        beyond_s = compute_norms(target_xy - station_xy) / speed_mps[stations]
        return StationPaths(sizes, path_edges, station_xy, road_s / (road_s + beyond_s))


@kernel
def _search_stations(
    graph: _SearchGraph, sources: Ints, source_s: Floats, target_xy: Floats, is_forward: bool
) -> tuple[Ints, Ints, Ints, Floats]:
    """Run Dijkstra's algorithm per source. Return path sizes and edges, stations and times."""
    sizes, stations = np.zeros(len(sources), np.int64), sources.copy()
    road_s, path_edges = source_s.copy(), [np.int64(0) for _ in range(0)]
    last_searches = np.full(len(graph.end_xy), -1)
    predecessors = np.empty(len(graph.end_xy), np.int64)
    for index in range(len(sources)):
        queue, min_cost_s = [(source_s[index], sources[index], -1)], np.inf
        while queue and queue[0][0] < min_cost_s:
            time_s, edge, predecessor = heapq.heappop(queue)
            if last_searches[edge] == index:
                continue
            last_searches[edge], predecessors[edge] = index, predecessor
            distance_m = np.hypot(
                graph.end_xy[edge, 0] - target_xy[index, 0],
                graph.end_xy[edge, 1] - target_xy[index, 1],
            )
            cost_s = time_s + distance_m / graph.off_road_speed_mps
            if cost_s < min_cost_s:
                min_cost_s, stations[index], road_s[index] = cost_s, edge, time_s
            if cost_s > min_cost_s + _MAX_DETOUR_S:
                continue
            for arc in range(graph.offsets[edge], graph.offsets[edge + 1]):
                heapq.heappush(queue, (time_s + graph.arc_s[arc], graph.neighbors[arc], edge))
        edge, path = stations[index], [np.int64(0) for _ in range(0)]
        while predecessors[edge] >= 0:
            path.append(edge)
            edge = predecessors[edge]
        path_edges.extend(path[::-1] if is_forward else path)
        sizes[index] = len(path)
    return sizes, np.array(path_edges, np.int32), stations, road_s
