"""Runs every speed benchmark, each with its baseline: `python -m benchmarks DATA_DIRECTORY`.

See `benchmarks.ingest` and `benchmarks.matching_accuracy` for DATA_DIRECTORY, and
`benchmarks.fastmm_client` for the variable FASTMM_PYTHON.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import write_daily_files
from benchmarks.ingest import TIMEZONE


def run_module(module, *arguments):
    """Run a Python module in a subprocess, under a heading."""
    print(f"\n{module}\n", flush=True)
    subprocess.run([sys.executable, "-um", module, *map(str, arguments)], check=True)


def main(data_directory, temp_directory):
    """Train a model on San Francisco, and run each benchmark."""
    workspace_directory, gps_directory = temp_directory / "sf", temp_directory / "gps"
    city_directory = data_directory / "san-francisco"
    write_daily_files(city_directory / "fleet.parquet", gps_directory)
    roads_file = city_directory / "roads.graphml.gz"
    inputs = ("--gps", gps_directory, "--roads", roads_file, "--timezone", TIMEZONE)
    run_module("ghostfleet", "init", workspace_directory, *inputs)
    run_module("ghostfleet", "run", workspace_directory, "--until", "checkpoint")
    run_module("benchmarks.ingest", data_directory)
    run_module("benchmarks.fingerprints", workspace_directory)
    run_module("benchmarks.matching", workspace_directory)
    run_module("benchmarks.matching_accuracy", data_directory)
    run_module("benchmarks.training", workspace_directory)
    rows = ("default", "200 sampling steps")
    run_module("benchmarks.ablations", workspace_directory, "--rows", *rows)
    run_module("benchmarks.commands", data_directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
