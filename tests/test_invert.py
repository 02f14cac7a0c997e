import copy
import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, nullcontext
from pathlib import Path

import arviz as az
import numpy as np
import plumes
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_gwsource as gw

DATA = Path(__file__).parent / "data"

QUIET = {"random_seed": 0, "progressbar": False}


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


@pytest.mark.xdist_group("inverted")
def test_the_posterior_matches_quadrature(inverted):
    assert_matches_quadrature(inverted[0])


@pytest.mark.xdist_group("inverted")
def test_every_run_is_counted_and_the_check_used_fresh_ones(inverted):
    result, _, _, calls = inverted
    assert result.attrs["simulator_runs"] == len(calls) == len(set(calls))
    trained = {tuple(row) for row in gw.load_surrogate(result).trained_on}
    checked = set(zip(*(result["check_runs"][name].values for name in plumes.INPUTS), strict=True))
    assert len(checked) >= 40 and checked <= set(calls) and not checked & trained


@pytest.mark.xdist_group("inverted")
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


@pytest.mark.xdist_group("inverted")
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
    weights = re.findall(r"0\.\d+", result["checks"]["message"].sel(check="modes").item())
    assert list(map(float, weights)) == pytest.approx([north.mean(), 1 - north.mean()], abs=0.01)


def test_a_mirror_is_found_across_an_oblique_line():
    def turned(mass, velocity, east, north):
        upstream = plumes.POINTS.assign(x=plumes.POINTS["x"] - 0.8 * east - 0.6 * north)
        return plumes.slug(mass, velocity, 0.8 * north - 0.6 * east, upstream)

    with pm.Model():
        place = {"east": pm.Normal("east", -3, 25), "north": pm.Normal("north", 4, 25)}
        mass, velocity = pm.Uniform("mass", 10, 300), pm.LogNormal("velocity", 0, 0.25)
        c = gw.Simulator(turned)(mass=mass, velocity=velocity, **place)
        pm.Normal("c", c, 1.0, observed=plumes.data())
        posterior = gw.invert(draws=500, **QUIET).posterior
    offset = (0.8 * posterior["north"] - 0.6 * posterior["east"]).to_numpy()
    # The data cannot tell the sides apart, and the prior of the offset is normal about 5.
    exact, left = special.expit(2 * 5 * abs(offset) / 25**2).mean(), (offset > 0).astype(float)
    assert abs(left.mean() - exact) < 4 * az.mcse(left) < 0.1


def narrow_second_mode():
    """A bump a twentieth of the prior wide explains the data too. Also returns its exact weight."""

    def bumps(a, b):
        return np.repeat([np.exp(-((a - 1) ** 2)) + np.exp(-((a + 2) ** 2) / 0.09), b], 6)

    data, grid = np.random.default_rng(0).normal(1, 0.1, 12), np.linspace(-3, 3, 3001)
    weights = special.softmax([stats.norm.logpdf(data, bumps(a, 1), 0.1).sum() for a in grid])
    with pm.Model() as model:
        c = gw.Simulator(bumps, version="1")(a=pm.Uniform("a", -3, 3), b=pm.Uniform("b", -3, 3))
        pm.Normal("c", c, 0.1, observed=data)
    return model, weights[grid < -1].sum()


def test_a_narrow_mode_is_found_and_is_not_lost_by_later_calls_on_its_store(tmp_path):
    model, exact = narrow_second_mode()
    for seed in range(4):
        result = gw.invert(model, store=tmp_path, random_seed=seed, draws=500, progressbar=False)
        assert (result.posterior["a"] < -1).mean() == pytest.approx(exact, abs=0.08)


def test_a_budget_that_ends_before_the_other_modes_are_ruled_out_fails_that_check():
    with pytest.raises(gw.InversionError, match="ran out before") as error:
        gw.invert(slug_model(), max_runs=52, draws=100, **QUIET)
    assert not error.value.result["checks"]["passed"].sel(check="modes")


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
    result = gw.invert(one_sided(values=values.to_numpy()), allow_misfit=True, draws=500, **QUIET)
    assert not result["checks"]["passed"].sel(check="misfit")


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
        log.write(f"{mass},{velocity},{offset}\n")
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
    # Only the run that was cut short starts twice, and up to three that verify the store.
    assert len(made) - 1 == result.attrs["simulator_runs"] <= len(set(made)) + 3
    assert_matches_quadrature(result)


def test_runs_go_to_a_local_dask_cluster(tmp_path):
    from distributed import Client

    slug, log = plumes.slug, tmp_path / "log"

    def remote(mass, velocity, offset, points):
        with open(log, "a") as processes:
            processes.write(f"{os.getpid()}\n")
        return slug(mass, velocity, offset, points)

    with Client(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as client:
        result = gw.invert(one_sided(plumes.simulator(remote)), executor=client, draws=500, **QUIET)
    assert log.read_text().split().count(str(os.getpid())) <= 3  # the workers' reference
    assert_matches_quadrature(result)


@pytest.mark.parametrize("sampler", ["isic", "chsip"])
def test_a_step_method_samples_the_surrogate(sampler):
    result = gw.invert(one_sided(), sampler=sampler, chains=2, **QUIET)
    assert "jumps_accepted" in result.sample_stats
    assert_matches_quadrature(result)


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


@pytest.mark.parametrize(("case", "most_runs"), [("three_zones", 200), ("six_zones", 350)])
def test_the_worked_cases_match_their_reference_posteriors(case, most_runs):
    reference = json.loads((DATA / f"cases/{case}/reference.json").read_text())["parameters"]
    result = gw.invert(getattr(gw.cases, case)().model(), **QUIET)
    summary = az.summary(result, round_to="none").rename(lambda n: n.replace("[", "").strip("]"))
    assert result.attrs["simulator_runs"] <= most_runs
    for name, exact in reference.items():
        assert abs(summary["mean"][name] - exact["mean"]) < 0.2 * exact["sd"], name
        assert summary["sd"][name] == pytest.approx(exact["sd"], rel=0.2), name


def linear(rates):
    """Two suspects' unit responses."""
    return np.exp(-0.1 * (np.arange(12)[:, None] - [4, 7]) ** 2) @ rates


def test_a_switch_gets_the_weight_of_its_exact_evidence():
    responses, prior_on = linear(np.eye(2)), 0.4
    values = linear([2.0, 0.15]) + 0.1 * np.random.default_rng(0).normal(size=12)
    simulator = gw.Simulator(
        lambda a, b: linear([a, b]), inputs={name: gw.Input(rate_of=name) for name in "ab"}
    )
    with pm.Model():
        b = pm.Normal("b", 1, 0.5) * pm.Bernoulli("on", prior_on)
        pm.Normal("c", simulator(a=pm.Normal("a", 2, 0.5), b=b), 0.1, observed=values)
        result = gw.invert(draws=500, **QUIET)
    off, on = (
        chance * stats.multivariate_normal(G @ [2, 1], G @ G.T / 4 + np.eye(12) / 100).pdf(values)
        for chance, G in ((1 - prior_on, responses * [1, 0]), (prior_on, responses))
    )
    assert 0.1 < on / (on + off) < 0.9
    assert result.posterior["on"].mean() == pytest.approx(on / (on + off), abs=0.03)
    assert result.attrs["log_evidence"] == pytest.approx(np.log(on + off), abs=0.1)


def test_a_hard_constraint_cuts_the_posterior_where_it_should():
    responses = linear(np.eye(2))
    with pm.Model():
        rates = pm.Uniform("rates", 0, 5, shape=2)
        pm.Potential("inventory", pm.math.switch(rates.sum() < 3, 0, -np.inf))
        pm.Normal("c", gw.Simulator(linear)(rates=rates), 0.1, observed=linear([2, 1]))
        total = gw.invert(**QUIET).posterior["rates"].sum("rates_dim_0").to_numpy()
    sd = 0.1 * np.sqrt(np.linalg.inv(responses.T @ responses).sum())
    assert total.max() < 3
    assert abs(total.mean() - (3 - sd * np.sqrt(2 / np.pi))) < 4 * az.mcse(total)


def test_a_constraint_that_forbids_the_whole_prior_is_named():
    with pm.Model(), pytest.raises(ValueError, match=r"pm\.Potential forbids"):
        rates = pm.Uniform("rates", 0, 5, shape=2)
        pm.Potential("inventory", pm.math.switch(rates.sum() < 0, 0, -np.inf))
        pm.Normal("c", gw.Simulator(linear)(rates=rates), 0.1, observed=linear([2, 1]))
        gw.invert(**QUIET)


def test_a_posterior_keeps_the_heavy_tail_of_its_prior():
    def saturating(capacity):
        return np.multiply.outer(capacity, [1, 1]) / np.add.outer(capacity, [1, 3])

    def signed(capacity):
        return saturating(np.hypot(capacity, 1) + capacity)

    with pm.Model():
        c = gw.Simulator(signed)(capacity=pm.Cauchy("capacity", 0, 2))
        pm.Normal("c", c, 0.15, observed=[0.95, 0.9])
        draws = gw.invert(**QUIET).posterior["capacity"].to_numpy()
    grid = stats.cauchy(0, 2).ppf(np.linspace(0, 1, 20_001)[1:-1])
    exact = stats.norm(signed(grid), 0.15).pdf([0.95, 0.9]).prod(axis=1).cumsum()
    for level in (0.05, 0.5, 0.95):
        below = (draws < np.interp(level, exact / exact[-1], grid)).astype(float)
        assert abs(below.mean() - level) < 4 * az.mcse(below)


def decay(amount, rate):
    return amount * np.exp(-rate * np.arange(10)) * (1 + np.sin(5 * rate * np.arange(10)) / 3)


def decay_model(forward):
    with pm.Model() as model:
        c = forward(amount=pm.Uniform("amount", 1, 3), rate=pm.Uniform("rate", 0.05, 0.15))
        pm.Normal("c", pm.Deterministic("named", c), 0.02, observed=decay(2, 0.1))
    return model


def test_named_predictions_are_kept_and_still_checked():
    result = gw.invert(decay_model(gw.Simulator(decay)), draws=500, **QUIET)
    np.testing.assert_allclose(
        result.posterior["named"].mean(("chain", "draw")), decay(2, 0.1), 0.01
    )
    low = gw.Simulator(lambda amount, rate: 0.8 * decay(amount, rate))
    bounds = {"amount": (1, 3), "rate": (0.05, 0.15)}
    on_low = decay_model(gw.GP().fit(gw.run_design(low, bounds, 40, **QUIET)))
    draws = result.posterior.to_dataset()
    moved = xr.DataTree.from_dict({"posterior": draws.assign(amount=draws["amount"] / 0.8)})
    assert not gw.check(moved, on_low, gw.Simulator(decay), **QUIET).table["passed"]["simulator"]


def test_one_surrogate_object_serves_two_inversions_and_is_left_alone():
    gp = gw.GP()
    untouched = copy.deepcopy(vars(gp))
    result = gw.invert(decay_model(gw.Simulator(decay)), surrogate=gp, draws=500, **QUIET)
    assert result.posterior["amount"].mean() == pytest.approx(2, abs=0.005)
    assert_matches_quadrature(gw.invert(one_sided(), surrogate=gp, draws=500, **QUIET))
    assert vars(gp) == untouched


def test_a_network_can_be_the_surrogate_that_is_checked():
    sae = gw.SAE((16,), pretrain=False, steps=40)
    result = gw.invert(one_sided(), surrogate=sae, draws=500, **QUIET)
    assert isinstance(gw.load_surrogate(result), gw.SAE)
    assert_matches_quadrature(result)


def test_predictions_of_another_length_than_the_data_are_refused():
    with pm.Model(), pytest.raises(ValueError, match=r"gives 10 values.*9"):
        c = gw.Simulator(decay)(amount=pm.Uniform("amount"), rate=0.1)
        pm.Normal("c", c, observed=np.ones(9))
        gw.invert(**QUIET)


def test_a_likelihood_in_a_potential_is_sampled_and_its_misfit_marked_as_not_checked():
    with pm.Model():
        c = gw.Simulator(decay)(amount=pm.Uniform("amount", 1, 3), rate=0.1)
        pm.Potential("fit", pm.logp(pm.Normal.dist(c, 0.02), decay(2, 0.1)).sum())
        result = gw.invert(draws=500, **QUIET)
    assert result.posterior["amount"].mean() == pytest.approx(2, abs=0.005)
    assert not result["checks"]["checked"].sel(check="misfit")


@pytest.mark.parametrize(("steps", "passes"), [(1000, True), (1, False)])
def test_a_solver_too_loose_for_the_data_fails_its_check(steps, passes):
    def euler(steps):
        return lambda amount, rate: amount * (1 - rate / steps) ** (steps * np.arange(10))

    class Solver(gw.Simulator):
        def tightened(self):
            return gw.Simulator(euler(100 * steps))

    with pm.Model():
        c = Solver(euler(steps))(amount=pm.Uniform("amount", 1, 3), rate=pm.Uniform("rate", 0, 0.5))
        pm.Normal("c", c, 0.02, observed=2 * np.exp(-0.2 * np.arange(10)))
        with nullcontext() if passes else pytest.raises(gw.InversionError, match="Tighter solver"):
            assert gw.invert(draws=500, **QUIET)["checks"]["passed"].sel(check="solver_tolerance")
