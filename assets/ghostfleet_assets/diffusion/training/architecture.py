"""The `[model]` settings that are fixed in phase I, and the move of weights to another map."""

import copy
import json
from typing import Any, get_args

import torch

from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.network_mapping import UNMATCHED
from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint, TrainingConfig
from ghostfleet_assets.diffusion.model.denoiser import Architecture, Denoiser
from ghostfleet_resources.settings.generator import Loss, ModelSettings, ModelSize

LOSS_NAMES: tuple[Loss, ...] = get_args(Loss)


def build_denoiser(settings: ModelSettings, edge_count: int, device: str) -> Denoiser:
    """Build an untrained denoiser on `device`. An unset `model.size` depends on the device."""
    size = settings.size or ("large" if device == "cuda" else "small")
    return Denoiser(Architecture.from_settings(size, settings, edge_count)).to(device)


def get_fixed_settings(config: TrainingConfig) -> dict[str, Any]:
    """Return the values of the `[model]` settings that are built into trained weights."""
    architecture = config.architecture
    sizes = (
        size
        for size in get_args(ModelSize)
        if Architecture.from_settings(size, ModelSettings(), architecture.edges).widths
        == architecture.widths
    )
    return {
        "size": next(sizes, None),
        "road_condition": architecture.road_condition,
        "attribute_condition": architecture.attribute_condition,
        "without_losses": [name for name in LOSS_NAMES if name not in config.loss_weights],
    }


def list_architecture_changes(config: TrainingConfig, settings: ModelSettings) -> list[str]:
    """Describe each setting that differs from its value in `config`. An unset size fits any."""
    requested = settings.model_dump(mode="json")
    requested["without_losses"] = [name for name in LOSS_NAMES if name in settings.without_losses]
    return [
        f"model.{name} is {json.dumps(requested[name])}, but was {json.dumps(value)} in training"
        for name, value in get_fixed_settings(config).items()
        if requested[name] is not None and requested[name] != value
    ]


@torch.no_grad()
def remap_road_embedding(checkpoint: Checkpoint, old_edges: Ints) -> Checkpoint:
    """Return a copy of `checkpoint` for another road network. This is post-processing.

    Args:
        checkpoint: The weights on the old network.
        old_edges: Shape `(new_edge_count,)`, from `match_edges`. A matched edge keeps its
            embedding row, and an unmatched one gets a randomly initialized row.
    """
    architecture = checkpoint.training_config.architecture.model_copy(
        update={"edges": len(old_edges)}
    )
    denoiser = copy.deepcopy(checkpoint.denoiser)
    embedding = Denoiser(architecture).road_encoder.identity
    old_rows, indices = denoiser.road_encoder.identity.weight.cpu(), torch.from_numpy(old_edges)
    is_matched = indices != UNMATCHED
    embedding.weight[is_matched] = old_rows[indices[is_matched]]
    denoiser.road_encoder.identity = embedding.to(denoiser.device)
    denoiser.architecture = architecture
    return Checkpoint(
        denoiser, checkpoint.training_config.model_copy(update={"architecture": architecture})
    )
