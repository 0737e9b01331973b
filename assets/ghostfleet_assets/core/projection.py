"""Conversions between WGS 84 degrees and projected meters. Point arrays have shape `(n, 2)`."""

import numpy as np
from pyproj import Transformer

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.parallel import map_chunks

WGS84 = "EPSG:4326"


def get_utm_crs(lon: float, lat: float) -> str:
    """Return the EPSG code of the UTM zone that contains the point."""
    zone = int((lon + 180) // 6) % 60 + 1
    return f"EPSG:{(32600 if lat >= 0 else 32700) + zone}"


def to_xy(lonlat: Floats, crs: str) -> Floats:
    """Project (longitude, latitude) rows to (x, y) in `crs`."""
    return _transform_points(lonlat, WGS84, crs)


def to_lonlat(xy: Floats, crs: str) -> Floats:
    """Convert (x, y) rows in `crs` to (longitude, latitude)."""
    return _transform_points(xy, crs, WGS84)


def _transform_points(points: Floats, source_crs: str, target_crs: str) -> Floats:
    transformer = Transformer.from_crs(source_crs, target_crs, always_xy=True)
    transformed = np.empty(points.shape)

    def transform_chunk(start: int, stop: int) -> None:
        transformed[start:stop] = np.column_stack(transformer.transform(*points[start:stop].T))

    map_chunks(transform_chunk, len(points), chunk_size=250_000)
    return transformed
