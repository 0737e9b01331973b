"""Resends lost tasks, for which dagster-celery's executor would wait indefinitely.

Celery's own redelivery (`task_acks_late`) is not enough on Redis. It relies on a visibility timeout
that must exceed the longest step, does not limit attempts, and covers neither a message that Redis
loses nor a queue without workers.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
from celery.signals import after_task_publish
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME

from ghostfleet.cluster.broker import Broker
from ghostfleet.cluster.locks import AdvisoryLocks
from ghostfleet.cluster.tasks import StepTask, TaskStore
from ghostfleet_resources.errors import StepError

MAX_ATTEMPTS = 3
START_TIMEOUT_S = 20.0
"""How long a task may wait to start before its message and its queue's workers are checked."""
_MAX_RESENDS = 5
_POLL_INTERVAL_S = 1.0


@dataclass
class _PendingTask:
    task: StepTask
    waiting_since: float = field(default_factory=time.monotonic)
    lost_attempt_count: int = 0
    resend_count: int = 0


@dataclass
class TaskSupervisor:
    """Watches the tasks of one run from a background thread.

    Resending is always safe, because a worker drops a task that is running or finished. A step that
    failed is finished, so a gate is never retried.

    Attributes:
        error: Why the run cannot continue. Once it is set, the pending tasks are revoked, which
            makes the executor yield an event; the caller must then raise it.
    """

    run_id: str
    broker: Broker
    store: TaskStore
    locks: AdvisoryLocks
    log: dg.DagsterLogManager
    error: Exception | None = None
    _pending: dict[str, _PendingTask] = field(default_factory=dict)
    _last_ping_times: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def watch_tasks(self) -> Iterator[None]:
        """Supervise the tasks that this process publishes for the run within the block."""
        stop_event = threading.Event()
        thread = threading.Thread(target=self._poll_tasks, args=(stop_event,), daemon=True)
        after_task_publish.connect(self._register_task)
        thread.start()
        try:
            yield
        finally:
            after_task_publish.disconnect(self._register_task)
            stop_event.set()
            thread.join()

    def _register_task(
        self, sender: str, headers: dict[str, Any], body: Any, routing_key: str, **_: Any
    ) -> None:
        if sender == TASK_EXECUTE_PLAN_NAME:
            _positional_arguments, arguments, _workflow = body
            task = StepTask.from_message(headers["id"], routing_key, arguments)
            if task.run_id == self.run_id:
                self._pending.setdefault(task.id, _PendingTask(task))

    def _poll_tasks(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_POLL_INTERVAL_S):
            for pending in list(self._pending.values()):
                if stop_event.is_set():
                    return
                if self.error:
                    # If Postgres is down, the executor's own poll fails and ends the run.
                    with suppress(Exception):
                        self.store.mark_revoked(pending.task)
                    continue
                try:
                    self._check_task(pending)
                except Exception as error:
                    self.error = error

    def _check_task(self, pending: _PendingTask) -> None:
        task = pending.task
        state = self.store.get_state(task)
        if state.is_finished:
            del self._pending[task.id]
        elif self.locks.is_held(task.run_id, task.step_key):
            return
        elif state.attempt_count > pending.lost_attempt_count:
            # The step may have finished between the first read and the lock query.
            if self.store.get_state(task) == state:
                self._retry_interrupted_task(pending, state.attempt_count)
        elif time.monotonic() > pending.waiting_since + START_TIMEOUT_S:
            self._resend_unstarted_task(pending)

    def _retry_interrupted_task(self, pending: _PendingTask, attempt_count: int) -> None:
        step_key = pending.task.step_key
        if attempt_count >= MAX_ATTEMPTS:
            raise StepError(
                f"Step {step_key} was interrupted on {attempt_count} consecutive attempts. It may "
                "need more memory than the workers have: check their logs. Finished work is kept."
            )
        self.log.warning(f"Step {step_key} lost its worker, and is resent.")
        pending.lost_attempt_count, pending.waiting_since = attempt_count, time.monotonic()
        self.broker.send_task(pending.task)

    def _resend_unstarted_task(self, pending: _PendingTask) -> None:
        task = pending.task
        self._require_worker(task.queue)
        if self.broker.is_empty(task.queue):
            if pending.resend_count == _MAX_RESENDS:
                raise StepError(
                    f"Step {task.step_key} was resent {_MAX_RESENDS} times to queue {task.queue!r} "
                    f"and did not start within {START_TIMEOUT_S:g} s. Check the worker logs."
                )
            pending.resend_count += 1
            self.broker.send_task(task)
        pending.waiting_since = time.monotonic()

    def _require_worker(self, queue: str) -> None:
        """Ping the workers of `queue` once per timeout, however many shards wait in it."""
        last_ping_time = self._last_ping_times.get(queue)
        if last_ping_time is None or time.monotonic() > last_ping_time + START_TIMEOUT_S:
            self.broker.require_workers([queue])
            self._last_ping_times[queue] = time.monotonic()
