"""Rounds of runs, each drawn from what one regression on all earlier runs says.

They first close in on the mode, and then spread over the posterior.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...checks.agreement import CHECK_DRAWS, failing_region
from ...checks.verdicts import Verdict, not_checked
from ...forward import unflatten
from ...runs.dataset import points_or_default
from ..cut_model import FEW_ELEMENTS, CutModel
from ..gradient.nuts import Sampler
from ..laplace.climb import Summit, climb
from ..laplace.curvature import Curvature
from ..laplace.glance import glance
from ..laplace.normal import rank_basis
from ..laplace.response import Stretch
from ..laplace.suspects import releasing, totals
from ..method import InversionError, Posterior, Sketch, Task
from .features import Features
from .regression import Aim, Regression, RegressionResponse, Runs, scatter_among, unscattered

ENSEMBLE_RUNS, _BATCH, _FEWEST_RUNS = 1100, 50, 20
# The site in a run lies this much nearer to the centre than the posterior's does. Slopes then
# suffer little from curvature, and reach a given accuracy in half the runs.
_SPREAD = 0.37
# Each later round samples the regression first, so they are few: this many would spend all runs.
_WIDE_ROUNDS, _FEWEST_DRAWS = 11, 100
# This share of their runs keep the site's whole spread, which shows what the line misses. The
# totals reach this much beyond the posterior's: a regression finds no tail in which it has no runs.
_WHOLE_SHARE, _REACH = 0.18, 1.4
# Where a suspect is small, the site's effect on its plume cannot be learned, and it would seem
# unable to be any larger. So the runs lean to large totals, as if weighted by this power of each.
_TILT = 2.2
# The regression's error joins the noise, at this multiple of its variance; and at more while the
# runs are fewer than `_EARLY_RUNS`, which keeps the first steps short.
_ERROR_MULTIPLE, _EARLY_RUNS = 2.0, 150
# For the answer less will do, since the field's freedom absorbs most of what a line misses.
_FINAL_ERROR_MULTIPLE = 0.35
# A mode is known once the regression misses by less than this many noise sd.
_KNOWN = 0.7
# Rounds that another setting of the switches gets at first. Its evidence is then known only
# roughly, so its lead or lag counts for this share.
_TRIAL_ROUNDS, _ROUGH_EVIDENCE = 3, 0.25
# Errors of the answers in sd, by two halves of the runs: to stop at twice running, and to refuse.
_SETTLED, _MOST_DISAGREEMENT = 0.05, 1.0
# In noise sd. Above it, the regression is no picture of the simulator at the posterior.
_MOST_MISS = 3.0
_MOST_FAILING_ROUNDS = 3
_ANSWER_DRAWS = 200


class _Mode(NamedTuple):
    response: RegressionResponse
    peak: Summit


class EnsembleMethod:
    """Every setting of the switches learns from all runs, and the last rounds serve them all."""

    def __init__(self, task: Task) -> None:
        self.task, self.ledger, self.batch = task, task.ledger, task.batch_size or _BATCH
        if self.batch < 4 or task.ledger.max_runs < _FEWEST_RUNS:
            raise ValueError(
                f"max_runs is {task.ledger.max_runs} and batch_size {self.batch}. Give at least "
                f"{_FEWEST_RUNS} and 4; an ensemble takes hundreds of runs."
            )
        self.wide_batch = max(self.batch, task.ledger.max_runs // _WIDE_ROUNDS)
        self.fits: list[EnsembleFit] = []
        self._failing_rounds = 0

    def start(self, cut: CutModel) -> "EnsembleFit":
        if (lacking := min(_BATCH - len(self.runs.x), self.ledger.left)) > 0:
            self.run(cut, cut.prior(np.ones(cut.size), lacking, self.task.rng), "prior")
        if len(self.runs.x) < _FEWEST_RUNS // 2:
            reason = next(
                r.message for r in self.ledger.runner.store.finished() if r.output is None
            )
            raise InversionError(f"Only {len(self.runs.x)} runs succeeded. One said: {reason}")
        self.fits.append(EnsembleFit(self, cut))
        return self.fits[-1]

    @property
    def runs(self) -> Runs:
        good = [run for run in self.ledger.runner.store.finished() if run.output is not None]
        return Runs(np.array([run.inputs for run in good]), np.array([run.output for run in good]))

    def room(self, batch: int) -> int:
        """Runs for the next round; the check's are held back."""
        stuck = self._failing_rounds >= _MOST_FAILING_ROUNDS
        return 0 if stuck else max(0, min(batch, self.ledger.left - CHECK_DRAWS))

    def run(self, cut: CutModel, u: np.ndarray, purpose: str) -> None:
        self.ledger.doing = purpose
        runs = self.ledger.runner.run(cut.inputs_at(u))
        mostly_failed = sum(run.output is None for run in runs) > 3 * len(runs) / 4
        self._failing_rounds = self._failing_rounds + 1 if mostly_failed else 0
        self.ledger.record(purpose)

    @cached_property
    def finished(self) -> Verdict:
        """Spend runs until two halves of them agree, and say how well they do."""
        fits, before = [fit for fit in self.fits if fit.wanted], np.inf
        for number in range(self.ledger.left + 1):
            leader = max(fits, key=lambda fit: fit.mode.peak.log_mass)
            draws = leader.located()
            # One regression for all, so that its errors do not pass for evidence.
            regression = leader.regressed(self.runs)
            for fit in fits:
                fit.mode = fit.climbed(regression)
            (error, answer), room = leader.disagreement(), self.room(self.wide_batch)
            # A resumed job has done its share once the store holds as many runs.
            enough = self.ledger.total + CHECK_DRAWS >= self.ledger.max_runs
            if max(before, error) < _SETTLED or not room or (enough and error < _MOST_DISAGREEMENT):
                break
            before, fit = error, fits[number % len(fits)]
            fit.spread_out(draws if fit is leader else fit.located(), room)
        passed = error <= _MOST_DISAGREEMENT
        message = (
            f"Two independent halves of the runs suggest an error of up to {error:.2f} standard "
            f"deviations, in {answer}."
        )
        return Verdict("halves", passed, error, _MOST_DISAGREEMENT, message)


class EnsembleFit:
    def __init__(self, method: EnsembleMethod, cut: CutModel) -> None:
        self.method, self.cut, self.task, self.wanted = method, cut, method.task, False
        self._inputs, runs = method.ledger.runner.inputs, method.runs
        self._points = points_or_default(method.ledger.runner.simulator.points, cut.size)
        self._groups = list(self._points.groupby("quantity").indices.values())
        self._curvature = Curvature(cut, np.median(runs.y, axis=0), self._points, self.task.rng)
        self._first = method.fits[0] if method.fits else self
        if self._first is self:
            design = cut.inputs_at(self._curvature.prior)
            self.features = [
                Features.of(self._inputs, design, straight) for straight in (False, True)
            ]
            self._u = self._curvature.median
            heights = [self._curvature.derivatives(self._u, y)[0] for y in runs.y]
            self._y = runs.y[np.nan_to_num(heights, nan=-np.inf).argmax()]
        else:
            self.features, self._u, self._y = self._first.features, self._first._u, self._first._y
        self._scatter: Callable[[np.ndarray], np.ndarray] = unscattered
        self.mode: _Mode

    def survey(self, floor: float) -> Sketch:
        method, first = self.method, self._first
        # A third of the runs at most, so that the test of structure comes early.
        rounds = method.ledger.max_runs // (3 * method.batch) if self is first else _TRIAL_ROUNDS
        for left in reversed(range(rounds + 1)):
            before, runs = self._u, method.runs
            regression, early = self.regressed(runs), max(1, _EARLY_RUNS / len(runs.x))
            self.mode = self.climbed(regression, early * _ERROR_MULTIPLE)
            normal = self.mode.peak.normal
            moved = normal.remoteness(np.r_[before, normal.centre[len(before) :]])[0]
            # Runs from the last mode serve this one if it has moved less than they scatter.
            known = regression.miss < _KNOWN and moved < _SPREAD**2 * len(normal.centre)
            if not (left and (room := method.room(method.batch))) or (known and self is first):
                break
            self.close_in(room)
        peak, lead = self.mode.peak, first.mode.peak.log_mass
        evidence = lead + _ROUGH_EVIDENCE * (peak.log_mass - lead)
        self.wanted = evidence >= floor
        return Sketch(
            self._u, self._y, lambda: peak.tangent.jacobian()[:, : len(self._u)], evidence
        )

    def regressed(self, runs: Runs) -> Regression:
        """In logarithms; or in straight lines if those do better, as for rates alone."""
        stretch, noise = Stretch.about(self._y, self._points), np.empty(len(self._y))
        sharpness = np.sqrt((self._curvature.root(self._u, self._y) ** 2).sum(axis=0))
        for group in self._groups:  # so that non-detects, which the likelihood ignores, count too
            own = (sharpness * stretch.slope(self._y))[group]
            noise[group] = 1 / (np.quantile(own, 0.75) or own.max() or 1e-6)
        (curved, straight), aim = self.features, Aim(self._y, noise, self._groups, self._scatter)
        options = [Regression.fitted(runs, curved, stretch, aim)]
        if len(runs.x) > len(straight.column) or all(
            spec.rate_of for spec in self._inputs.values()
        ):
            line = Stretch(stretch.slope(self._y), np.zeros(len(noise), bool))
            options.append(Regression.fitted(runs, straight, line, aim))
        return min(options, key=lambda regression: regression.miss)

    def climbed(
        self, regression: Regression, multiple: float = _ERROR_MULTIPLE, move: bool = True
    ) -> _Mode:
        patterns = regression.patterns(multiple)
        response = RegressionResponse(self._curvature.derivatives, regression, patterns)
        starts = (np.r_[u, np.zeros(patterns.shape[1])] for u in [self._u, *self._curvature.prior])
        peaks = (climb(self._curvature, response, v, settled=0.5, curvatures=3) for v in starts)
        if (peak := next(filter(None, peaks), None)) is None:
            raise ValueError("The model's log density is not finite at any prior draw.")
        if move:
            self._u, self._y = peak.normal.centre[: len(self._u)], peak.tangent.y
        return _Mode(response, peak)

    def close_in(self, count: int) -> None:
        normal = self.mode.peak.normal
        z = _SPREAD * self.task.rng.standard_normal((count, len(normal.centre)))
        self.method.run(self.cut, normal.point(z)[:, : len(self._u)], "search")

    def located(self) -> np.ndarray:
        """Draws of `u` from the regression's posterior, tilted. Later regressions aim at them."""
        response, peak = self.mode
        with self._sampler(response, peak) as sampler:
            v = sampler.briefly(max(self.method.wide_batch, _FEWEST_DRAWS)).u
        u = self.task.rng.permutation(v.reshape(-1, v.shape[-1])[:, : len(self._u)])
        for total in totals(self._inputs, self._inputs_at(u)).values():
            u = u + _TILT * (total - total.mean()) @ u / np.abs(total).sum()
        self._scatter = scatter_among(self._inputs_at(u), response.regression)
        return u

    def spread_out(self, draws: np.ndarray, count: int) -> None:
        """Runs that vary more than `draws` in the totals, and less in the rest of the site."""
        centre, sums = draws.mean(axis=0), totals(self._inputs, self._inputs_at(draws))
        basis = rank_basis(np.reshape(list(sums.values()), (-1, len(draws))).T)
        with_totals = basis @ (basis.T @ (draws - centre))
        whole = np.arange(len(draws))[:, None] < _WHOLE_SHARE * count
        spread = np.where(whole | releasing(self._curvature, self._inputs), 1, _SPREAD)
        u = centre + _REACH * with_totals + spread * (draws - centre - with_totals)
        self.method.run(self.cut, u[:count], "refine")

    def _inputs_at(self, u: np.ndarray) -> np.ndarray:
        return np.array([self._curvature.derivatives.inputs(row) for row in u])

    def _sampler(self, response: RegressionResponse, peak: Summit) -> Sampler:
        # The regression holds the interpreter, so more threads would only wait.
        return Sampler(self.task, self._curvature, response, [peak], cores=1)

    def disagreement(self) -> tuple[float, str]:
        """Half the largest gap, in sd, between the inputs that each half of the runs gives."""
        runs = self.method.runs
        halves = [Runs(runs.x[half::2], runs.y[half::2]) for half in (0, 1)]
        modes = [self.climbed(self.regressed(half), move=False) for half in halves]
        draws = self.mode.peak.normal.draws(_ANSWER_DRAWS, self.task.rng)
        u = [v[: len(self._u)] for v in (*(mode.peak.normal.centre for mode in modes), *draws)]
        gaps = []
        for name, values in unflatten(self._inputs, self._inputs_at(np.array(u))).items():
            values = values.reshape(len(u), -1)
            if values.shape[1] > FEW_ELEMENTS:
                name, values = f"the sum of {name}", values.sum(axis=1, keepdims=True)
            low, high = np.quantile(values[2:], [0.16, 0.84], axis=0)
            gap = np.abs(values[0] - values[1]) / np.where(high > low, high - low, np.inf)
            gaps.append((float(gap.max()), name))
        return max(gaps)

    def glance(self) -> Posterior:
        return glance(self.task, [self.mode.peak], self._points, len(self._u))

    def sample(self) -> Posterior:
        halves, regression = self.method.finished, self.mode.response.regression
        response, peak = self.climbed(regression, _FINAL_ERROR_MULTIPLE)
        with self._sampler(response, peak) as sampler:
            draws, verdicts = sampler.converged()
            y = sampler.predictions(draws)
        u = draws.u[..., : len(self._u)]
        verdicts += [halves, *self._fresh_runs(u.reshape(-1, u.shape[-1]))]
        return Posterior(u, y, draws.stats, verdicts, peak.log_mass, approximate=True)

    def _fresh_runs(self, u: np.ndarray) -> list[Verdict]:
        ledger, regression = self.task.ledger, self.mode.response.regression
        count = min(CHECK_DRAWS // sum(fit.wanted for fit in self.method.fits), ledger.left)
        if count < 1:
            return [not_checked("simulator", "no run was left for it. Raise max_runs.")]
        runs = ledger.runner.run(self.cut.inputs_at(self.task.rng.permutation(u)[:count]))
        ledger.record("check")
        gains = regression.stretch.slope(self._y)
        root = self._curvature.root(self._u, self._y) * gains
        # Against a line that misses every point by one noise sd.
        unit = np.sqrt((root**2 @ regression.noise**2).sum())
        misses = [
            np.linalg.norm(
                root @ (regression.stretch(run.output) - regression.stretched(run.inputs))
            )
            for run in runs
            if run.output is not None
        ]
        miss = float(np.median(misses) / unit) if misses else np.inf
        message = (
            f"The answer is approximate: it rests on a regression that misses {len(misses)} fresh "
            f"runs at posterior draws by {miss:.1f} times the noise; {_MOST_MISS:.0f} is allowed."
        )
        return [
            Verdict("simulator", miss <= _MOST_MISS, miss, _MOST_MISS, message),
            failing_region(runs),
        ]
