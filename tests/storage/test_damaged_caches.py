"""A run rebuilds damaged caches, and spends no privacy budget on them."""

import pytest

from ghostfleet import api
from ghostfleet_resources.storage.artifact_store import REBUILDABLE_ASSETS, RECORD_FILE
from tests.factories.workspaces import run_pipeline


@pytest.mark.parametrize("relative_path", [".current", f"{{id}}/{RECORD_FILE}"])
def test_run_rebuilds_caches_when_pointer_or_record_is_damaged(
    published_workspace_copy, relative_path
):
    run_pipeline(
        published_workspace_copy, until="matched_trips"
    )  # Cache keys include the paths of the input files.
    expected_spends = api.budget(published_workspace_copy.root).spends
    stores = [getattr(published_workspace_copy, asset) for asset in REBUILDABLE_ASSETS]
    expected_ids = [store.get_current().id for store in stores]
    for store, artifact_id in zip(stores, expected_ids, strict=True):
        (store.directory / relative_path.format(id=artifact_id)).write_bytes(b"\xff\x00")
    run_pipeline(published_workspace_copy, until="route_prior")
    assert [store.get_current().id for store in stores] == expected_ids
    assert not any(store.get_current().find_modified_files() for store in stores)
    assert api.budget(published_workspace_copy.root).spends == expected_spends
