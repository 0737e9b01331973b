"""Parquet, the formats of public taxi datasets, and directories of input files."""

import json
from itertools import groupby

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.ingest.readers import files
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.template import create_workspace
from tests.factories.feeds import (
    NETWORK,
    START_S,
    TIMEZONE,
    assert_trips_match_rows,
    format_csv,
    format_local_time,
    ingest_path,
    ingest_text,
    make_rows,
    make_settings,
)

ROWS = make_rows()


def make_data_frame():
    table = pd.DataFrame(ROWS).astype({"occupied": bool})
    return table.assign(timestamp=pd.to_datetime(table.pop("time_s"), unit="s", utc=True))


def group_by_vehicle(rows):
    return {vehicle: list(group) for vehicle, group in groupby(rows, lambda row: row.vehicle)}


@pytest.mark.parametrize(
    "convert_time",
    [
        lambda time: time,
        lambda time: time.dt.tz_convert(TIMEZONE).dt.as_unit("ns"),
        lambda time: time.dt.tz_convert(TIMEZONE).dt.tz_localize(None).dt.as_unit("ns"),
        lambda time: time.dt.as_unit("ms").astype("int64"),
        lambda time: time.astype(str),
    ],
    ids=["utc", "aware", "naive", "milliseconds", "text"],
)
def test_reader_parses_parquet_timestamp_type(tmp_path, convert_time):
    table = make_data_frame()
    table.assign(timestamp=convert_time(table.timestamp)).to_parquet(tmp_path / "a.pq")
    assert_trips_match_rows(ingest_path(tmp_path), ROWS)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_reader_uses_geoparquet_crs(tmp_path, crs, encoding):
    table = make_data_frame()
    points = gpd.points_from_xy(table.pop("lon"), table.pop("lat"), crs="EPSG:4326").to_crs(crs)
    file = tmp_path / "a.parquet"
    gpd.GeoDataFrame(table, geometry=points).to_parquet(file, geometry_encoding=encoding)
    assert_trips_match_rows(ingest_path(file), ROWS)


def test_reader_requires_crs_when_coordinates_are_projected():
    xy = to_xy(np.array([(row.lon, row.lat) for row in ROWS]), NETWORK.crs)
    text = format_csv([row._replace(lon=x, lat=y) for row, (x, y) in zip(ROWS, xy, strict=True)])
    with pytest.raises(InputError, match=r"32 of 32 rows.*gps\.crs"):
        ingest_text(text)
    with pytest.raises(SettingsError, match=r"'meters'.*gps\.crs"):
        ingest_text(text, crs="meters")
    assert_trips_match_rows(ingest_text(text, crs=NETWORK.crs), ROWS)


def test_reader_parses_cabspotting(tmp_path):
    for vehicle, rows in group_by_vehicle(ROWS).items():
        lines = (f"{row.lat} {row.lon} {row.occupied} {row.time_s}\n" for row in reversed(rows))
        (tmp_path / f"new_{vehicle}.txt").write_text("".join(lines))
    (tmp_path / "_cabs.txt").write_text('<cab id="a" updates="16"/>\n')
    (tmp_path / "README").write_text("Mobility traces of taxi cabs.\n")
    assert_trips_match_rows(ingest_path(tmp_path), ROWS)


def test_reader_parses_rome_with_latitude_first():
    rides = [row for row in ROWS if row.occupied][:6]
    lines = (
        f"a;{format_local_time(row.time_s)}.000000-07;POINT({row.lat} {row.lon})\n" for row in rides
    )
    ingested = ingest_text("".join(lines), "taxi_february.txt")
    assert_trips_match_rows(ingested, rides)
    assert not ingested.fleet.feed.marks_rides


def test_reader_parses_t_drive_with_local_times_and_empty_files(tmp_path):
    rides = [row for row in make_rows(["1"]) if row.occupied][:6]
    lines = (f"1,{format_local_time(row.time_s)},{row.lon},{row.lat}\r\n" for row in rides)
    (tmp_path / "1.txt").write_text("".join(lines))
    (tmp_path / "2.txt").touch()
    assert_trips_match_rows(ingest_path(tmp_path), rides)


def test_reader_parses_porto_with_one_trip_per_row():
    ride = [row for row in make_rows(["20000589"]) if row.occupied][:6]
    polyline = json.dumps([[row.lon, row.lat] for row in ride])
    ingested = ingest_text(
        '"TRIP_ID","CALL_TYPE","TAXI_ID","TIMESTAMP","MISSING_DATA","POLYLINE"\n'
        f'"1","C","20000589","{START_S}","False","{polyline}"\n'
        f'"2","C","20000589","{START_S + 900}","True","{polyline}"\n'
        f'"3","C","20000589","{START_S + 1800}","False","[]"\n'
    )
    expected = [row._replace(time_s=START_S + 15 * index) for index, row in enumerate(ride)]
    assert_trips_match_rows(ingested, expected)
    assert ingested.dropped == {"marked_incomplete": 6, "no_position": 1}


def test_reader_separates_consecutive_rides_by_trip_id():
    rides = [row for row in ROWS if row.occupied]
    rows_with_trip_ids = [
        row._replace(occupied=f"T{index // 6 % 2}") for index, row in enumerate(rides)
    ]
    text = format_csv(
        [*rows_with_trip_ids, ROWS[0]._replace(occupied="")], "taxi,time,lon,lat,Trip ID"
    )
    assert_trips_match_rows(ingest_text(text), ROWS)


def test_reader_accepts_directory_of_mixed_formats_and_glob(tmp_path):
    directory = tmp_path / "it's [2024]"
    (directory / "vehicle=x").mkdir(parents=True)
    (directory / "vehicle=x" / "day[1]*.csv").write_text(format_csv(ROWS[:10]).replace(",", ";"))
    make_data_frame()[10:].to_parquet(directory / "day2.parquet")
    assert_trips_match_rows(ingest_path(directory), ROWS)
    assert ingest_path(tmp_path / "*" / "*.parquet").row_count == len(ROWS) - 10


def test_reader_takes_vehicle_id_from_file_name(tmp_path):
    for vehicle, rows in group_by_vehicle(ROWS).items():
        text = format_csv(rows, "note,time,lon,lat,occupied")
        (tmp_path / f"{vehicle}.csv").write_text(text)
    assert_trips_match_rows(ingest_path(tmp_path, columns={"vehicle": "<file name>"}), ROWS)


def test_reader_error_omits_file_name_and_coordinates(tmp_path):
    (tmp_path / "cab1.csv").write_text(format_csv(ROWS))
    (tmp_path / "cab2.csv").write_text("cab2,-122.4,37.7\n")
    with pytest.raises(InputError, match="File 2 of 2") as error:
        ingest_path(tmp_path)
    assert "cab2" not in str(error.value)
    assert "122" not in str(error.value).replace(str(tmp_path), "")


def test_reader_rejects_files_with_different_segmentation_modes(tmp_path):
    (tmp_path / "1.csv").write_text(format_csv(ROWS))
    (tmp_path / "2.csv").write_text(format_csv(ROWS, "vehicle,time,lon,lat,note"))
    with pytest.raises(InputError, match=r"gps\.columns\.trip or gps\.columns\.occupied"):
        ingest_path(tmp_path)


def test_find_files_rejects_path_without_files(tmp_path):
    with pytest.raises(InputError, match=r"gps\.path.*nowhere"):
        ingest_path(tmp_path / "nowhere")


def test_find_files_rejects_input_over_limits(tmp_path, monkeypatch):
    (tmp_path / "1.csv").write_text("1234")
    (tmp_path / "2.csv").write_text("1234")
    monkeypatch.setattr(files, "MAX_BYTES", 7)
    with pytest.raises(InputError, match=r"0 GB.*gps\.path"):
        ingest_path(tmp_path)
    monkeypatch.setattr(files, "MAX_FILES", 1)
    with pytest.raises(InputError, match=r"1 files.*gps\.path"):
        ingest_path(tmp_path)


@pytest.mark.parametrize(
    "name", ["private", "candidates", "releases", "withdrawn", "models", "dagster", "roads", "maps"]
)
def test_find_files_skips_workspace_output(tmp_path, name):
    (tmp_path / "1.csv").write_text(format_csv(ROWS[:10]))
    workspace = create_workspace(tmp_path / "ws", make_settings(tmp_path).model_dump())
    (workspace.root / "2.csv").write_text(format_csv(ROWS[10:]))
    (nested_directory := workspace.root / name / "nested").mkdir(parents=True)
    for directory in (nested_directory, nested_directory.parent):
        make_data_frame().to_parquet(directory / "fixes.parquet")
    for gps_path in (tmp_path, tmp_path / "**" / "*", workspace.root / ".."):
        assert ingest_path(gps_path).row_count == len(ROWS)
