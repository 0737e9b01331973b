"""Many-to-many shortest-path queries and path reconstruction on hub labels."""

from typing import Any

import numpy as np

from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.parallel import inline_kernel
from ghostfleet_assets.matching.hmm.candidates import Records
from ghostfleet_assets.matching.hmm.hub_labels import (
    COST_MASK,
    COST_SHIFT,
    HUB_MASK,
    INFINITE_COST,
    TAG_MASK,
    TAG_SHIFT,
    HubLabels,
)
from ghostfleet_assets.matching.hmm.prefetch import prefetch
from ghostfleet_assets.matching.hmm.turn_costs import TurnGraph

NO_HUB = HUB_MASK
SOURCE_DTYPE = np.dtype([("edge", "i8"), ("cost", "i8"), ("state", "i8")])
TARGET_DTYPE = np.dtype([("edge", "i8"), ("cost", "i8"), ("source", "i8"), ("hub", "i8")])
_EMPTY_ENTRY = INFINITE_COST << COST_SHIFT


def create_hub_table(graph: TurnGraph) -> Ints:
    """Allocate the reusable buffer of `find_shortest_paths`, shape `(edge_count + 1,)`.

    Item h is the cheapest path from any source to hub h, packed like a label entry with the source
    index as its tag. The last item is a lower bound on all the others.
    """
    return np.full(len(graph.edge_cost) + 1, _EMPTY_ENTRY)


@inline_kernel
def find_shortest_paths(
    labels: HubLabels,
    hub_table: Ints,
    sources: Records,
    targets: Records,
    max_cost: int,
    beam_width: int,
) -> None:
    """Find each target's shortest path from any source, in time linear in sources plus targets.

    A path runs from a source edge's head to a target edge's head, has at least one arc, and
    includes the initial `cost` of both. A cycle from an edge to itself is found only if it passes
    through a hub of that edge.

    Args:
        labels: The shortest-path index.
        hub_table: A buffer from `create_hub_table`.
        sources: Records of `SOURCE_DTYPE`. Their costs are overwritten.
        targets: Records of `TARGET_DTYPE`. Each receives its path's `cost`, `source` and `hub`.
        max_cost: A target whose path costs more gets `NO_HUB`.
        beam_width: A target whose cost exceeds the cheapest target's by more may get `NO_HUB`.
    """
    min_source_cost, min_target_cost = _rebase_costs(hub_table, sources, targets, max_cost)
    for i in range(len(sources)):
        _relax_hubs(labels, hub_table, sources[i], i, max_cost - min_target_cost)
    # An edge is a hub of its own labels. Reading the targets' own entries before the sources write
    # theirs excludes the zero-length path from an edge to itself.
    for j in range(len(targets)):
        targets[j]["hub"] = hub_table[targets[j]["edge"]]
    for i in range(len(sources)):
        edge, packed_cost = sources[i]["edge"], sources[i]["cost"] << COST_SHIFT
        hub_table[edge] = min(hub_table[edge], packed_cost | i << TAG_SHIFT | edge)

    for j in range(len(targets)):
        target, backward_vertex = targets[j], len(hub_table) - 1 + targets[j]["edge"]
        no_path = (max_cost - target["cost"]) << COST_SHIFT | TAG_MASK | NO_HUB
        best = min(target["hub"], no_path)
        best = _find_min_cost_hub(labels, hub_table, backward_vertex, best, min_source_cost)
        target["cost"] += best >> COST_SHIFT
        target["source"], target["hub"] = (best & TAG_MASK) >> TAG_SHIFT, best & HUB_MASK
        max_cost = min(max_cost, target["cost"] + beam_width)


@inline_kernel
def _rebase_costs(
    hub_table: Ints, sources: Records, targets: Records, max_cost: int
) -> tuple[int, int]:
    """Shift cost from the sources to the targets until all stale entries exceed `max_cost`.

    This avoids clearing `hub_table` after each query; it is cleared only before it would overflow.
    Return the new minimum source cost and minimum target cost.
    """
    min_source_cost = min_target_cost = INFINITE_COST
    for i in range(len(sources)):
        min_source_cost = min(min_source_cost, sources[i]["cost"])
    for j in range(len(targets)):
        min_target_cost = min(min_target_cost, targets[j]["cost"])
    if hub_table[-1] < -_EMPTY_ENTRY:
        for hub in range(len(hub_table)):
            hub_table[hub] = _EMPTY_ENTRY
    shift = max_cost - min_target_cost + 1 - (hub_table[-1] >> COST_SHIFT)
    for i in range(len(sources)):
        sources[i]["cost"] -= shift
    for j in range(len(targets)):
        targets[j]["cost"] += shift
    hub_table[-1] = min(hub_table[-1], (min_source_cost - shift) << COST_SHIFT)
    return min_source_cost - shift, min_target_cost + shift


@inline_kernel
def prefetch_label(labels: HubLabels, vertex: int, cache_lines: int) -> None:
    """Prefetch the first `cache_lines` 64-byte lines of the label of `vertex`."""
    for line in range(cache_lines):
        prefetch(labels.entries, labels.starts[vertex] + 8 * line)


@inline_kernel
def _relax_hubs(
    labels: HubLabels, hub_table: Ints, source: Any, source_index: int, max_cost: int
) -> None:
    """Relax the table entry of each hub that `source` reaches within `max_cost`."""
    packed_source = source["cost"] << COST_SHIFT | source_index << TAG_SHIFT
    entry_limit = (max_cost - source["cost"] + 1) << COST_SHIFT
    for k in range(labels.starts[source["edge"]] + 1, labels.stops[source["edge"]]):
        entry = labels.entries[np.uint64(k)]
        if entry >= entry_limit:
            break
        hub = np.uint64(entry & HUB_MASK)
        hub_table[hub] = min(hub_table[hub], packed_source + (entry & ~TAG_MASK))


@inline_kernel
def _find_min_cost_hub(
    labels: HubLabels, hub_table: Ints, vertex: int, best: int, min_source_cost: int
) -> int:
    """Return the packed cheapest path through a hub of `vertex`, or `best` if that is lower."""
    for k in range(labels.starts[vertex] + 1, labels.stops[vertex]):
        entry = labels.entries[np.uint64(k)]
        if (entry & COST_MASK) + (min_source_cost << COST_SHIFT) >= best:
            break
        best = min(best, hub_table[np.uint64(entry & HUB_MASK)] + (entry & COST_MASK))
    return best


@inline_kernel
def extend_route(
    graph: TurnGraph, labels: HubLabels, route: Ints, size: int, hub: int, edge: int
) -> int:
    """Append to `route[:size]` the shortest path through `hub` to `edge`. Return the new size."""
    edge_count = len(graph.edge_cost)
    while route[size - 1] != hub:
        route[size] = _get_next_vertex(graph, labels, route[size - 1], hub)
        size += 1
    # The path after the hub is traced backwards from `edge`, then reversed in place.
    middle = size
    while edge != hub:
        route[size] = edge
        size += 1
        edge = _get_next_vertex(graph, labels, edge_count + edge, hub) - edge_count
    for k in range((size - middle) // 2):
        route[middle + k], route[size - 1 - k] = route[size - 1 - k], route[middle + k]
    return size


@inline_kernel
def _get_next_vertex(graph: TurnGraph, labels: HubLabels, vertex: int, hub: int) -> int:
    """Return the successor of `vertex` towards `hub`, which must be in its label."""
    k = labels.starts[vertex]
    while labels.entries[k] & HUB_MASK != hub:
        k += 1
    arc_index = (labels.entries[k] & TAG_MASK) >> TAG_SHIFT
    successor: int = graph.successors[graph.offsets[vertex] + arc_index]
    return successor
