"""Changes to a workspace's ledger between runs, and a summary of its spends."""

from datetime import UTC, datetime

from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Exclusion
from ghostfleet_resources.ledger.verdict_log import CONFIRMATION_ASSET, MEMBERSHIP_VETO, VerdictLog
from ghostfleet_resources.storage.hashing import generate_id


def log_veto(workspace, *, retire=True):
    """Log a veto on the last sample that passed. With `retire`, it is for a raw-trace copy."""
    _log_failed_veto(workspace, raw_trace_copy=retire)


def log_route_retirement(workspace):
    """Log a route veto on the last sample that passed, and its failed confirmation."""
    _log_failed_veto(workspace)
    _log_failed_veto(workspace, shelf=CONFIRMATION_ASSET)


def exclude_spend(workspace, spend_id, *, keep_counts=False):
    exclusion = Exclusion(
        spend=spend_id, time=datetime.now(UTC), reason="misread", keep_counts=keep_counts
    )
    Ledger(workspace).add_exclusion(exclusion)


def list_spend_steps(workspace):
    """List each spend with its number of used DP-SGD steps."""
    ledger = Ledger(workspace)
    return [(spend, ledger.get_used_step_count(spend)) for spend in ledger.list_spends()]


def _log_failed_veto(workspace, **changes):
    log = VerdictLog(Ledger(workspace))
    passes = [record for record in log.read_history().records if MEMBERSHIP_VETO in record.passed]
    changes |= {"time": datetime.now(UTC), "report": generate_id()}
    changes |= {"passed": (), "refused": (MEMBERSHIP_VETO,)}
    log.append(passes[-1].model_copy(update=changes))
