"""The result of a run, collected from Dagster's events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg

from ghostfleet.constants import RELEASE_ASSET
from ghostfleet.dagster_internals import SerializableErrorInfo
from ghostfleet.instance import FAILED_CHECK_ERROR, get_event_error, get_root_cause, to_user_error
from ghostfleet_assets.gates import verdict
from ghostfleet_assets.reports.constants import PAGE_FILE
from ghostfleet_resources.errors import RefusedError, StepError, VetoError

_INTERRUPT_ERRORS = (KeyboardInterrupt.__name__, dg.DagsterExecutionInterruptedError.__name__)


@dataclass(frozen=True)
class CheckResult:
    """The result of one asset check.

    Attributes:
        name: The check's name.
        asset: The report asset that it belongs to.
        verdict: "pass", "refuse", "warning" (a failure that does not block) or "too little data".
        blocks: Whether a failure blocks publication. Otherwise it is a warning.
        reason: The explanation of the verdict.
    """

    name: str
    asset: str
    verdict: str
    blocks: bool
    reason: str

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return self.verdict == verdict.CheckStatus.PASS


@dataclass
class Outcome:
    """The result of a run.

    Attributes:
        run_id: Dagster's id of the run.
        assets: The metadata of each materialized asset, by name.
        seconds: The duration of each materialized asset, by name.
        checks: The check results, in order of evaluation.
        skipped: Why a run with `if_new` had nothing to do, or None.
    """

    run_id: str
    assets: dict[str, dict[str, Any]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    skipped: str | None = None

    @property
    def release(self) -> Path | None:
        """The directory of the release that the run published, or None."""
        metadata = self.assets.get(RELEASE_ASSET)
        return Path(metadata["path"]) if metadata else None


class RunRecorder:
    """Builds `outcome` from a run's events, and converts a failed run to an exception."""

    def __init__(self, run_id: str) -> None:
        self.outcome = Outcome(run_id)
        self._errors: list[SerializableErrorInfo] = []
        self._start_times: dict[str, float] = {}

    def handle_event(self, event: dg.EventLogEntry) -> None:
        """Record one event. Events must arrive in the order in which they were logged."""
        node_name = (event.step_key or "").partition(".")[0]  # Shared by an asset's shards.
        if event.dagster_event_type is dg.DagsterEventType.STEP_START:
            self._start_times.setdefault(node_name, event.timestamp)
        elif materialization := event.asset_materialization:
            asset = materialization.asset_key.to_user_string()
            metadata = materialization.metadata
            self.outcome.assets[asset] = {name: entry.value for name, entry in metadata.items()}
            self.outcome.seconds[asset] = event.timestamp - self._start_times[node_name]
        elif observation := event.asset_observation:
            self.outcome.skipped = observation.description
        elif evaluation := event.asset_check_evaluation:
            if evaluation.asset_key.to_user_string() == RELEASE_ASSET:
                return  # The release's checks repeat those of its reports.
            self.outcome.checks.append(
                CheckResult(
                    name=evaluation.check_name,
                    asset=evaluation.asset_key.to_user_string(),
                    verdict=str(evaluation.metadata["outcome"].value),
                    blocks=evaluation.severity is dg.AssetCheckSeverity.ERROR,
                    reason=evaluation.description or "",
                )
            )
        elif error := get_event_error(event):
            self._errors.append(get_root_cause(error))

    def raise_on_failure(self) -> None:
        """Raise `KeyboardInterrupt` or a `GhostfleetError` if the recorded run failed."""
        if any(error.cls_name in _INTERRUPT_ERRORS for error in self._errors):
            raise KeyboardInterrupt
        if failures := [
            check for check in self.outcome.checks if check.blocks and not check.passed
        ]:
            error_type = VetoError if any(map(_is_veto, failures)) else RefusedError
            raise error_type("\n  ".join(self._describe_failures(failures)))
        for error in self._errors:
            if error.cls_name != FAILED_CHECK_ERROR:
                raise to_user_error(error) or StepError(
                    f"A step failed: {error.message.strip()}\nFinished work is kept, so run again "
                    "once the cause is fixed. `ghostfleet ui` has the stack trace, in run "
                    f"{self.outcome.run_id}."
                )

    def _describe_failures(self, failures: list[CheckResult]) -> Iterator[str]:
        yield "Nothing was published."
        for reason in dict.fromkeys(check.reason for check in failures):
            names = (check.name for check in failures if check.reason == reason)
            yield f"{', '.join(names)}: {reason}"
        yield from dict.fromkeys(f"Next: {_get_advice(check)}" for check in failures)
        yield from dict.fromkeys(
            f"Report: {self.outcome.assets[check.asset]['path']}/{PAGE_FILE}" for check in failures
        )


def _is_veto(check: CheckResult) -> bool:
    return check.name == verdict.MEMBERSHIP_VETO and check.verdict == verdict.CheckStatus.FAIL


def _get_advice(check: CheckResult) -> str:
    if check.verdict == verdict.CheckStatus.INSUFFICIENT_DATA:
        return "raise release.trips, or add days or vehicles. A larger sample spends no budget."
    if _is_veto(check):
        return "read the report, and share nothing from models/ or candidates/."
    if check.name in verdict.JITTER_TESTS:
        return "run again. A new candidate gets new jitter, and spends no budget."
    return "add more days of data. Utility checks block only while gates.utility_blocks is set."
