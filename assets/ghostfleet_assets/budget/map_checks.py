"""The preflight's checks of the new rides against the map."""

from typing import Literal

from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.matching.map_fit import MapFit, measure_fit, select_recent_days
from ghostfleet_assets.privacy.spend_planning import SpendPlan
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace

MISSING_STREETS_FILE = "missing_streets.png"
_MIN_KEPT_FRACTION = 0.7

type _Result = tuple[Literal["ok", "warning"], str]


def measure_new_rides(plan: SpendPlan, workspace: Workspace, settings: Settings) -> MapFit:
    """Measure the fit of the rides that a spend would read or, without any, of the latest days."""
    trip_masks: dict[int, Bools | None] = {
        day: rides.is_trip_read
        for day, rides in plan.new_rides.classification.days.items()
        if rides.is_read.any()
    }
    trip_masks = trip_masks or dict.fromkeys(select_recent_days(plan.matched))
    return measure_fit(workspace, plan.matched, trip_masks, settings.matching)


def check_fit(fit: MapFit, plan: SpendPlan) -> _Result:
    """Report the distance to the roads and the fraction of fixes kept.

    Raises:
        InputError: The new rides of a day are shifted from the roads.
    """
    if fit.shifts and plan.new_rides.days:
        raise InputError(f"{fit.describe_shifts()} Nothing was charged.")
    if fit.shifts:
        return "warning", fit.describe_shifts()
    message = (
        f"The fixes of the {'new rides' if plan.new_rides.days else 'latest days'} lie a median of "
        f"{fit.median_distance_m:.0f} m from a road, and matching keeps {fit.kept_fraction:.0%}."
    )
    if fit.kept_fraction < _MIN_KEPT_FRACTION:
        return "warning", (
            f"{message} Check roads.source for missing streets and wrong directions, and that "
            "every vehicle reports in the same datum."
        )
    return "ok", message


def check_streets(fit: MapFit, plan: SpendPlan, workspace: Workspace) -> _Result:
    """Report the busy streets that the map lacks, and draw them in the private directory."""
    picture_file = workspace.private / MISSING_STREETS_FILE
    if not (streets := fit.find_missing_streets()):
        picture_file.unlink(missing_ok=True)
        return "ok", "The sampled fixes show no busy street that the map lacks."

    from ghostfleet_assets.reports.missing_streets import render_missing_streets

    write_atomically(picture_file, render_missing_streets(fit.network, streets))
    length_km = sum(street.length_m for street in streets) / 1000
    remedy = "Add them to roads.source"
    if plan.ledger_spends:
        remedy += f", and run `ghostfleet update-map {workspace.root}`"
    return "warning", (
        f"The fleet drives on streets that the map lacks: {len(streets)}, of about "
        f"{length_km:.1f} km in all, drawn in {picture_file}. Their trips are matched to other "
        f"streets. {remedy}."
    )
