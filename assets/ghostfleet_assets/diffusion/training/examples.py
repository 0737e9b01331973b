"""Training trips as tokens, and their conversion to batches of noised tensors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.microbatching import Inputs
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.parallel import map_chunks
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.diffusion.model.batches import LengthBucketer, get_padded_length
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.model.tokens import CHANNEL_COUNT, encode_motion


@dataclass(frozen=True)
class TripDataset:
    """Encoded trips: simulated ones in phase I, and real ones in phase II.

    Attributes:
        plans: Each trip's route and attributes.
        offsets: Shape `(trip_count + 1,)`. Trip i has the tokens `offsets[i]:offsets[i + 1]`.
        tokens: Shape `(step_count, CHANNEL_COUNT)`, one row per step between two fixes.
        conditioner: Builds the denoiser's condition from `plans`.
    """

    plans: TripPlans
    offsets: Ints
    tokens: Floats
    conditioner: ConditionBuilder

    @classmethod
    def from_motion(cls, plans: TripPlans, motion: Motion, conditioner: ConditionBuilder) -> Self:
        """Encode `motion` along the routes of `plans`."""
        return cls(
            plans, motion.offsets, encode_motion(motion, conditioner.interval_s), conditioner
        )

    @classmethod
    def from_routed_trips(
        cls, routed: RoutedTrips, timezone: str, conditioner: ConditionBuilder
    ) -> Self:
        """Encode trips that are matched on the network of `conditioner`."""

        def encode_chunk(start: int, stop: int) -> Floats:
            chunk = routed.take(np.arange(start, stop))
            motion = Motion.from_routed_trips(chunk, conditioner.network, conditioner.edge_seconds)
            return encode_motion(motion, conditioner.interval_s)

        plans = TripPlans.from_routed_trips(routed, timezone)
        tokens = np.concatenate(map_chunks(encode_chunk, len(routed), chunk_size=20_000))
        return cls(plans, plans.step_offsets, tokens, conditioner)


@dataclass(frozen=True)
class NoisedBatchLoader:
    """Loads microbatches of trips together with diffusion noise.

    Attributes:
        dataset: The trips.
        bucketer: Groups trips of similar length into microbatches.
        noise_multiplicity: The number of noise samples per trip, at stratified noise levels.
        max_noise_angle: The highest noise level, as an angle in radians.
    """

    dataset: TripDataset
    bucketer: LengthBucketer
    noise_multiplicity: int
    max_noise_angle: float

    def split_microbatches(self, trips: Ints) -> list[Ints]:
        """Split trip indices into microbatches."""
        return self.bucketer.split_batches(trips, self.dataset.plans.step_counts)

    def load_microbatch(self, trips: Ints) -> Inputs:
        """Return the clean tokens, the noise, its angles and then the condition's tensors.

        The clean tokens have shape `(trip_count, 1, sequence_length, CHANNEL_COUNT)`.
        """
        dataset = self.dataset
        plans = dataset.plans.take(trips)
        sequence_length = get_padded_length(plans.step_counts)
        condition = dataset.conditioner(plans, sequence_length)
        clean = np.zeros((len(trips), sequence_length, CHANNEL_COUNT), dtype=np.float32)
        clean[condition.mask.numpy()] = dataset.tokens[ragged.take_rows(dataset.offsets, trips)[1]]
        # The state of a generator that outlived the batch would reveal the batch's size.
        noise, angle = self.sample_noise(trips, sequence_length, np.random.default_rng())
        return *map(torch.from_numpy, (clean[:, None], noise, angle)), *condition

    def sample_noise(
        self, trips: Ints, sequence_length: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Sample the diffusion noise and its levels.

        Returns:
            The noise, shape `(trip_count, noise_multiplicity, sequence_length, CHANNEL_COUNT)`, and
            the angles in radians, shape `(trip_count, noise_multiplicity)`.
        """
        noise = rng.standard_normal(
            (len(trips), self.noise_multiplicity, sequence_length, CHANNEL_COUNT), np.float32
        )
        strata = np.arange(self.noise_multiplicity) + rng.random((len(trips), 1))
        return noise, (strata * (self.max_noise_angle / self.noise_multiplicity)).astype(np.float32)
