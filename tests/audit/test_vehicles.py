"""Finding the releases that used a vehicle."""

import json
import shutil

import numpy as np

from ghostfleet_assets.audit.vehicles import get_vehicle_role
from ghostfleet_assets.core.fleet import FleetMetadata
from ghostfleet_assets.gates.real_data import select_real_data
from ghostfleet_assets.ingest.holdout import mask_held_out_vehicles
from ghostfleet_assets.release.lineage import get_lineage_file, read_lineage
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_assets.release.vehicle_usage import VehicleUsage, collect_vehicle_usage
from ghostfleet_resources.ledger.ledger import Ledger
from tests.audit.helpers import corrupt_file
from tests.factories.workspaces import invoke_cli


def list_vehicle_uses(workspace, vehicle):
    result = invoke_cli("audit", workspace.root, "--vehicle", vehicle, "--json")
    return json.loads(result.stdout)["releases"]


def read_vehicle_usage(workspace, release_index):
    return read_lineage(workspace, list_published_ids(workspace)[release_index]).vehicles


def test_vehicle_usage_follows_holdout_split(two_release_workspace):
    vehicle_ids = FleetMetadata.load(
        two_release_workspace.projected_trips.get_current()
    ).vehicle_ids
    is_held_out = mask_held_out_vehicles(vehicle_ids, Ledger(two_release_workspace).split_key, 0.2)
    usage = read_vehicle_usage(two_release_workspace, -1)
    assert set(usage.training) <= set(np.array(vehicle_ids)[~is_held_out])
    assert set(usage.held_out) <= set(np.array(vehicle_ids)[is_held_out])
    assert len(usage.training) + len(usage.held_out) > 0.95 * len(vehicle_ids)


def test_audit_vehicle_reports_role_in_each_release(two_release_workspace):
    workspace = two_release_workspace
    usage = read_vehicle_usage(workspace, 0)
    first, second = list_vehicle_uses(workspace, max(usage.training, key=usage.training.get))
    assert (first["use"], second["use"]) == ("training", "training")
    assert 0 < first["trips"] <= second["trips"]
    for vehicle, expected_role in [(min(usage.held_out), "holdout"), ("no-such-cab", "none")]:
        assert [use["use"] for use in list_vehicle_uses(workspace, vehicle)] == [expected_role] * 2
    output = invoke_cli("audit", workspace.root, "--vehicle", "no-such-cab").stdout
    assert all(release_id in output for release_id in list_published_ids(workspace))


def test_audit_vehicle_accepts_file_name(two_release_workspace):
    vehicle_id = min(read_vehicle_usage(two_release_workspace, 0).training)
    expected_uses = list_vehicle_uses(two_release_workspace, vehicle_id)
    assert list_vehicle_uses(two_release_workspace, f"new_{vehicle_id}.txt") == expected_uses


def test_vehicle_role_is_gates_when_no_spend_included_its_trips():
    usage = VehicleUsage(training={}, held_out={}, read_by_gates={"new": 3}, complete=True)
    assert get_vehicle_role(usage, "new") == ("gates", 3)


def test_vehicle_role_is_unknown_when_trips_were_deleted_before_recording(workspace):
    ledger = Ledger(workspace)
    spends = ledger.list_spends()
    shutil.rmtree(workspace.spend_vehicles)
    shutil.rmtree(workspace.matched_trips[spends[0].matched_trips].directory)
    real_data = select_real_data(workspace, [spend.matched_trips for spend in spends])
    usage = collect_vehicle_usage(workspace, ledger, spends, real_data)
    assert get_vehicle_role(usage, "retired-cab") == ("unknown", 0)


def test_audit_vehicle_fails_when_a_lineage_is_damaged(workspace):
    with corrupt_file(get_lineage_file(workspace, list_published_ids(workspace)[0])):
        assert invoke_cli("audit", workspace.root, "--vehicle", "cab-001").exit_code == 1
