"""Where to look for a mode that mirrors the one found.

Wells on a line cannot tell left from right: as a source moves across that line, its predictions
leave the data and then return to them. Runs near the first mode say nothing of that, so a
surrogate cannot be asked. The simulator is, along each unknown that could be such a position.
"""

import numpy as np

from ...forward import Inputs
from .constants import FEWEST_STATIONS, MIRROR_RUNS, MOST_STATIONS, SETTLED_DOUBT
from .knowledge import Knowledge
from .peaks import doubt_at


def stations(known: Knowledge, inputs: Inputs) -> np.ndarray:
    """The leading peak, with one position-like unknown after another moved across its prior."""
    centre = known.peaks[0].centre
    if not len(unknowns := _position_like(known, inputs)):
        return np.zeros((0, centre.size))
    count = int(np.clip(MIRROR_RUNS // len(unknowns), FEWEST_STATIONS, MOST_STATIONS))
    levels = np.linspace(0.03, 0.97, count)
    lines = np.tile(centre, (len(unknowns), count, 1))
    for line, unknown in zip(lines, unknowns, strict=True):
        line[:, unknown] = np.quantile(known.prior[:, unknown], levels)
    doubts = np.array([[doubt_at(known.guide, u, known.noise) for u in line] for line in lines])
    chosen = np.argsort(-np.median(doubts, axis=1))[: 2 * MIRROR_RUNS // count]
    return lines[chosen][doubts[chosen] > SETTLED_DOUBT]


def _position_like(known: Knowledge, inputs: Inputs) -> np.ndarray:
    """The unknowns that move an input which is declared neither a rate nor positive."""
    specs = [spec for spec in inputs.values() for _ in range(spec.size)]
    free = np.array([spec.rate_of is None and not spec.positive for spec in specs])
    centre = known.peaks[0].centre
    moved = known.guide.inputs_at(centre + np.diag(known.scale)) != known.guide.inputs_at(centre)
    return np.flatnonzero((moved & free).any(axis=1))
