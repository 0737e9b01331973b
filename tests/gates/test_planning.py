"""The planner's measures: each is at its floor for a like fleet, and detects its own fault."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.calendar import DAY_S, HOUR_S
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.planning import demand, traffic
from ghostfleet_assets.gates.planning.comparison import Sides
from ghostfleet_assets.gates.planning.measures import PlanningInput, measure_planning
from ghostfleet_assets.gates.planning.resolution import Periods, Zones
from ghostfleet_assets.gates.planning.supply import sum_duty_hours
from ghostfleet_assets.gates.reference import RealReference
from tests.factories.fleets import (
    FIRST_DAY,
    NETWORK,
    SETTINGS,
    make_fleet,
    make_real_fleets,
)

REAL, INDEPENDENT = make_fleet(0, trip_count=12_000), make_fleet(1, trip_count=12_000)
VACANT, _ = make_real_fleets(make_fleet(2))
REFERENCE = RealReference(*make_real_fleets(REAL), NETWORK, SETTINGS, VACANT)


def measure_rides(rides, **options):
    synthetic = PlanningInput(rides, rides.trips.vehicle, **options)
    return {measure.name: measure for measure in measure_planning(REFERENCE, synthetic)}


def retime_rides(rides, *, delay_s=0, duration_factor=1):
    trips = rides.trips
    start_s, delay_s, factor = (
        np.broadcast_to(values, len(trips)).repeat(trips.sizes)
        for values in (trips.start_s, delay_s, duration_factor)
    )
    time_s = start_s + delay_s + factor * (trips.time_s - start_s)
    return replace(rides, trips=replace(trips, time_s=time_s))


def test_measures_are_near_their_floors_for_an_independent_fleet():
    measures = measure_rides(INDEPENDENT, empty_legs=make_fleet(3).trips)
    unavailable = {name for name, measure in measures.items() if measure.synthetic is None}
    assert unavailable == {"congestion_correlation", "event_recall"}
    for name in measures.keys() - unavailable:
        expected = 1 if name.endswith("_ratio") else measures[name].floor
        assert measures[name].synthetic == pytest.approx(expected, abs=0.05), name


def test_spatial_measures_detect_rides_from_one_half_of_the_map():
    origin_x = INDEPENDENT.trips.origin_xy[:, 0]
    measures = measure_rides(INDEPENDENT.take(origin_x < np.median(origin_x)))
    for name in ("link_flow", "turn_flow", "route_choice", "curb_demand", "od_by_period"):
        measure = measures[f"{name}_error"]
        assert measure.synthetic > measure.floor + 0.1, name


def test_temporal_measures_detect_a_shifted_clock():
    measures = measure_rides(retime_rides(INDEPENDENT, delay_s=6 * HOUR_S))
    for name in ("date_hour_error", "on_duty_error", "curb_demand_error"):
        assert measures[name].synthetic > measures[name].floor + 0.2, name


def test_totals_use_expansion_factor_and_report_missing_legs():
    measures = measure_rides(INDEPENDENT.take(np.arange(3_000)), expansion_factor=4)
    assert measures["ride_count_ratio"].synthetic == pytest.approx(1)
    assert measures["occupied_km_ratio"].synthetic == pytest.approx(1, abs=0.05)
    assert measures["empty_km_ratio"].synthetic == 0


def test_measures_skip_dates_when_none_is_shared():
    measures = measure_rides(retime_rides(INDEPENDENT, delay_s=700 * DAY_S))
    assert measures["date_hour_error"].synthetic is None
    assert measures["link_flow_error"].synthetic == pytest.approx(
        measures["link_flow_error"].floor, abs=0.02
    )


def test_measures_are_empty_with_too_few_rides():
    assert not measure_rides(INDEPENDENT.take(np.arange(199)))


def make_peak_traffic(is_slow):
    """Return 40 routes, each driven often by night and at noon. The masked are slower at noon."""
    rides = REAL.take(np.tile(np.arange(40), 30))
    delay_s = FIRST_DAY * DAY_S - rides.trips.start_s
    factor = np.tile(1.2 + is_slow * np.linspace(0.2, 1, 40), 30)
    noon = retime_rides(rides, delay_s=delay_s + 12 * HOUR_S, duration_factor=factor)
    return RoutedTrips.concatenate([retime_rides(rides, delay_s=delay_s), noon])


def test_speed_and_congestion_detect_slowdown_on_the_wrong_roads():
    real, wrong = (make_peak_traffic(np.arange(40) % 2 == parity) for parity in (0, 1))
    sides = traffic.sum_traffic(Sides(real, wrong, real), NETWORK, "UTC")
    speed = traffic.measure_speeds(sides, Periods(np.arange(24) // 12))
    assert (speed.floor, speed.synthetic > 0.1) == (0, True)
    congestion = traffic.measure_congestion(sides)
    assert congestion.floor == pytest.approx(1)
    assert congestion.synthetic < 0


def make_ride_ends(seed, *, has_events):
    """Return four weeks of uniform demand, with a crowd at one place on each of six evenings."""
    rng, ride_count, event_ride_count = np.random.default_rng(seed), 20_000, 900
    xy, local_s = rng.uniform(0, 5_000, (ride_count, 2, 2)), rng.uniform(0, 28 * DAY_S, ride_count)
    if has_events:
        xy[:event_ride_count, 1] = 1_000
        local_s[:event_ride_count] = np.arange(event_ride_count) % 6 * DAY_S + 19 * HOUR_S
    return demand.RideEnds(xy, np.ones((ride_count, 2), bool), local_s)


def test_event_recall_detects_missing_events():
    real, other, usual = (make_ride_ends(seed, has_events=seed < 2) for seed in range(3))
    periods = Periods.from_departures(real.local_s)
    measure = demand.measure_events(Sides(real, usual, other), periods, np.arange(28))
    assert measure.synthetic < 0.1 < 0.7 < measure.floor
    measure = demand.measure_events(Sides(usual, real, other), periods, np.arange(28))
    assert (measure.synthetic, measure.floor) == (None, None)


def test_duty_hours_cross_midnight_and_exclude_long_breaks():
    time_s = np.array([23, 23.5, 24.5, 25.5, 30, 30.25]) * HOUR_S
    trips = Trips(np.arange(0, 7, 2), np.arange(3), time_s, np.zeros((6, 2)))
    expected_hours = np.bincount([23, 0, 1, 6], [1, 1, 0.5, 0.25], 24)
    assert 3 * sum_duty_hours(trips, np.zeros(3, int), "UTC") == pytest.approx(expected_hours)


def test_zones_hold_equally_many_points():
    xy = np.random.default_rng(0).lognormal(size=(640, 2))
    assert np.bincount(Zones.from_points(xy, 40).locate_points(xy)).tolist() == [20] * 32
    assert len(Zones.from_points(xy[:0], 40)) == 1
