"""Withdraws a release. The ledger records the withdrawal, and refunds no privacy budget."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sql
from pydantic import BaseModel

from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.release.checksums import read_with_checksum, write_with_checksum
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_assets.release.listing import list_stored_ids, list_withdrawn_ids
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import ArtifactFingerprint, VerdictHistory
from ghostfleet_resources.storage.format_version import require_supported_version
from ghostfleet_resources.workspace import Workspace

FORMAT_VERSION = 1


class Withdrawal(BaseModel):
    """The record of a withdrawal. Field names are stored keys."""

    format_version: int = FORMAT_VERSION
    release: str
    time: datetime
    reason: str


def get_withdrawal_file(workspace: Workspace, release_id: str) -> Path:
    """Return the path of the ledger entry's copy, which an audit compares with the entry."""
    return workspace.lineage / "withdrawals" / f"{release_id}.json"


def read_withdrawal(workspace: Workspace, release_id: str) -> Withdrawal:
    """Read and verify the copy of a withdrawal."""
    file = get_withdrawal_file(workspace, release_id)
    return read_with_checksum(file, Withdrawal, FORMAT_VERSION)


def withdraw_release(workspace: Workspace, release_id: str, reason: str) -> Withdrawal:
    """Record a withdrawal, then move the release to `withdrawn/`.

    Idempotent: a second call completes an interrupted one, and keeps the first `reason`.

    Raises:
        InputError: If `reason` is blank, or there is no such release.
    """
    workspace.load_settings()  # Rejects a directory that is not a workspace.
    if not reason.strip():
        raise InputError("--reason is blank. It is stored with the withdrawal, and audits show it.")
    if release_id not in list_stored_ids(workspace):
        raise InputError(f"{workspace.releases} has no release {release_id!r}.")
    workspace.restrict_permissions()
    requested = Withdrawal(release=release_id, time=datetime.now(UTC), reason=reason)
    withdrawal = _insert_if_absent(Ledger(workspace), requested)
    write_with_checksum(get_withdrawal_file(workspace, release_id), withdrawal)
    if (release_directory := workspace.releases / release_id).exists():
        if (workspace.withdrawn / release_id).exists():
            shutil.rmtree(release_directory)  # A second copy, for example from a restored backup.
        else:
            shutil.move(release_directory, workspace.withdrawn)
    return withdrawal


def require_not_withdrawn(
    inputs: GateInputs, history: VerdictHistory, snapshot: LedgerSnapshot
) -> None:
    """Raise `RefusedError` if any candidate of the same sample was withdrawn.

    A candidate with new jitter would publish the same trips again.
    """
    withdrawn_ids, sample = (
        list_withdrawn_ids(inputs.workspace),
        ArtifactFingerprint.from_artifact(inputs.sample),
    )
    for release_id in (
        entry.candidate.id for entry in history.records if entry.sample.matches(sample)
    ):
        if release_id in withdrawn_ids or snapshot.get_withdrawal(release_id) is not None:
            raise RefusedError(
                f"Nothing was published: these trips were withdrawn, as {release_id}. "
                "Run `ghostfleet run` for a new sample, which spends no privacy budget."
            )


def _insert_if_absent(ledger: Ledger, withdrawal: Withdrawal) -> Withdrawal:
    """Return the release's first withdrawal, which is `withdrawal` if it had none."""
    table = schema.withdrawals
    query = sql.select(table.c.entry).where(table.c.release == withdrawal.release)
    with ledger.engine.begin() as connection:
        if (entry := connection.scalar(query)) is None:
            entry = withdrawal.model_dump(mode="json")
            connection.execute(table.insert().values(release=withdrawal.release, entry=entry))
    require_supported_version(
        f"A withdrawal in {ledger.name}", entry["format_version"], FORMAT_VERSION
    )
    return Withdrawal.model_validate(entry)
