import numpy as np
import pytest

from ghostfleet_assets.core.synthetic_fleet import RideChains, SyntheticFleet
from ghostfleet_assets.export import candidate
from ghostfleet_assets.export.jitter import apply_jitter
from ghostfleet_assets.gates import report_writing
from ghostfleet_assets.gates.candidate import CandidateValidator
from ghostfleet_assets.reports.page import encode_png
from ghostfleet_assets.reports.validation import render_validation_report
from tests.factories.fake_workspace import (
    GATED_ASSETS,
    RELEASE_ASSET,
    create_fake_workspace,
    materialize_assets,
)
from tests.factories.workspaces import copy_workspace


@pytest.fixture(scope="session")
def _checked_workspace(tmp_path_factory):
    workspace = create_fake_workspace(tmp_path_factory.mktemp("checked"))
    with pytest.MonkeyPatch.context() as patch:
        _seed_jitter(patch, 0)
        assert materialize_assets(workspace, *GATED_ASSETS).success
    return workspace


@pytest.fixture(scope="session")
def released_workspace(_checked_workspace, tmp_path_factory):
    """A fake workspace with one release. Tests must not modify it."""
    workspace = copy_workspace(_checked_workspace, tmp_path_factory.mktemp("released"))
    assert materialize_assets(workspace, RELEASE_ASSET).success
    return workspace


@pytest.fixture
def workspace(_checked_workspace, tmp_path, monkeypatch):
    """A fake workspace whose candidate has passed every gate, and is not published.

    Its validation pages and images are left blank, to save time.
    """
    _seed_jitter(monkeypatch, 1)
    monkeypatch.setattr(report_writing, render_validation_report.__name__, lambda *_, **__: "")
    monkeypatch.setattr(report_writing, encode_png.__name__, lambda figure: b"")
    return copy_workspace(_checked_workspace, tmp_path / "checked")


class FakeSampler:
    """Returns the queued `samples` in order, and records the requested counts and days."""

    def __init__(self):
        self.samples, self.requested_counts, self.requested_days = [], [], []

    def __call__(self, checkpoint, trip_count, days=None):
        self.requested_days.append(days)
        self.requested_counts.append(trip_count)
        rides = self.samples.pop(0)
        return SyntheticFleet(rides, RideChains.from_vehicles(rides.trips.vehicle))


@pytest.fixture
def fake_sampler(monkeypatch):
    """Replaces the model from which the gates draw extra samples."""
    monkeypatch.setattr(
        CandidateValidator, CandidateValidator._sample_trips.__name__, sampler := FakeSampler()
    )
    return sampler


@pytest.fixture
def disabled_jitter(workspace):
    """Makes the export skip the jitter, until `disabled_jitter.undo()`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidate, apply_jitter.__name__, lambda trips, settings, rng: trips)
        yield patch


def _seed_jitter(patch, seed):
    """Rule out the gates' rare false positives. Each candidate still gets different offsets."""
    rng = np.random.default_rng(seed)
    patch.setattr(
        candidate,
        apply_jitter.__name__,
        lambda trips, settings, _: apply_jitter(trips, settings, rng),
    )
