"""The budget report: what is spent on which days, and what the next run would charge.

Field names are the documented keys of `ghostfleet budget --json`.
"""

from collections.abc import Sequence
from datetime import date
from itertools import groupby

from pydantic import BaseModel

from ghostfleet_assets.budget.forecast import Forecast, forecast_fidelity
from ghostfleet_assets.budget.preflight import run_preflight
from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.privacy.accounting import compute_guarantee, count_remaining_spends
from ghostfleet_assets.privacy.ledger_rollback import require_ledger_is_latest
from ghostfleet_assets.privacy.ride_matching import get_spend_days
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.errors import GhostfleetError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.generator import PrivacyUnit
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace

FORMAT_VERSION = 1


class DateRange(BaseModel):
    """Local days, both ends included."""

    first_day: date
    last_day: date

    def __str__(self) -> str:
        return f"{self.first_day} to {self.last_day}"


class SpentRange(DateRange):
    """Consecutive days whose units have the same worst-case total."""

    epsilon: float
    left: float
    spends: list[str]


class Charge(DateRange):
    """The cost of one spend by itself."""

    id: str
    epsilon: float
    unit: PrivacyUnit
    mu1: float
    mu2: float
    mu: float
    steps: int
    steps_used: int
    excluded: str | None = None
    """The reason, if later models leave it out."""


class NextRun(BaseModel):
    """What the next run would do with the input as it was last read."""

    charge: Charge | None = None
    max_epsilon: float | None = None
    """After the charge."""
    days_waiting: int = 0
    rides_waiting: int = 0
    held_back: list[str] = []
    obstacle: str | None = None
    """Why a run would stop before spending, or why its charge is not known."""
    forecast: Forecast | None = None


class BudgetReport(BaseModel):
    """The state of a workspace's privacy budget."""

    format_version: int = FORMAT_VERSION
    max_epsilon: float
    """The worst case over units. The mus and `left` are that unit's too."""
    lifetime_epsilon: float
    left: float
    spends_left: int | None
    """Under the unit "vehicle". Under the others, each new unit has the whole cap."""
    delta: float
    unit: PrivacyUnit
    mu1: float = 0
    mu2: float = 0
    mu: float = 0
    spans: list[SpentRange]
    spends: list[Charge]
    next_run: NextRun


def build_budget_report(
    workspace: Workspace,
    settings: Settings,
    ledger: Ledger,
    *,
    dry_run: bool = False,
    accelerator: Accelerator | None = None,
) -> BudgetReport:
    """Build the report, charging nothing. A dry run raises what a run would, and forecasts."""
    require_ledger_is_latest(ledger, workspace)
    spends, privacy = ledger.list_spends(), settings.privacy
    worst = compute_guarantee(spends, privacy.delta) if spends else None
    spent_epsilon = worst.epsilon if worst else 0
    reasons = {exclusion.spend: exclusion.reason for exclusion in ledger.list_exclusions()}
    return BudgetReport(
        max_epsilon=spent_epsilon,
        lifetime_epsilon=privacy.epsilon_cap,
        left=_compute_remaining_epsilon(spent_epsilon, settings),
        spends_left=count_remaining_spends(spends, privacy, settings.model),
        delta=privacy.delta,
        unit=worst.unit if worst else privacy.unit,
        **(worst.model_dump(include={"mu1", "mu2", "mu"}) if worst else {}),
        spans=_list_ranges(spends, settings, by_day=not worst or worst.unit != "vehicle"),
        spends=[
            _build_charge(s, settings, ledger.get_used_step_count(s), reasons.get(s.id))
            for s in spends
        ],
        next_run=_plan_next_run(
            workspace, settings, ledger, accelerator if dry_run else None, dry_run
        ),
    )


def _compute_remaining_epsilon(spent_epsilon: float, settings: Settings) -> float:
    return round(max(0, settings.privacy.epsilon_cap - spent_epsilon), 4)


def _list_ranges(spends: Sequence[Spend], settings: Settings, *, by_day: bool) -> list[SpentRange]:
    """List the totals by day, or in one range for a vehicle, which is in every spend."""
    spends_by_day: dict[int, list[Spend]] = {}
    for spend in spends:
        for day in get_spend_days(spend):
            spends_by_day.setdefault(day, []).append(spend)
    epsilons = {
        day: compute_guarantee(spends_by_day[day], settings.privacy.delta).epsilon if by_day else 0
        for day in sorted(spends_by_day)
    }
    ranges = []
    # Within consecutive days, a day less its rank is constant.
    for (epsilon, _), items in groupby(
        enumerate(epsilons), lambda item: (epsilons[item[1]], by_day and item[1] - item[0])
    ):
        days = [day for _, day in items]
        total = epsilon or compute_guarantee(spends, settings.privacy.delta).epsilon
        ranges.append(
            SpentRange(
                first_day=to_date(days[0]),
                last_day=to_date(days[-1]),
                epsilon=total,
                left=_compute_remaining_epsilon(total, settings),
                spends=sorted({spend.id for day in days for spend in spends_by_day[day]}),
            )
        )
    return ranges


def _build_charge(
    spend: Spend, settings: Settings, used_step_count: int = 0, excluded: str | None = None
) -> Charge:
    days = get_spend_days(spend)
    return Charge(
        first_day=to_date(days[0]),
        last_day=to_date(days[-1]),
        **compute_guarantee([spend], settings.privacy.delta).model_dump(),
        id=spend.id,
        steps=spend.mechanisms.steps,
        steps_used=used_step_count,
        excluded=excluded,
    )


def _plan_next_run(
    workspace: Workspace,
    settings: Settings,
    ledger: Ledger,
    accelerator: Accelerator | None,
    dry_run: bool,
) -> NextRun:
    if not any(workspace.matched_trips):
        return NextRun(obstacle="The input has not been read yet. Add --dry-run, which is free.")
    preflight = run_preflight(workspace, settings, ledger, accelerator)
    next_run = NextRun(held_back=preflight.held_back)
    try:
        plan = preflight.require_plan()
    except GhostfleetError as error:
        if dry_run:
            raise
        next_run.obstacle = str(error)
        next_run.rides_waiting = preflight.plan.new_rides.count if preflight.plan else 0
        return next_run
    if not plan.new_spend:
        next_run.days_waiting, next_run.rides_waiting = (
            len(plan.new_rides.days),
            plan.new_rides.count,
        )
        return next_run
    next_run.charge = _build_charge(plan.new_spend, settings)
    spends = [*plan.ledger_spends, plan.new_spend]
    next_run.max_epsilon = compute_guarantee(spends, settings.privacy.delta).epsilon
    next_run.forecast = forecast_fidelity(plan, ledger) if dry_run else None
    return next_run
