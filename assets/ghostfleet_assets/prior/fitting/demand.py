"""The fit of the demand model: each stratum's usual week, and then the sparse tables."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import ROAD_CLASSES
from ghostfleet_assets.core.ragged import compute_group_means, sum_groups
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.fitting.hours import (
    estimate_hourly_weights,
    estimate_week_hour_probabilities,
)
from ghostfleet_assets.prior.fitting.roads import build_edge_groupings
from ghostfleet_assets.prior.fitting.zoning import estimate_half_edge_probabilities
from ghostfleet_assets.prior.model import raking
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import ENDPOINTS, ZONES_PER_DISTRICT
from ghostfleet_assets.prior.model.demand import DemandModel, WeeklyDemand, normalize_hours
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.requests import get_external_ends
from ghostfleet_assets.prior.model.resolutions import (
    DEMAND_MEASURES,
    Resolution,
    coarsen_locations,
    join_keys,
    split_keys,
)
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_ratio, estimate_probabilities
from ghostfleet_assets.prior.model.sparse_counts import NO_CELL, SparseFactors, find_cells
from ghostfleet_assets.prior.model.tables import DEMAND_TABLES

_MIN_STATION_Z = 5.0
"""Noise alone reaches this in about one of three million half-edges."""
_MIN_STRATUM_Z = 4.0
_MIN_TRIP_COUNT, _MAX_TRIP_COUNT = 20_000, 300_000
"""The range of fleet sizes over which the number of proposals grows."""


def fit_demand(
    counts: NoisyCounts,
    features: NetworkFeatures,
    rng: np.random.Generator,
    *,
    proposals_per_trip: float = 5,
) -> DemandModel:
    """Fit the demand model. Fewer `proposals_per_trip` give a quicker and coarser fit."""

    def count_proposals(trip_count: float) -> int:
        return int(proposals_per_trip * np.clip(trip_count, _MIN_TRIP_COUNT, _MAX_TRIP_COUNT))

    week_hours = estimate_week_hour_probabilities(counts)
    hourly_weights = estimate_hourly_weights(counts, week_hours)
    demand = DemandModel({}, np.empty(0), counts.days, hourly_weights, {})
    weekly, trip_counts = {}, []
    for stratum, ends in _estimate_end_probabilities(counts, features).items():
        stratum_counts = counts.select_stratum(stratum)
        trip_counts.append(stratum_counts.trip_count)
        model = _build_proposal_distribution(stratum_counts, features, ends, week_hours)
        local_hour = demand.sample_hours(count_proposals(trip_counts[-1]), rng)
        proposals = model.propose_requests(local_hour, names.STRATA.index(stratum), rng)
        axes = proposals.build_axes(features, model.half_edge_zones)
        tables = [name for name in DEMAND_TABLES if name != names.DISTRICT_PAIR]
        factors = raking.fit_factors(
            stratum_counts, tables, axes, np.ones(len(proposals)), sweep_count=3
        )
        weekly[stratum] = replace(model, factors=factors)
    demand = replace(demand, weekly=weekly, stratum_weights=np.array(trip_counts))
    proposal_count = count_proposals(sum(trip_counts))
    return replace(
        demand, factors=_fit_sparse_factors(counts, features, demand, proposal_count, rng)
    )


def _estimate_end_probabilities(
    counts: NoisyCounts, features: NetworkFeatures
) -> dict[str, list[Floats]]:
    """Return the origins and destinations, by half-edge, of each significant stratum."""
    attractiveness = _estimate_attractiveness(counts, features)
    internal = [
        estimate_half_edge_probabilities(counts, features, end, attractiveness) for end in ENDPOINTS
    ]
    strata = {names.INTERNAL: internal}
    if not counts.list_measured(names.STATION_AXES):
        return strata
    stations = [_estimate_station_counts(counts, table) for table in names.STATION_AXES]
    for index, stratum in enumerate(names.STRATA[1:], start=1):
        stratum_counts, is_external = counts.select_stratum(stratum), get_external_ends(index)
        total, variance = stratum_counts.flatten_table(names.TRIP_TOTAL)
        has_stations = all(stations[end].any() for end in np.flatnonzero(is_external))
        if has_stations and total[0] > _MIN_STRATUM_Z * np.sqrt(variance[0]):
            strata[stratum] = [
                stations[end] / stations[end].sum()
                if is_external[end]
                else estimate_half_edge_probabilities(stratum_counts, features, end, internal[end])
                for end in ENDPOINTS
            ]
    return strata


def _estimate_station_counts(counts: NoisyCounts, table: str) -> Floats:
    """Keep only the significant counts: any other half-edge would be a false external station."""
    noisy, variance = counts.flatten_table(table)
    return np.where(noisy > _MIN_STATION_Z * np.sqrt(variance), noisy, 0)


def _estimate_attractiveness(counts: NoisyCounts, features: NetworkFeatures) -> Floats:
    """Return each half-edge's prior weight as an endpoint.

    It grows sublinearly with traffic, and is small on motorways.
    """
    network = features.network
    traffic: Floats = np.ones(network.edge_count)
    if counts.list_measured([names.ROAD_USE]):
        traffic = estimate_probabilities(
            *counts.flatten_table(names.ROAD_USE), traffic, groupings=build_edge_groupings(features)
        )
    traffic = np.maximum(traffic, traffic[features.reverse_edges])
    frontage_m = network.edge_length_m.clip(max=200)
    attractiveness: Floats = (traffic * frontage_m) ** 0.7
    attractiveness[network.edge_class == ROAD_CLASSES.index("motorway")] *= 0.02
    return attractiveness[features.half_edge_edges]


def _build_proposal_distribution(
    counts: NoisyCounts, features: NetworkFeatures, ends: list[Floats], week_hours: Floats
) -> WeeklyDemand:
    zones, (origins, destinations) = counts.binning.half_edge_zones, ends
    flows = _compute_gravity_flows(features.half_edge_xy, zones // ZONES_PER_DISTRICT, *ends)
    pair_probabilities = counts.estimate_probabilities(names.DISTRICT_PAIR, flows)
    return WeeklyDemand(zones, pair_probabilities, origins, destinations, week_hours, {})


def _compute_gravity_flows(
    half_edge_xy: Floats, districts: Ints, origins: Floats, destinations: Floats
) -> Floats:
    """Return a gravity model's relative flows, shape `(district_count, district_count)`."""
    outflows, inflows = sum_groups(districts, origins), sum_groups(districts, destinations)
    centers = compute_group_means(districts, half_edge_xy, origins + destinations + 1e-12)
    distances_m = compute_norms(centers[:, None] - centers)
    mean_distance_m = outflows @ distances_m @ inflows
    flows: Floats = np.outer(outflows, inflows) / (1 + distances_m / (mean_distance_m + 1))
    return flows


def _fit_sparse_factors(
    counts: NoisyCounts,
    features: NetworkFeatures,
    demand: DemandModel,
    proposal_count: int,
    rng: np.random.Generator,
) -> dict[str, SparseFactors]:
    """Rake `demand` to each sparse table once: all-day ones first, then coarse ones."""
    resolutions = sorted(
        (r for r in map(Resolution.from_name, counts.sparse) if r.measure in DEMAND_MEASURES),
        key=lambda r: (DEMAND_MEASURES.index(r.measure), -r.slot_hours, -r.cell_size_m),
    )
    if not resolutions:
        return {}
    requests, weights = demand.propose_requests(features, proposal_count, rng)
    first_day, factors = counts.days[0], {}
    for resolution in resolutions:
        table = counts.sparse[resolution.name]
        cells = find_cells(table.keys, resolution.compute_request_keys(requests, features))
        is_measured = cells != NO_CELL
        end_weights = np.broadcast_to(weights[:, None], cells.shape)
        totals: Floats = np.full(1, weights.sum())
        if resolution.is_dated:
            day_totals = sum_groups(
                requests.local_hour // 24 - first_day, weights, np.ptp(counts.days) + 1
            )
            totals = day_totals[resolution.get_days(table.keys) - first_day].clip(1)
        fractions = (
            sum_groups(cells[is_measured], end_weights[is_measured], len(table.keys)) / totals
        )
        ratios = estimate_posterior_ratio(
            table.values,
            table.variances,
            fractions * table.exposures.clip(1),
            groupings=_build_groupings(resolution, table.keys),
            overdispersion=1 + counts.total_trip_count / proposal_count,
        )
        # An unmeasured cell has a factor of 1, which must therefore be the mean at each end.
        ends = resolution.get_cell_ends(table.keys)
        ratios /= compute_group_means(ends, ratios, fractions + 1e-12)[ends]
        factors[resolution.name] = SparseFactors(table.keys, ratios)
        weights = normalize_hours(
            requests.local_hour, weights * np.append(ratios, 1)[cells].prod(axis=1)
        )
    return factors


def _build_groupings(resolution: Resolution, keys: Ints) -> list[Ints]:
    """Group the cells for shrinkage: by time, by location, and by wider squares in each slot."""
    locations, slots = split_keys(keys)
    wide, wider = (coarsen_locations(locations, level) for level in (1, 2))
    groupings = [slots, locations] if resolution.slot_hours < 24 or resolution.is_dated else []
    groupings += [join_keys(wider, slots), join_keys(wide, slots // 2), join_keys(wide, slots)]
    if resolution.is_dated:  # An event often spans two slots.
        groupings += [join_keys(locations, (slots + parity) // 2) for parity in (0, 1)]
    return [np.unique(groups, return_inverse=True)[1] for groups in groupings]
