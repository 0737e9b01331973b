"""The transfer of noisy counts and zones from one version of a road network to another.

This is post-processing of DP outputs and public maps, and costs no privacy budget.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.network_mapping import UNMATCHED, match_edges, reproject_points
from ghostfleet_assets.core.ragged import sum_groups
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import ZONES_PER_DISTRICT, BinningScheme
from ghostfleet_assets.prior.model.network_features import (
    HALF_EDGE_FRACTIONS,
    NetworkFeatures,
    get_grid_cells,
    get_grid_keys,
)
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.resolutions import SQUARE_COUNT, Resolution, get_squares
from ghostfleet_assets.prior.model.tables import GRID_CELL_SIZE_M
from ghostfleet_resources.errors import InputError

_MIN_RETAINED_FRACTION = 0.8
"""A zone that retains this fraction of its street length keeps its counts unchanged."""
_TRIP_SIZE_TABLES = (
    names.DISPLACEMENT,
    names.HOUR_BY_DISPLACEMENT,
    names.DURATION,
    names.TRACK_LENGTH,
)
"""A cropped map has too few long trips to match these: raking would put them all in its corners."""
_MIN_MEAN_ZONE_SCALE = 0.95
"""A map on which the zones' counts are reduced to less than this, on average, is cropped."""
_MIN_TRIP_COUNT_SNR = 3
"""Counts are scaled up only from spends whose trip total is this many noise deviations above 0."""


def merge_counts_on_network(
    measurements: Sequence[tuple[NoisyCounts, RoadNetwork]], network: RoadNetwork
) -> NoisyCounts:
    """Transfer each spend's counts to `network`, and merge them.

    The counts of unchanged edges, half-edges and grid cells are kept. A cell that only some spends
    measured is scaled up, with its noise, by the ratio of all trips to those spends' trips. A cell
    that none measured gets an infinite variance, so that fitting uses its prior weight. The counts
    of a zone that lost much of its street length are reduced accordingly, and if many zones did,
    that spend's distributions of trip length and duration are treated as unmeasured.

    Args:
        measurements: Each spend's counts, oldest first, with the network on which they were
            measured. Their binning schemes must derive from a single one by `remap_binning_scheme`.
        network: The network of the result.

    Raises:
        InputError: If `network` has fewer half-edges than there are zones.
    """
    new_features = NetworkFeatures(network)
    mappings: list[_NetworkMapping] = []
    spend_counts, binning = [], None
    for counts, old_network in measurements:
        if _is_same_network(old_network, network):
            spend_counts.append(counts)
            binning = binning or counts.binning
            continue
        # Consecutive spends usually share a network, and so a mapping.
        if not (mappings and _is_same_network(mappings[-1].old.network, old_network)):
            mappings.append(_NetworkMapping(NetworkFeatures(old_network), new_features))
        spend_counts.append(mappings[-1].transfer_counts(counts))
    binning = binning or mappings[0].transfer_binning(measurements[0][0].binning)

    merged = NoisyCounts.merge_counts(spend_counts)
    values, variances = dict(merged.values), dict(merged.variances)
    for table, variance in merged.variances.items():
        if np.isinf(variance).any():
            values[table], variances[table] = _merge_incomplete_table(spend_counts, table)
    return replace(merged, values=values, variances=variances, binning=binning)


def remap_binning_scheme(
    binning: BinningScheme, old_network: RoadNetwork, new_network: RoadNetwork
) -> BinningScheme:
    """Transfer the zones to `new_network`, keeping their numbers and their count.

    An unchanged half-edge keeps its zone, and any other takes that of the nearest old half-edge.
    A zone that would be empty is given the nearest half-edge that another zone can spare, so that
    every table keeps its shape and every district can be sampled.

    Raises:
        InputError: If `new_network` has fewer half-edges than there are zones.
    """
    if _is_same_network(old_network, new_network):
        return binning
    return _NetworkMapping(
        NetworkFeatures(old_network), NetworkFeatures(new_network)
    ).transfer_binning(binning)


def _is_same_network(first: RoadNetwork, second: RoadNetwork) -> bool:
    """Return whether the nodes and edges are equal. Tags and banned turns index no counts."""
    first, second = first.to_bare_graph(), second.to_bare_graph()
    return all(
        np.array_equal(getattr(first, field.name), getattr(second, field.name))
        for field in fields(RoadNetwork)
    )


def _merge_incomplete_table(
    spend_counts: Sequence[NoisyCounts], table: str
) -> tuple[Floats, Floats]:
    """Return the merged counts and variances of a table that has unmeasured cells."""
    tables = [counts.values[table] for counts in spend_counts if table in counts.values]
    unmeasured = np.full(tables[0].shape, np.inf)
    spend_variances = np.stack([c.variances.get(table, unmeasured) for c in spend_counts], axis=-1)
    is_measured = np.isfinite(spend_variances)
    values = np.add.reduce(tables)
    variances = spend_variances.sum(axis=-1, where=is_measured)

    trip_counts = np.array([counts.values[names.TRIP_TOTAL][0] for counts in spend_counts])
    trip_variances = np.array([counts.variances[names.TRIP_TOTAL][0] for counts in spend_counts])
    measured_trips = is_measured @ trip_counts
    is_complete = is_measured.all(axis=-1)
    is_scalable = measured_trips > _MIN_TRIP_COUNT_SNR * np.sqrt(is_measured @ trip_variances)
    scales = np.ones(values.shape)
    np.divide(trip_counts.sum(), measured_trips, out=scales, where=is_scalable & ~is_complete)
    # Noise can make the other spends' total negative.
    scales, is_usable = scales.clip(1), is_complete | is_scalable
    return (
        np.where(is_usable, values * scales, 0),
        np.where(is_usable, variances * scales**2, np.inf),
    )


def _reweight_table(
    table: str, values: Floats, variances: Floats, axis_scales: Mapping[str, Floats]
) -> tuple[Floats, Floats]:
    """Multiply the counts by the scales of their bins, keeping the total, which raking assumes."""
    scales: Floats = np.ones(values.shape)
    for name, bin_indices in zip(names.split_axes(table), np.indices(values.shape), strict=True):
        if name in axis_scales:
            scales *= axis_scales[name][bin_indices]
    # The positive part, because the sum of a small spend's noisy counts can be near 0.
    mean_scale = np.average(scales, weights=values.clip(1e-9)) if values.size else 1
    return values * scales / mean_scale, variances / mean_scale**2


@dataclass(frozen=True)
class _NetworkMapping:
    """The correspondence between the histogram cells of two networks.

    A transfer matrix has shape `(new_cell_count, old_cell_count)`. Its entries are the fractions of
    each old cell that go to each new cell, and an empty row is a cell without a counterpart.
    """

    old: NetworkFeatures
    new: NetworkFeatures

    def transfer_counts(self, counts: NoisyCounts) -> NoisyCounts:
        """Return `counts` with its tables, but not its binning scheme, on the new network."""
        values, variances = dict(counts.values), dict(counts.variances)
        for table in values:
            if (
                matrix := self._transfer_matrices.get(names.join_axes(*names.split_axes(table)))
            ) is None:
                continue
            values[table] = matrix @ values[table]
            # Linear in the fractions rather than quadratic: splitting a cell adds no precision.
            is_measured = np.diff(matrix.indptr) > 0
            variances[table] = np.where(is_measured, (matrix @ variances[table]).T, np.inf).T

        # Without this, raking would move the trips of a removed area to the rest of its zone.
        old_zones, new_zones = counts.binning.half_edge_zones, self._transfer_zones(counts.binning)
        zone_scales = self._compute_area_scales(old_zones, new_zones)
        if zone_scales.min() < 1:
            district_scales = self._compute_area_scales(
                old_zones // ZONES_PER_DISTRICT, new_zones // ZONES_PER_DISTRICT
            )
            axis_scales = dict.fromkeys(names.ZONE_AXES, zone_scales)
            axis_scales |= dict.fromkeys(names.DISTRICT_AXES, district_scales)
            for table in values:
                values[table], variances[table] = _reweight_table(
                    table, values[table], variances[table], axis_scales
                )
        if zone_scales.mean() < _MIN_MEAN_ZONE_SCALE:
            for table in _TRIP_SIZE_TABLES:
                values[table] = np.zeros_like(values[table])
                variances[table] = np.full_like(variances[table], np.inf)
        sparse = {
            name: table.take(self._mask_intact_cells(Resolution.from_name(name), table.keys))
            for name, table in counts.sparse.items()
        }
        sparse = {name: table for name, table in sparse.items() if len(table.keys)}
        return replace(counts, values=values, variances=variances, sparse=sparse)

    def _mask_intact_cells(self, resolution: Resolution, keys: Ints) -> Bools:
        """Mask a sparse table's cells whose squares keep their position and most streets."""
        if not resolution.cell_size_m or self.old.network.crs != self.new.network.crs:
            return np.full(len(keys), not resolution.cell_size_m)
        old_counts, new_counts = (
            np.bincount(get_squares(side.curb_xy, resolution.cell_size_m), minlength=SQUARE_COUNT)
            for side in (self.old, self.new)
        )
        is_intact = new_counts >= _MIN_RETAINED_FRACTION * old_counts
        return np.all(is_intact[resolution.get_cell_squares(keys)], axis=0)

    def transfer_binning(self, binning: BinningScheme) -> BinningScheme:
        """Return `binning` with a zone for each half-edge of the new network."""
        return replace(binning, half_edge_zones=self._transfer_zones(binning))

    def _transfer_zones(self, binning: BinningScheme) -> Ints:
        old_zones, new_xy = binning.half_edge_zones, self.new.half_edge_xy
        zone_count = int(old_zones.max()) + 1
        if len(new_xy) < zone_count:
            raise InputError(
                f"The new map has {len(new_xy) // 2:,} streets, too few for the model's "
                f"{zone_count} zones. Run `ghostfleet update-map` with a map of the fleet's area."
            )
        zones = old_zones[self._nearest_old_half_edges]
        new_half_edges, old_half_edges = self._half_edge_pairs
        zones[new_half_edges] = old_zones[old_half_edges]
        for empty_zone in np.setdiff1d(old_zones, zones):
            distances_m = compute_norms(new_xy - self._old_xy[old_zones == empty_zone].mean(axis=0))
            is_spare = np.bincount(zones)[zones] > 1
            zones[np.where(is_spare, distances_m, np.inf).argmin()] = empty_zone
        return zones

    def _compute_area_scales(self, old_areas: Ints, new_areas: Ints) -> Floats:
        """Return the multiplier of each zone's or district's counts, given each half-edge's."""
        old_length_m = sum_groups(
            old_areas, self.old.network.edge_length_m[self.old.half_edge_edges]
        )
        new_length_m = sum_groups(
            new_areas, self.new.network.edge_length_m[self.new.half_edge_edges]
        )
        return np.minimum(new_length_m / (_MIN_RETAINED_FRACTION * old_length_m), 1)

    @cached_property
    def _old_xy(self) -> Floats:
        """The midpoints of the old half-edges, in the new network's projection."""
        return reproject_points(self.old.half_edge_xy, self.old.network.crs, self.new.network.crs)

    @cached_property
    def _nearest_old_half_edges(self) -> Ints:
        """The old half-edge that is nearest to each new one."""
        nearest: Ints = KDTree(self._old_xy).query(self.new.half_edge_xy)[1]
        return nearest

    @cached_property
    def _edge_pairs(self) -> tuple[Ints, Ints]:
        """The new and the old index of each unchanged edge."""
        matches = match_edges(self.old.network, self.new.network)
        new_edges = np.flatnonzero(matches != UNMATCHED)
        return new_edges, matches[new_edges]

    @cached_property
    def _half_edge_pairs(self) -> tuple[Ints, Ints]:
        """The new and the old index of each half of an edge that is unchanged in some direction."""
        new_edges, old_edges = (edges.repeat(2) for edges in self._edge_pairs)
        fractions = np.resize(HALF_EDGE_FRACTIONS, len(new_edges))
        pairs = [
            self.new.find_half_edges(new_edges, fractions),
            self.old.find_half_edges(old_edges, fractions),
        ]
        new_half_edges, old_half_edges = np.unique(pairs, axis=1)
        return new_half_edges, old_half_edges

    @cached_property
    def _transfer_matrices(self) -> dict[str, csr_array]:
        """The transfer matrix of each table whose cells are parts of the network."""
        edge_matrix = _build_transfer_matrix(
            *self._edge_pairs, (self.new.network.edge_count, self.old.network.edge_count)
        )
        half_edge_matrix = _build_transfer_matrix(
            *self._half_edge_pairs, (len(self.new.half_edge_xy), len(self._old_xy))
        )
        return (
            dict.fromkeys((names.ROAD_USE, names.ROAD_DWELL), edge_matrix)
            | dict.fromkeys(
                (*names.HALF_EDGE_AXES, *names.STATION_AXES, names.EMPTY_STANDS), half_edge_matrix
            )
            | dict.fromkeys((*names.GRID_CELL_AXES, names.EMPTY_MOVING), self._build_grid_matrix())
        )

    def _build_grid_matrix(self) -> csr_array:
        """Divide each old grid cell among the new cells that contain its half-edges.

        The grids coincide unless the projection has changed.
        """
        old_cells = get_grid_cells(self.old.half_edge_xy, GRID_CELL_SIZE_M)
        new_keys = np.unique(get_grid_keys(self.new.half_edge_xy, GRID_CELL_SIZE_M))
        keys = get_grid_keys(self._old_xy, GRID_CELL_SIZE_M)
        is_kept, shape = np.isin(keys, new_keys), (len(new_keys), int(old_cells.max()) + 1)
        new_cells = np.searchsorted(new_keys, keys[is_kept])
        return _build_transfer_matrix(new_cells, old_cells[is_kept], shape)


def _build_transfer_matrix(new_cells: Ints, old_cells: Ints, shape: tuple[int, int]) -> csr_array:
    """Divide each old cell equally among its pairs `(new_cells[i], old_cells[i])`."""
    matrix = csr_array((np.ones(len(new_cells)), (new_cells, old_cells)), shape)
    matrix.data /= np.bincount(old_cells)[matrix.indices]
    return matrix
