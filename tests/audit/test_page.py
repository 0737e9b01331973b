"""The audit page, of the version 1 fixture's release."""

import shutil

import pytest

from ghostfleet import api
from ghostfleet_assets.audit.page import render_audit_page
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS, UTILITY_CHECKS
from ghostfleet_assets.release.lineage import get_lineage_file
from ghostfleet_assets.release.listing import list_published_directories
from ghostfleet_resources.workspace import Workspace
from tests.audit.helpers import corrupt_file, hash_files
from tests.factories.workspaces import invoke_cli


@pytest.fixture
def workspace(version_1_directory):
    return Workspace(version_1_directory / "workspace")


def test_audit_html_is_owner_only_and_has_verdicts_spends_and_inputs(workspace, tmp_path):
    (file := tmp_path / "audit.html").touch(mode=0o644)
    assert invoke_cli("audit", workspace.root, "--html", file).exit_code == 0
    assert file.stat().st_mode & 0o777 == 0o600
    report, page = api.audit(workspace.root), file.read_text()
    assert {check.name for check in report.checks} == {*ALWAYS_BLOCKING_CHECKS, *UTILITY_CHECKS}
    assert report.model_spends == [spend.id for spend in report.spends]
    for text in (
        *(check.name for check in report.checks),
        *report.model_spends,
        *(source.sha256 for source in (*report.input_files, *report.road_files)),
        report.manifest_sha256,
        "<td>2025-03-03</td><td>2025-03-03</td>",
        "the guarantee is weak",
        "exact dates",
        "unsigned",
        "Sign-off",
    ):
        assert text in page


def test_audit_page_states_bounds_of_the_release_unit(workspace):
    report = api.audit(workspace.root)
    report.manifest.privacy.epsilon = 1
    for unit, expected_rows in {
        "trip": ["One ride</td><td>1</td>\n<td>at most 74%", "20 rides</td><td>20</td>\n<td><b>no"],
        "vehicle_day": ["5 such days</td><td>5</td>", "ride</td><td>2</td>\n<td>at most 89%"],
        "vehicle": ["only driver</td><td>1</td>", "shared vehicle</td><td>2</td>"],
    }.items():
        report.manifest.privacy.unit = unit
        page = render_audit_page(report)
        assert [row for row in expected_rows if row not in page] == []


def test_audit_page_escapes_withdrawal_reason_and_publisher(workspace):
    api.withdraw_release(workspace.root, api.releases(workspace.root)[0], "<script>reason")
    report = api.audit(workspace.root)
    report.manifest.publisher.name = "<script>name"
    page = render_audit_page(report)
    assert "<script" not in page
    assert "&lt;script&gt;name" in page
    assert "Withdrawn: do not share" in page


def test_audit_html_reports_failure_and_offers_no_sign_off(workspace, tmp_path):
    (release_directory,), file = list_published_directories(workspace), tmp_path / "audit.html"
    for damaged_file in (
        release_directory / "routes.parquet",
        get_lineage_file(workspace, release_directory.name),
        workspace.checkpoint.get_current().directory / "record.json",
    ):
        with corrupt_file(damaged_file):
            assert invoke_cli("audit", workspace.root, "--html", file).exit_code == 1
        page = file.read_text()
        assert "do not sign" in page
        assert damaged_file.name in page
        assert "Sign-off" not in page


def test_audit_html_rejects_release_directory_and_other_file_types(workspace, tmp_path):
    (release_directory,) = list_published_directories(workspace)
    release_copy = shutil.copytree(release_directory, tmp_path / "to_send")
    (tmp_path / "link").symlink_to(workspace.releases)
    digests_before = hash_files(tmp_path)
    for file in (
        release_directory / "audit.html",
        release_copy / "notes" / "audit.html",
        tmp_path / "link" / "audit.html",
        workspace.ledger_file,
    ):
        assert invoke_cli("audit", workspace.root, "--html", file).exit_code == 2
    assert hash_files(tmp_path) == digests_before
