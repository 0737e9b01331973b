"""Columns by position or nested name, and errors that name the format or the columns."""

import bz2

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ghostfleet_resources.errors import InputError, SettingsError
from tests.factories.feeds import (
    assert_trips_match_rows,
    format_csv,
    ingest_path,
    ingest_text,
    make_rows,
)

ROWS = make_rows(["secret"])
POSITIONS = {"vehicle": 1, "time": 2, "lon": 3, "lat": 4, "occupied": 5}


@pytest.mark.parametrize("header", ["", "Export\na,a,b,b,", "vehicle,time,lat,lon,hired"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_reader_selects_columns_by_position(header, delimiter):
    text = format_csv(ROWS, header).lstrip().replace(",", delimiter)
    ingested = ingest_text(text, columns=POSITIONS)
    assert_trips_match_rows(ingested, ROWS)
    assert ingested.row_count == len(ROWS)


def test_reader_asks_for_positions_without_quoting_a_row_when_there_is_no_header():
    with pytest.raises(SettingsError, match=r"5 columns and no header.*position") as error:
        ingest_text(format_csv(ROWS, "").lstrip())
    assert "secret" not in str(error.value)
    assert "122." not in str(error.value)


def test_reader_lists_the_columns_when_it_knows_none():
    with pytest.raises(SettingsError, match="'Wagen', 'Zeit', 'Länge', 'Breite', 'besetzt'"):
        ingest_text(format_csv(ROWS, "Wagen,Zeit,Länge,Breite,besetzt"))


def test_reader_detects_dotted_names():
    header = "id,trip.id,entity.vehicle.id,entity.time,entity.pos.lng,entity.pos.lat,meter.hired"
    rows = [row._replace(vehicle=f"{index},1,{row.vehicle}") for index, row in enumerate(ROWS)]
    assert_trips_match_rows(ingest_text(format_csv(rows, header), columns={"trip": ""}), ROWS)


@pytest.mark.parametrize("columns", [{}, {"lon": "vehicle.position.longitude"}])
def test_reader_reads_nested_parquet_fields(tmp_path, columns):
    records = [
        {
            "occupied": row.occupied,
            "vehicle": {
                "position": {"latitude": row.lat, "longitude": row.lon},
                "id": row.vehicle,
                "timestamp": row.time_s,
            },
        }
        for row in ROWS
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert_trips_match_rows(ingest_path(tmp_path, columns=columns), ROWS)


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        ('{"vehicle_id": "a", "timestamp": 1, "lon": 1.5, "lat": 2.5}\n', "JSON"),
        ('[\n  {"vehicle_id": "a"}\n]', "JSON"),
        ('<?xml version="1.0"?>\n<gpx version="1.1">', "GPX"),
        ('<?xml version="1.0"?>\n<kml>', "KML"),
        ("$GPRMC,123519,A,4807.038,N,01131.000,E\n", "NMEA"),
        (bz2.compress(b"text"), "bzip2"),
    ],
)
def test_reader_names_an_unsupported_format(content, format_name):
    with pytest.raises(InputError, match=f"is .*{format_name}.*CSV or Parquet"):
        ingest_text(content)
