"""The network that the DCN and the SAE both are, once pre-trained."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..runs.dataset import Examples
from .accuracy import small_values
from .base import Focus, Surrogate
from .features import Weights, XpArray, XpWeights
from .series import Series
from .structure import activation, concentrations

if TYPE_CHECKING:
    from .training import Params, TrainingSet

# Past this many unit responses, one per point serves all the rates together.
_MAX_RESPONSES = 4096
# Small inputs make for smooth fits. Unit responses depend only slightly on the rates.
_FEATURE_GAIN, _RATE_FEATURE_GAIN = 0.5, 0.07
# Errors count as relative above this many times `small_values`, and as absolute below.
_BEND = 8
_STEPS = {"lm": 120, "adam": 15_000}
# The averaged networks label made-up inputs until there are this many examples.
_DISTILLED_EXAMPLES = 3000


class Network(Surrogate):
    """A perceptron under the output structure of `structure.concentrations`.

    Args:
        widths: Units in each hidden layer.
        pretrain: Whether to start from pre-trained layers, or from random weights.
        optimiser: ``"lm"`` (Levenberg-Marquardt) or ``"adam"``; both decay the weights.
        steps: Fine-tuning steps; by default 120 for ``"lm"`` and 15,000 for ``"adam"``.
        members: Networks trained from different starts. The one kept learns their average.
        random_seed: Fixes the training.
    """

    max_runs = 100_000
    default_widths: tuple[int, ...]

    def __init__(
        self,
        widths: Sequence[int] | None = None,
        *,
        pretrain: bool = True,
        optimiser: str = "lm",
        steps: int | None = None,
        members: int = 6,
        random_seed: int = 0,
    ) -> None:
        widths = self.default_widths if widths is None else widths
        if not (np.ndim(widths) == 1 and len(widths) and all(1 <= w <= 1024 for w in widths)):
            raise ValueError(f"widths is {widths!r}. Give 1 to 1,024 units for each hidden layer.")
        if optimiser not in _STEPS:
            raise ValueError(f"optimiser is {optimiser!r}. Choose one of {list(_STEPS)}.")
        steps = _STEPS[optimiser] if steps is None else steps
        if min(steps, members) < 1:
            raise ValueError(f"steps is {steps} and members {members}. Each must be at least 1.")
        self.settings = {
            "widths": tuple(int(width) for width in widths),
            "pretrain": bool(pretrain),
            "optimiser": optimiser,
            "steps": int(steps),
            "members": int(members),
            "random_seed": int(random_seed),
        }

    @abstractmethod
    def _pretrain(self, problem: "TrainingSet", params: "Params") -> "Params":
        """Flax parameters for a `training.TrainingSet`, with the hidden layers pre-trained."""

    def _train(
        self,
        features: np.ndarray,
        rates: np.ndarray | None,
        examples: Examples,
        focus: Focus | None,
    ) -> Weights:
        from . import training  # only training needs JAX

        y, steps = examples.y, self.settings["steps"]
        bend = _BEND * small_values(examples.points, y) if focus is None else 30 * focus.noise
        structure, importance = _scales(y, bend, rates, focus)
        gain = np.full(features.shape[1], _FEATURE_GAIN)
        if rates is not None:
            pooled = structure["to_loads"].shape[1] < rates.shape[1]
            gain[-1 if pooled else -1 - rates.shape[1] :] = _RATE_FEATURE_GAIN
        problem = training.TrainingSet.create(
            self.settings["widths"], features * gain, rates, y, importance, structure
        )
        if focus is None:
            params = self._member(problem, 0, steps)
            if self.settings["members"] > 1 and len(y) < _DISTILLED_EXAMPLES:
                taught = self._labelled(problem, params, examples, bend)
                params = self._fine_tune(taught, params, steps // 2 + 1, (1e-6, 3e-7))
        else:
            # Near one posterior the runs are dense, so they need little smoothing and no averaging.
            params = self._member(problem, 0, 3 * steps, (1e-5, 1e-10))
        weights = training.export(params)
        return structure | weights | {"kernel_0": weights["kernel_0"] * gain[:, None]}

    def _fine_tune(
        self, problem: "TrainingSet", params: "Params", steps: int, decay: tuple[float, float]
    ) -> "Params":
        from .levenberg import levenberg_marquardt
        from .training import adam

        optimise = adam if self.settings["optimiser"] == "adam" else levenberg_marquardt
        return optimise(problem, params, steps, decay)

    def _member(
        self,
        problem: "TrainingSet",
        number: int,
        steps: int,
        decay: tuple[float, float] = (2e-4, 2e-6),
    ) -> "Params":
        problem = problem.seeded(self.settings["random_seed"], number)
        params = problem.initial_params()
        if self.settings["pretrain"]:
            params = self._pretrain(problem, params)
        return self._fine_tune(problem, params, steps, decay)

    def _labelled(
        self, problem: "TrainingSet", first: "Params", examples: Examples, bend: np.ndarray
    ) -> "TrainingSet":
        """`problem` with made-up runs, whose targets are the average of `first` and others."""
        runs, steps = len(examples.y), self.settings["steps"]
        wider = problem.seeded(self.settings["random_seed"]).with_made_up(
            _DISTILLED_EXAMPLES - runs
        )
        made_up = wider.features, wider.rates
        if series := Series.of(examples.points, runs):
            features, rates = series.inputs(problem.features, problem.rates)
            y = series.by_time(examples.y)
            structure, importance = _scales(y, bend[series.points[0]], rates, None)
            timed = problem.create(
                self.settings["widths"], features, rates, y, importance, structure
            )
        labels = [problem.label(first, *made_up)]
        for number in range(1, self.settings["members"]):
            if series and number % 2:
                params = self._member(timed, number, 2 * steps // 3 + 1)
                labels.append(series.by_run(timed.label(params, *series.inputs(*made_up))))
            else:
                labels.append(problem.label(self._member(problem, number, steps), *made_up))
        return replace(wider, targets=np.vstack([problem.targets, np.mean(labels, axis=0)[runs:]]))

    def _decode(
        self, xp: ModuleType, weights: XpWeights, features: XpArray, rates: XpArray | None
    ) -> XpArray:
        hidden = features
        for layer in range(len(self.settings["widths"])):
            hidden = activation(xp, hidden @ weights[f"kernel_{layer}"] + weights[f"bias_{layer}"])
        head = hidden @ weights["kernel_head"] + weights["bias_head"]
        size = len(self.points)
        head = head.reshape((*head.shape[:-1], self.weights["bias_head"].size // size, size))
        return weights["bend"] * concentrations(xp, head, weights, rates)


def _scales(
    y: np.ndarray, bend: np.ndarray, rates: np.ndarray | None, focus: Focus | None
) -> tuple[Weights, np.ndarray]:
    """The fixed arrays of the output structure, and the weight of each residual in the loss."""
    z = np.arcsinh(y / bend)
    spread = np.clip(z.std(axis=0), 1e-6, None)
    structure = {"bend": bend, "offset_mean": z.mean(axis=0), "offset_scale": spread}
    if rates is not None:
        count = rates.shape[1]
        pooled = count * y.shape[1] > _MAX_RESPONSES
        # A point that never comes near zero may hold a background or a head.
        lowest = y.min(axis=0)
        has_offset = np.abs(lowest) > 0.2 * np.abs(y).mean(axis=0) + 0.1 * bend
        structure |= {
            "to_loads": np.ones((count, 1)) if pooled else np.eye(count),
            "offset_mean": np.where(has_offset, np.arcsinh(lowest / bend), 0),
            "offset_scale": np.where(has_offset, spread, 0.01 * np.minimum(spread, 1)),
            "response_scale": 1.5 * y.std(axis=0) / bend / count,
        }
    importance = np.broadcast_to(1 / np.clip(spread, 1e-3, 1), z.shape)
    if focus is None:
        # A point that stays far below the bend needs no more than absolute accuracy.
        importance = np.where(np.abs(z).mean(axis=0) < 1, 1.0, importance)
    else:
        closeness = 1 / np.hypot(1, focus.distance / np.median(focus.distance))
        importance = np.outer(closeness, np.hypot(bend, focus.centre) / focus.noise)
        importance /= np.sqrt(np.mean(importance**2))
    return structure, importance
