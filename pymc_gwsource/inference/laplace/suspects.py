"""Where several suspects could each have done it, each may have a mode of its own."""

import numpy as np

from ...forward import Inputs, flatten, unflatten
from .curvature import Curvature


def totals(inputs: Inputs, x: np.ndarray) -> dict[str, np.ndarray]:
    """The sum of each input that is a release rate, for each row of `x`, if it varies."""
    values = unflatten(inputs, x)
    sums = {n: values[n].reshape(len(x), -1).sum(axis=1) for n in inputs if inputs[n].rate_of}
    return {name: each for name, each in sums.items() if np.ptp(each) > 0}


def releasing(curvature: Curvature, inputs: Inputs) -> np.ndarray:
    """Which unknowns move a release rate."""
    rates = {name: np.full(spec.shape or (), bool(spec.rate_of)) for name, spec in inputs.items()}
    return curvature.derivatives.through_inputs(curvature.prior[0], flatten(inputs, rates)) != 0


def accusing_starts(curvature: Curvature, inputs: Inputs) -> list[np.ndarray]:
    """For each of several suspects, the releases of the prior draw that blames it most.

    All else is at the prior's median. The aquifer then bends to fit that suspect, if it can.
    """
    sums = totals(inputs, np.array([curvature.derivatives.inputs(u) for u in curvature.prior]))
    if len(sums) < 2:
        return []
    drawn = [curvature.prior[np.nanargmax(each / sum(sums.values()))] for each in sums.values()]
    return list(np.where(releasing(curvature, inputs), drawn, curvature.median))
