from tests.audit.conftest import two_release_workspace, workspace

__all__ = ["two_release_workspace", "workspace"]
