"""Integrates out the model error that the samples of a well share, in one pass over the rows.

Each standardised residual is ``share * u + sqrt(1 - share**2) * noise``, where ``u`` has unit
variance and keeps the fraction ``memory`` of itself from one row to the next. A Kalman filter
predicts each residual from the earlier ones. It takes a non-detect through the moments of a
truncated normal, and it distrusts outliers. A PyTensor scan of the same filter is tens of times
slower, and takes many seconds to compile.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

Array = np.ndarray
_OUTLIER = 6.0  # a surprise of this many standard deviations is trusted by half
_DOUBT = 4.0  # an outlier widens the filter, so that a lasting shift is followed in the end
_KERNEL_VERSION = 3  # PyTensor's cache does not see the source: raise this with every edit
# A sampler tries absurd values too, and those must give NaN instead of raising.
_compiled = numba.njit(cache=True, error_model="numpy")


@_compiled
def _update(surprise: float, censored: bool) -> tuple[float, float, float, float]:
    """How far a row moves the mean and narrows the variance, and the slopes of both."""
    shift, narrowing, d_narrowing = surprise, 1.0, 0.0
    if censored and surprise > -25:  # further out, the limit is as good as a value
        hazard = math.exp(-(surprise**2) / 2) / math.erfc(-surprise / 2**0.5) * (2 / math.pi) ** 0.5
        shift, narrowing = -hazard, hazard * (surprise + hazard)
        d_narrowing = hazard - narrowing * (surprise + 2 * hazard)
    trust = 1 / (1 + (shift / _OUTLIER) ** 6)
    d_trust = -6 * trust**2 * shift**5 / _OUTLIER**6 * narrowing
    return (
        trust * shift,
        trust * (narrowing + _DOUBT) - _DOUBT,
        trust * narrowing + d_trust * shift,
        trust * d_narrowing + d_trust * (narrowing + _DOUBT),
    )


@_compiled
def _sweep(
    given: Array, share: Array, memory: Array, order: Array, censored: Array, drawing: bool
) -> Array:
    """Each row's residual, surprise and spread, and the state that the row before it left."""
    record = np.empty((5, given.size))
    mean = explained = 0.0
    for i in order:
        record[3, i], record[4, i] = mean, explained
        mean, explained = memory[i] * mean, memory[i] ** 2 * explained
        spread = math.sqrt(1 - share[i] ** 2 * explained)
        residual = share[i] * mean + spread * given[i] if drawing else given[i]
        surprise = (residual - share[i] * mean) / spread
        record[0, i], record[1, i], record[2, i] = residual, surprise, spread
        gain = share[i] * (1 - explained) / spread
        shift, narrowing, _, _ = _update(surprise, censored[i] and not drawing)
        mean, explained = mean + gain * shift, explained + gain**2 * narrowing
    return record


@_compiled
def _surprises(
    residual: Array, share: Array, memory: Array, order: Array, censored: Array
) -> tuple[Array, Array]:
    record = _sweep(residual, share, memory, order, censored, False)
    return record[1].copy(), record[2].copy()


@_compiled
def _residuals(
    surprise: Array, share: Array, memory: Array, order: Array, censored: Array
) -> tuple[Array, Array]:
    record = _sweep(surprise, share, memory, order, censored, True)
    return record[0].copy(), record[2].copy()


@_compiled
def _gradients(
    residual: Array, share: Array, memory: Array, order: Array, censored: Array, d_surprises: Array,
    d_spreads: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Reverse-mode derivative of `_surprises`."""
    record = _sweep(residual, share, memory, order, censored, False)
    d_residual, d_share, d_memory = np.empty(order.size), np.empty(order.size), np.empty(order.size)
    d_mean = d_explained = 0.0
    for i in order[::-1]:
        surprise, spread, last_mean = record[1, i], record[2, i], record[3, i]
        mean, explained = memory[i] * last_mean, memory[i] ** 2 * record[4, i]
        gain = share[i] * (1 - explained) / spread
        shift, narrowing, shift_slope, narrowing_slope = _update(surprise, censored[i])
        d_gain = d_mean * shift + 2 * d_explained * gain * narrowing
        d_surprise = d_surprises[i] + gain * (
            d_mean * shift_slope + d_explained * gain * narrowing_slope
        )
        d_spread = d_spreads[i] - (d_surprise * surprise + d_gain * gain) / spread
        d_residual[i] = d_surprise / spread
        d_share[i] = (
            d_gain * (1 - explained) - d_surprise * mean - d_spread * share[i] * explained
        ) / spread
        d_mean -= d_residual[i] * share[i]
        d_explained -= (d_gain + d_spread * share[i] / 2) * share[i] / spread
        d_memory[i] = d_mean * last_mean + 2 * d_explained * memory[i] * record[4, i]
        d_mean, d_explained = d_mean * memory[i], d_explained * memory[i] ** 2
    return d_residual, d_share, d_memory


_KERNELS = {
    "surprises": (_surprises, 5, 2),
    "residuals": (_residuals, 5, 2),
    "gradients": (_gradients, 7, 3),
}


class WellFilter(Op):
    """The filter as an Op of ``(given, share, memory, order, censored)``, one value per row.

    `order` lists the rows well by well, then by time, and `memory` is zero where a well starts.
    ``WellFilter("surprises")`` turns residuals into independent surprises, and also gives the
    spread by which each was divided. ``WellFilter("residuals")`` is its inverse.
    """

    __props__ = ("kernel",)

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel
        _, inputs, self.outputs = _KERNELS[kernel]
        self.gufunc_signature = "->".join(",".join(["(n)"] * n) for n in (inputs, self.outputs))

    def make_node(self, *inputs: pt.TensorLike) -> Apply:
        tensors = [pt.as_tensor(each) for each in inputs]
        shape = tensors[3].type.shape
        return Apply(self, tensors, [pt.dvector(shape=shape) for _ in range(self.outputs)])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [arguments[-1][3]] * self.outputs

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        for output, value in zip(outputs, _KERNELS[self.kernel][0](*inputs), strict=True):
            output[0] = value

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position not in (3, 4)] * self.outputs for position in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if self.kernel != "surprises":
            raise NotImplementedError("gw.Measurements has first derivatives only.")
        cotangents = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        ]
        gradients = WellFilter("gradients")(*inputs, *cotangents)
        return [*gradients, disconnected_type(), disconnected_type()]


@register_funcify_default_op_cache_key(WellFilter)
def _for_numba(op: WellFilter, node: Apply, **kwargs: object) -> tuple[Callable[..., object], int]:
    kernel = _KERNELS[op.kernel][0]

    def well_filter(*inputs: Array) -> tuple[Array, ...]:
        return kernel(*inputs)

    return numba_njit(well_filter), _KERNEL_VERSION


def _for_jax(op: WellFilter, **kwargs: object) -> Callable[..., object]:
    import jax

    def call(name: str, *inputs: Any) -> Any:
        kernel, _, outputs = _KERNELS[name]
        return jax.pure_callback(
            lambda *arrays: kernel(*map(np.array, arrays)),
            (jax.ShapeDtypeStruct(inputs[0].shape, float),) * outputs,
            *inputs,
            vmap_method="sequential",
        )

    function = jax.custom_vjp(lambda *inputs: call(op.kernel, *inputs))
    function.defvjp(
        lambda *inputs: (function(*inputs), inputs),
        lambda inputs, cotangents: (*call("gradients", *inputs, *cotangents), None, None),
    )
    return function


@node_rewriter([WellFilter])
def _register_with_jax(fgraph: FunctionGraph, node: Apply) -> None:
    """Registering imports JAX and changes its settings, so it waits for a JAX compilation."""
    from pytensor.link.jax.dispatch import jax_funcify

    jax_funcify.register(WellFilter)(_for_jax)


optdb.register("gwsource_well_filter", in2out(_register_with_jax), "jax", position=100)
