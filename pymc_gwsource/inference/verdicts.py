"""The tests that a posterior must pass, each giving a verdict as data."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import ess, rhat

from ..runs.store import Run
from ..surrogates.op import share_outside

# An efficiency e bounds the error of any posterior mean at sqrt(1 / e - 1) standard deviations.
MIN_EFFICIENCY, CHECK_DRAWS = 0.96, 40
MAX_RHAT, MIN_ESS, MAX_DIVERGENT = 1.01, 400, 0.002
MAX_OUTSIDE, MAX_FAILED = 0.05, 0.1
# Data from the grid in use gain this much log density from a finer one less than once in 1,000.
GRID_EVIDENCE, MAX_GRID_SHIFT = 5.0, 2.0


class Verdict(NamedTuple):
    check: str
    passed: bool
    value: float
    limit: float
    message: str


class Verdicts:
    """The outcome of `gw.check`. It is true only if every check passed.

    Attributes:
        table: A row per check, with ``passed``, ``value``, ``limit`` and ``message``.
    """

    def __init__(self, verdicts: Iterable[Verdict]) -> None:
        self.table = pd.DataFrame(list(verdicts), columns=Verdict._fields).set_index("check")

    @property
    def passed(self) -> bool:
        return bool(self.table["passed"].all())

    @property
    def failures(self) -> list[str]:
        """The messages of the checks that failed."""
        return self.table["message"][~self.table["passed"]].tolist()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(
            f"{'pass' if row.passed else 'FAIL'}  {row.Index}: {row.message}"
            for row in self.table.itertuples()
        )


def convergence(posterior: xr.Dataset, stats: xr.Dataset | None) -> list[Verdict]:
    """R-hat, effective sample size and divergences. An undefined R-hat fails."""

    def by_name(values: Any, pick: Any, undefined: float) -> list[tuple[float, str]]:
        return [(float(pick(v.fillna(undefined))), name) for name, v in values.data_vars.items()]

    with np.errstate(all="ignore"):
        r, r_name = max(by_name(rhat(posterior), np.max, np.inf))
        sizes = [ess(posterior, method=method) for method in ("bulk", "tail")]
        n, n_name = min(pair for size in sizes for pair in by_name(size, np.min, 0))
    advice = " Take more draws, in two or more chains."
    verdicts = [
        Verdict(
            "r_hat", r <= MAX_RHAT, r, MAX_RHAT,
            f"The largest R-hat is {r:.3f}, for {r_name}." + advice * (r > MAX_RHAT),
        ),
        Verdict(
            "ess", n >= MIN_ESS, n, MIN_ESS,
            f"The smallest ESS is {n:.0f}, for {n_name}." + advice * (n < MIN_ESS),
        ),
    ]  # fmt: skip
    if stats is not None and "diverging" in stats:
        share = float(stats["diverging"].mean())
        message = f"{int(stats['diverging'].sum())} draws diverged."
        if share > MAX_DIVERGENT:
            message += " Write hierarchical priors non-centred, or sample with ISIC."
        verdicts.append(
            Verdict("divergences", share <= MAX_DIVERGENT, share, MAX_DIVERGENT, message)
        )
    return verdicts


def trained_range(surrogate: Any, x: np.ndarray) -> Verdict:
    shares = share_outside(surrogate, x)
    worst = float(shares.max())
    message = "The draws lie inside the range that the surrogate was trained on."
    if worst > MAX_OUTSIDE:
        message = (
            f"{worst:.0%} of the draws of {shares.idxmax()} lie outside the range that the "
            "surrogate was trained on. Train on wider bounds, or use gw.invert."
        )
    return Verdict("trained_range", worst <= MAX_OUTSIDE, worst, MAX_OUTSIDE, message)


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


def solver_tolerance(value: float, effect: str) -> Verdict:
    """From the efficiency of the posterior against one with tighter tolerances."""
    passed = value >= MIN_EFFICIENCY
    message = f"Tighter solver tolerances {effect}, for an efficiency of {value:.3f}."
    advice = "" if passed else " Revise the model's solver settings."
    return Verdict("solver_tolerance", passed, value, MIN_EFFICIENCY, message + advice)


def grid(gain: float, shift: float) -> Verdict:
    """From the log density that a finer grid gains, and how far it moves the answer, in sd."""
    if gain < GRID_EVIDENCE:
        message = "The data give no sign that the grid is too coarse."
        return Verdict("grid", True, 0.0, MAX_GRID_SHIFT, message)
    passed = shift <= MAX_GRID_SHIFT
    message = (
        f"A finer grid explains the data better, by {gain:.0f} in log density, and moves the "
        f"answer by {shift:.1f} standard deviations."
    )
    advice = "" if passed else " Raise refine= in aquifer.simulator."
    return Verdict("grid", passed, shift, MAX_GRID_SHIFT, message + advice)


def fit(wells: pd.DataFrame) -> Verdict:
    """From the table of `misfit.misfit`."""
    reasons = list(dict.fromkeys(wells["reason"][~wells["passed"]]))
    message = "The model explains the data at every well."
    if reasons:
        more = f" And {len(reasons) - 5} more." * (len(reasons) > 5)
        message = "The model cannot explain the data. " + " ".join(reasons[:5]) + more
    return Verdict("misfit", not reasons, float((~wells["passed"]).sum()), 0, message)
