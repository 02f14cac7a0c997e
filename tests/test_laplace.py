from concurrent.futures import ThreadPoolExecutor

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
from pymc_gwsource.inference.gradient.chains import Chains
from pymc_gwsource.inference.gradient.ridge import Ridge, Shear
from pymc_gwsource.inference.laplace.climb import climb
from pymc_gwsource.inference.laplace.curvature import Curvature
from pymc_gwsource.inference.laplace.normal import LowRankNormal
from pymc_gwsource.inference.laplace.response import LinearResponse
from pymc_gwsource.inference.overlay import Overlay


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


def test_spaced_draws_are_those_of_the_whole_chain():
    chart = LowRankNormal(np.zeros(3), np.ones(3), np.zeros((0, 3)), np.zeros(0))
    overlay = Overlay(lambda u: (-u @ u / 2, -u), [chart])
    with ThreadPoolExecutor(1) as pool:
        whole, spaced = (
            Chains(overlay, (2, 3), np.random.default_rng(0), pool).draw(12 // spacing, spacing)
            for spacing in (1, 3)
        )
    assert np.ptp(whole.u, axis=1).all()
    np.testing.assert_array_equal(spaced.u, whole.u[:, 2::3])
    np.testing.assert_array_equal(spaced.stats["logp"], whole.stats["logp"][:, 2::3])


def test_widening_finds_the_long_direction_of_an_answer_among_more_unknowns_than_draws():
    rng, size = np.random.default_rng(0), 500
    long = np.eye(size)[:1]
    normal = LowRankNormal(np.zeros(size), np.ones(size), long, np.array([36.0]))
    draws, fresh = rng.normal(size=(2, 300, size))  # six times as long as `normal` along `long`
    z = normal.widened(draws, answers=np.exp(draws[:, :2])).standardised(fresh)
    assert normal.standardised(fresh)[:, 0].std() > 5
    assert z[:, 0].std() < 2
    assert z[:, 1:].std() == pytest.approx(1, abs=0.05)


@given(st.integers(0, 1000))
def test_a_shear_straightens_a_quadratic_ridge_and_keeps_volumes(seed):
    rng = np.random.default_rng(seed)
    axes, scale = np.linalg.qr(rng.normal(size=(6, 6)))[0], rng.lognormal(size=6)
    stiff, soft = axes[:2], axes[2:]
    normal = LowRankNormal(rng.normal(size=6), scale, stiff, np.array([900.0, 400.0]))
    bends = rng.normal(size=(2, 4, 4))
    exact = Shear(normal.centre, scale, stiff, soft, bends + bends.swapaxes(1, 2))
    z = rng.normal(size=(1000, 6))
    draws = normal.point(np.r_[z, -z])
    slopes = np.array([[exact.through_shift(u, row / scale) for row in stiff] for u in draws])
    ridge = Ridge(normal, Shear.fitted(normal, stiff, draws, slopes))
    np.testing.assert_allclose(
        ridge.point(z), Ridge(normal, exact).point(z), atol=0.05 * max(scale)
    )

    np.testing.assert_allclose(ridge.standardised(ridge.point(z)), z, atol=1e-8)
    steps = 1e-6 * np.eye(6)
    jacobian = (ridge.point(z[0] + steps) - ridge.point(z[0] - steps)) / 2e-6
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(ridge.log_volume, abs=1e-5)
    np.testing.assert_allclose(ridge.pull_back(z[0], z[1]), jacobian @ z[1], atol=1e-6)
    square, slope = ridge.remoteness(ridge.point(z[0]))
    assert square == pytest.approx(z[0] @ z[0])
    np.testing.assert_allclose(jacobian @ slope, 2 * z[0], atol=1e-4)
