from threading import Barrier

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from torch import nn

from ghostfleet_assets.core import parallel
from ghostfleet_assets.diffusion.training.private import build_loss_function
from ghostfleet_assets.privacy import clipping
from ghostfleet_assets.privacy.clipping import PerExampleClipper, get_trainable_parameters
from tests.factories.devices import parametrize_devices
from tests.factories.diffusion import LOSS_WEIGHTS, make_deterministic_loader, make_private_denoiser
from tests.factories.spends import TensorRowSource

TRIP_INDICES = np.arange(12)


def make_clipper(denoiser, clip_norm):
    return PerExampleClipper(denoiser, build_loss_function(denoiser, LOSS_WEIGHTS), clip_norm)


def sum_clipped_gradients(clipper, source, trip_indices=TRIP_INDICES):
    return clipper.sum_clipped_gradients(source, np.asarray(trip_indices)).cpu()


def is_close(actual, expected):
    return (actual - expected).norm() < 1e-4 * expected.norm()


@parametrize_devices
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_clipper_matches_opacus(size, device):
    model, source = make_private_denoiser(size).to(device), make_deterministic_loader(60)
    clip_norm = make_clipper(model, 1).compute_gradient_norms(source, TRIP_INDICES).median().item()
    actual = sum_clipped_gradients(make_clipper(model, clip_norm), source)

    GradSampleModule(model.cpu(), loss_reduction="sum")
    build_loss_function(model, LOSS_WEIGHTS)(
        make_deterministic_loader().load_microbatch(TRIP_INDICES)
    ).sum().backward()
    per_trip = torch.cat(
        [parameter.grad_sample.flatten(1) for parameter in get_trainable_parameters(model)], dim=1
    )
    assert is_close(actual, (clip_norm / per_trip.norm(dim=1)).clamp(max=1) @ per_trip)


@parametrize_devices
def test_clipper_gradient_is_independent_of_other_trips_and_padding(device):
    clipper = make_clipper(make_private_denoiser().to(device), 0.01)
    source = make_deterministic_loader(2500)
    batch_sum = sum_clipped_gradients(clipper, source)
    single_sums = [sum_clipped_gradients(clipper, source, [trip]) for trip in TRIP_INDICES]
    assert is_close(sum(single_sums), batch_sum)
    assert [gradient.norm().item() for gradient in single_sums] == pytest.approx(
        [0.01] * 12, rel=1e-4
    )


@parametrize_devices
def test_clipper_uses_current_weights_and_keeps_no_state(device):
    model, source = make_private_denoiser().to(device), make_deterministic_loader(60)
    clipper = make_clipper(model, 0.01)
    before = sum_clipped_gradients(clipper, source)
    assert not sum_clipped_gradients(clipper, source, TRIP_INDICES[:0]).any()
    with torch.no_grad():
        model.stem.weight.neg_()
    after = sum_clipped_gradients(clipper, source)
    assert is_close(after, sum_clipped_gradients(make_clipper(model, 0.01), source))
    assert not is_close(after, before)


@parametrize_devices
@pytest.mark.parametrize("max_floats", [1, 2**22], ids=["one unit per chunk", "one chunk"])
def test_clipper_averages_trips_and_then_clips_unit(device, max_floats, monkeypatch):
    monkeypatch.setitem(clipping._MAX_UNIT_GRADIENT_FLOATS, device, max_floats)
    clipper = make_clipper(make_private_denoiser().to(device), 0.01)
    source, offsets = make_deterministic_loader(60), np.array([0, 1, 8, 12])
    trip_indices = np.random.default_rng(0).permutation(12)
    gradients = [
        sum_clipped_gradients(clipper, source, unit) / len(unit) ** 0.5
        for unit in np.split(trip_indices, offsets[1:-1])
    ]
    assert max(gradient.norm() for gradient in gradients) > 0.011
    expected = sum(gradient * min(1, 0.01 / gradient.norm()) for gradient in gradients)
    actual = clipper.sum_clipped_unit_gradients(source, trip_indices, offsets).cpu()
    assert is_close(actual, expected)


@parametrize_devices
@pytest.mark.parametrize("seed", range(10))
def test_clipper_sum_changes_by_at_most_clip_norm_when_unit_is_removed(seed, device):
    rng, model = np.random.default_rng(seed), nn.Linear(4, 4, device=device)
    offsets = np.cumsum([0, *rng.integers(1, 40, size=4)])
    # Trips range from independent to identical, and from negligible to not finite.
    rows = rng.normal(size=(offsets[-1], 3, 4)) + rng.choice([0, 100]) * rng.normal(size=4)
    rows *= rng.choice([1e-3, 1, 1e6, 1e30, np.inf, np.nan], size=(len(rows), 1, 1))
    source = TensorRowSource(torch.from_numpy(rows).float(), microbatch_count=3)
    clipper = PerExampleClipper(model, lambda inputs: model(*inputs).square().sum((1, 2)), 2)
    with_unit, without_unit = (
        clipper.sum_clipped_unit_gradients(source, np.arange(bounds[-1]), bounds)
        for bounds in (offsets, offsets[:-1])
    )
    assert (with_unit - without_unit).norm() <= 2 * (1 + 1e-5)


def test_clipper_isolates_concurrent_microbatches(monkeypatch):
    model, rows = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1)), torch.randn(12, 2)
    expected = sum_clipped_gradients(
        PerExampleClipper(model, lambda inputs: model(*inputs)[:, 0], 0.1), TensorRowSource(rows)
    )
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: 2)
    barrier = Barrier(2, timeout=60)

    def compute_losses(inputs):
        hidden = model[0](*inputs)
        barrier.wait()
        return model[1](hidden)[:, 0]

    assert is_close(
        sum_clipped_gradients(
            PerExampleClipper(model, compute_losses, 0.1), TensorRowSource(rows, microbatch_count=2)
        ),
        expected,
    )


@parametrize_devices
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("position_count", [1, 9], ids=["ghost", "materialized"])
def test_clipper_drops_non_finite_gradient(position_count, invalid_value, device):
    model, rows = nn.Linear(4, 4, device=device), torch.randn(2, position_count, 4)
    rows[1, 0] = invalid_value
    clipper = PerExampleClipper(model, lambda inputs: model(*inputs).square().sum((1, 2)), 1)
    assert is_close(
        sum_clipped_gradients(clipper, TensorRowSource(rows), [0, 1]),
        sum_clipped_gradients(clipper, TensorRowSource(rows), [0]),
    )


@parametrize_devices
def test_clipper_bounds_norm_when_ghost_norm_terms_cancel(device):
    torch.manual_seed(0)
    model = nn.Linear(32, 32, device=device)
    rows = 1e4 * torch.randn(12, 1, 32) + torch.randn(12, 2, 32)
    clipper = PerExampleClipper(model, lambda inputs: model(*inputs).diff(dim=1).sum((1, 2)), 1)
    assert all(
        0 < sum_clipped_gradients(clipper, TensorRowSource(rows), [trip]).norm() <= 1
        for trip in TRIP_INDICES
    )


@parametrize_devices
def test_clipper_keeps_no_state_when_interrupted(device):
    class FailingSource(TensorRowSource):
        def load_microbatch(self, microbatch):
            if 11 in microbatch:
                raise MemoryError
            return super().load_microbatch(microbatch)

    model, rows = nn.Linear(2, 1, device=device), torch.randn(12, 2)
    clipper = PerExampleClipper(model, lambda inputs: model(*inputs)[:, 0], 0.1)
    before = sum_clipped_gradients(clipper, TensorRowSource(rows, microbatch_count=2))
    with pytest.raises(MemoryError):
        sum_clipped_gradients(clipper, FailingSource(rows, microbatch_count=2))
    assert is_close(
        sum_clipped_gradients(clipper, TensorRowSource(rows, microbatch_count=2)), before
    )


@pytest.mark.parametrize(
    ("model", "compute_losses"),
    [
        (nn.LayerNorm(2), lambda model: model(torch.ones(3, 2)).sum(1)),
        (nn.Linear(2, 2), lambda model: model(model(torch.ones(3, 2))).sum(1)),
        (nn.Linear(2, 2), lambda model: model(torch.ones(6, 2)).view(3, -1).sum(1)),
    ],
    ids=["not Linear", "run twice", "wrong first axis"],
)
def test_clipper_rejects_unsupported_model(model, compute_losses):
    with pytest.raises(TypeError):
        sum_clipped_gradients(
            PerExampleClipper(model, lambda _: compute_losses(model), 1),
            TensorRowSource(torch.ones(3)),
            range(3),
        )
