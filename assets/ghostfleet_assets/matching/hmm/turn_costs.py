"""The weighted turn graph (line graph): its vertices are road edges and its arcs are turns."""

from typing import NamedTuple

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_resources.errors import InputError

COST_UNITS_PER_M = 8
"""The cost of a meter at the reference speed. Costs are integers, so equal routes tie exactly."""

_REFERENCE_SPEED_MPS = 11.0
_TRAVEL_TIME_WEIGHT = 0.5
"""Interpolates between the shortest route (0) and the fastest at free-flow speed (1)."""
_JUNCTION_PENALTY_M = 1.0
_RIGHT_ANGLE_PENALTY_M = 30.0
_U_TURN_PENALTY_M = 150.0
_BANNED_TURN_PENALTY_M = 100.0
"""Finite, because drivers break restrictions and maps are newer than traces. An absolute ban would
explain the fixes of such a turn by a loop that nobody drove."""
_MAX_DEGREE = 256  # A hub label stores an arc index in one byte.


class TurnGraph(NamedTuple):
    """The turn graph and its reverse, as one adjacency array.

    With n edges, vertex e is edge e in the forward graph, and vertex n + e in the reverse graph.

    Attributes:
        offsets: Delimits each vertex's arcs, shape `(2 * n + 1,)`.
        successors: The vertex that each arc leads to.
        arc_cost: The cost of each turn plus that of the whole edge that the vehicle enters.
        successor_index: Each vertex's index among the successors of any of its predecessors.
        edge_cost: Shape `(n,)`.
        edge_length_m: Shape `(n,)`.
    """

    offsets: Ints
    successors: Ints
    arc_cost: Ints
    successor_index: Ints
    edge_cost: Ints
    edge_length_m: Floats


def build_turn_graph(network: RoadNetwork) -> TurnGraph:
    """Add costs and reverse arcs to `network.unrestricted_turn_graph`.

    Raises:
        InputError: A node's in-degree or out-degree exceeds `_MAX_DEGREE`.
    """
    edge_count = network.edge_count
    max_degree = max(np.bincount(nodes).max() for nodes in (network.edge_tail, network.edge_head))
    if max_degree > _MAX_DEGREE:
        raise InputError(
            f"The map has a junction with {max_degree} incoming or outgoing roads, and map "
            f"matching supports at most {_MAX_DEGREE}. Correct the map file."
        )
    forward_offsets, to_edges = network.unrestricted_turn_graph
    from_edges = ragged.get_row_ids(forward_offsets)
    speed_factor = (_REFERENCE_SPEED_MPS / network.edge_speed_mps) ** _TRAVEL_TIME_WEIGHT
    edge_cost = _to_cost_units(network.edge_length_m * speed_factor)
    turn_cost = _to_cost_units(_compute_turn_penalties_m(network, from_edges, to_edges))
    arc_cost = edge_cost[to_edges] + turn_cost

    reverse_order = np.argsort(to_edges, kind="stable")
    reverse_offsets = ragged.sizes_to_offsets(np.bincount(to_edges, minlength=edge_count))
    offsets = ragged.concatenate_offsets([forward_offsets, reverse_offsets])
    successors = np.concatenate([to_edges, edge_count + from_edges[reverse_order]], dtype=np.int32)
    # All predecessors of a vertex meet it at the same node, so they have the same successor list.
    successor_index = np.zeros(2 * edge_count, np.int64)
    successor_index[successors] = ragged.get_indices_in_row(offsets)
    return TurnGraph(
        offsets=offsets,
        successors=successors,
        arc_cost=np.concatenate([arc_cost, arc_cost[reverse_order]]),
        successor_index=successor_index,
        edge_cost=edge_cost,
        edge_length_m=network.edge_length_m.astype(np.float64),
    )


def _compute_turn_penalties_m(network: RoadNetwork, from_edges: Ints, to_edges: Ints) -> Floats:
    """Return the detour, in meters, that a driver would accept to avoid each turn."""
    cosine = network.compute_turn_cosines(from_edges, to_edges)
    is_u_turn = (network.edge_tail[from_edges] == network.edge_head[to_edges]) & (cosine < -0.9)
    angle_penalty_m = np.where(is_u_turn, _U_TURN_PENALTY_M, _RIGHT_ANGLE_PENALTY_M * (1 - cosine))
    return _JUNCTION_PENALTY_M + angle_penalty_m + _BANNED_TURN_PENALTY_M * network.is_turn_banned


def _to_cost_units(distance_m: Floats) -> Ints:
    cost: Ints = np.ceil(distance_m * COST_UNITS_PER_M).astype(np.int32)
    return cost
