"""Selects the spends of the ledger that make up the current model."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Self

from ghostfleet_assets.core.calendar import to_date, to_day
from ghostfleet_assets.privacy.ride_matching import get_spend_days
from ghostfleet_assets.privacy.spend_history import list_differing_settings
from ghostfleet_assets.privacy.training_set import FeedEstimate, load_noisy_counts
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend, SpendConfig
from ghostfleet_resources.settings.inputs import GpsSettings


@dataclass(frozen=True)
class ModelSpends:
    """The ledger's spends, as they bear on the current settings. Each list is oldest first.

    Attributes:
        charging_spends: Those made under the current privacy settings. Their rides are charged.
        poolable_spends: Those of them whose noisy counts may be used. They share one binning
            scheme and one interval.
        spends: Those of them that lie within `gps.first_day` and `gps.last_day`: the model.
    """

    basis: SpendConfig
    last_spend: Spend | None
    charging_spends: list[Spend]
    poolable_spends: list[Spend]
    spends: list[Spend]

    @classmethod
    def from_ledger(
        cls, ledger: Ledger, basis: SpendConfig, gps: GpsSettings, discarded_ids: Collection[str]
    ) -> Self:
        """Select the spends.

        Raises:
            SettingsError: If the model cannot honor the declared days or interval.
            InputError: If it would use a spend whose epsilon does not hold.
        """
        all_spends = ledger.list_spends()
        charging = [
            spend for spend in all_spends if not list_differing_settings(spend.basis, basis)
        ]
        # In version 1, another map, clock or interval began another model.
        last_old = next((spend for spend in reversed(charging) if spend.format_version == 1), None)
        poolable = [
            spend
            for spend in charging
            if spend.id not in discarded_ids
            and (spend.format_version > 1 or (last_old and spend.basis == last_old.basis))
        ]
        if repeating := next((spend for spend in poolable if spend.has_repeated_rides), None):
            raise InputError(
                f"Spend {repeating.id} of ghostfleet 0.1.0 read two copies of the same rides, so "
                "its epsilon does not hold. Consider withdrawing its releases, and continue "
                f"without it: `ghostfleet exclude DIR {repeating.id} --reason TEXT`."
            )
        if poolable:
            _require_same_interval(ledger, poolable[0], gps)
        spends = [spend for spend in poolable if _is_within_declared_days(ledger, spend, gps)]
        return cls(basis, all_spends[-1] if all_spends else None, charging, poolable, spends)

    def list_changed_settings(self) -> list[str]:
        """List the privacy settings that differ from those of the ledger's last spend."""
        return list_differing_settings(self.last_spend.basis, self.basis) if self.last_spend else []


def _require_same_interval(ledger: Ledger, spend: Spend, gps: GpsSettings) -> None:
    if not gps.interval_s:
        return
    estimate = load_noisy_counts(FeedEstimate, ledger, spend)
    interval_s = (estimate and estimate.interval_s) or spend.basis.interval_s
    if interval_s and interval_s != gps.interval_s:
        raise SettingsError(
            f"gps.interval_s is {gps.interval_s:g}, but the model's interval is {interval_s:g} s. "
            "Unset gps.interval_s: rides with another interval are learned all the same. For a new "
            "model at that interval, first leave every spend out with `ghostfleet exclude`."
        )


def _is_within_declared_days(ledger: Ledger, spend: Spend, gps: GpsSettings) -> bool:
    """Return whether all the spend's days are declared, or False if none is. Otherwise raise."""
    first_day, last_day = to_day(gps.first_day or date.min), to_day(gps.last_day or date.max)
    exact_days = get_spend_days(spend)
    if not (gps.first_day or gps.last_day) or spend.declared_days == (gps.first_day, gps.last_day):
        return True
    # The noisy days ignore a few rides with wrong clocks, and are what a release would state.
    estimate = load_noisy_counts(FeedEstimate, ledger, spend)
    days = estimate.days.tolist() if estimate and len(estimate.days) else exact_days
    is_inside = [first_day <= day <= last_day for day in days]
    if any(is_inside) and not all(is_inside):
        name = "gps.first_day" if days[0] < first_day else "gps.last_day"
        raise SettingsError(
            f"{name} cuts through spend {spend.id}, which has learned the days from "
            f"{to_date(days[0])} to {to_date(days[-1])} together. Set {name} to include all of "
            f"them or none, or leave them out with `ghostfleet exclude DIR {spend.id}`."
        )
    return all(is_inside)
