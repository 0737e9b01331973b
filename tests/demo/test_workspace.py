"""Creation and extension of a demo workspace."""

from datetime import date

import osmnx as ox
import pytest

from ghostfleet_assets.demo.workspace import (
    GPS_DIRECTORY,
    ROADS_FILE,
    DemoConfig,
    add_day,
    create_demo,
)
from ghostfleet_resources.errors import FormatVersionError, InputError
from ghostfleet_resources.workspace import Workspace


def read_gps_files(workspace):
    return {
        file.name: file.read_bytes() for file in workspace.resolve_path(GPS_DIRECTORY).iterdir()
    }


def test_create_demo_writes_csv_and_graphml(tmp_path):
    workspace = create_demo(tmp_path, DemoConfig(vehicles=5, days=1))
    header, first_row, *_ = read_gps_files(workspace)["2025-03-03.csv"].decode().splitlines()
    assert header.replace('"', "") == "vehicle_id,timestamp,lon,lat,occupied"
    assert first_row.startswith("cab-00")
    assert len(ox.load_graphml(workspace.resolve_path(ROADS_FILE))) > 1000


def test_add_day_matches_longer_demo(tmp_path):
    extended_demo = create_demo(tmp_path / "short", DemoConfig(vehicles=5, days=1))
    assert add_day(extended_demo) == date(2025, 3, 4)
    two_day_demo = create_demo(tmp_path / "long", DemoConfig(vehicles=5, days=2))
    assert read_gps_files(extended_demo) == read_gps_files(two_day_demo)


def test_create_demo_restores_missing_files_and_keeps_settings(tmp_path):
    workspace = create_demo(tmp_path, DemoConfig(vehicles=5, days=2), {"privacy": {"epsilon": 2}})
    expected_files = read_gps_files(workspace)
    (workspace.resolve_path(GPS_DIRECTORY) / "2025-03-04.csv").unlink()
    assert read_gps_files(create_demo(tmp_path)) == expected_files
    assert workspace.load_settings().privacy.epsilon == 2


def test_demo_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="ghostfleet demo"):
        create_demo(tmp_path)
    with pytest.raises(InputError, match=r"demo\.json"):
        add_day(Workspace(tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_add_day_rejects_newer_format_version(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "input/demo.json").write_text('{"format_version": 99}')
    with pytest.raises(FormatVersionError):
        add_day(Workspace(tmp_path))
