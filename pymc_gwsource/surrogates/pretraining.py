"""Greedy layer-by-layer starts: Boltzmann machines for the DCN, autoencoders for the SAE."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .structure import activation
from .training import Params, TrainingSet, Tree, descend

_STEPS = 300


@partial(jax.jit, static_argnames="width")
def _machine(
    visible: np.ndarray | jax.Array, targets: np.ndarray | None, width: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One restricted Boltzmann machine, by one-step contrastive divergence.

    Given `targets`, it is the first layer: its visible units are Gaussian, and the gradient of
    a linear read-out's error is added to its update (Bengio et al. 2007).
    """
    first = targets is not None
    size = visible.shape[1]
    start_key, key = jax.random.split(key)
    params = {
        "weights": jax.random.normal(start_key, (size, width), "float32") / size**0.5,
        "visible": jnp.zeros(size, "float32"),
        "hidden": jnp.zeros(width, "float32"),
        "readout": jnp.zeros((width, 0 if targets is None else targets.shape[1]), "float32"),
    }

    def hidden_input(params: Tree, v: np.ndarray | jax.Array) -> jax.Array:
        return v @ params["weights"] + params["hidden"]

    def free_energy(params: Tree, v: np.ndarray | jax.Array) -> jax.Array:
        own = (v - params["visible"]) ** 2 / 2 if first else -v * params["visible"]
        return jnp.mean(own.sum(1) - jax.nn.softplus(hidden_input(params, v)).sum(1))

    def contrast(params: Tree, rows: jax.Array, key: jax.Array) -> jax.Array:
        """Its gradient is the contrastive-divergence update, <v h> less <v' h'>."""
        hidden_key, visible_key = jax.random.split(key)
        data = visible[rows]
        active = jax.nn.sigmoid(hidden_input(params, data))
        mean = jax.random.bernoulli(hidden_key, active) @ params["weights"].T + params["visible"]
        noise = jax.random.normal(visible_key, mean.shape, "float32")
        dream = jax.lax.stop_gradient(mean + noise if first else jax.nn.sigmoid(mean))
        loss = free_energy(params, data) - free_energy(params, dream)
        if targets is not None:
            loss += 10 * jnp.mean(((active - 0.5) @ params["readout"] - targets[rows]) ** 2)
        return loss

    params = descend(jax.grad(contrast), params, optax.adam(2e-3), _STEPS, len(visible), key)
    return params["weights"], params["hidden"]


def boltzmann_machines(problem: TrainingSet, params: Params) -> Params:
    """Hidden layers from a stack of machines, the first partially supervised."""
    visible: np.ndarray | jax.Array = problem.features
    targets = problem.targets - problem.targets.mean(axis=0)
    params = dict(params)
    for layer, width in enumerate(problem.module.widths):
        key = jax.random.fold_in(problem.key, layer)
        weights, bias = _machine(visible, None if layer else targets, width, key)
        visible = jax.nn.sigmoid(visible @ weights + bias)
        # Centred on zero, as the network's units are: sigmoid(a) = (1 + tanh(a / 2)) / 2.
        if layer:
            weights, bias = weights / 2, bias + weights.sum(axis=0) / 2
        params[str(layer)] = {"kernel": weights / 2, "bias": bias / 2}
    return params


@jax.jit
def _autoencoder(visible: np.ndarray | jax.Array, encoder: Tree, key: jax.Array) -> Tree:
    def error(params: Tree, rows: jax.Array, key: jax.Array) -> jax.Array:
        encoder, decoder = params
        code = activation(jnp, visible[rows] @ encoder["kernel"] + encoder["bias"])
        return jnp.mean((code @ decoder["kernel"] + decoder["bias"] - visible[rows]) ** 2)

    decoder = {"kernel": jnp.zeros_like(encoder["kernel"].T), "bias": visible.mean(axis=0)}
    optimiser = optax.adamw(3e-3, weight_decay=0.1)
    return descend(jax.grad(error), (encoder, decoder), optimiser, _STEPS, len(visible), key)[0]


def autoencoders(problem: TrainingSet, params: Params) -> Params:
    """Hidden layers from autoencoders, each trained on the code of the one before."""
    visible, params = problem.features, dict(params)
    for layer in map(str, range(len(problem.module.widths))):
        params[layer] = _autoencoder(visible, params[layer], problem.key)
        visible = activation(jnp, visible @ params[layer]["kernel"] + params[layer]["bias"])
    return params
