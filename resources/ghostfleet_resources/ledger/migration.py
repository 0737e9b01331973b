"""Moves the ledger between SQLite and Postgres, so that exactly one copy is live.

`cluster.json` selects the live copy. It is written only once Postgres has every row, and removed
only once `ledger.sqlite` has them and the Postgres copy is closed. An interrupted move can be run
again.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sql
from filelock import FileLock

from ghostfleet_resources.errors import ClusterError, LedgerError, SettingsError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.engines import (
    VERBATIM_JSON,
    create_local_ledger_engine,
    create_sqlite_engine,
    locate_ledger,
    read_owner_path,
)
from ghostfleet_resources.ledger.postgres import (
    ClusterNamespace,
    create_postgres_engine,
    require_cluster_extra,
)
from ghostfleet_resources.storage.atomic import fsync_directory, write_atomically
from ghostfleet_resources.workspace import Workspace


def require_cluster_namespace(workspace: Workspace) -> ClusterNamespace:
    """Return the workspace's cluster namespace, creating it if nothing has been spent yet.

    A ledger that has spends is moved only by `ghostfleet move-ledger`.
    """
    is_enabled = workspace.load_settings().cluster.enabled
    if not (is_enabled and (namespace := locate_ledger(workspace) or move_ledger(workspace))):
        raise SettingsError(f"cluster.enabled is off in {workspace.settings_file}.")
    require_cluster_extra()
    return namespace


def move_ledger(workspace: Workspace) -> ClusterNamespace | None:
    """Move the ledger to Postgres if `cluster.enabled`, and otherwise to SQLite. Idempotent."""
    is_enabled = workspace.load_settings().cluster.enabled
    workspace.restrict_permissions()
    with FileLock(workspace.dagster_home / "ledger.lock"):
        try:
            namespace = ClusterNamespace.from_workspace(workspace)
            if namespace and not (is_enabled and _update_owner_path(workspace, namespace)):
                _migrate_to_sqlite(workspace, namespace)
            if is_enabled and not ClusterNamespace.from_workspace(workspace):
                _migrate_to_postgres(workspace)
        except sql.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise ClusterError(f"The ledger was not moved: {cause}.") from error
        if is_enabled:
            workspace.ledger_file.unlink(missing_ok=True)
        return ClusterNamespace.from_workspace(workspace)


def _migrate_to_postgres(workspace: Workspace) -> None:
    namespace = ClusterNamespace.generate()
    with (
        _create_verbatim_engine(workspace, namespace).connect() as target,
        create_local_ledger_engine(workspace, **VERBATIM_JSON).begin() as source,
    ):
        target.exec_driver_sql("SET LOCAL synchronous_commit = on")
        for schema_name in (namespace.ledger_schema, namespace.dagster_schema):
            target.execute(sql.schema.CreateSchema(schema_name))
        schema.owner.create(target)
        target.execute(schema.owner.insert().values(root=str(workspace.root)))
        _copy_tables(source, target)
        target.commit()
        write_atomically(workspace.cluster_file, namespace.model_dump_json().encode())
        fsync_directory(workspace.root)


def _migrate_to_sqlite(workspace: Workspace, namespace: ClusterNamespace) -> None:
    with _create_verbatim_engine(workspace, namespace).begin() as source:
        source.exec_driver_sql("SET LOCAL synchronous_commit = on")
        if _lock_owner_path(source, workspace, namespace):
            _write_sqlite_file(workspace, source)
            source.execute(schema.owner.update().values(root=None))
        elif not workspace.ledger_file.exists():
            raise LedgerError(
                "This ledger has already been moved out of Postgres, into a ledger.sqlite that is "
                "not here. Use the workspace that has it, or restore that file."
            )
    workspace.cluster_file.unlink()


def _update_owner_path(workspace: Workspace, namespace: ClusterNamespace) -> bool:
    """Record the workspace's current path. Return False if a move to SQLite has begun."""
    with _create_verbatim_engine(workspace, namespace).begin() as connection:
        if owner_path := _lock_owner_path(connection, workspace, namespace):
            connection.execute(schema.owner.update().values(root=str(workspace.root)))
    return bool(owner_path)


def _lock_owner_path(
    connection: sql.Connection, workspace: Workspace, namespace: ClusterNamespace
) -> str | None:
    """Lock the ledger and return its owner's path. Raise if another workspace still owns it."""
    path = read_owner_path(connection, namespace, lock=True)
    if (
        path
        and path != str(workspace.root)
        and ClusterNamespace.from_workspace(Workspace(Path(path))) == namespace
    ):
        raise LedgerError(f"This is a copy of {path}, which still exists and keeps the ledger.")
    return path


def _write_sqlite_file(workspace: Workspace, source: sql.Connection) -> None:
    with TemporaryDirectory(dir=workspace.private) as temp_directory:
        temp_file = Path(temp_directory) / workspace.ledger_file.name
        temp_file.touch(mode=0o600)
        with create_sqlite_engine(temp_file, **VERBATIM_JSON).begin() as target:
            _copy_tables(source, target)
        temp_file.replace(workspace.ledger_file)
    fsync_directory(workspace.root)


def _create_verbatim_engine(workspace: Workspace, namespace: ClusterNamespace) -> sql.Engine:
    return create_postgres_engine(workspace, namespace.ledger_schema, **VERBATIM_JSON)


def _copy_tables(source: sql.Connection, target: sql.Connection) -> None:
    """Copy the tables that `source` has, whichever format version it is."""
    reflected = sql.MetaData()
    reflected.reflect(source, only=lambda name, _: name != schema.owner.name)
    for table in reflected.tables.values():
        copy = sql.Table(table.name, sql.MetaData(), *map(_to_generic_column, table.columns))
        copy.create(target)
        for row in source.execute(copy.select().execution_options(yield_per=1)).mappings():
            target.execute(copy.insert().values(row))


def _to_generic_column(column: sql.Column[Any]) -> sql.Column[Any]:
    return sql.Column(
        column.name,
        column.type.as_generic(),
        primary_key=column.primary_key,
        nullable=column.nullable,
        autoincrement=False,
    )
