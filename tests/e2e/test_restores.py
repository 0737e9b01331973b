"""A ledger from an outdated backup, and stored files that are corrupt or of a newer format."""

import io
import json
import re
import shutil

import pytest

from ghostfleet_assets.core.arrays import save_arrays
from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_resources.errors import FormatVersionError, LedgerError, StorageError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.storage.artifact_store import RECORD_FILE
from tests.factories.verdicts import list_spend_steps, log_veto
from tests.factories.workspaces import run_pipeline


def overwrite_spends(workspace, **columns):
    with Ledger(workspace).engine.begin() as connection:
        connection.execute(schema.spends.update().values(**columns))


def test_run_rejects_outdated_ledger_when_models_are_deleted(
    published_workspace_copy, matched_workspace
):
    ((spend, _),) = list_spend_steps(published_workspace_copy)
    shutil.rmtree(published_workspace_copy.models)
    shutil.copyfile(matched_workspace.ledger_file, published_workspace_copy.ledger_file)
    with pytest.raises(LedgerError, match=spend.id):
        run_pipeline(published_workspace_copy, only="route_prior")
    assert list_spend_steps(published_workspace_copy) == []


def test_run_rejects_missing_ledger_when_only_a_release_remains(published_workspace_copy):
    shutil.rmtree(published_workspace_copy.models)
    shutil.rmtree(published_workspace_copy.private)
    published_workspace_copy.ledger_file.unlink()
    with pytest.raises(LedgerError, match=published_workspace_copy.releases.name):
        run_pipeline(published_workspace_copy)
    assert not published_workspace_copy.ledger_file.exists()


def test_run_rejects_ledger_from_before_end_of_training(published_workspace_copy):
    overwrite_spends(published_workspace_copy, steps_used=5)
    with pytest.raises(LedgerError, match="DP-SGD steps"):
        run_pipeline(published_workspace_copy, only="checkpoint")


@pytest.mark.parametrize("asset", ["route_prior", "validation_report", "published_release"])
def test_run_rejects_ledger_from_before_veto(published_workspace_copy, published_workspace, asset):
    log_veto(published_workspace_copy)
    shutil.copyfile(published_workspace.ledger_file, published_workspace_copy.ledger_file)
    with pytest.raises(LedgerError, match="older than"):
        run_pipeline(published_workspace_copy, only=asset)


@pytest.mark.parametrize("name", [RECORD_FILE, CHECKPOINT_FILE])
def test_run_names_corrupt_checkpoint_file(published_workspace_copy, name):
    file = published_workspace_copy.checkpoint.get_current().directory / name
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(StorageError, match=re.escape(str(file))):
        run_pipeline(published_workspace_copy, only="checkpoint")


def test_run_rejects_checkpoint_of_newer_format(published_workspace_copy):
    file = published_workspace_copy.checkpoint.get_current().directory / RECORD_FILE
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(FormatVersionError, match=re.escape(str(file))):
        run_pipeline(published_workspace_copy, only="synthetic_sample")


def test_prior_of_newer_format_is_named(published_workspace, monkeypatch):
    monkeypatch.setattr(RoutePrior, "FORMAT_VERSION", 0, raising=False)
    with pytest.raises(FormatVersionError, match=r"prior\.npz"):
        RoutePrior.load(published_workspace.route_prior.get_current())


def test_run_does_not_redraw_noisy_counts_of_newer_format(published_workspace_copy):
    ((spend, _),) = list_spend_steps(published_workspace_copy)
    save_arrays({"FORMAT_VERSION": 99}, buffer := io.BytesIO())
    overwrite_spends(published_workspace_copy, noisy_counts=buffer.getvalue())
    shutil.rmtree(published_workspace_copy.route_prior.directory)
    with pytest.raises(FormatVersionError):
        run_pipeline(published_workspace_copy, only="route_prior")
    assert Ledger(published_workspace_copy).get_noisy_counts(spend) == buffer.getvalue()
