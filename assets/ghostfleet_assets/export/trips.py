"""Builds the rows of `trips.parquet`: one summary per ride."""

import numpy as np
import pyarrow as pa

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.calendar import to_local_s
from ghostfleet_assets.core.synthetic_fleet import SyntheticFleet
from ghostfleet_assets.export.parquet import to_timestamps


def build_trip_table(fleet: SyntheticFleet, lon: Floats, lat: Floats, timezone: str) -> pa.Table:
    """Return one row per ride of `fleet`.

    Args:
        fleet: The sample.
        lon: The longitude of each of the rides' fixes after jitter, shape `(fix_count,)`.
        lat: Their latitudes.
        timezone: The fleet's IANA time zone.
    """
    rides, trips = fleet.rides, fleet.rides.trips
    first_fixes, last_fixes = trips.offsets[:-1], trips.offsets[1:] - 1
    start_ms, end_ms = np.rint(trips.start_s * 1000), np.rint(trips.end_s * 1000)
    distance_m = rides.along_m[last_fixes] - rides.along_m[first_fixes]
    return pa.table(
        {
            "trip_id": np.arange(len(rides), dtype=np.int64),
            "vehicle_id": trips.vehicle.astype(np.int64),
            "shift_id": fleet.chains.shift.astype(np.int64),
            "start_time": to_timestamps(trips.start_s),
            "end_time": to_timestamps(trips.end_s),
            "start_local": to_timestamps(to_local_s(start_ms / 1000, timezone), timezone=None),
            "origin_lon": lon[first_fixes],
            "origin_lat": lat[first_fixes],
            "destination_lon": lon[last_fixes],
            "destination_lat": lat[last_fixes],
            "distance_m": distance_m.astype(np.float64).round(2),
            "duration_s": (end_ms - start_ms) / 1000,
            "origin_external": rides.external_ends[:, 0],
            "destination_external": rides.external_ends[:, 1],
        }
    )
