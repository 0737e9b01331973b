"""The reader for GraphML road graphs, whose attributes are OpenStreetMap tags as in OSMnx."""

import ast
import math
import re
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import shapely
from pyproj.exceptions import CRSError

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.core.edge_tags import WayTags
from ghostfleet_assets.core.projection import WGS84, to_lonlat
from ghostfleet_assets.roads import tags
from ghostfleet_assets.roads.edge_list import EdgeList, split_at_barriers
from ghostfleet_resources.errors import InputError

_PARSE_ERRORS = (ParseError, nx.NetworkXError, OSError, EOFError, zlib.error)
_SCHEMA_ERRORS = (KeyError, ValueError, OverflowError, CRSError, shapely.errors.GEOSException)
_SAME_STREET_TOLERANCE = 0.01
"""The relative difference in length up to which two opposite edges are the same street."""
_QUOTED_TEXT = r"""(?:'(?:[^'\\]|\\[\\'nrtxuU])*'|"(?:[^"\\]|\\[\\nrtxuU])*")"""
_TEXT_LIST_PATTERN = re.compile(rf"\[{_QUOTED_TEXT}(?:, ?{_QUOTED_TEXT})*\]")
_WAY_ID_PATTERN = re.compile(r"(-?[0-9]{1,18})(?:\.0)?")

type _Edge = tuple[str, str, dict[str, str]]


def read_graphml(file: Path, drop_counts: Counter[str]) -> EdgeList:
    """Read the drivable edges of `file`, and add the others to `drop_counts`.

    A two-way street may be one edge or two.

    Raises:
        InputError: The file is not GraphML, or not a road graph.
    """
    try:
        return _build_edge_list(nx.read_graphml(file, force_multigraph=True), drop_counts)
    except _PARSE_ERRORS as error:
        raise InputError(f"{file} is not GraphML, or is truncated: {error}.") from error
    except _SCHEMA_ERRORS as error:
        raise InputError(
            f"{file} is not a road graph as OSMnx saves it. Nodes need x and y; an edge's "
            "geometry, if it has one, must be a WKT line; and crs, if it is set, must be valid."
        ) from error


def _build_edge_list(graph: Any, drop_counts: Counter[str]) -> EdgeList:
    edges = _list_edges(graph)
    lines = _build_lines(graph, edges)
    has_reverse = _mask_edges_with_reverse(edges, shapely.length(lines).tolist())
    has_edge_per_street = _has_edge_per_street(graph, edges, has_reverse)
    if not has_edge_per_street:
        # The two directions of a street may then differ in length, as after merging junctions.
        has_reverse = np.array([graph.has_edge(head, tail) for tail, head, _ in edges], bool)
    way_tags = [_parse_way_tags(edge_tags) for *_, edge_tags in edges]
    _normalize_highway_tags(edges)
    _normalize_oneway_tags(graph, edges, has_edge_per_street)
    directions = np.array([tags.get_allowed_directions(edge[2]) for edge in edges], bool)
    directions = directions.reshape(-1, 2)
    is_backward_edge = np.array([edge[2].get("reversed") == "True" for edge in edges], bool)
    # OSMnx copies a two-way street's tags to its backward edge without swapping their directions.
    is_swapped = is_backward_edge & has_reverse & _mask_two_way(edges)
    directions[is_swapped] = directions[is_swapped, ::-1]
    directions[has_reverse, 1] = False
    drop_counts["edges_not_for_cars"] += int((~directions.any(axis=1)).sum())

    rows, is_added = np.nonzero(directions)
    node_ids = _number_nodes(graph)
    endpoints = np.array([(node_ids[tail], node_ids[head]) for tail, head, _ in edges], np.int64)
    endpoints = endpoints.reshape(-1, 2)
    lines = np.where(is_added, shapely.reverse(lines[rows]), lines[rows])
    class_and_speed = np.array([tags.get_class_and_speed(edge_tags) for *_, edge_tags in edges])
    road_class, speed_mps = class_and_speed.reshape(-1, 2)[rows].T
    edge_list = EdgeList(
        tail=endpoints[rows, is_added],
        head=endpoints[rows, 1 - is_added],
        road_class=road_class.astype(np.int8),
        speed_mps=speed_mps,
        offsets=ragged.sizes_to_offsets(shapely.get_num_coordinates(lines)),
        points=to_lonlat(shapely.get_coordinates(lines), graph.graph.get("crs", WGS84)),
        tag_index=rows,
        way_tags=way_tags,
    )
    barrier_ids = [
        node_ids[node]
        for node, attributes in graph.nodes(data=True)
        if tags.is_closed_barrier(_to_tags(attributes))
    ]
    return split_at_barriers(edge_list, barrier_ids, drop_counts)


def _to_tags(attributes: dict[str, Any]) -> dict[str, str]:
    """Convert attributes to text, without the blanks and NaNs that data frames leave."""
    return {
        key: text for key, value in attributes.items() if (text := str(value)) not in ("", "nan")
    }


def _parse_way_tags(edge_tags: dict[str, str]) -> WayTags:
    """Read an edge's way ids, names and highway tags. An `osmid` that is no integer is omitted."""
    id_texts = re.split(r"[][,;'\s]+", edge_tags.get("osmid", ""))
    return WayTags(
        way_ids=tuple(int(match[1]) for match in map(_WAY_ID_PATTERN.fullmatch, id_texts) if match),
        names=_parse_text_list(edge_tags.get("name", "")),
        highways=_parse_text_list(edge_tags.get("highway", "")),
    )


def _parse_text_list(text: str) -> tuple[str, ...]:
    """Parse the Python list that OSMnx stores on a merged edge. Other text is a single value."""
    if _TEXT_LIST_PATTERN.fullmatch(text):
        with suppress(SyntaxError, ValueError):
            return tuple(ast.literal_eval(text))
    return (text,)


def _list_edges(graph: Any) -> list[_Edge]:
    """List the edges. In an undirected graph, OSMnx's `from` and `to` give their direction."""
    edges = [(tail, head, _to_tags(data)) for tail, head, data in graph.edges(data=True)]
    if graph.is_directed():
        return edges
    for index, (tail, head, edge_tags) in enumerate(edges):
        if {edge_tags.get("from"), edge_tags.get("to")} == {tail, head}:
            edges[index] = (edge_tags["from"], edge_tags["to"], edge_tags)
        elif edge_tags.get("oneway", "no").lower() not in tags.TWO_WAY_VALUES:
            raise InputError(
                "The map is undirected, and its one-way edges have no `from` and `to` attributes "
                "that give their direction. Save it as a directed graph."
            )
    return edges


def _number_nodes(graph: Any) -> dict[str, int]:
    """Map node ids to integers: to themselves if possible, and otherwise to their sorted ranks."""
    with suppress(ValueError):
        node_ids = {node: int(node) for node in graph}
        if len({osmid for osmid in node_ids.values() if abs(osmid) < 2**62}) == len(graph):
            return node_ids
    return {node: rank for rank, node in enumerate(sorted(graph))}


def _build_lines(graph: Any, edges: list[_Edge]) -> Any:
    node_xy = {
        node: (float(attributes["x"]), float(attributes["y"]))
        for node, attributes in graph.nodes(data=True)
    }
    endpoint_xy = np.array([(node_xy[tail], node_xy[head]) for tail, head, _ in edges])
    endpoint_xy = endpoint_xy.reshape(-1, 2, 2)
    lines = shapely.from_wkt(np.array([edge[2].get("geometry") for edge in edges], object))
    is_straight = shapely.get_num_coordinates(lines) < 2
    lines[is_straight] = shapely.linestrings(endpoint_xy[is_straight])
    return _orient_lines(lines, endpoint_xy)


def _mask_edges_with_reverse(edges: list[_Edge], lengths: list[float]) -> Bools:
    """Select the edges whose street has another edge, in the opposite direction."""
    rows_by_endpoints = defaultdict(list)
    for row, (tail, head, _) in enumerate(edges):
        rows_by_endpoints[tail, head].append(row)
    has_reverse = [
        any(
            other != row
            and math.isclose(lengths[other], lengths[row], rel_tol=_SAME_STREET_TOLERANCE)
            for other in rows_by_endpoints.get((head, tail), ())
        )
        for row, (tail, head, _) in enumerate(edges)
    ]
    return np.array(has_reverse, bool)


def _mask_two_way(edges: list[_Edge]) -> Bools:
    return np.array([edge[2].get("oneway") in tags.TWO_WAY_VALUES for edge in edges], bool)


def _normalize_highway_tags(edges: list[_Edge]) -> None:
    """Make a road of an agency's own class, and of a busway whose exceptions were discarded."""
    # OSMnx saves neither key by default, so their absence does not mean that taxis are excluded.
    has_taxi_tags = any("taxi" in edge_tags or "psv" in edge_tags for *_, edge_tags in edges)
    for *_, edge_tags in edges:
        highway = edge_tags.get("highway", "road").lower()
        is_road = not tags.is_known_highway(highway) or (highway == "busway" and not has_taxi_tags)
        edge_tags["highway"] = "road" if is_road else highway


def _is_from_osmnx(graph: Any) -> bool:
    return str(graph.graph.get("created_with", "")).startswith("OSMnx")


def _has_edge_per_street(graph: Any, edges: list[_Edge], has_reverse: Bools) -> bool:
    """Return whether a two-way street is stored as one edge, as OSMnx's `all_oneway` does."""
    if not graph.is_directed():
        return True
    values = [edge_tags.get("oneway", "").lower() for *_, edge_tags in edges]
    uses_oneway_tag = _is_from_osmnx(graph) or any(value in tags.TWO_WAY_VALUES for value in values)
    may_be_two_way = np.isin(values, ["", *tags.TWO_WAY_VALUES])
    return uses_oneway_tag and bool(2 * has_reverse[may_be_two_way].sum() < may_be_two_way.sum())


def _normalize_oneway_tags(graph: Any, edges: list[_Edge], has_edge_per_street: bool) -> None:
    """Rewrite `oneway` so that it has OpenStreetMap's meaning, relative to the edge's direction.

    In a graph with one edge per street, a missing value has OpenStreetMap's default. In any other,
    an edge is one-way unless it is marked as two-way.
    """
    for *_, edge_tags in edges:
        value = edge_tags.get("oneway", "").lower()
        if value in tags.TWO_WAY_VALUES:
            edge_tags["oneway"] = "no"
        # OSMnx keeps the tag, but has already reversed the way.
        elif value in tags.BACKWARD_VALUES and has_edge_per_street and not _is_from_osmnx(graph):
            edge_tags["oneway"] = "-1"
        elif value or not has_edge_per_street:
            edge_tags["oneway"] = "yes"


def _orient_lines(lines: Any, endpoint_xy: Any) -> Any:
    """Make each line run from tail to head. Some tools give both directions the same geometry."""
    start_points = shapely.get_point(lines, 0)[:, None]
    tail_distance, head_distance = shapely.distance(start_points, shapely.points(endpoint_xy)).T
    return np.where(head_distance < tail_distance, shapely.reverse(lines), lines)
