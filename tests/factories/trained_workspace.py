"""The version 1 fixture as a trained workspace, which is much faster than training one."""

from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace


def open_trained_workspace(version_1_directory):
    return Workspace(version_1_directory / "workspace")


def add_second_day(workspace):
    (workspace.root.parent / "2025-03-04.csv").move_into(workspace.root / "input" / "gps")


def get_spend_ids(workspace):
    return [spend.id for spend in Ledger(workspace).list_spends()]
