"""PyMC's NUTS on an overlay, in threads, with a unit mass matrix and one step size for all.

The charts already standardise the posterior. A sampler's own warm-up would spend half of all
gradients on learning that again, and leave some chain with a step that is too long elsewhere.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable

from ...ops import INTERPRETED
from ..overlay import Draws, Overlay

_TREE_DEPTH = 7
# Each draw's step lies in this range of multiples, so that a chain gets out of a tight corner.
_JITTER = (0.45, 1.25)
# Steps under this multiple count as short.
_SHORT = 0.8
# Draws between adjustments of the step, and the first adjustment's gain.
_BLOCK, _GAIN = 2, 2.0
_STATS = ("model_logp", "diverging", "depth", "tree_size", "energy", "mean_tree_accept")
_RENAMED = {"model_logp": "logp", "tree_size": "n_steps"}


class _LogDensity(Op):
    """The log density of the chains' present overlay, and its gradient."""

    def __init__(self, chains: "Chains") -> None:
        self.chains = chains

    def make_node(self, z: TensorVariable) -> Apply:
        return Apply(self, [z], [pt.dscalar(), z.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, self.chains.overlay(inputs[0]))

    def pullback(
        self, inputs: object, outputs: list[TensorVariable], cotangents: list[TensorVariable]
    ) -> list[TensorVariable]:
        return [cotangents[0] * outputs[1]]


class Chains:
    """They start at draws from the overlay's normal approximation."""

    def __init__(
        self,
        overlay: Overlay,
        shape: tuple[int, int],
        rng: np.random.Generator,
        pool: ThreadPoolExecutor,
    ) -> None:
        self.overlay, self._rng, self._pool = overlay, rng, pool
        self._z = [self._allowed(z) for z in rng.standard_normal(shape)]
        self._step = 0.5 * shape[1] ** -0.25  # half of what a normal of this size would take
        self._multiples = np.ones(shape[0])
        with pm.Model(model=None) as model:
            pm.Potential("density", _LogDensity(self)(pm.Flat("z", shape=shape[1]))[0])
        self._samplers = [
            pm.NUTS(
                model=model, scaling=np.ones(shape[1]), adapt_step_size=False, rng=own,
                step_rand=partial(self._next_step, chain),
                max_treedepth=_TREE_DEPTH, early_max_treedepth=_TREE_DEPTH, mode=INTERPRETED,
            )
            for chain, own in enumerate(rng.spawn(shape[0]))
        ]  # fmt: skip

    def _next_step(self, chain: int, step: float, rng: np.random.Generator) -> float:
        self._multiples[chain] = rng.uniform(*_JITTER)
        return self._step * self._multiples[chain]

    def _allowed(self, z: np.ndarray) -> np.ndarray:
        """`z`, drawn towards the mode until the density is not zero."""
        nearer = (z * share for share in (1, 0.5, 0.2, 0.05, 0.01))
        return next((each for each in nearer if np.isfinite(self.overlay(each)[0])), 0 * z)

    def move_to(self, overlay: Overlay, z: list[np.ndarray]) -> None:
        self.overlay, self._z = overlay, z

    def tune(self, draws: int, acceptance: float) -> Draws:
        """Adjust the step towards this mean acceptance. Returns the draws after burn-in."""
        blocks = []
        for number in range(draws // _BLOCK):
            blocks.append(self.draw(_BLOCK))
            stats = blocks[-1].stats
            # No step is short enough to keep a trajectory off a wall.
            found = stats["mean_tree_accept"].where(~stats["left_support"], acceptance).mean()
            self._step *= np.exp(_GAIN * (float(found) - acceptance) / np.sqrt(1 + number))
        return reduce(Draws.then, blocks[len(blocks) // 6 :])

    def draw(self, count: int, spacing: int = 1) -> Draws:
        """`count` for each chain, `spacing` trajectories apart."""

        def advance(chain: int) -> list[tuple[np.ndarray, dict[str, float]]]:
            trace = []
            for _ in range(count):
                for _ in range(spacing):
                    point, [stats] = self._samplers[chain].step({"z": self._z[chain]})
                    self._z[chain] = point["z"]
                trace.append((point["z"], stats | {"multiple": self._multiples[chain]}))
            return trace

        traces = list(self._pool.map(advance, range(len(self._z))))

        def column(name: str) -> tuple[tuple[str, str], np.ndarray]:
            return ("chain", "draw"), np.array([[s[name] for _, s in trace] for trace in traces])

        stats = xr.Dataset({_RENAMED.get(name, name): column(name) for name in _STATS})
        stats["left_support"] = ("chain", "draw"), ~np.isfinite(column("max_energy_error")[1])
        dims, multiples = column("multiple")
        stats["step_size"], stats["short_step"] = (
            (dims, multiples * self._step),
            (dims, multiples < _SHORT),
        )
        z = np.array([[z for z, _ in trace] for trace in traces])
        return self.overlay.draws(z, stats, self._rng)
