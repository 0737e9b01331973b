"""The density of trip endpoints, and the binning scheme derived from the first round of counts."""

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.ragged import sum_groups
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import DURATION_RATIO_BOUNDS, ENDPOINTS, BinningScheme
from ghostfleet_assets.prior.model.network_features import NetworkFeatures, get_grid_cells
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms
from ghostfleet_assets.prior.model.shrinkage import estimate_posterior_ratio, estimate_probabilities
from ghostfleet_assets.prior.model.tables import GRID_CELL_SIZE_M
from ghostfleet_assets.prior.model.weighted_sampling import invert_histogram_cdf

_MIN_TREE_DEPTH, _MAX_TREE_DEPTH = 4, 9


def estimate_half_edge_probabilities(
    counts: NoisyHistograms, features: NetworkFeatures, endpoint: int, prior_weights: Floats
) -> Floats:
    """Estimate the distribution of `endpoint` (`ORIGIN` or `DESTINATION`) over the half-edges.

    `prior_weights`, of shape `(half_edge_count,)`, is corrected by grid cell, node and half-edge.
    """
    cells = get_grid_cells(features.half_edge_xy, GRID_CELL_SIZE_M)
    cell_xy = features.half_edge_xy[np.unique(cells, return_index=True)[1]]
    coarser_cells = [get_grid_cells(cell_xy, GRID_CELL_SIZE_M * scale) for scale in (16, 8, 4, 2)]
    cell_weights = sum_groups(cells, prior_weights)
    cell_probabilities = estimate_probabilities(
        *counts.flatten_table(names.GRID_CELL_AXES[endpoint]), cell_weights, groupings=coarser_cells
    )
    expected = prior_weights * (cell_probabilities / cell_weights)[cells] * counts.trip_count
    for table in counts.list_measured([names.HALF_EDGE_AXES[endpoint]]):
        expected *= estimate_posterior_ratio(
            *counts.flatten_table(table), expected, groupings=[features.half_edge_nodes]
        )
    return expected / float(expected.sum())


def build_binning_scheme(counts: NoisyHistograms, features: NetworkFeatures) -> BinningScheme:
    """Derive the zones and the median duration ratio from the noisy `FIRST_ROUND_TABLES`.

    This is post-processing, so the second round of queries may depend on the result.
    """
    probabilities = counts.estimate_probabilities(names.DURATION_RATIO)
    (median,) = invert_histogram_cdf(probabilities, DURATION_RATIO_BOUNDS, np.array([0.5]))
    return BinningScheme(_build_zones(counts, features), float(median))


def _build_zones(counts: NoisyHistograms, features: NetworkFeatures) -> Ints:
    """Partition the half-edges by a weighted k-d tree, so zones are small where trips are dense.

    The depth makes the mean count of a pair of zones about half a deviation of the grid's noise.
    """
    xy = features.half_edge_xy
    density = sum(
        estimate_half_edge_probabilities(counts, features, endpoint, np.ones(len(xy)))
        for endpoint in ENDPOINTS
    )
    cells = get_grid_cells(xy, 2 * GRID_CELL_SIZE_M)
    weights = (np.sqrt(np.bincount(cells, density)) / np.bincount(cells))[cells]
    zone_pair_count = 1.8 * counts.trip_count / np.sqrt(counts.variances[names.ORIGIN_GRID_CELL][0])
    depth = np.clip(round(np.log2(zone_pair_count) / 2), _MIN_TREE_DEPTH, _MAX_TREE_DEPTH)
    zones = np.zeros(len(xy), dtype=np.int64)
    for remaining_depth in range(min(depth, int(np.log2(len(xy)))), 0, -1):
        min_size = 2 ** (remaining_depth - 1)
        for members in [np.flatnonzero(zones == parent) for parent in np.unique(zones)]:
            zones[members] *= 2
            zones[members[_split_at_median(xy[members], weights[members], min_size=min_size)]] += 1
    return zones


def _split_at_median(xy: Floats, weights: Floats, *, min_size: int) -> Ints:
    """Return the indices above the weighted median of the coordinate with the larger variance.

    Each side keeps at least `min_size` points.
    """
    center = np.average(xy, axis=0, weights=weights)
    order = np.argsort(xy[:, (weights @ (xy - center) ** 2).argmax()])
    median_index = np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)
    return order[np.clip(median_index, min_size, len(order) - min_size) :]
