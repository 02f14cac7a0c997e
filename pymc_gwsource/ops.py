"""The PyTensor side of forward models."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import Mode
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from .forward import ForwardModel

#: For graphs that run too seldom to repay compilation.
INTERPRETED = Mode(linker="py", optimizer="fast_compile")


def as_tensors(model: ForwardModel, given: Mapping[str, Any]) -> dict[str, Any]:
    """Any expressions as float64 tensors with the shapes that `model` takes, in its order."""
    tensors = {}
    for name in model.input_names(given):
        tensor = pt.as_tensor(given[name], allow_xtensor_conversion=True).astype("float64")
        shape = model.shape_of(name, tensor.type.shape)
        tensors[name] = pt.specify_shape(
            tensor if tensor.ndim == len(shape) else tensor.reshape(shape), shape
        )
    return tensors


def flatten_tensors(tensors: Iterable[Any]) -> Any:
    """One vector, laid out as `forward.flatten` does."""
    return pt.concatenate([tensor.ravel() for tensor in tensors])


def draw_values(variables: list[Any], draws: int, random_seed: Any) -> list[np.ndarray]:
    """Joint draws of random `variables`, each stacked along a new first axis."""
    seed = int(np.random.default_rng(random_seed).integers(2**31))
    draw = compile_graph([], variables, random_seed=seed, mode=INTERPRETED)
    return [np.array(values) for values in zip(*(draw() for _ in range(draws)), strict=True)]


class SimulatorOp(Op):
    """One call of a simulator. It has no gradient, and `gw.invert` finds and replaces it."""

    __props__ = ("identity", "names")
    #: Tells the step methods to spend one evaluation per step.
    expensive = True

    def __init__(self, simulator: Any, names: tuple[str, ...]) -> None:
        self.simulator, self.names = simulator, names
        self.identity = simulator.identity
        self.size = None if simulator.points is None else len(simulator.points)

    def make_node(self, *tensors: Any) -> Apply:
        return Apply(self, list(tensors), [pt.tensor(dtype="float64", shape=(self.size,))])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.simulator.run(**dict(zip(self.names, inputs, strict=True)))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        advice = "A simulator has no gradient. Use gw.invert, a surrogate, or gw.ISIC."
        return [grad_not_implemented(self, i, value, advice) for i, value in enumerate(inputs)]

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False  # compiling a graph must never cost a run

    def __str__(self) -> str:
        return f"Simulator({', '.join(self.names)})"
