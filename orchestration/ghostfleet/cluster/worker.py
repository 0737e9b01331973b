"""A Celery worker that executes each step once, in a child process, while its run is alive.

dagster-celery's own worker would execute a duplicate message again, and continue a step after its
run had released the workspace.
"""

import logging
import multiprocessing
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

from celery.signals import worker_ready
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME

from ghostfleet.cluster.broker import Broker
from ghostfleet.cluster.locks import open_locks
from ghostfleet.cluster.step import execute_step
from ghostfleet.cluster.tasks import StepTask, TaskStore
from ghostfleet.instance import open_instance
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.workspace import Workspace

LEASE_S = 60
"""A worker that is frozen or disconnected loses its step after this long."""
_HEARTBEAT_INTERVAL_S = 0.5
_process_context = multiprocessing.get_context("forkserver")
_logger = logging.getLogger(__name__)


def run_worker(
    workspace: Workspace, queues: Sequence[str], *, on_ready: Callable[[str], None]
) -> None:
    """Serve `queues` until SIGINT or SIGTERM, then until the current step has ended.

    Args:
        workspace: The only workspace whose steps this worker executes.
        queues: The queues to consume.
        on_ready: Called with the worker's name once it accepts tasks.
    """
    broker, worker_name = Broker(workspace), f"{os.getpid()}@{socket.gethostname()}"
    with broker.connect():  # Celery would retry indefinitely, and not name the setting.
        pass
    open_instance(workspace).dispose()  # Fail now if Postgres is unavailable.
    store = TaskStore(workspace)
    _start_fork_server()

    def handle_message(celery_task: Any, **arguments: Any) -> None:
        request = celery_task.request
        task = StepTask.from_message(request.id, request.delivery_info["routing_key"], arguments)
        try:
            status = _run_task(workspace, store, task, worker_name)
        except InputError as error:
            status = f"abandoned. {error}"
        _logger.info(f"{task.step_key} of run {task.run_id}: {status}")

    # `broker.app` has no result backend, so a dropped duplicate cannot overwrite a task's state.
    broker.app.task(handle_message, name=TASK_EXECUTE_PLAN_NAME, bind=True, shared=False)
    worker_ready.connect(lambda **_: on_ready(worker_name), weak=False)
    _logger.setLevel(logging.INFO)
    broker.app.set_default()
    broker.app.Worker(
        hostname=worker_name,
        queues=list(queues),
        pool_cls="threads",
        concurrency=1,  # Each step uses every core.
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _start_fork_server() -> None:
    _process_context.set_forkserver_preload(["ghostfleet.cluster.preload"])
    empty_process = _process_context.Process()
    empty_process.start()
    empty_process.join()


def _run_task(workspace: Workspace, store: TaskStore, task: StepTask, worker_name: str) -> str:
    """Execute `task` unless it is a duplicate or its run has ended, and describe what happened."""
    with open_locks(workspace, lease_s=LEASE_S) as locks:
        if not locks.try_acquire_step(task.run_id, task.step_key):
            return "dropped, because another worker is running it"
        if not locks.is_held(task.run_id):
            return "dropped, because the run has ended"
        state = store.get_state(task)
        if state.is_finished:
            return "dropped, because it has already finished"
        store.mark_started(task, state.attempt_count + 1)
        process = _process_context.Process(
            target=execute_step, args=(workspace.root, task, worker_name)
        )
        process.start()
        try:
            while process.is_alive():
                if not locks.is_held(task.run_id):  # The query also renews the lease.
                    return "stopped, because the run has ended"
                process.join(_HEARTBEAT_INTERVAL_S)
        finally:
            process.kill()  # Every step is safe to kill, and must not outlive its lock.
            process.join()
        return f"interrupted, with exit code {process.exitcode}" if process.exitcode else "finished"
