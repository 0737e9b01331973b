"""The public road network: a projected, directed, strongly connected graph stored as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pyarrow as pa

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.edge_tags import TAG_SCHEMA, EdgeTags
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_resources.storage.artifact_store import Artifact

NETWORK_FILE = "network.npz"
ROAD_CLASSES = ("motorway", "trunk", "primary", "secondary", "tertiary", "residential", "other")


@dataclass(frozen=True)
class RoadNetwork:
    """A road graph whose edges are sorted by tail node.

    The order of the fields determines the network's id, which spends record. Do not change it.

    Attributes:
        crs: The projection of all coordinates, whose unit is the meter.
        node_osmid: Each node's OpenStreetMap id.
        node_xy: Shape `(node_count, 2)`.
        edge_tail: The index of each edge's start node.
        edge_head: The index of each edge's end node.
        edge_class: Each edge's index into `ROAD_CLASSES`. A link road has the class that it serves.
        edge_speed_mps: Each edge's free-flow speed.
        point_offsets: Edge e is the polyline `point_xy[point_offsets[e]:point_offsets[e + 1]]`.
        point_xy: Shape `(point_count, 2)`.
        edge_tags: Each edge's way ids, name and highway tag. None in an artifact of version 0.1.
        banned_turns: Shape `(turn_count, 2)`: the edge from which and the edge into which a taxi
            may not turn. None if there is no such turn.
    """

    crs: Annotated[str, StoredKey("crs")]
    node_osmid: Annotated[Ints, StoredKey("node_osmid")]
    node_xy: Annotated[Floats, StoredKey("node_xy")]
    edge_tail: Annotated[Ints, StoredKey("edge_tail")]
    edge_head: Annotated[Ints, StoredKey("edge_head")]
    edge_class: Annotated[Ints, StoredKey("edge_class")]
    edge_speed_mps: Annotated[Floats, StoredKey("edge_speed_mps")]
    point_offsets: Annotated[Ints, StoredKey("point_offsets")]
    point_xy: Annotated[Floats, StoredKey("point_xy")]
    edge_tags: Annotated[EdgeTags | None, StoredKey("edge_tags")] = None
    banned_turns: Annotated[Ints | None, StoredKey("banned_turns")] = None

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read the network of a `road_network` artifact."""
        return load_arrays(cls, artifact.directory / NETWORK_FILE)

    def to_bare_graph(self) -> Self:
        """Return the same nodes and edges, without `edge_tags` and `banned_turns`."""
        return replace(self, edge_tags=None, banned_turns=None)

    def build_tag_table(self) -> pa.Table:
        """Return each edge's `osm_way_ids`, `name` and `highway`. Unknown values are null."""
        if self.edge_tags is not None:
            return self.edge_tags.to_table()
        columns = [pa.nulls(self.edge_count, column_type) for column_type in TAG_SCHEMA.types]
        return pa.table(columns, schema=TAG_SCHEMA)

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return len(self.node_xy)

    @property
    def edge_count(self) -> int:
        """The number of directed edges."""
        return len(self.edge_tail)

    @cached_property
    def out_offsets(self) -> Ints:
        """The CSR offsets of out-edges: node n has `out_offsets[n]:out_offsets[n + 1]`."""
        return ragged.sizes_to_offsets(np.bincount(self.edge_tail, minlength=self.node_count))

    @cached_property
    def unrestricted_turn_graph(self) -> tuple[Ints, Ints]:
        """Every turn, banned or not, in the form of `turn_graph`. Real routes may make any."""
        return ragged.take_rows(self.out_offsets, self.edge_head)

    @cached_property
    def is_turn_banned(self) -> Bools:
        """Whether each turn of `unrestricted_turn_graph` is banned."""
        is_banned = np.zeros(len(self.unrestricted_turn_graph[1]), bool)
        if self.banned_turns is not None:
            is_banned[self.find_turns(*self.banned_turns.T)] = True
        return is_banned

    @cached_property
    def turn_graph(self) -> tuple[Ints, Ints]:
        """The legal turns, by which every edge can reach every other.

        `(offsets, successors)`: edge e leads to `successors[offsets[e]:offsets[e + 1]]`.
        """
        offsets, successors = self.unrestricted_turn_graph
        legal_turns = np.flatnonzero(~self.is_turn_banned)
        return np.searchsorted(legal_turns, offsets), successors[legal_turns]

    def find_turns(self, from_edges: Ints, to_edges: Ints) -> Ints:
        """Return each turn's index in `unrestricted_turn_graph`. Its edges must meet at a node."""
        # An edge's successors are consecutive edge indices, because edges are sorted by tail.
        first_successors = self.out_offsets[self.edge_head[from_edges]]
        turns: Ints = self.unrestricted_turn_graph[0][from_edges] + to_edges - first_successors
        return turns

    def mask_legal_turns(self, from_edges: Ints, to_edges: Ints) -> Bools:
        """Return whether each pair of edges is a turn of `turn_graph`."""
        is_legal: Bools = self.edge_head[from_edges] == self.edge_tail[to_edges]
        turns = self.find_turns(from_edges[is_legal], to_edges[is_legal])
        is_legal[is_legal.copy()] = ~self.is_turn_banned[turns]
        return is_legal

    @cached_property
    def point_along_m(self) -> Floats:
        """Each point's distance along its edge."""
        segment_lengths_m = compute_norms(ragged.diff_rows(self.point_offsets, self.point_xy))
        return ragged.cumsum_rows(self.point_offsets, segment_lengths_m)

    @cached_property
    def edge_length_m(self) -> Floats:
        """Each edge's length. It is positive, as is that of each of its segments."""
        return self.point_along_m[self.point_offsets[1:] - 1]

    @cached_property
    def edge_free_flow_s(self) -> Floats:
        """Each edge's travel time at its free-flow speed."""
        return self.edge_length_m / self.edge_speed_mps

    def locate_on_edges(self, edges: Ints, along_m: Floats) -> tuple[Floats, Floats]:
        """Return the position and the unit heading at `along_m` on each edge, both `(n, 2)`."""
        first_points, last_points = self.point_offsets[edges], self.point_offsets[edges + 1] - 1
        measures_m = self._point_measures_m[first_points] + along_m
        points = np.searchsorted(self._point_measures_m, measures_m, "right") - 1
        points = np.clip(points, first_points, last_points - 1)
        segments = self.point_xy[points + 1] - self.point_xy[points]
        headings = segments / compute_norms(segments)[:, None]
        remainders_m = along_m - self.point_along_m[points]
        return self.point_xy[points] + headings * remainders_m[:, None], headings

    def compute_turn_cosines(self, from_edges: Ints, to_edges: Ints) -> Floats:
        """Return the cosine of each turn's angle: 1 for straight on, -1 for a U-turn."""
        edges = np.arange(self.edge_count)
        _, tail_headings = self.locate_on_edges(edges, np.zeros(self.edge_count))
        _, head_headings = self.locate_on_edges(edges, self.edge_length_m)
        cosines: Floats = (head_headings[from_edges] * tail_headings[to_edges]).sum(axis=1)
        return cosines

    @cached_property
    def _point_measures_m(self) -> Floats:
        """Each point's distance along all edges concatenated, for a single binary search."""
        edge_starts_m = np.cumsum(self.edge_length_m) - self.edge_length_m
        return self.point_along_m + np.repeat(edge_starts_m, np.diff(self.point_offsets))
