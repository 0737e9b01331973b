"""The denoiser's layers. All weights are in Linear layers, which per-example clipping requires.

U-Net features have shape `(trip, noise_sample, position, channel)`. No operation mixes trips, and
padding is zeroed before positions are mixed, so a trip's output does not depend on its batch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as fn

HEAD_COUNT = 2


def apply_layer_norm(features: Tensor) -> Tensor:
    """Apply layer normalization over the last axis, with no learned parameters."""
    # Without an explicit weight and bias, torch uses a slower CPU implementation.
    width = features.shape[-1:]
    return fn.layer_norm(features, width, features.new_ones(width), features.new_zeros(width))


def build_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    """Build a two-layer perceptron with a SiLU activation."""
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.SiLU(), nn.Linear(hidden_width, output_width)
    )


class Attention(nn.Module):
    """Pre-norm residual multi-head attention with precomputed keys and values."""

    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(context_width, 2 * width)
        self.out = nn.Linear(width, width)

    def project_key_values(self, tokens: Tensor) -> Tensor:
        """Map `(trip, token, context_width)` to `(2, trip, head, token, head_width)`.

        This is separate from `forward` so that every denoising step can reuse the result.
        """
        key_values: Tensor = self.key_value(tokens).unflatten(-1, (2, HEAD_COUNT, -1))
        return key_values.permute(2, 0, 3, 1, 4).contiguous()

    def forward(self, features: Tensor, key_values: Tensor, bias: Tensor | float = 0) -> Tensor:
        """Update `features`, shape `(trip, position, width)`. `bias` is added to the logits."""
        queries = self.query(apply_layer_norm(features))
        queries = queries.unflatten(-1, (HEAD_COUNT, -1)).transpose(1, 2)
        # With so few keys, this is faster than torch's fused attention.
        keys, values = key_values
        attended = (queries @ keys.mT).mul(keys.shape[-1] ** -0.5).add(bias).softmax(-1) @ values
        residual: Tensor = self.out(attended.transpose(1, 2).flatten(2))
        return features + residual


class TransformerLayer(nn.Module):
    """A pre-norm Transformer encoder layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width, width)
        self.feed_forward = build_mlp(width, 2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform `tokens`, shape `(trip, token, width)`."""
        key_values = self.attention.project_key_values(apply_layer_norm(tokens))
        attended: Tensor = self.attention(tokens, key_values)
        residual: Tensor = self.feed_forward(apply_layer_norm(attended))
        return attended + residual


class ResidualBlock(nn.Module):
    """A residual 1-D convolution of kernel size 3, with FiLM modulation by the global condition."""

    def __init__(self, width: int, condition_width: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(condition_width, 2 * width)
        self.convolution = nn.Linear(3 * width, width)
        self.out = nn.Linear(width, width)

    def forward(self, features: Tensor, condition: Tensor, mask: Tensor) -> Tensor:
        """Update `features`. `condition` has one position, and `mask` is 0 at padded positions."""
        padded = fn.pad(apply_layer_norm(features) * mask, (0, 0, 1, 1))
        windows = padded.unfold(2, 3, 1).mT.flatten(3).contiguous()
        scale, shift = self.modulation(condition).chunk(2, dim=-1)
        residual: Tensor = self.out(
            fn.silu(torch.addcmul(shift, self.convolution(windows), 1 + scale))
        )
        return features + residual


class UNetLevel(nn.Module):
    """One resolution of the U-Net, with the coarser resolutions nested in `inner`."""

    def __init__(self, widths: tuple[int, ...], depth: int, condition_width: int) -> None:
        super().__init__()
        width, inner_widths = widths[0], widths[1:]
        inner_class = UNetLevel if inner_widths[1:] else MidBlock
        self.before = nn.ModuleList(ResidualBlock(width, condition_width) for _ in range(depth))
        self.down = nn.Linear(2 * width, inner_widths[0])
        self.inner = inner_class(inner_widths, depth, condition_width)
        self.up = nn.Linear(inner_widths[0], 2 * width)
        self.after = nn.ModuleList(ResidualBlock(width, condition_width) for _ in range(depth))

    def forward(self, features: Tensor, condition: Tensor, mask: Tensor) -> Tensor:
        """Update `features`, whose number of positions must be even at every level."""
        for block in self.before:
            features = block(features, condition, mask)
        pairs = torch.unflatten(features * mask, 2, (-1, 2)).flatten(3)
        upsampled: Tensor = self.up(self.inner(self.down(pairs), condition, mask[:, :, ::2]))
        features = features + upsampled.view_as(features)
        for block in self.after:
            features = block(features, condition, mask)
        return features


class MidBlock(nn.Module):
    """The U-Net's bottleneck. Mean pooling extends its receptive field to a trip of any length."""

    def __init__(self, widths: tuple[int, ...], depth: int, condition_width: int) -> None:
        super().__init__()
        (width,) = widths
        self.overview = nn.Linear(width, width)
        self.blocks = nn.ModuleList(ResidualBlock(width, condition_width) for _ in range(depth))

    def forward(self, features: Tensor, condition: Tensor, mask: Tensor) -> Tensor:
        """Add a projection of the masked mean to `features`, then apply the residual blocks."""
        mean = (features * mask).sum(2, keepdim=True) / mask.sum(2, keepdim=True)
        features = features + fn.silu(self.overview(mean))
        for block in self.blocks:
            features = block(features, condition, mask)
        return features
