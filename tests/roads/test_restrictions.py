"""Turn restrictions: reading them, and their effect on matching, sampling and the gates."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import osmium
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ghostfleet_assets.core.routes import Routes
from ghostfleet_assets.gates.membership.turns import detect_off_map_routes
from ghostfleet_assets.matching.matcher import Matcher
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.search import SearchGraph, find_routes
from ghostfleet_assets.roads.store import read_network
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.matching import MatchingSettings
from tests.factories.geometry import make_grid_network, make_trips
from tests.factories.maps import format_osm_xml, make_node, make_restriction, make_way

# A crossroads at node 5, with arms to the south (2), west (4), east (6) and north (8), and a ring.
# An arm's way has the id of its outer node.
CROSSROADS = [
    *(make_node(1 + index, index % 3, index // 3) for index in range(9)),
    *(make_way(node, [node, 5]) for node in (2, 4, 6, 8)),
    make_way(10, [1, 2, 3, 6, 9, 8, 7, 4, 1]),
]
LEFT_TURN = (2, 5, 4)
GRID = make_grid_network(6)


def read_bans(directory, *elements):
    """Return each banned turn as three node ids, and the drop counts."""
    (directory / "map.osm").write_bytes(format_osm_xml(elements))
    network, drop_counts = read_network(directory / "map.osm")
    offsets, successors = network.turn_graph
    graph = csr_array((np.ones(len(successors)), successors, offsets))
    assert connected_components(graph, connection="strong")[0] == 1
    tails, heads = network.node_osmid[network.edge_tail], network.node_osmid[network.edge_head]
    turns = () if network.banned_turns is None else network.banned_turns
    return {(tails[first], heads[first], heads[second]) for first, second in turns}, drop_counts


def find_edges(network, nodes):
    edges = {
        pair: edge
        for edge, pair in enumerate(zip(network.edge_tail, network.edge_head, strict=True))
    }
    return [edges[pair] for pair in pairwise(nodes)]


def ban_turn(network, nodes):
    return replace(network, banned_turns=np.array([find_edges(network, nodes)]))


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"restriction": "no_left_turn"}, None),
        ({"restriction": "no_left_turn", "except": "bus;bicycle"}, None),
        ({"restriction:taxi": "no_left_turn", "except": "motorcar"}, None),
        ({"restriction:motorcar": "no_left_turn"}, None),
        ({"type": "restriction:motorcar", "restriction": "no_left_turn"}, None),
        ({"restriction": "no_left_turn", "restriction:hgv:conditional": "none @ Su"}, None),
        ({"restriction": "no_left_turn", "restriction:conditional": "no_left_turn @ Su"}, None),
        ({"restriction": "no_left_turn", "except": "bicycle; taxi"}, "not_for_taxis"),
        ({"restriction:motorcar": "no_left_turn", "except": "psv"}, "not_for_taxis"),
        ({"restriction": "no_left_turn", "restriction:taxi": "none"}, "not_for_taxis"),
        ({"restriction:hgv": "no_left_turn"}, "not_for_taxis"),
        ({"type": "restriction:bus", "restriction": "no_left_turn"}, "not_for_taxis"),
        ({"restriction": "no_left_turn_on_red"}, "not_for_taxis"),
        ({"restriction:conditional": "no_left_turn @ (07:00-09:00)"}, "conditional"),
        ({"restriction": "no_left_turn", "restriction:conditional": "none @ Su"}, "conditional"),
        ({"restriction": "no_left_turn", "hour_on": "7", "hour_off": "9"}, "conditional"),
    ],
    ids=str,
)
def test_read_osm_bans_turn_only_when_taxis_may_never_make_it(tmp_path, tags, reason):
    bans, drop_counts = read_bans(tmp_path, *CROSSROADS, make_restriction(2, 5, 4, tags))
    assert bans == (set() if reason else {LEFT_TURN})
    assert drop_counts == ({f"turn_restrictions_{reason}": 1} if reason else {})


def test_read_osm_bans_every_other_exit_when_turn_is_mandatory(tmp_path):
    restriction = make_restriction(2, 5, 8, {"restriction": "only_straight_on"})
    assert read_bans(tmp_path, *CROSSROADS, restriction)[0] == {LEFT_TURN, (2, 5, 6), (2, 5, 2)}


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ((2, 5, 99), "not_at_a_junction"),
        ((2, 7, 4), "not_at_a_junction"),
        ((10, 2, 2), "not_at_a_junction"),
        ((2, [], 4), "malformed"),
    ],
)
def test_read_osm_counts_unusable_restriction(tmp_path, members, reason):
    restriction = make_restriction(*members, {"restriction": "only_left_turn"})
    expected = (set(), {f"turn_restrictions_{reason}": 1})
    assert read_bans(tmp_path, *CROSSROADS, restriction) == expected


def test_read_osm_reads_restrictions_from_pbf_and_skips_deleted_ones(tmp_path):
    content = format_osm_xml([*CROSSROADS, make_restriction(2, 5, 4)])
    (tmp_path / "a.osm").write_bytes(content)
    with osmium.SimpleWriter(tmp_path / "a.osm.pbf") as writer:
        osmium.apply(tmp_path / "a.osm", writer)
    (tmp_path / "b.osm").write_bytes(content.replace(b"<relation", b'<relation action="delete"'))
    assert len(read_network(tmp_path / "a.osm.pbf")[0].banned_turns) == 1
    assert read_network(tmp_path / "b.osm")[0].banned_turns is None


@pytest.mark.parametrize(
    ("value", "oneway", "expected", "ignored_count"),
    [
        # Way 2 is the only entry to way 4, so its traffic can be directed at node 4.
        ("no_left_turn", {2: "yes", 4: "-1", 6: "-1"}, {(5, 4, 2)}, 0),
        ("only_left_turn", {2: "yes", 4: "-1", 6: "-1"}, {(5, 4, 6)}, 0),
        # Way 6 is another entry, whose traffic must stay free at node 4.
        ("only_left_turn", {2: "yes", 4: "-1", 6: "no"}, {(2, 5, 6)}, 1),
        ("no_left_turn", {2: "yes", 4: "-1", 6: "no"}, set(), 1),
    ],
)
def test_read_osm_enforces_via_way_only_when_no_other_route_is_affected(
    tmp_path, value, oneway, expected, ignored_count
):
    arms = [make_way(node, [node, 5], oneway=direction) for node, direction in oneway.items()]
    ring = [make_way(10, [4, 1, 2]), make_way(11, [2, 3, 6]), make_way(12, [6, 9, 8, 7, 4])]
    restriction = make_restriction(2, [4], 10, {"restriction": value})
    bans, drop_counts = read_bans(tmp_path, *CROSSROADS[:9], *arms, *ring, restriction)
    assert bans == expected
    assert drop_counts["turn_restrictions_over_several_junctions"] == ignored_count


def test_read_osm_lifts_one_ban_when_road_has_no_legal_exit(tmp_path):
    restrictions = [make_restriction(2, 5, to_way) for to_way in (2, 4, 6, 8)]
    bans, drop_counts = read_bans(tmp_path, *CROSSROADS, *restrictions)
    assert bans == {LEFT_TURN, (2, 5, 2), (2, 5, 6)}
    assert drop_counts == {"turn_restrictions_lifted_for_connectivity": 1}


def test_find_routes_avoids_banned_turn():
    def find_route(network):
        graph = SearchGraph.from_features(NetworkFeatures(network), network.edge_free_flow_s)
        stops = np.array([find_edges(network, [7, 8, 14])])
        noise = np.zeros(network.edge_count)
        return Routes(*find_routes(graph, stops, np.zeros(1), noise, np.zeros(1, int)))

    restricted = ban_turn(GRID, [7, 8, 14])
    assert detect_off_map_routes(find_route(GRID), restricted).all()
    assert not detect_off_map_routes(find_route(restricted), restricted).any()


def test_network_features_do_not_depend_on_banned_turns():
    u_turn, straight_on = find_edges(GRID, [7, 8, 7]), find_edges(GRID, [7, 8, 9])
    features = NetworkFeatures(replace(GRID, banned_turns=np.array([u_turn, straight_on])))
    assert (features.reverse_edges == NetworkFeatures(GRID).reverse_edges).all()
    assert (features.edge_corridors == NetworkFeatures(GRID).edge_corridors).all()


def match_positions(network, xy, interval_s):
    trips = make_trips([np.column_stack([np.arange(len(xy)) * interval_s, xy])])
    return Matcher.build(network, MatchingSettings(), TripSettings()).match(trips).routes


def test_matcher_prefers_legal_route_when_fixes_are_sparse():
    xy = [GRID.node_xy[nodes].mean(axis=0) for nodes in ([7, 8], [21, 22])]
    edges = match_positions(GRID, xy, 60).edges
    restricted = replace(GRID, banned_turns=edges[None, :2])
    assert not detect_off_map_routes(match_positions(restricted, xy, 60), restricted).any()


def test_matcher_keeps_banned_turn_when_fixes_show_it():
    edges = np.array(find_edges(GRID, [6, 7, 8, 14, 20]))
    xy = GRID.locate_on_edges(edges, GRID.edge_length_m[edges] / 2)[0]
    routes = match_positions(ban_turn(GRID, [7, 8, 14]), xy, 20)
    assert routes.edges.tolist() == edges.tolist()
