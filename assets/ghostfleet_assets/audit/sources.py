"""Checks the road file and the GPS files, which their owner may move, extend and replace."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ghostfleet_assets.audit.artifact_verification import ArtifactVerifier
from ghostfleet_assets.audit.findings import (
    Finding,
    SourceFile,
    SourceState,
    format_count,
    report_failure,
    report_note,
    report_ok,
)
from ghostfleet_assets.core.artifact_details import ArtifactDetails
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.release.archive import list_record_directories
from ghostfleet_assets.release.lineage import Lineage
from ghostfleet_assets.roads.source import is_file_path
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.settings.inputs import RoadSettings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace


class _RoadFileDetails(ArtifactDetails):
    source_file: str
    source_sha256: str


def check_input_files(
    workspace: Workspace, lineage: Lineage, verifier: ArtifactVerifier
) -> list[SourceFile]:
    """Return the state of each version of each GPS file that the release's runs read."""
    digests_by_path = defaultdict[Path, set[str]](set)
    for artifact in verifier.list_verified("raw_gps"):
        for path, digest in _list_input_digests(artifact.directory):
            digests_by_path[_resolve_current_path(workspace, lineage, Path(path))].add(digest)
    ingested_digests = set[str]()
    for directory in list_record_directories(workspace.raw_gps):
        # If the release depends on a damaged index, `ArtifactVerifier` reports it.
        with suppress(StorageError):
            ingested_digests.update(digest for _, digest in _list_input_digests(directory))
    files = [
        file
        for path, digests in sorted(digests_by_path.items())
        for file in compare_source_file(path, digests, ingested_digests)
    ]
    present_digests = {file.sha256 for file in files if file.state == "unchanged"}
    for file in files:
        if file.state == "moved away" and file.sha256 in present_digests:
            file.state = "renamed"
    return files


def check_road_files(
    workspace: Workspace, lineage: Lineage, verifier: ArtifactVerifier
) -> list[SourceFile]:
    """Return the state of the source file of each road network behind the release."""
    source = RoadSettings.model_validate(lineage.settings["roads"]).source
    map_directory = (
        workspace.resolve_path(source).parent if is_file_path(source) else workspace.maps
    )
    ingested_digests = {lineage.road_file_sha256 or ""}
    for directory in list_record_directories(workspace.road_network):
        with suppress(StorageError, ValueError):
            details = _RoadFileDetails.from_artifact(Artifact.from_directory(directory))
            ingested_digests.add(details.source_sha256)
    return [
        file
        for details in map(_RoadFileDetails.from_artifact, verifier.list_verified("road_network"))
        for file in compare_source_file(
            map_directory / details.source_file, {details.source_sha256}, ingested_digests
        )
    ]


def summarize_source_files(topic: str, files: list[SourceFile]) -> Iterator[Finding]:
    """Yield counts by state. Name only the files that fail, since a name may be a vehicle id."""
    counts = Counter(state for _, state in sorted({(file.path, file.state) for file in files}))
    del counts["changed"]
    if counts:
        message = ", ".join(
            f"{format_count(count, 'file')} {state}" for state, count in counts.items()
        )
        yield (report_ok if set(counts) == {"unchanged"} else report_note)(topic, message)
    for path in dict.fromkeys(file.path for file in files if file.state == "changed"):
        yield report_failure(topic, f"{path} has been changed since it was read.")


def compare_source_file(
    path: Path, expected_digests: set[str], ingested_digests: set[str]
) -> list[SourceFile]:
    """Compare the file at `path` with each version of it that the release's runs read.

    Args:
        path: Where the file should be now.
        expected_digests: Its SHA-256 at each time that those runs read it.
        ingested_digests: The SHA-256 of every file that any run has read.
    """
    current_digest: str | None
    try:
        current_digest = hash_file(path)
        prefix_digests = _find_prefix_digests(path, expected_digests - {current_digest})
    except OSError:
        current_digest, prefix_digests = None, set()

    def get_state(digest: str) -> SourceState:
        if current_digest is None:
            return "moved away"
        if digest == current_digest:
            return "unchanged"
        if digest in prefix_digests:
            return "appended to"
        return "replaced" if current_digest in ingested_digests else "changed"

    return [
        SourceFile(path=str(path), sha256=digest, state=get_state(digest))
        for digest in sorted(expected_digests)
    ]


def _list_input_digests(raw_gps_directory: Path) -> list[tuple[str, str]]:
    """Return the path and SHA-256 of each file that a `raw_gps` artifact was read from."""
    return [
        item
        for table in RawGpsDataset.load(raw_gps_directory).tables
        for item in table.inputs.items()
    ]


def _resolve_current_path(workspace: Workspace, lineage: Lineage, path: Path) -> Path:
    """Follow a `path` that was inside the workspace to the workspace's present location."""
    if path.is_relative_to(lineage.root):
        return workspace.root / path.relative_to(lineage.root)
    return path


def _find_prefix_digests(path: Path, digests: set[str]) -> set[str]:
    """Return those of `digests` that match the file's contents up to the end of some line."""
    unmatched_digests, prefix_hash = set(map(bytes.fromhex, digests)), hashlib.sha256()
    with path.open("rb") as stream:
        for line in stream:
            if not unmatched_digests:
                break
            text = line.rstrip(b"\r\n")  # The former last line may have had no line ending.
            for chunk in (text, line[len(text) :]):
                prefix_hash.update(chunk)
                unmatched_digests.discard(prefix_hash.digest())
    return digests - {digest.hex() for digest in unmatched_digests}
