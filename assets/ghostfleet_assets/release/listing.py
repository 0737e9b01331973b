"""Lists a workspace's releases. Ids sort by time, so every list is oldest first."""

from pathlib import Path

from ghostfleet_resources.workspace import Workspace


def list_published_directories(workspace: Workspace) -> list[Path]:
    """Return the directories in `releases/`."""
    return list_release_directories(workspace.releases)


def list_published_ids(workspace: Workspace) -> list[str]:
    """Return the ids of the releases in `releases/`."""
    return [directory.name for directory in list_published_directories(workspace)]


def list_withdrawn_ids(workspace: Workspace) -> list[str]:
    """Return the ids of the releases in `withdrawn/`."""
    return [directory.name for directory in list_release_directories(workspace.withdrawn)]


def list_stored_directories(workspace: Workspace) -> list[Path]:
    """Return the directories of the releases that are published, withdrawn or expired."""
    parents = (workspace.releases, workspace.withdrawn, workspace.expired)
    directories = (path for parent in parents for path in list_release_directories(parent))
    return sorted(directories, key=lambda directory: directory.name)


def list_stored_ids(workspace: Workspace) -> list[str]:
    """Return the ids of the releases that are published, withdrawn or expired."""
    return sorted({directory.name for directory in list_stored_directories(workspace)})


def list_release_directories(parent_directory: Path) -> list[Path]:
    """Return the releases in `parent_directory`, without the staging directories."""
    return sorted(parent_directory.glob("[!.]*/"))
