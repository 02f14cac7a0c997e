import pickle
import warnings

import arviz as az
import numpy as np
import pandas as pd
import plumes
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pytensor.gradient import verify_grad
from pytensor.graph.replace import vectorize_graph
from scipy.optimize import approx_fprime

import pymc_gwsource as gw
from pymc_gwsource.ops import INTERPRETED
from pymc_gwsource.surrogates import gp
from pymc_gwsource.surrogates.features import encode
from pymc_gwsource.surrogates.series import Series

pytestmark = pytest.mark.xdist_group("surrogates")
SMALL = {"widths": (24, 16), "members": 1}


def design(n, seed):
    return gw.run_design(plumes.simulator(), plumes.BOUNDS, n, random_seed=seed)


@pytest.fixture(scope="module")
def compared():
    kinds = {"DCN": gw.DCN(**SMALL), "SAE": gw.SAE(**SMALL), "GP": gw.GP()}
    return gw.compare_surrogates(design(150, 0), kinds, test=design(50, 1))


@pytest.fixture(params=["DCN", "SAE", "GP"])
def surrogate(request, compared):
    return compared[0][request.param]


@pytest.fixture
def dcn(compared):
    return compared[0]["DCN"]


def test_the_comparison_ranks_accurate_surrogates(compared):
    table = compared[1]
    assert (table["correlation"] > 0.999).all() and (table["mean_relative_error"] < 0.03).all()
    assert (
        table["mean_relative_error"].groupby("surrogate", sort=False).mean().is_monotonic_increasing
    )


def test_accuracy_is_what_a_user_would_compute_on_held_out_runs(surrogate):
    test = design(30, 2)
    true = test["output"].values[:, 8:16]
    got = np.array([surrogate.run(**{k: test[k][i] for k in plumes.INPUTS}) for i in range(30)])[
        :, 8:16
    ]
    relative = np.abs(got / true - 1)[true >= 5]
    expected = [np.corrcoef(true.ravel(), got.ravel())[0, 1], np.sqrt(np.mean((got - true) ** 2))]
    both = xr.concat([test, design(150, 0)], "run")
    np.testing.assert_allclose(
        surrogate.accuracy(both, threshold=5).loc["W200"],
        [*expected, relative.mean(), relative.max()],
        rtol=1e-4,
    )
    with pytest.raises(ValueError, match="did not train on"):
        surrogate.accuracy(design(150, 0))


def test_a_saved_surrogate_predicts_the_same(surrogate, tmp_path):
    surrogate.save(tmp_path / "saved.nc")
    loaded = gw.load_surrogate(tmp_path / "saved.nc")
    assert repr(loaded) == repr(surrogate) and loaded.inputs == surrogate.inputs
    np.testing.assert_array_equal(loaded.run(**plumes.TRUTH), surrogate.run(**plumes.TRUTH))
    np.testing.assert_array_equal(loaded.accuracy(design(5, 1)), surrogate.accuracy(design(5, 1)))


def test_other_files_are_refused(dcn, tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(dcn))
    design(5, 0).to_netcdf(tmp_path / "runs")
    dcn.to_dataset().assign_attrs(format_version=99).to_netcdf(tmp_path / "later")
    for name, message in {
        "pickled": "not a netCDF",
        "runs": "no surrogate",
        "later": "Upgrade",
    }.items():
        with pytest.raises(ValueError, match=message):
            gw.load_surrogate(tmp_path / name)


def call(surrogate, x):
    return surrogate(mass=x[..., 0], velocity=x[..., 1], offset=x[..., 2])


def test_the_op_has_the_right_values_and_gradient(surrogate):
    x, at = pt.vector(), np.array(list(plumes.TRUTH.values()))
    np.testing.assert_allclose(
        call(surrogate, x).eval({x: at}, mode=INTERPRETED), surrogate.run(**plumes.TRUTH), atol=1e-5
    )
    rng = np.random.default_rng(0)
    verify_grad(
        lambda x: call(surrogate, x * at),
        [np.ones(3)],
        rng=rng,
        eps=1e-5,
        mode=INTERPRETED,
        abs_tol=2e-2,
        rel_tol=1e-3,
    )


def test_the_op_batches_pickles_and_extrapolates(surrogate):
    x, batch = pt.vector(), pt.matrix()
    rows = np.array([[100, 1, 30], [0, 0.8, 0], [-50, -1, 900.0]])
    assert call(surrogate, x).owner.op == call(surrogate, x).owner.op
    for graph in (call(surrogate, batch), vectorize_graph(call(surrogate, x), {x: batch})):
        inputs, graph = pickle.loads(pickle.dumps((batch, graph)))
        values = np.asarray(graph.eval({inputs: rows}, mode="JAX"))
        assert np.isfinite(values).all()
        np.testing.assert_allclose(values, surrogate.predict(rows), rtol=1e-5, atol=1e-5)


def test_the_op_equals_the_flax_network(dcn):
    import jax

    from pymc_gwsource.surrogates.structure import concentrations
    from pymc_gwsource.surrogates.training import Perceptron

    w, at, x = dcn.weights, np.array(list(plumes.TRUTH.values())), pt.vector()
    params = {n: {k: w[f"{k}_{n}"] for k in ("kernel", "bias")} for n in ("0", "1", "head")}
    features, rates = encode(np, w, at, True)
    with jax.enable_x64(True):
        head = np.asarray(Perceptron((24, 16), 48).apply({"params": params}, features)[-1])
    expected = w["bend"] * concentrations(np, head.reshape(2, 24), w, rates)
    np.testing.assert_allclose(call(dcn, x).eval({x: at}, mode=INTERPRETED), expected, rtol=1e-10)


def model_on(forward, heaviest=300, mass=100):
    exact = plumes.slug(mass, 1.0, 30.0, plumes.POINTS)
    with pm.Model() as model:
        c = forward(mass=pm.Uniform("mass", 10, heaviest), velocity=1.0, offset=30.0)
        pm.Normal("c", c, 5.0, observed=exact)
    return model


# The model is linear in the mass, so its posterior is normal.
SD = 5 / np.linalg.norm(plumes.slug(1, 1.0, 30.0, plumes.POINTS))
QUIET = {"random_seed": 0, "progressbar": False, "compute_convergence_checks": False, "chains": 2}


@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro", "smc"])
def test_the_op_runs_natively_under_each_sampler(dcn, sampler):
    with model_on(dcn):
        if sampler == "smc":
            result = pm.sample_smc(1000, cores=2, **QUIET)
        else:
            sequential = {"nuts": {"chain_method": "sequential"}} if sampler == "numpyro" else {}
            result = pm.sample(1000, tune=300, nuts_sampler=sampler, cores=2, **QUIET, **sequential)
    mass = result.posterior["mass"]
    # One sd covers the small network's own error of about 1%.
    assert abs(mass.mean() - 100) < SD and mass.std() == pytest.approx(SD, rel=0.15)


def test_the_op_serves_map_and_predictive_sampling(dcn):
    with model_on(dcn):
        best = pm.find_MAP(jitter=False, return_inferencedata=True, progressbar=False)
        prior = pm.sample_prior_predictive(50, random_seed=0, compile_kwargs={"mode": INTERPRETED})
    assert abs(best.posterior["mass"].item() - 100) < SD
    peak = prior.prior_predictive["c"].values[0].max(axis=1)
    assert np.corrcoef(prior.prior["mass"].values[0], peak)[0, 1] > 0.98


def normal_draws(mean):
    return az.from_dict(
        {"posterior": {"mass": np.random.default_rng(0).normal(mean, SD, (4, 500))}}
    )


def test_wide_priors_are_warned_of_and_a_posterior_outside_fails(compared):
    surrogate = compared[0]["GP"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        inside = model_on(surrogate)
    with pytest.warns(UserWarning, match=r"outside the range.*% of mass"):
        outside = model_on(surrogate, heaviest=900, mass=500)
    assert gw.check(normal_draws(100), inside, plumes.simulator(), random_seed=0)
    assert not gw.check(normal_draws(500), outside).table.loc["trained_range", "passed"]


def test_check_exposes_a_surrogate_of_another_simulator_and_unconverged_chains(compared):
    def stronger(mass, velocity, offset, points):
        return 1.05 * plumes.slug(mass, velocity, offset, points)

    model = model_on(compared[0]["GP"])
    verdicts = gw.check(normal_draws(100), model, plumes.simulator(stronger), random_seed=0)
    assert list(verdicts.table.query("not passed").index) == ["simulator"]
    apart = normal_draws(100 + SD * np.arange(4)[:, None])
    assert not gw.check(apart, model).table.loc["r_hat", "passed"]


def test_a_simulator_is_an_op_without_a_gradient():
    x = pt.vector()
    c = call(plumes.simulator(), x)
    assert c.type.shape == (24,)
    np.testing.assert_array_equal(
        c.eval({x: [100.0, 1, 30]}, mode=INTERPRETED), plumes.simulator().run(**plumes.TRUTH)
    )
    with pytest.raises(pytensor.gradient.NullTypeGradError, match="no gradient"):
        pt.grad(c.sum(), x)
    assert gw.check(normal_draws(100), model_on(plumes.simulator())).table.loc["misfit", "passed"]


def test_the_gp_tunes_along_its_true_gradient():
    rng = np.random.default_rng(0)
    training = gp._Training(rng.normal(size=(25, 5)), rng.random((25, 2)), rng.random(25))
    z, theta = rng.normal(size=(25, 3)), rng.normal(-1, 0.3, 14)
    numeric = approx_fprime(theta, lambda theta: training.loss(theta, z)[0], 1e-5)
    np.testing.assert_allclose(training.loss(theta, z)[1], numeric, atol=1e-3)


def test_heads_backgrounds_and_constant_inputs_are_learned():
    def fn(rate, K, fixed):
        return [50 + 0.5 / K, 5 + rate / K, rate * np.exp(-K), 0.0 * fixed]

    points = {"well": list("abcd"), "quantity": ["head", *["concentration"] * 3]}
    simulator = gw.Simulator(fn, points=points, inputs={"rate": gw.Input(rate_of="s")})
    runs = gw.run_design(
        simulator, {"rate": (0, 20), "K": (1, 4), "fixed": (2, 2)}, 100, random_seed=0
    )
    for surrogate in (gw.GP(), gw.SAE(**SMALL, optimiser="adam", pretrain=False)):
        got = surrogate.fit(runs).run(rate=7, K=2, fixed=2)
        np.testing.assert_allclose(got, fn(7, 2, 2), atol=0.05)


@pytest.mark.xdist_group("three_zones")
def test_the_default_dcn_follows_three_zones():
    case = gw.cases.three_zones()
    train, test = (gw.run_design(case.simulator, case.bounds, n, random_seed=n) for n in (400, 100))
    assert (gw.DCN().fit(train).accuracy(test)["correlation"] >= 0.99).all()


@given(st.permutations(range(12)), st.booleans())
def test_series_pair_each_value_with_its_time_in_any_row_order(order, dated):
    days = np.tile([5, 30, 31, 400], 3)
    times = pd.Timestamp("2020") + pd.to_timedelta(days, "D") if dated else days
    quantity = np.repeat(["concentration", "head", "concentration"], 4)
    points = pd.DataFrame({"well": np.repeat(list("AAB"), 4), "quantity": quantity, "time": times})
    series = Series.of(points.iloc[order], runs=2)
    y = np.outer([1, -1], days[order])
    features, _ = series.inputs(np.array([[1.0], [-1.0]]), None)
    assert (np.diff(features[:4, 0]) > 0).all()
    assert (series.by_time(y) == features[:, 1:] * np.tile(days[:4], 2)[:, None]).all()
    assert (series.by_run(series.by_time(y + np.arange(12))) == y + np.arange(12)).all()
    assert Series.of(points.iloc[order[1:]], runs=2) is None


def test_a_covariance_that_rounding_has_left_indefinite_is_still_factorised():
    k = np.ones((3, 3)) - 1e-9 * np.eye(3)
    root = np.tril(gp._factorise(k, np.zeros((2, 3)))[0])
    np.testing.assert_allclose(root @ root.T, k, atol=1e-6)
