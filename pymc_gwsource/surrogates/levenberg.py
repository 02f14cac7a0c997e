"""Levenberg-Marquardt on all of a network's weights."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

from .training import Params, Problem

# Each step solves for at most this many residuals, drawn afresh, so its cost does not grow
# with the number of runs or points.
BLOCK = 1500


@partial(jax.jit, static_argnames="size")
def _step(problem: Problem, params: Params, damping: Any, chosen: Any, size: int) -> Params:
    """Solve (J J' + damping) v = r, and move by -J' v. J is never formed.

    A residual's gradient for one layer is its input times its back-propagated sensitivity, so
    J J' is a sum over layers of the two Gram matrices' elementwise product.
    """
    points = problem.targets.shape[1]
    run, point = chosen // points, chosen % points
    activities, head = problem.module.apply({"params": params}, problem.features)
    residuals, pull_head = jax.vjp(problem.residuals_of_head, head)
    # Each output of the head feeds one residual, so one pullback gives every derivative.
    by_head = pull_head(jnp.ones_like(residuals))[0].reshape(len(head), -1, points)[run, :, point]

    def gram(rows: Any) -> Any:
        return rows @ rows.T

    kernel = params["head"]["kernel"].reshape(-1, by_head.shape[1], points)[:, :, point]
    by_activity = jnp.einsum("hkr,rk->rh", kernel, by_head)
    matrix = (gram(activities[-1][run]) + 1) * gram(by_head) * (point[:, None] == point)
    for layer in reversed(range(len(activities) - 1)):
        sensitivity = by_activity * (1 - activities[layer + 1][run] ** 2)
        matrix += (gram(activities[layer][run]) + 1) * gram(sensitivity)
        by_activity = sensitivity @ params[str(layer)]["kernel"].T

    matrix += damping * jnp.trace(matrix) / size * jnp.eye(size, dtype="float32")
    v = cho_solve(cho_factor(matrix, lower=True), residuals[run, point])
    _, pull = jax.vjp(problem.residuals, params)
    return jax.tree.map(
        jnp.subtract, params, pull(jnp.zeros_like(residuals).at[run, point].set(v))[0]
    )


@jax.jit
def _loss(problem: Problem, params: Params) -> Any:
    return jnp.mean(problem.residuals(params) ** 2)


def levenberg_marquardt(problem: Problem, params: Params, steps: int) -> Params:
    """A step is kept, and the damping eased, only if the loss over all residuals falls."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(problem.key)))
    size = min(BLOCK, problem.targets.size)
    loss, damping = _loss(problem, params), 1.0
    for _ in range(steps):
        chosen = rng.choice(problem.targets.size, size, replace=False).astype("int32")
        trial = _step(problem, params, np.float32(damping), chosen, size)
        if (trial_loss := _loss(problem, trial)) < loss:
            params, loss, damping = trial, trial_loss, max(damping / 1.3, 1e-6)
        else:
            damping *= 2
    return params
