"""What is known of the simulator so far, and where the next runs would teach the most."""

import numpy as np

from ...runs.dataset import Examples, points_or_default
from ...runs.runner import Runner
from ...runs.store import Run
from ...surrogates.base import Focus, Surrogate
from ...surrogates.gp import GP
from ..cut_model import CutModel
from .density import Density
from .search import Mode, Search

_PRIOR_DRAWS = 500
# The `Focus.distance` within which a run informs the surrogate that is sampled.
_NEAR = 4.0
# A mode stays in the running while it could come within this many log units of the largest.
_RIVAL_MARGIN = 6.0
# Above this `Mode.doubt`, a mode's mass is not yet known.
_SETTLED_DOUBT = 0.5
_NEGLIGIBLE_MASS = np.log(2e-3)


class Learner:
    """Holds the runs, the Gaussian process that guides the search, and the modes found."""

    def __init__(self, cut: CutModel, runner: Runner, rng: np.random.Generator) -> None:
        self.runner, self.rng = runner, rng
        examples = self.examples()
        typical = np.median(examples.y, axis=0)
        self.cut = cut
        self.prior = self.cut.prior(typical, _PRIOR_DRAWS, rng)
        low, high = np.quantile(self.prior, [0.16, 0.84], axis=0)
        #: The prior's spread in each unknown.
        self.scale = (high - low) / 2 + 1e-12
        self.guide = GP().fit_examples(examples)
        self.density = Density(self.cut, self.guide)
        self.search = Search(self.density, self.guide, self.prior, self.scale)
        self._spread = examples.y.std(axis=0) + 1e-9 * np.abs(examples.y).max() + 1e-100
        start = max(self.prior[:50], key=lambda u: np.nan_to_num(self.density(u)[0], nan=-np.inf))
        self.noise = self._noise_at(start, self._spread / 30)
        self.modes = self.search.modes([], self.noise, rng)

    def examples(self) -> Examples:
        runs = [run for run in self.runner.store.finished() if run.output is not None]
        y = np.array([run.output for run in runs])
        points = points_or_default(self.runner.simulator.points, y.shape[1])
        return Examples(self.runner.inputs, points, np.array([run.inputs for run in runs]), y)

    def _noise_at(self, u: np.ndarray, guess: np.ndarray) -> np.ndarray:
        # A point that the likelihood ignores must still be predicted, to a tenth of its range.
        return np.clip(self.density.noise(u, guess), 1e-7 * self._spread, 10 * self._spread)

    def focus(self, examples: Examples) -> Focus:
        gaps = [(examples.y - mode.predictions) / self.noise for mode in self.contenders()]
        distance = np.sqrt(np.min([np.mean(gap**2, axis=1) for gap in gaps], axis=0))
        return Focus(self.modes[0].predictions, self.noise, distance)

    def update(self) -> None:
        """Learn from all finished runs, and look for modes again."""
        self.density.refill(self.guide)
        self.noise = self._noise_at(self.modes[0].centre, self.noise)
        examples = self.examples()
        self.guide.fit_examples(examples, self.focus(examples))
        self.density.refill(self.guide)
        self.modes = self.search.modes(self.contenders(), self.noise, self.rng)

    def train(self, surrogate: Surrogate) -> None:
        """Fit `surrogate` to the runs near the modes; distant ones would only blur it."""
        examples = self.examples()
        focus = self.focus(examples)
        fewest = min(len(examples.x), 6 * examples.x.shape[1] + 10)
        near = focus.distance <= max(_NEAR, np.sort(focus.distance)[fewest - 1])
        surrogate.fit_examples(examples.take(near), focus._replace(distance=focus.distance[near]))

    def contenders(self) -> list[Mode]:
        """The largest mode, and those that may yet prove to matter."""
        best = self.modes[0]
        return [
            mode
            for mode in self.modes
            if mode.height > best.height - _RIVAL_MARGIN
            or mode.log_mass > best.log_mass - _RIVAL_MARGIN
        ]

    def rivals(self) -> list[Mode]:
        """Other contenders about which the surrogate is too unsure to say."""
        return [mode for mode in self.contenders()[1:] if mode.doubt > _SETTLED_DOUBT]

    def weighty_modes(self) -> list[Mode]:
        return [m for m in self.modes if m.log_mass - self.modes[0].log_mass > _NEGLIGIBLE_MASS]

    def probes(self, modes: list[Mode], count: int) -> np.ndarray:
        """`count` points shared out between `modes`: the centre of each, then draws around it."""
        counts = np.bincount(np.arange(count) % len(modes), minlength=len(modes))
        points = [mode.draw(int(n), self.rng) for mode, n in zip(modes, counts, strict=True)]
        for mode, own in zip(modes, points, strict=True):
            own[:1] = mode.centre + 0.1 * (own[:1] - mode.centre)
        return np.concatenate(points)

    def run(self, u: np.ndarray) -> list[Run]:
        return self.runner.run(self.density.inputs_at(u))
