"""Reading trajectories from any generator's file."""

import gzip

import numpy as np
import pandas as pd
import pytest

from ghostfleet_assets.export.reading import MAX_FILE_BYTES, read_fixes
from ghostfleet_resources.errors import InputError

HEADER = "vehicle_id,trip_id,timestamp,lon,lat\n"
ROWS = [
    "007,1,2024-01-01T00:00:00Z,12.5,41.75\n",
    "007,1,2024-01-01T00:01:00Z,12.25,41.5\n",
    "7,1,2024-01-01T00:00:00Z,12.75,41.25\n",
]
VALID_CSV = HEADER + "".join(ROWS)
CSV_VARIANTS = {
    "plain": VALID_CSV,
    "bom and crlf": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "semicolons and decimal commas": VALID_CSV.replace(",", ";").replace(".", ","),
    "tabs": VALID_CSV.replace(",", "\t"),
    "blank rows": HEADER + "\n".join(ROWS) + ",,,,\n",
    "a title": "Synthetic trips\n" + VALID_CSV,
    "capitals and spaces": HEADER.upper().replace(",", ", ") + "".join(ROWS),
    "unsorted and repeated": HEADER + "".join(ROWS[::-1] + ROWS),
    "no offset": VALID_CSV.replace("T", " ").replace("Z", ""),
    "an offset": VALID_CSV.replace("T00", "T01").replace("Z", "+01:00"),
    "seconds": VALID_CSV.replace("2024-01-01T00:00:00Z", "1704067200"),
    "milliseconds": VALID_CSV.replace("2024-01-01T00:00:00Z", "1704067200000"),
}


def assert_matches_rows(fixes):
    assert fixes.offsets.tolist() == [0, 2, 3]
    assert fixes.ids["vehicle_id"].to_pylist() == ["007", "7"]
    assert (fixes.time_s - 1704067200).tolist() == [0, 60, 0]
    assert fixes.lonlat.tolist() == [[12.5, 41.75], [12.25, 41.5], [12.75, 41.25]]


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_fixes_accepts_csv_variant(tmp_path, variant):
    (file := tmp_path / "it's [1].csv").write_bytes(CSV_VARIANTS[variant].encode())
    assert_matches_rows(read_fixes(file))


def test_read_fixes_accepts_gzipped_csv(tmp_path):
    (file := tmp_path / "trips.csv.gz").write_bytes(gzip.compress(VALID_CSV.encode()))
    assert_matches_rows(read_fixes(file))


@pytest.mark.parametrize(
    "dtype", ["datetime64[ns]", "datetime64[ms, Europe/Rome]", "int64", "float64"]
)
def test_read_fixes_accepts_parquet_timestamp_type(tmp_path, dtype):
    (tmp_path / "trips.csv").write_text(VALID_CSV)
    frame = pd.read_csv(tmp_path / "trips.csv", dtype={"vehicle_id": str})
    frame["vehicle_id"] = frame["vehicle_id"].astype("category")
    seconds = pd.Series(1704067200 + np.array([0, 60, 0]))
    times = pd.to_datetime(seconds, unit="s", utc="Rome" in dtype) if "date" in dtype else seconds
    frame.assign(timestamp=times.astype(dtype), other=1).to_parquet(tmp_path / "trips.parquet")
    assert_matches_rows(read_fixes(tmp_path / "trips.parquet"))


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("a.csv", "", "missing or empty"),
        ("a.csv", HEADER, "has no rows"),
        ("a.csv", VALID_CSV.replace("lon", "x"), "column lon"),
        ("a.csv", VALID_CSV.replace("2024-01-01T", "01/02/2024 "), "3 rows .* ISO 8601"),
        ("a.csv", VALID_CSV.replace("41.5", "nan"), "1 rows .* lat is missing"),
        ("a.csv", VALID_CSV.replace("41.5", "141.5"), "swapped"),
        ("a.csv", VALID_CSV.replace("7,1", "7,"), "trip_id is missing"),
        ("a.csv", VALID_CSV.replace("00:01:00", "00:00:00"), "1 rows .* different position"),
        ("a.parquet", VALID_CSV, "not a valid"),
        ("a.gpkg", "12.5", "not a valid"),
    ],
)
def test_read_fixes_rejects_invalid_file_without_quoting_it(tmp_path, name, content, pattern):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=pattern) as error:
        read_fixes(tmp_path / name)
    assert name in str(error.value)
    assert "12.5" not in str(error.value)


def test_read_fixes_rejects_file_when_above_size_limit(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="20 GiB"):
        read_fixes(tmp_path / "huge.csv")
