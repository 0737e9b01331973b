"""Runs both phases, continuing from a checkpoint or from an interrupted run."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ghostfleet_assets.core.artifact_details import CheckpointDetails, PriorDetails
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.network_mapping import UNMATCHED, match_edges
from ghostfleet_assets.core.parallel import track_progress
from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE, Checkpoint
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.training.architecture import build_denoiser, remap_road_embedding
from ghostfleet_assets.diffusion.training.pretraining import pretrain_denoiser
from ghostfleet_assets.diffusion.training.private import PrivateTrainer
from ghostfleet_assets.diffusion.training.provenance import TrainingState, UnfinishedWeights
from ghostfleet_assets.prior.measurement.counting import load_stored_counts
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_assets.privacy.ledger_rollback import write_step_marker
from ghostfleet_assets.privacy.sgd import STEPS_PER_BLOCK, iter_reserved_steps
from ghostfleet_assets.privacy.training_set import load_training_set
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.generator import ModelSettings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace

_PRETRAINING_PLAN_COUNT = 20_000


def train_initial_checkpoint(
    prior: RoutePrior, conditioner: ConditionBuilder, settings: ModelSettings, device: str
) -> Checkpoint:
    """Run phase I on a new denoiser, with trips planned by `prior`."""
    network, rng = conditioner.network, np.random.default_rng()
    denoiser = build_denoiser(settings, network.edge_count, device)
    plans = prior.sample_plans(NetworkFeatures(network), _PRETRAINING_PLAN_COUNT, rng)
    return pretrain_denoiser(denoiser, plans, conditioner, settings, rng)


@dataclass(frozen=True)
class TrackedWeights:
    """Weights in memory, with the record of what they depend on."""

    checkpoint: Checkpoint
    state: TrainingState
    file: Path | None = None
    """Their latest copy in `models/training`, if there is one."""

    @classmethod
    def from_artifact(cls, parent: Artifact, trained_spend_ids: list[str], device: str) -> Self:
        """Load a stored checkpoint as the start of its child."""
        state = TrainingState(
            spends=CheckpointDetails.from_artifact(parent).spends,
            trained_spends=trained_spend_ids,
            parent=parent.id,
            road_network=parent.record.inputs["road_network"],
        )
        return cls(Checkpoint.load(parent.directory / CHECKPOINT_FILE, device), state)

    @classmethod
    def from_unfinished(cls, unfinished: UnfinishedWeights, device: str) -> Self:
        """Load the weights of an interrupted run."""
        return cls(Checkpoint.load(unfinished.file, device), unfinished.state, unfinished.file)

    def update_state(self, **changes: object) -> Self:
        """Return the same weights with some fields of `state` changed."""
        return replace(self, state=self.state.model_copy(update=changes))


class TrainingRun:
    """Trains the denoiser for one prior, keeping resumable weights in `models/training`."""

    def __init__(
        self, workspace: Workspace, ledger: Ledger, prior: Artifact, settings: ModelSettings
    ) -> None:
        self._workspace, self._ledger, self._settings = workspace, ledger, settings
        self._spend_ids = PriorDetails.from_artifact(prior).spends
        self._prior, self._network_id = RoutePrior.load(prior), prior.record.inputs["road_network"]
        self._conditioner = ConditionBuilder(
            self._load_network(self._network_id),
            self._prior.travel_time.edge_seconds,
            self._prior.feed.interval_s,
        )

    def pretrain_weights(self, device: str) -> TrackedWeights:
        """Run phase I."""
        state = TrainingState(
            spends=self._spend_ids,
            trained_spends=[],
            parent=None,
            road_network=self._network_id,
            warmup_steps=self._settings.warmup_steps,
        )
        checkpoint = train_initial_checkpoint(
            self._prior, self._conditioner, self._settings, device
        )
        return TrackedWeights(checkpoint, state)

    def train_on_spends(
        self, weights: TrackedWeights, spends: Sequence[Spend], skipped_ids: Container[str]
    ) -> TrackedWeights:
        """Run the remaining DP-SGD steps of `spends`, and return weights on the prior's network.

        The remaining steps of the spends in `skipped_ids` are forfeited, so that every spend of a
        checkpoint is finished in the ledger.
        """
        weights = weights.update_state(spends=self._spend_ids)
        for spend in spends:
            remaining_count = spend.mechanisms.steps - self._ledger.get_used_step_count(spend)
            if spend.id in skipped_ids:
                self._ledger.reserve_steps(spend, remaining_count)
            elif remaining_count:
                weights = self._train_on_spend(weights, spend, remaining_count)
        return self._move_to_network(weights, self._network_id)

    def _train_on_spend(
        self, weights: TrackedWeights, spend: Spend, remaining_count: int
    ) -> TrackedWeights:
        workspace, ledger = self._workspace, self._ledger
        training_set = load_training_set(workspace, ledger, spend)
        # The map may have been updated since the spend, whose routes index the old network.
        network_id = workspace.matched_trips[spend.matched_trips].record.inputs["road_network"]
        trained_ids = list(dict.fromkeys([*weights.state.list_trained_spend_ids(), spend.id]))
        weights = self._move_to_network(weights, network_id).update_state(
            trained_spends=trained_ids
        )
        trainer = PrivateTrainer(
            weights.checkpoint,
            training_set,
            spend,
            load_stored_counts(ledger, spend).total_trip_count,
            self._build_conditioner(network_id),
            self._settings,
        )
        # Saved before any step is reserved, so that a kill forfeits a block and loses no weights.
        file = self._replace_unfinished_weights(weights)
        for step_index in track_progress(
            iter_reserved_steps(ledger, spend), "phase II", total=remaining_count
        ):
            trainer.step(step_index)
            if (step_index + 1) % STEPS_PER_BLOCK == 0 or step_index + 1 == spend.mechanisms.steps:
                write_step_marker(ledger, workspace, spend)
                trainer.checkpoint.save(file)
        return TrackedWeights(trainer.checkpoint, weights.state, file)

    def _replace_unfinished_weights(self, weights: TrackedWeights) -> Path:
        """Store `weights` under a new name, so that a crash cannot pair them with another state."""
        file = self._workspace.training / f"{generate_id()}.safetensors"
        UnfinishedWeights(file, weights.state).write_state()
        weights.checkpoint.save(file)
        if weights.file:
            weights.file.unlink()
        return file

    def _move_to_network(self, weights: TrackedWeights, network_id: str) -> TrackedWeights:
        if weights.state.road_network == network_id:
            return weights
        old_network = self._load_network(weights.state.road_network)
        old_edges = match_edges(old_network, self._load_network(network_id))
        checkpoint = remap_road_embedding(weights.checkpoint, old_edges)
        return replace(weights, checkpoint=checkpoint).update_state(road_network=network_id)

    def _build_conditioner(self, network_id: str) -> ConditionBuilder:
        """Transfer the prior's travel times to a network. Unmatched edges get the median delay."""
        source = self._conditioner
        if network_id == self._network_id:
            return source
        network = self._load_network(network_id)
        edges = match_edges(source.network, network)
        delay_factors = source.edge_seconds / source.network.edge_free_flow_s
        factors = np.where(edges == UNMATCHED, np.median(delay_factors), delay_factors[edges])
        return ConditionBuilder(network, factors * network.edge_free_flow_s, source.interval_s)

    def _load_network(self, network_id: str) -> RoadNetwork:
        return RoadNetwork.load(self._workspace.road_network[network_id])
