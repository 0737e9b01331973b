"""Verifies each artifact's record against the lineage, and each file against its record."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ghostfleet_assets.audit.findings import (
    CheckedArtifact,
    Finding,
    format_count,
    report_failure,
    report_note,
    report_ok,
)
from ghostfleet_assets.release.archive import ArtifactKey, get_artifact_stores
from ghostfleet_assets.release.lineage import ArtifactReference, Lineage
from ghostfleet_resources.storage.artifact_store import (
    ARCHIVED_FILES,
    DISCARD_MARKER_FILE,
    RECORD_FILE,
    Artifact,
)
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace


@dataclass
class ArtifactVerifier:
    """The verification results of a lineage's artifacts.

    Attributes:
        workspace: The workspace that holds the artifacts.
        checked_artifacts: Every artifact of the lineage, with its state.
        verified_artifacts: Those whose record and remaining files match their hashes.
    """

    workspace: Workspace
    checked_artifacts: list[CheckedArtifact] = field(default_factory=list)
    verified_artifacts: dict[ArtifactKey, Artifact] = field(default_factory=dict)
    _failures: list[Finding] = field(default_factory=list)
    _notes: list[Finding] = field(default_factory=list)
    _digests_by_inode: dict[tuple[int, int], str] = field(default_factory=dict)

    @classmethod
    def from_lineage(cls, workspace: Workspace, lineage: Lineage) -> Self:
        """Verify every artifact that `lineage` lists, and that it lists all of their inputs."""
        verifier = cls(workspace)
        for reference in lineage.artefacts:
            verifier._verify_artifact(reference)
        expected_keys = {key for reference in lineage.artefacts for key in reference.inputs.items()}
        expected_keys |= {("matched_trips", spend.matched_trips) for spend in lineage.spends}
        listed_keys = {(reference.asset, reference.id) for reference in lineage.artefacts}
        for asset, artifact_id in sorted(expected_keys - listed_keys):
            message = f"{artifact_id} was deleted or damaged before this release."
            verifier._failures.append(report_failure(asset, message))
        return verifier

    def list_verified(self, asset: str) -> list[Artifact]:
        """Return the verified artifacts of `asset`, in lineage order."""
        return [artifact for key, artifact in self.verified_artifacts.items() if key[0] == asset]

    def iter_findings(self) -> Iterator[Finding]:
        """Yield each asset's failures, or its summary if it has none, and then its notes."""
        for asset in reversed(get_artifact_stores(self.workspace)):
            if failures := [failure for failure in self._failures if failure.topic == asset]:
                yield from failures
            elif artifacts := [item for item in self.checked_artifacts if item.asset == asset]:
                yield _summarize_asset(asset, artifacts)
            yield from (note for note in self._notes if note.topic == asset)

    def _verify_artifact(self, reference: ArtifactReference) -> None:
        checked = CheckedArtifact(**dict(reference), state="changed")
        self.checked_artifacts.append(checked)
        directory = self._locate_record(reference)
        if not self._verify_file(reference.asset, directory / RECORD_FILE, reference.record_sha256):
            checked.state = "changed" if directory.exists() else "missing"
            return
        artifact = Artifact.from_directory(directory)
        checked.files, checked.software = artifact.record.files, artifact.record.software
        is_archived = directory.is_relative_to(self.workspace.pruned)
        results = [
            self._verify_file(reference.asset, file, digest)
            for file, digest in artifact.digests.items()
            if file.name in ARCHIVED_FILES or not is_archived
        ]
        if all(results):
            checked.state = "pruned" if is_archived else "intact"
            self.verified_artifacts[reference.asset, reference.id] = artifact
        if (directory / DISCARD_MARKER_FILE).exists():
            message = f"{reference.id} was damaged after publication, and a run discarded it."
            self._notes.append(report_note(reference.asset, message))

    def _locate_record(self, reference: ArtifactReference) -> Path:
        """Prefer the archived record, since a stored artifact of that id was built again later."""
        store = get_artifact_stores(self.workspace)[reference.asset]
        directory = store.get_archived_directory(reference.id, reference.record_sha256)
        return directory if directory and directory.exists() else store.directory / reference.id

    def _verify_file(self, asset: str, file: Path, expected_digest: str) -> bool:
        try:
            if self._hash_file(file) == expected_digest:
                return True
            failure = report_failure(asset, f"{file} has been changed.")
        except OSError:
            failure = report_failure(asset, f"{file} is missing, or cannot be read.")
        if failure not in self._failures:  # Artifacts share partitions.
            self._failures.append(failure)
        return False

    def _hash_file(self, file: Path) -> str:
        """Hash each inode once, since artifacts share partitions and hard-linked tables."""
        status = file.stat()
        if (inode := (status.st_dev, status.st_ino)) not in self._digests_by_inode:
            self._digests_by_inode[inode] = hash_file(file)
        return self._digests_by_inode[inode]


def _summarize_asset(asset: str, artifacts: list[CheckedArtifact]) -> Finding:
    newest, *older_artifacts = artifacts
    message = f"{newest.id}, run {(newest.run_id or 'none')[:8]}"
    if older_artifacts:
        message += f", and {format_count(len(older_artifacts), 'other')}"
    pruned_count = sum(artifact.state == "pruned" for artifact in artifacts)
    if not pruned_count:
        return report_ok(asset, message)
    pruned_label = f"{pruned_count} pruned" if older_artifacts else "pruned"
    return report_note(asset, f"{message}: {pruned_label}, with record and hashes kept")
