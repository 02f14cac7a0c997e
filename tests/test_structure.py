"""A model that lacks something is refused with that cause, and a right one is not."""

import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.ndimage import gaussian_filter

import pymc_gwsource as gw

QUICK = {"method": "gradient", "quick": True, "random_seed": 0, "progressbar": False}
TANK = gw.Source(50, 130, rate=gw.Unknown("rate"), unit="g/d", stop=gw.Unknown("stop"), name="tank")
SITE = gw.Aquifer(
    grid=gw.Grid(11, 20, 20), thickness=10, K=gw.Unknown("K"), porosity=0.25, end=2400, steps=24,
    longitudinal_dispersivity=12, transverse_dispersivity=3, sources=[TANK],
    heads=[gw.FixedHead("west", 11.5), gw.FixedHead("east", 10)],
)  # fmt: skip
TRUTH = {"rate": 100, "stop": 1100, "K": 10}
WELLS = pd.DataFrame([(x, y) for x in (170, 250, 330) for y in (50, 90, 130)], columns=["x", "y"])
POINTS = pd.concat(
    [
        WELLS.merge(pd.DataFrame({"time": np.arange(900, 2401, 300)}), how="cross"),
        WELLS.assign(time=2400, quantity="head"),
    ],
    ignore_index=True,
).fillna({"quantity": "concentration"})


def table_from(simulator, error=0.1, **changes):
    exact, heads = simulator.run(**TRUTH | changes), simulator.points["quantity"] == "head"
    sigma = np.where(heads, 0.02, np.hypot(error * exact, 0.01))
    return simulator.points.assign(value=np.random.default_rng(0).normal(exact, sigma), sigma=sigma)


def inverted(table, plain=False, simulator=None, **settings):
    with pm.Model():
        c = (simulator or SITE.simulator(table))(
            K=pm.LogNormal("K", 2.3, 0.5),
            rate=pm.LogNormal("rate", 4, 1),
            stop=pm.Uniform("stop", 200, 2000),
        )
        if plain:
            pm.Normal("c", c, table["sigma"].to_numpy(), observed=table["value"])
        else:
            gw.Measurements("c", c, table)
        return gw.invert(**QUICK | settings)


def patchy_table():
    field = gaussian_filter(np.random.default_rng(0).normal(size=SITE.grid.shape), 2)
    return table_from(SITE.simulator(POINTS), K=10 * np.exp(field / field.std()))


def verdict(result):
    return result["checks"].to_dataset().sel(check="structure")


def test_the_right_model_passes():
    found = verdict(inverted(table_from(SITE.simulator(POINTS))))
    assert found["passed"] and found["checked"]


def test_a_patchy_aquifer_is_named_early_and_no_finer_grid_is_advised():
    with pytest.raises(gw.InversionError, match=r"heterogeneity.*gw\.Field") as error:
        inverted(patchy_table(), method="surrogate", quick=False)
    assert "refine" not in str(error.value)
    assert verdict(error.value.result)["value"] > verdict(error.value.result)["limit"]
    assert "check" not in error.value.result["rounds"]["purpose"]


@pytest.mark.mf6
def test_a_patchy_aquifer_is_named_in_a_users_own_model(tmp_path):
    table = patchy_table()
    SITE.to_flopy(tmp_path, **TRUTH).write_simulation(silent=True)
    leak = replace(TANK, replaces=True)
    deck = gw.Modflow6(
        tmp_path, points=table, concentration_unit="mg/L", k=gw.Unknown("K"), sources=leak
    )
    with pytest.raises(gw.InversionError, match="heterogeneity"):
        inverted(table, simulator=deck, method="surrogate")


def test_a_missing_source_is_named_with_its_place():
    hidden = gw.Source(110, 50, rate=40, unit="g/d", start=600, stop=1800)
    table = table_from(replace(SITE, sources=[TANK, hidden]).simulator(POINTS))
    with pytest.raises(gw.InversionError, match="another source") as error:
        inverted(table)
    x, y = map(float, re.search(r"near \((\d+), (\d+)\)", str(error.value)).groups())
    assert abs(x - 110) <= 40 and abs(y - 50) <= 20


def test_a_coarse_grid_widens_the_answer_or_fails_an_exact_likelihood():
    table = table_from(SITE.simulator(POINTS, refine=3), error=0.02)
    with pytest.raises(gw.InversionError, match=r"a finer grid.*refine="):
        inverted(table, plain=True)
    result = inverted(table, allow_misfit=True)
    assert result["sample_stats"]["grid_error"].mean() > 0.8
    for name, value in TRUTH.items():
        assert abs(result.posterior[name].mean() - value) < 3 * result.posterior[name].std(), name


def test_a_function_cannot_be_tested_and_the_result_says_so():
    simulator = SITE.simulator(POINTS)
    table = table_from(simulator)
    function = gw.Simulator(lambda **values: simulator.run(**values), points=table)
    table["sigma"] /= 2
    found = verdict(inverted(table, simulator=function, method="surrogate", allow_misfit=True))
    assert not found["checked"] and "no K to vary" in found["message"].item()
    table = patchy_table()
    with pytest.raises(gw.InversionError, match="times the measurement error"):
        inverted(table, simulator=function, method="surrogate")


def test_a_factor_on_k_has_the_right_values_and_gradient():
    rng, simulator = np.random.default_rng(0), SITE.simulator(POINTS, refine=2)
    factor, step = rng.lognormal(0, 0.3, (2, *SITE.grid.shape))
    run = simulator.with_k_factor("f").linearise(**TRUTH, f=factor)
    np.testing.assert_allclose(run.predictions, simulator.run(**TRUTH | {"K": 10 * factor}))
    weights = rng.normal(size=len(POINTS))
    found = run.pullback(weights)
    by_k = simulator.linearise(**TRUTH | {"K": 10 * factor}).pullback(weights)["K"]
    assert (found["f"] * step).sum() == pytest.approx((10 * by_k * step).sum())
    assert found["K"] == pytest.approx((by_k * factor).sum())


@pytest.mark.parametrize("with_field", [False, True])
def test_an_innocent_party_is_not_blamed(shared, with_field):
    folder = shared / "faults/inference"
    table = gw.read_observations(
        folder / "innocent_lab.csv", "TCE", "ug/L", head="Water level",
        wells=folder / "innocent_wells.csv",
    )  # fmt: skip
    grid = gw.Grid(30, 60, 20)
    suspects = {"A": (150, 330, "1999", "2010"), "B": (310, 270, "2006", "2014")}
    simulator = gw.Aquifer(
        grid=grid, zones=2 * (grid.centres()[0] // 400) + (grid.centres()[1] > 300),
        K=gw.Unknown("K"), thickness=10, porosity=0.25, retardation=1.5, start="1995", end="2023",
        longitudinal_dispersivity=gw.Unknown("aL"), transverse_dispersivity=gw.Unknown("aT"),
        heads=gw.RegionalFlow(gradient=0.004, azimuth=90), concentration_unit="ug/L",
        sources=[
            gw.Source(x, y, rate=gw.Unknown(name), unit="g/d", name=name, start=start, stop=stop)
            for name, (x, y, start, stop) in suspects.items()
        ],
    ).simulator(table)  # fmt: skip
    with pm.Model() as model:
        medians = {"aL": (20, 0.7), "aT": (3, 0.7), "A": (40, 1.2), "B": (40, 1.2)}
        inputs = {name: pm.LogNormal(name, np.log(m), sd) for name, (m, sd) in medians.items()}
        if with_field:
            inputs |= {
                "K": gw.Field("K", grid, median=10),
                "B": inputs["B"] * pm.Bernoulli("on", 0.5),
            }
        else:
            inputs["K"] = pm.LogNormal("K", np.log(10), 0.7, shape=6)
        gw.Measurements("TCE", simulator(**inputs), table, measurement_error=0.15)
    if with_field:
        assert gw.invert(model, **QUICK).posterior["on"].mean() < 0.9
    else:
        with pytest.raises(gw.InversionError, match="heterogeneity"):
            gw.invert(model, **QUICK)


def test_an_overstated_error_does_not_hide_a_wrong_model(shared):
    benchmark = runpy.run_path(Path(__file__).parents[1] / "benchmarks/ayvaz.py")
    aquifer, data, _ = benchmark["site"](shared / "outside/ayvaz")
    with pytest.raises(gw.InversionError, match="not just noise"):
        gw.invert(benchmark["model_of"](aquifer, data, refine=1, error=0.1), **QUICK)
