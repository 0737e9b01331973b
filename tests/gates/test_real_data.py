"""The gates read the last spend's trips, and earlier days only if those are too few."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.arrays import save_arrays
from ghostfleet_assets.core.calendar import get_local_day
from ghostfleet_assets.core.network import NETWORK_FILE
from ghostfleet_assets.core.network_mapping import reproject_points
from ghostfleet_assets.gates.real_data import select_real_data
from ghostfleet_resources.errors import InsufficientDataError
from ghostfleet_resources.workspace import Workspace
from tests.factories import fake_workspace, fleets

# About 130 held-out trips on each of four days, and the veto needs 200.
ROUTED = fleets.make_fleet(0, trip_count=2_600)
DAYS = get_local_day(ROUTED.trips.start_s, "UTC") - 20_000


def store_network(workspace, network_id, network):
    with workspace.road_network.write_artifact(network_id, inputs={}) as staged:
        save_arrays(network, staged.directory / NETWORK_FILE)
    return workspace.road_network.set_current(network_id)


def store_trips(workspace, is_selected):
    fake_workspace.add_real_data(workspace, ROUTED.take(is_selected))
    return workspace.matched_trips.get_current().id


@pytest.fixture
def workspace(tmp_path):
    store_network(workspace := Workspace(tmp_path), "old", fleets.NETWORK)
    return workspace


def assert_loads_trips(real_data, workspace, is_expected):
    fleet, matched = real_data.load_fleets(workspace.road_network["old"], fleets.SETTINGS)
    expected = ROUTED.take(is_expected)
    expected = expected.take(np.lexsort((expected.trips.start_s, expected.trips.vehicle)))
    for trips, held_out in (
        (fleet.trips, fleet.held_out),
        (matched.routed.trips, matched.held_out),
    ):
        assert np.array_equal(trips.vehicle, expected.trips.vehicle)
        assert np.array_equal(trips.xy, expected.trips.xy)
        assert np.array_equal(held_out, expected.trips.vehicle % 5 == 0)
    assert np.array_equal(matched.routed.routes.edges, expected.routes.edges)
    assert len(np.unique(fleet.ride)) == len(expected)


def test_real_data_is_last_artifact_when_it_is_enough(workspace):
    artifact_ids = [store_trips(workspace, DAYS < 2), store_trips(workspace, DAYS >= 2)]
    real_data = select_real_data(workspace, artifact_ids)
    real_data.require_enough_data()
    assert [artifact.id for artifact in real_data.matched_trips] == artifact_ids[1:]


def test_real_data_adds_newest_earlier_days_until_minimum_is_met(workspace):
    artifact_ids = [
        store_trips(workspace, is_selected) for is_selected in (DAYS == 0, DAYS < 3, DAYS == 3)
    ]
    real_data = select_real_data(workspace, [*artifact_ids, "pruned"])
    real_data.require_enough_data()
    assert [artifact.id for artifact in real_data.matched_trips] == artifact_ids[:0:-1]
    assert_loads_trips(real_data, workspace, DAYS >= 2)


def test_real_data_reads_each_vehicle_day_once(workspace):
    is_late_file = (DAYS == 2) & (ROUTED.trips.vehicle < 10)
    artifact_ids = [
        store_trips(workspace, DAYS == 2),
        store_trips(workspace, (DAYS == 3) | is_late_file),
    ]
    assert_loads_trips(select_real_data(workspace, artifact_ids), workspace, DAYS >= 2)


def test_real_data_is_insufficient_when_earlier_days_are_deleted(workspace):
    artifact_ids = [store_trips(workspace, DAYS < 3), store_trips(workspace, DAYS == 3)]
    shutil.rmtree(workspace.matched_trips[artifact_ids[0]].directory)
    with pytest.raises(InsufficientDataError, match="held-out trips"):
        select_real_data(workspace, artifact_ids).require_enough_data()


def test_real_data_is_matched_again_on_new_network(workspace):
    real_data = select_real_data(workspace, [store_trips(workspace, DAYS == 3)])
    old, crs = fleets.NETWORK, "EPSG:32611"
    new = replace(
        old,
        crs=crs,
        node_xy=reproject_points(old.node_xy, old.crs, crs),
        point_xy=reproject_points(old.point_xy, old.crs, crs),
    )
    fleet, matched = real_data.load_fleets(store_network(workspace, "new", new), fleets.SETTINGS)

    trips, routes = matched.routed.trips, matched.routed.routes
    assert len(trips) > 0.9 * len(fleet.trips)
    assert np.array_equal(matched.held_out, trips.vehicle % 5 == 0)
    first_node_xy = new.node_xy[new.edge_tail[routes.edges[routes.offsets[:-1]]]]
    assert np.linalg.norm(trips.origin_xy - first_node_xy, axis=1).max() < 2 * fleets.BLOCK_M
