"""The Flax network, its loss, and fine-tuning by Adam."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from .features import Weights
from .network import concentrations

Params = dict[str, dict[str, Any]]
_MAX_BATCH = 128


class Perceptron(nn.Module):
    """Returns the input of each layer, and the head's output."""

    widths: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, features: Any) -> tuple[list[Any], Any]:
        activities = [features]
        for layer, width in enumerate(self.widths):
            activities.append(nn.tanh(nn.Dense(width, name=str(layer))(activities[-1])))
        head = nn.Dense(self.outputs, name="head", kernel_init=nn.initializers.normal(0.01))
        return activities, head(activities[-1])


@struct.dataclass
class Problem:
    """Training data in float32. `targets` are asinh(y / bend), weighed by `importance`."""

    module: Perceptron = struct.field(pytree_node=False)
    key: Any
    features: Any
    loads: Any
    targets: Any
    importance: Any
    structure: dict[str, Any]

    @classmethod
    def create(cls, settings: dict[str, Any], *data: Any) -> "Problem":
        *_, loads, targets, _, structure = data
        rows = 1 if loads is None else 1 + loads.shape[1]
        # The bend cancels in the loss, and may lie beyond the range of float32.
        arrays = jax.tree.map(
            lambda a: jnp.asarray(a, "float32"), (*data[:-1], structure | {"bend": 1})
        )
        module = Perceptron(settings["widths"], rows * targets.shape[1])
        return cls(module, jax.random.key(settings["random_seed"]), *arrays)

    def initial_params(self) -> Params:
        return jax.jit(self.module.init)(self.key, self.features[:1])["params"]

    def residuals_of_head(self, head: Any, rows: Any = slice(None)) -> Any:
        head = head.reshape(len(head), -1, self.targets.shape[1])
        loads = None if self.loads is None else self.loads[rows]
        predicted = jnp.arcsinh(concentrations(jnp, head, self.structure, loads))
        return (predicted - self.targets[rows]) * self.importance[rows]

    def residuals(self, params: Params, rows: Any = slice(None)) -> Any:
        _, head = self.module.apply({"params": params}, self.features[rows])
        return self.residuals_of_head(head, rows)


def descend(
    direction: Callable[[Any, Any, Any], Any],
    params: Any,
    optimiser: optax.GradientTransformation,
    steps: int,
    runs: int,
    key: Any,
) -> Any:
    """Follow ``direction(params, rows, key)``, a gradient on a random batch of the `runs`."""

    def step(state: Any, key: Any) -> tuple[Any, None]:
        params, moments = state
        batch_key, key = jax.random.split(key)
        rows = jax.random.randint(batch_key, (min(runs, _MAX_BATCH),), 0, runs)
        updates, moments = optimiser.update(direction(params, rows, key), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    state = (params, optimiser.init(params))
    return jax.lax.scan(step, state, jax.random.split(key, steps))[0][0]


def adam(problem: Problem, params: Params, steps: int, weight_decay: float) -> Params:
    """Fine-tune all weights by gradient descent with weight decay."""

    def loss(params: Params, rows: Any, key: Any) -> Any:
        squares = jnp.mean(problem.residuals(params, rows) ** 2)
        return jnp.log(squares + 1e-12)

    rate = optax.warmup_cosine_decay_schedule(1e-4, 5e-3, steps // 20, steps, 1e-5)
    optimiser = optax.adamw(rate, b2=0.99, weight_decay=weight_decay)
    return descend(jax.grad(loss), params, optimiser, steps, len(problem.targets), problem.key)


def export(params: Params) -> Weights:
    return {
        f"{kind}_{layer}": np.asarray(array, dtype=float)
        for layer, arrays in params.items()
        for kind, array in arrays.items()
    }
