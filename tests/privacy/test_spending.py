"""When a run charges the budget, and when it does not."""

import shutil

import pytest

from ghostfleet_assets.core.artifact_details import PriorDetails
from ghostfleet_assets.privacy import counts
from ghostfleet_assets.privacy.spend_planning import plan_spend, reserve_spend
from ghostfleet_resources.errors import InsufficientDataError, LedgerError, RefusedError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.workspaces import change_settings, run_pipeline


def get_noisy_trip_count(workspace):
    return PriorDetails.from_artifact(workspace.route_prior.get_current()).noisy_trips


def test_second_run_reuses_models_without_spending(published_workspace_copy):
    before = (
        Ledger(published_workspace_copy).list_spends(),
        published_workspace_copy.checkpoint.get_current().id,
    )
    run_pipeline(published_workspace_copy, until="checkpoint")
    assert (
        Ledger(published_workspace_copy).list_spends(),
        published_workspace_copy.checkpoint.get_current().id,
    ) == before


def test_run_rejects_ledger_that_is_older_than_models(matched_workspace_copy, published_workspace):
    shutil.copytree(published_workspace.models, matched_workspace_copy.models, dirs_exist_ok=True)
    with pytest.raises(LedgerError, match="older than the models"):
        run_pipeline(matched_workspace_copy, only="route_prior")
    assert Ledger(matched_workspace_copy).list_spends() == []


def test_run_rejects_ledger_that_lacks_the_noisy_counts_of_a_prior(published_workspace_copy):
    with Ledger(published_workspace_copy).engine.begin() as connection:
        connection.execute(schema.spends.update().values(noisy_counts=None))
    with pytest.raises(LedgerError, match="lacks the noisy counts"):
        run_pipeline(published_workspace_copy, only="route_prior")


def test_run_spends_nothing_when_data_is_too_small_for_epsilon(matched_workspace_copy):
    change_settings(matched_workspace_copy, privacy={"epsilon": 0.1})
    with pytest.raises(InsufficientDataError):
        run_pipeline(matched_workspace_copy, only="route_prior")
    assert Ledger(matched_workspace_copy).list_spends() == []


def test_run_records_one_spend_before_drawing_any_noise(matched_workspace_copy, monkeypatch):
    spend_counts = []

    def fail_to_draw_noise(*_):
        spend_counts.append(len(Ledger(matched_workspace_copy).list_spends()))
        raise RefusedError("Injected failure.")

    monkeypatch.setattr(counts, "add_discrete_gaussian", fail_to_draw_noise)
    for _ in range(2):
        with pytest.raises(RefusedError):
            run_pipeline(matched_workspace_copy, only="route_prior")
    assert spend_counts == [1, 1]


def test_reserve_spend_rejects_plan_when_another_run_has_spent_since(matched_workspace_copy):
    ledger, settings = Ledger(matched_workspace_copy), matched_workspace_copy.load_settings()
    first, second = (plan_spend(matched_workspace_copy, ledger, settings, ()) for _ in range(2))
    reserve_spend(first, ledger, settings)
    with pytest.raises(LedgerError):
        reserve_spend(second, ledger, settings)
    assert ledger.list_spends() == [first.new_spend]


def test_run_refits_deleted_prior_from_stored_counts(published_workspace_copy, monkeypatch):
    expected = get_noisy_trip_count(published_workspace_copy)
    shutil.rmtree(published_workspace_copy.route_prior.directory)
    monkeypatch.delattr(counts, "add_discrete_gaussian")
    run_pipeline(published_workspace_copy, only="route_prior")
    assert get_noisy_trip_count(published_workspace_copy) == expected
