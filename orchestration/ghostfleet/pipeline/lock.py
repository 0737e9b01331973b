"""The lock that serializes a workspace's runs and maintenance commands across processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ghostfleet_resources.errors import InputError
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    import dagster as dg

_POLL_INTERVAL_S = 0.5


class WorkspaceLock:
    """A file lock, which the operating system releases if its holder is killed.

    A second file records the holder's run id, so that the next holder can close a killed run.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._lock = FileLock(workspace.dagster_home / "workspace.lock")
        self._holder_file = workspace.dagster_home / "workspace.holder"

    @contextmanager
    def hold_for_run(
        self, instance: dg.DagsterInstance, run: dg.DagsterRun, log: dg.DagsterLogManager
    ) -> Iterator[None]:
        """Hold the lock for `run`, after waiting for the current holder without a timeout."""
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            log.warning("Another run is using this workspace. Waiting for it to end.")
            self._lock.acquire(poll_interval=_POLL_INTERVAL_S)
        with ExitStack() as cleanup:
            cleanup.callback(self._lock.release)
            self.close_killed_run(instance)
            self._holder_file.write_text(run.run_id)
            cleanup.callback(self._record_release, instance, run)
            yield

    @contextmanager
    def hold_without_waiting(self, action: str) -> Iterator[None]:
        """Hold the lock outside a run.

        Args:
            action: What the lock is needed for, as a verb phrase for the error message.

        Raises:
            InputError: Another process holds the lock.
        """
        try:
            held_lock = self._lock.acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"Cannot {action}. A run is using this workspace; try again when it has ended."
            ) from error
        with held_lock:
            yield

    def read_holder_run_id(self) -> str | None:
        """Return the id of the run that holds the lock, or that was killed while holding it."""
        try:
            return self._holder_file.read_text(encoding="ascii", errors="ignore")
        except FileNotFoundError:
            return None

    def close_killed_run(self, instance: dg.DagsterInstance) -> None:
        """Mark a killed holder's run as failed. It would otherwise keep its pool slot forever."""
        with suppress(Timeout), self._lock.acquire(blocking=False):
            if not (run_id := self.read_holder_run_id()):
                return
            run = instance.get_run_by_id(run_id)
            if run and not run.is_finished:
                instance.report_run_failed(run, "This run's process was killed, or its disk full.")
            instance.event_log_storage.free_concurrency_slots_for_run(run_id)

    def _record_release(self, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        """Clear the holder. On a full disk this raises, and the run is later closed as killed."""
        instance.report_engine_event("The workspace lock was released.", run)
        instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
        self._holder_file.unlink(missing_ok=True)
