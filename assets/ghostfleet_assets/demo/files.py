"""Writers of the demo's input files, in the formats that a real operator would have."""

import io
from datetime import date
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.csv
import shapely

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.demo.city import CRS, TIMEZONE
from ghostfleet_assets.demo.driving import SimulatedFixes
from ghostfleet_resources.storage.atomic import write_atomically


def write_roads(network: RoadNetwork, file: Path) -> None:
    """Write a network in the demo city's CRS as GraphML, with text values as OSMnx saves them."""
    graph = nx.MultiDiGraph(crs="epsg:4326", simplified="True")
    node_lonlat = _to_rounded_lonlat(network.node_xy)
    for osmid, (lon, lat) in zip(network.node_osmid, node_lonlat, strict=True):
        graph.add_node(osmid, x=str(lon), y=str(lat))
    point_edges = ragged.get_row_ids(network.point_offsets)
    lines = shapely.linestrings(_to_rounded_lonlat(network.point_xy), indices=point_edges)
    endpoints = network.node_osmid[np.column_stack([network.edge_tail, network.edge_head])].tolist()
    node_pairs = set(map(tuple, endpoints))
    for edge, (tail, head) in enumerate(endpoints):
        tags = {
            "osmid": edge + 1,
            "highway": ROAD_CLASSES[network.edge_class[edge]],
            "maxspeed": round(network.edge_speed_mps[edge] * 3.6),
            "oneway": (head, tail) not in node_pairs,
            "length": round(network.edge_length_m[edge], 1),
            "geometry": lines[edge],
        }
        graph.add_edge(tail, head, **{name: str(value) for name, value in tags.items()})
    buffer = io.BytesIO()
    nx.write_graphml(graph, buffer)
    write_atomically(file, buffer.getvalue())


def write_fixes(fixes: SimulatedFixes, day: date, file: Path) -> None:
    """Write the fixes of `day` as CSV, sorted by time as a dispatch server would receive them."""
    midnight_s = (day - calendar.to_date(0)).days * calendar.DAY_S
    utc_s = calendar.to_utc_s(np.array([midnight_s], float), TIMEZONE) + fixes.time_s
    lon, lat = _to_rounded_lonlat(fixes.xy).round(6).T
    vehicle_ids = pa.array([f"cab-{index + 1:03}" for index in range(fixes.vehicle.max() + 1)])
    columns = {
        "vehicle_id": vehicle_ids.take(fixes.vehicle),
        "timestamp": pa.array(utc_s.astype(np.int64), pa.timestamp("s", "UTC")),
        "lon": lon,
        "lat": lat,
        "occupied": fixes.is_occupied.astype(np.int8),
    }
    buffer = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns).sort_by("timestamp"), buffer, options)
    write_atomically(file, buffer.getvalue())


def _to_rounded_lonlat(xy: Floats) -> Floats:
    return to_lonlat(xy, CRS).round(7)
