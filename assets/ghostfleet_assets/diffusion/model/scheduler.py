"""The cosine noise schedule with v-prediction, and the DDIM sampler.

A noise level is an angle: noisy = cos(angle) * clean + sin(angle) * noise. The network predicts the
velocity v, the derivative of that with respect to the angle. Token tensors have shape
`(trip, noise_sample, position, channel)`, and angles `(trip, noise_sample)`.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor

from ghostfleet_assets.diffusion.model.condition import Condition
from ghostfleet_assets.diffusion.model.denoiser import Denoiser
from ghostfleet_assets.diffusion.model.tokens import CHANNEL_COUNT

NUM_TRAIN_TIMESTEPS = 500
"""The number of diffusion timesteps, T in DP-RNTraj."""


def timestep_to_angle(timestep: int) -> float:
    """Convert a timestep in [0, `NUM_TRAIN_TIMESTEPS`] to a noise angle in [0, pi / 2]."""
    return timestep / NUM_TRAIN_TIMESTEPS * math.pi / 2


def add_noise(clean: Tensor, noise: Tensor, angle: Tensor) -> Tensor:
    """Return the noisy tokens of the forward process at `angle`."""
    return _combine_at_angle(clean, noise, angle)


def get_velocity(clean: Tensor, noise: Tensor, angle: Tensor) -> Tensor:
    """Return the velocity, which is the denoiser's regression target."""
    return _combine_at_angle(noise, -clean, angle)


def predict_clean_sample(noisy: Tensor, velocity: Tensor, angle: Tensor) -> Tensor:
    """Return the clean tokens that `velocity` implies."""
    return _combine_at_angle(noisy, -velocity, angle)


def _combine_at_angle(first: Tensor, second: Tensor, angle: Tensor) -> Tensor:
    """Return `cos(angle) * first + sin(angle) * second`."""
    angle = angle[..., None, None]
    return angle.cos() * first + angle.sin() * second


@torch.inference_mode()
def sample_ddim(denoiser: Denoiser, condition: Condition, step_count: int) -> Tensor:
    """Sample tokens by integrating the deterministic DDIM ODE from pure noise.

    The solver is second-order Adams-Bashforth. First-order DDIM steps shrink the standard deviation
    of the result, by a tenth in 12 steps, and need hundreds of steps for the same accuracy.

    Returns:
        Tokens in host memory, shape `(trip, position, channel)`.
    """
    device, (trip_count, sequence_length) = denoiser.device, condition.mask.shape
    encoded = denoiser.encode_condition(Condition._make(tensor.to(device) for tensor in condition))
    tokens = torch.randn(trip_count, 1, sequence_length, CHANNEL_COUNT, device=device)
    # Steps are shorter at low noise levels, where fine detail forms.
    angles = (
        torch.linspace(1, 0, step_count + 1) ** 1.3 * timestep_to_angle(NUM_TRAIN_TIMESTEPS)
    ).tolist()
    previous_velocity, previous_step_size = torch.zeros_like(tokens), math.inf
    for angle, next_angle in pairwise(angles):
        velocity, _ = denoiser(tokens, tokens.new_full((trip_count, 1), angle), encoded)
        step_size = angle - next_angle
        correction = (velocity - previous_velocity) * (step_size / (2 * previous_step_size))
        tokens = tokens - step_size * (velocity + correction)
        previous_velocity, previous_step_size = velocity, step_size
    return tokens[:, 0].cpu()
