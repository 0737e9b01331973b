"""Computes all the planner's measures, on the days that the synthetic and real rides share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.gates.membership.empty_legs import thin_fixes
from ghostfleet_assets.gates.planning import demand, supply, traffic
from ghostfleet_assets.gates.planning.comparison import Measure, Sides
from ghostfleet_assets.gates.planning.resolution import Periods
from ghostfleet_assets.gates.reference import RealReference

MAX_RIDE_COUNT = 150_000
MIN_RIDE_COUNT = 200


@dataclass(frozen=True)
class PlanningInput:
    """A synthetic fleet, as a planner would use it.

    Attributes:
        rides: The rides with their routes.
        chain_ids: Per ride, an id of its vehicle or its shift that continues across midnight.
        empty_legs: The empty driving, if there is any.
        expansion_factor: The number of the fleet's rides that one synthetic ride stands for.
    """

    rides: RoutedTrips
    chain_ids: Ints
    empty_legs: Trips | None = None
    expansion_factor: float = 1.0

    @classmethod
    def from_fleet(cls, fleet: SyntheticFleet, expansion_factor: float) -> Self:
        """Take the rides, shifts and legs of `fleet`."""
        legs = fleet.empty_legs.trips if fleet.empty_legs else None
        return cls(fleet.rides, fleet.chains.shift, legs, expansion_factor)


def measure_planning(reference: RealReference, synthetic: PlanningInput) -> list[Measure]:
    """Compare `synthetic` with the held-out rides, and equally many training rides likewise.

    Returns:
        The measures, or none if a side has fewer than `MIN_RIDE_COUNT` rides.
    """
    real, timezone = reference.matched, reference.matched.feed.timezone
    if not len(synthetic.rides):
        return []
    real_days = get_local_day(real.routed.trips.start_s, timezone)
    synthetic_days = get_local_day(synthetic.rides.trips.start_s, timezone)
    days = np.unique(real_days)
    days = days[(days >= synthetic_days.min()) & (days <= synthetic_days.max())]
    is_real_used = _mask_days(real.routed.trips, days, timezone)
    held_out_rows = np.flatnonzero(is_real_used & real.held_out)
    training_rows = np.flatnonzero(is_real_used & ~real.held_out)
    synthetic_rows = np.flatnonzero(_mask_days(synthetic.rides.trips, days, timezone))
    # Errors fall with the sample size, so the floor needs as many rides as the synthetic side.
    ride_count = min(len(training_rows), len(synthetic_rows), MAX_RIDE_COUNT)
    if min(len(held_out_rows), ride_count) < MIN_RIDE_COUNT:
        return []

    def take_sample(routed: RoutedTrips, rows: Ints, max_count: int) -> RoutedTrips:
        return routed.take(rows[subsample_indices(len(rows), max_count)])

    rides = Sides(
        take_sample(real.routed, held_out_rows, MAX_RIDE_COUNT),
        take_sample(synthetic.rides, synthetic_rows, ride_count),
        take_sample(real.routed, training_rows, ride_count),
    )
    ends = rides.map(lambda side: demand.RideEnds.from_rides(side, timezone))
    periods = Periods.from_departures(ends.held_out.local_s)
    road_traffic = traffic.sum_traffic(rides, reference.network, timezone)
    duty_hours = Sides(
        (real.routed.trips, real.routed.trips.vehicle, held_out_rows),
        (synthetic.rides.trips, synthetic.chain_ids, synthetic_rows),
        (real.routed.trips, real.routed.trips.vehicle, training_rows),
    ).map(lambda side: supply.sum_duty_hours(side[0].take(side[2]), side[1][side[2]], timezone))
    return [
        *traffic.measure_flows(road_traffic),
        traffic.measure_route_choice(road_traffic),
        traffic.measure_speeds(road_traffic, periods),
        traffic.measure_congestion(road_traffic),
        demand.measure_curb_demand(ends, periods),
        demand.measure_od_flows(ends, periods),
        demand.measure_date_demand(ends, days),
        demand.measure_events(ends, periods, days),
        supply.measure_on_duty(duty_hours),
        *_measure_totals(reference, synthetic, days),
    ]


def _measure_totals(
    reference: RealReference, synthetic: PlanningInput, days: Ints
) -> list[Measure]:
    """Compare the totals on the map with those of the whole real fleet, matched or not."""
    real, timezone = reference.rides_on_map, reference.rides.feed.timezone
    is_used = _mask_days(real.trips, days, timezone)
    vehicles, first_rows = np.unique(real.trips.vehicle[is_used], return_index=True)
    is_held_out = real.held_out[is_used][first_rows].astype(np.float64)

    def sum_by_vehicle(trips: Trips, values: Floats) -> Floats:
        values = values * _mask_days(trips, days, timezone)
        return ragged.sum_groups(trips.vehicle, values, vehicles.max() + 1)

    def sum_km(trips: Trips) -> Floats:
        # Thinning removes the distance that GPS noise adds while a vehicle waits.
        thinned = thin_fixes(trips)
        return sum_by_vehicle(thinned, thinned.length_m / 1000)

    is_ride = np.zeros(len(real.trips))
    is_ride[np.unique(real.ride, return_index=True)[1]] = 1
    rides, no_trips = synthetic.rides.trips, Trips.create_empty()
    vacant_runs = reference.vacant.trips if reference.vacant else no_trips
    vacant, _ = reference.clipper.clip_trips(vacant_runs)
    totals = {
        ("ride_count_ratio", "Rides, over the real fleet's"): (
            sum_by_vehicle(rides, np.ones(len(rides))),
            sum_by_vehicle(real.trips, is_ride),
        ),
        ("occupied_km_ratio", "Occupied kilometers, over the real fleet's"): (
            sum_km(rides),
            sum_km(real.trips),
        ),
        ("empty_km_ratio", "Empty kilometers, over the real fleet's"): (
            sum_km(synthetic.empty_legs or no_trips),
            sum_km(vacant),
        ),
    }
    return [
        supply.measure_total(
            *labels,
            synthetic.expansion_factor * float(actual.sum()),
            expected[vehicles],
            is_held_out,
        )
        for labels, (actual, expected) in totals.items()
    ]


def _mask_days(trips: Trips, days: Ints, timezone: str) -> Bools:
    """Mask the trips that start on one of `days`, or all of them if there are no common days."""
    return np.isin(get_local_day(trips.start_s, timezone), days) | (len(days) == 0)
