"""A fitted surrogate as a differentiable PyTensor Op, and the range in which it can be trusted."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorLike, TensorVariable

from ..forward import labels
from ..ops import as_tensors, draw_values, flatten_tensors
from ..simulators.base import digest
from .base import Surrogate

# A value is "outside" beyond this share of the trained range's width: a design never quite
# reaches its own bounds.
_MARGIN = 0.05
_PRIOR_DRAWS, _PRIOR_SHARE_OUTSIDE = 200, 0.05


class _ByContent:
    """Lets equal surrogates give equal Ops."""

    def __init__(self, surrogate: Surrogate) -> None:
        self.surrogate = surrogate
        self.key = digest(type(surrogate).__name__, surrogate.weights)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContent) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return type(self.surrogate).__name__


class SurrogateOp(SymbolicOp):
    """Maps the flattened inputs, followed by the weights, to predictions.

    It is inlined when compiled, so every backend and every gradient is PyTensor's own.
    """

    __props__ = ("fitted",)
    inline = True
    fitted: _ByContent

    def build_inner_graph(
        self, x: TensorVariable, *weights: TensorVariable
    ) -> list[TensorVariable]:
        surrogate = self.fitted.surrogate
        y = surrogate.evaluate(pt, dict(zip(surrogate.weights, weights, strict=True)), x)
        return [pt.specify_shape(y, (len(surrogate.points),))]


def call_surrogate(surrogate: Surrogate, given: Mapping[str, TensorLike]) -> TensorVariable:
    given = {
        name: pt.as_tensor(given[name], allow_xtensor_conversion=True)
        for name in surrogate.input_names(given)
    }
    # An input with extra leading axes is a batch: build for one member, then vectorise.
    members = {
        name: pt.tensor(dtype=tensor.dtype, shape=tensor.type.shape[extra:])
        for name, tensor in given.items()
        if (extra := tensor.ndim - len(surrogate.inputs[name].shape or ())) > 0
    }
    x = flatten_tensors(as_tensors(surrogate, given | members).values())
    y = SurrogateOp(fitted=_ByContent(surrogate))(x, *map(pt.constant, surrogate.weights.values()))
    if members:
        return vectorize_graph(y, {member: given[name] for name, member in members.items()})
    _warn_of_wide_priors(surrogate, x)
    return y


def share_outside(surrogate: Surrogate, x: np.ndarray) -> pd.Series:
    """For each input, the share of the rows of `x` that lie outside the trained range."""
    low, high = surrogate.trained_on.min(axis=0), surrogate.trained_on.max(axis=0)
    positive = np.repeat(
        [spec.positive for spec in surrogate.inputs.values()],
        [spec.size for spec in surrogate.inputs.values()],
    ) & (low > 0)
    margin = _MARGIN * (high - low) + 1e-9 * np.abs(high)
    ratio = np.divide(low, high, out=np.ones_like(low), where=positive) ** _MARGIN * (1 - 1e-9)
    outside = (x < np.where(positive, low * ratio, low - margin)) | (x > high + margin)
    return pd.Series(outside.mean(axis=0), labels(surrogate.inputs))


def _warn_of_wide_priors(surrogate: Surrogate, x: TensorVariable) -> None:
    model = pm.Model.get_context(error_if_none=False)
    if model is None or set(model.free_RVs).isdisjoint(ancestors([x])):
        return
    try:
        shares = share_outside(surrogate, draw_values([x], _PRIOR_DRAWS, 0)[0])
        wide = ", ".join(
            f"{share:.0%} of {label}"
            for label, share in shares.items()
            if share > _PRIOR_SHARE_OUTSIDE
        )
    except NotImplementedError:
        wide = "an improper prior"
    if wide:
        warnings.warn(
            f"The priors reach outside the range that the surrogate was trained on ({wide}), "
            "where it only extrapolates. Widen the design or narrow the priors; gw.check tells "
            "whether the posterior stayed inside.",
            stacklevel=4,
        )
