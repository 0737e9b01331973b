"""Each day's partition is matched once, by any process."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import parse_partition_day
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY, add_day
from ghostfleet_assets.matching.partitions import list_unmatched_days, match_days
from ghostfleet_assets.matching.rides import RideMatcher
from ghostfleet_resources.errors import StorageError
from tests.factories.workspaces import run_pipeline


def get_partition_inodes(workspace):
    return {file: file.stat().st_ino for file in workspace.private.glob("*/days/*")}


def test_concurrent_overlapping_shards_store_same_partitions(matched_workspace_copy, monkeypatch):
    workspace, settings = matched_workspace_copy, matched_workspace_copy.load_settings()
    expected = workspace.matched_trips.get_current()
    shutil.rmtree(workspace.matched_trips.directory)
    days = list_unmatched_days(workspace, settings)
    assert days == list(map(parse_partition_day, expected.record.parts))

    match_days(workspace, settings, [days[0], 0])
    assert list_unmatched_days(workspace, settings) == days[1:]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(match_days, [workspace] * 2, [settings] * 2, (days, days[:0:-1])))
    inodes = get_partition_inodes(workspace)
    monkeypatch.delattr(RideMatcher, "build")
    run_pipeline(workspace, only="matched_trips")
    assert get_partition_inodes(workspace) == inodes
    assert workspace.matched_trips.list_partitions() == expected.record.parts
    assert workspace.matched_trips.get_current().id == expected.id


def test_incremental_run_reuses_old_partitions_when_vehicle_is_added(matched_workspace_copy):
    workspace, previous = matched_workspace_copy, matched_workspace_copy.matched_trips.get_current()
    inodes = get_partition_inodes(workspace)
    add_day(workspace)
    file = max(workspace.resolve_path(GPS_DIRECTORY).iterdir())
    vehicle_id = file.read_text().splitlines()[-1].split(",")[0]
    file.write_text(file.read_text().replace(f"{vehicle_id},", "a-new-cab,"))
    result = run_pipeline(workspace, until="matched_trips")

    current = workspace.matched_trips.get_current()
    new_count = len(set(current.record.parts) - set(previous.record.parts))
    assert previous.record.parts[0] in current.record.parts
    for asset in ("projected_trips", "matched_trips"):
        assert result.assets[asset]["new_days"] == new_count
        assert result.assets[asset]["reused_days"] == len(current.record.parts) - new_count
    assert inodes.items() < get_partition_inodes(workspace).items()
    assert len(get_partition_inodes(workspace)) == len(inodes) + 2 * new_count
    days = [parse_partition_day(previous.record.parts[0])]
    before, after = (MatchedFleet.load(artifact, days) for artifact in (previous, current))
    assert (after.routed.trips.vehicle > before.routed.trips.vehicle).all()
    assert np.array_equal(after.held_out, before.held_out)


def test_merged_partitions_keep_each_trips_fixes_and_route(matched_workspace):
    workspace, settings = matched_workspace, matched_workspace.load_settings()
    fleet = Fleet.load(workspace.projected_trips.get_current())
    network = RoadNetwork.load(workspace.road_network.get_current())
    with ThreadPoolExecutor() as pool:
        matcher = RideMatcher.build(network, settings, fleet.feed.timezone, pool)
        expected = matcher.match_rides(fleet.trips, fleet.ride).routed
    artifact = workspace.matched_trips.get_current()
    merged = MatchedFleet.load(artifact).routed
    assert np.array_equal(merged.external_ends, expected.external_ends)
    assert np.array_equal(merged.trips.xy, expected.trips.xy)
    assert np.array_equal(merged.along_m, expected.along_m)
    assert np.array_equal(merged.routes.offsets, expected.routes.offsets)
    assert np.array_equal(merged.routes.edges, expected.routes.edges)

    is_last_day = get_local_day(merged.trips.start_s, fleet.feed.timezone) == fleet.feed.last_day
    last_day = MatchedFleet.load(artifact, [fleet.feed.last_day]).routed
    assert np.array_equal(last_day.trips.xy, merged.take(is_last_day).trips.xy)
    assert len(MatchedFleet.load(artifact, []).routed) == 0


@pytest.mark.parametrize(
    ("asset", "fleet_type"), [("projected_trips", Fleet), ("matched_trips", MatchedFleet)]
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_damaged_partition_is_named_on_load_and_rebuilt_by_run(
    matched_workspace_copy, asset, fleet_type, is_deleted
):
    store = getattr(matched_workspace_copy, asset)
    file = store.get_current().partition_files[0]
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(StorageError, match=file.name):
        fleet_type.load(store.get_current())
    if is_deleted:
        file.unlink()
    run_pipeline(matched_workspace_copy, only=asset)
    assert not store.get_current().find_modified_files()
