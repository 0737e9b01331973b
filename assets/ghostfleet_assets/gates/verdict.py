"""The result of a check, and the checks' public names."""

import math
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from ghostfleet_resources.ledger import verdict_log

MEMBERSHIP_VETO = verdict_log.MEMBERSHIP_VETO
JITTER_TESTS = (
    "radial_cdf",
    "bearing_uniformity",
    "independence",
    "subject_stability",
    "lattice",
    "density_correlation",
)
UTILITY_CHECKS = ("jump_exponent", "wait_exponent", "radius_of_gyration", "visitation")
ALWAYS_BLOCKING_CHECKS = (MEMBERSHIP_VETO, *JITTER_TESTS)
CHECK_DESCRIPTIONS = {
    MEMBERSHIP_VETO: "There is no sign that a real trace, or a real vehicle's routes, were copied.",
    "radial_cdf": "Offset lengths follow the declared distribution, and none exceeds its radius.",
    "bearing_uniformity": "Offset directions are uniformly distributed.",
    "independence": "An offset's length does not depend on its direction.",
    "subject_stability": "All of a vehicle's fixes were moved by the same offset.",
    "lattice": "The exported coordinates were not rounded to a grid.",
    "density_correlation": "Offsets have the same distribution in dense and sparse areas.",
    "jump_exponent": "Trip displacements are distributed like those of held-out vehicles.",
    "wait_exponent": "Waiting times between trips are distributed like those of held-out vehicles.",
    "radius_of_gyration": "A vehicle-day's radius of gyration is like that of held-out vehicles.",
    "visitation": "Synthetic and held-out vehicles visit the same locations.",
}


class CheckStatus(StrEnum):
    """The status of a check. The values are stored and public."""

    PASS = "pass"
    FAIL = "refuse"
    INSUFFICIENT_DATA = "too little data"


def _to_json_scalar(value: Any) -> Any:
    """Convert NumPy scalars, which Dagster's metadata rejects, and NaN, which JSON lacks."""
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


MetricValue = Annotated[bool | int | float | str | None, BeforeValidator(_to_json_scalar)]


class Verdict(BaseModel):
    """The result of one check. The field names are the keys of `verdicts.json`.

    Dagster's UI shows it, so it must contain no real coordinate or vehicle id.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    outcome: CheckStatus
    reason: str
    """One or two sentences. With insufficient data, it states how much is needed."""
    figures: dict[str, MetricValue] = {}
    """The check's metrics, by name."""

    @property
    def passed(self) -> bool:
        """Whether the check passed. Insufficient data is not a pass."""
        return self.outcome is CheckStatus.PASS

    def __str__(self) -> str:
        return f"{self.name}: {self.outcome}. {self.reason}"
