"""The `release_candidate` asset."""

import dagster as dg

from ghostfleet_assets.core.artifact_details import CandidateDetails
from ghostfleet_assets.core.assets import (
    build_materialize_result,
    build_table_metadata,
    get_or_build_artifact,
)
from ghostfleet_assets.export.constants import TRAJECTORY_COLUMNS
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import StagedArtifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace

_COLUMN_LINEAGE = {
    "vehicle_id": ["synthetic_sample/trips.vehicle"],
    "trip_id": ["synthetic_sample/trips.offsets"],
    "timestamp": ["synthetic_sample/trips.time_s"],
    **{column: ["synthetic_sample/trips.xy"] for column in ("lon", "lat", "geometry")},
}


@dg.asset(
    deps=["synthetic_sample"],
    group_name="synthesis",
    kinds={"parquet"},
    metadata=build_table_metadata(TRAJECTORY_COLUMNS, _COLUMN_LINEAGE),
)
def release_candidate(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
) -> dg.MaterializeResult[None]:
    """Jitter the sample and write it in every release format. The gates read these files."""
    from numpy.random import default_rng

    from ghostfleet_assets.export.candidate import CandidateSource, write_candidate

    sample = workspace.synthetic_sample.get_current()
    network = workspace.road_network[sample.record.inputs["road_network"]]

    def build_candidate(staged: StagedArtifact) -> None:
        source = CandidateSource.load(sample, network)
        write_candidate(source, settings, staged.directory, default_rng())
        rides = source.fleet.rides
        staged.details.update(
            trips=len(rides),
            vehicles=int(rides.trips.vehicle.max()) + 1,
            fixes=len(rides.trips.xy),
            shifts=len(set(source.fleet.chains.shift.tolist())),
            empty_legs=len(source.fleet.empty_legs or ()),
            jitter=settings.jitter.model_dump(mode="json"),
            formats=list(settings.release.formats),
        )

    inputs = {"synthetic_sample": sample.id, "road_network": network.id}
    candidate = get_or_build_artifact(
        context, workspace.release_candidate, generate_id(), inputs, build_candidate
    )
    fix_count = CandidateDetails.from_artifact(candidate).fixes
    return build_materialize_result(candidate, **{"dagster/row_count": fix_count})
