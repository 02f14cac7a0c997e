"""A run made in this process, against which a worker's or a store's is judged."""

from collections.abc import Callable

import numpy as np

from .attempt import Run

# What round-off may change on another machine: a part of each value, and of the largest.
_OF_VALUE, _OF_PEAK = 1e-6, 1e-9
# A simulator with random noise is run this often, and may differ by this many times its scatter.
_NOISY_RUNS, _SCATTERS = 4, 10


def detail(run: Run) -> int:
    """How much a run can show of the model. A plume that reaches no well shows nothing."""
    return 0 if run.output is None else len(np.unique(run.output[run.output != 0]))


class Reference:
    """A successful `run`; `repeat` makes it again, should it matter whether it is noisy."""

    def __init__(self, run: Run, repeat: Callable[[np.ndarray], Run]) -> None:
        assert run.output is not None
        self.run, self._output, self._repeat = run, run.output, repeat
        self._scatter: float | None = None

    def difference(self, other: Run) -> str | None:
        """How `other`, a run at the same inputs, differs; None if it does not."""
        here, there = self._output, other.output
        if there is None:
            return f"a failure ({other.message}) in place of a result"
        if there.size != here.size:
            return f"{there.size} values in place of {here.size}"
        excess = self._excess(there)
        if excess.max(initial=0) <= 0 or np.linalg.norm(there - here) <= _SCATTERS * self._noise():
            return None
        point = excess.argmax()
        return f"{there[point]:.8g} in place of {here[point]:.8g} for point {point}"

    def _excess(self, output: np.ndarray) -> np.ndarray:
        size = np.abs(self._output)
        return np.abs(output - self._output) - _OF_VALUE * size - _OF_PEAK * size.max(initial=0)

    def _noise(self) -> float:
        if self._scatter is None:
            outputs = [self._output]
            while len(outputs) < _NOISY_RUNS:
                again = self._repeat(self.run.inputs).output
                if again is None or np.array_equal(again, self._output):
                    break
                outputs.append(again)
            variances = np.var(outputs, axis=0, ddof=1) if len(outputs) > 1 else 0
            self._scatter = float(np.sqrt(np.sum(variances)))
        return self._scatter
