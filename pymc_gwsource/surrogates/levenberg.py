"""Levenberg-Marquardt on all of a network's weights."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from .structure import activation
from .training import Params, TrainingSet, squares

# Conjugate-gradient iterations for each step's normal equations.
_INNER = 20


def _add(a: Params, b: Params, times: float | jax.Array = 1.0) -> Params:
    return jax.tree.map(lambda a, b: a + times * b, a, b)


def _preconditioner(
    problem: TrainingSet, params: Params, ridge: jax.Array, key: jax.Array
) -> Callable[[Params], Params]:
    """An approximate inverse of J'J + ridge.

    For one layer, J'J is close to the Kronecker product of the second moments of its inputs and
    of its back-propagated sensitivities (Martens and Grosse 2015), which are small matrices.
    """
    *sums, head = problem.module.apply({"params": params}, problem.features)
    predicted, pull = jax.vjp(problem.from_head, head)
    [sensitivity] = pull(
        jax.random.rademacher(key, predicted.shape, "float32") * problem.importance
    )
    factors = {}
    for layer in reversed(range(len(sums) + 1)):
        name = "head" if layer == len(sums) else str(layer)
        inputs, pull = jax.vjp(partial(activation, jnp), sums[layer - 1])
        inputs = inputs if layer else problem.features
        padded = jnp.pad(inputs, ((0, 0), (0, 1)), constant_values=1)
        input_sizes, input_axes = jnp.linalg.eigh(padded.T @ padded)
        # The head can be very wide, and its outputs are nearly independent.
        sizes, axes = (sensitivity**2).mean(0), None
        if name != "head":
            sizes, axes = jnp.linalg.eigh(sensitivity.T @ sensitivity / len(inputs))
        factors[name] = input_axes, axes, jnp.outer(abs(input_sizes), abs(sizes)) + ridge
        if layer:
            [sensitivity] = pull(sensitivity @ params[name]["kernel"].T)

    def apply(vector: Params) -> Params:
        result = {}
        for name, (left, right, sizes) in factors.items():
            block = left.T @ jnp.vstack([vector[name]["kernel"], vector[name]["bias"]])
            block = left @ (block / sizes if right is None else (block @ right / sizes) @ right.T)
            result[name] = {"kernel": block[:-1], "bias": block[-1]}
        return result

    return apply


@jax.jit
def levenberg_marquardt(
    problem: TrainingSet, params: Params, steps: int, decays: tuple[float, float]
) -> Params:
    """Solve (J'J + damping) move = J'r again and again, by products with J, never forming it.

    The loss is the mean squared residual plus a decay times the squared weights. The decay falls
    from the first of `decays` to the second, which leads to a smoother fit than a fixed one.
    """

    def step(index: jax.Array, state: tuple[Params, jax.Array]) -> tuple[Params, jax.Array]:
        params, damping = state
        residuals, push = jax.linearize(problem.residuals, params)
        pull = jax.linear_transpose(push, params)
        decay = residuals.size * jnp.float32(decays[0] * (decays[1] / decays[0]) ** (index / steps))
        ridge = decay + damping
        move, _ = cg(
            lambda v: _add(pull(push(v))[0], v, ridge),
            _add(pull(residuals)[0], params, decay),
            M=_preconditioner(problem, params, 3 * ridge, jax.random.fold_in(problem.key, index)),
            maxiter=_INNER,
        )
        trial = _add(params, move, -1.0)
        before = squares(residuals) + decay * squares(params)
        gain = before - squares(problem.residuals(trial)) - decay * squares(trial)
        hoped = before - squares(residuals - push(move)) - decay * squares(trial)
        params = jax.tree.map(lambda new, old: jnp.where(gain > 0, new, old), trial, params)
        change = jnp.where(gain > 0.6 * hoped, 0.6, jnp.where(gain > 0.2 * hoped, 1.0, 2.0))
        return params, jnp.clip(damping * change, 1e-9, 1e9).astype("float32")

    return jax.lax.fori_loop(0, steps, step, (params, jnp.float32(100)))[0]
