"""The `matched_trips` asset."""

import dagster as dg

from ghostfleet_assets.core.assets import (
    build_materialize_result,
    build_table_metadata,
    get_or_build_artifact,
)
from ghostfleet_assets.core.table_schemas import DAY_COLUMNS
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import StagedArtifact
from ghostfleet_resources.storage.hashing import compute_cache_key
from ghostfleet_resources.workspace import Workspace

_ROUTE_COLUMNS = {
    "route_sizes": ("integer", "Per trip: its number of edges."),
    "edges": ("integer", "Per step of a route: an edge of the road network."),
    "along_m": ("number", "Per fix: the distance along its route."),
    "external_ends": ("boolean", "Per trip: whether it enters, and whether it leaves, the map."),
    "source_trip": ("integer", "Per trip: its row in the day's projected trips."),
    "sources": ("table", "Per projected trip: its ride's outcome, and how much of it was kept."),
}
_MATCHED_FROM = [
    *(f"projected_trips/{column}" for column in ("time_s", "xy")),
    *(f"road_network/{column}" for column in ("edge_tail", "edge_head", "point_xy")),
]
_LINEAGE = {
    **{column: [f"projected_trips/{column}"] for column in DAY_COLUMNS},
    **dict.fromkeys(_ROUTE_COLUMNS, _MATCHED_FROM),
}


@dg.asset(
    deps=["road_network", "projected_trips"],
    group_name="inputs",
    kinds={"python", "numpy"},
    metadata=build_table_metadata(DAY_COLUMNS | _ROUTE_COLUMNS, _LINEAGE),
)
def matched_trips(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
) -> dg.MaterializeResult[None]:
    """Match each real ride to the roads that it drove, with a hidden Markov model. Private."""
    from ghostfleet_assets.core.partitions import count_new_days
    from ghostfleet_assets.matching import map_fit, partitions

    partitions.match_days(workspace, settings, partitions.list_unmatched_days(workspace, settings))
    store, names = workspace.matched_trips, partitions.list_matched_partitions(workspace, settings)
    roads, trips = workspace.road_network.get_current(), workspace.projected_trips.get_current()
    inputs = {"road_network": roads.id, "projected_trips": trips.id}
    previous, key = store.find_current(), compute_cache_key(inputs, names)

    def build_artifact(staged: StagedArtifact) -> None:
        partitions.write_metadata(staged, workspace, settings, names)

    store.discard_if_damaged(key)
    artifact = get_or_build_artifact(context, store, key, inputs, build_artifact)
    row_count = {"dagster/row_count": artifact.record.details["trips"]}
    days = map_fit.select_changed_days(artifact, previous)
    fit = map_fit.measure_fit(workspace, artifact, dict.fromkeys(days), settings.matching)
    if fit.shifts:
        context.log.warning(fit.describe_shifts())
    return build_materialize_result(
        artifact,
        **count_new_days(artifact, previous),
        **row_count,
        kept_fix_fraction=round(fit.kept_fraction, 4),
        median_road_distance_m=round(fit.median_distance_m, 1),
    )
