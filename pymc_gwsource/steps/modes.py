"""Turning what walkers have seen into a short list of modes."""

from dataclasses import replace

import numpy as np

from .frame import Frame, fit
from .kernel import Walker, best_radius
from .loops import PLAIN, undo

ARCHIVE = 1000
MOST_WALKERS = 12


def claim(walkers: list[Walker], x: np.ndarray) -> list[Walker]:
    """`walkers`, led by the one whose mode holds `x`; a new one if no mode does.

    Another step method may carry the chain between modes, and one frame must not span them.
    """
    distances = [np.sum(walker.frame.whiten(x[None]) ** 2) for walker in walkers]
    owner = walkers[np.argmin(distances)]
    if min(distances) > 10 * len(x) + 50 and len(walkers) < MOST_WALKERS:
        frame = Frame.linear(x, owner.frame.axes * owner.frame.widths)
        owner = replace(owner, frame=frame, natural=None, path=[], levels=[])
    return [owner, *(walker for walker in walkers if walker is not owner)]


def learn(
    walkers: list[Walker],
    scales: np.ndarray,
    negligible: float,
    keep_first: bool,
    kinds: np.ndarray,
) -> list[Walker]:
    """Refit each walker's frame to its path; returns one walker for each mode that matters.

    Their order is kept, so that the first is not biased toward the best mode.

    Args:
        walkers: Their paths are used up.
        scales: The prior's spread in each coordinate.
        negligible: A mode whose mass is this many log units below the largest is dropped.
        keep_first: Never drop the first walker.
        kinds: Each coordinate's transform.
    """
    if not (informed := [walker for walker in walkers if sum(map(len, walker.path)) >= 10]):
        return walkers
    walkers = informed
    for walker in walkers:
        _refit(walker, scales)
    best = max(walker.log_mass for walker in walkers)
    groups: list[list[Walker]] = []
    for walker in walkers:
        twins = next((group for group in groups if _same_mode(group[0], walker)), None)
        if twins:
            twins.append(walker)
        elif walker.log_mass > best - negligible or (keep_first and not groups):
            groups.append([walker])
    for first, *rest in groups:
        for other in rest:
            first.path += other.path
            first.levels += other.levels
        if rest:
            _refit(first, scales)
        first.natural = _natural(first, kinds)
        first.path, first.levels = [], []
    return [group[0] for group in groups]


def _refit(walker: Walker, scales: np.ndarray) -> None:
    path, size = np.concatenate(walker.path), len(walker.x)
    guess = walker.frame.axes * walker.frame.widths * min(walker.radius / best_radius(size), 1)
    walker.frame, walker.radius = fit(path, guess, scales), best_radius(size)
    z = walker.frame.whiten(path)
    walker.archive = z[:: -(-len(z) // ARCHIVE)].copy()
    # A normal's mass follows from its mean log density and its volume.
    walker.log_mass = np.concatenate(walker.levels).mean() + walker.frame.log_volume


def _natural(walker: Walker, kinds: np.ndarray) -> Frame | None:
    """A frame with PyMC's transforms undone, unless it would fit much worse.

    A transform turns the stretch beside a bound into a long tail, at an angle to the ridge. The
    main frame cannot follow that, and a chain that enters it would be slow to return.
    """
    path, frame = np.concatenate(walker.path), walker.frame
    kinds = np.where(np.abs(path).max(axis=0) < 30, kinds, PLAIN)  # beyond, rounding takes over
    if (kinds == PLAIN).all():
        return None
    undone = np.empty_like(path)
    log_slope = np.mean([undo(kinds, x, out) for x, out in zip(path, undone, strict=True)])
    slopes = (undone.std(axis=0) + 1e-100) / (path.std(axis=0) + 1e-100)
    natural = fit(undone, slopes[:, None] * frame.axes, slopes)
    if natural.log_volume - log_slope > frame.log_volume + 1 + len(kinds) / 4:
        return None
    return replace(natural, kinds=kinds)


def _same_mode(one: Walker, other: Walker) -> bool:
    return all(
        np.median(np.sum(a.frame.whiten(np.concatenate(b.path)) ** 2, axis=1)) < 3 * len(a.x) + 6
        for a, b in ((one, other), (other, one))
    )
