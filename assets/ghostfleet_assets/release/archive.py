"""Finds a workspace's artifacts, whether they are stored or only their records are archived.

An archived record is outside its store, so that no stage mistakes it for a reusable artifact.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ghostfleet_resources.errors import FormatVersionError, StorageError
from ghostfleet_resources.storage.artifact_store import (
    REBUILDABLE_ASSETS,
    RECORD_FILE,
    Artifact,
    ArtifactStore,
)
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace

type ArtifactKey = tuple[str, str]
"""An asset name and an artifact id."""


def get_artifact_stores(workspace: Workspace) -> dict[str, ArtifactStore]:
    """Return the workspace's artifact stores by asset name, upstream assets first."""
    return {
        store.asset: store for store in vars(workspace).values() if isinstance(store, ArtifactStore)
    }


def list_record_directories(store: ArtifactStore) -> list[Path]:
    """Return the directories of the stored artifacts, then those of the archived records."""
    return [*store.list_directories(), *store.list_archived_directories()]


def hash_record(artifact: Artifact) -> str:
    """Return the SHA-256 of the artifact's `record.json`."""
    return hash_file(artifact.directory / RECORD_FILE)


def iter_with_ancestors(workspace: Workspace, roots: Iterable[ArtifactKey]) -> Iterator[Artifact]:
    """Yield the `roots`, then all that they were built from, breadth first and once each.

    A missing artifact is skipped, and so is a rebuildable one whose record is damaged.
    """
    unvisited = {
        (asset, directory.name): directory
        for asset, store in get_artifact_stores(workspace).items()
        # Reversed, so that a stored artifact takes precedence over an archived record of its id.
        for directory in reversed(list_record_directories(store))
    }
    queue = list(roots)
    for asset, artifact_id in queue:
        if (directory := unvisited.pop((asset, artifact_id), None)) is None:
            continue
        try:
            artifact = Artifact.from_directory(directory)
        except StorageError as error:
            if asset not in REBUILDABLE_ASSETS or isinstance(error, FormatVersionError):
                raise
        else:
            yield artifact
            queue += artifact.record.inputs.items()
