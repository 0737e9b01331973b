"""Before a spend, the status finds whatever would stop training or publication."""

import re
import shutil

import pytest

from ghostfleet_resources.errors import RefusedError, StorageError, VetoError
from tests.factories.model_history import ModelHistory
from tests.factories.verdicts import exclude_spend

UNRESERVED_ID = "9999"


@pytest.fixture
def history(tmp_path):
    return ModelHistory(tmp_path / "workspace")


def add_chain(history, length):
    """Add spends, each followed by a checkpoint that continues the previous one."""
    spend_ids, checkpoints = [], [None]
    for _ in range(length):
        spend_ids = [*spend_ids, history.add_spend()]
        checkpoints.append(
            history.add_checkpoint(spend_ids, checkpoints[-1], trained_spends=spend_ids)
        )
    return spend_ids, checkpoints[1:]


@pytest.mark.parametrize("keep_counts", [False, True])
def test_status_continues_from_last_checkpoint_before_exclusion(history, keep_counts):
    spend_ids, checkpoints = add_chain(history, 3)
    exclude_spend(history.workspace, spend_ids[1], keep_counts=keep_counts)
    if not keep_counts:
        with pytest.raises(RefusedError, match=spend_ids[1]):
            history.read_status(*spend_ids).require_publishable()
        del spend_ids[1]

    status = history.read_status(*spend_ids)
    status.require_publishable()
    assert (status.latest, status.pending_spend_ids) == (checkpoints[0], spend_ids[1:])


def test_status_returns_to_trained_checkpoint_when_its_spends_are_included_again(history):
    spend_ids, checkpoints = add_chain(history, 2)
    untrained = history.add_checkpoint(spend_ids[1:], trained_spends=[])
    assert history.read_status(spend_ids[1]).latest == untrained
    assert history.read_status(*spend_ids).latest == checkpoints[1]


def test_status_needs_new_checkpoint_when_map_prior_or_spends_change(history):
    spend_ids, (checkpoint,) = add_chain(history, 1)
    status, prior_id = history.read_status(*spend_ids), checkpoint.record.inputs["route_prior"]
    assert not status.needs_new_checkpoint("map")
    assert not status.needs_new_checkpoint("map", prior_id)
    assert status.needs_new_checkpoint("new map")
    assert status.needs_new_checkpoint("map", "new prior")
    assert history.read_status(*spend_ids, UNRESERVED_ID).needs_new_checkpoint("map")
    shutil.rmtree(history.workspace.route_prior.directory)
    assert status.needs_new_checkpoint("map")


def test_status_names_lost_weights_until_they_are_excluded(history):
    spend_ids, checkpoints = add_chain(history, 2)
    shutil.rmtree(checkpoints[1].directory)
    with pytest.raises(StorageError, match=rf"spend {spend_ids[1]},.*exclude.*--keep-counts"):
        history.read_status(*spend_ids, UNRESERVED_ID).require_publishable()
    exclude_spend(history.workspace, spend_ids[1], keep_counts=True)
    history.read_status(*spend_ids, UNRESERVED_ID).require_publishable()


def test_status_accepts_reserved_spend_without_used_steps(history):
    status = history.read_status(history.add_spend(is_trained=False))
    status.require_publishable()
    assert status.latest is None


@pytest.mark.parametrize("asset", ["checkpoint", "route_prior"])
def test_status_names_truncated_file(history, asset):
    spend_ids, _ = add_chain(history, 1)
    (artifact,) = getattr(history.workspace, asset)
    (file := artifact.directory / "content").write_text("")
    with pytest.raises(StorageError, match=re.escape(str(file))):
        history.read_status(*spend_ids, UNRESERVED_ID).require_publishable()


def test_status_offers_exclusion_when_ancestor_is_missing(history):
    spend_ids, checkpoints = add_chain(history, 2)
    shutil.rmtree(checkpoints[0].directory)
    with pytest.raises(StorageError, match=f"{spend_ids[0]} --keep-counts"):
        history.read_status(*spend_ids).require_publishable()
    exclude_spend(history.workspace, spend_ids[0], keep_counts=True)
    history.read_status(*spend_ids).require_publishable()


def test_status_requires_new_rides_after_retirement(history):
    spend_ids, checkpoints = add_chain(history, 2)
    history.log_veto(checkpoints[1], raw_trace_copy=True)
    with pytest.raises(VetoError):
        history.read_status(*spend_ids).require_publishable()
    status = history.read_status(*spend_ids, UNRESERVED_ID)
    status.require_publishable()
    assert status.latest is None


def test_status_blocks_new_spend_while_veto_is_unconfirmed(history):
    spend_ids, (checkpoint,) = add_chain(history, 1)
    history.log_veto(checkpoint)
    history.read_status(*spend_ids).require_publishable()
    with pytest.raises(VetoError, match="--only validation_report"):
        history.read_status(*spend_ids, UNRESERVED_ID).require_publishable()
    history.log_confirmation(checkpoint, passed=True)
    history.read_status(*spend_ids, UNRESERVED_ID).require_publishable()
