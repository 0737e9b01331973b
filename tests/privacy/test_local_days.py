"""A trip belongs to the local day on which it starts, across daylight saving transitions too."""

from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from ghostfleet_assets.core.calendar import to_day
from ghostfleet_assets.privacy.ride_matching import get_spend_days
from ghostfleet_assets.privacy.spend_planning import build_spend, build_spend_config
from ghostfleet_assets.privacy.training_set import TrainingSet
from tests.factories import feeds

FIXES_PER_RIDE = 6


def get_midnight_s(day):
    return int(datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(feeds.TIMEZONE)).timestamp())


@pytest.mark.parametrize(
    ("day", "hour_count"),
    [(date(2024, 3, 10), 23), (date(2024, 7, 1), 24), (date(2024, 11, 3), 25)],
)
def test_trip_is_charged_with_local_day_on_which_it_starts(tmp_path, day, hour_count):
    previous_day, next_day = day - timedelta(days=1), day + timedelta(days=1)
    day_start_s, day_end_s = get_midnight_s(day), get_midnight_s(next_day)
    # The rides cross both midnights and the transition, or start exactly at midnight.
    expected_starts_s = {
        previous_day: [day_start_s - 1],
        day: [day_start_s, day_start_s + 2 * 3600 - 120, day_end_s - 1],
        next_day: [day_end_s],
    }
    all_starts_s = [start_s for starts_s in expected_starts_s.values() for start_s in starts_s]
    rows = [
        row
        for index, start_s in enumerate(all_starts_s)
        for row in feeds.make_rows([f"v{start_s}"], start_s - 60, first_route_index=index)[:8]
    ]
    text = feeds.format_csv(rows, format_time=lambda time_s: datetime.fromtimestamp(time_s, UTC))
    ingested = feeds.ingest_text(text, first_day=previous_day, last_day=next_day)
    trips = ingested.fleet.trips
    assert trips.sizes.tolist() == [FIXES_PER_RIDE] * 5

    settings = feeds.make_settings(tmp_path)
    config = build_spend_config(settings, "map", marks_rides=True)
    training_set = TrainingSet.from_trips(SimpleNamespace(trips=trips), feeds.TIMEZONE, "trip", 1)
    for local_date, starts_s in expected_starts_s.items():
        number = to_day(local_date)
        spend = build_spend(settings, config, [number], matched_id="", run_id=None)
        assert list(get_spend_days(spend)) == [number]
        assert spend.end - spend.start == timedelta(hours=hour_count if local_date == day else 24)
        assert ingested.day_states[number].fix_count == FIXES_PER_RIDE * len(starts_s)
        assert trips.start_s[training_set.day == number].tolist() == starts_s
        is_in_spend = (spend.start.timestamp() <= trips.start_s) & (
            trips.start_s < spend.end.timestamp()
        )
        assert trips.start_s[is_in_spend].tolist() == starts_s
