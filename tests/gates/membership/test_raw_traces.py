"""The two raw-trace tests: subsequence copies and polyline copies."""

from dataclasses import replace

import numpy as np
import pytest

from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.membership import subsequence_copies
from ghostfleet_assets.gates.membership.polyline_copies import (
    compute_polyline_threshold,
    score_polyline_copies,
)
from ghostfleet_assets.gates.membership.subsequence_copies import (
    compute_subsequence_threshold,
    score_subsequence_copies,
)
from tests.factories.fleets import NETWORK, make_fleet, regenerate_fixes, translate_trips
from tests.factories.geometry import CORNER_XY, make_trips

REAL = make_fleet(0).trips
LONG_TRIPS = REAL.take(REAL.sizes >= 8)


def is_subsequence_copy(real, synthetic):
    threshold = compute_subsequence_threshold(real, synthetic)
    return score_subsequence_copies(real, synthetic) >= threshold


def is_polyline_copy(real, synthetic):
    """Compare synthetic trip i with real trip i, the best match that a search could return."""
    scores = score_polyline_copies(real, synthetic, np.arange(len(real)), NETWORK)
    return scores >= compute_polyline_threshold(synthetic)


def make_trip(steps, start=(0, 0)):
    xy = CORNER_XY + np.cumsum([start, *steps], axis=0)
    return make_trips([np.column_stack([60 * np.arange(len(xy)), xy])])


@pytest.mark.parametrize("offset_m", [(0, 0), (60, -80), (5_000, 0)])
def test_subsequence_test_detects_eight_fixes_when_translated_and_retimed(offset_m):
    copies = replace(translate_trips(LONG_TRIPS, offset_m), time_s=LONG_TRIPS.time_s * 2 + 12_345)
    assert is_subsequence_copy(REAL, copies).all()


def test_subsequence_test_detects_copy_when_rounded_to_six_decimals():
    copies = replace(LONG_TRIPS, xy=(LONG_TRIPS.xy / 0.11).round() * 0.11)
    assert is_subsequence_copy(REAL, copies).all()


@pytest.mark.parametrize(("fix_count", "is_detected"), [(5, True), (4, False)])
def test_subsequence_test_needs_five_fixes_when_embedded_in_another_trip(fix_count, is_detected):
    real_steps = [(310, 20), (-45, 280), (170, -130), (20, 390), (-260, 60)]
    other_steps = [(91, 14), (150, -70)]
    synthetic = make_trip([*other_steps, *real_steps[1 - fix_count :], *other_steps], (900, 0))
    assert is_subsequence_copy(make_trip(real_steps), synthetic).tolist() == [is_detected]


def test_subsequence_test_detects_copy_when_mostly_stationary():
    real = make_trip([(0, 0), (0, 0), (-416, 35), (0, 0), (0, 0), (0, 0), (160, -140)])
    assert is_subsequence_copy(real, translate_trips(real, (70, 70))).all()


def test_subsequence_test_detects_only_copies_when_interval_is_one_second():
    real = make_fleet(2, trip_count=30, interval_s=1, noise_m=1.0, speed_sigma=0.05).trips
    independent = make_fleet(3, trip_count=30, interval_s=1, noise_m=1.0, speed_sigma=0.05).trips
    assert is_subsequence_copy(real, translate_trips(real, (30, 30))).all()
    assert not is_subsequence_copy(real, independent).any()


def test_subsequence_does_not_span_two_trips():
    halves = Trips(np.array([0, 4, 8]), np.zeros(2, int), LONG_TRIPS.time_s[:8], LONG_TRIPS.xy[:8])
    assert not score_subsequence_copies(REAL, halves).any()


def test_subsequence_test_passes_match_when_velocity_is_constant():
    real, synthetic = make_trip([(250, 0)] * 12), make_trip([(250.2, 0.1)] * 12, (40, 0))
    assert score_subsequence_copies(real, synthetic).all()
    assert not is_subsequence_copy(real, synthetic).any()


def test_subsequence_test_passes_match_when_curvature_and_speed_are_constant():
    angles = np.arange(40) * 0.15
    arc = 20 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert not is_subsequence_copy(make_trip([(9, 9), *arc]), make_trip([(20, -5), *arc])).any()


def test_subsequence_threshold_grows_with_pair_count():
    trips = replace(REAL, xy=np.broadcast_to(0.0, (10**8, 2)))
    assert compute_subsequence_threshold(trips, trips) == pytest.approx(16)


def test_subsequence_scores_do_not_depend_on_chunk_size(monkeypatch):
    noise_m = np.random.default_rng(0).uniform(-0.1, 0.1, LONG_TRIPS.xy.shape)
    copies = translate_trips(LONG_TRIPS, noise_m)
    expected = score_subsequence_copies(REAL, copies)
    monkeypatch.setattr(subsequence_copies, "_CHUNK_WINDOW_COUNT", 20)
    assert expected.all()
    np.testing.assert_array_equal(score_subsequence_copies(REAL, copies), expected)


def test_polyline_test_detects_interpolated_fixes_when_translated():
    real = REAL.take(REAL.sizes >= 14)
    indices = np.arange(len(real.xy))
    fractional_indices = indices + 0.4
    fractional_indices[real.offsets[1:] - 1] -= 0.8
    xy = np.column_stack([np.interp(fractional_indices, indices, axis) for axis in real.xy.T])
    copies = translate_trips(replace(real, xy=xy), (40, -30))
    assert not is_subsequence_copy(real, copies).any()
    assert is_polyline_copy(real, copies).mean() > 0.6


@pytest.mark.parametrize("straight", [True, False])
@pytest.mark.parametrize("noise_m", [0.0, 0.3, 2.0])
def test_polyline_test_passes_independent_fixes_on_same_route(straight, noise_m):
    real = make_fleet(4, straight=straight, noise_m=noise_m, interval_s=20)
    regenerated = regenerate_fixes(real, np.random.default_rng(5), noise_m=noise_m).trips
    assert not is_polyline_copy(real.trips, translate_trips(regenerated, (9, -11))).any()


def test_window_filter_changes_no_score(monkeypatch):
    noise_xy = np.random.default_rng(0).uniform(-0.3, 0.3, REAL.xy.shape)
    near_copies = translate_trips(REAL, noise_xy)
    scores = score_subsequence_copies(REAL, near_copies)
    monkeypatch.setattr(
        subsequence_copies, "_mask_near_windows", lambda _, starts, *__: np.ones(len(starts), bool)
    )
    assert scores.any()
    assert np.array_equal(scores, score_subsequence_copies(REAL, near_copies))
