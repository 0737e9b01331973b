"""Operations that change a workspace between runs. Each holds the workspace lock."""

from collections.abc import Iterator
from contextlib import contextmanager

from ghostfleet.pipeline.lock import WorkspaceLock
from ghostfleet_assets.budget.recovery import MapUpdate, exclude_spend, update_map
from ghostfleet_assets.privacy.ledger_rollback import require_ledger_is_latest
from ghostfleet_assets.release.pruning import PrunePlan, execute_prune_plan, plan_pruning
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.migration import move_ledger
from ghostfleet_resources.ledger.records import Exclusion
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.workspace import Workspace


def prune_old_artifacts(
    workspace: Workspace, *, keep_days: int, expire_days: int | None, delete: bool
) -> PrunePlan:
    """Plan what to prune, and delete it if `delete` is set."""
    if expire_days is not None and expire_days < 0:
        raise InputError(f"expire_days = {expire_days} must not be negative.")
    with _acquire_workspace_lock(workspace, "prune"):
        ledger = _open_latest_ledger(workspace)
        plan = plan_pruning(workspace, ledger, keep_days=keep_days, expire_days=expire_days)
        if delete:
            execute_prune_plan(workspace, ledger, plan)
    return plan


def relocate_ledger(workspace: Workspace) -> str:
    """Move the ledger to where `cluster.enabled` says, and return a description of its location."""
    with _acquire_workspace_lock(workspace, "move the ledger"):
        namespace = move_ledger(workspace)
        _open_latest_ledger(workspace)
    return (
        f"Postgres, schema {namespace.ledger_schema}" if namespace else str(workspace.ledger_file)
    )


def record_exclusion(
    workspace: Workspace, spend_id: str, reason: str, *, keep_counts: bool
) -> Exclusion:
    """Record in the ledger that later models leave out a spend."""
    with _acquire_workspace_lock(workspace, "exclude a spend"):
        ledger = _open_latest_ledger(workspace)
        return exclude_spend(workspace, ledger, spend_id, reason, keep_counts=keep_counts)


def record_map_update(workspace: Workspace) -> MapUpdate:
    """Record in the ledger that later models use the map in `roads.source`."""
    with _acquire_workspace_lock(workspace, "update the map") as settings:
        return update_map(workspace, settings, _open_latest_ledger(workspace))


@contextmanager
def _acquire_workspace_lock(workspace: Workspace, action: str) -> Iterator[Settings]:
    """Yield the settings while holding the lock. Raise `InputError` if a run holds it."""
    settings = workspace.load_settings()
    workspace.restrict_permissions()
    with WorkspaceLock(workspace).hold_without_waiting(action):
        yield settings


def _open_latest_ledger(workspace: Workspace) -> Ledger:
    """Open the ledger, and raise if it was restored from a backup that lacks later entries."""
    ledger = Ledger(workspace)
    require_ledger_is_latest(ledger, workspace)
    return ledger
