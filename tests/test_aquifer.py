"""Describing a site: units, dates, unknowns, releases, and what is refused."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_gwsource as gw

U = gw.Unknown
POINTS = pd.DataFrame({"well": "W", "x": 215.0, "y": 110.0, "time": [150, 275, 400]})
HOLE = np.ones((10, 16), bool)
HOLE[0, 5] = False


def site(**changes):
    given = {
        "grid": gw.Grid(10, 16, 20, active=HOLE),
        "thickness": 10,
        "K": 15,
        "porosity": 0.25,
        "longitudinal_dispersivity": 10,
        "transverse_dispersivity": 2,
        "heads": [gw.FixedHead("west", 13), gw.FixedHead("east", 10)],
        "sources": [gw.Source(90, 110, rate=2, unit="kg/d", start=30, stop=200)],
        "end": 400,
        "steps": 20,
    }
    return gw.Aquifer(**given | changes)


def predict(points=POINTS, **changes):
    return site(**changes).simulator(points).run()


def test_other_units_give_the_same_plume():
    ft, hours = 1 / 0.3048, 24
    source = gw.Source(90 * ft, 110 * ft, rate=2000 / 86400, unit="g/s", times=[720, 4800])
    in_feet = predict(
        POINTS.assign(x=215 * ft, y=110 * ft, time=POINTS["time"] * hours),
        grid=gw.Grid(10, 16, 20 * ft, active=HOLE),
        thickness=10 * ft,
        K=15 * ft / hours,
        longitudinal_dispersivity=10 * ft,
        transverse_dispersivity=2 * ft,
        heads=[gw.FixedHead("west", 13 * ft), gw.FixedHead("east", 10 * ft)],
        sources=[source],
        end=400 * hours,
        length_unit="ft",
        time_unit="h",
        concentration_unit="ug/L",
    )
    np.testing.assert_allclose(in_feet / 1000, predict(), rtol=1e-6)


def test_activity_is_counted_in_curies():
    source = gw.Source(90, 110, rate=2, unit="Ci/d", start=30, stop=200)
    simulator = site(sources=[source], concentration_unit="pCi/L").simulator(POINTS)
    assert simulator.mass_unit == "Ci"
    np.testing.assert_allclose(simulator.run(), predict() * 1e6, rtol=1e-6)


def test_dates_give_the_same_plume():
    source = gw.Source(90, 110, rate=2, unit="kg/d", start="2020-01-31", stop="2020-07-19")
    dated = POINTS.assign(time=["2020-05-30", "2020-10-02", "2021-02-04"])
    result = predict(dated, start="2020-01-01", end="2021-02-04", sources=[source])
    np.testing.assert_array_equal(result, predict())


@given(st.floats(-180, 180))
def test_turning_the_whole_site_changes_nothing(angle):
    def turned(x, y):
        place = (x + 1j * y) * np.exp(1j * np.radians(angle)) + 6e5 + 4e6j
        return place.real, place.imag

    x, y = turned(215, 110)
    result = predict(
        POINTS.assign(x=x, y=y),
        grid=gw.Grid(10, 16, 20, active=HOLE, origin=(6e5, 4e6), rotation=angle),
        sources=[gw.Source(*turned(90, 110), rate=2, unit="kg/d", start=30, stop=200)],
        heads=gw.RegionalFlow(gradient=0.01, azimuth=80 - angle),
    )
    reference = predict(heads=gw.RegionalFlow(gradient=0.01, azimuth=80))
    np.testing.assert_allclose(result, reference, rtol=1e-6)


def test_every_physical_number_can_be_unknown():
    def describe(n):
        return site(
            K=n("K", 12),
            thickness=n("b", 8),
            porosity=n("n", 0.2),
            longitudinal_dispersivity=n("aL", 9),
            transverse_dispersivity=n("aT", 1),
            diffusion=n("D", 0.1),
            retardation=n("R", 1.2),
            decay=n("k", 1e-3),
            recharge=n("w", 1e-3),
            specific_storage=n("Ss", 1e-3),
            background=n("c0", 2),
            heads=gw.RegionalFlow(gradient=n("i", 0.01), azimuth=n("to", 80), head=n("h", 5)),
            wells=[gw.Well(n("wx", 150), 70, rate=n("Q", 20), start=n("on", 50))],
            sources=[
                gw.Source(n("x", 83), n("y", 99), rate=n("P", 2), unit="kg/d", stop=n("off", 133)),
                gw.Source(130, 120, concentration=[n("c", 90), 5], times=[9, n("t", 77), 300]),
            ],
        )

    values = {}
    points = pd.concat([POINTS, POINTS.assign(quantity="head")]).fillna("concentration")
    reference = describe(values.setdefault).simulator(points).run()
    simulator = describe(lambda name, _: U(name)).simulator(points)
    np.testing.assert_array_equal(simulator.run(**values), reference)
    for name, value in values.items():
        assert np.abs(simulator.run(**values | {name: value * 1.1}) / reference - 1).max() > 1e-6


@pytest.mark.parametrize("strength", [{"rate": 2, "unit": "kg/d"}, {"concentration": 100}])
@pytest.mark.parametrize("name", ["x", "y", "start", "stop"])
@pytest.mark.parametrize("offset", [0, 10])  # cell faces and centres; step ends and middles
def test_predictions_are_continuous_in_position_and_dates(strength, name, offset):
    source = gw.Source(U("x"), U("y"), start=U("start"), stop=U("stop"), **strength)
    simulator = site(sources=[source]).simulator(POINTS)
    values = {"x": 80 + offset, "y": 80 + offset, "start": 40 + offset, "stop": 200 + offset}
    runs = [simulator.run(**values | {name: values[name] + by}) for by in (-1e-3, 0, 1e-3, 3)]
    changes = np.abs(np.diff(runs, axis=0)).max(axis=1) / runs[1].max()
    assert changes[:2].max() < 3e-4
    assert changes[2] > 1e-3


@given(st.floats(30, 150), st.floats(20, 180), st.floats(0, 300), st.floats(1, 200))
def test_a_loading_puts_in_its_rate_times_its_duration(x, y, start, duration):
    source = gw.Source(x, y, rate=2, unit="kg/d", start=start, duration=duration, name="tank")
    simulator = site(sources=[source]).simulator(POINTS)
    mass = 2 * min(duration, 400 - start)
    assert simulator.mass_balance()["entered"] == pytest.approx(mass)
    assert simulator.releases()["tank"].masses == pytest.approx([mass])


def test_a_fixed_concentration_releases_what_the_water_carries_off():
    source = gw.Source(90, 110, concentration=[50, 80], times=[0, 100, 400], name="pond")
    still = {"longitudinal_dispersivity": 0, "transverse_dispersivity": 0, "advection": "upstream"}
    aquifer = site(sources=[source], grid=gw.Grid(10, 16, 20), **still)
    through, pores = 15 * 0.01 * 20 * 10, 20 * 20 * 10 * 0.25
    grams = np.array([50 * (through * 100 + pores), 80 * through * 300 + 30 * pores])
    np.testing.assert_allclose(aquifer.simulator(POINTS).releases()["pond"].masses, grams / 1000)


def test_an_injection_well_is_a_source():
    well = gw.Well(90, 110, rate=10, concentration=U("c"), start=100, name="deep")
    simulator = site(sources=[], wells=[well]).simulator(POINTS)
    assert simulator.inputs["c"].rate_of == "deep"
    assert simulator.releases(c=50)["deep"].masses == pytest.approx([150])
    assert simulator.mass_balance(c=50)["entered"] == pytest.approx(150)


def test_a_background_alone_stays_as_it_is():
    wells = [gw.Well(90, 110, rate=40), gw.Well(200, 50, rate=-70, start=90)]
    result = predict(sources=[], wells=wells, background=3, recharge=1e-3, specific_storage=1e-3)
    np.testing.assert_allclose(result, 3, rtol=1e-7)


def test_threads_give_the_same_results():
    simulator = site(K=U("K")).simulator(POINTS)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda K: simulator.run(K=K), range(1, 30)))
    np.testing.assert_array_equal(results, [simulator.run(K=K) for K in range(1, 30)])


def test_fingerprint_follows_whatever_changes_predictions():
    simulator = site().simulator(POINTS)
    assert simulator.fingerprint == site().simulator(POINTS.assign(value=1)).fingerprint
    changes = [{"K": 16}, {"K": U("K")}, {"steps": 21}, {"end": 401}, {"advection": "upstream"}]
    changes += [{"grid": gw.Grid(10, 16, 20)}, {"concentration_unit": "ug/L"}]
    changes += [{"heads": [gw.FixedHead("west", 13), gw.FixedHead([(3, 15)], 10)]}]
    others = [site(**change).simulator(POINTS) for change in changes]
    others += [simulator, simulator.refined(), simulator.at(POINTS[:2])]
    assert len({each.fingerprint for each in others}) == len(others)


def test_plan_view_has_the_active_cells_with_north_first():
    view = site(zones=np.arange(160).reshape(10, 16)).simulator(POINTS).plan_view()
    assert len(view.polygons) == 159
    assert 5 not in view.zones
    np.testing.assert_array_equal(view.polygons[1].mean(axis=0), [30, 190])


def test_values_in_inactive_cells_are_ignored():
    np.testing.assert_array_equal(predict(K=np.where(HOLE, 15, np.nan)), predict())


def test_values_by_zone_follow_their_labels():
    east = np.indices((10, 16))[1] > 7
    by_zone = predict(zones=np.where(east, "clay", "sand"), K={"sand": 15, "clay": 5})
    np.testing.assert_array_equal(by_zone, predict(K=np.where(east, 5, 15)))


def leak(**given):
    return {"sources": [gw.Source(**{"x": 90, "y": 110, "rate": 1, "unit": "kg/d"} | given)]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"K": -1}, "K must be above 0, but it is -1"),
        ({"K": [1, 2]}, r"K has shape \(2,\)"),
        ({"porosity": 25}, "porosity must be above 0 and at most 1"),
        ({"points": POINTS.assign(x=-1)}, "Well 'W' at .* outside the grid"),
        ({"points": POINTS.assign(x=110, y=190)}, "Well 'W' at .* inactive cell"),
        ({"points": POINTS.assign(time=401)}, "Well 'W' has the time 401.* outside the simulation"),
        ({"points": POINTS.assign(time="2020-01-01")}, "no start date"),
        ({"wells": [gw.Well(999, 0, rate=1, name="P7")]}, "Well 'P7' at .* outside the grid"),
        ({"wells": [gw.Well(110, 190, rate=1)]}, "Well 'well 1' at .* inactive cell"),
        ({"wells": [gw.Well(10, 110, rate=1)]}, "fixed-head cell"),
        (leak(start=-5), "Source 'source 1' starts at -5.* outside the simulation"),
        (leak(start=500), "Source 'source 1' starts at 500.* outside the simulation"),
        (leak(start=50, stop=20), "stops before it starts"),
        (leak(unit=None), "needs the unit"),
        (leak(unit="mg/L"), "Cannot convert"),
        (leak(rate=[1, 2], times=[0, 9]), r"rate of Source 'source 1' has shape \(2,\)"),
        (leak(concentration=3), "either a rate or a concentration"),
        ({"heads": []}, "No fixed head"),
        ({"heads": [gw.FixedHead("west", 1), gw.FixedHead("north", 2)]}, "two fixed heads"),
        ({"heads": [gw.FixedHead([(10, 0)], 1)]}, "outside the grid"),
        ({"heads": [gw.FixedHead("west", [1, 2], times=[0, 9, 99])]}, "must cover"),
        ({"K": U("a"), "porosity": U("a")}, "Use two names"),
        ({"steps": 10**9}, "past the limit"),
    ],
)
def test_bad_descriptions_are_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        predict(**changes)


def test_bad_inputs_are_refused_by_name():
    zones = np.indices((10, 16))[1] // 8
    simulator = site(zones=zones, K=U("K"), **leak(x=U("x"))).simulator(POINTS)
    with pytest.raises(ValueError, match=r"Input 'K' .* above 0, but it is -3 at index \[1\]"):
        simulator.run(K=[5, -3], x=90)
    with pytest.raises(ValueError, match=r"Source 'source 1' at \(900, 110\) is outside"):
        simulator.run(K=[5, 3], x=900)
    with pytest.raises(ValueError, match="past the limit"):
        simulator.refined(1000)
    with pytest.raises(FileNotFoundError, match="conda-forge"):
        site().simulator(POINTS, engine="modflow6", mf6="/no/such/mf6")
