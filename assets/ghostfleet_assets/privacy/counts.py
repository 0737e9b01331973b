"""The Gaussian mechanism for histograms, with bounded contributions per privacy unit.

A query of L2 sensitivity s with noise of standard deviation s / mu is mu-GDP (Gaussian
differential privacy), and mu squared adds under composition. With mu1 = 0.25, a histogram that is
allocated a tenth of mu1 squared has noise with a standard deviation of about 13.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.sparse import clip_rows
from ghostfleet_assets.privacy.noise import add_discrete_gaussian
from ghostfleet_assets.privacy.units import PrivacyUnits

# Counts are summed and noised as integer multiples of 1 / FIXED_POINT_SCALE, so sums are exact. At
# this resolution, the discrete Gaussian has the privacy curve of the continuous one.
FIXED_POINT_SCALE = 2**20


@dataclass(frozen=True)
class SensitivityBound:
    """The L2 sensitivity of a histogram query.

    Attributes:
        trip_sensitivity: The maximum change when one trip is added or removed. It exceeds
            `l2_norm_bound` if that also changes the contributions of other trips.
        l2_norm_bound: The L2 norm to which each trip's contribution is clipped.
        once_per_shift: Whether only one trip of each vehicle-day contributes.
        overlap: The expected inner product of the rows of two trips of one unit, from a simulation
            or from DP outputs. By default it is estimated from the number of cells.
    """

    trip_sensitivity: float
    l2_norm_bound: float = 1.0
    once_per_shift: bool = False
    overlap: float | None = None

    def compute_sensitivity(self, units: PrivacyUnits, cell_count: int) -> float:
        """Return the L2 sensitivity to one privacy unit. It depends on public values only."""
        if units.kind == "trip":
            return self.trip_sensitivity
        # A unit's contributions fall neither all in one cell nor all in different cells. Any value
        # is safe, because `add_noise` clips to it; this one leaves most units unclipped.
        count = units.day_count if self.once_per_shift else units.max_trips
        overlap = cell_count**-0.5 if self.overlap is None else self.overlap
        typical_norm = self.l2_norm_bound * math.sqrt(count + count * (count - 1) * overlap)
        # The minimum ensures that a vehicle-level unit protects one trip at least as well.
        return max(typical_norm, self.trip_sensitivity)


def sum_clipped_contributions(
    contributions: csr_array, bound: SensitivityBound, units: PrivacyUnits
) -> Ints:
    """Clip the contributions of each trip and each unit to `bound`, and sum them.

    The result has no noise, so the caller must not store or publish it.

    Args:
        contributions: Shape `(trip_count, cell_count)`.
        bound: The query's sensitivity bound.
        units: The privacy unit of each trip.

    Returns:
        The counts times `FIXED_POINT_SCALE`, shape `(cell_count,)`.
    """
    trip_count, cell_count = contributions.shape
    clipped = clip_rows(contributions, bound.l2_norm_bound)
    if units.kind != "trip":
        unit_by_trip = csr_array(
            (np.ones(trip_count), (units.unit_indices, np.arange(trip_count))),
            (units.count, trip_count),
        )
        clipped = clip_rows(unit_by_trip @ clipped, bound.compute_sensitivity(units, cell_count))
    scaled_counts = np.zeros(cell_count, dtype=np.int64)
    np.add.at(scaled_counts, clipped.indices, (clipped.data * FIXED_POINT_SCALE).astype(np.int64))
    return scaled_counts


def add_noise_to_distance(
    contributions: csr_array,
    expected: Floats,
    bound: SensitivityBound,
    units: PrivacyUnits,
    mu: float,
) -> tuple[float, float]:
    """Return the noisy L2 distance of a histogram from `expected`, and the noise's deviation.

    By the triangle inequality the distance has the histogram's sensitivity, so this is `mu`-GDP
    for one unit under the conditions of `add_noise`. `expected` must be public or a DP output.
    """
    scaled_counts = sum_clipped_contributions(contributions, bound, units)
    distance = np.linalg.norm(scaled_counts - expected * FIXED_POINT_SCALE)
    # The margin covers the distance's rounding error, and its rounding to an integer.
    sigma = (1 + 1e-4) * bound.compute_sensitivity(units, contributions.shape[1]) / mu
    (noisy,) = add_discrete_gaussian(np.array([int(distance)]), sigma * FIXED_POINT_SCALE)
    return float(noisy) / FIXED_POINT_SCALE, sigma


def add_noise(
    contributions: csr_array, bound: SensitivityBound, units: PrivacyUnits, mu: float
) -> tuple[Floats, float]:
    """Return a noisy histogram that is `mu`-GDP for adding or removing one privacy unit.

    The caller must record the spend first and call this once per query. The cells must be public,
    and `bound.trip_sensitivity` must cover any effect of one trip on the rows of other trips.

    Args:
        contributions: Shape `(trip_count, cell_count)`.
        bound: The query's sensitivity bound.
        units: The privacy unit of each trip.
        mu: The GDP parameter allocated to this query.

    Returns:
        The noisy counts, shape `(cell_count,)`, and the standard deviation of their noise.
    """
    sigma = bound.compute_sensitivity(units, contributions.shape[1]) / mu
    noisy_counts = add_discrete_gaussian(
        sum_clipped_contributions(contributions, bound, units), sigma * FIXED_POINT_SCALE
    )
    return noisy_counts / FIXED_POINT_SCALE, sigma
