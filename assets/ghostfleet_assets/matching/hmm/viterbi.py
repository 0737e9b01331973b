"""Viterbi decoding with beam pruning: the most likely road position of each fix.

A trellis column holds the states of the latest fix, followed by older states whose paths skip it.
"""

from typing import Any, NamedTuple

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.parallel import inline_kernel, kernel
from ghostfleet_assets.matching.hmm import hub_queries
from ghostfleet_assets.matching.hmm.candidates import (
    CANDIDATE_DTYPE,
    MAX_CANDIDATES,
    Records,
    SegmentGrid,
    find_candidates,
    prefetch_cells,
)
from ghostfleet_assets.matching.hmm.hub_labels import INFINITE_COST, HubLabels
from ghostfleet_assets.matching.hmm.likelihood import (
    BEAM_WIDTH,
    SPLIT_PENALTY,
    StepParameters,
    build_step_parameters,
    compute_emission_cost,
)
from ghostfleet_assets.matching.hmm.turn_costs import COST_UNITS_PER_M, TurnGraph

STATE_DTYPE = np.dtype(
    {
        "names": ["score", "along_m", "edge", "fix", "backpointer", "transition"],
        "formats": ["f8", "f8", "i4", "i4", "i4", "i4"],
    }
)
"""A fix at a position on an edge.

`transition` is the hub on the path from the state at `backpointer`, or one of the constants below.
"""
SAME_EDGE, SEGMENT_START, SKIPPED = -1, -2, -3

_MAX_COLUMN_SIZE = 2 * MAX_CANDIDATES


class HiddenMarkovModel(NamedTuple):
    """The read-only indexes and settings that decoding needs."""

    grid: SegmentGrid
    graph: TurnGraph
    labels: HubLabels
    noise_m: float
    max_gap_s: float
    max_speed_mps: float


class _DecodeBuffers(NamedTuple):
    """Preallocated memory for one call, since inline kernels cannot allocate."""

    states: Records
    candidates: Records
    sources: Records
    targets: Records
    hub_table: Ints


def decode_viterbi(model: HiddenMarkovModel, offsets: Ints, time_s: Floats, xy: Floats) -> Records:
    """Return the most likely state of each fix, as records of `STATE_DTYPE`.

    Args:
        model: The matcher's model.
        offsets: Delimits each trip's fixes, shape `(trip_count + 1,)`.
        time_s: Shape `(fix_count,)`.
        xy: Projected positions in meters, shape `(fix_count, 2)`.

    Returns:
        Shape `(fix_count,)`. Where `transition` is `SKIPPED`, the other fields are undefined.
    """
    buffers = _DecodeBuffers(
        states=np.empty(np.diff(offsets).max(initial=0) * _MAX_COLUMN_SIZE, STATE_DTYPE),
        candidates=np.empty(model.grid.max_segments_per_cell, CANDIDATE_DTYPE),
        sources=np.empty(_MAX_COLUMN_SIZE, hub_queries.SOURCE_DTYPE),
        targets=np.empty(MAX_CANDIDATES, hub_queries.TARGET_DTYPE),
        hub_table=hub_queries.create_hub_table(model.graph),
    )
    path = np.empty(len(time_s), STATE_DTYPE)
    path["transition"] = SKIPPED
    _decode_trips(model, buffers, offsets, time_s, xy, path)
    return path


@kernel
def _decode_trips(
    model: HiddenMarkovModel,
    buffers: _DecodeBuffers,
    offsets: Ints,
    time_s: Floats,
    xy: Floats,
    path: Records,
) -> None:
    for trip in range(len(offsets) - 1):
        index = _run_forward_pass(model, buffers, time_s, xy, offsets[trip], offsets[trip + 1])
        while index >= 0:
            state = buffers.states[index]
            path[state["fix"]], index = state, state["backpointer"]


@inline_kernel
def _run_forward_pass(
    model: HiddenMarkovModel,
    buffers: _DecodeBuffers,
    time_s: Floats,
    xy: Floats,
    first_fix: int,
    stop_fix: int,
) -> int:
    """Build one trip's trellis. Return the index of the best path's last state, or -1 if none."""
    states, candidates, targets = buffers.states, buffers.candidates, buffers.targets
    labels, edge_count = model.labels, len(model.graph.edge_cost)
    start, stop = 0, 0  # The latest column is `states[start:stop]`.
    previous_fix, base_score, best_state, best_score = first_fix, 0.0, -1, 0.0
    for fix in range(first_fix, stop_fix):
        prefetch_cells(model.grid, xy, fix)
        count = find_candidates(model.grid, xy[fix, 0], xy[fix, 1], stop == 0, candidates)
        for j in range(count):
            hub_queries.prefetch_label(labels, edge_count + candidates[j]["edge"], cache_lines=2)
        if count == 0:
            continue
        step_m = _compute_distance_m(xy, previous_fix, fix)
        step_s = time_s[fix] - time_s[previous_fix]
        is_endpoint = stop == 0 or fix == stop_fix - 1
        step = build_step_parameters(fix, model.noise_m, step_m, step_s, is_endpoint, base_score)

        sources = buffers.sources[: _collect_sources(model, buffers, step, time_s, xy, start, stop)]
        column = states[stop : stop + count]
        _score_segment_starts(step, candidates, best_state, best_score, column)
        _score_same_edge(step, states, sources, candidates, column)
        _score_transitions(
            labels, buffers.hub_table, step, sources, targets[:count], candidates, column
        )

        start, previous_fix = stop, fix
        stop, best_in_column = _prune_column(step, states, sources, start, count)
        for i in range(start, stop):
            hub_queries.prefetch_label(labels, states[i]["edge"], cache_lines=7)
        base_score = states[best_in_column]["score"]
        if base_score < best_score:
            best_state, best_score = best_in_column, base_score
    return best_state


@inline_kernel
def _collect_sources(
    model: HiddenMarkovModel,
    buffers: _DecodeBuffers,
    step: StepParameters,
    time_s: Floats,
    xy: Floats,
    start: int,
    stop: int,
) -> int:
    """Write a source for each of `states[start:stop]` within `max_gap_s`. Return the count."""
    count = 0
    for i in range(start, stop):
        state, source = buffers.states[i], buffers.sources[count]
        edge = state["edge"]
        remaining_fraction = 1 - state["along_m"] / model.graph.edge_length_m[edge]
        cost_to_head = remaining_fraction * model.graph.edge_cost[edge]
        cost = (state["score"] - step.base_score) * step.cost_per_score + cost_to_head
        gap_m = _compute_distance_m(xy, state["fix"], step.fix)
        gap_s = time_s[step.fix] - time_s[state["fix"]]
        # A state that would exceed the speed limit remains a source, so its path can skip this fix.
        is_reachable = gap_m <= model.max_speed_mps * gap_s
        cost = cost - COST_UNITS_PER_M * gap_m if is_reachable else INFINITE_COST
        source["edge"], source["cost"], source["state"] = edge, int(cost), i
        count += gap_s <= model.max_gap_s
    return count


@inline_kernel
def _score_segment_starts(
    step: StepParameters, candidates: Records, best_state: int, best_score: float, column: Records
) -> None:
    """Initialize each state as a segment start: after a split, or with all prior fixes skipped."""
    split_score = best_score + SPLIT_PENALTY
    score, backpointer = (split_score, best_state) if split_score < 0 else (0.0, -1)
    for j in range(len(column)):
        state, candidate = column[j], candidates[j]
        state["edge"], state["along_m"] = candidate["edge"], candidate["along_m"]
        state["fix"] = step.fix
        state["score"] = score + compute_emission_cost(step, candidate["distance_m2"])
        state["backpointer"], state["transition"] = backpointer, SEGMENT_START


@inline_kernel
def _score_same_edge(
    step: StepParameters, states: Records, sources: Records, candidates: Records, column: Records
) -> None:
    """Relax transitions within one edge. Backward motion counts as both distance and GPS error."""
    for j in range(len(column)):
        candidate = candidates[j]
        for i in range(len(sources)):
            source = sources[i]
            if source["edge"] == candidate["edge"]:
                backward_m = max(states[source["state"]]["along_m"] - candidate["along_m"], 0.0)
                backward_cost = 2 * backward_m * candidate["cost_per_m"]
                cost = source["cost"] - candidate["cost_to_head"] + backward_cost
                distance_m2 = candidate["distance_m2"] + backward_m * backward_m
                emission_cost = compute_emission_cost(step, distance_m2)
                score = step.base_score + cost / step.cost_per_score + emission_cost
                _relax_state(column[j], score, source["state"], SAME_EDGE)


@inline_kernel
def _score_transitions(
    labels: HubLabels,
    hub_table: Ints,
    step: StepParameters,
    sources: Records,
    targets: Records,
    candidates: Records,
    column: Records,
) -> None:
    """Relax transitions along shortest paths between edges."""
    min_score = step.base_score
    for j in range(len(column)):
        candidate = candidates[j]
        emission_cost = compute_emission_cost(step, candidate["distance_m2"])
        targets[j]["edge"] = candidate["edge"]
        targets[j]["cost"] = int(emission_cost * step.cost_per_score - candidate["cost_to_head"])
        min_score = min(min_score, column[j]["score"])
    max_cost = int((min_score + BEAM_WIDTH - step.base_score) * step.cost_per_score)
    beam_cost = int(BEAM_WIDTH * step.cost_per_score)
    hub_queries.find_shortest_paths(labels, hub_table, sources, targets, max_cost, beam_cost)
    for j in range(len(column)):
        target = targets[j]
        if target["hub"] != hub_queries.NO_HUB:
            score = step.base_score + target["cost"] / step.cost_per_score
            _relax_state(column[j], score, sources[target["source"]]["state"], target["hub"])


@inline_kernel
def _prune_column(
    step: StepParameters, states: Records, sources: Records, start: int, count: int
) -> tuple[int, int]:
    """Drop new states outside the beam, and append the older states within it.

    Return the column's stop index and the index of its best new state.
    """
    best_score, stop, best_state = np.inf, start, start
    for i in range(start, start + count):
        best_score = min(best_score, states[i]["score"])
    for i in range(start, start + count):
        score, states[stop] = states[i]["score"], states[i]
        best_state = stop if score == best_score else best_state
        stop += score <= best_score + BEAM_WIDTH
    max_skip_score = best_score + step.emission_weight * BEAM_WIDTH
    for i in range(len(sources)):
        older_state = states[sources[i]["state"]]
        if older_state["score"] <= max_skip_score and stop < start + _MAX_COLUMN_SIZE:
            states[stop] = older_state
            stop += 1
    return stop, best_state


@inline_kernel
def _relax_state(state: Any, score: float, backpointer: int, transition: int) -> None:
    if score < state["score"]:
        state["score"], state["backpointer"], state["transition"] = score, backpointer, transition


@inline_kernel
def _compute_distance_m(xy: Floats, from_fix: int, to_fix: int) -> float:
    delta_x, delta_y = xy[from_fix, 0] - xy[to_fix, 0], xy[from_fix, 1] - xy[to_fix, 1]
    distance_m: float = np.sqrt(delta_x * delta_x + delta_y * delta_y)
    return distance_m
