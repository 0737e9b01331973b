"""Validation of settings, the generated `ghostfleet.toml` and the generated reference."""

import re
import tomllib
from pathlib import Path

import pytest

from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.manual import COMMAND, render_manual
from ghostfleet_resources.settings.root import load_settings, parse_settings
from ghostfleet_resources.settings.template import create_workspace

VALUES = {
    "gps": {"path": 'C:\\a "b"\n[privacy]', "timezone": "UTC", "last_day": "2024-03-01"},
    "roads": {"source": "São Paulo"},
    "model": {"without_losses": ["speed"]},
}


def test_create_workspace_round_trips_settings(tmp_path):
    workspace = create_workspace(tmp_path, VALUES)
    assert workspace.load_settings() == parse_settings(VALUES)
    assert workspace.private.stat().st_mode & 0o777 == 0o700


def test_template_has_explicit_unit_and_commented_defaults(tmp_path):
    text = create_workspace(tmp_path, VALUES).settings_file.read_text(encoding="utf-8")
    assert tomllib.loads(text)["privacy"]["unit"] == "trip"
    uncommented = re.sub(r"^#(\w+ = .)", r"\1", text, flags=re.MULTILINE)
    assert "max_gap_s" in tomllib.loads(uncommented)["trips"]
    assert parse_settings(tomllib.loads(uncommented)) == parse_settings(VALUES)


def test_create_workspace_rejects_existing_workspace(tmp_path):
    create_workspace(tmp_path, VALUES)
    with pytest.raises(InputError, match=r"ghostfleet\.toml"):
        create_workspace(tmp_path, VALUES)


@pytest.mark.parametrize(
    ("tables", "setting"),
    [
        ({"gps": VALUES["gps"] | {"timezone": "Pacific"}}, "gps.timezone"),
        ({"gps": VALUES["gps"] | {"first_day": "2024-03-02"}}, "gps.first_day"),
        ({"gps": VALUES["gps"] | {"new_vehicle_ids_from": "soon"}}, "gps.new_vehicle_ids_from"),
        ({"privacy": {"epsilon": 2, "lifetime_epsilon": 1}}, "privacy.lifetime_epsilon"),
        ({"privacy": {"epsilom": 2}}, "privacy.epsilom"),
        ({"trips": {"min_duration_s": 7200}}, "trips.min_duration_s"),
    ],
)
def test_parse_settings_names_invalid_setting(tables, setting):
    with pytest.raises(SettingsError, match=re.escape(setting)):
        parse_settings(VALUES | tables)


def test_load_settings_rejects_invalid_toml(tmp_path):
    (settings_file := tmp_path / "ghostfleet.toml").write_text("[gps")
    with pytest.raises(SettingsError, match=r"ghostfleet\.toml"):
        load_settings(settings_file)


def test_settings_reference_is_up_to_date():
    page = Path(__file__).parents[2] / "docs/settings.md"
    assert page.read_text(encoding="utf-8") == render_manual(), f"Run: {COMMAND}"
