"""Expiry deletes old releases' data, and breaks neither an audit nor a later run."""

import shutil

from ghostfleet import api
from ghostfleet_assets.audit.page import render_audit_page
from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.release.listing import list_published_ids
from tests.audit.helpers import corrupt_file, format_findings, hash_files, list_failed_topics
from tests.factories.workspaces import invoke_cli, run_pipeline


def expire_releases(workspace, expire_days=0):
    return api.prune_workspace(workspace.root, expire_days=expire_days, delete=True)


def count_bytes(workspace):
    return sum(file.stat().st_size for file in hash_files(workspace.root))


def test_prune_expires_nothing_when_unconfirmed_or_recent(workspace):
    retained_paths = (workspace.releases, workspace.route_prior.directory)
    digests_before = hash_files(*retained_paths)
    preview = invoke_cli("prune", workspace.root, "--expire-days", 0).stdout
    assert f"releases/{list_published_ids(workspace)[0]}" in preview
    expire_releases(workspace, expire_days=1)
    assert hash_files(*retained_paths) == digests_before


def test_prune_expires_all_but_latest_release_and_audits_pass(workspace):
    first_id, second_id = list_published_ids(workspace)
    api.prune_workspace(workspace.root, delete=True)
    byte_count = count_bytes(workspace)
    plan = expire_releases(workspace)
    assert 0.99 < (byte_count - count_bytes(workspace)) / plan.bytes_freed <= 1
    assert list_published_ids(workspace) == [second_id]
    assert list(workspace.root.glob(f"**/{first_id}/*.parquet")) == []
    assert list(workspace.route_prior) == [workspace.route_prior.get_current()]
    report = audit_release(workspace, first_id)
    assert report.passed
    assert report.expiry.release == first_id
    assert "data expired" in render_audit_page(report)
    assert expire_releases(workspace).paths == []

    assert run_pipeline(workspace, if_new=True).skipped
    for asset in ("release_candidate", "validation_report", "jitter_report", "published_release"):
        run_pipeline(workspace, only=asset)
    assert audit_release(workspace, second_id).passed
    assert audit_release(workspace).passed


def test_audit_names_changed_file_of_expired_release(workspace):
    first_id = list_published_ids(workspace)[0]
    expire_releases(workspace)
    files = list((workspace.expired / first_id).iterdir())
    assert len(files) == 5
    for file in files:
        with corrupt_file(file):
            assert str(file) in format_findings(workspace, "failed", first_id)
    shutil.rmtree(workspace.expired)
    assert list_failed_topics(workspace, first_id) == ["release"]


def test_prune_keeps_damaged_release_for_audit(workspace):
    first_id = list_published_ids(workspace)[0]
    with corrupt_file(workspace.releases / first_id / "routes.parquet"):
        assert expire_releases(workspace).releases.damaged == [workspace.releases / first_id]
        assert list_failed_topics(workspace, first_id) == ["release"]


def test_prune_completes_interrupted_expiry(workspace, tmp_path):
    first_directory = workspace.releases / list_published_ids(workspace)[0]
    backup_directory = shutil.copytree(first_directory, tmp_path / "backup")
    expire_releases(workspace)
    digests_before = hash_files(workspace.expired)
    backup_directory.rename(first_directory)
    assert audit_release(workspace, first_directory.name).expiry is None
    expire_releases(workspace)
    assert not first_directory.exists()
    assert hash_files(workspace.expired) == digests_before


def test_prune_expires_withdrawn_release_and_keeps_its_withdrawal(workspace):
    first_id = list_published_ids(workspace)[0]
    withdrawal = api.withdraw_release(workspace.root, first_id, "erasure request")
    expire_releases(workspace)
    assert list(workspace.withdrawn.iterdir()) == []
    report = audit_release(workspace, first_id)
    assert (report.passed, report.withdrawal) == (True, withdrawal)
    assert [use.withdrawn for use in api.audit_vehicle(workspace.root, "cab-001")] == [True, False]


def test_withdraw_records_withdrawal_of_expired_release(workspace):
    first_id = list_published_ids(workspace)[0]
    expire_releases(workspace)
    assert invoke_cli("withdraw", workspace.root, first_id, "--reason", "late").exit_code == 0
    report = audit_release(workspace, first_id)
    assert (report.passed, report.withdrawal.reason) == (True, "late")
