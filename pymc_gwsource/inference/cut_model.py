"""A user's PyMC model with its forward model cut out, so that any predictions can stand in."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad, toposort_replace
from pytensor.graph.basic import Apply
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from ..forward import Input
from ..internals import without_initvals
from ..ops import INTERPRETED, SimulatorOp, draw_values, flatten_tensors
from ..surrogates.op import SurrogateOp
from ..tape.function import TapedFunction

PREDICTIONS, INPUTS = "forward_model_predictions", "forward_model_inputs"
GRID_ERROR, _GRID_CHANGE, _CORRECTED = "grid_error", "grid_change", "corrected_predictions"
# Mean and sd of the grid's error, in changes on halving the cells. Two sd reach from none, for a
# site calibrated on this grid, to the whole error of a first-order scheme.
_GRID_ERROR_PRIOR = (2 / 3, 2 / 3)
#: A variable with more elements than this is a field or a history, not a few named quantities.
FEW_ELEMENTS = 8

Rows = Callable[..., list[np.ndarray]]


def forward_call(model: pm.Model) -> Apply | None:
    """The node at which `model` calls a simulator or a surrogate; None if it calls neither."""
    return _only_call(model.basic_RVs + model.potentials + model.deterministics)


def _only_call(outputs: Sequence[TensorVariable]) -> Apply | None:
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


def prior_inputs(
    node: Apply, draws: int, rng: np.random.Generator
) -> tuple[dict[str, Input], np.ndarray]:
    """A simulator call's inputs, described and drawn from the prior. It costs no run."""
    values = draw_values(list(node.inputs), draws, rng)
    inputs = {
        name: replace(node.op.simulator.inputs.get(name, Input()), shape=value.shape[1:])
        for name, value in zip(node.op.names, values, strict=True)
    }
    return inputs, np.hstack([value.reshape(draws, -1) for value in values])


class CutModel:
    """A copy of a model in which the forward model's output is a free input.

    Throughout, `u` is a vector of the model's continuous unknowns in PyMC's unconstrained space,
    `switches` one of its discrete unknowns, `x` the forward model's flattened inputs, and `y` its
    predictions. The attributes of these names, and `logp`, are graphs. Methods take a row per
    draw, and hold the switches at `setting`: one vector, or a row per draw.

    With `grid_error`, `u` ends in one more unknown: the multiple of `grid_change` that the
    likelihood sees added to `y`.
    """

    def __init__(self, model: pm.Model, size: int, grid_error: bool = False) -> None:
        self.original, self.size, self.has_grid_error = model, size, grid_error
        self.model = _cut(model, size, grid_error)
        names = [rv.name for rv in model.free_RVs] + ([GRID_ERROR] if grid_error else [])
        self.free = [self.model[name] for name in names]
        continuous = [rv for rv in self.free if rv.dtype.startswith("float")]
        self._discrete = [rv for rv in self.free if rv not in continuous]
        self._unconstrained = [self._transformed(rv) for rv in continuous]
        self.y = self.model.rvs_to_values[self.model[PREDICTIONS]]

        values = [self.model.rvs_to_values[rv] for rv in continuous + self._discrete]
        samples = self._draw([*self._unconstrained, *self._discrete], np.ones(size), 1, 0)
        point = {value.name: sample[0] for value, sample in zip(values, samples, strict=True)}
        graphs = self.model.replace_rvs_by_values([self.model[INPUTS], *self.free])
        with _lengths_agree(model, size):
            graphs.append(self.model.logp())
        self.switches = pt.lvector("switches", shape=(0,))
        if self._discrete:
            graphs, self.switches = join_nonshared_inputs(point, graphs, values[len(continuous) :])
        graphs, self.u = join_nonshared_inputs(point, graphs, values[: len(continuous)])
        self.x, *self._constrained, logp = graphs
        self.logp = rewrite_pregrad(logp)

        sizes = [sample[0].size for sample in samples]
        owners = np.repeat([rv.name for rv in continuous + self._discrete], sizes)
        #: The variable to which each element of `u` belongs, and each switch.
        self.owners, self.switch_owners = np.split(owners, [sum(sizes[: len(continuous)])])
        self._switch_shapes = [sample.shape[1:] for sample in samples[len(continuous) :]]
        self.setting = np.ones(len(self.switch_owners), self.switches.dtype)
        #: Functions of these graphs that others have built, for every setting to share.
        self.functions: dict[object, TapedFunction] = {}
        #: Their tapes, which hold the present `grid_change`.
        self.tapes: dict[object, Rows] = {}
        self._logp = self._by_rows([self.u, self.y], [self.logp])
        self._inputs = self._by_rows([self.u], [self.x])
        self._named = self._by_rows([self.u, self.y], self._constrained)
        with _lengths_agree(model, size):
            self.logp_at(_joined(samples[: len(continuous)], 1), np.ones((1, size)))

    def given(self, setting: Sequence[int] | np.ndarray) -> Self:
        """The same graphs, with the switches held at `setting`."""
        other = copy.copy(self)
        other.setting = np.array(setting, self.switches.dtype)
        return other

    @property
    def grid_change(self) -> np.ndarray:
        """What halving the cells does to the predictions; zeros until it is set."""
        return self.model[_GRID_CHANGE].get_value() if self.has_grid_error else np.zeros(self.size)

    @grid_change.setter
    def grid_change(self, change: np.ndarray) -> None:
        self.model[_GRID_CHANGE].set_value(change)
        self.tapes.clear()

    def prior(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of `u`; `y` serves any unknown whose prior depends on the predictions."""
        held = {
            rv: pt.constant(
                self.setting[self.switch_owners == rv.name].reshape(shape), dtype=rv.dtype
            )
            for rv, shape in zip(self._discrete, self._switch_shapes, strict=True)
        }
        graphs = graph_replace(self._unconstrained, held, strict=False)
        u = _joined(self._draw(graphs, y, draws, rng), draws)
        return u[np.isfinite(u).all(axis=1)]

    def joint_prior(
        self, y: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws of `u` and of the switches together."""
        both = _joined(self._draw(self._unconstrained + self._discrete, y, draws, rng), draws)
        u, settings = np.split(both[np.isfinite(both).all(axis=1)], [len(self.owners)], axis=1)
        return u, settings

    def logp_at(self, u: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log posterior density of `u`, given predictions `y`."""
        return self._logp(self.setting, u, y)[0]

    def inputs_at(self, u: np.ndarray) -> np.ndarray:
        return self._inputs(self.setting, u)[0]

    def corrected(self, u: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The predictions that the likelihood sees: `y` with the grid's error."""
        return y + u[..., -1:] * self.grid_change

    def named(self, u: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """The model's variables by name, in their own units."""
        values = self._named(self.setting, u, y)
        return {rv.name: value for rv, value in zip(self.free, values, strict=True)}

    def unconstrained(self, posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """`u` and the switches for each draw of a posterior, chain after chain."""
        stand_ins = {rv: rv.type() for rv in self.free}
        given = stand_ins | {self.model[PREDICTIONS]: pt.ones(self.size)}
        graphs = graph_replace(self._unconstrained + self._discrete, given, strict=False)
        draws = [posterior[rv.name].transpose("chain", "draw", ...).to_numpy() for rv in self.free]
        rows = [
            values.reshape(-1, *values.shape[2:]).astype(rv.dtype)
            for rv, values in zip(self.free, draws, strict=True)
        ]
        found = self._by_rows(list(stand_ins.values()), graphs)(self.setting, *rows)
        u, settings = np.split(_joined(found, len(rows[0])), [len(self.owners)], axis=1)
        return u, settings

    def _transformed(self, rv: TensorVariable) -> TensorVariable:
        transform = self.model.rvs_to_transforms[rv]
        value = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
        return pt.as_tensor(value, allow_xtensor_conversion=True)

    def _draw(
        self, graphs: list[TensorVariable], y: np.ndarray, draws: int, seed: object
    ) -> list[np.ndarray]:
        given = {self.model[PREDICTIONS]: pt.constant(y)}
        return draw_values(graph_replace(graphs, given, strict=False), draws, seed)

    def _by_rows(self, inputs: list[TensorVariable], outputs: list[TensorVariable]) -> Rows:
        """A function of the switches and `inputs`, which is built on its first call."""
        built: list[Rows] = []

        def apply(setting: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
            if not built:
                arguments = [self.switches, *inputs]
                built.append(
                    compile_graph(arguments, outputs, mode=INTERPRETED, on_unused_input="ignore")
                )
            settings = np.broadcast_to(setting, (len(arrays[0]), setting.shape[-1]))
            with np.errstate(all="ignore"):
                rows = [built[0](*row) for row in zip(settings, *arrays, strict=True)]
            return [np.array(column) for column in zip(*rows, strict=True)]

        return apply


def _cut(model: pm.Model, size: int, grid_error: bool) -> pm.Model:
    with warnings.catch_warnings():
        # It concerns the further use of `pm.gp` objects with the copy, which never leaves here.
        warnings.filterwarnings("ignore", "Detected variables likely created by GP objects")
        extended = model_from_fgraph(fgraph_from_model(without_initvals(model))[0])
        node = forward_call(extended)
        assert node is not None
        with extended:
            simulated = isinstance(node.op, SimulatorOp)
            inputs = flatten_tensors(node.inputs) if simulated else node.inputs[0]
            pm.Deterministic(INPUTS, inputs + 0)
            seen = pm.Flat(PREDICTIONS, shape=(size,))
            if grid_error:
                change = pt.specify_shape(pm.Data(_GRID_CHANGE, np.zeros(size)), size)
                error = pm.Normal(GRID_ERROR, *_GRID_ERROR_PRIOR)
                seen = pm.Deterministic(_CORRECTED, seen + error * change)
        fgraph, memo = fgraph_from_model(extended)
    # Not through `memo`, which leads to a side branch if the predictions have a name.
    call = _only_call(fgraph.outputs)
    assert call is not None
    with _lengths_agree(model, size):
        toposort_replace(fgraph, [(call.outputs[0], memo[seen])])
        return model_from_fgraph(fgraph, mutate_fgraph=True)


@contextmanager
def _lengths_agree(model: pm.Model, size: int) -> Iterator[None]:
    """Puts PyTensor's complaint about shapes in the user's terms."""
    try:
        yield
    except (ValueError, TypeError, IndexError, AssertionError) as error:
        lengths = {
            rv.name: model.rvs_to_values[rv].eval(mode=INTERPRETED).size
            for rv in model.observed_RVs
        }
        if set(lengths.values()) == {size}:
            raise
        raise ValueError(
            f"The simulator gives {size} values, and the likelihood cannot use that many: the "
            f"observed variables have {lengths}. Give one prediction for each observation."
        ) from error


def _joined(parts: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return np.hstack([part.reshape(rows, -1) for part in parts])
