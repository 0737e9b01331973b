"""The manual's backup and restore commands, and the restore of an outdated ledger."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_resources.errors import LedgerError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace
from tests.audit.helpers import format_findings, hash_files
from tests.factories.workspaces import invoke_cli, run_pipeline

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def run_documented_command(pattern, working_directory):
    manual = "\n".join(file.read_text() for file in DOCS_DIRECTORY.rglob("*.md"))
    (command,) = set(re.findall(f"^{pattern}$", manual, re.MULTILINE))
    subprocess.run(command, shell=True, check=True, cwd=working_directory)


@pytest.mark.skipif(not shutil.which("flock"), reason="the documented command needs flock")
def test_restored_workspace_passes_audits_and_spends_nothing(workspace):
    run_documented_command(r"flock \S+ tar -cf .*", workspace.root.parent)
    shutil.rmtree(workspace.root)
    run_documented_command(r"mkdir fleet && tar .*", workspace.root.parent)
    restored = Workspace(workspace.root)
    assert [audit_release(restored, name).passed for name in list_published_ids(restored)] == [
        True,
        True,
    ]
    assert restored.private.stat().st_mode & 0o077 == 0
    charged_paths = (
        restored.ledger_file,
        restored.route_prior.directory,
        restored.checkpoint.directory,
    )
    digests_before = hash_files(*charged_paths)
    run_pipeline(restored, until="checkpoint")
    assert hash_files(*charged_paths) == digests_before


@pytest.fixture
def lost_spend_id(workspace, published_workspace):
    """Roll the ledger back to the first release, and return the id of the spend that it lacks."""
    spend_id = Ledger(workspace).list_spends()[-1].id
    shutil.copyfile(published_workspace.ledger_file, workspace.ledger_file)
    return spend_id


def test_commands_reject_ledger_when_older_than_models(workspace, lost_spend_id):
    digests_before = hash_files(workspace.ledger_file)
    with pytest.raises(LedgerError):
        run_pipeline(workspace, only="route_prior")
    for command in ("budget", "prune"):
        result = invoke_cli(command, workspace.root)
        assert result.exit_code == 2
        assert str(workspace.ledger_file) in result.stderr
    assert f"terms of spend {lost_spend_id}" in format_findings(workspace, "failed")
    assert hash_files(workspace.ledger_file) == digests_before


def test_budget_rejects_outdated_ledger_when_models_were_deleted(workspace, lost_spend_id):
    shutil.rmtree(workspace.models)
    result = invoke_cli("budget", workspace.root)
    assert result.exit_code == 2
    assert lost_spend_id in result.stderr
