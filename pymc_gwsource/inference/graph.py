"""A user's PyMC model with its forward model cut out, so that any predictions can stand in."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad, toposort_replace
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from ..forward import Input
from ..ops import INTERPRETED, SimulatorOp, draw_values, flatten_tensors
from ..surrogates.op import SurrogateOp

PREDICTIONS, INPUTS = "forward_model_predictions", "forward_model_inputs"


def forward_call(model: pm.Model) -> Any:
    """The node at which `model` calls a simulator or a surrogate; None if it calls neither."""
    outputs = model.basic_RVs + model.potentials + model.deterministics
    nodes = {variable.owner for variable in ancestors(outputs) if variable.owner}
    calls = [
        node
        for node in nodes
        if isinstance(getattr(node.op, "core_op", node.op), SimulatorOp | SurrogateOp)
    ]
    if len(calls) > 1 or any(hasattr(node.op, "core_op") for node in calls):
        raise ValueError(
            f"The model makes several forward-model calls ({', '.join(str(n.op) for n in calls)}),"
            " and only one is supported. Put all points, heads included, in one simulator, call "
            "it once and index the result; gw.Simulator(fn) can join several."
        )
    return calls[0] if calls else None


def refuse_unsupported(model: pm.Model) -> None:
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise ValueError(
            f"The variable(s) {discrete} are discrete, and gw.invert needs continuous ones. "
            "Sum them out, or invert each alternative separately."
        )
    if flat := [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]:
        raise ValueError(
            f"The prior(s) of {flat} are improper, and gw.invert draws its first runs from the "
            "priors. Give proper ones, such as pm.Uniform or pm.LogNormal."
        )


def prior_inputs(node: Any, draws: int, rng: np.random.Generator) -> tuple[dict[str, Input], Any]:
    """A simulator call's inputs, described and drawn from the prior. It costs no run."""
    values = draw_values(list(node.inputs), draws, rng)
    inputs = {
        name: replace(node.op.simulator.inputs.get(name, Input()), shape=value.shape[1:])
        for name, value in zip(node.op.names, values, strict=True)
    }
    return inputs, np.hstack([value.reshape(draws, -1) for value in values])


class CutModel:
    """A copy of a model in which the forward model's output is a free input.

    Throughout, `u` is a vector of the model's own unknowns in PyMC's unconstrained space, `x`
    the forward model's flattened inputs, and `y` its predictions. Methods take a row per draw.
    """

    def __init__(self, model: pm.Model, size: int) -> None:
        self.original = model
        plain = _without_initvals(model)
        extended = model_from_fgraph(fgraph_from_model(plain)[0])
        node = forward_call(extended)
        with extended:
            simulated = isinstance(node.op, SimulatorOp)
            inputs = flatten_tensors(node.inputs) if simulated else node.inputs[0]
            pm.Deterministic(INPUTS, inputs + 0)
            predictions = pm.Flat(PREDICTIONS, shape=(size,))
        fgraph, memo = fgraph_from_model(extended)
        toposort_replace(fgraph, [(memo[node.outputs[0]], memo[predictions])])
        self.model = model_from_fgraph(fgraph, mutate_fgraph=True)

        self.free = [self.model[rv.name] for rv in model.free_RVs]
        self._values = [self.model.rvs_to_values[rv] for rv in self.free]
        self.y = self.model.rvs_to_values[self.model[PREDICTIONS]]
        self._unconstrained = [self._forward(rv) for rv in self.free]
        *samples, _ = self._draw([*self._unconstrained, self.model[INPUTS]], np.ones(size), 1, 0)
        point = {value.name: sample[0] for value, sample in zip(self._values, samples, strict=True)}
        graphs = [
            self.model.logp(),
            *self.model.replace_rvs_by_values([self.model[INPUTS], *self.free]),
        ]
        (logp, self.x, *self._constrained), self.u = join_nonshared_inputs(
            point, graphs, self._values
        )
        self.logp = rewrite_pregrad(logp)
        #: The variable to which each element of `u` belongs.
        self.owners = np.repeat([rv.name for rv in self.free], [v.size for v in point.values()])

    def _forward(self, rv: Any) -> Any:
        transform = self.model.rvs_to_transforms[rv]
        value = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
        return pt.as_tensor(value, allow_xtensor_conversion=True)

    def _draw(self, graphs: list[Any], y: np.ndarray, draws: int, seed: Any) -> list[np.ndarray]:
        given = {self.model[PREDICTIONS]: pt.constant(y)}
        return draw_values(graph_replace(graphs, given, strict=False), draws, seed)

    def prior(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of `u`; `y` serves any unknown whose prior depends on the predictions."""
        [u] = self._draw([flatten_tensors(self._unconstrained)], y, draws, rng)
        return u[np.isfinite(u).all(axis=1)]

    @cached_property
    def logp_at(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The log posterior density of `u`, given predictions `y`."""
        function = _by_rows([self.u, self.y], [self.logp])
        return lambda u, y: function(u, y)[0]

    @cached_property
    def inputs_at(self) -> Callable[[np.ndarray], np.ndarray]:
        function = _by_rows([self.u], [self.x])
        return lambda u: function(u)[0]

    def named(self, u: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """The model's variables by name, in their own units."""
        values = _by_rows([self.u, self.y], self._constrained)(u, y)
        return {rv.name: value for rv, value in zip(self.free, values, strict=True)}

    def unconstrained(self, posterior: xr.Dataset) -> np.ndarray:
        """`u` for each draw of a posterior, chain after chain."""
        if missing := [rv.name for rv in self.free if rv.name not in posterior]:
            raise ValueError(f"The posterior lacks {missing}. Give the model that it came from.")
        stand_ins = {rv: rv.type() for rv in self.free}
        given = stand_ins | {self.model[PREDICTIONS]: pt.ones(self.y.type.shape)}
        u = graph_replace(flatten_tensors(self._unconstrained), given, strict=False)
        draws = [posterior[rv.name].transpose("chain", "draw", ...).to_numpy() for rv in self.free]
        function = _by_rows(list(stand_ins.values()), [u])
        return function(*(values.reshape(-1, *values.shape[2:]) for values in draws))[0]


def _without_initvals(model: pm.Model) -> pm.Model:
    """PyMC cannot copy a model that has starting values, and nothing here needs them."""
    plain = object.__new__(type(model))
    vars(plain).update(vars(model))
    plain.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    return plain


def _by_rows(inputs: list[Any], outputs: list[Any]) -> Callable[..., list[np.ndarray]]:
    function = compile_graph(inputs, outputs, mode=INTERPRETED, on_unused_input="ignore")

    def apply(*arrays: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            rows = [function(*row) for row in zip(*arrays, strict=True)]
        return [np.array(column) for column in zip(*rows, strict=True)]

    return apply
