"""The `[release]` settings of one run, and the default days of a scheduled run."""

from datetime import date

import pytest

from ghostfleet.pipeline.run_settings import apply_run_tags, build_override_tags
from ghostfleet_assets.core.tags import IF_NEW_TAG, RELEASE_SETTINGS_TAG
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.root import parse_settings
from tests.factories.workspaces import invoke_cli

VALUES = {"gps": {"path": "gps", "timezone": "UTC"}, "roads": {"source": "map"}}


def test_run_tags_replace_only_the_given_release_settings():
    settings = parse_settings(VALUES | {"release": {"trips": 9, "formats": ["csv"]}})
    overrides = {"release.first_day": date(2024, 3, 1), "release.trips": ""}
    result = apply_run_tags(settings, build_override_tags(settings, overrides))
    assert (result.release.first_day, result.release.trips) == (date(2024, 3, 1), None)
    assert result.release.formats == ("csv",)
    assert result.overrides == {"release.first_day": "2024-03-01", "release.trips": None}
    assert result.gps.model_fields_set == {"path", "timezone"}
    assert (settings.release.trips, settings.overrides) == (9, {})


@pytest.mark.parametrize(
    ("tables", "overrides", "expected_days"),
    [
        ({}, {}, 28),
        ({"nightly": {"release_days": 7}}, {}, 7),
        ({"nightly": {"release_days": 0}}, {}, None),
        ({"release": {"max_days": 90}}, {}, 90),
        ({"release": {"last_day": "2024-03-01"}}, {}, 28),
        ({}, {"release.first_day": "2024-03-01"}, None),
        ({}, {"release.max_days": ""}, None),
    ],
)
def test_scheduled_run_limits_days_unless_they_are_set(tables, overrides, expected_days):
    settings = parse_settings(VALUES | tables)
    tags = build_override_tags(settings, overrides)
    assert apply_run_tags(settings, tags | {IF_NEW_TAG: "true"}).release.max_days == expected_days
    assert apply_run_tags(settings, tags).release.max_days == settings.release.max_days


@pytest.mark.parametrize(
    "value", ['{"privacy.epsilon": 8}', '{"release": {}}', '{"release.trips": 0}', "[]", "{"]
)
def test_apply_run_tags_rejects_anything_but_valid_release_settings(value):
    with pytest.raises(SettingsError):
        apply_run_tags(parse_settings(VALUES), {RELEASE_SETTINGS_TAG: value})


@pytest.mark.parametrize(
    "assignments",
    [
        ["gates.utility_blocks=false"],
        ["release.frist_day=2024-03-01"],
        ["release.first_day=March"],
        ["release.first_day=2024-03-02", "release.last_day=2024-03-01"],
    ],
)
def test_run_names_invalid_override_and_starts_nothing(tiny_workspace, assignments):
    result = invoke_cli("run", tiny_workspace.root, *(f"--set={text}" for text in assignments))
    assert result.exit_code == 2
    assert assignments[0].partition("=")[0] in result.stderr
    assert tiny_workspace.road_network.find_current() is None
