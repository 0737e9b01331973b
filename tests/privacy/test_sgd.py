import numpy as np
import pytest
import torch
from torch import nn

from ghostfleet_assets.diffusion.training.private import build_loss_function, build_private_loader
from ghostfleet_assets.privacy import noise
from ghostfleet_assets.privacy.clipping import PerExampleClipper
from ghostfleet_assets.privacy.sgd import GradientPrivatizer
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.settings.generator import ModelSettings
from tests.factories.devices import parametrize_devices
from tests.factories.diffusion import LOSS_WEIGHTS, make_dataset, make_private_denoiser
from tests.factories.spends import MECHANISMS, TensorRowSource, make_spend


@pytest.fixture
def sample_all_units(monkeypatch):
    monkeypatch.setattr(noise, "sample_poisson_batch", lambda count, rate: np.arange(count))


@parametrize_devices
@pytest.mark.parametrize("unit", ["trip", "vehicle_day"])
def test_privatizer_adds_noise_scaled_by_noisy_count_when_batch_is_empty(device, unit):
    model, empty = nn.Linear(300, 300, device=device), np.zeros(0, dtype=int)
    units = PrivacyUnits.from_trips(unit, empty, empty, max_trips=1, day_count=1)
    privatizer = GradientPrivatizer(make_spend(), units, 5000, max_batch_size=10**6)
    privatizer.set_noisy_gradients(
        PerExampleClipper(model, compute_losses=None, clip_norm=3), TensorRowSource(torch.ones(0))
    )
    expected = 3 * MECHANISMS.noise_multiplier / (5000 * MECHANISMS.sample_rate)
    assert model.weight.grad.std().item() == pytest.approx(expected, rel=0.02)


@parametrize_devices
@pytest.mark.usefixtures("sample_all_units")
def test_privatizer_leaves_torch_rng_state_independent_of_batch(device):
    model, later_samples = make_private_denoiser().to(device), []
    clipper = PerExampleClipper(model, build_loss_function(model, LOSS_WEIGHTS), 1)
    for trip_count in (0, 10):
        torch.manual_seed(0)
        privatizer = GradientPrivatizer(
            make_spend(), PrivacyUnits.from_trip_count(trip_count), 5000, max_batch_size=10**6
        )
        privatizer.set_noisy_gradients(
            clipper, build_private_loader(make_dataset(), ModelSettings(), device)
        )
        later_samples.append(torch.cat([torch.rand(4), torch.rand(4, device=device).cpu()]))
    assert torch.equal(*later_samples)


@pytest.mark.usefixtures("sample_all_units")
def test_privatizer_keeps_gradients_on_model_device():
    """Torch's `meta` device rejects host tensors like a GPU, and needs no hardware."""
    model = make_private_denoiser().to("meta")
    privatizer = GradientPrivatizer(
        make_spend(), PrivacyUnits.from_trip_count(10), 5000, max_batch_size=10**6
    )
    clipper = PerExampleClipper(model, build_loss_function(model, LOSS_WEIGHTS), 1)
    privatizer.set_noisy_gradients(
        clipper, build_private_loader(make_dataset(), ModelSettings(), "cuda")
    )
    assert all(parameter.grad.is_meta for parameter in clipper.parameters)


def test_privatizer_sample_rate_never_exceeds_accounted_rate():
    rates = [
        GradientPrivatizer(make_spend(), PrivacyUnits.from_trip_count(9), n, 100).sample_rate
        for n in (1, 10**4, 10**6)
    ]
    assert rates == [MECHANISMS.sample_rate, MECHANISMS.sample_rate, 1e-4]


@pytest.mark.parametrize("trip_count", [3, 5, 50])
@pytest.mark.usefixtures("sample_all_units")
def test_privatizer_bounds_vehicle_contribution_by_clip_norm(trip_count, monkeypatch):
    monkeypatch.setattr(noise, "sample_standard_normal", np.zeros)
    model, zeros = nn.Linear(1, 1, bias=False), np.zeros(trip_count, dtype=int)
    units = PrivacyUnits.from_trips("vehicle", zeros, zeros, max_trips=5, day_count=1)
    privatizer = GradientPrivatizer(make_spend(unit="vehicle"), units, 500, max_batch_size=10**6)
    clipper = PerExampleClipper(model, lambda inputs: model(*inputs)[:, 0], clip_norm=2)
    privatizer.set_noisy_gradients(clipper, TensorRowSource(torch.full((trip_count, 1), 99.0)))
    contribution = model.weight.grad.item() * privatizer.expected_batch_weight
    assert contribution == pytest.approx(2)


@pytest.mark.usefixtures("sample_all_units")
def test_privatizer_uses_whole_clip_norm_when_trip_gradients_are_orthogonal(monkeypatch):
    monkeypatch.setattr(noise, "sample_standard_normal", np.zeros)
    model, vehicle = nn.Linear(32, 1, bias=False), np.arange(32) % 2
    units = PrivacyUnits.from_trips("vehicle", vehicle, vehicle, max_trips=16, day_count=1)
    privatizer = GradientPrivatizer(make_spend(unit="vehicle"), units, 500, max_batch_size=10**6)
    clipper = PerExampleClipper(model, lambda inputs: model(*inputs)[:, 0], clip_norm=2)
    privatizer.set_noisy_gradients(clipper, TensorRowSource(2 * torch.eye(32)))
    contributions = model.weight.grad.view(16, 2) * privatizer.expected_batch_weight
    assert contributions.norm(dim=0).tolist() == pytest.approx([2, 2])
