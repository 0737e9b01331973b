"""Gradient accumulation over microbatches, on a CPU or a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ghostfleet_assets.core.parallel import map_in_order

Inputs = Sequence[Tensor]
"""The tensors of one microbatch. The first axis of each is the trip."""


@dataclass(frozen=True)
class MicrobatchAccumulator:
    """Sums a vector-valued function over the microbatches of a batch.

    Attributes:
        compute_vector: Maps a microbatch's tensors to shape `(output_size,)`. Must be thread-safe.
        output_size: The length of that vector.
        device: The device on which `compute_vector` runs.
    """

    compute_vector: Callable[[Inputs], Tensor]
    output_size: int
    device: torch.device

    def __call__[T](self, microbatches: Sequence[T], load_tensors: Callable[[T], Inputs]) -> Tensor:
        """Return the sum over `microbatches`, or zeros if there are none.

        `load_tensors` runs in a thread pool. On a CPU, `compute_vector` runs there too.
        """
        zeros = torch.zeros(self.output_size, device=self.device)
        if zeros.is_cpu:
            vectors = map_in_order(
                lambda microbatch: self.compute_vector(load_tensors(microbatch)), microbatches
            )
            return sum(vectors, zeros)
        device_inputs = (
            [tensor.to(self.device) for tensor in inputs]
            for inputs in map_in_order(load_tensors, microbatches)
        )
        return sum(map(self.compute_vector, device_inputs), zeros)


def set_gradients(parameters: Sequence[Tensor], flat_gradient: Tensor) -> None:
    """Set each parameter's `.grad` to its slice of `flat_gradient`, in order."""
    gradients = torch.split(flat_gradient, [parameter.numel() for parameter in parameters])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.view_as(parameter)
