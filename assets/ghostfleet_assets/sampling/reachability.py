"""The test of whether a car can drive from one trip's end to another's start in a given time."""

import heapq
from typing import NamedTuple, Self

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.prior.model.chaining import MAX_DEADHEAD_SPEED_MPS
from ghostfleet_assets.prior.model.network_features import NetworkFeatures

_RIGHT_ANGLE_S = 4.0
"""The time that a right-angle turn takes. A U-turn takes four times as long."""
_SEARCH_SPEED_MPS = 3.0
"""The speed of the A* heuristic. It is low, so the search is greedy: any timely route suffices."""
# These limit the edges that a search visits. It may miss a route, but never accepts a late one.
_MIN_VISIT_COUNT = 120
_VISITS_PER_M = 0.08


class RoadGraph(NamedTuple):
    """The turn graph and the trips' ends on it, as arrays that Numba accepts.

    Attributes:
        turn_offsets: The turns from edge e are `turn_offsets[e]:turn_offsets[e + 1]`.
        successors: The edge that each turn enters.
        turn_s: The time that each turn takes.
        edge_s: Each edge's free-flow time.
        head_xy: The position of each edge's head, shape `(edge_count, 2)`.
        end_edges: The edges of each trip's origin and destination, shape `(trip_count, 2)`.
        end_remaining_s: The free-flow times from those positions to their edges' heads.
        straight_speed_mps: The trips' median ratio of displacement to free-flow time.
        assumed_detour_s: A drive is assumed possible, without a search, if it may take this much
            longer than twice the typical time for its distance.
    """

    turn_offsets: Ints
    successors: Ints
    turn_s: Floats
    edge_s: Floats
    head_xy: Floats
    end_edges: Ints
    end_remaining_s: Floats
    straight_speed_mps: float
    assumed_detour_s: float = 1800.0

    @classmethod
    def from_trips(cls, routed: RoutedTrips, features: NetworkFeatures) -> Self:
        """Locate the ends of `routed` on the network of `features`."""
        network = features.network
        edges, fractions, measures_s = RouteSpans.from_routed_trips(routed).locate_endpoints(
            network, network.edge_free_flow_s
        )
        speeds_mps = routed.trips.displacement_m / np.diff(measures_s)[:, 0].clip(1)
        return cls(
            *network.turn_graph,
            turn_s=_RIGHT_ANGLE_S * (1 - np.cos(features.turn_angles)) ** 2,
            edge_s=network.edge_free_flow_s,
            head_xy=network.node_xy[network.edge_head],
            end_edges=edges.astype(np.int64),
            end_remaining_s=(1 - fractions) * network.edge_free_flow_s[edges],
            straight_speed_mps=float(np.clip(np.median(speeds_mps), 1, MAX_DEADHEAD_SPEED_MPS)),
        )


@kernel
def can_drive_between(
    graph: RoadGraph, earlier: int, later: int, limit_s: float, arrivals_s: Floats
) -> bool:
    """Search for legal turns that lead from one trip to the next within `limit_s`, at free flow.

    Args:
        graph: The roads and the trips.
        earlier: The trip at whose destination the drive starts.
        later: The trip at whose origin it ends.
        limit_s: The available time.
        arrivals_s: A buffer of shape `(edge_count,)`, infinite before and after the call.
    """
    source, target = graph.end_edges[earlier, 1], graph.end_edges[later, 0]
    start_s, overshoot_s = graph.end_remaining_s[earlier, 1], graph.end_remaining_s[later, 0]
    if source == target and start_s >= overshoot_s:
        return bool(start_s - overshoot_s <= limit_s)
    turn_offsets, successors, turn_s, edge_s, head_xy = graph[:5]
    target_x, target_y = head_xy[target, 0], head_xy[target, 1]
    distance_m = np.hypot(head_xy[source, 0] - target_x, head_xy[source, 1] - target_y)
    if limit_s > graph.assumed_detour_s + 2 * distance_m / graph.straight_speed_mps:
        return True
    max_visit_count = _MIN_VISIT_COUNT + distance_m * _VISITS_PER_M
    # Times are those at an edge's head. A heap entry has its priority above 32 bits of edge.
    heap, visited, is_reached = [source], [source], False
    arrivals_s[source] = start_s
    while len(heap) and len(visited) < max_visit_count and not is_reached:
        edge = heapq.heappop(heap) & 0xFFFFFFFF
        for turn in range(turn_offsets[edge], turn_offsets[edge + 1]):
            successor = np.int64(successors[turn])
            arrival_s = arrivals_s[edge] + turn_s[turn] + edge_s[successor]
            if successor == target:
                is_reached |= arrival_s - overshoot_s <= limit_s
            elif arrival_s < min(limit_s, arrivals_s[successor]):
                if arrivals_s[successor] == np.inf:
                    x, y = head_xy[successor, 0] - target_x, head_xy[successor, 1] - target_y
                    priority = int(arrival_s + np.sqrt(x * x + y * y) / _SEARCH_SPEED_MPS)
                    heapq.heappush(heap, priority << 32 | successor)
                    visited.append(successor)
                arrivals_s[successor] = arrival_s
    for edge in visited:
        arrivals_s[edge] = np.inf
    return is_reached
