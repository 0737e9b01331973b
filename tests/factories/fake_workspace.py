"""A workspace with fake real data and a fake model, so that only the gates take any time."""

import re
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta

import dagster as dg
import numpy as np

from ghostfleet.definitions import build_definitions
from ghostfleet_assets.accuracy.estimation import PriorCounts
from ghostfleet_assets.core.arrays import save_arrays
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import FleetMetadata, Rides, TripPartition
from ghostfleet_assets.core.matched_fleet import MatchedPartition
from ghostfleet_assets.core.network import NETWORK_FILE
from ghostfleet_assets.core.partitions import write_day_partition
from ghostfleet_assets.core.routes import ROUTED_FILE, RoutedTrips
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS, UTILITY_CHECKS
from ghostfleet_assets.prior.model.route_prior import PRIOR_FILE
from ghostfleet_resources import errors
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import MechanismParameters, Spend, SpendConfig
from ghostfleet_resources.settings.template import create_workspace
from ghostfleet_resources.storage.hashing import generate_id
from tests.factories import fleets
from tests.factories.noisy_counts import make_noisy_counts

REAL_TRIPS = fleets.make_fleet(0, trip_count=1_500)
REAL_FLEET, _ = fleets.make_real_fleets(REAL_TRIPS)
REPORT_ASSETS = ("validation_report", "jitter_report")
GATED_ASSETS = ("release_candidate", *REPORT_ASSETS)
RELEASE_ASSET = "published_release"


def make_independent_sample(seed=1, trip_count=1_500):
    """Return a sample from the real trips' distribution that copies none of them."""
    return assign_vehicle_days(fleets.make_fleet(seed, trip_count=trip_count))


def make_sample_with_copied_trace():
    """Return a sample in which one trip is a real training trip."""
    is_eligible = ~REAL_FLEET.held_out & (REAL_TRIPS.trips.sizes >= 10)
    copied_trip = REAL_TRIPS.take(np.flatnonzero(is_eligible)[:1])
    other_trips = fleets.make_fleet(1, trip_count=1_500)
    return assign_vehicle_days(RoutedTrips.concatenate([other_trips, copied_trip]))


def make_sample_with_copied_routes(seed=0):
    """Return the route of every training trip, with new GPS noise."""
    training_trips = REAL_TRIPS.take(~REAL_FLEET.held_out)
    return assign_vehicle_days(fleets.regenerate_fixes(training_trips, np.random.default_rng(seed)))


def assign_vehicle_days(routed):
    """Give each vehicle-day its own vehicle index, as the sampler does."""
    trips = routed.trips
    vehicle_days = trips.vehicle * 100_000 + get_local_day(trips.start_s, "UTC")
    vehicle_indices = np.unique(vehicle_days, return_inverse=True)[1]
    reindexed = replace(routed, trips=replace(trips, vehicle=vehicle_indices))
    return reindexed.take(np.lexsort((trips.start_s, vehicle_indices)))


def create_fake_workspace(directory, *, unit="trip"):
    """Create a workspace that is materialized up to `synthetic_sample`."""
    settings = {
        "gps": {"path": "secret-fleet.csv", "timezone": "UTC"},
        "roads": {"source": "map"},
        "privacy": {"unit": unit},
    }
    workspace = create_workspace(directory, settings)
    source_details = {"source_file": "map.graphml", "source_sha256": "0" * 64}
    write_artifact(workspace.road_network, {NETWORK_FILE: fleets.NETWORK}, **source_details)
    add_real_data(workspace, REAL_TRIPS)
    add_checkpoint(workspace, [add_spend(workspace)])
    add_sample(workspace, make_independent_sample())
    return workspace


def write_artifact(store, arrays_by_file, input_stores=(), **details):
    artifact_id = generate_id()
    with store.write_artifact(artifact_id, inputs=_get_current_ids(input_stores)) as staged:
        staged.details.update(details)
        for name, arrays in arrays_by_file.items():
            save_arrays(arrays, staged.directory / name)
    return store.set_current(artifact_id)


def add_real_data(workspace, routed):
    fleet, _ = fleets.make_real_fleets(routed)
    days = get_local_day(fleet.trips.start_s, "UTC")
    vehicle_indices = np.arange(fleet.trips.vehicle.max() + 1)
    vehicle_ids = [f"secret-{index:04}" for index in vehicle_indices]
    is_held_out = np.isin(vehicle_indices, fleet.trips.vehicle[fleet.held_out]).tolist()
    trips, open_ends = fleet.trips, np.zeros((len(fleet.trips), 2), bool)
    rides = Rides(fleet.ride, np.ones_like(fleet.ride), trips.end_s, trips.start_s, open_ends)

    def write_partitions(store, input_stores, build_partition):
        artifact_id = generate_id()
        with store.write_artifact(artifact_id, inputs=_get_current_ids(input_stores)) as staged:
            FleetMetadata(feed=fleet.feed, vehicle_ids=vehicle_ids, held_out=is_held_out).save(
                staged.directory
            )
            for day in np.unique(days).tolist():
                staged.partition_names.append(
                    write_day_partition(store, day, build_partition(days == day))
                )
        store.set_current(artifact_id)

    write_partitions(
        workspace.projected_trips,
        (workspace.road_network,),
        lambda mask: TripPartition.from_rides(trips.take(mask), rides.take(mask), vehicle_ids),
    )
    write_partitions(
        workspace.matched_trips,
        (workspace.road_network, workspace.projected_trips),
        lambda mask: MatchedPartition.from_routed_trips(routed.take(mask), vehicle_ids, {}),
    )


def add_spend(workspace, *, day_offset=0):
    """Charge the four days of real trips, or the four that start `day_offset` days later."""
    settings = workspace.load_settings()
    start = datetime(2024, 10, 4, tzinfo=UTC) + timedelta(days=day_offset)
    spend = Spend(
        id=generate_id(),
        start=start,
        end=start + timedelta(days=4),
        basis=SpendConfig(
            epsilon=settings.privacy.epsilon,
            unit=settings.privacy.unit,
            road_network=workspace.road_network.get_current().id,
            timezone="UTC",
            clock="local",
            interval_s=REAL_FLEET.feed.interval_s,
            marks_rides=True,
            holdout_share=settings.holdout.share,
        ),
        trips_per_unit=1 if settings.privacy.unit == "trip" else 5,
        mechanisms=MechanismParameters(
            counts_mu=0.2, sample_rate=0.01, noise_multiplier=2, steps=100
        ),
        delta=1e-5,
        matched_trips=workspace.matched_trips.get_current().id,
        run_id=None,
    )
    Ledger(workspace).reserve_spend(spend, approve=lambda spends: None)
    return spend.id


def add_checkpoint(workspace, spend_ids, *, continues_current=False, trips_per_unit=None):
    """Add a prior, and a checkpoint with random weights, that both claim `spend_ids`."""
    details = {"spends": spend_ids, "epsilon": 1}
    prior_details = {"noisy_trips": 1_500, "days": 4, "zones": 1, "trips_per_unit": trips_per_unit}
    prior_files = {PRIOR_FILE: PriorCounts(make_noisy_counts(REAL_TRIPS))}
    write_artifact(
        workspace.route_prior, prior_files, [workspace.road_network], **details, **prior_details
    )
    input_stores = [workspace.road_network, workspace.route_prior]
    if continues_current:
        input_stores.append(workspace.checkpoint)
    files = {"weights.npz": {"weights": np.random.default_rng().random(4)}}
    details |= {"device": "cpu", "parameters": 4, "model": {}}
    return write_artifact(workspace.checkpoint, files, input_stores, **details)


def add_sample(workspace, routed, **details):
    return write_artifact(
        workspace.synthetic_sample,
        {ROUTED_FILE: routed},
        (workspace.checkpoint, workspace.road_network),
        trips=len(routed),
        vehicles=len(np.unique(routed.trips.vehicle)),
        device="cpu",
        **{"feed": asdict(REAL_FLEET.feed)} | details,
    )


def materialize_assets(workspace, *assets, with_checks=True, instance=None):
    """Run `assets` of the real definitions through Dagster, and return the result."""
    selection = dg.AssetSelection.assets(*assets)
    job = dg.define_asset_job("selected", selection if with_checks else selection.without_checks())
    definitions = dg.Definitions.merge(build_definitions(workspace), dg.Definitions(jobs=[job]))
    run_config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    return definitions.resolve_job_def("selected").execute_in_process(
        run_config, instance=instance or create_instance(workspace), raise_on_error=False
    )


def create_instance(workspace):
    return dg.DagsterInstance.ephemeral(str(workspace.dagster_home))


def get_failed_checks(result):
    evaluations = result.get_asset_check_evaluations()
    return {check.check_name: check for check in evaluations if not check.passed}


def get_refusal(result, step=RELEASE_ASSET, *, expected_type=errors.RefusedError):
    """Return the message of the `expected_type` error that `step` raised after it had started."""
    error = result.failure_data_for_node(step).error.cause
    assert issubclass(getattr(errors, error.cls_name, Exception), expected_type), error
    return error.message


def get_refused_checks(result):
    """Return the names of the checks for which publishing refused."""
    words = set(re.findall(r"\w+(?=[,:])", get_refusal(result)))
    return words.intersection(ALWAYS_BLOCKING_CHECKS + UTILITY_CHECKS)


def _get_current_ids(stores):
    return {store.asset: store.get_current().id for store in stores}
