"""Selection within groups of array items."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ghostfleet_assets.core.arrays import Bools, Floats, Ints


def expand_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Return `(i, j)` for every `j` in `range(starts[i], stops[i])`, as two arrays."""
    sizes = stops - starts
    rows = np.repeat(np.arange(len(sizes)), sizes)
    return rows, np.arange(len(rows)) + (stops - np.cumsum(sizes))[rows]


def label_components(item_count: int, first: Ints, second: Ints) -> Ints:
    """Label each item with its connected component, given edges `(first[i], second[i])`."""
    graph = coo_array((np.ones(len(first), dtype=bool), (first, second)), (item_count, item_count))
    labels: Ints = connected_components(graph, directed=False)[1]
    return labels


def mask_group_maxima(
    groups: Ints, values: Floats | Ints, is_candidate: Bools | None = None
) -> Bools:
    """Mask the item with the largest value in each group. Ties go to the first item.

    With `is_candidate`, only the masked items compete, and a group may have no maximum.
    """
    candidates = np.arange(len(groups)) if is_candidate is None else np.flatnonzero(is_candidate)
    order = candidates[np.argsort(-values[candidates], kind="stable")]
    is_maximum = np.zeros(len(groups), dtype=bool)
    is_maximum[order[np.unique(groups[order], return_index=True)[1]]] = True
    return is_maximum
