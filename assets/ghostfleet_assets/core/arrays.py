"""Array type aliases, and the `.npz` serialization of dataclasses of arrays."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, Union, get_args, get_origin, get_type_hints
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.storage.format_version import require_supported_version

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_VERSION_KEY = "FORMAT_VERSION"
"""Also the class attribute that holds a stored class's version; 1 if it has none."""


@dataclasses.dataclass(frozen=True)
class StoredKey:
    """The `.npz` key of a dataclass field, given as `Annotated[Ints, StoredKey("offsets")]`.

    The key is part of the stored format, so it stays the same when the field is renamed. A field
    with a default value may be absent from a file.
    """

    name: str


class _StoredField(NamedTuple):
    name: str
    key: str
    type: Any
    has_default: bool


def save_arrays(value: object, file: Path | IO[bytes]) -> None:
    """Write a dataclass of arrays, scalars, nested dataclasses and dicts of them as `.npz`."""
    arrays = {_VERSION_KEY: getattr(value, _VERSION_KEY, 1), **dict(_flatten_arrays(value, ""))}
    np.savez(file, allow_pickle=False, **arrays)


def load_arrays[T](cls: type[T], file: Path | IO[bytes], **known_fields: object) -> T:
    """Read an instance of `cls`. Only the arrays that `cls` declares are loaded.

    `known_fields` supplies fields that the file lacks, as when it is migrated.

    Raises:
        StorageError: If the file is missing, corrupt or has a newer format version.
    """
    source = file if isinstance(file, Path) else cls.__name__
    try:
        # Unlike `np.load`, this closes a corrupt file, and it accepts paths too.
        with NpzFile(file) as arrays:  # type: ignore[arg-type]
            stored_version = int(arrays.get(_VERSION_KEY, 1))
            require_supported_version(source, stored_version, getattr(cls, _VERSION_KEY, 1))
            loaded: T = _build_value(cls, arrays, "", **known_fields)
    except (OSError, EOFError, BadZipFile, KeyError, ValueError, RuntimeError) as error:
        raise StorageError(f"{source} is missing or damaged. Restore it from a backup.") from error
    return loaded


@cache
def _list_stored_fields(cls: Any) -> list[_StoredField]:
    hints, stored_fields = get_type_hints(cls, include_extras=True), []
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        keys = [key for key in getattr(hint, "__metadata__", ()) if isinstance(key, StoredKey)]
        if not keys:
            raise TypeError(f"{cls.__name__}.{field.name} is stored, but has no StoredKey.")
        has_default = dataclasses.MISSING is not field.default or callable(field.default_factory)
        stored_type = hint.__origin__
        if get_origin(stored_type) is Union:  # `T | None`; `None` is stored by omission.
            stored_type = get_args(stored_type)[0]
        stored_fields.append(_StoredField(field.name, keys[0].name, stored_type, has_default))
    return stored_fields


def _flatten_arrays(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value):
        cls: Any = type(value)
        value = {field.key: getattr(value, field.name) for field in _list_stored_fields(cls)}
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flatten_arrays(member, f"{prefix}{key}.")
    elif value is not None:
        yield prefix.removesuffix("."), value


def _has_key(arrays: Mapping[str, Any], key: str) -> bool:
    return key in arrays or any(name.startswith(f"{key}.") for name in arrays)


def _build_value(
    hint: Any, arrays: Mapping[str, Any], prefix: str, /, **known_fields: object
) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        members = {
            field.name: _build_value(field.type, arrays, f"{prefix}{field.key}.")
            for field in _list_stored_fields(hint)
            if field.name not in known_fields
            and (not field.has_default or _has_key(arrays, prefix + field.key))
        }
        return hint(**members, **known_fields)
    if get_origin(hint) is dict:
        member_type = get_args(hint)[1]
        keys = [key.removeprefix(prefix) for key in arrays if key.startswith(prefix)]
        if not dataclasses.is_dataclass(member_type):
            return {key: arrays[prefix + key] for key in keys}
        names = dict.fromkeys(key.partition(".")[0] for key in keys)
        return {name: _build_value(member_type, arrays, f"{prefix}{name}.") for name in names}
    array = arrays[prefix.removesuffix(".")]
    return array.item() if array.ndim == 0 else array
