import pytest

from ghostfleet_assets.demo import workspace as demo


@pytest.fixture
def small_default_demo(monkeypatch):
    """Make the default demo five vehicles for one day, which is too small to release."""
    create_demo = demo.create_demo
    monkeypatch.setattr(
        demo, "create_demo", lambda root: create_demo(root, demo.DemoConfig(vehicles=5, days=1))
    )
