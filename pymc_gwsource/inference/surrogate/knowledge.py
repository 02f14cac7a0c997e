"""What the runs so far say of one posterior: a guide to all of the prior, and its peaks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...runs.dataset import Examples
from ...surrogates.base import Focus, Surrogate
from ...surrogates.gp import GP
from ..cut_model import CutModel
from . import tails
from .constants import (
    NEAR,
    NEAR_RUNS_PER_INPUT,
    RIVAL_MARGIN,
    SCREENED,
    SETTLED_DOUBT,
    STARTS,
)
from .peaks import Peak, PeakFinder
from .stand_in import StandIn, StandIns

_PRIOR_DRAWS = 300


@dataclass(frozen=True)
class Knowledge:
    """Each round makes a new one from the last.

    Args:
        prior: Draws of `u`.
        scale: Their spread in each unknown.
        bends: See `Focus`.
        guide: Holds a Gaussian process of all runs, which is most accurate near the peaks.
        noise: For each point, the error that would move the likelihood by about one unit.
        peaks: Largest first.
    """

    cut: CutModel
    stand_ins: StandIns
    prior: np.ndarray
    scale: np.ndarray
    bends: np.ndarray
    guide: StandIn
    noise: np.ndarray
    peaks: list[Peak]

    @classmethod
    def first(
        cls,
        cut: CutModel,
        stand_ins: StandIns,
        examples: Examples,
        earlier: Sequence["Knowledge"],
        rng: np.random.Generator,
    ) -> Self:
        """`earlier` is that of other settings of the switches, whose guide and peaks help."""
        prior = cut.prior(np.median(examples.y, axis=0), _PRIOR_DRAWS, rng)
        scale = tails.spread(prior)
        guide = stand_ins(
            cut, earlier[-1].guide.surrogate if earlier else GP().fit_examples(examples)
        )
        starts = [*_fresh_starts(guide, prior), *(each.peaks[0].centre for each in earlier)]
        noise = _noise(guide, starts[0], _spread(examples) / 30, examples)
        if not (peaks := PeakFinder(guide, scale, noise).peaks(starts)):
            raise ValueError(
                f"The model's log density is not finite at any of {len(prior)} prior draws. If a "
                "pm.Potential forbids nearly all of the prior, write that constraint into the "
                "prior. Otherwise check the observed values and the likelihood, which must stay "
                "finite for predictions at or a little below zero, as gw.Measurements does."
            )
        return cls(
            cut, stand_ins, prior, scale, tails.bends(guide.inputs_at(prior)), guide, noise, peaks
        )

    def updated(
        self, examples: Examples, rng: np.random.Generator, hints: Sequence[np.ndarray] = ()
    ) -> Self:
        """Learn from all runs, and look again from the peaks, from `hints` and from afresh."""
        self = replace(self, noise=_noise(self.guide, self.peaks[0].centre, self.noise, examples))
        gp = GP().fit_examples(examples, self._focus(examples, self.guide.surrogate))
        guide = self.stand_ins(self.cut, gp)
        starts = [peak.centre for peak in self.contenders()]
        starts += [*hints, *_fresh_starts(guide, rng.permutation(self.prior))]
        peaks = PeakFinder(guide, self.scale, self.noise).peaks(starts)
        return replace(self, guide=guide, peaks=peaks or self.peaks)

    def trained(self, surrogate: Surrogate, examples: Examples) -> StandIn:
        """A copy of `surrogate`, fitted to the runs near the peaks."""
        focus = self._focus(examples, surrogate)
        fewest = min(len(examples.x), NEAR_RUNS_PER_INPUT * examples.x.shape[1] + 10)
        near = focus.distance <= max(NEAR, np.sort(focus.distance)[fewest - 1])
        focus = focus._replace(distance=focus.distance[near])
        return self.stand_ins(
            self.cut, copy.copy(surrogate).fit_examples(examples.take(near), focus)
        )

    def contenders(self) -> list[Peak]:
        """The largest peak, and those that may yet prove to matter."""
        best = self.peaks[0]
        return [
            peak
            for peak in self.peaks
            if max(peak.height - best.height, peak.log_mass - best.log_mass) > -RIVAL_MARGIN
        ]

    def rivals(self) -> list[Peak]:
        """Other weighty peaks, about which the guide is too unsure to say."""
        return [peak for peak in self.weighty()[1:] if peak.doubt > SETTLED_DOUBT]

    def weighty(self) -> list[Peak]:
        return [p for p in self.peaks if p.log_mass > self.peaks[0].log_mass - RIVAL_MARGIN]

    @property
    def finder(self) -> PeakFinder:
        return PeakFinder(self.guide, self.scale, self.noise)

    @property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce([peak.log_mass for peak in self.peaks]))

    def _focus(self, examples: Examples, earlier: Surrogate) -> Focus:
        gaps = [(examples.y - peak.predictions) / self.noise for peak in self.contenders()]
        distance = np.sqrt(np.min([np.mean(gap**2, axis=1) for gap in gaps], axis=0))
        return Focus(self.peaks[0].predictions, self.noise, distance, self.bends, earlier)


def _fresh_starts(guide: StandIn, prior: np.ndarray) -> list[np.ndarray]:
    """Prior draws that the model allows, the best first."""
    heights = np.array([guide(u)[0] for u in prior])
    allowed = np.flatnonzero(np.isfinite(heights))[:SCREENED]
    best = allowed[np.argsort(-heights[allowed])]
    return list(prior[np.r_[best[: STARTS // 2], allowed[: STARTS // 2]]]) or [prior[0]]


def _spread(examples: Examples) -> np.ndarray:
    return examples.y.std(axis=0) + 1e-9 * np.abs(examples.y).max() + 1e-100


def _noise(guide: StandIn, u: np.ndarray, guess: np.ndarray, examples: Examples) -> np.ndarray:
    # A point that the likelihood ignores must still be predicted.
    return np.clip(guide.noise(u, guess), 1e-7 * _spread(examples), 10 * _spread(examples))
