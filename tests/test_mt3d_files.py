"""Reading, binding and writing MT3D's files, which needs none of its programs."""

import struct
import warnings

import flopy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mt3d_models import SHAPE, WELL, K, build

import pymc_gwsource as gw
from pymc_gwsource.simulators.decks.fortran import number, write_files
from pymc_gwsource.simulators.decks.mt3d.binary import linked_packages, renumbered, saved_arrays
from pymc_gwsource.simulators.decks.mt3d.name_file import NameFile
from pymc_gwsource.simulators.decks.mt3d.prepared import PreparedMt3d, read_concentrations
from pymc_gwsource.simulators.decks.mt3d.records import Records, field
from pymc_gwsource.simulators.decks.mt3d.simulator import read_models
from pymc_gwsource.simulators.decks.prepared import Description


def prepared(folder, sources=(), species=None, **arrays):
    blank = dict.fromkeys(["length_unit", "time_unit", "start_date", "origin", "rotation"])
    given = Description(
        concentration_unit="mg/L", interpolate=True, arrays=arrays, sources=sources, **blank
    )
    return PreparedMt3d(*read_models(folder, None, species), given, "mt3dms")


@given(st.floats(1e-30, 1e30))
def test_a_fixed_field_keeps_single_precision(value):
    assert len(field(value)) == 10
    assert number(field(value).strip()) == pytest.approx(value, rel=5e-7, abs=0)


def test_flopy_reads_back_what_is_bound(tmp_path):
    source = gw.Source(30, 25, rate=gw.Unknown("q"), unit="kg/d", start=25, stop=60)
    deck = prepared(
        build(tmp_path / "a"), [source], k=gw.Mt3d.Array(factor=3), porosity=gw.Unknown("n")
    )
    values = {"q": np.array(0.2), "n": np.random.default_rng(0).uniform(0.1, 0.3, SHAPE)}
    arrays = deck.arrays.evaluate(values)
    files, _ = deck.transport_files(arrays, deck.schedules(values), 1)
    of_flow = deck.flow.untouched | deck.flow.files({n: arrays[n] for n in ("k", "k33")}, {}, 1)
    for name, content in (("flow", of_flow), ("transport", files)):
        (tmp_path / name).mkdir()
        write_files(content, tmp_path / name)
    with warnings.catch_warnings(action="ignore"):
        flow = flopy.modflow.Modflow.load(
            "model.nam", model_ws=tmp_path / "flow", load_only=["lpf"]
        )
    np.testing.assert_allclose([flow.lpf.hk.array, flow.lpf.vka.array], [3 * K, 0.75 * K])
    again = prepared(
        [tmp_path / "a" / "flow.nam", tmp_path / "transport"], porosity=gw.Mt3d.Array(factor=1)
    )
    np.testing.assert_allclose(again.arrays.base["porosity"], values["n"].ravel(), 1e-8)
    np.testing.assert_allclose(again.model.edges, [0, 25, 40, 60, 150])
    loading = again.sink_source().own_like(deck.sources[0])[0]
    assert loading.cells.tolist() == [18, 19]
    assert loading.values.tolist() == [[0, 0], [100, 100], [100, 100], [0, 0]]


def test_every_way_to_give_an_array(tmp_path):
    (tmp_path / "Arrays").mkdir()
    (tmp_path / "Arrays" / "K.TXT").write_text("1,2,3 north\n3*4\n")
    (tmp_path / "shared.dat").write_text("  10  20  30\n  40  50  60\n" * 2)
    (tmp_path / "model.nam").write_bytes(b"# \xb5\r\nDSP 3 .\\MODEL.DSP\r\nDATA 55 shared.dat\r\n")
    mt3d = [
        f"{0:10}{2.5:10}",
        f"{100:10}{2:10}{'(2F5.0)':>20}\n1.0001.5e0\n    3\n    4\n    6",
        f"{101:10}{0:10}\n2\n1 2 1 3 7.\n2 2 2 3 8.",
        f"{102:10}{0:10}{'(3F2.0)':>20}\n2\n.5 9\n 1 2 0\n 2 2 1",
        f"{103:10}{1:10}\n1 2\n3 4 5 6",
        *[f"{55:10}{1:10}{'(3F4.1)':>20}"] * 2,
        "OPEN/CLOSE arrays\\k.txt 10 (FREE) -1",
    ]
    (tmp_path / "model.dsp").write_text("\r\n".join(mt3d))
    records = Records(NameFile(tmp_path / "model.nam"), "dsp", (1, 2, 3))
    records.modflow_style = False
    rising = [1, 2, 3, 4, 5, 6]
    assert [records.array("a", 0).tolist() for _ in mt3d] == [
        [2.5] * 6, [2, 3, 6, 8, 0, 12], [7, 7, 7, 7, 8, 8], [0.5, 9, 0, 9, 9, 0.5], *[rising] * 3,
        [10, 20, 30, 40, 40, 40],
    ]  # fmt: skip


@pytest.mark.parametrize("markers", [False, True])
@pytest.mark.parametrize("header", ["iiif", "iiid", "iiff", "iidd"])
def test_binary_files_of_any_build(markers, header):
    def record(content):
        marker = struct.pack("<i", len(content)) if markers else b""
        return marker + content + marker

    values = np.arange(12.0).reshape(2, 6)
    content = b"".join(
        record(struct.pack(f"<{header}16siii", 1, 1, 1, time, b"HEAD".rjust(16), 3, 2, 1))
        + record(layer.astype(f"<{header[-1]}").tobytes())
        for time, layer in zip([0.5, 7], values, strict=True)
    )
    arrays = saved_arrays(np.frombuffer(content, np.uint8), 2, 3)
    assert (arrays["time"].tolist(), arrays["values"].tolist()) == ([0.5, 7], values.tolist())

    def link(*steps):
        start = record(b"MT3D4.00.00" + struct.pack("<21i", 0, 0, 1, *[0] * 18))
        return start + b"".join(
            record(struct.pack("<5i16s", period, step, 3, 2, 1, b"THKSAT".ljust(16))) + record(body)
            for period, step, body in steps
        )

    own = link((1, 1, b"early"), (1, 2, b"late"))
    assert linked_packages(own) == {"rch"}
    cut = renumbered(own, (1, 2, 3), {(1, 1): (1, 1), (2, 1): (1, 1), (2, 2): (1, 2)})
    assert cut == link((1, 1, b"early"), (2, 1, b"early"), (2, 2, b"late"))


@pytest.mark.parametrize("name", ["ayvaz", "p07"])
def test_stored_results_are_read_as_flopy_reads_them(shared, name):
    folder = shared / "outside" / "mt3d" / name
    deck = prepared(folder)
    saved = read_concentrations(folder / "MT3D001.UCN", deck.model, deck.grid)
    with flopy.utils.UcnFile(folder / "MT3D001.UCN") as file:
        expected = file.get_alldata()[-1].ravel()
    got = saved.at(np.arange(deck.grid.size), np.full(deck.grid.size, deck.end))
    np.testing.assert_array_equal(got, np.where(deck.grid.active.ravel(), expected, np.nan))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"decay": 0.1}, "changes nothing: the model does not use it"),
        ({"ss": 1e-4}, "changes nothing: the flow model has no such array"),
        ({"ath1": 1}, "no argument 'ath1'"),
        ({"species": 2}, "has 1 species"),
        ({"sources": [gw.Source(concentration=1, package="drn", cells=[WELL])]}, "must be one of"),
        ({"sources": [gw.Source(rate=1)]}, "no mass loading"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepared(build(tmp_path), **arguments)
