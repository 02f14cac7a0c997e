"""A PyMC model as a log density of one vector, which compiled loops can call."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba.core.dispatcher import Dispatcher
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from ..internals import jitted
from .loops import LOG, LOG_ODDS, PLAIN

Point = dict[str, np.ndarray]
LOGP = numba.float64(numba.float64[::1], numba.float64[::1])


def is_expensive(outputs: Iterable[TensorVariable]) -> bool:
    """Whether computing `outputs` needs an Op that has a true attribute ``expensive``."""
    ops = (variable.owner.op for variable in ancestors(outputs) if variable.owner)
    return any(
        getattr(getattr(op, "core_op", op), "expensive", False)
        or is_expensive(getattr(op, "inner_outputs", ()))
        for op in ops
    )


def _kind(model: pm.Model, rv: TensorVariable) -> int:
    transform = model.rvs_to_transforms[rv]
    if isinstance(transform, IntervalTransform):
        bounds = transform.args_fn(*rv.owner.inputs)
        return LOG if any(bound is None for bound in bounds) else LOG_ODDS
    return {LogTransform: LOG, LogOddsTransform: LOG_ODDS}.get(type(transform), PLAIN)


def _join(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *arrays], axis=None)


def _split(vector: TensorVariable, shapes: Iterable[tuple[int, ...]]) -> list[TensorVariable]:
    parts, start = [], 0
    for shape in shapes:
        stop = start + int(np.prod(shape))
        parts.append(vector[start:stop].reshape(shape))
        start = stop
    return parts


class Density:
    """The model's log density as a function of `variables`, with all else held fixed.

    Other variables and shared data reach the compiled function as one more vector, `given`.
    Every model then has the same signature, so that a loop is compiled once for all of them.
    """

    def __init__(
        self,
        model: pm.Model,
        variables: Sequence[TensorVariable],
        point: Point,
        compile_kwargs: dict[str, object],
        jacobian: bool = True,
    ) -> None:
        self.variables, self.compile_kwargs = list(variables), compile_kwargs
        self.others = [value for value in model.value_vars if value not in self.variables]
        self.shapes = [point[value.name].shape for value in self.variables]
        self.size = len(self.vector(point))
        kinds = [_kind(model, model.values_to_rvs[value]) for value in self.variables]
        self.kinds = np.repeat(kinds, [point[value.name].size for value in self.variables])
        self.graph = model.logp(jacobian=jacobian)
        self.expensive = is_expensive([self.graph])
        self.data = [
            variable
            for variable in ancestors([self.graph])
            if isinstance(variable, SharedVariable)
            and isinstance(variable.get_value(borrow=True), np.ndarray)
        ]
        self.given = np.empty(0)
        self._given_shapes: list[tuple[int, ...]] | None = None
        self._loops: dict[object, Callable[..., Any]] = {}
        self.condition(point)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_loops": {}}

    def __call__(self, x: np.ndarray) -> float:
        return float(self.function(x, self.given)[0])

    def vector(self, point: Point) -> np.ndarray:
        return _join(point[value.name] for value in self.variables)

    def point(self, x: np.ndarray, point: Point) -> Point:
        """A copy of `point` with the variables set to `x`."""
        point, start = dict(point), 0
        for value in self.variables:
            old = point[value.name]
            point[value.name] = x[start : start + old.size].reshape(old.shape).astype(old.dtype)
            start += old.size
        return point

    def condition(self, point: Point) -> bool:
        """Read the other variables and the data; says whether the density has changed."""
        arrays = [point[value.name] for value in self.others]
        arrays += [data.get_value(borrow=True) for data in self.data]
        shapes = [array.shape for array in arrays]
        if shapes != self._given_shapes:
            self._compile(shapes)
        before, self.given = self.given, _join(arrays)
        return before.tobytes() != self.given.tobytes()

    def _compile(self, given_shapes: list[tuple[int, ...]]) -> None:
        x, given = pt.dvector("x", shape=(self.size,)), pt.dvector("given")
        parts = _split(x, self.shapes) + _split(given, given_shapes)
        replacements = {
            old: old.type.filter_variable(part.astype(old.dtype))
            for old, part in zip(self.variables + self.others + self.data, parts, strict=True)
        }
        graph = graph_replace(self.graph, replacements, strict=False).astype("float64")
        options = self.compile_kwargs | {"on_unused_input": "ignore", "trust_input": True}
        self.function = pm.compile([x, given], [graph], **options)
        self._given_shapes, self._loops = given_shapes, {}

    def run(self, loop: Dispatcher, *arguments: object) -> Any:
        """Call the numba function ``loop(logp, given, *arguments)``; types must never vary."""
        if loop not in self._loops:
            self._loops[loop] = self._bind(loop, (self.given, *arguments))
        return self._loops[loop](self.given, *arguments)

    def _bind(self, loop: Dispatcher, arguments: tuple[object, ...]) -> Callable[..., Any]:
        if (native := jitted(self.function)) is None:
            # Another backend, or a graph with state of its own: run the same loop in Python.
            return partial(loop.py_func, lambda x, given: self(x))
        if "logp" not in self._loops:
            self._loops["logp"] = numba.njit(LOGP)(lambda x, given: native(x, given)[0].item())
        types = (numba.types.FunctionType(LOGP), *map(numba.typeof, arguments))
        return partial(loop.compile(types), self._loops["logp"])


class Prior:
    """Draws of the sampled variables, as vectors. It never runs an expensive Op.

    A variable with an ``initval``, or whose prior cannot be drawn, is jittered instead.
    """

    def __init__(self, model: pm.Model, density: Density) -> None:
        rvs = [model.values_to_rvs[value] for value in density.variables]
        has_start = {rv: model.rvs_to_initial_values[rv] is not None for rv in rvs}
        drawn = {rv: "prior" for rv in rvs if not has_start[rv] and _can_draw(rv)}
        held = {}
        if downstream := [rv for rv in model.free_RVs if is_expensive([rv])]:
            values = make_initial_point_fn(model=model, return_transformed=False)(0)
            held = {rv: values[rv.name] for rv in downstream}
        self._density = density
        self._draw = make_initial_point_fn(
            model=model, overrides=drawn | held, jitter_rvs=set(rvs) - set(drawn)
        )
        self._default = density.vector(model.initial_point(random_seed=0))
        self._all_have_starts = all(has_start.values())

    def chosen_by_user(self, start: np.ndarray) -> bool:
        # PyMC does not tell a step whether it was given initvals.
        return self._all_have_starts or not np.allclose(start, self._default, 1e-9, 0)

    def draw(self, rng: np.random.Generator, n: int) -> np.ndarray:
        with np.errstate(all="ignore"):  # a draw may round to a bound, or break an ordering
            draws = [self._density.vector(self._draw(seed)) for seed in rng.integers(2**30, size=n)]
        return np.where(np.isfinite(draws), draws, self.jittered(rng, n))

    def jittered(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """Points near the model's default start."""
        return self._default + rng.uniform(-1, 1, (n, len(self._default)))


def _can_draw(rv: TensorVariable) -> bool:
    if is_expensive([rv]):
        return False
    try:
        pm.draw(rv, random_seed=0, mode="FAST_COMPILE")
    except NotImplementedError:
        return False
    return True
