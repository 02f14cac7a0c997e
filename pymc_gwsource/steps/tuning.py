"""The course that ISIC and CHSIP share: search, settle, learn the modes, freeze."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .base import CourseStep, Stats, Variables, checked_count
from .frame import Frame, stack
from .kernel import Kernel, Outcome, Walker, best_acceptance, best_radius
from .loops import curvature, search, sweep, walk
from .modes import claim, learn

#: Shares of tuning spent on the search, and then on settling into a mode.
SEARCH, SETTLE = 0.03, 0.08
#: The most times that a settling walker turns its axes to the curvature.
TURNS = 7
#: Each window's share of tuning, and the log ratio of mass at which a mode is dropped after it.
WINDOWS = ((0.04, 40.0), (0.06, 20.0), (0.1, 12.0), (0.2, 9.0), (0.35, 9.0))
#: The share spent on the last frames' radii. The rest of tuning runs the frozen kernel.
POLISH = 0.07
#: The papers use five. If 60% of searches end in a minor mode, five trap 8% of chains.
WALKERS = 16
#: A shorter tuning makes more moves in each step, to do the work of this many steps.
FULL_TUNING = 1000


class SearchStep(CourseStep):
    """Searches, learns the modes it finds, then samples with a frozen kernel."""

    #: The name of the statistic that holds the size of a step.
    _radius_stat: str

    def __init__(
        self,
        vars: Variables | None = None,
        *,
        moves: int | None = None,
        walkers: int | None = None,
        jumps: float = 0.5,
        **kwargs: Any,
    ) -> None:
        if not 0 <= jumps < 1:
            raise ValueError(f"jumps is a share, at least 0 and below 1, not {jumps!r}.")
        super().__init__(vars, **kwargs)
        expensive, size = self.density.expensive, self.density.size
        self._moves_are_free = moves is None and not expensive
        if moves is None:
            moves = 1 if expensive else min(max(4 * size, 16), 400)
        if walkers is None:
            walkers = 1 if expensive else WALKERS
        self.moves, self.walkers = checked_count("moves", moves), checked_count("walkers", walkers)
        self.jumps = jumps
        self._compile_loops()

    @staticmethod
    @abstractmethod
    def _propose(rng: np.random.Generator, n: int, archive: np.ndarray) -> np.ndarray:
        """See `kernel.Proposal`."""

    @abstractmethod
    def _search_moves(self, progress: np.ndarray) -> tuple[np.ndarray, np.ndarray, Stats]:
        """Steps, allowances and statistics for moves at this `progress`, from 0 to 1."""

    def _compile_loops(self) -> None:
        """Compile now, with no evaluation, so that forked chains do not each do it."""
        x, square = np.zeros(1), np.ones((1, 1))
        frames, none = stack([Frame.linear(x, square)], np.ones(1)), np.empty(0, int)
        self.density.run(search, x, 0.0, square[:0], x[:0], 0.0)
        self.density.run(sweep, x, 0.0, square, none, x[:0], x[:0], 0.0)
        self.density.run(curvature, x[:0], 0.0, square)
        self.density.run(walk, x, 0.0, frames, np.ones(1), none, none > 0, square[:0], x[:0])

    def _course(self, start: np.ndarray) -> Iterator[Stats]:
        tune, moves = self._n_tune, self.moves
        if self._moves_are_free and tune:
            moves = max(moves, moves * FULL_TUNING // max(tune, 50))
        self._learning = False
        self._place(start, self.walkers if tune else 1)
        yield from self._search(int(SEARCH * tune), moves)
        yield from self._settle(int(SETTLE * tune), moves)
        self._learning = True
        for share, negligible in WINDOWS:
            yield from self._explore(int(share * tune), moves)
            self._walkers = learn(
                self._walkers, self._scales, negligible, self._user_start, self.density.kinds
            )
        yield from self._explore(int(POLISH * tune), moves)
        kernel = Kernel(self._walkers, self._propose, self.moves, self.rng)
        self._walkers, self._learning = self._walkers[:1], False
        while True:
            yield self._stats(kernel, self._move(kernel, self._walkers[0]))

    def _moved_to(self, x: np.ndarray) -> None:
        if self._learning:
            self._walkers = claim(self._walkers, x)
        super()._moved_to(x)

    def _search(self, n_steps: int, moves: int) -> Iterator[Stats]:
        """The method's own search. A chain that the user has placed stays out of it."""
        size = self.density.size
        # A hot walker on an unbounded variable could stray without limit.
        floors = {walker: walker.level - size - 10 for walker in self._walkers}
        for step in range(n_steps):
            progress = (step * moves + np.arange(1, moves + 1)) / (n_steps * moves)
            for walker in self._walkers[::-1]:
                if self._user_start and walker is self._walkers[0]:
                    stats = self._sweep(walker, moves, 1.0)
                    continue
                steps, allowances, stats = self._search_moves(progress)
                floor = floors[walker]
                walker.x, walker.level, accepted = self.density.run(
                    search, walker.x, walker.level, steps, allowances, floor
                )
                self._evaluations += moves
                stats = self._plain_stats(accepted / moves, 0.0) | stats
            yield stats

    def _settle(self, n_steps: int, moves: int) -> Iterator[Stats]:
        """Reach a mode, while each walker's axes take on its size and shape."""
        cost = self.density.size * (self.density.size + 1)
        n_turns = 0 if self.density.expensive else min(TURNS, 2 * n_steps * moves // cost)
        turns = set(np.linspace(0, n_steps, n_turns + 2).astype(int)[1:-1])
        for step in range(n_steps):
            rate = max(1 - step / n_steps, 0.05)
            stats = [self._sweep(walker, moves, rate) for walker in self._walkers]
            for walker in self._walkers if step in turns else ():
                probes = np.ascontiguousarray(walker.frame.axes.T / 2)
                measured = 4 * self.density.run(curvature, walker.x, walker.level, probes)
                walker.frame = walker.frame.turned_to(measured)
                self._evaluations += cost
            yield stats[0]

    def _sweep(self, walker: Walker, moves: int, rate: float) -> Stats:
        axes, which = walker.frame.axes.T.copy(), self.rng.integers(len(walker.x), size=moves)
        lengths = best_radius(1) * self.rng.standard_normal(moves)
        allowances = self.rng.standard_exponential(moves)
        walker.x, walker.level, accepted = self.density.run(
            sweep, walker.x, walker.level, axes, which, lengths, allowances, rate
        )
        walker.frame = Frame.linear(walker.x, axes.T)
        self._evaluations += moves
        return self._plain_stats(accepted / moves, best_radius(1))

    def _explore(self, n_steps: int, moves: int) -> Iterator[Stats]:
        """Each walker samples in its own frame, and tunes its radius and its share of jumps."""
        target = best_acceptance(self.density.size)
        kernels: dict[Walker, Kernel] = {}
        tried, jumped = Counter[Walker](), Counter[Walker]()
        for step in range(n_steps):
            gain = 3 / (10 + moves + 0.3 * step * moves)
            for walker in self._walkers[::-1]:
                if walker not in kernels:
                    kernels[walker] = Kernel([walker], self._propose, moves, self.rng)
                outcome = self._move(kernels[walker], walker)
                walker.remember(outcome.path, outcome.levels)
                walker.radius *= np.exp(gain * (outcome.stepped - target * outcome.steps))
                kernels[walker].radii[:] = walker.radius
                tried[walker] += outcome.jumps
                jumped[walker] += outcome.jumped
            yield self._stats(kernels[walker], outcome)
        for walker in kernels:  # jumps earn their full share once one in twenty is accepted
            rate = jumped[walker] / max(tried[walker], 1)
            walker.jump_share = self.jumps * min(max(rate / 0.05, 0.2), 1)

    def _move(self, kernel: Kernel, walker: Walker) -> Outcome:
        outcome = kernel.move(self.density, walker)
        self._evaluations += outcome.evaluations
        return outcome

    def _stats(self, kernel: Kernel, outcome: Outcome) -> Stats:
        share = (outcome.stepped + outcome.jumped) / len(outcome.path)
        modes = {"modes": kernel.modes, "jumps_accepted": outcome.jumped}
        return self._plain_stats(share, kernel.radii[0]) | modes

    def _plain_stats(self, acceptance: float, radius: float) -> Stats:
        return {
            "acceptance": acceptance,
            self._radius_stat: radius,
            "temperature": 1.0,
            "modes": 1,
            "jumps_accepted": 0,
            "model_logp": self._walkers[0].level,
        }


def declared_stats(radius_stat: str) -> dict[str, tuple[type, list[int]]]:
    floats = ("acceptance", radius_stat, "temperature", "model_logp")
    counts = ("modes", "jumps_accepted", "evaluations")
    return {name: (np.float64, []) for name in floats} | {name: (np.int64, []) for name in counts}
