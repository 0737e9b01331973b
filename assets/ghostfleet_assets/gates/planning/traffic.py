"""Measures of the roads that rides take, and of their speeds there."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.calendar import DAY_S, to_local_s
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.export.routes import compute_entry_times_s
from ghostfleet_assets.gates.membership.turns import list_turns
from ghostfleet_assets.gates.planning.comparison import (
    MIN_CELL_COUNT,
    Measure,
    Sides,
    compute_total_variation,
)
from ghostfleet_assets.gates.planning.demand import locate_pairs
from ghostfleet_assets.gates.planning.resolution import Periods, Zones, get_hours

_WEEK_HOUR_COUNT = 7 * 24
_RIDES_PER_PAIR = 200
"""The mean number of held-out rides of an origin-destination pair whose routes are compared."""
_MIN_ROAD_COUNT = 20
_EXTREME_TRAFFIC_SHARE = 0.25
"""The share of the traffic in the slowest hours of the week, and that in the fastest."""


@dataclass(frozen=True)
class RoadTraffic:
    """One set of rides, summed by road.

    Attributes:
        pair_m: The meters driven, shape `(pair_count, edge_count)`, by origin-destination pair.
        pair_ride_counts: Shape `(pair_count,)`.
        turn_counts: Per turn of the unrestricted turn graph.
        traversal_counts: Shape `(168, edge_count)`, by hour of the week. A route's first and last
            edge are driven only in part, and are left out.
        traversal_s: The total duration of those traversals, in the same shape.
    """

    pair_m: csr_array
    pair_ride_counts: Ints
    turn_counts: Ints
    traversal_counts: csr_array
    traversal_s: csr_array

    @classmethod
    def from_rides(
        cls, rides: RoutedTrips, zones: Zones, network: RoadNetwork, timezone: str
    ) -> Self:
        """Sum `rides` in chunks. `zones` defines the origin-destination pairs."""
        trips, pair_count = rides.trips, len(zones) ** 2
        pairs = locate_pairs(np.stack([trips.origin_xy, trips.destination_xy], axis=1), zones)
        pair_m = csr_array((pair_count, network.edge_count))
        counts = durations_s = csr_array((_WEEK_HOUR_COUNT, network.edge_count))
        turn_counts = np.zeros(len(network.unrestricted_turn_graph[1]), np.int64)
        for first_row, routes in rides.routes.iter_chunks():
            rows, edges = first_row + np.arange(len(routes)), routes.edges
            edge_pairs = pairs[rows].repeat(routes.sizes)
            pair_m += csr_array((network.edge_length_m[edges], (edge_pairs, edges)), pair_m.shape)
            turn_counts += np.bincount(list_turns(routes, network)[0], minlength=len(turn_counts))
            entry_s = compute_entry_times_s(rides.take(rows), network)
            steps = ragged.get_indices_in_row(routes.offsets)
            inner = np.flatnonzero((steps > 0) & (steps < (routes.sizes - 1).repeat(routes.sizes)))
            cells = get_hours(to_local_s(entry_s[inner], timezone), 7 * DAY_S), edges[inner]
            counts = counts + csr_array((np.ones(len(inner)), cells), counts.shape)
            duration_s = entry_s[inner + 1] - entry_s[inner]
            durations_s = durations_s + csr_array((duration_s, cells), counts.shape)
        return cls(
            pair_m, np.bincount(pairs, minlength=pair_count), turn_counts, counts, durations_s
        )

    def sum_hours(self, is_selected: Bools) -> tuple[Floats, Floats]:
        """Return the traversal counts and their mean durations over groups of the week's hours.

        `is_selected` has shape `(group_count, 168)`, and the results `(group_count, edge_count)`.
        The mean is NaN without a traversal that takes time.
        """
        counts, total_s = (
            is_selected.astype(np.float64) @ table
            for table in (self.traversal_counts, self.traversal_s)
        )
        return counts, np.where(total_s > 0, total_s / np.maximum(counts, 1), np.nan)


def sum_traffic(
    rides: Sides[RoutedTrips], network: RoadNetwork, timezone: str
) -> Sides[RoadTraffic]:
    """Sum each side by road, with origin-destination zones that suit the held-out rides."""
    trips = rides.held_out.trips
    end_xy = np.concatenate([trips.origin_xy, trips.destination_xy])
    zones = Zones.from_points(end_xy, np.sqrt(len(trips) / _RIDES_PER_PAIR))
    return rides.map(lambda side: RoadTraffic.from_rides(side, zones, network, timezone))


def measure_flows(traffic: Sides[RoadTraffic]) -> list[Measure]:
    """Compare the distance driven on each road, and the count of each turn."""
    road_m = traffic.map(lambda side: side.pair_m.sum(axis=0))
    turn_counts = traffic.map(lambda side: side.turn_counts)
    return [
        Measure(
            "link_flow_error",
            "Share of occupied kilometers on the wrong road",
            0,
            f"{np.count_nonzero(road_m.held_out):,} roads",
            *road_m.compare(compute_total_variation),
        ),
        Measure(
            "turn_flow_error",
            "Share of turns at the wrong junction or into the wrong road",
            0,
            f"{np.count_nonzero(turn_counts.held_out):,} turns",
            *turn_counts.compare(compute_total_variation),
        ),
    ]


def measure_route_choice(traffic: Sides[RoadTraffic]) -> Measure:
    """Compare the roads taken within each origin-destination pair, weighted by its real rides."""
    header = "route_choice_error", "Share of kilometers on the wrong road, given both end zones", 0
    ride_counts = traffic.held_out.pair_ride_counts
    pairs = np.flatnonzero(ride_counts >= MIN_CELL_COUNT)
    if len(pairs) < 2:
        return Measure(*header, f"{4 * _RIDES_PER_PAIR:,} held-out rides")

    def compute_shares(side: RoadTraffic) -> csr_array:
        pair_m = side.pair_m[pairs]
        return csr_array(pair_m / np.maximum(pair_m.sum(axis=1), 1e-9)[:, None])

    def compute_error(expected: csr_array, actual: csr_array) -> float:
        overlap = expected.minimum(actual).sum(axis=1)
        return float(1 - np.average(overlap, weights=ride_counts[pairs]))

    values = traffic.map(compute_shares).compare(compute_error)
    return Measure(*header, f"{len(pairs):,} pairs of zones", *values)


def measure_speeds(traffic: Sides[RoadTraffic], periods: Periods) -> Measure:
    """Compare space-mean speeds by road and period, weighted by real traversals."""
    header = "speed_by_period_error", "Relative error of the speed on a road in a period", 0
    is_in_period = np.tile(periods.hour_periods, 7) == np.arange(len(periods))[:, None]
    counts, expected_s = traffic.held_out.sum_hours(is_in_period)
    is_used = (counts >= MIN_CELL_COUNT) & np.isfinite(expected_s)
    if (road_count := int(is_used.any(axis=0).sum())) < _MIN_ROAD_COUNT:
        return Measure(*header, _describe_road_requirement("in a period", road_count))

    def compute_error(_: RoadTraffic, side: RoadTraffic) -> float:
        errors = abs(expected_s / side.sum_hours(is_in_period)[1] - 1)[is_used]
        # A road that the side lacks counts as wholly wrong.
        return float(np.average(np.fmin(errors, 1), weights=counts[is_used]))

    resolution = f"{road_count:,} roads, {len(periods)} periods"
    return Measure(*header, resolution, *traffic.compare(compute_error))


def measure_congestion(traffic: Sides[RoadTraffic]) -> Measure:
    """Rank the roads by their travel time in the week's slowest hours over that in its fastest."""
    header = "congestion_correlation", "Rank correlation of the roads' slowdown at peak hours", 1
    is_extreme = _mask_extreme_hours(traffic.held_out)
    counts, expected_s = traffic.held_out.sum_hours(is_extreme)
    is_used = ((counts >= MIN_CELL_COUNT) & np.isfinite(expected_s)).all(axis=0)
    if (road_count := int(is_used.sum())) < _MIN_ROAD_COUNT:
        return Measure(*header, _describe_road_requirement("at peak and off peak", road_count))

    def rank_slowdowns(side: RoadTraffic) -> Floats:
        fast_s, slow_s = side.sum_hours(is_extreme)[1][:, is_used]
        ranks: Floats = rankdata(np.nan_to_num(slow_s / fast_s, nan=1))
        return ranks

    def correlate_ranks(expected: Floats, actual: Floats) -> float:
        return np.corrcoef(expected, actual)[0, 1] if np.ptp(expected) * np.ptp(actual) else 0.0

    values = traffic.map(rank_slowdowns).compare(correlate_ranks)
    return Measure(*header, f"{road_count:,} roads", *values)


def _mask_extreme_hours(traffic: RoadTraffic) -> Bools:
    """Mask the fastest hours of the week and then the slowest, shape `(2, 168)`.

    An hour's travel times are relative to the same roads' means, so its mix of roads is irrelevant.
    """
    counts, total_s = traffic.traversal_counts, traffic.traversal_s
    expected_s = counts @ (total_s.sum(axis=0) / np.maximum(counts.sum(axis=0), 1))
    order = np.argsort(total_s.sum(axis=1) / np.maximum(expected_s, 1e-9), kind="stable")
    shares = counts.sum(axis=1)[order] / max(counts.sum(), 1)
    slower_shares, faster_shares = np.empty((2, _WEEK_HOUR_COUNT))
    faster_shares[order], slower_shares[order] = np.cumsum(shares) - shares, 1 - np.cumsum(shares)
    return np.array([faster_shares, slower_shares]) < _EXTREME_TRAFFIC_SHARE


def _describe_road_requirement(condition: str, road_count: int) -> str:
    return (
        f"{_MIN_ROAD_COUNT} roads with {MIN_CELL_COUNT} held-out rides {condition}, "
        f"and has {road_count}"
    )
