"""Concurrent and killed runs in one workspace."""

import signal
import subprocess

import dagster as dg
import pytest
from filelock import FileLock

from ghostfleet import api
from ghostfleet.instance import open_instance
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.workspaces import change_settings, start_cli_process, wait_until


def wait_for_output(process, text):
    assert any(text in line for line in process.stdout), f"the command never printed {text!r}"


def test_run_waits_when_another_run_holds_the_lock(matched_workspace_copy):
    initial_id = matched_workspace_copy.matched_trips.get_current().id
    change_settings(matched_workspace_copy, trips={"min_length_m": 900})
    other_run_lock = FileLock(matched_workspace_copy.dagster_home / "workspace.lock")
    other_run_lock.acquire()
    with start_cli_process(
        "run", matched_workspace_copy.root, "--until", "matched_trips"
    ) as process:
        wait_for_output(process, "Another run is using this workspace")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        assert matched_workspace_copy.matched_trips.get_current().id == initial_id
        other_run_lock.release()
        assert process.wait(120) == 0
    assert matched_workspace_copy.matched_trips.get_current().id != initial_id


@pytest.mark.parametrize(
    ("signal_number", "exit_status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)]
)
def test_run_proceeds_when_the_previous_run_was_stopped_in_training(
    matched_workspace_copy, signal_number, exit_status
):
    change_settings(matched_workspace_copy, model={"warmup_steps": 1_000_000})
    with (
        open_instance(matched_workspace_copy) as instance,
        start_cli_process("run", matched_workspace_copy.root) as process,
    ):
        wait_for_output(process, "route_prior")
        wait_until(lambda: instance.event_log_storage.get_concurrency_info("gpu").active_slot_count)
        process.send_signal(signal_number)
        assert process.wait(60) == exit_status
        change_settings(matched_workspace_copy, model={"warmup_steps": 1})
        assert (
            "checkpoint"
            in api.run(matched_workspace_copy.root, only="checkpoint", quiet=True).assets
        )
        statuses = [run.status for run in instance.get_runs(limit=2)]
    assert statuses == [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
    assert len(Ledger(matched_workspace_copy).list_spends()) == 1
