"""Postgres advisory locks, which show the runs and steps that are alive.

Postgres releases a session's locks when the session ends, so a killed process holds none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from ghostfleet_resources.ledger.migration import require_cluster_namespace
from ghostfleet_resources.ledger.postgres import create_postgres_engine
from ghostfleet_resources.storage.hashing import compute_cache_key
from ghostfleet_resources.workspace import Workspace

_ANY_STEP = "any step"
"""The lock that every running step holds in shared mode."""
_IS_HELD_SQL = """EXISTS (
    SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND (classid::bigint << 32 | objid::bigint) = :key
)"""


@dataclass(frozen=True)
class AdvisoryLocks:
    """The locks of one session. A run's lock is named `run_id`, and a step's `run_id, step_key`."""

    connection: sql.Connection
    namespace: str

    def try_acquire_step(self, run_id: str, step_key: str) -> bool:
        """Lock a step until the session ends. Return false if another session has locked it."""
        if not self._select_scalar("pg_try_advisory_lock(:key)", run_id, step_key):
            return False
        self._select_scalar("pg_advisory_lock_shared(:key)", _ANY_STEP)
        return True

    def wait_for_steps(self) -> None:
        """Block until no step of the workspace is running."""
        self.acquire(_ANY_STEP)
        self.release(_ANY_STEP)

    def acquire(self, *name: str) -> None:
        """Block until this session holds the lock exclusively."""
        self._select_scalar("pg_advisory_lock(:key)", *name)

    def release(self, *name: str) -> None:
        """Release a lock that `acquire` took."""
        self._select_scalar("pg_advisory_unlock(:key)", *name)

    def is_held(self, *name: str) -> bool:
        """Return whether any session holds the lock."""
        return bool(self._select_scalar(_IS_HELD_SQL, *name))

    def _select_scalar(self, expression: str, *name: str) -> Any:
        key = int(compute_cache_key(self.namespace, name)[:15], 16)
        return self.connection.scalar(sql.text(f"SELECT {expression}"), {"key": key})


@contextmanager
def open_locks(workspace: Workspace, *, lease_s: int = 0) -> Iterator[AdvisoryLocks]:
    """Open a session for locks. It ends after `lease_s` without a query; 0 means never."""
    namespace = require_cluster_namespace(workspace)
    engine = create_postgres_engine(
        workspace, namespace.dagster_schema, isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"SET idle_session_timeout = '{lease_s}s'")
        yield AdvisoryLocks(connection, namespace.name)
