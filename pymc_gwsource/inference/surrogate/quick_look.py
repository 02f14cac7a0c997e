"""What can be said of a posterior from its peaks alone, at no cost in runs."""

from itertools import islice

import numpy as np
import xarray as xr
from scipy.special import softmax

from ...checks.verdicts import not_checked
from ..method import Posterior, Sketch, Task
from .knowledge import Knowledge

_DRAWS = 250
# Draws made for each one kept, since a hard constraint may forbid most.
_SURPLUS = 4


def sketch(known: Knowledge) -> Sketch:
    centre, steps = known.peaks[0].centre, 1e-4 * np.diag(known.scale)

    def jacobian() -> np.ndarray:
        change = known.guide.predict(centre + steps) - known.guide.predict(centre - steps)
        return change.T / (2 * np.diag(steps))

    return Sketch(centre, known.peaks[0].predictions, jacobian, known.log_evidence)


def glance(known: Knowledge, task: Task) -> Posterior:
    peaks, shape = known.weighty(), (task.chains, task.draws or _DRAWS)
    count = shape[0] * shape[1]
    mode = task.rng.choice(len(peaks), _SURPLUS * count, p=softmax([p.log_mass for p in peaks]))
    u = np.empty((len(mode), known.scale.size))
    for k, peak in enumerate(peaks):
        u[mode == k] = peak.draw(int((mode == k).sum()), task.rng)
    allowed = (row for row in range(len(u)) if np.isfinite(known.guide(u[row])[0]))
    rows = np.resize(list(islice(allowed, count)) or [0], shape)
    return Posterior(
        u[rows],
        known.guide.predict(u[rows]),
        xr.Dataset({"mode": (("chain", "draw"), mode[rows])}),
        [not_checked("simulator", "the draws come from normal approximations to the modes.")],
        known.log_evidence,
        approximate=True,
        groups={"surrogate": known.guide.surrogate.to_dataset()},
    )
