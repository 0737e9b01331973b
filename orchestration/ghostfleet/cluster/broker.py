"""The Celery broker: Redis, which carries step requests to the workers and no results back."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

from celery import Celery
from celery.exceptions import DuplicateTaskNameWarning
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME
from kombu.exceptions import KombuError
from redis import RedisError

from ghostfleet.cluster.tasks import StepTask
from ghostfleet_resources.errors import ClusterError
from ghostfleet_resources.ledger.migration import require_cluster_namespace
from ghostfleet_resources.settings.cluster import BROKER_PASSWORD_VARIABLE, DEFAULT_QUEUE
from ghostfleet_resources.workspace import Workspace

_PING_TIMEOUTS_S = (0.3, 1, 3)
"""A busy worker replies slowly, so it counts as absent only after the longest timeout."""


class Broker:
    """A workspace's queues in Redis.

    Attributes:
        options: The Celery options `broker` and `config_source`. They contain the password, so
            they must never become run config, which Dagster stores.
        app: A Celery application with these options and no result backend.
    """

    def __init__(self, workspace: Workspace) -> None:
        # dagster-celery registers its task again for each step, on every Celery application.
        warnings.filterwarnings("ignore", category=DuplicateTaskNameWarning)
        self._workspace = workspace
        self.options = _build_celery_options(workspace)
        self.app = Celery(**self.options, set_as_current=False)

    def send_task(self, task: StepTask) -> None:
        """Publish `task` again under its original id."""
        with self.connect() as connection:
            self.app.send_task(
                TASK_EXECUTE_PLAN_NAME,
                kwargs=task.arguments,
                task_id=task.id,
                queue=task.queue,
                connection=connection,
            )

    def is_empty(self, queue: str) -> bool:
        """Return whether no message is waiting in `queue`."""
        with self.connect() as connection:
            return not connection.default_channel.queue_declare(queue).message_count

    def require_workers(self, queues: Collection[str]) -> None:
        """Raise `ClusterError` unless a worker on each of `queues` replies to a ping."""
        for timeout_s in _PING_TIMEOUTS_S:
            if not (unserved_queues := sorted(set(queues) - set(self.count_workers(timeout_s)))):
                return
        options = " ".join(f"--queue {queue}" for queue in unserved_queues)
        raise ClusterError(
            f"No worker serves the {' or the '.join(unserved_queues)} queue. Start one with "
            f"`ghostfleet worker {self._workspace.root} {options}`. Finished work is kept."
        )

    def count_workers(self, timeout_s: float) -> Counter[str]:
        """Count, for each queue, the workers that reply within `timeout_s`."""
        with self.connect() as connection:
            inspector = self.app.control.inspect(timeout=timeout_s, connection=connection)
            queues_by_worker = inspector.active_queues() or {}
        return Counter(queue["name"] for queues in queues_by_worker.values() for queue in queues)

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """Open a kombu connection, or raise `ClusterError` if Redis is unavailable."""
        with translate_broker_errors(), self.app.connection_for_write() as connection:
            yield connection.ensure_connection(max_retries=2, interval_start=0.2)


@contextmanager
def translate_broker_errors() -> Iterator[None]:
    """Raise `ClusterError` in place of the errors of kombu and Redis."""
    try:
        yield
    except (KombuError, RedisError) as error:
        # The cause is not chained: it can refer to the broker URL, which contains the password.
        raise ClusterError(
            f"Redis, in cluster.broker, cannot be used: {str(error).rstrip('.')}. Check that "
            f"it is up, and that its password is in {BROKER_PASSWORD_VARIABLE}."
        ) from None


def _build_celery_options(workspace: Workspace) -> dict[str, Any]:
    transport_options = {
        "global_keyprefix": f"{require_cluster_namespace(workspace).name}:",
        "socket_connect_timeout": 10,
        "socket_timeout": 30,
        "socket_keepalive": True,
        "max_retries": 2,
    }
    config = {
        "accept_content": ["json"],
        "broker_transport_options": transport_options,
        "broker_connection_max_retries": None,  # A worker survives a restart of Redis.
        "task_default_queue": DEFAULT_QUEUE,
        # This affects only late-acknowledged tasks, so none here, but Celery warns if it is unset.
        "worker_cancel_long_running_tasks_on_connection_loss": True,
        "worker_disable_prefetch": True,  # A busy worker leaves the next shard to an idle one.
    }
    url = _add_password(workspace.load_settings().cluster.broker or "")
    if url.startswith("rediss:"):  # Celery's default is to trust any certificate.
        config["broker_use_ssl"] = {"ssl_cert_reqs": "required"}
    return {"broker": url, "config_source": config}


def _add_password(url: str) -> str:
    if not (password := os.environ.get(BROKER_PASSWORD_VARIABLE)):
        return url
    components = urlsplit(url)
    credentials = f"{components.username or ''}:{quote(password, safe='')}"
    address = components.netloc.rpartition("@")[2]
    return components._replace(netloc=f"{credentials}@{address}").geturl()
