"""A Gaussian process: the SAE paper's baseline, and the guide of `gw.invert`'s search."""

from contextlib import suppress
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize

from ..runs.dataset import Examples
from .accuracy import small_values
from .base import Focus, Surrogate
from .features import Weights, XpArray, XpWeights, encode, has_rates

# Outputs are learned as asinh(y / bend). The bends tried, in units of the noise, run from a
# logarithm, which suits fronts, to a line, which suits sums over many release periods.
_BENDS = (3.0, 100.0, 1e7)
_MAX_TUNING_RUNS = 400
_MAX_COMPONENTS = 128


def _covariances(xp: ModuleType, w: XpWeights, features: XpArray, rates: XpArray | None) -> XpArray:
    """Prior covariance between the given inputs and each training run."""
    return _kernel_parts(xp, w, features, rates)[0]


def _kernel_parts(
    xp: ModuleType, w: XpWeights, features: XpArray, rates: XpArray | None
) -> tuple[XpArray, ...]:
    """A smooth kernel that is linear in the rates, plus a Matérn 3/2 for what that leaves."""

    def squared_distance(part: str) -> XpArray:
        scaled = features * w[f"{part}_gain"]
        own = (scaled**2).sum(axis=-1, keepdims=True)
        return own + w[f"{part}_norms"] - 2 * scaled @ w[f"{part}_runs"]

    bell = xp.exp(-0.5 * squared_distance("smooth"))
    smooth = bell if rates is None else bell * (1 + rates @ w["run_rates"])
    r = xp.sqrt(3 * xp.abs(squared_distance("rough")) + 1e-20)
    decay = w["rough_variance"] * xp.exp(-r)
    rough = (1 + r) * decay
    return smooth + rough, bell, smooth, rough, decay


class _Training(NamedTuple):
    """Training inputs. Hyperparameters are logarithms, in the order that `kernel` reads them."""

    features: np.ndarray
    rates: np.ndarray | None
    remoteness: np.ndarray

    def take(self, rows: np.ndarray) -> "_Training":
        return _Training(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    def start(self) -> np.ndarray:
        size = self.features.shape[1]
        gain = np.full(size, -0.5 * np.log(2 * size))
        smooth = gain.copy()
        if self.rates is not None:
            smooth[-self.rates.shape[1] - 1 :] -= 1.5
        rate_count = 1 if self.rates is None else self.rates.shape[1]
        return np.r_[smooth, gain, -np.log(rate_count), -4.0, -12.0, -10.0]

    def kernel(self, theta: np.ndarray) -> tuple[Weights, np.ndarray]:
        """The kernel's arrays, and the nugget's two parts for each run."""
        *gains, (rate_variance, rough_variance, nugget, remote) = np.split(
            np.exp(theta), [self.features.shape[1], -4]
        )
        w = {"rough_variance": np.asarray(rough_variance)}
        for part, gain in zip(("smooth", "rough"), gains, strict=True):
            runs = self.features * gain
            w |= {f"{part}_gain": gain, f"{part}_runs": runs.T, f"{part}_norms": (runs**2).sum(1)}
        if self.rates is not None:
            w["run_rates"] = rate_variance * self.rates.T
            w["rate_variance"] = np.asarray(rate_variance)
        return w, np.array([np.full(len(self.features), nugget), remote * self.remoteness])

    def loss(self, theta: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log marginal likelihood, with one variance for all outputs profiled out."""
        w, nuggets = self.kernel(theta)
        k, bell, smooth, rough, decay = _kernel_parts(np, w, self.features, self.rates)
        factor, _ = _factorise(k, nuggets)
        inverse = lapack.dpotri(factor, lower=True)[0]
        inverse = np.tril(inverse) + np.tril(inverse, -1).T
        alpha = inverse @ z
        fit = np.vdot(z, alpha) + 1e-300
        by_k = 0.5 * (inverse - alpha @ alpha.T * (len(z) / fit))

        def by_gains(by_distance: np.ndarray, runs: np.ndarray) -> np.ndarray:
            return 4 * (runs**2 @ by_distance.sum(1) - (runs @ by_distance * runs).sum(1))

        gradient = np.r_[
            by_gains(by_k * smooth * -0.5, w["smooth_runs"]),
            by_gains(by_k * decay * -1.5, w["rough_runs"]),
            np.vdot(by_k, smooth - bell),
            np.vdot(by_k, rough),
            nuggets @ np.diag(by_k),
        ]
        # A weak pull towards the start keeps hyperparameters sane when runs are few.
        strength = np.r_[np.full(theta.size - 4, 0.25), np.full(4, 0.05)]
        pull = (theta - self.start()) * strength
        value = 0.5 * len(z) * np.log(fit) + np.log(np.diag(factor)).sum() + pull @ pull / 2
        return value, gradient + pull * strength


def _factorise(k: np.ndarray, nuggets: np.ndarray) -> tuple[np.ndarray, bool]:
    """Runs that nearly coincide leave rounding errors in `k`; the least jitter that serves."""
    for share in 1e-15 * len(k) * 100.0 ** np.arange(8):
        with suppress(np.linalg.LinAlgError):
            diagonal = nuggets.sum(0) + share * np.diag(k).max()
            return cho_factor(k + np.diag(diagonal), lower=True, check_finite=False)
    raise FloatingPointError("The Gaussian process has no valid covariance for these runs.")


def _tuning_rows(remoteness: np.ndarray) -> np.ndarray:
    """The runs that set the hyperparameters: mostly the nearest, and a spread of the rest."""
    nearest, rest = np.split(np.argsort(remoteness, kind="stable"), [3 * _MAX_TUNING_RUNS // 4])
    spread = np.linspace(0, len(rest) - 1, min(len(rest), _MAX_TUNING_RUNS // 4)).astype(int)
    return np.r_[nearest, rest[spread]]


class GP(Surrogate):
    """A Gaussian process with a length scale for each input, tuned by marginal likelihood.

    Leave-one-out error chooses between linear and logarithmic outputs.
    """

    max_runs = 6000

    def __init__(self) -> None:
        self.settings = {}
        self._tuned: dict[float, np.ndarray] = {}

    def _train(
        self,
        features: np.ndarray,
        rates: np.ndarray | None,
        examples: Examples,
        focus: Focus | None,
    ) -> Weights:
        y = examples.y
        # A surrogate that follows a search is refitted every round, from where it stood.
        self._tuned = dict(focus.earlier._tuned) if focus and isinstance(focus.earlier, GP) else {}
        if focus is None:
            noise = np.clip(
                small_values(examples.points, y) / 3, 1e-300, y.std(axis=0) / 10 + 1e-300
            )
            near, remoteness = np.arange(len(y)), np.zeros(len(y))
        else:
            noise = focus.noise
            near = np.argsort(focus.distance)[: max(10, len(y) // 3)]
            remoteness = (focus.distance / (focus.distance.max() + 1e-300)) ** 2
        training = _Training(features, rates, remoteness)
        candidates = [self._candidate(training, y, noise, bend, near, focus) for bend in _BENDS]
        best = int(np.argmin([score for score, *_ in candidates]))
        _, weights, self._factor, self._error_shape = candidates[best]
        self._theta = self._tuned[_BENDS[best]]
        self._slack = training.kernel(self._theta)[1][1]
        return weights

    def _candidate(
        self,
        training: _Training,
        y: np.ndarray,
        noise: np.ndarray,
        bend_in_noise: float,
        near: np.ndarray,
        focus: Focus | None,
    ) -> tuple[float, Weights, tuple[np.ndarray, bool], np.ndarray]:
        bend = bend_in_noise * noise
        warped = np.arcsinh(y / bend)
        unit = noise / np.hypot(bend, 0 if focus is None else focus.centre)
        mean = warped[near].mean(axis=0)
        left, sizes, right = np.linalg.svd((warped - mean) / unit, full_matrices=False)
        kept = slice(max(1, min(_MAX_COMPONENTS, int((sizes > 1e-9 * sizes[0]).sum()))))
        z, basis = (left * sizes)[:, kept], right[kept] * unit

        earlier, rows = self._tuned.get(bend_in_noise), _tuning_rows(training.remoteness)
        tuning = training.take(rows)
        starts = [training.start()] if earlier is None else [earlier, training.start()]
        if training.rates is not None:
            # Linear in the rates and nothing else, which the optimiser does not reach by itself.
            starts.append(np.r_[np.full(starts[0].size - 4, -9.0), 0, -24, -24, -24])
        theta = self._tuned[bend_in_noise] = minimize(
            tuning.loss,
            min(starts, key=lambda theta: tuning.loss(theta, z[rows])[0]),
            args=(z[rows],),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-9, 3)] * (2 * training.features.shape[1]) + [(-28, 6)] * 4,
            options={"maxfun": 60 if earlier is None else 15, "ftol": 1e-6},
        ).x

        weights, nuggets = training.kernel(theta)
        factor = _factorise(_covariances(np, weights, *training[:2]), nuggets)
        alpha = cho_solve(factor, z)
        precision = np.diag(lapack.dpotri(factor[0], lower=True)[0])[near, None]
        missed = alpha[near] / precision
        left_out = bend * np.sinh(np.clip(warped[near] - missed @ basis, -50, 50))
        scale = np.hypot(noise, y[near] / 3) if focus is None else noise
        score = np.log((((left_out - y[near]) / scale) ** 2).mean(axis=1) + 1e-12).mean()
        weights |= {"alpha": alpha, "basis": basis, "mean": mean, "bend": bend}
        return score, weights, factor, missed * np.sqrt(precision / len(near)) @ basis

    def _decode(
        self, xp: ModuleType, weights: XpWeights, features: XpArray, rates: XpArray | None
    ) -> XpArray:
        z = _covariances(xp, weights, features, rates) @ weights["alpha"]
        return weights["bend"] * xp.sinh(xp.clip(z @ weights["basis"] + weights["mean"], -50, 50))

    def error_patterns(self, x: np.ndarray) -> np.ndarray:
        """Rows whose sum with standard normal factors is a likely error of the prediction at `x`.

        Their size follows the posterior variance, and their shapes the leave-one-out errors.
        """
        w = self.weights
        features, rates = encode(np, w, x, has_rates(w))
        k = _covariances(np, w, features, rates)
        prior = (
            1 + w["rough_variance"] + (0 if rates is None else w["rate_variance"] * rates @ rates)
        )
        variance = max(prior - k @ cho_solve(self._factor, k, check_finite=False), 0.0)
        # A remote run is followed only loosely, so the prediction beside it is no better.
        variance += self._slack[_kernel_parts(np, w, features, rates)[3].argmax()]
        return np.sqrt(variance) * self._error_shape * np.hypot(w["bend"], self.predict(x))

    def most_informative(self, x: np.ndarray, count: int) -> np.ndarray:
        """The rows of `x` that, run one after another, most lower the variance at all of them."""
        features, rates = encode(np, self.weights, x, has_rates(self.weights))
        among, _ = _Training(features, rates, np.zeros(len(x))).kernel(self._theta)
        k = _covariances(np, self.weights, features, rates)
        covariance = _covariances(np, among, features, rates) - k @ cho_solve(self._factor, k.T)
        floor = 1e-3 * np.abs(np.diag(covariance)).mean() + 1e-300
        chosen: list[int] = []
        for _ in range(min(count, len(x))):
            variance = np.abs(np.diag(covariance)) + floor
            gain = (covariance**2).sum(axis=0) / variance
            gain[chosen] = -1
            chosen.append(row := int(gain.argmax()))
            covariance -= np.outer(covariance[row], covariance[row]) / variance[row]
        return np.array(chosen, int)
