"""A trial DP-SGD step on simulated trips, which finds an unusable device before any spend."""

import numpy as np
import torch

from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.plans import RouteSpans, TripPlans
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint, TrainingConfig
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder
from ghostfleet_assets.diffusion.training.architecture import LOSS_NAMES, build_denoiser
from ghostfleet_assets.diffusion.training.examples import TripDataset
from ghostfleet_assets.diffusion.training.private import PrivateOptimizer
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.errors import CapacityError
from ghostfleet_resources.ledger.records import MechanismParameters, Spend
from ghostfleet_resources.settings.generator import ModelSettings

_TRIP_COUNT = 4
_EDGE_LENGTH_M = 500.0
_INTERVAL_S = 30.0
_MECHANISMS = MechanismParameters(counts_mu=1, sample_rate=1, noise_multiplier=1, steps=1)


def require_working_device(model_settings: ModelSettings, device: str) -> None:
    """Run one DP-SGD step of the configured architecture on `device`.

    It reads no real data and does not access the ledger.

    Raises:
        CapacityError: If the step fails for any reason, or gives weights that are not finite.
    """
    try:
        _run_trial_step(model_settings, device)
    except Exception as error:  # Drivers and kernels fail with many exception types.
        raise CapacityError(
            f"A trial training step on simulated trips failed on device {device!r}: {error} "
            "Nothing was charged. Install a build of torch that supports the device, or change "
            "compute.device."
        ) from error


def _run_trial_step(settings: ModelSettings, device: str) -> None:
    dataset = _simulate_dataset()
    denoiser = build_denoiser(settings, dataset.conditioner.network.edge_count, device)
    loss_weights = {name: 1.0 for name in LOSS_NAMES if name not in settings.without_losses}
    config = TrainingConfig(
        architecture=denoiser.architecture, loss_weights=loss_weights, clip_norm=1
    )
    # DP-SGD reads only a spend's mechanism parameters, and this spend is never reserved.
    spend = Spend.model_construct(mechanisms=_MECHANISMS)  # type: ignore[call-arg]
    optimizer = PrivateOptimizer(
        Checkpoint(denoiser, config),
        dataset,
        PrivacyUnits.from_trip_count(_TRIP_COUNT),
        spend,
        _TRIP_COUNT,
        settings,
    )
    optimizer.update_weights(0)
    # Reading the result also waits for the device, whose errors are asynchronous.
    if not torch.nn.utils.parameters_to_vector(denoiser.parameters()).isfinite().all():
        raise FloatingPointError("The updated weights are not finite.")


def _simulate_dataset() -> TripDataset:
    """Simulate trips along three sides of a square block."""
    node_xy = _EDGE_LENGTH_M * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    edges = np.arange(4, dtype=np.int32)
    heads = np.roll(edges, -1)
    network = RoadNetwork(
        crs="EPSG:32631",
        node_osmid=edges,
        node_xy=node_xy,
        edge_tail=edges,
        edge_head=heads,
        edge_class=np.zeros(4, dtype=np.int8),
        edge_speed_mps=np.full(4, 10.0),
        point_offsets=2 * np.arange(5),
        point_xy=np.stack([node_xy, node_xy[heads]], axis=1).reshape(-1, 2),
    )
    routes = Routes(3 * np.arange(_TRIP_COUNT + 1), np.tile(edges[:3], _TRIP_COUNT))
    spans_m = np.tile([0.1 * _EDGE_LENGTH_M, 2.9 * _EDGE_LENGTH_M], (_TRIP_COUNT, 1))
    step_counts = 6 + np.arange(_TRIP_COUNT)
    plans = TripPlans(
        RouteSpans(routes, spans_m), np.zeros(_TRIP_COUNT), _INTERVAL_S * step_counts, step_counts
    )
    conditioner = ConditionBuilder(network, network.edge_free_flow_s, _INTERVAL_S)
    return TripDataset.from_motion(
        plans, Motion.simulate(plans, np.random.default_rng()), conditioner
    )
