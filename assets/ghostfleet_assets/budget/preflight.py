"""The checks before a spend, shared by `run`, `budget` and `doctor`.

A spend cannot be undone, so whatever would stop its release must be found here. The checks read
exact data, and can only prevent a spend. They charge nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from ghostfleet_assets.budget import capacity, input_checks, map_checks, release_checks
from ghostfleet_assets.core.artifact_details import PriorDetails
from ghostfleet_assets.gates.checkpoint_status import CheckpointStatus
from ghostfleet_assets.gates.real_data import select_real_data
from ghostfleet_assets.gates.retirement import list_discarded_spend_ids
from ghostfleet_assets.privacy.accounting import compute_guarantee
from ghostfleet_assets.privacy.ledger_rollback import require_ledger_is_latest
from ghostfleet_assets.privacy.spend_planning import SpendPlan, plan_spend
from ghostfleet_assets.roads.model_network import get_model_network_id
from ghostfleet_assets.roads.store import store_network
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.errors import GhostfleetError, InputError, InsufficientDataError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

Status = Literal["ok", "warning", "problem"]
_MAX_FRACTION_BEYOND_MAP = 0.2


@dataclass(frozen=True)
class Finding:
    """The result of one check. A problem stops the run, with `error`."""

    topic: str
    status: Status
    message: str
    error: GhostfleetError | None = None


@dataclass
class Preflight:
    """The findings, and the plan that they are about.

    Attributes:
        plan: None if planning itself found a problem.
        held_back: Notices of input that stays unread until the user acts. They are alerted.
        has_unpublished_work: Whether there is a spend to make, or a model that has no release yet.
    """

    plan: SpendPlan | None = None
    findings: list[Finding] = field(default_factory=list)
    held_back: list[str] = field(default_factory=list)
    has_unpublished_work: bool = False

    def require_plan(self) -> SpendPlan:
        """Return the plan, or raise the first problem's error."""
        for finding in self.findings:
            if finding.error:
                raise finding.error
        assert self.plan
        return self.plan

    def run_check(self, topic: str, check: Callable[[], tuple[Status, str]]) -> None:
        """Add a check's finding. A failed check does not prevent the other checks."""
        try:
            self.findings.append(Finding(topic, *check()))
        except GhostfleetError as error:
            self.findings.append(Finding(topic, "problem", str(error), error))


def run_preflight(
    workspace: Workspace,
    settings: Settings,
    ledger: Ledger,
    accelerator: Accelerator | None,
    *,
    run_id: str | None = None,
    may_wait: bool = False,
) -> Preflight:
    """Plan the next spend on the current matched trips, and check that it could be published.

    Args:
        workspace: The workspace.
        settings: Its settings.
        ledger: Its ledger.
        accelerator: This machine's device, or None if another machine trains. The device and the
            memory are then not checked.
        run_id: The run that would make the spend.
        may_wait: Whether having neither a model nor enough new rides is acceptable.
    """
    try:
        require_ledger_is_latest(ledger, workspace)
        discarded_ids = list_discarded_spend_ids(workspace, ledger)
        plan = plan_spend(workspace, ledger, settings, discarded_ids, run_id)
    except GhostfleetError as error:
        return Preflight(findings=[Finding("budget", "problem", str(error), error)])
    status = CheckpointStatus.from_workspace(workspace, ledger, plan.spend_ids)
    preflight = Preflight(plan, held_back=input_checks.list_held_back_notices(plan, settings))
    preflight.findings += [Finding("input", "warning", notice) for notice in preflight.held_back]

    def check_input() -> tuple[Status, str]:
        input_checks.require_same_reading_settings(plan, workspace, ledger, settings)
        input_checks.require_min_daily_yield(plan)
        input_checks.require_separate_rides(plan)
        input_checks.require_stable_vehicle_ids(plan, settings)
        return "ok", plan.waiting_reason or f"{plan.new_rides.count:,} new rides are ready."

    def check_model() -> tuple[Status, str]:
        status.require_publishable()
        status.require_same_architecture(settings.model)
        if not (plan.spends or may_wait):
            raise InsufficientDataError(_explain_missing_model(plan, workspace))
        preflight.has_unpublished_work = bool(plan.spends) and (
            status.needs_new_checkpoint(plan.model.basis.road_network)
            or status.latest != workspace.checkpoint.find_current()
            or not status.is_published
        )
        return "ok", "The stored model is intact." if status.latest else "Training starts anew."

    def check_gates() -> tuple[Status, str]:
        if plan.new_spend:
            matched_ids = [spend.matched_trips for spend in plan.spends]
            select_real_data(workspace, matched_ids).require_enough_data()
        return "ok", "The membership veto has the real trips that it needs."

    preflight.run_check("input", check_input)
    preflight.run_check("budget", lambda: _check_budget(plan, settings))
    preflight.run_check("model", check_model)
    preflight.run_check("gates", check_gates)
    preflight.run_check(
        "release", lambda: release_checks.check_release(plan, workspace, settings.release)
    )
    preflight.run_check("map", lambda: _check_map(plan, workspace, ledger, settings))
    measure_fit = cache(lambda: map_checks.measure_new_rides(plan, workspace, settings))
    preflight.run_check("fit", lambda: map_checks.check_fit(measure_fit(), plan))
    preflight.run_check("streets", lambda: map_checks.check_streets(measure_fit(), plan, workspace))
    release_fraction = release_checks.estimate_release_fraction(plan, settings.release)
    trip_count = round(release_fraction * _count_model_trips(plan, workspace))
    sizes = capacity.RunSize.from_plan(plan, settings, trip_count)
    is_required = bool(plan.new_spend)
    if accelerator:
        preflight.run_check("device", lambda: _check_device(accelerator, settings, is_required))
        will_sample = preflight.has_unpublished_work or not may_wait
        needs_memory = is_required or (will_sample and settings.release.trips is not None)
        preflight.run_check(
            "memory", lambda: capacity.check_memory(sizes, is_required=needs_memory)
        )
    preflight.run_check(
        "disk", lambda: capacity.check_disk(sizes, workspace.root, is_required=is_required)
    )
    return preflight


def _explain_missing_model(plan: SpendPlan, workspace: Workspace) -> str:
    unmet = select_real_data(workspace, [plan.matched.id]).unmet_requirements
    sentences = ["The data is too small to release.", plan.waiting_reason or ""]
    if unmet:
        sentences.append(f"The membership veto needs {'; '.join(unmet)}.")
    if plan.model.charging_spends:
        sentences.append(
            "Earlier spends are excluded, retired or outside gps.first_day and gps.last_day, and "
            "their rides cannot be charged again."
        )
    elif not plan.new_rides.days:
        sentences.append("If the last day is whole, declare it in gps.last_day.")
    return " ".join([*sentences, "No budget was spent."])


def _check_budget(plan: SpendPlan, settings: Settings) -> tuple[Status, str]:
    plan.require_within_cap(settings)
    privacy = settings.privacy
    if not plan.ledger_spends:
        return "ok", f"Nothing is spent. A run spends epsilon {privacy.epsilon:g} on its rides."
    epsilon = compute_guarantee(plan.ledger_spends, privacy.delta).epsilon
    return "ok", f"Epsilon {epsilon:g} of {privacy.epsilon_cap:g} is spent. Sampling again is free."


def _check_map(
    plan: SpendPlan, workspace: Workspace, ledger: Ledger, settings: Settings
) -> tuple[Status, str]:
    network_id = plan.model.basis.road_network
    if get_model_network_id(ledger) not in (None, network_id):
        raise InputError(
            "The trips were matched on another map than the model's. Match them again with "
            f"`ghostfleet run {workspace.root} --until matched_trips`, which is free."
        )
    if store_network(workspace, settings.roads).id != network_id:
        return "warning", (
            "roads.source now gives another network, and runs go on with the model's stored map. "
            f"`ghostfleet update-map {workspace.root}` moves the model to the new one, for free."
        )
    details = plan.matched.record.details
    if "beyond_map_km" not in details:
        return "ok", "The trips were matched on the model's map."
    beyond_km = details["beyond_map_km"]
    total_km = details["matched_km"] + details["unmatched_km"] + beyond_km
    message = (
        f"{details['on_map_rides']:,} rides stay on the map, {details['external_rides']:,} enter "
        f"or leave it, and {details['off_map_rides']:,} are off it. {beyond_km:,} of {total_km:,} "
        "km are beyond the map, and no release has those."
    )
    if beyond_km > _MAX_FRACTION_BEYOND_MAP * total_km and not plan.ledger_spends:
        return "warning", f"{message} To include them, give roads.source a wider map."
    return "ok", message


def _check_device(
    accelerator: Accelerator, settings: Settings, runs_step: bool
) -> tuple[Status, str]:
    if runs_step:
        from ghostfleet_assets.diffusion.training.device_check import require_working_device

        require_working_device(settings.model, accelerator.get_device())
    return "ok", f"The model runs on {accelerator.describe_device()}."


def _count_model_trips(plan: SpendPlan, workspace: Workspace) -> int:
    """Estimate the number of trips in the model, which is the size of a release of all its days."""
    trip_count = len(plan.new_rides.training_days) if plan.new_spend else 0
    if prior := plan.model.spends and workspace.route_prior.find_current():
        details = PriorDetails.from_artifact(prior)
        trip_count += details.fleet_rides or details.noisy_trips
    return trip_count
