"""What a release's lineage says about it, read without the hashing that an audit does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ghostfleet_assets.core.artifact_details import ModelDetails
from ghostfleet_assets.gates.verdict import Verdict
from ghostfleet_assets.gates.verdict_resolution import CHECKS_BY_REPORT, read_verdicts
from ghostfleet_assets.release.archive import iter_with_ancestors
from ghostfleet_assets.release.lineage import ArtifactReference, Lineage, read_lineage
from ghostfleet_assets.release.listing import list_stored_directories
from ghostfleet_assets.release.manifest import Manifest, read_manifest
from ghostfleet_assets.release.withdrawal import Withdrawal, get_withdrawal_file, read_withdrawal
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class ReleaseSummary:
    """A published, withdrawn or expired release.

    Attributes:
        directory: Where its manifest is now.
        artifacts: Those of its lineage whose records remain, by asset name and id.
        withdrawal: None unless it is withdrawn.
    """

    directory: Path
    manifest: Manifest
    lineage: Lineage
    artifacts: dict[tuple[str, str], Artifact]
    withdrawal: Withdrawal | None

    @classmethod
    def load(cls, workspace: Workspace, release_id: str) -> Self:
        """Read the summary. Raise a `GhostfleetError` if the release is missing or damaged."""
        directory = get_release_directory(workspace, release_id)
        lineage = read_lineage(workspace, release_id)
        keys = [(reference.asset, reference.id) for reference in lineage.artefacts]
        is_withdrawn = get_withdrawal_file(workspace, release_id).exists()
        return cls(
            directory=directory,
            manifest=read_manifest(directory),
            lineage=lineage,
            artifacts={
                (artifact.record.asset, artifact.id): artifact
                for artifact in iter_with_ancestors(workspace, keys)
            },
            withdrawal=read_withdrawal(workspace, release_id) if is_withdrawn else None,
        )

    def list_references(self, asset: str) -> list[ArtifactReference]:
        """Return the lineage's artifacts of `asset`, the one nearest to the release first."""
        return [reference for reference in self.lineage.artefacts if reference.asset == asset]

    def list_artifacts(self, asset: str) -> list[Artifact]:
        """Return the artifacts of `list_references` whose records remain."""
        references = self.list_references(asset)
        return list(filter(None, (self.artifacts.get((asset, item.id)) for item in references)))

    def list_verdicts(self) -> list[Verdict]:
        """Return the verdicts with which it was published."""
        reports = (report for asset in CHECKS_BY_REPORT for report in self.list_artifacts(asset))
        return [verdict for report in reports for verdict in read_verdicts(report)]

    def list_model_spends(self) -> list[Spend]:
        """Return the spends that its model used, oldest first."""
        spend_ids = {
            spend_id
            for checkpoint in self.list_artifacts("checkpoint")[:1]
            for spend_id in ModelDetails.from_artifact(checkpoint).spends
        }
        return [spend for spend in self.lineage.spends if spend.id in spend_ids]


def get_release_directory(workspace: Workspace, release_id: str) -> Path:
    """Return the directory that holds a release now. Raise `InputError` if there is none."""
    for directory in list_stored_directories(workspace):
        if directory.name == release_id:
            return directory
    raise InputError(f"{workspace.root} has no release {release_id!r}.")
