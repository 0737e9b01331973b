"""The alert sensor, against a webhook server on the loopback interface."""

import json
import time

import dagster as dg
import pytest

from ghostfleet.constants import RELEASE_JOB
from ghostfleet.definitions import build_definitions
from ghostfleet.instance import open_instance
from ghostfleet.pipeline import alerts
from ghostfleet.pipeline.alerts import build_alert_sensor
from ghostfleet_assets.core.tags import HELD_BACK_TAG
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY
from ghostfleet_resources.errors import GhostfleetError
from tests.factories.servers import serve_webhook
from tests.factories.verdicts import log_veto
from tests.factories.workspaces import change_settings, run_pipeline


@pytest.fixture
def workspace(tiny_workspace):
    return tiny_workspace


@pytest.fixture
def webhook(workspace, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_webhook() as server:
        change_settings(workspace, nightly={"webhook": server.url})
        yield server


@pytest.fixture
def evaluate_sensor(workspace):
    """Return a function that evaluates one tick as the daemon does, and returns its message."""
    sensor, cursors = build_alert_sensor(workspace), [None]
    with open_instance(workspace) as instance:

        def evaluate_tick():
            with dg.build_sensor_context(instance, cursor=cursors[-1]) as context:
                tick = sensor.evaluate_tick(context)
            cursors.append(tick.cursor)
            return tick.skip_message

        yield evaluate_tick


def run_and_fail(workspace, asset):
    with pytest.raises(GhostfleetError):
        run_pipeline(workspace, only=asset)


def run_with_missing_input(workspace):
    change_settings(workspace, gps={"path": f"{GPS_DIRECTORY}/cab-007.csv"})
    run_and_fail(workspace, "raw_gps")


def list_events(webhook):
    return [alert["event"] for alert in webhook.alerts]


def test_sensor_posts_each_new_failure_once_and_quotes_nothing(workspace, webhook, evaluate_sensor):
    run_pipeline(workspace, only="raw_gps")
    run_with_missing_input(workspace)
    evaluate_sensor()
    run_pipeline(workspace, only="road_network")
    run_with_missing_input(workspace)
    assert [evaluate_sensor(), evaluate_sensor()] == ["Alerts sent: 1.", "Alerts sent: 0."]
    (alert,) = webhook.alerts
    assert alert == {
        "format_version": 1,
        "event": "failure",
        "workspace": "tiny",
        "run_id": alert["run_id"],
        "text": f"ghostfleet, tiny: A run failed. See run {alert['run_id']}.",
    }


def test_sensor_posts_held_back_when_a_successful_run_has_the_tag(
    workspace, webhook, evaluate_sensor
):
    evaluate_sensor()
    run_pipeline(workspace, only="raw_gps")
    job = build_definitions(workspace).resolve_job_def(RELEASE_JOB)
    with open_instance(workspace) as instance:
        result = job.execute_in_process(
            instance=instance,
            asset_selection=[dg.AssetKey("raw_gps")],
            tags={HELD_BACK_TAG: "private detail"},
        )
    run_with_missing_input(workspace)
    evaluate_sensor()
    evaluate_sensor()
    assert list_events(webhook) == ["held_back", "failure"]
    assert webhook.alerts[0]["run_id"] == result.run_id
    assert "private detail" not in json.dumps(webhook.alerts)


def test_sensor_retries_a_failed_alert_without_delaying_later_ones(
    workspace, webhook, evaluate_sensor, monkeypatch
):
    evaluate_sensor()
    run_with_missing_input(workspace)
    webhook.statuses["/secret"] = 503
    for _ in range(3):
        message = evaluate_sensor()
        assert "HTTP 503" in message
        assert "secret" not in message
    webhook.statuses.clear()
    run_with_missing_input(workspace)
    assert evaluate_sensor() == "Alerts sent: 1. Alerts to retry: 1."
    monkeypatch.setattr(alerts, "time", lambda: time.time() + 3600)
    assert [evaluate_sensor(), evaluate_sensor()] == ["Alerts sent: 1.", "Alerts sent: 0."]
    first_alert, *_, later_alert, retried_alert = webhook.alerts
    assert first_alert == retried_alert != later_alert


def test_sensor_drops_a_rejected_alert_and_sends_the_next(workspace, webhook, evaluate_sensor):
    evaluate_sensor()
    run_with_missing_input(workspace)
    webhook.statuses["/secret"] = 400
    assert "dropped" in evaluate_sensor()
    webhook.statuses.clear()
    run_with_missing_input(workspace)
    assert [evaluate_sensor(), evaluate_sensor()] == ["Alerts sent: 1.", "Alerts sent: 0."]
    rejected_alert, delivered_alert = webhook.alerts
    assert rejected_alert != delivered_alert
    with open_instance(workspace) as instance:
        assert "HTTP 400" in instance.all_logs(rejected_alert["run_id"])[-1].message


@pytest.mark.parametrize("typo", ["[privacy]\nepsilon = -1", "[nightly]\ntime = 3", "= not TOML"])
def test_sensor_uses_the_last_valid_webhook_when_the_settings_are_invalid(
    workspace, webhook, evaluate_sensor, typo
):
    evaluate_sensor()
    run_with_missing_input(workspace)
    workspace.settings_file.write_text(typo)
    evaluate_sensor()
    assert list_events(webhook) == ["failure"]


def test_sensor_continues_from_a_version_1_cursor(workspace, webhook):
    run_with_missing_input(workspace)
    with (
        open_instance(workspace) as instance,
        dg.build_sensor_context(instance, cursor="0") as context,
    ):
        build_alert_sensor(workspace).evaluate_tick(context)
    assert list_events(webhook) == ["failure"]


def test_sensor_posts_a_failure_when_its_event_log_is_corrupt(workspace, webhook, evaluate_sensor):
    evaluate_sensor()
    run_with_missing_input(workspace)
    (event_log_file,) = (workspace.dagster_home / "history" / "runs").glob("*-*.db")
    event_log_file.write_bytes(b"x" * 4096)
    evaluate_sensor()
    assert list_events(webhook) == ["failure"]


def test_sensor_posts_nothing_when_no_webhook_is_set(workspace, evaluate_sensor):
    evaluate_sensor()
    run_with_missing_input(workspace)
    assert evaluate_sensor() == "Alerts sent: 0. nightly.webhook is not set."


class TestPublishedWorkspace:
    @pytest.fixture
    def workspace(self, published_workspace_copy):
        return published_workspace_copy

    def test_sensor_distinguishes_a_veto_from_a_spent_budget(
        self, workspace, webhook, evaluate_sensor
    ):
        evaluate_sensor()
        change_settings(workspace, privacy={"epsilon": 0.5})
        run_and_fail(workspace, "route_prior")
        change_settings(workspace, privacy={"epsilon": 1.0})
        log_veto(workspace)
        run_and_fail(workspace, "validation_report")
        run_and_fail(workspace, "route_prior")
        evaluate_sensor()
        assert list_events(webhook) == ["budget_spent", "veto", "veto"]
