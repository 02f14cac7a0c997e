"""The inputs as a surrogate sees them: logarithms of K, and proportions of release rates.

Functions here that take `xp` work with NumPy and with `pytensor.tensor`, so that the numbers
and the graph come from one definition.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from scipy.stats import skew

from ..forward import Inputs

Weights = dict[str, np.ndarray]
#: An array of whichever library `xp` is. They share no type.
XpArray = Any
XpWeights = Mapping[str, XpArray]

# Keeps the total rate, which divides, away from zero; in units of a typical rate.
_SMALL_RATE = 1e-3


def fit_encoding(inputs: Inputs, x: np.ndarray, bends: np.ndarray | float) -> Weights:
    """The arrays that `encode` needs, from training inputs of shape (run, input).

    An input is taken by its logarithm beyond its element of `bends`, if not sooner.
    """
    specs = [spec for spec in inputs.values() for _ in range(spec.size)]
    lowest, typical = x.min(axis=0), np.abs(x).mean(axis=0)
    is_rate = np.array([spec.rate_of is not None for spec in specs])
    by_ratio = np.array([spec.positive for spec in specs]) & (lowest > 0)
    for column in np.flatnonzero((lowest > 0) & (x.max(axis=0) > 5 * lowest)):
        by_ratio[column] |= abs(skew(np.log(x[:, column]))) < skew(x[:, column]) - 0.5
    # asinh(x / bend) is a logarithm well above the bend and a line well below it. Unlike a
    # logarithm, it lets a sampler step past zero.
    bend = np.where(by_ratio, lowest / 10, np.minimum(1e3 * np.abs(x).max(axis=0), bends) + 1e-300)
    typical[typical == 0] = 1  # a source that is switched off in every run
    identity = np.eye(x.shape[1])
    weights = {
        "to_others": identity[:, ~is_rate] / bend[~is_rate],
        "to_rates": identity[:, is_rate] / typical[is_rate],
    }
    raw, _ = _unscaled(np, weights, x, bool(is_rate.any()))
    spread = raw.std(axis=0)
    varies = np.ptp(raw, axis=0) > 1e-12 * np.abs(raw).max(axis=0)
    return weights | {
        "feature_mean": raw.mean(axis=0),
        "feature_gain": np.divide(1, spread, out=np.zeros_like(spread), where=varies),
    }


def has_rates(weights: Weights) -> bool:
    return weights["to_rates"].size > 0


def encode(
    xp: ModuleType, weights: XpWeights, x: XpArray, with_rates: bool
) -> tuple[XpArray, XpArray | None]:
    """Standardised features, and rates in units of their typical size (None without rates)."""
    raw, rates = _unscaled(xp, weights, x, with_rates)
    return (raw - weights["feature_mean"]) * weights["feature_gain"], rates


def _unscaled(
    xp: ModuleType, weights: XpWeights, x: XpArray, with_rates: bool
) -> tuple[XpArray, XpArray | None]:
    others = xp.arcsinh(_picked(x, weights["to_others"]))
    if not with_rates:
        return others, None
    rates = _picked(x, weights["to_rates"])
    total = xp.sqrt(rates**2 + _SMALL_RATE**2).sum(axis=-1, keepdims=True)
    return xp.concatenate([others, rates / total, xp.log(total)], axis=-1), rates


def _picked(x: XpArray, matrix: XpArray) -> XpArray:
    # For one short vector, a fused loop costs less than a call to BLAS.
    return (x[:, None] * matrix).sum(axis=0) if x.ndim == 1 else x @ matrix
