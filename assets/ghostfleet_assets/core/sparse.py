"""Row operations on sparse matrices."""

import numpy as np
from scipy.sparse import csr_array

from ghostfleet_assets.core import ragged


def clip_rows(matrix: csr_array, max_norm: float) -> csr_array:
    """Return a copy whose rows have L2 norm at most `max_norm`. Non-finite entries become 0."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    matrix.data = np.nan_to_num(matrix.data, posinf=0, neginf=0)
    row_norms = np.sqrt(ragged.sum_rows(matrix.indptr, matrix.data**2))
    matrix.data *= np.repeat(max_norm / np.maximum(row_norms, max_norm), np.diff(matrix.indptr))
    return matrix
