"""A workspace's `DAGSTER_HOME` directory and its `dagster.yaml`. Does not import Dagster."""

import logging
import re
from pathlib import Path
from typing import Any

import yaml

from ghostfleet.pipeline.service_settings import save_valid_settings
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace

CONFIG_FILE = "dagster.yaml"
REQUIRED_CONFIG = {
    "instance_class": {"module": "ghostfleet.instance", "class": "Instance"},
    "telemetry": {"enabled": False},
}
"""The settings that an edit of `dagster.yaml` cannot change."""

# Dagster finds dagster.yaml with an unescaped glob, and opens its databases by unescaped URLs.
_UNSUPPORTED_PATH_PATTERN = re.compile(r"[\[\]*?]|%[0-9A-Fa-f]{2}")
_logger = logging.getLogger(__name__)


def require_supported_path(workspace: Workspace) -> None:
    """Raise `InputError` if Dagster would read the workspace's path as a glob or a URL escape."""
    if match := _UNSUPPORTED_PATH_PATTERN.search(str(workspace.root)):
        raise InputError(
            f"The workspace path {workspace.root} contains {match.group()!r}, which Dagster "
            "misreads. Use a path without [, ], *, ? or a percent escape such as %20. An existing "
            "workspace can be moved or renamed as a whole."
        )


def get_packaged_file(name: str) -> Path:
    """Return a file of the repository's top level, which a wheel carries inside this package."""
    package_directory = Path(__file__).parents[1]
    packaged_file = package_directory / name
    return packaged_file if packaged_file.exists() else package_directory.parents[1] / name


def prepare_dagster_home(workspace: Workspace) -> Path:
    """Create and return `DAGSTER_HOME`. An existing `dagster.yaml` is the user's, and is kept."""
    require_supported_path(workspace)
    workspace.load_settings()  # Raises before anything is created outside a workspace.
    workspace.restrict_permissions()
    config_file = workspace.dagster_home / CONFIG_FILE
    if not config_file.exists():
        write_atomically(config_file, get_packaged_file(CONFIG_FILE).read_bytes())
    save_valid_settings(workspace)
    _read_config(config_file)  # Dagster reports a malformed file with an internal error.
    return workspace.dagster_home


def restore_required_config(workspace: Workspace) -> None:
    """Write `REQUIRED_CONFIG` back to an edited `dagster.yaml`, keeping its other settings.

    Dagster's services read the file themselves, and accept no overrides.
    """
    config_file = workspace.dagster_home / CONFIG_FILE
    config = _read_config(config_file)
    if edited_keys := [key for key, value in REQUIRED_CONFIG.items() if config.get(key) != value]:
        backup_file = config_file.with_name(f"{CONFIG_FILE}.edited")
        write_atomically(backup_file, config_file.read_bytes())
        write_atomically(config_file, yaml.safe_dump(config | REQUIRED_CONFIG).encode())
        _logger.warning(
            f"Restored {' and '.join(edited_keys)} in {config_file}, so that telemetry stays off. "
            f"The edited file is now {backup_file.name}."
        )


def _read_config(config_file: Path) -> dict[str, Any]:
    remedy = "Correct it, or delete it to restore the defaults."
    try:
        config = yaml.safe_load(config_file.read_text(encoding="utf-8")) or {}
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise SettingsError(f"{config_file} is not valid: {error}. {remedy}") from error
    if not isinstance(config, dict):
        raise SettingsError(f"{config_file} is not valid: it is not a mapping. {remedy}")
    return config
