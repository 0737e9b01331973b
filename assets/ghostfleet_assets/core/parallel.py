"""Numba kernel decorators, thread-pool maps and progress tracking."""

from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, cast

import numba
from numba.extending import register_jitable

from ghostfleet_assets.core.progress_display import iter_with_progress
from ghostfleet_resources.cpus import get_cpu_count as get_cpu_count


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with Numba. It releases the GIL, so threads scale.

    It is cached in `NUMBA_CACHE_DIR`, beside its source or in the user's cache directory. If none
    of them is writable, each process compiles it again.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
    return cast(Function, dispatcher)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline `function` into calling kernels, without reference counting. It must not allocate."""
    return register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function)


def track_progress[T](
    items: Iterable[T], label: str | None, *, total: int | None = None
) -> Iterable[T]:
    """Wrap `items` so that a slow loop reports its progress. Thread-safe and nestable.

    Args:
        items: The loop's items.
        label: The text shown beside the progress. `None` disables the output.
        total: The number of items. Defaults to `len(items)` where that exists.
    """
    if label is None:
        return items
    if total is None and isinstance(items, Sized):
        total = len(items)
    return iter_with_progress(items, label, total)


def map_in_order[Item, T](function: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """Yield `function(item)` in order, computed in a thread pool.

    At most two results per CPU are buffered, so a long stream is never held in memory.
    """
    with ThreadPoolExecutor(worker_count := get_cpu_count()) as pool:
        yield from pool.map(function, items, buffersize=2 * worker_count)


def map_chunks[T](
    function: Callable[[int, int], T], count: int, *, chunk_size: int, label: str | None = None
) -> list[T]:
    """Return `function(start, stop)` for each chunk of `range(count)`, computed in a thread pool.

    There is always at least one result: `count == 0` calls `function(0, 0)`.
    """
    if count <= chunk_size:
        return [function(0, count)]
    starts = range(0, count, chunk_size)
    results = map_in_order(lambda start: function(start, min(start + chunk_size, count)), starts)
    return list(track_progress(results, label, total=len(starts)))
