"""A DuckDB table over input files of one format."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import duckdb
from duckdb import DuckDBPyConnection

from ghostfleet_assets.core.parallel import map_in_order
from ghostfleet_assets.ingest.readers.file_format import FileFormat
from ghostfleet_assets.ingest.readers.files import GpsFile
from ghostfleet_assets.ingest.readers.sql import (
    Column,
    build_read_parquet_sql,
    quote_list,
    quote_literal,
    quote_paths,
)
from ghostfleet_assets.ingest.readers.text_rows import RegularFile, make_regular_file
from ghostfleet_resources.errors import InputError


@dataclass(frozen=True)
class SourceTable:
    """The unparsed rows of files that have the same format.

    Its columns are `c0`, `c1` and so on, so that no input column name becomes a SQL identifier,
    and `file_index`, the index of the row's file in `files` and `regular_files`.
    """

    connection: DuckDBPyConnection
    file_format: FileFormat
    files: Sequence[GpsFile]
    regular_files: Sequence[RegularFile]

    @classmethod
    @contextmanager
    def open(
        cls,
        connection: DuckDBPyConnection,
        file_format: FileFormat,
        files: Sequence[GpsFile],
        encoding: str,
        temp_directory: Path,
    ) -> Iterator[Self]:
        """Provide the table for a `with` block, in which DuckDB's errors become `InputError`.

        Args:
            connection: The connection that queries the table.
            file_format: The format of `files`.
            files: The input files.
            encoding: The codec of text files.
            temp_directory: Where copies of irregular files are kept until the block ends.
        """
        copy_directory = temp_directory / f".copies-{uuid4().hex}"

        def prepare_file(index: int) -> RegularFile:
            if file_format.delimiter is None:
                return RegularFile(files[index].path)
            copy_path = copy_directory / f"{index}.csv"
            return make_regular_file(files[index], file_format, encoding, copy_path)

        try:
            regular_files = list(map_in_order(prepare_file, range(len(files))))
            source = cls(connection, file_format, files, regular_files)
            try:
                yield source
            except duckdb.Error as error:
                # Not chained: the cause quotes rows and file names.
                raise source._translate_error(error) from None
        finally:
            shutil.rmtree(copy_directory, ignore_errors=True)

    @property
    def label(self) -> str:
        """How messages refer to these files."""
        other_count = len(self.files) - 1
        suffix = f" (and {other_count} more of the same format)" if other_count else ""
        return self.files[0].label + suffix

    @cached_property
    def rows_sql(self) -> str:
        """A subquery of the rows."""
        file_format, paths = self.file_format, [file.path for file in self.regular_files]
        column_count = len(file_format.parquet_types or file_format.column_names)
        names = [f"c{index}" for index in range(column_count)]
        if file_format.delimiter is None:
            scan = build_read_parquet_sql(paths)
        else:
            scan = f"""read_csv({quote_paths(paths)}, hive_partitioning = false,
                auto_detect = false, header = false, skip = {min(file_format.skip_line_count, 1)},
                delim = {quote_literal(file_format.delimiter)}, quote = '"', escape = '"',
                strict_mode = false, columns = {dict.fromkeys(names, "VARCHAR")})"""
        columns = ", ".join(names)
        return f"(SELECT {columns}, file_index FROM {scan} AS rows({columns}))"

    def get_column(self, name: str | None) -> Column:
        """Return the column that the input files call `name`."""
        index = self.file_format.column_names.index(name)
        if not self.file_format.parquet_paths:
            return Column(f"c{index}")
        column_index, *field_indices = self.file_format.parquet_paths[index]
        sql, column_type = f"c{column_index}", self._column_types[column_index]
        for field_index in field_indices:
            sql = f"struct_extract_at({sql}, {field_index + 1})"
            column_type = column_type.children[field_index][1]
        return Column(sql, str(column_type))

    def build_file_column(self, values: Sequence[str]) -> Column:
        """Return a column in which each file's rows have that file's element of `values`."""
        return Column(f"{quote_list(values)}[file_index::BIGINT + 1]")

    @cached_property
    def _column_types(self) -> list[Any]:
        return self.connection.sql(f"FROM {self.rows_sql}").types

    def _translate_error(self, error: duckdb.Error) -> InputError:
        # DuckDB has no exception types for these causes, so only the text distinguishes them.
        message = str(error)
        labels = (file.label for file in self.files if str(file.path) in message)
        if "format specifier" in message:
            reason = "cannot be read, because gps.time_format is not a strptime format"
        elif "No space left" in message:
            reason = "cannot be stored: the workspace's disk is full"
        else:
            reason = (
                f"cannot be read as {self.file_format.name} ({type(error).__name__}). It may be "
                "truncated or corrupt, or still being written"
            )
        return InputError(f"{next(labels, self.label)} {reason}.")
