"""Pruning frees disk space, and breaks neither an audit nor a later run."""

import os
import shutil

from filelock import FileLock

from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.release.archive import get_artifact_stores
from ghostfleet_assets.release.lineage import read_lineage
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_assets.release.pruning import plan_pruning
from ghostfleet_resources.ledger.ledger import Ledger
from tests.audit.helpers import (
    corrupt_file,
    execute_ledger_sql,
    format_findings,
    hash_files,
    list_findings,
)
from tests.factories.workspaces import invoke_cli, run_pipeline


def invoke_prune(workspace, *options):
    result = invoke_cli("prune", workspace.root, "--yes", *options)
    assert result.exit_code == 0
    return result.stdout


def hash_prunable_files(workspace):
    return hash_files(workspace.private, workspace.models, workspace.release_candidate.directory)


def test_prune_lists_paths_and_deletes_them_only_when_confirmed(workspace):
    digests_before = hash_prunable_files(workspace)
    paths = plan_pruning(workspace, Ledger(workspace)).paths
    assert workspace.release_candidate.directory / list_published_ids(workspace)[0] in paths
    preview = invoke_cli("prune", workspace.root).stdout
    assert "--yes" in preview
    assert hash_prunable_files(workspace) == digests_before
    output = invoke_prune(workspace)
    for path in paths:
        assert str(path.relative_to(workspace.root)) in preview
        assert str(path.relative_to(workspace.root)) in output
        assert not path.exists()
    assert plan_pruning(workspace, Ledger(workspace)).paths == []


def test_prune_keeps_only_current_artifacts_and_models_and_audits_pass(workspace):
    stores = get_artifact_stores(workspace)
    retained_paths = (
        *(store.get_current().directory for store in stores.values() if any(store)),
        workspace.checkpoint.directory,
        workspace.route_prior.directory,
        workspace.releases,
        workspace.ledger_file,
    )
    digests_before = hash_files(*retained_paths)
    invoke_prune(workspace)
    assert hash_files(*retained_paths) == digests_before
    assets_with_history = {asset for asset, store in stores.items() if len(list(store)) > 1}
    assert assets_with_history == {"checkpoint", "route_prior"}
    assert {file.suffix for file in hash_files(workspace.pruned)} == {".json"}
    first, second = (audit_release(workspace, name) for name in list_published_ids(workspace))
    assert first.passed
    assert second.passed
    pruned_assets = [artifact.asset for artifact in first.artefacts if artifact.state == "pruned"]
    assert len(pruned_assets) == 7
    assert len(first.input_files) == 2
    notes = list_findings(workspace, "note", first.release)
    assert {note.topic for note in notes} == set(pruned_assets)


def test_audit_names_changed_file_of_pruned_artifact(workspace):
    invoke_prune(workspace)
    report = audit_release(workspace, list_published_ids(workspace)[0])
    archived_files = [
        file
        for artifact in report.artefacts
        for file in workspace.pruned.glob(f"*/*/{artifact.id}/*")
    ]
    assert len(archived_files) == 10
    for file in archived_files:
        with corrupt_file(file):
            assert str(file) in format_findings(workspace, "failed", report.release)


def test_lineage_reaches_first_spend_when_published_after_pruning(workspace):
    expected_vehicles = read_lineage(workspace, list_published_ids(workspace)[-1]).vehicles
    for file in workspace.spend_vehicles.iterdir():
        file.unlink()  # As if the first spend had led to no release.
    invoke_prune(workspace)
    for asset in ("release_candidate", "validation_report", "jitter_report", "published_release"):
        run_pipeline(workspace, only=asset)
    report = audit_release(workspace)
    assert report.passed
    pruned_assets = {artifact.asset for artifact in report.artefacts if artifact.state == "pruned"}
    assert pruned_assets == {"matched_trips", "projected_trips", "raw_gps"}
    assert read_lineage(workspace, report.release).vehicles == expected_vehicles


def test_run_rebuilds_pruned_artifact(published_workspace_copy):
    workspace = published_workspace_copy
    expected_path = run_pipeline(workspace, only="raw_gps").assets["raw_gps"]["path"]
    gps_file = max(workspace.resolve_path("input/gps").iterdir())
    moved_file = gps_file.rename(workspace.root / "moved")
    run_pipeline(workspace, only="raw_gps")
    invoke_prune(workspace)
    moved_file.rename(gps_file)
    assert run_pipeline(workspace, only="raw_gps").assets["raw_gps"]["path"] == expected_path
    assert not workspace.raw_gps.get_current().find_modified_files()
    assert audit_release(workspace).passed


def test_prune_keeps_trips_of_unfinished_spend(workspace):
    spend = Ledger(workspace).list_spends()[0]
    execute_ledger_sql(workspace, "UPDATE spends SET steps_used = 3 WHERE id = ?", spend.id)
    # Beside a finished checkpoint, the ledger would be rejected as rolled back.
    shutil.rmtree(workspace.checkpoint.directory)
    invoke_prune(workspace)
    matched_trips = workspace.matched_trips[spend.matched_trips]
    assert matched_trips.record.inputs["projected_trips"] in workspace.projected_trips


def test_prune_keeps_artifacts_newer_than_keep_days(workspace):
    digests_before = hash_prunable_files(workspace)
    invoke_prune(workspace, "--keep-days", 1)
    assert hash_prunable_files(workspace) == digests_before


def test_prune_keeps_damaged_artifact_for_audit(workspace):
    candidate = workspace.release_candidate[list_published_ids(workspace)[0]]
    with corrupt_file(candidate.directory / "routes.parquet"):
        assert candidate.id in invoke_prune(workspace)
        assert candidate.id in workspace.release_candidate
        assert not audit_release(workspace, candidate.id).passed


def test_prune_names_damaged_record_and_deletes_nothing(workspace):
    record_file = workspace.matched_trips.get_current().directory / "record.json"
    record_file.write_bytes(b"\xff")
    digests_before = hash_prunable_files(workspace)
    result = invoke_cli("prune", workspace.root, "--yes")
    assert result.exit_code == 2
    assert str(record_file) in result.stderr
    assert hash_prunable_files(workspace) == digests_before


def test_prune_deletes_orphaned_directories_but_not_recent_scratch(workspace):
    recent_scratch, expired_scratch = workspace.private / "tmpnew", workspace.private / "tmpold"
    directories = [
        workspace.releases / ".draft-1",
        workspace.matched_trips.directory / ".draft-1",
        expired_scratch,
        recent_scratch,
    ]
    for directory in directories:
        directory.mkdir()
        (directory / "partial.parquet").write_bytes(b"PAR1")
    os.utime(expired_scratch, (0, 0))
    invoke_prune(workspace)
    assert [directory for directory in directories if directory.exists()] == [recent_scratch]


def test_prune_exits_with_2_when_workspace_is_locked(workspace):
    with FileLock(workspace.dagster_home / "workspace.lock"):
        result = invoke_cli("prune", workspace.root, "--yes")
    assert result.exit_code == 2
    assert not workspace.pruned.exists()


def test_prune_keeps_partition_while_a_retained_artifact_uses_it(workspace):
    stores, obsolete_files = (workspace.projected_trips, workspace.matched_trips), []
    for store in stores:
        oldest = min(store, key=lambda artifact: artifact.record.created)
        assert set(oldest.partition_files) & set(store.get_current().partition_files)
        obsolete_files += [
            file
            for file in oldest.partition_files
            if file not in store.get_current().partition_files
        ]
    (temp_file := workspace.matched_trips.partitions_directory / ".draft-1").touch()
    with corrupt_file(obsolete_files[0]):
        invoke_prune(workspace)
        failures = format_findings(workspace, "failed", list_published_ids(workspace)[0])
        assert str(obsolete_files[0]) in failures
    invoke_prune(workspace)
    assert not any(file.exists() for file in (*obsolete_files, temp_file))
    for store in stores:
        assert store.list_partitions() == store.get_current().record.parts
