"""One small demo, run once per session, for every test that needs a whole workspace."""

import tarfile
from pathlib import Path

import pytest
from filelock import FileLock

from ghostfleet_assets.demo.workspace import DemoConfig, add_day, create_demo
from ghostfleet_resources.workspace import Workspace
from tests.factories.workspaces import copy_workspace, run_pipeline

SMALL_FLEET = DemoConfig(vehicles=150, days=2)
BRIEF_TRAINING = {
    "model": {"warmup_steps": 20, "private_steps": 10, "sampling_steps": 4},
    # The shifts of such a small fleet are mostly noise, and the jitter tests need 100 shifts.
    "release": {"trips": 8000},
}


@pytest.fixture(scope="session")
def build_shared_workspace(tmp_path_factory, worker_id):
    """Return a function that builds a named workspace in one xdist worker, while others wait."""
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory if worker_id == "master" else base_directory.parent

    def get_or_build_workspace(name, build):
        pointer_file = shared_directory / f"{name}.path"
        with FileLock(shared_directory / f"{name}.lock"):
            if not pointer_file.exists():
                pointer_file.write_text(str(build(tmp_path_factory.mktemp(name)).root))
        return Workspace(Path(pointer_file.read_text()))

    return get_or_build_workspace


@pytest.fixture(scope="session")
def matched_workspace(build_shared_workspace):
    """A workspace that has run up to `matched_trips`, so nothing is spent. Read-only."""

    def build_workspace(directory):
        workspace = create_demo(directory, SMALL_FLEET, BRIEF_TRAINING)
        run_pipeline(workspace, until="matched_trips")
        return workspace

    return build_shared_workspace("matched", build_workspace)


@pytest.fixture(scope="session")
def published_workspace(matched_workspace, build_shared_workspace):
    """A workspace with one release, which passed the real gates. Read-only."""

    def build_workspace(directory):
        workspace = copy_workspace(matched_workspace, directory)
        run_pipeline(workspace)
        return workspace

    return build_shared_workspace("published", build_workspace)


@pytest.fixture(scope="session")
def two_release_workspace(published_workspace, build_shared_workspace):
    """A workspace with two spends, two checkpoints and two releases. Read-only."""

    def build_workspace(directory):
        workspace = copy_workspace(published_workspace, directory)
        add_day(workspace)
        run_pipeline(workspace)
        return workspace

    return build_shared_workspace("two-releases", build_workspace)


@pytest.fixture
def matched_workspace_copy(matched_workspace, tmp_path):
    """A copy of `matched_workspace` that the test may change."""
    return copy_workspace(matched_workspace, tmp_path / "unspent")


@pytest.fixture
def published_workspace_copy(published_workspace, tmp_path):
    """A copy of `published_workspace` that the test may change."""
    return copy_workspace(published_workspace, tmp_path / "workspace")


@pytest.fixture
def two_release_workspace_copy(two_release_workspace, tmp_path):
    """A copy of `two_release_workspace` that the test may change."""
    # The manual's backup commands name the directory "fleet".
    return copy_workspace(two_release_workspace, tmp_path / "fleet")


@pytest.fixture
def version_1_directory(tmp_path):
    """The unpacked version 1 fixture; see `tests/fixtures/README.md`."""
    with tarfile.open(Path(__file__).parent / "fixtures" / "workspace_v1.tar.xz") as archive:
        archive.extractall(tmp_path / "version_1", filter="data")
    return tmp_path / "version_1"


@pytest.fixture
def tiny_workspace(tmp_path):
    """A demo that has not run. It is quick to read, and too small to release."""
    return create_demo(tmp_path / "tiny", DemoConfig(vehicles=5, days=1))
