"""Map downloads, against a fake Nominatim and Overpass server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import shapely

from ghostfleet_assets.roads import download
from ghostfleet_assets.roads.source import is_file_path
from ghostfleet_assets.roads.store import store_network
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.workspace import Workspace
from tests.factories.maps import format_osm_xml, make_grid_elements, make_restriction, make_way

BOUNDING_BOX = (9.999, 49.999, 10.004, 50.004)
BOX_SOURCE = ",".join(map(str, BOUNDING_BOX))


class FakeOsmHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        west, south, east, north = BOUNDING_BOX
        geocoding_result = {
            "boundingbox": [south, north, west, east],
            "geojson": shapely.geometry.mapping(shapely.box(*BOUNDING_BOX)),
            "importance": 1,
            "lat": south,
            "lon": west,
        }
        self.send_json([geocoding_result] if "Gridton" in self.path else [])

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_json(self.server.overpass_body)

    def send_json(self, body):
        self.server.request_count += 1
        self.server.user_agents.add(self.headers["User-Agent"])
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "sleep", lambda _: None)
    with HTTPServer(("127.0.0.1", 0), FakeOsmHandler) as server:
        server.request_count, server.statuses, server.user_agents = 0, [], set()
        server.overpass_body = {"elements": make_grid_elements(4)}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_network(directory, server, source):
    url = f"http://127.0.0.1:{server.server_port}"
    roads = RoadSettings(source=source, nominatim_url=url, overpass_url=url)
    return store_network(Workspace(directory), roads)


@pytest.mark.parametrize("source", ["Gridton, Germany", ", ".join(map(str, BOUNDING_BOX))])
def test_store_network_downloads_map_once(tmp_path, server, source):
    first = download_network(tmp_path, server, source)
    request_count = server.request_count
    assert first.record.details["nodes"] == 12
    assert download_network(tmp_path, server, source) == first
    assert server.request_count == request_count > 0
    assert {agent.split("/")[0] for agent in server.user_agents} == {"ghostfleet"}


def test_download_writes_nothing_when_place_is_unknown(tmp_path, server):
    with pytest.raises(SettingsError, match=r"Atlantis.*roads\.source"):
        download_network(tmp_path, server, "Atlantis")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "keyword"),
    [
        ("10,50,9,51", "not a bounding box"),
        ("10,50,11", "not a bounding box"),
        ("0,40,20,60", "500 km"),
    ],
)
def test_download_sends_no_request_when_bounding_box_is_invalid(tmp_path, server, source, keyword):
    with pytest.raises(SettingsError, match=keyword):
        download_network(tmp_path, server, source)
    assert server.request_count == 0


def test_is_file_path_distinguishes_mistyped_paths_from_places():
    assert all(map(is_file_path, ["roads.graphm", "maps/porto", "~/porto", r"C:\maps\porto"]))
    assert not any(map(is_file_path, ["St. Louis", "Washington, D.C.", "-8.7,41.1,-8.5,41.2"]))


def test_download_gives_same_network_as_file(tmp_path, server):
    elements = server.overpass_body["elements"]
    elements[5]["tags"] = {"barrier": "bollard"}
    elements += [
        make_way(50, [100, 111], "pedestrian", taxi="yes"),
        make_way(51, [122, 133], junction="circular"),
        make_way(52, [102, 113], "busway"),
        make_way(53, [121, 132], name="Diagonal"),
        make_restriction(53, 132, 53, {"restriction": "no_u_turn"}),
    ]
    (tmp_path / "map.osm").write_bytes(format_osm_xml(elements))
    expected = store_network(Workspace(tmp_path), RoadSettings(source="map.osm"))
    assert download_network(tmp_path / "other", server, BOX_SOURCE).id == expected.id
    assert expected.record.details["banned_turns"] == 1


def test_download_merges_tiles_of_large_area(tmp_path, server):
    assert download_network(tmp_path, server, "9.7,49.9,10.3,50.1").record.details["nodes"] == 12
    assert server.request_count == 2


@pytest.mark.parametrize(
    ("body", "keyword"),
    [
        ({"elements": make_grid_elements(), "remark": "runtime error: timed out"}, "timed out"),
        ({"elements": []}, "no roads"),
        ("<html>", r"roads\.overpass_url"),
    ],
    ids=["error_remark", "empty", "not_overpass"],
)
def test_download_writes_nothing_when_response_is_unusable(tmp_path, server, body, keyword):
    server.overpass_body = body
    with pytest.raises(InputError, match=keyword):
        download_network(tmp_path, server, BOX_SOURCE)
    assert not list(tmp_path.iterdir())


def test_download_reports_each_retry(tmp_path, server, capsys):
    server.statuses = [429, 504]
    assert download_network(tmp_path, server, BOX_SOURCE).record.details["nodes"] == 12
    first, second = capsys.readouterr().err.splitlines()
    assert "429" in first
    assert "504" in second


@pytest.mark.parametrize(
    ("source", "status", "request_count"),
    [(BOX_SOURCE, 403, 1), (BOX_SOURCE, 503, 4), ("Gridton", 403, 1), ("Gridton", 429, 4)],
)
def test_download_names_status_after_bounded_retries(
    tmp_path, server, source, status, request_count
):
    server.statuses = [status] * 10
    with pytest.raises(InputError, match=f"HTTP {status}"):
        download_network(tmp_path, server, source)
    assert server.request_count == request_count
    assert not list(tmp_path.iterdir())
