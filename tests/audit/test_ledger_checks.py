"""The audit's checks of the ledger: its hashed values, and its vetoes and exclusions."""

import shutil
from datetime import UTC, datetime

import pytest

from ghostfleet import api
from ghostfleet_resources.errors import FormatVersionError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import ChargedPartition, Exclusion, MapUpdate
from ghostfleet_resources.ledger.verdict_log import MEMBERSHIP_VETO, VerdictLog
from tests.audit.helpers import (
    corrupt_file,
    execute_ledger_sql,
    flip_bit,
    format_findings,
    list_failed_topics,
    list_findings,
)
from tests.factories.verdicts import log_veto
from tests.factories.workspaces import run_pipeline


def publish_new_candidate(workspace):
    for asset in ("release_candidate", "validation_report", "jitter_report", "published_release"):
        run_pipeline(workspace, only=asset)


def exclude_spend(workspace, spend_id):
    exclusion = Exclusion(spend=spend_id, time=datetime.now(UTC), reason="misread")
    Ledger(workspace).add_exclusion(exclusion)


def assert_changed_values_are_named(workspace, table, key_columns, column, name_template):
    query = f'SELECT rowid, CAST("{column}" AS BLOB), {key_columns} FROM {table}'
    update = f'UPDATE {table} SET "{column}" = ? WHERE rowid = ?'
    rows = execute_ledger_sql(workspace, query)
    assert rows
    for row_id, value, *key in rows:
        execute_ledger_sql(workspace, update, flip_bit(value), row_id)
        (failure,) = list_findings(workspace, "failed")
        assert failure.message.endswith(f" {name_template.format(*key)}.")
        execute_ledger_sql(workspace, update, value, row_id)
    assert list_failed_topics(workspace) == []


@pytest.mark.parametrize(
    ("table", "key_columns", "column", "name_template"),
    [
        ("spends", "id", "terms", "terms of spend {}"),
        ("spends", "id", "noisy_counts", "noisy counts of spend {}"),
        ("charged_rides", "spend, day", "fingerprints", "fingerprints of spend {} on day {}"),
        ("charged_rides", "spend, day", "partition", "partition of spend {} on day {}"),
        ("verdicts", "number", "entry", "verdict {}"),
        ("identity", "format_version", "split_key", "vehicle split key"),
    ],
)
def test_audit_names_ledger_value_with_a_changed_byte(
    workspace, table, key_columns, column, name_template
):
    assert_changed_values_are_named(workspace, table, key_columns, column, name_template)


def test_audit_names_changed_exclusion_and_map_update(workspace):
    exclude_spend(workspace, "unused-spend")
    network_id = workspace.road_network.get_current().id
    map_update = MapUpdate(time=datetime.now(UTC), road_network=network_id, spend_count=0)
    Ledger(workspace).add_map_update(map_update)
    publish_new_candidate(workspace)
    assert list_findings(workspace, "note") == []
    assert_changed_values_are_named(workspace, "exclusions", "number", "entry", "exclusion {}")
    assert_changed_values_are_named(workspace, "map_updates", "number", "entry", "map update {}")


def test_audit_names_reset_steps_and_deleted_spend(workspace):
    first, second = Ledger(workspace).list_spends()
    execute_ledger_sql(workspace, "UPDATE spends SET steps_used = 0 WHERE id = ?", first.id)
    execute_ledger_sql(workspace, "DELETE FROM spends WHERE id = ?", second.id)
    failures = format_findings(workspace, "failed")
    assert f"steps of spend {first.id}" in failures
    assert f"terms of spend {second.id}" in failures


def test_audit_passes_when_fingerprints_are_added_later(workspace):
    ledger = Ledger(workspace)
    ledger.add_charged_partitions(
        ledger.list_spends()[0], [ChargedPartition(0, "day.npz", b"rides")]
    )
    assert list_failed_topics(workspace) == []


def test_audit_fails_and_creates_no_ledger_when_ledger_is_corrupt_or_missing(workspace):
    with corrupt_file(workspace.ledger_file, relative_offset=0):
        assert list_failed_topics(workspace) == ["ledger"]
    workspace.ledger_file.unlink()
    (failure,) = list_findings(workspace, "failed")
    assert str(workspace.ledger_file) in failure.message
    assert not workspace.ledger_file.exists()


def test_audit_rejects_ledger_of_newer_format(workspace):
    execute_ledger_sql(workspace, "UPDATE identity SET format_version = 99")
    with pytest.raises(FormatVersionError):
        api.audit(workspace.root)


def test_audit_notes_later_exclusion_only_for_releases_with_that_spend(workspace):
    first_release, second_release = api.releases(workspace.root)
    spend_id = Ledger(workspace).list_spends()[-1].id
    exclude_spend(workspace, spend_id)
    assert list_findings(workspace, "note", first_release.name) == []
    (note,) = list_findings(workspace, "note", second_release.name)
    assert note.topic == "exclusions"
    assert spend_id in note.message
    assert list_failed_topics(workspace) == []


def test_audit_notes_later_retirement(workspace):
    log_veto(workspace)
    notes = format_findings(workspace, "note")
    assert workspace.checkpoint.get_current().id in notes
    assert "ghostfleet withdraw" in notes
    assert list_failed_topics(workspace) == []


def test_audit_shows_later_veto_when_models_were_deleted(workspace):
    log_veto(workspace)
    entry = VerdictLog(Ledger(workspace)).read_history().records[-1]
    shutil.rmtree(workspace.models)
    assert MEMBERSHIP_VETO in entry.refused
    assert entry in api.audit(workspace.root).verdicts
    assert entry.checkpoint.id in format_findings(workspace, "note")
