"""Connections to the ledger's database. In SQLite and Postgres, transactions are serialized."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from ghostfleet_resources.errors import LedgerError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.postgres import (
    ClusterNamespace,
    create_postgres_engine,
    is_clustered,
)
from ghostfleet_resources.workspace import Workspace

VERBATIM_JSON: dict[str, Any] = {"json_serializer": str, "json_deserializer": str}
"""Engine options that pass JSON through as text, whose hash is in each release's lineage."""

_SQLITE_LOCK_TIMEOUT_S = 120


def describe_ledger(workspace: Workspace) -> str:
    """Return the ledger's location, for messages."""
    if namespace := ClusterNamespace.from_workspace(workspace):
        return f"The ledger in schema {namespace.ledger_schema}"
    return str(workspace.ledger_file)


def find_spend_evidence(workspace: Workspace) -> Path | None:
    """Return a path that only a spend can have created, or None."""
    directories = (workspace.models, workspace.lineage, workspace.releases, workspace.withdrawn)
    return next((path for directory in directories for path in directory.glob("[!.]*")), None)


def locate_ledger(workspace: Workspace) -> ClusterNamespace | None:
    """Return the ledger's cluster namespace, or None if it is in SQLite.

    Raises:
        LedgerError: If `cluster.enabled` disagrees with the location of a ledger that has spends.
    """
    is_enabled, namespace = is_clustered(workspace), ClusterNamespace.from_workspace(workspace)
    if is_enabled != bool(namespace) and (namespace or find_spend_evidence(workspace)):
        state = "on, but the ledger is not in" if is_enabled else "off, but the ledger is still in"
        raise LedgerError(
            f"cluster.enabled is {state} Postgres. Run `ghostfleet move-ledger {workspace.root}`."
        )
    return namespace


def create_ledger_engine(workspace: Workspace) -> sql.Engine:
    """Create an engine for the ledger where it is. This never moves it."""
    if namespace := locate_ledger(workspace):
        return _create_cluster_ledger_engine(workspace, namespace)
    return create_local_ledger_engine(workspace)


@contextmanager
def open_snapshot(workspace: Workspace) -> Iterator[sql.Connection]:
    """Open a consistent read-only view of the ledger, with JSON columns as their stored text.

    It takes no write lock and creates nothing, so it works while publishing holds the lock. A
    version 1 ledger lacks some tables.
    """
    if namespace := ClusterNamespace.from_workspace(workspace):
        engine = create_postgres_engine(
            workspace, namespace.ledger_schema, isolation_level="REPEATABLE READ", **VERBATIM_JSON
        )
    else:
        engine = create_sqlite_engine(workspace.ledger_file, begin="BEGIN", **VERBATIM_JSON)
    with engine.begin() as connection:
        if namespace:
            _require_owner(workspace, read_owner_path(connection, namespace, lock=False))
        yield connection


def create_sqlite_engine(
    file: Path, *, begin: str = "BEGIN IMMEDIATE", **options: object
) -> sql.Engine:
    """Create an engine for an existing file.

    By default each transaction takes the write lock at once, so two runs cannot both see budget
    left.
    """
    # Never `ro`, in which SQLite could not roll back a killed run's partial write.
    url = sql.URL.create("sqlite", database=file.as_uri(), query={"mode": "rw", "uri": "true"})
    engine = sql.create_engine(
        url,
        poolclass=sql.NullPool,
        connect_args={"timeout": _SQLITE_LOCK_TIMEOUT_S},
        hide_parameters=True,
        **options,
    )
    sql.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine


def create_local_ledger_engine(workspace: Workspace, **options: Any) -> sql.Engine:
    """Create an engine for `ledger.sqlite`. A missing file is created only before any spend."""
    file, evidence = workspace.ledger_file, find_spend_evidence(workspace)
    if evidence and not (file.is_file() and file.stat().st_size):
        cluster_hint = f", or {workspace.cluster_file.name} if it was moved" * is_clustered(
            workspace
        )
        raise LedgerError(
            f"{file} is missing, but {evidence} shows that privacy was spent. Restore it from a "
            f"backup{cluster_hint}: a new ledger would charge the same rides again."
        )
    file.touch(mode=0o600)
    engine = create_sqlite_engine(file, **options)

    @sql.event.listens_for(engine, "begin")
    def require_not_moved(_: sql.Connection) -> None:
        if workspace.cluster_file.exists():
            raise LedgerError("The ledger has just been moved to Postgres. Try again.")

    return engine


def read_owner_path(
    connection: sql.Connection, namespace: ClusterNamespace, *, lock: bool
) -> str | None:
    """Return the path of the workspace that owns a Postgres ledger, or None if it has moved out.

    With `lock`, this row lock serializes the ledger's transactions.
    """
    query = schema.owner.select()
    try:
        path: str | None = connection.scalar(query.with_for_update() if lock else query)
    except sql.exc.ProgrammingError as error:
        raise LedgerError(
            f"cluster.database has no ledger in schema {namespace.ledger_schema}, or none that "
            "this user may read. Name the right database, or restore the schema from a backup: a "
            "new ledger would charge the same rides again."
        ) from error
    return path


def _create_cluster_ledger_engine(workspace: Workspace, namespace: ClusterNamespace) -> sql.Engine:
    # At this isolation level, a transaction that waited for the lock sees all earlier commits.
    engine = create_postgres_engine(
        workspace, namespace.ledger_schema, isolation_level="READ COMMITTED"
    )

    @sql.event.listens_for(engine, "begin")
    def lock_ledger(connection: sql.Connection) -> None:
        connection.exec_driver_sql("SET LOCAL synchronous_commit = on")
        _require_owner(workspace, read_owner_path(connection, namespace, lock=True))

    return engine


def _require_owner(workspace: Workspace, owner_path: str | None) -> None:
    if owner_path is None:
        raise LedgerError(
            "This workspace's ledger has been moved out of Postgres. If that move was interrupted, "
            "finish it with `ghostfleet move-ledger`."
        )
    if owner_path != str(workspace.root):
        raise LedgerError(
            f"This ledger belongs to the workspace at {owner_path}, and a copy must not share it. "
            "Mount it at that path on every machine or, if it has moved, run "
            "`ghostfleet move-ledger`."
        )
