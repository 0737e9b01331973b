"""Vacant fixes between the trips of a simulated fleet."""

from dataclasses import replace

import numpy as np

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.trips import Trips, compute_norms
from tests.factories.geometry import CORNER_XY

STAND_XY = np.add(CORNER_XY, [2140.0, 2100.0])
"""On a street of `fleets.NETWORK`."""
SPEED_MPS = 7.0


def space_trips(routed, wait_s):
    """Return `routed` with each vehicle's trips in row order from midnight, `wait_s` apart."""
    trips = routed.trips
    offsets = ragged.sizes_to_offsets(np.unique(trips.vehicle, return_counts=True)[1])
    start_s = ragged.cumsum_rows(offsets, trips.duration_s + wait_s) - trips.duration_s
    added_s = trips.start_s.min() // 86_400 * 86_400 + start_s - trips.start_s
    return replace(routed, trips=replace(trips, time_s=trips.time_s + added_s.repeat(trips.sizes)))


def simulate_vacant_runs(trips, interval_s=40, stand_xy=STAND_XY):
    """Drive straight from each drop-off to `stand_xy`, wait, and drive on to the next pickup."""
    order = np.lexsort((trips.start_s, trips.vehicle))
    is_pair = np.diff(trips.vehicle[order]) == 0
    earlier, later = order[:-1][is_pair], order[1:][is_pair]
    wait_s = trips.start_s[later] - trips.end_s[earlier]
    sizes = (np.ceil(wait_s / interval_s) - 1).clip(0, 5000).astype(int)
    earlier, later, wait_s, sizes = (array[sizes > 0] for array in (earlier, later, wait_s, sizes))
    offsets = ragged.sizes_to_offsets(sizes)
    run, elapsed_s = (
        ragged.get_row_ids(offsets),
        (ragged.get_indices_in_row(offsets) + 1) * interval_s,
    )
    xy = np.tile(stand_xy, (len(run), 1))
    for end_xy, time_s in (
        (trips.destination_xy[earlier], elapsed_s),
        (trips.origin_xy[later], wait_s[run] - elapsed_s),
    ):
        offset_m = (end_xy - stand_xy)[run]
        xy += offset_m * (1 - SPEED_MPS * time_s / compute_norms(offset_m)).clip(0)[:, None]
    return Trips(offsets, trips.vehicle[earlier], trips.end_s[earlier][run] + elapsed_s, xy)
