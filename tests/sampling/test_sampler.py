import shutil

import numpy as np
import pytest
from scipy.stats import ks_2samp

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.shifts import Shifts
from ghostfleet_assets.core.trip_limits import is_within_limits
from ghostfleet_assets.sampling.alignment import align_motion
from ghostfleet_assets.sampling.sampler import TripSampler
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories.workspaces import run_pipeline

LIMITS = TripSettings()


@pytest.fixture(scope="module")
def sampler(published_workspace):
    checkpoint = published_workspace.checkpoint.get_current()
    return TripSampler.from_checkpoint(published_workspace, checkpoint, "cpu", sampling_steps=4)


@pytest.fixture(scope="module")
def sample(published_workspace):
    return RoutedTrips.load(published_workspace.synthetic_sample.get_current())


def group_shifts(trips, timezone):
    return Shifts.from_trips(trips, calendar.get_local_day(trips.start_s, timezone))


def test_sampling_succeeds_when_real_data_is_deleted(published_workspace_copy):
    previous_id = published_workspace_copy.synthetic_sample.get_current().id
    shutil.rmtree(published_workspace_copy.private)
    shutil.rmtree(
        published_workspace_copy.resolve_path(published_workspace_copy.load_settings().gps.path)
    )
    run_pipeline(published_workspace_copy, only="synthetic_sample")
    new_sample = published_workspace_copy.synthetic_sample.get_current()
    assert new_sample.id != previous_id
    assert len(RoutedTrips.load(new_sample)) > 1000


def test_sample_has_valid_trips_on_connected_routes(sampler, sample):
    network, edges = sampler.features.network, sample.routes.edges
    later = np.flatnonzero(ragged.get_indices_in_row(sample.routes.offsets))
    assert is_within_limits(sample.trips, LIMITS).all()
    assert (network.edge_head[edges[later - 1]] == network.edge_tail[edges[later]]).all()
    assert (ragged.diff_rows(sample.trips.offsets, sample.along_m) >= -1e-6).all()


def test_sample_numbers_one_vehicle_per_shift_consecutively(sampler, sample):
    shifts = group_shifts(sample.trips, sampler.prior.feed.timezone)
    assert len(shifts.sizes) == sample.trips.vehicle.max() + 1


def test_sample_size_defaults_to_noisy_trip_count(sampler):
    assert len(sampler.sample(None, LIMITS).rides) == pytest.approx(
        sampler.prior.ride_count, rel=0.01
    )


@pytest.mark.parametrize("trip_count", [1, 7, 500])
def test_sample_has_requested_size(sampler, trip_count):
    assert len(sampler.sample(trip_count, LIMITS).rides) == trip_count


def test_sample_matches_real_distributions(published_workspace, sample):
    fleet = MatchedFleet.load(published_workspace.matched_trips.get_current())
    for compute_statistic in (
        lambda trips: trips.length_m,
        lambda trips: trips.duration_s,
        lambda trips: trips.origin_xy[:, 0],
        lambda trips: trips.start_s % calendar.DAY_S,
        lambda trips: group_shifts(trips, fleet.feed.timezone).compute_waits_s(trips),
    ):
        real, synthetic = compute_statistic(fleet.routed.trips), compute_statistic(sample.trips)
        assert ks_2samp(real, synthetic).statistic < 0.2


def test_alignment_limits_speed_of_outlier_steps(sampler):
    rng, network = np.random.default_rng(0), sampler.features.network
    edge_seconds = sampler.prior.travel_time.edge_seconds
    plans = sampler.prior.sample_plans(sampler.features, 500, rng)
    motion = Motion.simulate(plans, rng)
    motion.relative_speed[motion.offsets[:-1]] = 300
    unaligned = motion.to_routed_trips(plans, network, edge_seconds).trips
    aligned = align_motion(motion, plans, network, edge_seconds, LIMITS).trips
    assert is_within_limits(unaligned, LIMITS).mean() < 0.7
    assert is_within_limits(aligned, LIMITS).mean() > 0.9


def test_sampling_raises_when_no_trip_can_meet_limits(sampler):
    with pytest.raises(SettingsError, match=r"\[trips\]"):
        sampler.sample(10, TripSettings(min_length_m=1e6))
