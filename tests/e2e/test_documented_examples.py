"""The Python examples of the ghostfleet 0.1.0 manual, verbatim. They must keep working."""

import warnings
from datetime import date

import duckdb
import geopandas
import osmium
import osmnx
import pytest

from ghostfleet import api
from ghostfleet.definitions import build_definitions
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.workspace import Workspace

API_EXAMPLE = """
from ghostfleet import api

api.init("city", gps="exports/", roads="city.osm.pbf", timezone="Europe/Lisbon")
print(api.inspect("city")["dropped"])

outcome = api.run("city")
fixes = api.read_release(outcome.release)  # A GeoDataFrame, one fix a row.
"""
RELEASE_EXAMPLE = """
fixes = geopandas.read_parquet("trajectories.parquet")
trips = movingpandas.TrajectoryCollection(fixes, "trip_id", obj_id_col="vehicle_id", t="timestamp")
duckdb.sql("SELECT from_node, to_node, count(*) FROM 'routes.parquet' GROUP BY ALL")
"""
FIDELITY_EXAMPLE = """
from ghostfleet_assets.gates.utility.fidelity import measure_fidelity

measure_fidelity(real_trips, synthetic_trips, "America/Los_Angeles").jsd_length
"""
MATCHER_EXAMPLE = """
from ghostfleet_assets.matching.matcher import Matcher

matcher = Matcher.build(network, settings.matching, settings.trips)
routed = matcher.match(trips).cut_from(trips)  # Any trips; every piece of each.
"""


def evaluate_example(source, variables):
    """Run an example in `variables`, and return the value of its last line."""
    statements, _, expression = source.strip().rpartition("\n")
    exec(statements, variables)
    return eval(expression, variables)


def convert_graphml_to_pbf(graphml_file, pbf_file):
    graph = osmnx.load_graphml(graphml_file)
    with osmium.SimpleWriter(pbf_file) as writer:
        for node, point in sorted(graph.nodes(data=True)):
            writer.add_node(osmium.osm.mutable.Node(id=node, location=(point["x"], point["y"])))
        for way, (tail, head, highway) in enumerate(graph.edges(data="highway"), start=1):
            tags = {"highway": highway, "oneway": "yes"}
            writer.add_way(osmium.osm.mutable.Way(id=way, nodes=[tail, head], tags=tags))


def test_api_example_publishes_a_release(matched_workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (matched_workspace.root / "input" / "gps").copy("exports")
    convert_graphml_to_pbf(matched_workspace.root / "input" / "roads.graphml", "city.osm.pbf")
    # Only shortens training; the example's own arguments are passed on unchanged.
    settings = {"model.warmup_steps": 20, "model.private_steps": 10, "release.trips": 8000}
    init = api.init
    monkeypatch.setattr(api, "init", lambda *args, **kw: init(*args, **kw, settings=settings))

    exec(API_EXAMPLE, variables := {})

    outcome = variables["outcome"]
    assert {"vehicle_id", "trip_id", "timestamp", "lon", "lat"} <= set(variables["fixes"])
    assert api.releases(folder="city") == [outcome.release]
    assert outcome.assets.keys() == outcome.seconds.keys()
    assert (len(outcome.checks), outcome.skipped) == (11, None)
    assert api.audit(folder="city", release=None).run_id == outcome.run_id
    budget = api.budget(folder="city", dry_run=False)
    assert 0.99 < budget.max_epsilon <= budget.lifetime_epsilon == 1
    assert (budget.spans[0].first_day, budget.next_run.charge) == (date(2025, 3, 3), None)


def test_release_example_opens_the_files(version_1_directory, monkeypatch):
    (release,) = api.releases(version_1_directory / "workspace")
    monkeypatch.chdir(release)
    with warnings.catch_warnings(action="ignore"):  # MovingPandas warns about optional packages.
        import movingpandas

        variables = {"geopandas": geopandas, "movingpandas": movingpandas, "duckdb": duckdb}
        flows = evaluate_example(RELEASE_EXAMPLE, variables)
    assert len(variables["trips"]) == 1500
    assert len(flows.fetchall()) > 100


def test_fidelity_example_returns_a_divergence(example_inputs):
    assert 0 < evaluate_example(FIDELITY_EXAMPLE, example_inputs) < 0.2


def test_matcher_example_matches_every_trip(example_inputs):
    exec(MATCHER_EXAMPLE, example_inputs)
    assert len(example_inputs["routed"]) >= len(example_inputs["trips"])


def test_documented_definitions_and_errors_are_importable(version_1_directory, tmp_path):
    workspace = version_1_directory / "workspace"
    assert build_definitions(Workspace(workspace)).resolve_job_def("release").name == "release"
    with pytest.raises(InputError):
        api.run(folder=tmp_path / "missing", until=None, only=None, if_new=False, quiet=True)
    (release,) = api.releases(workspace)
    (release / "routes.parquet").write_bytes(b"")
    with pytest.raises(RefusedError):
        api.read_release(release=release)
