"""The posterior density with a surrogate in the simulator's place."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.replace import graph_replace

from ...surrogates.base import Surrogate
from ...surrogates.op import apply_surrogate
from ..cut_model import CutModel


class Density:
    """Compiled once; `refill` then puts in the weights of each newly trained surrogate."""

    def __init__(self, cut: CutModel, surrogate: Surrogate) -> None:
        self.cut, self.surrogate = cut, surrogate
        self.weights = {
            name: pytensor.shared(array, name=f"surrogate_{name}")
            for name, array in surrogate.weights.items()
        }
        self._no_shift = np.zeros(len(surrogate.points))
        self._y = apply_surrogate(surrogate, cut.x, self.weights)

    def refill(self, surrogate: Surrogate) -> None:
        self.surrogate = surrogate
        for name, variable in self.weights.items():
            variable.set_value(surrogate.weights[name])

    def graph(self, u: Any, shift: Any = 0.0) -> Any:
        """The log density at `u`, with `shift` added to the surrogate's predictions."""
        logp = graph_replace(self.cut.logp, {self.cut.y: self._y + shift}, strict=False)
        logp = graph_replace(logp, {self.cut.switches: pt.constant(self.cut.setting)}, strict=False)
        return graph_replace(logp, {self.cut.u: self.cut.u.type.filter_variable(u)})

    @cached_property
    def _function(self) -> Any:
        u, shift = self.cut.u.type(), self.cut.y.type()
        logp = self.graph(u, shift)
        outputs = [logp, *pt.grad(logp, [u, shift], disconnected_inputs="ignore")]
        outputs.append(
            graph_replace(
                self.cut.x,
                {self.cut.u: u, self.cut.switches: pt.constant(self.cut.setting)},
                strict=False,
            )
        )
        return compile_graph([u, shift], outputs, mode="NUMBA", trust_input=True)

    def __call__(self, u: np.ndarray, shift: np.ndarray | None = None) -> list[np.ndarray]:
        """The log density, its gradients by `u` and by the predictions, and the inputs `x`."""
        return self._function(np.ascontiguousarray(u), self._no_shift if shift is None else shift)

    def inputs_at(self, u: np.ndarray) -> np.ndarray:
        return np.array([self(row)[3] for row in u])

    def noise(self, u: np.ndarray, step: np.ndarray) -> np.ndarray:
        """For each point, the standard deviation of a normal error that would bend the log
        density at `u` as the likelihood does; measured over about `step` either way."""
        step = step.copy()
        for _ in range(2):  # the second pass measures over the noise that the first found
            for point in range(step.size):
                shift = np.zeros(step.size)
                shift[point] = step[point]
                bend = abs(self(u, shift)[2][point] - self(u, -shift)[2][point]) / (2 * step[point])
                if np.isfinite(bend):
                    step[point] = min(1 / np.sqrt(bend + 1e-300), 30 * step[point])
                else:
                    step[point] /= 30
        return step
