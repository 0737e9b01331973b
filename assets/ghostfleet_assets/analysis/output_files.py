"""Writes exports without destroying a file, and without leaving a partial one."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ghostfleet_resources.errors import InputError, StepError

# A spreadsheet evaluates such text even when it is quoted. A signed number is harmless.
_FORMULA_PATTERN = re.compile(r"^(?![+-]\d+(?:\.\d+)?$)(?=[=+\-@\t\r])")


@dataclass(frozen=True)
class ExportResult:
    """What an export wrote.

    Attributes:
        files: The output file, then any that it refers to.
        row_count: The number of rows, of nonempty matrix cells, or of simulated vehicles.
        warnings: What the user should know about the result.
    """

    files: list[Path]
    row_count: int
    warnings: list[str] = field(default_factory=list)


def require_suffix(file: Path, suffixes: Collection[str]) -> None:
    """Raise `InputError` unless the extension of `file`, in any case, is one of `suffixes`."""
    if file.suffix.lower() not in suffixes:
        raise InputError(f"--output {file} must end in {' or '.join(suffixes)}.")


@contextmanager
def stage_outputs(
    files: Sequence[Path], release_directory: Path, *, overwrite: bool
) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `files`, which share a directory. Rename them on success.

    Raises:
        InputError: If a file exists and `overwrite` is not set, or it would change the release.
        StepError: If writing fails.
    """
    output_directory = files[0].parent
    if output_directory.resolve().is_relative_to(release_directory.resolve()):
        raise InputError(
            f"--output {files[0]} is inside the release, which would no longer verify. "
            "Choose another directory."
        )
    for file in files:
        if file.is_dir():
            raise InputError(f"{file} is a directory. Choose another --output.")
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Choose another --output, or pass --overwrite.")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=output_directory) as staging_directory:
            staged_files = [Path(staging_directory, file.name) for file in files]
            yield staged_files
            for staged_file, file in zip(staged_files, files, strict=True):
                staged_file.replace(file)
    except OSError as error:
        raise StepError(f"{files[0]} cannot be written: {error.strerror or error}.") from error


def write_table(table: pd.DataFrame, file: Path) -> None:
    """Write Parquet or CSV, by the extension. Categorical columns are text, and never formulas."""
    text_columns = table.select_dtypes("category").columns
    if file.suffix.lower() == ".parquet":
        table.astype(dict.fromkeys(text_columns, "str")).to_parquet(file, index=False)
        return
    escaped = {
        name: table[name].map(lambda text: _FORMULA_PATTERN.sub("'", text)) for name in text_columns
    }
    pyarrow.csv.write_csv(pa.Table.from_pandas(table.assign(**escaped), preserve_index=False), file)
