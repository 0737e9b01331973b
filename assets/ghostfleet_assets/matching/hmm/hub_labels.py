"""A shortest-path index, built by pruned hub labeling (Akiba, Iwata and Yoshida, 2013).

Each edge has a forward label, of hubs that it reaches, and a backward label, of hubs that reach it.
The shortest path between two edges, up to a maximum cost, passes through a hub in both labels. A
city needs about 100 hubs per label, where an all-pairs table needs tens of thousands per row.
"""

import heapq
from typing import NamedTuple

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.parallel import inline_kernel, kernel, track_progress
from ghostfleet_assets.matching.hmm.turn_costs import TurnGraph

# A label entry packs the cost, an 8-bit tag and the hub into one int64, from the most significant
# bits down, so a single comparison orders entries by cost.
COST_SHIFT, TAG_SHIFT = 32, 24
COST_MASK, TAG_MASK, HUB_MASK = -1 << COST_SHIFT, 0xFF << TAG_SHIFT, (1 << TAG_SHIFT) - 1
INFINITE_COST = 1 << 29

_MIN_SPARE_CAPACITY = 32


class HubLabels(NamedTuple):
    """The labels of a `TurnGraph`: vertex v has `entries[starts[v]:stops[v]]`.

    A label lists its own edge first, then hubs by increasing cost. An entry's tag is the index of
    the first arc towards its hub. A label grows by decrementing its start into spare capacity.
    """

    starts: Ints
    stops: Ints
    entries: Ints


class _SearchBuffers(NamedTuple):
    """Buffers reused by every Dijkstra search.

    Attributes:
        hub_cost: Per hub, its cost in the root's label. `INFINITE_COST` between searches.
        cost: Per vertex, the tentative cost. `INFINITE_COST` between searches.
        parent: Per vertex, its parent in the shortest-path tree.
        settled: The unpruned vertices, in the order in which they were settled.
        settled_cost: The cost of each of `settled`.
        descendant_count: Per vertex, its descendants in the tree. Zero between searches.
    """

    hub_cost: Ints
    cost: Ints
    parent: Ints
    settled: Ints
    settled_cost: Ints
    descendant_count: Ints


def build_hub_labels(graph: TurnGraph, max_cost: int) -> HubLabels:
    """Build labels that cover all shortest paths of cost up to `max_cost`, end edges excluded.

    Hubs are added roughly in order of decreasing betweenness, which keeps the labels short.
    """
    edge_count = len(graph.edge_cost)
    zeros = np.zeros(2 * edge_count, np.int64)
    labels = _grow_labels(HubLabels(zeros, zeros, zeros))
    buffers = _SearchBuffers(
        np.full(edge_count, INFINITE_COST),
        zeros + INFINITE_COST,
        *np.zeros((4, 2 * edge_count), np.int64),
    )
    rng = np.random.default_rng(0)  # A fixed seed makes the labels a function of the map.
    pending, betweenness = np.arange(edge_count), np.zeros(edge_count)
    for batch_size in track_progress(_compute_batch_sizes(edge_count), "Indexing roads"):
        betweenness /= 2
        samples = rng.integers(2 * edge_count, size=min(30 + batch_size, edge_count // 8))
        _estimate_betweenness(graph, labels, buffers, samples, max_cost, betweenness)
        # Edges of high betweenness are consecutive, and one hub covers the whole sequence. The
        # random factor spreads a batch over the network.
        priority = (betweenness[pending] + 0.1) * rng.random(len(pending)) ** 3
        hubs, pending = np.split(pending[np.argsort(-priority, kind="stable")], [batch_size])
        roots = np.column_stack([hubs, hubs + edge_count]).ravel()
        while len(roots := roots[_insert_hubs(graph, labels, buffers, roots, max_cost) :]):
            labels = _grow_labels(labels)
    return labels


def _compute_batch_sizes(edge_count: int) -> list[int]:
    """Return geometrically increasing sizes that sum to at least `edge_count`."""
    sizes = [16]
    while sum(sizes) < edge_count:
        sizes.append(sizes[-1] * 5 // 4)
    return sizes


def _grow_labels(labels: HubLabels) -> HubLabels:
    """Return a copy of `labels` with spare capacity before each label."""
    sizes = labels.stops - labels.starts
    stops = np.cumsum(sizes + sizes // 4 + _MIN_SPARE_CAPACITY)
    resized = HubLabels(stops - sizes, stops, np.empty(stops[-1], np.int64))
    _copy_entries(labels, resized)
    return resized


@kernel
def _copy_entries(source: HubLabels, target: HubLabels) -> None:
    for vertex in range(len(source.starts)):
        for k in range(source.stops[vertex] - source.starts[vertex]):
            target.entries[target.starts[vertex] + k] = source.entries[source.starts[vertex] + k]


@kernel
def _estimate_betweenness(
    graph: TurnGraph,
    labels: HubLabels,
    buffers: _SearchBuffers,
    roots: Ints,
    max_cost: int,
    betweenness: Floats,
) -> None:
    """Add to each edge the shortest paths from `roots` through it that no hub covers yet."""
    for root in roots:
        for i in range(_run_pruned_dijkstra(graph, labels, buffers, root, max_cost) - 1, 0, -1):
            vertex = buffers.settled[i]
            path_count, buffers.descendant_count[vertex] = buffers.descendant_count[vertex] + 1, 0
            betweenness[vertex % len(betweenness)] += path_count
            if buffers.parent[vertex] != root:
                buffers.descendant_count[buffers.parent[vertex]] += path_count


@kernel
def _insert_hubs(
    graph: TurnGraph, labels: HubLabels, buffers: _SearchBuffers, roots: Ints, max_cost: int
) -> int:
    """Insert `roots` as hubs until a label is full. Return the number of roots inserted."""
    starts, stops, entries = labels
    edge_count = len(graph.edge_cost)
    for root_index in range(len(roots)):
        settled_count = _run_pruned_dijkstra(graph, labels, buffers, roots[root_index], max_cost)
        # A forward search fills backward labels, and vice versa.
        reverse_offset = edge_count if roots[root_index] < edge_count else -edge_count
        for i in range(settled_count):
            label = buffers.settled[i] + reverse_offset
            if starts[label] == (stops[label - 1] if label else 0):
                return root_index
        for i in range(settled_count):
            vertex, label = buffers.settled[i], buffers.settled[i] + reverse_offset
            arc_index = graph.successor_index[buffers.parent[vertex] + reverse_offset]
            hub = roots[root_index] % edge_count
            entry = buffers.settled_cost[i] << COST_SHIFT | arc_index << TAG_SHIFT | hub
            k = starts[label] = starts[label] - 1
            while k + 1 < stops[label] and entries[k + 1] < entry:
                entries[k] = entries[k + 1]
                k += 1
            entries[k] = entry
    return len(roots)


@kernel
def _run_pruned_dijkstra(
    graph: TurnGraph, labels: HubLabels, buffers: _SearchBuffers, root: int, max_cost: int
) -> int:
    """Search from `root`, pruning vertices that the labels cover. Return the settled count."""
    starts, stops, entries = labels
    hub_cost, cost, edge_count = buffers.hub_cost, buffers.cost, len(graph.edge_cost)
    reverse_offset = edge_count if root < edge_count else -edge_count
    # Neither end edge counts towards `max_cost`.
    max_cost += 0 if root < edge_count else graph.edge_cost[root - edge_count]
    for k in range(starts[root], stops[root]):
        hub_cost[entries[k] & HUB_MASK] = entries[k] >> COST_SHIFT
    heap, visited, settled_count = [root], [root], 0
    cost[root], buffers.parent[root] = 0, root
    while heap:
        packed = heapq.heappop(heap)
        vertex, path_cost = packed & ~COST_MASK, packed >> COST_SHIFT
        if path_cost > cost[vertex] or _is_covered(
            labels, hub_cost, vertex + reverse_offset, path_cost
        ):
            continue
        buffers.settled[settled_count], buffers.settled_cost[settled_count] = vertex, path_cost
        settled_count += 1
        for arc in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            successor, new_cost = graph.successors[arc], path_cost + graph.arc_cost[arc]
            if path_cost <= max_cost and new_cost < cost[successor]:
                cost[successor], buffers.parent[successor] = new_cost, vertex
                visited.append(successor)
                heapq.heappush(heap, new_cost << COST_SHIFT | successor)
    for vertex in visited:
        cost[vertex] = INFINITE_COST
    for k in range(starts[root], stops[root]):
        hub_cost[entries[k] & HUB_MASK] = INFINITE_COST
    return settled_count


@inline_kernel
def _is_covered(labels: HubLabels, hub_cost: Ints, vertex: int, cost: int) -> bool:
    """Return whether an existing hub connects the root and `vertex` at `cost` or less."""
    for k in range(labels.starts[vertex], labels.stops[vertex]):
        entry_cost = labels.entries[k] >> COST_SHIFT
        if entry_cost > cost:
            break
        if hub_cost[labels.entries[k] & HUB_MASK] + entry_cost <= cost:
            return True
    return False
