"""Every use of Dagster's private API. Review this module when raising Dagster's upper bound."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg
from dagster._core.definitions.data_version import DATA_VERSION_TAG
from dagster._core.errors import raise_execution_interrupts
from dagster._core.events import EngineEventData
from dagster._core.execution.api import execute_run_iterator
from dagster._core.execution.retries import RetryMode
from dagster._core.instance.ref import InstanceRef, configurable_storage_data
from dagster._serdes import ConfigurableClassData
from dagster._utils.error import serializable_error_info_from_exc_info
from dagster_shared.error import SerializableErrorInfo

if TYPE_CHECKING:
    from starlette.applications import Starlette

__all__ = [
    "ACTIVE_PLAN_LOGGER",
    "DATA_VERSION_TAG",
    "NO_OP_COMPUTE_LOG_MANAGER",
    "ConfigurableClassData",
    "InstanceRef",
    "RetryMode",
    "SerializableErrorInfo",
    "build_graph_preferences",
    "configurable_storage_data",
    "execute_run_iterator",
    "open_webserver_app",
    "raise_execution_interrupts",
    "report_step_error",
    "run_dagster_daemon",
]

ACTIVE_PLAN_LOGGER = "dagster._core.execution.plan.active"
"""The name of the logger that reports on steps whose inputs were not produced."""

NO_OP_COMPUTE_LOG_MANAGER = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
"""A `compute_logs` setting that leaves stdout and stderr uncaptured."""


def report_step_error(
    instance: dg.DagsterInstance, run: dg.DagsterRun, step_key: str
) -> dg.DagsterEvent:
    """Log the exception being handled as an engine event of a step, and return the event."""
    error_info = serializable_error_info_from_exc_info(sys.exc_info())
    return instance.report_engine_event(
        "The worker could not execute the step.",
        run,
        EngineEventData(error=error_info),
        step_key=step_key,
    )


@contextmanager
def open_webserver_app(instance: dg.DagsterInstance, workspace_file: Path) -> Iterator[Starlette]:
    """Yield the application that `dagster-webserver` serves, so that a login can wrap it.

    Its code server listens on a Unix socket in the temporary directory.
    """
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import WorkspaceFileTarget
    from dagster_webserver import cli
    from dagster_webserver.app import create_app_from_workspace_process_context

    instance.optimize_for_webserver(
        cli.DEFAULT_DB_STATEMENT_TIMEOUT, cli.DEFAULT_POOL_RECYCLE, cli.DEFAULT_POOL_MAX_OVERFLOW
    )
    target = WorkspaceFileTarget(paths=[str(workspace_file)])
    with WorkspaceProcessContext(instance, target, version=dg.__version__) as context:
        yield create_app_from_workspace_process_context(context)


def build_graph_preferences(group_names: Iterable[str]) -> dict[str, object]:
    """Return the UI's local storage entries under which the asset graph fits one screen.

    By default its groups are collapsed, and expanding them shrinks the names beyond reading.
    """
    group_ids = ",".join(f"global@global:{name}" for name in group_names)
    return {
        "asset-graph-open-graph-nodes-global-__GLOBAL__": {"expanded": group_ids},
        "asset-graph-direction": "vertical",
        "asset-node-facets": [],  # A node's color still shows its status.
        "collapsible-section-Columns": True,  # It would push an asset's metadata off the screen.
    }


def run_dagster_daemon(workspace_file: Path) -> None:
    """Run `dagster-daemon run` in this process, on the instance in `DAGSTER_HOME`, until SIGINT."""
    from dagster._daemon.cli import cli

    # At the default level, each tick of the sensor would add lines to the log.
    options = ["--workspace", str(workspace_file), "--log-level", "warning"]
    cli(["run", *options], obj={}, standalone_mode=False)
