"""Real runs on Redis, Postgres and two workers.

The tests share one workspace that has published once. Each starts the workers that it needs, and
its settings and shards are reset afterwards.
"""

import base64
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import dagster as dg
import numpy as np
import pytest

from ghostfleet import api
from ghostfleet.instance import open_instance
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_assets.sampling.shards import SampleShards
from ghostfleet_resources.errors import ClusterError, StepError
from ghostfleet_resources.ledger.ledger import Ledger
from tests.cluster.harness import Cluster
from tests.factories.workspaces import (
    change_settings,
    copy_workspace,
    invoke_cli,
    run_pipeline,
    start_cli_process,
    wait_until,
)

pytest.importorskip("dagster_celery", reason="needs the cluster extra")

from kombu.transport.redis import Channel

from ghostfleet.cluster import supervisor
from ghostfleet.cluster.broker import Broker
from ghostfleet.cluster.tasks import StepTask

EXPORT_ASSETS = ("release_candidate", "jitter_report", "published_release")
TERMINATE_STEP_SESSIONS_SQL = """
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ShareLock'
"""
FIRST_SHARD = "synthetic_sample_in_shards.shard[1_of_2]"
SECOND_SHARD = "synthetic_sample_in_shards.shard[2_of_2]"
LONG_SAMPLE_TRIPS = 1_000_000
"""Enough that a shard is still running when a test interrupts it."""


@dataclass
class FirstRun:
    id: str
    output: str
    messages: list
    tasks: list


def parse_task(queue, message):
    _, arguments, _ = json.loads(base64.b64decode(message["body"]))
    return StepTask.from_message(message["headers"]["id"], queue, arguments)


@contextmanager
def intercept_messages(deliver):
    """Replace each write to a Redis queue by `deliver(push, queue, message)`."""
    push_message = Channel._put

    def intercept_message(channel, queue, message, **_):
        deliver(lambda *arguments: push_message(channel, *arguments), queue, message)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Channel, "_put", intercept_message)
        yield


@pytest.fixture(scope="module")
def cluster(servers, matched_workspace, tmp_path_factory):
    workspace = copy_workspace(matched_workspace, tmp_path_factory.mktemp("cluster") / "fleet")
    shutil.rmtree(workspace.matched_trips.directory)
    servers.enable_cluster(workspace, shards=2)
    with (
        pytest.MonkeyPatch.context() as patch,
        open_instance(workspace) as instance,
        ExitStack() as exit_stack,
    ):
        patch.setattr("dagster_celery.core_execution_loop.TICK_SECONDS", 0.2)
        yield Cluster(workspace, instance, exit_stack)


@pytest.fixture(scope="module")
def first_run(cluster):
    """A complete run, in which every message is delivered twice."""
    cluster.set_workers("both", "cpu")
    messages, tasks = [], {}

    def deliver_twice(push, queue, message):
        task = parse_task(queue, message)
        messages.append(message)
        tasks[task.id] = task
        push(queue, message)
        if task.step_key == "checkpoint":  # Only one worker serves gpu; send it to the other too.
            wait_until(lambda: "checkpoint" in cluster.list_started_steps())
            push("cpu", message)
        push(queue, message)

    with intercept_messages(deliver_twice):
        result = invoke_cli("run", cluster.workspace.root)
    assert result.exit_code == 0, result.output + cluster.read_worker_output()
    return FirstRun(cluster.get_last_run().run_id, result.output, messages, list(tasks.values()))


@pytest.fixture
def workspace(cluster, first_run):
    workspace = cluster.workspace
    original_settings = workspace.settings_file.read_bytes()
    yield workspace
    workspace.settings_file.write_bytes(original_settings)
    SampleShards.from_workspace(workspace, workspace.load_settings()).delete_all()


def select_assets(monkeypatch, *asset_names):
    """Make a selection that the command line cannot, to omit steps that other tests cover."""
    asset_keys = list(map(dg.AssetKey, asset_names))
    monkeypatch.setattr("ghostfleet.pipeline.runs._select_assets", lambda *_: asset_keys)


def load_complete_sample(workspace, run_id):
    """Load a run's sample, and assert that no shard is missing, repeated or has another's seed."""
    (artifact,) = (item for item in workspace.synthetic_sample if item.record.run_id == run_id)
    sample = RoutedTrips.load(artifact)
    assert len(sample) == workspace.load_settings().release.trips
    position_sums = np.add.reduceat(sample.along_m.astype(float), sample.trips.offsets[:-1])
    assert len(np.unique(position_sums)) > 0.99 * len(sample)
    assert not SampleShards.from_workspace(workspace, workspace.load_settings()).directory.exists()
    return sample


def test_run_publishes_and_reports_as_on_one_machine(workspace, first_run):
    assert str(api.releases(workspace.root)[0]) in first_run.output
    assert "matched_trips" in first_run.output
    assert first_run.output.count("membership_veto") == 1
    assert api.audit(workspace.root).passed
    assert not workspace.ledger_file.exists()
    load_complete_sample(workspace, first_run.id)


def test_run_shards_matching_and_sampling(cluster, first_run):
    step_keys = cluster.list_started_steps(first_run.id)
    for asset in ("matched_trips", "synthetic_sample"):
        assert sum(key.startswith(f"{asset}_in_shards.shard[") for key in step_keys) == 2


def test_run_sends_prior_and_training_to_gpu_queue(first_run):
    gpu_steps = [task.step_key for task in first_run.tasks if task.queue == "gpu"]
    assert gpu_steps == ["route_prior", "checkpoint"]


def test_sharded_matching_equals_local_matching(workspace, matched_workspace, cluster, first_run):
    sharded, local = (
        workspace.matched_trips.get_current(),
        matched_workspace.matched_trips.get_current(),
    )
    assert sharded.record.run_id == first_run.id
    assert [file.read_bytes() for file in sharded.partition_files] == [
        file.read_bytes() for file in local.partition_files
    ]
    assert sharded.record.parts == local.record.parts
    assert sharded.record.details == local.record.details
    step_starts = cluster.list_entries(dg.DagsterEventType.STEP_START, first_run.id)
    asset_step = next(entry for entry in step_starts if entry.step_key.endswith(".matched_trips"))
    assert all(file.stat().st_mtime < asset_step.timestamp for file in sharded.partition_files)


def test_run_spends_once_when_tasks_are_delivered_twice(workspace, cluster, first_run):
    expected_steps = sorted(task.step_key for task in first_run.tasks)
    assert sorted(cluster.list_started_steps(first_run.id)) == expected_steps
    assert f"checkpoint of run {first_run.id}: dropped" in cluster.read_worker_output()
    ledger = Ledger(workspace)
    (spend,) = ledger.list_spends()
    assert ledger.get_used_step_count(spend) == spend.mechanisms.steps
    assert len(list(workspace.route_prior)) == len(list(workspace.checkpoint)) == 1
    assert not workspace.training.exists()


def test_worker_drops_task_when_its_run_has_ended(workspace, cluster, first_run):
    def count_dropped_tasks():
        return cluster.read_worker_output().count(f"{first_run.id}: dropped")

    def read_state():
        return len(cluster.list_entries(run_id=first_run.id)), LedgerSnapshot.from_workspace(
            workspace
        ).digests

    cluster.keep_one_worker()
    # New ids have no stored result, so only the end of the run can stop these tasks.
    late_tasks = [
        StepTask(f"late-{task.id}", "cpu", task.run_id, task.step_key, task.arguments)
        for task in first_run.tasks
        if task.step_key in ("route_prior", "checkpoint")
    ]
    expected_count, expected_state = count_dropped_tasks() + len(late_tasks), read_state()
    for task in late_tasks:
        Broker(workspace).send_task(task)
    wait_until(lambda: count_dropped_tasks() >= expected_count)
    assert read_state() == expected_state


def test_run_neither_stores_nor_prints_passwords(servers, workspace, cluster, first_run):
    instance = cluster.instance
    runs = instance.get_runs()
    entries = [entry for stored_run in runs for entry in instance.all_logs(stored_run.run_id)]
    snapshot = instance.get_job_snapshot(runs[0].job_snapshot_id)
    history = dg.serialize_value([*runs, *entries, snapshot, instance.get_ref()])
    audit = api.audit(workspace.root).model_dump_json()
    assert servers.secret not in first_run.output + cluster.read_worker_output() + history + audit
    files = [file for file in workspace.root.rglob("*") if file.is_file()]
    assert not [file for file in files if servers.secret.encode() in file.read_bytes()]


def test_redis_carries_json_without_passwords_or_results(servers, first_run):
    from redis import Redis

    assert {message["content-type"] for message in first_run.messages} == {"application/json"}
    decoded_bodies = [task.arguments for task in first_run.tasks]
    assert servers.secret not in json.dumps([first_run.messages, decoded_bodies])
    with Redis("127.0.0.1", servers.redis_port, password=servers.password) as redis:
        assert not redis.keys("*task-meta*")


def test_worker_runs_its_own_code_and_keeps_events_out_of_its_log(workspace, cluster):
    def replace_code_pointers(push, queue, message):
        body = base64.b64decode(message["body"])
        for module in (b'"ghostfleet.cluster.job"', b'"ghostfleet.instance"'):
            assert module in body
            body = body.replace(module, b'"missing_module"')
        push(queue, {**message, "body": base64.b64encode(body).decode()})

    cluster.keep_one_worker()
    with intercept_messages(replace_code_pointers):
        assert "road_network" in run_pipeline(workspace, only="road_network").assets
    assert "STEP_START" not in cluster.read_worker_output()


def test_worker_executes_run_launched_from_definitions(workspace, cluster, monkeypatch):
    """The UI launches Dagster's implicit asset job, with the default console logger."""
    cluster.keep_one_worker()
    monkeypatch.setenv("GHOSTFLEET_WORKSPACE", str(workspace.root))
    monkeypatch.setenv("DAGSTER_HOME", str(workspace.dagster_home))
    arguments = ["asset", "materialize", "-m", "ghostfleet.definitions", "--select", "road_network"]
    command = [sys.executable, "-m", "dagster", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert cluster.list_started_steps() == ["road_network"]
    assert "STEP_START" not in cluster.read_worker_output()


def test_doctor_counts_workers_by_queue(workspace, cluster):
    cluster.set_workers("both", "cpu")
    result = invoke_cli("doctor", workspace.root)
    assert result.exit_code == 0, result.output
    assert "2 on cpu and 1 on gpu" in result.output


def test_run_if_new_stops_after_prior_when_nothing_is_new(workspace, cluster, monkeypatch):
    cluster.set_workers("both", *cluster.workers)
    select_assets(monkeypatch, "route_prior", "checkpoint", "synthetic_sample", *EXPORT_ASSETS)
    expected_releases = api.releases(workspace.root)
    assert run_pipeline(workspace, if_new=True).skipped
    assert cluster.list_started_steps() == ["route_prior"]
    assert api.releases(workspace.root) == expected_releases


def test_run_does_not_publish_when_gate_fails(workspace, cluster, monkeypatch):
    cluster.keep_one_worker()
    select_assets(monkeypatch, "synthetic_sample", *EXPORT_ASSETS)
    expected_releases = api.releases(workspace.root)
    # The jitter tests fail only if the override reaches the worker that samples.
    result = invoke_cli("run", workspace.root, "--set", "release.trips=400")
    assert result.exit_code == 1, result.output
    assert "radial_cdf" in result.stderr
    started_steps = cluster.list_started_steps()
    assert started_steps.count("jitter_report_checks") == 1
    assert "published_release" not in started_steps
    assert api.releases(workspace.root) == expected_releases


def test_worker_runs_nothing_when_its_source_differs(workspace, cluster, monkeypatch):
    cluster.keep_one_worker()
    monkeypatch.setattr("ghostfleet.cluster.version.hash_installed_source", lambda: "upgraded")
    with pytest.raises(ClusterError, match="version"):
        run_pipeline(workspace, only="road_network")
    assert cluster.list_started_steps() == []
    assert cluster.get_last_run().is_failure


def test_run_resends_task_when_redis_loses_it(workspace, cluster, monkeypatch):
    task_ids = []

    def drop_first_message(push, queue, message):
        if task_ids:
            push(queue, message)
        task_ids.append(message["headers"]["id"])

    cluster.keep_one_worker()
    monkeypatch.setattr(supervisor, "START_TIMEOUT_S", 1)
    with intercept_messages(drop_first_message):
        assert "road_network" in run_pipeline(workspace, only="road_network").assets
    assert task_ids[0] == task_ids[1]
    assert cluster.list_started_steps() == ["road_network"]


def test_run_names_broker_when_redis_fails_during_run(workspace, cluster):
    from redis import ConnectionError

    def reject_message(*_):
        raise ConnectionError("Connection refused")

    cluster.keep_one_worker()
    with intercept_messages(reject_message), pytest.raises(ClusterError, match=r"cluster\.broker"):
        run_pipeline(workspace, only="road_network")


def test_run_loses_nothing_when_worker_is_killed(workspace, cluster):
    cluster.set_workers("both", "cpu")
    previous_run_id = cluster.get_last_run().run_id
    shards = SampleShards.from_workspace(workspace, workspace.load_settings())
    shards.sample_shard("1_of_2", "cpu")  # As an interrupted run would have left it.
    (cached_shard,) = shards.load_completed()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(invoke_cli, "run", workspace.root, "--only", "synthetic_sample")
        cluster.wait_for_step(SECOND_SHARD, previous_run_id)
        cluster.kill_worker(*cluster.list_attempts(SECOND_SHARD))
    assert future.result().exit_code == 0, future.result().output
    assert SECOND_SHARD in future.result().output
    (surviving_worker,) = cluster.workers
    assert cluster.list_attempts(FIRST_SHARD) == []
    assert cluster.list_attempts(SECOND_SHARD) == [None, surviving_worker]
    sample = load_complete_sample(workspace, cluster.get_last_run().run_id)
    assert np.isin(cached_shard.along_m, sample.along_m).all()


def test_run_fails_when_every_attempt_of_a_step_is_killed(workspace, cluster):
    cluster.keep_one_worker()
    previous_run_id = cluster.get_last_run().run_id
    change_settings(workspace, release={"trips": LONG_SAMPLE_TRIPS}, cluster={"shards": 1})
    step_key = "synthetic_sample_in_shards.shard[1_of_1]"
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_pipeline, workspace, only="synthetic_sample")
        for attempt_count in range(1, supervisor.MAX_ATTEMPTS + 1):
            cluster.wait_for_step(step_key, previous_run_id, attempt_count)
            step_start = cluster.list_entries(dg.DagsterEventType.STEP_START)[-1]
            os.kill(step_start.dagster_event.pid, signal.SIGKILL)
    with pytest.raises(StepError, match="1_of_1"):
        future.result()
    assert len(cluster.list_attempts(step_key)) == supervisor.MAX_ATTEMPTS


def test_step_stops_when_run_is_interrupted(workspace, cluster):
    cluster.keep_one_worker()
    previous_run_id = cluster.get_last_run().run_id
    change_settings(workspace, release={"trips": LONG_SAMPLE_TRIPS})
    with start_cli_process("run", workspace.root, "--only", "synthetic_sample") as process:
        cluster.wait_for_step(FIRST_SHARD, previous_run_id)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 130, output
    interrupted_run = cluster.get_last_run()
    assert interrupted_run.is_finished
    wait_until(lambda: f"{interrupted_run.run_id}: stopped" in cluster.read_worker_output())


def test_step_stops_when_its_lock_is_lost_or_its_run_is_killed(workspace, cluster):
    def is_waiting_for_lock():
        entries = cluster.list_entries()
        is_newer_run = cluster.get_last_run().run_id != killed_run_id
        return is_newer_run and any(entry.level == logging.WARNING for entry in entries)

    cluster.keep_one_worker()
    previous_run_id = cluster.get_last_run().run_id
    change_settings(workspace, release={"trips": LONG_SAMPLE_TRIPS})
    with (
        ThreadPoolExecutor() as pool,
        start_cli_process("run", workspace.root, "--only", "synthetic_sample") as process,
    ):
        cluster.wait_for_step(FIRST_SHARD, previous_run_id)
        killed_run_id = cluster.get_last_run().run_id
        with Ledger(workspace).engine.begin() as connection:
            connection.exec_driver_sql(TERMINATE_STEP_SESSIONS_SQL)
        wait_until(lambda: len(cluster.list_started_steps()) == 3)  # The split and two attempts.
        next_run = pool.submit(run_pipeline, workspace, only="road_network")
        wait_until(is_waiting_for_lock)
        process.kill()
    assert "road_network" in next_run.result().assets
    worker_output = cluster.read_worker_output()
    assert f"{killed_run_id}: abandoned" in worker_output
    assert f"{killed_run_id}: stopped" in worker_output
    assert "Traceback" not in worker_output
    assert cluster.get_last_run().is_success
    assert cluster.instance.get_run_by_id(killed_run_id).is_failure


def test_run_fails_and_keeps_shards_when_last_worker_is_killed(workspace, cluster, monkeypatch):
    worker_kind = cluster.keep_one_worker()
    monkeypatch.setattr(supervisor, "START_TIMEOUT_S", 1)
    previous_run_id = cluster.get_last_run().run_id
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_pipeline, workspace, only="synthetic_sample")
        cluster.wait_for_step(SECOND_SHARD, previous_run_id)
        cluster.kill_worker(worker_kind)
    with pytest.raises(ClusterError, match="--queue cpu"):
        future.result()
    assert SampleShards.from_workspace(workspace, workspace.load_settings()).list_missing() == [
        "2_of_2"
    ]
