"""The posterior density with a fitted surrogate standing in for the simulator."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from ...surrogates.base import Surrogate
from ...tape.function import Arrays, TapedFunction
from ..cut_model import CutModel

# Points this far apart are moved together when the noise is measured. A prime, so that a
# table's regular layout does not put them all in one well.
_PROBE_STRIDE = 61


@dataclass(frozen=True)
class StandIn:
    """For one surrogate and one setting of the switches.

    Args:
        evaluate: Takes `u` and a shift of the predictions. Gives the log density, its gradients
            by `u` and by the predictions, and the inputs `x`.
    """

    surrogate: Surrogate
    evaluate: Arrays
    no_shift: np.ndarray

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        logp, by_u, _, _ = self.evaluate(u, self.no_shift)
        return float(logp), by_u

    def inputs_at(self, u: np.ndarray) -> np.ndarray:
        x = [self.evaluate(row, self.no_shift)[3] for row in u.reshape(-1, u.shape[-1])]
        return np.reshape(x, (*u.shape[:-1], self.surrogate.trained_on.shape[1]))

    def predict(self, u: np.ndarray) -> np.ndarray:
        return self.surrogate.predict(self.inputs_at(u))

    def noise(self, u: np.ndarray, step: np.ndarray) -> np.ndarray:
        """For each point, the standard deviation of a normal error that would bend the log
        density at `u` as the likelihood does; measured over about `step` either way."""
        groups = np.arange(step.size) % _PROBE_STRIDE
        for _ in range(2):  # the second pass measures over the noise that the first found
            bend = np.empty(step.size)
            for group in np.unique(groups):
                shift = np.where(moved := groups == group, step, 0)
                with np.errstate(invalid="ignore"):
                    change = self.evaluate(u, shift)[2] - self.evaluate(u, -shift)[2]
                bend[moved] = np.abs(change / (2 * step))[moved]
            step = np.where(
                np.isfinite(bend), np.fmin((bend + 1e-300) ** -0.5, 30 * step), step / 30
            )
        return step


class StandIns:
    """Makes them for one model. Its graph is built once for each kind of surrogate."""

    def __init__(self) -> None:
        self._functions: dict[type, TapedFunction] = {}

    def __call__(self, cut: CutModel, surrogate: Surrogate) -> StandIn:
        if type(surrogate) not in self._functions:
            self._functions[type(surrogate)] = _function(cut, surrogate)
        no_shift = np.zeros(cut.size)
        evaluate = self._functions[type(surrogate)].given(
            [np.zeros(len(cut.owners)), no_shift], [cut.setting, *surrogate.weights.values()]
        )
        return StandIn(surrogate, evaluate, no_shift)


def _function(cut: CutModel, surrogate: Surrogate) -> TapedFunction:
    weights = {name: pt.tensor(shape=(None,) * a.ndim) for name, a in surrogate.weights.items()}
    shift = cut.y.type()
    y = pt.specify_shape(surrogate.evaluate(pt, weights, cut.x), cut.size) + shift
    logp = graph_replace(cut.logp, {cut.y: y}, strict=False)
    gradients = pt.grad(logp, [cut.u, shift], disconnected_inputs="ignore")
    return TapedFunction(
        [cut.u, shift], [cut.switches, *weights.values()], [logp, *gradients, cut.x]
    )
