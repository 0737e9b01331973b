"""Compare a DP-SGD step with Opacus: `python -m benchmarks.training WORKSPACE [--device cuda]`.

WORKSPACE must have materialized `checkpoint`. Every implementation uses the same batch of real
trips, model and losses, and no result is stored. ghostfleet runs with its defaults; Opacus is
timed at its best microbatch size and torch thread count.
"""

import argparse
import copy
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.grad_sample.linear import compute_linear_norm_sample
from opacus.grad_sample.utils import register_norm_sampler
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping

from benchmarks.timing import measure_median_seconds
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.microbatching import MicrobatchAccumulator
from ghostfleet_assets.core.parallel import get_cpu_count, map_in_order
from ghostfleet_assets.diffusion.model.batches import LengthBucketer
from ghostfleet_assets.diffusion.model.checkpoint import CHECKPOINT_FILE, Checkpoint
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.training.examples import TripDataset
from ghostfleet_assets.diffusion.training.private import (
    build_loss_function,
    build_private_loader,
    freeze_road_modules,
)
from ghostfleet_assets.gates.measuring import subsample_indices
from ghostfleet_assets.privacy.clipping import PerExampleClipper, get_trainable_parameters
from ghostfleet_assets.privacy.sgd import GradientPrivatizer
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_assets.sampling.sampler import TripSampler
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.generator import ModelSettings
from ghostfleet_resources.workspace import Workspace

TUNING_GRIDS = {
    "cpu": [
        (size, thread_count) for size in (1500, 3000, 9000) for thread_count in {1, get_cpu_count()}
    ],
    "cuda": [(size, 1) for size in (20_000, 60_000, 200_000)],
}
"""Pairs of tokens per microbatch and torch thread count."""
ROUND_COUNT = 9
OPACUS_OPTIONS = {"noise_multiplier": 1, "max_grad_norm": 1, "expected_batch_size": 1}


def build_ghostfleet_step(model, losses, spend, trip_count):
    full_batch = spend.mechanisms.model_copy(update={"sample_rate": 1})
    privatizer = GradientPrivatizer(
        spend.model_copy(update={"mechanisms": full_batch}),
        PrivacyUnits.from_trip_count(trip_count),
        trip_count,
        trip_count,
    )
    clipper = PerExampleClipper(model, losses, 1)
    return lambda loader, _: privatizer.set_noisy_gradients(clipper, loader)


def build_non_private_step(model, losses, *_):
    """Build the upper bound on speed: unclipped gradients, with ghostfleet's accumulator."""
    parameters = get_trainable_parameters(model)

    def compute_gradient(inputs):
        return torch.cat(
            [
                gradient.flatten()
                for gradient in torch.autograd.grad(losses(inputs).sum(), parameters)
            ]
        )

    accumulator = MicrobatchAccumulator(
        compute_gradient, sum(parameter.numel() for parameter in parameters), model.device
    )
    return lambda loader, trips: accumulator(
        loader.split_microbatches(trips), loader.load_microbatch
    )


def build_opacus_hooks_step(model, losses, *_):
    GradSampleModule(model, loss_reduction="sum")
    optimizer = DPOptimizer(
        torch.optim.SGD(get_trainable_parameters(model)), **OPACUS_OPTIONS, loss_reduction="sum"
    )
    return _build_microbatched_step(
        optimizer, lambda inputs: losses(inputs).sum().backward(), model.device
    )


@register_norm_sampler(torch.nn.Linear)
def _compute_ghost_norms(layer, activations, gradients):
    """Flatten the position axes, since Opacus's norm sampler supports only one."""
    inputs, gradients = (x.reshape(len(x), -1, x.shape[-1]) for x in (activations[0], gradients))
    return compute_linear_norm_sample(layer, [inputs], gradients)


def build_opacus_ghost_step(model, losses, *_):
    wrapped = GradSampleModuleFastGradientClipping(model, loss_reduction="sum")
    optimizer = DPOptimizerFastGradientClipping(
        torch.optim.SGD(get_trainable_parameters(model)), **OPACUS_OPTIONS
    )

    def run_backward_pass(inputs):
        DPTensorFastGradientClipping(wrapped, optimizer, losses(inputs), "sum").backward()

    return _build_microbatched_step(optimizer, run_backward_pass, model.device)


def _build_microbatched_step(optimizer, run_backward_pass, device):
    """Drive `optimizer` like Opacus's BatchMemoryManager, with microbatches prefetched."""

    def run_step(loader, trips):
        microbatches = loader.split_microbatches(trips)
        for microbatch, inputs in zip(
            microbatches, map_in_order(loader.load_microbatch, microbatches), strict=True
        ):
            optimizer.signal_skip_step(microbatch is not microbatches[-1])
            run_backward_pass([tensor.to(device, non_blocking=True) for tensor in inputs])
            optimizer.pre_step()
            optimizer.zero_grad(set_to_none=True)

    return run_step


IMPLEMENTATIONS = {
    "ghostfleet": build_ghostfleet_step,
    "opacus hooks": build_opacus_hooks_step,
    "opacus ghost": build_opacus_ghost_step,
    "non-private": build_non_private_step,
}


def _take_step(step, loader, thread_count, trips, device):
    torch.set_num_threads(thread_count)
    step(loader, trips)
    torch.get_device_module(device).synchronize()


def compare_implementations(checkpoint, dataset, spend):
    warnings.filterwarnings("ignore", "Full backward hook")
    device, trips = checkpoint.denoiser.device.type, np.arange(len(dataset.plans))
    default_loader, timed_steps = build_private_loader(dataset, ModelSettings(), device), {}
    tunings = [
        (replace(default_loader, bucketer=LengthBucketer(size)), thread_count)
        for size, thread_count in TUNING_GRIDS[device]
    ]
    for name, build_step in IMPLEMENTATIONS.items():
        model = copy.deepcopy(checkpoint.denoiser)
        freeze_road_modules(model)
        step = build_step(
            model,
            build_loss_function(model, checkpoint.training_config.loss_weights),
            spend,
            len(trips),
        )
        for tuning in tunings if name.startswith("opacus") else [(default_loader, 1)]:
            timed_steps[partial(_take_step, step, *tuning, trips, device)] = name

    rates = {}
    for name, seconds in zip(
        timed_steps.values(), measure_median_seconds(timed_steps, ROUND_COUNT), strict=True
    ):
        rates[name] = max(rates.get(name, 0), len(trips) / seconds)
    for name, rate in rates.items():
        print(
            f"{name:16} {rate:8,.0f} trips/s; ghostfleet speedup {rates['ghostfleet'] / rate:.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trips", type=int, default=2200, help="the batch size")
    arguments = parser.parse_args()
    workspace = Workspace(arguments.workspace)
    artifact = workspace.checkpoint.get_current()
    sampler = TripSampler.from_checkpoint(
        workspace, artifact, "cpu", workspace.load_settings().model.sampling_steps
    )
    timing, fleet = (
        sampler.prior.travel_time,
        MatchedFleet.load(workspace.matched_trips.get_current()),
    )
    conditioner = ConditionBuilder(sampler.features.network, timing.edge_seconds, timing.interval_s)
    batch = fleet.routed.take(subsample_indices(len(fleet.routed), arguments.trips))
    compare_implementations(
        Checkpoint.load(artifact.directory / CHECKPOINT_FILE, arguments.device),
        TripDataset.from_routed_trips(batch, "UTC", conditioner),
        Ledger(workspace).list_spends()[0],
    )


if __name__ == "__main__":
    main()
