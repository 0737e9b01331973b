"""`ghostfleet run`: its output, exit statuses and run history."""

import dagster as dg
import pytest

from ghostfleet import api
from ghostfleet.instance import get_event_error, open_instance
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.synthetic_fleet import RideChains, SyntheticFleet
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY
from ghostfleet_assets.sampling.sampler import TripSampler
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.workspaces import change_settings, invoke_cli


def list_last_run_errors(workspace):
    with open_instance(workspace) as instance:
        run = instance.get_runs(limit=1)[0]
        assert run.status is dg.DagsterRunStatus.FAILURE
        return list(filter(None, map(get_event_error, instance.all_logs(run.run_id))))


def test_run_publishes_a_new_sample_without_spending_when_repeated(published_workspace_copy):
    initial_spends = Ledger(published_workspace_copy).list_spends()
    result = invoke_cli("run", published_workspace_copy.root)
    assert result.exit_code == 0, result.output
    _, latest_release = api.releases(published_workspace_copy.root)
    assert f"Published {latest_release}" in result.output
    assert "matched to roads" in result.output
    assert "pass     membership_veto" in result.output
    assert "DEBUG" not in result.output
    assert Ledger(published_workspace_copy).list_spends() == initial_spends


def test_run_until_stops_before_the_spend_and_is_recorded(matched_workspace_copy):
    result = invoke_cli("run", matched_workspace_copy.root, "--until", "projected_trips")
    assert result.exit_code == 0
    assert "raw_gps" in result.output
    assert "matched_trips" not in result.output
    assert "Nothing was published" in result.output
    assert Ledger(matched_workspace_copy).list_spends() == []
    with open_instance(matched_workspace_copy) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True, True]


def test_run_only_materializes_one_asset_with_its_checks(published_workspace_copy):
    outcome = api.run(published_workspace_copy.root, only="jitter_report", quiet=True)
    assert list(outcome.assets) == ["jitter_report"]
    assert [check.passed for check in outcome.checks] == [True] * 6
    assert outcome.release is None


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--only", "checkpoints"], "matched_trips"),
        (["--only", "raw_gps", "--until", "raw_gps"], "--until"),
        (["--only", "release_candidate"], "synthetic_sample"),
    ],
)
def test_run_rejects_an_invalid_selection(matched_workspace_copy, options, expected_text):
    result = invoke_cli("run", matched_workspace_copy.root, *options)
    assert result.exit_code == 2
    assert expected_text in result.stderr


@pytest.mark.parametrize("command", ["run", "ui", "doctor"])
def test_command_creates_no_file_when_the_directory_is_not_a_workspace(tmp_path, command):
    result = invoke_cli(command, tmp_path)
    assert result.exit_code == 2
    assert "ghostfleet init" in result.stderr
    assert not any(tmp_path.iterdir())


def test_run_history_stores_an_input_error_without_a_stack_trace(matched_workspace_copy):
    matched_workspace_copy.resolve_path(GPS_DIRECTORY).rename(matched_workspace_copy.root / "moved")
    result = invoke_cli("run", matched_workspace_copy.root)
    assert result.exit_code == 2
    errors = list_last_run_errors(matched_workspace_copy)
    assert {f"ghostfleet: {error.to_string()}\n" for error in errors} == {result.stderr}


def test_run_exits_with_3_and_stores_the_stack_trace_when_a_step_fails(
    published_workspace_copy, monkeypatch
):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(TripSampler, TripSampler.sample.__name__, raise_disk_full)
    result = invoke_cli("run", published_workspace_copy.root, "--only", "synthetic_sample")
    assert result.exit_code == 3
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.output
    assert "raise_disk_full" in list_last_run_errors(published_workspace_copy)[0].to_string()


def test_run_names_the_setting_and_the_report_when_the_release_is_too_small(
    published_workspace_copy,
):
    change_settings(published_workspace_copy, release={"trips": 400})
    result = invoke_cli("run", published_workspace_copy.root)
    assert result.exit_code == 1
    assert "REFUSED  radial_cdf" in result.stdout
    assert "release.trips" in result.stderr
    assert (
        f"Report: {published_workspace_copy.jitter_report.get_current().directory}" in result.stderr
    )
    assert len(api.releases(published_workspace_copy.root)) == 1
    assert not any(error.stack for error in list_last_run_errors(published_workspace_copy))


def test_run_is_vetoed_when_the_sampler_copies_real_trips(published_workspace_copy, monkeypatch):
    real_fleet = MatchedFleet.load(published_workspace_copy.matched_trips.get_current())
    rides = real_fleet.routed.take(~real_fleet.held_out)
    fleet = SyntheticFleet(rides, RideChains.from_vehicles(rides.trips.vehicle))
    monkeypatch.setattr(TripSampler, TripSampler.sample.__name__, lambda *_: fleet)
    result = invoke_cli("run", published_workspace_copy.root)
    assert result.exit_code == 1
    assert "REFUSED  membership_veto" in result.stdout
    assert "models/" in result.stderr
    assert len(api.releases(published_workspace_copy.root)) == 1


def test_run_is_rejected_when_the_spends_exceed_the_cap(published_workspace_copy):
    change_settings(published_workspace_copy, privacy={"epsilon": 0.5})
    result = invoke_cli("run", published_workspace_copy.root, "--until", "route_prior")
    assert result.exit_code == 1, result.output
    assert "privacy.lifetime_epsilon" in result.stderr
