import geopandas
import pandas as pd
import pytest
import shapely

from ghostfleet_assets.export.candidate import CandidateSource
from tests.factories.fleets import NETWORK
from tests.factories.releases import write_release
from tests.factories.synthetic_fleets import make_synthetic_fleet


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A read-only release with empty legs and external rides, at UTC+5:30, expanded 2.5 times."""
    source = CandidateSource(make_synthetic_fleet(), NETWORK, "Asia/Kolkata")
    return write_release(
        tmp_path_factory.mktemp("analysis") / "release", source, expansion_factor=2.5
    )


@pytest.fixture(scope="session")
def trips(release):
    return pd.read_parquet(release / "trips.parquet")


@pytest.fixture(scope="session")
def middle_lon(trips):
    return round(trips["origin_lon"].median(), 4) + 1.234e-8


@pytest.fixture
def zones(trips, middle_lon):
    """Two zones that cover the map, and meet at `middle_lon`."""
    south, north = trips["origin_lat"].min() - 0.01, trips["origin_lat"].max() + 0.01
    boxes = shapely.box(
        [middle_lon - 0.1, middle_lon], south, [middle_lon, middle_lon + 0.1], north
    )
    return geopandas.GeoDataFrame(
        {"name": ["west", "east"]}, geometry=shapely.segmentize(boxes, 0.001), crs=4326
    )
