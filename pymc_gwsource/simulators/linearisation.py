"""A run of a `gw.Aquifer`, with its derivatives."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..site.grid import whole_number
from .builtin.adjoint import Adjoint
from .builtin.engine import TAPE_BYTES, EngineRun
from .discrete import Discretisation, Sampling, block_sums, concentration_scale, divided
from .gradient import Sensitivities
from .stresses import Values, sum_by

#: Leaves a gradient's error well under 1e-4.
TOLERANCE = 3e-6
_NO_INTERVALS = np.empty(0, np.int64)
# Rows that go back together share each step's linearisation, but crowd each other out of the cache.
_MOST_ROWS = 16
_VECTORS_PER_ROW = 24


class AquiferLinearisation:
    """See `gradient.Linearisation`."""

    def __init__(
        self, discrete: Discretisation, sampling: Sampling, values: Values, tolerance: float
    ) -> None:
        self._discrete, self._sampling = discrete, sampling
        self._values = {name: value.copy() for name, value in values.items()}
        problem, self._features = discrete.problem_with_features(self._values)
        scale = concentration_scale(problem)
        self._scale = scale or 1.0
        self._run = EngineRun(divided(problem, self._scale), sampling.probes, tolerance, taped=True)
        self.predictions = sampling.predictions(self._run.solution.probed, scale)

    def pullback(
        self, cotangents: ArrayLike, tolerance: float = TOLERANCE
    ) -> dict[str, np.ndarray]:
        def by_inputs(adjoint: Adjoint) -> dict[str, np.ndarray]:
            return self._discrete.pullback(self._values, self._features, adjoint, self._scale)

        return self._carry_back(cotangents, tolerance, _NO_INTERVALS, by_inputs)

    def sensitivities(
        self, cotangents: ArrayLike, intervals: int | None = None, tolerance: float = TOLERANCE
    ) -> Sensitivities:
        site, refine, p = self._discrete.site, self._discrete.refine, self._run.problem
        count = site.steps if intervals is None else whole_number("intervals", intervals)
        edges = np.linspace(0, site.steps, min(count, site.steps) + 1).round().astype(int) * refine
        times = edges * p.dt
        mass = np.diff(times)[:, None, None] * (refine**2 * self._scale * site.mass_per_volume)

        def by_cells(adjoint: Adjoint) -> dict[str, np.ndarray]:
            return {
                "log_k": block_sums(adjoint.by("K") * p.K, refine),
                "release": block_sums(adjoint.release(), refine) / mass,
            }

        return Sensitivities(
            **self._carry_back(cotangents, tolerance, edges, by_cells), times=times
        )

    def _carry_back(
        self,
        cotangents: ArrayLike,
        tolerance: float,
        edges: np.ndarray,
        read: Callable[[Adjoint], dict[str, np.ndarray]],
    ) -> dict[str, np.ndarray]:
        """What `read` takes from the adjoint of each row of `cotangents`."""
        given, points = np.asarray(cotangents, float), self.predictions.size
        if given.shape[-1:] != (points,) or given.ndim > 2 or not given.size:
            raise ValueError(
                f"cotangents must have the shape ({points},) or (k, {points}), not {given.shape}."
            )
        if not np.isfinite(given).all():
            raise ValueError("cotangents must be finite.")
        rows = given.reshape(-1, points)
        row_bytes = (_VECTORS_PER_ROW + edges.size) * self._run.problem.K.nbytes
        together = min(max(TAPE_BYTES // row_bytes, 1), _MOST_ROWS)
        results: dict[str, np.ndarray] = {}
        for start in range(0, len(rows), together):
            seeds, sizes = self._seeds(rows[start : start + together])
            adjoint = Adjoint(
                self._run, seeds, tolerance, self._discrete.unknown_flow_history, edges
            )
            for name, worth in read(adjoint).items():
                if name not in results:
                    results[name] = np.empty((len(rows), *worth.shape[1:]))
                results[name][start : start + together] = (worth.T * sizes).T
        return results if given.ndim == 2 else {name: each[0] for name, each in results.items()}

    def _seeds(self, cotangents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probes' weights, made of order 1 as the solver needs them, and their true sizes."""
        probes, indices, weights = self._sampling
        seeds = sum_by(indices.ravel(), cotangents[:, :, None] * weights, probes.cells.size)
        solute = np.where(probes.is_head, 0.0, seeds * self._scale)
        sizes = np.abs(solute).max(axis=1)
        sizes[sizes < 1e-200] = 1.0
        return np.where(probes.is_head, seeds, solute) / sizes[:, None], sizes
