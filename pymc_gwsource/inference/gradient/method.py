"""Find the modes, learn their geometry from low-rank Hessians, and run NUTS on the simulator."""

from itertools import islice

import numpy as np

from ...checks.agreement import MAX_FAILED, modes
from ...checks.verdicts import Verdict, not_checked
from ...forward import unflatten
from ..cut_model import FEW_ELEMENTS, CutModel
from ..laplace.climb import LogPosterior, Summit, climb
from ..laplace.curvature import Curvature
from ..laplace.derivatives import Derivatives
from ..laplace.glance import glance
from ..laplace.suspects import accusing_starts
from ..method import InversionError, Posterior, Sketch, Task
from ..overlay import Draws
from ..switches import NEGLIGIBLE
from .adjoint import AdjointResponse
from .nuts import Sampler

# Starts of the search at prior draws. Positions, dates and directions make modes.
_STARTS, _STARTS_WITH_PLACES = 1, 10
_BRIDGE_DRAWS = 600
# A setting with under this share of the best one's evidence fills few draws, and gets short chains.
_MINOR, _MINOR_DRAWS = 0.05, 160
# It halves a run's time, and is used if it changes the log density by no more than this.
_LOOSE_TOLERANCE, _UNNOTICED = 1e-4, 0.05


class GradientMethod:
    def __init__(self, task: Task) -> None:
        simulator = task.ledger.runner.simulator
        if not getattr(simulator, "differentiable", False):
            raise ValueError(
                "method='gradient' needs a simulator with a gradient, which gw.Aquifer has on its "
                "built-in engine. Use method='ensemble', or leave method= out."
            )
        self.task = task
        self._fits: list[GradientFit] = []

    def start(self, cut: CutModel) -> "GradientFit":
        self._fits.append(GradientFit(self.task, cut, self._fits))
        return self._fits[-1]


class GradientFit:
    def __init__(self, task: Task, cut: CutModel, fits: list["GradientFit"]) -> None:
        self.task, self.cut, self.ledger, self._fits = task, cut, task.ledger, fits
        self._response = AdjointResponse(Derivatives(cut), task.ledger)
        self._points = self._response.simulator.points
        assert self._points is not None
        tangents = map(self._response.at, cut.prior(np.ones(cut.size), 20, task.rng))
        if (first := next(filter(None, tangents), None)) is None:
            raise InversionError(f"Runs from the prior fail. One said: {self._response.failure}")
        self._curvature = Curvature(cut, first.y, self._points, task.rng)
        self._peaks: list[Summit] = []

    def survey(self, floor: float) -> Sketch | None:
        self.ledger.doing = "search"
        peaks: list[Summit] = []
        for start in [peak.normal.centre for peak in self._peaks] or self._starts():
            if peak := climb(self._curvature, self._response, start, floor):
                floor = max(floor, peak.log_mass - NEGLIGIBLE)
                peaks = self._distinct([*peaks, peak], floor)
        self._peaks = peaks
        self.ledger.record("search", len(peaks))
        if not peaks:
            return None
        leader, evidence = peaks[0], self._evidence
        return Sketch(leader.normal.centre, leader.tangent.y, leader.tangent.jacobian, evidence)

    @property
    def _evidence(self) -> float:
        return float(np.logaddexp.reduce([peak.log_mass for peak in self._peaks]))

    def _starts(self) -> list[np.ndarray]:
        curvature, owners = self._curvature, self.cut.owners
        # The latest mode of another setting of the switches is a good start for this one.
        known = [peak.normal.centre for fit in self._fits for peak in fit._peaks][-1:]
        names, counts = np.unique(owners, return_counts=True)
        level = curvature.plain & np.isin(owners, names[counts > FEW_ELEMENTS])  # fields' terms
        inputs = self._response.inputs
        varies = unflatten(inputs, np.ptp(self.task.design, axis=0) > 0)
        placed = any(
            varies[name].any() and not (spec.positive or spec.rate_of)
            for name, spec in inputs.items()
        )
        drawn = list(np.where(level, curvature.median, curvature.prior))
        density = LogPosterior(curvature.derivatives, self._response)
        accusing = accusing_starts(curvature, inputs)
        if placed:  # from most places no plume reaches the wells, and there is nothing to climb
            drawn.sort(key=lambda u: -density(u)[0])
            drawn = drawn[:_STARTS_WITH_PLACES]
        else:
            allowed = (u for u in curvature.prior if np.isfinite(density(u)[0]))
            drawn = list(islice(allowed, 0 if known or accusing else _STARTS))
        return [*known, *(accusing or [curvature.median]), *drawn]

    def _distinct(self, peaks: list[Summit], floor: float) -> list[Summit]:
        """Largest first, without those that a chain would reach from a larger one anyway."""
        density = LogPosterior(self._curvature.derivatives, self._response)
        kept: list[Summit] = []
        for peak in sorted(peaks, key=lambda each: -each.log_mass):
            # A chain roams about this far below the top, in the directions that the data inform.
            roam = max(4.0, (peak.normal.precisions > 2).sum() / 2)
            middles = ((peak.normal.centre + other.normal.centre) / 2 for other in kept)
            if peak.log_mass >= floor and all(density(u)[0] < peak.height - roam for u in middles):
                kept.append(peak)
        return kept

    def glance(self) -> Posterior:
        return glance(self.task, self._peaks, self._points, len(self.cut.owners))

    def _quickest_response(self) -> AdjointResponse:
        """With a looser solver, unless the data are precise enough to notice."""
        derivatives, normal = self._curvature.derivatives, self._peaks[0].normal
        loose = AdjointResponse(derivatives, self.ledger)
        loose.simulator = loose.simulator.loosened(_LOOSE_TOLERANCE)  # type: ignore[attr-defined]
        densities = LogPosterior(derivatives, loose), LogPosterior(derivatives, self._response)
        heights = [[each(u)[0] for each in densities] for u in normal.draws(5, self.task.rng)]
        rough, exact = np.transpose(heights)
        return loose if np.allclose(rough, exact, rtol=0, atol=_UNNOTICED) else self._response

    def sample(self) -> Posterior:
        task = self.task
        response = self._quickest_response()
        with Sampler(task, self._curvature, response, self._peaks) as sampler:
            if self._evidence < max(fit._evidence for fit in self._fits) + np.log(_MINOR):
                reason = "the convergence of a setting of the switches that seemed not to matter."
                draws, verdicts = sampler.briefly(_MINOR_DRAWS), [not_checked("r_hat", reason)]
                self.ledger.record("sample", len(self._peaks))
            else:
                draws, verdicts = sampler.converged()
            self.ledger.doing = "evidence"
            z = sampler.latest.thinned(_BRIDGE_DRAWS // task.chains).z
            evidence = sampler.overlay.log_evidence(z.reshape(-1, z.shape[-1]), task.rng)
            y = sampler.predictions(draws)
        verdicts += [modes(draws.mode, 0), _failures(draws, response.failure)]
        return Posterior(draws.u, y, draws.stats, verdicts, evidence)


def _failures(draws: Draws, message: str) -> Verdict:
    """`message` is that of a run that failed, if any did."""
    share = float(draws.stats["left_support"].mean()) if message else 0.0
    text = f"{share:.0%} of the trajectories ended at a run that failed."
    if share > MAX_FAILED:
        text += f" The posterior presses on a region where the simulator fails: {message}"
    return Verdict("failed_runs", share <= MAX_FAILED, share, MAX_FAILED, text)
