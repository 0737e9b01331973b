"""An incremental run segments only the changed days, with the same result as a full run."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ghostfleet_assets.core.calendar import (
    DAY_S,
    HOUR_S,
    get_day_at,
    get_local_day,
    get_midnight_s,
    to_date,
    to_day,
)
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.partitions import parse_partition_day
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.ingest.assembly import assemble_fleet
from ghostfleet_assets.ingest.raw_gps import InputFiles, build_raw_gps_dataset
from ghostfleet_assets.ingest.segmentation import incremental, sorting
from ghostfleet_resources.storage.artifact_store import ArtifactStore
from tests.factories.feeds import CONNECTION, NETWORK, TIMEZONE, make_settings
from tests.factories.geometry import CORNER_XY

ROW_DTYPE = [("vehicle", "U1"), ("time_s", "i8"), ("east_m", "f8"), ("ride", "i8")]
# Daylight saving time starts or ends two days after each.
SPRING, AUTUMN = date(2024, 3, 8), date(2024, 11, 1)
DAY_COUNT = 5
RIDE_COLUMNS = ["occupied", "trip_id", None]


def get_day_start_s(day, timezone=TIMEZONE):
    return int(get_midnight_s(to_day(day), timezone))


def get_noon_s(day_offset):
    return get_day_start_s(SPRING) + day_offset * DAY_S + 12 * HOUR_S


def make_ride(vehicle, start_s, mark=1):
    return [(vehicle, start_s + 60 * index, 100 * index, mark) for index in range(8)]


def make_noon_rides(day_count=DAY_COUNT):
    return [row for day in range(day_count) for row in make_ride("m", get_noon_s(day), day + 1)]


def sample_noisy_rows(vehicle, start_s, rng):
    """Sample rides with gaps, stops, outliers, repeated rows and sometimes a stuck ride mark."""
    rows, time_s, east_m = [], start_s, 500
    while time_s < start_s + DAY_COUNT * DAY_S:
        mark, is_stuck = rng.choice([0, 1, 2, len(rows) + 3]), rng.random() < 0.004
        for _ in range(1000 if is_stuck else rng.integers(1, 25)):
            time_s += 240 if is_stuck else rng.choice([0, 60, 400, 7000], p=[0.03, 0.9, 0.06, 0.01])
            east_m = np.clip(east_m + rng.choice([-200, 0, 200]), 0, 1200)
            rows.append((vehicle, time_s, east_m + 50_000 * (rng.random() < 0.02), mark))
    return rows


def list_segmented_days(ingested):
    """List the days of the month that the run segmented."""
    return [to_date(day).day for day in ingested.segmented_days]


class IncrementalRunner:
    """Ingests successive versions of a feed, keeping the partitions between runs."""

    def __init__(self, directory, ride_column="occupied", timezone=TIMEZONE):
        self.directory, self.ride_column, self.timezone = directory, ride_column, timezone
        self.store, self.day_states = ArtifactStore("projected_trips", directory / "store"), {}

    def ingest_rows(self, rows, tables=None, **gps):
        """Ingest `rows` incrementally, and assert that a run from scratch has the same result."""
        run_directory = self.directory / str(len(list(self.directory.iterdir())))
        run_directory.mkdir()
        pq.write_table(self._build_table(rows), file := run_directory / "gps.parquet")
        settings = make_settings(file, tables, timezone=self.timezone, **gps)
        dataset = build_raw_gps_dataset(
            CONNECTION, InputFiles.from_path(file, settings.gps), run_directory
        )
        arguments = (CONNECTION, dataset, NETWORK, settings, b"key")
        ingested = assemble_fleet(*arguments, self.store, self.day_states)
        expected = assemble_fleet(*arguments, ArtifactStore("projected_trips", run_directory), {})
        # A partition's name contains its hash, so equal states imply equal trips.
        assert (ingested.day_states, ingested.metadata) == (expected.day_states, expected.metadata)
        assert ingested.metrics == expected.metrics
        assert len(rows) == len(ingested.fleet.trips.time_s) + ingested.dropped.total()
        self.day_states = ingested.day_states
        return ingested

    def _build_table(self, rows):
        rows = np.array(rows, ROW_DTYPE)
        # Each vehicle has its own street, so that none is a duplicate of another.
        north_m = 150 + 50 * (rows["vehicle"].astype("S1").view(np.uint8) - ord("a")).astype(int)
        lon, lat = to_lonlat(CORNER_XY + np.column_stack([rows["east_m"], north_m]), NETWORK.crs).T
        columns = {"vehicle_id": rows["vehicle"], "timestamp": rows["time_s"]}
        columns |= {"lon": lon, "lat": lat}
        if self.ride_column == "occupied":
            columns["occupied"] = rows["ride"] > 0
        elif self.ride_column == "trip_id":
            columns["trip_id"] = pa.array(rows["ride"], mask=rows["ride"] == 0)
        return pa.table(columns)


@pytest.mark.parametrize("ride_column", RIDE_COLUMNS)
@pytest.mark.parametrize(
    ("seed", "first_day", "timezone"),
    [(0, SPRING, TIMEZONE), (1, AUTUMN, TIMEZONE), (2, SPRING, "Asia/Kathmandu")],
)
def test_incremental_runs_equal_full_run(
    tmp_path, monkeypatch, ride_column, seed, first_day, timezone
):
    monkeypatch.setattr(incremental, "_INITIAL_MARGIN_S", 600)  # So that it must often grow.
    rng, start_s = np.random.default_rng(seed), get_day_start_s(first_day, timezone)
    rows = [row for vehicle in "bcd" for row in sample_noisy_rows(vehicle, start_s, rng)]
    rows = np.array(rows, ROW_DTYPE)
    runner, reused_count = IncrementalRunner(tmp_path, ride_column, timezone), 0
    arrival_runs = (rows["time_s"] - start_s + rng.integers(-HOUR_S, HOUR_S)) // DAY_S
    is_near_midnight = np.abs((rows["time_s"] - start_s + HOUR_S) % DAY_S - HOUR_S) < HOUR_S
    arrival_runs[rng.choice(np.flatnonzero(is_near_midnight), 3)] += rng.integers(1, 4, 3)
    for run_index in range(DAY_COUNT + 3):
        if run_index == DAY_COUNT:
            new_rows = np.array(make_ride("a", start_s + 2 * DAY_S - 200), ROW_DTYPE)
            rows = np.append(rows, new_rows)
            arrival_runs = np.append(arrival_runs, [run_index] * len(new_rows))
        if run_index > DAY_COUNT:
            corrected, removed = rng.choice(np.flatnonzero(is_near_midnight), 2)
            rows["ride"][corrected], rows["east_m"][corrected], arrival_runs[removed] = 0, 70, 99
        ingested = runner.ingest_rows(rows[arrival_runs <= run_index])
        reused_count += len(ingested.day_states) - len(ingested.segmented_days)
    assert reused_count
    trips = ingested.fleet.trips
    assert (np.lexsort((trips.start_s, trips.vehicle)) == np.arange(len(trips))).all()
    is_overnight = get_local_day(trips.start_s, timezone) < get_local_day(trips.end_s, timezone)
    assert is_overnight.any() == (ride_column is not None)
    for file in ingested.partition_files:
        stored_trips = Fleet.from_partitions(ingested.metadata, [file]).trips
        assert set(get_local_day(stored_trips.start_s, timezone)) == {
            parse_partition_day(file.name)
        }


@pytest.mark.parametrize("ride_column", RIDE_COLUMNS)
def test_vehicles_rides_do_not_depend_on_other_vehicles(tmp_path, monkeypatch, ride_column):
    monkeypatch.setattr(sorting, "BATCH_ROWS", 2048)  # Each batch numbers its rides from 0.
    rng, runner = np.random.default_rng(3), IncrementalRunner(tmp_path, ride_column)
    rows = {vehicle: sample_noisy_rows(vehicle, get_day_start_s(SPRING), rng) for vehicle in "abc"}

    def get_rides_of_b(vehicles):
        days = {"first_day": SPRING, "last_day": date(2024, 3, 12)}
        fleet = runner.ingest_rows([row for v in vehicles for row in rows[v]], **days).fleet
        is_b = fleet.trips.vehicle == vehicles.index("b")
        assert not set(fleet.ride[is_b]) & set(fleet.ride[~is_b])
        trips, ride_start_s = fleet.trips.take(is_b), fleet.trips.start_s[fleet.ride[is_b]]
        return trips.offsets, trips.time_s, trips.xy, ride_start_s

    expected = get_rides_of_b("b")
    assert len(expected[-1]) > DAY_COUNT
    np.testing.assert_equal(get_rides_of_b("abc"), expected)


def test_incremental_run_segments_only_day_of_new_late_or_corrected_row(tmp_path):
    runner, rows = IncrementalRunner(tmp_path), make_noon_rides(DAY_COUNT + 1)
    assert list_segmented_days(runner.ingest_rows(make_noon_rides())) == [8, 9, 10, 11, 12]
    assert list_segmented_days(runner.ingest_rows(make_noon_rides()[::-1])) == []
    assert list_segmented_days(runner.ingest_rows(rows)) == [13]
    rows += make_ride("a", get_noon_s(1))  # Its id sorts first, so the other's index changes.
    assert list_segmented_days(runner.ingest_rows(rows)) == [9]
    rows[2] = (*rows[2][:2], 201, 1)
    assert list_segmented_days(runner.ingest_rows(rows)) == [8]
    assert len(runner.store.list_partitions()) == DAY_COUNT + 3

    rows.append(("a", get_noon_s(3) + 900, 0, 0))
    assert list_segmented_days(runner.ingest_rows(rows)) == [11]
    assert len(runner.store.list_partitions()) == DAY_COUNT + 4, "the day stores its vacant fix"


@pytest.mark.parametrize(
    ("ride_column", "expected_day"), [("occupied", 10), ("trip_id", 10), (None, 11)]
)
def test_late_row_before_midnight_moves_only_marked_ride_to_previous_day(
    tmp_path, ride_column, expected_day
):
    runner = IncrementalRunner(tmp_path, ride_column)
    midnight_s = get_day_start_s(date(2024, 3, 11))
    ride = make_ride("m", midnight_s - 1, mark=9)
    for rows, day in ((ride[1:], 11), (ride, expected_day)):
        starts_s = runner.ingest_rows(make_noon_rides() + rows).fleet.trips.start_s
        [start_s] = starts_s[np.abs(starts_s - midnight_s) < HOUR_S]
        assert to_date(get_day_at(start_s, TIMEZONE)).day == day
        assert len(starts_s) == DAY_COUNT + 1


def test_incremental_run_applies_changed_days_and_limits(tmp_path):
    runner, rows = IncrementalRunner(tmp_path), make_noon_rides()
    assert len(runner.ingest_rows(rows, last_day=date(2024, 3, 10)).partition_files) == 3
    assert list_segmented_days(runner.ingest_rows(rows, last_day=date(2024, 3, 11))) == [11]
    assert list_segmented_days(runner.ingest_rows(rows, first_day=date(2024, 3, 9))) == [8, 12]
    assert not runner.ingest_rows(rows, {"trips": {"min_length_m": 900}}).partition_files
