"""Validation of delimited text, so that DuckDB reads only files with one whole row per line.

A lenient CSV parser shifts the cells of a long row, and merges the lines after an unclosed quote.
A *regular* file allows neither: it is UTF-8, has one kind of line ending, and each line has the
format's number of cells. Any other file is copied to a regular one, without its invalid rows.
"""

import codecs
import csv
import io
import re
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from ghostfleet_assets.ingest.readers.archives import (
    decompress_stream,
    is_readable_by_duckdb,
    open_file,
)
from ghostfleet_assets.ingest.readers.file_format import FileFormat, split_line
from ghostfleet_assets.ingest.readers.files import GpsFile
from ghostfleet_resources.errors import InputError

_BLOCK_SIZE = 2**18
_MAX_LINE_SIZE = 2**20
_MAX_LINES_PER_ROW = 100
_UNDECODED_BYTE_PATTERN = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class RegularFile:
    """A file that DuckDB can read strictly. It has one header line if its format has a header.

    Attributes:
        path: The input file, or its copy.
        drop_counts: The number of rows that the copy omits, by drop reason.
    """

    path: Path
    drop_counts: Counter[str] = field(default_factory=Counter)


def make_regular_file(
    file: GpsFile, file_format: FileFormat, encoding: str, copy_path: Path
) -> RegularFile:
    """Return `file` if it is regular, and otherwise a regular copy, written to `copy_path`.

    Raises:
        InputError: The file is unreadable or truncated, or a used column has an unclosed quote.
    """
    is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    if is_utf8 and file_format.skip_line_count <= 1 and _is_regular_file(file, file_format):
        return RegularFile(file.path)
    with open_file(file) as stream:
        # Undecodable bytes are preserved, so that only a row that uses them is dropped.
        text = io.TextIOWrapper(decompress_stream(stream), encoding, errors="surrogateescape")
        copy_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with copy_path.open("w", encoding="utf-8", newline="") as output:
            copier = _RowCopier(file.label, file_format, text, output)
            copier.copy_rows()
    return RegularFile(copy_path, copier.drop_counts)


def _is_regular_file(file: GpsFile, file_format: FileFormat) -> bool:
    with open_file(file) as stream:
        content = decompress_stream(stream)
        if not is_readable_by_duckdb(file, content, stream):
            return False
        block = content.readline(_MAX_LINE_SIZE).removeprefix(codecs.BOM_UTF8)
        newline = b"\r\n" if block.endswith(b"\r\n") else b"\n"
        while block:
            next_block = content.read(_BLOCK_SIZE) + content.readline(_MAX_LINE_SIZE)
            if not next_block:
                block = block.removesuffix(newline) + newline
            if not _is_regular_block(block, file_format, newline):
                return False
            block = next_block
    return True


def _is_regular_block(block: bytes, file_format: FileFormat, newline: bytes = b"\n") -> bool:
    """Return whether `block` consists of whole UTF-8 lines that have the format's cell count."""
    delimiter, cell_count = str(file_format.delimiter), len(file_format.column_names)
    if not block.endswith(newline) or not (block.isascii() or _is_utf8(block)):
        return False
    if b'"' not in block:  # Six times faster than the regular expression.
        content_bytes = bytes(range(256)).translate(None, delimiter.encode() + b"\r\n")
        separators = block.translate(None, content_bytes)
        line = delimiter.encode() * (cell_count - 1) + newline
        return separators == line * (len(separators) // len(line))
    cell = f'(?:[^{delimiter}"\r\n]*|"(?:[^"\r\n]|"")*")'
    pattern = rf"\A(?:{f'[{delimiter}]'.join([cell] * cell_count)}{newline.decode()})*\z"
    return bool(pc.match_substring_regex(pa.scalar(block), pattern).as_py())


def _is_utf8(block: bytes) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return True


@dataclass
class _RowCopier:
    """Copies the valid rows of `text` to `output`, and counts the others."""

    label: str
    file_format: FileFormat
    text: IO[str]
    output: IO[str]
    drop_counts: Counter[str] = field(default_factory=Counter)
    line_number: int = 0
    pending_lines: deque[str] = field(default_factory=deque)

    def copy_rows(self) -> None:
        """Copy each regular block verbatim, and the others row by row."""
        writer = csv.writer(self.output, delimiter=self._delimiter, lineterminator="\n")
        for _ in range(self.file_format.skip_line_count):
            self._read_line()
            self.line_number += 1
        if self.file_format.skip_line_count:
            writer.writerow(range(self._cell_count))
        while block := (self.text.read(_BLOCK_SIZE) + self._read_line()).removeprefix("\ufeff"):
            if _is_regular_block(block.encode(errors="surrogatepass"), self.file_format):
                self.output.write(block)
                self.line_number += block.count("\n")
                continue
            self.pending_lines.extend(io.StringIO(block))
            while self.pending_lines:
                if cells := self._validate_cells(self._pop_row()):
                    writer.writerow(cells)

    @cached_property
    def _delimiter(self) -> str:
        return str(self.file_format.delimiter)

    @cached_property
    def _cell_count(self) -> int:
        return len(self.file_format.column_names)

    @cached_property
    def _used_indices(self) -> set[int]:
        names = self.file_format.column_names
        return {names.index(name) for name in self.file_format.columns if name in names}

    def _read_line(self) -> str:
        line = self.text.readline(_MAX_LINE_SIZE)
        if len(line) == _MAX_LINE_SIZE:
            raise InputError(
                f"{self.label} has a line of over {_MAX_LINE_SIZE:,} characters. Export it again, "
                "with one fix per line."
            )
        return line

    def _pop_row(self) -> list[str]:
        line = self.pending_lines.popleft()
        self.line_number += 1
        cells = split_line(line.removesuffix("\n") + "\n", self._delimiter)
        # A file that is still being copied would have its rides charged with rows missing. A last
        # line with a single cell is a footer, not a partial row.
        is_partial = _has_open_quote(cells) or 1 < len(cells) < self.file_format.named_column_count
        if is_partial and not line.endswith("\n"):
            raise InputError(f"{self.label} ends in the middle of a row. Copy or export it again.")
        if _has_open_quote(cells):
            return self._pop_multiline_row(line) or self._remove_stray_quote(cells)
        return cells

    def _pop_multiline_row(self, first_line: str) -> list[str] | None:
        """Return the row if its quoted cell has line breaks, or None if it hides other rows."""
        lines = [first_line]
        for index in range(_MAX_LINES_PER_ROW):
            if index == len(self.pending_lines):
                if not (line := self._read_line()):
                    return None
                self.pending_lines.append(line)
            lines.append(self.pending_lines[index])
            if sum(line.count(self._delimiter) + 1 >= self._cell_count for line in lines) > 1:
                return None
            cells = split_line("".join(lines).removesuffix("\n") + "\n", self._delimiter)
            if not _has_open_quote(cells):
                if len(cells) != self._cell_count:
                    return None
                for _ in lines[1:]:
                    self.pending_lines.popleft()
                    self.line_number += 1
                return [cell.replace("\n", " ") for cell in cells]
        return None

    def _remove_stray_quote(self, cells: list[str]) -> list[str]:
        """Split the open last cell, if it is in an unused column and that completes the row."""
        split_cells = cells[:-1] + cells[-1].removesuffix("\n").split(self._delimiter)
        if len(cells) - 1 in self._used_indices or len(split_cells) != self._cell_count:
            raise InputError(
                f"{self.label} has an unclosed quotation mark on line {self.line_number}, which "
                "would hide the rows after it. Close or remove it."
            )
        return split_cells

    def _validate_cells(self, cells: list[str]) -> list[str] | None:
        """Return the row to write, or None if it is blank or was counted as dropped."""
        if not any(map(str.strip, cells)):
            return None
        if len(cells) != self._cell_count:
            if not self._differs_in_trailing_delimiters(cells):
                self.drop_counts["malformed_row"] += 1
                return None
            cells = (cells + [""] * self._cell_count)[: self._cell_count]
        if not _UNDECODED_BYTE_PATTERN.search("".join(cells)):
            return cells
        if any(_UNDECODED_BYTE_PATTERN.search(cells[index]) for index in self._used_indices):
            self.drop_counts["wrong_encoding"] += 1
            return None
        return [_UNDECODED_BYTE_PATTERN.sub("", cell) for cell in cells]

    def _differs_in_trailing_delimiters(self, cells: list[str]) -> bool:
        """Return whether `cells` is a whole row, followed by more or fewer blank cells than usual.

        If the last column may be blank, a surplus blank cell is also what a shifted row looks like.
        """
        last_index = self.file_format.named_column_count - 1
        is_last_required = last_index in self._used_indices and (
            self.file_format.column_names[last_index] != self.file_format.columns.trip
        )
        last_filled_index = max(index for index, cell in enumerate(cells) if cell.strip())
        return last_filled_index == last_index and (
            is_last_required or len(cells) < self._cell_count
        )


def _has_open_quote(cells: list[str]) -> bool:
    return bool(cells) and cells[-1].endswith("\n")
