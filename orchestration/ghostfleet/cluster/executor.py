"""dagster-celery's executor, run under the workspace lock and a task supervisor."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import dagster as dg
from dagster_celery.executor import CeleryExecutor
from dagster_celery.tags import DAGSTER_CELERY_QUEUE_TAG
from dagster_postgres import PostgresRunStorage

from ghostfleet.cluster.broker import Broker, translate_broker_errors
from ghostfleet.cluster.locks import AdvisoryLocks, open_locks
from ghostfleet.cluster.supervisor import TaskSupervisor
from ghostfleet.cluster.tasks import TaskStore, build_backend_url
from ghostfleet.cluster.version import record_source_hash
from ghostfleet.dagster_internals import RetryMode, raise_execution_interrupts
from ghostfleet.pipeline.lock import WorkspaceLock
from ghostfleet_resources.errors import ClusterError
from ghostfleet_resources.settings.cluster import DEFAULT_QUEUE
from ghostfleet_resources.workspace import Workspace


class ClusterExecutor(CeleryExecutor):  # type: ignore[misc]
    """Configures `CeleryExecutor` from a workspace, and leaves all scheduling to it.

    The options are constructor arguments rather than run config, because Dagster stores run config
    and the broker URL contains a password. Retries are off, so a failed gate is final.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._broker = workspace, Broker(workspace)
        backend_url = build_backend_url(workspace)
        super().__init__(RetryMode.DISABLED, backend=backend_url, **self._broker.options)

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        """Execute the plan on the workers, and yield its events."""
        with ExitStack() as stack:
            with raise_execution_interrupts():  # Dagster would defer Ctrl+C until the wait ends.
                locks = stack.enter_context(self._hold_run_lock(plan_context))
            self._broker.require_workers(_collect_queues(execution_plan))
            record_source_hash(plan_context.instance, plan_context.run_id)
            store = TaskStore(self._workspace)
            store.delete_expired()
            supervisor = TaskSupervisor(
                plan_context.run_id, self._broker, store, locks, plan_context.log
            )
            stack.enter_context(supervisor.watch_tasks())
            events = stack.enter_context(closing(super().execute(plan_context, execution_plan)))
            while event := _get_next_event(events):
                if supervisor.error:
                    raise supervisor.error
                yield event

    @contextmanager
    def _hold_run_lock(self, plan_context: Any) -> Iterator[AdvisoryLocks]:
        """Hold the workspace lock and the run's advisory lock, without which workers stop."""
        workspace, instance, run_id = self._workspace, plan_context.instance, plan_context.run_id
        if not isinstance(instance.run_storage, PostgresRunStorage):
            raise ClusterError(
                f"A cluster's runs need DAGSTER_HOME={workspace.dagster_home}, with no `storage` "
                "in its dagster.yaml. Use `ghostfleet run` or `ghostfleet ui`, and restart a UI "
                "that was started before cluster.enabled was set."
            )
        with (
            WorkspaceLock(workspace).hold_for_run(
                instance, plan_context.dagster_run, plan_context.log
            ),
            open_locks(workspace) as locks,
        ):
            locks.wait_for_steps()  # Steps of a killed run may not have stopped yet.
            locks.acquire(run_id)
            try:
                yield locks
            finally:
                if not locks.connection.invalidated:
                    locks.release(run_id)
                    locks.wait_for_steps()


def _collect_queues(execution_plan: Any) -> set[str]:
    return {
        (step.tags or {}).get(DAGSTER_CELERY_QUEUE_TAG, DEFAULT_QUEUE)
        for step in execution_plan.steps
        if step.handle in execution_plan.step_handles_to_execute
    }


def _get_next_event(events: Iterator[dg.DagsterEvent]) -> dg.DagsterEvent | None:
    """Advance the executor. On Ctrl+C, raise at once: it would wait for the running steps."""
    with raise_execution_interrupts(), translate_broker_errors():
        return next(events, None)
