"""The files of a release candidate: what other tools and the gates read from them."""

import shutil
from dataclasses import replace

import duckdb
import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ghostfleet_assets.core import routes as core_routes
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.export.candidate import CandidateSource, write_candidate
from ghostfleet_assets.export.constants import (
    DATA_FILES,
    EMPTY_LEGS_FILE,
    EMPTY_ROUTES_FILE,
    ROADS_FILE,
    ROUTES_FILE,
    TRAJECTORIES_FILE,
    TRAJECTORY_COLUMNS,
    TRIPS_FILE,
    list_data_files,
)
from ghostfleet_assets.export.reading import read_fixes
from ghostfleet_assets.export.routes import compute_entry_times_s
from ghostfleet_assets.export.trajectories import build_trajectory_table, write_trajectories
from ghostfleet_assets.export.trip_groups import list_trip_groups
from ghostfleet_assets.gates.exported_files import read_candidate
from ghostfleet_assets.gates.jitter.files import check_exported_files
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.settings.export import ReleaseSettings
from tests.factories.fleets import BLOCK_M, NETWORK, SETTINGS, translate_trips
from tests.factories.synthetic_fleets import make_synthetic_fleet

FLEET = make_synthetic_fleet()
SAMPLE = FLEET.rides
SOURCE = CandidateSource(FLEET, NETWORK, "Asia/Shanghai")
EXTRA_FORMATS = ("gpkg", "csv")


@pytest.fixture(scope="module")
def candidate_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("candidate")
    settings = SETTINGS.model_copy(update={"release": ReleaseSettings(formats=EXTRA_FORMATS)})
    write_candidate(SOURCE, settings, directory, np.random.default_rng(0))
    return directory


@pytest.fixture
def candidate_copy(candidate_directory, tmp_path):
    return shutil.copytree(candidate_directory, tmp_path / "copy")


def get_jitter_verdicts(directory, *formats):
    groups = list_trip_groups(FLEET)
    result = check_exported_files(groups, directory, formats, NETWORK.crs, SETTINGS.jitter)
    return {verdict.name: verdict for verdict in result.verdicts}


def read_trajectory_table(directory, offset_m=0):
    trips = read_fixes(directory / TRAJECTORIES_FILE).project(NETWORK.crs)
    return build_trajectory_table(translate_trips(trips, offset_m), NETWORK.crs)


def test_candidate_has_documented_files_and_columns(candidate_directory):
    names = {file.name for file in candidate_directory.iterdir()}
    assert names == set(list_data_files(EXTRA_FORMATS, has_empty_legs=True))
    for name, (_, columns) in DATA_FILES.items():
        assert pq.read_schema(candidate_directory / name).names == list(columns)


@pytest.mark.parametrize("empty_legs", [None, FLEET.empty_legs.take(np.arange(0))])
def test_candidate_omits_leg_files_without_legs(tmp_path, empty_legs):
    source = replace(SOURCE, fleet=replace(FLEET, empty_legs=empty_legs))
    write_candidate(source, SETTINGS, tmp_path, np.random.default_rng(0))
    names = {file.name for file in tmp_path.iterdir()}
    assert names == {TRIPS_FILE, TRAJECTORIES_FILE, ROUTES_FILE, ROADS_FILE}
    assert read_candidate(tmp_path, source).empty_legs is None


def test_candidate_passes_jitter_tests_in_every_format(candidate_directory):
    verdicts = get_jitter_verdicts(candidate_directory, *EXTRA_FORMATS)
    assert all(verdict.passed for verdict in verdicts.values())


@pytest.mark.parametrize("name", ["trajectories.parquet", "trajectories.gpkg"])
def test_trajectories_open_in_geopandas_with_crs_and_times(candidate_directory, name):
    read_frame = geopandas.read_parquet if name.endswith("parquet") else geopandas.read_file
    frame = read_frame(candidate_directory / name)
    assert list(frame) == list(TRAJECTORY_COLUMNS)
    assert frame.crs.equals("OGC:CRS84", ignore_axis_order=True)
    assert (frame.geometry.x == frame["lon"]).all()
    assert (frame.geometry.y == frame["lat"]).all()
    assert str(frame["timestamp"].dt.tz) == "UTC"
    assert frame["timestamp"][0].timestamp() == SAMPLE.trips.time_s[0]


@pytest.mark.parametrize("name", ["trajectories.parquet", "trajectories.csv"])
def test_trajectories_join_to_routes_in_duckdb(candidate_directory, name):
    query = f"""
        SELECT count(DISTINCT trip_id), any_value(typeof(timestamp))
        FROM '{candidate_directory / name}'
        JOIN '{candidate_directory / ROUTES_FILE}' USING (trip_id)"""
    assert duckdb.sql(query).fetchall() == [(len(SAMPLE), "TIMESTAMP WITH TIME ZONE")]


def test_trips_agree_with_fixes_and_routes(candidate_directory):
    trips = pq.read_table(candidate_directory / TRIPS_FILE).to_pandas().set_index("trip_id")
    fixes = pq.read_table(candidate_directory / TRAJECTORIES_FILE).to_pandas().groupby("trip_id")
    routes = pq.read_table(candidate_directory / ROUTES_FILE).to_pandas().groupby("trip_id")
    for columns, expected in (
        (["vehicle_id", "start_time", "origin_lon", "origin_lat"], fixes.first()),
        (["vehicle_id", "end_time", "destination_lon", "destination_lat"], fixes.last()),
    ):
        assert (trips[columns].to_numpy() == expected.drop(columns="geometry").to_numpy()).all()
    local_start = trips["start_time"].dt.tz_convert("Asia/Shanghai").dt.tz_localize(None)
    assert trips["start_local"].equals(local_start)
    assert trips["duration_s"].equals((trips["end_time"] - trips["start_time"]).dt.total_seconds())
    assert (routes["length_m"].sum() - trips["distance_m"]).between(0, 2 * BLOCK_M).all()
    assert routes["entry_time"].first().equals(trips["start_time"])
    assert (routes["entry_time"].last() <= trips["end_time"]).all()
    assert routes["entry_time"].is_monotonic_increasing.all()
    assert trips["shift_id"].tolist() == FLEET.chains.shift.tolist()
    assert np.array_equal(trips[["origin_external", "destination_external"]], SAMPLE.external_ends)


def test_empty_legs_have_their_own_trip_ids(candidate_directory):
    expected_ids = list(range(len(SAMPLE), len(SAMPLE) + len(FLEET.empty_legs)))
    for name in (EMPTY_LEGS_FILE, EMPTY_ROUTES_FILE):
        trip_ids = pq.read_table(candidate_directory / name)["trip_id"]
        assert trip_ids.unique().to_pylist() == expected_ids


def test_roads_open_in_geopandas_and_join_to_routes(candidate_directory):
    roads = geopandas.read_parquet(candidate_directory / ROADS_FILE).set_index("edge_id")
    routes = pq.read_table(candidate_directory / ROUTES_FILE).to_pandas()
    shared_columns = ["from_node", "to_node", "length_m"]
    assert np.allclose(roads.to_crs(NETWORK.crs).length, roads["length_m"], atol=0.05)
    assert np.array_equal(roads.loc[routes["edge_id"], shared_columns], routes[shared_columns])
    assert routes["to_node"].tolist() == list(1000 + NETWORK.edge_head[SAMPLE.routes.edges])


def test_entry_times_interpolate_between_fixes_and_include_stops():
    routes = Routes(np.array([0, 4, 5]), SAMPLE.routes.edges[:5])
    time_s = np.array([0.0, 30, 90, 110, 500, 600])
    trips = Trips(np.array([0, 4, 6]), np.zeros(2, int), time_s, np.zeros((6, 2)))
    along_m = np.array([0.5, 2, 2, 4, 0, 0]) * BLOCK_M
    entry_s = compute_entry_times_s(RoutedTrips(trips, routes, along_m), NETWORK)
    assert entry_s == pytest.approx([0, 10, 30, 100, 500])


def test_read_candidate_returns_jittered_fleet_written_in_chunks(
    candidate_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(core_routes, "_ROUTES_PER_CHUNK", 400)
    write_candidate(SOURCE, SETTINGS, tmp_path, np.random.default_rng(0))
    exported = read_candidate(tmp_path, SOURCE)
    routes = pq.read_table(tmp_path / ROUTES_FILE)
    assert routes.equals(pq.read_table(candidate_directory / ROUTES_FILE))
    offset_m = np.linalg.norm(exported.empty_legs.trips.xy - FLEET.empty_legs.trips.xy, axis=1)
    assert 0 < offset_m.min() < offset_m.max() <= SETTINGS.jitter.radius_m


def test_lattice_fails_when_one_format_is_rounded(candidate_copy):
    table = read_trajectory_table(candidate_copy)
    rounded = table.set_column(3, "lon", pc.round(table["lon"], 5))
    write_trajectories(rounded, candidate_copy / "trajectories.csv")
    verdict = get_jitter_verdicts(candidate_copy, "csv")["lattice"]
    assert not verdict.passed
    assert "trajectories.csv" in verdict.figures["file"]


def test_subject_stability_fails_when_legs_are_not_jittered(candidate_copy):
    table = build_trajectory_table(FLEET.empty_legs.trips, NETWORK.crs, len(SAMPLE))
    write_trajectories(table, candidate_copy / EMPTY_LEGS_FILE)
    assert not get_jitter_verdicts(candidate_copy)["subject_stability"].passed


def test_export_check_rejects_formats_with_different_positions(candidate_copy):
    table = read_trajectory_table(candidate_copy, offset_m=0.01)
    write_trajectories(table, candidate_copy / "trajectories.csv")
    with pytest.raises(RefusedError, match=r"trajectories\.parquet, trajectories\.csv"):
        get_jitter_verdicts(candidate_copy, "csv")


@pytest.mark.parametrize("suffix", ["parquet", "gpkg"])
def test_export_check_rejects_geometry_that_differs_from_lonlat(candidate_copy, suffix):
    unjittered = build_trajectory_table(SAMPLE.trips, NETWORK.crs)["geometry"]
    table = read_trajectory_table(candidate_copy).set_column(5, "geometry", unjittered)
    (file := candidate_copy / f"trajectories.{suffix}").unlink()
    write_trajectories(table, file)
    with pytest.raises(RefusedError, match=file.name):
        get_jitter_verdicts(candidate_copy, "gpkg")


def test_export_check_rejects_extra_column_in_csv(candidate_copy):
    table = read_trajectory_table(candidate_copy)
    table = table.append_column("raw_lon", table["lon"])
    write_trajectories(table, candidate_copy / "trajectories.csv")
    with pytest.raises(RefusedError, match=r"trajectories\.csv"):
        get_jitter_verdicts(candidate_copy, "csv")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        (name, column)
        for name, (_, columns) in DATA_FILES.items()
        for column in columns
        if column
        not in ("length_m", "free_flow_kmh", "osm_way_ids", "name", "highway")  # Constant here.
    ],
)
def test_read_candidate_rejects_any_changed_column(candidate_copy, name, column):
    table = pq.read_table(candidate_copy / name)
    shifted = table[column].take(np.roll(np.arange(len(table)), 1))
    pq.write_table(
        table.set_column(table.column_names.index(column), column, shifted), candidate_copy / name
    )
    with pytest.raises((RefusedError, InputError), match=name):
        read_candidate(candidate_copy, SOURCE)


@pytest.mark.parametrize("name", [TRIPS_FILE, EMPTY_LEGS_FILE, EMPTY_ROUTES_FILE])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda table: table[:-1],
        lambda table: pa.concat_tables([table, table[-1:]]),
        lambda table: table.append_column("extra", table["trip_id"]),
    ],
)
def test_read_candidate_rejects_other_rows_or_columns(candidate_copy, name, corrupt):
    pq.write_table(corrupt(pq.read_table(candidate_copy / name)), candidate_copy / name)
    with pytest.raises(RefusedError, match=name):
        read_candidate(candidate_copy, SOURCE)


def test_read_candidate_rejects_banned_turn(candidate_directory):
    network = replace(NETWORK, banned_turns=FLEET.empty_legs.routes.edges[None, :2])
    with pytest.raises(RefusedError, match="a turn"):
        read_candidate(candidate_directory, replace(SOURCE, network=network))
