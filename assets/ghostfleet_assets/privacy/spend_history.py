"""Relates a spend to the earlier ones, by their settings and the calendar alone."""

from collections.abc import Iterable
from itertools import takewhile

from ghostfleet_assets.privacy.ride_matching import get_version_1_days
from ghostfleet_resources.ledger.records import Spend, SpendConfig

_MODEL_SETTINGS = {
    "epsilon": "privacy.epsilon",
    "unit": "privacy.unit",
    "timezone": "gps.timezone",
    "marks_rides": "gps.columns.occupied or gps.columns.trip",
    "holdout_share": "holdout.share",
}
"""The fields of a spend's configuration that all spends of one model share, and their settings."""


def list_differing_settings(first: SpendConfig, second: SpendConfig) -> list[str]:
    """List the privacy settings in which two configurations differ."""
    return [
        setting
        for name, setting in _MODEL_SETTINGS.items()
        if getattr(first, name) != getattr(second, name)
    ]


def get_last_complete_day(spend: Spend) -> int:
    """Return the input's last complete day when `spend` was reserved."""
    if spend.last_complete_day is None:
        return get_version_1_days(spend).stop - 1
    return spend.last_complete_day


def get_vacant_days(spend: Spend, ledger_spends: Iterable[Spend]) -> range:
    """Return the days whose vacant fixes `spend` may read.

    A vacant fix reveals its adjacent rides, so no two spends that compose in parallel may read it.
    These are the days that became complete after every earlier spend with the same settings,
    excluded ones too. The rule reads only the calendar, so no ride decides it.
    """
    earlier_spends = takewhile(lambda other: other.id != spend.id, ledger_spends)
    last_days = (
        get_last_complete_day(other)
        for other in earlier_spends
        if not list_differing_settings(other.basis, spend.basis)
    )
    return range(max(last_days, default=-1) + 1, get_last_complete_day(spend) + 1)
