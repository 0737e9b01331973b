"""The limit on input rows, checked from a sample so that a huge input is rejected in seconds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import sub
from pathlib import Path

import pyarrow.parquet as pq

from ghostfleet_assets.ingest.readers.archives import decompress_stream, open_file
from ghostfleet_assets.ingest.readers.file_format import FileFormat
from ghostfleet_assets.ingest.readers.files import MAX_BYTES, GpsFile, build_input_limit_error

MAX_ROWS = 1_000_000_000
_SAMPLE_BYTES = 2**19
_READ_BYTES = 2**16


def require_row_limit(path: Path, row_count: float) -> None:
    """Raise `InputError` if `row_count`, the number of rows at `path`, exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise build_input_limit_error(path, f"{MAX_ROWS:,} rows, with about {row_count:,.0f}")


def require_estimated_size(path: Path, groups: Mapping[FileFormat, Sequence[GpsFile]]) -> None:
    """Raise `InputError` if the files would exceed a limit once they are decompressed.

    A Parquet file declares its row count. That of text files is extrapolated from the start of the
    largest file of each format and suffix.
    """
    row_count = byte_count = 0.0
    for file_format, files in groups.items():
        if file_format.delimiter is None:
            row_count += sum(pq.read_metadata(file.path).num_rows for file in files)
            continue
        for sizes in _group_sizes_by_suffix(files):
            lines_per_byte, expansion = _sample_density(max(sizes, key=sizes.__getitem__))
            row_count += lines_per_byte * sum(sizes.values())
            byte_count += expansion * sum(sizes.values())
    require_row_limit(path, row_count)
    if byte_count > MAX_BYTES:
        raise build_input_limit_error(path, f"{MAX_BYTES // 10**9} GB once it is decompressed")


def _group_sizes_by_suffix(files: Iterable[GpsFile]) -> Iterable[dict[GpsFile, int]]:
    groups = defaultdict[str, dict[GpsFile, int]](dict)
    for file in files:
        groups[file.path.suffix][file] = file.path.stat().st_size
    return groups.values()


def _sample_density(file: GpsFile) -> tuple[float, float]:
    """Return the number of lines, and of decompressed bytes, per stored byte."""
    line_count = byte_count = 0
    marks: list[tuple[int, int, int]] = []
    with open_file(file) as stream:
        content = decompress_stream(stream)
        while block := content.read(_READ_BYTES):
            line_count += block.count(b"\n")
            byte_count += len(block)
            if not marks or stream.tell() > marks[-1][0]:
                marks.append((stream.tell(), line_count, byte_count))
            if len(marks) > 2 and stream.tell() >= _SAMPLE_BYTES:
                # A decompressor reads ahead by the same amount each time that it advances.
                stored_count, line_count, byte_count = map(sub, marks[-1], marks[1], strict=True)
                break
        else:
            stored_count = file.path.stat().st_size
    return line_count / stored_count, byte_count / stored_count
