"""The fit of the costs of edges and turns to their noisy counts."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.ragged import compute_group_means, sum_groups
from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.resolutions import TURNS
from ghostfleet_assets.prior.model.road_counts import (
    build_turn_contributions,
    build_use_contributions,
    compute_mean_row,
    compute_turn_keys,
)
from ghostfleet_assets.prior.model.route_choice import RouteChoiceModel
from ghostfleet_assets.prior.model.sparse_counts import SparseFactors

_PRIOR_WEIGHT = 0.05
"""Pulls each log cost towards its initial value, so that costs do not drift after noise."""
_EDGE_STEP_SIZE = 0.12
_TURN_STEP_SIZE = 0.35


class CostFitter:
    """Raises the cost of edges and turns with too much simulated traffic, and vice versa."""

    def __init__(self, counts: NoisyCounts, features: NetworkFeatures) -> None:
        self._counts, self._features = counts, features
        self._edge_steps = _RpropSteps(_EDGE_STEP_SIZE)
        self._turn_steps = _RpropSteps(_TURN_STEP_SIZE)
        self._log_turn_factors: Floats = np.zeros(1)

    def step(
        self, route_choice: RouteChoiceModel, routes: Routes, step_scale: float
    ) -> RouteChoiceModel:
        """Return the updated model, given the `routes` that it produced."""
        if self._counts.list_measured([names.ROAD_USE]):
            log_factors = np.log(route_choice.edge_cost_s / self._features.network.edge_free_flow_s)
            steps = self._edge_steps.compute_steps(
                self._compute_edge_errors(routes) - _PRIOR_WEIGHT * log_factors
            )
            route_choice = replace(
                route_choice, edge_cost_s=route_choice.edge_cost_s * np.exp(step_scale * steps)
            )
        if table := self._counts.sparse.get(TURNS.name):
            contributions = build_turn_contributions(routes, self._features, table.keys)
            simulated = _scale_to_counts(
                compute_mean_row(contributions) * table.exposures, table.values, table.variances
            )
            errors = _compute_relative_error(simulated, table.values, np.sqrt(table.variances))
            self._log_turn_factors = (
                self._log_turn_factors
                + step_scale
                * self._turn_steps.compute_steps(errors - _PRIOR_WEIGHT * self._log_turn_factors)
            )
            factors = SparseFactors(table.keys, np.exp(self._log_turn_factors))
            route_choice = replace(
                route_choice, turn_factors=factors.get_factors(compute_turn_keys(self._features))
            )
        return route_choice

    def _compute_edge_errors(self, routes: Routes) -> Floats:
        """Return the sum of each edge's error and its corridor's, which is less noisy."""
        noisy, variance = self._counts.flatten_table(names.ROAD_USE)
        mean_row = compute_mean_row(build_use_contributions(routes, self._features.network))
        simulated = _scale_to_counts(mean_row * self._counts.total_trip_count, noisy, variance)
        # Inverse-variance weights, kept positive so that an unmeasured corridor has a mean too.
        corridors, precisions = self._features.edge_corridors, 1 / variance + 1e-30
        corridor_errors = _compute_relative_error(
            compute_group_means(corridors, simulated, precisions),
            compute_group_means(corridors, noisy, precisions),
            sum_groups(corridors, precisions) ** -0.5,
        )
        return (
            _compute_relative_error(simulated, noisy, np.sqrt(variance))
            + corridor_errors[corridors]
        )


class _RpropSteps:
    """Step sizes that shrink whenever an error changes sign, as in Rprop.

    Traffic is very sensitive to cost on parallel arterials, and insensitive on a bridge.
    """

    def __init__(self, initial_size: float) -> None:
        self._sizes: Floats = np.full(1, initial_size)
        self._previous_errors: Floats = np.zeros(1)

    def compute_steps(self, errors: Floats) -> Floats:
        """Return the change in each log cost."""
        self._sizes = self._sizes * np.where(errors * self._previous_errors < 0, 0.6, 1.1)
        self._previous_errors = errors
        return self._sizes * errors


def _scale_to_counts(simulated: Floats, noisy: Floats, variance: Floats) -> Floats:
    """Undo the common factor by which clipping whole vehicles has reduced the noisy counts."""
    weights = simulated / (simulated + np.sqrt(variance))
    scale = np.clip(weights @ noisy / (weights @ simulated + 1e-9), 0.5, 1)
    scaled: Floats = simulated * scale
    return scaled


def _compute_relative_error(simulated: Floats, noisy: Floats, noise_std: Floats) -> Floats:
    """Return errors in [-1, 1], which are small where the traffic is small against the noise."""
    size = np.maximum(simulated, noisy - 1.5 * noise_std)
    errors: Floats = ((simulated - noisy) * size / (size**2 + (2 * noise_std) ** 2)).clip(-1, 1)
    return errors
