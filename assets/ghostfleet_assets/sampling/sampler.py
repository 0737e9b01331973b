"""The sampler of synthetic trips, which uses only the map and the DP models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import map_chunks
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.diffusion.model.batches import LengthBucketer, get_padded_length
from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE, Checkpoint
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.model.denoiser import Denoiser
from ghostfleet_assets.diffusion.model.scheduler import sample_ddim
from ghostfleet_assets.diffusion.model.threads import limit_intra_op_threads
from ghostfleet_assets.diffusion.model.tokens import CHANNEL_COUNT, decode_motion
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.route_prior import RoutePrior
from ghostfleet_assets.sampling.alignment import align_motion
from ghostfleet_assets.sampling.empty_legs import sample_empty_legs
from ghostfleet_assets.sampling.selection import select_trips
from ghostfleet_assets.sampling.vehicle_assignment import assign_vehicles
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.workspace import Workspace

_OVERSAMPLING_FACTOR = 1.35
_MAX_CHUNK_TRIPS = 80_000
_BUCKETERS = {"cpu": LengthBucketer(6000), "cuda": LengthBucketer(50_000)}


@dataclass(frozen=True)
class TripSampler:
    """Samples plans from the prior, and their motion from the denoiser.

    Attributes:
        features: The features of the road network on which both models were fitted.
        prior: The route prior.
        denoiser: The trained denoiser.
        sampling_steps: The number of DDIM steps.
    """

    features: NetworkFeatures
    prior: RoutePrior
    denoiser: Denoiser
    sampling_steps: int

    @classmethod
    def from_checkpoint(
        cls,
        workspace: Workspace,
        checkpoint: Artifact,
        device: str,
        sampling_steps: int,
        days: range | None = None,
    ) -> Self:
        """Load `checkpoint` onto `device`, with the prior and the network that are its inputs.

        With `days`, it samples only those local days, and by default only their number of trips.
        """
        inputs = checkpoint.record.inputs
        prior = RoutePrior.load(workspace.route_prior[inputs["route_prior"]])
        return cls(
            NetworkFeatures(RoadNetwork.load(workspace.road_network[inputs["road_network"]])),
            prior.select_days(days[0], days[-1]) if days else prior,
            Checkpoint.load(checkpoint.directory / CHECKPOINT_FILE, device).denoiser,
            sampling_steps,
        )

    def sample(
        self, trip_count: int | None, limits: TripSettings, shards: Sequence[RoutedTrips] = ()
    ) -> SyntheticFleet:
        """Sample a synthetic fleet.

        Args:
            trip_count: The approximate number of trips. Defaults to `RoutePrior.ride_count`.
            limits: The limits that every trip must meet.
            shards: Results of `sample_unassigned`, which count towards `trip_count`.

        Raises:
            SettingsError: If no sampled trip is within `limits`.
        """
        missing_count = (trip_count or self.prior.ride_count) - sum(map(len, shards))
        chunks = [*shards, *self.sample_unassigned(missing_count, limits)]
        routed, rng = RoutedTrips.concatenate(chunks), np.random.default_rng()
        rides, chains = assign_vehicles(routed, self.prior, self.features, rng)
        empty_legs = sample_empty_legs(rides, chains, self.prior, self.features, limits, rng)
        return SyntheticFleet(rides, chains, empty_legs)

    def sample_unassigned(self, trip_count: int, limits: TripSettings) -> list[RoutedTrips]:
        """Sample `trip_count` trips that have no vehicle yet, in independent chunks."""
        rng, chunks, missing_count = np.random.default_rng(), [], trip_count
        while missing_count > 0:
            chunk_size = math.ceil(missing_count / math.ceil(missing_count / _MAX_CHUNK_TRIPS))
            chunks.append(self._sample_chunk(chunk_size, limits, rng))
            missing_count -= len(chunks[-1])
        return chunks

    def _sample_chunk(
        self, trip_count: int, limits: TripSettings, rng: np.random.Generator
    ) -> RoutedTrips:
        candidate_count = math.ceil(_OVERSAMPLING_FACTOR * trip_count) + 100
        plans = self.prior.sample_plans(self.features, candidate_count, rng)
        candidates = align_motion(
            self.sample_motion(plans),
            plans,
            self.features.network,
            self.prior.travel_time.period_edge_seconds,
            limits,
        )
        selected = select_trips(candidates, trip_count, self.prior, self.features, limits, rng)
        if not len(selected):
            raise SettingsError(
                f"None of {candidate_count:,} sampled trips is within the [trips] settings. "
                "Restore the values with which the model was trained."
            )
        return selected

    @limit_intra_op_threads()
    def sample_motion(self, plans: TripPlans) -> Motion:
        """Sample the motion of each plan from the denoiser."""
        travel_time, offsets, network = (
            self.prior.travel_time,
            plans.step_offsets,
            self.features.network,
        )
        conditioner = ConditionBuilder(network, travel_time.edge_seconds, travel_time.interval_s)
        tokens = np.empty((offsets[-1], CHANNEL_COUNT), dtype=np.float32)
        batches = _BUCKETERS[self.denoiser.device.type].split_batches(
            np.arange(len(plans)), plans.step_counts
        )

        def denoise_batch(batch_index: int, _: int) -> None:
            batch_plans = plans.take(batches[batch_index])
            condition = conditioner(batch_plans, get_padded_length(batch_plans.step_counts))
            denoised = sample_ddim(self.denoiser, condition, self.sampling_steps)[condition.mask]
            tokens[ragged.take_rows(offsets, batches[batch_index])[1]] = denoised.numpy()

        map_chunks(denoise_batch, len(batches), chunk_size=1, label="denoising")
        return decode_motion(tokens, offsets, travel_time.interval_s)
