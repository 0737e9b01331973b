"""Plans what a run charges, and reserves it. Planning itself charges nothing.

Planning reads exact data, but only to decide *whether* to spend. Which units a spend reads is
decided by `charged_rides`, and its mechanisms by the settings alone.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from ghostfleet_assets.core.calendar import get_midnight_s, to_day
from ghostfleet_assets.core.fleet import FleetMetadata
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.partitions import get_partition_files
from ghostfleet_assets.privacy import spend_schedule
from ghostfleet_assets.privacy.accounting import calibrate_noise, require_within_cap
from ghostfleet_assets.privacy.charged_rides import classify_rides, list_settled_days
from ghostfleet_assets.privacy.model_spends import ModelSpends
from ghostfleet_assets.privacy.new_rides import NewRides
from ghostfleet_assets.privacy.units import resolve_unit
from ghostfleet_assets.privacy.version_1_spends import backfill_fingerprints
from ghostfleet_resources.errors import BudgetExceededError, InputError, LedgerError
from ghostfleet_resources.interrupts import raise_if_interrupted
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend, SpendConfig
from ghostfleet_resources.settings.inputs import NON_PARSING_SETTINGS, GpsSettings
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class SpendPlan:
    """What the next run would charge.

    Attributes:
        ledger_spends: Every spend in the ledger.
        model: Those that the model uses.
        settled_days: The days that need no further look.
        calendar_day_count: The days that have become complete since the model's last spend.
        new_spend: The spend that would charge `new_rides`, or None if they wait or there are none.
        waiting_reason: Why there is no new spend.
    """

    matched: Artifact
    metadata: FleetMetadata
    ledger_spends: list[Spend]
    model: ModelSpends
    settled_days: set[int]
    new_rides: NewRides
    calendar_day_count: int
    new_spend: Spend | None
    waiting_reason: str | None

    @property
    def spends(self) -> list[Spend]:
        """The model's spends after this run."""
        return [*self.model.spends, self.new_spend] if self.new_spend else self.model.spends

    @property
    def spend_ids(self) -> list[str]:
        """The ids of `spends`."""
        return [spend.id for spend in self.spends]

    def require_within_cap(self, settings: Settings) -> None:
        """Raise `BudgetExceededError` if the ledger would exceed the cap after this run."""
        if self.spends:
            try:
                require_within_cap(
                    [*self.ledger_spends, *filter(None, [self.new_spend])], settings.privacy
                )
            except BudgetExceededError as error:
                raise BudgetExceededError(
                    f"{error} Nothing was charged. {self._describe_remedy()}"
                ) from error

    def _describe_remedy(self) -> str:
        if changed_names := self.model.list_changed_settings():
            return (
                f"The last spend had another {' and '.join(changed_names)}, so its rides would be "
                "charged twice. Change that back, raise privacy.lifetime_epsilon, or start a new "
                "model with gps.first_day two days after that spend."
            )
        return "Raise it only if that weaker guarantee is acceptable."


def plan_spend(
    workspace: Workspace,
    ledger: Ledger,
    settings: Settings,
    discarded_spend_ids: Collection[str],
    run_id: str | None = None,
) -> SpendPlan:
    """Plan the next spend on the current matched trips.

    Args:
        workspace: The workspace.
        ledger: Its ledger.
        settings: Its settings.
        discarded_spend_ids: The spends that no model may use. Their rides stay charged.
        run_id: The run that would make the spend.
    """
    backfill_fingerprints(workspace, ledger)
    matched, ledger_spends = workspace.matched_trips.get_current(), ledger.list_spends()
    projected = workspace.projected_trips[matched.record.inputs["projected_trips"]]
    metadata, network_id = FleetMetadata.load(matched), matched.record.inputs["road_network"]
    basis = build_spend_config(settings, network_id, marks_rides=metadata.feed.marks_rides)
    model = ModelSpends.from_ledger(ledger, basis, settings.gps, discarded_spend_ids)
    settled_days = list_settled_days(projected, ledger, model.charging_spends)
    files = {
        day: file
        for day, file in get_partition_files(projected).items()
        if day <= metadata.feed.last_day and day not in settled_days
    }
    if files:
        _require_current_trips(matched, projected, metadata, settings)
    crs = RoadNetwork.load(workspace.road_network[network_id]).crs
    classification = classify_rides(
        files, projected, crs, ledger, model.charging_spends, basis.unit, settings.trips
    )
    new_rides = NewRides.from_classification(classification, matched, metadata, basis.unit)
    day_count = spend_schedule.count_calendar_days(metadata, model)
    new_spend = None
    waiting_reason = spend_schedule.explain_missing_days(new_rides, day_count, metadata, settings)
    if not waiting_reason:
        spend = build_spend(settings, basis, new_rides.days, matched.id, run_id).model_copy(
            update={
                "overlaps": classification.overlapping_spend_ids,
                "last_complete_day": metadata.feed.last_day,
            }
        )
        waiting_reason = (
            spend_schedule.explain_small_later_spend(new_rides, spend, day_count, model, ledger)
            if model.spends
            else spend_schedule.explain_small_first_spend(new_rides, spend)
        )
        new_spend = None if waiting_reason else spend
    return SpendPlan(
        matched=matched,
        metadata=metadata,
        ledger_spends=ledger_spends,
        model=model,
        settled_days=settled_days,
        new_rides=new_rides,
        calendar_day_count=day_count,
        new_spend=new_spend,
        waiting_reason=waiting_reason,
    )


def reserve_spend(plan: SpendPlan, ledger: Ledger, settings: Settings) -> None:
    """Charge the plan's new rides: record the spend and their fingerprints in one transaction."""
    if not plan.new_spend:
        return

    def require_valid_reservation(spends: Sequence[Spend]) -> None:
        if spends[:-1] != plan.ledger_spends:
            raise LedgerError("Another run made a spend after this one was planned. Run again.")
        require_within_cap(spends, settings.privacy)
        raise_if_interrupted()

    rows = list(plan.new_rides.classification.build_ledger_rows(plan.new_rides.training_rows))
    ledger.reserve_spend(plan.new_spend, rows, approve=require_valid_reservation)


def build_spend_config(settings: Settings, network_id: str, *, marks_rides: bool) -> SpendConfig:
    """Collect the settings that a spend records."""
    return SpendConfig(
        epsilon=settings.privacy.epsilon,
        unit=resolve_unit(settings.privacy, marks_rides=marks_rides),
        road_network=network_id,
        timezone=settings.gps.timezone,
        clock=settings.gps.clock,
        interval_s=settings.gps.interval_s,
        marks_rides=marks_rides,
        holdout_share=settings.holdout.share,
    )


def build_spend(
    settings: Settings, basis: SpendConfig, days: Sequence[int], matched_id: str, run_id: str | None
) -> Spend:
    """Build an unreserved spend on rides of `days`. Its mechanisms depend on the settings alone."""
    start, end = (
        datetime.fromtimestamp(get_midnight_s(day, basis.timezone), UTC)
        for day in (min(days), max(days) + 1)
    )
    return Spend(
        format_version=2,
        id=generate_id(),
        start=start,
        end=end,
        basis=basis,
        trips_per_unit=1 if basis.unit == "trip" else settings.privacy.trips_per_day,
        mechanisms=calibrate_noise(settings.privacy, settings.model),
        delta=settings.privacy.delta,
        matched_trips=matched_id,
        run_id=run_id,
        declared_days=(settings.gps.first_day, settings.gps.last_day),
        reading_settings=get_reading_settings(settings.gps),
    )


def get_reading_settings(gps: GpsSettings) -> dict[str, Any]:
    """Return the `[gps]` settings that determine how a row is interpreted."""
    return gps.model_dump(mode="json", exclude={"timezone", *NON_PARSING_SETTINGS})


def _require_current_trips(
    matched: Artifact, projected: Artifact, metadata: FleetMetadata, settings: Settings
) -> None:
    """Require intact trips that were segmented under the settings that the spend will record."""
    gps, feed = settings.gps, metadata.feed
    days = get_partition_files(matched).keys()
    if (
        metadata.format_version == 1
        or feed.timezone != gps.timezone
        or min(days) < to_day(gps.first_day or date.min)
        or feed.last_day > to_day(gps.last_day or date.max)
        or matched.find_modified_files()
        or projected.find_modified_files()
    ):
        raise InputError(
            "The stored trips are damaged, or older than the settings or this ghostfleet. Read the "
            "input again with `ghostfleet run DIR --until matched_trips`, which is free."
        )
