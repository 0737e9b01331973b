"""Content hashes, source code hashes and random ids, from which artifacts get their names."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from pydantic_core import to_json

_PROJECT_PACKAGES = ("ghostfleet", "ghostfleet_assets", "ghostfleet_resources")
_WIRING_FILES = ("assets.py", "checks.py")
# Every run hashes its stages, and this is much faster than building their syntax trees.
_IMPORT_STATEMENT = re.compile(
    r"^[ \t]*(?:from (?P<source>[\w.]+) )?import (?P<names>\([^)]*\)|.+)", re.MULTILINE
)


def hash_file(file: Path) -> str:
    """Return the SHA-256 of `file` in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_cache_key(*inputs: object) -> str:
    """Hash JSON-serializable `inputs`. A key derived from real data must stay in `private/`."""
    return hashlib.sha256(to_json(inputs)).hexdigest()[:32]


def generate_id() -> str:
    """Return a unique id that sorts by creation time and is independent of the data."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"Z-{secrets.token_hex(3)}"


def hash_source_code(package_or_module: str) -> str:
    """Hash a package or module together with every project module that it imports, transitively.

    Cache keys include this, so that changed code never reuses an old result. Nothing is imported,
    and imports inside functions count. The Dagster wiring in `assets.py` and `checks.py` is hashed,
    but its imports are not followed, since they reach every stage.

    Args:
        package_or_module: A dotted name, such as "ghostfleet_assets.ingest".

    Raises:
        ModuleNotFoundError: If there is no such package or module.
    """
    packages = {*_PROJECT_PACKAGES, package_or_module.partition(".")[0]}
    pending_modules = list(_list_modules(package_or_module))
    visited_modules, digests = set(), {}
    while pending_modules:
        module = pending_modules.pop()
        if module in visited_modules or module.partition(".")[0] not in packages:
            continue
        visited_modules.add(module)
        pending_modules.append(module.rpartition(".")[0])  # An import runs the parent packages.
        if file := _find_source_file(module):
            status = file.stat()
            digests[module], imports = _scan_source(
                module, file, status.st_mtime_ns, status.st_size
            )
            if file.name not in _WIRING_FILES:
                pending_modules += imports
    return compute_cache_key(sorted(digests.items()))


def _list_modules(package_or_module: str) -> Iterator[str]:
    file = _find_source_file(package_or_module)
    if file is None:
        raise ModuleNotFoundError(f"No module named {package_or_module!r}", name=package_or_module)
    yield package_or_module
    if file.name == "__init__.py":
        for source_file in file.parent.rglob("*.py"):
            components = source_file.relative_to(file.parent).with_suffix("").parts
            yield ".".join((package_or_module, *components)).removesuffix(".__init__")


def _find_source_file(module: str) -> Path | None:
    """Return None if `module` names something else, such as a function."""
    package, *components = module.split(".")
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    if not components:
        return Path(spec.origin)
    path = Path(spec.origin).parent.joinpath(*components)
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


@cache
def _scan_source(module: str, file: Path, mtime_ns: int, size: int) -> tuple[str, list[str]]:
    """Return the SHA-256 of `file`, and the dotted names that it imports.

    `mtime_ns` and `size` only key the cache, so that a running worker notices an upgrade.
    """
    content = file.read_bytes()
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    imports = []
    for statement in _IMPORT_STATEMENT.finditer(content.decode()):
        prefix = f"{resolve_name(statement['source'], package)}." if statement["source"] else ""
        names = re.findall(r"\w+(?:\.\w+)*|\*", statement["names"])
        imports += [prefix + name for name in names]
    return hashlib.sha256(content).hexdigest(), imports
