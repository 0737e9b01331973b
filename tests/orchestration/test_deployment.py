"""Running as a service: the systemd units, a read-only install and a CPU quota."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.caching import UserProvidedCacheLocator

from ghostfleet_assets.core.parallel import kernel
from ghostfleet_resources import cpus

UNITS_DIRECTORY = Path(__file__).parents[2] / "docs" / "systemd"
HOST_CPU_COUNT = 64


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd-analyze")
@pytest.mark.parametrize("name", ["daemon", "ui", "worker@"])
def test_systemd_unit_passes_verification(name, tmp_path):
    text = (UNITS_DIRECTORY / f"ghostfleet-{name}.service").read_text()
    unit_file = tmp_path / f"ghostfleet-{name.replace('@', '@gpu')}.service"
    unit_file.write_text(
        text.replace("/opt/ghostfleet/.venv/bin", str(Path(sys.executable).parent))
    )
    result = subprocess.run(
        ["systemd-analyze", "verify", unit_file], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert unit_file.name not in result.stderr  # An unknown key is only a warning.


def add_one(value):
    return value + 1


def test_kernel_compiles_when_no_cache_directory_is_writable(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", UserProvidedCacheLocator.__name__)
    monkeypatch.setattr(numba.config, "CACHE_DIR", os.devnull)
    with pytest.raises(RuntimeError):
        numba.njit(cache=True)(add_one)
    assert kernel(add_one)(1) == 2


def test_kernel_is_cached_when_a_cache_directory_is_writable(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert kernel(add_one)(1) == 2
    assert any(tmp_path.rglob("*.nbc"))


def mock_cgroups(monkeypatch, directory, membership, contents_by_path):
    for path, content in {"membership": membership, **contents_by_path}.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(f"{content}\n")
    monkeypatch.setattr(cpus, "_CGROUP_ROOT", directory)
    monkeypatch.setattr(cpus, "_MEMBERSHIP_FILE", directory / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: HOST_CPU_COUNT)


@pytest.mark.parametrize(
    ("membership", "contents_by_path", "expected_count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, HOST_CPU_COUNT),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        (
            "2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        (
            "1:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            HOST_CPU_COUNT,
        ),
    ],
)
def test_cpu_count_honors_the_cgroup_quota(
    monkeypatch, tmp_path, membership, contents_by_path, expected_count
):
    mock_cgroups(monkeypatch, tmp_path, membership, contents_by_path)
    assert cpus.get_cpu_count() == expected_count


@pytest.mark.parametrize(
    ("environment", "expected_count"), [({}, "3"), ({"OMP_NUM_THREADS": "8"}, "8")]
)
def test_native_threads_follow_the_quota_unless_the_user_sets_them(
    monkeypatch, tmp_path, environment, expected_count
):
    mock_cgroups(monkeypatch, tmp_path, "0::/", {"cpu.max": "300000 100000"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment)
        patch.setattr(cpus, "threadpool_limits", lambda _: None)
        cpus.limit_native_threads()
    assert environment == {"OMP_NUM_THREADS": expected_count}
