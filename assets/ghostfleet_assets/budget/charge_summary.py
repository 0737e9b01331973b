"""States what a run charged, what waits for a later run, and what budget is left."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.partitions import get_partition_files
from ghostfleet_assets.core.tags import NOTHING
from ghostfleet_assets.privacy.accounting import compute_guarantee, count_remaining_spends
from ghostfleet_assets.privacy.spend_planning import SpendPlan
from ghostfleet_resources.settings.root import Settings


@dataclass(frozen=True)
class ChargeSummary:
    """The state of the budget once a plan is carried out. Its counts and dates are exact.

    Attributes:
        charged: The rides that the plan charges.
        waiting: The rides and the incomplete days that it leaves for a later run.
        budget: The epsilon that is spent, and what the cap still allows.
        remaining_spend_count: The further spends that the cap allows, if it limits their number.
    """

    charged: str
    waiting: str
    budget: str
    remaining_spend_count: int | None

    @classmethod
    def from_plan(cls, plan: SpendPlan, settings: Settings) -> Self:
        """Describe `plan`."""
        rides, privacy = plan.new_rides, settings.privacy
        new_rides = rides.count and f"{rides.count:,} rides of {_format_days(rides.days)}"
        waiting = [new_rides] if new_rides and not plan.new_spend else []
        last_day = plan.metadata.feed.last_day
        if later_days := [day for day in get_partition_files(plan.matched) if day > last_day]:
            waiting.append(f"incomplete {_format_days(later_days)}")

        spends = [*plan.ledger_spends, *filter(None, [plan.new_spend])]
        epsilon = compute_guarantee(spends, privacy.delta).epsilon if spends else 0
        remaining_count = count_remaining_spends(spends, privacy, settings.model)
        remainder = (
            f"Spends left under that cap: {remaining_count}."
            if remaining_count is not None
            else f"Each new {privacy.unit} has the whole cap, so new days do not add to epsilon."
        )
        return cls(
            charged=new_rides if new_rides and plan.new_spend else NOTHING,
            waiting="; ".join(waiting) or NOTHING,
            budget=f"Epsilon {epsilon:g} of {privacy.epsilon_cap:g} is spent. {remainder}",
            remaining_spend_count=remaining_count,
        )


def _format_days(days: Collection[int]) -> str:
    return " to ".join(str(to_date(day)) for day in sorted({min(days), max(days)}))
