"""`ghostfleet budget`, and its dry run."""

import json
from datetime import timedelta

import pytest

from ghostfleet import api
from ghostfleet_assets.budget import forecast
from ghostfleet_assets.demo.workspace import add_day
from ghostfleet_assets.release.manifest import verify_release
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import ChargedPartition
from ghostfleet_resources.settings.template import create_workspace
from ghostfleet_resources.storage.hashing import generate_id
from tests.audit.helpers import hash_files
from tests.factories.spends import replace_config
from tests.factories.workspaces import change_settings, invoke_cli


def read_report(workspace, *options):
    result = invoke_cli("budget", workspace.root, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def get_days(date_range):
    return date_range["first_day"], date_range["last_day"]


def test_budget_composes_spends_on_different_rides_in_parallel(two_release_workspace):
    root = two_release_workspace.root
    report, manifest = read_report(two_release_workspace), verify_release(api.releases(root)[-1])
    assert report["max_epsilon"] == manifest.privacy.epsilon == report["spends"][0]["epsilon"]
    assert report["left"] == pytest.approx(1 - report["max_epsilon"])
    assert report["mu"] ** 2 == pytest.approx(report["mu1"] ** 2 + report["mu2"] ** 2)
    assert list(map(get_days, report["spans"])) == [("2025-03-03", "2025-03-05")]
    assert [spend["last_day"] for spend in report["spends"]] == ["2025-03-04", "2025-03-05"]
    assert [spend["steps_used"] for spend in report["spends"]] == [10, 10]
    assert report["next_run"]["charge"] is None
    assert "would charge nothing" in invoke_cli("budget", root).stdout


def test_budget_reports_worst_day_when_its_rides_are_in_two_spends(workspace):
    ledger = Ledger(workspace)
    first = ledger.list_spends()[0]
    day, name = max(ledger.list_charged_partitions()[first.id].items())
    fields = {
        "id": generate_id(),
        "start": first.start + timedelta(days=1),
        "overlaps": (first.id,),
    }
    partition = ChargedPartition(day, name, ledger.get_fingerprints(first.id, day))
    ledger.reserve_spend(first.model_copy(update=fields), [partition], approve=lambda _: None)

    report = read_report(workspace)
    before, overlap, after = report["spans"]
    assert get_days(overlap) == ("2025-03-04", "2025-03-04")
    assert report["max_epsilon"] == overlap["epsilon"] > 1 > before["epsilon"] == after["epsilon"]
    assert report["left"] == overlap["left"] == 0
    assert report["spends"][-1]["steps_used"] == 0
    assert "privacy.lifetime_epsilon" in report["next_run"]["obstacle"]


def test_budget_composes_all_spends_for_vehicle_unit(two_release_workspace, matched_workspace_copy):
    for spend in Ledger(two_release_workspace).list_spends():
        Ledger(matched_workspace_copy).reserve_spend(
            replace_config(spend, unit="vehicle"), approve=lambda _: None
        )
    report = read_report(matched_workspace_copy)
    [date_range] = report["spans"]
    assert date_range["epsilon"] == report["max_epsilon"] > report["spends"][0]["epsilon"]


def test_budget_predicts_charge_of_next_run(matched_workspace, published_workspace):
    before, after = read_report(matched_workspace), read_report(published_workspace)
    predicted, [actual] = before["next_run"]["charge"], after["spends"]
    assert (before["max_epsilon"], before["left"], before["spans"]) == (0, 1, [])
    assert predicted | {"id": actual["id"], "steps_used": 10} == actual
    assert before["next_run"]["max_epsilon"] == after["max_epsilon"]


def test_budget_names_dry_run_when_input_has_not_been_read(tmp_path):
    values = {"gps": {"path": "gps.csv", "timezone": "UTC"}, "roads": {"source": "map.osm"}}
    assert "--dry-run" in invoke_cli("budget", create_workspace(tmp_path, values).root).stdout


def test_dry_run_reads_new_days_and_reports_that_they_wait(published_workspace_copy):
    change_settings(published_workspace_copy, privacy={"days_per_spend": 2})
    add_day(published_workspace_copy)
    assert read_report(published_workspace_copy)["next_run"]["days_waiting"] == 0
    assert read_report(published_workspace_copy, "--dry-run")["next_run"]["days_waiting"] == 1


def test_dry_run_fails_when_run_would_exceed_cap(published_workspace_copy):
    change_settings(published_workspace_copy, privacy={"epsilon": 0.9, "lifetime_epsilon": 1})
    result = invoke_cli("budget", published_workspace_copy.root, "--dry-run")
    assert result.exit_code == 1
    assert "privacy.lifetime_epsilon" in result.stderr


def test_dry_run_adds_noise_to_simulated_trips_only(matched_workspace_copy, monkeypatch):
    calls, count_with_noise = [], forecast.count_with_noise

    def record_call(training_set, features, spend, **options):
        calls.append((len(training_set.routed), spend.mechanisms.counts_mu))
        return count_with_noise(training_set, features, spend, **options)

    monkeypatch.setattr(forecast, "count_with_noise", record_call)
    monkeypatch.setattr(forecast, "_MAX_TRIPS", 2_000)
    ledger_hashes = hash_files(matched_workspace_copy.ledger_file)
    next_run = api.budget(matched_workspace_copy.root, dry_run=True).next_run
    assert hash_files(matched_workspace_copy.ledger_file) == ledger_hashes
    assert not any(matched_workspace_copy.models.glob("*"))
    [(simulated_count, mu)], result = calls, next_run.forecast
    assert simulated_count == result.simulated_trips < 0.7 * result.training_trips
    assert simulated_count * mu == pytest.approx(result.training_trips * next_run.charge.mu1)
    assert 0 < result.floor.jsd_density < result.synthetic.jsd_density < 0.69
