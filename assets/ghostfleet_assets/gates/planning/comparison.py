"""A measure's result, and the distances that several measures share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints

MIN_CELL_COUNT = 20
"""The held-out observations that a cell needs: on average for counts, and at least for speeds."""


@dataclass(frozen=True)
class Measure:
    """One planner's measure.

    Attributes:
        name: Its key in JSON.
        description: What is compared, and how.
        ideal: Its value for identical data: 0 for an error, and otherwise 1.
        resolution: The cells that it used or, with too little data, what it needs.
        synthetic: Its value for the synthetic trips. None with too little data.
        floor: Its value for real trips instead of the synthetic ones.
    """

    name: str
    description: str
    ideal: int
    resolution: str
    synthetic: float | None = None
    floor: float | None = None


@dataclass(frozen=True)
class Sides[T]:
    """The same summary of held-out trips, of synthetic trips and of as many training trips."""

    held_out: T
    synthetic: T
    training: T

    def map[U](self, function: Callable[[T], U]) -> Sides[U]:
        """Apply `function` to each side."""
        return Sides(function(self.held_out), function(self.synthetic), function(self.training))

    def compare(self, compute_value: Callable[[T, T], float]) -> tuple[float | None, float | None]:
        """Return `compute_value(held_out, side)` for the synthetic and the training side.

        A value that is not finite becomes None.
        """
        values = (compute_value(self.held_out, side) for side in (self.synthetic, self.training))
        synthetic, floor = (float(value) if np.isfinite(value) else None for value in values)
        return synthetic, floor


def compute_total_variation(expected: Floats | Ints, actual: Floats | Ints) -> float:
    """Return the total variation distance of two histograms, from 0 to 1; NaN if one is empty."""
    if not (expected.any() and actual.any()):
        return np.nan
    return float(np.abs(expected / expected.sum() - actual / actual.sum()).sum() / 2)
