"""The surrogate method's search and sampling, on posteriors that are known exactly."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats
from test_step_kernel import arbitrary_frame

import pymc_gwsource as gw
from pymc_gwsource.inference.cut_model import CutModel
from pymc_gwsource.inference.overlay import Overlay
from pymc_gwsource.inference.surrogate.knowledge import Knowledge
from pymc_gwsource.inference.surrogate.stand_in import StandIns
from pymc_gwsource.inference.surrogate.tails import Tails
from pymc_gwsource.runs.dataset import examples_from


def slopes(density, z):
    return [(density(z + step)[0] - density(z - step)[0]) / 2e-6 for step in 1e-6 * np.eye(z.size)]


def standard_normal(u):
    return stats.norm.logpdf(u).sum(), -u


def test_the_search_finds_both_roots_with_their_widths_and_masses():
    simulator, rng = gw.Simulator(lambda a, b: np.array([a**2, b])), np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("c", simulator(a=pm.Normal("a", 0.3), b=pm.Normal("b")), 0.05, observed=[1, 0.5])
    runs = gw.run_design(simulator, dict.fromkeys("ab", (-3, 3)), 80, random_seed=0)
    known = Knowledge.first(CutModel(model, 2), StandIns(), examples_from(runs), [], rng)
    known = known.updated(examples_from(runs), rng)

    def density(a):
        return stats.norm.pdf(a, 0.3) * stats.norm.pdf(1, a**2, 0.05)

    assert len(known.weighty()) == 2 and not known.rivals()
    for peak, root in zip(known.peaks, (1, -1), strict=False):
        mass = integrate.quad(density, root - 0.5, root + 0.5)[0]
        mass *= stats.norm.pdf(0.5, 0, np.hypot(1, 0.05))
        np.testing.assert_allclose(peak.centre, [root, 0.5], atol=0.01)
        np.testing.assert_allclose(np.linalg.norm(peak.factor, axis=1), [0.025, 0.05], 0.1)
        assert peak.log_mass == pytest.approx(np.log(mass), abs=0.1)


@pytest.mark.parametrize(("size", "bending"), [(1, 0), (3, 2), (7, 3)])
def test_the_overlay_of_bent_frames_has_the_gradient_of_its_density(size, bending):
    rng = np.random.default_rng(size)
    overlay = Overlay(standard_normal, [arbitrary_frame(rng, size, bending) for _ in range(3)])
    for z in 2.5 * rng.normal(size=(10, size)):
        np.testing.assert_allclose(overlay(z)[1], slopes(overlay, z), 1e-5, 1e-5)


def test_the_overlay_keeps_the_integral_and_bridge_sampling_finds_it():
    rng = np.random.default_rng(0)
    overlay = Overlay(lambda u: (3 - u @ u / 2, -u), [arbitrary_frame(rng, 2, 1) for _ in range(2)])
    side = np.linspace(-12, 12, 61)
    z = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    cell = side[1] - side[0]
    masses = np.exp([overlay(row)[0] for row in z]) * cell**2
    exact = 3 + np.log(2 * np.pi)
    assert np.log(masses.sum()) == pytest.approx(exact, abs=0.01)
    draws = rng.choice(z, 1000, p=masses / masses.sum()) + cell * (rng.random((1000, 2)) - 0.5)
    assert overlay.log_evidence(draws, rng) == pytest.approx(exact, abs=0.1)


def test_only_heavy_tails_are_lightened_and_the_gradient_follows():
    rng = np.random.default_rng(0)
    tails = Tails.of(np.c_[rng.logistic(size=300), 5 + rng.standard_cauchy(300)])
    density, v = tails.lightened(standard_normal), np.array([0.3, -1.2])
    assert list(tails.heavy) == [1]
    np.testing.assert_allclose(tails.v(tails.u(v)), v)
    np.testing.assert_allclose(density(v)[1], slopes(density, v), 1e-6)
