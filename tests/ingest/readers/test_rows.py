"""Every line is a fix or is counted, and every file is read or reported."""

import gzip
import zipfile

import pandas as pd
import pytest

from ghostfleet_assets.ingest.readers import row_limit, text_rows
from ghostfleet_assets.ingest.readers.files import find_files
from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_resources.errors import InputError, SettingsError
from tests.factories.feeds import (
    HEADER,
    assert_trips_match_rows,
    format_csv,
    ingest_path,
    ingest_text,
    make_rows,
)

ROWS = make_rows()
LINES = format_csv(ROWS).splitlines()[1:]


@pytest.fixture(params=[100, 2**18], ids=["many blocks", "one block"])
def _block_size(request, monkeypatch):
    monkeypatch.setattr(text_rows, "_BLOCK_SIZE", request.param)


def format_with_notes(notes, *, is_first=False):
    """Add an unused column, which is blank except at the row indices in `notes`."""
    cells = zip(
        ["note", *(notes.get(i, "") for i in range(len(LINES)))], [HEADER, *LINES], strict=True
    )
    return "".join(f"{note},{line}\n" if is_first else f"{line},{note}\n" for note, line in cells)


@pytest.mark.usefixtures("_block_size")
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    "notes",
    [
        {3: '"5 dollar tip'},
        {3: '"opens', 9: 'closes"'},
        {3: '"opens', 4: '"opens too'},
        {3: '5" tire', 9: '"a" b'},
        {3: '"two,\nlines"', 20: '"a ""b"""'},
    ],
)
def test_reader_keeps_every_row_when_an_unused_column_has_quotes(notes, is_first):
    ingested = ingest_text(format_with_notes(notes, is_first=is_first))
    assert_trips_match_rows(ingested, ROWS)
    assert ingested.dropped == {"vacant": 8}


@pytest.mark.usefixtures("_block_size")
@pytest.mark.parametrize("column_index", range(5))
def test_reader_names_the_line_when_a_used_column_has_an_unclosed_quote(column_index):
    cells = LINES[20].split(",")
    cells[column_index] = '"' + cells[column_index]
    with pytest.raises(InputError, match="line 22"):
        ingest_text(format_csv(ROWS).replace(LINES[20], ",".join(cells)))


@pytest.mark.parametrize(
    "line",
    [LINES[3].replace(".", ",", 1) + ",", f"{LINES[3]},a,b", LINES[3], f"x,{LINES[3]},"],
    ids=["shifted into a blank cell", "long", "short", "shifted from the start"],
)
def test_reader_counts_a_row_with_the_wrong_cell_count(line):
    ingested = ingest_text(f"{format_with_notes({})}{line}\n")
    assert_trips_match_rows(ingested, ROWS)
    assert ingested.dropped == {"vacant": 8, "malformed_row": 1}


def test_reader_counts_a_row_that_has_only_a_vehicle():
    assert ingest_text(format_csv(ROWS) + "a,,,,\n").dropped["unreadable_time"] == 1


@pytest.mark.parametrize("step", [1, 2, 5])
@pytest.mark.parametrize("ending", [",", "\r", ",,\r"])
def test_reader_accepts_trailing_delimiters_and_mixed_line_endings(step, ending):
    lines = (line + ending * (index % step == 0) for index, line in enumerate(LINES))
    assert_trips_match_rows(ingest_text("\n".join([HEADER, *lines])), ROWS)


def test_reader_accepts_files_with_different_line_endings(tmp_path):
    for index, newline in enumerate(["\n", "\r\n", "\r", "\n"]):
        (tmp_path / f"{index}.csv").write_text(format_csv(ROWS[index::4]), newline=newline)
    assert_trips_match_rows(ingest_path(tmp_path), ROWS)


@pytest.mark.parametrize(
    ("encoding", "vehicle"),
    [("cp1252", "Coopérative \u2013 1"), ("gbk", "川A1"), ("utf-16-be", "é"), ("cp500", "é")],
)
def test_reader_decodes_with_any_codec(encoding, vehicle):
    rows = make_rows([vehicle])
    content = format_csv(rows).encode(encoding)
    with pytest.raises(InputError, match=r"gps\.encoding"):
        ingest_text(content)
    assert_trips_match_rows(ingest_text(gzip.compress(content), encoding=encoding), rows)


def test_settings_reject_an_unknown_codec():
    with pytest.raises(SettingsError, match=r"gps\.encoding"):
        ingest_text(format_csv(ROWS), encoding="base64")


def test_reader_ignores_undecodable_bytes_in_an_unused_column():
    assert_trips_match_rows(ingest_text(format_with_notes({3: "café"}).encode("cp1252")), ROWS)


def test_reader_reads_any_suffix_when_a_glob_names_the_file(tmp_path):
    (tmp_path / "Taxi_1").write_text(format_csv(ROWS[:16]))
    (tmp_path / "Taxi_2.log").write_text(format_csv(ROWS[16:]))
    assert_trips_match_rows(ingest_path(tmp_path / "Taxi_*"), ROWS)
    with pytest.raises(InputError, match="glob"):
        ingest_path(tmp_path)


def test_find_files_reads_a_zipped_file_and_reports_every_skipped_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "1.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("1.csv", format_csv(ROWS))
        archive.writestr("__MACOSX/._1.csv", "")
    with zipfile.ZipFile(tmp_path / "secret.zip", "w") as archive:
        archive.writestr("2.csv", "")
        archive.writestr("3.csv", "")
    for name in ("secret.csv.bz2", "README.txt", ".secret.csv", "cab.secret1"):
        (tmp_path / name).write_text("text")
    (tmp_path / "4.csv").touch()
    assert_trips_match_rows(ingest_path(tmp_path), ROWS)
    [warning] = find_files(tmp_path).list_warnings(1)
    assert all(text in warning for text in ("6 of 7", "ZIP", ".bz2", "empty"))
    assert "secret" not in warning


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet"])
def test_reader_rejects_input_over_the_row_limit_before_parsing(tmp_path, monkeypatch, name):
    table = pd.DataFrame(ROWS * 300)
    file = tmp_path / name
    if name.endswith("parquet"):
        table.to_parquet(file)
    else:
        compression = {"method": "zip", "archive_name": "a.csv"} if "zip" in name else "gzip"
        table.to_csv(file, index=False, compression=compression)
    monkeypatch.setattr(row_limit, "MAX_ROWS", 9000)
    monkeypatch.delattr(SourceTable, "open")
    with pytest.raises(InputError, match=r"9,000 rows.*gps\.path"):
        ingest_path(file)
