"""The check that a rewritten deck, at the model's own values, gives what the untouched one does."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ..base import SimulationError
from .screens import Saved

#: A solver stops at a change below its tolerance, which may leave an error several times that.
_TOLERANCES = 10
#: Of the range of the values; covers single precision, and split time steps.
_SHARE = 1e-4

_LOCKS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
_FAULTS: dict[str, str] = {}


class Rehearsal:
    """Has a check made once for all threads, or once in each worker that it reaches sooner."""

    def __init__(self) -> None:
        self._key, self._passed = uuid.uuid4().hex, False

    def ensure(self, check: Callable[[], None]) -> None:
        if self._passed:
            return
        with _LOCKS[self._key]:
            if self._key not in _FAULTS:
                try:
                    check()
                    _FAULTS[self._key] = ""
                except SimulationError as error:
                    if isinstance(error.__cause__, OSError):  # an outage may pass
                        raise
                    _FAULTS[self._key] = str(error)
        if _FAULTS[self._key]:
            raise SimulationError(
                "Before its first run, the model is run at its own values, both as it stands and "
                f"as rewritten for the bindings. {_FAULTS[self._key]}"
            )
        self._passed = True


def require_agreement(
    what: str, plain: Saved, rewritten: Saved, times: np.ndarray, tolerance: float
) -> None:
    """Compare every cell at `times`; `tolerance` is the solver's."""
    cells = np.arange(plain.initial.size)
    expected, found = (
        np.array([each.at(cells, np.full(cells.size, time)) for time in times])
        for each in (plain, rewritten)
    )
    wet = expected[~np.isnan(expected)]
    allowed = _TOLERANCES * tolerance + _SHARE * (np.ptp(wet) if wet.size else 0)
    gap = np.nan_to_num(np.abs(found - expected))
    gap[np.isnan(found) != np.isnan(expected)] = np.inf
    if (gap > allowed + 1e-6 * np.nan_to_num(np.abs(expected))).any():
        time, cell = np.unravel_index(gap.argmax(), gap.shape)
        layer, column = divmod(int(cell), plain.values.shape[2])
        raise SimulationError(
            f"The two differ: the {what} in cell {column} of layer {layer}, counted from 0, is "
            f"{expected[time, cell]:.6g} and {found[time, cell]:.6g} at time {times[time]:g}. The "
            "model uses a feature that the rewriting loses. Remove bindings one by one to find "
            "it, or wrap the model with gw.Simulator."
        )
