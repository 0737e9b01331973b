"""The audit of a workspace with two releases."""

import json
import shutil

import pytest

from ghostfleet import api
from ghostfleet_assets.audit.claims import check_guarantee
from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.release.archive import get_artifact_stores
from ghostfleet_assets.release.checksums import write_with_checksum
from ghostfleet_assets.release.lineage import get_lineage_file, read_lineage
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_assets.release.manifest import verify_release
from ghostfleet_resources.errors import FormatVersionError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import MEMBERSHIP_VETO
from ghostfleet_resources.storage.hashing import hash_file
from tests.audit.helpers import (
    corrupt_file,
    format_findings,
    hash_files,
    list_failed_topics,
    list_findings,
)
from tests.factories.workspaces import change_settings, invoke_cli, run_pipeline

PER_SPEND_ASSETS = ("checkpoint", "route_prior", "matched_trips", "projected_trips", "raw_gps")
PER_RUN_ASSETS = ("release_candidate", "synthetic_sample", "validation_report", "jitter_report")


def list_lineage_files(workspace):
    """Find the files without reading the lineage, so that an omission from it is detected."""
    release_id, stores = list_published_ids(workspace)[-1], get_artifact_stores(workspace)
    artifacts = [
        *(stores[asset].get_current() for asset in (*PER_RUN_ASSETS, "road_network")),
        *workspace.checkpoint,
        *workspace.route_prior,
    ]
    for spend in Ledger(workspace).list_spends():
        matched = workspace.matched_trips[spend.matched_trips]
        projected = workspace.projected_trips[matched.record.inputs["projected_trips"]]
        artifacts += [matched, projected, workspace.raw_gps[projected.record.inputs["raw_gps"]]]
    directories = [workspace.releases / release_id, *(artifact.directory for artifact in artifacts)]
    return [
        *(file for directory in directories for file in directory.iterdir()),
        *{file for artifact in artifacts for file in artifact.partition_files},
        *workspace.lineage.glob(f"{release_id}.*"),
    ]


def test_audit_reaches_input_files_without_dagster_and_changes_nothing(workspace):
    shutil.rmtree(workspace.dagster_home)
    digests_before = hash_files(workspace.root)
    result = invoke_cli("audit", workspace.root, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"]) == (0, True)
    assert report["release"] == list_published_ids(workspace)[-1]
    assets = [artifact["asset"] for artifact in report["artefacts"]]
    assert [assets.count(asset) for asset in PER_SPEND_ASSETS] == [2] * 5
    assert len({artifact["run_id"] for artifact in report["artefacts"]} - {None}) >= 2
    assert len(report["spends"]) == 2
    reported_digests = {file["sha256"] for file in report["input_files"] + report["road_files"]}
    files = [
        *workspace.resolve_path("input/gps").iterdir(),
        workspace.resolve_path("input/roads.graphml"),
    ]
    assert reported_digests == set(map(hash_file, files))
    assert hash_files(workspace.root) == digests_before


def test_audit_passes_for_earlier_release_given_as_directory(two_release_workspace):
    workspace = two_release_workspace
    first_id = list_published_ids(workspace)[0]
    result = invoke_cli("audit", workspace.root, f"{workspace.releases / first_id}/")
    assert result.exit_code == 0
    assert first_id in result.stdout.splitlines()[0]
    assert len(api.audit(workspace.root, first_id).spends) == 1
    assert "cab-" not in result.stdout


@pytest.mark.parametrize("relative_offset", [0, 0.5, 1])
def test_audit_names_only_the_file_with_a_changed_byte(workspace, relative_offset):
    files = list_lineage_files(workspace)
    assert len(files) > 40
    assert set(workspace.private.glob("*/days/*")) < set(files)
    for file in files:
        with corrupt_file(file, relative_offset):
            (failure,) = list_findings(workspace, "failed")
        assert str(file.parent) in failure.message
        assert file.name in failure.message
    assert audit_release(workspace).passed


def test_audit_names_any_missing_file(workspace):
    for file in list_lineage_files(workspace):
        moved_file = file.rename(workspace.root / "moved")
        assert file.name in format_findings(workspace, "failed")
        moved_file.rename(file)


def test_audit_command_exits_with_1_when_a_check_fails(workspace):
    checkpoint = workspace.checkpoint.get_current()
    with corrupt_file(next(checkpoint.directory.glob("*.safetensors"))):
        result = invoke_cli("audit", workspace.root)
        assert list_failed_topics(workspace) == ["checkpoint"]
    assert result.exit_code == 1
    assert checkpoint.id in "".join(result.stdout.split())
    assert "checkpoint" in result.stderr


def test_audit_passes_with_note_when_damaged_cache_was_rebuilt(workspace):
    artifact = workspace.matched_trips.get_current()
    artifact.partition_files[0].write_bytes(b"damaged")
    assert list_failed_topics(workspace) == ["matched_trips"]
    assert workspace.matched_trips.discard_if_damaged(artifact.id)
    run_pipeline(workspace, until="matched_trips")
    for release_id in list_published_ids(workspace):
        assert list_failed_topics(workspace, release_id) == []
    summary, discard_note = list_findings(workspace, "note")
    assert (summary.topic, discard_note.topic) == ("matched_trips", "matched_trips")
    assert artifact.id in discard_note.message


def test_audit_names_file_added_to_release(workspace):
    (workspace.releases / list_published_ids(workspace)[-1] / "real.csv").touch()
    assert "real.csv" in format_findings(workspace, "failed")


def test_check_guarantee_fails_when_spends_exceed_stated_epsilon(two_release_workspace):
    release_id = list_published_ids(two_release_workspace)[-1]
    manifest = verify_release(two_release_workspace.releases / release_id)
    manifest.privacy.epsilon /= 2
    lineage = read_lineage(two_release_workspace, release_id)
    assert check_guarantee(manifest, lineage).status == "failed"


def test_audit_fails_without_logged_pass_when_checksum_is_valid(workspace):
    lineage = read_lineage(workspace, list_published_ids(workspace)[-1])
    lineage.verdicts = [entry for entry in lineage.verdicts if entry.shelf != "validation_report"]
    write_with_checksum(get_lineage_file(workspace, lineage.release), lineage)
    (failure,) = list_findings(workspace, "failed")
    assert failure.topic == "verdicts"
    assert MEMBERSHIP_VETO in failure.message


def test_audit_rejects_lineage_of_newer_format(workspace):
    lineage = read_lineage(workspace, list_published_ids(workspace)[-1])
    lineage.format_version = 99
    write_with_checksum(get_lineage_file(workspace, lineage.release), lineage)
    with pytest.raises(FormatVersionError):
        api.audit(workspace.root)


def test_audit_notes_setting_changed_since_release(workspace):
    change_settings(workspace, jitter={"radius_m": 31})
    (note,) = list_findings(workspace, "note")
    assert note.topic == "settings"
    assert "jitter.radius_m" in note.message
    assert audit_release(workspace).passed


def test_audit_command_exits_with_2_on_bad_usage(
    two_release_workspace, matched_workspace, tmp_path
):
    for arguments, expected_text in [
        ((tmp_path,), "ghostfleet.toml"),
        ((matched_workspace.root,), "ghostfleet run"),
        ((two_release_workspace.root, "latest"), "'latest'"),
        ((two_release_workspace.root, "*"), "'*'"),
    ]:
        result = invoke_cli("audit", *arguments)
        assert result.exit_code == 2
        assert expected_text in result.stderr


def test_audit_summary_names_newest_artifact_of_each_asset(two_release_workspace):
    workspace = two_release_workspace
    messages = {finding.topic: finding.message for finding in audit_release(workspace).findings}
    for store in (workspace.raw_gps, workspace.projected_trips, workspace.matched_trips):
        assert messages[store.asset].startswith(store.get_current().id)
