"""DP-SGD: Poisson sampling of privacy units, gradient clipping, and Gaussian noise on the sum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.microbatching import set_gradients
from ghostfleet_assets.privacy import noise
from ghostfleet_assets.privacy.clipping import MicrobatchSource, PerExampleClipper
from ghostfleet_assets.privacy.units import PrivacyUnits
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend

STEPS_PER_BLOCK = 25


def iter_reserved_steps(ledger: Ledger, spend: Spend) -> Iterator[int]:
    """Yield the indices of the spend's unused DP-SGD steps.

    Each block is recorded as used before its first index is yielded, so a crash forfeits steps and
    cannot repeat them. The caller must take at most one step per index.
    """
    while steps := ledger.reserve_steps(spend, STEPS_PER_BLOCK):
        yield from steps


@dataclass(frozen=True)
class GradientPrivatizer:
    """Computes noisy gradients with the mechanism parameters of one spend.

    Attributes:
        spend: Provides the accounted sample rate and noise multiplier.
        units: The privacy unit of each trip.
        noisy_trip_count: The noisy number of trips. The exact number is private, so it must
            not set the sample rate or the divisor.
        max_batch_size: The upper limit on the expected number of trips in a batch.
    """

    spend: Spend
    units: PrivacyUnits
    noisy_trip_count: float
    max_batch_size: int

    @property
    def sample_rate(self) -> float:
        """The Poisson sample rate. It never exceeds the accounted rate; lower is more private."""
        return min(self.spend.mechanisms.sample_rate, self.max_batch_size / self.noisy_trip_count)

    @property
    def expected_batch_weight(self) -> float:
        """The divisor of the noisy sum, in which a unit of n trips has a weight of sqrt(n).

        It assumes units of `max_trips` trips. Under `trip` it is the expected batch size.
        """
        return self.sample_rate * self.noisy_trip_count / math.sqrt(self.units.max_trips)

    def set_noisy_gradients(self, clipper: PerExampleClipper, source: MicrobatchSource) -> None:
        """Sample a batch, and set `.grad` of `clipper.parameters` to its noisy mean gradient.

        Each call is one Poisson-subsampled Gaussian mechanism in which a unit's L2 sensitivity is
        `clipper.clip_norm`. An empty batch gets noise too. The caller must reserve the step with
        `iter_reserved_steps`, and must use nothing from the batch except `.grad`.
        """
        trip_indices, unit_offsets = self._sample_batch()
        if self.units.kind == "trip":
            clipped_sum = clipper.sum_clipped_gradients(source, trip_indices)
        else:
            clipped_sum = clipper.sum_clipped_unit_gradients(source, trip_indices, unit_offsets)
        sigma = clipper.clip_norm * self.spend.mechanisms.noise_multiplier
        gradient_noise = torch.from_numpy(sigma * noise.sample_standard_normal(len(clipped_sum)))
        noisy_sum = clipped_sum + gradient_noise.to(clipped_sum)
        set_gradients(clipper.parameters, noisy_sum / self.expected_batch_weight)

    def _sample_batch(self) -> tuple[Ints, Ints]:
        """Return the trips of a Poisson sample of units, as `(trip_indices, unit_offsets)`."""
        trip_indices, unit_offsets = self._trips_by_unit
        sampled_units = noise.sample_poisson_batch(self.units.count, self.sample_rate)
        batch_offsets, item_indices = ragged.take_rows(unit_offsets, sampled_units)
        return trip_indices[item_indices], batch_offsets

    @cached_property
    def _trips_by_unit(self) -> tuple[Ints, Ints]:
        """A ragged array with one row per unit, as `(trip_indices, offsets)`."""
        unit_ids = self.units.unit_indices
        return np.argsort(unit_ids, kind="stable"), ragged.sizes_to_offsets(np.bincount(unit_ids))
