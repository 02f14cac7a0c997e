"""Samples every mode of a surrogate posterior at once, with the right weights.

The modes are laid over one another (Warp-U; Wang, Jones and Meng 2022): one standardised vector
`z` stands for a point in each, and its density sums theirs. Any sampler can explore that, and
each draw then picks its mode in proportion to the terms of the sum. This is exact whatever the
approximations to the modes, which only affect how well the chains mix.
"""

import warnings
from typing import Any, NamedTuple

import nutpie
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from scipy.special import softmax

from .density import Density
from .search import Mode

_TAIL_DEGREES = 5


class Draws(NamedTuple):
    """`u` as (chain, draw, unknown), the mode of each draw, and the sampler's statistics."""

    u: np.ndarray
    mode: np.ndarray
    stats: xr.Dataset


def _overlay(modes: list[Mode]) -> dict[str, np.ndarray]:
    factors = np.array([mode.factor for mode in modes])
    return {
        "mode_centres": np.array([mode.centre for mode in modes]),
        "mode_factors": factors,
        "mode_inverses": np.linalg.inv(factors),
        "mode_log_volumes": np.linalg.slogdet(factors)[1],
    }


def _term(xp: Any, overlay: dict[str, Any], k: int, z: Any) -> tuple[Any, Any]:
    """The point of mode `k` that `z` stands for, and the log of that mode's share in it."""
    u = overlay["mode_centres"][k] + z @ overlay["mode_factors"][k].T
    offsets = u[..., None, :] - overlay["mode_centres"]
    squares = ((overlay["mode_inverses"] * offsets[..., None, :]).sum(-1) ** 2).sum(-1)
    # Heavy-tailed claims divide the space between the modes without sharp edges.
    claims = -(_TAIL_DEGREES + z.shape[-1]) / 2 * xp.log1p(squares / _TAIL_DEGREES)
    claims = claims - overlay["mode_log_volumes"]
    top = claims.max(axis=-1, keepdims=True)
    share = claims - top - xp.log(xp.exp(claims - top).sum(axis=-1, keepdims=True))
    return u, share[..., k] + overlay["mode_log_volumes"][k]


class Sampler:
    """Draws from `density` with NUTS, or with the PyMC step method class `step`."""

    def __init__(self, density: Density, step: Any = None) -> None:
        self.density, self.step = density, step
        self._compiled: dict[int, Any] = {}

    def _model(self, overlay: dict[str, np.ndarray]) -> pm.Model:
        shared = {name: pytensor.shared(array, name=name) for name, array in overlay.items()}
        count = len(overlay["mode_centres"])
        with pm.Model(model=None) as model:
            z = pm.Flat("z", shape=(self.density.cut.size,))
            terms = []
            for k in range(count):
                u, share = _term(pt, shared, k, z)
                logp = self.density.graph(pt.specify_shape(u, z.type.shape))
                terms.append(logp + share if count > 1 else logp)
            pm.Potential("density", pt.logsumexp(pt.stack(terms)) if count > 1 else terms[0])
        return model

    def sample(
        self,
        modes: list[Mode],
        rng: np.random.Generator,
        *,
        draws: int,
        tune: int,
        chains: int,
        target_accept: float = 0.85,
    ) -> Draws:
        overlay = _overlay(modes)
        seed = int(rng.integers(2**31))
        if self.step is None:
            trace = self._nuts(overlay, seed, draws, tune, chains, target_accept)
        else:
            with self._model(overlay):
                trace = pm.sample(
                    draws,
                    tune=max(tune, 1000),
                    chains=chains,
                    step=self.step(),
                    initvals=[{"z": z} for z in rng.uniform(-1, 1, (chains, modes[0].centre.size))],
                    random_seed=seed,
                    quiet=True,
                    progressbar=False,
                    compute_convergence_checks=False,
                )
        z = trace.posterior["z"].to_numpy().reshape(chains * draws, -1)
        points, terms = map(
            np.array, zip(*(_term(np, overlay, k, z) for k in range(len(modes))), strict=True)
        )
        mode = np.zeros(len(z), dtype=int)
        if len(modes) > 1:
            terms += [[self.density(u)[0] for u in each] for each in points]
            odds = softmax(np.nan_to_num(terms, nan=-np.inf), axis=0).cumsum(axis=0)
            mode = (rng.random(len(z)) > odds[:-1]).sum(axis=0)
        u = points[mode, np.arange(len(z))].reshape(chains, draws, -1)
        return Draws(u, mode.reshape(chains, draws), trace.sample_stats.to_dataset())

    def _nuts(
        self, overlay: dict[str, Any], seed: int, draws: int, tune: int, chains: int, accept: float
    ) -> xr.DataTree:
        count = len(overlay["mode_centres"])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*experimental.*")
            if count not in self._compiled:
                self._compiled[count] = nutpie.compile_pymc_model(self._model(overlay))
            compiled = self._compiled[count]
            data = overlay | {v.name: v.get_value() for v in self.density.weights.values()}
            used = {variable.name for variable in compiled.shared_var_keys}
            return nutpie.sample(
                compiled.with_data(**{name: data[name] for name in data.keys() & used}),
                draws=draws,
                tune=tune,
                chains=chains,
                seed=seed,
                target_accept=accept,
                maxdepth=9,
                save_warmup=False,
                progress_bar=False,
            )
