"""Atomic writes: a file or directory appears complete, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMP_PATTERN = ".draft-*"
"""Matches temporary files and staging directories, which a killed process can leave behind."""


def write_atomically(file: Path, content: bytes, *, public: bool = False) -> None:
    """Create or replace `file`, creating its parent directories if necessary.

    Args:
        file: The destination.
        content: The file's new bytes.
        public: Whether the umask decides who may read it. By default only its owner may.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    temp_file = _make_temp_path(file)
    try:
        temp_file.touch(mode=0o666 if public else 0o600, exist_ok=False)
        temp_file.write_bytes(content)
        _fsync_file(temp_file)
        temp_file.replace(file)
    finally:
        temp_file.unlink(missing_ok=True)


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, and rename it to `directory` on success.

    If `directory` exists by then, it is left unchanged and the staged files are discarded.
    """
    staging_directory = _make_temp_path(directory)
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
        for file in staging_directory.iterdir():
            _fsync_file(file)
        if not directory.exists():
            staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def delete_atomically(directory: Path) -> None:
    """Delete `directory`. A crash leaves a temporary directory, never a partial `directory`."""
    shutil.rmtree(directory.rename(_make_temp_path(directory)))


def fsync_directory(directory: Path) -> None:
    """Flush `directory` to disk, so that a rename in it survives a power failure."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_temp_path(path: Path) -> Path:
    return path.with_name(TEMP_PATTERN.replace("*", secrets.token_hex(6)))


def _fsync_file(file: Path) -> None:
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())
