"""What `gw.invert` gives a method, and what it gets back. Checks and the result see only this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import xarray as xr

from ..checks.verdicts import Verdict
from .cut_model import CutModel
from .ledger import Ledger


class InversionError(RuntimeError):
    """`gw.invert` could not vouch for its posterior.

    Attributes:
        result: The posterior as it stood, with the failed checks in its ``checks`` group.
    """

    def __init__(self, message: str, result: xr.DataTree | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Task:
    """One inversion.

    Args:
        ledger: Makes and counts the runs, and reports progress.
        design: Prior draws of the simulator's inputs `x`, the same for the same seed.
        rng: For everything else that is random.
        draws: Draws wanted per chain; None leaves it to the method.
        chains: The number of chains.
        batch_size: Runs per round; None leaves it to the method.
    """

    ledger: Ledger
    design: np.ndarray
    rng: np.random.Generator
    draws: int | None
    chains: int
    batch_size: int | None


@dataclass(frozen=True)
class Sketch:
    """The leading mode, as far as it is known before sampling.

    Args:
        centre: Its position in `u`.
        predictions: `y` there.
        jacobian: Gives the slopes of `y` by `u` there, as (point, unknown). It costs no run.
        log_evidence: A rough integral of the posterior density over all modes found.
    """

    centre: np.ndarray
    predictions: np.ndarray
    jacobian: Callable[[], np.ndarray]
    log_evidence: float


@dataclass(frozen=True)
class Posterior:
    """Draws for one setting of the switches.

    Args:
        u: As (chain, draw, unknown).
        y: The predictions at each draw, as (chain, draw, point).
        stats: The sampler's statistics by chain and draw, with the ``mode`` of each draw.
        verdicts: The method's own checks, convergence included.
        log_evidence: The integral of the posterior density, with all constants; NaN if unknown.
        approximate: The draws come from an approximation that no check has proved.
        groups: Further groups for the result, by name.
    """

    u: np.ndarray
    y: np.ndarray
    stats: xr.Dataset
    verdicts: list[Verdict]
    log_evidence: float
    approximate: bool = False
    groups: dict[str, xr.Dataset] = field(default_factory=dict)


class Fit(Protocol):
    """A method at work on one setting of the switches."""

    def survey(self, floor: float) -> Sketch | None:
        """Find the modes. None if the log evidence is all but sure to lie below `floor`.

        A second call goes on from the first, after a small change to the density.
        """

    def glance(self) -> Posterior:
        """Draws from normal approximations to the modes surveyed. It costs no run."""

    def sample(self) -> Posterior:
        """The method's answer."""


class Method(Protocol):
    """Made once for a `Task`, so that all settings of the switches share what it learns."""

    def start(self, cut: CutModel) -> Fit:
        """Every `cut` is the same model, given another setting."""
