"""Length bucketing: groups trips of similar length into padded batches."""

from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.core.arrays import Ints

_LENGTH_MULTIPLE = 4
"""The U-Net halves the sequence length twice."""
_MIN_BATCH_TOKENS = 1000
"""The fixed overhead of a batch equals the cost of about this many tokens."""


@dataclass(frozen=True)
class LengthBucketer:
    """Splits trips into batches of about `tokens_per_batch` tokens, padding included."""

    tokens_per_batch: int

    def split_batches(self, trip_indices: Ints, step_counts: Ints) -> list[Ints]:
        """Partition `trip_indices` into batches, longest trips first.

        `step_counts` is indexed by trip. A small input gets smaller batches, to reduce padding.
        """
        remaining = trip_indices[np.argsort(-step_counts[trip_indices], kind="stable")]
        token_count = int(step_counts[trip_indices].sum())
        token_limit = min(self.tokens_per_batch, max(token_count, _MIN_BATCH_TOKENS))
        batches = []
        while len(remaining):
            batch_size = max(1, token_limit // get_padded_length(step_counts[remaining[:1]]))
            batches.append(remaining[:batch_size])
            remaining = remaining[batch_size:]
        return batches


def get_padded_length(step_counts: Ints) -> int:
    """Return the sequence length of a batch whose trips have `step_counts` steps."""
    return -(-int(step_counts.max()) // _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE
