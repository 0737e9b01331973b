"""The upgrade of a version 1 ledger on SQLite."""

import sqlite3
from contextlib import closing

import pytest

from ghostfleet_assets.privacy.ride_matching import get_spend_days, load_fingerprints
from ghostfleet_assets.privacy.version_1_spends import backfill_fingerprints
from ghostfleet_resources.errors import FormatVersionError
from ghostfleet_resources.ledger.ledger import Ledger
from tests.factories.trained_workspace import open_trained_workspace


@pytest.fixture
def workspace(version_1_directory):
    return open_trained_workspace(version_1_directory)


def read_tables(workspace):
    """Read every row without the product's code, with text as its stored bytes."""
    with closing(sqlite3.connect(workspace.ledger_file)) as connection:
        query = "SELECT name FROM sqlite_schema WHERE type = 'table'"
        names = [name for (name,) in connection.execute(query)]
        connection.text_factory = bytes
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def test_opening_version_1_ledger_adds_tables_and_keeps_rows_byte_for_byte(workspace):
    before = read_tables(workspace)
    [(stored_version, split_key)] = before["identity"]
    assert stored_version == 1
    assert before["spends"]
    assert before["verdicts"]
    new_tables = {"charged_rides": [], "spend_overlaps": [], "exclusions": [], "map_updates": []}
    assert before.keys().isdisjoint(new_tables)
    # Version 1 created `withdrawals` only on first use.
    expected = {"withdrawals": []} | before | new_tables | {"identity": [(2, split_key)]}
    for _ in range(2):
        assert Ledger(workspace).split_key == split_key
        assert read_tables(workspace) == expected


def test_backfill_fingerprints_version_1_spend_once_and_changes_no_other_row(workspace):
    ledger = Ledger(workspace)
    before, (spend,) = read_tables(workspace), ledger.list_spends()
    backfill_fingerprints(workspace, ledger)
    after = read_tables(workspace)
    assert after | {"charged_rides": [], "spend_overlaps": []} == before
    for day in get_spend_days(spend):
        start_s = load_fingerprints(ledger, spend.id, day).intervals.start_s
        assert spend.start.timestamp() <= start_s.min() < start_s.max() < spend.end.timestamp()
    backfill_fingerprints(workspace, ledger)
    assert read_tables(workspace) == after


def test_ledger_of_newer_format_is_rejected_and_unchanged(workspace):
    with closing(sqlite3.connect(workspace.ledger_file, autocommit=True)) as connection:
        connection.execute("UPDATE identity SET format_version = 99")
    before = read_tables(workspace)
    with pytest.raises(FormatVersionError):
        Ledger(workspace)
    assert read_tables(workspace) == before
