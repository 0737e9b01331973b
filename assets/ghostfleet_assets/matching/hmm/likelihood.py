"""Emission and transition costs of the hidden Markov model of Newson and Krumm (2009).

A score is a negative log-likelihood. The emission term grows with a fix's distance from the road,
and the transition term with the route's cost in excess of the straight line between two fixes.
Scores are relative to a path that skips every fix, so they decrease along a good path.
"""

from typing import NamedTuple

import numpy as np

from ghostfleet_assets.core.parallel import inline_kernel
from ghostfleet_assets.matching.hmm.turn_costs import COST_UNITS_PER_M

SKIP_PENALTY = 10.0
"""The score of skipping a fix as an outlier: that of a fix 11 times `noise_m` from the road."""
SPLIT_PENALTY = 30.0
"""The score of ending a segment and starting another."""
BEAM_WIDTH = 5.0
"""A path whose score exceeds the best by more than this is pruned."""

# The detour that adds 1 to the score is linear in the step's duration and distance, up to a cap.
_BASE_DETOUR_M, _DETOUR_M_PER_S, _DETOUR_M_PER_M, _MAX_DETOUR_M = 40.0, 0.4, 0.05, 1000.0
_MIN_EMISSION_WEIGHT = 0.05


class StepParameters(NamedTuple):
    """The parameters for scoring one fix.

    Attributes:
        fix: The index of the fix.
        noise_m: The scale of the GPS error.
        emission_weight: The weight of the fix as evidence, at most 1.
        cost_per_score: The route cost that adds 1 to the score.
        base_score: The best score at the previous fix. Route costs are relative to it.
    """

    fix: int
    noise_m: float
    emission_weight: float
    cost_per_score: float
    base_score: float


@inline_kernel
def build_step_parameters(
    fix: int, noise_m: float, step_m: float, step_s: float, is_endpoint: bool, base_score: float
) -> StepParameters:
    """Return the parameters for a fix that is `step_m` and `step_s` from the previous one."""
    # Nearby fixes have correlated errors, so those of a stationary vehicle get a low weight.
    weight = 1.0 if is_endpoint else min(max(step_m / (2 * noise_m), _MIN_EMISSION_WEIGHT), 1.0)
    detour_m = _BASE_DETOUR_M + _DETOUR_M_PER_S * step_s + _DETOUR_M_PER_M * step_m
    cost_per_score = COST_UNITS_PER_M * min(detour_m, _MAX_DETOUR_M)
    return StepParameters(fix, noise_m, weight, cost_per_score, base_score)


@inline_kernel
def compute_emission_cost(step: StepParameters, distance_m2: float) -> float:
    """Return the score of a fix at squared distance `distance_m2` from its candidate.

    The pseudo-Huber form is Gaussian near the road with exponential tails, like urban GPS error.
    """
    loss: float = np.sqrt(1 + distance_m2 / (step.noise_m * step.noise_m)) - 1
    return step.emission_weight * (loss - SKIP_PENALTY)
