"""The `road_network` artifact, whose id is a hash of the network's content only.

Models that were charged to the privacy budget refer to edges by index. The id of an unchanged
network must therefore survive a moved map file and a code change.
"""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ghostfleet_assets.core.arrays import save_arrays
from ghostfleet_assets.core.network import NETWORK_FILE, RoadNetwork
from ghostfleet_assets.roads.source import resolve_map_file
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.storage.artifact_store import Artifact, ArtifactStore
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_file, hash_source_code
from ghostfleet_resources.workspace import Workspace


def store_network(workspace: Workspace, roads: RoadSettings, run_id: str | None = None) -> Artifact:
    """Return the artifact for `roads.source`, and build it if necessary. It is not made current.

    The map file is not parsed again if the same code has already parsed the same bytes.

    Raises:
        InputError: The map cannot be found, downloaded or parsed.
    """
    store, source_file = workspace.road_network, resolve_map_file(workspace, roads)
    source_sha256 = hash_file(source_file)
    cache_key = compute_cache_key(source_sha256, hash_source_code("ghostfleet_assets.roads"))
    cache_file = store.directory / ".parsed" / cache_key
    if cache_file.is_file() and (cached_id := cache_file.read_text(errors="replace")) in store:
        return store[cached_id]

    network, drop_counts = read_network(source_file)
    details = {
        "source_file": source_file.name,
        "source_sha256": source_sha256,
        "dropped": dict(drop_counts),
    }
    artifact = _write_network(store, network, details, run_id)
    write_atomically(cache_file, artifact.id.encode(), public=True)
    return artifact


def restore_bare_graph(
    store: ArtifactStore, source: Artifact, network_id: str, run_id: str | None = None
) -> None:
    """Rebuild the artifact `network_id`, if it is `source` without tags and banned turns."""
    network = RoadNetwork.load(source).to_bare_graph()
    if _compute_network_id(network) == network_id:
        _write_network(store, network, source.record.details, run_id)


def read_network(file: Path) -> tuple[RoadNetwork, Counter[str]]:
    """Parse a map file. Return its network, and the number of dropped elements by reason."""
    # Imported here because the parsers load slowly, and a cached network does not need them.
    from ghostfleet_assets.roads.edge_list import build_network
    from ghostfleet_assets.roads.graphml import read_graphml
    from ghostfleet_assets.roads.osm import read_osm
    from ghostfleet_assets.roads.restrictions import apply_restrictions

    drop_counts = Counter[str]()
    if ".graphml" in file.suffixes:
        return build_network(read_graphml(file, drop_counts), drop_counts), +drop_counts
    edges, restrictions = read_osm(file, drop_counts)
    network = apply_restrictions(build_network(edges, drop_counts), restrictions, drop_counts)
    return network, +drop_counts


def _write_network(
    store: ArtifactStore, network: RoadNetwork, details: dict[str, Any], run_id: str | None
) -> Artifact:
    network_id = _compute_network_id(network)
    if network_id not in store:
        with store.write_artifact(network_id, inputs={}, run_id=run_id) as staged:
            save_arrays(network, staged.directory / NETWORK_FILE)
            staged.details.update(
                details,
                crs=network.crs,
                nodes=network.node_count,
                edges=network.edge_count,
                length_km=round(float(network.edge_length_m.sum()) / 1000, 1),
                banned_turns=int(network.is_turn_banned.sum()),
            )
    return store[network_id]


def _compute_network_id(network: RoadNetwork) -> str:
    return compute_cache_key(*_iter_digests(network))


def _iter_digests(value: Any) -> Iterator[str]:
    """Yield each array's hash. `None` has none, so an absent optional field changes no id."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _iter_digests(getattr(value, field.name))
    elif value is not None:
        yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
