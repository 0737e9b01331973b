"""Restricts a run to one version of the source, because cache keys include source hashes."""

import socket

import dagster as dg

from ghostfleet_resources.errors import ClusterError
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_source_code

_SOURCE_HASH_TAG = "ghostfleet/code"
_PACKAGES = ("ghostfleet", "ghostfleet_assets", "ghostfleet_resources")


def hash_installed_source() -> str:
    """Hash the source of all ghostfleet packages as it is now on disk."""
    return compute_cache_key(*map(hash_source_code, _PACKAGES))


def record_source_hash(instance: dg.DagsterInstance, run_id: str) -> None:
    """Tag a run with the source hash of the launching machine."""
    instance.add_run_tags(run_id, {_SOURCE_HASH_TAG: hash_installed_source()})


def require_same_source(run: dg.DagsterRun, loaded_source_hash: str) -> None:
    """Raise `ClusterError` unless the run's, the loaded and the installed source are the same."""
    if not run.tags.get(_SOURCE_HASH_TAG) == loaded_source_hash == hash_installed_source():
        raise ClusterError(
            f"A worker on {socket.gethostname()} has another version of ghostfleet than this run. "
            "Install the same one on every machine, and restart the workers. Finished work is kept."
        )
