"""Context managers that run Redis, Postgres and workers on the loopback interface."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from ghostfleet_resources.settings.cluster import BROKER_PASSWORD_VARIABLE
from tests.factories.workspaces import change_settings, wait_until

# Debian installs the Postgres server binaries outside PATH.
_PATH = os.pathsep.join([*os.get_exec_path(), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
PROGRAMS = {name: shutil.which(name, path=_PATH) for name in ("redis-server", "initdb", "postgres")}


@dataclass(frozen=True)
class Servers:
    redis_port: int
    postgres_port: int
    secret: str
    """The part of both passwords that URL escaping leaves unchanged."""

    @property
    def password(self):
        return f"{self.secret}/@#"

    @property
    def environment(self):
        return {"PGPASSWORD": self.password, BROKER_PASSWORD_VARIABLE: self.password}

    def enable_cluster(self, workspace, **settings):
        urls = {
            "broker": f"redis://127.0.0.1:{self.redis_port}/0",
            "database": f"postgresql://fleet@127.0.0.1:{self.postgres_port}/postgres",
        }
        change_settings(workspace, cluster={"enabled": True, **urls, **settings})
        return workspace


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def start_servers():
    if missing := [name for name, path in PROGRAMS.items() if not path]:
        pytest.skip(f"a cluster needs Redis and Postgres, and there is no {' or '.join(missing)}")
    servers = Servers(find_free_port(), find_free_port(), secrets.token_hex(8))
    with _start_redis(servers), _start_postgres(servers):
        yield servers


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen
    log_file: Path

    @property
    def name(self):
        return f"{self.process.pid}@{socket.gethostname()}"

    def wait_until_ready(self):
        return _wait_for_output("is ready", self.process, self.log_file)


@contextmanager
def start_worker(workspace, log_file, *queues):
    command = [sys.executable, "-m", "ghostfleet", "worker", workspace.root]
    with _start_process([*command, *(f"--queue={queue}" for queue in queues)], log_file) as process:
        yield Worker(process, log_file)


@contextmanager
def _start_redis(servers):
    options = ["--bind", "127.0.0.1", "--port", servers.redis_port, "--save", ""]
    command = [PROGRAMS["redis-server"], *options, "--requirepass", servers.password]
    with tempfile.TemporaryDirectory() as directory:
        log_file = Path(directory, "log")
        with _start_process(command, log_file, cwd=directory) as process:
            _wait_for_output("Ready to accept", process, log_file)
            yield


@contextmanager
def _start_postgres(servers):
    with tempfile.TemporaryDirectory() as directory:
        data_directory, log_file, password_file = (
            Path(directory, name) for name in ("data", "log", "password")
        )
        password_file.write_text(servers.password)
        process_options = {"cwd": directory}
        if os.geteuid() == 0:  # Postgres will not run as root.
            process_options["user"] = "nobody"
            for path in (directory, password_file):
                shutil.chown(path, "nobody")
        # Dagster connects for each query, and SCRAM is deliberately slow.
        auth_options = ["--username=fleet", "--auth=md5", f"--pwfile={password_file}"]
        initdb_command = [
            PROGRAMS["initdb"],
            data_directory,
            *auth_options,
            "--no-sync",
            "--locale=C",
            "--encoding=UTF8",
        ]
        subprocess.run(initdb_command, check=True, stdout=subprocess.DEVNULL, **process_options)
        options = ["-h", "127.0.0.1", "-p", servers.postgres_port, "-k", "", "-F"]
        command = [PROGRAMS["postgres"], "-D", data_directory, *options]
        with _start_process(
            command, log_file, stop_signal=signal.SIGINT, **process_options
        ) as process:
            _wait_for_output("ready to accept", process, log_file)
            yield


@contextmanager
def _start_process(command, log_file, stop_signal=signal.SIGKILL, **options):
    arguments = list(map(str, command))
    with (
        log_file.open("wb") as output,
        subprocess.Popen(arguments, stdout=output, stderr=output, **options) as process,
    ):
        try:
            yield process
        finally:
            process.send_signal(stop_signal)


def _wait_for_output(text, process, log_file):
    wait_until(lambda: text in log_file.read_text() or process.poll() is not None)
    assert process.poll() is None, log_file.read_text()
