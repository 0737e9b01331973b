"""The `raw_gps` and `projected_trips` assets."""

import dagster as dg
from dagster_duckdb import DuckDBResource

from ghostfleet_assets.core.assets import (
    build_materialize_result,
    build_table_metadata,
    get_or_build_artifact,
)
from ghostfleet_assets.core.table_schemas import FIX_COLUMNS, TRIP_COLUMNS, TRIP_LINEAGE
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import StagedArtifact
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_source_code
from ghostfleet_resources.workspace import Workspace


@dg.asset(
    group_name="inputs", kinds={"duckdb", "parquet"}, metadata=build_table_metadata(FIX_COLUMNS)
)
def raw_gps(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    duckdb: dg.ResourceParam[DuckDBResource],
) -> dg.MaterializeResult[None]:
    """Parse the fleet's files into one table of fixes, and count bad rows by reason. Private."""
    from ghostfleet_assets.ingest.raw_gps import InputFiles, RawGpsDataset, build_raw_gps_dataset

    store = workspace.raw_gps
    files = InputFiles.from_path(workspace.resolve_path(settings.gps.path), settings.gps)

    def build_artifact(staged: StagedArtifact) -> None:
        with duckdb.get_connection() as db:
            fixes = build_raw_gps_dataset(
                db, files, staged.directory, previous=RawGpsDataset.find_reusable(store, files)
            )
        staged.details.update(fixes.metrics, reading_key=files.reading_key)

    store.discard_if_damaged(files.cache_key)
    artifact = get_or_build_artifact(context, store, files.cache_key, {}, build_artifact)
    for warning in files.listing.list_warnings(artifact.record.details["files"]):
        context.log.warning(warning)
    return build_materialize_result(
        artifact, **{"dagster/row_count": artifact.record.details["rows"]}
    )


@dg.asset(
    deps=["raw_gps", "road_network"],
    group_name="inputs",
    kinds={"duckdb", "numpy"},
    metadata=build_table_metadata(TRIP_COLUMNS, TRIP_LINEAGE),
)
def projected_trips(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
    duckdb: dg.ResourceParam[DuckDBResource],
) -> dg.MaterializeResult[None]:
    """Segment the fixes into projected trips, and split off the holdout vehicles. Private."""
    from ghostfleet_assets.core.calendar import get_today
    from ghostfleet_assets.core.fleet import FleetMetadata
    from ghostfleet_assets.core.network import RoadNetwork
    from ghostfleet_assets.core.partitions import count_new_days
    from ghostfleet_assets.ingest.assembly import assemble_fleet
    from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
    from ghostfleet_assets.ingest.segmentation.incremental import load_day_states

    raw, roads = workspace.raw_gps.get_current(), workspace.road_network.get_current()
    inputs = {"raw_gps": raw.id, "road_network": roads.id}
    store, split_key = workspace.projected_trips, ledger.split_key
    previous = store.find_current()
    previous_states = load_day_states(previous)

    def build_artifact(staged: StagedArtifact) -> None:
        if modified_files := raw.find_modified_files():
            raise StorageError(
                f"{modified_files[0]} is damaged. Materialize raw_gps to rebuild it."
            )
        fixes, network = RawGpsDataset.load(raw.directory), RoadNetwork.load(roads)
        with duckdb.get_connection() as db:
            feed = assemble_fleet(db, fixes, network, settings, split_key, store, previous_states)
        context.log.info(
            f"Segmented {len(feed.segmented_days):,} of {len(feed.day_states):,} days."
        )
        for warning in feed.warnings:
            context.log.warning(warning)
        feed.require_trips()
        feed.save(staged)

    configuration = (settings.gps, settings.trips, settings.holdout, split_key.hex())
    key = compute_cache_key(inputs, configuration, hash_source_code("ghostfleet_assets.ingest"))
    store.discard_if_damaged(key)
    if key in store and FleetMetadata.load(store[key]).held_back_rows.future:
        # Rows after today are held back, so the same files give other trips on a later day.
        key = compute_cache_key(key, get_today(settings.gps.timezone))
        store.discard_if_damaged(key)
    artifact = get_or_build_artifact(context, store, key, inputs, build_artifact)
    row_count = {"dagster/row_count": artifact.record.details["trips"]}
    return build_materialize_result(artifact, **count_new_days(artifact, previous), **row_count)
