"""CSV dialects, timestamp formats and bad rows. Every variant must give the same trips."""

import gzip
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostfleet_resources.errors import InputError, InsufficientDataError, SettingsError
from tests.factories.feeds import (
    START_S,
    assert_trips_match_rows,
    format_csv,
    format_local_time,
    ingest_text,
    make_rows,
)

ROWS = make_rows()


def make_utc_formatter(time_format):
    return lambda time_s: datetime.fromtimestamp(time_s, UTC).strftime(time_format)


def make_local_formatter(time_format):
    return lambda time_s: format_local_time(time_s, time_format)


TIME_FORMATTERS = {
    "seconds": str,
    "seconds with a fraction": lambda time_s: f"{time_s}.000",
    "milliseconds": lambda time_s: f"{time_s}000",
    "microseconds": lambda time_s: f"{time_s}000000",
    "nanoseconds": lambda time_s: f"{time_s}000000000",
    "spreadsheet": lambda time_s: f"{(time_s - 7 * 3600) / 86_400 + 25_569:.13g}",
    "iso": make_local_formatter("%Y-%m-%dT%H:%M:%S"),
    "iso utc": make_utc_formatter("%Y-%m-%dT%H:%M:%S.000Z"),
    "iso offset": make_local_formatter("%Y-%m-%d %H:%M:%S-07:00"),
    "short offset": make_local_formatter("%Y-%m-%d %H:%M:%S-07"),
    "spaced offset": make_local_formatter("%Y-%m-%d %H:%M:%S %z"),
    "half-hour offset": lambda time_s: make_utc_formatter("%Y-%m-%d %H:%M +05:30")(time_s + 19_800),
    "named utc": make_utc_formatter("%Y-%m-%d %H:%M:%S UTC"),
    "rfc 2822": make_utc_formatter('"%a, %d %b %Y %H:%M:%S GMT"'),
    "slashes": make_local_formatter("%Y/%m/%d %H:%M:%S"),
    "day first": make_local_formatter("%d/%m/%Y %H:%M"),
    "month first": make_local_formatter("%m/%d/%Y %I:%M:%S %p"),
    "short year": make_local_formatter("%m/%d/%y %H:%M"),
    "dots": make_local_formatter("%d.%m.%Y %H:%M:%S"),
    "iso with pm": make_local_formatter("%Y-%m-%d %I:%M:%S %p"),
    "month name": make_local_formatter("%d-%b-%Y %H:%M:%S"),
    "long month": make_local_formatter('"%B %d, %Y %I:%M %p"'),
    "compact": make_local_formatter("%Y%m%d%H%M%S"),
    "basic iso": make_utc_formatter("%Y%m%dT%H%M%SZ"),
}


@pytest.mark.parametrize("name", TIME_FORMATTERS)
def test_reader_parses_timestamp_format(name):
    assert_trips_match_rows(ingest_text(format_csv(ROWS, format_time=TIME_FORMATTERS[name])), ROWS)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    vehicles=st.lists(
        st.sampled_from(["7", "007", "Zoë", "é'; DROP", "出租车", "1e3"]),
        min_size=1,
        max_size=3,
        unique=True,
    ),
    delimiter=st.sampled_from(",;\t|"),
    decimal_comma=st.booleans(),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    preamble=st.sampled_from(["", "\ufeff", "Fleet export, March\n\n", "\ufeffsep=;\n", "\n"]),
    is_upper_case=st.booleans(),
    is_gzipped=st.booleans(),
    format_time=st.sampled_from(
        [format_local_time, str, TIME_FORMATTERS["day first"], TIME_FORMATTERS["iso offset"]]
    ),
    column_order=st.permutations(range(5)),
    random=st.randoms(use_true_random=True),
)
def test_reader_gives_same_trips_for_any_csv_dialect(
    vehicles,
    delimiter,
    decimal_comma,
    line_end,
    preamble,
    is_upper_case,
    is_gzipped,
    format_time,
    column_order,
    random,
):
    def format_line(cells):
        ordered = (cells[index] for index in column_order)
        return delimiter.join(f'"{cell}"' if delimiter in cell else cell for cell in ordered)

    def format_number(value):
        return str(value).replace(".", "," if decimal_comma else ".")

    rows = make_rows(vehicles)
    body = [
        format_line(
            [
                row.vehicle,
                format_time(row.time_s),
                format_number(row.lon),
                format_number(row.lat),
                str(row.occupied),
            ]
        )
        for row in rows
    ]
    body += [*random.sample(body, 5), "", delimiter * 4]
    random.shuffle(body)
    header = format_line(["Taxi ID", "Date/Time", "Longitude (deg)", "Lat", "Hired"])
    text = preamble + "\n".join([header.upper() if is_upper_case else header, *body])
    content = text.replace("\n", line_end).encode()
    ingested = ingest_text(*((gzip.compress(content), "a.csv.gz") if is_gzipped else (content,)))
    assert_trips_match_rows(ingested, rows)
    assert ingested.row_count == len(rows) + 5


def test_reader_counts_dropped_rows_by_reason():
    first = ROWS[0]
    timestamp, position = format_local_time(START_S + 5), f"{first.lon},{first.lat}"
    invalid_lines = {
        "malformed_row": f"a,{timestamp}",
        "no_vehicle": f" ,{timestamp},{position},1",
        "unreadable_time": f"a,soon,{position},1",
        "impossible_time": f"a,1970-01-01 00:00:00,{position},1",
        "clock_change": f"a,2023-11-05 01:30:00,{position},1",
        "no_position": f"a,{timestamp},0,0,1",
        "not_degrees": f"a,{timestamp},550000,4180000,1",
        "swapped_axes": f"a,{timestamp},{first.lat},{first.lon},1",
        "unreadable_occupancy": f"a,{timestamp},{position},perhaps",
    }
    ingested = ingest_text(format_csv(ROWS) + "\n".join(invalid_lines.values()) + "\n")
    assert_trips_match_rows(ingested, ROWS)
    assert ingested.dropped == {**dict.fromkeys(invalid_lines, 1), "vacant": 8}


def test_reader_requires_day_first_when_dates_are_ambiguous():
    rows = make_rows(start_s=START_S - 10 * 86_400)
    text = format_csv(rows, format_time=make_local_formatter("%d/%m/%Y %H:%M"))
    with pytest.raises(SettingsError, match=r"gps\.day_first"):
        ingest_text(text)
    assert_trips_match_rows(ingest_text(text, day_first=True), rows)


CASES_BY_REQUIRED_SETTING = {
    "gps.columns.vehicle": (
        format_csv(ROWS, header="Wagen,timestamp,lon,lat,occupied"),
        {"columns": {"vehicle": "wagen"}},
    ),
    "gps.columns": (
        format_csv(ROWS, header='"a""; --",b,c,d,e'),
        {
            "columns": {
                "vehicle": 'a"; --',
                "time": "b",
                "lon": "c",
                "lat": "d",
                "occupied": "e",
            }
        },
    ),
    "gps.swap_axes": (
        format_csv(ROWS, header="vehicle_id,timestamp,lat,lon,occupied"),
        {"swap_axes": True},
    ),
    "gps.time_format": (
        format_csv(ROWS, format_time=make_local_formatter("%Hh%M'%S %d%m%y")),
        {"time_format": "%Hh%M'%S %d%m%y"},
    ),
    "gps.occupied_values": (
        format_csv([row._replace(occupied=("libre", "Occupé")[row.occupied]) for row in ROWS]),
        {"occupied_values": ["occupé"]},
    ),
    'gps.encoding = "utf-16"': (format_csv(ROWS).encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("setting", CASES_BY_REQUIRED_SETTING)
def test_reader_error_names_required_setting(setting):
    content, gps = CASES_BY_REQUIRED_SETTING[setting]
    with pytest.raises(InputError, match=re.escape(setting)) as error:
        ingest_text(content)
    assert "122." not in str(error.value)
    assert_trips_match_rows(ingest_text(content, **gps), ROWS)


def test_reader_rejects_file_when_one_vehicle_id_is_misencoded():
    rows = make_rows(["a", "b", "c", "Zoë"])
    content = format_csv(rows).encode("latin-1")
    with pytest.raises(InputError, match=r"gps\.encoding"):
        ingest_text(content)
    assert_trips_match_rows(ingest_text(content, encoding="latin-1"), rows)


def test_reader_treats_naive_times_as_utc_when_clock_is_utc():
    text = format_csv(ROWS, format_time=make_utc_formatter("%Y-%m-%d %H:%M:%S"))
    assert_trips_match_rows(ingest_text(text, clock="utc"), ROWS)


def test_reader_joins_date_and_time_columns():
    header = "vehicle,date,time,lon,lat,occupied"
    assert_trips_match_rows(
        ingest_text(format_csv(ROWS, header, make_local_formatter("%d/%m/%Y,%H:%M:%S"))), ROWS
    )


@pytest.mark.parametrize("content", ["", "\n\n", format_csv([])])
def test_reader_rejects_file_without_rows(content):
    with pytest.raises(InsufficientDataError, match=r"gps\.path"):
        ingest_text(content)


@pytest.mark.parametrize(
    ("content", "name", "keyword"),
    [
        (format_csv(ROWS)[:-15], "a.csv", "middle of a row"),
        (gzip.compress(format_csv(ROWS).encode(), mtime=0)[:-30], "a.csv.gz", "gzip"),
        (gzip.compress(format_csv(ROWS * 99).encode(), mtime=0)[:-30], "a.csv.gz", "gzip"),
        (b"PAR1 and no more", "a.parquet", "truncated"),
        (b"PK\x03\x04\x00\x00", "a.xlsx", "workbook"),
        (format_csv(ROWS).replace("\nb,", '\n"b,', 1), "a.csv", "quotation mark.* line 18"),
        (format_csv([row._replace(lon=2.3, lat=48.8) for row in ROWS]), "a.csv", "roads.source"),
        (
            format_csv(ROWS, format_time=lambda time_s: time_s - time_s % 300),
            "a.csv",
            "gps.columns.vehicle",
        ),
        (format_csv(ROWS, format_time=lambda time_s: time_s - START_S), "a.csv", "2000 to 2089"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_reader_rejects_invalid_file(content, name, keyword):
    with pytest.raises(InputError, match=keyword):
        ingest_text(content, name)


@pytest.mark.parametrize(
    "transition", [datetime(2024, 3, 10, 10, tzinfo=UTC), datetime(2024, 11, 3, 9, tzinfo=UTC)]
)
def test_reader_converts_local_times_around_daylight_saving_transition(transition):
    before = make_rows(["a"], int(transition.timestamp()) - 3600 - 960)
    after = make_rows(["b"], int(transition.timestamp()) + 3600)
    assert_trips_match_rows(ingest_text(format_csv(before + after)), before + after)


def test_reader_distinguishes_ten_character_serial_date_from_unix_time():
    rows = make_rows(start_s=START_S + 37 * 60)
    text = format_csv(rows, format_time=TIME_FORMATTERS["spreadsheet"])
    assert ",45365.5625," in text
    assert_trips_match_rows(ingest_text(text), rows)
