"""The `init` and `inspect` commands, and the reuse of the input assets."""

import json
import shutil
from pathlib import Path

import pytest

from ghostfleet import api
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace
from tests.factories.feeds import TIMEZONE, format_csv, format_local_time, make_rows
from tests.factories.maps import format_osm_xml, make_way
from tests.factories.workspaces import change_settings, invoke_cli, run_pipeline

ROWS = make_rows(["secret-1", "secret-2"])
HEADER = "Taxi ID,GPS Time,Longitude,Latitude,Hired"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ws/gps").mkdir(parents=True)
    Path("ws/gps/1.csv").write_text(
        format_csv(ROWS, HEADER, lambda time_s: format_local_time(time_s, "%d/%m/%Y %H:%M"))
    )
    nodes = [{"type": "node", "id": i, "lon": ROWS[i].lon, "lat": ROWS[i].lat} for i in (1, 22)]
    Path("map.osm").write_bytes(format_osm_xml([*nodes, make_way(1, [1, 22])]))


def invoke_init(*options):
    inputs = ("--gps", "ws/gps", "--roads", "map.osm", "--timezone", TIMEZONE)
    return invoke_cli("init", "ws", *inputs, *options)


def test_init_writes_detected_and_given_settings():
    result = invoke_init("--set", "privacy.epsilon=2", "--set", "privacy.unit=vehicle_day")
    assert result.exit_code == 0
    settings = Workspace(Path("ws")).load_settings()
    assert (settings.gps.columns.vehicle, settings.gps.columns.occupied) == ("Taxi ID", "Hired")
    assert settings.gps.day_first is True
    assert (settings.privacy.epsilon, settings.privacy.unit) == (2, "vehicle_day")


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (("--set", "privacy.epsilom=2"), "privacy.epsilom"),
        (("--set", "epsilon"), "table.key=value"),
        (("--set", "gps.path.deeper=1"), "gps.path.deeper"),
        (("--set", "gps.columns.occupied=meter"), "gps.columns.occupied"),
        (("--timezone", "Pacific"), "gps.timezone"),
        (("--gps", "nowhere"), "nowhere"),
        (("--roads", "nowhere.graphml"), "roads.source"),
    ],
)
def test_init_writes_no_settings_when_an_option_is_invalid(options, expected_text):
    result = invoke_init(*options)
    assert result.exit_code == 2
    assert expected_text in result.stderr
    assert not Path("ws/ghostfleet.toml").exists()


def remove_occupancy_column():
    gps_file = Path("ws/gps/1.csv")
    lines = (line.rpartition(",")[0] for line in gps_file.read_text().splitlines())
    gps_file.write_text("\n".join(lines))


def test_init_keeps_the_trip_unit_when_files_name_occupancy_differently():
    Path("ws/gps/2.csv").write_text(format_csv(ROWS, HEADER.replace("Hired", "Occupied")))
    result = invoke_init()
    assert Workspace(Path("ws")).load_settings().privacy.unit == "trip"
    assert "privacy.unit" not in result.stdout
    assert "second ledger" in result.stdout


@pytest.mark.parametrize(
    ("options", "expected_unit"),
    [((), "vehicle_day"), (("--set", "privacy.unit=vehicle"), "vehicle")],
)
def test_init_writes_a_vehicle_level_unit_when_rides_are_unmarked(options, expected_unit):
    remove_occupancy_column()
    assert "privacy.unit" in invoke_init(*options).stdout
    assert Workspace(Path("ws")).load_settings().privacy.unit == expected_unit


def test_init_rejects_the_trip_unit_when_rides_are_unmarked():
    remove_occupancy_column()
    with pytest.raises(SettingsError, match=r"privacy\.unit"):
        api.init(
            "ws",
            gps="ws/gps",
            roads="map.osm",
            timezone=TIMEZONE,
            settings={"privacy.unit": "trip"},
        )
    assert not Path("ws/ghostfleet.toml").exists()


def test_inspect_accounts_for_every_row_and_shows_nothing_private():
    invoke_init()
    shutil.move("ws", "moved")
    summary = json.loads(invoke_cli("inspect", "moved", "--json").stdout)
    assert [summary[key] for key in ("rows", "fixes", "vehicles", "trips")] == [32, 24, 2, 4]
    assert summary["dropped"] == {"vacant": 8}
    assert summary["start"] == "2024-03-14T19:51:00+00:00"
    west, south, east, north = summary["box"]
    assert all(west < row.lon < east and south < row.lat < north for row in ROWS)

    text = invoke_cli("inspect", "moved").stdout
    assert summary["unmet_requirements"]
    assert all(requirement in text for requirement in summary["unmet_requirements"])
    assert "secret" not in text
    assert not Ledger(Workspace(Path("moved"))).list_spends()


def test_input_assets_are_rebuilt_only_when_their_input_changes():
    invoke_init()
    workspace = Workspace(Path("ws"))

    def run_and_get_ids():
        run_pipeline(workspace, until="projected_trips")
        return workspace.raw_gps.get_current().id, workspace.projected_trips.get_current().id

    raw_id, trips_id = run_and_get_ids()
    assert run_and_get_ids() == (raw_id, trips_id)
    assert len(Fleet.load(workspace.projected_trips.get_current()).trips) == 4
    assert "secret" not in workspace.projected_trips.get_current().record.model_dump_json()

    change_settings(workspace, trips={"min_length_m": 300})
    new_raw_id, new_trips_id = run_and_get_ids()
    assert new_raw_id == raw_id
    assert new_trips_id != trips_id

    Path("ws/gps/2.csv").write_text(
        format_csv(make_rows(["secret-3"], first_route_index=10), HEADER)
    )
    assert run_and_get_ids()[0] != raw_id
    assert len(Fleet.load(workspace.projected_trips.get_current()).trips) == 6


def test_raw_gps_reads_only_new_and_changed_files():
    invoke_init()
    workspace = Workspace(Path("ws"))

    def read_input():
        run_pipeline(workspace, until="raw_gps")
        artifact = workspace.raw_gps.get_current()
        inodes = {file.stat().st_ino for file in artifact.directory.glob("*.parquet")}
        return artifact.record.details["rows"], inodes

    _, first_inodes = read_input()
    Path("ws/gps/2.csv").write_text(format_csv(ROWS[:5], HEADER))
    row_count, second_inodes = read_input()
    assert row_count == len(ROWS) + 5
    assert first_inodes < second_inodes

    Path("ws/gps/1.csv").write_text(format_csv(ROWS[:7], HEADER))
    row_count, third_inodes = read_input()
    assert row_count == 7 + 5
    change_settings(workspace, gps={"clock": "utc"})
    assert not third_inodes & read_input()[1]


def test_init_writes_what_the_files_declare_and_reports_skipped_files():
    rows = make_rows(["101.0", "102.0"])
    header = HEADER.replace("GPS Time", "Time (UTC)")
    Path("ws/gps/1.csv").write_text(
        format_csv(rows, header, lambda time_s: format_local_time(time_s + 7 * 3600))
    )
    Path("ws/gps/2.csv.bz2").write_text("archive")
    assert ".bz2" in invoke_init().stdout
    gps = Workspace(Path("ws")).load_settings().gps
    assert (gps.clock, gps.numeric_vehicle_ids) == ("utc", True)
    assert api.inspect("ws")["start"] == "2024-03-14T19:51:00+00:00"
    assert ".bz2" in invoke_cli("inspect", "ws").stdout
    result = invoke_cli("run", "ws", "--until", "raw_gps")
    assert ".bz2" in result.output


def test_init_ignores_an_occupancy_column_that_never_varies():
    Path("ws/gps/1.csv").write_text(format_csv([row for row in ROWS if row.occupied], HEADER))
    assert "stops and gaps" in invoke_init().stdout
    assert api.inspect("ws")["rides_by"] == "stops"


def test_init_keeps_column_positions():
    Path("ws/gps/1.csv").write_text(format_csv(ROWS, "").lstrip(), encoding="utf-16")
    roles = enumerate(["vehicle", "time", "lon", "lat", "occupied"], start=1)
    settings = {f"gps.columns.{role}": position for position, role in roles}
    settings["gps.encoding"] = "utf-16"
    api.init("ws", gps="ws/gps", roads="map.osm", timezone=TIMEZONE, settings=settings)
    assert api.inspect("ws")["trips"] == 4
    assert not list(Path("ws/private").rglob("*.csv"))
