"""The nightly schedule, and scheduled runs that have little or nothing to do."""

import shutil
import time

import dagster as dg
import pytest

from ghostfleet import api
from ghostfleet.definitions import build_definitions
from ghostfleet.instance import open_instance
from ghostfleet_assets.core.tags import IF_NEW_TAG
from ghostfleet_assets.privacy.accounting import (
    calibrate_noise,
    count_remaining_spends,
    require_within_cap,
)
from ghostfleet_resources.errors import BudgetExceededError, InputError
from ghostfleet_resources.settings.template import create_workspace
from tests.factories.servers import has_sensor_cursor, list_listening_ports, serve_webhook
from tests.factories.spends import make_spend
from tests.factories.verdicts import list_spend_steps
from tests.factories.workspaces import (
    change_settings,
    invoke_cli,
    run_pipeline,
    start_cli_process,
    wait_until,
)

BASE_SETTINGS = {"gps": {"path": "gps", "timezone": "Europe/Lisbon"}, "roads": {"source": "map"}}


def load_schedule(workspace):
    return build_definitions(workspace).resolve_schedule_def("nightly")


def test_schedule_is_stopped_until_enabled_and_uses_the_fleet_time_zone(tmp_path):
    workspace = create_workspace(tmp_path, BASE_SETTINGS)
    assert load_schedule(workspace).default_status is dg.DefaultScheduleStatus.STOPPED
    change_settings(workspace, nightly={"enabled": True, "time": "04:05"})
    schedule = load_schedule(workspace)
    assert schedule.default_status is dg.DefaultScheduleStatus.RUNNING
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("5 4 * * *", "Europe/Lisbon")


def test_schedule_keeps_running_when_another_table_is_invalid(tmp_path):
    workspace = create_workspace(tmp_path, BASE_SETTINGS)
    change_settings(workspace, nightly={"enabled": True}, privacy={"epsilon": -1})
    assert load_schedule(workspace).default_status is dg.DefaultScheduleStatus.RUNNING


@pytest.mark.parametrize(
    ("tables", "setting_name"),
    [
        ({"nightly": {"time": "24:00"}}, "nightly.time"),
        ({"nightly": {"webhook": "hooks/fleet"}}, "nightly.webhook"),
        ({"nightly": {"webhook": "slak://a/b/c"}}, "nightly.webhook"),
        ({"nightly": {"enabled": True}, "privacy": {"unit": "vehicle"}}, "lifetime_epsilon"),
    ],
)
def test_settings_error_names_the_invalid_nightly_setting(tmp_path, tables, setting_name):
    with pytest.raises(InputError, match=setting_name):
        create_workspace(tmp_path, BASE_SETTINGS | tables)


def test_remaining_spend_count_is_what_the_cap_allows(tmp_path):
    tables = {"privacy": {"unit": "vehicle", "lifetime_epsilon": 2.5}}
    settings = create_workspace(tmp_path, BASE_SETTINGS | tables).load_settings()
    privacy, model = settings.privacy, settings.model
    mechanisms = calibrate_noise(privacy, model)
    spends = [make_spend(day, unit="vehicle", mechanisms=mechanisms) for day in range(20)]
    allowed_count = count_remaining_spends([], privacy, model)
    require_within_cap(spends[:allowed_count], privacy)
    with pytest.raises(BudgetExceededError):
        require_within_cap(spends[: allowed_count + 1], privacy)
    assert count_remaining_spends(spends[:1], privacy, model) == allowed_count - 1
    assert count_remaining_spends(spends[:allowed_count], privacy, model) == 0
    assert f"Spends left under that cap: {allowed_count}" in invoke_cli("budget", tmp_path).output


def test_run_if_new_is_skipped_when_too_few_days_are_new(published_workspace_copy):
    root, initial_charges = (
        published_workspace_copy.root,
        list_spend_steps(published_workspace_copy),
    )
    result = invoke_cli("run", root, "--if-new")
    assert result.exit_code == 0
    assert "Skipped" in result.output
    assert "nothing is due" in result.output

    change_settings(
        published_workspace_copy, privacy={"days_per_spend": 2}, model={"warmup_steps": 7}
    )
    api.add_demo_day(root)
    outcome = run_pipeline(published_workspace_copy, if_new=True)
    assert "privacy.days_per_spend" in outcome.skipped
    assert (outcome.checks, len(api.releases(root))) == ([], 1)
    assert api.budget(root).next_run.days_waiting == 1

    manual_run_output = invoke_cli("run", root, "--until", "checkpoint").output
    assert "privacy.days_per_spend" in manual_run_output
    assert "model.warmup_steps" in manual_run_output
    assert list_spend_steps(published_workspace_copy) == initial_charges


def test_run_if_new_is_skipped_when_the_first_spend_has_too_few_days(matched_workspace_copy):
    change_settings(matched_workspace_copy, privacy={"days_per_spend": 7})
    assert (
        "privacy.days_per_spend"
        in run_pipeline(matched_workspace_copy, only="route_prior", if_new=True).skipped
    )
    assert list_spend_steps(matched_workspace_copy) == []


def test_run_if_new_continues_when_the_model_is_unpublished(published_workspace_copy):
    shutil.rmtree(published_workspace_copy.releases)
    assert (
        "route_prior"
        in run_pipeline(published_workspace_copy, only="route_prior", if_new=True).assets
    )


def backdate_schedule_start(workspace, instance):
    """Record that the schedule started yesterday, so that the next daemon ticks without waiting."""

    def list_states():
        return [s for s in instance.all_instigator_state() if s.instigator_name == "nightly"]

    # A daemon creates the state, but a running one does not read it again.
    with api.serve_daemon(workspace.root):
        wait_until(lambda: list_states() and has_sensor_cursor(instance), timeout_s=200)
    (state,) = list_states()
    data = state.instigator_data._replace(
        start_timestamp=time.time() - 26 * 3600, last_iteration_timestamp=None
    )
    instance.update_instigator_state(state.with_data(data))


def test_daemon_runs_the_schedule_and_publishes_the_new_day(published_workspace_copy):
    new_day = api.add_demo_day(published_workspace_copy.root)
    change_settings(published_workspace_copy, nightly={"enabled": True})
    parent_checkpoint = published_workspace_copy.checkpoint.get_current()
    runs_filter = dg.RunsFilter(tags={"dagster/schedule_name": "nightly", IF_NEW_TAG: "true"})
    with open_instance(published_workspace_copy) as instance:
        backdate_schedule_start(published_workspace_copy, instance)
        with start_cli_process("daemon", published_workspace_copy.root) as process:
            wait_until(lambda: len(list_spend_steps(published_workspace_copy)) == 2, timeout_s=400)
            assert list_listening_ports(process) == []
            process.terminate()  # The run is in progress, and must finish.
            assert process.wait(600) == 0
        scheduled_run = instance.get_runs(runs_filter)[-1]
    assert scheduled_run.is_success
    assert len(api.releases(published_workspace_copy.root)) == 2
    assert (
        published_workspace_copy.checkpoint.get_current().record.inputs["checkpoint"]
        == parent_checkpoint.id
    )
    _, (new_spend, _) = list_spend_steps(published_workspace_copy)
    assert new_spend.run_id == scheduled_run.run_id
    report = api.budget(published_workspace_copy.root)
    assert report.spends[-1].last_day == new_day
    assert report.max_epsilon <= 1


def test_daemon_fails_the_night_and_alerts_when_it_restarts_with_invalid_settings(
    tiny_workspace, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_webhook() as webhook, open_instance(tiny_workspace) as instance:
        change_settings(tiny_workspace, nightly={"enabled": True, "webhook": webhook.url})
        backdate_schedule_start(tiny_workspace, instance)
        tiny_workspace.settings_file.write_text("= not TOML")
        with api.serve_daemon(tiny_workspace.root):
            wait_until(lambda: webhook.alerts, timeout_s=300)
        run = instance.get_run_by_id(webhook.alerts[0]["run_id"])
    assert webhook.alerts[0]["event"] == "failure"
    assert run.tags["dagster/schedule_name"] == "nightly"
