"""How the kernels are compiled, and how they lay a grid out in memory.

A field is one flat vector with two empty rows above and below the grid and an empty cell after
each row, so that cell i has the neighbours i ± 1 and i ± width and loops need no edge cases.
A face is stored with the cell to its west or north. Indices are unsigned, because numba's check
for negative ones would stop the loops from being vectorised.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from ..base import digest

# Reordering sums and fusing multiplications is allowed; assuming that there are no NaNs is not.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
allocating_entry_point = njit(cache=True, **_OPTIONS)
# The others work on arrays that NumPy made, and so need not count references. A kernel is compiled
# into the entry point that calls it, and cached with that.
_KERNEL = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
kernel = njit(**_KERNEL)
# For sums whose order was chosen for speed.
kernel_as_written = njit(**_KERNEL | {"fastmath": {"contract"}})
#: An unsigned integer, which NumPy's type stubs would not let `range` take.
type Index = Any
index: Any = np.uint64
ONE = index(1)


def entry_point[Function: Callable[..., object]](*modules: str) -> Callable[[Function], Function]:
    """Compile and cache a function that calls the kernels of these modules.

    numba's cache notices edits to the function's own file only, so their text joins its name.
    """
    texts = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in modules)
    version = digest(*texts)[:12]

    def compiled(function: Function) -> Function:
        function.__qualname__ += f"_{version}"
        return njit(cache=True, _nrt=False, **_OPTIONS)(function)

    return compiled


def padded(field: np.ndarray, outside: float = 0.0) -> np.ndarray:
    rows, columns = field.shape
    result = np.full((rows + 4, columns + 1), outside)
    result[2:-2, :-1] = field
    return result.ravel()


def cropped(vectors: np.ndarray, columns: int) -> np.ndarray:
    """The inverse of `padded`, on the last axis."""
    return vectors.reshape(*vectors.shape[:-1], -1, columns + 1)[..., 2:-2, :-1]


def positions(cells: np.ndarray, columns: int) -> np.ndarray:
    """Where the cells with these flat indices of the grid lie in a padded vector."""
    return (cells + cells // columns + 2 * (columns + 1)).astype(index)


@kernel
def inner(vector: np.ndarray, width: Index) -> range:
    """The positions between the empty rows."""
    return range(width + width, index(vector.size) - width - width)


@kernel
def fill(target: np.ndarray, value: float) -> None:
    for i in range(target.size):
        target[i] = value


@kernel
def copy(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(target.size):
        target[i] = source[i]


@kernel
def add(target: np.ndarray, weight: float, source: np.ndarray) -> None:
    for i in range(target.size):
        target[i] += weight * source[i]
