"""The dense histograms to which each trip contributes once, by the part of the model they fit.

Each group maps a table's name to its percentage of the histograms' mu squared. A table of weight 0
is fitted where a spend has it: the adaptive round selected it, or the spend is of format 1.
"""

import numpy as np

from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.prior.model import axes
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import Axes, Axis, BinningScheme
from ghostfleet_assets.prior.model.network_features import NetworkFeatures, get_grid_cells
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.stored_names import join_axes

GRID_CELL_SIZE_M = 250

FIRST_ROUND_TABLES = {
    names.TRIP_TOTAL: 0.2,
    names.DURATION_RATIO: 0.1,
    names.ORIGIN_GRID_CELL: 2.5,
    names.DESTINATION_GRID_CELL: 2.5,
}
"""Measured first, because the binning scheme of the other tables is derived from them."""
ZONE_BY_TIME_TABLES = {
    join_axes(names.TIME_PERIOD, names.ORIGIN_ZONE): 2.0,
    join_axes(names.TIME_PERIOD, names.DESTINATION_ZONE): 2.0,
}
DEMAND_TABLES = {
    names.DISTRICT_PAIR: 4.5,
    names.DISPLACEMENT: 0.7,
    **ZONE_BY_TIME_TABLES,
    names.HOUR_BY_DISPLACEMENT: 0.6,
    names.ZONE_PAIR: 0,
}
DELAY_TABLES = {
    names.TIME_SLOT: 0.8,
    names.COARSE_DISPLACEMENT: 0.2,
    names.DISTRICT_PAIR: 1.0,
    names.ORIGIN_ZONE: 0,
    names.DESTINATION_ZONE: 0,
    join_axes(names.ORIGIN_DISTRICT, names.DAYPART): 0,
    join_axes(names.DESTINATION_DISTRICT, names.DAYPART): 0,
}
"""Each is measured with `IS_SLOW` as an additional last axis."""
TRAVEL_TIME_TABLES = {
    join_axes(names.CIRCUITY, names.TRAVEL_TIME_INDEX): 0.7,
    names.FREE_FLOW_BY_TRAVEL_TIME_INDEX: 1.0,
    names.DURATION_BY_INTERVAL_RATIO: 0.4,
    names.DURATION: 0.6,
}
TRACK_TABLES = {
    names.TRACK_DISPLACEMENT_BY_CIRCUITY: 1.0,
    names.TRACK_DISPLACEMENT_BY_LENGTH: 0.5,
    names.TRACK_LENGTH: 0.6,
    join_axes(names.MEAN_SPEED, names.PEAK_TO_MEAN_SPEED): 0.5,
    join_axes(names.MEAN_SPEED, names.STATIONARY_FRACTION): 0.3,
    join_axes(names.STATIONARY_FRACTION, names.SPEED_VARIATION): 0.4,
    join_axes(names.CIRCUITY, names.STATIONARY_FRACTION): 0,
}


def append_slow_axis(table: str) -> str:
    """Return the name of `table` with `IS_SLOW` as its last axis."""
    return join_axes(table, names.IS_SLOW)


def build_first_round_axes(
    routed: RoutedTrips, requests: TripRequests, features: NetworkFeatures
) -> Axes:
    """Bin trips on the axes of `FIRST_ROUND_TABLES`. A trip's bins depend on no other trip."""
    endpoints = requests.endpoints
    grid_cells = get_grid_cells(features.half_edge_xy, GRID_CELL_SIZE_M)
    displacement_bins = axes.build_displacement_axes(features, endpoints)[
        names.DISPLACEMENT
    ].bin_indices
    ratios = axes.compute_duration_ratio(displacement_bins, routed.trips.duration_s)
    first_round_axes = {
        names.TRIP_TOTAL: Axis(np.zeros(len(routed), dtype=np.int64), 1),
        names.DURATION_RATIO: axes.digitize_values(ratios, axes.DURATION_RATIO_BOUNDS[1:-1]),
    }
    for endpoint, half_edges in enumerate(endpoints.T):
        for axis_names in (names.HALF_EDGE_AXES, names.STATION_AXES):
            first_round_axes[axis_names[endpoint]] = Axis(half_edges, len(grid_cells))
        first_round_axes[names.GRID_CELL_AXES[endpoint]] = Axis(
            grid_cells[half_edges], int(grid_cells.max()) + 1
        )
    return first_round_axes


def build_second_round_axes(
    routed: RoutedTrips,
    requests: TripRequests,
    features: NetworkFeatures,
    binning: BinningScheme,
    interval_s: float,
) -> Axes:
    """Bin trips on the axes of the other tables. A trip's bins depend on no other trip."""
    trips, route_spans = routed.trips, RouteSpans.from_routed_trips(routed)
    free_flow_s = route_spans.sum_edge_weights(features.network, features.network.edge_free_flow_s)
    interval_ratio = trips.duration_s / (trips.sizes - 1) / interval_s
    request_axes = requests.build_axes(features, binning.half_edge_zones)
    is_slow = binning.is_slow(request_axes[names.DISPLACEMENT].bin_indices, trips.duration_s)
    return {
        **request_axes,
        **axes.build_route_axes(features, requests.endpoints, route_spans.distance_m),
        **axes.build_travel_time_axes(free_flow_s, trips.duration_s, interval_ratio),
        **axes.build_track_axes(trips),
        names.IS_SLOW: Axis(is_slow.astype(np.int64), 2),
    }
