"""Checks that this machine has the memory and the disk space to finish a run."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from ghostfleet_assets.core.memory import MEMORY_BYTES_PER_FIX, get_available_memory_bytes
from ghostfleet_assets.privacy.spend_planning import SpendPlan
from ghostfleet_resources.errors import CapacityError
from ghostfleet_resources.settings.root import Settings

# Somewhat below the peaks in docs/benchmarks.md, so that a run that would fit is not rejected.
_BASE_MEMORY_BYTES = 1e9
_BASE_DISK_BYTES = 1e8
_DISK_BYTES_PER_FIX = {"sample": 50, "parquet": 2 * 40, "csv": 2 * 70, "gpkg": 2 * 150}
"""Per synthetic fix. Each exported format is stored twice: in the candidate and in the release."""
_LEDGER_BYTES_PER_FIX = 40
_WARNING_MARGIN = 2

_CapacityResult = tuple[Literal["ok", "warning"], str]


@dataclass(frozen=True)
class RunSize:
    """Estimates of what the rest of a run needs."""

    memory_bytes: float
    disk_bytes: float

    @classmethod
    def from_plan(cls, plan: SpendPlan, settings: Settings, model_trip_count: int) -> Self:
        """Estimate from the matched trips, for a model of about `model_trip_count` trips."""
        details, release = plan.matched.record.details, settings.release
        fixes_per_trip = details["fixes"] / max(details["trips"], 1)
        synthetic_count = (release.trips or model_trip_count) * fixes_per_trip
        bytes_per_fix = sum(_DISK_BYTES_PER_FIX[f] for f in ("sample", "parquet", *release.formats))
        ledger_bytes = plan.new_rides.count * fixes_per_trip * _LEDGER_BYTES_PER_FIX
        return cls(
            _BASE_MEMORY_BYTES + MEMORY_BYTES_PER_FIX * (details["fixes"] + synthetic_count),
            _BASE_DISK_BYTES + bytes_per_fix * synthetic_count + ledger_bytes,
        )


def check_memory(size: RunSize, *, is_required: bool) -> _CapacityResult:
    """Compare the estimate with the memory that this process has or can get."""
    available_bytes = get_available_memory_bytes()
    remedy = "Free some memory, or lower release.trips."
    return _check_capacity(size.memory_bytes, available_bytes, "memory", remedy, is_required)


def check_disk(size: RunSize, directory: Path, *, is_required: bool) -> _CapacityResult:
    """Compare the estimate with the free space in `directory`."""
    remedy = f"Free some with `ghostfleet prune {directory} --yes`, or lower release.trips."
    free_bytes = shutil.disk_usage(directory).free
    return _check_capacity(size.disk_bytes, free_bytes, "disk space", remedy, is_required)


def _check_capacity(
    required_bytes: float, available_bytes: float, resource: str, remedy: str, is_required: bool
) -> _CapacityResult:
    message = (
        f"A run needs about {required_bytes / 1e9:,.1f} GB of {resource}, and "
        f"{available_bytes / 1e9:,.1f} GB is available."
    )
    if is_required and required_bytes > available_bytes:
        raise CapacityError(f"{message} Nothing was charged. {remedy}")
    if required_bytes * _WARNING_MARGIN > available_bytes:
        return "warning", f"{message} {remedy}"
    return "ok", message
