"""A denoiser with random weights, and a 12-trip dataset for it."""

from functools import cache

import numpy as np
import torch

from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.diffusion.model.batches import LengthBucketer
from ghostfleet_assets.diffusion.model.condition import Condition, ConditionBuilder
from ghostfleet_assets.diffusion.model.denoiser import Architecture, Denoiser
from ghostfleet_assets.diffusion.training.examples import NoisedBatchLoader, TripDataset
from ghostfleet_assets.diffusion.training.private import freeze_road_modules
from ghostfleet_resources.settings.generator import ModelSettings
from tests.factories import fleets

NETWORK = fleets.NETWORK
CONDITION_BUILDER = ConditionBuilder(NETWORK, 2 * NETWORK.edge_free_flow_s, 40)
LOSS_WEIGHTS = dict.fromkeys(("denoising", "speed", "direction", "road", "transition"), 1.0)


@cache
def make_dataset():
    """Return ten trips of a few steps and two trips of hundreds."""
    routed_trips = [
        fleets.make_fleet(0, trip_count=10),
        fleets.make_fleet(1, trip_count=2, interval_s=3),
    ]
    return TripDataset.from_routed_trips(
        RoutedTrips.concatenate(routed_trips), "UTC", CONDITION_BUILDER
    )


def make_private_denoiser(size="small", **settings):
    torch.manual_seed(0)
    denoiser = Denoiser(
        Architecture.from_settings(size, ModelSettings(**settings), NETWORK.edge_count)
    )
    torch.nn.init.normal_(denoiser.noise_head.weight, std=0.1)
    freeze_road_modules(denoiser)
    return denoiser


class _DeterministicLoader(NoisedBatchLoader):
    """Gives each trip the same diffusion noise in every batch."""

    def sample_noise(self, trip_indices, sequence_length, _):
        noise, angle = super().sample_noise(np.arange(12), 1024, np.random.default_rng(0))
        return noise[trip_indices, :, :sequence_length], angle[trip_indices]


def make_deterministic_loader(tokens_per_batch=10**6):
    return _DeterministicLoader(make_dataset(), LengthBucketer(tokens_per_batch), 2, 1.2)


def make_condition_batch():
    return Condition._make(make_deterministic_loader().load_microbatch(np.arange(12))[3:])
