"""A blocking check only orders one run's steps. However publishing is started, it must refuse."""

import shutil

import dagster as dg
import pytest

from ghostfleet_assets.export.constants import TRAJECTORIES_FILE
from ghostfleet_assets.gates import checks
from ghostfleet_assets.gates.jitter import statistics
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS, JITTER_TESTS, UTILITY_CHECKS
from ghostfleet_assets.gates.verdict_resolution import (
    CHECKS_BY_REPORT,
    get_blocking_checks,
    get_effective_verdicts,
)
from ghostfleet_resources.errors import BudgetExceededError
from ghostfleet_resources.storage.artifact_store import RECORD_FILE
from ghostfleet_resources.storage.hashing import hash_file
from tests.factories import fake_workspace, fleets
from tests.factories.fake_workspace import (
    GATED_ASSETS,
    RELEASE_ASSET,
    REPORT_ASSETS,
    get_failed_checks,
    get_refusal,
    get_refused_checks,
    materialize_assets,
)
from tests.factories.workspaces import change_settings

# Without a report on the candidate, every blocking check fails.
BLOCKING_CHECKS = set(ALWAYS_BLOCKING_CHECKS)


@pytest.fixture(autouse=True)
def _assert_nothing_published(workspace):
    yield
    assert list(workspace.releases.glob("*")) == []


def materialize_release(workspace, **options):
    return materialize_assets(workspace, RELEASE_ASSET, **options)


def fail_radial_cdf_once(workspace, *assets):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "KS_LIMIT", 0)
        assert "radial_cdf" in get_failed_checks(materialize_assets(workspace, *assets))


def test_failed_check_stops_its_run_and_a_later_publish(workspace, disabled_jitter):
    result = materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET)
    assert get_failed_checks(result)["radial_cdf"].severity == dg.AssetCheckSeverity.ERROR
    assert not result.events_for_node(RELEASE_ASSET) or result.is_node_untouched(RELEASE_ASSET)
    assert (workspace.jitter_report.get_current().directory / "report.html").is_file()
    assert "radial_cdf" in get_refused_checks(materialize_release(workspace))


def test_publish_refuses_when_run_excludes_checks(workspace, disabled_jitter):
    result = materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET, with_checks=False)
    assert "radial_cdf" in get_refused_checks(result)


def test_publish_refuses_when_check_only_warns(workspace, disabled_jitter, monkeypatch):
    monkeypatch.setattr(checks, get_blocking_checks.__name__, lambda inputs, history: set())
    result = materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET)
    assert get_failed_checks(result)["radial_cdf"].severity == dg.AssetCheckSeverity.WARN
    assert "radial_cdf" in get_refused_checks(result)


def test_publish_refuses_when_candidate_is_rebuilt_after_passing(workspace):
    assert materialize_assets(workspace, "release_candidate").success
    assert get_refused_checks(materialize_release(workspace)) == BLOCKING_CHECKS


def test_publish_refuses_when_latest_pass_is_of_another_candidate(workspace, disabled_jitter):
    """No asset has Dagster partitions, but two candidates relate as two partitions would."""
    store, instance = workspace.release_candidate, fake_workspace.create_instance(workspace)
    passing_id = store.get_current().id
    materialize_assets(workspace, *GATED_ASSETS, instance=instance)
    failing_id = store.get_current().id
    store.set_current(passing_id)
    assert materialize_assets(workspace, *REPORT_ASSETS, instance=instance).success
    store.set_current(failing_id)
    assert "radial_cdf" in get_refused_checks(materialize_release(workspace, instance=instance))


def test_publish_refuses_when_selection_skips_veto(workspace):
    fake_workspace.add_sample(workspace, fake_workspace.make_sample_with_copied_trace())
    result = materialize_assets(workspace, "release_candidate", "jitter_report", RELEASE_ASSET)
    assert get_refused_checks(result) == {"membership_veto"}


def test_publish_refuses_when_multi_check_omits_failure(workspace, disabled_jitter, monkeypatch):
    def get_passed_verdicts(*arguments):
        return [verdict for verdict in get_effective_verdicts(*arguments) if verdict.passed]

    monkeypatch.setattr(checks, get_effective_verdicts.__name__, get_passed_verdicts)
    result = materialize_assets(workspace, *GATED_ASSETS, RELEASE_ASSET)
    assert not get_failed_checks(result)
    assert "radial_cdf" in get_refused_checks(result)


def test_publish_refuses_when_failed_check_passes_on_retry(workspace):
    fail_radial_cdf_once(workspace, *GATED_ASSETS)
    shutil.rmtree(workspace.jitter_report.directory)
    assert set(get_failed_checks(materialize_assets(workspace, "jitter_report"))) == {"radial_cdf"}
    assert get_refused_checks(materialize_release(workspace)) == {"radial_cdf"}


def test_publish_refuses_when_passes_are_runless_events(workspace, disabled_jitter):
    instance = fake_workspace.create_instance(workspace)
    materialize_assets(workspace, "release_candidate", instance=instance)
    for asset, check_names in CHECKS_BY_REPORT.items():
        instance.report_runless_asset_event(dg.AssetMaterialization(asset))
        for name in check_names:
            instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(dg.AssetKey(asset), name, passed=True)
            )
    assert get_refused_checks(materialize_release(workspace, instance=instance)) == BLOCKING_CHECKS


@pytest.mark.parametrize("asset", ["release_candidate", "checkpoint", "matched_trips"])
def test_publish_refuses_when_file_is_edited_after_checks(workspace, asset):
    artifact = getattr(workspace, asset).get_current()
    file = artifact.directory / min(artifact.record.files)
    file.write_bytes(file.read_bytes() + b" ")
    assert str(file) in get_refusal(materialize_release(workspace))


def test_publish_refuses_when_candidate_is_edited_with_its_record(workspace):
    directory = workspace.release_candidate.get_current().directory
    file, record_file = directory / TRAJECTORIES_FILE, directory / RECORD_FILE
    original_digest = hash_file(file)
    file.write_bytes(file.read_bytes() + b"\0")
    record_file.write_text(record_file.read_text().replace(original_digest, hash_file(file)))
    assert get_refused_checks(materialize_release(workspace)) == BLOCKING_CHECKS


def test_publish_refuses_when_report_is_copied_from_another_candidate(workspace, disabled_jitter):
    passing_report = workspace.jitter_report.get_current()
    materialize_assets(workspace, *GATED_ASSETS)
    failing_report = workspace.jitter_report.get_current()
    shutil.copytree(passing_report.directory, failing_report.directory, dirs_exist_ok=True)
    assert get_refused_checks(materialize_release(workspace)) >= set(JITTER_TESTS)


def test_publish_refuses_when_failed_candidate_is_renamed(workspace):
    fail_radial_cdf_once(workspace, "release_candidate", "jitter_report")
    store = workspace.release_candidate
    shutil.copytree(store.get_current().directory, store.directory / "renamed")
    store.set_current("renamed")
    result = materialize_assets(workspace, *REPORT_ASSETS, RELEASE_ASSET, with_checks=False)
    assert get_refused_checks(result) == {"radial_cdf"}


@pytest.mark.parametrize(
    ("changes", "expected_checks"),
    [
        ({"gates": {"utility_blocks": True}}, {*BLOCKING_CHECKS, *UTILITY_CHECKS}),
        ({"holdout": {"share": 0.3}}, BLOCKING_CHECKS),
    ],
)
def test_publish_refuses_when_gate_setting_changed(workspace, changes, expected_checks):
    change_settings(workspace, **changes)
    assert get_refused_checks(materialize_release(workspace)) == expected_checks


@pytest.mark.parametrize(
    ("changes", "expected_setting"),
    [
        ({"jitter": {"radius_m": 15.1}}, "jitter"),
        ({"release": {"formats": ["csv"]}}, "release.formats"),
    ],
)
def test_publish_refuses_when_export_setting_changed(workspace, changes, expected_setting):
    change_settings(workspace, **changes)
    message = get_refusal(materialize_release(workspace))
    assert expected_setting in message
    assert "release_candidate" in message


def test_publish_refuses_when_epsilon_is_lowered_below_spends(workspace):
    change_settings(workspace, privacy={"epsilon": 0.5})
    assert "0.5" in get_refusal(materialize_release(workspace), expected_type=BudgetExceededError)


def test_publish_refuses_when_real_data_changed(workspace):
    fake_workspace.add_real_data(workspace, fleets.make_fleet(7, trip_count=1_500))
    assert get_refused_checks(materialize_release(workspace)) == BLOCKING_CHECKS


def test_publish_refuses_when_sample_is_newer_than_candidate(workspace):
    fake_workspace.add_sample(workspace, fake_workspace.make_sample_with_copied_trace())
    assert "synthetic_sample" in get_refusal(materialize_release(workspace))


@pytest.mark.parametrize("spend_ids", [[], ["never-charged"]])
def test_publish_refuses_when_ledger_lacks_spends_of_checkpoint(workspace, spend_ids):
    checkpoint = fake_workspace.add_checkpoint(workspace, spend_ids)
    fake_workspace.add_sample(workspace, fake_workspace.make_independent_sample())
    materialize_assets(workspace, "release_candidate")
    assert checkpoint.id in get_refusal(materialize_release(workspace))
