"""The demo fleet's drivers, and the schedule of their legs for one day."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.calendar import HOUR_S
from ghostfleet_assets.demo.airport import Airport
from ghostfleet_assets.demo.demand import (
    DemandModel,
    compute_airport_share,
    compute_congestion_factor,
)
from ghostfleet_assets.demo.routing import ROUTE_PROFILE_COUNT, ShortestPathTable

_SHIFT_START_PROBABILITIES = {6.0: 0.44, 10.5: 0.12, 15.0: 0.32, 20.0: 0.12}  # By hour of day.
_MEAN_PAYMENT_S = 40
_BOARDING_S = 50
_MAX_IDLE_S = 2 * HOUR_S
_MIN_CRUISE_S = 90
_MAX_CRUISE_S = 700
"""The chance of waiting at a stand grows with the idle time, and is 1 from this value."""
_QUEUE_PROBABILITY = 0.7
_MEDIAN_QUEUE_S = 1200


@dataclass(frozen=True)
class Drivers:
    """The traits that are constant across days. Each array has shape `(vehicle_count,)`.

    Attributes:
        home_edge: The edge on which each shift starts.
        route_profile: The profile's index in the `ShortestPathTable`.
        shift_start_h: The typical hour of day at which a shift starts.
        shift_duration_h: The typical duration of a shift.
        travel_time_factor: The ratio of the driver's travel time to an average driver's.
    """

    home_edge: Ints
    route_profile: Ints
    shift_start_h: Floats
    shift_duration_h: Floats
    travel_time_factor: Floats

    @classmethod
    def from_demand(cls, rng: np.random.Generator, demand: DemandModel, count: int) -> Self:
        """Sample `count` drivers, whose homes are residential addresses of `demand`."""
        probabilities = list(_SHIFT_START_PROBABILITIES.values())
        start_h = rng.choice(list(_SHIFT_START_PROBABILITIES), count, p=probabilities)
        return cls(
            home_edge=demand.sample_homes(rng, count),
            route_profile=rng.integers(ROUTE_PROFILE_COUNT, size=count),
            shift_start_h=start_h + rng.uniform(-1.5, 1.5, count),
            shift_duration_h=rng.triangular(4, 9, 11.5, count),
            travel_time_factor=rng.lognormal(0, 0.07, count),
        )


@dataclass(frozen=True)
class Legs:
    """Drives between two stops, sorted by vehicle and time. Vacant legs precede each ride.

    Each array has shape `(leg_count,)`.

    Attributes:
        vehicle: The vehicle's index.
        is_occupied: Whether a passenger is on board.
        origin_edge: The edge of the previous stop.
        destination_edge: The edge of the next stop.
        departure_s: The approximate start time, in seconds from midnight.
        travel_time_factor: The ratio of travel time to free-flow time.
        dwell_s: How long the vehicle waits at the destination.
    """

    vehicle: Ints
    is_occupied: Bools
    origin_edge: Ints
    destination_edge: Ints
    departure_s: Floats
    travel_time_factor: Floats
    dwell_s: Floats


def schedule_legs(
    rng: np.random.Generator,
    drivers: Drivers,
    demand: DemandModel,
    airport: Airport,
    paths: ShortestPathTable,
    *,
    is_weekend: bool,
) -> Legs:
    """Schedule one day's shifts. Each iteration adds one fare to every vehicle still on shift.

    A driver finds the fare by cruising, at a stand, or in the airport's queue.
    """
    count = len(drivers.home_edge)
    time_s = (drivers.shift_start_h + is_weekend + rng.uniform(-1, 1, count)) * HOUR_S
    shift_end_s = time_s + drivers.shift_duration_h * rng.uniform(0.75, 1.15, count) * HOUR_S
    current_edges = drivers.home_edge.copy()
    vehicles = np.flatnonzero(rng.random(count) < (0.8 if is_weekend else 0.93))
    batches = []

    def add_legs(
        vehicles: Ints, destinations: Ints, dwell_s: Floats, *, is_occupied: bool = False
    ) -> None:
        size, origins, departure_s = len(vehicles), current_edges[vehicles], time_s[vehicles]
        congestion = compute_congestion_factor(departure_s / HOUR_S, is_weekend=is_weekend)
        factor = congestion * drivers.travel_time_factor[vehicles] * rng.lognormal(0, 0.12, size)
        occupancy = np.full(size, is_occupied)
        batches.append((vehicles, occupancy, origins, destinations, departure_s, factor, dwell_s))
        profiles = drivers.route_profile[vehicles]
        time_s[vehicles] += (
            paths.get_travel_times_s(profiles, origins, destinations) * factor + dwell_s
        )
        current_edges[vehicles] = destinations

    def get_city_edges(edges: Ints) -> Ints:
        return np.where(edges >= airport.drop_off_edge, airport.entry_edge, edges)

    while len(vehicles := vehicles[time_s[vehicles] < shift_end_s[vehicles]]):
        size, hour = len(vehicles), time_s[vehicles] / HOUR_S
        rates = demand.compute_rates(hour, is_weekend=is_weekend)
        idle_s = 20 + 1200 / (0.3 + rates.sum(axis=1) ** 1.7) * rng.lognormal(0, 1, size)
        request_s = time_s[vehicles] + np.minimum(idle_s, _MAX_IDLE_S)
        is_queueing = (current_edges[vehicles] == airport.drop_off_edge) & (
            rng.random(size) < _QUEUE_PROBABILITY
        )
        is_at_stand = ~is_queueing & (rng.random(size) * _MAX_CRUISE_S < idle_s)
        is_cruising = ~is_queueing & ~is_at_stand
        while (is_cruising := is_cruising & (request_s - time_s[vehicles] > _MIN_CRUISE_S)).any():
            cruising = vehicles[is_cruising]
            edges = get_city_edges(current_edges[cruising])
            waypoints, _ = demand.sample_pickups(rng, edges, rates[is_cruising])
            add_legs(cruising, waypoints, np.zeros(len(cruising)))

        edges = get_city_edges(current_edges[vehicles])
        pickups, land_use = demand.sample_pickups(rng, edges, rates)
        pickups[is_at_stand] = demand.sample_stands(rng, edges[is_at_stand])
        pickups[is_queueing] = airport.queue_edge
        queue_s = np.minimum(_MEDIAN_QUEUE_S * rng.lognormal(0, 0.5, size), _MAX_IDLE_S)
        wait_s = np.where(is_at_stand, request_s - time_s[vehicles], _BOARDING_S)
        add_legs(vehicles, pickups, np.where(is_queueing, queue_s, wait_s))

        drop_offs = demand.sample_drop_offs(rng, get_city_edges(pickups), land_use)
        is_to_airport = ~is_queueing & (rng.random(size) < compute_airport_share(hour))
        drop_offs[is_to_airport] = airport.drop_off_edge
        payment_s = rng.uniform(0.5, 1.5, size) * _MEAN_PAYMENT_S
        add_legs(vehicles, drop_offs, payment_s, is_occupied=True)
    columns = [np.concatenate(column) for column in zip(*batches, strict=True)]
    vehicle_order = np.argsort(columns[0], kind="stable")
    return Legs(*(column[vehicle_order] for column in columns))
