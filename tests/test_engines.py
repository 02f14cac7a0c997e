"""The two engines against each other, and against analytic solutions."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from aquifer_sites import random_site, worst_error
from scipy.special import erfc, exp1

import pymc_gwsource as gw


def both_engines(aquifer, points, **values):
    engines = ("builtin", "modflow6")
    return [aquifer.simulator(points, engine=engine).run(**values) for engine in engines]


def orders(errors, by=2):
    return np.log(np.divide(errors[:-1], errors[1:])) / np.log(by)


@pytest.mark.mf6
@pytest.mark.parametrize("seed", range(16))
def test_engines_agree_on_random_sites(seed):
    aquifer, points, values = random_site(seed)
    assert worst_error(points, *both_engines(aquifer, points, **values)) < 1e-4


@pytest.mark.parametrize("seed", range(16))
def test_mass_balance_closes_on_random_sites(seed):
    aquifer, points, values = random_site(seed)
    budget = aquifer.simulator(points).mass_balance(**values)
    assert abs(budget.sum()) < 1e-7 * budget.abs().sum()


def exported_transport(aquifer, values, folder):
    simulation = aquifer.to_flopy(folder / "a folder", **values)
    simulation.write_simulation(silent=True)
    assert simulation.run_simulation(silent=True)[0]
    return simulation.get_model("transport")


@pytest.mark.mf6
def test_exported_simulation_gives_the_same_plume(tmp_path):
    aquifer, _, values = random_site(1)
    aquifer = replace(aquifer, wells=[])  # so that whole packages go on and off
    model, active = exported_transport(aquifer, values, tmp_path), aquifer.grid.active
    x, y = model.modelgrid.xcellcenters[active], model.modelgrid.ycellcenters[active]
    ours = aquifer.simulator({"x": x, "y": y, "time": 400}).run(**values)
    theirs = model.output.concentration().get_data()[0][active]
    np.testing.assert_allclose(ours, theirs, atol=1e-5 * theirs.max())


@pytest.mark.mf6
def test_mass_balance_is_modflows(tmp_path):
    aquifer, points, values = random_site(8)
    ours = aquifer.simulator(points).mass_balance(**values) * 1000  # mg/L x m3 is g
    theirs = exported_transport(aquifer, values, tmp_path).output.list().get_cumulative()[-1]
    decayed = sum(theirs[name] for name in theirs.dtype.names if name.startswith("DECAY"))
    sinks = [f"{name}_OUT" for name in ("CHD", "WEL")]
    lost = abs(decayed) + sum(abs(theirs[name]) for name in sinks)
    assert -ours["decayed"] == pytest.approx(abs(decayed), rel=1e-5)
    assert ours["left"] + ours["decayed"] == pytest.approx(-abs(lost), rel=1e-5)


def square_site(K, **changes):
    site = {
        "grid": gw.Grid(16, 16, 50),
        "thickness": 10,
        "K": K,
        "porosity": 0.25,
        "longitudinal_dispersivity": 5,
        "transverse_dispersivity": 0.5,
        "heads": [gw.FixedHead("west", 1005), gw.FixedHead("east", 1000)],
        "sources": [gw.Source(210, 380, rate=1, unit="kg/d", stop=2000)],
        "end": 5000,
        "steps": 8,
    }
    aquifer = gw.Aquifer(**site | changes)
    x, y = aquifer.grid.centres()
    tables = [pd.DataFrame({"x": x.flat, "y": y.flat, "time": time}) for time in (2000, 5000)]
    return aquifer, pd.concat(tables, ignore_index=True).assign(well="everywhere")


def contrasts():
    wall, island = np.full((16, 16), 1e3), np.full((16, 16), 1e-2)
    wall[:, 9], island[3:13, 3:13] = 1e-3, 1e4
    share = np.random.default_rng(0).random((16, 16))
    return [wall, island, 10 ** (6 * share - 3), np.where(share < 0.5, 1e3, 1e-3)]


@pytest.mark.mf6
@pytest.mark.parametrize("K", contrasts(), ids=["wall", "island", "spread", "two values"])
def test_engines_agree_at_a_million_fold_contrast(K):
    aquifer, points = square_site(K)
    assert worst_error(points, *both_engines(aquifer, points)) < 1e-4


@pytest.mark.mf6
@pytest.mark.parametrize("K", [30, 3000])  # Courant numbers of 10 and 1,000
def test_engines_agree_at_high_courant_numbers(K):
    aquifer, points = square_site(K, heads=gw.RegionalFlow(gradient=0.007, azimuth=70))
    assert worst_error(points, *both_engines(aquifer, points)) < 1e-4


@pytest.mark.mf6
@pytest.mark.parametrize("x", [225, 275])
def test_engines_agree_on_the_faint_plume_that_leaks_from_a_tight_zone(x):
    K = np.full((16, 16), 1e3)
    K[6:11, 2:7] = 1e-3
    aquifer, _ = square_site(
        K,
        heads=gw.RegionalFlow(gradient=0.007, azimuth=70),
        sources=[gw.Source(x, 375, rate=1, unit="kg/d", stop=2000)],
        diffusion=1e-4,
        steps=20,
    )
    points = pd.DataFrame({"well": "open ground", "x": 425, "y": 425, "time": [500, 2000, 5000]})
    assert worst_error(points, *both_engines(aquifer, points)) < 1e-4


@pytest.mark.parametrize("seed", [1, 48, 126, 249])
def test_a_tolerance_near_rounding_error_changes_nothing(seed):
    aquifer, points, values = random_site(seed)
    values.pop("K", None)
    K = 10 ** np.random.default_rng(seed).uniform(-1, 5, aquifer.grid.shape)
    simulator = replace(aquifer, K=K, steps=5).simulator(points)
    usual = simulator.run(**values)
    simulator.tolerance = 1e-11
    np.testing.assert_allclose(simulator.run(**values), usual, atol=1e-6 * usual.max())


def test_a_contrast_past_the_reach_of_floating_point_is_an_error():
    K = np.full((16, 16), 1e-9)
    K[3:13, 3:13] = 1e9
    aquifer, points = square_site(K)
    with pytest.raises(gw.SimulationError, match="water balance"):
        aquifer.simulator(points).run()


def test_a_solver_that_does_not_converge_is_an_error():
    aquifer, points = square_site(30)
    simulator = aquifer.simulator(points)
    simulator.tolerance = 1e-25
    with pytest.raises(gw.SimulationError, match=r"did not converge.*Courant"):
        simulator.run()


@pytest.mark.parametrize("engine", ["builtin", pytest.param("modflow6", marks=pytest.mark.mf6)])
def test_results_do_not_depend_on_the_size_of_the_source(engine):
    source = gw.Source(210, 380, rate=gw.Unknown("P"), unit="kg/d", stop=2000)
    aquifer, points = square_site(3, sources=[source])
    simulator = aquifer.simulator(points, engine=engine)
    reference = simulator.run(P=1)
    for size in (1e-20, 1e12):
        assert worst_error(points, simulator.run(P=size) / size, reference) < 1e-7
    assert not simulator.run(P=0).any()


def column_error(cells, steps, advection):
    """A continuous source with sorption and decay in 1-D (Ogata-Banks, with Bear's decay)."""
    dx, v, D, R, decay, time = 200 / cells, 0.5, 2.0, 2.0, 2e-3, 300.0
    aquifer = gw.Aquifer(
        grid=gw.Grid(1, cells + 1, dx, origin=(-dx / 2, -dx / 2)),
        thickness=1,
        K=12.5,
        porosity=0.25,
        longitudinal_dispersivity=3,
        transverse_dispersivity=0,
        diffusion=0.5,
        retardation=R,
        decay=decay,
        heads=[gw.FixedHead("west", 2), gw.FixedHead("east", 0)],
        sources=[gw.Source(0, 0, concentration=1)],
        end=time,
        steps=steps,
        advection=advection,
    )
    x = np.arange(0, 161, 4.0)
    u, width = np.sqrt(v**2 + 4 * decay * R * D), 2 * np.sqrt(D * R * time)
    exact = sum(np.exp(x * (v + s) / (2 * D)) * erfc((R * x + s * time) / width) for s in (u, -u))
    return np.abs(aquifer.simulator({"x": x, "y": 0, "time": time}).run() - exact / 2).max()


def test_column_converges_at_first_order_upstream():
    errors = [column_error(400 * by, 200 * by, "upstream") for by in (1, 2, 4)]
    np.testing.assert_allclose(orders(errors), 1, atol=0.1)


@pytest.mark.parametrize("advection", ["utvd", "tvd"])
def test_column_converges_at_first_order_in_time_with_a_limiter(advection):
    errors = [column_error(800, 25 * by, advection) for by in (1, 2, 4)]
    np.testing.assert_allclose(orders(errors), 1, atol=0.1)


@pytest.mark.parametrize("advection", ["utvd", "tvd"])
def test_column_converges_at_second_order_in_space_with_a_limiter(advection):
    errors = [column_error(100 * by, 100 * by**2, advection) for by in (1, 2, 4)]
    np.testing.assert_allclose(orders(errors), 2, atol=0.25)


def pulse_errors(azimuth, advection):
    """A short release in uniform flow, against the Gaussian plume integrated over the release."""
    v, aL, aT, lasts, time = 0.5, 20.0, 8.0, 10.0, 160.0
    aquifer = gw.Aquifer(
        grid=gw.Grid(26, 26, 20, origin=(-260, -260)),
        thickness=10,
        K=25,
        porosity=0.25,
        longitudinal_dispersivity=aL,
        transverse_dispersivity=aT,
        heads=gw.RegionalFlow(gradient=0.005, azimuth=azimuth),
        sources=[gw.Source(0, 0, rate=1, unit="kg/d", stop=lasts)],
        end=time,
        steps=16,
        advection=advection,
    )
    along, across = (a.ravel() for a in np.meshgrid(np.arange(0, 161, 20), [-45, -20, 0, 20, 45]))
    sin, cos = np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))
    points = {"x": along * sin + across * cos, "y": along * cos - across * sin, "time": time}
    travel = v * (time - lasts * (np.arange(50)[:, None] + 0.5) / 50)
    shape = np.exp(-((along - travel) ** 2 / aL + across**2 / aT) / (4 * travel))
    exact = (1000 * lasts / (10 * 0.25) * shape / (4 * np.pi * travel * (aL * aT) ** 0.5)).mean(0)
    runs = [aquifer.simulator(points, refine=refine).run() for refine in (2, 4, 8)]
    return [(run - exact) / exact.max() for run in runs]


@pytest.mark.parametrize("advection", ["utvd", "tvd", "upstream"])
@pytest.mark.parametrize("azimuth", [45, 135, 225, 315, 120])
def test_oblique_pulse_converges(azimuth, advection):
    errors = pulse_errors(azimuth, advection)
    observed = orders(np.abs(errors).max(axis=1))
    # UTVD is of second order in space in oblique flow too, and of first in time.
    assert 0.75 < observed.min() <= observed.max() < (2 if advection == "utvd" else 1.25)
    assert np.abs(2 * errors[2] - errors[1]).max() < 0.02  # extrapolated to cells of no size


def test_the_default_scheme_does_not_jump_where_the_largest_inflow_changes_sides():
    def jump(**scheme):
        heads = gw.RegionalFlow(gradient=0.007, azimuth=gw.Unknown("azimuth"))
        aquifer, points = square_site(3, heads=heads, **scheme)
        before, after = (aquifer.simulator(points).run(azimuth=45 + d) for d in (-1e-5, 1e-5))
        return worst_error(points, before, after)

    assert jump() < 1e-5
    assert jump(advection="tvd") > 1e-2


def test_a_loosened_simulator_is_within_its_tolerance_and_has_its_own_store():
    aquifer, points = square_site(3)
    simulator = aquifer.simulator(points)
    loose = simulator.loosened(1e-4)
    assert 0 < worst_error(points, loose.run(), simulator.run()) < 1e-4
    assert loose.fingerprint != simulator.fingerprint


def test_drawdown_follows_theis():
    aquifer = gw.Aquifer(
        grid=gw.Grid(101, 101, 10, origin=(-505, -505)),
        thickness=10,
        K=10,
        porosity=0.3,
        specific_storage=1e-3,
        longitudinal_dispersivity=1,
        transverse_dispersivity=1,
        heads=gw.RegionalFlow(gradient=0, azimuth=0, head=30),
        wells=[gw.Well(0, 0, rate=-500, start=0)],
        end=2,
        steps=100,
    )
    r, time = np.array([40, 73, 40, 120]), np.array([1.01, 1.5, 2, 2])
    heads = aquifer.simulator({"x": r, "y": 0, "time": time, "quantity": "head"}).run()
    theis = 500 / (4 * np.pi * 100) * exp1(r**2 * 0.01 / (4 * 100 * time))
    np.testing.assert_allclose(30 - heads, theis, rtol=0.01)


def test_refinement_keeps_the_boundaries_where_they_were():
    aquifer, _ = square_site(3)
    points = {"x": [125, 640], "y": 300, "time": 100, "quantity": "head"}
    for refine in (1, 2, 3):
        heads = aquifer.simulator(points, refine=refine).run()
        np.testing.assert_allclose(heads, np.interp([125, 640], [25, 775], [1005, 1000]), atol=1e-9)


def test_refinement_error_tells_a_coarse_grid_from_a_fine_one():
    aquifer, _ = square_site(3, steps=20)
    aquifer = replace(aquifer, longitudinal_dispersivity=30, transverse_dispersivity=10)
    simulator = aquifer.simulator({"x": 420, "y": 400, "time": [2000, 3000, 4000]})
    coarse, fine = simulator.refinement_error(), simulator.refined().refinement_error()
    np.testing.assert_array_equal(coarse["refined"], fine["value"])
    assert coarse["relative"].max() > 2 * fine["relative"].max() > 0


def test_a_second_process_loads_the_compiled_engine_without_flopy():
    case = gw.cases.three_zones()
    case.simulator.run(**case.truth)
    script = (
        "import sys, pymc_gwsource as gw; case = gw.cases.six_zones();"
        "case.simulator.run(**case.truth);"
        "from pymc_gwsource.simulators.builtin.march import march;"
        "assert march.stats.cache_hits and not march.stats.cache_misses;"
        "from pymc_gwsource.simulators.builtin.retreat import retreat;"
        "assert not retreat.signatures;"
        "assert not {'flopy', 'jax', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
