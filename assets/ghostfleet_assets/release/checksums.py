"""Private JSON records with a checksum file beside them, in the format of `sha256sum`."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.format_version import parse_versioned_json


def write_with_checksum(file: Path, record: BaseModel) -> None:
    """Write `record` to `file` as JSON, and its SHA-256 to the `.sha256` file beside it."""
    content = record.model_dump_json(indent=2).encode()
    write_atomically(file, content)
    write_atomically(_get_checksum_file(file), _format_checksum(file, content))


def read_with_checksum[Model: BaseModel](
    file: Path, model: type[Model], supported_version: int
) -> Model:
    """Verify `file` against its checksum, and parse it as `model`.

    Raises:
        RefusedError: If either file is unreadable, or they do not match.
        FormatVersionError: If the record's format is newer than `supported_version`.
    """
    checksum_file = _get_checksum_file(file)
    try:
        content, checksum = file.read_bytes(), checksum_file.read_bytes()
    except OSError as error:
        raise RefusedError(f"{error.filename} cannot be read: {error.strerror}.") from error
    if checksum != _format_checksum(file, content):
        raise RefusedError(f"{file} does not match {checksum_file}: one has been changed.")
    try:
        return parse_versioned_json(file, content, model, supported_version)
    except ValidationError:
        # Not chained, since the cause can quote vehicle ids.
        raise RefusedError(f"{file} is damaged. Restore it from a backup.") from None


def _get_checksum_file(file: Path) -> Path:
    return file.with_suffix(".sha256")


def _format_checksum(file: Path, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {file.name}\n".encode()
