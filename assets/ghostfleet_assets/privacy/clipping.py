"""Per-example gradient clipping for DP-SGD, in one backward pass. An example is a trip.

The backward pass gives the output gradients of every Linear layer. With the layer's inputs, they
give each trip's gradient norm (ghost clipping). The clipped sum is one matrix product per layer.
Under a vehicle-level privacy unit, each unit's gradient is then clipped as a whole.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.microbatching import Inputs, MicrobatchAccumulator

PerTripLossFunction = Callable[[Inputs], Tensor]
"""Maps a microbatch to its losses, shape `(trip_count,)`."""

_FLOAT32_UNIT_ROUNDOFF = 2.0**-24
_MAX_UNIT_GRADIENT_FLOATS = {"cpu": 2**22, "cuda": 2**26}
"""Bounds the memory of the units' gradients that are accumulated at one time."""


class MicrobatchSource(Protocol):
    """Loads trips as microbatches."""

    def split_microbatches(self, trip_indices: Ints, /) -> Sequence[Ints]:
        """Partition `trip_indices` into microbatches that fit in memory."""

    def load_microbatch(self, microbatch: Ints, /) -> Inputs:
        """Return tensors whose first axis follows the trip indices in `microbatch`."""


def get_trainable_parameters(model: nn.Module) -> list[Tensor]:
    """Return the parameters of `model` that require gradients."""
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


class PerExampleClipper:
    """Clips each trip's gradient to an L2 norm of at most `clip_norm`.

    The bound holds only if nothing that `compute_losses` computes for one trip depends on another
    trip, and every layer's first axis is the trip, in the microbatch's order. Several noise samples
    of one trip go on a later axis.

    Raises:
        TypeError: A trainable parameter is outside a fully trainable Linear layer; or, during a
            pass, a layer runs twice or its first axis does not match the trip count.
    """

    def __init__(
        self, model: nn.Module, compute_losses: PerTripLossFunction, clip_norm: float
    ) -> None:
        self.parameters, self.clip_norm = get_trainable_parameters(model), clip_norm
        self._recorder = _ActivationRecorder(model, compute_losses)
        self._device = self.parameters[0].device
        self._size = sum(parameter.numel() for parameter in self.parameters)

    def sum_clipped_gradients(self, source: MicrobatchSource, trip_indices: Ints) -> Tensor:
        """Return the sum of the clipped gradients of `trip_indices`, as one flat vector.

        A trip adds a vector of norm at most `clip_norm`, or zero if its gradient is not finite. The
        batch may be empty. The sum is not private until the caller adds noise.
        """
        accumulator = MicrobatchAccumulator(self._sum_microbatch, self._size, self._device)
        with self._recorder.attach_hooks():
            return accumulator(source.split_microbatches(trip_indices), source.load_microbatch)

    def sum_clipped_unit_gradients(
        self, source: MicrobatchSource, trip_indices: Ints, unit_offsets: Ints
    ) -> Tensor:
        """Return the sum of the units' clipped gradients, as one flat vector.

        A unit's gradient is the mean of its n trips' clipped gradients, times sqrt(n), and is then
        clipped as a whole (Charles and others, 2024). The factor gives a mean of independent
        gradients the norm of one, so that `clip_norm` suits units of every size. A unit adds a
        vector of norm at most `clip_norm`, which depends on its own trips only. The sum is not
        private until the caller adds noise.

        Args:
            source: Loads the trips.
            trip_indices: The batch, in which no trip is repeated. It may be empty.
            unit_offsets: Unit i has the trips `trip_indices[unit_offsets[i]:unit_offsets[i + 1]]`,
                and at least one.
        """
        total = torch.zeros(self._size, device=self._device)
        chunk_size = max(
            1, _MAX_UNIT_GRADIENT_FLOATS["cpu" if total.is_cpu else "cuda"] // self._size
        )
        for first_unit in range(0, len(unit_offsets) - 1, chunk_size):
            offsets = unit_offsets[first_unit : first_unit + chunk_size + 1]
            chunk_trips = trip_indices[offsets[0] : offsets[-1]]
            gradients = self._sum_gradients_by_unit(source, chunk_trips, offsets - offsets[0])
            gradients *= torch.from_numpy(np.diff(offsets) ** -0.5).to(gradients)[:, None]
            total += _compute_unit_scales(gradients, self.clip_norm) @ gradients
        return total

    def compute_gradient_norms(self, source: MicrobatchSource, trip_indices: Ints) -> Tensor:
        """Return the unclipped gradient norms, in microbatch order.

        They have no noise, so the caller must pass simulated trips only.
        """

        def compute_microbatch_norms(microbatch: Ints) -> Tensor:
            inputs = [tensor.to(self._device) for tensor in source.load_microbatch(microbatch)]
            return _compute_norms(self._recorder.record_activations(inputs))

        with self._recorder.attach_hooks():
            return torch.cat(
                list(map(compute_microbatch_norms, source.split_microbatches(trip_indices)))
            )

    def _sum_gradients_by_unit(
        self, source: MicrobatchSource, trip_indices: Ints, unit_offsets: Ints
    ) -> Tensor:
        """Return each unit's sum of clipped trip gradients, shape `(unit_count, size)`.

        Microbatches group trips by length, so each holds trips of many units.
        """
        unit_count, order = len(unit_offsets) - 1, np.argsort(trip_indices)
        sorted_trips, sorted_units = trip_indices[order], ragged.get_row_ids(unit_offsets)[order]

        def load_with_units(microbatch: Ints) -> Inputs:
            units = sorted_units[np.searchsorted(sorted_trips, microbatch)]
            return torch.from_numpy(units), *source.load_microbatch(microbatch)

        def sum_microbatch(units_and_inputs: Inputs) -> Tensor:
            units, *inputs = units_and_inputs
            layers, scale = self._record_clipped_activations(inputs)
            sums = [
                gradients.new_zeros(unit_count, gradients.shape[1]).index_add_(0, units, gradients)
                for layer in layers
                for gradients in layer.iter_trip_gradients(scale)
            ]
            return torch.cat(sums, dim=1).flatten()

        accumulator = MicrobatchAccumulator(sum_microbatch, unit_count * self._size, self._device)
        with self._recorder.attach_hooks():
            sums = accumulator(source.split_microbatches(trip_indices), load_with_units)
        return sums.view(unit_count, self._size)

    def _sum_microbatch(self, inputs: Inputs) -> Tensor:
        layers, scale = self._record_clipped_activations(inputs)
        return torch.cat(
            [total.flatten() for layer in layers for total in layer.sum_gradients(scale)]
        )

    def _record_clipped_activations(self, inputs: Inputs) -> tuple[list[_LayerActivations], Tensor]:
        """Return finite activations, and the factor that clips each trip's gradient."""
        layers = self._recorder.record_activations(inputs)
        norms = _compute_norms(layers)
        scale = torch.where(norms.isfinite(), (self.clip_norm / norms).clamp(max=1), 0)
        # A non-finite gradient must add zero. On a GPU, a test would force a synchronization.
        if not norms.is_cpu or not norms.isfinite().all():
            layers = [layer.replace_non_finite() for layer in layers]
        return layers, scale


def _compute_unit_scales(gradients: Tensor, clip_norm: float) -> Tensor:
    """Return the factor that clips each row of `gradients`, which must be finite."""
    # In float32, the rounding error of so long a sum could understate the norm.
    norms: Tensor = torch.linalg.vector_norm(gradients, dim=1, dtype=torch.float64)
    return (clip_norm / norms).clamp(max=1).to(gradients)


class _ActivationRecorder:
    """Records the inputs and output gradients of each trainable layer. Thread-safe."""

    def __init__(self, model: nn.Module, compute_losses: PerTripLossFunction) -> None:
        self._compute_losses, self._thread_state = compute_losses, threading.local()
        self._layers = [
            module
            for module in model.modules()
            if isinstance(module, nn.Linear) and get_trainable_parameters(module)
        ]
        layer_parameters = [parameter for layer in self._layers for parameter in layer.parameters()]
        if list(map(id, layer_parameters)) != list(map(id, get_trainable_parameters(model))):
            raise TypeError(
                "Per-example clipping requires every trainable parameter to belong to an nn.Linear "
                "layer whose parameters are all trainable."
            )

    @contextmanager
    def attach_hooks(self) -> Iterator[None]:
        """Register the forward hooks for the duration of the context."""
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(self._record_forward))
            yield

    def record_activations(self, inputs: Inputs) -> list[_LayerActivations]:
        """Run one forward and one backward pass. The hooks must be attached."""
        calls: dict[nn.Linear, tuple[Tensor, Tensor]] = {}
        self._thread_state.calls, self._thread_state.trip_count = calls, len(inputs[0])
        loss = self._compute_losses(inputs).sum()
        layer_inputs, outputs = zip(*(calls.pop(layer) for layer in self._layers), strict=True)
        gradients = torch.autograd.grad(loss, outputs, materialize_grads=True)
        return [
            _LayerActivations(
                _flatten_positions(features), _flatten_positions(gradient), layer.bias is not None
            )
            for layer, features, gradient in zip(self._layers, layer_inputs, gradients, strict=True)
        ]

    def _record_forward(self, layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> None:
        if layer in self._thread_state.calls or len(output) != self._thread_state.trip_count:
            # The sizes are omitted because the size of a real batch is private.
            raise TypeError(f"{layer} must run once per pass, with the trips on its first axis.")
        self._thread_state.calls[layer] = (inputs[0].detach(), output)


class _LayerActivations(NamedTuple):
    """A Linear layer's inputs and output gradients, each of shape `(trip, position, feature)`."""

    inputs: Tensor
    output_gradients: Tensor
    has_bias: bool

    def compute_squared_norms(self) -> Tensor:
        """Return the squared norm of each trip's gradient for this layer, shape `(trip,)`."""
        inputs, gradients = self.inputs, self.output_gradients
        (_, position_count, fan_in), fan_out = inputs.shape, gradients.shape[2]
        # Ghost norms are quadratic in the positions; for long trips, materializing is cheaper.
        if position_count * (fan_in + fan_out) < fan_in * fan_out:
            products = (inputs @ inputs.mT + self.has_bias) * (gradients @ gradients.mT)
            # The products can cancel, so the worst-case rounding error is added to the norm.
            rounding_error = position_count * (fan_in + fan_out) * _FLOAT32_UNIT_ROUNDOFF
            products.diagonal(0, 1, 2).mul_(1 + rounding_error)
            return products.sum((1, 2))
        squared: Tensor = (gradients.mT @ inputs).flatten(1).norm(dim=1).square()
        return squared + gradients.sum(1).square().sum(1) if self.has_bias else squared

    def replace_non_finite(self) -> _LayerActivations:
        """Replace NaN and infinity with finite values, so that a scale of 0 gives 0."""
        return self._replace(
            inputs=self.inputs.nan_to_num(), output_gradients=self.output_gradients.nan_to_num()
        )

    def sum_gradients(self, scale: Tensor) -> Iterator[Tensor]:
        """Yield the weight gradient and any bias gradient, with trip i scaled by `scale[i]`."""
        scaled = (self.output_gradients * scale[:, None, None]).flatten(0, 1)
        yield scaled.T @ self.inputs.flatten(0, 1)
        if self.has_bias:
            yield scaled.sum(0)

    def iter_trip_gradients(self, scale: Tensor) -> Iterator[Tensor]:
        """Yield the terms of `sum_gradients`, each of shape `(trip, parameter)`."""
        scaled = self.output_gradients * scale[:, None, None]
        yield (scaled.mT @ self.inputs).flatten(1)
        if self.has_bias:
            yield scaled.sum(1)


def _flatten_positions(features: Tensor) -> Tensor:
    """Reshape `(trip, ..., feature)` to `(trip, position, feature)`."""
    return features.reshape(len(features), -1, features.shape[-1])


def _compute_norms(layers: list[_LayerActivations]) -> Tensor:
    """Return each trip's gradient norm over all layers, shape `(trip,)`."""
    return torch.stack([layer.compute_squared_norms() for layer in layers]).sum(0).sqrt()
