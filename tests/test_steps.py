"""ISIC and CHSIP through `pm.sample`, against posteriors known in closed form."""

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError
from pymc.step_methods.compound import BlockedStep
from scipy import stats

import pymc_gwsource as gw

both = pytest.mark.parametrize("method", [gw.ISIC, gw.CHSIP])
pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def sample(model, step, **options):
    defaults = {"chains": 4, "cores": 1, "random_seed": 1, "compute_convergence_checks": False}
    return pm.sample(model=model, step=step, quiet=True, **defaults | options)


def assert_mean(draws, expected):
    draws = np.asarray(draws, dtype=float)
    assert abs(draws.mean() - expected) < 4 * az.mcse(draws)


def assert_follows(draws, exact):
    draws = np.asarray(draws)
    assert az.rhat(draws) <= 1.01
    assert_mean(draws, exact.mean())
    assert_mean((draws - exact.mean()) ** 2, exact.var())
    assert_mean(draws < exact.ppf(0.025), 0.025)
    assert_mean(draws > exact.ppf(0.975), 0.025)


SD = np.logspace(-3, 3, 7)
MEAN = 20 * SD


@pytest.fixture(scope="module")
def eleven():
    """A correlated Gaussian far from its start, a bounded and a skewed variable, and a ridge."""
    covariance = np.outer(SD, SD) * 0.98 ** abs(np.subtract.outer(range(7), range(7)))
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    with pm.Model() as model:
        x = pm.Flat("x", shape=7)
        pm.Potential("gaussian", -0.5 * pt.sum((whiten @ (x - MEAN)) ** 2))
        pm.Binomial("hits", 9, pm.Uniform("bounded"), observed=0)
        pm.Poisson("count", pm.Exponential("skewed", 1), observed=1)
        pm.Normal("across", pm.Normal("along") ** 2, 0.3)
    return model


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (gw.ISIC, {}),
        (gw.CHSIP, {}),
        (gw.ISIC, {"jumps": 0, "walkers": 5}),
        (gw.CHSIP, {"jumps": 0, "members": 5}),
    ],
)
def test_draws_match_closed_forms(eleven, method, options):
    draws = sample(eleven, method(model=eleven, **options)).posterior
    x = (draws["x"].values - MEAN) / SD
    for i in range(7):
        assert_follows(x[..., i], stats.norm())
    assert_mean(x[..., 0] * x[..., 6], 0.98**6)
    assert_follows(draws["bounded"], stats.beta(1, 10))
    assert_follows(draws["skewed"], stats.gamma(2, scale=0.5))
    assert_follows(draws["along"], stats.norm())
    assert_follows(draws["across"] - draws["along"] ** 2, stats.norm(0, 0.3))


@pytest.fixture(scope="module")
def two_modes():
    """Modes at -5 and 5, of unequal width. The left one holds the share `left`."""
    with pm.Model() as model:
        left, x = pm.Data("left", 0.3), pm.Uniform("x", -10, 10, shape=3)
        parts = [pm.logp(pm.Normal.dist(*mode), x).sum() for mode in ((-5, 0.5), (5, 0.25))]
        pm.Potential("modes", pt.logaddexp(pt.log(left) + parts[0], pt.log1p(-left) + parts[1]))
    return model


@both
def test_a_mixture_is_weighed_or_fails_r_hat(two_modes, method):
    step, weighed = method(model=two_modes), 0
    for seed in range(2):
        x = sample(two_modes, step, random_seed=seed, tune=300, draws=400).posterior["x"][..., 0]
        if az.rhat(x.values) <= 1.01:
            assert_mean(x < 0, 0.3)
            weighed += 1
    assert weighed >= 1


@both
def test_a_chain_started_in_a_minor_mode_leaves_it(two_modes, method):
    step = method(model=two_modes)
    two_modes["left"].set_value(np.exp(-9))  # also: data set after the step is made are seen
    try:
        result = sample(two_modes, step, tune=300, draws=200, initvals={"x": [-5, -5, -5]})
    finally:
        two_modes["left"].set_value(0.3)
    assert (result.posterior["x"] < 0).mean() < 0.01


def test_a_lone_walker_stays_in_the_mode_it_is_given(two_modes):
    starts = [{"x": [5, 5, 5]}, {"x": [-5, -5, -5]}]
    step = gw.ISIC(model=two_modes, walkers=1)
    result = sample(two_modes, step, chains=2, tune=200, draws=50, initvals=starts)
    assert (result.posterior["x"][0] > 0).all()
    assert (result.posterior["x"][1] < 0).all()


@both
def test_chains_start_dispersed_unless_given_starts(two_modes, method):
    step = method(model=two_modes, moves=1, walkers=3)
    options = {"chains": 8, "tune": 100, "draws": 8, "discard_tuned_samples": False}
    free = sample(two_modes, step, **options)
    assert free.warmup_posterior["x"][:, 0].std("chain").min() > 3
    given = sample(two_modes, step, initvals={"x": [5, 5, 5]}, **options)
    assert abs(given.warmup_posterior["x"][:, :80] - 5).max() < 1.5  # later, it may jump
    assert (given.warmup_sample_stats["temperature"] == 1).all()


def test_isic_cools_and_then_freezes(two_modes):
    step = gw.ISIC(model=two_modes)
    result = sample(two_modes, step, chains=1, draws=50, discard_tuned_samples=False)
    tuning, kept = result.warmup_sample_stats.sel(chain=0), result.sample_stats.sel(chain=0)
    assert tuning["temperature"][0] > 5
    assert (np.diff(tuning["temperature"]) <= 0).all()
    assert (np.diff(tuning["radius"][:30]) < 0).all()
    assert (kept["temperature"] == 1).all()
    assert np.ptp(kept["radius"].values) == 0
    assert 0.1 < kept["acceptance"].mean() < 0.9


@both
def test_draws_do_not_depend_on_cores_or_pickling(two_modes, method):
    step, options = method(model=two_modes), {"chains": 2, "tune": 100, "draws": 20}
    first = sample(two_modes, step, **options).posterior["x"]
    forked = sample(two_modes, step, cores=2, **options).posterior["x"]
    copied = sample(*cloudpickle.loads(cloudpickle.dumps((two_modes, step))), **options)
    np.testing.assert_array_equal(first, forked)
    np.testing.assert_array_equal(first, copied.posterior["x"])


@both
def test_compound_step_with_a_discrete_variable(method):
    with pm.Model() as model:
        switch = pm.Bernoulli("switch", 0.3)
        x = pm.Normal("x", 2 * switch)
        with pytest.raises(ValueError, match="'switch'] are discrete"):
            method()
        draws = sample(model, method([x]), chains=2, tune=200, draws=2000).posterior
    assert_mean(draws["switch"], 0.3)
    assert_follows(draws["x"] - 2 * draws["switch"], stats.norm())


class Mirror(BlockedStep):
    """Proposes -x."""

    def __init__(self, vars, model):
        self.vars, self.logp = vars, model.compile_logp()

    def step(self, point):
        other = {name: -value for name, value in point.items()}
        accept = self.logp(point) - self.logp(other) < self.rng.standard_exponential()
        return other if accept else point, [{}]


def test_another_step_may_move_the_same_variables(two_modes):
    steps = [Mirror(two_modes.value_vars, model=two_modes), gw.ISIC(model=two_modes, walkers=1)]
    result = sample(two_modes, steps, chains=2, tune=500, initvals={"x": [5, 5, 5]})
    x = result.posterior["x"][..., 0]
    assert_mean(x < 0, 0.3)
    assert_follows(np.where(x < 0, (x + 5) / 0.5, (x - 5) / 0.25), stats.norm())
    assert (result.sample_stats["modes"] >= 2).all()


@both
def test_a_simulator_is_run_once_for_each_step(method):
    runs = []
    simulator = gw.Simulator(lambda rate: runs.append(rate) or np.array([2 * rate]))
    with pm.Model() as model:
        pm.Normal("c", simulator(rate=pm.Normal("rate")), 1, observed=[3.0])
        result = sample(model, method(), chains=2, tune=500, draws=2000)
    assert len(runs) == 2 * (1 + 500 + 2000)
    assert_follows(result.posterior["rate"], stats.norm(1.2, 0.2**0.5))


def test_a_failed_run_stops_sampling():
    def fails_late(rate, runs=iter(range(1000))):  # noqa: B008
        return np.array([rate if next(runs) < 20 else np.nan])

    with pm.Model() as model:
        pm.Normal("c", gw.Simulator(fails_late)(rate=pm.Normal("rate")), 1, observed=[3.0])
        with pytest.raises(gw.SimulationError):
            sample(model, gw.ISIC())


@pytest.fixture(scope="module")
def walled():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("wall", pt.switch(x > 0.5, 0, np.nan))
    return model


@pytest.mark.parametrize("backend", [{}, {"mode": "FAST_COMPILE"}])
def test_points_without_a_density_are_never_entered(walled, backend):
    step = gw.ISIC(model=walled, moves=4, walkers=1, compile_kwargs=backend)
    result = sample(walled, step, chains=2, tune=300)
    assert_follows(result.posterior["x"], stats.truncnorm(0.5, np.inf))
    with pytest.raises(SamplingError, match="not finite"):
        sample(walled, step, initvals={"x": -1})


@pytest.mark.parametrize("tune", [0, 1, 7, 30])
def test_any_length_of_tuning_runs(walled, tune):
    x = sample(walled, gw.CHSIP(model=walled), chains=1, tune=tune, draws=50).posterior["x"]
    assert x.min() > 0.5
    assert x.std() > 0.1


@pytest.mark.parametrize("option", [{"moves": 0}, {"moves": 2.5}, {"members": 0}, {"jumps": 1}])
def test_bad_options_are_named(walled, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        gw.CHSIP(model=walled, **option)


def test_published_isic_follows_the_paper_and_says_it_is_no_posterior(walled):
    with pm.Model() as model:
        pm.Normal("y", pm.TruncatedNormal("x", 5, 9, lower=2, upper=12), 0.1, observed=[4, 6])
        with pytest.warns(UserWarning, match="not a posterior"):
            step = gw.ISIC.as_published(radius=(0.2, 0.1), level_length=500)
        result = sample(model, step, chains=1, tune=0, draws=2000)
    x, kept, k = result.posterior["x"][0].values, result.sample_stats.sel(chain=0), np.arange(2000)
    np.testing.assert_allclose(kept["radius"], 0.2 - 0.1 * (k + 1) / 2000)
    np.testing.assert_allclose(kept["temperature"], 10 * np.exp(-0.98 * (1 + k // 500)))
    reach = abs(np.diff(x)) / (10 * kept["radius"].values[1:])
    assert 0.9 < reach.max() <= 1
    assert x.std() > 2  # densities near zero never reject; the posterior's is 0.07
    with pytest.raises(ValueError, match="fixed bounds"), pytest.warns(UserWarning):
        gw.ISIC.as_published(model=walled)
