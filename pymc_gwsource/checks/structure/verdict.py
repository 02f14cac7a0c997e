"""Whether the data favour something that the model lacks, and whether it would move the answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import stats

from ...forward import Input, flatten, unflatten
from ...inference.cut_model import CutModel
from ...inference.gradient.adjoint import AdjointResponse, AdjointTangent
from ...inference.laplace.climb import climb
from ...inference.laplace.curvature import Curvature
from ...inference.laplace.response import LinearResponse
from ...inference.ledger import Ledger
from ...inference.method import InversionError, Sketch
from ...runs.dataset import points_or_default
from ...runs.runner import Runner, attempt
from ..residuals import BY_WELL, residuals
from ..verdicts import Verdict, not_checked
from . import rivals
from .rivals import Rival, TrialField

#: The runs that every such test needs: one at the mode, and one on a finer grid.
STRUCTURE_RUNS = 2
# Data from the model itself give a rival this much log evidence under once in 150.
_EVIDENCE = 5.0
# An answer has moved if the rival puts it outside the model's 95% interval this often.
_MOVED = 0.25
# Residuals give cause to look further if the stated errors alone give as much this seldom.
_CAUSE = 0.1
_ANSWER_DRAWS, _SOURCE_INTERVALS = 300, 4
# Without a gradient: runs on random fields, with a spread of ln K that keeps them nearly linear.
_TRIAL_FIELDS, _TRIAL_SD = 40, 0.2
# Where no rival can be tried, a model error of this many measurement errors is refused.
_UNTESTED_ERROR_RATIO = 5.0

Maker = Callable[[Rival], Rival | None]


def grid_change(cut: CutModel, u: np.ndarray, ledger: Ledger) -> np.ndarray | str:
    """What halving the cells and steps does to the predictions at `u`, or why that is unknown."""
    runner = ledger.runner
    if (finer := runner.simulator.halved()) is None:
        return "this simulator cannot be refined"
    if ledger.left < STRUCTURE_RUNS:
        return "no run was left for it"
    [x] = cut.inputs_at(u[None])
    runs = [attempt(simulator, runner.inputs, x) for simulator in (runner.simulator, finer)]
    for run in runs:
        ledger.count(failed=run.output is None)
    if runs[0].output is None or runs[1].output is None:
        return f"its run failed ({runs[0].message or runs[1].message})"
    return runs[1].output - runs[0].output


def structure(cut: CutModel, sketch: Sketch, ledger: Ledger, rng: np.random.Generator) -> Verdict:
    """Add the rival that the data favour most, until one moves the answer or none is left."""
    trial = _Trial(cut, sketch, ledger, rng)
    if trial.gross_error:
        return Verdict("structure", False, np.nan, _MOVED, trial.gross_error)
    untested = " ".join(f"Not checked for {what}: {why}." for what, why in trial.untested.items())
    if not trial.makers:
        if trial.has_cause:
            return not_checked("structure", f"the residuals exceed the stated errors. {untested}")
        message = "The residuals are within the stated errors, so the data ask for nothing more."
        return Verdict("structure", True, 0.0, _MOVED, message)
    makers, current, harmless, moved = dict(trial.makers), trial.base, [], 0.0
    while makers:
        found = {name: rival for name, make in makers.items() if (rival := make(current))}
        name = max(found, key=lambda each: found[each].log_evidence, default=None)
        if name is None or (gain := found[name].log_evidence - current.log_evidence) < _EVIDENCE:
            break
        current = found[name]
        moved, answer = trial.moved(current)
        favoured = f"The data favour {current.cause}, by {gain:.0f} in log evidence"
        if moved > _MOVED:
            effect = f"{answer} lies outside its present 95% interval with probability {moved:.2f}"
            message = f"{favoured}. Allowing for that, {effect}. {current.repair}"
            return Verdict("structure", False, moved, _MOVED, message)
        harmless.append(f"{favoured}, but that hardly moves the answer.")
        del makers[name]
        if name == "another source":  # nothing linear can be added to its plume
            break
    quiet = f"The data give no sign of {' or '.join(trial.makers)}."
    return Verdict(
        "structure", True, moved, _MOVED, " ".join([*(harmless or [quiet]), untested]).strip()
    )


class _Trial:
    """The model linearised at its mode, and the rivals that can be set against it.

    Attributes:
        makers: By name, what fits each rival on top of another model.
        untested: By name, why a rival cannot be tried.
        gross_error: The reason to refuse a model against which none can be.
    """

    def __init__(
        self, cut: CutModel, sketch: Sketch, ledger: Ledger, rng: np.random.Generator
    ) -> None:
        self.cut, self.ledger, self.rng = cut, ledger, rng
        self.simulator, self.inputs = ledger.runner.simulator, ledger.runner.inputs
        self.points = points_or_default(self.simulator.points, cut.size)
        self.makers: dict[str, Maker] = {}
        self.untested: dict[str, str] = {}
        self.gross_error = ""
        self._sketch = sketch
        u, y = sketch.centre[None], sketch.predictions[None]
        rows = residuals(cut.original, cut.named(u, y), cut.corrected(u, y), self.points)
        self.has_cause = rows is None or _chance(rows) < _CAUSE

        change = cut.grid_change if cut.grid_change.any() else grid_change(cut, u[0], ledger)
        if self.has_cause and hasattr(self.simulator, "linearise"):
            self._from_adjoint()
        elif self.has_cause:
            self._from_runs(rows)
        if isinstance(change, str):
            self.untested["a finer grid"] = change
        elif change.any():
            self.makers["a finer grid"] = partial(rivals.finer_grid, self.curvature, change=change)

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.cut, self._sketch.predictions, self.points, self.rng)

    @cached_property
    def base(self) -> Rival:
        u, y, jacobian = self._sketch.centre, self._sketch.predictions, self._sketch.jacobian()
        response = LinearResponse.tangent_to(u, y, jacobian, self.points)
        return rivals.fitted(self.curvature, response, u)

    def _from_adjoint(self) -> None:
        """A surrogate's error must not pass for a misfit, so climb on the simulator first."""
        response, peak = AdjointResponse(self.curvature.derivatives, self.ledger), None
        with suppress(InversionError):
            peak = climb(self.curvature, response, self._sketch.centre, settled=1.0)
        if peak is None:
            self.untested["heterogeneity or another source"] = response.failure or "no run was left"
            return
        tangent = peak.tangent
        assert isinstance(tangent, AdjointTangent)
        self._sketch = Sketch(peak.normal.centre, tangent.y, tangent.jacobian, peak.log_mass)
        spread, by_log_k, by_release = tangent.sensitivities(_SOURCE_INTERVALS)
        field, plan = TrialField(self.simulator), self.simulator.plan_view()
        assert plan is not None
        patterns = spread @ np.array([field.pull_back(row) for row in by_log_k])
        patterns /= self.base.response.stretch.slope(tangent.y)[:, None]
        self.makers["heterogeneity"] = partial(
            rivals.heterogeneity, self.curvature, patterns=patterns
        )
        places = np.mean(plan.polygons, axis=1)
        self.makers["another source"] = partial(
            rivals.missing_source, self.curvature,
            spread=spread, release=by_release[..., plan.active], places=places,
        )  # fmt: skip

    def _from_runs(self, rows: pd.DataFrame | None) -> None:
        self.untested["another source"] = "that needs a gw.Aquifer"
        name = "_".join(["factor", *self.inputs])  # unlike any input's name
        varied = getattr(self.simulator, "with_k_factor", lambda name: None)(name)
        if varied is None:
            self.untested["heterogeneity"] = "this simulator has no K to vary"
            self.gross_error = "" if rows is None else _gross_error(rows)
            return
        shape = varied.cell_centres()[0].shape
        if any(spec.shape in (shape, shape[1:]) for spec in self.inputs.values()):
            self.untested["more heterogeneity"] = "the model has a field"
            return
        if self.ledger.left <= _TRIAL_FIELDS:
            self.untested["heterogeneity"] = "too few runs were left"
            return
        field, inputs = (
            TrialField(self.simulator),
            self.inputs | {name: Input(shape, positive=True)},
        )
        values = unflatten(self.inputs, self.cut.inputs_at(self._sketch.centre[None])[0])
        terms = np.vstack(
            [np.zeros(field.terms), self.rng.normal(size=(_TRIAL_FIELDS, field.terms))]
        )
        x = [flatten(inputs, values | {name: np.exp(field.logs(_TRIAL_SD * t))}) for t in terms]
        with Runner(varied, inputs, executor=self.ledger.executor, progressbar=False) as runner:
            plain, *runs = runner.run(np.array(x))
        for run in (plain, *runs):
            self.ledger.count(failed=run.output is None)
        outputs = [run.output for run in runs if run.output is not None]
        if plain.output is None or len(outputs) < _TRIAL_FIELDS / 2:
            self.untested["heterogeneity"] = "most runs on varied fields failed"
            return
        self._sketch = replace(self._sketch, predictions=plain.output)
        stretch = self.base.response.stretch
        patterns = (stretch(np.array(outputs)) - stretch(plain.output)).T
        patterns /= _TRIAL_SD * np.sqrt(len(outputs))
        self.makers["heterogeneity"] = partial(
            rivals.heterogeneity, self.curvature, patterns=patterns
        )

    def moved(self, rival: Rival) -> tuple[float, str]:
        """How often `rival` puts an answer outside the model's 95% interval: the worst, by name."""
        before, after = self._answers(self.base), self._answers(rival)
        low, high = before.quantile(0.025), before.quantile(0.975)
        outside = (after.lt(low) | after.gt(high)).mean()[high - low > 1e-9 * high.abs()]
        return (
            (float(outside.max()), str(outside.idxmax())) if len(outside) else (1.0, "the answer")
        )

    def _answers(self, rival: Rival) -> pd.DataFrame:
        """A row per draw: what each source released, when and where; or else the inputs' means."""
        u = rival.peak.normal.draws(_ANSWER_DRAWS, self.rng)[:, : len(self.cut.owners)]
        rows = []
        for x in self.cut.inputs_at(u):
            values, row = unflatten(self.inputs, x), {}
            with suppress(ValueError):  # a normal approximation can overstep a bound
                free = not self.simulator.releases_cost_runs
                for name, release in (self.simulator.releases(**values) if free else {}).items():
                    if (total := release.masses.sum()) > 0:
                        middles = (release.times[:-1] + release.times[1:]) / 2
                        row[f"the total of {name}"] = total
                        row[f"the date of {name}"] = middles @ release.masses / total
                        row[f"the x of {name}"], row[f"the y of {name}"] = release.x, release.y
                rows.append(row or {name: value.mean() for name, value in values.items()})
        return pd.DataFrame(rows)


def _chance(rows: pd.DataFrame) -> float:
    """Of residuals as large as these, or with such levels and trends in each well, from the
    stated errors alone."""
    rows = rows[rows["excess"] != 0]  # a non-detect that the model agrees with says nothing
    wells = rows.groupby(BY_WELL)
    order = wells.cumcount() - (wells["excess"].transform("size") - 1) / 2
    sums = rows.assign(trend=order * rows["excess"], weight=order**2).groupby(BY_WELL)
    levels = sums["excess"].sum() ** 2 / sums.size()
    trends = (sums["trend"].sum() ** 2 / sums["weight"].sum()).dropna()
    chances = [
        stats.chi2.sf(squares.sum(), len(squares))
        for squares in (rows["excess"] ** 2, np.r_[levels, trends])
    ]
    return float(np.nan_to_num(min(chances), nan=1.0))


def _gross_error(rows: pd.DataFrame) -> str:
    measured = rows.dropna(subset="miss") if "miss" in rows else rows[:0]
    for quantity, part in measured.groupby("quantity"):
        ratio = np.linalg.norm(part["estimated"]) / np.linalg.norm(part["measurement"])
        if ratio > _UNTESTED_ERROR_RATIO:
            worst = ", ".join(part.groupby("well")["miss"].median().nlargest(3).index)
            return (
                f"The estimated error of {quantity} is {ratio:.0f} times the measurement error, "
                f"most of all at {worst}. That points to a wrong site model or a missing source, "
                "and this simulator has no grid on which to look for them."
            )
    return ""
