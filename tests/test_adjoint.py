"""The built-in engine's derivatives, against central differences of its runs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from aquifer_sites import gradient_error, random_site, unknown_site
from test_engines import contrasts, square_site

import pymc_gwsource as gw
from pymc_gwsource.simulators.builtin import engine


def assert_gradient(simulator, values, seed=0, within=1e-4):
    rng, run = np.random.default_rng(seed), simulator.linearise(**values)
    np.testing.assert_array_equal(run.predictions, simulator.run(**values))
    cotangents = rng.normal(size=(3, run.predictions.size))
    gradients = run.pullback(cotangents)
    assert {name: each.shape for name, each in gradients.items()} == {
        name: (3, *np.shape(value)) for name, value in values.items()
    }
    error, name = gradient_error(simulator, values, gradients, cotangents, rng)
    assert error < within, name


def assert_close(ours, theirs, within=1e-4):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=within * np.abs(theirs).max())


@pytest.mark.parametrize("seed", range(12))
def test_gradient_by_every_number_of_a_random_site(seed):
    aquifer, points, values = unknown_site(seed)
    assert_gradient(aquifer.simulator(points, refine=2 if seed in (2, 4) else 1), values, seed)


@pytest.mark.parametrize("seed", [0, 1, 5, 8])
def test_gradient_where_the_flow_changes_but_no_unknown_changes_it(seed):
    aquifer, points, values = random_site(seed)
    values["x_"], values["y_"] = values.pop("x"), values.pop("y")
    first, second, *others = aquifer.sources
    second = replace(second, x=gw.Unknown("x_"), y=gw.Unknown("y_"))
    assert_gradient(replace(aquifer, sources=[first, second, *others]).simulator(points), values)


@pytest.mark.parametrize("K", [*contrasts()[2:], np.full((16, 16), 3000.0)])
def test_gradient_at_extreme_contrasts_and_courant_numbers(K):
    heads = gw.RegionalFlow(gradient=0.007, azimuth=70)
    aquifer, points = square_site(gw.Unknown("K"), heads=heads)
    assert_gradient(aquifer.simulator(points), {"K": K})


@pytest.mark.parametrize("storage", [0, 2e-3])
def test_gradient_by_heads_that_happen_not_to_change(storage):
    west = gw.FixedHead("west", gw.Unknown("h"), times=[0, 1875, 5000])
    east = gw.FixedHead("east", 1000 + np.linspace(0, 1, 256).reshape(16, 16))
    aquifer, points = square_site(3, heads=[west, east], specific_storage=storage)
    assert_gradient(aquifer.simulator(points), {"h": np.array([1005.0, 1005.0])})


@pytest.mark.parametrize("kind", [{"rate": 1, "unit": "kg/d"}, {"concentration": 50}])
def test_a_source_at_a_cell_centre_has_the_mean_of_its_slopes_on_both_sides(kind):
    source = gw.Source(gw.Unknown("x_"), gw.Unknown("y_"), **kind)
    heads = gw.RegionalFlow(gradient=0.007, azimuth=70)
    aquifer, points = square_site(3, heads=heads, sources=[source], advection="upstream")
    assert_gradient(aquifer.simulator(points), {"x_": 225.0, "y_": 375.0}, within=1e-3)


def test_checkpoints_give_the_same_gradient_from_fewer_states(monkeypatch):
    aquifer, points, values = unknown_site(2)
    simulator, cotangents = aquifer.simulator(points), np.linspace(-1, 1, len(points))
    whole = simulator.linearise(**values)
    monkeypatch.setattr(engine, "TAPE_BYTES", 1000)
    sparse = simulator.linearise(**values)
    assert len(sparse._run.tape.concentration) <= len(whole._run.tape.concentration) / 4
    expected = whole.pullback(cotangents)
    for name, gradient in sparse.pullback(cotangents).items():
        assert_close(gradient, expected[name])


def test_many_cotangents_in_threads_give_what_each_gives_alone():
    aquifer, points, values = unknown_site(3)
    run = pickle.loads(pickle.dumps(aquifer.simulator(points))).linearise(**values)
    jacobian = run.pullback(np.eye(len(points)))
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(run.pullback, 1e-30 * np.eye(len(points))))
    for name in values:
        assert_close([1e30 * row[name] for row in rows], jacobian[name])


@pytest.mark.parametrize("refine", [1, 2])
def test_sensitivities_to_what_is_no_input(refine):
    aquifer, points, values = random_site(4)  # upstream, so a release adds to the plume
    values.pop("K")
    rng = np.random.default_rng(0)
    K, cotangents = rng.lognormal(2, 0.5, aquifer.grid.shape), rng.normal(size=len(points))

    def result(**changes):
        simulator = replace(aquifer, **{"K": K} | changes).simulator(points, refine=refine)
        return cotangents @ simulator.loosened(1e-12).run(**values)

    run = replace(aquifer, K=K).simulator(points, refine=refine).linearise(**values)
    log_k, release, times = run.sensitivities(cotangents, intervals=3)
    np.testing.assert_allclose(times, [0, 140, 260, 400])
    step = 1e-5 * rng.normal(size=K.shape)
    change = (result(K=K * np.exp(step)) - result(K=K * np.exp(-step))) / 2
    assert (log_k * step).sum() == pytest.approx(change, rel=1e-4)
    place, size = aquifer.grid.to_map(5.5, 3.5), aquifer.grid.cell_size
    extra = gw.Source(*place, rate=0.01, unit="kg/d", start=140, stop=260, size=size)
    change = result(sources=[*aquifer.sources, extra]) - result()
    assert release[1, 5, 3] * 0.01 * 120 == pytest.approx(change, rel=1e-4)


def test_a_clean_aquifer_has_the_sensitivity_of_a_small_release():
    source = gw.Source(225, 375, rate=gw.Unknown("P"), unit="kg/d")
    spreading = {"longitudinal_dispersivity": 50, "transverse_dispersivity": 20}
    aquifer, _ = square_site(3, sources=[source], **spreading)
    simulator = aquifer.simulator({"x": 425, "y": 375, "time": [2500, 5000]})
    run = simulator.linearise(P=0)
    assert not run.predictions.any()
    by_rate = run.pullback(np.eye(2))["P"]
    # The limiter has no one derivative at zero, so this holds to the scheme's own accuracy.
    np.testing.assert_allclose(by_rate, simulator.run(P=1), rtol=0.05)
    release = run.sensitivities(np.eye(2)).release
    np.testing.assert_allclose(release[:, :, 8, 4].sum(axis=1) * 625, by_rate, rtol=1e-9)
    assert not release[0, 4:].any()  # nothing released later can have reached the first sample


def test_a_lone_unknown_takes_one_number_or_one_for_each_cell():
    aquifer, points = square_site(gw.Unknown("K"))
    simulator, field = aquifer.simulator(points), contrasts()[2]
    np.testing.assert_array_equal(simulator.run(K=3), simulator.run(K=np.full((16, 16), 3)))
    known = replace(aquifer, K=field).simulator(points)
    np.testing.assert_array_equal(simulator.run(K=field), known.run())
    with pytest.raises(ValueError, match=r"'K' must have the grid's shape \(16, 16\)"):
        simulator.run(K=field[1:])


@pytest.mark.parametrize("cotangents", [np.ones(3), np.ones((0, 512)), np.full(512, np.nan)])
def test_bad_cotangents_are_refused(cotangents):
    aquifer, points = square_site(gw.Unknown("K"))
    with pytest.raises(ValueError, match="cotangents must"):
        aquifer.simulator(points).linearise(K=3).pullback(cotangents)
