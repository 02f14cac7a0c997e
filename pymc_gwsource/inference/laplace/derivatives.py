"""The first derivatives of a cut model, as functions of vectors."""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from ...ops import INTERPRETED
from ...tape.function import Arrays, TapedFunction
from ..cut_model import CutModel

Graphs = tuple[list[TensorVariable], list[TensorVariable]]


class Derivatives:
    """For the setting of the switches that `cut` holds."""

    # A tape keeps its values in itself, so threads must take turns.
    _turn = threading.Lock()

    def __init__(self, cut: CutModel) -> None:
        self.cut = cut

    def inputs(self, u: np.ndarray) -> np.ndarray:
        return self._call(_inputs, u)[0]

    def through_inputs(self, u: np.ndarray, by_x: np.ndarray) -> np.ndarray:
        """A gradient by the inputs `x` as one by `u`; or a row of each."""
        if by_x.ndim == 1:
            return self._call(_through_inputs, u, by_x)[0]
        with self._turn, np.errstate(all="ignore"):
            return self._rows_through_inputs(self.cut.setting, u, by_x)[0]

    def __call__(self, u: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log density, and its gradients by `u` and by `y`, each with the other held."""
        logp, by_u, by_y = self._call(_slopes, u, y)
        return float(logp), by_u, by_y

    def _call(self, graphs: Callable[[CutModel], Graphs], *vectors: np.ndarray) -> list[np.ndarray]:
        cut = self.cut
        with self._turn:
            if graphs not in cut.functions:
                inputs, outputs = graphs(cut)
                cut.functions[graphs] = TapedFunction(inputs, [cut.switches], outputs)
            if (key := (graphs, cut.setting.tobytes())) not in cut.tapes:
                cut.tapes[key] = cut.functions[graphs].given(vectors, [cut.setting])
            return cut.tapes[key](*vectors)

    @cached_property
    def _rows_through_inputs(self) -> Arrays:
        """Interpreted, since its time goes into a few large products."""
        (u, by_x), (by_u,) = _through_inputs(self.cut)
        rows = pt.tensor(shape=(None, *by_x.type.shape))
        inputs, output = [self.cut.switches, u, rows], vectorize_graph(by_u, {by_x: rows})
        return compile_graph(inputs, [output], mode=INTERPRETED, on_unused_input="ignore")


def _inputs(cut: CutModel) -> Graphs:
    return [cut.u], [cut.x]


def _through_inputs(cut: CutModel) -> Graphs:
    by_x = cut.x.type()
    return [cut.u, by_x], [pt.grad(None, cut.u, known_grads={cut.x: by_x})]


def _slopes(cut: CutModel) -> Graphs:
    slopes = pt.grad(cut.logp, [cut.u, cut.y], disconnected_inputs="ignore")
    return [cut.u, cut.y], [cut.logp, *slopes]
