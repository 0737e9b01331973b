"""Executes dagster-celery's task for one step, in the process that a worker has forked for it."""

import json
import multiprocessing
import os
import threading
from contextlib import redirect_stderr
from pathlib import Path

import dagster as dg
from dagster_celery.tasks import create_task

from ghostfleet.cluster.job import build_reconstructable_job
from ghostfleet.cluster.tasks import STEP_ARGUMENTS_KEY, StepTask, TaskStore
from ghostfleet.cluster.version import hash_installed_source, require_same_source
from ghostfleet.dagster_internals import report_step_error
from ghostfleet.instance import open_instance
from ghostfleet_resources.workspace import Workspace

_LOADED_SOURCE_HASH = hash_installed_source()
"""The hash of the source as it was when the worker started."""


def execute_step(workspace_directory: Path, task: StepTask, worker_name: str) -> None:
    """Execute `task` and store its result. The parent process must hold the step's lock."""
    import torch

    os.setsid()  # Ctrl+C must reach only the worker, which lets this step finish.
    threading.Thread(target=_exit_on_parent_exit, daemon=True).start()
    torch.seed()  # Forked processes would otherwise all sample the same diffusion noise.
    workspace = Workspace(workspace_directory)
    store = TaskStore(workspace)
    with open_instance(workspace) as instance:
        run = instance.get_run_by_id(task.run_id)
        assert run
        try:
            require_same_source(run, _LOADED_SOURCE_HASH)
            celery_task = create_task(store.app)
            celery_task.push_request(hostname=worker_name)
            arguments = _build_local_arguments(workspace, instance, run, task)
            # Dagster copies the event log to stderr. That log is private; a worker's is not.
            with Path(os.devnull).open("w") as null_stream, redirect_stderr(null_stream):
                serialized_events = celery_task.run(**arguments)
        except Exception:  # Dagster logs only the errors that are raised inside a step.
            event = report_step_error(instance, run, task.step_key)
            serialized_events = [dg.serialize_value(event)]
    store.mark_finished(task, serialized_events)


def _build_local_arguments(
    workspace: Workspace, instance: dg.DagsterInstance, run: dg.DagsterRun, task: StepTask
) -> dict[str, object]:
    """Replace the job and the instance that the message names with the worker's own.

    Both are pointers to code, so anyone who can write to Redis could otherwise run any code.
    """
    job = build_reconstructable_job(workspace, run.run_id, task.queue).get_subset(
        op_selection=run.op_selection,
        asset_selection=run.asset_selection,
        asset_check_selection=run.asset_check_selection,
    )
    step_arguments = {
        **task.arguments[STEP_ARGUMENTS_KEY],
        "instance_ref": json.loads(dg.serialize_value(instance.get_ref())),
    }
    return {STEP_ARGUMENTS_KEY: step_arguments, "executable_dict": job.to_dict()}


def _exit_on_parent_exit() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
