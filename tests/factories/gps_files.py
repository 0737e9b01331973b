"""Edits of a demo workspace's GPS files, as they happen to real exports."""

import pandas as pd

from ghostfleet_assets.demo.workspace import add_day


def list_gps_files(workspace):
    return sorted((workspace.root / "input" / "gps").iterdir())


def read_gps(file):
    return pd.read_csv(file, parse_dates=["timestamp"], dtype={"vehicle_id": str})


def edit_gps(file, edit, target=None):
    """Write `edit(rows)` to `target`, which by default replaces `file`."""
    edit(read_gps(file)).to_csv(target or file, index=False)


def edit_all_gps(workspace, edit):
    for file in list_gps_files(workspace):
        edit_gps(file, edit)


def add_gps_day(workspace):
    """Simulate one more day, and return its file."""
    return workspace.root / "input" / "gps" / f"{add_day(workspace)}.csv"


def shift_times(rows, **offset):
    return rows.assign(timestamp=rows.timestamp + pd.Timedelta(**offset))


def rename_vehicles(rows, prefix="taxi "):
    return rows.assign(vehicle_id=prefix + rows.vehicle_id)


def mask_first_vehicles(rows, vehicle_count):
    return rows.vehicle_id <= f"cab-{vehicle_count:03}"


def number_rides(rows):
    """Sort by vehicle and time, and add `trip_id`, which is missing between rides."""
    rows = rows.sort_values(["vehicle_id", "timestamp"], ignore_index=True)
    is_start = (rows.occupied.diff() != 0) | (rows.vehicle_id != rows.vehicle_id.shift())
    trip_id = rows.timestamp.min().strftime("%j-") + is_start.cumsum().astype(str)
    return rows.assign(trip_id=trip_id.where(rows.occupied == 1))
