"""Presence, fields, maps and the report, on draws whose answers are known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from exact_results import Page, result_of
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import pymc_gwsource as gw
from pymc_gwsource.analysis import releases
from pymc_gwsource.analysis.intervals import compared
from pymc_gwsource.analysis.residuals import new_samples
from pymc_gwsource.simulators.base import Release

NAME = r"<script>alert(1)</script> $\bad{$ {{7*7}}"
ACTIVE = np.arange(72).reshape(6, 12) != 5
SITE = gw.Aquifer(
    grid=gw.Grid(6, 12, 20, origin=(500_000, 4_000_000), active=ACTIVE), thickness=10,
    K=gw.Unknown("K"), porosity=0.25, longitudinal_dispersivity=10, transverse_dispersivity=3,
    heads=gw.RegionalFlow(gradient=0.004, azimuth=90), start="2020-01-01", end="2022-09-27",
    steps=10,
    sources=[
        gw.Source(500_030, 4_000_000 + y, rate=gw.Unknown(rate), unit="kg/d", name=name)
        for name, rate, y in [("A", "a", 30), (NAME, "b", 90)]
    ],
)  # fmt: skip
POINTS = pd.DataFrame(
    {
        "well": [NAME, NAME, "W2", "W2", "W2"],
        "x": 500_000 + np.array([90, 90, 130, 130, 130]),
        "y": 4_000_000 + np.array([30, 30, 50, 50, 50]),
        "time": pd.to_datetime(["2021", "2022", "2021", "2022", "2022"]),
        "quantity": ["concentration"] * 4 + ["head"],
    }
)
SIMULATOR, DRAWS = SITE.simulator(POINTS), 200


@pytest.fixture(scope="module")
def answers():
    """The second suspect is on in 30% of draws, and the data halve the spread of K in the west."""
    rng = np.random.default_rng(0)

    def draws(spread, on, west):
        scale = np.where(np.arange(12) < 6, west, 1) * 0.2
        return {
            "K": 10 * np.exp(scale * rng.normal(size=(DRAWS, 6, 12))),
            "a": rng.lognormal(np.log(0.1), spread, DRAWS),
            "b": rng.lognormal(np.log(0.1), spread, DRAWS) * (np.arange(DRAWS) < on * DRAWS),
        }

    posterior, prior = draws(0.01, 0.3, 0.5), draws(1, 0.75, 1)
    fitted = np.array(
        [SIMULATOR.run(**{k: v[row] for k, v in posterior.items()}) for row in range(DRAWS)]
    )
    table = POINTS.assign(value=np.median(fitted, axis=0) * [1, 1, 3, 3, 1], sigma=0.001)
    result = result_of(SIMULATOR, posterior, prior, fitted)
    return gw.Answers(result, SIMULATOR, table.assign(crs="EPSG:32612"), draws=6)


def test_totals_and_shares_include_the_chance_of_none(answers):
    table = answers.sources()
    assert table["median"][NAME, "probability"] == pytest.approx(0.3)
    ends = table[["lower", "median", "upper"]]
    assert ends.loc[NAME, "total"].tolist() == pytest.approx([0, 0, 100], rel=0.02)
    assert ends.loc["A", "share"].tolist() == pytest.approx([0.5, 1, 1], rel=0.02)
    assert table["note"]["A", "probability"] == "presence was assumed"
    assert (
        table["note"][NAME, "probability"] == "" and table["note"][NAME, "x"] == "set by the model"
    )
    np.testing.assert_allclose(answers.source_count(), [[0, 0], [0.25, 0.7], [0.75, 0.3]])


def test_a_longer_simulation_adds_nothing_to_the_totals(answers):
    longer = dataclasses.replace(SITE, end="2025-06-23", steps=20).simulator(POINTS)
    pd.testing.assert_frame_equal(gw.Answers(answers.result, longer).sources(), answers.sources())


def test_without_sources_the_table_is_refused_before_any_run():
    simulator = gw.Simulator(lambda a: pytest.fail("It ran."), points=POINTS)
    draws = {"a": np.arange(4.0)}
    with pytest.raises(ValueError, match="describes no sources"):
        gw.Answers(result_of(simulator, draws, draws, np.ones((4, 5))), simulator).sources()


def test_a_field_is_mapped_and_takes_one_row(answers):
    field = answers.field("K")
    west = field["x"] < 500_120
    assert field.sizes == {"cell": 71} and field["median"].attrs["units"] == "m/d"
    assert field["width_ratio"][west].mean() == pytest.approx(0.5, abs=0.03)
    assert field["width_ratio"][~west].mean() == pytest.approx(1, abs=0.05)
    learned = answers.learned()
    assert list(learned.index) == ["K", "a", "b"]
    assert learned["note"]["K"] == "36 of 72 values were narrowed"
    assert len(answers.learned("K")) == 72 and answers.trade_offs(0.5, ["K", "a"]).empty
    with pytest.raises(ValueError, match=r"Those are: \['K'\]"):
        answers.field("a")


def test_maps_save_for_a_gis_in_the_unit_of_their_system(answers, tmp_path):
    geopandas = pytest.importorskip("geopandas")
    answers.to_geopandas(answers.plume("2022-01-01", limit=1)).to_file(tmp_path / "plume.gpkg")
    plume = geopandas.read_file(tmp_path / "plume.gpkg")
    assert plume.crs == "EPSG:32612" and plume.area.tolist() == pytest.approx([400] * 71)
    [cell] = plume.sindex.query(geopandas.points_from_xy([500_090], [4_000_030])[0], "within")
    assert plume["median"][cell] == pytest.approx(answers.forecast(POINTS[1:2])["median"].item())
    feet = answers.to_geopandas(answers.forecast(POINTS[:1]), "EPSG:2227")
    assert feet.geometry.x[0] == pytest.approx(500_090 * 3937 / 1200, rel=1e-9)


def test_the_best_places_for_a_suspect_lie_in_its_plume(answers):
    ranked = answers.next_samples((NAME, "probability"), count=2, spacing=50, draws=40)
    assert (ranked["y"][:2] > 4_000_060).all() and len(ranked) == 71
    assert np.hypot(*ranked[["x", "y"]][:2].diff().iloc[1]) >= 50
    assert answers.plot_next_samples(ranked, Figure().subplots()).has_data()
    with pytest.raises(ValueError, match="same in all 40 draws"):
        answers.next_samples(("A", "probability"), draws=40)


def test_the_report_opens_with_findings_and_keeps_names_as_text(answers, tmp_path):
    receptors = {"well": ["supply"], "x": [500_110], "y": [4_000_030]}
    page = Page(answers.report(tmp_path / "r.html", title=NAME, limit=1, receptors=receptors))
    assert "script" not in page.tags
    findings = page.text[: page.text.index("What was estimated")]
    for words in (
        "All 2 checks passed",
        "A released 100 kg",
        "presence was assumed",
        f"{NAME} was a source with a probability of 30%",
        "supply passes 1 mg/L",
        "a factor of more than 2 at W2 (3.0)",
    ):
        assert words in findings
    assert "porosity0.25" in page.text and "thickness10 m" in page.text


def test_failed_approximate_and_unchecked_head_the_report(tmp_path):
    simulator = gw.Simulator(lambda a: a * np.ones(2), points={"time": [0, 1]})
    draws = {"a": np.linspace(1, 2, 20)}
    result = result_of(simulator, draws, draws, np.c_[draws["a"], draws["a"]])
    result.attrs["approximate"] = 1
    result["checks"] = (
        result["checks"]
        .to_dataset()
        .assign(
            passed=xr.Variable("check", [False, True]), checked=xr.Variable("check", [True, False])
        )
    )
    text = Page(gw.Answers(result, simulator).report(tmp_path / "r.html")).text
    for words in ("Do not rely", "are approximate", "1 of 2 checks could not be made", "a is 1.5"):
        assert words in text
    assert "checks passed" not in text and "Findings" not in text


def test_a_new_sample_may_lie_anywhere_below_a_detection_limit():
    draws = np.random.default_rng(0).normal([1, 50], 2, (1000, 2)).clip(5)
    lower, _, upper = new_samples(draws, 0.9)
    assert lower == pytest.approx([0, 46.7], abs=0.4) and upper == pytest.approx([5, 53.3], abs=0.4)


def test_data_that_move_an_unknown_are_not_said_to_tell_nothing():
    rng = np.random.default_rng(0)
    prior, posterior = (
        rng.normal(size=(2000, 4)),
        rng.normal([0, 0, 1.8, 4], [1, 0.2, 1, 1], (2000, 4)),
    )
    notes = compared(posterior, prior, 0.9)["note"].tolist()
    assert notes == ["the data cannot tell", "", "", "the data contradict the prior"]


def two_sources(masses):
    times = np.arange(3.0)
    return [{"a": Release(times, m[:2], 0, 0), "b": Release(times, m[2:], 1, 1)} for m in masses]


def test_a_split_that_the_data_leave_open_is_said_to_be():
    prior = np.random.default_rng(0).uniform(0, 10, (1000, 4))
    same_total = 20 * prior / prior.sum(axis=1, keepdims=True)
    table = releases.source_table(
        *(releases.facts(two_sources(m)) for m in (same_total, prior)), 0.9
    )
    assert table["note"]["a", "share"] == "the data cannot tell"


@given(st.lists(st.floats(0, 1e6), min_size=4, max_size=4), st.integers(1, 30))
def test_a_history_keeps_the_mass(masses, periods):
    edges = np.linspace(-1, 3, periods + 1)
    rates = releases.mean_rates(two_sources([np.array(masses)]), "b", edges)
    assert rates[0] @ np.diff(edges) == pytest.approx(sum(masses[2:]), abs=1e-6)
