"""Phase II: DP-SGD on real trips, at the noise levels below `model.split_step`.

The weights depend on real trips only through the privatized gradient. No loss value is read.
"""

from collections.abc import Mapping
from typing import cast

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ghostfleet_assets.diffusion.model.batches import LengthBucketer
from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.model.denoiser import Denoiser
from ghostfleet_assets.diffusion.model.scheduler import timestep_to_angle
from ghostfleet_assets.diffusion.model.threads import limit_intra_op_threads
from ghostfleet_assets.diffusion.training.examples import NoisedBatchLoader, TripDataset
from ghostfleet_assets.diffusion.training.losses import compute_losses, sum_weighted_losses
from ghostfleet_assets.privacy.clipping import (
    PerExampleClipper,
    PerTripLossFunction,
    get_trainable_parameters,
)
from ghostfleet_assets.privacy.sgd import GradientPrivatizer
from ghostfleet_assets.privacy.training_set import TrainingSet
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.settings.generator import Loss, ModelSettings

_BUCKETERS = {"cpu": LengthBucketer(3000), "cuda": LengthBucketer(60_000)}
_MAX_BATCH_SIZES = {"cpu": 2500, "cuda": 50_000}
_NOISE_MULTIPLICITY = 2
_LEARNING_RATE = 7e-3
_FULL_RATE_SNR = 1000
"""The expected batch weight over the noise multiplier at which the full rate is safe."""
_EMA_DECAY = 0.9


def freeze_road_modules(denoiser: Denoiser) -> None:
    """Make every parameter trainable except those of the road encoder and the road head."""
    denoiser.requires_grad_(True)
    denoiser.road_encoder.requires_grad_(False)
    denoiser.road_head.requires_grad_(False)


def build_private_loader(
    dataset: TripDataset, settings: ModelSettings, device: str
) -> NoisedBatchLoader:
    """Build the batch loader of phase II."""
    return NoisedBatchLoader(
        dataset, _BUCKETERS[device], _NOISE_MULTIPLICITY, timestep_to_angle(settings.split_step)
    )


def build_loss_function(denoiser: Denoiser, weights: Mapping[Loss, float]) -> PerTripLossFunction:
    """Build the per-trip loss function whose gradients DP-SGD clips."""
    return lambda batch: sum_weighted_losses(compute_losses(denoiser, batch), weights)


class PrivateOptimizer:
    """Adam on privatized gradients, with an exponential moving average (EMA) of the weights.

    Each step is one subsampled Gaussian mechanism with the parameters of `spend.mechanisms`. The
    optimizer state and the average are post-processing. `initial` is trained in place.
    """

    def __init__(
        self,
        initial: Checkpoint,
        dataset: TripDataset,
        units: PrivacyUnits,
        spend: Spend,
        noisy_trip_count: float,
        settings: ModelSettings,
    ) -> None:
        self._denoiser, self._config = initial.denoiser, initial.training_config
        self._step_count = spend.mechanisms.steps
        freeze_road_modules(self._denoiser)
        update_average = get_ema_multi_avg_fn(_EMA_DECAY)  # type: ignore[no-untyped-call]
        self._average = AveragedModel(self._denoiser, multi_avg_fn=update_average)
        self._adam = torch.optim.Adam(get_trainable_parameters(self._denoiser), fused=True)

        device = self._denoiser.device.type
        self._loader = build_private_loader(dataset, settings, device)
        compute_losses = build_loss_function(self._denoiser, self._config.loss_weights)
        self._clipper = PerExampleClipper(self._denoiser, compute_losses, self._config.clip_norm)
        self._privatizer = GradientPrivatizer(
            spend, units, noisy_trip_count, _MAX_BATCH_SIZES[device]
        )
        # A low signal-to-noise ratio lowers the rate, so a small spend does not undo earlier ones.
        snr = self._privatizer.expected_batch_weight / spend.mechanisms.noise_multiplier
        self._learning_rate = _LEARNING_RATE * min(1, snr / _FULL_RATE_SNR) ** 0.75

    @limit_intra_op_threads()
    def update_weights(self, step_index: int) -> None:
        """Run one DP-SGD step, at the learning rate scheduled for `step_index`."""
        schedule_factor = min((step_index + 1) / 10, 1 - step_index / self._step_count)
        self._adam.param_groups[0]["lr"] = self._learning_rate * schedule_factor
        self._privatizer.set_noisy_gradients(self._clipper, self._loader)
        self._adam.step()
        self._average.update_parameters(self._denoiser)

    @property
    def checkpoint(self) -> Checkpoint:
        """The moving average of the weights."""
        return Checkpoint(cast(Denoiser, self._average.module), self._config)


class PrivateTrainer(PrivateOptimizer):
    """Runs DP-SGD on one spend's real trips.

    The result has the guarantee that the ledger states for `spend`, provided that the caller
    records each step in the ledger before running it, and that `initial`, `noisy_trip_count` and
    `conditioner` are DP outputs or public.
    """

    def __init__(
        self,
        initial: Checkpoint,
        training_set: TrainingSet,
        spend: Spend,
        noisy_trip_count: float,
        conditioner: ConditionBuilder,
        settings: ModelSettings,
    ) -> None:
        dataset = TripDataset.from_routed_trips(
            training_set.routed, training_set.timezone, conditioner
        )
        super().__init__(initial, dataset, training_set.units, spend, noisy_trip_count, settings)

    def step(self, step_index: int) -> None:
        """Run the step that the caller has reserved as `step_index`."""
        self.update_weights(step_index)
