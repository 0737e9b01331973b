"""How the stored model continues after edited settings, a new map or an interrupted run."""

import shutil
from dataclasses import replace

import pytest

from ghostfleet_assets.core.arrays import save_arrays
from ghostfleet_assets.core.network import NETWORK_FILE, RoadNetwork
from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE
from ghostfleet_assets.diffusion.training.private import PrivateTrainer
from ghostfleet_resources.errors import SettingsError, StepError
from ghostfleet_resources.storage.hashing import generate_id
from tests.factories.trained_workspace import add_second_day, get_spend_ids, open_trained_workspace
from tests.factories.verdicts import exclude_spend, list_spend_steps
from tests.factories.workspaces import change_settings, run_pipeline


@pytest.fixture
def workspace(version_1_directory):
    return open_trained_workspace(version_1_directory)


def interrupt_training(workspace):
    """Fail in the first block of the second spend, after its steps are reserved."""

    def raise_interruption(*_):
        raise RuntimeError("interrupted")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PrivateTrainer, "step", raise_interruption)
        with pytest.raises(StepError):
            run_pipeline(workspace, until="checkpoint")


def move_prior_to_new_network(workspace):
    """Store the current prior for a network with the same edges and other speed limits."""
    old_network, prior = (
        RoadNetwork.load(workspace.road_network.get_current()),
        workspace.route_prior.get_current(),
    )
    with workspace.road_network.write_artifact("new", inputs={}) as staged:
        new_network = replace(old_network, edge_speed_mps=old_network.edge_speed_mps + 0.1)
        save_arrays(new_network, staged.directory / NETWORK_FILE)
    with workspace.route_prior.write_artifact(
        prior_id := generate_id(), inputs={"road_network": "new"}
    ) as staged:
        for name in prior.record.files:
            shutil.copyfile(prior.directory / name, staged.directory / name)
        staged.details.update(prior.record.details)
    workspace.route_prior.set_current(prior_id)


def test_run_rejects_edited_size_until_weights_are_excluded(workspace):
    (spend_id,), spends_before = get_spend_ids(workspace), list_spend_steps(workspace)
    change_settings(workspace, model={"size": "large", "warmup_steps": 2})
    with pytest.raises(SettingsError, match=rf"model\.size.*{spend_id} --keep-counts"):
        run_pipeline(workspace, until="checkpoint")

    exclude_spend(workspace, spend_id, keep_counts=True)
    run_pipeline(workspace, only="checkpoint")
    large = workspace.checkpoint.get_current().record.details
    assert (large["model"]["size"], large["model"]["warmup_steps"]) == ("large", 2)

    # No DP-SGD step is left to lose, so the next edit needs no exclusion.
    change_settings(workspace, model={"size": "small"})
    run_pipeline(workspace, only="checkpoint")
    small = workspace.checkpoint.get_current().record.details
    assert small["model"]["size"] == "small"
    assert small["parameters"] < large["parameters"]
    assert list_spend_steps(workspace) == spends_before


def test_checkpoint_moves_to_new_network_without_spending(workspace):
    parent, spends_before = workspace.checkpoint.get_current(), list_spend_steps(workspace)
    change_settings(workspace, model={"warmup_steps": 999, "split_step": 300})
    move_prior_to_new_network(workspace)
    for asset in ("checkpoint", "synthetic_sample", "release_candidate"):
        run_pipeline(workspace, only=asset)
    result = run_pipeline(workspace, only="validation_report")

    record = workspace.checkpoint.get_current().record
    assert (record.inputs["checkpoint"], record.inputs["road_network"]) == (parent.id, "new")
    assert record.details["trained_spends"] == get_spend_ids(workspace)
    assert record.details["model"] == parent.record.details["model"] | {"size": "small"}
    assert next(check for check in result.checks if check.name == "membership_veto").passed
    assert list_spend_steps(workspace) == spends_before


def test_training_resumes_on_new_network_when_first_block_was_forfeited(workspace):
    parent = workspace.checkpoint.get_current()
    change_settings(workspace, model={"private_steps": 27})
    add_second_day(workspace)
    interrupt_training(workspace)
    assert list_spend_steps(workspace)[1][1] == 25

    move_prior_to_new_network(workspace)
    run_pipeline(workspace, only="checkpoint")
    record = workspace.checkpoint.get_current().record
    assert list_spend_steps(workspace)[1][1] == 27
    assert (record.inputs["checkpoint"], record.inputs["road_network"]) == (parent.id, "new")
    assert record.details["trained_spends"] == get_spend_ids(workspace)
    assert not workspace.training.exists()


def test_training_discards_unfinished_weights_of_excluded_spend(workspace):
    parent = workspace.checkpoint.get_current()
    change_settings(workspace, model={"private_steps": 27})
    add_second_day(workspace)
    interrupt_training(workspace)
    first_id, second_id = get_spend_ids(workspace)
    exclude_spend(workspace, second_id, keep_counts=True)

    run_pipeline(workspace, only="checkpoint")
    child = workspace.checkpoint.get_current()
    assert child.record.details["spends"] == [first_id, second_id]
    assert child.record.details["trained_spends"] == [first_id]
    assert child.record.files == parent.record.files
    run_pipeline(workspace, only="checkpoint")
    assert workspace.checkpoint.get_current() == child


def test_training_resumes_version_1_unfinished_weights(workspace):
    (spend_id,), finished = get_spend_ids(workspace), workspace.checkpoint.get_current()
    workspace.training.mkdir(exist_ok=True)
    (finished.directory / CHECKPOINT_FILE).move(workspace.training / f"{spend_id}-new.safetensors")
    shutil.rmtree(workspace.checkpoint.directory)

    run_pipeline(workspace, only="checkpoint")
    record = workspace.checkpoint.get_current().record
    assert (record.files, record.details["trained_spends"]) == (finished.record.files, [spend_id])
