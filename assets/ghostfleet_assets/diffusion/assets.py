"""The `checkpoint` asset."""

import shutil
from typing import TYPE_CHECKING, Any

import dagster as dg

from ghostfleet_assets.core.artifact_details import CheckpointDetails, PriorDetails
from ghostfleet_assets.core.assets import build_materialize_result, build_spends_metadata
from ghostfleet_assets.core.tags import QUEUE_TAG
from ghostfleet_assets.gates.checkpoint_status import CheckpointStatus
from ghostfleet_assets.privacy.ledger_rollback import require_ledger_is_latest
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.generator import ModelSettings
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import generate_id
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    from ghostfleet_assets.diffusion.training.phases import TrackedWeights


@dg.asset(
    deps=["road_network", "matched_trips", "route_prior"],
    group_name="model",
    kinds={"pytorch"},
    pool="gpu",
    op_tags={QUEUE_TAG: "gpu"},
    description=(
        "The DP-RNTraj denoiser: phase I on trips simulated from the prior, phase II by DP-SGD on "
        "the rides that the prior's spends charged. It is reused until the prior changes."
    ),
)
def checkpoint(
    context: dg.AssetExecutionContext,
    workspace: dg.ResourceParam[Workspace],
    settings: dg.ResourceParam[Settings],
    ledger: dg.ResourceParam[Ledger],
    accelerator: dg.ResourceParam[Accelerator],
) -> dg.MaterializeResult[None]:
    """Reuse the latest checkpoint, or train one for the current prior."""
    accelerator.get_device()  # Raises if `compute.device` is unavailable.
    prior, store = workspace.route_prior.get_current(), workspace.checkpoint
    require_ledger_is_latest(ledger, workspace)
    status = CheckpointStatus.from_workspace(
        workspace, ledger, PriorDetails.from_artifact(prior).spends
    )
    status.require_publishable()
    status.require_same_architecture(settings.model)
    # After that check, only weights without DP-SGD steps can have another architecture.
    restart = not status.trained_spend_ids and bool(
        status.list_architecture_changes(settings.model)
    )
    is_outdated = status.needs_new_checkpoint(prior.record.inputs["road_network"], prior.id)

    if status.latest and not (is_outdated or restart):
        context.log.info("The prior is unchanged, so the checkpoint is reused.")
        artifact = store.set_current(status.latest.id)
        if changed_names := _list_changed_settings(artifact, settings.model):
            context.log.warning(
                f"The model is reused although {', '.join(changed_names)} changed: its rides "
                "cannot be charged again."
            )
    else:
        context.log.info(f"Training on {accelerator.describe_device()}.")
        artifact = _train_checkpoint(context, status, prior, settings.model, accelerator, restart)
    if not status.policy.get_provenance(artifact).list_trained_spend_ids():
        context.log.warning(
            "The model contains no DP-SGD step: the stored weights use a spend that is left out. "
            "It generates generic motion along the prior's routes until new rides are trained on."
        )
    spends = [spend for spend in ledger.list_spends() if spend.id in status.spend_ids]
    return build_materialize_result(artifact, spends=build_spends_metadata(spends))


def _train_checkpoint(
    context: dg.AssetExecutionContext,
    status: CheckpointStatus,
    prior: Artifact,
    settings: ModelSettings,
    accelerator: Accelerator,
    restart: bool,
) -> Artifact:
    """Train and store a checkpoint, and make it current. With `restart`, begin with phase I."""
    from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE
    from ghostfleet_assets.diffusion.training.phases import TrackedWeights, TrainingRun

    workspace, device, checkpoint_id = status.workspace, accelerator.get_device(), generate_id()
    run = TrainingRun(workspace, status.ledger, prior, settings)
    if status.unfinished and not restart:
        weights = TrackedWeights.from_unfinished(status.unfinished, device)
    elif status.latest and not restart:
        weights = TrackedWeights.from_artifact(status.latest, status.trained_spend_ids, device)
    else:
        if status.policy.discarded.weight_ids:
            context.log.warning("Earlier weights are retired or excluded: starting from phase I.")
        weights = run.pretrain_weights(device)

    parent_id = weights.state.parent
    input_ids = {**prior.record.inputs, "route_prior": prior.id}
    input_ids |= {"checkpoint": parent_id} if parent_id else {}
    pending_spends = [
        spend for spend in status.ledger.list_spends() if spend.id in status.pending_spend_ids
    ]
    # Staged first, so that a full disk is found before any step is reserved.
    with workspace.checkpoint.write_artifact(
        checkpoint_id, inputs=input_ids, run_id=context.run.run_id
    ) as staged:
        weights = run.train_on_spends(weights, pending_spends, status.policy.discarded.weight_ids)
        weights.checkpoint.save(staged.directory / CHECKPOINT_FILE)
        details = CheckpointDetails(
            spends=status.spend_ids,
            epsilon=PriorDetails.from_artifact(prior).epsilon,
            device=accelerator.describe_device(),
            parameters=sum(tensor.numel() for tensor in weights.checkpoint.denoiser.parameters()),
            model=_describe_model_settings(weights, status, settings),
        )
        staged.details.update(details.model_dump(), trained_spends=weights.state.trained_spends)
    artifact = workspace.checkpoint.set_current(checkpoint_id)
    shutil.rmtree(workspace.training, ignore_errors=True)
    return artifact


def _describe_model_settings(
    weights: TrackedWeights, status: CheckpointStatus, settings: ModelSettings
) -> dict[str, Any]:
    """Return the `[model]` settings with which `weights` were trained, not the current ones."""
    from ghostfleet_assets.diffusion.training.architecture import get_fixed_settings

    values, state = settings.model_dump(mode="json"), weights.state
    if state.parent:
        parent = status.workspace.checkpoint[state.parent]
        parent_values = CheckpointDetails.from_artifact(parent).model
        values["warmup_steps"] = parent_values["warmup_steps"]
        if state.trained_spends == status.policy.get_provenance(parent).list_trained_spend_ids():
            values |= parent_values
    elif state.warmup_steps is not None:
        values["warmup_steps"] = state.warmup_steps
    return values | get_fixed_settings(weights.checkpoint.training_config)


def _list_changed_settings(artifact: Artifact, settings: ModelSettings) -> list[str]:
    """List the training settings that differ from the record, other than the architecture."""
    recorded = CheckpointDetails.from_artifact(artifact).model
    names = ("warmup_steps", "private_steps", "sample_rate", "split_step")
    return [f"model.{name}" for name in names if recorded[name] != getattr(settings, name)]
