"""Draws from the normal approximations to some modes, labelled as approximate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

from ...checks.verdicts import not_checked
from ..method import Posterior, Task
from .climb import Summit
from .response import LinearResponse, predictions

_DRAWS = 250


def glance(task: Task, peaks: Sequence[Summit], points: pd.DataFrame, unknowns: int) -> Posterior:
    """The predictions are linearised too. The first elements of a peak's vector are `u`."""
    shape, masses = (task.chains, task.draws or _DRAWS), [peak.log_mass for peak in peaks]
    mode = task.rng.choice(len(peaks), shape, p=softmax(masses))
    u = np.empty((*shape, len(peaks[0].normal.centre)))
    y = np.empty((*shape, len(peaks[0].tangent.y)))
    for k, (normal, _, tangent) in enumerate(peaks):
        response = LinearResponse.tangent_to(normal.centre, tangent.y, tangent.jacobian(), points)
        u[mode == k] = normal.draws(int((mode == k).sum()), task.rng)
        y[mode == k] = np.reshape(predictions(response, u[mode == k]), (-1, y.shape[-1]))
    stats = xr.Dataset({"mode": (("chain", "draw"), mode)})
    verdict = not_checked("simulator", "these draws are a normal approximation at the mode.")
    return Posterior(
        u[..., :unknowns], y, stats, [verdict], float(logsumexp(masses)), approximate=True
    )
