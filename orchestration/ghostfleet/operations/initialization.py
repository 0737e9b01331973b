"""Creates a workspace, with the settings that can be detected from the input files."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ghostfleet.pipeline.dagster_home import require_supported_path
from ghostfleet_assets.ingest.readers.schema_detection import detect_schema
from ghostfleet_assets.roads.source import is_file_path, resolve_map_file
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.generator import PrivacySettings
from ghostfleet_resources.settings.root import parse_settings
from ghostfleet_resources.settings.template import create_workspace, require_uninitialized, to_toml
from ghostfleet_resources.workspace import Workspace

_NO_RIDES_REASON = (
    "The feed has neither occupancy nor trip ids, so trips are split at stops and gaps, and no "
    "ride can be isolated"
)
_SECOND_LEDGER_NOTICE = (
    "A second workspace on the same rides is a second ledger: its epsilon adds to this one's, and "
    "neither workspace reports the total."
)


@dataclass(frozen=True)
class InitResult:
    """What `init` detected and wrote.

    Attributes:
        settings_file: The new `ghostfleet.toml`.
        file_count: The number of GPS files.
        formats: Their file formats.
        columns: The column name for each role on which all files agree.
        map_file: The road map, after any download.
        notices: What was skipped or inferred, and what to know about the privacy guarantee.
    """

    settings_file: Path
    file_count: int
    formats: list[str]
    columns: dict[str, str]
    map_file: Path
    notices: list[str]


def initialize_workspace(
    workspace: Workspace, *, gps: str, roads: str, timezone: str, overrides: Mapping[str, Any]
) -> InitResult:
    """Write `ghostfleet.toml` if the input can be read. See `api.init` for the parameters."""
    require_supported_path(workspace)
    require_uninitialized(workspace)
    is_map_file = is_file_path(roads) or Path(roads).is_file()
    values: dict[str, Any] = {
        "gps": {"path": _to_setting_path(gps, workspace.root), "timezone": timezone},
        "roads": {"source": _to_setting_path(roads, workspace.root) if is_map_file else roads},
    }
    for key, value in overrides.items():
        _set_nested_value(values, key, deepcopy(value))
    settings = parse_settings(values)
    schema = detect_schema(workspace, settings.gps)
    positions = {role: name for role, name in settings.gps.columns if isinstance(name, int)}
    ignored_columns = dict.fromkeys(schema.constant_roles, "")
    columns = {**values["gps"].get("columns", {}), **schema.columns, **positions, **ignored_columns}
    detected = {name: value for name, value in schema.settings.items() if name not in values["gps"]}
    values["gps"] |= {**detected, "columns": columns}
    notices = [
        *schema.warnings,
        *(f"From the files: gps.{name} = {to_toml(value)}." for name, value in detected.items()),
        *(
            f'The {role} column never varies, so it marks nothing: gps.columns.{role} = "".'
            for role in schema.constant_roles
        ),
    ]
    if not schema.marks_rides:
        unit = _choose_vehicle_level_unit(settings.privacy)
        _set_nested_value(values, "privacy.unit", unit)
        notices.append(f'{_NO_RIDES_REASON}. privacy.unit is therefore "{unit}", and not "trip".')
    resolved_map_file = resolve_map_file(workspace, settings.roads)
    create_workspace(workspace.root, values)
    return InitResult(
        settings_file=workspace.settings_file,
        file_count=schema.file_count,
        formats=schema.formats,
        columns=schema.columns,
        map_file=resolved_map_file,
        notices=[*notices, _SECOND_LEDGER_NOTICE],
    )


def _choose_vehicle_level_unit(privacy: PrivacySettings) -> str:
    if "unit" not in privacy.model_fields_set:
        return "vehicle_day"
    if privacy.unit == "trip":
        raise SettingsError(
            f'privacy.unit cannot be "trip". {_NO_RIDES_REASON}. Use "vehicle_day" or "vehicle", '
            "or set gps.columns.occupied or gps.columns.trip."
        )
    return privacy.unit


def _to_setting_path(path: str, workspace_root: Path) -> str:
    """Make a path inside the workspace relative, so that the workspace can be moved."""
    absolute_path = Path(path).expanduser().resolve()
    if absolute_path.is_relative_to(workspace_root):
        return f"./{absolute_path.relative_to(workspace_root)}"
    return str(absolute_path)


def _set_nested_value(values: dict[str, Any], dotted_key: str, value: Any) -> None:
    *table_names, name = dotted_key.split(".")
    table = values
    for table_name in table_names:
        table = table.setdefault(table_name, {}) if isinstance(table, dict) else table
    if not (table_names and isinstance(table, dict)):
        raise SettingsError(f"{dotted_key!r} is not a setting's name of the form table.key.")
    table[name] = value
