"""Spellings of ids, flags and coordinates, and the checks that detect a misread column."""

import pandas as pd
import pytest

from ghostfleet_resources.errors import InputError, SettingsError
from tests.factories.feeds import (
    HEADER,
    START_S,
    assert_trips_match_rows,
    format_csv,
    ingest_path,
    ingest_text,
    make_rows,
)

ROWS = make_rows()
MANY_ROWS = make_rows([f"cab{index}" for index in range(20)])
NEXT_DAY_S = START_S + 86_400
TRIP_HEADER = HEADER.replace("occupied", "trip_id")


def number_rides(placeholder):
    return [
        row._replace(occupied=index // 8 + 1 if row.occupied else placeholder)
        for index, row in enumerate(ROWS)
    ]


@pytest.mark.parametrize("spelling", ["100000.0", "1e+05", "1.000000000e+05", "0100000"])
def test_reader_requires_a_setting_when_a_vehicle_id_has_two_spellings(spelling):
    first_rows = make_rows(["100000"])
    text = format_csv(first_rows + make_rows([spelling], NEXT_DAY_S))
    with pytest.raises(SettingsError, match=r"gps\.numeric_vehicle_ids") as error:
        ingest_text(text)
    assert "100000" not in str(error.value)
    expected_rows = first_rows + make_rows(["100000"], NEXT_DAY_S)
    assert_trips_match_rows(ingest_text(text, numeric_vehicle_ids=True), expected_rows)
    assert len(ingest_text(text, numeric_vehicle_ids=False).metadata.vehicle_ids) == 2


def test_reader_keeps_the_spelling_of_vehicle_ids_by_default():
    rows = make_rows(["007", "7", "101.0", "12E3", "1.10"])
    assert_trips_match_rows(ingest_text(format_csv(rows)), rows)


@pytest.mark.parametrize("is_numeric", [None, True])
@pytest.mark.parametrize(
    "vehicles", [["3.56938E+14", "17"], ['"3,57E+14"'], ["356938000000000", "861107000000000"]]
)
def test_reader_rejects_vehicle_ids_that_lost_digits(vehicles, is_numeric):
    with pytest.raises(InputError, match="lost digits"):
        ingest_text(format_csv(make_rows(vehicles)), numeric_vehicle_ids=is_numeric)


@pytest.mark.parametrize(("vehicle", "dtype"), [(20_000_589, "float32"), (2**60 + 1, "float64")])
def test_reader_rejects_vehicle_ids_that_a_float_cannot_hold(tmp_path, vehicle, dtype):
    pd.DataFrame(make_rows([vehicle])).astype({"vehicle": dtype}).to_parquet(tmp_path / "a.pq")
    with pytest.raises(InputError, match="lost digits"):
        ingest_path(tmp_path)


@pytest.mark.parametrize("day_count", [1, 3])
def test_reader_rejects_row_numbers_as_vehicle_ids(day_count):
    days = (make_rows(start_s=START_S + 86_400 * day) for day in range(day_count))
    rows = [row._replace(vehicle=index) for day in days for index, row in enumerate(day)]
    with pytest.raises(SettingsError, match=r"gps\.columns\.vehicle"):
        ingest_text(format_csv(rows))


@pytest.mark.parametrize(
    ("vehicles", "start_s", "warning_count"),
    [("cd", NEXT_DAY_S, 1), ("bc", NEXT_DAY_S, 0), ("cd", START_S, 0)],
    ids=["new ids", "shared id", "second depot"],
)
def test_reader_warns_when_vehicle_ids_change_between_files(
    tmp_path, vehicles, start_s, warning_count
):
    (tmp_path / "1.csv").write_text(format_csv(ROWS))
    (tmp_path / "2.csv").write_text(format_csv(make_rows(vehicles, start_s, 2)))
    assert len(ingest_path(tmp_path).warnings) == warning_count


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("{}_2024-03-14.csv", "^([^_]+)_"),
        ("{}/20240314.csv", "^([^/]+)/"),
        ("cab={}/gps.csv", "cab=(.+)/"),
    ],
)
def test_reader_takes_the_vehicle_id_from_part_of_the_path(tmp_path, template, pattern):
    for vehicle, rows in (("a", ROWS[:16]), ("b", ROWS[16:])):
        file = tmp_path / template.format(vehicle)
        file.parent.mkdir(exist_ok=True)
        file.write_text(format_csv(rows, HEADER.replace("vehicle_id", "note")))
    for gps in ({"columns": {"vehicle": "<file name>"}}, {"vehicle_pattern": "(z)"}):
        with pytest.raises(SettingsError, match=r"gps\.vehicle_pattern"):
            ingest_path(tmp_path, **gps)
    for path in (tmp_path, tmp_path / "**" / "*.csv"):
        assert_trips_match_rows(ingest_path(path, vehicle_pattern=pattern), ROWS)


@pytest.mark.parametrize("placeholder", ["-1", "-1.0", r"\N", "None", "[]", "#N/A", "<NA>"])
def test_reader_treats_a_null_trip_id_as_vacant(placeholder):
    assert_trips_match_rows(ingest_text(format_csv(number_rides(placeholder), TRIP_HEADER)), ROWS)


@pytest.mark.parametrize(("placeholder", "value"), [("0", 0), ("0.0", "0"), ("IDLE", "idle")])
def test_reader_rejects_a_trip_id_that_recurs_between_rides(placeholder, value):
    text = format_csv(number_rides(placeholder), TRIP_HEADER)
    with pytest.raises(SettingsError, match=r"gps\.no_trip_values"):
        ingest_text(text)
    assert_trips_match_rows(ingest_text(text, no_trip_values=[value]), ROWS)


def test_reader_accepts_zero_as_a_real_trip_id_and_floats_as_the_same_id():
    rows = [
        row._replace(occupied=(int, float)[index % 2](row.occupied - 1) if row.occupied else "")
        for index, row in enumerate(number_rides(""))
    ]
    assert_trips_match_rows(ingest_text(format_csv(rows, TRIP_HEADER)), ROWS)


@pytest.mark.parametrize(("header", "setting"), [(HEADER, "occupied"), (TRIP_HEADER, "trip")])
@pytest.mark.parametrize("value", ["1", "0"])
def test_reader_rejects_a_ride_column_that_never_varies(header, setting, value):
    with pytest.raises(SettingsError, match=rf"gps\.columns\.{setting}"):
        ingest_text(format_csv([row._replace(occupied=value) for row in MANY_ROWS], header))


@pytest.mark.parametrize(("spelling", "value"), [("{}.0", 1), ("{}", "1.0"), ("{}.0e+00", "1")])
def test_reader_compares_occupied_values_as_numbers(spelling, value):
    rows = [row._replace(occupied=spelling.format(row.occupied)) for row in ROWS]
    assert_trips_match_rows(ingest_text(format_csv(rows), occupied_values=[value]), ROWS)


@pytest.mark.parametrize(("valid", "invalid"), [("true", "False"), ("1", "0.0"), ("A", "V")])
def test_reader_drops_rows_that_are_flagged_invalid(valid, invalid):
    rows = [row._replace(occupied=f"{row.occupied},{valid}") for row in ROWS]
    rows.append(ROWS[2]._replace(time_s=ROWS[2].time_s + 30, occupied=f"1,{invalid}"))
    ingested = ingest_text(format_csv(rows, f"{HEADER},GPS valid"))
    assert_trips_match_rows(ingested, ROWS)
    assert ingested.dropped["invalid_fix"] == 1


def format_degrees_minutes(degrees):
    whole, fraction = divmod(abs(degrees), 1)
    return f"{'-' * (degrees < 0)}{100 * whole + 60 * fraction:.6f}"


@pytest.mark.parametrize(
    ("unit", "format_degrees"),
    [
        ("degrees_e6", lambda degrees: round(degrees * 1e6)),
        ("degrees_e7", lambda degrees: f'"{round(degrees * 1e7):,}"'),
        ("milliarcseconds", lambda degrees: degrees * 3.6e6),
        ("degrees_minutes", format_degrees_minutes),
    ],
)
def test_reader_names_the_coordinate_unit(unit, format_degrees):
    rows = [row._replace(lon=format_degrees(row.lon), lat=format_degrees(row.lat)) for row in ROWS]
    with pytest.raises(InputError, match=rf"gps\.coordinate_unit.*{unit}") as error:
        ingest_text(format_csv(rows))
    assert "gps.crs" not in str(error.value)
    assert_trips_match_rows(ingest_text(format_csv(rows), coordinate_unit=unit), ROWS)


@pytest.mark.parametrize(("header", "separator"), [("lon,lat", "° "), ("lon,E/W,lat,N/S", ",")])
def test_reader_applies_hemispheres(header, separator):
    rows = [
        row._replace(lon=f"{-row.lon}{separator}W", lat=f"{row.lat}{separator}N") for row in ROWS
    ]
    assert_trips_match_rows(ingest_text(format_csv(rows, HEADER.replace("lon,lat", header))), ROWS)
