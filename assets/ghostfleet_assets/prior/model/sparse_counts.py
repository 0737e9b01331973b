"""Noisy counts and fitted factors of cells that are named by 64-bit keys.

Keys depend on neither the map's numbering nor a spend's bins, so any spends' counts can be pooled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ghostfleet_assets.core.arrays import Bools, Floats, Ints, StoredKey
from ghostfleet_assets.core.ragged import sum_groups

NO_CELL = -1


@dataclass(frozen=True)
class SparseCounts:
    """A noisy table of selected cells. The arrays have shape `(cell_count,)`.

    Attributes:
        keys: Increasing.
        values: The noisy counts.
        variances: The variances of their noise.
        exposures: The noisy number of trips of the spends that measured each cell; for a cell of
            one date, only those spends' trips on that date.
    """

    keys: Annotated[Ints, StoredKey("keys")]
    values: Annotated[Floats, StoredKey("values")]
    variances: Annotated[Floats, StoredKey("variances")]
    exposures: Annotated[Floats, StoredKey("exposures")]

    def take(self, is_selected: Bools) -> SparseCounts:
        """Return the masked cells."""
        return SparseCounts(*(array[is_selected] for array in vars(self).values()))

    @staticmethod
    def merge_tables(tables: Sequence[SparseCounts]) -> SparseCounts:
        """Sum tables of one resolution over the union of their cells."""
        keys, *columns = map(np.concatenate, zip(*(vars(t).values() for t in tables), strict=True))
        keys, cells = np.unique(keys, return_inverse=True)
        return SparseCounts(keys, *(sum_groups(cells, column) for column in columns))


@dataclass(frozen=True)
class SparseFactors:
    """A multiplier for each of `keys`, which increase. Any other cell has a multiplier of 1."""

    keys: Annotated[Ints, StoredKey("keys")]
    factors: Annotated[Floats, StoredKey("factors")]

    def get_factors(self, keys: Ints) -> Floats:
        """Return the multiplier of each of `keys`, of any shape."""
        return np.append(self.factors, 1.0)[find_cells(self.keys, keys)]


def find_cells(sorted_keys: Ints, keys: Ints) -> Ints:
    """Return the index in `sorted_keys` of each of `keys`, or `NO_CELL`."""
    cells = np.searchsorted(sorted_keys, keys)
    is_found = (cells < len(sorted_keys)) & (np.append(sorted_keys, 0)[cells] == keys)
    return np.where(is_found, cells, NO_CELL)
