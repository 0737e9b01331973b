"""Features derived from the road network: turn angles, corridors, half-edges and grid cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork

HALF_EDGE_FRACTIONS = (0.25, 0.75)
"""The positions along an edge of the midpoints of its two half-edges."""
CURBS_PER_HALF_EDGE = 4
"""A half-edge is divided into this many curbs of equal length, so that a stand is not blurred."""

_MAX_CORRIDOR_ANGLE = np.radians(25)
_CORRIDOR_CELL_SIZE_M = 1000


@dataclass(frozen=True)
class NetworkFeatures:
    """Cached features of a road network.

    A half-edge is the first or second half of an edge, shared with the edge's reverse. Trip
    origins and destinations are half-edges.
    """

    network: RoadNetwork

    @cached_property
    def turn_angles(self) -> Floats:
        """The angle of each turn in `network.turn_graph`, from 0 (straight on) to pi."""
        return self._unrestricted_turn_angles[~self.network.is_turn_banned]

    @cached_property
    def _unrestricted_turn_angles(self) -> Floats:
        offsets, successors = self.network.unrestricted_turn_graph
        cosines = self.network.compute_turn_cosines(ragged.get_row_ids(offsets), successors)
        angles: Floats = np.arccos(cosines.clip(-1, 1))
        return angles

    @cached_property
    def edge_corridors(self) -> Ints:
        """Each edge's corridor: a straight chain of edges, up to about a kilometer long."""
        offsets, successors = self.network.unrestricted_turn_graph
        angles = self._unrestricted_turn_angles
        edges, cells = ragged.get_row_ids(offsets), self.get_edge_grid_cells(_CORRIDOR_CELL_SIZE_M)
        is_link = angles == np.minimum.reduceat(angles, offsets[:-1])[edges]
        is_link &= (angles < _MAX_CORRIDOR_ANGLE) & (cells[edges] == cells[successors])
        links = coo_array(
            (is_link[is_link], (edges[is_link], successors[is_link])), (len(cells),) * 2
        )
        corridors: Ints = connected_components(links, directed=False)[1]
        return corridors

    @cached_property
    def reverse_edges(self) -> Ints:
        """Each edge's counterpart in the opposite direction, or the edge itself if one-way."""
        network, (offsets, successors) = self.network, self.network.unrestricted_turn_graph
        predecessors, lengths_m = ragged.get_row_ids(offsets), network.edge_length_m
        is_reverse = network.edge_head[successors] == network.edge_tail[predecessors]
        is_reverse &= abs(lengths_m[successors] - lengths_m[predecessors]) < 0.01
        edges = np.arange(network.edge_count)
        reverse_edges = edges.copy()
        reverse_edges[predecessors[is_reverse]] = successors[is_reverse]
        return np.where(reverse_edges[reverse_edges] == edges, reverse_edges, edges)

    @cached_property
    def half_edge_edges(self) -> Ints:
        """Each half-edge's edge. An even half-edge is its first half, and an odd one its second."""
        return np.flatnonzero(np.arange(self.network.edge_count) <= self.reverse_edges).repeat(2)

    @cached_property
    def half_edge_nodes(self) -> Ints:
        """The node that each half-edge touches."""
        edges = self.half_edge_edges[::2]
        return np.column_stack([self.network.edge_tail, self.network.edge_head])[edges].ravel()

    @cached_property
    def half_edge_xy(self) -> Floats:
        """The midpoint of each half-edge in meters, shape `(half_edge_count, 2)`."""
        fractions = np.resize(HALF_EDGE_FRACTIONS, len(self.half_edge_edges))
        along_m = fractions * self.network.edge_length_m[self.half_edge_edges]
        return self.network.locate_on_edges(self.half_edge_edges, along_m)[0]

    @cached_property
    def curb_xy(self) -> Floats:
        """Each curb's midpoint in meters. Curb c is on half-edge `c // CURBS_PER_HALF_EDGE`."""
        edges = self.half_edge_edges.repeat(CURBS_PER_HALF_EDGE)
        along_m = get_curb_fractions(np.arange(len(edges)), 0.5) * self.network.edge_length_m[edges]
        return self.network.locate_on_edges(edges, along_m)[0]

    def find_curbs(self, edges: Ints, fractions: Floats) -> Ints:
        """Return the curb that contains the position at each fraction of each edge."""
        reverse_edges, curbs_per_edge = self.reverse_edges[edges], 2 * CURBS_PER_HALF_EDGE
        first_halves = np.searchsorted(self.half_edge_edges, np.minimum(edges, reverse_edges))
        indices = np.minimum(fractions * curbs_per_edge, curbs_per_edge - 1).astype(np.int64)
        indices = np.where(reverse_edges < edges, curbs_per_edge - 1 - indices, indices)
        return first_halves * CURBS_PER_HALF_EDGE + indices

    def find_half_edges(self, edges: Ints, fractions: Floats) -> Ints:
        """Return the half-edge that contains the position at each fraction of each edge."""
        return self.find_curbs(edges, fractions) // CURBS_PER_HALF_EDGE

    def get_edge_grid_cells(self, cell_size_m: float) -> Ints:
        """Return the grid cell of each edge's tail."""
        return get_grid_cells(self.network.node_xy[self.network.edge_tail], cell_size_m)


def get_curb_fractions(curbs: Ints, fractions_of_curb: Floats | float) -> Floats:
    """Convert positions within `curbs` to fractions of their edges in `half_edge_edges`."""
    fractions: Floats = (curbs % (2 * CURBS_PER_HALF_EDGE) + fractions_of_curb) / (
        2 * CURBS_PER_HALF_EDGE
    )
    return fractions


def get_grid_cells(xy: Floats, cell_size_m: float) -> Ints:
    """Return each point's cell in a square grid, numbering only the occupied cells, from 0."""
    return np.unique(get_grid_keys(xy, cell_size_m), return_inverse=True)[1]


def get_grid_keys(xy: Floats, cell_size_m: float) -> Ints:
    """Return a key for each point's grid cell that does not depend on the other points."""
    columns, rows = (xy // cell_size_m).astype(np.int64).T
    keys: Ints = columns * 2**32 + rows
    return keys
