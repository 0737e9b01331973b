"""Rides on the street grid that have only their two ends, and fleets whose shifts are known."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips
from tests.factories import fleets


def make_rides(start_s, duration_s, origin_xy, destination_xy, *, external_ends=None):
    """Make one vehicle's rides of two fixes each. Their routes are all the grid's first edge."""
    count = len(start_s)
    trips = Trips(
        offsets=2 * np.arange(count + 1),
        vehicle=np.zeros(count, dtype=np.int32),
        time_s=np.column_stack([start_s, start_s + duration_s]).ravel().astype(float),
        xy=np.hstack([origin_xy, destination_xy]).reshape(-1, 2).astype(float),
    )
    routes = Routes(np.arange(count + 1), np.zeros(count, dtype=np.int32))
    return RoutedTrips(trips, routes, np.tile([0.0, 1.0], count), external_ends)


def move_departures(routed, start_s):
    """Return `routed` with these departures."""
    trips = routed.trips
    time_s = trips.time_s + (start_s - trips.start_s).repeat(trips.sizes)
    return replace(routed, trips=replace(trips, time_s=time_s))


def make_unassigned_rides(days, count, rng):
    """Make rides on the grid that depart at uniform times of `days`, on the local clock."""
    rides = fleets.make_fleet(0).take(rng.integers(4000, size=count))
    start_s = rng.choice(days, count) * calendar.DAY_S + rng.integers(calendar.DAY_S, size=count)
    return move_departures(rides, start_s)
