"""Recovery from a corrupt Dagster run history in SQLite.

The history is only a log. Spends, verdicts and lineage are in the ledger and the artifact stores.
"""

import logging
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sql

from ghostfleet.pipeline.lock import WorkspaceLock
from ghostfleet_resources.errors import StepError, StorageError
from ghostfleet_resources.workspace import Workspace

# They move together, because the alert sensor's cursor in `schedules` points into `history`.
_HISTORY_DIRECTORIES = ("history", "schedules")
_SHARED_DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PRIMARY_CODE_MASK = 0xFF
_logger = logging.getLogger(__name__)


def quarantine_corrupt_history(workspace: Workspace) -> None:
    """Move the history to `dagster/corrupt-*` if it is corrupt, so that Dagster creates a new one.

    Raises:
        InputError: The history is corrupt, and a run is using the workspace.
    """
    if not (corrupt_file := _find_corrupt_database(workspace)):
        return
    with WorkspaceLock(workspace).hold_without_waiting(f"replace the corrupt {corrupt_file}"):
        if not _find_corrupt_database(workspace):  # Another process has just replaced it.
            return
        prefix = f"corrupt-{datetime.now(UTC):%Y%m%dT%H%M%S}-"
        quarantine_directory = Path(tempfile.mkdtemp(prefix=prefix, dir=workspace.dagster_home))
        for name in _HISTORY_DIRECTORIES:
            if (directory := workspace.dagster_home / name).exists():
                directory.move_into(quarantine_directory)
    _logger.warning(
        f"{corrupt_file} is corrupt, so Dagster's run history was moved to {quarantine_directory} "
        "and starts empty. The ledger, models and releases are not affected. The schedule follows "
        "nightly.enabled again."
    )


@contextmanager
def translate_history_errors(workspace: Workspace) -> Iterator[None]:
    """Convert database errors that escape Dagster, which then cannot log a step's failure."""
    try:
        yield
    except (sqlite3.OperationalError, sql.exc.OperationalError) as error:
        raise StepError(
            f"The run history in {workspace.dagster_home} cannot be written: "
            f"{getattr(error, 'orig', error)}. If the disk is full, free some space and run again. "
            "Finished work is kept."
        ) from error
    except (sqlite3.DatabaseError, sql.exc.DatabaseError) as error:
        raise StorageError(
            f"The run history in {workspace.dagster_home} cannot be used: "
            f"{getattr(error, 'orig', error)}. Delete the directories "
            f"{' and '.join(_HISTORY_DIRECTORIES)} there and run again. The ledger, models and "
            "releases are not affected."
        ) from error


def _find_corrupt_database(workspace: Workspace) -> Path | None:
    """Check the databases that a new run opens: the shared ones, and a killed run's event log."""
    names = list(_SHARED_DATABASES)
    if run_id := WorkspaceLock(workspace).read_holder_run_id():
        names.append(f"history/runs/{run_id}.db")
    files = (workspace.dagster_home / name for name in names)
    return next((file for file in files if file.is_file() and _is_corrupt(file)), None)


def _is_corrupt(database_file: Path) -> bool:
    try:
        with closing(sqlite3.connect(database_file)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.DatabaseError as error:  # A busy database or a full disk is not corruption.
        return error.sqlite_errorcode & _PRIMARY_CODE_MASK in _CORRUPTION_CODES
