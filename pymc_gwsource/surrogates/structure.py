"""The shape of the networks, for NumPy, JAX or PyTensor as `xp`."""

from types import ModuleType

from .features import XpArray, XpWeights


def activation(xp: ModuleType, a: XpArray) -> XpArray:
    """A smooth rectifier that equals tanh to first order at zero.

    Unlike a sigmoid it does not saturate, so power laws carry on past the last run.
    """
    return a + xp.sqrt(1 + a * a) - 1


def concentrations(
    xp: ModuleType, head: XpArray, weights: XpWeights, rates: XpArray | None
) -> XpArray:
    """An offset, plus each release rate times a positive unit response; in units of the bend.

    `head` has shape (..., 1 + loads, point), and `rates` (..., rate) or None.
    """
    offset = weights["offset_mean"] + weights["offset_scale"] * head[..., 0, :]
    y = xp.sinh(xp.clip(offset, -30, 30))
    if rates is None:
        return y
    # Exponential in a front's faint tail and linear at its peak, where errors must not multiply.
    responses = xp.log1p(xp.exp(xp.minimum(head[..., 1:, :], 60)))
    loads = rates @ weights["to_loads"]
    return y + weights["response_scale"] * (loads[..., None] * responses).sum(axis=-2)
