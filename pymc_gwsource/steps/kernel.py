"""A Metropolis-Hastings kernel over the modes that tuning has found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .density import Density
from .frame import Frame, stack
from .loops import TAIL, walk

#: ``(rng, n, archive)`` to n steps, symmetric about zero, with a mean square of about 1.
Proposal = Callable[[np.random.Generator, int, np.ndarray], np.ndarray]

#: Random numbers are drawn for about this many moves at a time.
BLOCK = 2048
#: At most this many states of each PyMC step are remembered; the rest add little.
REMEMBERED = 8


def best_acceptance(size: int) -> float:
    return 0.234 + 0.2 / size


def best_radius(size: int) -> float:
    return 2.38 / np.sqrt(size)


@dataclass(eq=False)
class Walker:
    """One explorer, and what it has learned of its mode."""

    x: np.ndarray
    level: float
    frame: Frame
    radius: float
    #: Past states, in the frame's coordinates.
    archive: np.ndarray
    jump_share: float = 0.0
    log_mass: float = 0.0
    #: A second frame, in the variables' own scales.
    natural: Frame | None = None
    path: list[np.ndarray] = field(default_factory=list)
    levels: list[np.ndarray] = field(default_factory=list)

    def remember(self, path: np.ndarray, levels: np.ndarray) -> None:
        stride = -(-len(path) // REMEMBERED)
        self.path.append(path[::stride].copy())
        self.levels.append(levels[::stride].copy())


@dataclass
class Outcome:
    """The states and counts of one batch of moves."""

    path: np.ndarray
    levels: np.ndarray
    evaluations: int
    stepped: int
    jumped: int
    steps: int

    @property
    def jumps(self) -> int:
        return len(self.path) - self.steps


class Kernel:
    """Mixes steps in the frames of `modes` with jumps to Student t draws about them.

    No choice in it depends on the current state, so it leaves the posterior unchanged.
    """

    def __init__(
        self, modes: list[Walker], propose: Proposal, moves: int, rng: np.random.Generator
    ) -> None:
        masses = np.array([mode.log_mass for mode in modes])
        # The floor lets a chain leave, and move within, a mode whose mass was underrated.
        weights = np.exp(masses - masses.max()).clip(min=0.05)
        self.modes = len(modes)
        views = [[mode.frame, mode.natural] if mode.natural else [mode.frame] for mode in modes]
        counts = [len(frames) for frames in views]
        self.weights = np.repeat(weights / weights.sum() / counts, counts)
        self.frames = stack([frame for frames in views for frame in frames], self.weights)
        self.radii = np.repeat([mode.radius for mode in modes], counts)
        self.archives = [
            mode.archive for mode, frames in zip(modes, views, strict=True) for _ in frames
        ]
        self.jump_share = max(mode.jump_share for mode in modes)
        self._batches = self._draw(propose, moves, rng)

    def _draw(
        self, propose: Proposal, moves: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, ...]]:
        n, size = moves * max(BLOCK // moves, 1), self.archives[0].shape[1]
        while True:
            which = rng.choice(len(self.weights), n, p=self.weights)
            is_jump = rng.random(n) < self.jump_share
            steps = np.empty((n, size))
            for k, archive in enumerate(self.archives):
                rows = (which == k) & ~is_jump
                steps[rows] = propose(rng, rows.sum(), archive)
            # A few short steps let a chain into, and out of, a corner narrower than its frame.
            steps[~is_jump & (rng.random(n) < 0.1)] *= 0.2
            spread = np.sqrt(TAIL / rng.chisquare(TAIL, (is_jump.sum(), 1)))
            steps[is_jump] = spread * rng.standard_normal((len(spread), size))
            block = which, is_jump, steps, rng.standard_exponential(n)
            for start in range(0, n, moves):
                yield tuple(part[start : start + moves] for part in block)

    def move(self, density: Density, walker: Walker) -> Outcome:
        """Advance `walker` by one batch of moves."""
        batch = next(self._batches)
        path, levels, evaluations, stepped, jumped = density.run(
            walk, walker.x, walker.level, self.frames, self.radii, *batch
        )
        walker.x, walker.level = path[-1].copy(), levels[-1]
        return Outcome(path, levels, evaluations, stepped, jumped, int(np.count_nonzero(~batch[1])))
