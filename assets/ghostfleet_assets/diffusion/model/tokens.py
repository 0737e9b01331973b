"""The token encoding of a trip: one token per step, with three channels of about unit variance.

The channels are the square root of the relative speed, the log ratio of the time step to the
sampling interval, and the offset from the road. An arcsinh gives the last two their finest
resolution near zero, where most values are.
"""

import numpy as np
import torch
from torch import Tensor

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.motion import Motion

CHANNEL_COUNT = 3
_MAX_MAGNITUDE = 6.0


def encode_motion(motion: Motion, interval_s: float) -> Floats:
    """Return the float32 tokens of `motion`, shape `(step_count, CHANNEL_COUNT)`."""
    channels = [
        (np.sqrt(motion.relative_speed) - 0.95) / 0.3,
        np.arcsinh(np.log(motion.step_s / interval_s) / 0.08) / 1.3,
        np.arcsinh(motion.lateral_offset_m / 4) / 1.5,
    ]
    return np.column_stack(channels).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).astype(np.float32)


def decode_channels(tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the relative speed, the time step in sampling intervals, and the offset in meters."""
    speed, step, offset = tokens.clamp(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).unbind(-1)
    return (
        (0.3 * speed + 0.95).clamp(min=0) ** 2,
        (0.08 * torch.sinh(1.3 * step)).clamp(-5, 5).exp(),
        4 * torch.sinh(1.5 * offset),
    )


def decode_motion(tokens: Floats, offsets: Ints, interval_s: float) -> Motion:
    """Invert `encode_motion`. `offsets` delimits each trip's rows in `tokens`."""
    channels = decode_channels(torch.from_numpy(tokens))
    speed, step, offset_m = (channel.double().numpy() for channel in channels)
    return Motion(offsets, step * interval_s, speed, offset_m)
