"""Extends matched segments to the external station wherever their ride continues beyond the map."""

from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.matching.boundary import MapBoundary
from ghostfleet_assets.matching.segments import MatchedSegments
from ghostfleet_resources.settings.inputs import TripSettings

_MIN_STEP_S = 1.0
_MAX_SPEED_FRACTION = 0.99
"""An interpolated step's speed limit over `trips.max_speed_mps`. The rest allows for rounding."""


@dataclass(frozen=True)
class _Extensions:
    """What is added to one end of some segments.

    Attributes:
        rows: The segments. `time_s` and `xy` are those of each one's fix at the station.
        edge_rows: Per added edge, its segment.
    """

    rows: Ints
    time_s: Floats
    xy: Floats
    edge_rows: Ints
    edges: Ints


def extend_to_stations(
    trips: Trips,
    ride: Ints,
    is_beyond: Bools,
    segments: MatchedSegments,
    boundary: MapBoundary,
    limits: TripSettings,
) -> RoutedTrips:
    """Return each segment as a routed trip, with one interpolated fix at each external end.

    An end is external if the ride goes on to leave the box, or to end far from every road, and
    crosses the boundary within `trips.max_gap_s` of the segment.

    Args:
        trips: Whole rides' trips, sorted by ride and then time.
        ride: Per trip, its ride.
        is_beyond: Per fix, whether it is beyond the map.
        segments: The matched segments of `trips`.
        boundary: The boundary of the map on which they were matched.
        limits: The limits that the interpolated steps must meet.
    """
    routed, edge_length_m = segments.cut_from(trips), boundary.network.edge_length_m
    routes, segment_ride = routed.routes, ride[segments.trip_indices]
    route_length_m = ragged.sum_rows(routes.offsets, edge_length_m[routes.edges])
    outside_counts = np.append(0, np.cumsum(is_beyond & ~boundary.box.contains(trips.xy)))
    beyond_fixes = np.flatnonzero(is_beyond)

    def find_extensions(*, is_destination: bool) -> _Extensions:
        if is_destination:
            items, edges = segments.offsets[1:] - 1, routes.edges[routes.offsets[1:] - 1]
            ride_ends = trips.offsets[np.searchsorted(ride, segment_ride, "right")] - 1
            remaining_m = np.maximum(route_length_m - segments.along_m[items], 0)
        else:
            items, edges = segments.offsets[:-1], routes.edges[routes.offsets[:-1]]
            ride_ends = trips.offsets[np.searchsorted(ride, segment_ride)]
            remaining_m = segments.along_m[items]
        fixes = segments.fix_indices[items]
        leaves_box = outside_counts[ride_ends] != outside_counts[fixes]
        rows = np.flatnonzero(is_beyond[ride_ends] | leaves_box)
        fixes = fixes[rows]
        targets = beyond_fixes[np.searchsorted(beyond_fixes, fixes) - (not is_destination)]
        paths = boundary.find_stations(
            edges[rows], remaining_m[rows], trips.xy[targets], is_destination=is_destination
        )
        gap_s = trips.time_s[targets] - trips.time_s[fixes]
        step_m = compute_norms(paths.station_xy - trips.xy[fixes])
        min_step_s = np.maximum(_MIN_STEP_S, step_m / (_MAX_SPEED_FRACTION * limits.max_speed_mps))
        step_s = np.maximum(paths.time_fraction * abs(gap_s), min_step_s)
        is_valid = step_s <= np.minimum(abs(gap_s), limits.max_gap_s)
        is_valid_edge = is_valid.repeat(paths.sizes)
        return _Extensions(
            rows[is_valid],
            (trips.time_s[fixes] + np.copysign(step_s, gap_s))[is_valid],
            paths.station_xy[is_valid],
            rows.repeat(paths.sizes)[is_valid_edge],
            paths.edges[is_valid_edge],
        )

    return _apply_extensions(
        routed,
        find_extensions(is_destination=False),
        find_extensions(is_destination=True),
        edge_length_m,
    )


def _apply_extensions(
    routed: RoutedTrips, origins: _Extensions, destinations: _Extensions, edge_length_m: Floats
) -> RoutedTrips:
    trips, routes = routed.trips, routed.routes

    def merge_rows(*row_ids: Ints) -> tuple[Ints, Ints]:
        """Return the offsets of the merged rows, and the order of the concatenated items."""
        rows = np.concatenate(row_ids)
        sizes = np.bincount(rows, minlength=len(routed))
        return ragged.sizes_to_offsets(sizes), np.argsort(rows, kind="stable")

    route_offsets, order = merge_rows(
        origins.edge_rows, ragged.get_row_ids(routes.offsets), destinations.edge_rows
    )
    edges = np.concatenate([origins.edges, routes.edges, destinations.edges])[order]
    prefix_m = ragged.sum_groups(origins.edge_rows, edge_length_m[origins.edges], len(routed))
    along_m = routed.along_m + prefix_m.repeat(trips.sizes)
    end_m = np.maximum(
        ragged.sum_rows(route_offsets, edge_length_m[edges]), along_m[trips.offsets[1:] - 1]
    )
    offsets, order = merge_rows(origins.rows, ragged.get_row_ids(trips.offsets), destinations.rows)
    external_ends = np.zeros((len(routed), 2), dtype=bool)
    external_ends[origins.rows, 0] = external_ends[destinations.rows, 1] = True
    return RoutedTrips(
        Trips(
            offsets,
            trips.vehicle,
            np.concatenate([origins.time_s, trips.time_s, destinations.time_s])[order],
            np.concatenate([origins.xy, trips.xy, destinations.xy])[order],
        ),
        Routes(route_offsets, edges),
        np.concatenate([np.zeros(len(origins.rows)), along_m, end_m[destinations.rows]])[order],
        external_ends,
    )
