"""A candidate's effective verdicts: the latest ones, overridden by failures that still apply.

The asset checks show these verdicts and publishing acts on them, so the two cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.verdict import (
    JITTER_TESTS,
    MEMBERSHIP_VETO,
    UTILITY_CHECKS,
    CheckStatus,
    Verdict,
)
from ghostfleet_resources.ledger.verdict_log import (
    CONFIRMATION_ASSET,
    ArtifactFingerprint,
    InputHashes,
    VerdictHistory,
    VerdictLog,
    VerdictRecord,
)
from ghostfleet_resources.storage.artifact_store import Artifact, ArtifactStore
from ghostfleet_resources.storage.format_version import require_supported_version
from ghostfleet_resources.storage.hashing import hash_file

FORMAT_VERSION = 1
VERDICTS_FILE = "verdicts.json"
CHECKS_BY_REPORT = {
    "validation_report": (MEMBERSHIP_VETO, *UTILITY_CHECKS),
    "jitter_report": JITTER_TESTS,
}


class _VerdictsFile(BaseModel):
    format_version: int = FORMAT_VERSION
    binding: InputHashes
    verdicts: list[Verdict]


@dataclass(frozen=True)
class VerdictRecorder:
    """Writes the verdicts of a report in progress to its staging directory and to the log."""

    inputs: GateInputs
    log: VerdictLog
    store: ArtifactStore
    report_id: str
    staging_directory: Path
    run_id: str | None

    def record_verdicts(
        self,
        verdicts: Sequence[Verdict],
        *,
        raw_trace_copy: bool = False,
        checkpoint: Artifact | None = None,
        spend_ids: tuple[str, ...] | None = None,
    ) -> None:
        """Store `verdicts`. Call this before rendering, so that a crash cannot lose a failure.

        Args:
            verdicts: The results of the report's checks.
            raw_trace_copy: Whether the veto found a copy of a raw trace.
            checkpoint: The checkpoint that was tested. By default, the candidate's.
            spend_ids: The spends to which the verdicts apply. By default, the candidate's.
        """
        inputs, file = self.inputs, self.staging_directory / VERDICTS_FILE
        content = _VerdictsFile(binding=inputs.input_hashes, verdicts=list(verdicts))
        file.write_text(content.model_dump_json(indent=2), encoding="utf-8")
        failed_names = (verdict.name for verdict in verdicts if verdict.outcome is CheckStatus.FAIL)
        record = VerdictRecord(
            time=datetime.now(UTC),
            run_id=self.run_id,
            shelf=self.store.asset,
            report=self.report_id,
            verdicts_sha256=hash_file(file),
            binding=inputs.input_hashes,
            candidate=ArtifactFingerprint.from_artifact(inputs.candidate),
            sample=ArtifactFingerprint.from_artifact(inputs.sample),
            checkpoint=ArtifactFingerprint.from_artifact(checkpoint or inputs.checkpoints[0]),
            passed=tuple(verdict.name for verdict in verdicts if verdict.passed),
            refused=tuple(name for name in failed_names if name in inputs.blocking_checks),
            raw_trace_copy=raw_trace_copy,
            spends=spend_ids or inputs.spend_ids,
        )
        self.log.append(record)


def find_report(
    inputs: GateInputs, history: VerdictHistory, store: ArtifactStore
) -> Artifact | None:
    """Find the report on exactly `inputs` whose verdicts are still those that were logged."""
    for record in reversed(history.records):
        has_same_inputs = record.shelf == store.asset and record.binding == inputs.input_hashes
        if has_same_inputs and (report := store.get(record.report)):
            is_logged = report.record.files.get(VERDICTS_FILE) == record.verdicts_sha256
            if is_logged and not report.find_modified_files():
                return report
    return None


def get_effective_verdicts(
    inputs: GateInputs, history: VerdictHistory, store: ArtifactStore
) -> list[Verdict]:
    """Return the effective verdict of each check of a report. Without a report, all fail."""
    report = find_report(inputs, history, store)
    verdicts = {verdict.name: verdict for verdict in read_verdicts(report)} if report else {}
    missing_reason = (
        "There is no verdict on this candidate with the current real data and gate settings. "
        f"Materialize {store.asset}."
    )
    return [
        apply_previous_failures(
            verdicts.get(name)
            or Verdict(name=name, outcome=CheckStatus.FAIL, reason=missing_reason),
            inputs,
            history,
        )
        for name in CHECKS_BY_REPORT[store.asset]
    ]


def apply_previous_failures(
    verdict: Verdict, inputs: GateInputs, history: VerdictHistory
) -> Verdict:
    """Return `verdict`, changed to a failure if a logged failure still applies to `inputs`.

    Logged failures are permanent. Otherwise a candidate could be checked until it passed by chance.
    """
    if verdict.name == MEMBERSHIP_VETO:
        failure_reason = get_veto_reason(inputs, history)
    else:
        failure_reason = _get_previous_failure_reason(verdict.name, inputs, history)
    if failure_reason is None:
        return verdict
    if verdict.figures and not verdict.passed:
        failure_reason = f"{verdict.reason} {failure_reason}"
    return verdict.model_copy(update={"outcome": CheckStatus.FAIL, "reason": failure_reason})


def get_veto_reason(inputs: GateInputs, history: VerdictHistory) -> str | None:
    """Return why a logged veto blocks the candidate, or None if none does.

    A veto applies to the model, so neither new jitter nor a new sample avoids it.
    """
    policy, checkpoint = inputs.build_policy(history), inputs.checkpoints[0]
    if policy.is_retired(checkpoint):
        return (
            f"Checkpoint {checkpoint.id} is retired, after a raw-trace copy or a second veto on "
            "its spends. Nothing from it or its descendants can be published."
        )
    if policy.retired_models and not policy.get_provenance(checkpoint).list_trained_spend_ids():
        return (
            f"An earlier model is retired, and checkpoint {checkpoint.id} has no DP-SGD step on "
            "other rides. Nothing can be published until new rides are trained on."
        )
    if policy.list_unconfirmed(inputs.spend_ids):
        return "A veto on this model awaits its confirmation. Materialize validation_report."
    vetoed_samples = (record.sample for record in _list_failures(MEMBERSHIP_VETO, history))
    if any(map(ArtifactFingerprint.from_artifact(inputs.sample).matches, vetoed_samples)):
        return (
            "This sample was vetoed, and stays so. A fresh, larger one passed, so it may have "
            "been a false alarm: run again for a new sample. A second veto retires the checkpoint."
        )
    return None


def get_blocking_checks(inputs: GateInputs, history: VerdictHistory) -> set[str]:
    """Return the checks that block under the settings, and any that failed while it blocked."""
    failed_names = (
        name for name in UTILITY_CHECKS if _get_previous_failure_reason(name, inputs, history)
    )
    return {*inputs.blocking_checks, *failed_names}


def read_verdicts(report: Artifact) -> list[Verdict]:
    """Read the verdicts that `report` stores, whether it is intact or archived."""
    file = report.directory / VERDICTS_FILE
    content = _VerdictsFile.model_validate_json(file.read_bytes())
    require_supported_version(file, content.format_version, FORMAT_VERSION)
    return content.verdicts


def _get_previous_failure_reason(
    check_name: str, inputs: GateInputs, history: VerdictHistory
) -> str | None:
    for record in _list_failures(check_name, history):
        if record.candidate.matches(ArtifactFingerprint.from_artifact(inputs.candidate)):
            return "A refused candidate stays refused."
        # Resampling until the check passes would leak real data, outside the privacy accounting.
        if check_name in UTILITY_CHECKS and _is_same_comparison(record, inputs, history):
            return "This check failed on an earlier sample of this checkpoint, which is permanent."
    return None


def _is_same_comparison(record: VerdictRecord, inputs: GateInputs, history: VerdictHistory) -> bool:
    """Return whether `record` tested the same model on the same real data and gate settings."""
    # A prior that is fitted again from the same counts gives a new checkpoint with equal weights.
    is_same_model = record.binding.checkpoint == inputs.input_hashes.checkpoint or (
        record.checkpoint.matches(ArtifactFingerprint.from_artifact(inputs.checkpoints[0]))
        and inputs.spend_ids == inputs.build_policy(history).get_spend_ids(record)
    )
    return (
        is_same_model
        and record.binding.real_data == inputs.input_hashes.real_data
        and record.binding.gate_settings == inputs.input_hashes.gate_settings
    )


def _list_failures(check_name: str, history: VerdictHistory) -> list[VerdictRecord]:
    return [
        record
        for record in history.records
        if check_name in record.refused and record.shelf != CONFIRMATION_ASSET
    ]
