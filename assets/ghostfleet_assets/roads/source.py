"""Resolution of `roads.source` to a map file. A place or a bounding box is downloaded once."""

import re
from pathlib import Path

from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.storage.hashing import compute_cache_key
from ghostfleet_resources.workspace import Workspace

MAX_GRAPHML_MB, MAX_OSM_MB = 600, 4000
_TYPICAL_COMPRESSION_RATIO = 10
_MAP_SUFFIX_PATTERN = re.compile(r"\.(graphml|osm|xml)(\.gz|\.bz2)?$|\.pbf$")
# Deliberately broad: a mistyped path must raise an error, and never be sent to a geocoder.
_PATH_PATTERN = re.compile(r"\S[/\\]|^[/\\~.]|\.[A-Za-z][A-Za-z0-9]+$")


def is_file_path(source: str) -> bool:
    """Return whether `source` looks like a file path, rather than a place or a bounding box."""
    return bool(_PATH_PATTERN.search(source))


def resolve_map_file(workspace: Workspace, roads: RoadSettings) -> Path:
    """Return the map file for `roads.source`, and download it first if necessary.

    Raises:
        InputError: The file is missing, has an unsupported suffix or is too large, or the download
            failed.
    """
    if not is_file_path(roads.source):
        return _get_or_download_map(workspace, roads)
    file = workspace.resolve_path(roads.source)
    if not file.is_file():
        raise SettingsError(f"roads.source is {file}, which is not a file.")
    if not _MAP_SUFFIX_PATTERN.search(file.name):
        raise SettingsError(
            f"roads.source is {file}, which has an unsupported suffix. It must end in .graphml, "
            ".osm or .xml (each with .gz or .bz2 if compressed), or in .pbf."
        )
    limit_mb = MAX_GRAPHML_MB if ".graphml" in file.suffixes else MAX_OSM_MB
    if file.suffix in (".gz", ".bz2", ".pbf"):
        limit_mb //= _TYPICAL_COMPRESSION_RATIO
    if file.stat().st_size > limit_mb * 10**6:
        raise InputError(
            f"{file} exceeds the limit of {limit_mb:,} MB for its format. Clip it to the fleet's "
            "area, for example with `osmium extract`."
        )
    return file


def _get_or_download_map(workspace: Workspace, roads: RoadSettings) -> Path:
    stem = compute_cache_key(roads.source)[:12]
    # Version 0.1 saved downloads as GraphML, and a model may refer to that file's edges.
    if (graphml_file := workspace.maps / f"{stem}.graphml").is_file():
        return graphml_file
    file = workspace.maps / f"{stem}.osm.pbf"
    if not file.is_file():
        from ghostfleet_assets.roads.download import download_map

        download_map(roads, file)
    return file
