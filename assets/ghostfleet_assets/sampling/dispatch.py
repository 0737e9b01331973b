"""The dispatcher, which gives each ride, in order of departure, to a vehicle.

A ride goes to a vehicle that has quota left, with a weight that depends on the wait and deadhead
that would result, or to a new vehicle. Among the former, it prefers those whose earlier drop-offs
are centered near its own, which gives vehicles home areas.

A real ride often starts exactly where and when the previous one ended, which independent rides
rarely do. So a ride may be delayed by some minutes to follow one that ends nearby.
"""

from typing import NamedTuple

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.synthetic_fleet import MAX_SHIFT_WAIT_S
from ghostfleet_assets.prior.model.shift_statistics import (
    COARSE_WAIT_EDGES_S,
    DEADHEAD_EDGES_M,
    WAIT_EDGES_S,
)
from ghostfleet_assets.sampling.reachability import RoadGraph, can_drive_between

MAX_DELAY_S = 900.0
ROWS_PER_WAIT_BIN = 4
HOME_DISTANCE_STEPS = 16
"""The entries of `DispatchWeights.home` for each `home_scale_m`."""

_MIN_WAIT_S = 5.0
_MIN_EXTERNAL_WAIT_S = 180.0
_MAX_DELAYED_DEADHEAD_M = 400.0
_DELAYED_SPEED_MPS = 6.0
_MAX_DELAYED_DWELL_S = 30.0
_UNFILTERED_DRAW_COUNT = 4
"""After this many failed searches, only vehicles with `_MIN_SLACK_S` to spare are drawn."""
_MIN_SLACK_S = 240.0
_MAX_DRAW_COUNT = 12
"""A ride gets a new vehicle after this many draws of vehicles that cannot reach it by road."""


def _build_wait_rows() -> Ints:
    """Return the row of `DispatchWeights.internal` for each whole second of a wait."""
    bounds_s, waits_s = np.append(0, WAIT_EDGES_S), np.arange(WAIT_EDGES_S[-1] + 1)
    positions = np.interp(waits_s, bounds_s, np.arange(len(bounds_s)))
    # The rate of the bin that holds the end of a shift would bring every vehicle back at once.
    first_break_bin = np.ceil(positions[MAX_SHIFT_WAIT_S])
    positions[MAX_SHIFT_WAIT_S + 1 :] = positions[MAX_SHIFT_WAIT_S + 1 :].clip(first_break_bin)
    rows: Ints = (positions * ROWS_PER_WAIT_BIN).astype(np.uint8)
    return rows


# Tables by whole second and meter, which are much faster than a search of the bin edges.
_WAIT_ROWS = _build_wait_rows()
_COARSE_WAIT_BINS, _DEADHEAD_BINS = (
    np.searchsorted(edges, np.arange(edges[-1] + 1), "right").astype(np.uint8)
    for edges in (COARSE_WAIT_EDGES_S, DEADHEAD_EDGES_M)
)


class DispatchRides(NamedTuple):
    """Rides in UTC. The arrays have one row for each.

    Attributes:
        index_in_graph: The ride's index in the `RoadGraph`.
        start_s: The planned departure.
        max_delay_s: The longest delay of the departure.
        end_s: The planned arrival.
        hour: The local hour of the departure.
        origin_xy: Shape `(ride_count, 2)`.
        destination_xy: Shape `(ride_count, 2)`.
        external_ends: See `RoutedTrips.external_ends`.
    """

    index_in_graph: Ints
    start_s: Floats
    max_delay_s: Floats
    end_s: Floats
    hour: Ints
    origin_xy: Floats
    destination_xy: Floats
    external_ends: Bools

    def take(self, rows: Ints) -> DispatchRides:
        """Return the rides at `rows`."""
        return DispatchRides._make(array[rows] for array in self)


class NewVehicles(NamedTuple):
    """For each ride, the vehicle that it starts if it goes to no other.

    Attributes:
        weight: The weight of starting it; infinite to force that.
        quota: The total cost of rides after which it takes no more that day.
        size: The number of rides that it is expected to take, which sets its pace.
    """

    weight: Floats
    quota: Floats
    size: Ints


class DispatchWeights(NamedTuple):
    """The factors of a vehicle's weight.

    Attributes:
        internal: For a wait on the map, with `ROWS_PER_WAIT_BIN` rows for each `WAIT` bin, and a
            column for each `DEADHEAD` bin.
        external: By kind and coarse wait bin, for a wait beyond it.
        size: By the vehicle's size, for a short wait on the map and for a wait beyond it.
        off_duty: By the ride's hour, for a vehicle whose wait has ended its shift.
        break_probabilities: By the ride's hour: the probability that a shift ends after it.
        quota_costs: By the ride's hour: the quota that it consumes.
        cycle_s: The usual time of a ride and its wait. A longer one consumes more quota, so that,
            as in a real fleet, a shift with long rides and waits has fewer of them.
        home: By the distance from the mean of the vehicle's drop-offs to that of the ride.
        home_scale_m: The typical such distance.
    """

    internal: Floats
    external: Floats
    size: Floats
    off_duty: Floats
    break_probabilities: Floats
    quota_costs: Floats
    cycle_s: float
    home: Floats
    home_scale_m: float


@kernel
def dispatch_rides(
    rides: DispatchRides,
    batch_offsets: Ints,
    new_vehicles: NewVehicles,
    weights: DispatchWeights,
    graph: RoadGraph,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Chain the rides of each batch, which are sorted by departure.

    Returns:
        Each ride's predecessor or -1, and its delay in seconds.
    """
    ride_count = len(rides.start_s)
    previous_rides, delays_s = np.full(ride_count, -1), np.zeros(ride_count)
    vehicles = np.empty(ride_count, _VEHICLE_TYPE)
    vehicle_weights, arrivals_s = np.empty(ride_count), np.full(len(graph.edge_s), np.inf)
    for batch in range(len(batch_offsets) - 1):
        vehicle_count = 0
        for ride in range(batch_offsets[batch], batch_offsets[batch + 1]):
            candidate_weights, chosen = vehicle_weights[:vehicle_count], -1
            total_weight = _compute_vehicle_weights(
                rides, ride, vehicles, weights, 1 / graph.straight_speed_mps, candidate_weights
            )
            is_continued = rng.random() * (total_weight + new_vehicles.weight[ride]) < total_weight
            for draw in range(_MAX_DRAW_COUNT * is_continued):
                if draw == _UNFILTERED_DRAW_COUNT:
                    for index in range(vehicle_count):
                        candidate_weights[index] *= vehicles[index].has_slack
                candidate = _draw_index(candidate_weights, rng.random())
                if candidate < 0:
                    break
                previous, wait_s = vehicles[candidate].ride, vehicles[candidate].wait_s
                earlier, later = rides.index_in_graph[previous], rides.index_in_graph[ride]
                # A car beyond the map may return by any road.
                is_external = vehicles[candidate].is_external or rides.external_ends[ride, 0]
                if is_external or can_drive_between(graph, earlier, later, wait_s, arrivals_s):
                    chosen, previous_rides[ride] = candidate, previous
                    delays_s[ride] = np.rint(vehicles[chosen].free_s + wait_s - rides.start_s[ride])
                    break
                candidate_weights[candidate] = 0
            if chosen < 0:
                chosen, vehicle_count = vehicle_count, vehicle_count + 1
                vehicles[chosen].quota = new_vehicles.quota[ride]
                vehicles[chosen].size = new_vehicles.size[ride]
                vehicles[chosen].home_count = vehicles[chosen].home_x = vehicles[chosen].home_y = 0
            _record_ride(rides, ride, delays_s[ride], vehicles, chosen)
            hour = rides.hour[ride]
            vehicles[chosen].is_on_break = rng.random() < weights.break_probabilities[hour]
            cost = 1.0
            if previous_rides[ride] >= 0 and vehicles[chosen].wait_s <= MAX_SHIFT_WAIT_S:
                cycle_s = vehicles[chosen].wait_s + rides.end_s[ride] - rides.start_s[ride]
                cost = weights.quota_costs[hour] * (1 + cycle_s / weights.cycle_s) / 2
            vehicles[chosen].quota -= cost
            if vehicles[chosen].quota < 0.5:
                vehicle_count -= 1
                vehicles[chosen] = vehicles[vehicle_count]
    return previous_rides, delays_s


_VEHICLE_TYPE = np.dtype(
    [(name, np.float64) for name in ("free_s", "x", "y", "home_x", "home_y", "wait_s", "quota")]
    + [(name, np.int32) for name in ("ride", "size", "home_count")]
    + [(name, np.int8) for name in ("is_external", "is_on_break", "has_slack")],
    align=True,
)
"""A vehicle after its last `ride`. `wait_s` is its wait for the ride that is being dispatched."""


@kernel
def _compute_vehicle_weights(
    rides: DispatchRides,
    ride: int,
    vehicles: np.ndarray,
    weights: DispatchWeights,
    min_s_per_m: float,
    out: Floats,
) -> float:
    """Write the weights of the first `len(out)` vehicles, and return their sum without `home`."""
    internal, external, size, off_duty, _, _, cycle_s, home, home_scale_m = weights
    start_s, max_delay_s = rides.start_s[ride], rides.max_delay_s[ride]
    off_duty_weight = off_duty[rides.hour[ride]]
    x, y = rides.origin_xy[ride, 0], rides.origin_xy[ride, 1]
    end_x, end_y = rides.destination_xy[ride, 0], rides.destination_xy[ride, 1]
    origin_kind, total_weight = 2 * rides.external_ends[ride, 0], 0.0
    is_internal = not (origin_kind or rides.external_ends[ride, 1])
    steps_per_m = HOME_DISTANCE_STEPS / home_scale_m
    for index in range(len(out)):
        vehicle, out[index] = vehicles[index], 0
        kind, wait_s = vehicle.is_external + origin_kind, start_s - vehicle.free_s
        # A vehicle that takes no ride on the map may have left it, to wait for an external one.
        is_unavailable = vehicle.is_on_break and wait_s <= MAX_SHIFT_WAIT_S and not kind
        if wait_s < -max_delay_s or is_unavailable:
            continue
        deadhead_m = np.sqrt((x - vehicle.x) ** 2 + (y - vehicle.y) ** 2)
        if deadhead_m < _MAX_DELAYED_DEADHEAD_M and not kind:
            delay_s = _MIN_WAIT_S + deadhead_m / _DELAYED_SPEED_MPS - wait_s
            # The dwell spreads the waits of delayed rides, without another random draw.
            delay_s = np.ceil(delay_s * (1 + _MAX_DELAYED_DWELL_S / MAX_DELAY_S))
            if 0 < delay_s <= max_delay_s:
                wait_s += delay_s
        if wait_s < (_MIN_EXTERNAL_WAIT_S if kind else _MIN_WAIT_S) + deadhead_m * min_s_per_m:
            continue
        if kind:
            coarse_wait = _COARSE_WAIT_BINS[min(int(wait_s), len(_COARSE_WAIT_BINS) - 1)]
            weight = external[kind - 1, coarse_wait]
            weight *= size[vehicle.size, 1]
        else:
            weight = internal[
                _WAIT_ROWS[min(int(wait_s), len(_WAIT_ROWS) - 1)],
                _DEADHEAD_BINS[min(int(deadhead_m), len(_DEADHEAD_BINS) - 1)],
            ]
            # A slow vehicle that stayed slow would often wait until its shift ends.
            if wait_s <= 2 * cycle_s:
                weight *= size[vehicle.size, 0]
        if wait_s > MAX_SHIFT_WAIT_S:
            # A vehicle that has had few rides is the likeliest to return.
            weight *= off_duty_weight * vehicle.size / (vehicle.size / 4 + vehicle.home_count)
        total_weight += weight
        vehicle.has_slack = wait_s > _MIN_SLACK_S + 2 * deadhead_m * min_s_per_m
        home_step = min(HOME_DISTANCE_STEPS, len(home) - 1)
        if is_internal and vehicle.home_count:
            home_m = np.sqrt((end_x - vehicle.home_x) ** 2 + (end_y - vehicle.home_y) ** 2)
            home_step = min(int(home_m * steps_per_m), len(home) - 1)
        out[index], vehicle.wait_s = weight * home[home_step], wait_s
    return total_weight


@kernel
def _draw_index(weights: Floats, uniform: float) -> int:
    """Draw an index in proportion to `weights`, or return -1 if they are all 0."""
    threshold = uniform * weights.sum()
    for index in range(len(weights)):
        threshold -= weights[index]
        if threshold < 0:
            return index
    return -1


@kernel
def _record_ride(
    rides: DispatchRides, ride: int, delay_s: float, vehicles: np.ndarray, index: int
) -> None:
    vehicle = vehicles[index]
    vehicle.ride, vehicle.free_s = ride, rides.end_s[ride] + delay_s
    vehicle.x, vehicle.y = rides.destination_xy[ride, 0], rides.destination_xy[ride, 1]
    vehicle.is_external = rides.external_ends[ride, 1]
    if not (rides.external_ends[ride, 0] or vehicle.is_external):
        vehicle.home_count += 1
        vehicle.home_x += (vehicle.x - vehicle.home_x) / vehicle.home_count
        vehicle.home_y += (vehicle.y - vehicle.home_y) / vehicle.home_count
