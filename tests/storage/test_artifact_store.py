"""The artifact store's handling of damaged pointers, records, files and partitions."""

import pytest

from ghostfleet_resources.errors import FormatVersionError, StorageError
from ghostfleet_resources.storage.artifact_store import RECORD_FILE
from ghostfleet_resources.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def write_artifact(store):
    with store.write_artifact("first", inputs={}) as staged:
        (staged.directory / "index.json").write_text("{}")
        staged.partition_names += [
            store.write_partition(day, ".npz", day.encode()) for day in ("monday", "tuesday")
        ]
    return store.set_current("first")


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"absent", b"../trips/first"])
def test_current_names_pointer_file_when_damaged(workspace, content):
    store = workspace.projected_trips
    artifact = write_artifact(store)
    (store.directory / ".current").write_bytes(content)
    assert store.find_current() is None
    with pytest.raises(StorageError, match=r"\.current.*ghostfleet run"):
        store.get_current()
    store.set_current(artifact.id)
    assert store.get_current() == artifact


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b'{"format_version": 1}'])
def test_store_skips_damaged_record_only_when_rebuildable(workspace, content):
    for store in (workspace.matched_trips, workspace.checkpoint):
        (write_artifact(store).directory / RECORD_FILE).write_bytes(content)
        with pytest.raises(StorageError, match=RECORD_FILE):
            store.get_current()
    assert workspace.matched_trips.find_current() is None
    assert list(workspace.matched_trips) == []
    with pytest.raises(StorageError, match=RECORD_FILE):
        list(workspace.checkpoint)


def test_discard_if_damaged_keeps_intact_artifact(workspace):
    store = workspace.matched_trips
    artifact = write_artifact(store)
    assert not any(map(store.discard_if_damaged, (artifact.id, "absent", "")))
    assert store.get_current() == artifact


def test_discard_if_damaged_deletes_only_damaged_partition_and_archives_record(workspace):
    store = workspace.matched_trips
    artifact = write_artifact(store)
    record_json = (artifact.directory / RECORD_FILE).read_bytes()
    artifact.partition_files[0].write_bytes(b"damaged")
    assert store.discard_if_damaged(artifact.id)
    assert artifact.id not in store
    assert store.list_partitions() == [artifact.partition_files[1].name]
    (archived_directory,) = store.list_archived_directories()
    assert (archived_directory / RECORD_FILE).read_bytes() == record_json


@pytest.mark.parametrize("name", [RECORD_FILE, "index.json"])
@pytest.mark.parametrize("is_missing", [False, True])
def test_discard_if_damaged_allows_rebuild(workspace, name, is_missing):
    store = workspace.raw_gps
    artifact = write_artifact(store)
    (artifact.directory / name).write_bytes(b"damaged")
    if is_missing:
        (artifact.directory / name).unlink()
    assert store.discard_if_damaged(artifact.id)
    assert write_artifact(store).find_modified_files() == []


def test_discard_if_damaged_keeps_artifact_of_newer_format(workspace):
    artifact = write_artifact(workspace.raw_gps)
    (artifact.directory / RECORD_FILE).write_text('{"format_version": 99}')
    with pytest.raises(FormatVersionError):
        workspace.raw_gps.discard_if_damaged(artifact.id)
    assert artifact.id in workspace.raw_gps


def test_discard_if_damaged_rejects_asset_that_cost_privacy(workspace):
    artifact = write_artifact(workspace.checkpoint)
    (artifact.directory / "index.json").unlink()
    with pytest.raises(ValueError, match="checkpoint"):
        workspace.checkpoint.discard_if_damaged(artifact.id)
    assert artifact.id in workspace.checkpoint


def test_write_partition_replaces_damaged_copy(workspace):
    store = workspace.projected_trips
    file = store.partitions_directory / store.write_partition("monday", ".npz", b"trips")
    file.write_bytes(b"damaged")
    assert store.write_partition("monday", ".npz", b"trips") == file.name
    assert file.read_bytes() == b"trips"
