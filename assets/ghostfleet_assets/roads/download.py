"""Download of the roads in a named place or a bounding box, as raw OpenStreetMap data.

The file is then read like any other extract, so the same access rules apply to both.
"""

import math
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from itertools import pairwise, product
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
import osmium
import osmnx as ox
import requests
import shapely

from ghostfleet_assets.roads import tags
from ghostfleet_assets.roads.edge_list import MAX_EXTENT_KM
from ghostfleet_assets.roads.osm import require_complete_response
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.storage.atomic import write_atomically

_DEFAULT_NOMINATIM_URL = ox.settings.nominatim_url
_DEFAULT_OVERPASS_URL = ox.settings.overpass_url
_USER_AGENT = f"ghostfleet/{version('ghostfleet')}"
_QUERY_TIMEOUT_S = 180
_CONNECT_TIMEOUT_S = 30
_RETRY_DELAYS_S = (15, 30, 60)
_MAX_RETRY_DELAY_S = 120
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_MAX_TILE_DEGREES = 0.5
# About 500 m, so that one-way streets at the boundary stay connected.
_MARGIN_DEGREES = 0.005
_SOURCE_HINT = (
    'Set roads.source to a town, such as "Porto, Portugal", to a bounding box as '
    '"west,south,east,north", or to a map file.'
)

_ELEMENT_ORDER = {"node": 0, "way": 1, "relation": 2}

type _Elements = dict[tuple[str, int], dict[str, Any]]


def download_map(roads: RoadSettings, output_file: Path) -> None:
    """Download the roads of `roads.source` to `output_file`, as PBF. A failure writes nothing.

    Raises:
        SettingsError: `roads.source` is malformed, too large, unknown or without roads.
        InputError: A server cannot be reached, rejects the request or sends an incomplete map.
    """
    ox.settings.use_cache = False  # The cache would be written to the working directory.
    ox.settings.nominatim_url = roads.nominatim_url or _DEFAULT_NOMINATIM_URL
    ox.settings.http_user_agent = ox.settings.http_referer = _USER_AGENT
    # Raises before OSMnx sees the status, since it would retry silently and without a limit.
    ox.settings.requests_kwargs = {"hooks": {"response": _raise_for_status}}
    elements: _Elements = {}
    for tile in _iter_tiles(_resolve_polygon(roads.source)):
        elements |= _send_with_retries("Overpass", partial(_query_overpass, roads, tile))
    ways = (element for (kind, _), element in elements.items() if kind == "way")
    if not any(any(tags.get_allowed_directions(way.get("tags", {}))) for way in ways):
        raise SettingsError(f'OpenStreetMap has no roads in "{roads.source}". {_SOURCE_HINT}')
    _write_pbf(elements, output_file)


def _raise_for_status(response: requests.Response, **_: Any) -> None:
    response.raise_for_status()


def _send_with_retries[T](server: str, send_request: Callable[[], T]) -> T:
    """Call `send_request`, and repeat it after each of `_RETRY_DELAYS_S` while `server` is busy.

    Errors are not chained: their causes quote the server's URL, which may contain an API key.
    """
    remedy = f"set roads.{server.lower()}_url to another server, or roads.source to a map file"
    attempt_count = 0
    while True:
        attempt_count += 1
        try:
            return send_request()
        except requests.HTTPError as error:
            response = error.response
        except OSError as error:
            raise InputError(
                f"The map cannot be downloaded from {server} ({type(error).__name__}). Check the "
                f"connection, or {remedy}."
            ) from None
        assert response is not None
        status = response.status_code
        phrase = HTTPStatus(status).phrase if status in HTTPStatus else "Unknown"
        failure = f"{server} responded with HTTP {status} {phrase}"
        if status not in _RETRYABLE_STATUSES:
            raise InputError(f"{failure}. Check that it accepts this client, or {remedy}.")
        if attempt_count > len(_RETRY_DELAYS_S):
            raise InputError(f"{failure} to {attempt_count} attempts. Try later, or {remedy}.")
        delay_s = _RETRY_DELAYS_S[attempt_count - 1]
        if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
            delay_s = min(int(retry_after), _MAX_RETRY_DELAY_S)
        sys.stderr.write(
            f"  {failure}. Retry {attempt_count} of {len(_RETRY_DELAYS_S)} in {delay_s} s.\n"
        )
        sleep(delay_s)


def _iter_tiles(polygon: Any) -> Iterator[Any]:
    """Yield convex polygons that cover `polygon` and its margin, each small enough for a query."""
    area = polygon.buffer(_MARGIN_DEGREES, quad_segs=1)
    west, south, east, north = area.bounds
    lon_ranges, lat_ranges = (
        pairwise(np.linspace(low, high, 1 + math.ceil((high - low) / _MAX_TILE_DEGREES)))
        for low, high in ((west, east), (south, north))
    )
    for (west, east), (south, north) in product(lon_ranges, lat_ranges):
        if (tile := area.intersection(shapely.box(west, south, east, north))).area:
            yield tile.convex_hull


def _build_query(tile: Any) -> str:
    """Build the Overpass QL for every way in `tile` that `tags` could accept.

    The ways' nodes and turn restrictions are included.
    """
    vertices = " ".join(f"{lat:.6f} {lon:.6f}" for lon, lat in tile.exterior.coords)
    roads, restricted, modes = map(
        "|".join, (tags.ROAD_HIGHWAYS, tags.RESTRICTED_HIGHWAYS, tags.MOTOR_MODES)
    )
    return (
        f"[out:json][timeout:{_QUERY_TIMEOUT_S}];("
        f'way["highway"~"{roads}"](poly:"{vertices}");'
        f'way["highway"~"{restricted}"][~"^({modes})"~"."](poly:"{vertices}");'
        ")->.roads;"
        '(.roads;node(w.roads);relation(bw.roads)["type"~"^restriction"];);out;'
    )


def _query_overpass(roads: RoadSettings, tile: Any) -> _Elements:
    response = requests.post(
        f"{(roads.overpass_url or _DEFAULT_OVERPASS_URL).rstrip('/')}/interpreter",
        data={"data": _build_query(tile)},
        headers={"User-Agent": _USER_AGENT},
        timeout=(_CONNECT_TIMEOUT_S, _CONNECT_TIMEOUT_S + _QUERY_TIMEOUT_S),
    )
    response.raise_for_status()
    try:
        body = response.json()
        require_complete_response(body.get("remark", ""), f'The map of "{roads.source}"')
        return {(element["type"], element["id"]): element for element in body["elements"]}
    except ValueError, KeyError, TypeError, AttributeError:
        raise InputError(
            "The response is truncated, or is not Overpass JSON. Check roads.overpass_url and any "
            "proxy, or set roads.source to a map file."
        ) from None


def _write_pbf(elements: _Elements, output_file: Path) -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        temp_file = Path(temp_directory) / output_file.name
        with osmium.SimpleWriter(temp_file) as writer:
            for kind, osmid in sorted(
                elements, key=lambda key: (_ELEMENT_ORDER.get(key[0], 0), key)
            ):
                element = elements[kind, osmid]
                fields = {"id": osmid, "tags": element.get("tags", {})}
                if kind == "node":
                    location = (element["lon"], element["lat"])
                    writer.add_node(osmium.osm.mutable.Node(location=location, **fields))
                elif kind == "way":
                    writer.add_way(osmium.osm.mutable.Way(nodes=element["nodes"], **fields))
                elif kind == "relation":
                    members = [
                        (member["type"][0], member["ref"], member["role"])
                        for member in element.get("members", ())
                    ]
                    writer.add_relation(osmium.osm.mutable.Relation(members=members, **fields))
        write_atomically(output_file, temp_file.read_bytes(), public=True)


def _geocode_place(place: str) -> Any:
    try:
        return _send_with_retries("Nominatim", lambda: ox.geocode_to_gdf(place).union_all())
    except (ValueError, TypeError) as error:
        raise SettingsError(
            f'Nominatim returned no boundary for "{place}": {str(error)[:200].rstrip(".")}. '
            f"{_SOURCE_HINT}"
        ) from error


def _resolve_polygon(source: str) -> Any:
    is_bounding_box = re.fullmatch(r"[-+\d.,\s]+", source) and "," in source
    polygon = _parse_bounding_box(source) if is_bounding_box else _geocode_place(source)
    west, south, east, north = polygon.bounds
    extent_km = ox.distance.great_circle(south, west, north, east) / 1000
    if extent_km > MAX_EXTENT_KM:
        raise SettingsError(
            f'roads.source = "{source}" is {extent_km:,.0f} km across, and the limit is '
            f'{MAX_EXTENT_KM} km. Set a smaller place, or a box as "west,south,east,north".'
        )
    return polygon


def _parse_bounding_box(source: str) -> Any:
    match [float(number) for number in re.findall(r"[-+]?\d+(?:\.\d+)?", source)]:
        case [west, south, east, north] if (
            -180 <= west < east <= 180 and -90 <= south < north <= 90
        ):
            return shapely.box(west, south, east, north)
    raise SettingsError(
        f'roads.source = "{source}" is not a bounding box. Use "west,south,east,north", in degrees.'
    )
