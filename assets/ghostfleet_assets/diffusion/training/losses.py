"""DP-RNTraj's five losses, each with one value per trip."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as fn

from ghostfleet_assets.core.microbatching import Inputs
from ghostfleet_assets.diffusion.model.condition import Condition
from ghostfleet_assets.diffusion.model.denoiser import Denoiser
from ghostfleet_assets.diffusion.model.route_progress import RouteProgress
from ghostfleet_assets.diffusion.model.scheduler import (
    add_noise,
    get_velocity,
    predict_clean_sample,
)
from ghostfleet_resources.settings.generator import Loss

_HEADING_SOFTENING_M = 30


def compute_losses(denoiser: Denoiser, batch: Inputs) -> dict[Loss, Tensor]:
    """Compute each loss, shape `(trip_count,)`, averaged over a trip's noise samples.

    `batch` comes from `NoisedBatchLoader.load`. No trip's loss depends on another trip.
    """
    (clean, noise, angle), condition = batch[:3], Condition._make(batch[3:])
    mask = condition.mask[:, None]
    noisy, encoded_condition = add_noise(clean, noise, angle), denoiser.encode_condition(condition)
    velocity, features = denoiser(noisy, angle, encoded_condition)
    squared_errors = (velocity - get_velocity(clean, noise, angle)).square()
    speed_error, time_step_error, offset_error = squared_errors.unbind(-1)
    # The offset is mostly GPS error, and alignment shrinks it, so it has a low weight.
    denoising_error = speed_error + 0.6 * time_step_error + 0.1 * offset_error
    target, predicted = (
        RouteProgress(clean, mask),
        RouteProgress(predict_clean_sample(noisy, velocity, angle), mask),
    )
    target_heading = _compute_headings(target, condition.route_xy)
    predicted_heading = _compute_headings(predicted, condition.route_xy)
    # At a low signal-to-noise ratio, losses on the predicted trip would bias the prediction.
    snr_weight = angle.cos()[..., None] ** 4
    heading_error = 1 - (target_heading * predicted_heading).sum(-1)
    target_speed = target.speed.expand_as(denoising_error)
    target_roads = target.interpolate_at_step_ends(encoded_condition.road_embeddings.detach())
    road_error = denoiser.road_head(features) - target_roads
    step_losses: dict[Loss, Tensor] = {
        "denoising": denoising_error,
        "speed": snr_weight * fn.smooth_l1_loss(predicted.speed, target_speed, reduction="none"),
        "direction": snr_weight * heading_error * target_heading.norm(dim=-1),
        "road": road_error.square().mean(-1),
        "transition": fn.pad(road_error.diff(dim=2).square().mean(-1), (1, 0)),
    }
    # Dividing by the square root of the step count equalizes long and short trips' gradient norms.
    scale = mask.sum((1, 2)).rsqrt() / angle.shape[1]
    return {name: (loss * mask).sum((1, 2)) * scale for name, loss in step_losses.items()}


def sum_weighted_losses(losses: Mapping[Loss, Tensor], weights: Mapping[Loss, float]) -> Tensor:
    """Return each trip's weighted sum of the losses in `weights`, shape `(trip_count,)`."""
    return torch.stack([losses[name] * weight for name, weight in weights.items()]).sum(0)


def _compute_headings(progress: RouteProgress, route_m: Tensor) -> Tensor:
    """Return each step's direction on the route. A step of a few meters has a norm near zero."""
    displacements_m = fn.pad(progress.interpolate_at_step_ends(route_m), (0, 0, 1, 0)).diff(dim=2)
    squared_norms = displacements_m.square().sum(-1, keepdim=True)
    return displacements_m * (squared_norms + _HEADING_SOFTENING_M**2).rsqrt()
