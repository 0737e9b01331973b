"""Intervals that contain the real data's count or speed with probability `CONFIDENCE`.

A real count is modeled as negative binomial. Its variance sums the sampling error of the real and
the synthetic fleet, the generator's error in the cell's total, and, for a part of the total such as
a period, the error in how the total is divided.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, nbdtrik, ndtri

from ghostfleet_assets.accuracy.model import CONFIDENCE, ErrorModel
from ghostfleet_assets.core.arrays import Floats, Ints

_TAIL_PROBABILITY = (1 - CONFIDENCE) / 2
_MAX_SHRUNK_COUNT = 30
_RATE_GRID = np.geomspace(1e-3, 2 * _MAX_SHRUNK_COUNT, 60)
_ZONE_SIZE_EXPONENT = 0.04
_EMPTY_BACKGROUND_RATIO = 4
"""The empty legs' `background_volume` over the rides'. Cruising uses more low-volume roads."""
_EMPTY_SPEED_ERROR = 0.65
"""The additional deviation of an empty log speed, which includes the waits at stands."""
_PERIOD_COUNT_ERROR = 0.06
"""The relative error of a period's part of a cell's total, however large the cell is."""
_PERIOD_SPEED_ERROR = 0.08
"""The standard deviation of a period's log speed on a road, given the road's overall speed."""


class Estimates(NamedTuple):
    """Estimates and the bounds of their intervals, as three arrays of one shape."""

    value: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class IntervalEstimator:
    """Converts a release's synthetic counts to estimates of the real ones.

    Attributes:
        expansion_factor: The number of real trips for which one synthetic trip stands.
    """

    model: ErrorModel
    expansion_factor: float

    def estimate_flows(self, counts: Ints, totals: Ints, omitted_zero_count: int = 0) -> Estimates:
        """Estimate the real trips in each cell of an origin-destination matrix.

        Args:
            counts: The synthetic trips in each cell, shape `(cell_count,)`.
            totals: The same over all periods and dates of the release.
            omitted_zero_count: The number of the matrix's empty cells that `counts` leaves out.
        """
        rates, rate_errors = _estimate_rates(counts, omitted_zero_count)
        # Large zones sum the noise of many measured cells, even where they have few trips.
        typical_total = totals.astype(float) @ counts / max(int(counts.sum()), 1)
        error_scales = np.maximum(typical_total / np.maximum(totals, 1), 1) ** _ZONE_SIZE_EXPONENT
        return self._bound_counts(
            self.model.od_error, counts, totals, rates, rate_errors / rates, error_scales
        )

    def estimate_volumes(self, counts: Ints, totals: Ints, *, is_empty: bool = False) -> Estimates:
        """Estimate the real rides, or empty legs, on every road. See `estimate_flows`."""
        rates, rate_errors = _estimate_rates(counts, 0)
        background = (
            self.model.background_volume * self.model.covered_fraction / self.expansion_factor
        )
        background *= _EMPTY_BACKGROUND_RATIO if is_empty else 1
        rates = np.hypot(rates, background * counts.sum() / max(int(totals.sum()), 1))
        errors = self.model.empty_volume_error if is_empty else self.model.volume_error
        return self._bound_counts(
            errors, counts, np.hypot(totals, background), rates, rate_errors / rates
        )

    def estimate_speeds(
        self, speeds: Floats, counts: Ints, totals: Ints, *, is_empty: bool = False
    ) -> Estimates:
        """Estimate each road's real mean speed.

        Args:
            speeds: The synthetic mean speeds, shape `(road_count,)`. NaN gives NaN bounds.
            counts: The number of traversals in each mean.
            totals: The same over all periods and dates of the release.
            is_empty: Whether the traversals are those of empty legs.
        """
        counts, model_totals = np.maximum(counts, 1), self._to_model_counts(np.maximum(totals, 1))
        variances = (
            self.model.travel_time_variation**2 * (1 + 1 / self.expansion_factor) / counts
            + self._interpolate_error(self.model.speed_error, model_totals) ** 2
            + _PERIOD_SPEED_ERROR**2 * (1 - self.expansion_factor * counts / model_totals)
            + _EMPTY_SPEED_ERROR**2 * is_empty
        )
        ratios = np.exp(ndtri(1 - _TAIL_PROBABILITY) * np.sqrt(variances))
        return Estimates(speeds, speeds / ratios, speeds * ratios)

    def _bound_counts(
        self,
        errors: list[float],
        counts: Ints,
        totals: Floats | Ints,
        rates: Floats,
        sampling_errors: Floats,
        error_scales: Floats | float = 1.0,
    ) -> Estimates:
        """Combine the scaled curve `errors` with the relative `sampling_errors` of `rates`."""
        means = self.expansion_factor * rates
        model_totals = self._to_model_counts(
            np.where(totals > counts, np.maximum(totals, rates), rates)
        )
        flow_errors = self._interpolate_error(self.model.od_error, means)
        division_errors = np.hypot(flow_errors, _PERIOD_COUNT_ERROR)
        relative_variances = (
            sampling_errors**2
            + (error_scales * self._interpolate_error(errors, model_totals)) ** 2
            + division_errors**2 * (1 - means / model_totals)
        )
        low, high = _compute_count_bounds(means, relative_variances)
        values = self.expansion_factor * counts
        return Estimates(
            values, np.minimum(low, np.floor(values)), np.maximum(high, np.ceil(values))
        )

    def _to_model_counts(self, counts: Floats | Ints) -> Floats:
        return counts * (self.expansion_factor / self.model.covered_fraction)

    def _interpolate_error(self, errors: list[float], counts: Floats) -> Floats:
        interpolated: Floats = np.exp(
            np.interp(np.log(counts), np.log(self.model.counts), np.log(errors))
        )
        return interpolated


def _estimate_rates(counts: Ints, omitted_zero_count: int) -> tuple[Floats, Floats]:
    """Return the posterior mean and standard deviation of the Poisson rate behind each count.

    In a sparse table, most cells with one trip have a rate far below 1. The prior of the rates is
    therefore fitted to the table's own small counts, by expectation maximization.
    """
    classes = np.minimum(counts, _MAX_SHRUNK_COUNT + 1)
    frequencies = np.bincount(classes, minlength=_MAX_SHRUNK_COUNT + 2).astype(float)
    frequencies[0] += omitted_zero_count
    # One pseudo-observation of each count keeps a table with few cells near its own counts.
    frequencies += 1
    values = np.arange(_MAX_SHRUNK_COUNT + 1)
    factorials = np.cumprod(np.maximum(values, 1.0))
    likelihood = _RATE_GRID ** values[:, None] * np.exp(-_RATE_GRID) / factorials[:, None]
    likelihood = np.vstack([likelihood, (1 - likelihood.sum(axis=0)).clip(0)])
    prior = np.ones(len(_RATE_GRID))
    for _ in range(30):
        posterior = likelihood * prior / (likelihood @ prior)[:, None]
        prior = frequencies @ posterior
    means = posterior @ _RATE_GRID
    variances = posterior @ _RATE_GRID**2 - means**2
    is_small = counts <= _MAX_SHRUNK_COUNT
    return np.where(is_small, means[classes], counts), np.sqrt(
        np.where(is_small, variances[classes], counts)
    )


def _compute_count_bounds(means: Floats, relative_variances: Floats) -> tuple[Floats, Floats]:
    """Return the bounds of Poisson counts whose rates are gamma distributed."""
    # Inverting the distribution is slow, so it is done once for each pair of rounded parameters.
    shapes = np.exp(-np.round(np.log(relative_variances), 2))
    parameters, indices = np.unique(means + 1j * shapes, return_inverse=True)
    means, shapes = parameters.real, parameters.imag
    probabilities = shapes / (shapes + means)

    def invert_cdf(quantiles: Floats | float) -> Floats:
        bounds: Floats = np.ceil(nbdtrik(quantiles, shapes, probabilities))
        return np.where(probabilities**shapes >= quantiles, 0, bounds)

    low = invert_cdf(_TAIL_PROBABILITY)
    # A discrete lower bound excludes less than its tail, so the upper bound excludes the rest.
    excluded = np.where(low > 0, betainc(shapes, np.maximum(low, 1), probabilities), 0)
    return low[indices], invert_cdf(CONFIDENCE + excluded)[indices]
