import pytest


@pytest.fixture
def example_inputs(version_1_directory):
    """The variables that the documented library examples take as given."""
    from ghostfleet_assets.core.fleet import Fleet
    from ghostfleet_assets.core.network import RoadNetwork
    from ghostfleet_resources.workspace import Workspace

    workspace = Workspace(version_1_directory / "workspace")
    fleet = Fleet.load(workspace.projected_trips.get_current())
    return {
        "network": RoadNetwork.load(workspace.road_network.get_current()),
        "settings": workspace.load_settings(),
        "trips": fleet.trips,
        "real_trips": fleet.trips.take(fleet.held_out),
        "synthetic_trips": fleet.trips.take(~fleet.held_out),
    }


@pytest.fixture
def fitted_feeds(monkeypatch):
    """Skip the slow fit of each prior, and collect the feed metadata that it would publish."""
    feeds = []

    def record_feed(counts, network, feed, *_):
        feeds.append(feed)
        return counts

    monkeypatch.setattr("ghostfleet_assets.prior.fitting.fit.fit_prior", record_feed)
    return feeds
