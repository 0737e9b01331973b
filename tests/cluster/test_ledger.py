"""The ledger in Postgres, and its migration to and from SQLite."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sql
from filelock import FileLock

from ghostfleet import api
from ghostfleet.instance import open_instance
from ghostfleet_assets.privacy.version_1_spends import backfill_fingerprints
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.ledger import migration, schema
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.postgres import ClusterNamespace
from ghostfleet_resources.ledger.verdict_log import VerdictLog
from ghostfleet_resources.workspace import Workspace
from tests.factories.spends import MECHANISMS, make_spend
from tests.factories.trained_workspace import open_trained_workspace
from tests.factories.workspaces import change_settings, copy_workspace, invoke_cli


def move_ledger(workspace, *, enabled):
    change_settings(workspace, cluster={"enabled": enabled})
    result = invoke_cli("move-ledger", workspace.root)
    assert result.exit_code == 0, result.output


def join_cluster(servers, workspace):
    """Move an unspent workspace's ledger to Postgres, as its first run or worker would."""
    migration.require_cluster_namespace(servers.enable_cluster(workspace))
    return workspace


def reserve_spend(workspace):
    Ledger(workspace).reserve_spend(reserved_spend := make_spend(), approve=lambda _: None)
    workspace.route_prior.directory.mkdir(parents=True, exist_ok=True)  # Evidence of the spend.
    return reserved_spend


def test_reserve_admits_one_spend_when_called_concurrently(servers, empty_workspace):
    def approve_first_spend(spends):
        time.sleep(0.2)  # Without the ledger's lock, every thread would see no spend.
        if len(spends) > 1:
            raise RefusedError("The budget allows one spend.")

    def try_reserve(_):
        with suppress(RefusedError):
            Ledger(empty_workspace).reserve_spend(make_spend(), approve=approve_first_spend)

    join_cluster(servers, empty_workspace)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(try_reserve, range(4)))
    assert len(Ledger(empty_workspace).list_spends()) == 1
    assert not empty_workspace.ledger_file.exists()


def test_reserve_steps_grants_each_step_once_when_called_concurrently(servers, empty_workspace):
    reserved_spend, ledger = (
        reserve_spend(join_cluster(servers, empty_workspace)),
        Ledger(empty_workspace),
    )
    with ThreadPoolExecutor(8) as pool:
        blocks = list(pool.map(lambda _: ledger.reserve_steps(reserved_spend, 4), range(20)))
    assert sorted(step for block in blocks for step in block) == list(range(MECHANISMS.steps))


def test_ledger_moves_automatically_and_keeps_split_key_when_nothing_is_spent(
    servers, empty_workspace
):
    key = Ledger(empty_workspace).split_key
    with open_instance(servers.enable_cluster(empty_workspace)):
        assert Ledger(empty_workspace).split_key == key
    assert ClusterNamespace.from_workspace(empty_workspace)


def test_move_ledger_is_required_after_a_spend_and_preserves_all_rows(
    servers, published_workspace_copy
):
    workspace, (release,) = published_workspace_copy, api.releases(published_workspace_copy.root)
    expected_rows = LedgerSnapshot.from_workspace(workspace).digests
    servers.enable_cluster(workspace)
    for command in ("run", "budget", "prune"):
        result = invoke_cli(command, workspace.root)
        assert (result.exit_code, "move-ledger" in result.stderr) == (2, True)

    move_ledger(workspace, enabled=True)
    assert not workspace.ledger_file.exists()
    assert LedgerSnapshot.from_workspace(workspace).digests == expected_rows
    assert api.budget(workspace.root).max_epsilon > 0.9
    assert invoke_cli("prune", workspace.root, "--yes").exit_code == 0
    for reason in ("first", "second"):
        assert invoke_cli("withdraw", workspace.root, release, "--reason", reason).exit_code == 0
    log = VerdictLog(Ledger(workspace))
    log.append(log.read_history().records[-1])
    audit, postgres_rows = (
        api.audit(workspace.root),
        LedgerSnapshot.from_workspace(workspace).digests,
    )
    assert (audit.passed, audit.withdrawal.reason) == (True, "first")
    assert len(postgres_rows) == len(expected_rows) + 2

    change_settings(workspace, cluster={"enabled": False})
    assert "move-ledger" in invoke_cli("run", workspace.root).stderr
    move_ledger(workspace, enabled=False)
    assert LedgerSnapshot.from_workspace(workspace).digests == postgres_rows
    assert workspace.ledger_file.stat().st_mode & 0o777 == 0o600
    assert api.audit(workspace.root).passed


def test_version_1_ledger_is_upgraded_in_postgres_and_keeps_its_rows(servers, version_1_directory):
    workspace = open_trained_workspace(version_1_directory)
    split_key = Ledger(workspace).split_key
    expected_rows = LedgerSnapshot.from_workspace(workspace).digests
    move_ledger(servers.enable_cluster(workspace), enabled=True)
    # Version 2 only adds these tables, so dropping them gives the database that 0.1.0 wrote.
    with Ledger(workspace).engine.begin() as connection:
        for name in ("charged_rides", "spend_overlaps", "exclusions", "map_updates"):
            schema.metadata.tables[name].drop(connection)
        connection.execute(schema.identity.update().values(format_version=1))

    ledger = Ledger(workspace)
    assert ledger.split_key == split_key
    assert LedgerSnapshot.from_workspace(workspace).digests == expected_rows
    backfill_fingerprints(workspace, ledger)
    assert list(ledger.list_charged_partitions()) == [spend.id for spend in ledger.list_spends()]
    assert api.audit(workspace.root).passed


def test_move_ledger_closes_the_source_ledger(servers, empty_workspace):
    reserve_spend(empty_workspace)
    sqlite_ledger = Ledger(empty_workspace)
    move_ledger(servers.enable_cluster(empty_workspace), enabled=True)
    with pytest.raises((InputError, sql.exc.OperationalError)):
        sqlite_ledger.reserve_spend(make_spend(1), approve=lambda _: None)
    assert not empty_workspace.ledger_file.exists()
    postgres_ledger = Ledger(empty_workspace)
    move_ledger(empty_workspace, enabled=False)
    with pytest.raises(InputError):
        postgres_ledger.reserve_spend(make_spend(1), approve=lambda _: None)


@pytest.mark.parametrize("enabled", [True, False], ids=["in", "out"])
@pytest.mark.parametrize(
    "interrupted_call", ["_copy_tables", migration.fsync_directory.__name__, "unlink"]
)
def test_move_ledger_can_be_repeated_when_interrupted(
    servers, empty_workspace, monkeypatch, enabled, interrupted_call
):
    move_ledger(servers.enable_cluster(empty_workspace), enabled=not enabled)
    reserved_spend = reserve_spend(empty_workspace)
    expected_rows = LedgerSnapshot.from_workspace(empty_workspace).digests
    change_settings(empty_workspace, cluster={"enabled": enabled})
    unlink = type(empty_workspace.root).unlink

    def raise_interrupt(path=None, *_, **options):
        if interrupted_call == "unlink" and path not in (
            empty_workspace.ledger_file,
            empty_workspace.cluster_file,
        ):
            return unlink(path, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(
            type(empty_workspace.root) if interrupted_call == "unlink" else migration,
            interrupted_call,
            raise_interrupt,
        )
        assert invoke_cli("move-ledger", empty_workspace.root).exit_code == 130
    move_ledger(empty_workspace, enabled=enabled)
    assert (
        Ledger(empty_workspace).list_spends(),
        LedgerSnapshot.from_workspace(empty_workspace).digests,
    ) == (
        [reserved_spend],
        expected_rows,
    )
    assert (empty_workspace.cluster_file.exists(), empty_workspace.ledger_file.exists()) == (
        enabled,
        not enabled,
    )


def test_move_ledger_fails_when_a_run_holds_the_workspace(servers, empty_workspace):
    reserve_spend(empty_workspace)
    with FileLock(empty_workspace.dagster_home / "workspace.lock"):
        result = invoke_cli("move-ledger", servers.enable_cluster(empty_workspace).root)
    assert result.exit_code == 2
    assert not empty_workspace.cluster_file.exists()


def test_workspaces_are_isolated_when_they_share_a_database(servers, empty_workspace, tmp_path):
    other = join_cluster(servers, copy_workspace(empty_workspace, tmp_path / "other"))
    reserve_spend(join_cluster(servers, empty_workspace))
    assert Ledger(other).list_spends() == []
    assert Ledger(other).split_key != Ledger(empty_workspace).split_key
    with open_instance(empty_workspace) as instance, open_instance(other) as other_instance:
        instance.add_dynamic_partitions("days", ["first"])
        assert other_instance.get_dynamic_partitions("days") == []


def test_move_ledger_rejects_copied_workspace_and_accepts_renamed_one(
    servers, empty_workspace, tmp_path
):
    reserved_spend = reserve_spend(join_cluster(servers, empty_workspace))
    copy = copy_workspace(empty_workspace, tmp_path / "copy")
    with pytest.raises(InputError, match=re.escape(str(empty_workspace.root))):
        Ledger(copy)
    result = invoke_cli("move-ledger", copy.root)
    assert (result.exit_code, str(empty_workspace.root) in result.stderr) == (2, True)
    moved = Workspace(empty_workspace.root.rename(tmp_path / "moved"))
    move_ledger(moved, enabled=True)
    assert Ledger(moved).list_spends() == [reserved_spend]


@pytest.mark.parametrize("loss", ["cluster.json", "schema", "rows", "database"])
def test_ledger_is_not_recreated_when_lost(servers, empty_workspace, loss):
    reserve_spend(join_cluster(servers, empty_workspace))
    with Ledger(empty_workspace).engine.begin() as connection:
        if loss == "schema":
            connection.execute(
                sql.schema.DropSchema(
                    ClusterNamespace.from_workspace(empty_workspace).ledger_schema, cascade=True
                )
            )
        elif loss == "rows":
            connection.exec_driver_sql("TRUNCATE identity, spends")
        elif loss == "database":
            other_url = (
                empty_workspace.load_settings().cluster.database.removesuffix("postgres")
                + "template1"
            )
            change_settings(empty_workspace, cluster={"database": other_url})
        else:
            empty_workspace.cluster_file.unlink()
    result = invoke_cli("move-ledger", empty_workspace.root)
    assert (result.exit_code, "restore" in result.stderr.lower()) == (2, True)
    with pytest.raises(InputError):
        Ledger(empty_workspace)
