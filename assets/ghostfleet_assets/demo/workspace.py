"""Creation of a workspace whose input is the demo city and its simulated fleet."""

from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ghostfleet_assets.core.parallel import map_in_order, track_progress
from ghostfleet_assets.demo.city import TIMEZONE
from ghostfleet_assets.demo.files import write_fixes, write_roads
from ghostfleet_assets.demo.simulation import Simulation
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.template import create_workspace
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.format_version import parse_versioned_json
from ghostfleet_resources.workspace import Workspace

FORMAT_VERSION = 1
FIRST_DAY = date(2025, 3, 3)
GPS_DIRECTORY = "input/gps"
ROADS_FILE = "input/roads.graphml"
_CONFIG_FILE = "input/demo.json"
_SHORT_TRAINING_SETTINGS = {"warmup_steps": 300, "private_steps": 200}


class DemoConfig(BaseModel, frozen=True):
    """The parameters that determine the input files. Field names are stored keys.

    The workspace stores them, so that a day can be added later.
    """

    format_version: int = FORMAT_VERSION
    vehicles: int = 400
    days: int = 7
    seed: int = 1


def create_demo(
    root: Path, config: DemoConfig | None = None, settings: Mapping[str, Any] | None = None
) -> Workspace:
    """Create a demo workspace, or write the missing files of an existing one.

    Args:
        root: A new or empty directory, or an existing demo.
        config: The size and seed of the simulation. An existing demo keeps its own.
        settings: Tables that replace the demo's default settings. An existing demo keeps its own.

    Raises:
        InputError: `root` contains other files, or is not writable.
    """
    workspace = Workspace(root)
    if not (workspace.root / _CONFIG_FILE).exists():
        _initialize_directory(workspace, config or DemoConfig())
    _write_missing_input(workspace)
    if not workspace.settings_file.exists():
        defaults = {
            "gps": {"path": GPS_DIRECTORY, "timezone": TIMEZONE},
            "roads": {"source": ROADS_FILE},
            "model": _SHORT_TRAINING_SETTINGS,
        }
        create_workspace(root, {**defaults, **(settings or {})})
    return workspace


def add_day(workspace: Workspace) -> date:
    """Simulate the day after the demo's last day, and return its date.

    Raises:
        InputError: `workspace` is not a demo.
    """
    config = _read_config(workspace)
    _write_config(workspace, config.model_copy(update={"days": config.days + 1}))
    _write_missing_input(workspace)
    return FIRST_DAY + timedelta(days=config.days)


def _initialize_directory(workspace: Workspace, config: DemoConfig) -> None:
    try:
        if workspace.root.exists() and any(workspace.root.iterdir()):
            raise InputError(
                f"{workspace.root} contains other files. Give `ghostfleet demo` an empty directory."
            )
        workspace.resolve_path("input").mkdir(mode=0o700, parents=True)
        _write_config(workspace, config)
    except OSError as error:
        raise InputError(f"{workspace.root} cannot be written: {error.strerror}.") from error


def _write_missing_input(workspace: Workspace) -> None:
    config = _read_config(workspace)
    days = (FIRST_DAY + timedelta(days=index) for index in range(config.days))
    gps_files = {day: workspace.resolve_path(f"{GPS_DIRECTORY}/{day}.csv") for day in days}
    missing_days = [day for day, file in gps_files.items() if not file.exists()]
    roads_file = workspace.resolve_path(ROADS_FILE)
    if not missing_days and roads_file.exists():
        return
    simulation = Simulation(vehicle_count=config.vehicles, seed=config.seed)
    if not roads_file.exists():
        write_roads(simulation.network, roads_file)

    def write_day(day: date) -> None:
        write_fixes(simulation.simulate_day(day), day, gps_files[day])

    list(
        track_progress(map_in_order(write_day, missing_days), "simulating", total=len(missing_days))
    )


def _read_config(workspace: Workspace) -> DemoConfig:
    config_file = workspace.resolve_path(_CONFIG_FILE)
    try:
        return parse_versioned_json(
            config_file, config_file.read_bytes(), DemoConfig, FORMAT_VERSION
        )
    except (OSError, ValidationError) as error:
        raise InputError(
            f"{workspace.root} is not a demo: it has no readable {_CONFIG_FILE}. "
            "Create one with `ghostfleet demo`, in an empty directory."
        ) from error


def _write_config(workspace: Workspace, config: DemoConfig) -> None:
    write_atomically(
        workspace.resolve_path(_CONFIG_FILE), config.model_dump_json(indent=2).encode()
    )
