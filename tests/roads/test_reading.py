"""Parsing of OSM and GraphML maps, and storage of the road network."""

import bz2
import gzip
from dataclasses import fields
from hashlib import sha256

import networkx as nx
import numpy as np
import osmium
import pytest

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.core.projection import to_xy
from ghostfleet_assets.roads import graphml, model_network, source
from ghostfleet_assets.roads.store import read_network, store_network
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.storage.hashing import compute_cache_key
from ghostfleet_resources.workspace import Workspace
from tests.factories.maps import format_osm_xml, make_grid_elements, make_node, make_way

GRID_XML = format_osm_xml(make_grid_elements())


def store_map(directory, name, content=None):
    if content is not None:
        (directory / name).write_bytes(content)
    return store_network(Workspace(directory), RoadSettings(source=name))


def read_extended_grid(directory, *elements):
    (directory / "map.osm").write_bytes(format_osm_xml([*make_grid_elements(), *elements]))
    return read_network(directory / "map.osm")


def list_edges(network):
    endpoints = network.node_osmid[network.edge_tail], network.node_osmid[network.edge_head]
    return list(zip(*(osmids.tolist() for osmids in endpoints), strict=True))


def make_triangle_graph(crs="epsg:4326"):
    graph = nx.MultiDiGraph(crs=crs)
    lonlat = np.array([(10, 50), (10.001, 50), (10, 50.001)])
    for osmid, (x, y) in enumerate(to_xy(lonlat, crs).tolist(), start=1):
        graph.add_node(osmid, x=str(x), y=str(y))
    nx.add_cycle(graph, [1, 2, 3], highway="residential")
    return graph


def read_graph(directory, graph):
    nx.write_graphml(graph, directory / "map.graphml.gz")
    return read_network(directory / "map.graphml.gz")


def test_read_osm_merges_segments_into_projected_edges(tmp_path):
    network, _ = read_extended_grid(tmp_path)
    assert network.crs == "EPSG:32632"
    assert network.node_osmid.tolist() == [101, 110, 111, 112, 121]  # Corners are not junctions.
    assert network.edge_count == 16
    assert network.edge_length_m[list_edges(network).index((101, 111))] == pytest.approx(111, abs=1)
    assert network.edge_length_m[list_edges(network).index((101, 110))] == pytest.approx(183, abs=1)
    assert (np.diff(network.edge_tail) >= 0).all()
    head_xy = network.point_xy[network.point_offsets[1:] - 1]
    assert (head_xy == network.node_xy[network.edge_head]).all()


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, {(100, 111), (111, 100)}),
        ({"oneway": "yes"}, {(100, 111)}),
        ({"oneway": "-1"}, {(111, 100)}),
        ({"junction": "roundabout"}, {(100, 111)}),
        ({"highway": "motorway"}, {(100, 111)}),
        ({"highway": "footway"}, set()),
        ({"access": "private"}, set()),
        ({"highway": "service", "service": "parking_aisle"}, set()),
        ({"motor_vehicle": "no", "taxi": "yes"}, {(100, 111), (111, 100)}),
        ({"access": "no", "psv": "designated"}, {(100, 111), (111, 100)}),
        ({"psv": "yes", "taxi": "no"}, set()),
        ({"access": "no", "bus": "yes"}, set()),
        ({"motor_vehicle": "agricultural;forestry"}, set()),
        ({"junction": "circular"}, {(100, 111)}),
        ({"junction": "circular", "oneway": "no"}, {(100, 111), (111, 100)}),
        ({"oneway": "yes", "oneway:taxi": "no"}, {(100, 111), (111, 100)}),
        ({"oneway": "-1", "oneway:psv": "no"}, {(100, 111), (111, 100)}),
        ({"oneway": "yes", "oneway:bus": "no"}, {(100, 111)}),
        ({"oneway": "yes", "psv:backward": "designated"}, {(100, 111), (111, 100)}),
        ({"oneway:motor_vehicle": "yes"}, {(100, 111)}),
        ({"motor_vehicle:backward": "no"}, {(100, 111)}),
        ({"highway": "pedestrian", "taxi": "yes"}, {(100, 111), (111, 100)}),
        ({"highway": "pedestrian", "access": "yes"}, set()),
        ({"highway": "pedestrian", "psv": "yes", "area": "yes"}, set()),
        ({"highway": "busway"}, set()),
        ({"highway": "busway", "psv": "designated"}, {(100, 111), (111, 100)}),
        ({"highway": "construction", "taxi": "yes"}, set()),
        (
            {"highway": "service", "service": "driveway", "taxi": "designated"},
            {(100, 111), (111, 100)},
        ),
    ],
    ids=str,
)
def test_read_osm_applies_access_and_direction_tags(tmp_path, tags, expected):
    network, drop_counts = read_extended_grid(tmp_path, make_way(50, [100, 111], **tags))
    assert {(100, 111), (111, 100)} & set(list_edges(network)) == expected
    assert drop_counts["ways_not_for_cars"] == (not expected)


def test_read_osm_counts_clipped_and_unreachable_roads(tmp_path):
    network, drop_counts = read_extended_grid(
        tmp_path,
        make_way(50, [111, -7, 999]),
        make_node(-7, 1.5, 1.5),
        make_way(51, [101, 300], oneway="yes"),
        make_node(300, 1, -1),
    )
    assert drop_counts == {"segments_beyond_the_extract": 2, "edges_not_connected": 1}
    assert {(111, -7), (-7, 111)} <= set(list_edges(network))


def test_network_id_is_independent_of_file_format_and_element_order(tmp_path):
    first = store_map(tmp_path, "a.osm", GRID_XML)
    with osmium.SimpleWriter(tmp_path / "d.osm.pbf") as writer:
        osmium.apply(tmp_path / "a.osm", writer)
    assert (
        store_map(
            tmp_path, "b.osm.gz", gzip.compress(format_osm_xml(make_grid_elements()[::-1]))
        ).id
        == first.id
    )
    assert store_map(tmp_path, "c.osm.bz2", bz2.compress(GRID_XML)).id == first.id
    assert store_map(tmp_path, "d.osm.pbf").id == first.id
    assert store_map(tmp_path, "a.osm", format_osm_xml(make_grid_elements(4))).id != first.id
    assert first.record.details["source_file"] == "a.osm"
    assert RoadNetwork.load(first).edge_count == first.record.details["edges"]


def test_store_network_skips_parsing_when_file_is_unchanged(tmp_path, monkeypatch):
    nx.write_graphml(make_triangle_graph(), tmp_path / "a.graphml")
    first = store_map(tmp_path, "a.graphml")
    monkeypatch.setattr(graphml, "read_graphml", None)
    assert store_map(tmp_path, "a.graphml") == first


def test_read_graphml_accepts_projected_graph(tmp_path):
    geographic, _ = read_graph(tmp_path, make_triangle_graph())
    projected, _ = read_graph(tmp_path, make_triangle_graph("epsg:3857"))
    np.testing.assert_allclose(projected.point_xy, geographic.point_xy, rtol=0, atol=0.01)


def test_read_graphml_parses_osmnx_attributes(tmp_path):
    graph = make_triangle_graph()
    reversed_geometry = "LINESTRING (10 50, 10.0005 50.0002, 10.0005 50.0002, 10.001 50)"
    merged_tags = {"highway": "['residential', 'primary_link']", "maxspeed": "['20 mph', '30 mph']"}
    graph.add_edge(2, 1, geometry=reversed_geometry, **merged_tags)
    graph.add_edge(3, 2, highway="steps")
    network, drop_counts = read_graph(tmp_path, graph)
    edge = list_edges(network).index((2, 1))
    assert ROAD_CLASSES[network.edge_class[edge]] == "primary"
    assert network.edge_speed_mps[edge] == pytest.approx(11.18, abs=0.01)
    points = network.point_xy[network.point_offsets[edge] : network.point_offsets[edge + 1]]
    assert len(points) == 3
    assert (points[[0, -1]] == network.node_xy[[1, 0]]).all()
    assert drop_counts == {"edges_not_for_cars": 1}


def test_build_network_gives_positive_length_to_edge_between_coincident_nodes(tmp_path):
    graph = make_triangle_graph()
    graph.add_node(4, **graph.nodes[1])
    nx.add_cycle(graph, [1, 4], highway="residential")
    network, _ = read_graph(tmp_path, graph)
    assert network.edge_count == 5
    segment_lengths_m = ragged.diff_rows(network.point_offsets, network.point_along_m)
    segment_count = len(segment_lengths_m) - network.edge_count
    assert np.count_nonzero(segment_lengths_m > 0) == segment_count


@pytest.mark.parametrize(
    ("name", "content", "keyword"),
    [
        ("missing.graphml", None, "roads.source.*missing.graphml"),
        ("a.shp", b"", "roads.source.*suffix"),
        ("a.graphml", b"", "not GraphML"),
        ("a.graphml.gz", gzip.compress(b"<graphml>" * 99)[:-12], "truncated"),
        ("a.osm", GRID_XML[:-40], "truncated"),
        ("a.osm", GRID_XML.replace(b'lat="50.0"', b'lat="north"'), "not an OpenStreetMap file"),
        ("a.osm.pbf", b"nonsense", "not an OpenStreetMap file"),
        ("a.osm", format_osm_xml([]), "no roads"),
        ("a.osm", GRID_XML.replace(b"residential", b"footway"), "no roads"),
        (
            "a.osm",
            format_osm_xml([make_node(1, 0, 0), make_node(2, 0, 9000), make_way(1, [1, 2])]),
            "500 km",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_store_network_rejects_invalid_map(tmp_path, name, content, keyword):
    with pytest.raises(InputError, match=keyword):
        store_map(tmp_path, name, content)


@pytest.mark.parametrize(
    ("graph", "keyword"),
    [
        (nx.MultiGraph([(1, 2, {"oneway": "True"})]), "undirected"),
        (nx.MultiDiGraph([(1, 2), (2, 1)]), "x and y"),
        (nx.MultiDiGraph(), "no roads"),
    ],
)
def test_read_graphml_rejects_invalid_graph(tmp_path, graph, keyword):
    with pytest.raises(InputError, match=keyword):
        read_graph(tmp_path, graph)


def test_store_network_rejects_oversized_file_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_OSM_MB", 0)
    with pytest.raises(InputError, match="0 MB"):
        store_map(tmp_path, "a.osm", b"?")


@pytest.mark.parametrize(
    ("tags", "is_closed"),
    [
        ({"barrier": "bollard"}, True),
        ({"barrier": "bollard", "bollard": "rising"}, False),
        ({"barrier": "bollard", "access": "no", "psv": "yes"}, False),
        ({"barrier": "gate"}, False),
        ({"barrier": "gate", "access": "private"}, True),
        ({"barrier": "toll_booth"}, False),
    ],
    ids=str,
)
def test_read_osm_ends_street_on_both_sides_of_closed_barrier(tmp_path, tags, is_closed):
    node, way = make_node(7, 0.5, 0.5), make_way(50, [100, 7, 111])
    open_network, _ = read_extended_grid(tmp_path, node, way)
    network, drop_counts = read_extended_grid(tmp_path, node | {"tags": tags}, way)
    assert ((100, 111) not in list_edges(network)) == is_closed
    assert drop_counts["barriers_closed_to_cars"] == is_closed
    assert network.edge_length_m.sum() == pytest.approx(open_network.edge_length_m.sum())


@pytest.mark.parametrize("attribute", [b'action="delete"', b'visible="false"'])
def test_read_osm_drops_deleted_way(tmp_path, attribute):
    content = format_osm_xml([*make_grid_elements(), make_way(50, [100, 111])])
    content = content.replace(b'<way id="50"', b'<way id="50" ' + attribute)
    artifact = store_map(tmp_path, "a.osm.gz", gzip.compress(content))
    assert artifact.record.details["dropped"] == {"ways_deleted": 1}
    assert artifact.id == store_map(tmp_path, "b.osm", GRID_XML).id


def test_read_osm_accepts_positions_on_ways(tmp_path):
    elements = make_grid_elements()
    content = format_osm_xml(elements[9:]).decode()
    for node in elements[:9]:
        reference = f'ref="{node["id"]}"'
        content = content.replace(reference, f'{reference} lon="{node["lon"]}" lat="{node["lat"]}"')
    expected = store_map(tmp_path, "b.osm", GRID_XML)
    assert store_map(tmp_path, "a.osm", content.encode()).id == expected.id


@pytest.mark.parametrize(
    ("content", "keyword"),
    [
        (format_osm_xml(make_grid_elements()[9:]), "nodes of its ways are missing"),
        (GRID_XML.replace(b"residential", b"footway"), "access tags of 6 ways"),
        (GRID_XML.replace(b"</osm>", b"<remark>runtime error: timeout</remark></osm>"), "timeout"),
    ],
    ids=["no_nodes", "footways", "overpass_error"],
)
def test_store_network_names_cause_of_unusable_map(tmp_path, content, keyword):
    with pytest.raises(InputError, match=keyword):
        store_map(tmp_path, "a.osm", content)


def test_read_graphml_counts_unconnected_edges_when_lines_share_no_node(tmp_path):
    graph = nx.MultiDiGraph()
    for line in range(10):
        graph.add_nodes_from((2 * line + end, {"x": (line + end) / 1000, "y": 0}) for end in (0, 1))
        nx.add_cycle(graph, [2 * line, 2 * line + 1])
    with pytest.raises(InputError, match=r"18 of .* 20 edges are not connected"):
        read_graph(tmp_path, graph)


def test_read_graphml_accepts_text_ids_and_agency_classes(tmp_path):
    expected, _ = read_graph(tmp_path, make_triangle_graph())
    graph = nx.relabel_nodes(make_triangle_graph(), "J-{}".format)
    nx.set_edge_attributes(graph, "Local", "highway")
    network, _ = read_graph(tmp_path, graph)
    np.testing.assert_array_equal(network.point_xy, expected.point_xy)


@pytest.mark.parametrize("is_directed", [True, False])
def test_read_graphml_adds_reverse_of_two_way_edge(tmp_path, is_directed):
    graph = make_triangle_graph()
    graph.edges[1, 2, 0]["oneway"] = "no"
    graph.edges[3, 1, 0].update({"oneway": "yes", "from": "3", "to": "1"})
    network, _ = read_graph(tmp_path, graph if is_directed else graph.to_undirected())
    assert list_edges(network) == [(1, 2), (2, 1), (2, 3), (3, 1), (3, 2)]
    assert (network.point_xy[::2] == network.node_xy[network.edge_tail]).all()


@pytest.mark.parametrize(("has_taxi_tags", "busway_count"), [(False, 1), (True, 0)])
def test_read_graphml_keeps_busway_only_when_taxi_tags_were_discarded(
    tmp_path, has_taxi_tags, busway_count
):
    graph = make_triangle_graph()
    graph.add_edge(2, 1, highway="busway")
    if has_taxi_tags:
        graph.edges[2, 3, 0].update({"oneway:taxi": "no", "taxi": "yes"})
    edges = list_edges(read_graph(tmp_path, graph)[0])
    assert edges.count((2, 1)) == busway_count
    assert ((3, 2) in edges) == has_taxi_tags


def test_read_graphml_adds_no_edge_when_directions_of_street_differ_in_length(tmp_path):
    graph = make_triangle_graph()
    nx.add_cycle(graph, [3, 2, 1])
    nx.set_edge_attributes(graph, "False", "oneway")
    graph.edges[2, 1, 0]["geometry"] = "LINESTRING (10.001 50, 10.0005 50.0003, 10 50)"
    assert read_graph(tmp_path, graph)[0].edge_count == 6


def test_read_osm_keeps_tags_of_every_way_in_edge(tmp_path):
    name = "=Rue d'Été <b>"
    network, _ = read_extended_grid(
        tmp_path,
        make_node(7, 0.5, 0.5),
        make_way(51, [100, 7], "primary", name=name),
        make_way(50, [7, 111], "primary_link", name="A"),
    )
    rows = dict(zip(list_edges(network), network.build_tag_table().to_pylist(), strict=True))
    expected = {"name": f"{name};A", "highway": "primary;primary_link"}
    assert rows[100, 111] == {"osm_way_ids": [51, 50], **expected}
    assert rows[111, 100] == {"osm_way_ids": [50, 51], **expected}
    assert rows[110, 111] == {"osm_way_ids": [2], "name": None, "highway": "residential"}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"osmid": 5, "name": "[Old] Road", "highway": "Local"}, [[5], "[Old] Road", "Local"]),
        ({"osmid": "[6, 5]", "name": str(["O'Neil, N", "北"])}, [[6, 5], "O'Neil, N;北", None]),
        ({"osmid": "7.0", "name": "[1]"}, [[7], "[1]", None]),
        ({"osmid": "J-1", "name": "nan"}, [None, None, None]),
    ],
)
def test_read_graphml_keeps_tags(tmp_path, attributes, expected):
    graph = make_triangle_graph()
    graph.add_edge(2, 1, **attributes)
    nx.write_graphml(graph, tmp_path / "a.graphml")
    network = RoadNetwork.load(store_map(tmp_path, "a.graphml"))
    row = network.build_tag_table().to_pylist()[list_edges(network).index((2, 1))]
    assert list(row.values()) == expected


def test_select_network_rebuilds_model_network_that_has_no_tags(tmp_path, monkeypatch):
    source_artifact = store_map(tmp_path, "a.osm", GRID_XML)
    graph = RoadNetwork.load(source_artifact)
    # The id that version 0.1 gave this network: a hash of its first nine fields.
    arrays = (np.asarray(getattr(graph, field.name)) for field in fields(graph)[:9])
    old_id = compute_cache_key(*(sha256(array.tobytes()).hexdigest() for array in arrays))
    monkeypatch.setattr(model_network, "get_model_network_id", lambda _: old_id)
    artifact = model_network.select_network(Workspace(tmp_path), RoadSettings(source="a.osm"), None)
    assert artifact.id == old_id != source_artifact.id
    table = RoadNetwork.load(artifact).build_tag_table()
    assert [column.null_count for column in table.columns] == [graph.edge_count] * 3
