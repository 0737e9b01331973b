"""Kills, a full disk and concurrent runs leave no partial release and no unrecorded spend."""

import shutil
import signal

import pytest

from ghostfleet import api
from ghostfleet_resources.errors import LedgerError, StepError, StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.fault_injection import (
    kill_before_noise,
    kill_before_rename,
    kill_before_step,
    list_executed_steps,
    simulate_disk_full,
    start_run,
    wait_for_exit,
)
from tests.factories.verdicts import list_spend_steps
from tests.factories.workspaces import change_settings, run_pipeline

INPUT_ASSETS = ("road_network", "raw_gps", "projected_trips", "matched_trips")
OUTPUT_ASSETS = ("synthetic_sample", "release_candidate", "jitter_report", "validation_report")


def run_until_killed(workspace, asset, *fault):
    assert wait_for_exit(start_run(workspace, fault, only=asset)) == -signal.SIGKILL
    assert api.releases(workspace.root) == []


def kill_and_run_again(workspace, asset):
    store = getattr(workspace, asset)
    run_until_killed(workspace, asset, kill_before_rename, store.directory)
    assert list(store) == []
    run_pipeline(workspace, only=asset)
    assert not store.get_current().find_modified_files()


def run_with_full_disk(workspace, asset, directory):
    process = start_run(workspace, (simulate_disk_full, directory), only=asset)
    assert wait_for_exit(process) == StepError.exit_status
    assert not any(directory.glob("*"))


def assert_one_audited_release(workspace):
    assert len(api.releases(workspace.root)) == len(list_spend_steps(workspace)) == 1
    assert api.audit(workspace.root).passed


def test_run_publishes_once_after_kill_in_every_stage_and_full_disk(
    matched_workspace_copy, tmp_path
):
    workspace, backup_file = matched_workspace_copy, tmp_path / "backup.sqlite"
    change_settings(workspace, model={"private_steps": 60})
    for asset in INPUT_ASSETS:
        shutil.rmtree(getattr(workspace, asset).directory)
        kill_and_run_again(workspace, asset)

    run_with_full_disk(workspace, "route_prior", workspace.route_prior.directory)
    assert list_spend_steps(workspace) == []
    run_until_killed(workspace, "route_prior", kill_before_noise)
    ((spend, _),) = list_spend_steps(workspace)
    run_until_killed(workspace, "route_prior", kill_before_rename, workspace.route_prior.directory)
    noisy_counts = Ledger(workspace).get_noisy_counts(spend)
    run_pipeline(workspace, only="route_prior")
    assert noisy_counts == Ledger(workspace).get_noisy_counts(spend) is not None

    run_with_full_disk(workspace, "checkpoint", workspace.checkpoint.directory)
    shutil.copyfile(workspace.ledger_file, backup_file)
    run_until_killed(workspace, "checkpoint", kill_before_step, 30)
    assert list_spend_steps(workspace) == [(spend, 50)]
    latest_file = workspace.ledger_file.rename(tmp_path / "latest.sqlite")
    backup_file.rename(workspace.ledger_file)
    with pytest.raises(LedgerError, match=workspace.training.name):
        run_pipeline(workspace, only="checkpoint")
    latest_file.replace(workspace.ledger_file)
    (weights_file,) = workspace.training.glob("*.safetensors")
    intact_content = weights_file.read_bytes()
    weights_file.write_bytes(intact_content[:100])
    with pytest.raises(StorageError, match=weights_file.name):
        run_pipeline(workspace, only="checkpoint")
    weights_file.write_bytes(intact_content)
    # Phase I would now never finish, so the run must resume from the stored weights.
    change_settings(workspace, model={"warmup_steps": 10**9})
    kill_and_run_again(workspace, "checkpoint")
    assert list_executed_steps(workspace) == [*range(30), *range(50, 60)]

    for asset in OUTPUT_ASSETS:
        kill_and_run_again(workspace, asset)
    run_with_full_disk(workspace, "published_release", workspace.releases)
    run_until_killed(workspace, "published_release", kill_before_rename, workspace.releases)
    release = run_pipeline(workspace, only="published_release").release
    assert list(workspace.releases.iterdir()) == [release]
    assert_one_audited_release(workspace)


def test_concurrent_runs_spend_train_and_publish_once(matched_workspace_copy):
    processes = [start_run(matched_workspace_copy, if_new=True) for _ in range(2)]
    assert list(map(wait_for_exit, processes)) == [0, 0]
    assert list_executed_steps(matched_workspace_copy) == list(range(10))
    assert_one_audited_release(matched_workspace_copy)
