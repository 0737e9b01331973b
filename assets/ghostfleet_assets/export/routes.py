"""Builds the rows of a routes file: each trip's roads in order, with the time it enters each."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.export.parquet import to_timestamps
from ghostfleet_assets.export.roads import build_edge_table


def iter_route_tables(
    routed: RoutedTrips, network: RoadNetwork, first_trip_id: int = 0
) -> Iterator[pa.Table]:
    """Yield chunks with one row per edge of each route. Trip i has the id `first_trip_id + i`."""
    edge_table = build_edge_table(network)
    for first_row, routes in routed.routes.iter_chunks():
        chunk = routed.take(first_row + np.arange(len(routes)))
        edge_rows = edge_table.take(routes.edges)
        yield pa.table(
            {
                "trip_id": first_trip_id + first_row + ragged.get_row_ids(routes.offsets),
                "step": ragged.get_indices_in_row(routes.offsets).astype(np.int32),
                **dict(zip(edge_rows.column_names, edge_rows.columns, strict=True)),
                "entry_time": to_timestamps(compute_entry_times_s(chunk, network)),
            }
        )


def compute_entry_times_s(routed: RoutedTrips, network: RoadNetwork) -> Floats:
    """Return when each edge of each route is entered, with the shape of `routed.routes.edges`.

    Times are interpolated by distance between consecutive fixes. The first edge is entered at the
    trip's first fix. A stop exactly at a junction is counted on the edge after it.
    """
    routes, trips = routed.routes, routed.trips
    length_m = network.edge_length_m[routes.edges]
    # All routes are laid end to end, so that one binary search serves every trip.
    entry_m = np.cumsum(length_m) - length_m
    fix_m = routed.along_m + np.repeat(entry_m[routes.offsets[:-1]], trips.sizes)
    first_fixes = np.repeat(trips.offsets[:-1], routes.sizes)
    last_fixes = np.repeat(trips.offsets[1:] - 1, routes.sizes)
    later = np.searchsorted(fix_m, entry_m).clip(first_fixes, last_fixes)
    earlier = np.maximum(later - 1, first_fixes)
    fractions = (entry_m - fix_m[earlier]) / np.maximum(fix_m[later] - fix_m[earlier], 1e-9)
    earlier_s = trips.time_s[earlier]
    entry_s: Floats = earlier_s + fractions.clip(0, 1) * (trips.time_s[later] - earlier_s)
    entry_s[routes.offsets[:-1]] = trips.start_s
    return entry_s
