"""A workspace's Dagster instance, and the errors that its event log stores.

Workspaces name `ghostfleet.instance.Instance` in their `dagster.yaml`, so the class cannot move.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from ghostfleet.dagster_internals import (
    NO_OP_COMPUTE_LOG_MANAGER,
    ConfigurableClassData,
    InstanceRef,
    SerializableErrorInfo,
    configurable_storage_data,
)
from ghostfleet.pipeline.dagster_home import CONFIG_FILE, REQUIRED_CONFIG, prepare_dagster_home
from ghostfleet.pipeline.history import quarantine_corrupt_history
from ghostfleet.pipeline.service_settings import ServiceWorkspace
from ghostfleet_resources.errors import GhostfleetError, RefusedError, SettingsError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.migration import require_cluster_namespace
from ghostfleet_resources.ledger.postgres import build_postgres_url, is_clustered
from ghostfleet_resources.workspace import Workspace

FAILED_CHECK_ERROR = "DagsterAssetCheckFailedError"
"""The class name of the error with which Dagster fails a step after a blocking check."""

EventListener = Callable[[dg.EventLogEntry], None]

_STORAGE_KEYS = ("storage", "run_storage", "event_log_storage", "schedule_storage")


class Instance(dg.DagsterInstance):
    """A Dagster instance without telemetry, which stores user errors without a stack trace.

    Raising `dg.Failure` instead would still store the trace, and would lose the exception type that
    sets the exit status and the alert.
    """

    # Dagster requires an instance class to declare the settings that it adds: here, none.
    config_schema = staticmethod(dict[str, dg.Field])

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, ConfigurableClassData | None]:
        """Return Dagster's defaults, with Postgres storage if the workspace is on a cluster."""
        defaults = InstanceRef.config_defaults(base_dir)
        workspace = ServiceWorkspace(Path(base_dir).parent)
        if Path(base_dir).resolve() != workspace.dagster_home or not is_clustered(workspace):
            return defaults
        url = build_postgres_url(workspace, require_cluster_namespace(workspace).dagster_schema)
        storage = configurable_storage_data({"postgres": {"postgres_url": str(url)}}, defaults)
        return {**defaults, **dict(zip(_STORAGE_KEYS, storage, strict=True))}

    @property
    def telemetry_enabled(self) -> bool:
        """Return False, whatever `dagster.yaml` says."""
        return False

    def should_store_event(self, event: dg.EventLogEntry) -> bool:
        """Drop the announcements of checks, so that the UI keeps showing each one's last verdict.

        An announced check that never runs, as in a run with no new data, would replace that verdict
        with "Skipped" or "Failed".
        """
        is_planned = event.dagster_event_type is dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED
        return not is_planned and super().should_store_event(event)

    def handle_new_event(self, event: dg.EventLogEntry, **options: Any) -> None:
        """Store `event`, reducing a `GhostfleetError` in it to its class name and message."""
        error = get_event_error(event)
        if event.dagster_event and error and (user_error := to_user_error(error)):
            summary = SerializableErrorInfo(str(user_error), [], get_root_cause(error).cls_name)
            event_data: Any = event.dagster_event.event_specific_data
            event = event._replace(
                dagster_event=event.dagster_event._replace(
                    event_specific_data=event_data._replace(error=summary)
                )
            )
        if event.asset_check_evaluation:
            # Dagster stores an unannounced check with the deprecated `utcfromtimestamp`.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                super().handle_new_event(event, **options)
        else:
            super().handle_new_event(event, **options)


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    """Open the workspace's instance for runs in this process, whose output is not captured.

    Raises:
        InputError: Dagster cannot use the workspace's path, or its `dagster.yaml` is invalid.
    """
    dagster_home = prepare_dagster_home(workspace)
    overrides = {**REQUIRED_CONFIG, "compute_logs": NO_OP_COMPUTE_LOG_MANAGER}
    try:
        instance_ref = InstanceRef.from_dir(str(dagster_home), overrides=overrides)
    except dg.DagsterInvalidConfigError as error:
        raise SettingsError(f"{dagster_home / CONFIG_FILE} is not valid: {error}") from error
    if not is_clustered(workspace):
        quarantine_corrupt_history(workspace)
        return Instance.from_ref(instance_ref)
    # The first process creates Dagster's tables. The ledger's lock serializes the others.
    with Ledger(workspace).engine.begin():
        return Instance.from_ref(instance_ref)


def get_event_error(event: dg.EventLogEntry) -> SerializableErrorInfo | None:
    """Return the serialized error that `event` carries, if any."""
    event_data = event.dagster_event and event.dagster_event.event_specific_data
    return getattr(event_data, "error", None)


def get_root_cause(error: SerializableErrorInfo) -> SerializableErrorInfo:
    """Return the original error, without the exceptions in which Dagster wrapped it."""
    while error.cause and (error.cls_name or "").startswith("Dagster"):
        error = error.cause
    return error


def to_user_error(error: SerializableErrorInfo) -> GhostfleetError | None:
    """Deserialize a `GhostfleetError` or a failed blocking check. Return None for other errors."""
    cause = get_root_cause(error)
    message = re.sub(rf"^[\w.<>]*\b{re.escape(cause.cls_name or '')}: ", "", cause.message).strip()
    if cause.cls_name == FAILED_CHECK_ERROR:
        return RefusedError(f"Nothing was published. The report's Checks tab says why. {message}")
    # Dagster serializes only the name of an exception's class.
    for error_type in _iter_subclasses(GhostfleetError):
        if error_type.__name__ == cause.cls_name:
            return error_type(message)
    return None


def _iter_subclasses[T](base: type[T]) -> Iterator[type[T]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)
