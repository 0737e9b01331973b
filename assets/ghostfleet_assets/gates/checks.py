"""The gates as Dagster asset checks. They only show verdicts: publishing verifies them itself."""

from collections.abc import Collection, Iterable, Iterator

import dagster as dg

from ghostfleet_assets.core.assets import build_text_table
from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.verdict import (
    ALWAYS_BLOCKING_CHECKS,
    CHECK_DESCRIPTIONS,
    CheckStatus,
    Verdict,
)
from ghostfleet_assets.gates.verdict_resolution import (
    CHECKS_BY_REPORT,
    apply_previous_failures,
    find_report,
    get_blocking_checks,
    get_effective_verdicts,
)
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import VerdictHistory, VerdictLog
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace


def build_check_result(
    asset_name: str, candidate_id: str, verdict: Verdict, blocking_names: Collection[str]
) -> dg.AssetCheckResult:
    """Build the result that shows `verdict` on an asset's Checks tab."""
    return dg.AssetCheckResult(
        asset_key=asset_name,
        check_name=verdict.name,
        passed=verdict.passed,
        severity=dg.AssetCheckSeverity("ERROR" if verdict.name in blocking_names else "WARN"),
        description=verdict.reason,
        metadata={
            **verdict.figures,
            "outcome": _describe_outcome(verdict, blocking_names),
            "candidate": candidate_id,
        },
    )


def build_verdicts_metadata(
    verdicts: Iterable[Verdict], blocking_names: Collection[str]
) -> dg.TableMetadataValue:
    """Tabulate each verdict's check, outcome and reason."""
    rows = (
        (verdict.name, _describe_outcome(verdict, blocking_names), verdict.reason)
        for verdict in verdicts
    )
    return build_text_table(("check", "outcome", "reason"), rows)


def _describe_outcome(verdict: Verdict, blocking_names: Collection[str]) -> str:
    is_warning = verdict.outcome is CheckStatus.FAIL and verdict.name not in blocking_names
    return "warning" if is_warning else verdict.outcome.value


def _has_logged_failure(verdict: Verdict, inputs: GateInputs, history: VerdictHistory) -> bool:
    """Return whether an earlier failure would override even a pass of the verdict's check."""
    passing_verdict = verdict.model_copy(update={"outcome": CheckStatus.PASS})
    return not apply_previous_failures(passing_verdict, inputs, history).passed


def _build_asset_checks(asset_name: str) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(
            name,
            asset=asset_name,
            description=CHECK_DESCRIPTIONS[name],
            blocking=name in ALWAYS_BLOCKING_CHECKS,
        )
        for name in CHECKS_BY_REPORT[asset_name]
    ]

    @dg.multi_asset_check(name=f"{asset_name}_checks", specs=specs, can_subset=True)
    def report_verdicts(
        context: dg.AssetCheckExecutionContext,
        workspace: dg.ResourceParam[Workspace],
        settings: dg.ResourceParam[Settings],
        ledger: dg.ResourceParam[Ledger],
    ) -> Iterator[dg.AssetCheckResult]:
        inputs = GateInputs.load_verified(workspace, settings, ledger)
        history = VerdictLog(ledger).read_history()
        blocking_names = get_blocking_checks(inputs, history)
        selected_names = {key.name for key in context.selected_asset_check_keys}
        # Each report's artifact store is the workspace attribute with the asset's name.
        store = getattr(workspace, asset_name)
        has_report = find_report(inputs, history, store) is not None
        for verdict in get_effective_verdicts(inputs, history, store):
            if verdict.name not in selected_names:
                continue
            if has_report or _has_logged_failure(verdict, inputs, history):
                yield build_check_result(asset_name, inputs.candidate.id, verdict, blocking_names)
            else:
                # Any result would read "Failed" in the UI. Publishing refuses without a pass.
                context.log.warning(
                    f"{verdict.name} has no verdict, so its last result stands. {verdict.reason}"
                )

    return report_verdicts


validation_checks = _build_asset_checks("validation_report")
jitter_checks = _build_asset_checks("jitter_report")
