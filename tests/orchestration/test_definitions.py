"""The Dagster definitions, and what importing the entry points loads."""

import subprocess
import sys

import dagster as dg
import pytest
import yaml

from ghostfleet.constants import CODE_LOCATION, RELEASE_JOB
from ghostfleet.definitions import build_definitions
from ghostfleet.pipeline.dagster_home import get_packaged_file
from ghostfleet_resources.workspace import Workspace

SLOW_IMPORTS = {"torch", "numba", "osmnx", "geopandas", "matplotlib", "scipy", "sklearn", "opacus"}


def list_imported_modules(source):
    script = f"{source}; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.fixture
def definitions(tmp_path):
    return build_definitions(Workspace(tmp_path / "absent"))


def test_release_job_has_every_asset_and_seven_blocking_checks(definitions):
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_job_def(RELEASE_JOB).asset_layer.asset_graph
    assets = [graph.get(key) for key in graph.get_all_asset_keys()]
    assert len(assets) == 11
    assert all(asset.is_materializable and asset.description and asset.kinds for asset in assets)
    assert sum(graph.get_check_spec(key).blocking for key in graph.asset_check_keys) == 7
    assert graph.get(dg.AssetKey("checkpoint")).pools == {"gpu"}


def test_release_job_rejects_settings_in_run_config(definitions):
    config = {"resources": {"settings": {"config": {"privacy": {"epsilon": 16}}}}}
    with pytest.raises(dg.DagsterInvalidConfigError):
        dg.validate_run_config(definitions.resolve_job_def(RELEASE_JOB), config)


def test_definitions_import_no_slow_library():
    assert not list_imported_modules("import ghostfleet.definitions") & SLOW_IMPORTS


def test_help_imports_neither_dagster_nor_numpy():
    source = "from ghostfleet.cli import main; main(['--help'], standalone_mode=False)"
    assert not list_imported_modules(source) & {"dagster", "numpy", *SLOW_IMPORTS}


def test_code_location_matches_workspace_yaml():
    (location,) = yaml.safe_load(get_packaged_file("workspace.yaml").read_text())["load_from"]
    assert location["python_module"]["location_name"] == CODE_LOCATION


def test_first_run_simulates_the_default_workspace(tmp_path, small_default_demo):
    workspace = Workspace(tmp_path / "demo")
    job = build_definitions(workspace, demo=True).resolve_job_def(RELEASE_JOB)
    assert not workspace.root.exists()
    assert job.execute_in_process(asset_selection=[dg.AssetKey("raw_gps")]).success
    assert workspace.raw_gps.get_current().record.details["rows"] > 1000
