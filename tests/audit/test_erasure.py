"""The audit page's steps for an erasure request have the effects that it states."""

import pyarrow.parquet as pq

from ghostfleet import api
from ghostfleet_assets.core.fleet import count_trips_by_vehicle
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY
from ghostfleet_assets.release.lineage import read_lineage
from ghostfleet_assets.release.listing import list_published_ids
from tests.audit.helpers import list_failed_topics
from tests.factories.workspaces import run_pipeline


def delete_rows(workspace, vehicle_id):
    for file in workspace.resolve_path(GPS_DIRECTORY).iterdir():
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(line for line in lines if vehicle_id not in line))


def list_stores_with_vehicle(workspace, vehicle_id):
    tables = map(pq.read_table, workspace.private.rglob("*.parquet"))
    has_rows = {"raw_gps": any(vehicle_id in table.to_pandas().to_numpy() for table in tables)}
    for store in (workspace.projected_trips, workspace.matched_trips):
        files = list(store.partitions_directory.iterdir())
        has_rows[store.asset] = vehicle_id in count_trips_by_vehicle(files)
    return [asset for asset, is_present in has_rows.items() if is_present]


def test_erased_rows_leave_workspace_when_pruned_after_next_spend(published_workspace_copy):
    workspace = published_workspace_copy
    (release_id,) = list_published_ids(workspace)
    vehicle_id = min(read_lineage(workspace, release_id).vehicles.training)
    api.add_demo_day(workspace.root)
    delete_rows(workspace, vehicle_id)
    assert set(list_failed_topics(workspace)) == {"input files"}
    run_pipeline(workspace, until="matched_trips")
    api.prune_workspace(workspace.root, delete=True)
    assert list_failed_topics(workspace) == []
    assert len(list_stores_with_vehicle(workspace, vehicle_id)) == 3

    run_pipeline(workspace)
    api.prune_workspace(workspace.root, delete=True)
    assert list_stores_with_vehicle(workspace, vehicle_id) == []
    assert list_failed_topics(workspace, release_id) == []
    assert api.audit_vehicle(workspace.root, vehicle_id, release_id)[0].use == "training"
