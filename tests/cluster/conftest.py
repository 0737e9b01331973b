"""Fixtures of the cluster tests."""

import pytest

from ghostfleet_resources.settings.template import create_workspace
from tests.cluster.servers import start_servers


@pytest.fixture(scope="session")
def servers():
    """One Redis and one Postgres, both with passwords, that every cluster test shares."""
    with start_servers() as running_servers, pytest.MonkeyPatch.context() as patch:
        for name, value in running_servers.environment.items():
            patch.setenv(name, value)
        yield running_servers


@pytest.fixture
def empty_workspace(tmp_path):
    """A workspace with settings, and no data."""
    values = {"gps": {"path": "gps", "timezone": "UTC"}, "roads": {"source": "roads.graphml"}}
    return create_workspace(tmp_path / "empty_workspace", values)
