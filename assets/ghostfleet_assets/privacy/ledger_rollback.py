"""Detects a ledger that is older than the workspace, by the files that later runs wrote."""

from collections.abc import Iterator

from ghostfleet_assets.core.artifact_details import ModelDetails
from ghostfleet_resources.errors import LedgerError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.ledger.verdict_log import VerdictLog
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace


def require_ledger_is_latest(ledger: Ledger, workspace: Workspace) -> None:
    """Raise `LedgerError` if the ledger lacks a spend, its counts or steps, or a failed verdict."""
    if missing := next(_find_missing_entries(ledger, workspace), None):
        raise LedgerError(
            f"{ledger.name} is older than {missing}. "
            "Restore the latest ledger; this one would charge those rides again."
        )
    VerdictLog(ledger).read_history()  # Raises if a failed verdict is missing.


def write_step_marker(ledger: Ledger, workspace: Workspace, spend: Spend) -> None:
    """Write the spend's used step count into a file name. Call it before saving weights."""
    write_atomically(
        workspace.training / f"{spend.id}.{ledger.get_used_step_count(spend)}.steps", b""
    )


def _find_missing_entries(ledger: Ledger, workspace: Workspace) -> Iterator[str]:
    # Listed before the ledger is read, so that a run in progress cannot get ahead of it.
    priors, checkpoints = list(workspace.route_prior), list(workspace.checkpoint)
    usage_files = list(workspace.spend_vehicles.glob("[!.]*.json"))
    step_markers = [file.stem.partition(".") for file in workspace.training.glob("*.*.steps")]
    spends = ledger.list_spends()
    used_counts = {spend.id: ledger.get_used_step_count(spend) for spend in spends}
    finished_ids = {spend.id for spend in spends if used_counts[spend.id] == spend.mechanisms.steps}
    # A spend whose weights are excluded never takes its remaining steps.
    finished_ids |= {exclusion.spend for exclusion in ledger.list_exclusions()}
    for model in (*priors, *checkpoints):
        if not used_counts.keys() >= set(ModelDetails.from_artifact(model).spends):
            yield f"the models: it lacks a spend of {model.directory}"
    # Counts are drawn in order, so a ledger that lacks any lacks those of its last spend.
    last_id = spends[-1].id if spends else None
    for prior in priors:
        is_last = last_id in ModelDetails.from_artifact(prior).spends
        if is_last and ledger.get_noisy_counts(spends[-1]) is None:
            yield f"the models: it lacks the noisy counts of {prior.directory}"
    for file in usage_files:
        if file.stem not in used_counts:
            yield f"the releases: it lacks spend {file.stem}"
    for checkpoint in checkpoints:
        if not finished_ids.issuperset(ModelDetails.from_artifact(checkpoint).spends):
            yield f"the models: it lacks DP-SGD steps of {checkpoint.directory}"
    for spend_id, _, step_count in step_markers:
        if used_counts.get(spend_id, -1) < int(step_count):
            yield f"the models: it lacks DP-SGD steps of the weights in {workspace.training}"
