"""The on-map parts of trips. A release holds no more, so only these are comparable with it."""

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools, Floats, Ints
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.matched_fleet import MatchedFleet
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.matching.boundary import MapBoundary
from ghostfleet_resources.settings.root import Settings

_CELL_M = 100
"""Fixes are classified by the center of their grid cell, which is far faster than one by one."""


class MapClipper:
    """Removes the fixes that are beyond one road network."""

    def __init__(self, network: RoadNetwork, settings: Settings) -> None:
        self._boundary = MapBoundary.build(network, settings.matching)
        self._limits = settings.trips

    def clip_trips(self, trips: Trips) -> tuple[Trips, Ints]:
        """Return the on-map fixes of `trips`, and the row of `trips` from which each part comes.

        A trip that loses fixes is dropped if the rest is too short to count as a trip.
        """
        is_on_map, rows = self._mask_on_map(trips.xy), np.arange(len(trips))
        if is_on_map.all():
            return trips, rows
        has_part = ragged.has_any_in_row(trips.offsets, is_on_map)
        parts, rows = select_fixes(trips, is_on_map), rows[has_part]
        is_kept = (parts.sizes == trips.sizes[rows]) | (
            (parts.sizes >= self._limits.min_fixes) & (parts.length_m >= self._limits.min_length_m)
        )
        return parts.take(is_kept), rows[is_kept]

    def clip_fleet(self, real: Fleet, matched: MatchedFleet) -> tuple[Fleet, Bools]:
        """Return the on-map part of each real trip, and whether it differs from the raw trip.

        An external ride is represented by its matched trip, which ends at the external station
        as a synthetic one does. The result is not sorted.
        """
        parts, rows = self.clip_trips(real.trips)
        is_external = matched.routed.external_ends.any(axis=1)
        external = matched.routed.trips.take(is_external)
        is_kept = ~_mask_overlapping(parts, external)
        parts, rows = parts.take(is_kept), rows[is_kept]
        fleet = Fleet(
            real.feed,
            Trips.concatenate([parts, external]),
            np.append(real.ride[rows], real.ride.max(initial=0) + 1 + np.arange(len(external))),
            np.append(real.held_out[rows], matched.held_out[is_external]),
        )
        return fleet, np.append(parts.sizes < real.trips.sizes[rows], np.ones(len(external), bool))

    def _mask_on_map(self, xy: Floats) -> Bools:
        box = self._boundary.box
        is_on_map = box.contains(xy)
        row_count = int((box.max_xy[1] - box.min_xy[1]) // _CELL_M) + 1
        columns, rows = ((xy[is_on_map] - box.min_xy) / _CELL_M).astype(np.int64).T
        cells = columns * row_count + rows
        is_cell_on_map = np.zeros(cells.max(initial=0) + 1, bool)
        is_cell_on_map[cells] = True
        used_cells = np.flatnonzero(is_cell_on_map)
        center_xy = box.min_xy + _CELL_M * (np.column_stack(np.divmod(used_cells, row_count)) + 0.5)
        is_cell_on_map[used_cells] = ~self._boundary.mask_beyond(center_xy)
        is_on_map[is_on_map.copy()] = is_cell_on_map[cells]
        return is_on_map


def select_fixes(trips: Trips, is_selected: Bools) -> Trips:
    """Return the fixes that `is_selected` masks. A trip without any is dropped."""
    sizes = np.diff(np.searchsorted(np.flatnonzero(is_selected), trips.offsets))
    return Trips(
        ragged.sizes_to_offsets(sizes[sizes > 0]),
        trips.vehicle[sizes > 0],
        trips.time_s[is_selected],
        trips.xy[is_selected],
    )


def build_time_keys(vehicle: Ints, time_s: Floats) -> Ints:
    """Return keys that sort by vehicle and then by time, to the millisecond."""
    keys: Ints = vehicle.astype(np.int64) * 2**43 + np.rint(time_s * 1000).astype(np.int64)
    return keys


def _mask_overlapping(trips: Trips, others: Trips) -> Bools:
    """Mask the trips that overlap in time with one of `others` of the same vehicle."""
    other_starts = np.sort(build_time_keys(others.vehicle, others.start_s))
    other_ends = np.sort(build_time_keys(others.vehicle, others.end_s))
    started_counts = np.searchsorted(other_starts, build_time_keys(trips.vehicle, trips.end_s))
    start_keys = build_time_keys(trips.vehicle, trips.start_s)
    is_overlapping: Bools = started_counts > np.searchsorted(other_ends, start_keys, "right")
    return is_overlapping
