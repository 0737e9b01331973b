"""Starts and kills the workers of a test workspace, and queries its event log."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import dagster as dg

from ghostfleet_resources.workspace import Workspace
from tests.cluster.servers import start_worker
from tests.factories.workspaces import wait_until

QUEUES_BY_WORKER_KIND = {"both": ("cpu", "gpu"), "cpu": ("cpu",)}


@dataclass
class Cluster:
    workspace: Workspace
    instance: dg.DagsterInstance
    exit_stack: ExitStack
    workers: dict = field(default_factory=dict)
    """The running workers, by kind."""
    log_files: list = field(default_factory=list)
    """The logs of all workers that were ever started."""

    def set_workers(self, *kinds):
        """Start and kill workers so that exactly `kinds` are running."""
        for kind in set(self.workers) - set(kinds):
            self.kill_worker(kind)
        for kind in set(kinds) - set(self.workers):
            log_file = self.workspace.root.parent / f"worker_{len(self.log_files)}.log"
            self.log_files.append(log_file)
            worker = start_worker(self.workspace, log_file, *QUEUES_BY_WORKER_KIND[kind])
            self.workers[kind] = self.exit_stack.enter_context(worker)
        for worker in self.workers.values():
            worker.wait_until_ready()

    def keep_one_worker(self):
        """Return its kind. A running worker is preferred, because one takes seconds to start."""
        kind = min(self.workers, default="both")
        self.set_workers(kind)
        return kind

    def kill_worker(self, kind):
        process = self.workers.pop(kind).process
        process.kill()
        process.wait()

    def read_worker_output(self):
        return "".join(log_file.read_text() for log_file in self.log_files)

    def get_last_run(self):
        return self.instance.get_runs(limit=1)[0]

    def list_entries(self, event_type=None, run_id=None):
        return self.instance.all_logs(run_id or self.get_last_run().run_id, of_type=event_type)

    def list_started_steps(self, run_id=None):
        entries = self.list_entries(dg.DagsterEventType.STEP_START, run_id)
        return [entry.step_key for entry in entries]

    def list_attempts(self, step_key):
        """Return the worker kind of each attempt in the last run, or None if it was killed."""
        kinds = {worker.name: kind for kind, worker in self.workers.items()}
        entries = self.list_entries(dg.DagsterEventType.ENGINE_EVENT)
        return [
            kinds.get(worker_name.value)
            for entry in entries
            if entry.step_key == step_key
            and (worker_name := entry.dagster_event.engine_event_data.metadata.get("Celery worker"))
        ]

    def wait_for_step(self, step_key, previous_run_id, attempt_count=1):
        """Wait until a newer run than `previous_run_id` has started the step that many times."""
        wait_until(
            lambda: (
                self.get_last_run().run_id != previous_run_id
                and self.list_started_steps().count(step_key) >= attempt_count
            )
        )
