from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.diffusion.training.simulated_motion import simulate_training_motion
from tests.factories.diffusion import CONDITION_BUILDER, make_dataset

STEP_COUNT = 12


def simulate_trips(duration_ratios, step_count=STEP_COUNT):
    """Simulate one route at each multiple of `step_count` sampling intervals."""
    plans = make_dataset().plans.take(np.zeros(len(duration_ratios), dtype=int))
    plans = replace(
        plans,
        duration_s=duration_ratios * step_count * CONDITION_BUILDER.interval_s,
        step_counts=np.full(len(plans), step_count),
    )
    return plans, simulate_training_motion(plans, CONDITION_BUILDER, np.random.default_rng(0))


@pytest.mark.parametrize("step_count", [1, 2, 500])
def test_simulate_training_motion_covers_planned_duration_and_route(step_count):
    plans, motion = simulate_trips(np.geomspace(0.01, 100, 200), step_count)
    assert (motion.step_s > 0).all()
    assert (motion.relative_speed >= 0).all()
    assert ragged.sum_rows(motion.offsets, motion.step_s) == pytest.approx(plans.duration_s)
    progress_s = ragged.sum_rows(motion.offsets, motion.relative_speed * motion.step_s)
    assert progress_s == pytest.approx(plans.duration_s)


def test_simulate_training_motion_gives_long_stops_to_late_trips():
    is_late = np.arange(2000) < 400
    _, motion = simulate_trips(np.where(is_late, 3.0, 1.0))
    is_stopped = motion.relative_speed.reshape(-1, STEP_COUNT) < 0.05
    windows = np.lib.stride_tricks.sliding_window_view(is_stopped, 3, axis=1)
    has_long_stop = windows.all(axis=2).any(axis=1)
    assert has_long_stop[is_late].mean() > 0.6 > 0.15 > has_long_stop[~is_late].mean()


def test_simulate_training_motion_explains_extra_interval_by_one_missed_fix():
    _, motion = simulate_trips(np.full(1000, 1 + 1 / STEP_COUNT))
    steps = np.sort(motion.step_s.reshape(-1, STEP_COUNT)) / CONDITION_BUILDER.interval_s
    assert np.median(steps, axis=0)[[1, -2, -1]] == pytest.approx([1, 1, 2], abs=0.12)
