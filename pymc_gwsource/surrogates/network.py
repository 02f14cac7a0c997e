"""The network that the DCN and the SAE both are, once trained."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from .accuracy import default_threshold
from .base import Focus, Surrogate
from .features import Weights

# Past this many unit responses, one per point serves all the rates together.
_MAX_RESPONSES = 4096


def concentrations(xp: Any, head: Any, weights: Any, loads: Any) -> Any:
    """The output structure: an offset, plus each load times a positive unit response.

    `head` has shape (..., 1 + loads, point), and `loads` (..., load) or None.
    """
    y = xp.sinh(
        xp.clip(weights["offset_mean"] + weights["offset_scale"] * head[..., 0, :], -40, 40)
    )
    if loads is not None:
        responses = xp.exp(xp.minimum(head[..., 1:, :], 30))
        y = y + weights["response_scale"] * (loads[..., None] * responses).sum(axis=-2)
    return weights["bend"] * y


class Network(Surrogate):
    """A tanh network under the output structure of `concentrations`."""

    max_runs = 100_000

    def __init__(self, widths: Sequence[int], **settings: Any) -> None:
        if not (np.ndim(widths) == 1 and len(widths) and all(1 <= w <= 2048 for w in widths)):
            raise ValueError(f"widths is {widths!r}. Give 1 to 2,048 units for each hidden layer.")
        self.settings = {"widths": tuple(int(width) for width in widths), **settings}

    @abstractmethod
    def _learn(self, problem: Any) -> Any:
        """Flax parameters for a `training.Problem`."""

    def _train(
        self, features: np.ndarray, rates: Any, y: np.ndarray, focus: Focus | None
    ) -> Weights:
        from .training import Problem, export  # only training needs JAX

        bend = np.full(y.shape[1], default_threshold(y)) if focus is None else 30 * focus.noise
        z = np.arcsinh(y / bend)
        spread = np.clip(z.std(axis=0), 1e-6, None)
        structure = {"bend": bend, "offset_mean": z.mean(axis=0), "offset_scale": spread}
        loads = None
        if rates is not None:
            count = rates.shape[1]
            pooled = count * y.shape[1] > _MAX_RESPONSES
            structure["to_loads"] = np.ones((count, 1)) if pooled else np.eye(count)
            loads = rates @ structure["to_loads"]
            base = np.clip(y.min(axis=0), 0, None)
            # Only where the lowest value is a fair part of the typical one can there be a
            # background or a head for the offset to carry.
            share = base / (np.abs(y).mean(axis=0) + 1e-300)
            has_offset = (share > 0.5) | (y.min(axis=0) < -bend)
            structure |= {
                "offset_mean": np.where(has_offset, z.mean(axis=0), 0),
                "offset_scale": np.where(has_offset, spread, 0.1 * np.minimum(spread, 1)),
                "response_scale": np.where(has_offset, 0.1, 1) * y.std(axis=0) / bend / count,
            }
        importance = np.broadcast_to(1 / np.clip(spread, 1e-3, 1), z.shape)
        if focus is not None:
            closeness = 1 / np.hypot(1, focus.distance / np.quantile(focus.distance, 0.5))
            importance = np.outer(closeness, np.hypot(bend, focus.centre) / focus.noise)
        importance = importance / np.sqrt(np.mean(importance**2))
        problem = Problem.create(self.settings, features, loads, z, importance, structure)
        return structure | export(self._learn(problem))

    def _decode(self, xp: Any, weights: Any, features: Any, rates: Any) -> Any:
        hidden = features
        for layer in range(len(self.settings["widths"])):
            hidden = xp.tanh(hidden @ weights[f"kernel_{layer}"] + weights[f"bias_{layer}"])
        head = hidden @ weights["kernel_head"] + weights["bias_head"]
        size = len(self.points)
        rows = self.weights["bias_head"].size // size
        head = head.reshape((*head.shape[:-1], rows, size))
        return concentrations(
            xp, head, weights, None if rates is None else rates @ weights["to_loads"]
        )
