from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.stats import norm

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.core.synthetic_fleet import MAX_SHIFT_WAIT_S
from ghostfleet_assets.prior.model import shift_statistics as statistics
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.chaining import SHIFT_SIZE_CENTERS, TripChainingModel
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.sampling.dispatch import MAX_DELAY_S
from ghostfleet_assets.sampling.vehicle_assignment import assign_vehicles
from tests.factories.fleets import NETWORK
from tests.factories.shifts import make_unassigned_rides

FEATURES = NetworkFeatures(NETWORK)
DAYS = (20_000, 20_001, 20_005)


def make_lognormal_bins(bin_edges, median, sigma):
    return np.diff(norm.cdf(np.log(bin_edges / median) / sigma), prepend=0, append=1) + 1e-6


def make_model(median_wait_s=500, mean_size=20, **table_probabilities):
    joint = np.outer(
        make_lognormal_bins(statistics.WAIT_EDGES_S, median_wait_s, 1),
        make_lognormal_bins(statistics.DEADHEAD_EDGES_M, 700, 0.8),
    )
    sizes = norm.pdf(SHIFT_SIZE_CENTERS, mean_size, mean_size / 3) + 1e-9
    return TripChainingModel(joint / joint.sum(), sizes / sizes.sum(), table_probabilities)


def assign(rides, model, timezone="UTC"):
    prior = SimpleNamespace(chaining=model, feed=SimpleNamespace(timezone=timezone))
    return assign_vehicles(rides, prior, FEATURES, np.random.default_rng(0))


def group_days(rides, timezone="UTC"):
    days = calendar.get_local_day(rides.trips.start_s, timezone)
    return statistics.VehicleDays(rides.trips, rides.external_ends, days, timezone)


def get_linked_pairs(chains):
    later = np.flatnonzero(chains.previous_ride >= 0)
    return chains.previous_ride[later], later


@cache
def make_rides(days=DAYS, count=4500):
    return make_unassigned_rides(days, count, np.random.default_rng(0))


@cache
def assign_default_rides(median_wait_s=500, mean_size=20):
    return assign(make_rides(), make_model(median_wait_s, mean_size))


def test_assignment_keeps_each_ride_and_its_hour():
    planned, assigned = (
        rides.trips.take(np.lexsort((rides.trips.start_s, rides.trips.origin_xy[:, 0])))
        for rides in (make_rides(), assign_default_rides(median_wait_s=150)[0])
    )
    delays_s = assigned.start_s - planned.start_s
    np.testing.assert_array_equal(assigned.xy, planned.xy)
    np.testing.assert_array_equal(assigned.duration_s, planned.duration_s)
    np.testing.assert_array_equal(assigned.start_s // 3600, planned.start_s // 3600)
    assert delays_s.min() == 0 < delays_s.max() <= MAX_DELAY_S


def test_assignment_leaves_time_to_drive_every_gap_on_roads():
    rides, chains = assign_default_rides(median_wait_s=150)
    earlier, later = get_linked_pairs(chains)
    edge_s, (offsets, successors) = NETWORK.edge_free_flow_s, NETWORK.turn_graph
    edges, fractions, _ = RouteSpans.from_routed_trips(rides).locate_endpoints(NETWORK, edge_s)
    waits_s = rides.trips.start_s[later] - rides.trips.end_s[earlier]
    tightest = np.argsort(waits_s)[:300]
    earlier, later, waits_s = earlier[tightest], later[tightest], waits_s[tightest]
    graph = csr_array((edge_s[ragged.get_row_ids(offsets)], successors, offsets))
    drive_s = dijkstra(graph, indices=edges[earlier, 1])[np.arange(300), edges[later, 0]]
    drive_s += (fractions * edge_s[edges])[later, 0] - (fractions * edge_s[edges])[earlier, 1]
    assert waits_s.min() < 30
    assert (drive_s <= waits_s + 1e-6).all()


@pytest.mark.parametrize(("median_wait_s", "mean_size"), [(500, 20), (900, 10)])
def test_assignment_matches_waits_and_sizes(median_wait_s, mean_size):
    rides, _ = assign_default_rides(median_wait_s, mean_size)
    shifts = group_days(rides).shifts
    assert np.median(shifts.compute_waits_s(rides.trips)) == pytest.approx(median_wait_s, rel=0.15)
    assert shifts.sizes.mean() == pytest.approx(make_model(1, mean_size).mean_shift_size, rel=0.15)


def test_shifts_cross_midnight_but_no_missing_date():
    rides, chains = assign_default_rides()
    trips, days = rides.trips, group_days(rides)
    earlier, later = get_linked_pairs(chains)
    waits_s = trips.start_s[later] - trips.end_s[earlier]
    np.testing.assert_array_equal(days.shifts.order, np.arange(len(trips)))
    assert len(days.shifts.sizes) == trips.vehicle.max() + 1
    assert len(set(earlier)) == len(earlier)
    assert set(days.day[later] - days.day[earlier]) == {0, 1}
    np.testing.assert_array_equal(
        chains.shift[earlier] == chains.shift[later], waits_s <= MAX_SHIFT_WAIT_S
    )

    def count_on_duty(time_s):
        return len(
            set(chains.shift[trips.start_s < time_s]) & set(chains.shift[trips.end_s > time_s])
        )

    midnight_s = DAYS[1] * calendar.DAY_S
    usual_count = np.mean([count_on_duty(midnight_s + hours * 3600) for hours in range(4, 20)])
    assert count_on_duty(midnight_s) == pytest.approx(usual_count, rel=0.35)


def test_assignment_keeps_more_vehicles_on_duty_in_hours_with_more_vacancy():
    def compute_midday_ratio(period_weights):
        target = np.repeat(period_weights, 8) / (8 * sum(period_weights))
        rides, _ = assign(make_rides(), make_model(**{names.VACANT_HOUR: target}))
        vacant_hours = group_days(rides).sum_vacant_hours().sum(axis=0)
        return vacant_hours[9:15].mean() / vacant_hours[np.r_[1:7, 17:23]].mean()

    assert compute_midday_ratio([1, 2, 1]) > 1.2
    assert compute_midday_ratio([2, 1, 2]) < 0.8


def test_assignment_gives_vehicles_home_areas():
    free = group_days(assign_default_rides()[0])
    distances = np.roll(free.count_dropoff_distances().sum(axis=0), -1)
    model = make_model(**{names.DROPOFF_DISTANCE: distances / distances.sum()})
    free_m, attracted_m = (
        np.median(days.shifts.compute_gyration_radii_m(days.trips))
        for days in (free, group_days(assign(make_rides(), model)[0]))
    )
    assert attracted_m < 0.85 * free_m


def test_small_vehicle_days_wait_longer_when_the_table_says_so():
    waits = [
        np.append(make_lognormal_bins(statistics.COARSE_WAIT_EDGES_S, median_s, 1), 0)
        for median_s in (800, 500, 350)
    ]
    model = make_model(**{names.SIZE_CLASS_BY_WAIT: np.array(waits) * [[0.15], [0.6], [0.25]]})
    days = group_days(assign(make_rides(), model)[0])
    waits_s, sizes = days.shifts.compute_waits_s(days.trips), days.shifts.sizes
    sizes = sizes.repeat(sizes - 1)
    assert np.median(waits_s[sizes < 16]) > 1.4 * np.median(waits_s[sizes > 25])


def test_waits_beyond_the_map_have_their_own_distribution():
    external_ends = np.random.default_rng(1).random((len(make_rides()), 2)) < 0.06
    waits = make_lognormal_bins(statistics.COARSE_WAIT_EDGES_S, 2500, 0.5)
    model = make_model(**{names.EXTERNAL_KIND_BY_WAIT: np.outer([0.2, 0.2, 0.6], waits)})
    rides, _ = assign(replace(make_rides(), stored_external_ends=external_ends), model)
    shifts = group_days(rides).shifts
    earlier, later = shifts.get_consecutive_pairs()
    is_after_exit = rides.external_ends[earlier, 1]
    waits_s = shifts.compute_waits_s(rides.trips)
    assert np.median(waits_s[is_after_exit]) == pytest.approx(2500, rel=0.25)
    assert rides.external_ends[later[is_after_exit], 0].mean() > 0.5


@pytest.mark.parametrize(
    ("timezone", "date", "hour_count"),
    [
        ("America/Los_Angeles", "2024-03-10", 23),
        ("America/Los_Angeles", "2024-11-03", 25),
        ("America/Nuuk", "2024-03-30", 23),
    ],
)
def test_assignment_keeps_dates_and_has_no_overlap_when_clocks_change(timezone, date, hour_count):
    day = int(np.datetime64(date).astype(int))
    rides, chains = assign(make_rides((day,), 600), make_model(), timezone)
    trips, (earlier, later) = rides.trips, get_linked_pairs(chains)
    assert calendar.get_local_day(trips.start_s, timezone).tolist() == [day] * 600
    assert len(set(trips.start_s // 3600)) == hour_count
    assert (trips.start_s[later] > trips.end_s[earlier]).all()


@pytest.mark.parametrize(("day_count", "ride_count"), [(1, 1), (365, 500), (1, 2500)])
def test_assignment_gives_each_ride_a_vehicle_when_shifts_have_one_ride(day_count, ride_count):
    rides = make_rides(tuple(range(20_000, 20_000 + day_count)), ride_count)
    model = replace(make_model(), shift_size_probabilities=np.eye(len(SHIFT_SIZE_CENTERS))[0])
    assert assign(rides, model)[0].trips.vehicle.tolist() == list(range(ride_count))
