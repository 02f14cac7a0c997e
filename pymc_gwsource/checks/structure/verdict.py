"""Whether the data favour something that the model lacks, and whether it would move the answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ...forward import unflatten
from ...inference.cut_model import CutModel
from ...inference.gradient.adjoint import AdjointResponse, AdjointTangent
from ...inference.laplace.climb import climb
from ...inference.laplace.curvature import Curvature
from ...inference.laplace.response import LinearResponse, Stretch
from ...inference.ledger import Ledger
from ...inference.method import InversionError, Sketch
from ...runs.dataset import points_or_default
from ...runs.runner import attempt
from ..misfit import gross_error
from ..residuals import BY_WELL, residuals
from ..verdicts import Verdict, not_checked
from . import rivals
from .heterogeneity import TRIAL_FIELDS, FieldResponse, TrialField, heterogeneity
from .rivals import Rival

#: The runs that every such test needs: one at the mode, and one on a finer grid.
STRUCTURE_RUNS = 2
# Data from the model itself give a rival this much log evidence under once in 150.
_EVIDENCE = 5.0
# An answer has moved if the rival puts it outside the model's 95% interval this often, or
# narrows that this many times.
_MOVED, _NARROWED = 0.1, 3.0
# Residuals give cause to look further if the stated errors alone give as much this seldom.
_CAUSE = 0.1
# Past this chance the model is surely not exact, and only the estimated model error of
# gw.Measurements hides that. Heterogeneity, which every aquifer has, is then taken for the cause
# unless the evidence is clearly against it.
_SURE_CAUSE = np.exp(-_EVIDENCE)
# In stated errors: no residual counts for more than the first, nor at all below the second.
_OUTLIER, _TRIFLE = 3.0, 0.2
_ANSWER_DRAWS, _SOURCE_INTERVALS = 1000, 4

Maker = Callable[[Rival], Rival | None]


class _Effect(NamedTuple):
    """What a rival does to the answer. It matters if `size` exceeds `limit`."""

    size: float
    limit: float
    words: str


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
    while makers and current.extensible:
        found = {
            name: rival
            for name, make in makers.items()
            if (rival := make(current))
            and rival.log_evidence - current.log_evidence > trial.needed.get(name, _EVIDENCE)
        }
        if not found:
            break
        name = max(found, key=lambda each: found[each].log_evidence)
        gain, current = found[name].log_evidence - current.log_evidence, found[name]
        moved, limit, effect = trial.effect(current)
        favoured = f"The data favour {current.cause}, by {gain:.0f} in log evidence"
        if gain < _EVIDENCE:
            favoured = f"The residuals are not just noise, and {current.cause} can explain them"
        if moved > limit:
            message = f"{favoured}. Allowing for that, {effect}. {current.repair}"
            return Verdict("structure", False, moved, limit, message)
        harmless.append(f"{favoured}, but that hardly moves the answer.")
        del makers[name]
    quiet = f"The data give no sign of {', or of '.join(trial.makers)}."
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
        chance = _CAUSE / 2 if rows is None else _chance(rows)
        self.has_cause = chance < _CAUSE
        self._field = TrialField(ledger) if self.has_cause else None
        #: The log evidence by which a rival must lead, where that is not the usual.
        self.needed: dict[str, float] = {}
        if chance < _SURE_CAUSE and self._field and not self._field.in_model:
            self.needed["heterogeneity"] = -_EVIDENCE

        change = cut.grid_change if cut.grid_change.any() else grid_change(cut, u[0], ledger)
        if self._field and hasattr(self.simulator, "linearise"):
            self._from_adjoint(self._field)
        elif self._field:
            self._from_runs(self._field, rows)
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

    def _from_adjoint(self, field: TrialField) -> None:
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
        plan = self.simulator.plan_view()
        u, stretch = peak.normal.centre, self.base.response.stretch
        with suppress(InversionError):
            varied = FieldResponse(response.derivatives, field, 1.0)
            if level := varied.at(np.r_[u, np.zeros(field.terms)]):
                patterns = level.jacobian()[:, len(u) :] / stretch.slope(tangent.y)[:, None]
                self.makers["heterogeneity"] = partial(
                    heterogeneity, self.curvature, patterns=patterns, field=field
                )
        if "heterogeneity" not in self.makers:
            self.untested["heterogeneity"] = "no run was left for it"
        assert plan is not None
        spread, by_release = tangent.by_release(_SOURCE_INTERVALS)
        self.makers["another source"] = partial(
            rivals.missing_source, self.curvature, spread=spread,
            release=by_release[..., plan.active], places=np.mean(plan.polygons, axis=1),
        )  # fmt: skip

    def _from_runs(self, field: TrialField, rows: pd.DataFrame | None) -> None:
        self.untested["another source"] = "that needs a gw.Aquifer"
        sketch = self._sketch
        if field.simulator is None:
            self.untested["heterogeneity"] = "this simulator has no K to vary"
            self.gross_error = gross_error(rows)
        elif field.in_model:
            self.untested["more heterogeneity"] = "the model has a field"
        elif self.ledger.left <= TRIAL_FIELDS:
            self.untested["heterogeneity"] = "too few runs were left"
        elif found := field.effects(
            self.cut.inputs_at(sketch.centre[None])[0],
            Stretch.about(sketch.predictions, self.points),
        ):
            self._sketch = replace(sketch, predictions=found[0])
            self.makers["heterogeneity"] = partial(heterogeneity, self.curvature, patterns=found[1])
        else:
            self.untested["heterogeneity"] = "most runs on varied fields failed"

    def effect(self, rival: Rival) -> _Effect:
        """How often `rival` puts an answer outside the model's 95% interval; or, if only that
        matters, how many times it narrows one."""
        before, after = self._answers(self.base), self._answers(rival)
        low, high = before.quantile(0.025), before.quantile(0.975)
        if not (unknown := high - low > 1e-9 * high.abs()).any():
            return _Effect(1.0, _MOVED, "the other unknowns would change")
        outside = (after.lt(low) | after.gt(high)).mean()[unknown]
        narrowing = ((high - low) / (after.quantile(0.975) - after.quantile(0.025)))[unknown]
        chance, times = float(outside.max()), float(narrowing.max())
        if chance <= _MOVED and times > _NARROWED:
            words = f"the interval of {narrowing.idxmax()} is {times:.0f} times narrower"
            return _Effect(times, _NARROWED, words)
        words = f"lies outside its present 95% interval with probability {chance:.2f}"
        return _Effect(chance, _MOVED, f"{outside.idxmax()} {words}")

    def _answers(self, rival: Rival) -> pd.DataFrame:
        """A row per draw: what each source released, when and where; or else the inputs' means."""
        u = rival.peak.normal.draws(_ANSWER_DRAWS, self.rng)[:, : len(self.cut.owners)]
        rows = []
        for x in map(self.curvature.derivatives.inputs, u):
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
    """That the stated errors alone give residuals as large as these, or with such levels and
    trends in each well, or that keep their sign so well from one sample to the next."""
    rows = rows[rows["excess"] != 0]  # a non-detect that the model agrees with says nothing
    rows = rows.assign(excess=rows["excess"].clip(-_OUTLIER, _OUTLIER))
    wells = rows.groupby(BY_WELL)
    order = wells.cumcount() - (wells["excess"].transform("size") - 1) / 2
    sums = rows.assign(trend=order * rows["excess"], weight=order**2).groupby(BY_WELL)
    levels = sums["excess"].sum() ** 2 / sums.size()
    trends = (sums["trend"].sum() ** 2 / sums["weight"].sum()).dropna()
    chances = [
        stats.chi2.sf(squares.sum(), len(squares))
        for squares in (rows["excess"] ** 2, np.r_[levels, trends])
    ]
    # Signs show a model's error even where the stated one is too large.
    rows = rows[rows["excess"].abs() > _TRIFLE]
    pairs = (rows["excess"] * rows.groupby(BY_WELL)["excess"].shift()).dropna()
    chances.append(stats.binom.sf((pairs > 0).sum() - 1, len(pairs), 0.5))
    return float(np.nan_to_num(chances, nan=1.0).min())
