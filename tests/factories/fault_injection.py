"""Pipeline runs in subprocesses, with kills and full disks injected at chosen points."""

import multiprocessing
import os
import resource
import signal
import sys
from functools import wraps

import pytest

from ghostfleet import api
from ghostfleet_assets.diffusion.training.private import PrivateTrainer
from ghostfleet_assets.privacy import counts
from ghostfleet_resources.errors import GhostfleetError
from ghostfleet_resources.storage import atomic

_TIMEOUT_S = 150
_STEP_LOG_FILE = "executed-steps.txt"

# The fork server has imported the libraries, so that each subprocess starts quickly.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "ghostfleet_assets.gates.report_writing", "torch._dynamo"]
)


def start_run(workspace, *faults, **options):
    """Start `api.run`. Each fault is a tuple of a function of this module and its arguments."""
    process = _CONTEXT.Process(target=_run_with_faults, args=(workspace.root, faults, options))
    process.start()
    return process


def wait_for_exit(process):
    """Return the process's exit status. It is killed after a timeout."""
    process.join(_TIMEOUT_S)
    process.kill()
    return process.exitcode


def list_executed_steps(workspace):
    """List the DP-SGD step indices that all subprocesses executed, in order."""
    return [int(line) for line in (workspace.root / _STEP_LOG_FILE).read_text().split()]


def kill_before_rename(directory):
    """Kill the run when a staging directory is complete, before it appears in `directory`."""
    _add_hook(
        atomic, atomic._fsync_file, lambda file: file.parent.parent == directory and _kill_self()
    )


def kill_before_noise():
    """Kill the run before it draws the first histogram's noise."""
    _add_hook(counts, counts.add_discrete_gaussian, lambda *_: _kill_self())


def kill_before_step(step_index):
    """Kill the run before a DP-SGD step."""
    _add_hook(
        PrivateTrainer, PrivateTrainer.step, lambda _, index: index == step_index and _kill_self()
    )


def simulate_disk_full(directory):
    """Stop all files from growing, the ledger's too, once anything is staged in `directory`."""

    def limit_file_size(path):
        if path.parent == directory:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    _add_hook(atomic, atomic._make_temp_path, limit_file_size)


def _run_with_faults(root, faults, options):
    def log_step(_, step_index):
        with (root / _STEP_LOG_FILE).open("a") as file:
            print(step_index, file=file)

    _add_hook(PrivateTrainer, PrivateTrainer.step, log_step)
    for inject_fault, *arguments in faults:
        inject_fault(*arguments)
    try:
        api.run(root, quiet=True, **options)
    except GhostfleetError as error:
        sys.exit(error.exit_status)


def _add_hook(owner, function, hook):
    """Call `hook` before `function`, an attribute of `owner`, with the same arguments."""

    @wraps(function)
    def call_with_hook(*arguments):
        hook(*arguments)
        return function(*arguments)

    pytest.MonkeyPatch().setattr(owner, function.__name__, call_with_hook)


def _kill_self():
    os.kill(os.getpid(), signal.SIGKILL)
