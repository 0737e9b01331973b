"""Detects raw-trace copies whose fixes were interpolated along a real trip's polyline.

On a straight street any trip can be translated onto any other, so a small residual is not enough.
A fix counts only where the real polyline is d meters from the road's centerline and the synthetic
trip also deviates from a straight line by d. An independently generated fix then lands within r of
the polyline with a probability of at most about r / d. A trip's score is -log10 p.
"""

import numpy as np
from scipy.special import gammaincc

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.parallel import kernel, map_chunks
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.gates.measuring import RoadDistanceIndex
from ghostfleet_assets.gates.membership.subsequence_copies import FIX_TOLERANCE_M

_MIN_RESIDUAL_M = 0.01
_MAX_DEVIATION_M = 10.0
_FIT_DEGREES_OF_FREEDOM = 2
"""A translation can put any two fixes on the polyline."""
_MAX_FIT_ITERATIONS = 8
_MAX_FIT_FIX_COUNT = 32
_FALSE_POSITIVE_RATE = 1e-5


def compute_polyline_threshold(synthetic: Trips) -> float:
    """Return the score that indicates a copy, Bonferroni-corrected for the number of trips."""
    return float(np.log10(max(len(synthetic), 10_000) / _FALSE_POSITIVE_RATE))


def score_polyline_copies(
    real: Trips, synthetic: Trips, source_trips: Ints, network: RoadNetwork
) -> Floats:
    """Score how closely each synthetic trip lies on the polyline of one real trip.

    Args:
        real: The real trips, as raw fixes.
        synthetic: The trips to score.
        source_trips: Shape `(len(synthetic),)`. The index in `real` to compare with, or -1.
        network: The road network.

    Returns:
        -log10 p per synthetic trip. Zero where `source_trips` is -1, or where the median residual
        after the best translation exceeds `FIX_TOLERANCE_M`.
    """
    is_testable = (source_trips >= 0) & (synthetic.sizes > _FIT_DEGREES_OF_FREEDOM + 2)
    tested_trips = np.flatnonzero(is_testable)
    road_index = RoadDistanceIndex(network)

    def score_chunk(start: int, stop: int) -> Floats:
        rows = tested_trips[start:stop]
        return _score_pairs(real.take(source_trips[rows]), synthetic.take(rows), road_index)

    scores = np.zeros(len(synthetic))
    scores[tested_trips] = np.concatenate(
        map_chunks(score_chunk, len(tested_trips), chunk_size=20_000)
    )
    return scores


def _score_pairs(real: Trips, synthetic: Trips, road_index: RoadDistanceIndex) -> Floats:
    """Score synthetic trip i against real trip i."""
    projected_xy, residual_m = _align_trips(real.offsets, real.xy, synthetic.offsets, synthetic.xy)
    inlier_counts = ragged.sum_rows(synthetic.offsets, residual_m <= FIX_TOLERANCE_M)
    is_aligned = 2 * inlier_counts >= synthetic.sizes
    scores = np.zeros(len(synthetic))
    if is_aligned.any():
        offsets, fixes = ragged.take_rows(synthetic.offsets, is_aligned)
        deviation_m = np.minimum(
            _compute_chord_distance_m(synthetic.take(is_aligned)),
            road_index.query_distance_m(projected_xy[fixes]),
        )
        inverse_p = np.minimum(deviation_m, _MAX_DEVIATION_M) / np.maximum(
            residual_m[fixes], _MIN_RESIDUAL_M
        )
        scores[is_aligned] = _combine_p_values(offsets, np.log(np.maximum(inverse_p, 1)))
    return scores


def _compute_chord_distance_m(trips: Trips) -> Floats:
    """Return each fix's distance from the line through its two neighbors.

    A trip's first and last fix take the value of the adjacent fix.
    """
    interior = np.clip(
        np.arange(len(trips.xy)),
        np.repeat(trips.offsets[:-1] + 1, trips.sizes),
        np.repeat(trips.offsets[1:] - 2, trips.sizes),
    )
    step = trips.xy[interior] - trips.xy[interior - 1]
    chord = trips.xy[interior + 1] - trips.xy[interior - 1]
    cross_product = np.abs(step[:, 0] * chord[:, 1] - step[:, 1] * chord[:, 0])
    distance_m: Floats = cross_product / np.maximum(compute_norms(chord), _MIN_RESIDUAL_M)
    return distance_m


def _combine_p_values(offsets: Ints, negative_log_p: Floats) -> Floats:
    """Combine each trip's -ln p values by Fisher's method, and return -log10 p per trip.

    The most significant fixes are omitted, because the fitted translation can explain them.
    """
    descending = negative_log_p[np.lexsort((-negative_log_p, ragged.get_row_ids(offsets)))]
    included = np.where(ragged.get_indices_in_row(offsets) < _FIT_DEGREES_OF_FREEDOM, 0, descending)
    fix_counts = np.maximum(ragged.sum_rows(offsets, included > 0), 1)
    p_values = gammaincc(fix_counts, ragged.sum_rows(offsets, included))
    scores: Floats = -np.log10(np.maximum(p_values, 1e-300))
    return scores


@kernel
def _align_trips(
    polyline_offsets: Ints, polyline_xy: Floats, offsets: Ints, xy: Floats
) -> tuple[Floats, Floats]:
    """Translate trip i onto polyline i. Return each fix's projection onto it, and its residual."""
    projected_xy, residual_m = np.empty_like(xy), np.empty(len(xy))
    for trip in range(len(offsets) - 1):
        polyline = polyline_xy[polyline_offsets[trip] : polyline_offsets[trip + 1]]
        start, stop = offsets[trip], offsets[trip + 1]
        stride = 1 + (stop - start) // _MAX_FIT_FIX_COUNT
        east_m, north_m = _fit_translation(polyline, xy[start:stop:stride])
        for i in range(start, stop):
            x, y = xy[i, 0] + east_m, xy[i, 1] + north_m
            dx, dy = _compute_residual(polyline, x, y)
            projected_xy[i, 0], projected_xy[i, 1] = x + dx, y + dy
            residual_m[i] = np.hypot(dx, dy)
    return projected_xy, residual_m


@kernel
def _fit_translation(polyline: Floats, points: Floats) -> tuple[float, float]:
    """Minimize the residuals by Gauss-Newton, from the translation that aligns the first points."""
    east_m, north_m = polyline[0, 0] - points[0, 0], polyline[0, 1] - points[0, 1]
    for _ in range(_MAX_FIT_ITERATIONS):
        # The normal equations: [[xx, xy], [xy, yy]] @ step = [sum_dx, sum_dy].
        xx = yy = 1e-6
        xy = sum_dx = sum_dy = 0.0
        for point in points:
            dx, dy = _compute_residual(polyline, point[0] + east_m, point[1] + north_m)
            squared = max(dx * dx + dy * dy, 1e-18)
            xx, xy, yy = xx + dx * dx / squared, xy + dx * dy / squared, yy + dy * dy / squared
            sum_dx, sum_dy = sum_dx + dx, sum_dy + dy
        determinant = xx * yy - xy * xy
        step_x = (yy * sum_dx - xy * sum_dy) / determinant
        step_y = (xx * sum_dy - xy * sum_dx) / determinant
        east_m, north_m = east_m + step_x, north_m + step_y
        if abs(step_x) + abs(step_y) < _MIN_RESIDUAL_M / 10:
            break
    return east_m, north_m


@kernel
def _compute_residual(polyline: Floats, x: float, y: float) -> tuple[float, float]:
    """Return the shortest vector from `(x, y)` to `polyline`."""
    min_squared, min_dx, min_dy = np.inf, 0.0, 0.0
    for i in range(len(polyline) - 1):
        segment_x = polyline[i + 1, 0] - polyline[i, 0]
        segment_y = polyline[i + 1, 1] - polyline[i, 1]
        dx, dy = polyline[i, 0] - x, polyline[i, 1] - y
        squared_length = max(segment_x * segment_x + segment_y * segment_y, 1e-12)
        fraction = min(max(-(dx * segment_x + dy * segment_y) / squared_length, 0.0), 1.0)
        dx, dy = dx + fraction * segment_x, dy + fraction * segment_y
        if dx * dx + dy * dy < min_squared:
            min_squared, min_dx, min_dy = dx * dx + dy * dy, dx, dy
    return min_dx, min_dy
