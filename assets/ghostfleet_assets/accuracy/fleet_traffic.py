"""The road traffic of trips that are in memory."""

from functools import reduce
from operator import add

import numpy as np

from ghostfleet_assets.accuracy.traffic import RoadTraffic
from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.export.routes import compute_entry_times_s

PERIOD_HOURS = 3
PERIOD_COUNT = 24 // PERIOD_HOURS


def get_periods(time_s: Floats, timezone: str) -> Ints:
    """Return the period of the local day, of `PERIOD_HOURS` each, in which each Unix time lies."""
    hours = calendar.to_local_s(time_s, timezone).astype(np.int64) // calendar.HOUR_S
    return hours // PERIOD_HOURS % PERIOD_COUNT


def sum_road_traffic(routed: RoutedTrips, network: RoadNetwork, timezone: str) -> RoadTraffic:
    """Return the traffic of `routed`, with shape `(edge_count, PERIOD_COUNT)`."""

    def sum_chunk(chunk: RoutedTrips) -> RoadTraffic:
        entry_s = compute_entry_times_s(chunk, network)
        return RoadTraffic.from_traversals(
            chunk.routes.edges,
            ragged.get_indices_in_row(chunk.routes.offsets) == 0,
            entry_s,
            get_periods(entry_s, timezone),
            (network.edge_count, PERIOD_COUNT),
        )

    rows = (first + np.arange(len(routes)) for first, routes in routed.routes.iter_chunks())
    return reduce(add, (sum_chunk(routed.take(chunk_rows)) for chunk_rows in rows))
