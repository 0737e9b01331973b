"""Withdrawing a release, and auditing it afterwards."""

import json
import shutil

import pytest

from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_assets.release.withdrawal import get_withdrawal_file, withdraw_release
from ghostfleet_resources.errors import RefusedError
from tests.audit.helpers import (
    corrupt_file,
    execute_ledger_sql,
    format_findings,
    hash_files,
    list_failed_topics,
)
from tests.factories.workspaces import invoke_cli, run_pipeline

REASON = "O'Neill asked; see <b>ticket</b> 7'); DROP TABLE spends; --"


def test_withdraw_moves_release_keeps_it_auditable_and_refunds_nothing(workspace):
    first_id, second_id = list_published_ids(workspace)
    spend_rows = execute_ledger_sql(workspace, "SELECT * FROM spends")
    release_directory = workspace.releases / second_id
    result = invoke_cli("withdraw", workspace.root, release_directory, "--reason", REASON)
    assert result.exit_code == 0
    assert list_published_ids(workspace) == [first_id]
    assert execute_ledger_sql(workspace, "SELECT * FROM spends") == spend_rows
    report = audit_release(workspace, second_id)
    assert report.passed
    assert report.withdrawal.reason == REASON
    assert audit_release(workspace).release == first_id
    result = invoke_cli("audit", workspace.root, "--vehicle", "cab-001", "--json")
    assert [use["withdrawn"] for use in json.loads(result.stdout)["releases"]] == [False, True]


def test_publish_refuses_withdrawn_sample_when_its_files_were_deleted(workspace):
    first_id, second_id = list_published_ids(workspace)
    withdraw_release(workspace, second_id, REASON)
    shutil.rmtree(workspace.withdrawn)
    digests_before = hash_files(workspace.lineage)
    with pytest.raises(RefusedError, match=second_id):
        run_pipeline(workspace, only="published_release")
    for asset in ("release_candidate", "validation_report", "jitter_report"):
        run_pipeline(workspace, only=asset)
    with pytest.raises(RefusedError, match=second_id):
        run_pipeline(workspace, only="published_release")
    assert list_published_ids(workspace) == [first_id]
    assert hash_files(workspace.lineage) == digests_before


def test_withdraw_completes_move_and_keeps_first_reason_when_repeated(workspace):
    first_id, second_id = list_published_ids(workspace)
    withdrawal = withdraw_release(workspace, second_id, "first reason")
    shutil.move(workspace.withdrawn / second_id, workspace.releases)
    assert "ghostfleet withdraw" in format_findings(workspace, "failed", second_id)
    assert withdraw_release(workspace, second_id, "second reason") == withdrawal
    assert list_published_ids(workspace) == [first_id]
    assert audit_release(workspace, second_id).passed


def test_audit_fails_when_either_copy_of_withdrawal_changed(workspace):
    release_id = withdraw_release(workspace, list_published_ids(workspace)[0], "wrong map").release
    with corrupt_file(file := get_withdrawal_file(workspace, release_id)):
        assert str(file) in format_findings(workspace, "failed", release_id)
    execute_ledger_sql(workspace, "UPDATE withdrawals SET entry = replace(entry, 'map', 'mop')")
    assert list_failed_topics(workspace, release_id) == ["ledger"]
    assert str(file) in format_findings(workspace, "failed", release_id)


def test_withdraw_changes_nothing_when_release_is_unknown_or_reason_is_blank(workspace):
    digests_before, valid_id = hash_files(workspace.root), list_published_ids(workspace)[0]
    for release_id, reason in [("..", "x"), ("", "x"), ("other", "x"), (valid_id, " ")]:
        assert invoke_cli("withdraw", workspace.root, release_id, "--reason", reason).exit_code == 2
    assert hash_files(workspace.root) == digests_before
