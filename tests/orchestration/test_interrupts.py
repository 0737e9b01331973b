"""A signal prevents the spend, even if the exception that its handler raises is discarded."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dagster as dg
import pytest

from ghostfleet.constants import RELEASE_JOB
from ghostfleet.definitions import build_definitions
from ghostfleet_resources.interrupts import latch_interrupts, raise_if_interrupted
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.storage.artifact_store import ArtifactStore
from tests.factories.workspaces import invoke_cli


def send_discarded_signal(signal_number):
    """Discard the handler's exception, as Python does in a finalizer or a C callback."""
    with suppress(KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
        signal.raise_signal(signal_number)


def is_interrupted():
    try:
        raise_if_interrupted()
    except KeyboardInterrupt:
        return True
    return False


@pytest.fixture
def handled_signals():
    """Give SIGINT and SIGUSR1 a handler that raises, even if pytest runs in the background."""
    previous_handlers = {
        signal_number: signal.signal(signal_number, signal.default_int_handler)
        for signal_number in (signal.SIGINT, signal.SIGUSR1)
    }
    yield
    for signal_number, handler in previous_handlers.items():
        signal.signal(signal_number, handler)


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM])
def interrupted_workspace(matched_workspace_copy, monkeypatch, request):
    """A workspace whose next step loses a signal when it first reads an upstream artifact."""
    get_current, pending_signals = ArtifactStore.get_current, [request.param]

    def get_current_after_signal(store):
        if pending_signals:
            send_discarded_signal(pending_signals.pop())
        return get_current(store)

    monkeypatch.setattr(ArtifactStore, get_current.__name__, get_current_after_signal)
    return matched_workspace_copy


def test_run_command_spends_nothing_when_a_signal_was_discarded(interrupted_workspace):
    assert invoke_cli("run", interrupted_workspace.root, "--only", "route_prior").exit_code == 130
    assert Ledger(interrupted_workspace).list_spends() == []


def test_job_launched_by_dagster_spends_nothing_when_a_signal_was_discarded(interrupted_workspace):
    job = build_definitions(interrupted_workspace).resolve_job_def(RELEASE_JOB)
    selection = [dg.AssetKey("route_prior")]
    assert not job.execute_in_process(asset_selection=selection, raise_on_error=False).success
    assert Ledger(interrupted_workspace).list_spends() == []


def test_latch_stays_set_until_the_outermost_context_exits(handled_signals):
    with latch_interrupts():
        assert not is_interrupted()
        with latch_interrupts():
            send_discarded_signal(signal.SIGINT)
        assert [is_interrupted(), is_interrupted()] == [True, True]
    assert not is_interrupted()
    with latch_interrupts():
        assert not is_interrupted()


def test_latch_ignores_other_signals(handled_signals):
    with latch_interrupts():
        send_discarded_signal(signal.SIGUSR1)
        assert not is_interrupted()


def test_latch_is_unset_when_entered_outside_the_main_thread():
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(latch_interrupts()(is_interrupted)).result() is False
