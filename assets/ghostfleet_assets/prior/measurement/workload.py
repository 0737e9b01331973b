"""The planner's workload: the tables that the adaptive round can measure, and their values.

Nothing here reads real trips, except through the `TripSample` that a caller passes to
`Candidate.build_contributions`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.motion import Motion
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.prior.fitting.demand import fit_demand
from ghostfleet_assets.prior.fitting.roads import (
    estimate_travel_time_index,
    initialize_route_choice,
    initialize_travel_time,
)
from ghostfleet_assets.prior.model import road_counts
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import TRAVEL_PERIODS, get_cell_indices
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.resolutions import (
    TURNS,
    Measure,
    Resolution,
    join_keys,
    split_keys,
)
from ghostfleet_assets.prior.model.route_prior import RoutedRequests
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL, find_cells

HALF_EDGES = "half_edges"
"""The candidate that measures both tables of `HALF_EDGE_AXES`."""

_MAX_CELL_COUNT = 120_000
"""Bounds the time that a sparse table's noise takes to draw, and its size in the ledger."""


class Task(NamedTuple):
    """A question that planners ask of a release.

    Attributes:
        importance: The gain from removing all of its usual error, relative to the other tasks.
        usual_error: The relative error of the coarse model's cells, before the probe.
        resolved_fractions: For each table that could answer it, the fraction of its error that
            lies at or above that table's resolution. The first table is the probe.
        error_multiplier: The error of the cells that planners use, over that of all cells. It is
            large for events, which are a few large deviations.
    """

    importance: float
    usual_error: float
    resolved_fractions: dict[Resolution | str, float]
    error_multiplier: float = 1


def build_workload(counts: NoisyCounts, spend_count: int) -> dict[str, Task]:
    """List the tasks. No square or slot is specific to a city: the noise chooses among them."""
    # Rounded, so that successive spends usually measure the same table.
    reference = round(100 * 1.25 ** round(math.log(estimate_travel_time_index(counts), 1.25)))

    def build_resolutions(
        measure: Measure, sizes_m: dict[int, float], slots: dict[int, float]
    ) -> dict[Resolution | str, float]:
        reference_percent = reference if measure == Measure.SPEEDS else 0
        return {
            Resolution(measure, size_m, slot_hours, reference_percent): size_fraction
            * slot_fraction
            for size_m, size_fraction in sizes_m.items()
            for slot_hours, slot_fraction in slots.items()
        }

    ends = build_resolutions(Measure.ENDS, {360: 0.45, 720: 0.3, 1440: 0.15}, {24: 1})
    curbs = build_resolutions(Measure.CURBS, {180: 0.55, 90: 1, 360: 0.3, 720: 0.15}, {4: 1})
    flows = build_resolutions(Measure.FLOWS, {1440: 1, 2880: 0.5}, {4: 1})
    dates = build_resolutions(Measure.EVENTS, {1440: 1, 2880: 0.45}, {4: 1, 24: 0.3})
    events = build_resolutions(Measure.EVENTS, {510: 1, 720: 0.7}, {2: 1})
    speeds = build_resolutions(
        Measure.SPEEDS, {400: 0.65, 200: 1, 800: 0.45, 1600: 0.3}, {4: 1, 24: 0.5}
    )
    # A feed of one date has no usual day from which a date could depart.
    date_weight = 1 - 1 / (len(counts.days) * spend_count)
    return {
        "demand by location": Task(10, 1, {HALF_EDGES: 1, **ends}),
        "stands": Task(3, 1, build_resolutions(Measure.CURBS, {40: 1}, {24: 1})),
        "demand by curb and time": Task(8, 0.55, curbs, error_multiplier=1.5),
        "demand by date": Task(4 * date_weight, 0.2, dates, error_multiplier=2),
        "events": Task(8 * date_weight, 0.4, events, error_multiplier=5),
        "origin-destination flows": Task(2, 0.3, {names.ZONE_PAIR: 1, **flows}),
        "link flows": Task(20, 0.5, {names.ROAD_USE: 1}),
        "turn flows": Task(2.5, 0.5, {TURNS: 1}),
        "speeds": Task(13, 0.55, speeds, error_multiplier=0.5),
    }


@dataclass(frozen=True)
class TripSample:
    """Real or simulated trips.

    Attributes:
        requests: For the tables of demand. A simulation has more of these than it has routes.
        routed: For the tables of roads.
        periods: The travel period of each of `routed`.
    """

    requests: TripRequests
    routed: RoutedTrips
    periods: Ints


def simulate_coarse_model(
    counts: NoisyCounts, features: NetworkFeatures, interval_s: float, rng: np.random.Generator
) -> TripSample:
    """Fit demand to the counts so far, and drive it at uniform speeds on the fastest routes."""
    network, demand = features.network, fit_demand(counts, features, rng, proposals_per_trip=1)
    route_choice = initialize_route_choice(
        demand.weekly[names.INTERNAL].origin_probabilities, network, rng
    )
    travel_time = initialize_travel_time(counts, network, interval_s)
    route_count = int(np.clip(counts.total_trip_count / 5, 2000, 50_000))
    routed = RoutedRequests.sample(features, demand, route_choice, route_count, rng)
    candidates = travel_time.propose_candidates(network, routed.route_spans, routed.axes, rng)
    plans = routed.to_plans(travel_time, candidates, rng)
    return TripSample(
        demand.sample_requests(features, 6 * route_count, rng),
        Motion.simulate(plans, rng).to_routed_trips(plans, network, travel_time.edge_seconds),
        TRAVEL_PERIODS[routed.requests.week_hour],
    )


@dataclass(frozen=True)
class Candidate:
    """A table that the adaptive round can measure, with its cells chosen from DP outputs.

    Attributes:
        table: A sparse table's resolution, `HALF_EDGES`, or the name of a dense table.
        keys: A sparse table's cells.
    """

    table: Resolution | str
    keys: Ints
    counts: NoisyCounts
    features: NetworkFeatures

    @classmethod
    def from_simulation(
        cls,
        table: Resolution | str,
        simulated: TripSample,
        counts: NoisyCounts,
        features: NetworkFeatures,
    ) -> Candidate:
        """Select the busiest simulated locations of a sparse table, in every time slot."""
        if isinstance(table, str):
            return cls(table, np.empty(0, np.int64), counts, features)
        if table == TURNS:
            keys = np.setdiff1d(road_counts.compute_turn_keys(features), [NO_CELL])
            use = road_counts.build_turn_contributions(simulated.routed.routes, features, keys).sum(
                axis=0
            )
            return cls(table, _select_busiest(keys, use, _MAX_CELL_COUNT), counts, features)
        if table.measure == Measure.SPEEDS:
            keys = road_counts.compute_speed_keys(features, table)
            slots = np.unique(split_keys(keys[:, 0])[1])
            keys = keys[0, simulated.routed.routes.edges]
        else:
            keys = table.compute_request_keys(simulated.requests, features)
            slots = list_slots(table, counts.days)
        locations, use = np.unique(split_keys(keys[keys != NO_CELL])[0], return_counts=True)
        # The limit is for about a month. Later dates add as many cells again, with their own trips.
        slot_count = min(len(slots), 32 * table.slots_per_day)
        locations = _select_busiest(locations, use, _MAX_CELL_COUNT // max(slot_count, 1))
        return cls(table, join_keys(locations[:, None], slots).ravel(), counts, features)

    @property
    def is_dated(self) -> bool:
        """Whether each cell belongs to one date."""
        return isinstance(self.table, Resolution) and self.table.is_dated

    @property
    def end_count(self) -> int:
        """The number of cells of a table of demand to which one trip adds."""
        if isinstance(self.table, str):
            return 1 + (self.table == HALF_EDGES)
        return self.table.end_count

    def build_contributions(self, sample: TripSample) -> tuple[csr_array, csr_array]:
        """Return each trip's unclipped row, and its change per unit of relative error.

        Row i depends on trip i alone. A trip's ends each add `1 / sqrt(end_count)`.
        """
        table, features, requests = self.table, self.features, sample.requests
        if table == names.ROAD_USE:
            matrix = road_counts.build_use_contributions(sample.routed.routes, features.network)
        elif table == TURNS:
            matrix = road_counts.build_turn_contributions(sample.routed.routes, features, self.keys)
        elif isinstance(table, Resolution) and table.measure == Measure.SPEEDS:
            return road_counts.build_speed_contributions(
                sample.routed, sample.periods, features, table, self.keys
            )
        else:
            matrix = build_end_contributions(*self._find_request_cells(requests))
        return matrix, matrix

    def _find_request_cells(self, requests: TripRequests) -> tuple[Ints, int]:
        if isinstance(self.table, Resolution):
            keys = self.table.compute_request_keys(requests, self.features)
            return find_cells(self.keys, keys), len(self.keys)
        cells: Ints
        if self.table == HALF_EDGES:
            half_edge_count = len(self.features.half_edge_xy)
            cells = requests.endpoints + np.arange(2) * half_edge_count
            cell_count = 2 * half_edge_count
        else:
            axes = requests.build_axes(self.features, self.counts.binning.half_edge_zones)
            cells = get_cell_indices(self.table, axes)[:, None]
            cell_count = axes[names.ORIGIN_ZONE].size ** 2
        return np.where(requests.strata[:, None] == 0, cells, NO_CELL), cell_count


def build_end_contributions(cells: Ints, cell_count: int) -> csr_array:
    """Build rows of norm at most 1 from the distinct `cells`, shape `(trip_count, end_count)`."""
    trip_count, end_count = cells.shape
    values = np.full(cells.size, 1 / math.sqrt(end_count))
    return road_counts.build_matrix(
        np.arange(trip_count + 1) * end_count, cells.ravel(), values, cell_count
    )


def list_slots(resolution: Resolution, days: Ints) -> Ints:
    """Return the time slots of a table of demand, in increasing order."""
    slots = np.arange(resolution.slots_per_day)
    return (days[:, None] * len(slots) + slots).ravel() if resolution.is_dated else slots


def _select_busiest(keys: Ints, use: Floats | Ints, max_count: int) -> Ints:
    busiest = np.argsort(-use, kind="stable")[: min(max_count, np.count_nonzero(use))]
    return np.sort(keys[busiest])
