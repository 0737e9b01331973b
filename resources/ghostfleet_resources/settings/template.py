"""Workspace creation: a `ghostfleet.toml` that lists every setting with its description."""

import inspect
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.root import Settings, parse_settings
from ghostfleet_resources.settings.section import Section
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace

_HEADER = "# ghostfleet's settings. A setting that is commented out shows its default.\n"
# The guarantee's parameters are explicit, so that a changed default cannot alter a workspace's.
_EXPLICIT_KEYS = {"privacy.epsilon", "privacy.delta", "privacy.unit", "holdout.share"}
_LINE_WIDTH = 100


def create_workspace(root: Path, values: Mapping[str, Any]) -> Workspace:
    """Create a workspace in `root`, with `values` nested like the tables of `ghostfleet.toml`.

    Raises:
        SettingsError: A value is invalid.
        InputError: `root` is already a workspace, or is not writable.
    """
    settings = parse_settings(values)
    workspace = Workspace(root)
    require_uninitialized(workspace)
    try:
        write_atomically(workspace.settings_file, render_settings(settings).encode())
        workspace.restrict_permissions()
    except OSError as error:
        raise InputError(f"{workspace.root} cannot be written: {error.strerror}.") from error
    return workspace


def require_uninitialized(workspace: Workspace) -> None:
    """Raise `InputError` if `workspace` already has a settings file."""
    if workspace.settings_file.exists():
        raise InputError(f"{workspace.settings_file} exists already. Edit it to change settings.")


def render_settings(settings: Settings) -> str:
    """Return the text of a `ghostfleet.toml`, in which unset settings are commented out."""
    tables = (
        "\n".join(_iter_table_lines(table_name, section)) + "\n"
        for table_name, section in _iter_sections(settings)
    )
    return "\n".join([_HEADER, *tables])


def to_toml(value: Any) -> str:
    """Format `value` as a TOML literal. None, which TOML lacks, gives an empty string."""
    return "" if value is None else tomlkit.item(value).as_string()


def _iter_sections(parent: Section, prefix: str = "") -> Iterator[tuple[str, Section]]:
    """Yield each nested section with its dotted name, in file order."""
    for name, value in parent:
        if isinstance(value, Section):
            yield prefix + name, value
            yield from _iter_sections(value, f"{prefix}{name}.")


def _iter_table_lines(table_name: str, section: Section) -> Iterator[str]:
    yield from _format_comment(inspect.getdoc(section))
    yield f"[{table_name}]"
    for name, value in section:
        if isinstance(value, Section):
            continue
        yield from _format_comment(type(section).model_fields[name].description)
        is_explicit = name in section.model_fields_set or f"{table_name}.{name}" in _EXPLICIT_KEYS
        line = f"{name} = {to_toml(value)}".rstrip()
        yield line if is_explicit and value is not None else f"#{line}"


def _format_comment(text: str | None) -> list[str]:
    return textwrap.wrap(text or "", _LINE_WIDTH, initial_indent="# ", subsequent_indent="# ")
