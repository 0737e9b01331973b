"""Checks before a spend that its release could be signed, and has enough days for the gates."""

from typing import Literal

from ghostfleet_assets.core.calendar import get_day_at
from ghostfleet_assets.gates.jitter.statistics import MIN_SUBJECTS
from ghostfleet_assets.privacy.spend_planning import SpendPlan
from ghostfleet_assets.release.signing_key import SigningKey
from ghostfleet_assets.sampling.release_days import format_days, select_release_days
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.export import ReleaseSettings
from ghostfleet_resources.workspace import Workspace


def check_release(
    plan: SpendPlan, workspace: Workspace, release: ReleaseSettings
) -> tuple[Literal["ok"], str]:
    """Check the signing key and, before a spend, the days that `release` selects.

    Raises:
        StorageError: If the signing key is lost or damaged.
        SettingsError: If the selected days have no rides, or too few vehicles for the jitter tests.
    """
    signing_key = SigningKey.find(workspace)
    # Without a spend, the sampler decides from the model's noisy dates.
    if plan.new_spend and release.limits_days:
        _require_enough_days(plan, release)
    if signing_key is None:
        return "ok", "The first release creates the signing key."
    return "ok", f"Releases are signed by the key {signing_key.public_key.fingerprint}."


def estimate_release_fraction(plan: SpendPlan, release: ReleaseSettings) -> float:
    """Return the fraction of the next model's days that its release covers."""
    if not (model_days := _collect_spend_days(plan)):
        return 1
    try:
        days = select_release_days(release, range(min(model_days), max(model_days) + 1))
    except SettingsError:
        return 1  # `check_release` or the sampler reports it.
    return len(model_days.intersection(days)) / len(model_days)


def _require_enough_days(plan: SpendPlan, release: ReleaseSettings) -> None:
    model_days = _collect_spend_days(plan)
    days = select_release_days(release, range(min(model_days), max(model_days) + 1))
    selected_days, statistics = model_days.intersection(days), plan.metadata.days
    remedy = (
        "Nothing was charged. Select more days with release.first_day, release.last_day, "
        "release.max_days or nightly.release_days"
    )
    if not selected_days:
        raise SettingsError(f"The model has no rides from {format_days(days)}. {remedy}.")
    # The vehicles are unknown if `release.trips` scales them, or if the days' input was deleted.
    if release.trips or selected_days == model_days or not selected_days <= statistics.keys():
        return
    vehicle_day_count = sum(statistics[day].vehicle_count for day in selected_days)
    if vehicle_day_count < MIN_SUBJECTS:
        raise SettingsError(
            f"A release of {format_days(days)} would have about {vehicle_day_count} vehicle-days, "
            f"and the jitter tests need {MIN_SUBJECTS}. {remedy}, or set release.trips."
        )


def _collect_spend_days(plan: SpendPlan) -> set[int]:
    """Return the local days that the next model's spends span. They are exact, so private."""
    return {
        day
        for spend in plan.spends
        for day in range(
            get_day_at(spend.start.timestamp(), spend.basis.timezone),
            get_day_at(spend.end.timestamp() - 1, spend.basis.timezone) + 1,
        )
    }
