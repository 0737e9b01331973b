"""Access to the content of an input file, which may be compressed with gzip or ZIP."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

from ghostfleet_assets.ingest.readers.files import GpsFile, find_data_member
from ghostfleet_resources.errors import InputError

_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_SIGNATURE = b"PK\x03\x04"


@contextmanager
def open_file(file: GpsFile) -> Iterator[IO[bytes]]:
    """Open the stored bytes of `file`, and raise `InputError` for any failure to read them."""
    # No error is chained: each cause quotes the file's name or some of its bytes.
    try:
        with file.path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, BadZipFile, RuntimeError) as error:
        reason = (
            getattr(error, "strerror", None)
            or "it is not a complete gzip file, ZIP file or workbook"
        )
        raise InputError(f"{file.label} cannot be read: {reason}.") from None
    except UnicodeError:
        raise InputError(f"{file.label} cannot be decoded. Check gps.encoding.") from None


def decompress_stream(stream: IO[bytes]) -> IO[bytes]:
    """Return the content of `stream`. A ZIP file without a single data file is returned as is."""
    signature = stream.read(len(_ZIP_SIGNATURE))
    stream.seek(0)
    if signature.startswith(_GZIP_SIGNATURE):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    if signature == _ZIP_SIGNATURE and (member := find_data_member(stream)):
        return ZipFile(stream).open(member)
    stream.seek(0)
    return stream


def is_readable_by_duckdb(file: GpsFile, content: IO[bytes], stream: IO[bytes]) -> bool:
    """Return whether DuckDB, which infers compression from the suffix, would read `content`."""
    if file.path.suffix.lower() in (".gz", ".zst"):
        return file.path.suffix == ".gz" and isinstance(content, gzip.GzipFile)
    return content is stream
