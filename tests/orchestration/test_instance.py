"""The Dagster instance: workspace paths, telemetry, a corrupt history and stored errors."""

import uuid

import dagster as dg
import pytest
import yaml
from filelock import FileLock

from ghostfleet import api
from ghostfleet.instance import open_instance
from ghostfleet.pipeline.dagster_home import restore_required_config
from ghostfleet_assets.demo.city import TIMEZONE
from ghostfleet_assets.demo.workspace import GPS_DIRECTORY, ROADS_FILE
from ghostfleet_resources import errors
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.storage.artifact_store import ArtifactStore
from ghostfleet_resources.workspace import Workspace
from tests.factories.workspaces import invoke_cli, run_pipeline

UNSUPPORTED_NAMES = ["fleet [2024]", "fleet?", "my%20fleet", "fleet*"]


def count_runs(workspace):
    with open_instance(workspace) as instance:
        return instance.get_runs_count()


@pytest.mark.parametrize("name", UNSUPPORTED_NAMES)
@pytest.mark.parametrize("command", ["run", "ui", "doctor", "demo"])
def test_command_creates_no_file_when_the_path_is_unsupported(
    tiny_workspace, tmp_path, command, name
):
    directory = tiny_workspace.root.rename(tmp_path / name)
    initial_paths = set(tmp_path.rglob("*"))
    result = invoke_cli(command, directory)
    assert result.exit_code == 2
    assert str(directory) in result.output
    assert set(tmp_path.rglob("*")) == initial_paths


def test_init_creates_no_file_when_a_parent_directory_is_unsupported(tiny_workspace, tmp_path):
    with pytest.raises(InputError, match="%20"):
        api.init(
            tmp_path / "my%20data" / "fleet",
            gps=tiny_workspace.resolve_path(GPS_DIRECTORY),
            roads=tiny_workspace.resolve_path(ROADS_FILE),
            timezone=TIMEZONE,
        )
    assert list(tmp_path.iterdir()) == [tiny_workspace.root]


def test_run_stays_in_the_workspace_when_the_path_has_other_symbols(tiny_workspace, tmp_path):
    workspace = Workspace(tiny_workspace.root.rename(tmp_path / "São Paulo #1 (100%)"))
    run_pipeline(workspace, only="raw_gps")
    assert list(tmp_path.iterdir()) == [workspace.root]
    assert count_runs(workspace) == 1


@pytest.mark.parametrize("config", ["", "telemetry: {enabled: true}"])
def test_instance_has_no_telemetry_when_dagster_yaml_is_edited(tiny_workspace, config):
    (tiny_workspace.dagster_home / "dagster.yaml").write_text(config)
    with open_instance(tiny_workspace) as instance:
        assert not instance.telemetry_enabled


def test_ui_config_has_no_telemetry_and_keeps_other_edits(tiny_workspace):
    config_file = tiny_workspace.dagster_home / "dagster.yaml"
    config_file.write_text("{telemetry: {enabled: true}, sensors: {use_threads: true}}")
    restore_required_config(tiny_workspace)
    assert yaml.safe_load(config_file.read_text())["sensors"] == {"use_threads": True}
    with dg.DagsterInstance.from_config(str(tiny_workspace.dagster_home)) as instance:
        assert not instance.telemetry_enabled


@pytest.mark.parametrize("config", ["nux: {enabled: maybe}", "nux: [unclosed", "- a list"])
def test_run_names_dagster_yaml_when_it_is_invalid(tiny_workspace, config):
    (tiny_workspace.dagster_home / "dagster.yaml").write_text(config)
    with pytest.raises(SettingsError, match=r"dagster\.yaml"):
        run_pipeline(tiny_workspace)


@pytest.mark.parametrize(
    ("database", "corrupt"),
    [
        ("history/runs.db", lambda content: b"x" * len(content)),
        ("history/runs/index.db", lambda content: content[: len(content) // 2]),
        ("schedules/schedules.db", lambda content: content[:4096] + bytes(len(content) - 4096)),
    ],
)
def test_run_quarantines_a_corrupt_history(tiny_workspace, database, corrupt):
    run_pipeline(tiny_workspace, only="raw_gps")
    database_file = tiny_workspace.dagster_home / database
    database_file.write_bytes(corrupt_content := corrupt(database_file.read_bytes()))
    assert "raw_gps" in run_pipeline(tiny_workspace, only="raw_gps").assets
    (quarantine_directory,) = tiny_workspace.dagster_home.glob("corrupt-*")
    assert (quarantine_directory / database).read_bytes() == corrupt_content
    assert count_runs(tiny_workspace) == 1


def test_run_quarantines_the_corrupt_event_log_of_a_killed_run(tiny_workspace):
    run_pipeline(tiny_workspace, only="raw_gps")
    run_id = uuid.uuid4()
    (tiny_workspace.dagster_home / "workspace.holder").write_text(str(run_id))
    (tiny_workspace.dagster_home / f"history/runs/{run_id}.db").write_bytes(b"x" * 4096)
    run_pipeline(tiny_workspace, only="raw_gps")
    assert count_runs(tiny_workspace) == 1


def test_run_names_a_corrupt_history_when_another_run_holds_the_lock(tiny_workspace):
    run_pipeline(tiny_workspace, only="raw_gps")
    (tiny_workspace.dagster_home / "history/runs.db").write_bytes(b"x" * 4096)
    with (
        FileLock(tiny_workspace.dagster_home / "workspace.lock"),
        pytest.raises(InputError, match=r"runs\.db"),
    ):
        run_pipeline(tiny_workspace, only="raw_gps")
    assert not any(tiny_workspace.dagster_home.glob("corrupt-*"))


@pytest.mark.parametrize(
    "error_type", [errors.InputError, errors.FormatVersionError, errors.BudgetExceededError]
)
def test_run_raises_the_type_and_message_of_a_step_error(tiny_workspace, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("the message") from OSError("its cause")

    monkeypatch.setattr(ArtifactStore, ArtifactStore.set_current.__name__, raise_error)
    with pytest.raises(errors.GhostfleetError) as exception_info:
        run_pipeline(tiny_workspace, only="raw_gps")
    assert (exception_info.type, str(exception_info.value)) == (error_type, "the message")
