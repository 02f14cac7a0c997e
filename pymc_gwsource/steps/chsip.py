"""CHSIP, the concurrent heuristic search iterative process."""

from typing import Any

import numpy as np

from .base import Stats, Variables, checked_count
from .tuning import SearchStep, declared_stats

#: The mutation rate falls from the first to the second during the search.
FIRST_RATE, LAST_RATE = 0.5, 0.01
#: The chances, one picked for each move, that a coordinate takes part in it.
CROSSOVER = (1 / 3, 2 / 3, 1.0)


def differences(rng: np.random.Generator, n: int, archive: np.ndarray) -> np.ndarray:
    """Differential-evolution steps, whose mean square is about that of `archive`'s spread."""
    count, size = archive.shape
    first = rng.integers(count, size=n)
    second = (first + rng.integers(1, count, size=n)) % count
    crossed = rng.random((n, size)) < rng.choice(CROSSOVER, (n, 1))
    crossed[np.arange(n), rng.integers(size, size=n)] = True
    # The noise keeps every direction within reach, whatever the archive holds.
    steps = archive[first] - archive[second] + 0.1 * rng.standard_normal((n, size))
    return steps * crossed * np.sqrt(size / 2 / crossed.sum(axis=1, keepdims=True))


class CHSIP(SearchStep):
    """Adaptive differential evolution, as an exact sampler that needs no gradient.

    The paper gives only an outline, so this is a reconstruction. A move adds the difference of two
    archived states, with crossover, and is judged by the Metropolis rule. The archive, the
    mutation rate and the whitened coordinates adapt during tuning only. Kept draws come from one
    member for each chain, so chains are independent and any number of them will do.

    Args:
        vars: The continuous variables to sample; by default all of the model's.
        members: Members with which each chain looks for modes during tuning. By default 16;
            one if the model holds a simulator.
        **kwargs: ``moves``, ``jumps`` and PyMC's step arguments, as for `ISIC`.

    Example:
        >>> with model:
        ...     idata = pm.sample(step=gw.CHSIP(), chains=5)
    """

    name = "chsip"
    _radius_stat = "mutation_rate"
    stats_dtypes_shapes = declared_stats(_radius_stat)
    _propose = staticmethod(differences)

    def __init__(
        self, vars: Variables | None = None, *, members: int | None = None, **kwargs: Any
    ) -> None:
        if members is not None:
            kwargs["walkers"] = checked_count("members", members)
        super().__init__(vars, **kwargs)

    def _search_moves(self, progress: np.ndarray) -> tuple[np.ndarray, np.ndarray, Stats]:
        rate = FIRST_RATE * (LAST_RATE / FIRST_RATE) ** progress
        archive = np.vstack([self._pool, *(member.x for member in self._walkers)]) / self._scales
        steps = rate[:, None] * self._scales * differences(self.rng, len(progress), archive)
        return steps, self.rng.standard_exponential(len(progress)), {"mutation_rate": rate[0]}
