"""An asset's immutable outputs. Each is a directory with a record of how it was built."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from ghostfleet_resources.errors import FormatVersionError, InputError, StorageError
from ghostfleet_resources.storage.atomic import delete_atomically, stage_directory, write_atomically
from ghostfleet_resources.storage.format_version import parse_versioned_json
from ghostfleet_resources.storage.hashing import hash_file

FORMAT_VERSION = 1
RECORD_FILE = "record.json"
ARCHIVED_FILES = ("inputs.json", "verdicts.json")
"""The files that an audit reads, which are therefore archived with the record."""
DISCARD_MARKER_FILE = "discarded"
"""Present beside an archived record if the artifact was deleted because it was damaged."""
REBUILDABLE_ASSETS = ("raw_gps", "projected_trips", "matched_trips")
"""Caches of the input files, which can be built again at no privacy cost."""

_PARTITIONS_DIRECTORY = "days"
_ARTIFACT_ID = re.compile(r"\w[\w.-]*", re.ASCII)
_RECORDED_SOFTWARE = ("ghostfleet", "duckdb", "numpy", "opacus", "opendp", "osmnx", "torch")


class ArtifactMetadata(BaseModel):
    """The contents of an artifact's `record.json`. Field names are stored keys."""

    format_version: int
    asset: str
    created: datetime
    run_id: str | None
    inputs: dict[str, str]
    """Upstream asset -> artifact id. Outside `private/`, only upstreams that are not private."""
    details: dict[str, Any]
    """The stage's settings and metrics."""
    files: dict[str, str]
    """File name -> SHA-256."""
    parts: list[str] = []
    """Partition files, which the store's artifacts share. Each name contains the SHA-256."""
    software: dict[str, str]
    """Distribution name -> version."""


@dataclass(frozen=True)
class Artifact:
    """A stored output of an asset."""

    directory: Path
    record: ArtifactMetadata

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the record in `directory`.

        Raises:
            StorageError: If the record is unreadable, damaged or of a newer format.
        """
        file = directory / RECORD_FILE
        message = f"{file} is damaged or unreadable. Restore it from a backup."
        try:
            record = parse_versioned_json(file, file.read_bytes(), ArtifactMetadata, FORMAT_VERSION)
        except OSError as error:
            raise StorageError(message) from error
        except ValidationError:
            raise StorageError(message) from None  # The cause quotes the file's contents.
        return cls(directory, record)

    @property
    def id(self) -> str:
        """The artifact's id, which is the name of its directory."""
        return self.directory.name

    @property
    def partition_files(self) -> list[Path]:
        """The paths of its partition files."""
        partitions_directory = self.directory.parent / _PARTITIONS_DIRECTORY
        return [partitions_directory / name for name in self.record.parts]

    @property
    def digests(self) -> dict[Path, str]:
        """The expected SHA-256 of each of its files, then of each of its partitions."""
        file_digests = {self.directory / name: digest for name, digest in self.record.files.items()}
        return file_digests | {file: _get_partition_digest(file) for file in self.partition_files}

    def find_modified_files(self, compute_digest: Callable[[Path], str] = hash_file) -> list[Path]:
        """Return the files and partitions that are missing, or do not match their hashes."""
        return [
            file
            for file, digest in self.digests.items()
            if not _matches_digest(file, digest, compute_digest)
        ]


@dataclass
class StagedArtifact:
    """An artifact that is being written.

    Attributes:
        directory: The staging directory, in which to write the artifact's files.
        details: JSON values for the record.
        partition_names: Names returned by `ArtifactStore.write_partition`.
    """

    directory: Path
    details: dict[str, Any] = field(default_factory=dict)
    partition_names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ArtifactStore:
    """One asset's artifacts. Downstream assets read the current one: the last built or reused.

    Attributes:
        asset: The name of the asset.
        directory: The directory that holds a subdirectory for each artifact.
        archive_directory: Where the records of deleted artifacts are kept for audits, if anywhere.
    """

    asset: str
    directory: Path
    archive_directory: Path | None = None

    def __contains__(self, artifact_id: str) -> bool:
        return (self.directory / artifact_id / RECORD_FILE).is_file()

    def __iter__(self) -> Iterator[Artifact]:
        """Yield the artifacts in id order, except rebuildable ones with a damaged record."""
        return filter(None, (self.get(directory.name) for directory in self.list_directories()))

    def __getitem__(self, artifact_id: str) -> Artifact:
        directory = self.directory / artifact_id
        if artifact_id not in self:
            raise StorageError(
                f"{directory} is missing. Restore it, or materialize {self.asset} again."
            )
        return Artifact.from_directory(directory)

    def get(self, artifact_id: str) -> Artifact | None:
        """Return the artifact, or None if it is missing or is rebuildable with a damaged record."""
        if artifact_id not in self:
            return None
        try:
            return self[artifact_id]
        except StorageError as error:
            if self.asset in REBUILDABLE_ASSETS and not isinstance(error, FormatVersionError):
                return None
            raise

    def list_directories(self) -> list[Path]:
        """Return the artifacts' directories in id order, without reading their records."""
        return sorted(file.parent for file in self.directory.glob(f"[!.]*/{RECORD_FILE}"))

    def get_ancestors(self, artifact: Artifact) -> list[Artifact]:
        """Return `artifact`, then its parent in this store, and so on."""
        ancestors = [artifact]
        while parent_id := ancestors[-1].record.inputs.get(self.asset):
            ancestors.append(self[parent_id])
        return ancestors

    def get_current(self) -> Artifact:
        """Return the current artifact.

        Raises:
            InputError: If the asset has never been materialized.
            StorageError: If the pointer file or the artifact's record is damaged.
        """
        command = f"`ghostfleet run DIR --until {self.asset}`"
        if not self._pointer_file.is_file():
            raise InputError(f"{self.asset} has not been materialized yet. Run {command} first.")
        artifact_id = self._read_pointer()
        if artifact_id is None or artifact_id not in self:
            raise StorageError(
                f"{self._pointer_file} is damaged, or names an artifact that is missing. "
                f"Restore it from a backup, or run {command}."
            )
        return self[artifact_id]

    def find_current(self) -> Artifact | None:
        """Return the current artifact as `get` would, or None if the pointer file names none."""
        artifact_id = self._read_pointer()
        return self.get(artifact_id) if artifact_id else None

    def set_current(self, artifact_id: str) -> Artifact:
        """Make an existing artifact the current one, and return it."""
        artifact = self[artifact_id]
        # The directory decides who may read it, and the road network's is public.
        write_atomically(self._pointer_file, artifact_id.encode(), public=True)
        return artifact

    @contextmanager
    def write_artifact(
        self, artifact_id: str, *, inputs: Mapping[str, str], run_id: str | None = None
    ) -> Iterator[StagedArtifact]:
        """Add an artifact atomically. It is not current until `set_current`."""
        with stage_directory(self.directory / artifact_id) as staging_directory:
            staged = StagedArtifact(staging_directory)
            yield staged
            files = sorted(staging_directory.iterdir())
            record = ArtifactMetadata(
                format_version=FORMAT_VERSION,
                asset=self.asset,
                created=datetime.now(UTC),
                run_id=run_id,
                inputs=dict(inputs),
                details=staged.details,
                files={file.name: hash_file(file) for file in files},
                parts=staged.partition_names,
                software={name: version(name) for name in _RECORDED_SOFTWARE},
            )
            record_json = record.model_dump_json(indent=2)
            (staging_directory / RECORD_FILE).write_text(record_json, encoding="utf-8")

    def discard_if_damaged(self, artifact_id: str) -> bool:
        """Delete a damaged artifact and its damaged partitions, so that they are built again.

        A readable record is archived first, so that audits of earlier releases still find it.
        Other artifacts can share the damage through a partition or a hard link, so call this on
        each artifact that is to be reused. The caller must hold the workspace lock.

        Returns:
            Whether the artifact was deleted. False if it is intact or does not exist.

        Raises:
            ValueError: If the asset is not in `REBUILDABLE_ASSETS`.
        """
        if self.asset not in REBUILDABLE_ASSETS:
            raise ValueError(f"{self.asset} cannot be rebuilt; only {REBUILDABLE_ASSETS} can.")
        directory = self.directory / artifact_id
        if not _ARTIFACT_ID.fullmatch(artifact_id) or not directory.is_dir():
            return False
        if artifact := self.get(artifact_id):
            if not (modified_files := artifact.find_modified_files()):
                return False
            self._archive_record(artifact, is_damaged=True)
            for file in set(modified_files).intersection(artifact.partition_files):
                self.discard_partition_if_damaged(file.name)
        delete_atomically(directory)
        return True

    def prune_artifact(self, artifact: Artifact) -> None:
        """Archive the record of `artifact`, then delete its directory. Partitions are kept."""
        self._archive_record(artifact, is_damaged=False)
        delete_atomically(artifact.directory)

    def list_archived_directories(self) -> list[Path]:
        """Return the directory of each archived record."""
        if self.archive_directory is None:
            return []
        return sorted(file.parent for file in self.archive_directory.glob(f"*/[!.]*/{RECORD_FILE}"))

    def get_archived_directory(self, artifact_id: str, record_sha256: str) -> Path | None:
        """Return where a record is or would be archived, or None if this store has no archive.

        The same id can be built and deleted repeatedly, so the path includes the record's hash.
        """
        if self.archive_directory is None:
            return None
        return self.archive_directory / record_sha256[:16] / artifact_id

    @property
    def partitions_directory(self) -> Path:
        """The directory of the partition files."""
        return self.directory / _PARTITIONS_DIRECTORY

    def write_partition(self, label: str, suffix: str, content: bytes) -> str:
        """Store a partition, replacing a damaged copy of it, and return its file name.

        Any number of processes may write the same partition at once.
        """
        digest = hashlib.sha256(content).hexdigest()
        file = self.partitions_directory / f"{label}.{digest}{suffix}"
        if not _matches_digest(file, digest):
            write_atomically(file, content)
        return file.name

    def list_partitions(self) -> list[str]:
        """Return the sorted file names of all partitions in the store."""
        return sorted(file.name for file in self.partitions_directory.glob("[!.]*"))

    def discard_partition_if_damaged(self, name: str) -> bool:
        """Delete a partition whose bytes do not match its `name`. Return whether it is now gone."""
        file = self.partitions_directory / name
        if _matches_digest(file, _get_partition_digest(file)):
            return False
        file.unlink(missing_ok=True)
        return True

    @property
    def _pointer_file(self) -> Path:
        return self.directory / ".current"

    def _read_pointer(self) -> str | None:
        """Return the id in the pointer file, or None if the file is missing or damaged."""
        with suppress(OSError, UnicodeDecodeError):
            if _ARTIFACT_ID.fullmatch(artifact_id := self._pointer_file.read_text("ascii").strip()):
                return artifact_id
        return None

    def _archive_record(self, artifact: Artifact, *, is_damaged: bool) -> None:
        record_sha256 = hash_file(artifact.directory / RECORD_FILE)
        if (directory := self.get_archived_directory(artifact.id, record_sha256)) is None:
            return
        with stage_directory(directory) as staging_directory:
            for name in (RECORD_FILE, *ARCHIVED_FILES):
                if (artifact.directory / name).is_file():
                    shutil.copyfile(artifact.directory / name, staging_directory / name)
            if is_damaged:
                (staging_directory / DISCARD_MARKER_FILE).touch()


def _get_partition_digest(file: Path) -> str:
    return file.stem.rpartition(".")[2]


def _matches_digest(
    file: Path, digest: str, compute_digest: Callable[[Path], str] = hash_file
) -> bool:
    return file.is_file() and compute_digest(file) == digest
