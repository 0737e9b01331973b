"""A trial DP-SGD step finds a device that cannot train the model."""

import pytest
import torch

from ghostfleet_assets.diffusion.training.device_check import require_working_device
from ghostfleet_resources.errors import CapacityError
from ghostfleet_resources.settings.generator import ModelSettings


@pytest.mark.parametrize(
    "settings",
    [ModelSettings(), ModelSettings(size="large", road_condition=False, without_losses=("road",))],
)
def test_device_check_runs_one_optimizer_step(monkeypatch, settings):
    gradient_norms = []

    def record_step(optimizer):
        parameters = optimizer.param_groups[0]["params"]
        gradient_norms.append(min(parameter.grad.norm() for parameter in parameters))

    monkeypatch.setattr(torch.optim.Adam, "step", record_step)
    require_working_device(settings, "cpu")
    assert len(gradient_norms) == 1
    assert gradient_norms[0] > 0


def test_device_check_names_setting_when_kernel_fails(monkeypatch):
    def raise_kernel_error(*_):
        raise RuntimeError("no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.nn.Linear, "forward", raise_kernel_error)
    with pytest.raises(CapacityError, match=r"no kernel image.*compute\.device"):
        require_working_device(ModelSettings(), "cpu")


def test_device_check_fails_when_weights_are_not_finite(monkeypatch):
    def corrupt_weights(optimizer):
        optimizer.param_groups[0]["params"][0].data.fill_(torch.nan)

    monkeypatch.setattr(torch.optim.Adam, "step", corrupt_weights)
    with pytest.raises(CapacityError, match=r"compute\.device"):
        require_working_device(ModelSettings(), "cpu")
