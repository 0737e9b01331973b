"""Each empty leg's contributions to the histograms, for real and simulated legs alike.

The constants are part of the stored format: changing one invalidates existing noisy counts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.trips import Trips, compute_norms
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.network_features import NetworkFeatures, get_grid_cells
from ghostfleet_assets.prior.model.tables import GRID_CELL_SIZE_M
from ghostfleet_resources.cpus import get_cpu_count

_WAIT_EDGES_S = np.array([240, 480, 960, 1920, 3600, 7200, 14_400])
CLASS_SHAPE = (3, len(_WAIT_EDGES_S) + 1)
"""A leg's class is its flat index by its number of ends beyond the map, and by its wait."""
_MIN_BREAK_WAIT_BIN = 5

TOTAL_AXIS = LEG_COUNT, DISTANCE, MOVING_TIME, STATIONARY_TIME = range(4)
MAX_WAITS_S = np.tile(np.append(_WAIT_EDGES_S, _WAIT_EDGES_S[-1]), CLASS_SHAPE[0])
"""By class: its longest wait, or the shortest in the last bin."""
TOTAL_UNITS = np.column_stack(
    [
        np.full(len(MAX_WAITS_S), 2.5),
        8.0 * MAX_WAITS_S.clip(max=3600),
        MAX_WAITS_S.clip(max=4800),
        MAX_WAITS_S,
    ]
)
"""By class and `TOTAL_AXIS`: the legs, meters or seconds that count as 1. Few legs are clipped."""
_MOVING_UNIT_S = 60.0
_STAND_UNITS_S = np.array([240.0, 3600.0])
"""The stationary time that counts as 1: in a leg that is not a break, and in one that is."""

MIN_STEP_S = 30.0
"""Denser fixes are thinned, because their GPS error would count as driving."""
_MAX_STEP_S = 300.0
_MAX_STEP_INTERVALS = 3
_MAX_STATIONARY_SPEED_MPS = 1.0
_MAX_ROAD_DISTANCE_M = 200.0
_ROAD_POINT_SPACING_M = 30.0


def classify_legs(external_counts: Ints, wait_s: Floats) -> Ints:
    """Return each leg's class, given its number of ends beyond the map and its wait."""
    return external_counts * CLASS_SHAPE[1] + np.searchsorted(_WAIT_EDGES_S, wait_s, "right")


def is_break(classes: Ints) -> Bools:
    """Return whether each class has waits of an hour or more."""
    return classes % CLASS_SHAPE[1] >= _MIN_BREAK_WAIT_BIN


@dataclass(frozen=True)
class EmptyLegCounter:
    """Bins the fixes of empty legs, which need not be matched to roads.

    Attributes:
        features: The road network.
        interval_s: The feed's interval between fixes.
    """

    features: NetworkFeatures
    interval_s: float

    @property
    def max_step_s(self) -> float:
        """The longest time between two fixes that counts as reported."""
        return max(_MAX_STEP_S, _MAX_STEP_INTERVALS * self.interval_s)

    @cached_property
    def half_edge_cells(self) -> Ints:
        """Each half-edge's grid cell."""
        return get_grid_cells(self.features.half_edge_xy, GRID_CELL_SIZE_M)

    @property
    def table_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each table, by name."""
        return {
            names.EMPTY_TOTALS: (*CLASS_SHAPE, len(TOTAL_AXIS)),
            names.EMPTY_MOVING: (int(self.half_edge_cells.max()) + 1,),
            names.EMPTY_STANDS: (len(self.half_edge_cells), len(_STAND_UNITS_S)),
        }

    def build_contributions(
        self, runs: Trips, fix_legs: Ints, leg_classes: Ints
    ) -> dict[str, csr_array]:
        """Build each leg's unclipped contribution to each table.

        Args:
            runs: Sequences of vacant fixes.
            fix_legs: Each fix's leg, or -1 for none.
            leg_classes: Each leg's class.

        Returns:
            By table name, a nonnegative matrix of shape `(leg_count, cell_count)`. Row i depends on
            the class and the fixes of leg i alone. The caller must clip the rows.
        """
        legs, step_s, step_m, half_edges = self._extract_steps(runs, fix_legs)
        is_moving = step_m > _MAX_STATIONARY_SPEED_MPS * step_s
        leg_count, shapes = len(leg_classes), self.table_shapes
        step_values = step_m, step_s * is_moving, step_s * ~is_moving
        totals = np.column_stack(
            [np.ones(leg_count), *(ragged.sum_groups(legs, v, leg_count) for v in step_values)]
        )
        stand_types = is_break(leg_classes[legs[~is_moving]]).astype(np.int64)
        # Half of a step's time goes to each of its two fixes.
        entries = {
            names.EMPTY_TOTALS: (
                totals / TOTAL_UNITS[leg_classes],
                np.arange(leg_count)[:, None],
                leg_classes[:, None] * len(TOTAL_AXIS) + np.array(TOTAL_AXIS),
            ),
            names.EMPTY_MOVING: (
                step_s[is_moving] / 2 / _MOVING_UNIT_S,
                legs[is_moving],
                self.half_edge_cells[half_edges[:, is_moving]],
            ),
            names.EMPTY_STANDS: (
                step_s[~is_moving] / 2 / _STAND_UNITS_S[stand_types],
                legs[~is_moving],
                half_edges[:, ~is_moving] * len(_STAND_UNITS_S) + stand_types,
            ),
        }
        matrices = {}
        for table, arrays in entries.items():
            values, rows, cells = (array.ravel() for array in np.broadcast_arrays(*arrays))
            matrices[table] = csr_array(
                (values, (rows, cells)), (leg_count, int(np.prod(shapes[table])))
            )
        return matrices

    def _extract_steps(self, runs: Trips, fix_legs: Ints) -> tuple[Ints, Floats, Floats, Ints]:
        """Return the leg, duration, length and half-edges `(2, n)` of each step on the map."""
        is_first = np.diff(fix_legs, prepend=-1) != 0
        is_first[runs.offsets[:-1]] = True
        starts_period = np.diff(runs.time_s // MIN_STEP_S, prepend=0) != 0
        fixes = np.flatnonzero((is_first | starts_period) & (fix_legs >= 0))
        xy, step_s = runs.xy[fixes], np.diff(runs.time_s[fixes])
        tree, point_half_edges = self._road_points
        _, points = tree.query(
            xy, distance_upper_bound=_MAX_ROAD_DISTANCE_M, workers=get_cpu_count()
        )
        is_on_map = points < tree.n
        steps = np.flatnonzero(
            ~is_first[fixes[1:]] & is_on_map[:-1] & is_on_map[1:] & (step_s <= self.max_step_s)
        )
        step_m = compute_norms(xy[steps + 1] - xy[steps])
        half_edges = point_half_edges[points[np.stack([steps, steps + 1])]]
        return fix_legs[fixes[steps]], step_s[steps], step_m, half_edges

    @cached_property
    def _road_points(self) -> tuple[KDTree, Ints]:
        """A spatial index of evenly spaced points on the roads, and each point's half-edge."""
        network, edges = self.features.network, self.features.half_edge_edges
        lengths_m = network.edge_length_m[edges] / 2
        sizes = np.ceil(lengths_m / _ROAD_POINT_SPACING_M).astype(np.int64)
        offsets = ragged.sizes_to_offsets(sizes)
        half_edges = ragged.get_row_ids(offsets)
        fractions = half_edges % 2 + (ragged.get_indices_in_row(offsets) + 0.5) / sizes[half_edges]
        xy, _ = network.locate_on_edges(edges[half_edges], fractions * lengths_m[half_edges])
        return KDTree(xy), half_edges
