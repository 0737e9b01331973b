"""DP-RNTraj's denoising network: a road encoder, an attribute encoder, and a two-headed U-Net."""

from typing import NamedTuple, Self

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as fn

from ghostfleet_assets.diffusion.model.condition import (
    ATTRIBUTE_COUNT,
    ROAD_FEATURE_COUNT,
    ROAD_TOKEN_COUNT,
    Condition,
)
from ghostfleet_assets.diffusion.model.layers import (
    Attention,
    TransformerLayer,
    UNetLevel,
    apply_layer_norm,
    build_mlp,
)
from ghostfleet_assets.diffusion.model.route_progress import RouteProgress
from ghostfleet_assets.diffusion.model.tokens import CHANNEL_COUNT
from ghostfleet_assets.prior.model.axes import TIME_SLOT_COUNT
from ghostfleet_resources.settings.generator import ModelSettings, ModelSize

_TIME_FREQUENCY_COUNT = 8
_POSITION_FEATURE_COUNT = 4
_PATH_FEATURE_COUNT = 4
_SPREAD_FEATURE_COUNT = 2 * CHANNEL_COUNT


class Architecture(BaseModel):
    """The denoiser's hyperparameters. The field names are stored in each checkpoint.

    Attributes:
        edges: The number of edges in the road network.
        widths: The channel count of each U-Net level, finest first.
        depth: The number of Transformer layers, and of residual blocks in each U-Net stage.
        road_condition: Whether the road tokens condition the denoiser.
        attribute_condition: Whether the trip attributes condition the denoiser.
        spread_features: Whether each step sees its trip's spread. False in version 0.1.
    """

    edges: int
    widths: tuple[int, int, int]
    depth: int
    road_condition: bool
    attribute_condition: bool
    spread_features: bool = False

    @classmethod
    def from_settings(cls, size: ModelSize, settings: ModelSettings, edge_count: int) -> Self:
        """Return the architecture of the given size for a network of `edge_count` edges."""
        return cls(
            edges=edge_count,
            widths=(32, 40, 48) if size == "small" else (64, 96, 128),
            depth=1 if size == "small" else 2,
            road_condition=settings.road_condition,
            attribute_condition=settings.attribute_condition,
            spread_features=True,
        )


class EncodedCondition(NamedTuple):
    """The tensors that depend only on the condition, so every denoising step can reuse them.

    Attributes:
        condition: The raw condition.
        road_embeddings: Shape `(trip, road_token, width)`.
        global_embedding: Shape `(trip, 1, width)`.
        key_values: For cross-attention, shape `(2, trip, head, road_token + 1, head_width)`.
        attention_bias: Shape `(trip, head, position, road_token + 1)`.
        position_features: Shape `(trip, 1, position, feature)`.
        mask: 0 at padded positions and 1 elsewhere, shape `(trip, 1, position, 1)`.
    """

    condition: Condition
    road_embeddings: Tensor
    global_embedding: Tensor
    key_values: Tensor
    attention_bias: Tensor
    position_features: Tensor
    mask: Tensor


class RoadEncoder(nn.Module):
    """A Transformer over the edge embeddings and features of the road tokens."""

    def __init__(self, edge_count: int, width: int, depth: int) -> None:
        super().__init__()
        self.identity = nn.Embedding(edge_count, width // 4)
        nn.init.normal_(self.identity.weight, std=0.05)
        self.embed = nn.Linear(width // 4 + ROAD_FEATURE_COUNT, width)
        self.layers = nn.Sequential(*(TransformerLayer(width) for _ in range(depth)))

    def forward(self, condition: Condition) -> Tensor:
        """Return the road embeddings, shape `(trip, road_token, width)`."""
        features = torch.cat([self.identity(condition.edge_ids), condition.road_features], dim=-1)
        return apply_layer_norm(self.layers(self.embed(features)))


class AttributeEncoder(nn.Module):
    """Fuses the departure slot and the continuous attributes into one token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.slot = nn.Linear(TIME_SLOT_COUNT, width, bias=False)
        self.continuous = build_mlp(ATTRIBUTE_COUNT, width, width)

    def forward(self, condition: Condition) -> Tensor:
        """Return the attribute token, shape `(trip, 1, width)`."""
        one_hot_slot = fn.one_hot(condition.departure_slot, TIME_SLOT_COUNT).to(
            condition.attributes
        )
        fused: Tensor = self.slot(one_hot_slot) + self.continuous(condition.attributes)
        return fused[:, None]


class Denoiser(nn.Module):
    """Predicts the diffusion velocity v from noisy tokens, their noise angle and a condition."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width = architecture.widths[0]
        self.road_encoder = RoadEncoder(architecture.edges, width, architecture.depth)
        self.attribute_encoder = AttributeEncoder(width)
        self.global_branch = nn.Linear(2 * width, width)
        self.local_branch = Attention(width, width)
        self.time = build_mlp(2 * _TIME_FREQUENCY_COUNT, width, width)
        input_count = CHANNEL_COUNT + _POSITION_FEATURE_COUNT + _PATH_FEATURE_COUNT
        self.stem = nn.Linear(
            input_count + _SPREAD_FEATURE_COUNT * architecture.spread_features, width
        )
        self.unet = UNetLevel(architecture.widths, architecture.depth, width)
        self.noise_head = nn.Linear(width, CHANNEL_COUNT)
        self.road_head = nn.Linear(width, width)
        nn.init.zeros_(self.noise_head.weight)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.stem.weight.device

    def encode_condition(self, condition: Condition) -> EncodedCondition:
        """Encode `condition`, which must be on the denoiser's device."""
        road_embeddings = self.road_encoder(condition)
        road_tokens = road_embeddings * self.architecture.road_condition
        attribute_token = self.attribute_encoder(condition) * self.architecture.attribute_condition
        pooled = torch.cat([road_tokens.mean(1, keepdim=True), attribute_token], dim=-1)
        global_embedding = self.global_branch(pooled)
        condition_tokens = torch.cat([road_tokens, attribute_token], dim=1)
        key_values = self.local_branch.project_key_values(condition_tokens)

        step_counts = condition.mask.sum(1, keepdim=True)
        index = torch.arange(condition.mask.shape[1], device=step_counts.device)
        index = index.expand_as(condition.mask)
        relative_position = (index + 0.5) / step_counts
        end_flags = [index == 0, index == step_counts - 1, index == step_counts - 2]
        position_features = torch.stack([2 * relative_position - 1, *end_flags], dim=-1)[:, None]
        mask = condition.mask[:, None, :, None].to(road_embeddings)
        return EncodedCondition(
            condition,
            road_embeddings,
            global_embedding,
            key_values,
            _compute_attention_bias(relative_position),
            position_features * mask,
            mask,
        )

    def forward(
        self, noisy: Tensor, angle: Tensor, encoded: EncodedCondition
    ) -> tuple[Tensor, Tensor]:
        """Predict the velocity.

        Args:
            noisy: Noisy tokens, shape `(trip, noise_sample, position, CHANNEL_COUNT)`.
            angle: The noise angle in radians, shape `(trip, noise_sample)`.
            encoded: The result of `encode_condition`.

        Returns:
            The velocity, shaped like `noisy`, and the input of `road_head`, with `width` channels.
        """
        sample_count = noisy.shape[1]
        phases = angle[..., None] * torch.arange(1, _TIME_FREQUENCY_COUNT + 1, device=angle.device)
        time_embedding = self.time(torch.cat([phases.sin(), phases.cos()], dim=-1))
        clean_estimate = noisy * angle.cos()[..., None, None]
        path_features = self._compute_path_features(clean_estimate, encoded.condition)
        position_features = encoded.position_features.expand(-1, sample_count, -1, -1)
        inputs = [noisy, position_features, path_features]
        if self.architecture.spread_features:
            inputs.append(_compute_spread_features(noisy, encoded.mask))
        features = self.stem(torch.cat(inputs, dim=-1))
        bias = encoded.attention_bias
        if sample_count > 1:
            bias = bias.repeat(1, 1, sample_count, 1)
        attended = self.local_branch(features.flatten(1, 2), encoded.key_values, bias)
        modulation = fn.silu(time_embedding + encoded.global_embedding)[:, :, None]
        features = self.unet(attended.view_as(features), modulation, encoded.mask)
        return self.noise_head(features), features

    def _compute_path_features(self, clean_estimate: Tensor, condition: Condition) -> Tensor:
        """Return the road speeds, and the deviations from the plan, that `clean_estimate` implies.

        They are cumulative sums and products along the trip, which a small network learns slowly.
        """
        route = RouteProgress(clean_estimate, condition.mask[:, None])
        nominal_mps = route.interpolate_at_step_midpoints(condition.nominal_mps[..., None])
        nominal_mps = nominal_mps[..., 0].clamp(0, 60)
        duration = route.step_duration.sum(-1, keepdim=True)
        planned_duration = (condition.mean_step_ratio * condition.mask.sum(1))[:, None, None]
        use_roads = self.architecture.road_condition
        use_attributes = self.architecture.attribute_condition
        speed_error = (4 * (route.total_progress / duration).log()).clamp(-4, 4)
        duration_error = (6 * (duration / planned_duration).log()).clamp(-4, 4)
        features = (
            use_roads * (1.5 * nominal_mps.sqrt() - 3.5),
            use_roads * ((nominal_mps * route.speed).clamp(max=60) / 5 - 1.3),
            speed_error.expand_as(nominal_mps),
            use_attributes * duration_error.expand_as(nominal_mps),
        )
        return torch.stack(features, dim=-1)


def _compute_spread_features(noisy: Tensor, mask: Tensor) -> Tensor:
    """Return each token's magnitude, and the log of its trip's mean square, for each channel.

    They tell a steady trip from an erratic one, which layer normalization otherwise hides.
    """
    squares = noisy.square() * mask
    mean_squares = squares.sum(2, keepdim=True) / mask.sum(2, keepdim=True)
    trip_spread = 1.5 * (mean_squares + 0.1).log()
    return torch.cat([1.5 * (squares + 0.1).sqrt() - 1.3, trip_spread.expand_as(noisy)], dim=-1)


def _compute_attention_bias(relative_position: Tensor) -> Tensor:
    """Return a locality bias towards nearby road tokens: narrow for one head, wide for the other.

    The last key is the attribute token, whose bias is zero.
    """
    token_positions = torch.linspace(0, 1, ROAD_TOKEN_COUNT, device=relative_position.device)
    squared_distance = fn.pad((relative_position[..., None] - token_positions).square(), (0, 1))
    return torch.stack([-100 * squared_distance, -8 * squared_distance], dim=1)
