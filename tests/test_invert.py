import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import arviz as az
import numpy as np
import plumes
import pymc as pm
import pytest
from scipy import stats

import pymc_gwsource as gw

DATA = Path(__file__).parent / "data"

QUIET = {"random_seed": 0, "progressbar": False}
# One group, so that one worker compiles the shared model once.
pytestmark = pytest.mark.xdist_group("invert")


def slug_model(simulator=None, values=None, offset_mean=0.0, offset_sd=25.0):
    simulator = simulator or plumes.simulator()
    with pm.Model() as model:
        c = simulator(
            mass=pm.Uniform("mass", 10, 300),
            velocity=pm.LogNormal("velocity", 0, 0.25),
            offset=pm.Normal("offset", pm.Data("mean", offset_mean), pm.Data("sd", offset_sd)),
        )
        pm.Normal(
            "c", c, 1.0, observed=pm.Data("c_data", plumes.data() if values is None else values)
        )
    return model


def one_sided(simulator=None, values=None):
    return slug_model(simulator, values, offset_mean=35.0, offset_sd=8.0)


def exact_posterior(offset_mean, offset_sd):
    """By quadrature: the grid's axes and its normalised weights."""
    side = np.linspace(15, 45, 90)
    axes = np.linspace(70, 140, 90), np.linspace(0.96, 1.04, 40), np.r_[-side[::-1], side]
    mass, velocity, offset = grid = np.meshgrid(*axes, indexing="ij")
    c = plumes.slug(*(axis[..., None] for axis in grid), plumes.POINTS)
    logp = -0.5 * ((c - plumes.data()) ** 2).sum(axis=-1)
    logp += stats.lognorm.logpdf(velocity, 0.25) + stats.norm.logpdf(offset, offset_mean, offset_sd)
    weights = np.exp(logp - logp.max())
    return {"mass": mass, "velocity": velocity, "offset": offset}, weights / weights.sum()


def assert_matches_quadrature(result, offset_mean=35.0, offset_sd=8.0):
    grid, weights = exact_posterior(offset_mean, offset_sd)
    for name, values in grid.items():
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        assert abs(result.posterior[name].mean() - mean) < 0.2 * sd, name
        assert abs(result.posterior[name].std() / sd - 1) < 0.2, name


@pytest.fixture(scope="module")
def inverted(tmp_path_factory):
    calls = []

    def counted(mass, velocity, offset, points):
        calls.append((mass, velocity, offset))
        return plumes.slug(mass, velocity, offset, points)

    store, model = tmp_path_factory.mktemp("store"), one_sided(plumes.simulator(counted))
    before = model.str_repr()
    result = gw.invert(model, store=store, **QUIET)
    assert model.str_repr() == before
    return result, model, store, list(calls)


def test_the_posterior_matches_quadrature(inverted):
    assert_matches_quadrature(inverted[0])


def test_every_run_is_counted_and_the_check_used_fresh_ones(inverted):
    result, _, _, calls = inverted
    assert result.attrs["simulator_runs"] == len(calls) == len(set(calls))
    trained = {tuple(row) for row in gw.load_surrogate(result).trained_on}
    checked = set(zip(*(result["check_runs"][name].values for name in plumes.INPUTS), strict=True))
    assert len(checked) >= 40 and checked <= set(calls) and not checked & trained


def test_the_result_is_an_ordinary_tree_that_survives_netcdf(inverted, tmp_path):
    result, model, *_ = inverted
    result.to_netcdf(tmp_path / "result.nc")
    loaded = az.from_netcdf(tmp_path / "result.nc")
    assert set(loaded.posterior.data_vars) == {"mass", "velocity", "offset"}
    np.testing.assert_array_equal(loaded.observed_data["c"], plumes.data())
    draw = {name: float(loaded.posterior[name][1, 7]) for name in plumes.INPUTS}
    exact = plumes.slug(**draw, points=plumes.POINTS)
    np.testing.assert_allclose(gw.load_surrogate(loaded).run(**draw), exact, atol=0.05)
    np.testing.assert_allclose(
        loaded.log_likelihood["c"][1, 7], stats.norm.logpdf(plumes.data(), exact), atol=0.1
    )
    noise = (
        loaded.posterior_predictive["c"].to_numpy() - loaded.simulator_output["output"].to_numpy()
    )
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert gw.check(loaded, model, random_seed=1).passed


def test_a_changed_prior_reuses_the_stored_runs(inverted):
    first, model, store, _ = inverted
    with model:
        pm.set_data({"mean": 34.0, "sd": 2.0})
        second = gw.invert(store=store, **QUIET)
        pm.set_data({"mean": 35.0, "sd": 8.0})
    assert_matches_quadrature(second, 34.0, 2.0)
    assert second.attrs["new_simulator_runs"] < first.attrs["simulator_runs"]


def test_a_source_on_either_side_of_the_wells_gives_both_modes():
    result = gw.invert(slug_model(offset_mean=9.0), **QUIET)
    grid, weights = exact_posterior(9.0, 25.0)
    north = (result.posterior["offset"] > 0).astype(float).to_numpy()
    assert abs(north.mean() - weights[grid["offset"] > 0].sum()) < 4 * az.mcse(north)
    assert set(np.sign(result["check_runs"]["offset"].values)) == {-1, 1}


def test_running_out_of_runs_raises_with_the_partial_result():
    with pytest.raises(gw.InversionError, match=r"(?s)fresh simulator runs.*max_runs") as error:
        gw.invert(one_sided(), max_runs=30, draws=200, **QUIET)
    partial = error.value.result
    assert partial.attrs["simulator_runs"] <= 30
    assert not partial["checks"]["passed"].sel(check="simulator")


def test_data_that_the_model_cannot_explain_are_refused_by_well():
    values = plumes.data() + 8 * (plumes.POINTS["well"] == "W200")
    with pytest.raises(gw.InversionError, match=r"(?s)cannot explain.*W200.*allow_misfit"):
        gw.invert(one_sided(values=values.to_numpy()), draws=300, **QUIET)


def failing_above(limit):
    def fn(mass, velocity, offset, points):
        if mass > limit:
            raise gw.SimulationError("did not converge")
        return plumes.slug(mass, velocity, offset, points)

    return one_sided(plumes.simulator(fn))


def test_failed_runs_far_from_the_posterior_are_counted_and_survived():
    result = gw.invert(failing_above(200), draws=500, **QUIET)
    assert result.attrs["failed_runs"] > 0
    assert_matches_quadrature(result)


def test_a_posterior_that_presses_on_failing_runs_is_reported():
    with pytest.raises(gw.InversionError, match=r"presses on.*did not converge"):
        gw.invert(failing_above(100), draws=300, **QUIET)


def logged(mass, velocity, offset, points):
    with open(os.environ["RUN_LOG"], "a") as log:
        log.write(f"{mass!r}\n")
    if len(Path(os.environ["RUN_LOG"]).read_text().split()) == int(os.environ.get("HANG_AT", 0)):
        time.sleep(300)
    return plumes.slug(mass, velocity, offset, points)


def test_a_killed_job_resumes_without_repeating_a_finished_run(tmp_path, monkeypatch):
    log = tmp_path / "log"
    log.touch()
    monkeypatch.setenv("RUN_LOG", str(log))
    script = (
        "from test_invert import *; "
        "gw.invert(one_sided(plumes.simulator(logged)), store=sys.argv[1], **QUIET)"
    )
    job = subprocess.Popen(
        [sys.executable, "-c", script, str(tmp_path)],
        cwd=Path(__file__).parent,
        env=os.environ | {"HANG_AT": "16"},
    )
    while len(log.read_text().split()) < 16 and job.poll() is None:
        time.sleep(0.2)
    job.kill()
    job.wait()
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as db:
        assert db.execute("SELECT count(*), count(message) FROM runs").fetchone() == (18, 15)

    result = gw.invert(one_sided(plumes.simulator(logged)), store=tmp_path, draws=500, **QUIET)
    made = log.read_text().split()
    # Only the run that was cut short starts twice.
    assert len(made) - 1 == len(set(made)) == result.attrs["simulator_runs"]
    assert_matches_quadrature(result)


def test_runs_go_to_a_local_dask_cluster(tmp_path):
    from distributed import Client

    here, slug = os.getpid(), plumes.slug

    def remote(mass, velocity, offset, points):
        assert os.getpid() != here
        return slug(mass, velocity, offset, points)

    with Client(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as client:
        result = gw.invert(one_sided(plumes.simulator(remote)), executor=client, draws=500, **QUIET)
    assert result.attrs["failed_runs"] == 0
    assert_matches_quadrature(result)


def test_a_step_method_samples_the_surrogate():
    assert_matches_quadrature(gw.invert(one_sided(), sampler="isic", chains=2, **QUIET))


@pytest.mark.parametrize(
    ("mass", "message"),
    [
        (lambda: pm.Poisson("mass", 100), r"\['mass'\] are discrete"),
        (lambda: pm.HalfFlat("mass"), r"\['mass'\] are improper"),
        (lambda: plumes.simulator()(mass=pm.Normal("m"), velocity=1, offset=0)[0], "several"),
        (lambda: 100.0, "No input of the simulator depends"),
    ],
)
def test_unsupported_models_are_refused_by_name(mass, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        c = plumes.simulator()(mass=mass(), velocity=1.0, offset=0.0)
        pm.Normal("c", c, observed=plumes.data())
        gw.invert()


@pytest.mark.xdist_group("invert_hierarchical")
def test_hierarchical_derived_priors_and_a_censored_heavy_tailed_likelihood():
    def two_slugs(masses, velocity, again, offset):
        return plumes.slug(masses.sum(), (velocity + again) / 3, offset, plumes.POINTS)

    values = np.maximum(plumes.data(), 2.0)
    with pm.Model(coords={"part": ["a", "b"], "row": range(24)}) as model:
        total = pm.LogNormal("total", pm.Normal("level", 4.5, 0.3), 0.3, initval=90)
        shares = pm.Dirichlet("shares", [3, 3], dims="part")
        velocity = pm.LogNormal("velocity", 0, 0.25)
        c = gw.Simulator(two_slugs)(
            masses=total * shares, velocity=velocity, again=2 * velocity, offset=30.0
        )
        pm.Deterministic("peak", c.max())
        error = pm.StudentT.dist(nu=5, mu=c, sigma=pm.HalfNormal("sigma", 3))
        pm.Censored("c", error, lower=2.0, observed=values, dims="row")
    result = gw.invert(model, draws=500, **QUIET)
    summary = az.summary(result, round_to="none")
    peak = plumes.slug(**plumes.TRUTH, points=plumes.POINTS).max()
    for name, truth in {"total": 100, "velocity": 1, "sigma": 1, "peak": peak}.items():
        assert abs(summary["mean"][name] - truth) < 3 * summary["sd"][name], name
    assert summary["sd"]["total"] < 5
    # The data say nothing of the shares, so they keep the prior's Beta(3, 3).
    assert summary["sd"]["shares[a]"] == pytest.approx(stats.beta(3, 3).std(), rel=0.1)
    assert result.posterior_predictive["c"].min() == 2.0


@pytest.mark.xdist_group("three_zones")
def test_three_zones_matches_the_reference_posterior():
    reference = json.loads((DATA / "cases/three_zones/reference.json").read_text())["parameters"]
    result = gw.invert(gw.cases.three_zones().model(), **QUIET)
    summary = az.summary(result, round_to="none").rename(lambda n: n.replace("[", "").strip("]"))
    assert result.attrs["simulator_runs"] <= 500
    for name, exact in reference.items():
        assert abs(summary["mean"][name] - exact["mean"]) < 0.2 * exact["sd"], name
        assert summary["sd"][name] == pytest.approx(exact["sd"], rel=0.2), name


@pytest.mark.xdist_group("grid")
def test_a_grid_too_coarse_for_the_data_is_refused():
    aquifer = gw.Aquifer(
        grid=gw.Grid(7, 14, 40.0), thickness=10, K=12, porosity=0.25, end=2000, steps=40,
        longitudinal_dispersivity=20, transverse_dispersivity=5,
        heads=gw.RegionalFlow(gradient=0.004, azimuth=90),
        sources=[gw.Source(100, 140, rate=gw.Unknown("rate"), unit="kg/d", duration=gw.Unknown("T"),
                           start=0, size=40)],
    )  # fmt: skip
    points = {"x": np.repeat([220, 340], 10), "y": 140, "time": np.tile(np.arange(1, 11) * 200, 2)}
    simulator = aquifer.simulator(points)

    def invert(refine):
        exact = aquifer.simulator(points, refine=refine).run(rate=0.5, T=600)
        with pm.Model():
            c = simulator(rate=pm.LogNormal("rate", 0, 1), T=pm.Uniform("T", 100, 1500))
            pm.Normal("c", c, 0.1, observed=pm.Data("data", exact))
            return gw.invert(draws=500, **QUIET)

    assert invert(1)["checks"]["passed"].sel(check="grid")
    with pytest.raises(gw.InversionError, match=r"finer grid explains .* refine=") as error:
        invert(4)
    rate = error.value.result.posterior["rate"]
    assert abs(rate.mean() - 0.5) > 2 * rate.std()
