"""The device on which the model trains and samples."""

from dataclasses import dataclass

from ghostfleet_resources.errors import CapacityError
from ghostfleet_resources.settings.generator import ComputeSettings


@dataclass(frozen=True)
class Accelerator:
    """Selects the torch device.

    torch is imported on first use, so that steps without a model start quickly.
    """

    compute: ComputeSettings

    def get_device(self) -> str:
        """Return "cuda" or "cpu", according to `compute.device` and the hardware.

        Raises:
            CapacityError: If `compute.device` is "cuda" and there is no CUDA device.
        """
        import torch

        if self.compute.device != "cpu" and torch.cuda.is_available():
            return "cuda"
        if self.compute.device == "cuda":
            raise CapacityError(
                'compute.device is "cuda", but torch finds no CUDA device. Install a CUDA build '
                'of torch on a machine with a GPU, or set compute.device to "auto".'
            )
        return "cpu"

    def describe_device(self) -> str:
        """Return the device for display, with the GPU's model name if there is one."""
        import torch

        if self.get_device() == "cuda":
            return f"cuda ({torch.cuda.get_device_name()})"
        return "cpu"
