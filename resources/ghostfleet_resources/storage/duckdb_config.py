"""DuckDB's connection settings."""

from ghostfleet_resources.workspace import Workspace


def build_duckdb_config(workspace: Workspace) -> dict[str, str | bool]:
    """Return settings that bound memory, spill only under `private/` and download nothing."""
    return {
        "temp_directory": str(workspace.spill),
        "memory_limit": "3GB",
        "autoinstall_known_extensions": False,
    }
