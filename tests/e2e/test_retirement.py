"""Vetoes, exclusions and lost weights, in a workspace with one spend and one release."""

import shutil

import pytest

from ghostfleet import api
from ghostfleet_resources.errors import RefusedError, StorageError, VetoError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import CONFIRMATION_ASSET, VerdictLog
from tests.factories.trained_workspace import add_second_day, get_spend_ids, open_trained_workspace
from tests.factories.verdicts import exclude_spend, list_spend_steps, log_route_retirement, log_veto
from tests.factories.workspaces import invoke_cli, run_pipeline


@pytest.fixture
def workspace(version_1_directory):
    return open_trained_workspace(version_1_directory)


@pytest.mark.parametrize("asset", ["route_prior", "checkpoint"])
def test_run_does_not_reuse_retired_checkpoint(workspace, asset):
    log_veto(workspace)
    with pytest.raises(VetoError):
        run_pipeline(workspace, only=asset)


@pytest.mark.parametrize("log_veto", [log_veto, log_route_retirement])
def test_retirement_survives_deletion_of_models(workspace, log_veto):
    releases, spends = api.releases(workspace.root), list_spend_steps(workspace)
    log_veto(workspace)
    shutil.rmtree(workspace.models)
    with pytest.raises(VetoError):
        run_pipeline(workspace)
    assert (api.releases(workspace.root), list_spend_steps(workspace)) == (releases, spends)


def test_new_rides_wait_for_confirmation_and_then_train_new_model(workspace):
    spends_before = list_spend_steps(workspace)
    add_second_day(workspace)
    log_veto(workspace, retire=False)
    with pytest.raises(VetoError, match="validation_report"):
        run_pipeline(workspace, until="route_prior")
    assert list_spend_steps(workspace) == spends_before

    log_veto(workspace)
    run_pipeline(workspace, until="checkpoint")
    first, (second_spend, step_count) = list_spend_steps(workspace)
    assert ([first], step_count) == (spends_before, second_spend.mechanisms.steps)
    assert second_spend.start == first[0].end
    record = workspace.checkpoint.get_current().record
    assert "checkpoint" not in record.inputs
    assert record.details["spends"] == get_spend_ids(workspace)
    assert record.details["trained_spends"] == [second_spend.id]


@pytest.mark.parametrize("discard", ["route_veto", "exclusion"])
def test_next_model_omits_discarded_counts(workspace, discard):
    if discard == "route_veto":
        log_route_retirement(workspace)
    else:
        exclude_spend(workspace, get_spend_ids(workspace)[0])
    add_second_day(workspace)
    run_pipeline(workspace, until="checkpoint")
    for store in (workspace.route_prior, workspace.checkpoint):
        assert store.get_current().record.details["spends"] == get_spend_ids(workspace)[1:]
    assert "checkpoint" not in workspace.checkpoint.get_current().record.inputs


def test_pending_confirmation_survives_deletion_of_models(workspace):
    (spend_id,) = get_spend_ids(workspace)
    log_veto(workspace, retire=False)
    shutil.rmtree(workspace.models)
    with pytest.raises(VetoError, match="--keep-counts"):
        run_pipeline(workspace)

    exclude_spend(workspace, spend_id, keep_counts=True)
    run_pipeline(workspace, until="validation_report")
    records = VerdictLog(Ledger(workspace)).read_history().records
    (confirmation,) = (record for record in records if record.shelf == CONFIRMATION_ASSET)
    assert confirmation.spends == (spend_id,)
    assert confirmation.checkpoint.id == workspace.checkpoint.get_current().id


def test_run_rejects_lost_weights_until_they_are_excluded(workspace):
    spends_before = list_spend_steps(workspace)
    shutil.rmtree(workspace.models)
    with pytest.raises(StorageError, match=r"exclude.*--keep-counts"):
        run_pipeline(workspace)

    exclude_spend(workspace, get_spend_ids(workspace)[0], keep_counts=True)
    result = invoke_cli("run", workspace.root, "--until", "checkpoint")
    assert (result.exit_code, "no DP-SGD step" in result.output) == (0, True)
    assert workspace.checkpoint.get_current().record.details["trained_spends"] == []
    assert list_spend_steps(workspace) == spends_before


@pytest.mark.parametrize("asset", ["validation_report", "published_release"])
@pytest.mark.parametrize("keep_counts", [False, True])
def test_gates_and_publishing_reject_excluded_checkpoint(workspace, asset, keep_counts):
    (spend_id,) = get_spend_ids(workspace)
    exclude_spend(workspace, spend_id, keep_counts=keep_counts)
    with pytest.raises(RefusedError, match=spend_id):
        run_pipeline(workspace, only=asset)
