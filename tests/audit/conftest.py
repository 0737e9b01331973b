import pytest


@pytest.fixture
def workspace(two_release_workspace_copy):
    return two_release_workspace_copy
