"""The motion of phase I: generic traffic, with the rare events that set trips apart.

DP-SGD's noise lets phase II adjust how often a pattern occurs, but hardly learn a new one. Phase I
therefore shows every pattern that feeds commonly have.
"""

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.motion import Motion, normalize_rows
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.diffusion.model.condition import ConditionBuilder

_LOG_VOLATILITY_STD = 0.3
_LONG_STOP_PROBABILITY = 0.1
"""For a trip of typical duration. It rises with the trip's delay."""
_ARRIVAL_STOP_PROBABILITY = 0.3
_MEAN_ARRIVAL_STOP_S = 40.0
_REGULAR_CLOCK_PROBABILITY = 0.7


def simulate_training_motion(
    plans: TripPlans, conditioner: ConditionBuilder, rng: np.random.Generator
) -> Motion:
    """Simulate motion whose variability, long stops and missed fixes differ from trip to trip."""
    motion, offsets = Motion.simulate(plans, rng), plans.step_offsets
    step_trips = ragged.get_row_ids(offsets)
    is_regular = rng.random(len(plans)) < _REGULAR_CLOCK_PROBABILITY
    regular_step_s = _simulate_regular_steps(plans, conditioner.interval_s, rng)
    time_fractions = normalize_rows(
        offsets, np.where(is_regular[step_trips], regular_step_s, motion.step_s)
    )
    volatility = rng.lognormal(-(_LOG_VOLATILITY_STD**2), _LOG_VOLATILITY_STD, len(plans))
    speed = np.abs(1 + (np.sqrt(motion.relative_speed) - 1) * volatility[step_trips].clip(max=2))
    speed = np.where(motion.relative_speed < 0.01, 0.01, speed) ** 2
    step_ends = ragged.cumsum_rows(offsets, time_fractions)
    for stop_start, stop_end in _simulate_stops(plans, conditioner, rng)[..., step_trips]:
        overlap = np.minimum(step_ends, stop_end) - np.maximum(
            step_ends - time_fractions, stop_start
        )
        speed *= (1 - overlap / time_fractions).clip(1e-4, 1)
    return Motion(
        offsets,
        step_s=time_fractions * plans.duration_s[step_trips],
        relative_speed=normalize_rows(offsets, speed * time_fractions) / time_fractions,
        lateral_offset_m=motion.lateral_offset_m * rng.lognormal(0.3, 0.6, len(plans))[step_trips],
    )


def _simulate_regular_steps(
    plans: TripPlans, interval_s: float, rng: np.random.Generator
) -> Floats:
    """Return steps of nearly `interval_s`, of which a few absorb the remaining duration."""
    offsets, step_trips = plans.step_offsets, ragged.get_row_ids(plans.step_offsets)
    excess = plans.duration_s / interval_s - plans.step_counts
    # A missed fix adds a whole interval, and an extra fix removes part of one.
    irregular_counts = np.where(excess > 0, np.rint(excess), np.ceil(-excess / 0.7))
    irregular_counts = irregular_counts.clip(1, plans.step_counts)[step_trips]
    order = np.lexsort((rng.random(len(step_trips)), step_trips))
    is_irregular = ragged.get_indices_in_row(offsets)[order] < irregular_counts
    log_jitter = rng.laplace(
        0, rng.lognormal(np.log(0.02), 1, len(plans)).clip(max=0.3)[step_trips]
    )
    steps: Floats = (1 + is_irregular * excess[step_trips] / irregular_counts) * np.exp(log_jitter)
    return steps * interval_s


def _simulate_stops(
    plans: TripPlans, conditioner: ConditionBuilder, rng: np.random.Generator
) -> Floats:
    """Draw a long stop and a stop on arrival, either of which may be empty.

    Returns:
        Shape `(stop, 2, trip_count)`: the start and the end, as fractions of the trip's duration.
    """
    count = len(plans)
    typical_s = plans.route_spans.sum_edge_weights(conditioner.network, conditioner.edge_seconds)
    delay_ratios = plans.duration_s / typical_s.clip(1)
    delay_ratios /= np.median(delay_ratios)
    has_long_stop = rng.random(count) < (_LONG_STOP_PROBABILITY * delay_ratios**2.5).clip(max=0.9)
    # A stop accounts for much of the delay of a late trip.
    lengths = (
        has_long_stop * (1 - 0.8 / delay_ratios).clip(0.2, 0.85) * rng.uniform(0.4, 1.1, count)
    )
    starts = rng.uniform(-0.1, 1.3, count).clip(0, 1) * (1 - lengths)
    has_arrival_stop = rng.random(count) < _ARRIVAL_STOP_PROBABILITY
    arrival_stop_s = has_arrival_stop * rng.exponential(_MEAN_ARRIVAL_STOP_S, count)
    arrivals = (1 - arrival_stop_s / plans.duration_s).clip(0.5)
    return np.array([(starts, starts + lengths), (arrivals, np.ones(count))])
