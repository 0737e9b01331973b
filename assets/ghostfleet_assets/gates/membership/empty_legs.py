"""Compares synthetic empty legs with real vacant runs, by polyline and by nearest neighbor.

A waiting vehicle's GPS noise draws a dense polyline that passes close to any other fix at the same
stand, and that dominates a descriptor's arc length. Both tests therefore use thinned fixes.
"""

from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.parallel import kernel
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.membership.descriptors import compute_fix_descriptors
from ghostfleet_assets.gates.membership.polyline_copies import score_polyline_copies
from ghostfleet_assets.gates.membership.route_copies import HitTestResult, RouteCopyDetector
from ghostfleet_assets.gates.on_map import build_time_keys, select_fixes
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_resources.settings.gates import MIN_HELD_OUT_VEHICLES, MIN_TRAINING_VEHICLES

LEG_REPRESENTATION = "empty_legs"
_MIN_STEP_M = 50.0
"""The minimum distance between thinned fixes. It exceeds the GPS noise of a stationary vehicle."""
_MIN_THINNED_FIX_COUNT = 3


@dataclass(frozen=True)
class LegComparison:
    """The result of comparing synthetic legs with real vacant runs.

    Attributes:
        polyline_scores: Per leg, as `score_polyline_copies` defines them.
        hit_tests: Empty if too few training or held-out vehicles have a vacant run that moves.
    """

    polyline_scores: Floats
    hit_tests: tuple[HitTestResult, ...] = ()


def compare_legs(reference: RealReference, legs: Trips) -> LegComparison:
    """Compare each of `legs` with the most similar real vacant run."""
    scores = np.zeros(len(legs))
    if reference.vacant is None or not len(legs):
        return LegComparison(scores)
    runs, is_held_out = _build_run_variants(reference.vacant, reference)
    (thinned_runs, run_rows), (thinned_legs, leg_rows) = map(_select_moving, (runs, legs))
    if not (len(thinned_runs) and len(thinned_legs)):
        return LegComparison(scores)
    detector = RouteCopyDetector(
        LEG_REPRESENTATION,
        compute_fix_descriptors(thinned_runs),
        thinned_runs.vehicle,
        is_held_out[run_rows],
    )
    matches = detector.find_matches(compute_fix_descriptors(thinned_legs))
    source_runs = np.where(matches.trip < 0, -1, run_rows[matches.trip])
    scores[leg_rows] = score_polyline_copies(runs, thinned_legs, source_runs, reference.network)
    is_vehicle_held_out = detector.is_vehicle_held_out
    if (
        is_vehicle_held_out.sum() < MIN_HELD_OUT_VEHICLES
        or (~is_vehicle_held_out).sum() < MIN_TRAINING_VEHICLES
    ):
        return LegComparison(scores)
    return LegComparison(scores, detector.run_hit_tests(matches))


def thin_fixes(trips: Trips) -> Trips:
    """Keep each trip's first fix, and each one that is at least 50 m from the last kept one."""
    return select_fixes(trips, _mask_distant_fixes(trips.offsets, trips.xy))


def _select_moving(trips: Trips) -> tuple[Trips, Ints]:
    """Return the thinned trips that are long enough to have a shape, and their rows in `trips`."""
    thinned = thin_fixes(trips)
    rows = np.flatnonzero(thinned.sizes >= _MIN_THINNED_FIX_COUNT)
    return thinned.take(rows), rows


def _build_run_variants(vacant: Fleet, reference: RealReference) -> tuple[Trips, Bools]:
    """Return each run's on-map part, both alone and with the adjacent drop-off and pickup.

    A model reads the first form, and a leg has the second.
    """
    runs, rows = reference.clipper.clip_trips(vacant.trips)
    extended, is_extended = _add_adjacent_fixes(
        runs, reference.rides_on_map.trips, reference.settings.trips.max_gap_s
    )
    is_held_out = vacant.held_out[rows]
    return (
        Trips.concatenate([runs, extended.take(is_extended)]),
        np.append(is_held_out, is_held_out[is_extended]),
    )


def _add_adjacent_fixes(runs: Trips, rides: Trips, max_gap_s: float) -> tuple[Trips, Bools]:
    """Add the ends of the rides within `max_gap_s` of each run. Mask the runs that gain a fix."""
    if not len(rides):
        return runs, np.zeros(len(runs), bool)
    rows, fixes, insert_indices = [], [], []
    for ride_fixes, run_s, run_indices, is_before in (
        (rides.offsets[:-1], runs.end_s, runs.offsets[1:], False),
        (rides.offsets[1:] - 1, runs.start_s, runs.offsets[:-1], True),
    ):
        ride_keys = build_time_keys(rides.vehicle, rides.time_s[ride_fixes])
        order, run_keys = np.argsort(ride_keys), build_time_keys(runs.vehicle, run_s)
        indices = np.searchsorted(ride_keys[order], run_keys) - is_before
        nearest = order[indices.clip(0, len(order) - 1)]
        gap_ms = (ride_keys[nearest] - run_keys) * (-1 if is_before else 1)
        is_adjacent = (gap_ms > 0) & (gap_ms <= 1000 * max_gap_s)
        rows.append(np.flatnonzero(is_adjacent))
        fixes.append(ride_fixes[nearest[is_adjacent]])
        insert_indices.append(run_indices[is_adjacent])
    # At equal indices `np.insert` keeps the order, so a run's pickup precedes the next's drop-off.
    added_fixes, indices = np.concatenate(fixes), np.concatenate(insert_indices)
    added_counts = np.bincount(np.concatenate(rows), minlength=len(runs))
    extended = Trips(
        ragged.sizes_to_offsets(runs.sizes + added_counts),
        runs.vehicle,
        np.insert(runs.time_s, indices, rides.time_s[added_fixes]),
        np.insert(runs.xy, indices, rides.xy[added_fixes], axis=0),
    )
    return extended, added_counts > 0


@kernel
def _mask_distant_fixes(offsets: Ints, xy: Floats) -> Bools:
    is_kept = np.zeros(len(xy), np.bool_)
    for trip in range(len(offsets) - 1):
        last = offsets[trip]
        is_kept[last] = True
        for i in range(last + 1, offsets[trip + 1]):
            if np.hypot(xy[i, 0] - xy[last, 0], xy[i, 1] - xy[last, 1]) >= _MIN_STEP_M:
                is_kept[i], last = True, i
    return is_kept
