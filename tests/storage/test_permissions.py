"""Only the releases and the map are readable by other users, whatever the umask."""

import os
import stat

import pytest

from ghostfleet_assets.demo.workspace import DemoConfig, create_demo
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace
from tests.factories.workspaces import invoke_cli, run_pipeline

PUBLIC_NAMES = {"releases", "roads"}


@pytest.fixture(autouse=True)
def _permissive_umask():
    previous_umask = os.umask(0)
    yield
    os.umask(previous_umask)


def list_accessible_names(directory):
    shared_bits = stat.S_IRWXG | stat.S_IRWXO
    return {path.name for path in directory.iterdir() if path.stat().st_mode & shared_bits}


def test_write_atomically_is_private_unless_public(tmp_path):
    write_atomically(tmp_path / "private", b"")
    write_atomically(tmp_path / "public", b"", public=True)
    assert list_accessible_names(tmp_path) == {"public"}


def test_new_demo_workspace_is_private(tmp_path):
    workspace = create_demo(tmp_path / "demo", DemoConfig(vehicles=2, days=1))
    Ledger(workspace)
    assert {"input", "models", "candidates", "ledger.sqlite"} < {
        path.name for path in workspace.root.iterdir()
    }
    assert list_accessible_names(workspace.root) == set()


def test_workspace_leaves_users_input_directory_unchanged(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "cluster.json").touch()
    Workspace(tmp_path).restrict_permissions()
    assert list_accessible_names(tmp_path) == {"input"}


def test_run_restricts_existing_workspace_and_keeps_releases_readable(published_workspace_copy):
    for path in published_workspace_copy.root.iterdir():
        path.chmod(0o755 if path.is_dir() else 0o644)
    (old_release,) = published_workspace_copy.releases.iterdir()
    release = run_pipeline(published_workspace_copy).release
    result = invoke_cli(
        "withdraw", published_workspace_copy.root, old_release, "--reason", "superseded"
    )
    assert result.exit_code == 0
    assert list_accessible_names(published_workspace_copy.root) == PUBLIC_NAMES
    assert list_accessible_names(published_workspace_copy.releases) == {release.name}
    assert list_accessible_names(release) == {file.name for file in release.iterdir()}
