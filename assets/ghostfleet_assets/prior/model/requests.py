"""Trip requests: trips without routes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.prior.model.axes import (
    Axes,
    build_location_axes,
    build_time_axes,
    get_week_hour,
)
from ghostfleet_assets.prior.model.network_features import CURBS_PER_HALF_EDGE, NetworkFeatures


@dataclass(frozen=True)
class TripRequests:
    """The ends and the departure hour of trips.

    Attributes:
        curbs: The origin and destination curbs, shape `(trip_count, 2)`.
        local_hour: The departure in whole hours since 1970 on the local clock.
        external_ends: As in `RoutedTrips`.
    """

    curbs: Ints
    local_hour: Ints
    external_ends: Bools

    @classmethod
    def from_trips(cls, routed: RoutedTrips, features: NetworkFeatures, timezone: str) -> Self:
        """Extract the requests of `routed`. Each depends on its own trip alone."""
        local_hour = calendar.to_local_s(routed.trips.start_s, timezone) // calendar.HOUR_S
        curbs = find_endpoint_curbs(RouteSpans.from_routed_trips(routed), features)
        return cls(curbs, local_hour.astype(np.int64), routed.external_ends)

    def __len__(self) -> int:
        return len(self.local_hour)

    @property
    def endpoints(self) -> Ints:
        """The origin and destination half-edges, shape `(trip_count, 2)`."""
        return self.curbs // CURBS_PER_HALF_EDGE

    @property
    def strata(self) -> Ints:
        """Each request's index into `stored_names.STRATA`."""
        return get_strata(self.external_ends)

    @property
    def week_hour(self) -> Ints:
        """The departure's hour of the week."""
        return get_week_hour(self.local_hour * float(calendar.HOUR_S))

    def take(self, rows: Ints | Bools) -> TripRequests:
        """Return the requests that the indices or the mask `rows` select."""
        return TripRequests(*(array[rows] for array in vars(self).values()))

    @staticmethod
    def concatenate(chunks: Sequence[TripRequests]) -> TripRequests:
        """Join `chunks` in order."""
        arrays = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
        return TripRequests(*map(np.concatenate, arrays))

    def build_axes(self, features: NetworkFeatures, half_edge_zones: Ints) -> Axes:
        """Bin the requests by location and time."""
        location_axes = build_location_axes(features, half_edge_zones, self.endpoints)
        return {**location_axes, **build_time_axes(self.week_hour)}


def find_endpoint_curbs(route_spans: RouteSpans, features: NetworkFeatures) -> Ints:
    """Return each trip's origin and destination curb, shape `(trip_count, 2)`."""
    edges, fractions, _ = route_spans.locate_endpoints(
        features.network, features.network.edge_length_m
    )
    return features.find_curbs(edges, fractions)


def find_endpoint_half_edges(route_spans: RouteSpans, features: NetworkFeatures) -> Ints:
    """Return each trip's origin and destination half-edge, shape `(trip_count, 2)`."""
    return find_endpoint_curbs(route_spans, features) // CURBS_PER_HALF_EDGE


def get_strata(external_ends: Bools) -> Ints:
    """Return each trip's index into `stored_names.STRATA`."""
    return external_ends[:, 0] + 2 * external_ends[:, 1].astype(np.int64)


def get_external_ends(stratum: int) -> Bools:
    """Invert `get_strata` for one stratum."""
    return np.array([stratum % 2, stratum // 2], dtype=bool)
