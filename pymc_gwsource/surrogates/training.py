"""The Flax network, its loss, and fine-tuning by Adam."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from .features import Weights
from .structure import activation, concentrations

Params = dict[str, dict[str, jax.Array]]
#: Arrays nested in dicts and tuples.
Tree = Any
_MAX_BATCH = 128


class Perceptron(nn.Module):
    """Returns the output of each layer before its activation; the last is the head."""

    widths: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, hidden: np.ndarray | jax.Array) -> list[jax.Array]:
        sums = []
        for layer, width in enumerate(self.widths):
            sums.append(nn.Dense(width, name=str(layer))(hidden))
            hidden = activation(jnp, sums[-1])
        head = nn.Dense(self.outputs, name="head", kernel_init=nn.initializers.normal(0.01))
        return [*sums, head(hidden)]


@struct.dataclass
class TrainingSet:
    """Training data in float32. `targets` are asinh(y / bend), weighed by `importance`."""

    module: Perceptron = struct.field(pytree_node=False)
    features: np.ndarray
    rates: np.ndarray | None
    targets: np.ndarray
    importance: np.ndarray
    structure: Weights
    key: Tree = None

    @classmethod
    def create(
        cls,
        widths: tuple[int, ...],
        features: np.ndarray,
        rates: np.ndarray | None,
        y: np.ndarray,
        importance: np.ndarray,
        structure: Weights,
    ) -> "TrainingSet":
        rows = 1 if rates is None else 1 + structure["to_loads"].shape[1]
        structure = dict(structure)
        data = (features, rates, np.arcsinh(y / structure.pop("bend")), importance, structure)
        arrays = jax.tree.map(lambda array: np.asarray(array, "float32"), data)
        return cls(Perceptron(widths, rows * y.shape[1]), *arrays)

    def seeded(self, *seeds: int) -> "TrainingSet":
        key = jax.random.key(np.random.SeedSequence(seeds).generate_state(1)[0])
        return replace(self, key=key)

    def initial_params(self) -> Params:
        return _initial_params(self)

    def with_made_up(self, count: int) -> "TrainingSet":
        """Also `count` made-up runs, as yet without targets.

        Each takes every input from a run of its own, and all its rates from another. Extreme
        values are favoured, because a network strays most in the corners.
        """
        rng = np.random.default_rng(np.asarray(jax.random.key_data(self.key)))
        runs, size = self.features.shape
        ranks = (rng.beta(0.6, 0.6, (count, size)) * runs).astype(int).clip(max=runs - 1)
        donors = np.take_along_axis(self.features.argsort(axis=0), ranks, axis=0)
        rates = None
        if self.rates is not None:
            donors[:, -1 - self.rates.shape[1] :] = rng.integers(runs, size=(count, 1))
            rates = np.vstack([self.rates, self.rates[donors[:, -1]]])
        features = np.vstack([self.features, np.take_along_axis(self.features, donors, axis=0)])
        importance = np.vstack([self.importance, self.importance[donors[:, 0]]])
        return replace(self, features=features, rates=rates, importance=importance)

    def label(self, params: Params, features: np.ndarray, rates: np.ndarray | None) -> np.ndarray:
        """The targets that `params` predict for other inputs."""
        other = replace(self, features=features.astype("float32"), rates=rates)
        return np.asarray(jax.jit(TrainingSet.predict)(other, params))

    def from_head(self, head: Tree, rows: jax.Array | slice = slice(None)) -> jax.Array:
        head = head.reshape(len(head), -1, self.targets.shape[1])
        rates = None if self.rates is None else self.rates[rows]
        return jnp.arcsinh(concentrations(jnp, head, self.structure, rates))

    def predict(self, params: Params, rows: jax.Array | slice = slice(None)) -> jax.Array:
        *_, head = self.module.apply({"params": params}, self.features[rows])
        return self.from_head(head, rows)

    def residuals(self, params: Params, rows: jax.Array | slice = slice(None)) -> jax.Array:
        return (self.predict(params, rows) - self.targets[rows]) * self.importance[rows]


@jax.jit
def _initial_params(problem: TrainingSet) -> Params:
    return dict(problem.module.init(problem.key, problem.features[:1])["params"])


def squares(tree: Tree) -> jax.Array:
    return jnp.asarray(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(tree)))


def descend(
    direction: Callable[[Tree, jax.Array, jax.Array], Tree],
    params: Tree,
    optimiser: optax.GradientTransformation,
    steps: int,
    runs: int,
    key: jax.Array,
) -> Tree:
    """Follow ``direction(params, rows, key)``, a gradient on a random batch of the `runs`."""

    def step(state: Tree, key: jax.Array) -> tuple[Tree, None]:
        params, moments = state
        batch_key, key = jax.random.split(key)
        rows = jax.random.randint(batch_key, (min(runs, _MAX_BATCH),), 0, runs)
        updates, moments = optimiser.update(direction(params, rows, key), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    state = (params, optimiser.init(params))
    return jax.lax.scan(step, state, jax.random.split(key, steps))[0][0]


@partial(jax.jit, static_argnames="steps")
def adam(problem: TrainingSet, params: Params, steps: int, decay: tuple[float, float]) -> Params:
    """Minimise the mean squared residual plus the last of `decay` times the squared weights."""

    def loss(params: Params, rows: jax.Array, key: jax.Array) -> jax.Array:
        return jnp.mean(problem.residuals(params, rows) ** 2) + decay[1] * squares(params)

    rate = optax.warmup_cosine_decay_schedule(1e-4, 3e-3, steps // 20, steps + 1, 1e-5)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, b2=0.99))
    return descend(jax.grad(loss), params, optimiser, steps, len(problem.targets), problem.key)


def export(params: Params) -> Weights:
    return {
        f"{kind}_{layer}": np.asarray(array, dtype=float)
        for layer, arrays in params.items()
        for kind, array in arrays.items()
    }
