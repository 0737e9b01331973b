"""dagster-celery's task messages, and their state in Celery's result backend."""

import json
from dataclasses import dataclass
from typing import Any, Self

import dagster as dg
from celery import Celery, states

from ghostfleet_resources.ledger.migration import require_cluster_namespace
from ghostfleet_resources.ledger.postgres import build_postgres_url
from ghostfleet_resources.workspace import Workspace

STEP_ARGUMENTS_KEY = "execute_step_args_packed"
"""The task's keyword argument that holds Dagster's serialized `ExecuteStepArgs`."""


@dataclass(frozen=True)
class StepTask:
    """A message that asks a worker to execute one step of a run.

    Attributes:
        id: The Celery task id. It is the same for every delivery and attempt of the step.
        queue: The queue to which the message was sent.
        run_id: The Dagster run.
        step_key: The step.
        arguments: The keyword arguments of dagster-celery's task, as JSON values.
    """

    id: str
    queue: str
    run_id: str
    step_key: str
    arguments: dict[str, Any]

    @classmethod
    def from_message(cls, task_id: str, routing_key: str, arguments: dict[str, Any]) -> Self:
        """Parse a message that dagster-celery has published."""
        step_arguments: Any = dg.deserialize_value(json.dumps(arguments[STEP_ARGUMENTS_KEY]))
        (step_key,) = step_arguments.step_keys_to_execute
        queue = routing_key.partition(".")[0]
        return cls(task_id, queue, step_arguments.run_id, step_key, arguments)


def build_backend_url(workspace: Workspace) -> str:
    """Return the URL of the result backend, which contains no password.

    A result is a step's events, which include statistics of real data. Results are therefore
    stored beside the event log in Postgres, never in Redis.
    """
    return (
        f"db+{build_postgres_url(workspace, require_cluster_namespace(workspace).dagster_schema)}"
    )


@dataclass(frozen=True)
class TaskState:
    """The stored state of a task.

    Attributes:
        is_finished: Whether the task has a result or was revoked. A failed step has a result.
        attempt_count: How many times a worker has started the task. Zero once it is finished.
    """

    is_finished: bool
    attempt_count: int


class TaskStore:
    """The result backend that dagster-celery's executor polls.

    Attributes:
        app: A Celery application with this backend and no broker.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.app = Celery(backend=build_backend_url(workspace), set_as_current=False)

    def get_state(self, task: StepTask) -> TaskState:
        """Read the current state of `task`."""
        metadata = self.app.backend.get_task_meta(task.id)
        is_started = metadata["status"] == states.STARTED
        return TaskState(
            is_finished=metadata["status"] in states.READY_STATES,
            attempt_count=metadata["result"]["attempt_count"] if is_started else 0,
        )

    def mark_started(self, task: StepTask, attempt_count: int) -> None:
        """Record an attempt. The caller must hold the step's lock."""
        self.app.backend.store_result(task.id, {"attempt_count": attempt_count}, states.STARTED)

    def mark_finished(self, task: StepTask, serialized_events: list[str]) -> None:
        """Store the step's events as the result. The step's lock must still be held."""
        self.app.backend.mark_as_done(task.id, serialized_events)

    def mark_revoked(self, task: StepTask) -> None:
        """Make the executor stop waiting for `task`, and make workers drop it."""
        self.app.backend.mark_as_revoked(task.id)

    def delete_expired(self) -> None:
        """Delete the results that are older than Celery's `result_expires`, one day."""
        self.app.backend.cleanup()
