"""What a file declares about its clock, and dates that are apart from their times."""

from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ghostfleet_resources.errors import InputError, SettingsError
from tests.factories.feeds import (
    START_S,
    TIMEZONE,
    assert_trips_match_rows,
    format_csv,
    format_local_time,
    ingest_path,
    ingest_text,
    make_rows,
)

ROWS = make_rows()
MORNING_ROWS = make_rows(start_s=START_S - 3 * 3600)


def format_rows(time_format, time_header="timestamp", rows=ROWS, utc_offset_h=None):
    def format_time(time_s):
        if utc_offset_h is None:
            return format_local_time(time_s, time_format)
        zone = timezone(timedelta(hours=utc_offset_h))
        return datetime.fromtimestamp(time_s, zone).strftime(time_format)

    return format_csv(rows, f"vehicle,{time_header},lon,lat,occupied", format_time)


@pytest.mark.parametrize(
    ("name", "utc_offset_h"),
    [
        ("timestamp_utc", 0),
        ("Time (GMT)", 0),
        ("UTCTime", 0),
        ("Time [UTC+05:30]", 5.5),
        ("Time (GMT-3)", -3),
    ],
)
def test_reader_honors_the_offset_in_a_column_name(name, utc_offset_h):
    text = format_rows("%F %T", name, utc_offset_h=utc_offset_h)
    with pytest.raises(InputError, match=r"gps\.clock"):
        ingest_text(text)
    assert_trips_match_rows(ingest_text(text, clock="declared"), ROWS)


@pytest.mark.parametrize(
    ("text", "gps"),
    [
        (format_csv(ROWS, "vehicle,time_utc,lon,lat,occupied", str), {}),
        (format_rows("%F %T", "time_utc"), {"clock": "local"}),
        (format_rows("%F %T", "outcome_mgmt"), {"columns": {"time": "outcome_mgmt"}}),
        (format_rows("%F %T"), {"clock": "declared"}),
    ],
    ids=["Unix time", "overridden", "no declaration", "local by default"],
)
def test_reader_applies_no_declared_offset(text, gps):
    assert_trips_match_rows(ingest_text(text, **gps), ROWS)


def write_int96_parquet(file, times, metadata=None, **options):
    table = pa.Table.from_pylist([row._asdict() for row in ROWS]).drop_columns("time_s")
    table = table.append_column("time", times).replace_schema_metadata(metadata)
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, **options)


@pytest.mark.parametrize(
    ("zone", "options"),
    [
        (None, {"store_schema": False}),
        (None, {"metadata": {"org.apache.spark.version": "4"}}),
        ("UTC", {}),
    ],
    ids=["Hive", "Spark", "Arrow"],
)
def test_reader_treats_int96_as_utc(tmp_path, zone, options):
    times = pa.array([row.time_s for row in ROWS], pa.timestamp("s", zone))
    write_int96_parquet(tmp_path / "a.parquet", times, **options)
    with pytest.raises(InputError, match=r"gps\.clock"):
        ingest_path(tmp_path)
    assert_trips_match_rows(ingest_path(tmp_path, clock="declared"), ROWS)


def test_reader_treats_int96_as_local_when_arrow_declares_it_naive(tmp_path):
    times = pa.array([row.time_s - 7 * 3600 for row in ROWS], pa.timestamp("s"))
    write_int96_parquet(tmp_path / "a.parquet", times)
    assert_trips_match_rows(ingest_path(tmp_path), ROWS)


@pytest.mark.parametrize(
    ("written_format", "time_format"),
    [
        ("%F 00:00:00,%T", None),
        ("%m/%d/%Y 12:00:00 AM,%I:%M:%S %p", None),
        ("%Y%m%d.0,1899-12-30 %T", None),
        ("%Y%m%d,%H%M%S", "%Y%m%d %H%M%S"),
        ("%y%m%d.0,%-H%M%S.0", "%y%m%d %H%M%S"),
        ("%F,%-H%M%S", "%H%M%S"),
        ("%F 00:00:00,%Hh%M", "%Y-%m-%d %Hh%M"),
        ("%A,%F %T", "%Y-%m-%d %H:%M:%S"),
    ],
)
def test_reader_joins_date_and_time(written_format, time_format):
    text = format_rows(written_format, "date,time", MORNING_ROWS)
    assert_trips_match_rows(ingest_text(text, time_format=time_format), MORNING_ROWS)


@pytest.mark.parametrize("time_format", [None, "%H:%M:%S"])
@pytest.mark.parametrize(
    "gps", [{"fixed_date": date(2024, 3, 14)}, {"columns": {"date": "<file name>"}}]
)
def test_reader_requires_a_date_when_times_have_none(time_format, gps):
    text, name = format_rows("%T"), "gps_20240314.csv"
    with pytest.raises(InputError, match=r"no date.*gps\.fixed_date"):
        ingest_text(text, name, time_format=time_format)
    assert_trips_match_rows(ingest_text(text, name, time_format=time_format, **gps), ROWS)


@pytest.mark.parametrize(
    ("written_format", "time_format"),
    [
        ("%F %T %Z", None),
        ("%m/%d/%Y %I:%M %p %Z", None),
        (f"%F %T {TIMEZONE}", None),
        ("%a %b %d %T %Z %Y", "%a %b %d %H:%M:%S %Z %Y"),
    ],
)
def test_reader_parses_zone_names_in_the_repeated_hour(written_format, time_format):
    transition_s = int(datetime(2024, 11, 3, 9, tzinfo=UTC).timestamp())
    rows = make_rows(start_s=transition_s - 240) if "%Z" in written_format else ROWS
    text = format_rows(written_format, rows=rows)
    assert_trips_match_rows(ingest_text(text, time_format=time_format, day_first=False), rows)


def test_reader_rejects_an_abbreviation_of_another_zone():
    with pytest.raises(InputError, match=r"abbreviation.*gps\.timezone"):
        ingest_text(format_rows("%F %T CST"))


@pytest.mark.parametrize(
    ("written_format", "gps"),
    [("%y-%m-%d %T", {"time_format": "%y-%m-%d %H:%M:%S"}), ("%d.%m.%y %T", {"day_first": True})],
)
def test_reader_rejects_an_ambiguous_two_digit_year(written_format, gps):
    with pytest.raises(SettingsError, match=r"gps\.time_format.*gps\.day_first"):
        ingest_text(format_rows(written_format))
    assert_trips_match_rows(ingest_text(format_rows(written_format), **gps), ROWS)


def test_reader_rejects_day_first_when_only_the_last_part_of_dates_varies():
    rows = ROWS + make_rows(start_s=START_S + 86_400)
    with pytest.raises(SettingsError, match=r"gps\.time_format"):
        ingest_text(format_rows("%y-%m-%d %T", rows=rows), day_first=True)
