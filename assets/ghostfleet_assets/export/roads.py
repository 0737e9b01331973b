"""Builds the rows of `roads.parquet`: the public map, on which a recipient draws the routes."""

import numpy as np
import pyarrow as pa
import shapely

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.export.constants import ROAD_COLUMNS
from ghostfleet_assets.export.parquet import add_geo_metadata

_OSM_COORDINATE_DECIMALS = 7


def build_edge_table(network: RoadNetwork) -> pa.Table:
    """Return one row per edge, with the columns that the routes and the roads share."""
    return pa.table(
        {
            "from_node": network.node_osmid[network.edge_tail].astype(np.int64),
            "to_node": network.node_osmid[network.edge_head].astype(np.int64),
            "length_m": network.edge_length_m.astype(np.float64).round(2),
            "edge_id": np.arange(network.edge_count, dtype=np.int32),
        }
    )


def build_road_table(network: RoadNetwork) -> pa.Table:
    """Return one GeoParquet row per edge."""
    # Rounding also makes the file independent of the last bits of a machine's PROJ library.
    lonlat = to_lonlat(network.point_xy, network.crs).round(_OSM_COORDINATE_DECIMALS)
    lines = shapely.linestrings(lonlat, indices=ragged.get_row_ids(network.point_offsets))
    table, tags = build_edge_table(network), network.build_tag_table()
    for name, column in {
        **dict(zip(tags.column_names, tags.columns, strict=True)),
        "free_flow_kmh": pa.array((network.edge_speed_mps.astype(np.float64) * 3.6).round(1)),
        "geometry": pa.array(shapely.to_wkb(lines, byte_order=1), pa.binary()),
    }.items():
        table = table.append_column(name, column)
    return add_geo_metadata(table.select(list(ROAD_COLUMNS)), "LineString", *lonlat.T)
