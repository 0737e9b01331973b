"""Ragged arrays: row i is `values[offsets[i]:offsets[i + 1]]`, as in the CSR format.

`offsets` has shape `(row_count + 1,)` and starts at 0. `values` has `offsets[-1]` items.
"""

from collections.abc import Iterable

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints


def sizes_to_offsets(sizes: Ints) -> Ints:
    """Return the offsets of rows with the given sizes."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def concatenate_offsets(offset_arrays: Iterable[Ints]) -> Ints:
    """Return the offsets of the concatenation of several ragged arrays."""
    return sizes_to_offsets(np.concatenate([np.diff(offsets) for offsets in offset_arrays]))


def get_row_ids(offsets: Ints) -> Ints:
    """Return the row index of each item, shape `(item_count,)`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def get_indices_in_row(offsets: Ints) -> Ints:
    """Return each item's index within its row, shape `(item_count,)`."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def take_rows(offsets: Ints, rows: Ints | Bools) -> tuple[Ints, Ints]:
    """Select rows by index or mask. Return their new offsets and their items' flat indices."""
    starts = offsets[:-1][rows]
    sizes = offsets[1:][rows] - starts
    new_offsets = sizes_to_offsets(sizes)
    return new_offsets, np.arange(new_offsets[-1]) + np.repeat(starts - new_offsets[:-1], sizes)


def sum_groups(group_ids: Ints, values: Floats | Ints | Bools, min_group_count: int = 0) -> Floats:
    """Return the sum of `values` for each group id, padded with zeros to `min_group_count`."""
    return np.bincount(group_ids, values, min_group_count).astype(np.float64, copy=False)


def compute_group_means(group: Ints, values: Floats, weights: Floats | None = None) -> Floats:
    """Return each group's weighted mean of `values`, which has shape `(n,)` or `(n, k)`.

    Groups are numbered from 0, and each must have a positive total weight.
    """
    if values.ndim == 2:
        return np.column_stack([compute_group_means(group, column, weights) for column in values.T])
    weighted = values if weights is None else values * weights
    return sum_groups(group, weighted) / np.bincount(group, weights)


def sum_rows(offsets: Ints, values: Floats | Ints | Bools) -> Floats:
    """Return the sum of each row, shape `(row_count,)`."""
    return sum_groups(get_row_ids(offsets), values, len(offsets) - 1)


def cumsum_rows(offsets: Ints, values: Floats) -> Floats:
    """Return the inclusive cumulative sum within each row, shape `(item_count,)`."""
    totals = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    cumulative_sums: Floats = totals[1:] - np.repeat(totals[offsets[:-1]], np.diff(offsets))
    return cumulative_sums


def diff_rows(offsets: Ints, values: Floats) -> Floats:
    """Return each item minus its predecessor, or 0 at the start of a row. No row may be empty."""
    differences = np.diff(values, axis=0, prepend=values[:1])
    differences[offsets[:-1]] = 0
    return differences


def has_any_in_row(offsets: Ints, flags: Bools) -> Bools:
    """Return whether each row contains a true flag, shape `(row_count,)`."""
    return np.diff(np.searchsorted(np.flatnonzero(flags), offsets)) > 0
