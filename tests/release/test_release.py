"""The contents of a release, and its verification by a recipient."""

import json
import re
import shutil

import pytest

from ghostfleet.definitions import build_definitions
from ghostfleet_assets.accuracy.fleet_traffic import sum_road_traffic
from ghostfleet_assets.export.constants import list_data_files
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS, UTILITY_CHECKS
from ghostfleet_assets.privacy.accounting import compute_guarantee
from ghostfleet_assets.release import publishing
from ghostfleet_assets.release.datasheet import render_datasheet
from ghostfleet_assets.release.lineage import get_lineage_file, read_lineage
from ghostfleet_assets.release.listing import list_published_directories
from ghostfleet_assets.release.manifest import verify_release
from ghostfleet_resources.errors import FormatVersionError, InputError, RefusedError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.storage.hashing import hash_file
from tests.factories import fake_workspace, fleets
from tests.factories.fake_workspace import (
    GATED_ASSETS,
    RELEASE_ASSET,
    REPORT_ASSETS,
    get_refusal,
    materialize_assets,
)
from tests.factories.workspaces import change_settings, copy_workspace, invoke_cli

RELEASE_FILES = {*list_data_files((), has_empty_legs=False), "datasheet.html"}


def get_only_release(workspace):
    (release_directory,) = list_published_directories(workspace)
    return release_directory


@pytest.fixture
def release_directory(released_workspace):
    return get_only_release(released_workspace)


@pytest.fixture
def release_copy(release_directory, tmp_path):
    return shutil.copytree(release_directory, tmp_path / "received")


def test_definitions_make_privacy_checks_blocking_and_utility_checks_not(released_workspace):
    graph = build_definitions(released_workspace).resolve_asset_graph()
    blocking = {
        key.name: graph.get_check_spec(key).blocking
        for key in graph.asset_check_keys
        if key.asset_key.path != [RELEASE_ASSET]
    }
    assert blocking == dict.fromkeys(ALWAYS_BLOCKING_CHECKS, True) | dict.fromkeys(
        UTILITY_CHECKS, False
    )
    assert len(ALWAYS_BLOCKING_CHECKS) == 7


def test_manifest_has_file_hashes_and_ledger_guarantee(released_workspace, release_directory):
    manifest = json.loads((release_directory / "manifest.json").read_text())
    expected_names = {*RELEASE_FILES, "manifest.json", "manifest.sig"}
    assert {file.name for file in release_directory.iterdir()} == expected_names
    expected_digests = {name: hash_file(release_directory / name) for name in RELEASE_FILES}
    assert manifest["files"] == expected_digests
    assert (
        manifest["privacy"]
        == compute_guarantee(Ledger(released_workspace).list_spends(), 1e-5).model_dump()
    )
    assert manifest["gates_passed"] == list(ALWAYS_BLOCKING_CHECKS)


def test_manifest_guarantee_includes_spend_without_release(workspace, release_directory):
    change_settings(workspace, privacy={"lifetime_epsilon": 2})
    fake_workspace.add_spend(workspace)
    assert materialize_assets(workspace, RELEASE_ASSET).success
    single_spend_epsilon = verify_release(release_directory).privacy.epsilon
    assert verify_release(get_only_release(workspace)).privacy.epsilon > 1.4 * single_spend_epsilon


@pytest.mark.usefixtures("workspace")  # For its seeded jitter.
@pytest.mark.parametrize(("prior_bound", "expected_bound"), [(17, 17), (None, 5)])
def test_manifest_takes_trips_per_unit_from_prior_when_recorded(
    tmp_path, prior_bound, expected_bound
):
    workspace = fake_workspace.create_fake_workspace(tmp_path / "vehicles", unit="vehicle")
    spend_ids = [spend.id for spend in Ledger(workspace).list_spends()]
    fake_workspace.add_checkpoint(workspace, spend_ids, trips_per_unit=prior_bound)
    fake_workspace.add_sample(workspace, fake_workspace.make_independent_sample())
    assert materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET).success
    assert verify_release(get_only_release(workspace)).privacy.trips_per_unit == expected_bound


def test_release_contains_no_private_id_hash_or_path(released_workspace, release_directory):
    workspace = released_workspace
    release_bytes = b"".join(file.read_bytes() for file in release_directory.iterdir())
    for store in (workspace.projected_trips, workspace.matched_trips, workspace.validation_report):
        for secret in (store.get_current().id, *store.get_current().record.files.values()):
            assert secret.encode() not in release_bytes
    assert b"secret-fleet" not in release_bytes
    assert str(workspace.root).encode() not in release_bytes


def test_release_is_unchanged_when_one_real_trip_is_removed(
    workspace, released_workspace, release_directory
):
    """The model's output is held fixed, so any difference would come from the real data."""
    shutil.copy(released_workspace.signing_key_file, workspace.signing_key_file)
    shutil.rmtree(workspace.matched_trips.get_current().directory)
    fake_workspace.add_real_data(workspace, fake_workspace.REAL_TRIPS.take(slice(None, -1)))
    assert materialize_assets(workspace, *REPORT_ASSETS, RELEASE_ASSET).success
    time_dependent_text = rb'"created".*|"datasheet.html".*|published on .*'
    # The signature is a function of the manifest and the key.
    for file in set(release_directory.iterdir()) - {release_directory / "manifest.sig"}:
        expected, actual = (
            re.sub(time_dependent_text, b"", path.read_bytes())
            for path in (file, get_only_release(workspace) / file.name)
        )
        assert actual == expected, file.name


def test_publish_is_idempotent_and_never_overwrites(released_workspace, tmp_path):
    workspace = copy_workspace(released_workspace, tmp_path / "copy")
    release_directory = get_only_release(workspace)
    mtimes = {file: file.stat().st_mtime_ns for file in release_directory.iterdir()}
    assert materialize_assets(workspace, RELEASE_ASSET).success
    assert {file: file.stat().st_mtime_ns for file in workspace.releases.glob("*/*")} == mtimes

    (release_directory / "datasheet.html").write_text("edited")
    assert "datasheet.html" in get_refusal(materialize_assets(workspace, RELEASE_ASSET))
    assert (release_directory / "datasheet.html").read_text() == "edited"


def test_publish_refuses_when_file_changes_during_staging(workspace, monkeypatch):
    monkeypatch.setattr(publishing.shutil, "copyfile", lambda _, target: target.write_text("other"))
    assert "trajectories.parquet" in get_refusal(materialize_assets(workspace, RELEASE_ASSET))
    assert list(workspace.releases.iterdir()) == []


def test_publish_deletes_staging_directory_of_killed_run(workspace):
    (workspace.releases / ".draft-killed").mkdir(parents=True)
    assert materialize_assets(workspace, RELEASE_ASSET).success
    names = [directory.name for directory in workspace.releases.iterdir()]
    assert names == [workspace.release_candidate.get_current().id]


def test_publish_includes_extra_formats(workspace):
    change_settings(workspace, release={"formats": ["csv", "gpkg"]}, jitter={"law": "laplace"})
    assert materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET).success
    expected_names = {*RELEASE_FILES, "trajectories.csv", "trajectories.gpkg"}
    assert set(verify_release(get_only_release(workspace)).files) == expected_names


def test_reports_are_reused_and_shown_in_dagster_when_unchanged(released_workspace, tmp_path):
    workspace = copy_workspace(released_workspace, tmp_path / "copy")
    result = materialize_assets(workspace, *REPORT_ASSETS)
    for asset in REPORT_ASSETS:
        (report,) = getattr(workspace, asset)
        metadata = result.asset_materializations_for_node(asset)[0].metadata
        assert metadata["report"].value == f"/pages/{asset}/{report.id}"
        assert metadata["candidate"].value == workspace.release_candidate.get_current().id
        assert metadata["verdicts"].value.records[0].data["outcome"] == "pass"
        assert "data:image/png;base64,iVBOR" in metadata["picture"].value


def test_lineage_links_manifest_to_real_data(released_workspace, release_directory):
    workspace = released_workspace
    lineage = read_lineage(workspace, release_directory.name)
    assert get_lineage_file(workspace, lineage.release).is_relative_to(workspace.private)
    assert lineage.manifest_sha256 == hash_file(release_directory / "manifest.json")
    assert lineage.spends == Ledger(workspace).list_spends()
    assert {entry.shelf for entry in lineage.verdicts} == set(REPORT_ASSETS)
    assert {reference.asset for reference in lineage.artefacts} == {
        *GATED_ASSETS,
        *("synthetic_sample", "checkpoint", "route_prior"),
        *("matched_trips", "projected_trips", "road_network"),
    }
    for reference in lineage.artefacts:
        record_file = getattr(workspace, reference.asset)[reference.id].directory / "record.json"
        assert reference.record_sha256 == hash_file(record_file)


@pytest.mark.parametrize(
    ("unit", "marks_rides", "expected_unit"),
    [
        ("trip", True, "ride"),
        ("vehicle_day", True, "vehicle's day"),
        ("vehicle", False, "vehicle,"),
    ],
)
def test_datasheet_states_unit_and_bounds(release_directory, unit, marks_rides, expected_unit):
    manifest = verify_release(release_directory)
    manifest.privacy.unit, manifest.privacy.epsilon = unit, 1
    manifest.feed.marks_rides = marks_rides
    rides = fake_workspace.make_independent_sample()
    traffic = sum_road_traffic(rides, fleets.NETWORK, "UTC")
    page = render_datasheet(manifest, rides.trips, traffic, fleets.NETWORK)
    for text in (f"unit is one {expected_unit}", "2.72 times", "74%", "OpenStreetMap contributors"):
        assert text in page


def test_release_states_accuracy_in_manifest_and_datasheet(release_directory):
    accuracy = verify_release(release_directory).accuracy
    page = (release_directory / "datasheet.html").read_text()
    for task in accuracy.tasks:
        assert task.supported == (task.relative_error <= accuracy.max_relative_error)
        assert f'{task.task}</td><td class="number">±{task.relative_error:.0%}' in page
    assert page.count("not supported") == sum(not task.supported for task in accuracy.tasks)
    assert "{} to {}".format(*accuracy.examples[1].od_trips) in page


def test_verify_accepts_release_outside_workspace(release_copy):
    (release_copy / ".DS_Store").touch()
    result = invoke_cli("verify", release_copy)
    assert result.exit_code == 0
    assert hash_file(release_copy / "manifest.json") in result.stdout


def replace_text(old_text, new_text):
    return lambda file: file.write_text(file.read_text().replace(old_text, new_text))


@pytest.mark.parametrize(
    ("name", "damage_file", "expected_error"),
    [
        ("routes.parquet", lambda file: file.write_text(""), RefusedError),
        ("routes.parquet", lambda file: file.unlink(), RefusedError),
        ("unlisted.csv", lambda file: file.touch(), RefusedError),
        ("manifest.json", replace_text("{", ""), RefusedError),
        ("manifest.json", replace_text('"routes', '"../routes'), RefusedError),
        ("manifest.json", replace_text('version": 2', 'version": 3'), FormatVersionError),
        ("manifest.sig", lambda file: file.unlink(), RefusedError),
        ("manifest.json", lambda file: file.unlink(), InputError),
    ],
)
def test_verify_names_damaged_file(release_copy, name, damage_file, expected_error):
    damage_file(release_copy / name)
    with pytest.raises(expected_error, match=name):
        verify_release(release_copy)
    result = invoke_cli("verify", release_copy)
    assert result.exit_code == expected_error.exit_status
    assert name in result.stderr
