"""A bound MODFLOW 6 deck against the same change made in its files."""

import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from modflow6_models import (
    SHAPE,
    TIMES,
    K,
    assert_close,
    build,
    mf6,
    plain,
    points,
    run_plain,
    saved,
    simulator,
    stepwise,
)

import pymc_gwsource as gw

pytestmark = pytest.mark.mf6
U, Array = gw.Unknown, gw.Modflow6.Array


def rewrite(file, old, new):
    text, count = re.subn(old, new, file.read_text(), flags=re.IGNORECASE)
    assert count
    file.write_text(text)


def test_an_exported_site_gives_the_same_numbers_anywhere(tmp_path):
    active = np.ones((7, 9), bool)
    active[2, 4] = False
    grid = gw.Grid(7, 9, (20, 15), origin=(900, 400), rotation=25, active=active)
    x, y = grid.to_map(3.2, 2.7)
    leak = gw.Source(U("x"), y, rate=U("q"), unit="kg/d", start=U("on"), duration=90, size=(30, 0))
    site = gw.Aquifer(
        grid=grid, thickness=8, K=U("K"), porosity=0.2, longitudinal_dispersivity=12,
        transverse_dispersivity=3, heads=gw.RegionalFlow(gradient=0.005, azimuth=70),
        sources=[leak], end=300, steps=10,
    )  # fmt: skip
    table = pd.DataFrame(
        np.transpose(grid.to_map([3.3, 2.2, 6.9], [4.1, 5.2, 6])), columns=["x", "y"]
    )
    table = table.assign(time=[140, 215, 300])
    values = {"x": x, "q": 2, "on": 25, "K": np.random.default_rng(0).lognormal(2, 0.5, (7, 9))}
    site.to_flopy(tmp_path, **values).write_simulation(silent=True)
    own = site.simulator(table)
    assert_close(simulator(tmp_path, points=table).run(), own.run(**values), 1e-4)
    with pytest.raises(ValueError, match="replaces=True"):
        simulator(tmp_path, points=table, sources=leak)
    moved = gw.Source(**vars(leak) | {"replaces": True})
    deck = simulator(tmp_path, points=table, sources=moved, k=U("K"))
    values |= {"x": x + 13, "on": 41, "K": values["K"][::-1]}
    assert_close(deck.run(**values), own.run(**values), 1e-4)
    release = deck.releases(**values)["source 1"]
    assert (release.x, release.masses.sum()) == pytest.approx((x + 13, 180))


@pytest.mark.parametrize("vertices", [False, True])
def test_fields_and_the_last_factor_on_k(tmp_path, vertices):
    rng = np.random.default_rng(1)
    shape = (3, 40) if vertices else SHAPE
    field, factor = rng.lognormal(1.5, 0.6, shape), rng.lognormal(0, 0.4, shape)
    porosity = rng.uniform(0.1, 0.3, shape[1:])
    build(tmp_path / "a", vertices=vertices)
    build(
        tmp_path / "b",
        vertices=vertices,
        k=field * factor,
        more=lambda _, transport: transport.mst.porosity.set_data(porosity * np.ones(shape)),
    )
    model = simulator(tmp_path / "a", k=U("K"), porosity=U("n")).with_k_factor()
    assert_close(model.run(K=field, n=porosity, k_factor=factor), plain(tmp_path / "b"))
    assert model.properties()["alh"] == "5 m"
    x, y = model.cell_centres()
    assert (x.flat[49], y.flat[49], model.cell_elevations().flat[49]) == (15, 35, 15)
    with pytest.raises(ValueError, match="one per cell"):
        model.run(K=np.ones((2, 2)), n=0.2, k_factor=factor)


def boundaries(rain=1.0, rise=0.0, leaky=1.0, pumped=1.0, as_arrays=True):
    def more(flow, _):
        rates = {0: 0.002 * rain, 2: np.linspace(0, 0.01, 40).reshape(5, 8) * rain}
        if as_arrays:
            mf6.ModflowGwfrcha(flow, recharge=rates)
        else:
            rows = {
                period: [((0, *at), (each * np.ones((5, 8)))[at]) for at in np.ndindex(5, 8)]
                for period, each in rates.items()
            }
            mf6.ModflowGwfrch(flow, stress_period_data=rows)
        reaches = [
            ((0, 0, 3), "s", 20 * leaky, 29.0, "upper"),
            ((0, 4, 4), 32 + rise, 30.0, 29.0, "lower"),
        ]
        river = mf6.ModflowGwfriv(flow, stress_period_data=reaches, pname="river", boundnames=True)
        stepwise(river, [0, 55], [33.5 + rise, 32.5 + rise])
        pump = {1: [((2, 3, 4), -9.0 * pumped)], 2: [((2, 3, 4), -2.0 * pumped)]}
        mf6.ModflowGwfwel(flow, stress_period_data=pump, pname="supply", filename="supply.wel")

    return more


@pytest.mark.parametrize("separate", [False, True])
def test_recharge_stage_conductance_rate_and_flows(tmp_path, separate):
    rain, rise, leaky, pumped = np.random.default_rng(separate).uniform(0.3, 2, 4)
    build(tmp_path / "a", separate=separate, more=boundaries(as_arrays=separate))
    build(tmp_path / "b", more=boundaries(rain, rise, leaky, pumped))
    gauges = pd.DataFrame({"well": ["River", "upper"], "time": [33, 77], "quantity": "flow"})
    north = np.indices(SHAPE[1:])[0] == 0
    model = simulator(
        tmp_path / "a",
        points=pd.concat([gauges, points()]),
        recharge=Array(factor=U("rain")),
        boundaries={
            "RIVER": {"stage": Array(offset=U("rise")), "conductance": Array(U("c"), where=north)},
            "supply": {"rate": Array(factor=U("pumped"))},
        },
    )
    got = model.run(rain=rain, rise=rise, c=20 * leaky, pumped=pumped)
    assert_close(got[2:], plain(tmp_path / "b"))
    ends, heads = saved(tmp_path / "b", "*.hds", "head")
    early, late = heads[np.searchsorted(ends, [33, 77]), 0]
    whole = 20 * leaky * (33.5 + rise - early[0, 3]) + 30 * (32 + rise - early[4, 4])
    np.testing.assert_allclose(got[:2], [whole, 20 * leaky * (32.5 + rise - late[0, 3])], 1e-6)
    with pytest.raises(ValueError, match="'brook', which is no package"):
        model.at(gauges.assign(well="brook", x=np.nan, y=np.nan))


def test_k_that_varies_in_time_follows_its_binding(tmp_path):
    def varying(factor):
        def more(flow, _):
            rows = [((1, row, 3), key, 0.5 * factor) for row in range(5) for key in ("k", "k33")]
            mf6.ModflowUtltvk(flow.npf, perioddata={1: rows})

        return more

    build(tmp_path / "a", more=varying(1))
    build(tmp_path / "b", k=3 * K, more=varying(3))
    assert_close(simulator(tmp_path / "a", k=Array(factor=3)).run(), plain(tmp_path / "b"))


def test_a_loading_keeps_its_multipliers_repeated_rows_and_options(tmp_path):
    def loading(scale):
        rows = [((0, 1, 1), 30.0, 0.5), ((0, 1, 1), 5.0, 1.0), ((1, 3, 2), 10.0, 6.0)]
        rows = [(cell, rate * scale, part) for cell, rate, part in rows]
        options = dict(auxiliary="part", auxmultname="part", highest_saturated=True)
        return lambda _, transport: mf6.ModflowGwtsrc(transport, stress_period_data=rows, **options)

    build(tmp_path / "a", unconfined=True, more=loading(1))
    build(tmp_path / "b", unconfined=True, more=loading(3))
    cells = [(1, 1, 2), (1, 3, 4)]
    model = simulator(tmp_path / "a", points=points(cells), sources=gw.Source(rate=U("q")))
    assert_close(model.run(q=240), plain(tmp_path / "b", cells))


def test_a_dry_neighbour_takes_no_part_and_a_dry_source_fails(tmp_path):
    def lowered(flow, transport):
        bottoms = np.array([20.0, 10.0, 0.0])[:, None, None] * np.ones(SHAPE)
        bottoms[1, 2, 4] = 19.5
        for model in (flow, transport):
            model.dis.botm.set_data(bottoms)

    build(tmp_path, unconfined=True, more=lowered)
    beside = points([(1, 2, 3)]).assign(x=38.0)
    assert_close(simulator(tmp_path, points=beside).run(), plain(tmp_path, [(1, 2, 3)]))
    held = gw.Source(concentration=5, cells=[(0, 2, 1)])
    with pytest.raises(gw.SimulationError, match="dry or cut off"):
        simulator(tmp_path, points=beside, sources=held).run()
    spill = simulator(tmp_path, points=beside, sources=gw.Source(15, 25, rate=900))
    at_depth = simulator(tmp_path, points=beside, sources=gw.Source(15, 25, z=15, rate=900))
    assert_close(spill.run(), at_depth.run())


def test_recharge_lands_in_its_column_beside_inactive_cells(tmp_path):
    def rain(strength):
        def more(flow, transport):
            active = np.ones(SHAPE, int)
            active[0, 0, 1:3] = active[:, 0, 2] = 0
            for model in (flow, transport):
                model.dis.idomain.set_data(active)
            content = np.zeros(SHAPE[1:])
            content[2, 2], content[3, 4] = strength, 40
            mf6.ModflowGwfrcha(
                flow, irch=active.argmax(axis=0), recharge=0.01, auxiliary="conc", aux=[content],
                pname="rain",
            )  # fmt: skip
            transport.ssm.sources.set_data([("rain", "AUX", "conc")])

        return more

    build(tmp_path / "a", separate=True, more=rain(100))
    build(tmp_path / "b", more=rain(700))
    model = simulator(tmp_path / "a", sources=gw.Source(25, 25, concentration=700, package="rain"))
    assert_close(model.run(), plain(tmp_path / "b"))
    assert_close(simulator(tmp_path / "a").tightened().run(), plain(tmp_path / "a"))


def test_forms_that_mf6_reads(tmp_path):
    def more(_, transport):
        rows = [((0, 1, 1), "a"), ((0, 3, 1), "b")]
        mf6.ModflowGwtsrc(transport, stress_period_data=rows, filename="leak.src")

    folder = tmp_path / "model"
    build(folder, more=more)
    rewrite(folder / "leak.src", "BEGIN options", "BEGIN options\n TS6 FILEIN leak.ts")
    (folder / "leak.ts").write_text(
        "BEGIN attributes\n NAMES a b\n METHOD stepwise\n SFAC 2.0 # to grams\nEND attributes\n"
        "BEGIN timeseries\n 0 50 70\n 200 50 70\nEND timeseries\n"
    )
    rewrite(folder / "transport.ic", r"CONSTANT.*", "INTERNAL\n" + "1.2345-101 " * 120)
    rows = "".join(f"\n{'30 ' * 8} {label}" for label in ("north", "2", "3", "4", "south"))
    rewrite(folder / "transport.dis", r"top\s+CONSTANT.*", "top\nINTERNAL" + rows)
    expected = plain(shutil.copytree(folder, tmp_path / "plain"))
    for old, new in [("flow.nam", "site.gwf"), ("transport.nam", "site.gwt")]:
        (folder / old).rename(folder / new)
        rewrite(folder / "mfsim.nam", old, new)
    (folder / "transport.mst").rename(folder / "TRANSPORT.MST")
    assert_close(simulator(folder, strt=Array(factor=1)).tightened().run(), expected)


def test_one_folder_whose_steady_flow_is_saved_once(tmp_path):
    for name, k in (("a", K), ("b", 2 * K)):
        build(tmp_path / name, separate=True, k=k)
        rewrite(tmp_path / name / "flow" / "flow.oc", " ALL", " FIRST")
        rewrite(tmp_path / name / "transport" / "sim.tdis", r"60.0+\s+6", "60 11")
    folder = tmp_path / "one"
    for part, name in (("flow", "site"), ("transport", "site.Chem")):
        shutil.copytree(tmp_path / "a" / part, folder, dirs_exist_ok=True)
        (folder / "sim.tdis").rename(folder / f"{name}.tdis")
        rewrite(folder / "mfsim.nam", "sim.tdis", f"{name}.tdis")
        shutil.copy(folder / "mfsim.nam", folder / f"{name}.mfsim.nam")
    rewrite(folder / "transport.fmi", r"\.\./flow/", "")
    table = pd.concat([points(), points([(1, 2, 3)], quantity="head")])
    expected = plain(tmp_path / "b")
    heads = saved(tmp_path / "b", "*.hds", "head")[1][np.searchsorted([40, 100], TIMES), 1, 2, 3]
    for given in (folder, sorted(folder.glob("*.mfsim.nam"))):
        got = simulator(given, points=table, k=Array(factor=2)).run()
        assert_close(got, np.r_[expected, heads], 1e-7)


def test_modelmuse_example(shared, tmp_path):
    source = shared / "outside" / "modflow6" / "modelmuse-mt3dsupp82"
    folder = shutil.copytree(source, tmp_path / "plain", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    rewrite(folder / "mt3dsupp82.npf", r"1\.0+E\+001", "25")
    for name in ("mt3dsupp82", "mt3dsupp82.Chem"):
        shutil.copy(folder / f"{name}.mfsim.nam", folder / "mfsim.nam")
        run_plain(folder)
    ends, arrays = saved(folder, "*.conc")
    model = simulator(source, points=[{"x": 1, "y": -1, "time": 0}], k=U("K"))
    x, y = (each[0, 10:20, 20] for each in model.cell_centres())
    got = model.at({"x": x, "y": y, "time": ends[-1]}).run(K=25)
    assert_close(got, arrays[-1, 0, 10:20, 20], 1e-4)


def test_a_deck_that_rewriting_would_change_is_refused_in_every_thread(tmp_path):
    # Only the first period's flows are saved, so transport never sees the pump.
    build(tmp_path, separate=True, periods=[(40, 1, 1), (60, 1, 1), (50, 1, 1)])
    with (tmp_path / "flow" / "flow.oc").open("a") as control:
        control.write("BEGIN period 2\nEND period\n")
    model = simulator(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        errors = [pool.submit(each.run).exception() for each in (model, model.tightened())]
    assert all(re.search("two differ: the concentration in cell", str(each)) for each in errors)


def test_other_versions_are_refused_by_name(tmp_path):
    program = tmp_path / "mf6"
    program.write_text("#!/bin/sh\necho 'mf6: 6.7.0 02/05/2026'\n")
    program.chmod(program.stat().st_mode | stat.S_IXUSR)
    with pytest.raises(OSError, match=r"version '6\.7\.0.*only 6\.8\.1"):
        simulator(tmp_path, executable=program)


def test_zones_by_label_and_sources_of_an_edit(tmp_path):
    def leak(flow, transport, q):
        mf6.ModflowGwtsrc(transport, stress_period_data=[((0, 2, 1), 1000 * float(q))])

    rocks = np.where(np.arange(8) < 4, "sand", "gravel")[None].repeat(5, axis=0)
    build(tmp_path / "a")
    build(tmp_path / "b", k=np.where(rocks == "sand", 2, 3) * K, more=lambda *m: leak(*m, 0.2))
    model = simulator(
        tmp_path / "a",
        k=Array(factor={"sand": U("f"), "gravel": 3}, zones=rocks),
        edit=leak,
        edit_sources=gw.Source(15, 25, rate=U("q"), unit="kg/d", name="tank"),
    )
    assert model.inputs["q"].rate_of == "tank"
    assert not model.releases_cost_runs
    assert model.releases(q=0.2, f=2)["tank"].masses == pytest.approx([30])
    assert_close(model.run(q=0.2, f=2), plain(tmp_path / "b"))
