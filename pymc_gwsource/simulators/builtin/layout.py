"""How the kernels lay a grid out in memory.

A field is one flat vector with an empty row above and below the grid and an empty cell after
each row, so that cell i has the neighbours i ± 1 and i ± width and loops need no edge cases.
A face is stored with the cell to its west or north. Indices are unsigned, because numba's check
for negative ones would stop the loops from being vectorised.
"""

from typing import Any

import numpy as np
from numba import njit

# Reordering sums and fusing multiplications is allowed; assuming that there are no NaNs is not.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
entry_point = njit(cache=True, **_OPTIONS)
# Compiled into the entry point that calls it, and cached with that.
kernel = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
index: Any = np.uint64
ONE = index(1)


@kernel
def padded(field: np.ndarray) -> np.ndarray:
    rows, columns = field.shape
    result = np.zeros((rows + 2) * (columns + 1))
    for row in range(rows):
        for column in range(columns):
            result[(row + 1) * (columns + 1) + column] = field[row, column]
    return result


@kernel
def position(cell: int, width: Any) -> Any:
    """Where the cell with this flat index of the grid lies in a padded vector."""
    return cell + cell // (np.int64(width) - 1) + np.int64(width)


@kernel
def inner(vector: np.ndarray, width: Any) -> range:
    """The positions between the two empty rows."""
    return range(width, index(vector.size) - width)
