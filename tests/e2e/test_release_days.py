"""Releases of some of a model's days, through the whole pipeline."""

from datetime import timedelta

import pytest

from ghostfleet import api
from ghostfleet_assets.budget import release_checks
from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.fleet import FleetMetadata
from ghostfleet_assets.release.manifest import read_manifest
from ghostfleet_assets.sampling.shards import SampleShards
from ghostfleet_resources.errors import SettingsError, StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.root import override_release_settings
from tests.factories.workspaces import run_pipeline


def test_run_publishes_only_selected_day_and_spends_nothing(published_workspace_copy):
    workspace = published_workspace_copy
    spends, feed = (
        Ledger(workspace).list_spends(),
        read_manifest(*api.releases(workspace.root)).feed,
    )
    assert feed.first_day < feed.last_day
    release_directory = run_pipeline(workspace, settings={"release.max_days": 1}).release
    stated = read_manifest(release_directory).feed
    assert (stated.first_day, stated.last_day) == (feed.last_day, feed.last_day)
    start_times = api.read_release(release_directory).groupby("trip_id").timestamp.min()
    assert set(start_times.dt.tz_convert(feed.timezone).dt.date) == {feed.last_day}
    assert Ledger(workspace).list_spends() == spends
    assert api.audit(workspace.root).passed
    with pytest.raises(SettingsError, match="select none"):
        run_pipeline(workspace, settings={"release.first_day": feed.last_day + timedelta(days=1)})


def test_shards_scale_to_selected_days_and_are_not_shared_between_days(published_workspace):
    feed = read_manifest(*api.releases(published_workspace.root)).feed

    def plan_shards(**values):
        overrides = {f"release.{name}": value for name, value in values.items()}
        settings = override_release_settings(published_workspace.load_settings(), overrides)
        return SampleShards.from_workspace(published_workspace, settings)

    selections = ({"last_day": feed.first_day}, {"max_days": 1}, {})
    first_count, last_count, total_count = (
        sum(plan_shards(trips=None, **values).trip_counts.values()) for values in selections
    )
    assert first_count + last_count == pytest.approx(total_count, abs=2)
    assert len({plan_shards(**values).directory for values in selections}) == 3
    assert plan_shards(max_days=28).days is None


def test_run_charges_nothing_when_selected_days_are_missing_or_too_small(
    matched_workspace_copy, monkeypatch
):
    workspace = matched_workspace_copy
    metadata = FleetMetadata.load(workspace.matched_trips.get_current())
    last_day = metadata.feed.last_day
    monkeypatch.setattr(release_checks, "MIN_SUBJECTS", metadata.days[last_day].vehicle_count + 1)
    for overrides, expected_message in (
        ({"release.first_day": to_date(last_day + 1)}, "select none"),
        ({"release.max_days": 1, "release.trips": None}, "vehicle-days"),
    ):
        with pytest.raises(SettingsError, match=expected_message):
            run_pipeline(workspace, only="route_prior", settings=overrides)
    assert Ledger(workspace).list_spends() == []


def test_run_charges_nothing_when_signing_key_is_damaged(matched_workspace_copy):
    matched_workspace_copy.signing_key_file.write_text("damaged")
    with pytest.raises(StorageError, match="--rotate"):
        run_pipeline(matched_workspace_copy, only="route_prior")
    assert Ledger(matched_workspace_copy).list_spends() == []
