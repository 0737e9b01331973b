"""The preflight's checks of the new rows, against the rest of the input and the ledger."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ghostfleet_assets.core.arrays import Floats, load_arrays
from ghostfleet_assets.core.calendar import to_date, to_day
from ghostfleet_assets.core.fleet import DayStatistics
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import PartitionHeader, get_partition_files
from ghostfleet_assets.core.position_hashes import CopyIndex
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.privacy.charged_rides import fingerprint_file
from ghostfleet_assets.privacy.ride_matching import load_fingerprints
from ghostfleet_assets.privacy.spend_planning import SpendPlan, get_reading_settings
from ghostfleet_assets.privacy.spend_schedule import is_waiting_for_schedule
from ghostfleet_assets.release import archive
from ghostfleet_assets.release.lineage import list_lineage_ids, read_lineage
from ghostfleet_resources.errors import GhostfleetError, InputError, SettingsError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.inputs import GpsSettings
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

_HIGH_VOLUME_FRACTION = 0.25
"""Days below this fraction of the largest daily vehicle or ride count are not checked."""
_MIN_RELATIVE_YIELD = 0.2
_REDUNDANT_REASONS = ("repeated_row", "two_places_at_once", "duplicate_ride", "outside_the_days")
_IDLE_REASONS = ("vacant", "stopped")
_MIN_KNOWN_RIDE_FRACTION = 0.25
_MAX_NESTED_FRACTION = 0.01
"""The allowance for rides that are truncated at an export's start or end."""


def list_held_back_notices(plan: SpendPlan, settings: Settings) -> list[str]:
    """Describe the input that this run leaves unread, other than by the user's schedule."""
    notices, rides = plan.metadata.list_held_back_notices(), plan.new_rides
    if count := sum(int(day.is_forfeited.sum()) for day in rides.classification.days.values()):
        notices.append(
            f"{count:,} rides cannot be learned, because their vehicle is already charged for that "
            "time or day. Either their positions or an earlier file's times were changed, or they "
            "complete a ride or vehicle-day that was spent too early: then raise nightly.time."
        )
    if count := rides.classification.concurrent_ride_count:
        notices.append(
            f"{count:,} rides are not learned, because their vehicle has a longer ride at the same "
            "time under another trip id. Check gps.columns.trip, and remove overlapping exports."
        )
    is_scheduled = not rides.days or is_waiting_for_schedule(plan.calendar_day_count, settings)
    if plan.waiting_reason and not (is_scheduled or plan.metadata.is_last_day_ambiguous):
        notices.append(f"New rides are held back. {plan.waiting_reason}")
    return notices


def require_min_daily_yield(plan: SpendPlan) -> None:
    """Raise `InputError` if a new complete day yields far fewer trips than the best day does."""
    metadata, files = plan.metadata, get_partition_files(plan.matched)
    max_vehicle_count = max((day.vehicle_count for day in metadata.days.values()), default=0)
    high_volume_days = {
        day: statistics
        for day, statistics in metadata.days.items()
        if metadata.feed.first_day <= day <= metadata.feed.last_day
        and statistics.vehicle_count >= _HIGH_VOLUME_FRACTION * max_vehicle_count
    }
    if not (new_days := sorted(high_volume_days.keys() - plan.settled_days)):
        return
    yields = {
        day: _compute_yields(
            statistics, load_arrays(PartitionHeader, files[day]) if day in files else None
        )
        for day, statistics in high_volume_days.items()
    }
    min_yields = _MIN_RELATIVE_YIELD * np.max(list(yields.values()), axis=0)
    for day in new_days:
        is_idle, is_unmatched = yields[day] < min_yields
        if is_idle or is_unmatched:
            statistics = high_volume_days[day]
            dropped = sorted(statistics.dropped.items(), key=lambda item: -item[1])[:3]
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped)
            hint = (
                "Check its occupancy values against gps.occupied_values"
                if is_idle
                else "Its axes may be swapped, or its coordinates in another system"
            )
            raise InputError(
                f"The {statistics.row_count:,} rows of {to_date(day)} give far fewer matched trips "
                f"than other days' do (dropped: {reasons}). {hint}. Nothing was charged. "
                "Correct or remove that day's rows; its rides are learned whenever they arrive."
            )


def require_separate_rides(plan: SpendPlan) -> None:
    """Raise `SettingsError` if a vehicle's rides overlap under the unit `trip`, as pooled rides do.

    They look like partial copies, so one ride would decide whether others are read.
    """
    if not plan.new_spend or plan.new_spend.basis.unit != "trip":
        return
    nested_count = sum(plan.metadata.days[day].nested_ride_count for day in plan.new_rides.days)
    nested_count += plan.new_rides.classification.concurrent_ride_count
    if nested_count > _MAX_NESTED_FRACTION * plan.new_rides.count:
        raise SettingsError(
            f"{nested_count:,} rides overlap another ride of their vehicle that has another "
            "trip id, as in a pooled service. Nothing was charged. Set privacy.unit = "
            '"vehicle_day" or, if they come from overlapping exports, remove one export.'
        )


def require_stable_vehicle_ids(plan: SpendPlan, settings: Settings) -> None:
    """Raise `InputError` if vehicles have changed ids in a way that a spend would depend on."""
    if not plan.new_spend:
        return
    classification, change_date = plan.new_rides.classification, settings.gps.new_vehicle_ids_from
    matches = classification.matches
    for day in plan.new_rides.days:
        if plan.new_spend.basis.unit == "vehicle" and plan.metadata.days[day].vehicle_aliases:
            raise InputError(
                f"On {to_date(day)} the same rides appear under two vehicle ids, so one vehicle "
                'would count as two units of privacy.unit = "vehicle". Nothing was charged. Spell '
                "each id the same way in every file."
            )
        if change_date and to_day(change_date) <= day and _is_first_spend_since(plan, settings):
            continue
        vehicles = classification.days[day].fingerprints.intervals.vehicle_hash
        known_count = np.isin(vehicles, np.array(list(matches.known_vehicles), np.uint64)).sum()
        # Allow a new depot's unknown vehicles, and a low-volume day that lacks known ones.
        expected_count = min(len(vehicles), matches.max_daily_ride_count)
        is_high_volume = len(vehicles) >= _HIGH_VOLUME_FRACTION * matches.max_daily_ride_count
        if is_high_volume and known_count < _MIN_KNOWN_RIDE_FRACTION * expected_count:
            raise InputError(
                f"Only {known_count:,} of the {len(vehicles):,} rides of {to_date(day)} have a "
                "vehicle id that earlier spends read. If the ids changed format, vehicles that the "
                "model learned from would be held out. Nothing was charged. Restore the ids, check "
                "gps.columns.vehicle, or accept the new ids with "
                f"gps.new_vehicle_ids_from = {to_date(day)}."
            )


def require_same_reading_settings(
    plan: SpendPlan, workspace: Workspace, ledger: Ledger, settings: Settings
) -> None:
    """Raise `SettingsError` if a `[gps]` edit shows that one of the model's spends was misread.

    A spend was misread if its files are still in the input and now give different rides. An edit
    that affects only new files passes.
    """
    current = get_reading_settings(settings.gps)
    for spend in plan.model.spends:
        recorded = spend.reading_settings or _find_version_1_reading_settings(workspace, spend)
        changed_names = [
            f"gps.{name}" for name, value in recorded.items() if current[name] != value
        ]
        if (
            changed_names
            and _has_same_files(spend, plan, workspace)
            and not _has_same_rides(spend, plan, workspace, ledger)
        ):
            raise SettingsError(
                f"{' and '.join(changed_names)} changed since spend {spend.id}, and its files "
                "now give rides that differ from the training data. Nothing was charged. Revert "
                "the change or, if the spend was misread, run "
                f"`ghostfleet exclude {workspace.root} {spend.id} --reason TEXT`. "
                "Rides that it charged are not learned again."
            )


def _compute_yields(statistics: DayStatistics, matched: PartitionHeader | None) -> Floats:
    """Return the fraction of rows that are in rides, and the fraction of those that matched."""
    row_count = statistics.row_count - sum(statistics.dropped.get(r, 0) for r in _REDUNDANT_REASONS)
    ride_row_count = row_count - sum(statistics.dropped.get(r, 0) for r in _IDLE_REASONS)
    matched_count = int(matched.sizes.sum()) if matched else 0
    matched_fraction = min(1, matched_count / max(ride_row_count, 1))
    return np.array([ride_row_count / max(row_count, 1), matched_fraction])


def _is_first_spend_since(plan: SpendPlan, settings: Settings) -> bool:
    """Return whether no spend has read new ids yet, so that the setting applies only once."""
    change_date = settings.gps.new_vehicle_ids_from
    return all(not change_date or spend.start.date() < change_date for spend in plan.ledger_spends)


def _find_version_1_reading_settings(workspace: Workspace, spend: Spend) -> dict[str, Any]:
    """Return the settings in the lineage of the spend's first release, or else its clock alone."""
    with suppress(GhostfleetError):
        for release_id in list_lineage_ids(workspace):
            if release_id > spend.id:
                gps = GpsSettings.model_validate(
                    read_lineage(workspace, release_id).settings["gps"]
                )
                return get_reading_settings(gps) | {"clock": spend.basis.clock}
    return {"clock": spend.basis.clock}


def _has_same_files(spend: Spend, plan: SpendPlan, workspace: Workspace) -> bool:
    """Return whether the input still has a file that `spend` was the first to read."""
    digests = set(_iter_input_digests(workspace, spend.matched_trips))
    earlier_spends = [other for other in plan.ledger_spends if other.id < spend.id]
    old_digests = set(
        _iter_input_digests(workspace, earlier_spends[-1].matched_trips) if earlier_spends else ()
    )
    first_digests = digests - old_digests or digests
    return not first_digests.isdisjoint(_iter_input_digests(workspace, plan.matched.id))


def _iter_input_digests(workspace: Workspace, matched_id: str) -> Iterator[str]:
    for artifact in archive.iter_with_ancestors(workspace, [("matched_trips", matched_id)]):
        if artifact.record.asset == "raw_gps":
            for table in RawGpsDataset.load(artifact.directory).tables:
                yield from table.inputs.values()


def _has_same_rides(spend: Spend, plan: SpendPlan, workspace: Workspace, ledger: Ledger) -> bool:
    """Return whether most rides of the spend's largest recent day still have the same fixes."""
    days = list(ledger.list_charged_partitions().get(spend.id, ()))[-3:]
    charged = {day: load_fingerprints(ledger, spend.id, day) for day in days}
    if (day := max(days, key=lambda day: len(charged[day].intervals), default=None)) is None:
        return False
    inputs = plan.matched.record.inputs
    files = get_partition_files(workspace.projected_trips[inputs["projected_trips"]])
    if day not in files:
        return False
    crs = RoadNetwork.load(workspace.road_network[inputs["road_network"]]).crs
    current = fingerprint_file(files[day], crs, ledger)
    rides, charged_rides = CopyIndex([current.windows]).find_copies(charged[day].positions)
    is_same = current.intervals.take(rides).mask_overlaps(
        charged[day].intervals.take(charged_rides)
    )
    return 2 * len(np.unique(charged_rides[is_same])) >= len(charged[day].intervals)
