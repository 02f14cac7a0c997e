"""Lets a PyMC step method sample a log density that is a Python function."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType

from ..overlay import LogDensity

StepMaker = Callable[[], BlockedStep]


class _DensityOp(Op):
    def __init__(self, density: LogDensity) -> None:
        self.density = density

    def make_node(self, z: Variable) -> Apply:
        return Apply(self, [z], [pt.dscalar(), z.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], out: OutputStorageType) -> None:
        out[0][0], out[1][0] = map(np.asarray, self.density(inputs[0]))

    def pullback(
        self, _: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        return [cotangents[0] * outputs[1]]


def sample_by_step(
    step: StepMaker, density: LogDensity, starts: np.ndarray, draws: int, seed: int
) -> tuple[np.ndarray, xr.Dataset]:
    """Draws as (chain, draw, unknown), and their statistics."""
    with pm.Model(model=None), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        pm.Potential("density", _DensityOp(density)(pm.Flat("z", shape=starts.shape[1:]))[0])
        trace = pm.sample(
            draws, step=step(), chains=len(starts), cores=1, initvals=[{"z": z} for z in starts],
            random_seed=seed, quiet=True, progressbar=False, compute_convergence_checks=False,
        )  # fmt: skip
    return trace.posterior["z"].to_numpy(), trace.sample_stats.to_dataset()
