"""Whether the real simulator bears out the predictions that stood in for it."""

import numpy as np

from ..inference.cut_model import CutModel
from ..runs.store import Run
from ..surrogates.base import Surrogate
from ..surrogates.op import share_outside
from .verdicts import Verdict

# An efficiency e bounds the error of any posterior mean at sqrt(1 / e - 1) standard deviations.
MIN_EFFICIENCY, CHECK_DRAWS = 0.96, 40
MAX_OUTSIDE, MAX_FAILED = 0.05, 0.1


def log_weights(cut: CutModel, u: np.ndarray, runs: list[Run], y: np.ndarray) -> np.ndarray:
    """The simulator's log density at each row of `u`, less that given predictions `y`."""
    if sizes := {run.output.size for run in runs if run.output is not None} - {y.shape[1]}:
        raise ValueError(
            f"The simulator gives {sizes.pop()} values and the surrogate {y.shape[1]}. "
            "Give the simulator that the surrogate was trained on."
        )
    if not runs:
        return np.zeros(0)
    failed = [run.output is None for run in runs]
    simulated = [
        own if run.output is None else run.output for run, own in zip(runs, y, strict=True)
    ]
    return np.where(failed, np.nan, cut.logp_at(u, np.array(simulated)) - cut.logp_at(u, y))


def efficiency(log_weights: np.ndarray, shares: np.ndarray | None = None) -> float:
    """Importance-sampling efficiency; each draw stands for its share of the posterior."""
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)
    if not np.isfinite(log_weights).any():
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(np.average(weights, weights=shares) ** 2 / np.average(weights**2, weights=shares))


def agreement(runs: list[Run], log_weights: np.ndarray, shares: np.ndarray) -> list[Verdict]:
    """Whether fresh runs at posterior draws bear the surrogate out.

    `log_weights` is the simulator's log density less the surrogate's, and NaN for a failed run.
    """
    good = np.array([run.output is not None for run in runs], dtype=bool)
    value = efficiency(log_weights[good], shares[good])
    passed = value >= MIN_EFFICIENCY and good.sum() >= CHECK_DRAWS
    message = (
        f"The surrogate posterior has an importance efficiency of {value:.3f} against "
        f"{good.sum()} fresh simulator runs; {MIN_EFFICIENCY} over {CHECK_DRAWS} is needed."
    )
    return [Verdict("simulator", passed, value, MIN_EFFICIENCY, message), failing_region(runs)]


def failing_region(runs: list[Run]) -> Verdict:
    failed = [run for run in runs if run.output is None]
    share = len(failed) / max(len(runs), 1)
    message = f"{len(failed)} of {len(runs)} runs at posterior draws failed."
    if failed:
        message += (
            " The posterior presses on a region where the simulator fails, and is unchecked "
            f"there. Mend the model or narrow the priors. One run said: {failed[0].message}"
        )
    return Verdict("failed_runs", share <= MAX_FAILED, share, MAX_FAILED, message)


def trained_range(surrogate: Surrogate, x: np.ndarray) -> Verdict:
    shares = share_outside(surrogate, x)
    worst = float(shares.max())
    message = "The draws lie inside the range that the surrogate was trained on."
    if worst > MAX_OUTSIDE:
        message = (
            f"{worst:.0%} of the draws of {shares.idxmax()} lie outside the range that the "
            "surrogate was trained on. Train on wider bounds, or use gw.invert."
        )
    return Verdict("trained_range", worst <= MAX_OUTSIDE, worst, MAX_OUTSIDE, message)


def modes(mode: np.ndarray, open_rivals: int) -> Verdict:
    """From the mode of each draw, and the number of others that the search left undecided."""
    shares = np.bincount(mode.ravel()) / mode.size
    shares = np.sort(shares[shares > 0])[::-1]
    message = "The search found one mode."
    if len(shares) > 1:
        message = f"The search found modes of weight {', '.join(f'{s:.2f}' for s in shares)}."
    if open_rivals:
        message += f" The runs ran out before {open_rivals} more could be ruled out."
    return Verdict("modes", not open_rivals, open_rivals, 0, message)
