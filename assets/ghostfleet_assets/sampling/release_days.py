"""Selects the days that a release covers. It reads only settings and a model's dates."""

from ghostfleet_assets.core.calendar import to_date, to_day
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.export import ReleaseSettings


def select_release_days(release: ReleaseSettings, model_days: range) -> range:
    """Return the local day numbers in `model_days` that `release` selects.

    Raises:
        SettingsError: If it selects none.
    """
    start, stop = model_days.start, model_days.stop
    if release.last_day:
        stop = min(stop, to_day(release.last_day) + 1)
    if release.first_day:
        start = max(start, to_day(release.first_day))
    if release.max_days:
        start = max(start, stop - release.max_days)
    if start >= stop:
        raise SettingsError(
            f"release.first_day = {release.first_day or 'unset'} and release.last_day = "
            f"{release.last_day or 'unset'} select none of the model's days, which are "
            f"{format_days(model_days)}."
        )
    return range(start, stop)


def format_days(days: range) -> str:
    """Format local day numbers as their first and last date."""
    return f"{to_date(days[0])} to {to_date(days[-1])}"
