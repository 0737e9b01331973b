"""Phase I: training at every noise level on trips simulated from the prior. It costs no privacy."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.microbatching import Inputs, MicrobatchAccumulator, set_gradients
from ghostfleet_assets.core.parallel import track_progress
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.diffusion.model.batches import LengthBucketer
from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint, TrainingConfig
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.model.denoiser import Denoiser
from ghostfleet_assets.diffusion.model.scheduler import NUM_TRAIN_TIMESTEPS, timestep_to_angle
from ghostfleet_assets.diffusion.model.threads import limit_intra_op_threads
from ghostfleet_assets.diffusion.training.architecture import LOSS_NAMES
from ghostfleet_assets.diffusion.training.examples import NoisedBatchLoader, TripDataset
from ghostfleet_assets.diffusion.training.losses import compute_losses
from ghostfleet_assets.diffusion.training.private import (
    build_loss_function,
    build_private_loader,
    freeze_road_modules,
)
from ghostfleet_assets.diffusion.training.simulated_motion import simulate_training_motion
from ghostfleet_assets.privacy.clipping import PerExampleClipper
from ghostfleet_resources.settings.generator import ModelSettings

_BUCKETER = LengthBucketer(1500)
_MICROBATCHES_PER_STEP = 2
"""Each runs on its own core."""
_LEARNING_RATE = 5e-3
_AUXILIARY_LOSS_FRACTION = 0.05
"""The weighted magnitude of each auxiliary loss, relative to the denoising loss."""
_CLIP_NORM_QUANTILE = 0.8
_CLIP_NORM_TRIP_COUNT = 500

type _Microbatch = tuple[NoisedBatchLoader, Ints]


@limit_intra_op_threads()
def pretrain_denoiser(
    denoiser: Denoiser,
    plans: TripPlans,
    conditioner: ConditionBuilder,
    settings: ModelSettings,
    rng: np.random.Generator,
) -> Checkpoint:
    """Train `denoiser` in place on simulated motion, and fix the loss weights and the clip norm.

    `plans` must not come from real trips: nothing here is clipped or noised for privacy.
    """
    device, step_count = denoiser.device, settings.warmup_steps
    parameters = list(denoiser.parameters())
    optimizer = torch.optim.Adam(parameters, fused=True)
    microbatches = _iter_simulated_microbatches(plans, conditioner, rng)
    average_losses = torch.ones(len(LOSS_NAMES), device=device)
    loss_mask = average_losses.new_tensor(
        [name not in settings.without_losses for name in LOSS_NAMES]
    )
    output_sizes = [len(LOSS_NAMES), sum(parameter.numel() for parameter in parameters)]
    compute_vector = partial(_compute_losses_and_gradient, denoiser, average_losses, loss_mask)
    accumulator = MicrobatchAccumulator(compute_vector, sum(output_sizes), device)
    for step in track_progress(range(step_count), "phase I"):
        schedule_factor = min((step + 1) / 20, 1 - step / step_count)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule_factor
        total = accumulator(list(islice(microbatches, _MICROBATCHES_PER_STEP)), _load_microbatch)
        losses, gradient = torch.split(total / _MICROBATCHES_PER_STEP, output_sizes)
        average_losses.lerp_(losses, 0.05)
        set_gradients(parameters, gradient * (2 / gradient.norm()).clamp(max=1))
        optimizer.step()

    weights = zip(
        LOSS_NAMES, _compute_loss_weights(average_losses, loss_mask).tolist(), strict=True
    )
    loss_weights = {name: weight for name, weight in weights if weight}
    freeze_road_modules(denoiser)
    loader = build_private_loader(next(microbatches)[0].dataset, settings, device.type)
    clipper = PerExampleClipper(denoiser, build_loss_function(denoiser, loss_weights), math.inf)
    gradient_norms = clipper.compute_gradient_norms(
        loader, np.arange(min(len(plans), _CLIP_NORM_TRIP_COUNT))
    )
    config = TrainingConfig(
        architecture=denoiser.architecture,
        loss_weights=loss_weights,
        clip_norm=gradient_norms.quantile(_CLIP_NORM_QUANTILE).item(),
    )
    return Checkpoint(denoiser, config)


def _compute_losses_and_gradient(
    denoiser: Denoiser, average_losses: Tensor, loss_mask: Tensor, batch: Inputs
) -> Tensor:
    """Return the five mean losses, followed by the flattened gradient of their weighted sum."""
    trip_losses = compute_losses(denoiser, batch)
    losses = torch.stack([trip_losses[name] for name in LOSS_NAMES]).mean(1)
    total_loss = losses @ _compute_loss_weights(average_losses, loss_mask)
    gradients = torch.autograd.grad(total_loss, list(denoiser.parameters()))
    return torch.cat([losses.detach(), *(gradient.flatten() for gradient in gradients)])


def _compute_loss_weights(average_losses: Tensor, loss_mask: Tensor) -> Tensor:
    """Scale each auxiliary loss relative to the denoising loss, which is the first."""
    auxiliary = _AUXILIARY_LOSS_FRACTION * average_losses[0] / average_losses[1:].clamp(min=1e-3)
    return loss_mask * torch.cat([average_losses.new_ones(1), auxiliary])


def _load_microbatch(microbatch: _Microbatch) -> Inputs:
    loader, trip_indices = microbatch
    return loader.load_microbatch(trip_indices)


def _iter_simulated_microbatches(
    plans: TripPlans, conditioner: ConditionBuilder, rng: np.random.Generator
) -> Iterator[_Microbatch]:
    """Yield microbatches indefinitely, simulating new motion for `plans` in each epoch."""
    while True:
        motion = simulate_training_motion(plans, conditioner, rng)
        dataset = TripDataset.from_motion(plans, motion, conditioner)
        loader = NoisedBatchLoader(
            dataset,
            _BUCKETER,
            noise_multiplicity=1,
            max_noise_angle=timestep_to_angle(NUM_TRAIN_TIMESTEPS),
        )
        microbatches = loader.split_microbatches(rng.permutation(len(plans)))
        for index in rng.permutation(len(microbatches)):
            yield loader, microbatches[index]
