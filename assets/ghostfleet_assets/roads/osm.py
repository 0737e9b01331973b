"""The reader for OpenStreetMap XML and PBF files.

A segment is a directed edge between two consecutive nodes of a way. Segments are merged into edges
between junctions, as in OSMnx's graph simplification.
"""

import bz2
import gzip
import zlib
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise, product
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np
import osmium

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.core.edge_tags import WayTags
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.roads import tags
from ghostfleet_assets.roads.edge_list import EdgeList, split_at_barriers
from ghostfleet_assets.roads.restrictions import TurnRestriction
from ghostfleet_resources.errors import InputError

_SEGMENT_DTYPE = np.dtype(
    [("nodes", np.int64, 2), ("class", np.int8), ("speed", np.float64), ("way", np.int32)]
)
_PARSE_ERRORS = (RuntimeError, ValueError, OSError, EOFError, zlib.error, expat.ExpatError)

type _Coordinates = dict[int, tuple[float, float]]


@dataclass
class _XmlAnnotations:
    """What an XML file declares and osmium does not report.

    Attributes:
        deleted_ids: By element name, the ids that an editor has marked with `action="delete"`.
        remark: The text of Overpass's `remark` elements.
    """

    deleted_ids: dict[str, set[int]] = field(
        default_factory=lambda: {"node": set(), "way": set(), "relation": set()}
    )
    remark: str = ""


def read_osm(file: Path, drop_counts: Counter[str]) -> tuple[EdgeList, list[TurnRestriction]]:
    """Read the drivable edges and turn restrictions of `file`, and count others in `drop_counts`.

    Ways and nodes are read in separate passes, so the file may list them in any order. Ways may
    also carry their nodes' positions, as Overpass's `out geom` writes them.

    Raises:
        InputError: The file is not valid OpenStreetMap data, or is a partial Overpass response.
    """
    coordinates: _Coordinates = {}
    way_tags: list[WayTags] = []
    try:
        annotations = _read_xml_annotations(file)
        require_complete_response(annotations.remark, str(file))
        deleted_ids = annotations.deleted_ids
        records = np.fromiter(
            _iter_segments(file, deleted_ids["way"], coordinates, way_tags, drop_counts),
            _SEGMENT_DTYPE,
        )
        osmids, node_indices = np.unique(records["nodes"], return_inverse=True)
        barrier_ids = _read_nodes(file, set(osmids.tolist()) - deleted_ids["node"], coordinates)
        restrictions = list(_iter_restrictions(file, deleted_ids["relation"], drop_counts))
    except (*_PARSE_ERRORS, osmium.InvalidLocationError) as error:
        raise InputError(
            f"{file} is not an OpenStreetMap file, or is truncated: {error}."
        ) from error
    lonlat = np.array([coordinates.get(osmid, (np.nan, np.nan)) for osmid in osmids.tolist()])
    tail, head = records["nodes"].T
    offsets, points = np.arange(len(records) + 1) * 2, lonlat.reshape(-1, 2)[node_indices.ravel()]
    segments = EdgeList(
        tail, head, records["class"], records["speed"], offsets, points, records["way"], way_tags
    )

    has_missing_node = ragged.has_any_in_row(offsets, np.isnan(points[:, 0]))
    drop_counts["segments_beyond_the_extract"] += int(has_missing_node.sum())
    segments = split_at_barriers(segments.take(~has_missing_node), barrier_ids, drop_counts)
    return _merge_segments(_deduplicate_segments(segments)), restrictions


def require_complete_response(remark: str, subject: str) -> None:
    """Raise `InputError` if `remark` reports an error, which Overpass sends with HTTP 200."""
    remark = " ".join(remark.split())
    if remark and ("error" in remark.lower() or not remark.startswith("runtime remark")):
        raise InputError(
            f'{subject} is incomplete, because Overpass reported "{remark[:200]}". Download it '
            "again later, or set roads.source to a smaller area or to an extract."
        )


def _read_xml_annotations(file: Path) -> _XmlAnnotations:
    annotations = _XmlAnnotations()
    if file.suffix == ".pbf":
        return annotations
    parser = expat.ParserCreate()

    def append_remark(text: str) -> None:
        annotations.remark += text

    def handle_start(name: str, attributes: dict[str, str]) -> None:
        if attributes.get("action") == "delete" and name in annotations.deleted_ids:
            annotations.deleted_ids[name].add(int(attributes.get("id", "")))
        parser.CharacterDataHandler = append_remark if name == "remark" else None

    parser.StartElementHandler = handle_start
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
    with openers.get(file.suffix, open)(file, "rb") as stream:
        parser.ParseFile(stream)
    return annotations


def _iter_segments(
    file: Path,
    deleted_ids: Container[int],
    coordinates: _Coordinates,
    way_tags: list[WayTags],
    drop_counts: Counter[str],
) -> Iterator[tuple[tuple[int, int], int, float, int]]:
    """Yield the directed segments, and add each way's positions and tags to the collections."""
    highway_filter = osmium.filter.KeyFilter("highway")
    for way in osmium.FileProcessor(file, osmium.osm.WAY).with_filter(highway_filter):
        assert isinstance(way, osmium.osm.Way)
        if way.deleted or way.id in deleted_ids:
            drop_counts["ways_deleted"] += 1
            continue
        osm_tags = dict(way.tags)
        allows_forward, allows_backward = tags.get_allowed_directions(osm_tags)
        if not (allows_forward or allows_backward):
            drop_counts["ways_not_for_cars"] += 1
            continue
        attributes = (*tags.get_class_and_speed(osm_tags), len(way_tags))
        way_tags.append(WayTags((way.id,), (osm_tags.get("name", ""),), (osm_tags["highway"],)))
        nodes = list(way.nodes)
        coordinates |= {node.ref: (node.lon, node.lat) for node in nodes if node.location.valid()}
        for first, second in pairwise([node.ref for node in nodes]):
            if allows_forward and first != second:
                yield (first, second), *attributes
            if allows_backward and first != second:
                yield (second, first), *attributes


def _iter_restrictions(
    file: Path, deleted_ids: Container[int], drop_counts: Counter[str]
) -> Iterator[TurnRestriction]:
    """Yield the restrictions that bind taxis: one for each pair of a `from` and a `to` way."""
    for relation in osmium.FileProcessor(file, osmium.osm.RELATION):
        assert isinstance(relation, osmium.osm.Relation)
        is_restriction = (relation.tags.get("type") or "").partition(":")[0] == "restriction"
        if not is_restriction or relation.deleted or relation.id in deleted_ids:
            continue
        if (kind := tags.classify_restriction(dict(relation.tags))) not in ("no", "only"):
            drop_counts[f"turn_restrictions_{kind}"] += 1
            continue
        from_ways, via_nodes, via_ways, to_ways = (
            tuple(member.ref for member in relation.members if (member.role, member.type) == key)
            for key in (("from", "w"), ("via", "n"), ("via", "w"), ("to", "w"))
        )
        has_one_via = len(via_nodes) + bool(via_ways) == 1
        if not (from_ways and to_ways and has_one_via) or (kind == "only" and len(to_ways) > 1):
            drop_counts["turn_restrictions_malformed"] += 1
            continue
        via_node = via_nodes[0] if via_nodes else None
        for from_way, to_way in product(from_ways, to_ways):
            yield TurnRestriction(kind == "only", from_way, via_node, via_ways, to_way)


def _read_nodes(file: Path, osmids: set[int], coordinates: _Coordinates) -> list[int]:
    """Add the positions of `osmids` to `coordinates`, and return the closed barriers' ids."""
    barrier_ids = []
    # osmium's IdFilter needs over 1 GB for current OSM ids, and rejects negative ids.
    for node in osmium.FileProcessor(file, osmium.osm.NODE):
        if node.id in osmids and isinstance(node, osmium.osm.Node) and not node.deleted:
            if node.location.valid():
                coordinates[node.id] = (node.lon, node.lat)
            if "barrier" in node.tags and tags.is_closed_barrier(dict(node.tags)):
                barrier_ids.append(node.id)
    return barrier_ids


def _deduplicate_segments(segments: EdgeList) -> EdgeList:
    """Sort by tail and head. Where ways overlap, keep the segment of the most major road class."""
    sort_keys = (segments.speed_mps, segments.road_class, segments.head, segments.tail)
    order = np.lexsort((segments.rank_tags(), *sort_keys))
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = (np.diff(segments.tail[order]) != 0) | (np.diff(segments.head[order]) != 0)
    return segments.take(order[is_first])


def _merge_segments(segments: EdgeList) -> EdgeList:
    """Merge segments into edges between junctions, with the length-weighted harmonic mean speed."""
    if not len(segments):
        return segments
    order, offsets = _build_chains(_find_successors(segments))
    chained = segments.take(order)
    first_indices, last_indices = offsets[:-1], offsets[1:] - 1
    point_mask = np.tile([False, True], len(chained))
    point_mask[2 * first_indices] = True
    lengths = compute_norms(chained.points[1::2] - chained.points[::2]) + 1e-9
    travel_times = ragged.sum_rows(offsets, lengths / chained.speed_mps)
    seconds_per_meter = travel_times / ragged.sum_rows(offsets, lengths)
    return EdgeList(
        tail=chained.tail[first_indices],
        head=chained.head[last_indices],
        road_class=chained.road_class[first_indices],
        speed_mps=1 / seconds_per_meter,
        offsets=offsets + np.arange(len(offsets)),
        points=chained.points[point_mask],
        tag_index=np.arange(len(first_indices)),
        way_tags=_merge_way_tags(chained, offsets),
    )


def _merge_way_tags(chained: EdgeList, offsets: Ints) -> list[WayTags]:
    """Concatenate the tags of the ways in each chain of segments, in driving order."""
    tag_indices, merged_tags = chained.tag_index.tolist(), []
    for start, stop in pairwise(offsets.tolist()):
        ways = [chained.way_tags[index] for index, _ in groupby(tag_indices[start:stop])]
        merged_tags.append(WayTags(*(sum(values, ()) for values in zip(*ways, strict=True))))
    return merged_tags


def _find_successors(segments: EdgeList) -> Ints:
    """Return the index of the segment that continues each segment, or -1 at a junction.

    `segments` must be sorted by tail. A segment is continued if its head is an interstitial node:
    one with two neighbors, at which neither the road class nor the allowed directions change.
    """
    osmids, tail, head = segments.index_nodes()
    node_count = len(osmids)
    out_degree, in_degree = (np.bincount(nodes, minlength=node_count) for nodes in (tail, head))
    undirected_pairs = np.unique(np.minimum(tail, head) * node_count + np.maximum(tail, head))
    neighbor_counts = np.bincount(np.concatenate(np.divmod(undirected_pairs, node_count)))
    is_interstitial = (neighbor_counts == 2) & (out_degree == in_degree)

    successors = np.minimum(ragged.sizes_to_offsets(out_degree)[head], len(tail) - 1)
    is_u_turn = head[successors] == tail
    successors = np.minimum(successors + is_u_turn, len(tail) - 1)
    is_interstitial[head[segments.road_class[successors] != segments.road_class]] = False
    return np.where(is_interstitial[head], successors, -1)


def _build_chains(successors: Ints) -> tuple[Ints, Ints]:
    """Return the segment indices and offsets of each chain. An isolated cycle is omitted."""
    successor_list = successors.tolist()
    order: list[int] = []
    offsets = [0]
    for segment in np.setdiff1d(np.arange(len(successor_list)), successors).tolist():
        while segment >= 0:
            order.append(segment)
            segment = successor_list[segment]
        offsets.append(len(order))
    return np.array(order, dtype=np.int64), np.array(offsets)
