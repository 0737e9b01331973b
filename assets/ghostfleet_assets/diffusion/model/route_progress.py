"""Differentiable progress along the route, as implied by a batch of tokens."""

import torch
from torch import Tensor
from torch.nn import functional as fn

from ghostfleet_assets.diffusion.model.condition import ROAD_TOKEN_COUNT
from ghostfleet_assets.diffusion.model.tokens import decode_channels


class RouteProgress:
    """Integrates tokens of shape `(trip, noise_sample, position, channel)` along their routes.

    Attributes:
        speed: The speed relative to the nominal speed, shape `(trip, noise_sample, position)`.
        step_duration: In sampling intervals, and 0 at padded positions; shaped like `speed`.
        total_progress: The sum of speed times duration, shape `(trip, noise_sample, 1)`.
        completed_fraction: The cumulative progress over the total; shaped like `speed`.
    """

    def __init__(self, tokens: Tensor, mask: Tensor) -> None:
        self.speed, step_duration, _ = decode_channels(tokens)
        self.step_duration = step_duration.detach() * mask
        cumulative_progress = ((self.speed + 1e-3) * self.step_duration).cumsum(-1)
        self.total_progress = cumulative_progress[..., -1:]
        self.completed_fraction = cumulative_progress / self.total_progress

    def interpolate_at_step_ends(self, road_values: Tensor) -> Tensor:
        """Interpolate `road_values`, shape `(trip, road_token, value)`, at the end of each step."""
        return _interpolate_road_values(road_values, self.completed_fraction)

    def interpolate_at_step_midpoints(self, road_values: Tensor) -> Tensor:
        """Interpolate `road_values`, shape `(trip, road_token, value)`, halfway through steps."""
        half_step = self.speed * self.step_duration / (2 * self.total_progress)
        return _interpolate_road_values(road_values, self.completed_fraction - half_step)


def _interpolate_road_values(road_values: Tensor, fraction: Tensor) -> Tensor:
    """Interpolate linearly. The result has shape `(trip, noise_sample, position, value)`."""
    token_position = fraction * (ROAD_TOKEN_COUNT - 1)
    left_token = token_position.long().clamp(0, ROAD_TOKEN_COUNT - 2)
    trip_indices = torch.arange(len(fraction), device=fraction.device)[:, None, None]
    rows = left_token + ROAD_TOKEN_COUNT * trip_indices
    left, right = (fn.embedding(rows + side, road_values.flatten(0, 1)) for side in (0, 1))
    return left.lerp(right, (token_position - left_token)[..., None])
