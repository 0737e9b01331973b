"""Per-trip contributions to the tables of roads, turns and speeds, for real and simulated trips.

Row i of each matrix depends on trip i alone. Rows are unbounded and may hold duplicate entries:
the caller must clip them to `ROAD_L2_NORM_BOUND`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.sparse import clip_rows
from ghostfleet_assets.prior.model.axes import PERIOD_COUNT
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.resolutions import (
    DIRECTION_COUNT,
    Resolution,
    get_squares,
    join_keys,
    join_locations,
)
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL, find_cells

ROAD_L2_NORM_BOUND = 1.0
"""The norm to which a trip's row is clipped, in measurement and in fitting."""

_MIN_TURN_ANGLE = np.radians(30)
_RESIDUAL_SCALE_S = 90
"""Most trips' residuals then have a norm of about 1."""
_MOTORWAY_EXPONENT = 0.3
"""Motorways have no junction delays, so they get only this power of the travel time index."""


class SpeedContributions(NamedTuple):
    """Each trip's speed residuals, and their derivatives with respect to each cell's log speed."""

    residuals: csr_array
    slopes: csr_array


def build_matrix(offsets: Ints, cells: Ints, values: Floats, cell_count: int) -> csr_array:
    """Build a matrix from ragged rows of `cells` and `values`, leaving out `NO_CELL`."""
    is_kept = cells != NO_CELL
    kept_offsets = ragged.sizes_to_offsets(is_kept)[offsets]
    shape = len(offsets) - 1, cell_count
    return csr_array((values[is_kept], cells[is_kept], kept_offsets), shape)


def compute_mean_row(contributions: csr_array) -> Floats:
    """Return the mean of simulated trips' contributions, clipped as real ones are."""
    total: Floats = clip_rows(contributions, ROAD_L2_NORM_BOUND).sum(axis=0)
    return total / max(contributions.shape[0], 1)


def build_use_contributions(routes: Routes, network: RoadNetwork) -> csr_array:
    """Count each trip's traversals of each edge, for `ROAD_USE`."""
    return build_matrix(
        routes.offsets, routes.edges, np.ones(len(routes.edges)), network.edge_count
    )


def build_dwell_contributions(routed: RoutedTrips, network: RoadNetwork) -> csr_array:
    """Count each trip's interior fixes on each edge, for `ROAD_DWELL`."""
    offsets, lengths_m = routed.trips.offsets, network.edge_length_m
    edges = locate_along_routes(
        routed.routes, offsets, routed.along_m, input_weights=lengths_m, output_weights=lengths_m
    ).edge
    edges[offsets[:-1]] = edges[offsets[1:] - 1] = NO_CELL
    return build_matrix(offsets, edges, np.ones(len(edges)), network.edge_count)


def compute_turn_keys(features: NetworkFeatures) -> Ints:
    """Return a key for each turn in `turn_graph`, from its OSM nodes; `NO_CELL` for straight on.

    Omitting straight movements leaves more of a trip's clipped norm for the other turns.
    """
    network, (offsets, successors) = features.network, features.network.turn_graph
    edges = ragged.get_row_ids(offsets)
    nodes = network.edge_tail[edges], network.edge_head[edges], network.edge_head[successors]
    keys = np.zeros(len(edges), np.uint64)
    for node in nodes:
        keys = (keys + network.node_osmid[node].astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    signed_keys = (keys >> np.uint64(1)).astype(np.int64)
    return np.where(features.turn_angles > _MIN_TURN_ANGLE, signed_keys, NO_CELL)


def build_turn_contributions(routes: Routes, features: NetworkFeatures, keys: Ints) -> csr_array:
    """Count each trip's turns in the cells `keys`."""
    (offsets, successors), edge_count = features.network.turn_graph, features.network.edge_count
    cells = find_cells(keys, compute_turn_keys(features))
    # Cells are stored plus 1, so that a pair of edges that is no turn gives `NO_CELL`.
    cell_by_edges = csr_array((cells + 1, successors, offsets), (edge_count, edge_count))
    route_cells = (
        cell_by_edges[np.roll(routes.edges, 1), routes.edges] - 1 if len(routes) else cells[:0]
    )
    route_cells[routes.offsets[:-1]] = NO_CELL
    return build_matrix(routes.offsets, route_cells, np.ones(len(route_cells)), len(keys))


def compute_speed_keys(features: NetworkFeatures, resolution: Resolution) -> Ints:
    """Return each edge's cell in each travel period, shape `(PERIOD_COUNT, edge_count)`."""
    network = features.network
    xy, headings = network.locate_on_edges(np.arange(network.edge_count), network.edge_length_m / 2)
    # Opposite directions differ in their congestion, and so do a motorway and the street below it.
    revolutions = np.arctan2(*headings.T) / (2 * np.pi)
    directions = np.rint(revolutions * DIRECTION_COUNT).astype(np.int64) % DIRECTION_COUNT
    is_motorway = network.edge_class == ROAD_CLASSES.index("motorway")
    locations = join_locations(
        DIRECTION_COUNT * is_motorway + directions, get_squares(xy, resolution.cell_size_m)
    )
    return join_keys(locations, np.arange(PERIOD_COUNT)[:, None] * (resolution.slot_hours < 24))


def build_speed_contributions(
    routed: RoutedTrips,
    periods: Ints,
    features: NetworkFeatures,
    resolution: Resolution,
    keys: Ints,
) -> SpeedContributions:
    """Sum, in the cells `keys`, the time that each trip gains on a reference speed.

    Sums of time do not depend on the feed's interval. A step counts in the cell of its midpoint.

    Args:
        routed: The trips.
        periods: The travel period in which each starts.
        features: Their network.
        resolution: A resolution of `SPEEDS`.
        keys: Its measured cells.
    """
    network, offsets = features.network, routed.trips.offsets
    is_motorway = network.edge_class == ROAD_CLASSES.index("motorway")
    index = (resolution.reference_percent / 100) ** np.where(is_motorway, _MOTORWAY_EXPONENT, 1)
    locate = partial(
        locate_along_routes,
        routed.routes,
        offsets,
        input_weights=network.edge_length_m,
        output_weights=index * network.edge_free_flow_s,
    )
    midpoints_m = routed.along_m - ragged.diff_rows(offsets, routed.along_m) / 2
    edges = locate(midpoints_m).edge
    measures_s = locate(routed.along_m).measure
    reference_s = ragged.diff_rows(offsets, measures_s)
    edge_cells = find_cells(keys, compute_speed_keys(features, resolution))
    cells = edge_cells[periods.repeat(np.diff(offsets)), edges]
    cells[offsets[:-1]] = NO_CELL
    residuals, slopes = (
        build_matrix(offsets, cells, seconds / _RESIDUAL_SCALE_S, len(keys))
        for seconds in (reference_s - routed.trips.step_s, reference_s)
    )
    return SpeedContributions(residuals, slopes)
