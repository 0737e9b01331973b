"""Detects raw-trace copies in which consecutive fixes repeat real ones, up to a translation.

A step is the vector between consecutive fixes, and a window is four consecutive steps. Steady
motion along a straight road matches some real window by chance, so a match is weighted by how
unpredictable its steps are. A step that differs from its prediction by x meters, along or across
the direction of travel, is matched to within t with a probability of at most about t / x. In a
city, at one fix per minute, five moving fixes give p of about 1e-16. Scores are -log10 p.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.parallel import kernel, map_chunks
from ghostfleet_assets.core.trips import Trips, compute_norms

FIX_TOLERANCE_M = 0.3
_WINDOW_STEP_COUNT = 4
_STEP_TOLERANCE_M = 2 * FIX_TOLERANCE_M
_WINDOW_TOLERANCE_M = 2 * _STEP_TOLERANCE_M
_CHUNK_WINDOW_COUNT = 250_000
_FILTER_CELL_M = 16.0
_FILTER_BITS_PER_WINDOW = 64
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_MIN_PAIR_COUNT = 1e12
_MAX_HEADING_SCORE = 1.5
"""The score of the direction after a standstill: which street, and the lateral position in it."""
# Few matches span two whole trips at the same location, so such a match gains 1 per fix.
_MAX_WHOLE_TRIP_BONUS = 8
_SAME_LOCATION_M = 150


def compute_subsequence_threshold(real: Trips, synthetic: Trips) -> float:
    """Return the score that indicates a copy: log10 of the number of window pairs compared."""
    return float(np.log10(max(len(real.xy) * len(synthetic.xy), _MIN_PAIR_COUNT)))


def score_subsequence_copies(real: Trips, synthetic: Trips) -> Floats:
    """Return each synthetic trip's -log10 p for its most significant match, or 0 without one."""
    real_steps, synthetic_steps = _Steps.from_trips(real), _Steps.from_trips(synthetic)
    synthetic_seeds, real_seeds = _find_matching_windows(real_steps, synthetic_steps)
    start, stop = _extend_matches(
        synthetic_steps.vectors, real_steps.vectors, synthetic_seeds, real_seeds
    )
    lag = real_seeds - synthetic_seeds
    is_whole_trip = (
        synthetic_steps.spans_whole_trip(start, stop)
        & real_steps.spans_whole_trip(start + lag, stop + lag)
        & (compute_norms(synthetic.xy[start - 1] - real.xy[start - 1 + lag]) <= _SAME_LOCATION_M)
    )
    match_scores = (
        synthetic_steps.cumulative_scores[stop] - synthetic_steps.cumulative_scores[start]
    )
    match_scores += is_whole_trip * np.minimum(stop - start + 1, _MAX_WHOLE_TRIP_BONUS)
    trip = np.searchsorted(synthetic.offsets, start) - 1
    scores = np.zeros(len(synthetic))
    np.maximum.at(scores, trip, np.where(stop - start >= _WINDOW_STEP_COUNT, match_scores, 0))
    return scores


class _Steps(NamedTuple):
    """The steps of all trips, concatenated.

    Attributes:
        vectors: Shape `(fix_count + 1, 2)`. Each fix minus the previous one. NaN, which matches
            nothing, delimits the trips.
        cumulative_scores: Shape `(fix_count + 2,)`. Element i sums the scores of steps before i.
    """

    vectors: Floats
    cumulative_scores: Floats

    @classmethod
    def from_trips(cls, trips: Trips) -> Self:
        vectors = np.empty((len(trips.xy) + 1, 2), np.float32)
        vectors[1:-1] = np.diff(trips.xy, axis=0)
        vectors[trips.offsets] = np.nan
        return cls(vectors, _compute_cumulative_scores(vectors))

    def spans_whole_trip(self, start: Ints, stop: Ints) -> Bools:
        is_whole: Bools = np.isnan(self.vectors[start - 1, 0]) & np.isnan(self.vectors[stop, 0])
        return is_whole

    def find_informative_windows(self) -> Ints:
        """Return the start of each window that lies within one trip and scores at least 1."""
        totals = self.cumulative_scores
        is_informative = totals[_WINDOW_STEP_COUNT:] - totals[:-_WINDOW_STEP_COUNT] >= 1
        for step in range(_WINDOW_STEP_COUNT):
            is_informative &= ~np.isnan(self.vectors[step : step + len(is_informative), 0])
        return np.flatnonzero(is_informative)

    def sort_by_first_dx(self, starts: Ints) -> Ints:
        return starts.take(np.argsort(self.vectors[starts, 0]))

    def get_windows(self, starts: Ints) -> Floats:
        """Return flattened windows, shape `(len(starts), 2 * _WINDOW_STEP_COUNT)`."""
        return sliding_window_view(self.vectors.ravel(), 2 * _WINDOW_STEP_COUNT)[2 * starts]


def _find_matching_windows(real: _Steps, synthetic: _Steps) -> tuple[Ints, Ints]:
    """Return the sorted starts of synthetic windows that match, and of their nearest real ones."""
    real_starts, starts = real.find_informative_windows(), synthetic.find_informative_windows()
    # Most windows have no counterpart. Two filters without false negatives drop them cheaply.
    starts = starts[_mask_near_windows(synthetic.vectors, starts, real.vectors, real_starts)]
    real_starts = real_starts[
        _mask_near_windows(real.vectors, real_starts, synthetic.vectors, starts)
    ]
    if not len(real_starts) or not len(starts):
        return starts[:0], real_starts[:0]
    # Sorted by one coordinate, each chunk needs a k-d tree of only the real windows in its range.
    starts, real_starts = synthetic.sort_by_first_dx(starts), real.sort_by_first_dx(real_starts)
    synthetic_dx, real_dx = synthetic.vectors[starts, 0], real.vectors[real_starts, 0]
    splits = np.searchsorted(synthetic_dx, real_dx[_CHUNK_WINDOW_COUNT::_CHUNK_WINDOW_COUNT])
    chunks = [chunk for chunk in np.split(starts, splits) if len(chunk)]

    def match_chunk(chunk_index: int, _stop: int) -> tuple[Ints, Ints]:
        windows = synthetic.get_windows(chunks[chunk_index])
        dx_range = windows[[0, -1], 0] + np.array([-2, 2], np.float32) * _WINDOW_TOLERANCE_M
        candidates = real_starts[slice(*np.searchsorted(real_dx, dx_range))]
        tree = KDTree(real.get_windows(candidates), balanced_tree=False, compact_nodes=False)
        nearest = tree.query(windows, distance_upper_bound=_WINDOW_TOLERANCE_M)[1]
        is_matched = nearest < len(candidates)
        return chunks[chunk_index][is_matched], candidates[nearest[is_matched]]

    matches = map_chunks(match_chunk, len(chunks), chunk_size=1, label="Raw traces")
    synthetic_seeds, real_seeds = map(np.concatenate, zip(*matches, strict=True))
    order = np.argsort(synthetic_seeds)
    return synthetic_seeds[order], real_seeds[order]


@kernel
def _mask_near_windows(
    steps: Floats, starts: Ints, other_steps: Floats, other_starts: Ints
) -> Bools:
    """Mask every window that is within the tolerance of one of the others, and a few more.

    The other windows' grid cells are hashed into a bit set, as in a Bloom filter. A window probes
    each cell that the tolerance around it reaches.
    """
    values, other_values, size = steps.ravel(), other_steps.ravel(), 2 * _WINDOW_STEP_COUNT
    bit_count = _FILTER_BITS_PER_WINDOW * (len(other_starts) + 1)
    bits, cell = np.zeros(bit_count // 8, np.uint8), np.empty(size, np.int64)
    for start in other_starts:
        for axis in range(size):
            cell[axis] = _locate_cell(other_values[2 * start + axis])
        bit = _hash_cell(cell) % bit_count
        bits[bit >> 3] |= 1 << (bit & 7)
    is_near, split_axes = np.zeros(len(starts), np.bool_), np.empty(size, np.int64)
    low_cell, margin_m = np.empty(size, np.int64), 1.01 * _WINDOW_TOLERANCE_M
    for index, start in enumerate(starts):
        split_count = 0
        for axis in range(size):
            cell[axis] = low_cell[axis] = _locate_cell(values[2 * start + axis] - margin_m)
            if _locate_cell(values[2 * start + axis] + margin_m) != low_cell[axis]:
                split_axes[split_count] = axis
                split_count += 1
        for corner in range(1 << split_count):
            for split in range(split_count):
                cell[split_axes[split]] = low_cell[split_axes[split]] + (corner >> split & 1)
            bit = _hash_cell(cell) % bit_count
            if bits[bit >> 3] >> (bit & 7) & 1:
                is_near[index] = True
                break
    return is_near


@kernel
def _locate_cell(value_m: float) -> int:
    return int(np.floor(value_m / _FILTER_CELL_M + 0.5))


@kernel
def _hash_cell(cell: Ints) -> int:
    """Return a nonnegative hash. The multiplications overflow on purpose."""
    state = 0
    for coordinate in cell:
        state = (state + coordinate + 1) * _HASH_MULTIPLIER
        state ^= state >> 29
    return int(state & (2**62 - 1))


@kernel
def _extend_matches(
    synthetic_steps: Floats, real_steps: Floats, synthetic_seeds: Ints, real_seeds: Ints
) -> tuple[Ints, Ints]:
    """Extend each seed in both directions, and return the range of synthetic steps that match."""
    starts, stops = np.empty_like(synthetic_seeds), np.empty_like(synthetic_seeds)
    start = stop = lag = 0
    for index, seed in enumerate(synthetic_seeds):
        if seed >= stop or real_seeds[index] - seed != lag:
            start, stop, lag = seed, seed, real_seeds[index] - seed
            while _are_steps_close(synthetic_steps[start - 1], real_steps[start - 1 + lag]):
                start -= 1
            while _are_steps_close(synthetic_steps[stop], real_steps[stop + lag]):
                stop += 1
        starts[index], stops[index] = start, stop
    return starts, stops


@kernel
def _are_steps_close(step: Floats, other: Floats) -> bool:
    return bool(np.hypot(step[0] - other[0], step[1] - other[1]) <= _STEP_TOLERANCE_M)


@kernel
def _compute_cumulative_scores(steps: Floats) -> Floats:
    """Score each step by its best predictor: constant velocity, constant acceleration or a stop."""
    totals, lengths = np.zeros(len(steps) + 1), np.hypot(steps[:, 0], steps[:, 1])
    previous_along = previous_across = 0.0
    for i in range(1, len(steps)):
        score, previous, previous_length = _score_error(lengths[i]), steps[i - 1], lengths[i - 1]
        if previous_length > 0:
            dot_product = steps[i, 0] * previous[0] + steps[i, 1] * previous[1]
            cross_product = steps[i, 1] * previous[0] - steps[i, 0] * previous[1]
            along = dot_product / previous_length - previous_length
            across = cross_product / previous_length
            score = min(score, _score_error(along), _score_error(along - previous_along))
            score += min(_score_error(across), _score_error(across - previous_across))
            previous_along, previous_across = along, across
        else:
            score += min(score, _MAX_HEADING_SCORE) if previous_length == 0 else 0
            previous_along = previous_across = 0.0
        totals[i + 1] = totals[i] + score
    return totals


@kernel
def _score_error(prediction_error_m: float) -> float:
    inverse_p = abs(prediction_error_m) / _STEP_TOLERANCE_M
    return float(np.log10(inverse_p)) if inverse_p > 1 else 0.0
