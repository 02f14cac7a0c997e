"""Where to look for a mode that mirrors the one found.

Wells on a line cannot tell left from right: as a source moves across that line, its predictions
leave the data and then return to them. Runs near the first mode say nothing of that, and an
optimiser on the guide slides back to it. So each unknown that could be such a position is run at
stations across its prior, and those at which the predictions are on their way back are followed.
"""

from typing import NamedTuple

import numpy as np

from ...forward import Inputs
from .constants import (
    CAUTION,
    FEWEST_STATIONS,
    MOST_STATIONS,
    RIVAL_MARGIN,
    SETTLED_DOUBT,
    STATIONS,
)
from .knowledge import Knowledge
from .peaks import Peak, PeakFinder

# A climb ends once a step leaves this share of the way.
_STALLED = 0.8
# With a `_share_missed` below this, a station is past the fold and needs no bounds.
_PAST_THE_FOLD = 0.1
# Below this, it is run once more even if the guide is sure: a narrow mode between two stations
# looks to the guide like a low, smooth hill.
_WELL_ON_THE_WAY = 0.6


class Station(NamedTuple):
    """A point `u`, and `bounds` that keep one of its unknowns within a stretch of the prior."""

    u: np.ndarray
    bounds: np.ndarray | None = None
    untried: bool = False


def stations(known: Knowledge, inputs: Inputs) -> list[Station]:
    """The leading peak, with one position-like unknown after another moved across its prior."""
    unknowns, centre = _position_like(known, inputs), known.peaks[0].centre
    count = int(np.clip(STATIONS // max(len(unknowns), 1), FEWEST_STATIONS, MOST_STATIONS))
    lines = []
    for unknown in unknowns:
        places = np.quantile(known.prior[:, unknown], np.linspace(0.03, 0.97, count))
        edges = np.r_[-np.inf, (places[:-1] + places[1:]) / 2, np.inf]
        u, bounds = np.tile(centre, (count, 1)), np.tile([-np.inf, np.inf], (count, centre.size, 1))
        u[:, unknown], bounds[:, unknown] = places, np.c_[edges[:-1], edges[1:]]
        lines.append([Station(*each, untried=True) for each in zip(u, bounds, strict=True)])
    # Of too many lines, those are kept along which the guide knows least.
    lines.sort(key=lambda line: -np.median([known.finder.doubt(each.u) for each in line]))
    return [each for line in lines[: 2 * STATIONS // count] for each in line]


def follow(known: Knowledge, stations: list[Station]) -> tuple[list[Station], list[Peak]]:
    """Move `stations` uphill. Returns those still in doubt, and where to run next, best first."""
    leader, ranked = known.peaks[0], []
    sure = [peak for peak in known.peaks if peak.doubt < SETTLED_DOUBT]
    for station in [*stations, *(Station(peak.centre) for peak in known.contenders()[1:])]:
        peak, in_doubt = _climb(known.finder, station, leader.height)
        if peak is None or leader.holds(peak.centre):
            continue
        in_doubt = in_doubt and not any(other.holds(peak.centre) for other in sure)
        share = _share_missed(known, peak)
        if in_doubt or (station.untried and share < _WELL_ON_THE_WAY):
            ranked.append((share, station.bounds, peak))
    moved: list[Station] = []
    returning: list[Peak] = []
    for share, bounds, peak in sorted(ranked, key=lambda each: each[0]):
        if not any(other.holds(peak.centre) for other in returning):
            if share < 1:
                returning.append(peak)
            if share < 1 or bounds is not None:
                moved.append(Station(peak.centre, None if share < _PAST_THE_FOLD else bounds))
    return moved, returning


def _share_missed(known: Knowledge, peak: Peak) -> float:
    """Its expected squared distance from the leader's predictions, over the largest on the way.

    That is 1 or more on the leader's own flank, and near 0 at a mirror.
    """
    leader = known.peaks[0]
    way = known.guide.predict(np.linspace(leader.centre, peak.centre, 6)[1:])
    misses = (((way - leader.predictions) / known.noise) ** 2).sum(axis=1)
    return (misses[-1] + peak.doubt / CAUTION**2) / (misses[:-1].max() + 1e-300)


def _climb(finder: PeakFinder, station: Station, goal: float) -> tuple[Peak | None, bool]:
    """Step uphill for as long as the guide is sure. Returns the end, and whether it is in doubt."""
    u, short = station.u, np.inf
    while peak := finder.step(u, station.bounds, goal):
        u, before, short = peak.centre, short, max(goal - peak.height - RIVAL_MARGIN, 0)
        if peak.doubt > max(short, SETTLED_DOUBT):
            return peak, True
        if short >= _STALLED * before:
            break
    return peak, False


def _position_like(known: Knowledge, inputs: Inputs) -> np.ndarray:
    """The unknowns that move an input which is declared neither a rate nor positive."""
    specs = [spec for spec in inputs.values() for _ in range(spec.size)]
    free = np.array([spec.rate_of is None and not spec.positive for spec in specs])
    centre = known.peaks[0].centre
    moved = known.guide.inputs_at(centre + np.diag(known.scale)) != known.guide.inputs_at(centre)
    return np.flatnonzero((moved & free).any(axis=1))
