import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_gwsource as gw
from pymc_gwsource.checks.convergence import convergence
from pymc_gwsource.inference.cut_model import CutModel
from pymc_gwsource.inference.laplace.climb import climb
from pymc_gwsource.inference.laplace.curvature import Curvature
from pymc_gwsource.inference.laplace.normal import LowRankNormal
from pymc_gwsource.inference.laplace.response import LinearResponse


@given(st.integers(0, 1000), st.integers(1, 12))
def test_a_low_rank_normal_is_its_dense_one(seed, count):
    rng = np.random.default_rng(seed)
    centre, scale, rows = rng.normal(size=8), rng.lognormal(size=8), rng.normal(size=(count, 8))
    normal = LowRankNormal.from_update(centre, scale, 30 * rows, np.ones(count))
    precision = (np.eye(8) + 900 * rows.T @ rows) / np.outer(scale, scale)
    z = rng.normal(size=8)
    gap = normal.point(z) - centre
    square, slope = normal.remoteness(centre + gap)
    assert square == pytest.approx(z @ z) == pytest.approx(gap @ precision @ gap, rel=0.011)
    np.testing.assert_allclose(normal.pull_back(z, slope), 2 * z, atol=1e-8)
    assert normal.log_volume == pytest.approx(-np.linalg.slogdet(precision)[1] / 2, abs=0.01)


@pytest.mark.parametrize("across_wells", [0, 0.5])
def test_laplace_is_exact_for_a_linear_model_with_coupled_unknowns_and_errors(across_wells):
    rng = np.random.default_rng(0)
    points = pd.DataFrame({"well": np.repeat(list("ABC"), 4), "quantity": "head"})
    effects, data = rng.normal(size=(12, 20)), rng.normal(size=12)
    noise = 0.1 * (np.eye(12) + np.kron(np.eye(3), np.ones((4, 4))) + across_wells)
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 2)
        simulator = gw.Simulator(lambda a, b: effects @ np.r_[a, b], points=points)
        c = simulator(a=pm.Normal("a", mean, 1, shape=5), b=pm.Normal("b", 1, 0.5, shape=15))
        pm.MvNormal("c", c + pm.Normal("offset"), noise, observed=data)
    jacobian = np.c_[np.zeros(12), effects, np.zeros(12)]
    curvature = Curvature(CutModel(model, 12), data, simulator.points, rng)
    assert set(curvature.cut.owners[curvature.plain]) == {"b"}
    line = LinearResponse.tangent_to(np.zeros(22), np.zeros(12), jacobian, simulator.points)
    peak = climb(curvature, line, np.zeros(22), settled=1e-6)

    prior_mean, prior = (
        np.r_[np.zeros(6), np.ones(15), 0],
        np.diag([0] + [1] * 5 + [0.25] * 15 + [1.0]),
    )
    prior[:6, :6] += 4
    jacobian[:, -1] = 1
    marginal = jacobian @ prior @ jacobian.T + noise
    gain = np.linalg.solve(marginal, jacobian @ prior).T
    np.testing.assert_allclose(
        peak.normal.centre, prior_mean + gain @ (data - jacobian @ prior_mean), atol=1e-4
    )
    root = peak.normal.point(np.eye(22)) - peak.normal.centre
    np.testing.assert_allclose(root.T @ root, prior - gain @ jacobian @ prior, atol=0.01)
    evidence = stats.multivariate_normal(jacobian @ prior_mean, marginal).logpdf(data)
    assert peak.log_mass == pytest.approx(evidence, abs=0.02)


def test_hundreds_of_unknowns_pass_despite_chance_but_not_with_one_that_is_stuck():
    draws = np.random.default_rng(0).normal(size=(4, 200, 400))

    def passed():
        posterior = xr.Dataset({"terms": (("chain", "draw", "term"), draws)})
        return [verdict.passed for verdict in convergence(posterior, None)]

    assert passed() == [True, True]
    draws[0, :, 7] += 1.5
    assert passed() == [False, False]


def test_widening_goes_halfway_along_a_long_direction_and_leaves_the_rest():
    rng = np.random.default_rng(0)
    normal = LowRankNormal.from_update(
        np.zeros(8), rng.lognormal(size=8), 3 * rng.normal(size=(3, 8)), np.ones(3)
    )
    draws = normal.point(rng.normal(size=(5000, 8)) * np.r_[9, np.ones(7)])
    spreads = np.linalg.eigvalsh(np.cov(normal.widened(draws).standardised(draws).T)) ** 0.5
    # No direction may be wider than the prior allows, so the long one can keep more than 3.
    assert 2.8 < spreads[-1] < 8
    np.testing.assert_allclose(spreads[:5], 1, atol=0.15)
