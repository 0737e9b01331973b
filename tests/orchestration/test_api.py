"""The Python API, and the `demo`, `doctor`, `exclude` and `update-map` commands."""

import json
import shutil
from functools import partial

import pytest
from filelock import FileLock

from ghostfleet import api
from ghostfleet_assets.demo.city import TIMEZONE
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY, ROADS_FILE
from ghostfleet_resources.errors import InputError, InsufficientDataError, RefusedError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace
from tests.factories.workspaces import change_settings, invoke_cli


def invoke_doctor(workspace):
    """Return the exit status, and the most severe finding of each topic."""
    result = invoke_cli("doctor", workspace.root, "--json")
    findings = json.loads(result.stdout)
    assert all(finding.keys() == {"topic", "status", "message"} for finding in findings)
    findings.sort(key=lambda finding: ("ok", "warning", "problem").index(finding["status"]))
    return result.exit_code, {finding["topic"]: finding for finding in findings}


def test_demo_charges_only_the_added_day(published_workspace_copy):
    add_day_result = invoke_cli("demo", published_workspace_copy.root, "--add-day")
    assert add_day_result.exit_code == 0
    assert "2025-03-05" in add_day_result.output
    result = invoke_cli("demo", published_workspace_copy.root)
    assert result.exit_code == 0, result.output
    report = api.budget(published_workspace_copy.root)
    first_spend, second_spend = report.spends
    assert (str(first_spend.last_day), str(second_spend.last_day)) == ("2025-03-04", "2025-03-05")
    assert report.max_epsilon == first_spend.epsilon
    manifest = api.verify_release(api.releases(published_workspace_copy.root)[-1]).manifest
    assert manifest.privacy.epsilon <= 1
    assert str(manifest.feed.last_day) == "2025-03-05"


def test_demo_spends_nothing_when_the_fleet_is_too_small(tmp_path, small_default_demo):
    with pytest.raises(InsufficientDataError):
        api.demo(tmp_path, quiet=True)
    assert Ledger(Workspace(tmp_path)).list_spends() == []


def test_api_reads_user_files_into_trips(matched_workspace, tmp_path):
    api.init(
        tmp_path,
        gps=matched_workspace.resolve_path(GPS_DIRECTORY),
        roads=matched_workspace.resolve_path(ROADS_FILE),
        timezone=TIMEZONE,
        settings={"privacy.epsilon": 2, "privacy.unit": "vehicle_day"},
    )
    privacy = Workspace(tmp_path).load_settings().privacy
    assert (privacy.epsilon, privacy.unit) == (2, "vehicle_day")
    outcome = api.run(str(tmp_path), until="projected_trips", quiet=True)
    assert outcome.assets["projected_trips"]["trips"] == api.inspect(tmp_path)["trips"] > 5000
    assert api.releases(tmp_path) == []


def test_read_release_rejects_a_modified_release(published_workspace_copy):
    (release,) = api.releases(published_workspace_copy.root)
    fixes = api.read_release(release)
    sample = published_workspace_copy.synthetic_sample.get_current()
    assert fixes.trip_id.nunique() == sample.record.details["trips"]
    assert (fixes.geometry.x == fixes.lon).all()
    (release / "routes.parquet").write_bytes(b"")
    with pytest.raises(RefusedError, match=r"routes\.parquet"):
        api.read_release(release)


def test_doctor_finds_no_problem_and_spends_nothing_in_a_valid_workspace(matched_workspace_copy):
    exit_status, findings = invoke_doctor(matched_workspace_copy)
    assert exit_status == 0
    statuses = {findings[topic]["status"] for topic in ("device", "map", "budget", "dagster")}
    assert statuses == {"ok"}
    assert Ledger(matched_workspace_copy).list_spends() == []


def test_doctor_reports_each_independent_problem(published_workspace_copy, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    disk_usage = shutil.disk_usage(published_workspace_copy.root)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    change_settings(published_workspace_copy, compute={"device": "cuda"}, privacy={"epsilon": 0.5})
    published_workspace_copy.resolve_path(GPS_DIRECTORY).rename(
        published_workspace_copy.root / "moved"
    )
    (published_workspace_copy.dagster_home / "dagster.yaml").write_text(
        "run_retries: {enabled: true}"
    )
    exit_status, findings = invoke_doctor(published_workspace_copy)
    assert exit_status == 2
    statuses = {topic: finding["status"] for topic, finding in findings.items()}
    assert {statuses[topic] for topic in ("input", "device", "budget", "disk")} == {"problem"}
    assert statuses["dagster"] == "warning"
    assert "run_retries" in findings["dagster"]["message"]


@pytest.mark.parametrize(("path", "topic"), [(ROADS_FILE, "map"), (GPS_DIRECTORY, "input")])
def test_doctor_names_the_topic_of_a_missing_file(tiny_workspace, path, topic):
    tiny_workspace.resolve_path(path).rename(tiny_workspace.root / "moved")
    exit_status, findings = invoke_doctor(tiny_workspace)
    assert exit_status == 2
    statuses = {name: finding["status"] for name, finding in findings.items()}
    assert statuses == {topic: "problem", "dagster": "ok"}


def test_exclude_records_the_reason_and_refunds_nothing(published_workspace_copy):
    initial_report = api.budget(published_workspace_copy.root)
    (spend,) = initial_report.spends
    reason = "[red]wrong clock[/red]"
    options = ("--reason", reason, "--keep-counts")
    assert invoke_cli("exclude", published_workspace_copy.root, spend.id, *options).exit_code == 0
    report = api.budget(published_workspace_copy.root)
    assert (report.spends[0].excluded, report.max_epsilon) == (reason, initial_report.max_epsilon)
    assert reason in invoke_cli("budget", published_workspace_copy.root).stdout


def test_update_map_changes_nothing_when_the_map_is_the_same(published_workspace_copy):
    update = api.update_map(published_workspace_copy.root)
    assert not update.changed
    assert update.unchanged_edge_count == update.edge_count > 0
    assert invoke_cli("update-map", published_workspace_copy.root).exit_code == 0


@pytest.mark.parametrize(
    "operation",
    [api.update_map, partial(api.exclude, spend_id="any", reason="any"), api.prune_workspace],
)
def test_maintenance_is_rejected_when_a_run_holds_the_lock(tiny_workspace, operation):
    with FileLock(tiny_workspace.dagster_home / "workspace.lock"), pytest.raises(InputError):
        operation(tiny_workspace.root)
    assert not tiny_workspace.ledger_file.exists()
