"""Input files change after a release. Only an unexplained change fails its audit."""

import pytest

from ghostfleet_assets.audit.release_audit import audit_release
from ghostfleet_assets.audit.sources import compare_source_file
from ghostfleet_resources.storage.hashing import hash_file
from tests.audit.helpers import corrupt_file, format_findings, list_findings
from tests.factories.workspaces import run_pipeline


@pytest.fixture
def gps_file(workspace):
    return max(workspace.resolve_path("input/gps").iterdir())


def get_changed_states(workspace):
    """Return file name -> state for the files that are not unchanged, if the audit passes."""
    report = audit_release(workspace)
    assert report.passed
    files = (file for file in report.road_files + report.input_files if file.state != "unchanged")
    return {file.path.rpartition("/")[2]: file.state for file in files}


def list_noted_topics(workspace):
    return [finding.topic for finding in list_findings(workspace, "note")]


def test_audit_notes_files_that_were_moved_away(workspace, gps_file):
    gps_file.unlink()
    workspace.resolve_path("input/roads.graphml").unlink()
    expected_states = {"roads.graphml": "moved away", gps_file.name: "moved away"}
    assert get_changed_states(workspace) == expected_states
    assert list_noted_topics(workspace) == ["road file", "input files"]


def test_audit_notes_file_that_was_appended_to(workspace, gps_file):
    with gps_file.open("a") as stream:
        stream.write("cab-001,2025-03-06 09:00:00Z,-27.0,42.0,0\ncab-0")
    assert get_changed_states(workspace) == {gps_file.name: "appended to"}
    assert list_noted_topics(workspace) == ["input files"]


def test_audit_names_input_file_with_a_changed_byte(workspace, gps_file):
    for file in (gps_file, workspace.resolve_path("input/roads.graphml")):
        with corrupt_file(file):
            assert str(file) in format_findings(workspace, "failed")


def test_audit_notes_replaced_file_when_a_later_run_has_read_it(workspace, gps_file):
    header, _, *rows = gps_file.read_text().splitlines(keepends=True)
    gps_file.write_text("".join([header, *rows]))
    assert not audit_release(workspace).passed
    run_pipeline(workspace, only="raw_gps")
    assert get_changed_states(workspace) == {gps_file.name: "replaced"}
    assert list_noted_topics(workspace) == ["input files"]


@pytest.mark.parametrize(
    ("old_content", "new_content", "expected_state"),
    [
        (b"a\nb\n", b"a\nb\nc\n", "appended to"),
        (b"a\r\nb", b"a\r\nb\r\nc", "appended to"),
        (b"a\nb\n", b"a\nx\nc\n", "changed"),
        (b"a\nb\n", b"a\n", "changed"),
        (b"a\n1", b"a\n12\n", "changed"),
    ],
)
def test_compare_source_file_detects_append_only_when_old_rows_are_intact(
    tmp_path, old_content, new_content, expected_state
):
    file = tmp_path / "feed.csv"
    file.write_bytes(old_content)
    digest = hash_file(file)
    file.write_bytes(new_content)
    (source_file,) = compare_source_file(file, {digest}, set())
    assert source_file.state == expected_state
