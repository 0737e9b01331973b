"""The append-only log of the gates' verdicts, stored in the ledger's database.

Reports can be deleted and checks repeated, but a failure that is logged here is permanent. The log
holds statuses and hashes; the metrics behind them stay in `private/`. The field names of its models
are stored keys. The retirement policy that interprets it is in `ghostfleet_assets.gates`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from ghostfleet_resources.errors import LedgerError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.format_version import require_supported_version
from ghostfleet_resources.storage.hashing import compute_cache_key

FORMAT_VERSION = 2
MEMBERSHIP_VETO = "membership_veto"
CONFIRMATION_ASSET = "veto_confirmation"


class ArtifactFingerprint(BaseModel):
    """Identifies an artifact even after it has been renamed, or after it has been edited."""

    id: str
    content: str
    """A hash of its files' hashes."""

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> Self:
        """Compute the fingerprint of `artifact`."""
        return cls(id=artifact.id, content=compute_cache_key(artifact.record.files))

    def matches(self, other: ArtifactFingerprint) -> bool:
        """Return whether `other` has the same id or the same content."""
        return self.id == other.id or self.content == other.content


class InputHashes(BaseModel):
    """Hashes of every input of a verdict. If one changes, the verdict no longer applies."""

    candidate: str
    sample: str
    checkpoint: str
    real_data: str
    gate_settings: str


class VerdictRecord(BaseModel):
    """The verdicts of one report."""

    format_version: int = FORMAT_VERSION
    time: datetime
    run_id: str | None
    shelf: str
    """The name of the report's asset."""
    report: str
    """The report's artifact id."""
    verdicts_sha256: str
    binding: InputHashes
    """The hashes of the report's inputs."""
    candidate: ArtifactFingerprint
    sample: ArtifactFingerprint
    checkpoint: ArtifactFingerprint
    passed: tuple[str, ...]
    refused: tuple[str, ...]
    """The checks that failed and were blocking at the time."""
    raw_trace_copy: bool
    spends: tuple[str, ...] | None = Field(None, exclude_if=lambda spend_ids: spend_ids is None)
    """The ids of the tested model's spends. Absent in version 1."""


@dataclass(frozen=True)
class VerdictHistory:
    """A snapshot of the verdict log."""

    records: list[VerdictRecord]
    """Oldest first."""


class VerdictLog:
    """Reads and appends verdict records.

    A failure also leaves an empty marker file, so that restoring an older ledger is detected.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def append(self, record: VerdictRecord) -> None:
        """Add `record` to the log."""
        with self._ledger.engine.begin() as connection:
            schema.append_entry(connection, schema.verdicts, record.model_dump(mode="json"))
        if record.refused:
            write_atomically(self._ledger.workspace.refusals / record.report, b"")

    def read_history(self) -> VerdictHistory:
        """Read the log.

        Raises:
            LedgerError: If the ledger is older than a failure's marker file.
        """
        with self.lock_history() as history:
            return history

    @contextmanager
    def lock_history(self) -> Iterator[VerdictHistory]:
        """Read the log, and hold the ledger's lock until the block ends.

        Any other use of the ledger blocks meanwhile, even in this process.
        """
        with self._ledger.engine.begin() as connection:
            rows = connection.scalars(schema.select_entries(schema.verdicts))
            history = VerdictHistory([self._parse_record(row) for row in rows])
            self._require_logged_failures(history)
            yield history

    def _parse_record(self, row: Any) -> VerdictRecord:
        source = f"A verdict in {self._ledger.name}"
        require_supported_version(source, row["format_version"], FORMAT_VERSION)
        return VerdictRecord.model_validate(row)

    def _require_logged_failures(self, history: VerdictHistory) -> None:
        marked_ids = {file.name for file in self._ledger.workspace.refusals.glob("[!.]*")}
        if missing_ids := marked_ids - {record.report for record in history.records}:
            raise LedgerError(
                f"{self._ledger.name} is older than the gates' refusal in report "
                f"{max(missing_ids)}. Restore the latest ledger; this one would allow the "
                "rejected candidate to be published."
            )
