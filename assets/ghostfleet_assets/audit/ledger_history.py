"""Reports the vetoes, exclusions and withdrawal that the ledger holds about a release.

They are read from the ledger, so that deleting `models/` or a report cannot hide them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import sqlalchemy as sql
from pydantic import BaseModel, ValidationError

from ghostfleet_assets.audit.artifact_verification import ArtifactVerifier
from ghostfleet_assets.audit.findings import Finding, report_note
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_assets.release.lineage import Lineage
from ghostfleet_assets.release.withdrawal import Withdrawal, get_withdrawal_file, read_withdrawal
from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.ledger import schema, verdict_log
from ghostfleet_resources.ledger.records import Exclusion
from ghostfleet_resources.ledger.verdict_log import (
    CONFIRMATION_ASSET,
    MEMBERSHIP_VETO,
    VerdictHistory,
    VerdictRecord,
)
from ghostfleet_resources.storage.format_version import parse_versioned_json
from ghostfleet_resources.workspace import Workspace

_WITHDRAWAL_ADVICE = "Consider `ghostfleet withdraw`."


@dataclass(frozen=True)
class VetoHistory:
    """The membership vetoes that preceded a release or concern its spends.

    Attributes:
        policy: The retirement policy under those vetoes and their confirmations.
        later_records: Those of them that were logged after publication.
    """

    policy: RetirementPolicy
    later_records: list[VerdictRecord]

    @classmethod
    def from_snapshot(
        cls, snapshot: LedgerSnapshot, lineage: Lineage, verifier: ArtifactVerifier
    ) -> Self:
        """Select the vetoes from the ledger's verdict log."""
        spend_ids = [spend.id for spend in lineage.spends]
        records, later_records = list[VerdictRecord](), list[VerdictRecord]()
        policy = RetirementPolicy(
            VerdictHistory([]), verifier.list_verified("checkpoint"), spend_ids
        )
        log = _parse_entries(snapshot, schema.verdicts, VerdictRecord, verdict_log.FORMAT_VERSION)
        for name, record in log.items():
            if MEMBERSHIP_VETO not in record.refused and record.shelf != CONFIRMATION_ASSET:
                continue
            if name in lineage.ledger_sha256:
                records.append(record)
            elif set(spend_ids).intersection(policy.get_spend_ids(record)):
                records.append(record)
                later_records.append(record)
        return cls(replace(policy, history=VerdictHistory(records)), later_records)

    def merge_verdicts(self, verdicts: list[VerdictRecord]) -> list[VerdictRecord]:
        """Return `verdicts` and the vetoes that it lacks, oldest first."""
        missing = [record for record in self.policy.history.records if record not in verdicts]
        return sorted([*verdicts, *missing], key=lambda record: record.time)

    def iter_findings(self) -> Iterator[Finding]:
        """Yield a note for each vetoed model."""
        for model in self.policy.vetoed_models:
            is_later = model.vetoes[-1] in self.later_records
            checkpoint_ids = dict.fromkeys(veto.checkpoint.id for veto in model.vetoes)
            message = (
                f"Checkpoint {', '.join(checkpoint_ids)} was vetoed "
                f"{'after' if is_later else 'before'} this release, and "
            )
            if model.is_retired:
                message += f"is retired. {_WITHDRAWAL_ADVICE}" if is_later else "is retired."
            elif model.awaits_confirmation:
                message += "awaits its confirmation."
            else:
                message += "passed its confirmation."
            yield report_note("verdicts", message)


def check_later_exclusions(snapshot: LedgerSnapshot, lineage: Lineage) -> Iterator[Finding]:
    """Note each of the release's spends that has been excluded since publication."""
    spend_ids = {spend.id for spend in lineage.spends}
    exclusions = _parse_entries(snapshot, schema.exclusions, Exclusion, schema.FORMAT_VERSION)
    for name, exclusion in exclusions.items():
        if name not in lineage.ledger_sha256 and exclusion.spend in spend_ids:
            yield report_note(
                "exclusions",
                f"Spend {exclusion.spend} was excluded after this release, on "
                f"{exclusion.time:%F}: {exclusion.reason!r}. {_WITHDRAWAL_ADVICE}",
            )


def find_withdrawal(
    workspace: Workspace, release_id: str, snapshot: LedgerSnapshot
) -> Withdrawal | None:
    """Return the release's withdrawal, or None if there is no evidence of one.

    Raises:
        RefusedError: If the ledger, the withdrawal's copy and the directories disagree.
    """
    stored_json = snapshot.get_withdrawal(release_id)
    file = get_withdrawal_file(workspace, release_id)
    if not (stored_json or file.exists() or (workspace.withdrawn / release_id).exists()):
        return None
    if (release_directory := workspace.releases / release_id).exists():
        raise RefusedError(
            f"{release_directory} was withdrawn, but is still there. "
            "Run `ghostfleet withdraw` again."
        )
    withdrawal = read_withdrawal(workspace, release_id)
    with suppress(ValidationError):
        if Withdrawal.model_validate_json(stored_json or b"") == withdrawal:
            return withdrawal
    raise RefusedError(f"{workspace.ledger_file} does not hold the withdrawal in {file}.")


def _parse_entries[Model: BaseModel](
    snapshot: LedgerSnapshot, table: sql.Table, model: type[Model], supported_version: int
) -> dict[str, Model]:
    """Skip damaged entries. `check_ledger` reports those that the release depends on."""
    entries = {}
    for name, content in snapshot.get_entries(table).items():
        with suppress(ValidationError):
            source = f"The ledger's {name}"
            entries[name] = parse_versioned_json(source, content, model, supported_version)
    return entries
