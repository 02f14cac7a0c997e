"""gw.Mt3d against the plain programs. Without them, these tests skip."""

import pickle
import re
import shutil

import flopy
import numpy as np
import pandas as pd
import pytest
from modflow6_models import assert_close
from mt3d_models import CELLS, SHAPE, WELL, K, build, needs, plain, points, run_plain

import pymc_gwsource as gw

pytestmark = needs("mf2005", "mt3dms", "mt3dusgs")
U, Array = gw.Unknown, gw.Mt3d.Array
PROGRAMS = pytest.mark.parametrize("program", ["mt3dms", "mt3dusgs"])


def simulator(folder, **arguments):
    return gw.Mt3d(folder, **{"points": points(), "concentration_unit": "mg/L"} | arguments)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@PROGRAMS
def test_bound_arrays_equal_the_same_change_in_the_files(tmp_path, program):
    rng = np.random.default_rng(0)
    field, porosity = rng.lognormal(0, 0.4, SHAPE), rng.uniform(0.15, 0.3, SHAPE)
    common = dict(usgs=program == "mt3dusgs")
    reactions = dict(isothm=1, ireact=1, rhob=1.6, rc2=0.0)
    build(tmp_path / "a", rct=reactions | dict(sp1=0.1, rc1=0.0), **common)
    changed = dict(k=K * field, btn={"prsity": porosity}, rct=reactions | dict(sp1=0.2, rc1=0.01))
    before = contents(tmp_path)
    model = simulator(tmp_path / "a", porosity=U("n"), distcoef=Array(factor=2), decay=U("rate"))
    model = pickle.loads(pickle.dumps(model.with_k_factor()))
    got = model.run(k_factor=field, n=porosity, rate=0.01)
    assert contents(tmp_path) == before
    assert_close(got, plain(build(tmp_path / "b", **changed, **common), program), 1e-5)
    assert_close(model.tightened().run(k_factor=field, n=porosity, rate=0.01), got, 1e-5)


@PROGRAMS
@pytest.mark.parametrize(("species", "link"), [(1, "unformatted"), (2, "formatted")])
def test_sources_change_within_periods_and_keep_their_mass(tmp_path, program, species, link):
    patch, spot = np.zeros(SHAPE[1:], bool), (0, 3, 2)
    patch[1, 2:4] = True
    common = dict(usgs=program == "mt3dusgs", species=species, link=link)
    sources = [
        gw.Source(25, 15, rate=U("q"), unit="kg/d", start=U("on"), stop=95, name="tank"),
        gw.Source(concentration=U("c"), package="wel", times=[0, 25, 120], name="well"),
        gw.Source(concentration=300, package="rch", cells=patch, start=40, name="pond"),
    ]
    model = simulator(build(tmp_path / "a", **common), sources=sources, species=species)
    values = dict(q=0.123456789, on=25, c=[80, 9])
    by_period = [(0, 80), (123.456789, 9), (123.456789, 9), (0, 9), (0, 0)]
    rows = {p: [(spot, q, 15), (WELL, c, 2), (WELL, c, 2)] for p, (q, c) in enumerate(by_period)}
    rain = {0: 0.0, 2: 300.0 * patch}
    build(tmp_path / "b", periods=(25, 15, 55, 25, 30), steps=1, rows=rows, rain=rain, **common)
    assert_close(model.run(**values), plain(tmp_path / "b", program, species), 1e-5)
    released = model.releases(**values)
    assert released["tank"].masses == pytest.approx([0.123456789 * 70])
    assert released["well"].masses == pytest.approx([5 * 0.08 * 25, 5 * 0.009 * 95], 1e-5)
    assert released["pond"].masses == pytest.approx([200 * 0.002 * 0.3 * 110], 1e-5)


def test_fixed_concentrations(tmp_path):
    cell, icbund = (0, 2, 1), np.ones(SHAPE, int)
    icbund[cell] = -1
    build(tmp_path / "a", btn={"icbund": icbund, "sconc": 4.0 * (icbund < 0)})
    injected = [(WELL, 50.0, 2)] * 2
    rows = {0: injected, 1: [*injected, (cell, 80.0, -1)], 2: [(cell, 80.0, -1)], 3: [(WELL, 0, 2)]}
    build(tmp_path / "b", periods=(10, 30, 55, 55), steps=1, rows=rows)
    source = gw.Source(concentration=U("c"), start=10, stop=95)
    model = simulator(tmp_path / "a", sources=source, executable="mt3dusgs")
    assert_close(model.run(c=80), plain(tmp_path / "b", "mt3dusgs"), 1e-5)
    listed = re.findall(
        r"CONSTANT CONCENTRATION: +(\S+) +(\S+)", (tmp_path / "b" / "transport.list").read_text()
    )
    assert model.releases(c=80)["source 1"].masses == pytest.approx(
        [sum(map(float, listed[-1])) / 1000], 1e-4
    )
    with pytest.raises(ValueError, match="MT3DMS never frees"):
        simulator(tmp_path / "a", sources=source)
    beside = simulator(tmp_path / "a", sources=gw.Source(concentration=50, package="wel", stop=40))
    assert_close(beside.run(), plain(tmp_path / "a"), 1e-5)


def test_heads_screens_small_sources_and_saved_flows(tmp_path):
    expected = plain(build(tmp_path))
    with flopy.utils.HeadFile(tmp_path / "flow.hds") as file:
        head = file.get_data()[0, 2, 3]
    with flopy.utils.UcnFile(tmp_path / "MT3D001.UCN") as file:
        column = file.get_data(totim=33)[:, 2, 3]
    screen = points([(0, 2, 3)], [33], screen_top=20, screen_bottom=6).drop(columns="z")
    table = pd.concat(
        [points([(0, 2, 3)], [33], quantity="head"), screen.assign(quantity="concentration")]
    )
    got = simulator(tmp_path, points=table).run()
    np.testing.assert_allclose(got, [head, np.average(column, weights=[head - 10, 4])], 1e-5)
    source = gw.Source(concentration=U("c"), package="wel", stop=40)
    alone = simulator(tmp_path / "transport.nam", sources=source)
    assert_close(alone.run(c=50), expected, 1e-5)
    rows = {0: [(WELL, 1.234e-8, 2)] * 2, 1: [(WELL, 0.0, 2)]}
    assert_close(alone.run(c=1.234e-8), plain(build(tmp_path / "small", rows=rows)), 1e-5)
    assert alone.with_k_factor() is None


def test_failed_runs_say_why(tmp_path):
    with pytest.raises(gw.SimulationError, match="MT3D did not converge"):
        simulator(build(tmp_path / "slow", iterations=1)).run()
    build(tmp_path / "a")
    with pytest.raises(gw.SimulationError, match="was stopped after"):
        simulator(tmp_path / "a", timeout=1e-5).run()
    ssm = tmp_path / "a" / "transport.ssm"
    ssm.write_text(ssm.read_text().replace("        60", "         1", 1))
    with pytest.raises(gw.SimulationError, match=r"MT3D failed.*MXSS"):
        simulator(tmp_path / "a").run()
    bas = build(tmp_path / "dry") / "flow.dis"
    bas.write_text(
        bas.read_text().replace("1.000000E+01                           #botm", "16.9 #")
    )
    with pytest.raises(gw.SimulationError, match="is dry"):
        simulator(
            tmp_path / "dry", points=points([CELLS[2]], screen_top=20, screen_bottom=19.5)
        ).run()
    with pytest.warns(UserWarning, match="tracks particles"):
        simulator(build(tmp_path / "particles", advection=1))
    with pytest.raises(FileNotFoundError, match="get-modflow"):
        simulator(tmp_path / "a", executable="no-such-mt3dms")


FLOW_FOLDERS = {"5": "mf5_ImportedP9", "6": "mf6_ImportedP9"}


@pytest.mark.parametrize(
    "deck", ["ayvaz", "p07", "p09 5", pytest.param("p09 6", marks=pytest.mark.mf6)]
)
def test_public_decks_equal_a_plain_run(shared, tmp_path, deck):
    name, _, version = deck.partition(" ")
    source = shared / "outside" / "mt3d" / name
    folders = [source / FLOW_FOLDERS[version], source / "mt_ImportedP9"] if version else [source]
    for file in (file for folder in folders for file in folder.iterdir()):
        shutil.copyfile(file, tmp_path / file.name)
    bound = gw.Source(concentration=57.87, package="wel", stop=31536005)
    if name == "ayvaz":
        commands, result = ("mf2005 Ayvaz_flow.nam", "mt3dusgs Ayvaz_trans.nam"), "MT3D001.UCN"
        rates = [2273.62, 4456.82, 4344.65, 2808.4]
        bound = gw.Source(350, 1150, rate=rates, times=180 * np.arange(5))
    elif name == "p07":
        (names := tmp_path / "p7mf2005.nam").write_text(names.read_text().lower())
        commands, result = ("mf2005 p7mf2005.nam", "mt3dms p7mt.nam"), "MT3D001.UCN"
        bound = gw.Source(concentration=100, package="wel")
    else:
        for solver in tmp_path.glob("*.ims"):
            text = solver.read_text().replace("HCLOSE", "DVCLOSE")
            solver.write_text(re.sub("CSV_OUTPUT.*", "", text))  # as MODFLOW 6.8 needs
        flow, program = (
            ("mf6", "mt3dusgs") if version == "6" else ("mf2005 ImportedP9.nam", "mt3dms")
        )
        commands = flow, f"{program} ImportedP9_4mf{version}_mt.nam"
        result = f"ImportedP9_Comp1_4mf{version}.ucn"
    (tmp_path / "MT3D001.UCN").unlink(missing_ok=True)
    run_plain(tmp_path, *commands)
    with flopy.utils.UcnFile(tmp_path / result) as file:
        times, arrays = file.get_times(), file.get_alldata()
    first = {
        "x": 650 if name != "p07" else 25,
        "y": 1050 if name != "p07" else 75,
        "depth": 1,
        "time": 1,
    }
    model = simulator(
        folders, points=[first], k=Array(factor=U("f")), alh=Array(factor=1), sources=bound
    )
    active = np.abs(arrays[-1]) < 999
    x, y, z = (each[active] for each in (*model.cell_centres(), model.cell_elevations()))
    table = pd.DataFrame({"x": x, "y": y, "z": z}).merge(pd.Series(times, name="time"), how="cross")
    everywhere = model.at(table)
    assert_close(everywhere.run(f=1), arrays[:, active].T.ravel(), 1e-5)
    if version:  # a cut that changes no strength only ends one transport step early
        cut = gw.Source(concentration=57.87, package="wel", times=[0, 1e7, 31536005])
        assert_close(simulator(folders, points=table, sources=cut).run(), everywhere.run(f=1), 5e-3)


@PROGRAMS
def test_a_moving_source_in_transient_flow_under_a_confining_bed(tmp_path, program):
    common = dict(usgs=program == "mt3dusgs", transient=True)
    rows = {0: [((1, 2, 2), 75.0, 15), ((1, 2, 3), 25.0, 15)], 1: [(WELL, 0, 2)]}
    build(tmp_path / "a", rows={0: [((0, 0, 3), 9.0, 15)]}, **common)
    build(tmp_path / "b", rows=rows, **common)
    source = gw.Source(U("x"), 25, z=5, rate=100, stop=U("stop"), replaces=True)
    model = simulator(tmp_path / "a", sources=source, ss=Array(factor=1), sy=0.15)
    expected = plain(tmp_path / "b", program)
    assert_close(model.run(x=27.5, stop=40), expected, 1e-5)
    assert_close(model.run(x=27.5, stop=40.01), expected, 2e-3)
    assert model.cell_elevations()[:, 0, 0].tolist() == [15, 4.5]


def test_k_in_a_bcf_package(shared, tmp_path):
    source = shared / "outside" / "mt3d" / "p07"
    folder = shutil.copytree(source, tmp_path / "p07", copy_function=shutil.copyfile)
    text = (folder / "p7.bc6").read_text()
    text = text.replace("1.000000E+01  TRAN", "25 TRAN").replace("1.000000E-01", "0.25")
    (folder / "p7.bc6").write_text(text)
    table = pd.DataFrame({"x": [45, 85], "y": 75, "z": [15, 35], "time": 100})
    got = simulator(source, points=table, k=U("K")).run(K=2.5)
    assert_close(got, simulator(folder, points=table).run(), 1e-5)
