"""The assembly of a feed's trips and metadata from files, and its holdout split."""

from datetime import date

import numpy as np
import pytest

from ghostfleet_assets.core.calendar import DAY_S, to_date
from ghostfleet_assets.ingest.holdout import mask_held_out_vehicles
from ghostfleet_assets.ingest.segmentation import sorting
from tests.factories.feeds import (
    START_S,
    assert_trips_match_rows,
    format_csv,
    ingest_text,
    make_rows,
)


def test_interval_is_rounded_to_fixed_list_unless_declared():
    rows = [row._replace(time_s=START_S + (row.time_s - START_S) // 60 * 33) for row in make_rows()]
    assert ingest_text(format_csv(rows)).fleet.feed.interval_s == 30
    assert ingest_text(format_csv(rows), interval_s=33).fleet.feed.interval_s == 33


def test_holdout_depends_only_on_vehicle_id_and_key():
    ids = [f"cab {number}" for number in range(2000)]
    is_held_out = mask_held_out_vehicles(ids, b"key", 0.2)
    assert is_held_out.mean() == pytest.approx(0.2, abs=0.03)
    assert (mask_held_out_vehicles(ids[::-7], b"key", 0.2) == is_held_out[::-7]).all()
    assert (mask_held_out_vehicles(ids, b"another", 0.2) != is_held_out).mean() > 0.25


def test_batches_neither_split_a_vehicle_nor_share_a_ride_number(monkeypatch):
    monkeypatch.setattr(sorting, "BATCH_ROWS", 7)
    rows = make_rows(list("abcdefgh"))
    ingested = ingest_text(format_csv(rows))
    assert_trips_match_rows(ingested, rows)
    assert len(set(ingested.fleet.ride)) == 16
    is_held_out = mask_held_out_vehicles(ingested.metadata.vehicle_ids, b"key", 0.2)
    assert (ingested.fleet.held_out == np.repeat(is_held_out, 2)).all()


def test_first_day_ignores_vehicle_with_stuck_clock():
    rows = make_rows([str(number) for number in range(500)])
    stuck_rows = [rows[0]._replace(time_s=START_S - 400 * DAY_S)] * 4000
    feed = ingest_text(format_csv(rows + stuck_rows)).fleet.feed
    assert to_date(feed.first_day) == date(2024, 3, 14)


def test_simultaneous_rows_give_same_trips_in_any_order():
    rows = make_rows()
    rows.append(rows[3]._replace(lat=rows[3].lat + 1e-4))
    forward, backward = ingest_text(format_csv(rows)), ingest_text(format_csv(rows[::-1]))
    assert (forward.fleet.trips.xy == backward.fleet.trips.xy).all()
    assert forward.dropped["two_places_at_once"] == 1


def test_duplicate_rides_are_dropped_and_their_vehicles_recorded_as_aliases():
    rows = make_rows(["007"])
    ingested = ingest_text(format_csv(rows + make_rows(["7"])))
    assert_trips_match_rows(ingested, rows)
    assert ingested.dropped["duplicate_ride"] == 12
    assert [day.vehicle_aliases for day in ingested.metadata.days.values()] == [[("007", "7")]]
