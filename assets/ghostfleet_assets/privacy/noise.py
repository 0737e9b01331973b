"""The only source of privacy randomness. It comes from the operating system and has no seed."""

import os

import numpy as np
import opendp.prelude as dp
from scipy.special import ndtri

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.parallel import map_chunks

dp.enable_features("contrib")


def add_discrete_gaussian(values: Ints, scale: float) -> Ints:
    """Add independent discrete Gaussian noise of the given scale to each of `values`.

    OpenDP samples exactly, in integers, so floating-point rounding cannot leak the input. For
    `values` of L2 sensitivity s, the result is (s / scale)^2 / 2 zero-concentrated DP. The caller
    must bound s and record the spend first.
    """
    domain = dp.vector_domain(dp.atom_domain(T="i64"))
    mechanism = dp.m.make_gaussian(domain, dp.l2_distance(T="f64"), scale)
    return np.array(mechanism(values.tolist()), dtype=np.int64)


def sample_standard_normal(count: int) -> Floats:
    """Return `count` standard normal samples for DP-SGD. The caller scales them and stores none.

    Each is the scaled sum of four samples. One floating-point sample leaves gaps in its range,
    from which an attacker could infer the value that it was added to.
    """

    def sample_chunk(start: int, stop: int) -> Floats:
        samples: Floats = ndtri(_sample_uniform(4 * (stop - start))).reshape(4, -1).sum(axis=0) / 2
        return samples

    return np.concatenate(map_chunks(sample_chunk, count, chunk_size=32_768))


def sample_poisson_batch(count: int, rate: float) -> Ints:
    """Select each index in `range(count)` independently with probability `rate`.

    Privacy amplification by subsampling holds only if the caller keeps the selection secret and
    `rate` does not exceed the accounted sample rate.
    """
    return np.flatnonzero(_sample_uniform(count) < rate)


def _sample_uniform(count: int) -> Floats:
    """Return `count` uniform samples from the open interval (0, 1)."""
    bits = np.frombuffer(os.urandom(8 * count), dtype=np.uint64) >> np.uint64(12)
    return (bits + 0.5) / 2**52
