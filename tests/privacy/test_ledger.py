"""The ledger's transactions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ghostfleet_assets.privacy.accounting import require_within_cap
from ghostfleet_assets.privacy.sgd import STEPS_PER_BLOCK, iter_reserved_steps
from ghostfleet_resources.errors import BudgetExceededError, LedgerError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import ChargedPartition
from ghostfleet_resources.settings.generator import PrivacySettings
from ghostfleet_resources.workspace import Workspace
from tests.factories.spends import MECHANISMS, make_spend

PARTITION = ChargedPartition(20_000, "2024-10-04.npz", b"fingerprints")


def reserve_within_cap(ledger, new_spend, partitions=()):
    ledger.reserve_spend(
        new_spend, partitions, approve=lambda spends: require_within_cap(spends, PrivacySettings())
    )
    return new_spend


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def ledger(workspace):
    return Ledger(workspace)


def test_reserve_records_nothing_when_cap_is_exceeded(workspace, ledger):
    first = reserve_within_cap(ledger, make_spend(0, day_count=3))
    with pytest.raises(BudgetExceededError, match=r"privacy\.lifetime_epsilon"):
        reserve_within_cap(ledger, make_spend(2), [PARTITION])
    assert Ledger(workspace).list_spends() == [first]
    assert Ledger(workspace).list_charged_partitions() == {}


def test_reserve_stores_spend_with_its_fingerprints(workspace, ledger):
    reserved = reserve_within_cap(ledger, make_spend(format_version=2), [PARTITION])
    reopened = Ledger(workspace)
    assert reopened.list_spends() == [reserved]
    assert reopened.list_charged_partitions() == {reserved.id: {20_000: PARTITION.partition}}
    assert reopened.get_fingerprints(reserved.id, 20_000) == PARTITION.fingerprints


def test_reserve_records_nothing_when_writing_fingerprints_fails(ledger):
    def iter_partitions():
        yield PARTITION
        raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        reserve_within_cap(ledger, make_spend(format_version=2), iter_partitions())
    assert (ledger.list_spends(), ledger.list_charged_partitions()) == ([], {})


def test_reserve_admits_one_of_several_concurrent_spends_on_a_day(workspace):
    def try_to_reserve(_):
        with suppress(BudgetExceededError):
            reserve_within_cap(Ledger(workspace), make_spend(0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(try_to_reserve, range(4)))
    assert len(Ledger(workspace).list_spends()) == 1


def test_add_charged_partitions_keeps_first_fingerprints_and_overlaps(ledger):
    earlier, reserved = (reserve_within_cap(ledger, make_spend(day)) for day in (5, 0))
    ledger.add_charged_partitions(reserved, [PARTITION], [earlier.id])
    ledger.add_charged_partitions(reserved, [PARTITION._replace(fingerprints=b"later")])
    assert ledger.get_fingerprints(reserved.id, PARTITION.day) == PARTITION.fingerprints
    overlaps = {stored.id: stored.overlaps for stored in ledger.list_spends()}
    assert overlaps == {earlier.id: (), reserved.id: (earlier.id,)}


def test_store_noisy_counts_keeps_first_draw(ledger):
    reserved = reserve_within_cap(ledger, make_spend())
    ledger.store_noisy_counts(reserved, b"first")
    ledger.store_noisy_counts(reserved, b"second")
    assert ledger.get_noisy_counts(reserved) == b"first"


def test_reserved_steps_are_forfeited_when_block_is_interrupted(ledger):
    reserved = reserve_within_cap(ledger, make_spend())
    assert next(iter_reserved_steps(ledger, reserved)) == 0
    assert list(iter_reserved_steps(ledger, reserved)) == list(
        range(STEPS_PER_BLOCK, MECHANISMS.steps)
    )
    assert list(iter_reserved_steps(ledger, reserved)) == []


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 99])
def test_ledger_is_not_recreated_when_models_exist(workspace, content):
    (workspace.route_prior.directory / "stored-prior").mkdir(parents=True)
    if content is not None:
        workspace.ledger_file.write_bytes(content)
    with pytest.raises(LedgerError, match=r"ledger\.sqlite"):
        Ledger(workspace)
