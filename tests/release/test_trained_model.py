"""The gates in a complete run, with the shared workspace's trained model."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.synthetic_fleet import RideChains, SyntheticFleet
from ghostfleet_assets.export import candidate
from ghostfleet_assets.export.jitter import apply_jitter
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_assets.gates.validation import ValidationResult
from ghostfleet_assets.gates.verdict import MEMBERSHIP_VETO, CheckStatus, Verdict
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_assets.sampling.sampler import TripSampler
from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.fake_workspace import assign_vehicle_days
from tests.factories.workspaces import change_settings, run_pipeline


def read_vetoed_model(workspace):
    (model,) = RetirementPolicy.from_ledger(workspace, Ledger(workspace)).vetoed_models
    return model


def test_run_retires_model_when_sampler_copies_real_trips(published_workspace_copy):
    expected_ids = list_published_ids(published_workspace_copy)
    fleet = MatchedFleet.load(published_workspace_copy.matched_trips.get_current())
    training_trips = assign_vehicle_days(fleet.routed.take(~fleet.held_out))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            TripSampler,
            TripSampler.sample.__name__,
            lambda *_: SyntheticFleet(
                training_trips, RideChains.from_vehicles(training_trips.trips.vehicle)
            ),
        )
        with pytest.raises(RefusedError, match=MEMBERSHIP_VETO):
            run_pipeline(published_workspace_copy)
    model = read_vetoed_model(published_workspace_copy)
    assert model.vetoes[0].raw_trace_copy
    assert model.is_retired
    with pytest.raises(RefusedError, match=published_workspace_copy.checkpoint.get_current().id):
        run_pipeline(published_workspace_copy, only="published_release")
    assert list_published_ids(published_workspace_copy) == expected_ids


def test_run_refuses_when_export_rounds_coordinates(published_workspace_copy, monkeypatch):
    def jitter_and_round(trips, settings, rng):
        return replace(trips, xy=np.round(apply_jitter(trips, settings, rng).xy))

    expected_ids = list_published_ids(published_workspace_copy)
    monkeypatch.setattr(candidate, apply_jitter.__name__, jitter_and_round)
    run_pipeline(published_workspace_copy, only="release_candidate")
    for asset in ("jitter_report", "published_release"):
        with pytest.raises(RefusedError, match="lattice"):
            run_pipeline(published_workspace_copy, only=asset)
    assert list_published_ids(published_workspace_copy) == expected_ids


def test_veto_draws_extra_trips_and_larger_confirmation_from_model(
    published_workspace_copy, monkeypatch
):
    tested_counts = []

    def fail_membership(validation: ValidationResult):
        tested_counts.append(validation.membership_result.trip_count)
        return Verdict(name=MEMBERSHIP_VETO, outcome=CheckStatus.FAIL, reason="Forced failure.")

    monkeypatch.setattr(
        ValidationResult, ValidationResult.membership.__name__, property(fail_membership)
    )
    change_settings(published_workspace_copy, release={"trips": 500})
    for asset in ("synthetic_sample", "release_candidate"):
        run_pipeline(published_workspace_copy, only=asset)
    with pytest.raises(RefusedError, match=MEMBERSHIP_VETO):
        run_pipeline(published_workspace_copy, only="validation_report")
    assert read_vetoed_model(published_workspace_copy).confirmation_passed
    (confirmation,) = published_workspace_copy.veto_confirmation
    assert confirmation.record.details["trips"] > 1.5 * tested_counts[0] > 1_500
