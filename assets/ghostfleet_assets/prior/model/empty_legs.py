"""The empty leg model: how a car divides the time between two rides, and the resulting fixes.

A car cruises for a random part of its spare time, and spends the rest in one stop on its route.
It reports only part of a long stop, and nothing while it is beyond the map. Between two
external stations it neither cruises nor stops.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.plans import RouteSpans, TripPlans
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.prior.model.empty_leg_counts import is_break
from ghostfleet_assets.prior.model.empty_leg_routes import EmptyRouteModel
from ghostfleet_assets.prior.model.ride_gaps import RideGaps
from ghostfleet_assets.prior.model.weighted_sampling import sample_within_groups
from ghostfleet_resources.settings.inputs import TripSettings

_MAX_CRUISING_S = 5400.0
_CRUISING_CONCENTRATION = 2.0
"""The sum of the cruising fraction's beta parameters. Most cars mainly cruise or mainly wait."""
_MIN_EXTERNAL_BREAK_S = 900.0
"""A car that reports a shorter stop spends its break beyond the map, and visits no stand."""
_MAX_TIME_COMPRESSION = 1.5
"""A route that typically takes this many times the wait loses its waypoints."""
_PICKUP_STAND_FACTOR = 8.0
"""The factor on a stop's weight at the pickup, since a car that queues usually picks up there."""
_MAX_STAND_LOGIT = 3.0
_MAX_SPEED_FRACTION = 0.8
"""A leg's speed limit over `trips.max_speed_mps`. The rest is a margin for the lateral offsets."""
_MAX_LATERAL_OFFSET_M = 3.5
_LATERAL_CORRELATION_S = 30.0


class _Schedule(NamedTuple):
    """Each leg's use of its wait. All but `moving_s` are whole seconds.

    Attributes:
        entry_s: The time beyond the map before the leg.
        reported_s: The time with fixes: `moving_s`, and the reported part of the stop.
        moving_s: The time spent driving.
        unreported_s: The part of the stop that has no fixes.
    """

    entry_s: Floats
    reported_s: Floats
    moving_s: Floats
    unreported_s: Floats


@dataclass(frozen=True)
class EmptyLegModel:
    """The distribution of the empty leg in a gap between two rides.

    Attributes:
        route_model: The route choice.
        edge_seconds: Each edge's typical travel time for rides.
        straight_line_speed_mps: A typical ride's displacement divided by its duration.
        cruising_logits: By class, the logit of the mean fraction of spare time spent cruising.
        paces: By class, the ratio of an empty car's travel time to that of a ride.
        reported_stop_s: By class, the mean of the exponential limit on a stop's reported time.
        stand_weights: Each half-edge's positive weight as the location of a route's stop, for
            other legs and for breaks. Shape `(half_edge_count, 2)`.
    """

    route_model: EmptyRouteModel
    edge_seconds: Floats
    straight_line_speed_mps: float
    cruising_logits: Floats
    paces: Floats
    reported_stop_s: Floats
    stand_weights: Floats

    def sample_legs(
        self, gaps: RideGaps, interval_s: float, limits: TripSettings, rng: np.random.Generator
    ) -> tuple[RoutedTrips, Ints]:
        """Draw the legs of `gaps`, with a fix about every `interval_s`.

        Returns:
            The legs in the order of `gaps`, and each one's gap. A leg is omitted if it has fewer
            than two fixes, or cannot be driven within `limits.max_speed_mps`.
        """
        gap_indices = np.flatnonzero(gaps.is_on_map & (gaps.wait_s >= max(2.5 * interval_s, 3)))
        gaps = gaps.take(gap_indices)
        max_stop_s = rng.exponential(self.reported_stop_s[gaps.classes]) * ~gaps.is_through
        spans, typical_s = self._sample_routes(gaps, max_stop_s, rng)
        max_speed_mps = _MAX_SPEED_FRACTION * limits.max_speed_mps
        moving_s = np.maximum(typical_s, spans.distance_m / max_speed_mps)
        schedule = _build_schedule(gaps, moving_s, max_stop_s, limits.max_gap_s)
        rows = np.flatnonzero(
            (spans.distance_m <= max_speed_mps * schedule.reported_s)
            & (_count_steps(schedule.reported_s, interval_s) + gaps.is_external.sum(axis=1) > 2)
        )
        gaps, spans = gaps.take(rows), spans.take(rows)
        if not len(rows):
            no_fixes = Trips(np.zeros(1, np.int64), gaps.vehicle, np.zeros(0), np.zeros((0, 2)))
            return RoutedTrips(no_fixes, spans.routes, np.zeros(0)), rows
        schedule = _Schedule._make(array[rows] for array in schedule)
        legs = self._sample_fixes(gaps, spans, schedule, interval_s, max_speed_mps, rng)
        trips = legs.trips
        is_valid = ~ragged.has_any_in_row(
            trips.offsets, trips.step_m > limits.max_speed_mps * trips.step_s
        )
        return legs.take(is_valid), gap_indices[rows[is_valid]]

    def _sample_routes(
        self, gaps: RideGaps, max_stop_s: Floats, rng: np.random.Generator
    ) -> tuple[RouteSpans, Floats]:
        """Draw each gap's route, and return it with its typical duration for an empty car."""
        classes, network = gaps.classes, self.route_model.features.network
        pace = gaps.pace * self.paces[classes]
        speed_mps = self.straight_line_speed_mps / pace
        direct_s = compute_norms(gaps.xy[:, 1] - gaps.xy[:, 0]) / speed_mps
        # A car that picks up at a stand has more likely waited there than cruised.
        pickups = self.route_model.features.find_half_edges(gaps.edges[:, 1], gaps.fractions[:, 1])
        stand_logits = np.log(self.stand_weights[pickups, 0]).clip(0, _MAX_STAND_LOGIT)
        logits = self.cruising_logits[classes] - stand_logits * ~gaps.is_external[:, 1]
        mean = _CRUISING_CONCENTRATION * expit(logits)
        cruising_s = (gaps.wait_s - direct_s).clip(0, _MAX_CRUISING_S)
        cruising_s *= rng.beta(mean, _CRUISING_CONCENTRATION - mean) * ~gaps.is_through
        takes_break = is_break(classes) & (
            ~gaps.is_external.any(axis=1) | (max_stop_s > _MIN_EXTERNAL_BREAK_S)
        )
        waypoints = self.route_model.sample_waypoints(
            gaps, cruising_s * speed_mps, takes_break, rng
        )
        spans = self.route_model.sample_routes(gaps, waypoints, rng)
        typical_s = pace * spans.sum_edge_weights(network, self.edge_seconds)
        is_late = (typical_s > _MAX_TIME_COMPRESSION * gaps.wait_s) & (waypoints >= 0).any(axis=1)
        direct = self.route_model.sample_routes(gaps.take(is_late), waypoints[is_late, :0], rng)
        rows = np.where(is_late, len(gaps) + np.cumsum(is_late) - 1, np.arange(len(gaps)))
        routes = Routes.concatenate([spans.routes, direct.routes])
        spans = RouteSpans(routes, np.vstack([spans.span_m, direct.span_m])).take(rows)
        return spans, pace * spans.sum_edge_weights(network, self.edge_seconds)

    def _sample_fixes(
        self,
        gaps: RideGaps,
        spans: RouteSpans,
        schedule: _Schedule,
        interval_s: float,
        max_speed_mps: float,
        rng: np.random.Generator,
    ) -> RoutedTrips:
        """Drive each route, insert its stop, and report positions at regular times."""
        knot_s, knot_m = self._sample_progress(
            spans, schedule.moving_s, interval_s, max_speed_mps, rng
        )
        # Both curves run through all legs, which are separated by 1 s and by their whole routes.
        origins_s = np.cumsum(schedule.moving_s + 1) - (schedule.moving_s + 1)
        lengths_m = self.route_model.features.network.edge_length_m
        edge_ends_m = np.append(0, np.cumsum(lengths_m[spans.routes.edges]))
        origins_m = edge_ends_m[spans.routes.offsets[:-1]]
        knot_legs = np.cumsum(knot_s == 0) - 1
        knot_s, knot_m = knot_s + origins_s[knot_legs], knot_m + origins_m[knot_legs]
        stop_m = self._sample_stops_m(gaps, spans, rng)
        arrival_s = (np.interp(stop_m + origins_m, knot_m, knot_s) - origins_s).clip(
            0, schedule.moving_s
        )
        stop_s = schedule.reported_s - schedule.moving_s

        # The rides hold the fixes at the drop-off and the pickup, but not those at a station.
        step_counts = _count_steps(schedule.reported_s, interval_s)
        offsets = ragged.sizes_to_offsets(step_counts - 1 + gaps.is_external.sum(axis=1))
        legs = ragged.get_row_ids(offsets)
        steps = ragged.get_indices_in_row(offsets) + ~gaps.is_external[legs, 0]
        elapsed_s = steps * schedule.reported_s[legs] // step_counts[legs]
        driven_s = elapsed_s - (elapsed_s - arrival_s[legs]).clip(0, stop_s[legs])
        measures_m = np.maximum.accumulate(np.interp(driven_s + origins_s[legs], knot_s, knot_m))
        time_s = (gaps.start_s + schedule.entry_s)[legs] + elapsed_s
        time_s += schedule.unreported_s[legs] * (elapsed_s > (arrival_s + stop_s / 2)[legs])

        indices = (np.searchsorted(edge_ends_m, measures_m, "right") - 1).clip(
            spans.routes.offsets[legs], spans.routes.offsets[legs + 1] - 1
        )
        xy = self._sample_positions(
            spans.routes.edges[indices], measures_m - edge_ends_m[indices], interval_s, rng
        )
        first_indices, last_indices = indices[offsets[:-1]], indices[offsets[1:] - 1]
        route_offsets = ragged.sizes_to_offsets(last_indices - first_indices + 1)
        route_indices = ragged.get_indices_in_row(route_offsets) + first_indices.repeat(
            np.diff(route_offsets)
        )
        return RoutedTrips(
            Trips(offsets, gaps.vehicle, time_s, xy),
            Routes(route_offsets, spans.routes.edges[route_indices]),
            (measures_m - edge_ends_m[first_indices][legs]).clip(0),
        )

    def _sample_progress(
        self,
        spans: RouteSpans,
        moving_s: Floats,
        interval_s: float,
        max_speed_mps: float,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """Return the knots of each route's distance against driving time, which starts at 0."""
        plans = TripPlans(spans, np.zeros(len(spans)), moving_s, _count_steps(moving_s, interval_s))
        motion, offsets = Motion.simulate(plans, rng), plans.fix_offsets
        network, legs = self.route_model.features.network, ragged.get_row_ids(offsets)
        along_m = motion.compute_along_m(plans, network, self.edge_seconds)
        step_s = np.insert(motion.step_s, motion.offsets[:-1], 0)
        knot_s = ragged.cumsum_rows(offsets, step_s)
        # A leg that would exceed the limit is blended with one at constant speed.
        speed_mps = ragged.diff_rows(offsets, along_m) / step_s.clip(1e-6)
        peak_mps = np.maximum.reduceat(speed_mps, offsets[:-1])
        mean_mps = spans.distance_m / moving_s
        blend = ((peak_mps - max_speed_mps) / (peak_mps - mean_mps).clip(1e-6)).clip(0, 1)[legs]
        constant_m = spans.span_m[legs, 0] + mean_mps[legs] * knot_s
        return knot_s, along_m + blend * (constant_m - along_m)

    def _sample_stops_m(
        self, gaps: RideGaps, spans: RouteSpans, rng: np.random.Generator
    ) -> Floats:
        """Draw the distance along each route at which the car stops."""
        features, offsets = self.route_model.features, 2 * spans.routes.offsets
        edges, legs = spans.routes.edges.repeat(2), ragged.get_row_ids(offsets)
        halves = np.arange(len(edges)) % 2
        lengths_m = features.network.edge_length_m[edges] / 2
        end_m, (first_m, last_m) = ragged.cumsum_rows(offsets, lengths_m), spans.span_m[legs].T
        start_m = end_m - lengths_m
        all_edges = np.arange(features.network.edge_count)
        first_half_edges = features.find_half_edges(all_edges, np.zeros(len(all_edges)))
        weights = self.stand_weights[
            first_half_edges[edges] ^ halves, is_break(gaps.classes)[legs].astype(np.int64)
        ]
        weights *= np.where((end_m >= last_m) & ~gaps.is_external[legs, 1], _PICKUP_STAND_FACTOR, 1)
        weights *= np.where((end_m >= first_m) & (start_m <= last_m), 1, 1e-12)
        chosen = sample_within_groups(weights, legs, np.arange(len(spans)), rng)
        stop_m: Floats = start_m[chosen] + rng.random(len(spans)) * lengths_m[chosen]
        return stop_m.clip(*spans.span_m.T)

    def _sample_positions(
        self, edges: Ints, along_m: Floats, interval_s: float, rng: np.random.Generator
    ) -> Floats:
        """Add a random offset to each position, so that the fixes of a stop differ too."""
        xy, _ = self.route_model.features.network.locate_on_edges(edges, along_m)
        step_scale = min(1, np.sqrt(interval_s / _LATERAL_CORRELATION_S))
        radius_m = _MAX_LATERAL_OFFSET_M * step_scale * np.sqrt(rng.random(len(xy)))
        angles = rng.uniform(0, 2 * np.pi, len(xy))
        positions: Floats = xy + radius_m[:, None] * np.column_stack(
            [np.cos(angles), np.sin(angles)]
        )
        return positions


def _count_steps(duration_s: Floats, interval_s: float) -> Ints:
    return np.rint(duration_s / max(interval_s, 1)).clip(1).astype(np.int64)


def _build_schedule(
    gaps: RideGaps, moving_s: Floats, max_stop_s: Floats, min_unreported_s: float
) -> _Schedule:
    """Divide each wait. Unreported time is spent beyond the map, or else in the stop."""
    external_counts = gaps.is_external.sum(axis=1)
    # A fix at a station must differ in time from the ride's own.
    available_s = gaps.wait_s - external_counts
    reported_s = np.ceil(moving_s + max_stop_s).clip(1, available_s)
    is_continuous = (external_counts == 0) & (available_s - reported_s < min_unreported_s)
    reported_s = np.where(is_continuous, available_s, reported_s)
    absent_s = gaps.wait_s - reported_s
    return _Schedule(
        entry_s=gaps.is_external[:, 0] * absent_s // external_counts.clip(1),
        reported_s=reported_s,
        moving_s=moving_s.clip(1, reported_s),
        unreported_s=absent_s * (external_counts == 0),
    )
