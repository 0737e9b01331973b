"""The source hash that cache keys include."""

import sys

import pytest

from ghostfleet_resources.storage.hashing import hash_source_code

SOURCES = {
    "__init__.py": "",
    "stage/__init__.py": "",
    "stage/assets.py": "from example.later import publish\n",
    "stage/checks.py": "import example.later\n",
    "stage/logic.py": (
        "import json\n"
        "from example.core import (\n    arrays,\n    trips as trip_types,\n)\n"
        "def run():\n    from example.lazy import load\n"
    ),
    "core/__init__.py": "",
    "core/arrays.py": "from .ragged import split\n",
    "core/ragged.py": "import example.core.arrays\n",
    "core/trips.py": "",
    "core/unused.py": "",
    "lazy.py": "",
    "later.py": "",
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        file = tmp_path / "example" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "example"


@pytest.mark.parametrize(
    ("target", "expected_ignored"),
    [
        ("example", set()),
        ("example.stage", {"core/unused.py", "later.py"}),
        (
            "example.stage.logic",
            {"core/unused.py", "later.py", "stage/assets.py", "stage/checks.py"},
        ),
    ],
)
def test_hash_source_code_covers_exactly_transitive_imports(
    package_directory, target, expected_ignored
):
    ignored = set()
    for name, source in SOURCES.items():
        previous_hash = hash_source_code(target)
        (package_directory / name).write_text(f"{source}# Edited.\n")
        if hash_source_code(target) == previous_hash:
            ignored.add(name)
    assert ignored == expected_ignored
    assert "example" not in sys.modules


def test_hash_source_code_rejects_unknown_module(package_directory):
    with pytest.raises(ModuleNotFoundError):
        hash_source_code("example.absent")
