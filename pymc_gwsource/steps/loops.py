"""The compiled move loops. Their randomness is drawn beforehand, so they are pure transitions.

A move is accepted when it lowers the log density by less than its `allowance`. An exponential
allowance is the Metropolis rule.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

#: The log density of a point, given the other variables and the data.
Logp = Callable[[np.ndarray, np.ndarray], float]
#: The arrays of several frames, from `frame.stack`.
Frames = tuple[np.ndarray, ...]

#: Degrees of freedom of the Student t that jumps are drawn from.
TAIL = 8.0
#: Bends stop growing this many standard deviations out, where no sample informs them.
REACH = 4.0
#: How PyMC holds a coordinate: as it is, as a logarithm, or as log odds within its range.
PLAIN, LOG, LOG_ODDS = 0, 1, 2


@njit(cache=True)
def search(
    logp: Logp,
    given: np.ndarray,
    x: np.ndarray,
    level: float,
    steps: np.ndarray,
    allowances: np.ndarray,
    floor: float,
) -> tuple[np.ndarray, float, int]:
    """Try each step from `x`; returns the last state, its log density and the steps accepted."""
    accepted = 0
    for n in range(len(steps)):
        y = _shifted(x, 1.0, steps[n])
        new = logp(y, given)
        if floor < new < np.inf and level - new < allowances[n]:
            x, level, accepted = y, new, accepted + 1
    return x, level, accepted


@njit(cache=True)
def sweep(
    logp: Logp,
    given: np.ndarray,
    x: np.ndarray,
    level: float,
    axes: np.ndarray,
    which: np.ndarray,
    lengths: np.ndarray,
    allowances: np.ndarray,
    rate: float,
) -> tuple[np.ndarray, float, int]:
    """As `search`, along rows of `axes`. Each is rescaled in place until 44% are accepted."""
    accepted = 0
    for n in range(len(which)):
        axis = axes[which[n]]
        y = _shifted(x, lengths[n], axis)
        new = logp(y, given)
        chance = np.exp(min(new - level, 0.0)) if -np.inf < new < np.inf else 0.0
        if new < np.inf and level - new < allowances[n]:
            x, level, accepted = y, new, accepted + 1
        stretch = np.exp(rate * (chance - 0.44))
        for i in range(len(x)):
            axis[i] *= stretch
    return x, level, accepted


@njit(cache=True)
def curvature(
    logp: Logp, given: np.ndarray, x: np.ndarray, level: float, axes: np.ndarray
) -> np.ndarray:
    """Minus the second differences at `x` along rows of `axes`, from n (n + 1) evaluations."""
    result = np.empty((len(x), len(x)))
    for i in range(len(x)):
        ahead, behind = _shifted(x, 1.0, axes[i]), _shifted(x, -1.0, axes[i])
        result[i, i] = 2 * level - logp(ahead, given) - logp(behind, given)
        for j in range(i):
            both = logp(_shifted(ahead, 1.0, axes[j]), given)
            both += logp(_shifted(behind, -1.0, axes[j]), given)
            result[i, j] = result[j, i] = (2 * level - both - result[i, i] - result[j, j]) / 2
    return result


@njit(cache=True)
def _shifted(x: np.ndarray, length: float, direction: np.ndarray) -> np.ndarray:
    y = np.empty(len(x))
    for i in range(len(x)):
        y[i] = x[i] + length * direction[i]
    return y


@njit(cache=True)
def undo(kinds: np.ndarray, x: np.ndarray, out: np.ndarray) -> float:
    """Undo the transforms `kinds`, up to scale and offset; returns the log of the Jacobian."""
    log_slope = 0.0
    for i in range(len(x)):
        out[i] = x[i] if kinds[i] == PLAIN else np.exp(x[i])
        if kinds[i] != PLAIN:
            log_slope += x[i]
        if kinds[i] == LOG_ODDS:
            log_slope -= 2 * np.log1p(out[i])
            out[i] /= 1 + out[i]
    return log_slope


@njit(cache=True)
def _redo(kinds: np.ndarray, x: np.ndarray) -> bool:
    """The inverse of `undo`, in place; says whether the point lies within the bounds."""
    for i in range(len(x)):
        if kinds[i] != PLAIN:
            if x[i] <= 0 or (kinds[i] == LOG_ODDS and x[i] >= 1):
                return False
            x[i] = np.log(x[i] if kinds[i] == LOG else x[i] / (1 - x[i]))
    return True


@njit(cache=True, fastmath={"reassoc", "contract"})
def transform(frames: Frames, k: int, source: np.ndarray, out: np.ndarray, whiten: bool) -> None:
    """`Frame.whiten` of frame k for one point, or its inverse."""
    centre, axes, inverse, bends, widths = frames[:5]
    size, n_terms = len(source), bends.shape[2]
    work = np.empty(size + n_terms)
    u, terms = work[:size], work[size:]
    terms[0], known = 1.0, 1
    for i in range(size):
        bend = 0.0
        for j in range(known):
            bend += bends[k, i, j] * terms[j]
        if whiten:
            total = 0.0
            for j in range(size):
                total += inverse[k, i, j] * (source[j] - centre[k, j])
            u[i], out[i] = total, (total - bend) / widths[k, i]
        else:
            u[i] = bend + widths[k, i] * source[i]
        if known < n_terms:
            terms[known] = u[i]
            for j in range(i + 1):
                terms[known + 1 + j] = min(max(u[i], -REACH), REACH) * min(max(u[j], -REACH), REACH)
            known += i + 2
    if not whiten:
        for i in range(size):
            total = centre[k, i]
            for j in range(size):
                total += axes[k, i, j] * u[j]
            out[i] = total


@njit(cache=True, fastmath={"reassoc", "contract"})
def pull_back(frames: Frames, z: np.ndarray, by_x: np.ndarray) -> np.ndarray:
    """`Frame.pull_back` of the first frame."""
    centre, axes, inverse, bends, widths = frames[:5]
    size = len(z)
    x, near, by_u = np.empty(size), np.empty(size), np.empty(size)
    transform(frames, np.int64(0), z, x, np.bool_(False))
    for i in range(size):
        u = by_u[i] = 0.0
        for j in range(size):
            u += inverse[0, i, j] * (x[j] - centre[0, j])
            by_u[i] += by_x[j] * axes[0, j, i]
        near[i] = min(max(u, -REACH), REACH)
    for i in range(size - 1, -1, -1):
        term = 1
        for a in range(i):
            if term == bends.shape[2]:
                break
            by_u[a] += by_u[i] * bends[0, i, term]
            for b in range(a + 1):
                slope = by_u[i] * bends[0, i, term + 1 + b]
                if abs(near[a]) < REACH:
                    by_u[a] += slope * near[b]
                if abs(near[b]) < REACH:
                    by_u[b] += slope * near[a]
            term += a + 2
        by_u[i] *= widths[0, i]
    return by_u


@njit(cache=True)
def _log_jump_density(frames: Frames, z: np.ndarray, log_slopes: np.ndarray) -> float:
    """Of the point whose coordinates in each frame are the rows of `z`, up to a constant."""
    total = -np.inf
    for k in range(len(z)):
        square = 0.0
        for value in z[k]:
            square += value * value
        log_t = -(TAIL + z.shape[1]) / 2 * np.log1p(square / TAIL)
        total = np.logaddexp(total, frames[5][k] + log_slopes[k] + log_t)
    return total


@njit(cache=True)
def _locate(frames: Frames, x: np.ndarray, z: np.ndarray, log_slopes: np.ndarray) -> None:
    """Fill in the coordinates of `x` in every frame, and the varying part of each Jacobian."""
    undone = np.empty(len(x))
    for k in range(len(z)):
        log_slopes[k] = undo(frames[6][k], x, undone)
        transform(frames, k, undone, z[k], np.bool_(True))


@njit(cache=True)
def walk(
    logp: Logp,
    given: np.ndarray,
    x: np.ndarray,
    level: float,
    frames: Frames,
    radii: np.ndarray,
    which: np.ndarray,
    is_jump: np.ndarray,
    steps: np.ndarray,
    allowances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int, int, int]:
    """Metropolis-Hastings moves from `x`: move n adds a step in frame ``which[n]``, or jumps to it.

    Returns the states, their log densities, and the numbers of evaluations, of steps accepted and
    of jumps accepted.
    """
    size, evaluations, stepped, jumped = len(x), 0, 0, 0
    path, levels = np.empty((len(steps), size)), np.empty(len(steps))
    z, new_z = np.empty((len(radii), size)), np.empty((len(radii), size))
    log_slopes, new_log_slopes = np.empty(len(radii)), np.empty(len(radii))
    _locate(frames, x, z, log_slopes)
    for n in range(len(steps)):
        k, y = which[n], np.empty(size)
        target = steps[n] if is_jump[n] else _shifted(z[k], radii[k], steps[n])
        transform(frames, k, target, y, np.bool_(False))
        if _redo(frames[6][k], y):
            new, evaluations = logp(y, given), evaluations + 1
            _locate(frames, y, new_z, new_log_slopes)
            if is_jump[n]:
                favour = _log_jump_density(frames, new_z, new_log_slopes)
                favour -= _log_jump_density(frames, z, log_slopes)
            else:
                favour = new_log_slopes[k] - log_slopes[k]
            if new < np.inf and level - new + favour < allowances[n]:
                x, level, z, new_z = y, new, new_z, z
                log_slopes, new_log_slopes = new_log_slopes, log_slopes
                jumped += is_jump[n]
                stepped += not is_jump[n]
        levels[n] = level
        for i in range(size):
            path[n, i] = x[i]
    return path, levels, evaluations, stepped, jumped
