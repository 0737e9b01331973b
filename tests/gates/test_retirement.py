"""Vetoes and exclusions discard spends, whatever happens to the files in `models/`."""

import shutil

import pytest

from ghostfleet_assets.gates.retirement import list_discarded_spend_ids
from ghostfleet_resources.ledger.verdict_log import VerdictLog, VerdictRecord
from tests.factories.model_history import ModelHistory
from tests.factories.verdicts import exclude_spend


@pytest.fixture
def history(tmp_path):
    return ModelHistory(tmp_path / "workspace")


def list_discarded(history):
    return list_discarded_spend_ids(history.workspace, history.ledger)


def test_raw_trace_copy_retires_every_checkpoint_trained_on_its_spends(history):
    first_id = history.add_spend()
    parent = history.add_checkpoint([first_id])
    second_id = history.add_spend()
    vetoed = history.add_checkpoint([first_id, second_id], parent)
    history.log_veto(vetoed, raw_trace_copy=True)
    spend_ids = [first_id, second_id, history.add_spend()]
    child = history.add_checkpoint(spend_ids, vetoed)
    retrained = history.add_checkpoint(spend_ids, trained_spends=spend_ids[2:])

    policy = history.read_policy()
    assert all(map(policy.is_retired, (parent, vetoed, child)))
    assert not policy.is_retired(retrained)
    assert list_discarded(history) == set()


@pytest.mark.parametrize("cause", ["confirmation", "second_veto", "veto_on_rebuilt_checkpoint"])
def test_route_retirement_discards_counts(history, cause):
    spend_id = history.add_spend()
    checkpoint = history.add_checkpoint([spend_id])
    history.log_veto(checkpoint)
    history.log_confirmation(checkpoint, passed=cause != "confirmation")
    if cause != "confirmation":
        assert list_discarded(history) == set()
        assert not history.read_policy().is_retired(checkpoint)
        history.log_veto(
            checkpoint if cause == "second_veto" else history.add_checkpoint([spend_id])
        )
    shutil.rmtree(history.workspace.models)

    new_id = history.add_spend()
    assert list_discarded(history) == {spend_id}
    assert history.read_policy().is_retired(
        history.add_checkpoint([spend_id, new_id], trained_spends=[new_id])
    )


def test_exclusion_discards_counts_unless_they_are_kept(history):
    kept_id, excluded_id = history.add_spend(), history.add_spend()
    exclude_spend(history.workspace, kept_id, keep_counts=True)
    exclude_spend(history.workspace, excluded_id)
    assert list_discarded(history) == {excluded_id}


def test_version_1_veto_applies_to_older_spends_when_checkpoint_is_deleted(history):
    unrelated_id, spend_id = history.add_spend(), history.add_spend()
    history.log_veto(history.add_checkpoint([spend_id]), raw_trace_copy=True, version=1)
    history.add_spend()
    assert history.read_policy().retired.weight_ids == {spend_id}
    shutil.rmtree(history.workspace.models)
    assert history.read_policy().retired.weight_ids == {unrelated_id, spend_id}


def test_version_1_checkpoint_is_usable_when_trained_after_retirement(history):
    retired_id = history.add_spend()
    history.log_veto(history.add_checkpoint([retired_id]), raw_trace_copy=True, version=1)
    new_id = history.add_spend()
    checkpoint, policy = history.add_checkpoint([retired_id, new_id]), history.read_policy()
    assert policy.is_usable(checkpoint)
    assert policy.get_provenance(checkpoint).trained_spends == [new_id]


def test_version_1_record_serializes_without_spends(history):
    history.log_veto(history.add_checkpoint([history.add_spend()]), version=1)
    (record,) = VerdictLog(history.ledger).read_history().records
    assert "spends" not in record.model_dump()
    assert VerdictRecord.model_validate_json(record.model_dump_json()) == record
