"""`export segments`, `trips` and `sumo`, their commands, and the manual's worked analysis."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import geopandas
import pandas as pd
import pytest

from ghostfleet import api
from ghostfleet_assets.analysis import release_reader
from ghostfleet_assets.export.candidate import CandidateSource
from tests.factories.fleets import NETWORK
from tests.factories.releases import write_release
from tests.factories.synthetic_fleets import make_synthetic_fleet

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "analysis.md"
# Importing the `sumo` package instead would point this process at its PROJ database.
SUMO_COMMAND = Path(sys.executable).with_name("sumo")
MORNING_TRAFFIC_QUERY = """
SELECT edge_id, 2.5 * count(*) AS volume, 3.6 * avg(length_m) / avg(seconds) AS speed_kmh
FROM (
    SELECT *, if(step > 0, lead(epoch(entry_time)) OVER route - epoch(entry_time), NULL) AS seconds
    FROM read_parquet(?) WINDOW route AS (PARTITION BY trip_id ORDER BY step)
)
WHERE (epoch(entry_time) / 3600 + 5.5) % 24 < 7 GROUP BY edge_id ORDER BY edge_id
"""


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(release_reader, "_BATCH_ROW_COUNT", 7_001)


@pytest.mark.parametrize(
    ("name", "read_file"),
    [("roads.parquet", geopandas.read_parquet), ("roads.gpkg", geopandas.read_file)],
)
def test_export_segments_agrees_with_sql_over_routes(release, tmp_path, name, read_file):
    api.export_segments(release, tmp_path / name, periods="am=0-7,pm=7-24")
    segments = read_file(tmp_path / name)
    assert segments.crs.equals("EPSG:4326", ignore_axis_order=True)
    assert len(segments) == 2 * NETWORK.edge_count
    morning = segments[segments["period"] == "am"]
    for prefix in ("", "empty_"):
        routes_file = str(release / f"{prefix}routes.parquet")
        expected = duckdb.execute(MORNING_TRAFFIC_QUERY, [routes_file]).df()
        used = morning[morning[f"{prefix}volume"] > 0]
        assert used["edge_id"].tolist() == expected["edge_id"].tolist()
        for measure in ("volume", "speed_kmh"):
            column = prefix + measure
            assert used[column].tolist() == pytest.approx(
                expected[measure].tolist(), rel=1e-3, nan_ok=True
            )
            rows = segments.dropna(subset=column)
            assert rows[column].between(rows[f"{column}_low"], rows[f"{column}_high"]).all()


def test_export_segments_gives_empty_speeds_wider_intervals(release, tmp_path):
    segments = pd.read_parquet(api.export_segments(release, tmp_path / "roads.parquet").files[0])
    occupied_ratio, empty_ratio = (
        (segments[f"{name}_high"] / segments[name]).min()
        for name in ("speed_kmh", "empty_speed_kmh")
    )
    assert 1 < occupied_ratio < 2.5 < empty_ratio


def test_exports_work_when_release_has_no_empty_legs(tmp_path):
    source = CandidateSource(replace(make_synthetic_fleet(), empty_legs=None), NETWORK, "UTC")
    release = write_release(tmp_path / "release", source)
    result = api.export_segments(release, tmp_path / "segments.parquet")
    assert len(result.warnings) == 1
    assert "empty_volume" not in pd.read_parquet(result.files[0])
    assert api.export_sumo(release, tmp_path / "scenario").row_count == len(source.fleet.rides)


def test_export_trips_writes_local_times_and_zones(release, trips, zones, middle_lon, tmp_path):
    zones.to_file(tmp_path / "zones.gpkg")
    options = {"zones_file": tmp_path / "zones.gpkg", "zone_column": "name", "days": "2024-10-05"}
    api.export_trips(release, tmp_path / "trips.csv", **options)
    table = pd.read_csv(tmp_path / "trips.csv", index_col="trip_id")
    expected = trips[trips["start_local"].dt.day == 5].set_index("trip_id")
    assert sorted(table.index) == sorted(expected.index)
    expected = expected.loc[table.index]
    assert table["start_local"].is_monotonic_increasing
    assert table["start_local"].equals(expected["start_local"].dt.strftime("%F %T"))
    assert table["end_local"].equals(
        expected["end_time"].dt.tz_convert("Asia/Kolkata").dt.strftime("%F %T")
    )
    is_west = (expected["origin_lon"] < middle_lon) & ~expected["origin_external"]
    assert (table["origin_zone"] == "west").equals(is_west)
    assert set(table["expansion_factor"]) == {2.5}


def test_export_sumo_runs_in_simulator_without_route_errors(release, trips, tmp_path):
    result = api.export_sumo(
        release, tmp_path / "out" / "my city.sumocfg", days="sat", periods="6-7"
    )
    directory = shutil.move(tmp_path / "out", tmp_path / "moved")
    outputs = ["--tripinfo-output", tmp_path / "arrivals.xml", "--no-step-log", "--scale", "1"]
    process = subprocess.run(
        [SUMO_COMMAND, "-c", Path(directory, "my city.sumocfg"), *outputs],
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    arrivals = pd.DataFrame(
        trip.attrib for trip in ElementTree.parse(tmp_path / "arrivals.xml").getroot()
    )
    assert len(arrivals) == result.row_count
    assert set(arrivals["vType"]) == {"occupied", "empty"}
    start = trips["start_local"]
    expected = trips[(start.dt.day_of_week == 5) & (start.dt.hour == 6)]
    rides = arrivals[arrivals["vType"] == "occupied"].astype({"id": int}).sort_values("id")
    assert rides["id"].tolist() == expected["trip_id"].tolist()
    assert rides["routeLength"].astype(float).tolist() == pytest.approx(
        expected["distance_m"].tolist(), abs=70
    )
    start_s = (expected["start_local"] - expected["start_local"].dt.normalize()).dt.total_seconds()
    assert rides["depart"].astype(float).tolist() == pytest.approx(start_s.tolist(), abs=20)


def test_export_commands_import_no_model_or_orchestrator(release, zones, tmp_path):
    zones.to_file(tmp_path / "zones.gpkg")
    script = """
import sys
from ghostfleet.cli import main
for options in (
    "od --output od.omx --zones zones.gpkg --zone-column name --periods hourly",
    "segments --output segments.parquet",
    "trips --output trips.csv",
    "sumo --output city.sumocfg",
):
    main(["export", *options.split(), sys.argv[1]], standalone_mode=False)
assert not {"torch", "dagster", "numba", "sqlalchemy", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, release], cwd=tmp_path, check=True)
    outputs = {
        "od.omx",
        "segments.parquet",
        "trips.csv",
        "city.sumocfg",
        "city.net.xml",
        "city.rou.xml",
    }
    assert {file.name for file in tmp_path.iterdir()} == {"zones.gpkg", *outputs}


def test_manual_analysis_runs_on_demo_release(published_workspace, tmp_path, monkeypatch):
    shutil.copytree(published_workspace.releases, tmp_path / "ghostfleet-demo" / "releases")
    monkeypatch.chdir(tmp_path)
    variables = {}
    for block in re.findall(r"```python\n(.*?)```", MANUAL_PAGE.read_text(), re.DOTALL):
        exec(block, variables)
    top_flows, slowest_roads = variables["top_flows"], variables["slowest_roads"]
    assert len(top_flows) == len(slowest_roads) == 5
    assert (top_flows["trips_low"] < top_flows["trips_high"]).all()
    assert (slowest_roads["speed_kmh"] < slowest_roads["free_flow_kmh"]).all()
