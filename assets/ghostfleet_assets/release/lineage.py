"""The private record of everything behind a release, which an audit verifies without Dagster."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ghostfleet_assets.diffusion.training.provenance import WeightsProvenance
from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.verdict_resolution import CHECKS_BY_REPORT, find_report
from ghostfleet_assets.release import archive
from ghostfleet_assets.release.checksums import read_with_checksum, write_with_checksum
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot, get_value_name
from ghostfleet_assets.release.signatures import PublicKey
from ghostfleet_assets.release.vehicle_usage import VehicleUsage
from ghostfleet_assets.roads.source import is_file_path
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.ledger.verdict_log import (
    CONFIRMATION_ASSET,
    ArtifactFingerprint,
    InputHashes,
    VerdictHistory,
    VerdictRecord,
)
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_file, hash_source_code
from ghostfleet_resources.workspace import Workspace

FORMAT_VERSION = 2


class ArtifactReference(BaseModel):
    """Identifies one artifact of a lineage. Field names are stored keys."""

    asset: str
    id: str
    run_id: str | None
    inputs: dict[str, str]
    record_sha256: str
    """The record, in turn, holds the hash of each of the artifact's files."""

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> Self:
        """Create a reference to `artifact` as it is now."""
        return cls(
            asset=artifact.record.asset,
            id=artifact.id,
            run_id=artifact.record.run_id,
            inputs=artifact.record.inputs,
            record_sha256=archive.hash_record(artifact),
        )


class Lineage(BaseModel):
    """The contents of `private/lineage/<release>.json`. Field names are stored keys."""

    format_version: int = FORMAT_VERSION
    release: str
    run_id: str | None
    root: Path
    """The workspace's path at publication. Input files inside it move with it."""
    code: str
    """A hash of the source code that published the release."""
    manifest_sha256: str
    public_key: str | None = None
    """The PEM that verifies the manifest's signature, even after a rotation. None in version 1."""
    binding: InputHashes
    artefacts: list[ArtifactReference]
    """The reports and the candidate, then all that they were built from."""
    verdicts: list[VerdictRecord]
    """Every logged verdict on the checkpoint and its ancestors, failures included."""
    spends: list[Spend]
    """Every spend in the ledger at publication. They compose to the manifest's guarantee."""
    ledger_sha256: dict[str, str]
    """Value name -> SHA-256, for each value in the ledger that can no longer change."""
    road_file_sha256: str | None
    """At publication. Different files can give one network, whose record has only the first."""
    settings: dict[str, object]
    overrides: dict[str, object] = {}
    """Those of `settings` that applied to this run only, by dotted name."""
    vehicles: VehicleUsage

    def load_public_key(self) -> PublicKey | None:
        """Return the key that signed the release, or None if it is unsigned."""
        if self.public_key is None:
            return None
        return PublicKey.from_pem(self.public_key.encode(), f"The lineage of {self.release}")


def get_lineage_file(workspace: Workspace, release_id: str) -> Path:
    """Return the path of a release's lineage."""
    return workspace.lineage / f"{release_id}.json"


def list_lineage_ids(workspace: Workspace) -> list[str]:
    """Return the release id of each lineage file, oldest first. The release may be deleted."""
    return sorted(file.stem for file in workspace.lineage.glob("[!.]*.json"))


def read_lineage(workspace: Workspace, release_id: str) -> Lineage:
    """Read a release's lineage. Raise `RefusedError` if it is missing or has been changed."""
    return read_with_checksum(get_lineage_file(workspace, release_id), Lineage, FORMAT_VERSION)


def write_lineage(
    inputs: GateInputs,
    *,
    history: VerdictHistory,
    snapshot: LedgerSnapshot,
    spends: list[Spend],
    vehicles: VehicleUsage,
    manifest_file: Path,
    public_key: PublicKey,
    run_id: str | None,
) -> None:
    """Write the lineage of the candidate in `inputs`. This opens no ledger transaction.

    Args:
        inputs: The artifacts that the gates checked.
        history: The verdict log, which the caller keeps locked.
        snapshot: The ledger's values, read under the same lock.
        spends: Every spend in the ledger.
        vehicles: The real vehicles that the model and the gates used.
        manifest_file: The release's staged manifest.
        public_key: The key that verifies its signature.
        run_id: The Dagster run that publishes it.
    """
    checkpoints = [
        ArtifactFingerprint.from_artifact(checkpoint) for checkpoint in inputs.checkpoints
    ]
    verdicts = [
        entry for entry in history.records if any(map(entry.checkpoint.matches, checkpoints))
    ]
    lineage = Lineage(
        release=inputs.candidate.id,
        run_id=run_id,
        root=inputs.workspace.root,
        code=compute_cache_key(
            hash_source_code("ghostfleet_assets"), hash_source_code("ghostfleet_resources")
        ),
        manifest_sha256=hash_file(manifest_file),
        public_key=public_key.pem,
        binding=inputs.input_hashes,
        artefacts=_list_references(inputs, history, verdicts, spends),
        verdicts=verdicts,
        spends=spends,
        ledger_sha256=_select_final_digests(inputs.checkpoints[0], snapshot, spends),
        road_file_sha256=_hash_road_file(inputs.workspace, inputs.settings.roads.source),
        settings=inputs.settings.model_dump(mode="json"),
        overrides=inputs.settings.overrides,
        vehicles=vehicles,
    )
    write_with_checksum(get_lineage_file(inputs.workspace, lineage.release), lineage)


def _select_final_digests(
    checkpoint: Artifact, snapshot: LedgerSnapshot, spends: list[Spend]
) -> dict[str, str]:
    """Omit the step counts of spends that `checkpoint` did not train on, which can still grow."""
    trained_ids = WeightsProvenance.from_artifact(checkpoint).list_trained_spend_ids()
    mutable_names = {
        get_value_name(schema.spends.c.steps_used, spend.id)
        for spend in spends
        if spend.id not in trained_ids
    }
    return {name: digest for name, digest in snapshot.digests.items() if name not in mutable_names}


def _hash_road_file(workspace: Workspace, source: str) -> str | None:
    file = workspace.resolve_path(source)
    return hash_file(file) if is_file_path(source) and file.is_file() else None


def _list_references(
    inputs: GateInputs, history: VerdictHistory, verdicts: list[VerdictRecord], spends: list[Spend]
) -> list[ArtifactReference]:
    stores = archive.get_artifact_stores(inputs.workspace)
    reports = filter(
        None, (find_report(inputs, history, stores[asset]) for asset in CHECKS_BY_REPORT)
    )
    roots = [
        *((report.record.asset, report.id) for report in reports),
        *((entry.shelf, entry.report) for entry in verdicts if entry.shelf == CONFIRMATION_ASSET),
        ("release_candidate", inputs.candidate.id),
        *(("matched_trips", spend.matched_trips) for spend in reversed(spends)),
    ]
    artifacts = archive.iter_with_ancestors(inputs.workspace, roots)
    return [ArtifactReference.from_artifact(artifact) for artifact in artifacts]
