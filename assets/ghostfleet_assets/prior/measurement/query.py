"""A query, and the L2 sensitivity of each kind."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.prior.model.axes import (
    Axes,
    get_cell_indices,
    get_table_shape,
)
from ghostfleet_assets.prior.model.road_counts import ROAD_L2_NORM_BOUND
from ghostfleet_assets.privacy.counts import SensitivityBound
from ghostfleet_assets.privacy.training_set import TrainingSet

PER_TRIP = SensitivityBound(trip_sensitivity=1)
# Removing a trip removes two consecutive pairs, perhaps from one cell, and adds one to another.
PER_CONSECUTIVE_PAIR = SensitivityBound(trip_sensitivity=math.sqrt(5))
# An empty leg is such a pair. A late ride can also have changed one leg of an earlier spend. That
# adds 2 to the squared sensitivity, and keeps both spends together within the mu of one.
PER_EMPTY_LEG = SensitivityBound(trip_sensitivity=math.sqrt(7))
# Removing a trip may remove its vehicle-day, and nothing else.
SHIFT_TOTAL = SensitivityBound(trip_sensitivity=1, once_per_shift=True)
# Every trip is clipped to this norm, so no bound has to suit the city's blocks or feed.
PER_ROUTE = SensitivityBound(trip_sensitivity=ROAD_L2_NORM_BOUND, l2_norm_bound=ROAD_L2_NORM_BOUND)


@dataclass(frozen=True)
class Query:
    """A histogram before clipping and noise.

    Attributes:
        contributions: Shape `(trip_count, cell_count)`.
        shape: The histogram's shape, whose product is `cell_count` unless there are other tables.
        other_shapes: The shapes of further tables, whose cells follow. A trip is in only one table,
            so they share the query's noise and cost nothing more.
    """

    contributions: csr_array
    shape: tuple[int, ...]
    bound: SensitivityBound
    other_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def split_tables(self, name: str, cell_values: Floats) -> dict[str, Floats]:
        """Split the answer to this query, which is called `name`, into its tables."""
        shapes = {name: self.shape, **self.other_shapes}
        chunks = np.split(cell_values, np.cumsum([math.prod(s) for s in shapes.values()])[:-1])
        return {
            table: chunk.reshape(shapes[table]) for table, chunk in zip(shapes, chunks, strict=True)
        }


def build_query(
    real: TrainingSet, name: str, axes: Axes, trips: Ints, bound: SensitivityBound
) -> Query:
    """Build the histogram `name`, to which `trips[i]` adds 1 in the cell of row i of `axes`."""
    shape = get_table_shape(name, axes)
    entries = np.ones(len(trips)), (trips, get_cell_indices(name, axes))
    return Query(csr_array(entries, (len(real.routed), math.prod(shape))), shape, bound)
