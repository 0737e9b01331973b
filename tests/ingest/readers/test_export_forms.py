"""One fleet, written in seeded random combinations of export forms, gives one set of trips."""

import csv
import gzip
import io
import random
import zipfile
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import pytest

from ghostfleet_resources.errors import InputError
from tests.factories.feeds import (
    START_S,
    assert_trips_match_rows,
    format_local_time,
    ingest_path,
    make_rows,
)

ROWS = make_rows(["101", "102", "103"], START_S - 3 * 3600)


@dataclass(frozen=True)
class Form:
    """One way to write some columns.

    Attributes:
        cells: By column name, a function of the row and its index.
        gps: The settings without which the form must be rejected.
    """

    cells: dict
    gps: dict = field(default_factory=dict)


def write_local(time_format):
    return lambda row, _: format_local_time(row.time_s, time_format)


def write_utc(time_format):
    return lambda row, _: datetime.fromtimestamp(row.time_s, UTC).strftime(time_format)


def write_trip_id(placeholder):
    return lambda row, index: (
        f"{index // 8 + 1}{'.0' * (index % 2)}" if row.occupied else placeholder
    )


def write_position(lon_name, lat_name, format_degrees):
    return {
        lon_name: lambda row, _: format_degrees(row.lon),
        lat_name: lambda row, _: format_degrees(row.lat),
    }


FORMS = [
    [
        Form({"vehicle_id": lambda row, _: row.vehicle}),
        Form({"id": lambda _, index: index, "entity.vehicle.id": lambda row, _: row.vehicle}),
        Form(
            {"cab": lambda row, index: row.vehicle + ".0" * (index % 2)},
            {"numeric_vehicle_ids": True},
        ),
        Form(
            {"id": lambda _, index: index, "Wagen": lambda row, _: row.vehicle},
            {"columns": {"vehicle": "Wagen"}},
        ),
    ],
    [
        Form({"timestamp": write_local("%F %T")}),
        Form({"timestamp": write_local("%d/%m/%Y %T %Z")}),
        Form({"time_utc": lambda row, _: f"{row.time_s:.9e}"}),
        Form({"Time (UTC)": write_utc("%F %T")}, {"clock": "declared"}),
        Form({"date": write_local("%F 00:00:00"), "time": write_local("%T")}),
        Form(
            {"date": write_local("%Y%m%d"), "time": write_local("%-H%M%S")},
            {"time_format": "%H%M%S"},
        ),
        Form({"time": write_local("%T")}, {"fixed_date": date(2024, 3, 14)}),
        Form({"time": write_local("%y/%m/%d %T")}, {"time_format": "%y/%m/%d %H:%M:%S"}),
    ],
    [
        Form(write_position("lon", "lat", str)),
        Form(write_position("pos.longitude", "pos.latitude", lambda degrees: f"{degrees:.9E}")),
        Form(write_position("x", "y", lambda degrees: str(degrees).replace(".", ","))),
        Form(
            write_position("lng", "lat", lambda degrees: round(degrees * 1e6)),
            {"coordinate_unit": "degrees_e6"},
        ),
        Form({"wkt": lambda row, _: f"POINT ({row.lon} {row.lat})"}),
    ],
    [
        Form({"occupied": lambda row, _: float(row.occupied)}),
        Form(
            {"status": lambda row, _: ("libre", "occupé")[row.occupied]},
            {"occupied_values": ["occupé"]},
        ),
        Form({"trip_id": write_trip_id(r"\N")}),
        Form({"trip_id": write_trip_id("0")}, {"no_trip_values": ["0"]}),
    ],
    [
        Form({}),
        Form({"valid": lambda *_: "true"}),
        Form({"note": lambda _, index: {5: 'a "b";\nc', 9: "STRAY"}.get(index, "")}),
    ],
]


def write_file(path, table, generator, delimiter, encoding):
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=delimiter,
        lineterminator=generator.choice(["\n", "\r\n", "\r"]),
        quoting=generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows(table)
    content = (
        text.getvalue().replace(f"{delimiter}STRAY", f'{delimiter}"5 dollars').encode(encoding)
    )
    suffix = generator.choice(["", ".csv", ".csv.gz", ".zip"])
    if suffix == ".zip":
        with zipfile.ZipFile(path.with_suffix(suffix), "w") as archive:
            archive.writestr("gps.csv", content)
    else:
        path.with_suffix(suffix).write_bytes(gzip.compress(content) if "gz" in suffix else content)


@pytest.mark.parametrize("seed", range(24))
def test_reader_gives_the_same_trips_or_names_a_missing_setting(tmp_path, seed):
    generator = random.Random(seed)
    forms = [generator.choice(choices) for choices in FORMS]
    columns = [column for form in forms for column in form.cells.items()]
    generator.shuffle(columns)
    table = [[write(row, index) for _, write in columns] for index, row in enumerate(ROWS)]
    generator.shuffle(table)
    delimiter, encoding = generator.choice(",;\t|"), generator.choice(["utf-8", "cp1252", "utf-16"])
    for index in range(2):
        rows = [[name for name, _ in columns], *table[index::2]]
        write_file(tmp_path / f"day{index}", rows, generator, delimiter, encoding)
    required = {name: value for form in forms for name, value in form.gps.items()}
    if encoding == "utf-16" or (encoding == "cp1252" and "occupied_values" in required):
        required["encoding"] = encoding

    # Like a user, add only the settings that each rejection names.
    gps = {}
    while missing_names := required.keys() - gps.keys():
        with pytest.raises(InputError) as error:
            ingest_path(tmp_path / "day*", **gps)
        named = {
            name: required[name] for name in missing_names if f"gps.{name}" in str(error.value)
        }
        assert named, str(error.value)
        gps |= named
    ingested = ingest_path(tmp_path / "day*", **gps)
    assert_trips_match_rows(ingested, ROWS)
    assert ingested.row_count == len(ROWS)
