import itertools
import os
import signal

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.fgraph import clone_model

from pymc_gwsource.internals import jitted, nuts, without_initvals

STARTS = np.array([[0.5, -1.0], [1.0, 2.0]])


def normal(z):
    return -z @ z / 2, -z


def test_nuts_samples_up_to_a_wall_and_repeats_on_any_number_of_cores():
    def walled(z):
        return normal(z) if z[0] > 0 else (-np.inf, np.full(2, np.nan))

    starts = STARTS * [[1, 1], [-1, 1]]  # the second lies behind the wall
    z, stats = nuts(walled, starts, draws=600, tune=100, seed=1)
    assert z.shape == (2, 600, 2) and z[..., 0].min() > 0
    assert abs(z[..., 0].mean() - np.sqrt(2 / np.pi)) < 4 * az.mcse(z[..., 0])
    assert stats["left_support"].any() and (stats["left_support"] == stats["diverging"]).all()
    np.testing.assert_allclose(stats["logp"], -(z**2).sum(axis=-1) / 2)
    np.testing.assert_array_equal(nuts(walled, starts, draws=600, tune=100, seed=1, cores=2)[0], z)


def test_each_chain_begins_at_its_own_start():
    def two_wells(z):
        return normal(z - 100 * np.sign(z[0]))

    z, _ = nuts(two_wells, np.array([[-99.0], [101.0]]), draws=50, tune=50, seed=0)
    np.testing.assert_allclose(z.mean(axis=(1, 2)), [-100, 100], atol=1)


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_in_the_density_comes_out_as_itself(kind):
    calls = itertools.count()

    def failing(z):
        if next(calls) == 100:
            raise kind("mine")
        return normal(z)

    with pytest.raises(kind, match="mine"):
        nuts(failing, STARTS, draws=10**6, tune=10, seed=0, cores=2)


def test_ctrl_c_stops_the_chains(request):
    # A job started in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls = itertools.count()

    def interrupted(z):
        if next(calls) == 100:
            os.kill(os.getpid(), signal.SIGINT)
        return normal(z)

    with pytest.raises(KeyboardInterrupt):
        nuts(interrupted, STARTS, draws=10**6, tune=10, seed=0)


def test_jitted_gives_the_numba_function_of_a_stateless_graph_only():
    x = pt.dvector("x")
    assert jitted(pytensor.function([x], [2 * x], "NUMBA"))(np.ones(1)) == (2,)
    assert jitted(pytensor.function([x], [pytensor.shared(2.0) * x], "NUMBA")) is None
    assert jitted(pytensor.function([x], [2 * x], "FAST_COMPILE")) is None


def test_a_model_with_starting_values_can_be_copied_and_keeps_them():
    with pm.Model() as model:
        a = pm.Normal("a", initval=3.0)
    assert "a" in clone_model(without_initvals(model)).named_vars
    assert model.rvs_to_initial_values[a] == 3
