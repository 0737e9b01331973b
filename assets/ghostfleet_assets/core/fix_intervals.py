"""The nominal time between fixes, which is always one of a fixed list."""

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.trips import Trips

INTERVALS_S = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600])
_BIN_EDGES_S = np.sqrt(INTERVALS_S[1:] * INTERVALS_S[:-1])


def classify_intervals(trips: Trips) -> Ints:
    """Return, per trip, the index in `INTERVALS_S` that is nearest to most of its time steps."""
    cells = ragged.get_row_ids(trips.offsets) * len(INTERVALS_S)
    cells += np.searchsorted(_BIN_EDGES_S, trips.step_s, "right")
    counts = np.bincount(cells[trips.step_s > 0], minlength=len(trips) * len(INTERVALS_S))
    indices: Ints = counts.reshape(-1, len(INTERVALS_S)).argmax(axis=1)
    return indices
