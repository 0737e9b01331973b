"""The current candidate and every input of its verdicts, each file verified by its hash."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from ghostfleet_assets.core.artifact_details import CandidateDetails
from ghostfleet_assets.diffusion.training.provenance import WeightsProvenance
from ghostfleet_assets.export.constants import list_data_files
from ghostfleet_assets.gates.real_data import RealData, select_real_data
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS, UTILITY_CHECKS
from ghostfleet_resources.errors import RefusedError, StorageError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.ledger.verdict_log import InputHashes, VerdictHistory
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_source_code
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class GateInputs:
    """The verified inputs of the gates and of publishing.

    Attributes:
        checkpoints: The checkpoint that drew the sample, then its ancestors.
        spend_ids: The ids of that checkpoint's spends.
        input_hashes: The hashes to which verdicts on these inputs are bound.
    """

    workspace: Workspace
    settings: Settings
    candidate: Artifact
    sample: Artifact
    checkpoints: list[Artifact]
    spend_ids: tuple[str, ...]
    network: Artifact
    real_data: RealData
    input_hashes: InputHashes
    _policy: RetirementPolicy

    @classmethod
    def load_verified(cls, workspace: Workspace, settings: Settings, ledger: Ledger) -> Self:
        """Load the current candidate and its inputs.

        A retired checkpoint is loaded, so that its veto can be shown. `get_veto_reason` rejects it.

        Raises:
            RefusedError: If a file was modified, the export settings changed, or the checkpoint
                uses a spend that is excluded or is not in the ledger.
        """
        candidate = workspace.release_candidate.get_current()
        sample = workspace.synthetic_sample[candidate.record.inputs["synthetic_sample"]]
        checkpoint = workspace.checkpoint[sample.record.inputs["checkpoint"]]
        checkpoints = workspace.checkpoint.get_ancestors(checkpoint)
        network = workspace.road_network[sample.record.inputs["road_network"]]
        spends = _list_checkpoint_spends(checkpoint, ledger)
        policy = RetirementPolicy.from_ledger(workspace, ledger)
        _require_no_excluded_spend(checkpoint, policy)
        _require_current_export_settings(candidate, settings)
        real_data = _select_training_data(workspace, spends)
        for artifact in (candidate, sample, checkpoint, network, *real_data.artifact_views):
            _require_unmodified(artifact)

        current_trips = (
            workspace.matched_trips.get_current(),
            workspace.projected_trips.get_current(),
        )
        gate_settings = (settings.gates, settings.jitter, settings.holdout, settings.trips)
        input_hashes = InputHashes(
            candidate=_hash_artifacts(candidate),
            sample=_hash_artifacts(sample, network),
            checkpoint=_hash_artifacts(*checkpoints),
            real_data=_hash_artifacts(*real_data.artifact_views, *current_trips),
            gate_settings=compute_cache_key(*gate_settings, _hash_gate_source()),
        )
        return cls(
            workspace=workspace,
            settings=settings,
            candidate=candidate,
            sample=sample,
            checkpoints=checkpoints,
            spend_ids=tuple(spend.id for spend in spends),
            network=network,
            real_data=real_data,
            input_hashes=input_hashes,
            _policy=policy,
        )

    @property
    def matched_trips(self) -> Artifact:
        """The newest matched trips that the gates read."""
        return self.real_data.sources[0].matched

    @property
    def projected_trips(self) -> Artifact:
        """The projected trips from which `matched_trips` was matched."""
        return self.real_data.sources[0].projected

    @property
    def blocking_checks(self) -> tuple[str, ...]:
        """The names of the checks that must pass under the settings."""
        return ALWAYS_BLOCKING_CHECKS + (
            UTILITY_CHECKS if self.settings.gates.utility_blocks else ()
        )

    def build_policy(self, history: VerdictHistory) -> RetirementPolicy:
        """Return the retirement policy under `history`. Safe while the ledger is locked."""
        return replace(self._policy, history=history)


def _require_current_export_settings(candidate: Artifact, settings: Settings) -> None:
    details = CandidateDetails.from_artifact(candidate)
    if details.jitter != settings.jitter.model_dump(mode="json"):
        raise RefusedError(
            "The jitter settings have changed since the candidate was exported. "
            "Materialize release_candidate again."
        )
    expected_names = list_data_files(
        settings.release.formats, has_empty_legs=details.empty_legs > 0
    )
    if set(candidate.record.files) != set(expected_names):
        raise RefusedError(
            "The candidate's files are not those that this version exports with release.formats. "
            "Materialize release_candidate again."
        )


def _list_checkpoint_spends(checkpoint: Artifact, ledger: Ledger) -> list[Spend]:
    spend_ids = set(WeightsProvenance.from_artifact(checkpoint).spends)
    spends = [spend for spend in ledger.list_spends() if spend.id in spend_ids]
    if not spend_ids or len(spends) < len(spend_ids):
        raise RefusedError(
            f"The ledger does not hold every spend of checkpoint {checkpoint.id}, so no guarantee "
            "can be stated for it. Restore the ledger from a backup."
        )
    return spends


def _require_no_excluded_spend(checkpoint: Artifact, policy: RetirementPolicy) -> None:
    if excluded_ids := policy.excluded.list_used_by(policy.get_provenance(checkpoint)):
        raise RefusedError(
            f"Checkpoint {checkpoint.id} uses spend {', '.join(excluded_ids)}, which is excluded. "
            "Run `ghostfleet run` to build a model without it."
        )


def _select_training_data(workspace: Workspace, spends: list[Spend]) -> RealData:
    """Prefer the trips that the model read, because a copy cannot be found among other trips."""
    artifact_ids = [spend.matched_trips for spend in spends]
    if artifact_ids[-1] not in workspace.matched_trips:
        artifact_ids.append(workspace.matched_trips.get_current().id)
    real_data = select_real_data(workspace, artifact_ids)
    if not real_data.sources or real_data.sources[0].matched.id != artifact_ids[-1]:
        raise StorageError(
            f"The projected trips of {workspace.matched_trips[artifact_ids[-1]].directory} are "
            "missing. Restore them from a backup, or delete that directory and run again."
        )
    return real_data


def _require_unmodified(artifact: Artifact) -> None:
    if modified_files := artifact.find_modified_files():
        raise RefusedError(
            f"{modified_files[0]} is not the file that was written: it has been modified or "
            f"deleted. Restore it, or delete {artifact.directory} and materialize "
            f"{artifact.record.asset}."
        )


def _hash_artifacts(*artifacts: Artifact) -> str:
    """Hash the artifacts' metadata, which includes the hashes of their files."""
    return compute_cache_key([(artifact.id, artifact.record) for artifact in artifacts])


@cache
def _hash_gate_source() -> str:
    return hash_source_code("ghostfleet_assets.gates")
