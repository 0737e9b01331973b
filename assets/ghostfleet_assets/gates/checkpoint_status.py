"""The stored weights from which a run continues, and whether the result could be published."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ghostfleet_assets.diffusion.training.provenance import (
    UnfinishedWeights,
    WeightsProvenance,
    list_unfinished_weights,
)
from ghostfleet_assets.gates.retirement import RetirementPolicy
from ghostfleet_resources.errors import (
    InputError,
    RefusedError,
    SettingsError,
    StorageError,
    VetoError,
)
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.generator import ModelSettings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class CheckpointStatus:
    """The state of the stored model, relative to the spends that the next model is to use.

    Attributes:
        spend_ids: Those spends, oldest first. The last may not be reserved yet.
    """

    workspace: Workspace
    ledger: Ledger
    policy: RetirementPolicy
    spend_ids: list[str]

    @classmethod
    def from_workspace(cls, workspace: Workspace, ledger: Ledger, spend_ids: Sequence[str]) -> Self:
        """Read the status for a model of `spend_ids`. Nothing is changed or charged."""
        policy = RetirementPolicy.from_ledger(workspace, ledger)
        return cls(workspace, ledger, policy, list(spend_ids))

    @cached_property
    def latest(self) -> Artifact | None:
        """The newest checkpoint that uses no other spend, and nothing retired or excluded.

        One that was trained on more spends takes precedence, so that its DP-SGD steps are used
        again once `gps.first_day` no longer leaves out one of its spends.
        """
        ranked = sorted(self._checkpoints, key=lambda item: len(self._list_trained_ids(item)))
        return next(filter(self._can_continue_from, reversed(ranked)), None)

    @cached_property
    def pending_spend_ids(self) -> list[str]:
        """The ids in `spend_ids` that the latest checkpoint does not use."""
        used_ids = set(WeightsProvenance.from_artifact(self.latest).spends if self.latest else ())
        return [spend_id for spend_id in self.spend_ids if spend_id not in used_ids]

    @property
    def is_published(self) -> bool:
        """Whether the latest checkpoint has a release, even a withdrawn one."""
        candidate_ids = {
            record.candidate.id
            for record in self.policy.history.records
            if self.latest and record.checkpoint.id == self.latest.id
        }
        releases = (*self.workspace.releases.glob("*"), *self.workspace.withdrawn.glob("*"))
        return any(release.name in candidate_ids for release in releases)

    @cached_property
    def unfinished(self) -> UnfinishedWeights | None:
        """The weights of an interrupted run that the next run resumes."""
        parent_ids = {self.latest.id if self.latest else None}
        if not self._latest_trained_ids:
            parent_ids.add(None)  # A change of architecture restarts from phase I.
        resumable = [
            weights
            for weights in self._unfinished_weights
            if weights.state.parent in parent_ids
            and set(weights.state.spends) <= set(self.spend_ids)
            and not self.policy.discarded.list_used_by(weights.state)
        ]
        return resumable[-1] if resumable else None

    @property
    def trained_spend_ids(self) -> list[str]:
        """The spends whose DP-SGD steps are in the weights from which training continues."""
        if self.unfinished:
            return self.unfinished.state.list_trained_spend_ids()
        return self._latest_trained_ids

    def needs_new_checkpoint(self, road_network_id: str, prior_id: str | None = None) -> bool:
        """Return whether the latest checkpoint cannot be reused as it is.

        Args:
            road_network_id: The network of the next model.
            prior_id: Its prior, if that is already fitted.
        """
        if self.latest is None or self.pending_spend_ids:
            return True
        inputs = self.latest.record.inputs
        return (
            inputs["road_network"] != road_network_id
            or inputs["route_prior"] not in self.workspace.route_prior
            or prior_id not in (None, inputs["route_prior"])
        )

    def require_publishable(self) -> None:
        """Raise if the stored model would stop training or publication. Call before each spend.

        Raises:
            VetoError: If a veto awaits confirmation, or a retirement left no rides to train on.
            RefusedError: If `spend_ids` has an excluded spend.
            StorageError: If a checkpoint, its prior or a spend's weights are missing or damaged.
        """
        self._require_no_discarded_counts()
        self._require_no_unconfirmed_veto()
        self._require_intact_files()
        self._require_stored_weights()
        self._require_training_since_retirement()

    def list_architecture_changes(self, model_settings: ModelSettings) -> list[str]:
        """Describe each setting that contradicts the weights from which training continues."""
        if self._weights_file is None:
            return []
        # These import torch.
        from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint
        from ghostfleet_assets.diffusion.training.architecture import list_architecture_changes

        config = Checkpoint.load(self._weights_file, "cpu").training_config
        return list_architecture_changes(config, model_settings)

    def require_same_architecture(self, model_settings: ModelSettings) -> None:
        """Raise `SettingsError` if honoring `model_settings` would discard DP-SGD steps.

        Weights without DP-SGD steps cost no privacy, so they are trained again instead.
        """
        if self.trained_spend_ids and (changes := self.list_architecture_changes(model_settings)):
            raise SettingsError(
                f"The stored model cannot continue with these settings: {'; '.join(changes)}. "
                "Nothing was charged. Restore those values or, to discard all its DP-SGD weights "
                "and train from phase I, run "
                f"{self._format_exclude_command(self.trained_spend_ids[0])}."
            )

    @cached_property
    def _checkpoints(self) -> list[Artifact]:
        return list(self.workspace.checkpoint)

    @cached_property
    def _unfinished_weights(self) -> list[UnfinishedWeights]:
        """Those whose parent is stored. Without it, their lineage would be incomplete."""
        return [
            weights
            for weights in list_unfinished_weights(self.workspace.training, self.ledger)
            if weights.state.parent is None or weights.state.parent in self.workspace.checkpoint
        ]

    @cached_property
    def _latest_trained_ids(self) -> list[str]:
        return self._list_trained_ids(self.latest) if self.latest else []

    @property
    def _weights_file(self) -> Path | None:
        from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE

        if self.unfinished:
            return self.unfinished.file
        return self.latest.directory / CHECKPOINT_FILE if self.latest else None

    @cached_property
    def _lost_spend_ids(self) -> list[str]:
        """The spends whose used DP-SGD steps are in no stored weights and are not discarded.

        Weights that an exclusion or a retirement of another spend made unusable count as stored.
        """
        known_ids = set(self.policy.discarded.weight_ids)
        for checkpoint in self._checkpoints:
            known_ids.update(WeightsProvenance.from_artifact(checkpoint).spends)
        for weights in self._unfinished_weights:
            known_ids.update(weights.state.list_trained_spend_ids())
        unknown_ids = set(self.spend_ids) - known_ids
        spends = (spend for spend in self.ledger.list_spends() if spend.id in unknown_ids)
        return [spend.id for spend in spends if self.ledger.get_used_step_count(spend)]

    def _list_trained_ids(self, checkpoint: Artifact) -> list[str]:
        return self.policy.get_provenance(checkpoint).list_trained_spend_ids()

    def _can_continue_from(self, checkpoint: Artifact) -> bool:
        used_ids = WeightsProvenance.from_artifact(checkpoint).spends
        return set(used_ids) <= set(self.spend_ids) and self.policy.is_usable(checkpoint)

    def _require_no_discarded_counts(self) -> None:
        message_suffix = "so no model may use its noisy counts. Materialize route_prior again."
        if retired_ids := self.policy.retired.count_ids.intersection(self.spend_ids):
            raise VetoError(f"Spend {min(retired_ids)} is retired by a veto, {message_suffix}")
        if excluded_ids := self.policy.excluded.count_ids.intersection(self.spend_ids):
            raise RefusedError(f"Spend {min(excluded_ids)} is excluded, {message_suffix}")

    def _require_no_unconfirmed_veto(self) -> None:
        """Keep budget from being spent on a model that the confirmation may retire."""
        problem = "A veto on the last model awaits its confirmation, which may retire it."
        for model in self.policy.list_unconfirmed(self.spend_ids):
            if lost_ids := [id_ for id_ in self._lost_spend_ids if id_ in model.spend_ids]:
                raise VetoError(
                    f"{problem} {self._describe_lost_weights(lost_ids)} The confirmation then "
                    "tests the restored or retrained model."
                )
            # If the vetoed checkpoint is unusable, the confirmation tests its replacement.
            if (
                self.pending_spend_ids
                and self.latest
                and self.latest.id == model.vetoes[0].checkpoint.id
            ):
                raise VetoError(
                    f"{problem} Nothing was charged. Run `ghostfleet run {self.workspace.root} "
                    "--only validation_report`, and then run again."
                )

    def _require_intact_files(self) -> None:
        if self.unfinished:
            from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint

            try:
                Checkpoint.load(self.unfinished.file, "cpu")
            except InputError as error:
                file = self.unfinished.file
                raise StorageError(self._describe_damage(file, removable=file)) from error
        if self.latest is None:
            return
        if modified_files := self.latest.find_modified_files():
            raise StorageError(self._describe_damage(modified_files[0], self.latest.directory))
        prior = self.workspace.route_prior.get(self.latest.record.inputs["route_prior"])
        if prior and (modified_files := prior.find_modified_files()):
            raise StorageError(
                f"{modified_files[0]} is missing or damaged. Restore it from a backup, or delete "
                f"{prior.directory}: the prior is then fitted again at no privacy cost."
            )
        try:
            self.workspace.checkpoint.get_ancestors(self.latest)
        except InputError as error:
            trained_ids = self._latest_trained_ids
            alternative = (
                f"run {self._format_exclude_command(trained_ids[0])}"
                if trained_ids
                else f"delete {self.latest.directory}"
            )
            raise StorageError(
                f"An ancestor of checkpoint {self.latest.id} is missing from "
                f"{self.workspace.checkpoint.directory}. Restore it from a backup or, to "
                f"train from "
                f"phase I, {alternative}."
            ) from error

    def _require_stored_weights(self) -> None:
        if self._lost_spend_ids:
            raise StorageError(self._describe_lost_weights(self._lost_spend_ids))

    def _require_training_since_retirement(self) -> None:
        if not self.policy.retired_models or self.trained_spend_ids:
            return
        trainable_ids = set(self.pending_spend_ids) - self.policy.discarded.weight_ids
        for spend in self.ledger.list_spends():
            if (
                spend.id in trainable_ids
                and self.ledger.get_used_step_count(spend) == spend.mechanisms.steps
            ):
                trainable_ids.remove(spend.id)
        if not trainable_ids:
            checkpoint_id = self.policy.retired_models[-1].vetoes[-1].checkpoint.id
            raise VetoError(
                f"Checkpoint {checkpoint_id} is retired by a veto, and its rides cannot be charged "
                "again. Nothing was charged. Read the validation report to find the cause. Once "
                "there are new rides, a run trains a new model from phase I."
            )

    def _describe_lost_weights(self, spend_ids: Sequence[str]) -> str:
        return (
            f"The ledger records DP-SGD steps of spend {', '.join(spend_ids)}, but their weights "
            f"are not in {self.workspace.models}. Nothing was charged. Restore that directory from "
            "a backup or, to continue without those weights, run "
            f"{self._format_exclude_command('SPEND')} for each of these spends."
        )

    def _describe_damage(self, file: Path, removable: Path) -> str:
        return (
            f"{file} is missing or damaged. Nothing was charged. Restore it from a backup. Without "
            f"one, delete {removable} and run again, which lists the spends that need "
            f"{self._format_exclude_command('SPEND')}."
        )

    def _format_exclude_command(self, spend_id: str) -> str:
        return f"`ghostfleet exclude {self.workspace.root} {spend_id} --keep-counts --reason TEXT`"
