"""The results of an audit. Field names are the keys of `ghostfleet audit --json`."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from ghostfleet_assets.gates.verdict import Verdict
from ghostfleet_assets.release.expiry import Expiry
from ghostfleet_assets.release.lineage import ArtifactReference
from ghostfleet_assets.release.manifest import Manifest
from ghostfleet_assets.release.withdrawal import Withdrawal
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.ledger.verdict_log import VerdictRecord

FORMAT_VERSION = 1

SourceState = Literal["unchanged", "renamed", "moved away", "appended to", "replaced", "changed"]


class Finding(BaseModel):
    """One line of an audit."""

    status: Literal["ok", "note", "failed"]
    """A "note" is informational, and does not fail the audit."""
    topic: str
    message: str


def report_ok(topic: str, message: str) -> Finding:
    """Create a finding for a check that passed."""
    return Finding(status="ok", topic=topic, message=message)


def report_note(topic: str, message: str) -> Finding:
    """Create an informational finding."""
    return Finding(status="note", topic=topic, message=message)


def report_failure(topic: str, message: str | Exception) -> Finding:
    """Create a finding that fails the audit."""
    return Finding(status="failed", topic=topic, message=str(message))


def format_count(count: int, noun: str) -> str:
    """Format `count` with its noun, as in "1 file" or "2,000 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class CheckedArtifact(ArtifactReference):
    """An artifact of the lineage, and its present state."""

    state: Literal["intact", "pruned", "changed", "missing"]
    files: dict[str, str] = Field(default_factory=dict)
    software: dict[str, str] = Field(default_factory=dict)


class SourceFile(BaseModel):
    """A road or GPS file: its hash when it was read, and its present state."""

    path: str
    sha256: str
    state: SourceState


class VehicleCounts(BaseModel):
    """The numbers of real vehicles and trips behind a release."""

    training: int
    training_trips: int
    held_out: int
    complete: bool
    """False if a spend's trips were lost before they had been counted."""


class AuditReport(BaseModel):
    """The audit of one release. It is private, since an input file may be named after a vehicle."""

    format_version: int = FORMAT_VERSION
    release: str
    findings: list[Finding] = []
    manifest: Manifest | None = None
    """None unless the release's files were verified."""
    manifest_sha256: str | None = None
    withdrawal: Withdrawal | None = None
    expiry: Expiry | None = None
    run_id: str | None = None
    code: str | None = None
    artefacts: list[CheckedArtifact] = []
    verdicts: list[VerdictRecord] = []
    """Those of the lineage, and every veto that preceded the release or concerns its spends."""
    checks: list[Verdict] = []
    """The verdict of each check on the release itself."""
    spends: list[Spend] = []
    model_spends: list[str] | None = None
    """The ids of the spends that its model used. None if the checkpoint is damaged."""
    vehicles: VehicleCounts | None = None
    settings: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    """Those of `settings` that applied to its run only, by dotted name."""
    road_files: list[SourceFile] = []
    input_files: list[SourceFile] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether no finding is a failure."""
        return all(finding.status != "failed" for finding in self.findings)
