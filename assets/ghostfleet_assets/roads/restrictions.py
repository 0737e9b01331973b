"""The conversion of OpenStreetMap's turn restrictions to banned pairs of edges."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.core.network import RoadNetwork

type _Turn = tuple[int, int]


class TurnRestriction(NamedTuple):
    """A restriction that applies to taxis at all times.

    Attributes:
        is_mandatory: Whether it prescribes the maneuver (`only_*`) or prohibits it (`no_*`).
        from_way: The id of the way on which the maneuver starts.
        via_node: The id of its junction, or None if it has `via_ways`.
        via_ways: The ids of the ways between `from_way` and `to_way`, in driving order.
        to_way: The id of the way on which it ends.
    """

    is_mandatory: bool
    from_way: int
    via_node: int | None
    via_ways: tuple[int, ...]
    to_way: int


def apply_restrictions(
    network: RoadNetwork, restrictions: Sequence[TurnRestriction], drop_counts: Counter[str]
) -> RoadNetwork:
    """Return `network` with banned turns, such that every edge can still reach every other.

    Restrictions that are ignored or lifted, wholly or in part, are added to `drop_counts`.
    """
    if not restrictions:
        return network
    graph = _WayGraph(network)
    restrictions_by_turn: dict[_Turn, list[int]] = defaultdict(list)
    via_way_paths = []
    for index, restriction in enumerate(restrictions):
        paths = list(graph.iter_paths(restriction))
        # Several paths arise if a way does not end at the junction, which OSM does not allow.
        if len(paths) != 1:
            drop_counts["turn_restrictions_not_at_a_junction"] += 1
        elif len(path := paths[0]) > 2:
            via_way_paths.append((index, path))
        else:
            for turn in graph.list_banned_turns(path, restriction.is_mandatory, set())[0]:
                restrictions_by_turn[turn].append(index)
    # A ban at one junction can leave a via way with a single entry or exit.
    junction_bans = set(restrictions_by_turn)
    for index, path in via_way_paths:
        is_mandatory = restrictions[index].is_mandatory
        banned_turns, is_complete = graph.list_banned_turns(path, is_mandatory, junction_bans)
        drop_counts["turn_restrictions_over_several_junctions"] += not is_complete
        for turn in banned_turns:
            restrictions_by_turn[turn].append(index)

    turns = np.array(sorted(restrictions_by_turn), np.int32).reshape(-1, 2)
    is_lifted = _find_required_turns(replace(network, banned_turns=turns))
    drop_counts["turn_restrictions_lifted_for_connectivity"] += len(
        {index for a, b in turns[is_lifted].tolist() for index in restrictions_by_turn[a, b]}
    )
    return network if is_lifted.all() else replace(network, banned_turns=turns[~is_lifted])


class _WayGraph:
    """A network's edges, indexed by their OpenStreetMap ways."""

    def __init__(self, network: RoadNetwork) -> None:
        assert network.edge_tags is not None
        self._network, self._tags = network, network.edge_tags
        order = np.argsort(self._tags.way_ids, kind="stable")
        self._sorted_way_ids = self._tags.way_ids[order]
        self._sorted_way_edges = ragged.get_row_ids(self._tags.way_offsets)[order]
        self._edges_by_head = np.argsort(network.edge_head, kind="stable")
        self._in_offsets = ragged.sizes_to_offsets(np.bincount(network.edge_head))

    def iter_paths(self, restriction: TurnRestriction) -> Iterator[list[int]]:
        """Yield each sequence of two or more edges that makes the restriction's maneuver."""
        from_way, network = restriction.from_way, self._network
        start, stop = np.searchsorted(self._sorted_way_ids, [from_way, from_way + 1])
        for edge in np.unique(self._sorted_way_edges[start:stop]).tolist():
            ways = self._get_ways(edge)
            if restriction.via_ways:
                expected_ways = [from_way, *restriction.via_ways, restriction.to_way]
                ways = ways[ways.index(from_way) :]
                if len(ways) < len(expected_ways) and ways == expected_ways[: len(ways)]:
                    yield from self._extend_path([edge], expected_ways, len(ways))
            elif (from_way, restriction.via_node) == (
                ways[-1],
                network.node_osmid[network.edge_head[edge]],
            ):
                for successor in self._get_successors(edge):
                    if self._get_ways(successor)[0] == restriction.to_way:
                        yield [edge, successor]

    def list_banned_turns(
        self, path: list[int], is_mandatory: bool, known_bans: set[_Turn]
    ) -> tuple[list[_Turn], bool]:
        """Return the turns whose ban affects only `path`, and whether they enforce it fully.

        A turn out of an edge can be banned if that edge is reached only from the start of `path`.
        """
        turns = list(pairwise(path))
        reached_count = 1
        while reached_count < len(turns) and self._is_only_entry(
            turns[reached_count - 1], known_bans
        ):
            reached_count += 1
        if is_mandatory:
            alternatives = [
                (edge, successor)
                for edge, next_edge in turns[:reached_count]
                for successor in self._get_successors(edge)
                if successor != next_edge
            ]
            return alternatives, reached_count == len(turns)
        if all(self._is_only_exit(turn, known_bans) for turn in turns[reached_count:]):
            return [turns[reached_count - 1]], True
        return [], False

    def _extend_path(
        self, path: list[int], expected_ways: list[int], matched_count: int
    ) -> Iterator[list[int]]:
        """Yield the continuations of `path`, which covers `expected_ways[:matched_count]`."""
        for successor in self._get_successors(path[-1]):
            if successor in path or self._is_u_turn(path[-1], successor):
                continue
            ways = self._get_ways(successor)
            # A via way may span several edges.
            is_same_way = matched_count > 1 and ways[0] == expected_ways[matched_count - 1]
            remaining_ways = expected_ways[matched_count - is_same_way :]
            if ways[: len(remaining_ways)] == remaining_ways:
                yield [*path, successor]
            elif ways == remaining_ways[: len(ways)]:
                new_count = matched_count - is_same_way + len(ways)
                yield from self._extend_path([*path, successor], expected_ways, new_count)

    def _is_only_entry(self, turn: _Turn, known_bans: set[_Turn]) -> bool:
        node = self._network.edge_tail[turn[1]]
        edges = self._edges_by_head[self._in_offsets[node] : self._in_offsets[node + 1]].tolist()
        return {(edge, turn[1]) for edge in edges} - known_bans <= {turn}

    def _is_only_exit(self, turn: _Turn, known_bans: set[_Turn]) -> bool:
        return {(turn[0], edge) for edge in self._get_successors(turn[0])} - known_bans <= {turn}

    def _is_u_turn(self, edge: int, successor: int) -> bool:
        is_return = self._network.edge_head[successor] == self._network.edge_tail[edge]
        return bool(is_return) and self._get_ways(successor) == self._get_ways(edge)[::-1]

    def _get_successors(self, edge: int) -> range:
        node = self._network.edge_head[edge]
        return range(*self._network.out_offsets[node : node + 2])

    def _get_ways(self, edge: int) -> list[int]:
        start, stop = self._tags.way_offsets[edge : edge + 2]
        way_ids: list[int] = self._tags.way_ids[start:stop].tolist()
        return way_ids


def _find_required_turns(network: RoadNetwork) -> Bools:
    """Select a minimal subset of `banned_turns` that makes the turn graph strongly connected.

    No selected turn is redundant. Finding the smallest such subset is NP-hard.
    """
    assert network.banned_turns is not None
    offsets, successors = network.turn_graph
    legal_turns = np.column_stack([ragged.get_row_ids(offsets), successors])
    component_count, components = _find_components(legal_turns, network.edge_count)
    legal_arcs, banned_arcs = components[legal_turns], components[network.banned_turns]
    legal_arcs = np.unique(legal_arcs[legal_arcs[:, 0] != legal_arcs[:, 1]], axis=0)
    # With all of these lifted the condensation is strongly connected, because the network is.
    is_required: Bools = banned_arcs[:, 0] != banned_arcs[:, 1]
    # The sharpest turns are banned again first, so that the most plausible ones stay open.
    order = np.argsort(network.compute_turn_cosines(*network.banned_turns.T), kind="stable")
    for turn in order[is_required[order]]:
        is_required[turn] = False
        arcs = np.concatenate([legal_arcs, banned_arcs[is_required]])
        is_required[turn] = _find_components(arcs, component_count)[0] > 1
    return is_required


def _find_components(arcs: Ints, vertex_count: int) -> tuple[int, Ints]:
    """Return the number of strong components, and each vertex's. `arcs` has shape `(n, 2)`."""
    graph = coo_array((np.ones(len(arcs)), tuple(arcs.T)), shape=(vertex_count, vertex_count))
    count, labels = connected_components(graph, connection="strong")
    return count, labels
