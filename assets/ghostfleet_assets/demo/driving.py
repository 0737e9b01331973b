"""Edge-by-edge simulation of the demo fleet's legs, and of the GPS fixes that it reports."""

from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.demo.dispatch import Drivers, Legs
from ghostfleet_assets.demo.routing import MAX_RED_LIGHT_S, RED_LIGHT_PROBABILITY, ShortestPathTable

INTERVAL_S = 30
_OCCUPANCY_MARGIN_S = 15
"""A vehicle reports occupancy for this long before it leaves a pickup, and after it arrives."""
_LANE_OFFSET_M = 2.5
_GPS_ERROR_M = 4.0
_DROPOUT_PROBABILITY = 0.01
_OUTLIER_PROBABILITY = 1e-4
_OUTLIER_ERROR_FACTOR = 600


@dataclass(frozen=True)
class SimulatedFixes:
    """One day's GPS fixes, sorted by vehicle and time."""

    vehicle: Ints
    """Shape `(fix_count,)`; the vehicle's index."""
    time_s: Floats
    """Shape `(fix_count,)`; whole seconds from the midnight before the shift."""
    xy: Floats
    """Shape `(fix_count, 2)`; meters in the demo city's CRS."""
    is_occupied: Bools
    """Shape `(fix_count,)`."""


@dataclass(frozen=True)
class _Traversals:
    """Every edge traversal, with all shifts concatenated on one timeline.

    A vehicle stops at most once per traversal. `offsets` has shape `(leg_count + 1,)` and groups
    the traversals by leg. The other arrays have shape `(traversal_count,)`.
    """

    offsets: Ints
    edge: Ints
    entry_s: Floats
    speed_mps: Floats
    stop_start_s: Floats
    stop_duration_s: Floats
    exit_s: Floats


def simulate_fixes(
    rng: np.random.Generator, legs: Legs, drivers: Drivers, paths: ShortestPathTable
) -> SimulatedFixes:
    """Drive `legs` along their routes, and sample noisy fixes about every `INTERVAL_S`."""
    traversals = _simulate_traversals(rng, legs, drivers, paths)
    vehicles, first_legs = np.unique(legs.vehicle, return_index=True)
    shift_start_s = traversals.entry_s[traversals.offsets[first_legs]]
    shift_duration_s = np.diff(shift_start_s, append=traversals.exit_s[-1])
    shifts, elapsed_s = _sample_fix_times(rng, shift_duration_s)
    timeline_s = shift_start_s[shifts] + elapsed_s
    return SimulatedFixes(
        vehicle=vehicles[shifts],
        time_s=np.floor(legs.departure_s[first_legs])[shifts] + elapsed_s,
        xy=_add_gps_noise(rng, *_interpolate_positions(traversals, timeline_s, paths.network)),
        is_occupied=_compute_occupancy(traversals, legs, timeline_s),
    )


def _simulate_traversals(
    rng: np.random.Generator, legs: Legs, drivers: Drivers, paths: ShortestPathTable
) -> _Traversals:
    profiles = drivers.route_profile[legs.vehicle]
    offsets, edges = paths.get_routes(profiles, legs.origin_edge, legs.destination_edge)
    count = len(edges)
    factors = legs.travel_time_factor[ragged.get_row_ids(offsets)] * rng.lognormal(0, 0.15, count)
    moving_s = paths.network.edge_free_flow_s[edges] * factors
    has_red_light = paths.edge_has_signal[edges] * rng.random(count) > 1 - RED_LIGHT_PROBABILITY
    stop_duration_s = has_red_light * rng.uniform(0, MAX_RED_LIGHT_S, count)
    stop_fraction = rng.uniform(0.8, 0.97, count)
    last_indices = offsets[1:] - 1
    stop_duration_s[last_indices] = legs.dwell_s
    stop_fraction[last_indices] = rng.uniform(0.1, 0.9, len(last_indices))
    exit_s = np.cumsum(moving_s + stop_duration_s)
    entry_s = np.append(0, exit_s[:-1])
    speed_mps = paths.network.edge_length_m[edges] / moving_s
    stop_start_s = entry_s + stop_fraction * moving_s
    return _Traversals(offsets, edges, entry_s, speed_mps, stop_start_s, stop_duration_s, exit_s)


def _sample_fix_times(rng: np.random.Generator, shift_duration_s: Floats) -> tuple[Ints, Floats]:
    """Return each fix's shift and its time within it. Some fixes are late, and a few are lost."""
    offsets = ragged.sizes_to_offsets((shift_duration_s // INTERVAL_S).astype(int))
    elapsed_s = ragged.get_indices_in_row(offsets) * INTERVAL_S + rng.binomial(2, 0.15, offsets[-1])
    is_received = rng.random(offsets[-1]) > _DROPOUT_PROBABILITY
    return ragged.get_row_ids(offsets)[is_received], elapsed_s[is_received].astype(float)


def _interpolate_positions(
    traversals: _Traversals, timeline_s: Floats, network: RoadNetwork
) -> tuple[Floats, Floats]:
    """Return the true position and the unit heading at each time, each of shape `(n, 2)`."""
    indices = np.searchsorted(traversals.exit_s, timeline_s, "right")
    since_stop_s = timeline_s - traversals.stop_start_s[indices]
    stopped_s = np.clip(since_stop_s, 0, traversals.stop_duration_s[indices])
    along_m = (timeline_s - traversals.entry_s[indices] - stopped_s) * traversals.speed_mps[indices]
    return network.locate_on_edges(traversals.edge[indices], along_m)


def _compute_occupancy(traversals: _Traversals, legs: Legs, timeline_s: Floats) -> Bools:
    arrival_s = traversals.stop_start_s[traversals.offsets[1:] - 1]
    vacant_dwell_s = np.maximum(legs.dwell_s - _OCCUPANCY_MARGIN_S, 0)
    end_s = arrival_s + np.where(legs.is_occupied, _OCCUPANCY_MARGIN_S, vacant_dwell_s)
    is_occupied: Bools = np.append(legs.is_occupied, False)[np.searchsorted(end_s, timeline_s)]
    return is_occupied


def _add_gps_noise(rng: np.random.Generator, xy: Floats, heading: Floats) -> Floats:
    """Offset positions into the right-hand lane, and add Student's t noise with rare outliers."""
    error_m = _GPS_ERROR_M * rng.standard_t(5, xy.shape)
    error_m[rng.random(len(xy)) < _OUTLIER_PROBABILITY] *= _OUTLIER_ERROR_FACTOR
    noisy_xy: Floats = xy + _LANE_OFFSET_M * heading[:, ::-1] * (1, -1) + error_m
    return noisy_xy
