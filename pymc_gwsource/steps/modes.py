"""Turning what walkers have seen into a short list of modes."""

import numpy as np

from .frame import fit
from .kernel import Walker, best_radius

ARCHIVE = 1000


def learn(walkers: list[Walker], scales: np.ndarray, negligible: float) -> list[Walker]:
    """Refit each walker's frame to its path; returns one walker for each mode that matters.

    Their order is kept, so that the first is not biased toward the best mode.

    Args:
        walkers: Their paths are used up.
        scales: The prior's spread in each coordinate.
        negligible: A mode whose mass is this many log units below the largest is dropped.
    """
    if sum(map(len, walkers[0].path)) < 10:
        return walkers
    for walker in walkers:
        _refit(walker, scales)
    best = max(walker.log_mass for walker in walkers)
    groups: list[list[Walker]] = []
    for walker in walkers:
        twins = next((group for group in groups if _same_mode(group[0], walker)), None)
        if twins:
            twins.append(walker)
        elif walker.log_mass > best - negligible:
            groups.append([walker])
    for first, *rest in groups:
        for other in rest:
            first.path += other.path
            first.levels += other.levels
        if rest:
            _refit(first, scales)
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


def _same_mode(one: Walker, other: Walker) -> bool:
    return all(
        np.median(np.sum(a.frame.whiten(np.concatenate(b.path)) ** 2, axis=1)) < 3 * len(a.x) + 6
        for a, b in ((one, other), (other, one))
    )
