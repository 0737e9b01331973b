"""Stored fixes as a cache, and the count of unusable input files."""

import json
from datetime import date

import pandas as pd
import pytest

from ghostfleet_assets.ingest.raw_gps import InputFiles, RawGpsDataset, build_raw_gps_dataset
from ghostfleet_resources.errors import FormatVersionError, StorageError
from ghostfleet_resources.storage.artifact_store import ArtifactStore
from tests.factories.feeds import CONNECTION, HEADER, format_csv, make_rows, make_settings

ROWS = make_rows()


@pytest.fixture
def gps_directory(tmp_path):
    (directory := tmp_path / "gps").mkdir()
    (directory / "1.csv").write_text(format_csv(ROWS))
    return directory


@pytest.fixture
def store(tmp_path):
    return ArtifactStore("raw_gps", tmp_path / "fixes")


def find_inputs(gps_directory, **gps):
    return InputFiles.from_path(gps_directory, make_settings(gps_directory, **gps).gps)


def build_artifact(store, gps_directory, artifact_id, previous=None):
    inputs = find_inputs(gps_directory)
    previous = previous or RawGpsDataset.find_reusable(store, inputs)
    with store.write_artifact(artifact_id, inputs={}) as staged:
        build_raw_gps_dataset(CONNECTION, inputs, staged.directory, previous=previous)
        staged.details["reading_key"] = inputs.reading_key
    return RawGpsDataset.load(store[artifact_id].directory)


def count_usable_rows(dataset):
    return len(CONNECTION.sql(f"FROM {dataset.usable_rows_sql}").fetchall())


def get_inodes(dataset):
    return {(dataset.directory / table.name).stat().st_ino for table in dataset.tables}


def truncate_file(file):
    file.write_bytes(file.read_bytes()[:-20])


def zero_first_bytes(file):
    file.write_bytes(bytes(64) + file.read_bytes()[64:])


def delete_file(file):
    file.unlink()


@pytest.mark.parametrize("corrupt", [truncate_file, zero_first_bytes, delete_file])
@pytest.mark.parametrize("pattern", ["*.parquet", "inputs.json", "record.json"])
def test_store_rereads_files_when_artifact_is_corrupt(store, gps_directory, pattern, corrupt):
    first = build_artifact(store, gps_directory, "first")
    corrupt(next(first.directory.glob(pattern)))
    assert count_usable_rows(build_artifact(store, gps_directory, "second")) == len(ROWS)


def test_store_reuses_intact_table_when_another_is_corrupt(store, gps_directory):
    first = build_artifact(store, gps_directory, "first")
    (gps_directory / "2.csv").write_text(format_csv(ROWS[:5]))
    second = build_artifact(store, gps_directory, "second")
    zero_first_bytes(second.directory / second.tables[1].name)
    third = build_artifact(store, gps_directory, "third")
    assert get_inodes(second) & get_inodes(third) == get_inodes(first)
    assert count_usable_rows(third) == len(ROWS) + 5


def test_store_reuses_older_artifact_when_newest_index_is_corrupt(store, gps_directory):
    first = build_artifact(store, gps_directory, "first")
    truncate_file(build_artifact(store, gps_directory, "second").directory / "inputs.json")
    assert get_inodes(build_artifact(store, gps_directory, "third")) == get_inodes(first)


@pytest.mark.parametrize("corrupt", [truncate_file, delete_file])
def test_store_rereads_files_when_given_a_corrupt_table(store, gps_directory, corrupt):
    first = build_artifact(store, gps_directory, "first")
    corrupt(first.directory / first.tables[0].name)
    assert count_usable_rows(build_artifact(store, gps_directory, "second", first)) == len(ROWS)


@pytest.mark.parametrize("corrupt", [truncate_file, delete_file])
def test_load_raises_storage_error_when_index_is_corrupt(store, gps_directory, corrupt):
    directory = build_artifact(store, gps_directory, "first").directory
    corrupt(directory / "inputs.json")
    with pytest.raises(StorageError, match=r"inputs\.json"):
        RawGpsDataset.load(directory)


def test_load_rejects_newer_format_version(tmp_path):
    (tmp_path / "inputs.json").write_text('{"format_version": 99}')
    with pytest.raises(FormatVersionError):
        RawGpsDataset.load(tmp_path)


def test_load_defaults_unusable_file_count_when_index_lacks_it(store, gps_directory):
    index_file = build_artifact(store, gps_directory, "first").directory / "inputs.json"
    index = json.loads(index_file.read_text())
    del index["tables"][0]["unusable_files"]
    index_file.write_text(json.dumps(index))
    assert RawGpsDataset.load(index_file.parent).unusable_file_count == 0


def test_reading_key_ignores_settings_that_do_not_affect_parsing(gps_directory):
    day = date(2024, 3, 14)
    settings = {"first_day": day, "last_day": day, "new_vehicle_ids_from": day, "interval_s": 30}
    default_key = find_inputs(gps_directory).reading_key
    assert find_inputs(gps_directory, **settings).reading_key == default_key
    assert find_inputs(gps_directory, swap_axes=True).reading_key != default_key


def swap_axes(rows):
    return [row._replace(lon=row.lat, lat=row.lon) for row in rows]


@pytest.mark.parametrize(
    ("content", "expected_count"),
    [
        pytest.param(format_csv(swap_axes(ROWS)), 1, id="swapped axes"),
        pytest.param(format_csv(ROWS[:15] + swap_axes(ROWS[15:])), 1, id="under half usable"),
        pytest.param(format_csv(ROWS[:16] + swap_axes(ROWS[16:])), 0, id="half usable"),
        pytest.param(format_csv(ROWS[:2]) + "a,b\n" * 3, 1, id="malformed rows"),
        pytest.param(format_csv([]) + "a,error,error,error,1\n" * 3, 1, id="no value parses"),
        pytest.param(format_csv(ROWS[:1]) + f"{HEADER}\n,,,,\n" * 3, 0, id="headers and blanks"),
        pytest.param(format_csv([]), 0, id="no rows"),
    ],
)
def test_unusable_file_count_is_per_file(store, gps_directory, content, expected_count):
    (gps_directory / "2.csv").write_text(content)
    for name in ("3.csv", "4.csv"):
        (gps_directory / name).write_text(format_csv(ROWS))
    dataset = build_artifact(store, gps_directory, "first")
    assert len(dataset.tables) == 1
    assert dataset.unusable_file_count == dataset.metrics["unusable_files"] == expected_count
    assert build_artifact(store, gps_directory, "second").unusable_file_count == expected_count


def test_unusable_file_count_covers_parquet_input(store, gps_directory):
    for index, rows in enumerate([ROWS, swap_axes(ROWS), ROWS, ROWS]):
        pd.DataFrame(rows).to_parquet(gps_directory / f"{index}.parquet")
    assert build_artifact(store, gps_directory, "first").unusable_file_count == 1
