"""The recipient's zones: reading their polygons, and assigning trip ends to them."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from ghostfleet_assets.core.arrays import Ints
from ghostfleet_resources.errors import InputError

UNNAMED_ZONE = "(unnamed)"
OUTSIDE_ZONE = "(outside)"
"""Holds the trip ends that are on the map, but in no polygon."""
EXTERNAL_ZONE = "(external)"
"""Holds the trip ends that are beyond the map."""
_PARQUET_SUFFIXES = (".parquet", ".geoparquet")


@dataclass(frozen=True)
class ZoneSource:
    """A file of polygons.

    Attributes:
        column: The column of zone names. Polygons with one name form one zone.
        layer: The layer to read, if the file has several.
        crs: Replaces the file's own CRS.
    """

    file: Path
    column: str
    layer: str | None = None
    crs: str | None = None

    @classmethod
    def from_options(
        cls,
        file: str | PathLike[str] | None,
        column: str | None,
        layer: str | None,
        crs: str | None,
    ) -> Self | None:
        """Return the source of an export whose zones are optional, or `None` if it has none."""
        if file and column:
            return cls(Path(file), column, layer, crs)
        if file or column or layer or crs:
            raise InputError("Zones need both --zones and --zone-column.")
        return None


class ZoneAssignment(NamedTuple):
    """The zones of trips.

    Attributes:
        names: The file's zones in its order, then `OUTSIDE_ZONE` and `EXTERNAL_ZONE`.
        origins: Each trip's index into `names`.
        destinations: Each trip's index into `names`.
        warnings: What the user should know about the zones.
    """

    names: list[str]
    origins: Ints
    destinations: Ints
    warnings: list[str]


def assign_zones(trips: pa.Table, source: ZoneSource) -> ZoneAssignment:
    """Find the zones of the rows of `trips.parquet`. Of overlapping polygons, the smallest wins.

    Raises:
        InputError: If the zones cannot be read, or contain no trip end.
    """
    polygons, warnings = _read_zones(source)
    lon, lat, is_external = (
        np.concatenate([trips[f"{end}_{name}"].to_numpy() for end in ("origin", "destination")])
        for name in ("lon", "lat", "external")
    )
    # The points are projected, because a polygon's edges are straight only in its own CRS.
    try:
        x, y = Transformer.from_crs("EPSG:4326", polygons.crs, always_xy=True).transform(lon, lat)
    except ProjError as error:
        raise InputError(
            f"The CRS of {source.file}, {polygons.crs.name}, cannot be converted from longitude "
            "and latitude. Pass the right one as --zone-crs."
        ) from error
    shapes = polygons.to_numpy()
    polygon_zones, names = pd.factorize(polygons.index)
    by_area = np.argsort(shapely.area(shapes), kind="stable")
    on_map = np.flatnonzero(~is_external & np.isfinite(x))
    points = shapely.STRtree(shapely.points(x[on_map], y[on_map]))
    ranks, point_indices = points.query(shapes[by_area], predicate="intersects")
    if not len(ranks):
        raise InputError(
            f"No trip starts or ends in the zones of {source.file}, which were read as "
            f"{polygons.crs.name}. The trips are around longitude {np.median(lon):.2f}, latitude "
            f"{np.median(lat):.2f}. If the CRS is wrong, pass the right one as --zone-crs."
        )
    ends = on_map[point_indices]
    best_ranks = np.full(len(lon), len(shapes))
    np.minimum.at(best_ranks, ends, ranks)
    zones_by_rank = np.append(polygon_zones[by_area], len(names))
    zones = np.where(is_external, len(names) + 1, zones_by_rank[best_ranks])
    if overlap_count := len(np.unique(ends[zones_by_rank[ranks] != zones[ends]])):
        warnings.append(
            f"{overlap_count:,} trip ends are in several zones. "
            "Each counts in the smallest polygon."
        )
    if outside_count := np.count_nonzero(zones == len(names)):
        warnings.append(
            f"{outside_count:,} of {len(zones):,} trip ends are in no polygon. "
            f"Their zone is {OUTSIDE_ZONE}."
        )
    origins, destinations = zones.reshape(2, -1)
    return ZoneAssignment([*names, OUTSIDE_ZONE, EXTERNAL_ZONE], origins, destinations, warnings)


def _read_zones(source: ZoneSource) -> tuple[geopandas.GeoSeries, list[str]]:
    """Return valid polygons indexed by zone name, and warnings."""
    features = _read_features(source)
    columns = [name for name in features.columns if name != features.geometry.name]
    matches = [name for name in columns if name == source.column] or [
        name for name in columns if name.strip().casefold() == source.column.casefold()
    ]
    if len(matches) != 1:
        raise InputError(
            f"{source.file} has no column {source.column!r} for --zone-column. "
            f"Its columns are: {', '.join(map(repr, columns)) or 'none'}."
        )
    names = pd.Index([_format_name(value) for value in features[matches[0]]])
    if reserved_names := {OUTSIDE_ZONE, EXTERNAL_ZONE}.intersection(names):
        raise InputError(
            f"{source.file} has a zone named {min(reserved_names)}, which is reserved."
        )
    shapes = shapely.make_valid(features.geometry.to_numpy(), method="structure")
    is_polygon = shapely.area(shapes) > 0
    if not is_polygon.any():
        raise InputError(f"{source.file} has no polygon. Zones cannot be points or lines.")
    names = names[is_polygon]
    affected_counts = {
        "features that are not polygons, and are ignored": (~is_polygon).sum(),
        f"polygons without a name, which form the zone {UNNAMED_ZONE}": (
            names == UNNAMED_ZONE
        ).sum(),
        "polygons that repeat a name, and are merged into that zone": (
            names[names != UNNAMED_ZONE].duplicated().sum()
        ),
    }
    warnings = [f"Number of {text}: {count:,}." for text, count in affected_counts.items() if count]
    return geopandas.GeoSeries(shapes[is_polygon], names, _get_crs(features, source)), warnings


def _read_features(source: ZoneSource) -> geopandas.GeoDataFrame:
    file = source.file
    if not file.exists():
        raise InputError(f"The zones file {file} does not exist.")
    try:
        if file.suffix.lower() in _PARQUET_SUFFIXES:
            features = geopandas.read_parquet(file)
        else:
            features = _read_layer(file, source.layer)
    except (RuntimeError, ValueError, OSError) as error:
        raise InputError(
            f"The zones in {file} cannot be read: {error}\nUse GeoJSON, GeoPackage, GeoParquet, "
            "a shapefile, or CSV with a column of WKT."
        ) from error
    if not isinstance(features, geopandas.GeoDataFrame):
        raise InputError(
            f"{file} has no geometry. A CSV file needs a header in its first line, and WKT "
            "polygons in a column named geometry, the_geom or WKT."
        )
    return features


def _read_layer(file: Path, layer: str | None) -> pd.DataFrame:
    layers = [name for name, geometry_type in pyogrio.list_layers(file) if geometry_type]
    if layer not in layers and (layer or len(layers) > 1):
        raise InputError(
            f"Choose a layer of {file} with --zone-layer. It has: {', '.join(map(repr, layers))}."
        )
    options = {}
    if file.suffix.lower() in (".csv", ".tsv"):
        options = {"GEOM_POSSIBLE_NAMES": "*geom,geometry", "KEEP_GEOM_COLUMNS": "NO"}
    return pyogrio.read_dataframe(
        file, layer=layer or next(iter(layers), None), force_2d=True, on_invalid="fix", **options
    )


def _get_crs(features: geopandas.GeoDataFrame, source: ZoneSource) -> CRS:
    if not (source.crs or features.crs):
        raise InputError(
            f"{source.file} does not state its CRS. Pass it as --zone-crs, such as EPSG:4326 for "
            "longitude and latitude."
        )
    try:
        return CRS.from_user_input(source.crs or features.crs)
    except ProjError as error:
        raise InputError(f"--zone-crs {source.crs!r} is not a CRS, such as EPSG:4326.") from error


def _format_name(value: object) -> str:
    # An integer column is read as floats if it has a null.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return ("" if pd.isna(value) is True else str(value).strip()) or UNNAMED_ZONE
