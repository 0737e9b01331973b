"""The assignment of synthetic rides to vehicles, and of vehicles to shifts across midnight."""

import math
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.groups import label_components
from ghostfleet_assets.core.parallel import map_chunks
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.synthetic_fleet import MAX_SHIFT_WAIT_S, RideChains
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.prior.model.chaining import TripChainingModel
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_assets.prior.model.shift_statistics import VehicleDays
from ghostfleet_assets.sampling.dispatch import (
    MAX_DELAY_S,
    DispatchRides,
    NewVehicles,
    dispatch_rides,
)
from ghostfleet_assets.sampling.dispatch_policy import DispatchPolicy, LogFactors
from ghostfleet_assets.sampling.reachability import RoadGraph

_MAX_BATCH_VEHICLES = 800
"""Dispatching a ride is linear in its batch's vehicles, so a larger fleet is split into batches."""
_ITERATION_COUNT = 48
_MIN_ITERATION_RIDES = 16_000
_CALIBRATION_DETOUR_S = 60.0
"""`RoadGraph.assumed_detour_s` during calibration. Few gaps with more slack fail the search."""


def assign_vehicles(
    routed: RoutedTrips, prior: RoutePrior, features: NetworkFeatures, rng: np.random.Generator
) -> tuple[RoutedTrips, RideChains]:
    """Chain rides into vehicle-days and shifts. This is post-processing.

    Every ride keeps its date and hour, and is delayed by at most `MAX_DELAY_S`. Each tight gap on
    the map is checked by a search of the roads, and any other in a straight line.

    Args:
        routed: At least one ride, with times on the local clock.
        prior: Provides the chaining model and the time zone.
        features: The features of the network on which the rides are routed.
        rng: The source of randomness.

    Returns:
        The rides in UTC, sorted by vehicle and time, and their chains. A vehicle has the rides that
        start on one local day, and vehicles are numbered from 0.
    """
    trips, timezone = routed.trips, prior.feed.timezone
    start_s = _convert_departures(trips.start_s, timezone, rng)
    hours, seconds = np.divmod(calendar.to_local_s(start_s, timezone), calendar.HOUR_S)
    rides = DispatchRides(
        index_in_graph=np.arange(len(trips)),
        start_s=start_s,
        max_delay_s=np.minimum(MAX_DELAY_S, calendar.HOUR_S - 1 - seconds),
        end_s=start_s + trips.duration_s,
        hour=hours.astype(np.int64) % 24,
        origin_xy=trips.origin_xy,
        destination_xy=trips.destination_xy,
        external_ends=routed.external_ends,
    )
    days = hours.astype(np.int64) // 24
    chainer = _Chainer(
        prior.chaining, rides, days, timezone, RoadGraph.from_trips(routed, features)
    )
    vehicles, previous_rides, start_s = chainer.chain_rides(rng)
    time_s = trips.time_s + (start_s - trips.start_s).repeat(trips.sizes)
    trips = replace(trips, vehicle=vehicles.astype(np.int32), time_s=time_s)
    order = np.lexsort((start_s, vehicles))
    routed = replace(routed, trips=trips).take(order)
    # The appended index maps "no ride" to itself.
    previous_rides = np.append(np.argsort(order), -1)[previous_rides[order]]
    waits_s = routed.trips.start_s - routed.trips.end_s[previous_rides]
    shifts = _label_chains(np.where(waits_s <= MAX_SHIFT_WAIT_S, previous_rides, -1))
    return routed, RideChains(shifts, previous_rides)


def _convert_departures(local_s: Floats, timezone: str, rng: np.random.Generator) -> Floats:
    """Convert to UTC, keeping each date and the spacing of rides when clocks change.

    A repeated hour's rides are spread over both occurrences. A skipped hour's rides move to the
    next hour, or to the previous one if the date ends.
    """
    is_skipped = calendar.to_local_s(calendar.to_utc_s(local_s, timezone), timezone) > local_s + 0.5
    is_last_hour = local_s % calendar.DAY_S >= calendar.DAY_S - calendar.HOUR_S
    local_s = local_s + is_skipped * np.where(is_last_hour, -calendar.HOUR_S, calendar.HOUR_S)
    time_s = calendar.to_utc_s(local_s, timezone)
    is_repeated = abs(calendar.to_local_s(time_s + calendar.HOUR_S, timezone) - local_s) < 0.5
    time_s[is_repeated] += calendar.HOUR_S * rng.integers(2, size=is_repeated.sum())
    return time_s


def _label_chains(previous_rides: Ints) -> Ints:
    """Number the chains from 0, in the order of their lowest ride index."""
    later = np.flatnonzero(previous_rides >= 0)
    return label_components(len(previous_rides), previous_rides[later], later)


@dataclass(frozen=True)
class _Chainer:
    """Chains batches of `rides`. A batch is the indices of some rides of one day, by departure."""

    model: TripChainingModel
    rides: DispatchRides
    days: Ints
    timezone: str
    graph: RoadGraph

    def chain_rides(self, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
        """Return each ride's vehicle, its previous ride or -1, and its delayed departure."""
        daily_batches = self._split_days(rng)
        batches = [batch for day_batches in daily_batches.values() for batch in day_batches]
        graph = self.graph._replace(assumed_detour_s=_CALIBRATION_DETOUR_S)
        policy = replace(self, graph=graph)._calibrate_policy(batches, rng)
        rngs = rng.spawn(len(batches))
        previous_rides, delays_s = np.full(len(self.days), -1), np.zeros(len(self.days))

        def chain_batch(index: int, _stop: int) -> None:
            batch = batches[index]
            _, previous, delays_s[batch] = self._dispatch_batches(policy, [batch], rngs[index])
            previous_rides[batch] = np.append(batch, -1)[previous]

        map_chunks(chain_batch, len(batches), chunk_size=1, label="chaining")
        vehicles = _label_chains(previous_rides)
        delayed = self.rides._replace(
            start_s=self.rides.start_s + delays_s,
            end_s=self.rides.end_s + delays_s,
            max_delay_s=np.zeros_like(delays_s),
        )
        replace(self, rides=delayed)._join_days(policy, daily_batches, previous_rides, rng)
        return vehicles, previous_rides, delayed.start_s

    def _split_days(self, rng: np.random.Generator) -> dict[int, list[Ints]]:
        order = np.lexsort((rng.random(len(self.days)), self.rides.start_s, self.days))
        days, first_rows = np.unique(self.days[order], return_index=True)
        max_size = _MAX_BATCH_VEHICLES * self.model.mean_shift_size
        daily_batches: dict[int, list[Ints]] = {}
        for day, rides in zip(days.tolist(), np.split(order, first_rows[1:]), strict=True):
            batch_count = math.ceil(len(rides) / max_size)
            daily_batches[day] = [rides[first::batch_count] for first in range(batch_count)]
        return daily_batches

    def _calibrate_policy(self, batches: list[Ints], rng: np.random.Generator) -> DispatchPolicy:
        policy, history = DispatchPolicy.from_model(self.model, self.rides, rng), []
        batch_indices = cycle(rng.permutation(len(batches)))
        for iteration in range(_ITERATION_COUNT):
            sample, ride_count = [], 0
            while ride_count < min(_MIN_ITERATION_RIDES, len(self.days)):
                sample.append(batches[next(batch_indices)])
                ride_count += len(sample[-1])
            rides, previous_rides, delays_s = self._dispatch_batches(policy, sample, rng)
            trips = Trips(
                offsets=2 * np.arange(ride_count + 1),
                vehicle=_label_chains(previous_rides),
                time_s=np.column_stack([rides.start_s + delays_s, rides.end_s + delays_s]).ravel(),
                xy=np.hstack([rides.origin_xy, rides.destination_xy]).reshape(-1, 2),
            )
            days = self.days[rides.index_in_graph]
            chained = VehicleDays(trips, rides.external_ends, days, self.timezone)
            step_size = min(1, 10 / (iteration + 1))
            history.append(policy.factors.add_steps(policy.compute_steps(chained), step_size))
            policy = replace(policy, factors=history[-1])
        # The mean does not depend on which days came last.
        series = zip(*history[-_ITERATION_COUNT // 2 :], strict=True)
        return replace(policy, factors=LogFactors._make(np.mean(s, axis=0) for s in series))

    def _dispatch_batches(
        self, policy: DispatchPolicy, batches: list[Ints], rng: np.random.Generator
    ) -> tuple[DispatchRides, Ints, Floats]:
        """Return the rides of `batches`, each one's previous ride among them, and its delay."""
        rides = self.rides.take(np.concatenate(batches))
        offsets = ragged.sizes_to_offsets(np.array([len(batch) for batch in batches]))
        new_vehicles = policy.sample_new_vehicles(rides, offsets, rng)
        weights = policy.build_weights()
        return rides, *dispatch_rides(rides, offsets, new_vehicles, weights, self.graph, rng)

    def _join_days(
        self,
        policy: DispatchPolicy,
        daily_batches: dict[int, list[Ints]],
        previous_rides: Ints,
        rng: np.random.Generator,
    ) -> None:
        """Dispatch each day's first rides to the cars of the day before, in `previous_rides`."""
        is_first, is_last = previous_rides < 0, np.ones(len(previous_rides), dtype=bool)
        is_last[previous_rides[~is_first]] = False
        weights = policy.build_weights()._replace(
            break_probabilities=np.zeros(24),
            quota_costs=np.full(24, np.inf),
            home=np.ones(1),
        )
        for day, batches in daily_batches.items():
            if day - 1 not in daily_batches:
                continue
            last_rides = np.concatenate([batch[is_last[batch]] for batch in daily_batches[day - 1]])
            for index, batch in enumerate(batches):
                earlier, later = last_rides[index :: len(batches)], batch[is_first[batch]]
                rows, counts = np.concatenate([earlier, later]), [len(earlier), len(later)]
                # Each earlier ride starts a vehicle that takes one more ride.
                new_vehicles = NewVehicles(
                    weight=np.repeat([np.inf, 0], counts),
                    quota=np.repeat([1.5, 0], counts),
                    size=np.full(len(rows), round(self.model.mean_shift_size)),
                )
                offsets = np.array([0, len(rows)])
                previous, _ = dispatch_rides(
                    self.rides.take(rows), offsets, new_vehicles, weights, self.graph, rng
                )
                previous_rides[later] = np.append(rows, -1)[previous[len(earlier) :]]
