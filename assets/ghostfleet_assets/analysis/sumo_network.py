"""Writes a release's roads as a SUMO network, so that exporting needs no SUMO installation.

Each road has one lane. Every turn is allowed, and junctions have no internal lanes or signals.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import cos, sin, tau
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

import numpy as np
import shapely
from geopandas import GeoDataFrame

from ghostfleet_assets.core.arrays import Floats

_HALF_LANE_WIDTH_M = 1.6
MIN_LANE_LENGTH_M = 0.1
# A two-way road's lanes are this far to each side of its bearing, which orders them at a junction.
_LANE_ANGLE_RAD = 1e-3
_HIGHWAYS_BY_PRIORITY = ("tertiary", "secondary", "primary", "trunk", "motorway")


class _Link(NamedTuple):
    """A turn. Its angles are those at which it enters and leaves a circle around the junction."""

    from_edge: int
    to_edge: int
    entry_angle: float
    exit_angle: float
    rank: tuple[int, int]

    def conflicts_with(self, other: _Link) -> bool:
        """Return whether the two turns come from different roads, and merge or cross."""
        if self.from_edge == other.from_edge:
            return False
        arc = (self.exit_angle - self.entry_angle) % tau
        is_entry_in_arc = (other.entry_angle - self.entry_angle) % tau < arc
        is_exit_in_arc = (other.exit_angle - self.entry_angle) % tau < arc
        return self.to_edge == other.to_edge or is_entry_in_arc != is_exit_in_arc

    @property
    def direction(self) -> str:
        """SUMO's code for straight, a U-turn, right or left."""
        angle = self.exit_angle - self.entry_angle
        if abs(cos(angle)) > 0.7:
            return "s" if cos(angle) < 0 else "t"
        return "r" if sin(angle) > 0 else "l"


def get_lane_lengths_m(roads: GeoDataFrame) -> Floats:
    """Return the length that the network gives each road."""
    lengths_m: Floats = roads["length_m"].to_numpy().round(2).clip(MIN_LANE_LENGTH_M)
    return lengths_m


def write_network(roads: GeoDataFrame, file: Path) -> None:
    """Write `roads`, which are in a UTM projection. An edge's id is the road's `edge_id`."""
    with file.open("w", encoding="utf-8") as stream:
        stream.write('<?xml version="1.0" encoding="UTF-8"?>\n<net version="1.20">\n')
        stream.writelines(f"{element}\n" for element in _iter_elements(roads))
        stream.write("</net>\n")


def _iter_elements(roads: GeoDataFrame) -> Iterator[str]:
    west, south, east, north = roads.total_bounds
    lon_lat_bounds = ",".join(f"{value:.6f}" for value in roads.to_crs("EPSG:4326").total_bounds)
    zone = roads.crs.utm_zone
    projection = (
        f"+proj=utm +zone={zone[:-1]}{' +south' * zone.endswith('S')} +datum=WGS84 +units=m"
    )
    yield (
        f'<location netOffset="{-west:.2f},{-south:.2f}" '
        f'convBoundary="0,0,{east - west:.2f},{north - south:.2f}" '
        f'origBoundary="{lon_lat_bounds}" projParameter="{projection}"/>'
    )
    lines = shapely.transform(roads.geometry.to_numpy(), lambda xy: xy - (west, south))
    highways = roads["highway"].fillna("").astype(str).str.replace("(_link|;).*", "", regex=True)
    priorities = [
        _HIGHWAYS_BY_PRIORITY.index(highway) + 2 if highway in _HIGHWAYS_BY_PRIORITY else 1
        for highway in highways
    ]
    yield from _iter_edges(roads, lines, priorities)
    yield from _iter_junctions(roads, lines, priorities)


def _iter_edges(roads: GeoDataFrame, lines: np.ndarray, priorities: list[int]) -> Iterator[str]:
    lanes = shapely.offset_curve(lines, -_HALF_LANE_WIDTH_M, join_style="mitre")
    is_simple = (shapely.get_type_id(lanes) == shapely.GeometryType.LINESTRING) & ~shapely.is_empty(
        lanes
    )
    shapes, lane_shapes = _format_shapes(lines), _format_shapes(np.where(is_simple, lanes, lines))
    lengths_m = get_lane_lengths_m(roads)
    for edge, road in enumerate(roads.fillna({"name": ""}).itertuples()):
        name = "".join(filter(str.isprintable, road.name))
        name_attribute = f"name={quoteattr(name)} " if name else ""  # SUMO rejects an empty name.
        yield (
            f'<edge id="{edge}" from="{road.from_node}" to="{road.to_node}" {name_attribute}'
            f'priority="{priorities[edge]}" shape="{shapes[edge]}">'
            f'<lane id="{edge}_0" index="0" speed="{road.free_flow_kmh / 3.6:.2f}" '
            f'length="{lengths_m[edge]:.2f}" shape="{lane_shapes[edge]}"/></edge>'
        )


def _format_shapes(lines: np.ndarray) -> list[str]:
    points = [f"{x:.2f},{y:.2f}" for x, y in shapely.get_coordinates(lines).tolist()]
    offsets = np.append(0, np.cumsum(shapely.get_num_coordinates(lines))).tolist()
    return [" ".join(points[start:stop]) for start, stop in pairwise(offsets)]


def _iter_junctions(roads: GeoDataFrame, lines: np.ndarray, priorities: list[int]) -> Iterator[str]:
    """Yield the junctions, then their connections. A turn yields to those of higher roads."""
    first, second, penultimate, last = (
        shapely.get_coordinates(shapely.get_point(lines, index)) for index in (0, 1, -2, -1)
    )
    entry_angles = (np.arctan2(*(penultimate - last).T[::-1]) + _LANE_ANGLE_RAD).tolist()
    exit_angles = (np.arctan2(*(second - first).T[::-1]) - _LANE_ANGLE_RAD).tolist()
    incoming, outgoing, positions = defaultdict(list), defaultdict(list), {}
    for edge, (tail, head) in enumerate(zip(roads["from_node"], roads["to_node"], strict=True)):
        outgoing[tail].append(edge)
        incoming[head].append(edge)
        positions[tail], positions[head] = first[edge], last[edge]
    connections = []
    for node, (x, y) in positions.items():
        links = [
            _Link(edge, to_edge, entry_angles[edge], exit_angles[to_edge], (priorities[edge], edge))
            for edge in incoming[node]
            for to_edge in outgoing[node]
        ]
        lanes = " ".join(f"{edge}_0" for edge in incoming[node])
        yield (
            f'<junction id="{node}" type="{"priority" if links else "dead_end"}" x="{x:.2f}" '
            f'y="{y:.2f}" incLanes="{lanes}" intLanes="" shape="{x:.2f},{y:.2f}">'
        )
        for index, link in enumerate(links):
            # In SUMO's bit strings, the first link is the last character.
            foes = [(link.conflicts_with(other), other.rank > link.rank) for other in links[::-1]]
            foe_bits = "".join("01"[is_foe] for is_foe, _ in foes)
            yield_bits = "".join("01"[is_foe and is_higher] for is_foe, is_higher in foes)
            yield f'<request index="{index}" response="{yield_bits}" foes="{foe_bits}"/>'
            connections.append(
                f'<connection from="{link.from_edge}" to="{link.to_edge}" fromLane="0" toLane="0" '
                f'dir="{link.direction}" state="{"m" if "1" in yield_bits else "M"}"/>'
            )
        yield "</junction>"
    yield from connections
