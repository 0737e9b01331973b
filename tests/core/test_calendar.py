"""Local time agrees with `zoneinfo`, the only time zone database."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from ghostfleet_assets.core.calendar import to_local_s, to_utc_s


@pytest.mark.parametrize(
    "timezone", ["America/Vancouver", "Africa/Casablanca", "Australia/Lord_Howe", "UTC"]
)
def test_conversions_agree_with_zoneinfo(timezone):
    zone = ZoneInfo(timezone)
    time_s = np.arange(1.7e9, 1.9e9, 9001.5)
    times = [datetime.fromtimestamp(seconds, zone) for seconds in time_s]
    local_s = to_local_s(time_s, timezone)
    assert local_s.tolist() == [time.replace(tzinfo=UTC).timestamp() for time in times]
    expected_s = [time.replace(fold=0).timestamp() for time in times]
    assert to_utc_s(local_s, timezone).tolist() == expected_s


def test_to_utc_s_maps_a_nonexistent_time_to_the_end_of_the_gap():
    local_s = datetime(2024, 3, 10, 2, 30, tzinfo=UTC).timestamp()
    expected_s = datetime(2024, 3, 10, 10, tzinfo=UTC).timestamp()
    assert to_utc_s(np.array([local_s]), "America/Los_Angeles").tolist() == [expected_s]
