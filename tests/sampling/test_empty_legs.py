"""Empty legs, fitted to the noisy counts of a fleet whose cars all wait at one stand."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.sparse import clip_rows
from ghostfleet_assets.core.synthetic_fleet import RideChains
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.measurement.empty_leg_queries import build_empty_leg_queries
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms
from ghostfleet_assets.sampling.empty_legs import sample_empty_legs
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories import fleets
from tests.factories.empty_legs import STAND_XY, simulate_vacant_runs, space_trips
from tests.factories.spends import make_training_set

NETWORK = fleets.NETWORK
FEATURES = NetworkFeatures(NETWORK)
NOISE_STD = 2.0


def make_rides(seed, trip_count=1500, waits_s=(20, 150, 900, 1500, 5000)):
    routed = fleets.make_fleet(seed, trip_count=trip_count, vehicle_count=trip_count // 15)
    return space_trips(routed, np.random.default_rng(seed).choice(waits_s, trip_count))


@cache
def measure_counts(has_vacant_fixes=True):
    real = make_training_set(make_rides(0, waits_s=(900, 1500, 5000)))
    if has_vacant_fixes:
        real = replace(real, vacant=simulate_vacant_runs(real.routed.trips))
    rng, values = np.random.default_rng(0), {}
    for table, query in build_empty_leg_queries(real, FEATURES, 40).items():
        exact = clip_rows(query.contributions, 1).sum(axis=0).reshape(query.shape)
        values[table] = rng.normal(exact, NOISE_STD)
    variances = {table: np.full(array.shape, NOISE_STD**2) for table, array in values.items()}
    return NoisyHistograms(values, variances)


def sample_legs(rides, counts=None, interval_s=40, limits=None):
    prior = SimpleNamespace(
        counts=counts or measure_counts(),
        feed=SimpleNamespace(interval_s=interval_s),
        route_choice=SimpleNamespace(edge_cost_s=NETWORK.edge_free_flow_s),
        travel_time=SimpleNamespace(edge_seconds=NETWORK.edge_length_m / 7),
    )
    chains, rng = RideChains.from_vehicles(rides.trips.vehicle), np.random.default_rng(0)
    return sample_empty_legs(rides, chains, prior, FEATURES, limits or TripSettings(), rng)


def find_previous_rides(rides, legs):
    keys = (t.vehicle * 1e10 + t.start_s for t in (rides.trips, legs.trips))
    return np.searchsorted(*keys) - 1


@cache
def sample_known_legs():
    rides = make_rides(1, waits_s=(900, 1500, 5000))
    return rides, sample_legs(rides)


@pytest.mark.parametrize(("interval_s", "max_speed_mps"), [(1, 45), (60, 14)])
def test_empty_legs_are_drivable_between_their_rides(interval_s, max_speed_mps):
    rides = make_rides(2, trip_count=150)
    rides = replace(rides, stored_external_ends=np.random.default_rng(0).random((150, 2)) < 0.15)
    legs = sample_legs(rides, None, interval_s, TripSettings(max_speed_mps=max_speed_mps))
    trips, routes, previous = legs.trips, legs.routes, find_previous_rides(rides, legs)
    assert len(legs) > 60
    assert (np.diff(previous) > 0).all()
    assert (rides.trips.vehicle[[previous, previous + 1]] == trips.vehicle).all()
    assert (rides.trips.end_s[previous] < trips.start_s).all()
    assert (trips.end_s < rides.trips.start_s[previous + 1]).all()
    assert trips.sizes.min() >= 2
    assert (trips.time_s % 1 == 0).all()
    is_step = ragged.get_indices_in_row(trips.offsets) > 0
    assert trips.step_s[is_step].min() >= 1
    assert np.median(trips.step_s[is_step]) == pytest.approx(interval_s, rel=0.1)
    assert trips.step_m[is_step].min() > 0
    assert (trips.step_m <= max_speed_mps * trips.step_s).all()
    assert (ragged.diff_rows(trips.offsets, legs.along_m) >= 0).all()
    turns = np.flatnonzero(ragged.get_indices_in_row(routes.offsets))
    assert NETWORK.mask_legal_turns(routes.edges[turns - 1], routes.edges[turns]).all()
    lengths_m = NETWORK.edge_length_m
    edges, fractions, _ = locate_along_routes(
        routes, trips.offsets, legs.along_m, input_weights=lengths_m, output_weights=lengths_m
    )
    road_xy, _ = NETWORK.locate_on_edges(edges, fractions * lengths_m[edges])
    assert compute_norms(trips.xy - road_xy).max() < 4
    assert legs.along_m[trips.offsets[:-1]].max() <= fleets.BLOCK_M + 1e-6
    remaining_m = routes.sizes * fleets.BLOCK_M - legs.along_m[trips.offsets[1:] - 1]
    assert remaining_m.max() <= fleets.BLOCK_M + 1e-6


def test_empty_legs_drive_the_real_distance():
    rides, legs = sample_known_legs()
    expected_m = simulate_vacant_runs(rides.trips).length_m.sum()
    assert legs.trips.length_m.sum() == pytest.approx(expected_m, rel=0.15)


def test_empty_legs_wait_at_the_real_stand():
    trips = sample_known_legs()[1].trips
    stationary_xy = trips.xy[(trips.step_m < trips.step_s) & (trips.step_s > 0)]
    assert (compute_norms(stationary_xy - STAND_XY) < 100).mean() > 0.5


def test_empty_legs_cruise_where_the_real_ones_did():
    rides, legs = sample_known_legs()
    moving_xy = legs.trips.xy[legs.trips.step_m > legs.trips.step_s]
    leg_share, ride_share = (
        (compute_norms(xy - STAND_XY) < 600).mean() for xy in (moving_xy, rides.trips.xy)
    )
    assert leg_share > 1.5 * ride_share


def test_empty_legs_have_no_fixes_during_most_of_a_long_break():
    trips = sample_legs(make_rides(3, trip_count=30, waits_s=(900, 200_000))).trips
    is_break = trips.duration_s > 100_000
    assert is_break.any()
    assert trips.sizes[is_break].mean() < 1000


def test_empty_legs_use_stations_and_skip_rides_that_meet_beyond_the_map():
    fleet = fleets.make_fleet(4, trip_count=200, vehicle_count=1)
    trips, station_xy = fleet.trips, NETWORK.node_xy[0]
    outbound = compute_norms(trips.destination_xy - station_xy).argmin()
    inbound = compute_norms(trips.origin_xy - station_xy).argmin()
    internal = compute_norms(trips.origin_xy - STAND_XY).argmin()
    rows = np.tile([outbound, internal, inbound, outbound, inbound], 4)
    rides = replace(
        space_trips(fleet.take(rows), 2000),
        stored_external_ends=np.column_stack([rows == inbound, rows == outbound]),
    )
    legs = sample_legs(rides)
    steps = find_previous_rides(rides, legs) % 5
    assert set(steps) == {0, 1, 2, 4}
    assert compute_norms(legs.trips.origin_xy[steps == 0] - trips.origin_xy[inbound]).max() < 25
    exit_xy = trips.destination_xy[outbound]
    assert compute_norms(legs.trips.destination_xy[steps == 1] - exit_xy).max() < 25


def test_empty_legs_are_none_when_feed_has_no_vacant_fixes():
    assert sample_legs(make_rides(2, trip_count=150), measure_counts(False)) is None


def test_empty_legs_are_none_when_model_lacks_their_tables():
    assert sample_legs(make_rides(2, trip_count=150), NoisyHistograms({}, {})) is None


@pytest.mark.parametrize("trip_count", [1, 15])
def test_empty_legs_are_none_when_no_gap_is_long_enough(trip_count):
    rides = make_rides(2, trip_count=15, waits_s=(20,)).take(np.arange(trip_count))
    assert sample_legs(rides) is None
