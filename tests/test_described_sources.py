"""Sources that a function applies, described for their totals."""

import numpy as np
import pytest

import pymc_gwsource as gw

U = gw.Unknown


def plume(q, stop, place):
    return np.ones(2)


def test_described_sources_give_their_masses():
    times = ["2020-01-01", "2020-01-11", U("stop")]
    sources = [
        gw.Source(U("place"), 5, rate=U("q"), unit="g/d", times=times, name="tank"),
        gw.Source(rate=2, unit="kg/y", start=0, duration=730.5),
    ]
    simulator = gw.Simulator(plume, sources=sources, start_date="2020-01-01")
    assert simulator.inputs["q"] == gw.Input((2,), "g/d", rate_of="tank")
    releases = simulator.releases(q=[300, 50], stop=30, place=7)
    assert releases["tank"].masses == pytest.approx([3, 1])
    assert releases["source 2"].masses == pytest.approx([4])
    assert (releases["tank"].x, simulator.mass_unit) == (7, "kg")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (gw.Source(rate=U("other"), unit="kg/d", stop=5), "has the unknown 'other'"),
        (gw.Source(rate=U("q"), unit="kg/d"), "times or a stop"),
        (gw.Source(rate=U("q"), stop=5), "unit of its rate"),
        (gw.Source(concentration=U("q"), unit="mg/L", stop=5), "Give it a rate"),
    ],
)
def test_a_source_whose_mass_is_not_told_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        gw.Simulator(plume, sources=source)
