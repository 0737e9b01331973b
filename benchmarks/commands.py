"""The time and memory of every command, of the API and of the UI, on the demo and San Francisco.

    python -m benchmarks.commands DATA_DIRECTORY

See `benchmarks.ingest` for DATA_DIRECTORY. The demo starts with no compiled kernels, as it does
after installation. San Francisco is written as one file per day, and its last day arrives later.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from dagster_graphql import DagsterGraphQLClient

from benchmarks.ingest import TIMEZONE, build_fixes_sql
from benchmarks.processes import run_in_subprocess
from ghostfleet import api
from ghostfleet.constants import RELEASE_JOB
from ghostfleet_assets.ingest.readers.sql import quote_literal

_POLL_INTERVAL_S = 0.5


def time_python(label, *arguments, show_output=False):
    """Run Python in a subprocess, and print its wall time, CPU time and peak memory."""
    start_s = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s, cpu_s = time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime
        process.returncode = os.waitstatus_to_exitcode(status)
        suffix = f"  exit status {process.returncode}" if process.returncode else ""
        print(f"{label:32}{wall_s:8.1f}{cpu_s:8.1f}{usage.ru_maxrss / 1e6:6.1f}{suffix}")
        if show_output or process.returncode:
            output.seek(0)
            print(*(f"    {line}" for line in output), sep="")


def time_command(label, *arguments, show_output=False):
    """Time one `ghostfleet` command."""
    time_python(label, "-m", "ghostfleet", *arguments, show_output=show_output)


def time_non_spending_commands(workspace_directory):
    """Time the commands that neither spend nor publish."""
    release = api.releases(workspace_directory)[-1]
    for name in ("inspect", "doctor", "budget", "audit", "prune"):
        time_command(name, name, workspace_directory)
    time_command("budget --dry-run", "budget", workspace_directory, "--dry-run")
    time_command("verify", "verify", release)
    time_command("check", "check", workspace_directory, release / "trajectories.parquet")
    time_command("run --if-new, with nothing new", "run", workspace_directory, "--if-new")


def time_interfaces(workspace_directory):
    """Time a run that samples, validates and publishes from the stored model, in each interface."""
    time_command("run again", "run", workspace_directory)
    script = "import sys, ghostfleet.api as api; api.run(sys.argv[1], quiet=True)"
    time_python("the same from Python", "-c", script, workspace_directory)
    with socket.create_server(("127.0.0.1", 0)) as server:
        host, port = server.getsockname()
    with api.serve_ui(workspace_directory, port=port) as ui:
        headers = {"Authorization": f"Bearer {ui.url.rpartition('=')[2]}"}
        client, start_s = DagsterGraphQLClient(host, port, headers=headers), time.perf_counter()
        run_id = client.submit_job_execution(RELEASE_JOB)
        while (status := client.get_run_status(run_id).name) not in ("SUCCESS", "FAILURE"):
            time.sleep(_POLL_INTERVAL_S)
        print(f"{'the same from the UI':32}{time.perf_counter() - start_s:8.1f}  {status}")


def write_daily_files(fleet_file, output_directory):
    """Write San Francisco's fixes as CSV, in one subdirectory for each local day."""
    rows_sql = f"""SELECT * EXCLUDE (t), t AS timestamp,
        (to_timestamp(t) AT TIME ZONE '{TIMEZONE}')::DATE AS day
        FROM ({build_fixes_sql(fleet_file)})"""
    duckdb.sql(
        f"COPY ({rows_sql}) TO {quote_literal(output_directory)} (FORMAT csv, PARTITION_BY day)"
    )


def time_san_francisco(city_directory, temp_directory):
    """Time a first and an incremental run, and return the workspace's directory."""
    workspace_directory, gps_directory = temp_directory / "sf", temp_directory / "gps"
    run_in_subprocess(write_daily_files, city_directory / "fleet.parquet", gps_directory)
    last_day = max(gps_directory.iterdir()).move_into(temp_directory)
    roads_file = city_directory / "roads.graphml.gz"
    inputs = ("--gps", gps_directory, "--roads", roads_file, "--timezone", TIMEZONE)
    time_command("init", "init", workspace_directory, *inputs)
    time_command("run", "run", workspace_directory, show_output=True)
    last_day.move_into(gps_directory)
    time_command("one more day", "run", workspace_directory, "--if-new", show_output=True)
    return workspace_directory


def main(data_directory, temp_directory):
    """Print the table of timings."""
    os.environ["NUMBA_CACHE_DIR"] = str(temp_directory / "kernels")
    print(f"{'':32}{'wall s':>8}{'CPU s':>8}{'GB':>6}")
    time_command("--help", "--help")
    time_python("loading the definitions", "-c", "import ghostfleet.definitions")
    demo_directory = temp_directory / "demo"
    time_command("demo", "demo", demo_directory, show_output=True)
    time_non_spending_commands(demo_directory)
    time_interfaces(demo_directory)
    print("\nSan Francisco")
    workspace_directory = time_san_francisco(data_directory / "san-francisco", temp_directory)
    time_non_spending_commands(workspace_directory)
    time_interfaces(workspace_directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
