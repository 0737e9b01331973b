"""Control of torch's CPU thread pool."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def limit_intra_op_threads() -> Iterator[None]:
    """Run each torch operation on one thread, so that whole batches can run in parallel instead.

    The model's operations are too small to benefit from intra-op parallelism, and on a loaded
    machine the intra-op threads spend most of their time synchronizing.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
