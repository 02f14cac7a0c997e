"""gw.Modflow6 against plain mf6, on small models that FloPy writes."""

import multiprocessing
import pickle
import shutil
import stat
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from modflow6_models import (
    INJECTOR,
    PUMP,
    SAMPLED,
    SHAPE,
    TIMES,
    ZONES,
    K,
    assert_close,
    build,
    centre,
    mf6,
    plain,
    points,
    run_plain,
    saved,
    simulator,
    stepwise,
)
from scipy.interpolate import interpn

import pymc_gwsource as gw

pytestmark = pytest.mark.mf6
U, Array, Source = gw.Unknown, gw.Modflow6.Array, gw.Modflow6.Source
WELL = Source(concentration=U("c"), package="wells", times=[0, 40])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site with spaces")
    build(folder)
    return folder


@pytest.fixture(scope="module")
def expected(site, tmp_path_factory):
    return plain(shutil.copytree(site, tmp_path_factory.mktemp("plain"), dirs_exist_ok=True))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"separate": True, "transient": True},
        {"vertices": True, "store": "text"},
        {"separate": True, "store": "binary"},
    ],
    ids=str,
)
def test_gives_what_plain_mf6_gives_and_leaves_the_folder_alone(tmp_path, options):
    build(tmp_path / "my model", **options)
    before = contents(tmp_path)
    unbound = simulator(tmp_path / "my model").run()
    zones = ZONES.ravel() if options.get("vertices") else ZONES
    bound = simulator(tmp_path / "my model", k=Array(factor=U("f"), zones=zones), sources=WELL)
    got = bound.run(f=[0.5, 2], c=5e-5)
    assert contents(tmp_path) == before
    assert_close(unbound, plain(tmp_path), 1e-12)
    build(tmp_path / "changed", k=K * np.array([0.5, 2])[ZONES - 1], **options)
    assert_close(got, 1e-6 * plain(tmp_path / "changed"))


@pytest.mark.parametrize("separate", [False, True])
def test_takes_flopy_simulations(tmp_path, separate):
    simulations = build(tmp_path / "a", separate=separate, store="text")
    simulations[-1].get_model("transport").mst.porosity.set_data(0.125)
    before = contents(tmp_path)
    got = simulator(simulations if separate else simulations[0]).run()
    assert contents(tmp_path) == before
    assert simulations[0].sim_path.is_relative_to(tmp_path)
    build(tmp_path / "b", more=lambda _, transport: transport.mst.porosity.set_data(0.125))
    assert_close(got, plain(tmp_path / "b"))


def test_reads_handwritten_input_and_never_writes_to_its_paths(site, expected, tmp_path):
    folder = shutil.copytree(site, tmp_path / "model")
    (tmp_path / "shared data").mkdir()
    (tmp_path / "shared data" / "n.txt").write_text("100*0.5D0, 20*.5 # one layer is enough\n")
    (folder / "transport.mst").write_bytes(
        b"! \xb5g\r\nbegin GRIDDATA\r\n\tPOROSITY\r\n"
        b" open/close '..\\shared data\\n.txt' factor 0.5 iprn 1\r\nend griddata\r\n"
    )
    control = folder / "flow.oc"
    control.write_text(control.read_text().replace("flow.hds", str(tmp_path / "heads")))
    assert_close(simulator(folder, porosity=Array(factor=U("f"))).run(f=1), expected)
    assert not (tmp_path / "heads").exists()


def test_arrays_by_mask_layer_and_distinct_value(site, tmp_path):
    def more(flow, transport):
        transport.mst.porosity.set_data(np.where(ZONES == 2, 0.1, 0.25) * np.ones(SHAPE))
        transport.dsp.alh.set_data(np.repeat([5.0, 8.0, 8.0], 40).reshape(SHAPE))

    k = K.copy()
    k[1] = np.array([3.0, 30.0])[ZONES - 1]
    build(tmp_path, k=k, more=more)
    model = simulator(
        site,
        k=Array(U("K"), zones="distinct", layers=1),
        porosity=Array(U("n"), where=ZONES == 2),
        alh=[U("a"), Array(5.0, layers=[0])],
    )
    assert model.inputs["K"] == gw.Input((2,), "m/d", positive=True)
    assert_close(model.run(K=[3, 30], n=0.1, a=8), plain(tmp_path))
    assert model.plan_view().zones.shape == (40,)


def test_sorption_and_decay(tmp_path):
    def reactive(distcoef, decay):
        def more(_, transport):
            transport.remove_package("mst")
            mf6.ModflowGwtmst(
                transport, porosity=0.25, sorption="linear", bulk_density=1.6, distcoef=distcoef,
                first_order_decay=True, decay=decay, decay_sorbed=0.0,
            )  # fmt: skip

        return more

    build(tmp_path / "a", more=reactive(0.0, 0.0))
    build(tmp_path / "b", more=reactive(0.2, 0.01))
    model = simulator(tmp_path / "a", distcoef=U("Kd"), decay=U("rate"))
    assert_close(model.run(Kd=0.2, rate=0.01), plain(tmp_path / "b"))


def test_added_rate_follows_dates_within_periods_and_keeps_its_mass(site, tmp_path):
    cells = [(0, 1, 1), (0, 2, 1)]

    def more(_, transport):
        source = mf6.ModflowGwtsrc(transport, stress_period_data=[(c, "s") for c in cells])
        stepwise(source, [0, 7, 52, 90], [0, 1000, 250, 0])

    build(tmp_path, more=more)
    dated = points().assign(
        time=lambda t: pd.Timestamp("2020-01-01") + pd.to_timedelta(t.time, "D")
    )
    times = ["2020-01-08", U("change"), "2020-03-31"]
    source = Source(rate=U("q"), unit="kg/d", cells=cells, times=times, name="tank")
    model = simulator(site, points=dated, start_date="2020-01-01", sources=source)
    assert model.inputs["q"] == gw.Input((2,), "kg/d", rate_of="tank")
    assert_close(model.run(q=[2, 0.5], change=52), plain(tmp_path))
    release = model.releases(q=[2, 0.5], change=52)["tank"]
    np.testing.assert_allclose(release.masses, [2 * 45, 0.5 * 38])
    assert (release.x, release.y, model.mass_unit) == (15, 30, "kg")


def with_own_series(scale):
    def more(flow, transport):
        rows = [((0, 1, 2), 2.0, "s"), ((0, 3, 2), "s", 3.0 * scale)]
        ponds = mf6.ModflowGwfwel(
            flow, stress_period_data=rows[:1], auxiliary="conc", pname="ponds"
        )
        stepwise(ponds, [0, 55], [20 * scale, 4 * scale])
        transport.ssm.sources.set_data([("wells", "AUX", "conc"), ("ponds", "AUX", "conc")])
        loads = [((2, 1, 2), "s"), ((2, 3, 2), 30.0 * scale)]
        stepwise(mf6.ModflowGwtsrc(transport, stress_period_data=loads), [0, 20], [90 * scale, 0])
        mf6.ModflowGwtcnc(transport, stress_period_data={1: [((0, 4, 3), 7.0 * scale)]})
        transport.ic.strt.set_data(0.5 * scale)

    return more


@pytest.mark.parametrize("separate", [False, True])
def test_a_model_with_time_series_is_right_at_any_size(tmp_path, separate):
    build(tmp_path / "usual", separate=separate, more=with_own_series(1))
    expected = plain(tmp_path / "usual", start=0.5)
    assert_close(simulator(tmp_path / "usual", sources=WELL).run(c=50), expected)
    tiny = dict(injected=50e-9, more=with_own_series(1e-9), tolerance=1e-3)
    build(tmp_path / "tiny", separate=separate, **tiny)
    assert_close(simulator(tmp_path / "tiny").run(), 1e-9 * expected, 1e-5)
    assert_close(simulator(tmp_path / "tiny", sources=WELL).run(c=50e-9), 1e-9 * expected, 1e-5)
    assert np.abs(plain(tmp_path / "tiny", start=0.5e-9) / 1e-9 - expected).max() > 0.1


def test_takes_over_the_models_own_loading_in_its_proportions(tmp_path):
    def loading(scale):
        rows = [((0, 1, 1), 30.0 * scale), ((2, 3, 1), 10.0 * scale)]
        return lambda _, transport: mf6.ModflowGwtsrc(transport, stress_period_data=rows)

    build(tmp_path / "a", more=loading(1))
    build(tmp_path / "b", more=loading(3))
    model = simulator(tmp_path / "a", sources=Source(rate=U("q"), times=[0, 150]))
    assert_close(model.run(q=120), plain(tmp_path / "b"))


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_recharge_concentration(tmp_path, separate, as_arrays):
    patch = np.zeros(SHAPE[1:], bool)
    patch[1:3, 1:3] = True

    def recharge(*in_patch):
        def more(flow, transport):
            maps = [np.where(patch, value, 1.0 + period) for period, value in enumerate(in_patch)]
            common = dict(auxiliary="conc", pname="rain")
            if as_arrays:
                aux = {period: [each] for period, each in enumerate(maps)}
                mf6.ModflowGwfrcha(flow, recharge=0.01, aux=aux, **common)
            else:
                rows = {
                    period: [((0, *at), 0.01, each[at]) for at in np.ndindex(each.shape)]
                    for period, each in enumerate(maps)
                }
                mf6.ModflowGwfrch(flow, stress_period_data=rows, **common)
            transport.ssm.sources.set_data([("wells", "AUX", "conc"), ("rain", "AUX", "conc")])

        return more

    build(tmp_path / "a", separate=separate, more=recharge(9.0, 9.0, 9.0))
    build(tmp_path / "b", more=recharge(0.0, 300.0, 80.0))
    source = Source(concentration=U("c"), package="RAIN", cells=patch, times=[40, 100, 150])
    model = simulator(tmp_path / "a", sources=source)
    expected = plain(tmp_path / "b")
    assert_close(model.run(c=[300, 80]), expected)
    assert_close(model.tightened().run(c=[300, 80]), expected)
    assert_close(simulator(tmp_path / "b").tightened().run(), expected)
    water = 0.01 * 4 * 100
    masses = model.releases(c=[300, 80])["source 1"].masses
    np.testing.assert_allclose(masses, [water * 0.3 * 60, water * 0.08 * 50])


def test_inflow_mass_is_exact_for_dates_within_steps(site):
    source = Source(concentration=U("c"), package="wells", cells=[INJECTOR], times=[3, 47, 81])
    masses = simulator(site, sources=source).releases(c=[200, 10])["source 1"].masses
    np.testing.assert_allclose(masses, [5 * 0.2 * 44, 5 * 0.01 * 34])


@pytest.mark.parametrize("separate", [False, True])
def test_fixed_concentration_is_held_between_its_dates_only(tmp_path, separate):
    held = (0, 2, 1)
    common = dict(transient=True, injected=0.0)
    build(tmp_path / "a", separate=separate, periods=[(40, 4, 1), (70, 3, 2), (40, 4, 1)], **common)

    def more(_, transport):
        mf6.ModflowGwtcnc(transport, stress_period_data={2: [(held, 80.0)], 4: []})
        transport.oc.budgetcsv_filerecord.set_data("budget.csv")

    periods = [(40, 4, 1), (30, 2, 2), (40, 1, 1), (10, 1, 1), (30, 3, 1)]
    build(tmp_path / "b", periods=periods, more=more, **common)
    x, y, _ = centre(held)
    source = Source(concentration=U("c"), x=x, y=y, times=[68, 121])
    model = simulator(tmp_path / "a", sources=source)
    assert_close(model.run(c=80), plain(tmp_path / "b"))
    budget = pd.read_csv(tmp_path / "b" / "budget.csv")
    grams = budget.filter(regex="CNC.*_IN").iloc[:, 0] @ np.diff(budget["time"], prepend=0)
    assert model.releases(c=80)["source 1"].masses == pytest.approx([grams / 1000])


def test_heads_are_constant_in_steady_steps_and_interpolated_in_transient_ones(tmp_path):
    build(tmp_path, transient=True)
    got = simulator(tmp_path, points=points(quantity="head")).run()
    run_plain(tmp_path)
    ends, heads = saved(tmp_path, "*.hds", "head")
    expected = np.concatenate([np.interp(TIMES, ends, heads[:, *cell]) for cell in SAMPLED])
    np.testing.assert_allclose(got, expected, rtol=1e-12)


def test_screens_depths_and_dry_cells(tmp_path):
    build(tmp_path, unconfined=True)
    run_plain(tmp_path)
    c, head = saved(tmp_path)[1][4, :, 2, 3], saved(tmp_path, "*.hds", "head")[1][4, 1, 2, 3]
    place = {"x": 35, "y": 25, "time": 40}
    rows = [{"screen_top": 28, "screen_bottom": 6}, {"depth": 25}, {}]
    model = simulator(tmp_path, points=[place | rows[0]])
    screened = np.average(c[1:], weights=K[1:, 2, 3] * [head - 10, 4])
    whole = np.average(c[1:], weights=K[1:, 2, 3] * [head - 10, 10])
    got = model.at([place | row for row in rows]).run()
    np.testing.assert_allclose(got, [screened, c[2], whole])
    with pytest.raises(gw.SimulationError, match=r"well 'shallow'.* is dry"):
        model.at([place | {"z": 25, "well": "shallow"}]).run()


@pytest.mark.parametrize("vertices", [False, True])
def test_wells_on_the_map_are_interpolated_between_centres(
    tmp_path, every_step, expected, vertices
):
    where = dict(xorigin=500000.0, yorigin=4100000.0, angrot=-35.0)
    (simulation,) = build(tmp_path / "placed", vertices=vertices, **where)
    build(tmp_path / "unplaced", vertices=vertices)
    grid = simulation.get_model("flow").modelgrid
    table = points()
    offsets = np.random.default_rng(0).uniform(-4.99, 4.99, (2, len(table)))
    table[["x", "y"]] += offsets.T
    _, ends, arrays = every_step
    axes = np.r_[0, ends], [25, 15, 5], 45 - 10 * np.arange(5), 5 + 10 * np.arange(8)
    between = interpn(axes, np.r_[0 * arrays[:1], arrays], table[["time", "z", "y", "x"]])
    table["x"], table["y"] = grid.get_coords(table["x"].to_numpy(), table["y"].to_numpy())
    assert_close(simulator(tmp_path / "placed", points=table).run(), between)
    assert_close(simulator(tmp_path / "placed", points=table, interpolate=False).run(), expected)
    told = simulator(tmp_path / "unplaced", points=table, origin=(5e5, 41e5), rotation=-35)
    assert_close(told.run(), between)
    corner = told.plan_view().polygons[0][0]
    np.testing.assert_allclose(corner, grid.get_coords(0, 50))


@pytest.fixture(scope="module")
def every_step(site, tmp_path_factory):
    folder = shutil.copytree(site, tmp_path_factory.mktemp("steps"), dirs_exist_ok=True)
    run_plain(folder)
    return simulator(site), *saved(folder)


@given(
    st.lists(
        st.tuples(st.tuples(*(st.integers(0, n - 1) for n in SHAPE)), st.floats(0, 150)),
        min_size=1,
        max_size=40,
    )
)
def test_any_cells_and_times(every_step, samples):
    model, ends, arrays = every_step
    table = pd.DataFrame([(*centre(c), t) for c, t in samples], columns=["x", "y", "z", "time"])
    expected = [np.interp(t, np.r_[0, ends], np.r_[0, arrays[:, *c]]) for c, t in samples]
    np.testing.assert_allclose(model.at(table).run(), expected, atol=1e-6)


def test_adaptive_time_steps(tmp_path):
    def more(flow, _):
        flow.simulation.tdis.ats.initialize(maxats=1, perioddata=[(1, 1.0, 0.1, 9.0, 2.0, 2.0)])

    build(tmp_path, more=more)
    assert_close(simulator(tmp_path).run(), plain(tmp_path))


def test_flow_is_solved_again_only_when_it_changes(tmp_path):
    build(tmp_path / "model", separate=True)
    program, log = tmp_path / "logging mf6", tmp_path / "log"
    program.write_text(f'#!/bin/sh\nls *.npf >> "{log}" 2>/dev/null\nexec mf6 "$@"\n')
    program.chmod(program.stat().st_mode | stat.S_IXUSR)
    model = simulator(
        tmp_path / "model" / "transport",
        k=U("K"),
        porosity=U("n"),
        sources=WELL,
        executable=program,
    )
    with ThreadPoolExecutor(3) as pool:  # the check at the model's own values adds two
        runs = list(pool.map(lambda c: model.run(K=5, n=0.2, c=c), [1, 2, 4]))
    assert_close(runs[2], 4 * runs[0])
    pickle.loads(pickle.dumps(model)).run(K=5, n=0.3, c=1)
    assert len(log.read_text().split()) == 3
    assert np.abs(model.run(K=6, n=0.2, c=1) - runs[0]).max() > 1e-4
    assert len(log.read_text().split()) == 4


def test_saved_flows_serve_without_their_simulation(tmp_path):
    build(tmp_path, separate=True)
    expected = plain(tmp_path)
    (tmp_path / "flow" / "mfsim.nam").unlink()
    assert_close(simulator(tmp_path).run(), expected)
    with pytest.raises(ValueError, match="k changes nothing: only the flow model's output"):
        simulator(tmp_path, k=U("K"))


def pump(flow, transport, rate):
    wells = flow.get_package("wells").stress_period_data
    rows = wells.get_data(1)
    rows["q"][0] = -rate
    wells.set_data(rows, 1)


@pytest.mark.parametrize("separate", [False, True])
def test_a_users_function_edits_the_models(tmp_path, separate):
    build(tmp_path / "a", separate=separate, store="binary")
    build(tmp_path / "b", injected=10.0, more=lambda *models: pump(*models, 45.0))
    model = simulator(tmp_path / "a", edit=pump, sources=WELL, version="1")
    model = pickle.loads(pickle.dumps(model))
    assert_close(model.run(rate=45, c=10), plain(tmp_path / "b"))


def test_an_edit_keeps_every_period_and_time_series(tmp_path):
    def more(flow, transport):
        with_own_series(1)(flow, transport)
        loads = {0: [((0, 2, 1), 40.0)], 1: [((0, 2, 1), 90.0)], 2: []}
        mf6.ModflowGwtsrc(transport, stress_period_data=loads, pname="leak", filename="leak.src")

    build(tmp_path, more=more)
    got = simulator(tmp_path, edit=pump).run(rate=20)
    assert_close(got, plain(tmp_path, start=0.5), 1e-12)


def test_an_edit_that_changes_nothing_is_refused(site):
    model = simulator(site, edit=lambda flow, transport, a: None)
    with pytest.raises(ValueError, match="'a' of edit changes nothing"):
        model.run(a=1)
    with pytest.raises(ValueError, match="version="):
        _ = model.fingerprint


def test_runs_in_a_process_that_cannot_see_the_folder(site, expected, tmp_path):
    folder = shutil.copytree(site, tmp_path / "gone")
    model = simulator(folder, k=Array(factor=U("f"), where=lambda k: k > 5), sources=WELL)
    shutil.rmtree(folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_close(pool.submit(model.run, f=1, c=50).result(), expected)


def test_fingerprint_follows_files_bindings_and_points(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "elsewhere")
    model = simulator(site, k=U("K"), sources=WELL)
    assert simulator(copy, k=U("K"), sources=WELL).fingerprint == model.fingerprint
    others = [
        model.tightened(),
        model.at(points(times=[5.0])),
        simulator(site, k=Array(factor=U("K")), sources=WELL),
        simulator(
            site, k=U("K"), sources=Source(concentration=U("c"), package="wells", times=[0, 9])
        ),
    ]
    for name, old, new in [("transport.mst", "0.25", "0.26"), ("transport.ims", "200", "201")]:
        (copy / name).write_text((copy / name).read_text().replace(old, new))
        others.append(simulator(copy, k=U("K"), sources=WELL))
    assert len({each.fingerprint for each in [model, *others]}) == 7


def test_tightened_shows_loose_flow_tolerances(tmp_path, expected):
    def loose(flow, _):
        ims = flow.simulation.get_solution_package("flow.ims")
        ims.outer_dvclose, ims.inner_dvclose = 0.1, 0.1

    build(tmp_path, more=loose)
    model = simulator(tmp_path)
    errors = [np.abs(each.run() - expected).max() for each in (model, model.tightened())]
    assert errors[1] < errors[0] / 5


def test_failed_runs_say_why(site, tmp_path):
    def unfinished(flow, _):
        flow.simulation.name_file.continue_ = True
        flow.simulation.get_solution_package("flow.ims").outer_maximum = 1

    def unbalanced(flow, _):
        ims = flow.simulation.get_solution_package("flow.ims")
        ims.outer_dvclose, ims.inner_dvclose, ims.rcloserecord = 1e3, 1e3, 1e9

    for more, cause in [(unfinished, "did not converge"), (unbalanced, "water balance is off")]:
        build(tmp_path / more.__name__, more=more)
        run_plain(tmp_path / more.__name__)
        with pytest.raises(gw.SimulationError, match=cause):
            simulator(tmp_path / more.__name__).run()
    with pytest.raises(gw.SimulationError, match="was stopped after"):
        simulator(site, timeout=1e-4).run()
    with pytest.raises(ValueError, match=r"'K' \(k\) must be above 0"):
        simulator(site, k=U("K")).run(K=-1)


def well(**changes):
    return {"sources": Source(**{"concentration": U("c"), "times": [0, 40]} | changes)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": Array(U("K"), where=ZONES > 5)}, "changes nothing"),
        ({"k": [Array(U("a"), layers=0), U("b")]}, "changes nothing"),
        ({"k": Array(U("K"), zones=np.ones((4, 4)))}, r"shape \(4, 4\)"),
        ({"k": Array(U("K"), layers=3)}, "layers are 0 to 2"),
        ({"decay": U("d")}, "changes nothing: decay is off"),
        ({"distcoef": U("d")}, "changes nothing: sorption is off"),
        ({"ss": U("s")}, "changes nothing: the model has no STO"),
        ({"conductivity": U("K")}, "no argument 'conductivity'"),
        (well(package="wells", cells=[PUMP]), "changes nothing: wells brings in no water"),
        (well(package="wells", times=[150, 200]), "changes nothing"),
        (well(package="river"), r"These are: \['chd', 'wells'\]"),
        (well(), "no fixed concentration"),
        (well(cells=[(3, 0, 0)]), "zero-based ids"),
        (well(cells=[PUMP], times=[0, U("stop")]), "cannot be unknown"),
        ({"points": points().assign(x=81)}, "outside the grid"),
        ({"points": points().assign(z=31)}, "elevations there are 0 to 30"),
        ({"points": points().drop(columns="z")}, "has no height"),
        ({"points": points().assign(time=151)}, "outside the simulation"),
        ({"points": points().assign(time="2020-01-01")}, "no start date"),
        ({"model": "other"}, "needs one transport"),
        ({"executable": "no-such-mf6"}, "conda-forge"),
    ],
)
def test_bad_input_is_refused_by_name(site, arguments, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        simulator(site, **arguments)


def test_a_source_that_delivers_nothing_fails_the_run(tmp_path):
    build(tmp_path, unconfined=True, injected=0.0)
    arguments = dict(points=points([(1, 2, 3)]))
    dry = Source(rate=U("q"), cells=[(0, 2, 1), (1, 2, 1)], times=[0, 50])
    with pytest.raises(gw.SimulationError, match="Only 50% of the mass"):
        simulator(tmp_path, sources=dry, **arguments).run(q=1)
    with pytest.raises(gw.SimulationError, match="no water came in"):
        simulator(tmp_path, **well(package="chd", cells=[(2, 0, 7)]), **arguments).run(c=1)


def test_very_large_and_zero_sources(site, expected):
    model = simulator(site, sources=WELL)
    assert_close(model.run(c=50e12), 1e12 * expected)
    assert not model.run(c=0).any()


def test_nonlinear_sorption_is_not_rescaled(tmp_path):
    def more(_, transport):
        transport.remove_package("mst")
        isotherm = dict(sorption="langmuir", bulk_density=1.6, distcoef=0.1, sp2=2.0)
        mf6.ModflowGwtmst(transport, porosity=0.25, **isotherm)

    build(tmp_path / "a", more=more)
    build(tmp_path / "b", more=more, injected=5.0)
    assert_close(simulator(tmp_path / "a", sources=WELL).run(c=5), plain(tmp_path / "b"))


def test_steady_transport(tmp_path):
    def more(_, transport):
        transport.mst.porosity.set_data(0.0)
        transport.adv.scheme = "upstream"
        mf6.ModflowGwtsrc(transport, stress_period_data=[((0, 2, 1), 10.0)])

    build(tmp_path, periods=[(1e6, 1, 1.0)], more=more, tolerance=1e-6)
    assert_close(simulator(tmp_path, points=points(times=[1])).run(), plain(tmp_path, times=[1e6]))


def test_sources_in_spc_files_are_kept(tmp_path):
    def more(_, transport):
        transport.remove_package("ssm")
        mf6.ModflowGwtssm(transport, fileinput=[("wells", "wells.spc")])
        rows = {0: [(0, "concentration", 50.0)], 1: [(0, "concentration", 0.0)]}
        mf6.ModflowUtlspc(transport, perioddata=rows, maxbound=2, filename="wells.spc")

    build(tmp_path, more=more)
    expected = plain(tmp_path)
    assert_close(simulator(tmp_path).tightened().run(), expected)
    assert_close(simulator(tmp_path, sources=WELL).run(c=100), 2 * expected)
