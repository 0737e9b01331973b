"""The travel time model: a route's duration at a given hour, and its number of fixes.

A trip's typical duration is the sum of its edges' travel times, multiplied by delay factors for
its time and location. Candidate durations around that value are reweighted by raking factors,
which determine the dispersion.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.plans import RouteSpans
from ghostfleet_assets.prior.model import raking
from ghostfleet_assets.prior.model.axes import (
    INTERVAL_RATIO_EDGES,
    Axes,
    Axis,
    build_travel_time_axes,
    take_axes,
)
from ghostfleet_assets.prior.model.weighted_sampling import invert_histogram_cdf, sample_categorical

LOG_DURATION_SCALE = 0.22
"""The scale of the log duration around the typical duration, before raking."""
_CANDIDATE_COUNT = 20


class DurationCandidates(NamedTuple):
    """Alternative durations for each trip. Arrays have shape `(trip_count, candidate_count)`."""

    duration_s: Floats
    step_counts: Ints
    weights: Floats
    axes: Axes

    def take(self, rows: Bools) -> DurationCandidates:
        """Return the candidates of the masked trips."""
        return DurationCandidates(
            self.duration_s[rows],
            self.step_counts[rows],
            self.weights[rows],
            take_axes(self.axes, rows),
        )


@dataclass(frozen=True)
class TravelTimeModel:
    """The distribution of a trip's duration and step count, given its route and departure.

    Attributes:
        interval_s: The feed's interval between fixes.
        edge_seconds: Each edge's typical travel time, waiting included.
        delay_factors: By table name, each cell's multiplier of the typical duration.
        interval_ratio_probabilities: The distribution over the bins of `INTERVAL_RATIO`.
        factors: The raking factors of the candidates, by table name.
        period_factors: Each edge's multiplier of `edge_seconds` in each travel period, shape
            `(PERIOD_COUNT, edge_count)`. Absent in version 1.
    """

    interval_s: Annotated[float, StoredKey("interval_s")]
    edge_seconds: Annotated[Floats, StoredKey("edge_seconds")]
    delay_factors: Annotated[dict[str, Floats], StoredKey("delays")]
    interval_ratio_probabilities: Annotated[Floats, StoredKey("cadence_shares")]
    factors: Annotated[dict[str, Floats], StoredKey("factors")]
    period_factors: Annotated[Floats | None, StoredKey("period_factors")] = None

    @cached_property
    def period_edge_seconds(self) -> Floats:
        """Each edge's typical travel time, by travel period if the model has periods."""
        return self.edge_seconds * (1 if self.period_factors is None else self.period_factors)

    def propose_candidates(
        self, network: RoadNetwork, route_spans: RouteSpans, axes: Axes, rng: np.random.Generator
    ) -> DurationCandidates:
        """Draw durations around each trip's typical one, with tails heavy enough for raking."""
        shape = (len(route_spans), _CANDIDATE_COUNT)
        # Stratified logistic draws, with importance weights for Student's t with 5 degrees.
        quantiles = (np.arange(_CANDIDATE_COUNT) + rng.uniform(0.01, 0.99, shape)) / shape[1]
        deviations = np.log(quantiles / (1 - quantiles))
        weights = (1 + deviations**2 / 5) ** -3 / (quantiles * (1 - quantiles))
        route_time_s = route_spans.sum_edge_weights(network, self.period_edge_seconds)
        typical_s = raking.apply_factors(self.delay_factors, axes, route_time_s)[:, None]

        interval_ratios = self._sample_interval_ratios(shape, rng)
        step_s = interval_ratios * self.interval_s
        step_counts = np.rint(typical_s * np.exp(LOG_DURATION_SCALE * deviations) / step_s).clip(2)
        duration_s = step_counts * step_s
        free_flow_s = route_spans.sum_edge_weights(network, network.edge_free_flow_s)[:, None]
        candidate_axes = {
            **{name: Axis(axis.bin_indices[:, None], axis.size) for name, axis in axes.items()},
            **build_travel_time_axes(free_flow_s, duration_s, interval_ratios),
        }
        return DurationCandidates(duration_s, step_counts.astype(np.int64), weights, candidate_axes)

    def compute_probabilities(self, candidates: DurationCandidates) -> Floats:
        """Return each candidate's probability. Each row sums to 1."""
        weights = raking.apply_factors(self.factors, candidates.axes, candidates.weights)
        probabilities: Floats = weights / weights.sum(axis=1, keepdims=True)
        return probabilities

    def sample_durations(
        self, candidates: DurationCandidates, rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        """Draw one candidate for each trip, and return its duration in seconds and step count."""
        columns = sample_categorical(self.compute_probabilities(candidates), rng)
        rows = np.arange(len(columns))
        return candidates.duration_s[rows, columns], candidates.step_counts[rows, columns]

    def _sample_interval_ratios(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        inner_edges = INTERVAL_RATIO_EDGES
        bin_edges = np.concatenate([inner_edges[:1] / 1.3, inner_edges, inner_edges[-1:] * 1.3])
        return invert_histogram_cdf(self.interval_ratio_probabilities, bin_edges, rng.random(shape))
