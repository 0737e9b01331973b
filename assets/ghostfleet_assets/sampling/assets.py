"""The `synthetic_sample` asset."""

from dataclasses import asdict

import dagster as dg

from ghostfleet_assets.core.artifact_details import SampleDetails
from ghostfleet_assets.core.assets import (
    build_materialize_result,
    build_table_metadata,
    get_or_build_artifact,
)
from ghostfleet_assets.sampling.shards import SampleShards
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import StagedArtifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace

# There is no column lineage: each column is sampled from the model, not derived from real data.
_COLUMNS = {
    "trips.offsets": ("integer", "Per trip: the index of its first fix."),
    "trips.vehicle": ("integer", "Per trip: a synthetic vehicle, which drives on one day only."),
    "trips.time_s": ("number", "Per fix: seconds since 1970, UTC."),
    "trips.xy": ("number", "Per fix: meters in the road network's projection, before jitter."),
    "routes.offsets": ("integer", "Per trip: the index of its route's first edge."),
    "routes.edges": ("integer", "Per step of a route: an edge of the road network."),
    "along_m": ("number", "Per fix: the distance along its route, in meters."),
    "external_ends": ("boolean", "Per trip: whether each end is beyond the map."),
}


@dg.asset(
    deps=["checkpoint"],
    group_name="synthesis",
    kinds={"pytorch"},
    metadata=build_table_metadata(_COLUMNS),
    description=(
        "Synthetic trips, planned by the prior, denoised, aligned to the roads and chained into "
        "shifts. It reads no real data, so a new sample costs no privacy budget."
    ),
)
def synthetic_sample(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    accelerator: dg.ResourceParam[Accelerator],
) -> dg.MaterializeResult[None]:
    """Sample a new synthetic fleet from the current checkpoint."""
    checkpoint = workspace.checkpoint.get_current()
    inputs = {"checkpoint": checkpoint.id, "road_network": checkpoint.record.inputs["road_network"]}

    def write_sample(staged: StagedArtifact) -> None:
        from ghostfleet_assets.prior.model.coverage import Coverage
        from ghostfleet_assets.sampling.sampler import TripSampler

        shards = SampleShards.from_workspace(workspace, settings)  # Only a cluster completes any.
        sampler = TripSampler.from_checkpoint(
            workspace,
            checkpoint,
            accelerator.get_device(),
            settings.model.sampling_steps,
            shards.days,
        )
        fleet = sampler.sample(settings.release.trips, settings.trips, shards.load_completed())
        fleet.save(staged)
        shards.delete_all()
        prior, prior_id = sampler.prior, checkpoint.record.inputs["route_prior"]
        coverage = Coverage.load(
            workspace.route_prior[prior_id], prior.counts, settings.holdout.share
        )
        # By default, a version 1 prior samples only as many rides as the training vehicles made.
        is_whole_fleet = settings.release.trips is None and prior.fleet_ride_count is not None
        fleet_ride_count = coverage.represented_rides * prior.selected_fraction
        details = SampleDetails(
            trips=len(fleet.rides),
            vehicles=int(fleet.rides.trips.vehicle.max()) + 1,
            device=accelerator.describe_device(),
            feed=asdict(sampler.prior.feed),
            omits_days=shards.days is not None,
            release=settings.release.sampling_values,
            coverage=coverage.model_dump(),
            expansion_factor=1.0 if is_whole_fleet else fleet_ride_count / len(fleet.rides),
        )
        staged.details.update(details.model_dump())

    sample = get_or_build_artifact(
        context, workspace.synthetic_sample, generate_id(), inputs, write_sample
    )
    return build_materialize_result(
        sample, **{"dagster/row_count": SampleDetails.from_artifact(sample).trips}
    )
