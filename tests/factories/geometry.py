"""Small road networks and trips for tests on arrays."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.network_mapping import reproject_points
from ghostfleet_assets.core.trips import Trips

CORNER_XY = np.array([550_000.0, 4_180_000.0])


def make_grid_network(side=12, block_m=150.0):
    """Make a grid of `side` by `side` nodes and two-way streets, every fourth one an arterial."""
    rows, columns = np.divmod(np.arange(side * side), side)
    node_xy = CORNER_XY + np.column_stack([columns, rows]) * block_m
    tails, heads = np.nonzero(abs(rows[:, None] - rows) + abs(columns[:, None] - columns) == 1)
    is_arterial = np.where(rows[tails] == rows[heads], rows[tails], columns[tails]) % 4 == 0
    return RoadNetwork(
        crs="EPSG:32610",
        node_osmid=np.arange(side * side) + 1000,
        node_xy=node_xy,
        edge_tail=tails.astype(np.int32),
        edge_head=heads.astype(np.int32),
        edge_class=np.where(is_arterial, 2, 5).astype(np.int8),
        edge_speed_mps=np.where(is_arterial, 14.0, 8.0),
        point_offsets=np.arange(len(tails) + 1) * 2,
        point_xy=np.stack([node_xy[tails], node_xy[heads]], axis=1).reshape(-1, 2),
    )


def take_edges(network, edges):
    """Return `network` with only `edges`, a mask or indices that keep the tails sorted."""
    point_offsets, points = ragged.take_rows(network.point_offsets, edges)
    return replace(
        network,
        edge_tail=network.edge_tail[edges],
        edge_head=network.edge_head[edges],
        edge_class=network.edge_class[edges],
        edge_speed_mps=network.edge_speed_mps[edges],
        point_offsets=point_offsets,
        point_xy=network.point_xy[points],
    )


def shuffle_nodes(network, rng):
    """Return `network` with new node indices and ids, and each new edge's old index."""
    new_indices = rng.permutation(network.node_count).astype(np.int32)
    shuffled = replace(
        network,
        node_osmid=np.arange(network.node_count) + 10**6,
        node_xy=network.node_xy[np.argsort(new_indices)],
        edge_tail=new_indices[network.edge_tail],
        edge_head=new_indices[network.edge_head],
    )
    old_edges = np.argsort(shuffled.edge_tail, kind="stable")
    return take_edges(shuffled, old_edges), old_edges


def reproject_network(network, crs):
    """Return `network` with its coordinates in `crs`."""
    node_xy, point_xy = (
        reproject_points(xy, network.crs, crs) for xy in (network.node_xy, network.point_xy)
    )
    return replace(network, crs=crs, node_xy=node_xy, point_xy=point_xy)


def make_trips(rows, vehicles=None):
    """Make a trip from each row, which is a list of `(time_s, x, y)`."""
    fixes = np.concatenate([np.asarray(row, dtype=float) for row in rows])
    return Trips(
        offsets=ragged.sizes_to_offsets(np.array([len(row) for row in rows])),
        vehicle=np.zeros(len(rows), dtype=np.int32) if vehicles is None else np.asarray(vehicles),
        time_s=fixes[:, 0].copy(),
        xy=fixes[:, 1:].copy(),
    )
