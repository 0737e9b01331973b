import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.diffusion.model import tokens
from ghostfleet_assets.diffusion.model.checkpoint import Checkpoint, TrainingConfig
from ghostfleet_assets.diffusion.model.scheduler import (
    add_noise,
    get_velocity,
    predict_clean_sample,
    sample_ddim,
)
from ghostfleet_assets.diffusion.training.private import build_loss_function
from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.errors import FormatVersionError, InputError, StorageError
from ghostfleet_resources.settings.generator import ComputeSettings
from tests.factories import fleets
from tests.factories.diffusion import (
    CONDITION_BUILDER,
    LOSS_WEIGHTS,
    NETWORK,
    make_condition_batch,
    make_deterministic_loader,
    make_private_denoiser,
)


def sample_seeded(denoiser, condition):
    torch.manual_seed(1)
    return sample_ddim(denoiser, condition, step_count=3)


@pytest.mark.parametrize("interval_s", [2, 40])
def test_tokens_round_trip_motion(interval_s):
    routed = fleets.make_fleet(3, trip_count=50, noise_m=0.0, interval_s=interval_s)
    plans, motion = (
        TripPlans.from_routed_trips(routed, "UTC"),
        Motion.from_routed_trips(routed, NETWORK, CONDITION_BUILDER.edge_seconds),
    )
    decoded = tokens.decode_motion(
        tokens.encode_motion(motion, interval_s), motion.offsets, interval_s
    )
    reconstructed = decoded.to_routed_trips(plans, NETWORK, CONDITION_BUILDER.edge_seconds).trips
    np.testing.assert_allclose(reconstructed.time_s, routed.trips.time_s, atol=0.01, rtol=0)
    assert np.median(np.abs(reconstructed.xy - routed.trips.xy).max(axis=1)) < 0.01


@pytest.mark.parametrize("size", ["small", "large"])
def test_checkpoint_round_trip_preserves_samples(size, tmp_path):
    denoiser, condition = make_private_denoiser(size), make_condition_batch()
    config = TrainingConfig(
        architecture=denoiser.architecture, loss_weights=LOSS_WEIGHTS, clip_norm=1
    )
    Checkpoint(denoiser, config).save(tmp_path / "weights")
    loaded = Checkpoint.load(tmp_path / "weights", "cpu")
    assert loaded.training_config == config
    assert torch.equal(
        sample_seeded(loaded.denoiser, condition), sample_seeded(denoiser, condition)
    )


@pytest.mark.parametrize(
    ("modify", "expected_error"),
    [
        (lambda data: data[:-9], StorageError),
        (lambda data: data.replace(b'"recipe"', b'"absent"'), StorageError),
        (lambda data: data.replace(b'version\\":2', b'version\\":3'), FormatVersionError),
    ],
    ids=["truncated", "no configuration", "newer format"],
)
def test_checkpoint_load_names_file_when_unreadable(modify, expected_error, tmp_path):
    denoiser, path = make_private_denoiser(), tmp_path / "weights"
    config = TrainingConfig(
        architecture=denoiser.architecture, loss_weights=LOSS_WEIGHTS, clip_norm=1
    )
    Checkpoint(denoiser, config).save(path)
    path.write_bytes(modify(path.read_bytes()))
    with pytest.raises(expected_error, match="weights") as raised:
        Checkpoint.load(path, "cpu")
    assert raised.type is expected_error


def test_predict_clean_sample_inverts_add_noise():
    torch.manual_seed(0)
    (clean, noise), angle = torch.randn(2, 4, 2, 8, 3), torch.rand(4, 2) * torch.pi / 2
    noisy, velocity = add_noise(clean, noise, angle), get_velocity(clean, noise, angle)
    torch.testing.assert_close(predict_clean_sample(noisy, velocity, angle), clean)


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize(
    ("setting", "field"),
    [("road_condition", "road_features"), ("attribute_condition", "attributes")],
)
def test_denoiser_uses_condition_only_when_enabled(setting, field, is_enabled):
    denoiser, condition = make_private_denoiser(**{setting: is_enabled}), make_condition_batch()
    permuted = condition._replace(**{field: getattr(condition, field).flip(0)})
    assert (
        torch.equal(sample_seeded(denoiser, condition), sample_seeded(denoiser, permuted))
        != is_enabled
    )


@pytest.mark.parametrize("loss", LOSS_WEIGHTS)
def test_loss_trains_unet_but_not_frozen_modules(loss):
    denoiser = make_private_denoiser()
    build_loss_function(denoiser, {loss: 1.0})(
        make_deterministic_loader().load_microbatch(np.arange(12))
    ).sum().backward()
    assert 0 < denoiser.stem.weight.grad.norm() < np.inf
    frozen = (*denoiser.road_encoder.parameters(), *denoiser.road_head.parameters())
    assert all(parameter.grad is None for parameter in frozen)


def test_sample_ddim_reproduces_gaussian_in_eight_steps():
    mean, std = 1.0, 0.5

    class OptimalGaussianDenoiser:
        device = "cpu"

        def encode_condition(self, condition):
            return None

        def __call__(self, noisy, angle, encoded):
            cos, sin = angle.cos()[..., None, None], angle.sin()[..., None, None]
            slope = cos * sin * (1 - std**2) / (cos**2 * std**2 + sin**2)
            return slope * (noisy - cos * mean) - sin * mean, None

    torch.manual_seed(0)
    samples = sample_ddim(OptimalGaussianDenoiser(), make_condition_batch(), step_count=8)
    assert (samples.mean(), samples.std()) == pytest.approx((mean, std), abs=0.03)


def test_accelerator_rejects_cuda_when_unavailable(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Accelerator(ComputeSettings()).get_device() == "cpu"
    with pytest.raises(InputError, match=r"(?i)cuda"):
        Accelerator(ComputeSettings(device="cuda")).get_device()


def test_accelerator_selects_cuda_when_available(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert Accelerator(ComputeSettings()).get_device() == "cuda"
    assert Accelerator(ComputeSettings(device="cpu")).get_device() == "cpu"


def test_checkpoint_load_accepts_version_1_without_spread_features(tmp_path):
    architecture = make_private_denoiser().architecture.model_dump(exclude={"spread_features"})
    config = {"format_version": 1, "architecture": architecture, "loss_weights": {}, "clip_norm": 1}
    weights = make_private_denoiser().state_dict()
    weights["stem.weight"] = weights["stem.weight"][:, :11].contiguous()
    save_file(weights, tmp_path / "weights", {"recipe": json.dumps(config)})
    denoiser = Checkpoint.load(tmp_path / "weights", "cpu").denoiser
    assert sample_ddim(denoiser, make_condition_batch(), 1).isfinite().all()
