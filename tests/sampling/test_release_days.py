"""The selection of a release's days."""

import pytest

from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.sampling.release_days import select_release_days
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.export import ReleaseSettings

MODEL_DAYS = range(100, 140)


@pytest.mark.parametrize(
    ("values", "expected_days"),
    [
        ({}, MODEL_DAYS),
        ({"first_day": to_date(0), "last_day": to_date(999), "max_days": 40}, MODEL_DAYS),
        ({"first_day": to_date(110), "last_day": to_date(110)}, range(110, 111)),
        ({"max_days": 28}, range(112, 140)),
        ({"max_days": 7, "last_day": to_date(999)}, range(133, 140)),
        ({"max_days": 7, "last_day": to_date(119)}, range(113, 120)),
        ({"max_days": 7, "first_day": to_date(138)}, range(138, 140)),
    ],
)
def test_select_release_days_intersects_all_limits(values, expected_days):
    assert select_release_days(ReleaseSettings(**values), MODEL_DAYS) == expected_days


@pytest.mark.parametrize("values", [{"first_day": to_date(140)}, {"last_day": to_date(99)}])
def test_select_release_days_rejects_days_outside_model(values):
    with pytest.raises(SettingsError, match=str(to_date(139))):
        select_release_days(ReleaseSettings(**values), MODEL_DAYS)
