"""Samples every mode of a surrogate posterior at once, with the right weights.

The modes are laid over one another (Warp-U; Wang, Jones and Meng 2022): one standardised vector
`z` stands for a point in each, and its density sums theirs. Any sampler can explore that, and
each draw then picks its mode in proportion to the terms of the sum. This is exact whatever the
approximations to the modes, which only affect how well the chains mix.
"""

from typing import Any, NamedTuple

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from scipy.special import softmax

from .chart import Chart
from .density import Density

_TAIL_DEGREES = 5


class Draws(NamedTuple):
    """`u` as (chain, draw, unknown), the mode of each draw, and the sampler's statistics."""

    u: np.ndarray
    mode: np.ndarray
    stats: xr.Dataset


class _Overlay:
    """The density of `z`: as numbers with a gradient for NUTS, and as a graph for step methods."""

    def __init__(self, density: Density, charts: list[Chart]) -> None:
        self.density, self.charts = density, charts
        self.count, self.size = len(charts), charts[0].centre.size
        self.centres = np.array([chart.centre for chart in charts])
        self.inverses = np.linalg.inv([chart.axes for chart in charts])
        self.log_volumes = -np.linalg.slogdet(self.inverses)[1]

    def _claims(self, xp: Any, u: Any) -> tuple[Any, Any]:
        """Each mode's log share of the point `u`, and the gradient of its unnormalised claim.

        Heavy tails divide the space between the modes without sharp edges.
        """
        standard = ((u - self.centres)[:, None, :] * self.inverses).sum(-1)
        spread = _TAIL_DEGREES + (standard**2).sum(-1)
        power = _TAIL_DEGREES + self.size
        claims = -power / 2 * xp.log(spread) - self.log_volumes
        claims = claims - claims.max()
        slopes = -power * (standard[:, :, None] * self.inverses).sum(1) / spread[:, None]
        return claims - xp.log(xp.exp(claims).sum()), slopes

    def terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of each mode's term, and its gradient."""
        values, gradients = np.full(self.count, -np.inf), np.zeros((self.count, self.size))
        for k, chart in enumerate(self.charts):
            u = chart.point(z)
            logp, by_u, *_ = self.density(u)
            if np.isfinite(logp):
                shares, slopes = self._claims(np, u)
                values[k] = logp + shares[k] + self.log_volumes[k]
                gradients[k] = chart.pull_back(z, by_u + slopes[k] - np.exp(shares) @ slopes)
        return values, gradients

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        if self.count == 1:
            logp, by_u, *_ = self.density(self.charts[0].point(z))
            return float(logp), self.charts[0].pull_back(z, by_u)
        values, gradients = self.terms(z)
        total = np.logaddexp.reduce(values)
        return float(total), np.exp(values - max(total, -1e300)) @ gradients

    def model(self) -> pm.Model:
        with pm.Model(model=None) as model:
            z = pm.Flat("z", shape=(self.size,))
            points = [chart.point(z) for chart in self.charts]
            terms = [self.density.graph(u) for u in points]
            if self.count > 1:
                shares = [self._claims(pt, u)[0][k] for k, u in enumerate(points)]
                terms = [pt.logsumexp(pt.stack(terms) + pt.stack(shares) + self.log_volumes)]
            pm.Potential("density", terms[0])
        return model


def sample(
    density: Density,
    charts: list[Chart],
    rng: np.random.Generator,
    *,
    draws: int,
    tune: int,
    chains: int,
    step: Any = None,
    target_accept: float = 0.8,
    heat: float = 1.0,
) -> Draws:
    """Draws by NUTS, or by the PyMC step method class `step`, from dispersed starts.

    NUTS divides the log density by `heat`, which widens the draws.
    """
    overlay = _Overlay(density, charts)
    settings = {"draws": draws, "chains": chains}
    seed = int(rng.integers(2**31))

    def heated(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = overlay.value_and_gradient(z)
        return value / heat, gradient / heat

    if step is None:
        # A function already compiled for the search; a second compilation would cost far more
        # than the interpreter's overhead does here.
        target = from_pyfunc(
            overlay.size,
            lambda: heated if heat != 1 else overlay.value_and_gradient,
            lambda *seeds: lambda z: {"z": z.copy()},
            [np.dtype(float)],
            [(overlay.size,)],
            ["z"],
            make_initial_point_fn=lambda seed: np.random.default_rng(seed).normal(
                size=overlay.size
            ),
        )
        trace = nutpie.sample(
            target, tune=tune, cores=1, seed=seed, target_accept=target_accept, maxdepth=8,
            save_warmup=False, progress_bar=False, **settings,
        )  # fmt: skip
    else:
        starts = [{"z": z} for z in rng.normal(size=(chains, overlay.size))]
        with overlay.model():
            trace = pm.sample(
                step=step(), tune=max(tune, 1000), initvals=starts, random_seed=seed, quiet=True,
                progressbar=False, compute_convergence_checks=False, **settings,
            )  # fmt: skip
    z = trace.posterior["z"].to_numpy().reshape(chains * draws, -1)
    mode = np.zeros(len(z), dtype=int)
    if overlay.count > 1:
        odds = softmax([overlay.terms(row)[0] for row in z], axis=1).cumsum(axis=1)
        mode = (rng.random((len(z), 1)) > odds[:, :-1]).sum(axis=1)
    u = np.array([charts[k].point(row) for k, row in zip(mode, z, strict=True)])
    stats = trace.sample_stats.to_dataset()
    return Draws(u.reshape(chains, draws, -1), mode.reshape(chains, draws), stats)
