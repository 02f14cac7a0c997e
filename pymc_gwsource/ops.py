"""The PyTensor side of forward models."""

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import Mode
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op, OutputStorageType
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor import TensorLike, TensorVariable

from .forward import ForwardModel
from .simulators.base import BaseSimulator, SimulationError
from .simulators.gradient import DifferentiableSimulator, Linearisation

#: For graphs that run too seldom to repay compilation.
INTERPRETED = Mode(linker="py", optimizer="fast_compile")


def as_tensors(model: ForwardModel, given: Mapping[str, TensorLike]) -> dict[str, TensorVariable]:
    """Any expressions as float64 tensors with the shapes that `model` takes, in its order."""
    tensors = {}
    for name in model.input_names(given):
        tensor = pt.as_tensor(given[name], allow_xtensor_conversion=True).astype("float64")
        shape = model.shape_of(name, tensor.type.shape)
        tensors[name] = pt.specify_shape(
            tensor if tensor.ndim == len(shape) else tensor.reshape(shape), shape
        )
    return tensors


def flatten_tensors(tensors: Iterable[TensorVariable]) -> TensorVariable:
    """One vector, laid out as `forward.flatten` does."""
    return pt.concatenate([tensor.ravel() for tensor in tensors])


def draw_values(variables: list[Variable], draws: int, random_seed: Any) -> list[np.ndarray]:
    """Joint draws of random `variables`, each stacked along a new first axis."""
    seed = int(np.random.default_rng(random_seed).integers(2**31))
    draw = compile_graph([], variables, random_seed=seed, mode=INTERPRETED)
    return [np.array(values) for values in zip(*(draw() for _ in range(draws)), strict=True)]


class _RecentRuns:
    """A simulator's latest runs, from which their gradients are taken.

    One is kept at first, and one more whenever a gradient comes too late for its run, as it does
    when chains share the process or a model calls the simulator twice.
    """

    MOST = 32

    def __init__(self) -> None:
        self._runs: dict[bytes, Linearisation | None] = {}
        self._kept, self._lock = 1, threading.Lock()

    def run(
        self, simulator: DifferentiableSimulator, numbers: Mapping[str, np.ndarray]
    ) -> Linearisation | None:
        """None if the run fails."""
        try:
            run = simulator.linearise(**numbers)
        except (SimulationError, ValueError) as error:
            run = None
            self.report(simulator, error)
        with self._lock:
            self._runs.pop(key := self._key(numbers), None)
            self._runs[key] = run
            if len(self._runs) > self._kept:
                del self._runs[next(iter(self._runs))]
        return run

    def recall(
        self, simulator: DifferentiableSimulator, numbers: Mapping[str, np.ndarray]
    ) -> Linearisation | None:
        with self._lock:
            if (key := self._key(numbers)) in self._runs:
                return self._runs[key]
            self._kept = min(self._kept + 1, self.MOST)
        return self.run(simulator, numbers)

    def report(self, simulator: DifferentiableSimulator, error: Exception) -> None:
        with self._lock:
            count = simulator.failures = simulator.failures + 1
        if str(count).rstrip("0") == "1":  # the first, the tenth, the hundredth
            warnings.warn(
                f"The simulator has failed {count} time(s) in this process. It gives NaN there, "
                f"which samplers reject and NUTS counts as a divergence. The latest: {error}",
                stacklevel=1,
            )

    @staticmethod
    def _key(numbers: Mapping[str, np.ndarray]) -> bytes:
        return b"".join(np.asarray(value).tobytes() for value in numbers.values())


# Kept outside the Ops, which are pickled, and merged with their equals.
_RECENT: WeakKeyDictionary[object, _RecentRuns] = WeakKeyDictionary()


class _SimulatorCall(Op):
    __props__ = ("identity", "names")
    #: Tells the step methods to spend one evaluation per step.
    expensive = True

    def __init__(self, simulator: BaseSimulator, names: tuple[str, ...]) -> None:
        self.simulator, self.names = simulator, names
        self.identity = simulator.identity
        self.size = None if simulator.points is None else len(simulator.points)

    def _recent(self) -> tuple[_RecentRuns, DifferentiableSimulator]:
        recent = _RECENT.setdefault(self.simulator, _RecentRuns())
        return recent, cast(DifferentiableSimulator, self.simulator)

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False  # compiling a graph must never cost a run


class SimulatorOp(_SimulatorCall):
    """One call of a simulator, which `gw.invert` finds and replaces.

    Where a differentiable simulator fails, the Op gives NaN, so that a chain can go on.
    """

    def make_node(self, *tensors: Variable) -> Apply:
        return Apply(self, list(tensors), [pt.tensor(dtype="float64", shape=(self.size,))])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], output_storage: OutputStorageType
    ) -> None:
        numbers = dict(zip(self.names, inputs, strict=True))
        if getattr(self.simulator, "differentiable", False):
            recent, simulator = self._recent()
            run = recent.run(simulator, numbers)
            output_storage[0][0] = (
                run.predictions.copy() if run else np.full(self.size or 0, np.nan)
            )
        else:
            output_storage[0][0] = self.simulator.run(**numbers)

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        if getattr(self.simulator, "differentiable", False):
            gradient = SimulatorGradientOp(self.simulator, self.names)
            return gradient.make_node(*inputs, *outputs, *cotangents).outputs
        advice = "This simulator has no gradient. Use gw.invert, a surrogate, or gw.ISIC."
        return [grad_not_implemented(self, i, value, advice) for i, value in enumerate(inputs)]

    def __str__(self) -> str:
        return f"Simulator({', '.join(self.names)})"


class SimulatorGradientOp(_SimulatorCall):
    """Takes a call's inputs, its predictions (only so as to come second) and their cotangents."""

    def make_node(self, *tensors: Variable) -> Apply:
        return Apply(self, list(tensors), [tensor.type() for tensor in tensors[:-2]])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], output_storage: OutputStorageType
    ) -> None:
        recent, simulator = self._recent()
        numbers = dict(zip(self.names, inputs[:-2], strict=True))
        run, cotangents, gradients = recent.recall(simulator, numbers), inputs[-1], {}
        if run and np.isfinite(cotangents).all():
            try:
                gradients = run.pullback(cotangents)
            except SimulationError as error:
                recent.report(simulator, error)
        for cell, (name, value) in zip(output_storage, numbers.items(), strict=True):
            cell[0] = np.full(np.shape(value), gradients.get(name, np.nan))

    def __str__(self) -> str:
        return f"SimulatorGradient({', '.join(self.names)})"


@numba_funcify.register(_SimulatorCall)
def _call_from_numba(op: Op, node: Apply, **_: object) -> Callable[..., object]:
    """PyTensor's own way back to Python, less its warning of a cost that a run dwarfs."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return generate_fallback_impl(op, node)
