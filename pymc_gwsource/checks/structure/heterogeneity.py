"""The rival in which a log-normal field multiplies K."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph

from ...forward import Input
from ...inference.gradient.adjoint import AdjointResponse
from ...inference.laplace.climb import climb
from ...inference.laplace.curvature import Curvature
from ...inference.laplace.derivatives import Derivatives
from ...inference.laplace.response import LinearResponse, Stretch
from ...inference.ledger import Ledger
from ...inference.method import InversionError
from ...ops import INTERPRETED
from ...priors.lognormal import Field
from ...runs.runner import Runner
from .rivals import Rival, fitted

#: Without a gradient: runs on random fields, with an sd of ln K that keeps them nearly linear.
TRIAL_FIELDS, _TRIAL_SD = 40, 0.2
# The standard deviations of ln K that are tried: a usual aquifer's, and a uniform sand's.
_FIELD_SDS = (1.0, 0.4)
# The wells span about this many correlation lengths of the heterogeneity that matters to them.
_LENGTHS_ACROSS_WELLS = 4
# A field that falls this far short in log evidence when linearised is not tried on the simulator.
_HOPELESS = 5.0
_WORDS = (
    "heterogeneity that the model lacks",
    "Give K a field, with K=gw.Field('K', simulator, median=...), or widen the one that it has.",
)


class TrialField:
    """A ln K field of variance 1 on the simulator's cells, as a linear map of its `terms`.

    Attributes:
        simulator: Takes the field's exponential as the input `name`; None if K cannot be varied.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, own = ledger, ledger.runner.simulator
        self.name = "_".join(["factor", *ledger.runner.inputs])  # unlike any input's name
        self.simulator = getattr(own, "with_k_factor", lambda name: None)(self.name)
        #: Some input of the model already has a value for each cell, or each of a layer.
        self.in_model = False
        if self.simulator is None:
            return
        assert own.points is not None
        places = own.points[["x", "y"]].dropna().to_numpy()
        span = np.linalg.norm(np.ptp(places, axis=0)) if len(places) else 0
        with pm.Model(model=None) as model:
            length = span / _LENGTHS_ACROSS_WELLS or None
            logs = pt.log(Field("K", own, median=1, level_sd=0, length=length))
        terms, by_cell = model["K_terms"].type(), logs.type()
        logs = graph_replace(logs, {model["K_terms"]: terms})
        self.terms, self.shape = terms.type.shape[0], logs.type.shape
        shapes = [spec.shape for spec in ledger.runner.inputs.values()]
        layered = not hasattr(own, "linearise")
        self.in_model = self.shape in shapes or (layered and self.shape[1:] in shapes)
        rows = pt.tensor(shape=(None, *self.shape))
        by_term = vectorize_graph(
            pt.grad(None, terms, known_grads={logs: by_cell}), {by_cell: rows}
        )
        self.logs = pytensor.function([terms], logs, INTERPRETED)
        self.pull_back = pytensor.function(
            [terms, rows], by_term, INTERPRETED, on_unused_input="ignore"
        )

    def effects(self, x: np.ndarray, stretch: Stretch) -> tuple[np.ndarray, np.ndarray] | None:
        """From runs: the predictions at `x`, and independent stretched effects of the field."""
        assert self.simulator is not None
        ledger, inputs = self.ledger, self.ledger.runner.inputs
        terms = np.random.default_rng(0).normal(size=(TRIAL_FIELDS + 1, self.terms))
        terms[0] = 0
        vectors = [np.r_[x, np.exp(self.logs(_TRIAL_SD * each)).ravel()] for each in terms]
        inputs = inputs | {self.name: Input(self.shape, positive=True)}
        with Runner(self.simulator, inputs, executor=ledger.executor, progressbar=False) as runner:
            plain, *runs = runner.run(np.array(vectors))
        for run in (plain, *runs):
            ledger.count(failed=run.output is None)
        outputs = [run.output for run in runs if run.output is not None]
        if plain.output is None or len(outputs) < TRIAL_FIELDS / 2:
            return None
        changes = stretch(np.array(outputs)) - stretch(plain.output)
        return plain.output, changes.T / (_TRIAL_SD * np.sqrt(len(outputs)))


class FieldResponse(AdjointResponse):
    """The extras are the terms of `field`, at this `sd`."""

    def __init__(self, derivatives: Derivatives, field: TrialField, sd: float) -> None:
        super().__init__(derivatives, field.ledger)
        assert field.simulator is not None
        self.simulator, self._field, self._sd = field.simulator, field, sd

    def values(self, v: np.ndarray) -> dict[str, np.ndarray]:
        u, terms = np.split(v, [-self._field.terms])
        return super().values(u) | {self._field.name: np.exp(self._field.logs(self._sd * terms))}

    def through_values(self, v: np.ndarray, by_values: dict[str, np.ndarray]) -> np.ndarray:
        field, (u, terms) = self._field, np.split(v, [-self._field.terms])
        by_u = super().through_values(u, by_values)
        by_log = by_values[field.name] * np.exp(field.logs(self._sd * terms))
        by_term = self._sd * field.pull_back(terms, by_log.reshape(-1, *field.shape))
        return np.concatenate([by_u, by_term.reshape(*by_u.shape[:-1], -1)], axis=-1)


def heterogeneity(
    curvature: Curvature, base: Rival, patterns: np.ndarray, field: TrialField | None = None
) -> Rival:
    """`patterns` are independent effects of a ln K field of variance 1, stretched.

    A field bends the plume in ways that no line follows. So, given a differentiable `field`, a
    promising linear rival is fitted again on the simulator itself.
    """
    centre = base.peak.normal.centre
    tried = {
        sd: fitted(curvature, base.response.with_errors(sd * patterns), centre, *_WORDS)
        for sd in _FIELD_SDS
    }
    for sd, linear in tried.items():
        best = max(base.log_evidence, *(each.log_evidence for each in tried.values()))
        if field is not None and linear.log_evidence > best - _HOPELESS:
            with suppress(InversionError):  # the runs ran out, and the linear rival must do
                tried[sd] = _on_the_simulator(curvature, centre, field, sd) or linear
    rival = max(tried.values(), key=lambda each: each.log_evidence)
    return rival._replace(log_evidence=rival.log_evidence - np.log(len(tried)))


def _on_the_simulator(
    curvature: Curvature, start: np.ndarray, field: TrialField, sd: float
) -> Rival | None:
    start = np.r_[start[: len(curvature.scale)], np.zeros(field.terms)]
    peak = climb(curvature, FieldResponse(curvature.derivatives, field, sd), start, settled=0.5)
    if peak is None:
        return None
    v, tangent = peak.normal.centre, peak.tangent
    line = LinearResponse.tangent_to(v, tangent.y, tangent.jacobian(), curvature.points)
    return Rival(line, peak, peak.log_mass, *_WORDS)
