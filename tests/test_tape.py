"""The tape, against PyTensor's own evaluation of the same graphs."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs

from pymc_gwsource.ops import INTERPRETED
from pymc_gwsource.tape.function import TapedFunction
from pymc_gwsource.tape.player import Code
from pymc_gwsource.tape.recorder import Tape

x = pt.dvector("x", shape=(6,))
a, b, c = x[:2], x[2:4], x[4:]
MATRIX = np.arange(18.0).reshape(3, 6) - 7
ELEMENTWISE = [
    *(f(a) for f in (pt.neg, pt.sqr, pt.sqrt, pt.reciprocal, pt.abs, pt.sign, pt.exp, pt.expm1)),
    *(f(a) for f in (pt.log, pt.log1p, pt.sigmoid, pt.softplus, pt.sinh, pt.cosh, pt.tanh)),
    *(f(a) for f in (pt.arcsinh, pt.erf, pt.erfc, pt.gammaln, pt.isnan, pt.isinf, pt.identity)),
    *(f(a, b) for f in (pt.mul, pt.add, pt.sub, pt.true_div, pt.maximum, pt.minimum)),
    *(f(a, b) for f in (pt.lt, pt.le, pt.gt, pt.ge, pt.eq, pt.neq)),
    *((a < b) & (b < c), (a < b) | (b < c), ~(a < b), abs(a) ** b),
    *(pt.clip(a, -1, 2), pt.switch(a > 0, b, c)),
]
ARRAYS = [
    *(MATRIX @ x, x.reshape((2, 3)) @ x[::-1].reshape((2, 3)).T, x[::2] @ MATRIX, x @ x),
    *(x.reshape((3, 2)).sum(axis=0), (MATRIX * x).max(axis=1), x[:5].prod(), (x > 0).all()),
    *(x[[4, 4, 0]], x[[1, 1, 3]].inc(x[:3]), x[1::2].set(7.0), pt.concatenate([c, [1.0], a])),
    *(pt.stack([x[3], 2.0]), pt.broadcast_to(a, (3, 2)), pt.special.softmax(x), x[:0].sum()),
    *(x.cumsum() * 2, x[x.argmax()] + 1, pt.sort(x), (x > 0).sum(), (x > 0) + (x > 1)),
]


def recorded(outputs):
    reference = pytensor.function([x], outputs, INTERPRETED)
    return Tape(outputs, {x: np.zeros(6)}, {}), reference


@pytest.fixture(scope="module")
def elementwise():
    return recorded(ELEMENTWISE)


@pytest.fixture(scope="module")
def arrays():
    return recorded(ARRAYS)


def assert_same(tape, reference, values):
    with np.errstate(all="ignore"):
        for got, wanted in zip(tape(values), reference(values), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-10, 1e-10)
            assert got.shape == wanted.shape


ODD = st.sampled_from([0.0, 1.0, np.inf, np.nan])


@given(st.lists(st.floats(-30, 30, allow_subnormal=False) | ODD, min_size=6, max_size=6))
def test_every_scalar_operation_equals_pytensors(elementwise, values):
    names = {type(each.owner.op.scalar_op).__name__ for each in ELEMENTWISE}
    assert names | {"Dot"} == set(Code.__members__) and elementwise[0].calls == 0
    assert_same(*elementwise, np.array(values))


@given(st.lists(st.floats(-30, 30), min_size=6, max_size=6))
def test_products_reductions_indexing_and_foreign_ops_equal_pytensors(arrays, values):
    assert_same(*arrays, np.array(values))


def test_a_log_density_and_its_gradient_follow_fixed_and_shared_inputs():
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", [2, 3, 4])
        size = pm.TruncatedNormal("size", pm.Normal("level"), 2, lower=0, shape=2)
        centre, sigma = size[[0, 1, 1]] * shares, pm.Data("sigma", 1.0)
        pm.Potential("wall", pt.switch(size.sum() < 4, 0, -np.inf))
        pm.StudentT("c", nu=4, mu=centre, sigma=sigma, observed=[0.1, 0.5, 1.0])
    (logp,), u = join_nonshared_inputs(model.initial_point(), [model.logp()], model.value_vars)
    heat = pt.dscalar()
    outputs = [logp / heat, pt.grad(logp / heat, u)]
    function = TapedFunction([u], [heat], outputs)
    reference = compile_graph([u, heat], outputs, mode=INTERPRETED)
    for sigma in (1.0, 0.3):
        model.set_data("sigma", sigma)
        taped = function.given([np.zeros(5)], [np.array(2 * sigma)])
        for row in np.random.default_rng(0).normal(size=(10, 5)):
            assert_same(taped, lambda row, heat=2 * sigma: reference(row, heat), row)


def test_a_shape_that_depends_on_values_is_compiled_instead():
    taped = TapedFunction([x], [], [x[x > 0].mean()]).given([np.arange(6.0)], [])
    assert taped(np.arange(6.0)) == [3] and taped(np.arange(6.0) - 3) == [1.5]
