"""The map matcher. A trip's result depends only on its own fixes, the map and the settings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.matching.hmm.candidates import Records, build_segment_grid
from ghostfleet_assets.matching.hmm.hub_labels import HubLabels, build_hub_labels
from ghostfleet_assets.matching.hmm.hub_queries import extend_route, prefetch_label
from ghostfleet_assets.matching.hmm.turn_costs import COST_UNITS_PER_M, TurnGraph, build_turn_graph
from ghostfleet_assets.matching.hmm.viterbi import (
    SAME_EDGE,
    SEGMENT_START,
    SKIPPED,
    HiddenMarkovModel,
    decode_viterbi,
)
from ghostfleet_assets.matching.segments import MatchedSegments
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.matching import MatchingSettings

_ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Matcher:
    """A thread-safe HMM map matcher for one road network, built from public inputs only."""

    model: HiddenMarkovModel

    @classmethod
    def build(cls, network: RoadNetwork, settings: MatchingSettings, limits: TripSettings) -> Self:
        """Build the spatial index and the shortest-path index of `network`."""
        graph = build_turn_graph(network)
        model = HiddenMarkovModel(
            grid=build_segment_grid(network, graph.edge_cost, settings),
            graph=graph,
            labels=build_hub_labels(graph, int(settings.reach_m * COST_UNITS_PER_M)),
            noise_m=float(settings.noise_m),
            max_gap_s=float(limits.max_gap_s),
            max_speed_mps=float(limits.max_speed_mps),
        )
        return cls(model)

    def match(self, trips: Trips, rows: slice = _ALL_ROWS) -> MatchedSegments:
        """Match the contiguous range `rows` of `trips`.

        Returns:
            Every matched segment, however short, in input order. Outlier fixes are in no segment.
        """
        first_row, stop_row, _ = rows.indices(len(trips))
        offsets = trips.offsets[first_row : stop_row + 1]
        fix_slice = slice(offsets[0], offsets[-1])
        path = decode_viterbi(
            self.model, offsets - fix_slice.start, trips.time_s[fix_slice], trips.xy[fix_slice]
        )
        matched_indices = np.flatnonzero(path["transition"] != SKIPPED)
        path, fix_indices = path.take(matched_indices), matched_indices + fix_slice.start
        segment_starts = np.flatnonzero(path["transition"] == SEGMENT_START)
        routes, along_m = self._build_routes(path, len(segment_starts))
        return MatchedSegments(
            trip_indices=first_row
            + np.searchsorted(offsets, fix_indices[segment_starts], "right")
            - 1,
            offsets=np.append(segment_starts, len(fix_indices)),
            fix_indices=fix_indices.astype(np.int32),  # Fits: ingest allows at most 1e9 rows.
            along_m=along_m,
            routes=routes,
        )

    def _build_routes(self, path: Records, segment_count: int) -> tuple[Routes, Floats]:
        """Return each segment's route, and each state's distance along its route in meters."""
        graph, labels = self.model.graph, self.model.labels
        offsets, along_m = np.zeros(segment_count + 1, np.int64), np.empty(len(path))
        edges = np.empty(8 * len(path) + 4 * len(graph.edge_cost), np.int32)
        while not _reconstruct_routes(graph, labels, path, offsets, edges, along_m):
            edges = np.empty(4 * len(edges), np.int32)
        return Routes(offsets, edges[: offsets[-1]].copy()), along_m


@kernel
def _reconstruct_routes(
    graph: TurnGraph, labels: HubLabels, path: Records, offsets: Ints, edges: Ints, along_m: Floats
) -> bool:
    """Fill `offsets`, `edges` and `along_m`. Return False if the `edges` buffer is too small."""
    segment_count, size, edge_start_m = 0, 0, 0.0
    for i in range(len(path)):
        # A transition is two shortest paths, to and from a hub, and neither repeats an edge.
        if size + 2 * len(graph.edge_cost) > len(edges):
            return False
        prefetched_edge = path[min(i + 2, len(path) - 1)]["edge"]
        prefetch_label(labels, prefetched_edge, cache_lines=4)
        prefetch_label(labels, len(graph.edge_cost) + prefetched_edge, cache_lines=4)
        edge, transition = path[i]["edge"], path[i]["transition"]
        if transition == SEGMENT_START:
            edges[size] = edge
            segment_count, size, edge_start_m = segment_count + 1, size + 1, 0.0
        elif transition != SAME_EDGE:
            last_index = size - 1
            size = extend_route(graph, labels, edges, size, transition, edge)
            for k in range(last_index, size - 1):
                edge_start_m += graph.edge_length_m[edges[k]]
        along_m[i] = edge_start_m + min(path[i]["along_m"], graph.edge_length_m[edge])
        if transition == SAME_EDGE:
            along_m[i] = max(along_m[i], along_m[i - 1])
        offsets[segment_count] = size
    return True
