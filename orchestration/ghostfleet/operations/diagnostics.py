"""Finds what would stop a run, without spending: the preflight, and the deployment around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from ghostfleet.instance import open_instance
from ghostfleet.operations.devices import get_local_accelerator
from ghostfleet.pipeline.dagster_home import CONFIG_FILE
from ghostfleet.pipeline.history import translate_history_errors
from ghostfleet.pipeline.runs import run_assets
from ghostfleet_assets.budget.preflight import run_preflight
from ghostfleet_resources.errors import ClusterError, GhostfleetError, LedgerError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.migration import require_cluster_namespace
from ghostfleet_resources.settings.cluster import Queue
from ghostfleet_resources.workspace import Workspace

_WORKER_PING_TIMEOUT_S = 1


@dataclass(frozen=True)
class Diagnostic:
    """One result of `ghostfleet doctor`.

    Attributes:
        topic: A topic of the preflight, "dagster" or "cluster".
        status: "ok", "warning", or "problem" for what would stop a run.
        message: What was found and, unless the status is "ok", the remedy.
    """

    topic: str
    status: Literal["ok", "warning", "problem"]
    message: str


def diagnose_workspace(workspace: Workspace) -> list[Diagnostic]:
    """Check the deployment, run up to `matched_trips`, and run the preflight on the result.

    A problem hides only the topics that cannot be checked until it is fixed.
    """
    settings = workspace.load_settings()
    deployment = [_run_check("dagster", _check_dagster, workspace)]
    if settings.cluster.enabled:
        deployment.append(_run_check("cluster", _check_cluster, workspace))
    if any(diagnostic.status == "problem" for diagnostic in deployment):
        return deployment
    stage_failure = _materialize_until_matched_trips(workspace)
    try:
        accelerator = get_local_accelerator(settings)
        preflight = run_preflight(workspace, settings, Ledger(workspace), accelerator)
    except GhostfleetError as error:
        return [stage_failure or _describe_error("input", error), *deployment]
    diagnostics = [
        Diagnostic(finding.topic, finding.status, finding.message) for finding in preflight.findings
    ]
    if not stage_failure:
        return [*diagnostics, *deployment]
    # Usable matched trips of an earlier run still allow the checks that are not about the input.
    stale_topics = ("input", "map", "fit", "streets", stage_failure.topic)
    remaining = [item for item in diagnostics if preflight.plan and item.topic not in stale_topics]
    return [stage_failure, *remaining, *deployment]


def _materialize_until_matched_trips(workspace: Workspace) -> Diagnostic | None:
    """Run up to `matched_trips`, and return the problem that stops it, if any."""
    for topic, asset in (("map", "road_network"), ("input", "matched_trips")):
        try:
            run_assets(workspace, until=asset, quiet=True)
        except GhostfleetError as error:
            return _describe_error(topic, error)
    return None


def _describe_error(default_topic: str, error: GhostfleetError) -> Diagnostic:
    match error:
        case LedgerError():
            topic = "budget"
        case ClusterError():
            topic = "cluster"
        case _:
            topic = default_topic
    return Diagnostic(topic, "problem", str(error))


def _run_check(
    topic: str, check: Callable[[Workspace], Diagnostic], workspace: Workspace
) -> Diagnostic:
    try:
        return check(workspace)
    except GhostfleetError as error:
        return Diagnostic(topic, "problem", str(error))


def _check_dagster(workspace: Workspace) -> Diagnostic:
    with translate_history_errors(workspace), open_instance(workspace) as instance:
        faults = []
        if instance.run_retries_enabled:
            faults.append("run_retries is enabled")
        if not (
            instance.run_monitoring_enabled
            and instance.run_monitoring_settings.get("free_slots_after_run_end_seconds")
        ):
            faults.append("run_monitoring does not free a killed run's pool slot")
    if faults:
        config_file = workspace.dagster_home / CONFIG_FILE
        message = f"In {config_file}, {' and '.join(faults)}. Delete it to restore the defaults."
        return Diagnostic("dagster", "warning", message)
    message = "Telemetry and run retries are off, and a killed run frees its pool slot."
    return Diagnostic("dagster", "ok", message)


def _check_cluster(workspace: Workspace) -> Diagnostic:
    require_cluster_namespace(workspace)  # Raises if the `cluster` extra is missing.
    Ledger(workspace)  # Raises if Postgres is unavailable.
    from ghostfleet.cluster.broker import Broker

    broker, queues = Broker(workspace), get_args(Queue)
    broker.require_workers(queues)
    worker_counts = broker.count_workers(timeout_s=_WORKER_PING_TIMEOUT_S)
    summary = " and ".join(f"{worker_counts[queue]} on {queue}" for queue in queues)
    return Diagnostic("cluster", "ok", f"Postgres and Redis are available. Workers: {summary}.")
