"""A misconfigured cluster names the setting to fix, and never shows a password."""

import socket
import sys

import dagster as dg
import pytest

from ghostfleet.constants import RELEASE_JOB
from ghostfleet.definitions import build_definitions
from ghostfleet.pipeline.run_settings import apply_run_tags
from ghostfleet_assets.core.tags import QUEUE_TAG
from ghostfleet_resources.ledger.postgres import ClusterNamespace
from ghostfleet_resources.resources import build_resources
from ghostfleet_resources.settings.cluster import BROKER_PASSWORD_VARIABLE
from tests.cluster.servers import PROGRAMS, Servers, start_servers
from tests.factories.workspaces import change_settings, invoke_cli

UNUSED_SERVERS = Servers(redis_port=1, postgres_port=1, secret="")
"""For tests that end before connecting to a server."""


def get_error_output(*arguments):
    result = invoke_cli(*arguments)
    assert result.exit_code == 2, result.output
    assert "Traceback" not in result.output
    return result.output


@pytest.mark.parametrize(
    ("key", "url"),
    [
        ("broker", "redis://:hunter2@127.0.0.1/0"),
        ("broker", "redis://:hunter2/x@127.0.0.1/0"),
        ("broker", "redis://127.0.0.1/0?password=hunter2"),
        ("database", "postgresql://me:hunter2@127.0.0.1/db"),
        ("database", "postgresql://me:1/hunter2@127.0.0.1/db"),
        ("database", "postgresql://me:1?hunter2@127.0.0.1/db"),
        ("database", "postgresql://127.0.0.1/db?sslpassword=hunter2"),
    ],
)
def test_settings_reject_password_in_url_without_echoing_it(empty_workspace, key, url):
    change_settings(empty_workspace, cluster={key: url})
    output = get_error_output("run", empty_workspace.root)
    assert f"cluster.{key}" in output
    assert "hunter2" not in output


def test_settings_dump_omits_webhook(empty_workspace):
    change_settings(empty_workspace, nightly={"webhook": "https://chat.example/hunter2"})
    assert "hunter2" not in str(empty_workspace.load_settings().model_dump(mode="json"))


def test_worker_fails_when_cluster_is_disabled(empty_workspace):
    assert "cluster.enabled" in get_error_output("worker", empty_workspace.root)


def test_run_fails_when_server_urls_are_unset(empty_workspace):
    change_settings(empty_workspace, cluster={"enabled": True})
    output = get_error_output("run", empty_workspace.root)
    assert "cluster.broker" in output
    assert "cluster.database" in output


@pytest.mark.parametrize("command", ["run", "ui", "worker", "doctor", "move-ledger"])
def test_command_names_cluster_extra_when_it_is_missing(empty_workspace, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "dagster_celery", None)
    assert "'ghostfleet[cluster]'" in get_error_output(
        command, UNUSED_SERVERS.enable_cluster(empty_workspace).root
    )


def test_budget_names_cluster_extra_when_ledger_is_in_postgres(empty_workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "dagster_celery", None)
    UNUSED_SERVERS.enable_cluster(empty_workspace)
    empty_workspace.cluster_file.write_text(ClusterNamespace.generate().model_dump_json())
    assert "'ghostfleet[cluster]'" in get_error_output("budget", empty_workspace.root)


def test_cluster_job_keeps_asset_graph_and_routes_gpu_steps(empty_workspace):
    def describe_assets(job):
        graph = job.asset_layer.asset_graph
        nodes = (graph.get(key) for key in graph.get_all_asset_keys())
        return {
            node.key: (node.parent_keys, node.check_keys, node.group_name, node.description)
            for node in nodes
        }

    def list_gpu_ops(job):
        ops = job.graph.iterate_op_defs()
        return {op.name for op in ops if op.tags.get(QUEUE_TAG) == "gpu"}

    def build_job():
        definitions = build_definitions(empty_workspace)
        dg.Definitions.validate_loadable(definitions)
        return definitions.resolve_job_def(RELEASE_JOB)

    local_job = build_job()
    UNUSED_SERVERS.enable_cluster(empty_workspace)
    assert describe_assets(build_job()) == describe_assets(local_job)
    assert list_gpu_ops(build_job()) == {"route_prior", "checkpoint"}
    change_settings(empty_workspace, cluster={"sampling_queue": "gpu"})
    assert list_gpu_ops(build_job()) == {"route_prior", "checkpoint", "synthetic_sample_shard"}


@pytest.mark.parametrize(("require_cuda", "expected_device"), [(True, "cuda"), (False, "auto")])
def test_accelerator_requires_cuda_only_on_gpu_workers(
    empty_workspace, require_cuda, expected_device
):
    change_settings(empty_workspace, compute={"device": "cuda"})
    definitions = build_resources(empty_workspace, apply_run_tags, require_cuda=require_cuda)
    names = ("workspace", "settings", "accelerator")
    with dg.build_resources({name: definitions[name] for name in names}) as resources:
        assert resources.accelerator.compute.device == expected_device


@pytest.mark.parametrize("command", ["run", "worker"])
@pytest.mark.parametrize("key", ["broker", "database"])
def test_command_names_setting_when_server_is_down(servers, empty_workspace, command, key):
    cluster = servers.enable_cluster(empty_workspace).load_settings().cluster
    port = servers.redis_port if key == "broker" else servers.postgres_port
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = getattr(cluster, key).replace(str(port), str(non_listening_socket.getsockname()[1]))
        change_settings(empty_workspace, cluster={key: url})
        output = get_error_output(command, empty_workspace.root)
    assert f"cluster.{key}" in output
    assert servers.secret not in output


@pytest.mark.parametrize("variable", ["PGPASSWORD", BROKER_PASSWORD_VARIABLE])
def test_doctor_names_variable_when_password_is_wrong(
    servers, empty_workspace, monkeypatch, variable
):
    monkeypatch.setenv(variable, "hunter2")
    output = get_error_output("doctor", servers.enable_cluster(empty_workspace).root)
    assert variable in output
    assert "hunter2" not in output


def test_run_names_worker_command_when_no_worker_is_running(servers, empty_workspace):
    output = get_error_output("run", servers.enable_cluster(empty_workspace).root)
    assert f"`ghostfleet worker {empty_workspace.root} --queue cpu --queue gpu`" in output


def test_start_servers_skips_when_program_is_missing(monkeypatch):
    monkeypatch.setitem(PROGRAMS, "redis-server", None)
    with pytest.raises(pytest.skip.Exception, match="redis-server"), start_servers():
        pass
