"""Edge-based A* search with landmarks (ALT), with random corridor costs for each trip."""

import heapq
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.prior.model.network_features import NetworkFeatures

NO_WAYPOINT = -1

_COST_UNITS_PER_S = 100
_RIGHT_ANGLE_COST_S = 9.0
_U_TURN_COST_S = 60.0
_MIN_U_TURN_ANGLE = 2.8
_LANDMARK_COUNT = 16
# Weighted A* is much faster, and its routes, though not always optimal, are no less realistic.
_HEURISTIC_WEIGHT = 1.15


class SearchGraph(NamedTuple):
    """The turn graph as arrays that Numba accepts. Costs are in hundredths of a second.

    Attributes:
        turn_offsets: The turns from edge e are `turn_offsets[e]:turn_offsets[e + 1]`.
        successors: The edge that each turn enters.
        turn_costs: Shape `(turn_count,)`.
        edge_costs: Shape `(edge_count,)`.
        reverse_edges: Each edge's reverse, or itself if it is one-way.
        edge_corridors: Each edge's corridor.
        landmark_costs: For each edge, the cost to each landmark and the negated cost from each.
    """

    turn_offsets: Ints
    successors: Ints
    turn_costs: Floats
    edge_costs: Floats
    reverse_edges: Ints
    edge_corridors: Ints
    landmark_costs: Ints

    @classmethod
    def from_features(
        cls, features: NetworkFeatures, edge_cost_s: Floats, turn_factors: Floats | None = None
    ) -> Self:
        """Build the graph for `edge_cost_s`, of shape `(edge_count,)`.

        `turn_factors`, of shape `(turn_count,)`, multiplies the usual cost of each turn's angle.
        """
        angles, edge_costs = features.turn_angles, edge_cost_s * _COST_UNITS_PER_S
        turn_cost_s = np.where(
            angles > _MIN_U_TURN_ANGLE, _U_TURN_COST_S, _RIGHT_ANGLE_COST_S * (1 - np.cos(angles))
        )
        turn_costs = turn_cost_s * (1 if turn_factors is None else turn_factors) * _COST_UNITS_PER_S
        return cls(
            *features.network.turn_graph,
            turn_costs=turn_costs,
            edge_costs=edge_costs,
            reverse_edges=features.reverse_edges,
            edge_corridors=features.edge_corridors,
            landmark_costs=_compute_landmark_costs(features.network, edge_costs, turn_costs),
        )


def _compute_landmark_costs(network: RoadNetwork, edge_costs: Floats, turn_costs: Floats) -> Ints:
    """Run Dijkstra to and from the outermost edge in each of `_LANDMARK_COUNT` directions."""
    bearings = np.linspace(0, 2 * np.pi, _LANDMARK_COUNT, endpoint=False)
    directions = np.array([np.cos(bearings), np.sin(bearings)])
    landmarks = (network.node_xy[network.edge_head] @ directions).argmax(axis=0)
    offsets, successors = network.turn_graph
    graph = csr_array(
        (edge_costs[successors] + turn_costs, successors, offsets), (network.edge_count,) * 2
    )
    costs = np.vstack([dijkstra(graph.T, indices=landmarks), -dijkstra(graph, indices=landmarks)])
    return np.ascontiguousarray(costs.T, dtype=np.int32)


@kernel
def find_routes(
    graph: SearchGraph, stops: Ints, noise_scales: Floats, cost_noise: Floats, noise_offsets: Ints
) -> tuple[Ints, Ints]:
    """Find a route through each row of `stops`.

    Args:
        graph: The search graph.
        stops: Shape `(trip_count, stop_count)`: edges, each of which may be driven in either
            direction. `NO_WAYPOINT` entries after the first column are skipped.
        noise_scales: Shape `(trip_count,)`; below 1.
        cost_noise: Values in [-1, 1]. For trip i, the cost of corridor c is multiplied by
            `1 + noise_scales[i] * cost_noise[noise_offsets[i] + c]`.
        noise_offsets: Shape `(trip_count,)`.

    Returns:
        The offsets and the edges of `Routes`.
    """
    edge_count = len(graph.edge_costs)
    best_costs, parents = np.empty(edge_count, np.int64), np.empty(edge_count, np.int64)
    # An edge's cost and parent are valid only in the search that last visited it.
    last_visits, search_id = np.full(edge_count, -1), 0
    # `[0][:0]` is an empty list whose element type Numba can infer.
    offsets, route_edges = np.zeros(len(stops) + 1, np.int64), [0][:0]
    for trip in range(len(stops)):
        trip_noise = cost_noise[noise_offsets[trip] :]
        sources = [stops[trip, 0], graph.reverse_edges[stops[trip, 0]]]
        for target in stops[trip, 1:]:
            if target == NO_WAYPOINT:
                continue
            search_id += 1
            # The larger of the two directions' values gives a bound that holds for both.
            target_costs = np.maximum(
                graph.landmark_costs[target], graph.landmark_costs[graph.reverse_edges[target]]
            )
            heap = [0][:0]
            for edge in sources:
                best_costs[edge], parents[edge], last_visits[edge] = 0, -1, search_id
                heapq.heappush(heap, edge)
            # A heap entry has the estimated total cost in its high 32 bits, and the edge below.
            while True:
                edge = heapq.heappop(heap) & 0xFFFFFFFF
                if edge == target or edge == graph.reverse_edges[target]:
                    break
                # An expanded edge is final. Its negative cost marks it, and blocks any update.
                edge_cost, best_costs[edge] = best_costs[edge], -1
                if edge_cost < 0:
                    continue
                for turn in range(graph.turn_offsets[edge], graph.turn_offsets[edge + 1]):
                    successor = graph.successors[turn]
                    corridor = graph.edge_corridors[successor]
                    cost_multiplier = 1 + noise_scales[trip] * trip_noise[corridor]
                    cost = edge_cost + int(
                        graph.edge_costs[successor] * cost_multiplier + graph.turn_costs[turn]
                    )
                    if last_visits[successor] != search_id or cost < best_costs[successor]:
                        best_costs[successor], parents[successor] = cost, edge
                        last_visits[successor] = search_id
                        cost += int(
                            _HEURISTIC_WEIGHT
                            * _compute_landmark_heuristic(
                                graph.landmark_costs[successor], target_costs
                            )
                        )
                        heapq.heappush(heap, cost << 32 | successor)
            path = [edge]
            while parents[path[-1]] >= 0:
                path.append(parents[path[-1]])
            # A path from a waypoint starts with the edge on which the previous path ended.
            route_edges.extend(path[::-1][int(len(route_edges) > offsets[trip]) :])
            sources = [edge]
        offsets[trip + 1] = len(route_edges)
    return offsets, np.array(route_edges, dtype=np.int32)


@kernel
def _compute_landmark_heuristic(node_costs: Ints, target_costs: Ints) -> int:
    lower_bound = np.int32(0)
    for landmark in range(len(node_costs)):
        lower_bound = max(lower_bound, np.int32(node_costs[landmark] - target_costs[landmark]))
    return int(lower_bound)
