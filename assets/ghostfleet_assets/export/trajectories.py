"""Writes fixes as GeoParquet, CSV or GeoPackage.

No writer rounds coordinates, because rounded coordinates fail the `lattice` jitter test.
"""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.projection import WGS84, to_lonlat
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.export.constants import TRAJECTORY_COLUMNS
from ghostfleet_assets.export.parquet import add_geo_metadata, to_timestamps, write_parquet

_WKB_POINT = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("lon", "<f8"), ("lat", "<f8")])


def build_trajectory_table(trips: Trips, crs: str, first_trip_id: int = 0) -> pa.Table:
    """Return one row per fix, in WGS 84. Trip i has the id `first_trip_id + i`."""
    lon, lat = to_lonlat(trips.xy, crs).T
    table = pa.table(
        {
            "vehicle_id": np.repeat(trips.vehicle.astype(np.int64), trips.sizes),
            "trip_id": first_trip_id + ragged.get_row_ids(trips.offsets),
            "timestamp": to_timestamps(trips.time_s),
            "lon": lon,
            "lat": lat,
        }
    )
    return table.append_column("geometry", _encode_wkb_points(table))


def write_trajectories(table: pa.Table, file: Path) -> None:
    """Write `table` in the format that the suffix of `file` names."""
    writers = {".parquet": _write_geoparquet, ".csv": _write_csv, ".gpkg": _write_gpkg}
    writers[file.suffix](table, file)


def has_only_fixes(file: Path, fix_count: int) -> bool:
    """Return whether `file` holds nothing that `read_fixes` ignores.

    That is any other column, a repeated row, or a `geometry` that differs from `lon` and `lat`.
    """
    expected_names = list(TRAJECTORY_COLUMNS)
    match file.suffix:
        case ".parquet":
            with pq.ParquetFile(file) as parquet:
                return (
                    parquet.schema_arrow.names == expected_names
                    and parquet.metadata.num_rows == fix_count
                    and all(
                        _is_geometry_consistent(pa.table(batch))
                        for batch in parquet.iter_batches(columns=["lon", "lat", "geometry"])
                    )
                )
        case ".gpkg":
            from pyogrio import read_arrow

            table = read_arrow(file)[1]
            has_rows = table.column_names == expected_names and len(table) == fix_count
            return has_rows and _is_geometry_consistent(table)
        case _:
            with file.open(encoding="utf-8", newline="") as lines:
                names = next(csv.reader(lines))
                return [*names, "geometry"] == expected_names and sum(1 for _ in lines) == fix_count


def _is_geometry_consistent(table: pa.Table) -> bool:
    return bool(table["geometry"].cast(pa.large_binary()).equals(_encode_wkb_points(table)))


def _encode_wkb_points(table: pa.Table) -> pa.ChunkedArray:
    """Encode points as well-known binary in NumPy; one Shapely object per point is too slow."""
    points = np.ones(len(table), _WKB_POINT)
    points["lon"], points["lat"] = table["lon"].to_numpy(), table["lat"].to_numpy()
    binary_type = pa.binary(_WKB_POINT.itemsize)
    packed = pa.Array.from_buffers(
        binary_type, len(points), [None, pa.py_buffer(points.view("u1"))]
    )
    return pa.chunked_array([packed.cast(pa.large_binary())])


def _write_geoparquet(table: pa.Table, file: Path) -> None:
    lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
    write_parquet([add_geo_metadata(table, "Point", lon, lat)], file)


def _write_csv(table: pa.Table, file: Path) -> None:
    pyarrow.csv.write_csv(table.drop_columns("geometry"), file)


def _write_gpkg(table: pa.Table, file: Path) -> None:
    from pyogrio import write_arrow

    write_arrow(
        table,
        file,
        driver="GPKG",
        geometry_name="geometry",
        geometry_type="Point",
        crs=WGS84,
        dataset_options={"VERSION": "1.3"},  # GDAL before 3.7 warns about anything newer.
        layer_options={"GEOMETRY_NAME": "geometry"},
    )
