"""The histograms that every spend measures, with their L2 sensitivities and budget weights."""

import math
from dataclasses import replace

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Ints
from ghostfleet_assets.prior.measurement.coverage_queries import COVERAGE_WEIGHTS
from ghostfleet_assets.prior.measurement.empty_leg_queries import EMPTY_LEG_WEIGHTS
from ghostfleet_assets.prior.measurement.query import PER_TRIP, Query
from ghostfleet_assets.prior.measurement.shift_queries import SHIFT_WEIGHTS
from ghostfleet_assets.prior.measurement.workload import build_end_contributions, list_slots
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model import tables
from ghostfleet_assets.prior.model.axes import (
    Axes,
    BinningScheme,
    get_cell_indices,
    get_table_shape,
)
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.requests import TripRequests, get_external_ends
from ghostfleet_assets.prior.model.resolutions import HOURLY
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL, find_cells
from ghostfleet_assets.privacy.training_set import TrainingSet

_TRIP_TABLES = (
    tables.DEMAND_TABLES
    | {tables.append_slow_axis(name): weight for name, weight in tables.DELAY_TABLES.items()}
    | tables.TRAVEL_TIME_TABLES
    | tables.TRACK_TABLES
)
_SECOND_ROUND_TABLES = {name: weight for name, weight in _TRIP_TABLES.items() if weight}
WEIGHTS = (
    tables.FIRST_ROUND_TABLES
    | _SECOND_ROUND_TABLES
    | {HOURLY.name: 2.6}
    | SHIFT_WEIGHTS
    | EMPTY_LEG_WEIGHTS
    | COVERAGE_WEIGHTS
)
"""By stored table name: its percentage of mu squared. The adaptive round has the rest."""


def build_first_round_queries(
    real: TrainingSet, requests: TripRequests, features: NetworkFeatures
) -> dict[str, Query]:
    """Build the queries whose bins depend on the map alone. `requests` are those of `real`."""
    axes, strata = tables.build_first_round_axes(real.routed, requests, features), requests.strata
    queries = {
        names.TRIP_TOTAL: _build_query(_split_by_stratum(names.TRIP_TOTAL, strata), axes),
        names.DURATION_RATIO: _build_query({names.DURATION_RATIO: strata == 0}, axes),
    }
    for endpoint, name in enumerate(names.GRID_CELL_AXES):
        masks = _split_by_stratum(name, strata).items()
        inner_masks = {
            table: mask
            for stratum, (table, mask) in enumerate(masks)
            if not get_external_ends(stratum)[endpoint]
        }
        station_mask = {names.STATION_AXES[endpoint]: requests.external_ends[:, endpoint]}
        queries[name] = _build_query(inner_masks | station_mask, axes)
    return queries


def build_second_round_queries(
    real: TrainingSet,
    requests: TripRequests,
    features: NetworkFeatures,
    binning: BinningScheme,
    interval_s: float,
) -> dict[str, Query]:
    """Build the other dense queries. `binning` and `interval_s` must be public or DP outputs."""
    axes = tables.build_second_round_axes(real.routed, requests, features, binning, interval_s)
    strata = requests.strata
    return {
        name: _build_query(
            _split_by_stratum(name, strata)
            if name in tables.DEMAND_TABLES
            else {name: strata == 0},
            axes,
        )
        for name in _SECOND_ROUND_TABLES
    }


def build_hourly_query(requests: TripRequests, days: Ints) -> Query:
    """Build the query of departures in each hour of `days`, which must be DP outputs."""
    hours = list_slots(HOURLY, days)
    contributions = build_end_contributions(
        find_cells(hours, requests.local_hour[:, None]), len(hours)
    )
    # A vehicle's trips of one day fall in about ten hours.
    return Query(contributions, hours.shape, replace(PER_TRIP, overlap=0.08))


def _split_by_stratum(table: str, strata: Ints) -> dict[str, Bools]:
    return {
        names.get_stratum_table(stratum, table): strata == index
        for index, stratum in enumerate(names.STRATA)
    }


def _build_query(masks: dict[str, Bools], axes: Axes) -> Query:
    """Build one query of several tables, given the disjoint masks of their trips."""
    shapes = {table: get_table_shape(table, axes) for table in masks}
    first_table = next(iter(masks))
    cells, cell_count = np.full(len(masks[first_table]), NO_CELL), 0
    for table, mask in masks.items():
        cells[mask] = cell_count + get_cell_indices(table, axes)[mask]
        cell_count += math.prod(shapes[table])
    shape = shapes.pop(first_table)
    bound = replace(PER_TRIP, overlap=math.prod(shape) ** -0.5)
    return Query(build_end_contributions(cells[:, None], cell_count), shape, bound, shapes)
