"""What follows a failed gate: one confirmation, retirement, and no bypass by resampling."""

import shutil
from dataclasses import replace

import dagster as dg
import pytest

from ghostfleet import api
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_assets.gates.verdict import MEMBERSHIP_VETO
from ghostfleet_assets.release.listing import list_published_ids
from ghostfleet_resources.errors import VetoError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import VerdictLog
from tests.factories import fake_workspace, fleets
from tests.factories.fake_workspace import (
    GATED_ASSETS,
    RELEASE_ASSET,
    REPORT_ASSETS,
    add_sample,
    get_failed_checks,
    get_refusal,
    get_refused_checks,
    make_independent_sample,
    make_sample_with_copied_routes,
    make_sample_with_copied_trace,
    materialize_assets,
)
from tests.factories.workspaces import change_settings

VALIDATION_ASSETS = ("release_candidate", "validation_report")


def trigger_veto(workspace, sample):
    """Validate `sample`, and return the veto's failed check."""
    add_sample(workspace, sample)
    return get_failed_checks(materialize_assets(workspace, *VALIDATION_ASSETS))[MEMBERSHIP_VETO]


def publish_sample(workspace, sample):
    """Run the gates on `sample`, and then publishing in a run of its own."""
    add_sample(workspace, sample)
    materialize_assets(workspace, *GATED_ASSETS)
    return materialize_assets(workspace, RELEASE_ASSET)


def read_vetoed_model(workspace):
    (model,) = RetirementPolicy.from_ledger(workspace, Ledger(workspace)).vetoed_models
    return model


def list_spend_ids(workspace):
    return [spend.id for spend in Ledger(workspace).list_spends()]


def test_copied_trace_retires_every_checkpoint_of_its_spends(workspace, fake_sampler):
    veto = trigger_veto(workspace, make_sample_with_copied_trace())
    assert veto.severity == dg.AssetCheckSeverity.ERROR
    assert read_vetoed_model(workspace).vetoes[0].raw_trace_copy
    assert fake_sampler.requested_counts == []

    shutil.rmtree(workspace.validation_report.directory)
    assert MEMBERSHIP_VETO in get_refused_checks(
        publish_sample(workspace, make_independent_sample(2))
    )
    for seed, continues_current in [(3, True), (4, False)]:
        fake_workspace.add_checkpoint(
            workspace, list_spend_ids(workspace), continues_current=continues_current
        )
        assert MEMBERSHIP_VETO in get_refused_checks(
            publish_sample(workspace, make_independent_sample(seed))
        )
    assert list_published_ids(workspace) == []


def test_audit_shows_earlier_veto_when_models_were_deleted(workspace):
    trigger_veto(workspace, make_sample_with_copied_trace())
    (veto,) = read_vetoed_model(workspace).vetoes
    shutil.rmtree(workspace.models)
    fake_workspace.add_checkpoint(workspace, [fake_workspace.add_spend(workspace, day_offset=4)])
    assert publish_sample(workspace, make_independent_sample(4)).success
    report = api.audit(workspace.root)
    assert report.passed
    assert veto in report.verdicts
    (note,) = (item for item in report.findings if veto.checkpoint.id in item.message)
    assert (note.status, note.topic) == ("note", "verdicts")


def test_confirmed_veto_retires_checkpoint(workspace, fake_sampler):
    fake_sampler.samples = [make_sample_with_copied_routes(1)]
    trigger_veto(workspace, sample := make_sample_with_copied_routes())
    assert read_vetoed_model(workspace).is_retired
    assert fake_sampler.requested_counts == [2 * len(sample)]
    assert MEMBERSHIP_VETO in get_refused_checks(
        publish_sample(workspace, make_independent_sample(2))
    )


def test_unconfirmed_veto_blocks_its_sample_but_not_checkpoint(workspace, fake_sampler):
    fake_sampler.samples = [make_independent_sample(2)]
    trigger_veto(workspace, make_sample_with_copied_routes())
    assert read_vetoed_model(workspace).confirmation_passed
    assert MEMBERSHIP_VETO in get_refused_checks(materialize_assets(workspace, RELEASE_ASSET))
    result = materialize_assets(workspace, *VALIDATION_ASSETS)
    assert get_refusal(result, "validation_report", expected_type=VetoError)
    assert len(fake_sampler.requested_counts) == len(list(workspace.veto_confirmation)) == 1

    add_sample(workspace, make_independent_sample(3))
    assert materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET).success


def test_second_veto_retires_checkpoint_without_confirmation(workspace, fake_sampler):
    fake_sampler.samples = [make_independent_sample(2)]
    trigger_veto(workspace, make_sample_with_copied_routes())
    trigger_veto(workspace, make_sample_with_copied_routes(1))
    assert read_vetoed_model(workspace).is_retired
    assert len(fake_sampler.requested_counts) == 1


def test_veto_persists_when_run_crashes_before_confirmation(workspace, fake_sampler):
    passing_candidate = workspace.release_candidate.get_current()
    passing_sample = workspace.synthetic_sample.get_current()
    add_sample(workspace, make_sample_with_copied_routes())
    # The sampler has no sample queued, so the confirmation raises.
    assert not materialize_assets(workspace, *VALIDATION_ASSETS).success
    workspace.release_candidate.set_current(passing_candidate.id)
    workspace.synthetic_sample.set_current(passing_sample.id)
    assert read_vetoed_model(workspace).awaits_confirmation
    assert get_refused_checks(materialize_assets(workspace, RELEASE_ASSET)) == {MEMBERSHIP_VETO}

    fake_sampler.samples = [make_sample_with_copied_routes(1)]
    assert MEMBERSHIP_VETO in get_failed_checks(materialize_assets(workspace, "validation_report"))
    assert read_vetoed_model(workspace).is_retired


def test_veto_finds_copied_training_trip_when_current_real_data_differs(workspace):
    fake_workspace.add_real_data(workspace, fleets.make_fleet(7, trip_count=1_500))
    trigger_veto(workspace, make_sample_with_copied_trace())
    assert read_vetoed_model(workspace).vetoes[0].raw_trace_copy


def test_veto_tests_extra_trips_when_release_is_small(workspace, fake_sampler):
    fake_sampler.samples = [make_sample_with_copied_trace()]
    trigger_veto(workspace, make_independent_sample(2, 700))
    assert read_vetoed_model(workspace).vetoes[0].raw_trace_copy
    assert fake_sampler.requested_counts == [(~fake_workspace.REAL_FLEET.held_out).sum() - 700]


def test_publish_accepts_new_candidate_after_jitter_failure(workspace, disabled_jitter):
    assert not materialize_assets(workspace, "release_candidate", "jitter_report").success
    disabled_jitter.undo()
    assert materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET).success


def test_publish_refuses_and_names_setting_when_vehicles_are_too_few(workspace):
    sample = make_independent_sample()
    merged_vehicles = replace(sample.trips, vehicle=sample.trips.vehicle // 4)
    message = get_refusal(publish_sample(workspace, replace(sample, trips=merged_vehicles)))
    for text in ("100 vehicles", "50", "release.trips"):
        assert text in message


@pytest.fixture
def sparse_sample():
    """A sample that keeps only every third trip, so that its waits are too long."""
    return fake_workspace.assign_vehicle_days(
        make_independent_sample(2, 4_000).take(slice(None, None, 3))
    )


def test_failed_utility_check_only_warns_by_default(workspace, sparse_sample):
    add_sample(workspace, sparse_sample)
    result = materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET)
    assert get_failed_checks(result)["wait_exponent"].severity == dg.AssetCheckSeverity.WARN
    assert len(list_published_ids(workspace)) == 1


def test_blocking_utility_failure_persists_when_sample_or_setting_changes(workspace, sparse_sample):
    change_settings(workspace, gates={"utility_blocks": True})
    failed_sample = add_sample(workspace, sparse_sample)
    result = materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET)
    assert get_failed_checks(result)["wait_exponent"].severity == dg.AssetCheckSeverity.ERROR
    assert "wait_exponent" in get_refused_checks(result)
    failed_candidate = workspace.release_candidate.get_current()

    assert "wait_exponent" in get_refused_checks(
        publish_sample(workspace, make_independent_sample(3))
    )
    # The new sample itself passed, so the refusal is due to the earlier one.
    entries = VerdictLog(Ledger(workspace)).read_history().records
    *_, latest_validation = (entry for entry in entries if entry.shelf == "validation_report")
    assert "wait_exponent" in latest_validation.passed

    change_settings(workspace, gates={"utility_blocks": False})
    workspace.synthetic_sample.set_current(failed_sample.id)
    workspace.release_candidate.set_current(failed_candidate.id)
    result = materialize_assets(workspace, *REPORT_ASSETS, RELEASE_ASSET)
    assert "wait_exponent" in get_refused_checks(result)
