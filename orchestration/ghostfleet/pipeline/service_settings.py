"""The settings of the schedule, the alerts and the UI, which tolerate an invalid settings file.

They fall back to a copy of the last valid `ghostfleet.toml`. Runs never do: a run with invalid
settings fails, and that failure is what sends the alert.
"""

import tomllib
from contextlib import suppress
from pathlib import Path

from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.nightly import NightlySettings
from ghostfleet_resources.settings.root import Settings, load_settings
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace


class ServiceWorkspace(Workspace):
    """A workspace for opening Dagster's instance. It must not be given to a run."""

    def load_settings(self) -> Settings:
        """Read `ghostfleet.toml`, or its last valid copy if it is invalid and there is one."""
        try:
            return super().load_settings()
        except InputError:
            with suppress(InputError):
                return load_settings(_get_copy_file(self))
            raise


def save_valid_settings(workspace: Workspace) -> None:
    """Update the last valid copy, if the settings are valid and Dagster's home exists."""
    copy_file = _get_copy_file(workspace)
    with suppress(InputError, OSError):  # On a full disk, the earlier copy stays.
        load_settings(workspace.settings_file)
        content = workspace.settings_file.read_bytes()
        is_current = copy_file.exists() and copy_file.read_bytes() == content
        if workspace.dagster_home.is_dir() and not is_current:
            write_atomically(copy_file, content)


def find_service_settings(workspace: Workspace) -> Settings | None:
    """Return the current or else the last valid settings, or None if there have been none."""
    save_valid_settings(workspace)
    try:
        return ServiceWorkspace(workspace.root).load_settings()
    except InputError:
        return None


def load_nightly_settings(workspace: Workspace) -> NightlySettings:
    """Return the file's `[nightly]` table if that table is valid, and else the last valid one."""
    with suppress(OSError, KeyError, ValueError):
        tables = tomllib.loads(workspace.settings_file.read_text(encoding="utf-8-sig"))
        return NightlySettings.model_validate(tables["nightly"])
    settings = find_service_settings(workspace)
    return settings.nightly if settings else NightlySettings()


def _get_copy_file(workspace: Workspace) -> Path:
    return workspace.dagster_home / "last-valid-settings.toml"
