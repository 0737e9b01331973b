"""The Dagster code location: assets, checks, the job, its schedule and sensor, and resources."""

import os
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from ghostfleet.cluster.shards import add_shard_steps
from ghostfleet.constants import DEMO_DIRECTORY, RELEASE_JOB, WORKSPACE_VARIABLE
from ghostfleet.pipeline.alerts import build_alert_sensor
from ghostfleet.pipeline.lock import WorkspaceLock
from ghostfleet.pipeline.run_settings import apply_run_tags
from ghostfleet.pipeline.run_summary import summarize_run
from ghostfleet.pipeline.schedule import build_nightly_schedule
from ghostfleet.pipeline.service_settings import find_service_settings, load_nightly_settings
from ghostfleet_assets.diffusion.assets import checkpoint
from ghostfleet_assets.export.assets import release_candidate
from ghostfleet_assets.gates.assets import jitter_report, validation_report
from ghostfleet_assets.gates.checks import jitter_checks, validation_checks
from ghostfleet_assets.ingest.assets import projected_trips, raw_gps
from ghostfleet_assets.matching.assets import matched_trips
from ghostfleet_assets.prior.assets import route_prior
from ghostfleet_assets.release.assets import published_release
from ghostfleet_assets.release.checks import release_checks
from ghostfleet_assets.roads.assets import road_network
from ghostfleet_assets.sampling.assets import synthetic_sample
from ghostfleet_resources.cpus import limit_native_threads
from ghostfleet_resources.interrupts import latch_interrupts
from ghostfleet_resources.resources import build_resources
from ghostfleet_resources.settings.cluster import ClusterSettings
from ghostfleet_resources.workspace import Workspace

ASSETS = (
    road_network,
    raw_gps,
    projected_trips,
    matched_trips,
    route_prior,
    checkpoint,
    synthetic_sample,
    release_candidate,
    validation_report,
    jitter_report,
    published_release,
)
ASSET_CHECKS = (validation_checks, jitter_checks, release_checks)


def build_definitions(
    workspace: Workspace,
    *,
    demo: bool = False,
    worker_queue: str | None = None,
) -> dg.Definitions:
    """Build the Dagster definitions of a workspace, without connecting to any service.

    Only the schedule's and the cluster's settings are fixed here. Each run loads the others.
    While the settings are invalid the last valid ones apply here, so that a run reports the error.

    Args:
        workspace: The workspace that runs read and write.
        demo: Whether the first run simulates its input if the workspace does not exist.
        worker_queue: On a cluster's worker, the queue that delivered the step.
    """
    limit_native_threads()
    settings = find_service_settings(workspace)
    timezone = settings.gps.timezone if settings else "UTC"
    cluster = settings.cluster if settings else ClusterSettings()
    resources = build_resources(workspace, apply_run_tags, require_cuda=worker_queue != "cpu")
    if not worker_queue:
        # On a cluster the run's own process holds the lock, so that steps can run concurrently.
        resources["workspace"] = _build_locked_workspace_resource(workspace, demo=demo)
    release_job = dg.define_asset_job(
        RELEASE_JOB,
        description="From raw GPS to a published release. Unchanged artifacts are reused.",
    )
    return dg.Definitions(
        assets=[add_shard_steps(asset, cluster) if cluster.enabled else asset for asset in ASSETS],
        asset_checks=ASSET_CHECKS,
        jobs=[release_job],
        schedules=[build_nightly_schedule(load_nightly_settings(workspace), timezone)],
        sensors=[build_alert_sensor(workspace)],
        resources=resources,
        # Each stage already uses every core, and a process per step would import torch again.
        executor=(_build_celery_executor(workspace) if cluster.enabled else dg.in_process_executor),
    )


def _build_celery_executor(workspace: Workspace) -> dg.ExecutorDefinition:
    @dg.executor(name="celery", config_schema={})
    def create_executor(_: dg.InitExecutorContext) -> dg.Executor:
        from ghostfleet.cluster.executor import ClusterExecutor  # Requires the `cluster` extra.

        return ClusterExecutor(workspace)

    return create_executor


def _build_locked_workspace_resource(workspace: Workspace, *, demo: bool) -> dg.ResourceDefinition:
    """Build the resource on which all others depend, so they start once the run has the lock."""

    @dg.resource(description=f"The workspace directory, {workspace.root}, locked for the run.")
    def lock_workspace(context: dg.InitResourceContext) -> Iterator[Workspace]:
        if not (context.instance and context.run and context.log):
            raise ValueError("The `workspace` resource can only be initialized within a run.")
        # A run that the UI launches does not pass through `api`, so the latch is also set here.
        with latch_interrupts(), summarize_run(context.instance, context.run):
            if demo and not workspace.settings_file.exists():
                from ghostfleet_assets.demo.workspace import create_demo

                create_demo(workspace.root)
            workspace.load_settings()  # Raises before a lock file is created outside a workspace.
            workspace.restrict_permissions()
            with WorkspaceLock(workspace).hold_for_run(context.instance, context.run, context.log):
                yield workspace

    return lock_workspace


_workspace_directory = os.environ.get(WORKSPACE_VARIABLE)
defs = build_definitions(
    Workspace(Path(_workspace_directory or DEMO_DIRECTORY)), demo=not _workspace_directory
)
