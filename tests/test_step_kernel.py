"""The parts of the step methods, each against an independent answer."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pymc_gwsource.steps.chsip import differences
from pymc_gwsource.steps.density import Density
from pymc_gwsource.steps.frame import Frame, fit, n_terms, stack
from pymc_gwsource.steps.isic import ISIC, tsallis_allowance
from pymc_gwsource.steps.kernel import Kernel, Walker
from pymc_gwsource.steps.loops import LOG, LOG_ODDS, PLAIN, transform


def arbitrary_frame(rng, size, bending):
    bends = 0.3 * rng.normal(size=(size, n_terms(bending)))
    bends *= np.arange(bends.shape[1]) < n_terms(np.arange(size))[:, None]
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0] * rng.uniform(0.5, 2, size)
    return Frame(rng.normal(size=size), axes, bends, rng.uniform(0.5, 1, size))


@given(st.integers(0, 2**30), st.integers(1, 8), st.integers(0, 7))
def test_compiled_whitening_is_invertible_and_equals_the_frame(seed, size, bending):
    rng = np.random.default_rng(seed)
    frames = [arbitrary_frame(rng, size, m) for m in (size - 1, min(bending, size - 1))]
    stacked, x = stack(frames, np.ones(2)), 4 * rng.normal(size=size)
    z, back = np.empty((2, size))
    transform(stacked, 1, x, z, True)
    transform(stacked, 1, z, back, False)
    np.testing.assert_allclose(z, frames[1].whiten(x[None])[0], atol=1e-9)
    np.testing.assert_allclose(back, x, atol=1e-7)


@pytest.mark.parametrize("propose", [ISIC._propose, differences])
def test_a_badly_tuned_kernel_keeps_exact_draws_exact(propose):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    density = Density(model, model.value_vars, model.initial_point(), {})
    modes = [
        Walker(np.zeros(2), 0, arbitrary_frame(rng, 2, 1), 1.5, rng.gamma(2, size=(5, 2)), 0.5, k)
        for k in range(2)
    ]
    modes[0].natural = replace(arbitrary_frame(rng, 2, 1), kinds=np.array([LOG, PLAIN]))
    modes[1].natural = Frame.linear(np.full(2, 0.6), 0.2 * np.eye(2))
    modes[1].natural = replace(modes[1].natural, kinds=np.array([LOG_ODDS, LOG_ODDS]))
    kernel, starts, ends = Kernel(modes, propose, 20, rng), rng.normal(size=(10_000, 2)), []
    for x in starts:
        modes[0].x, modes[0].level = x, density(x)
        ends.append(kernel.move(density, modes[0]).path[-1])
    ends = np.array(ends)
    assert np.mean(ends != starts) > 0.95
    assert stats.kstest(ends.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(np.sum(ends**2, axis=1), stats.chi2(2).cdf).pvalue > 0.01


def test_a_fitted_frame_straightens_a_ridge():
    along, across = np.random.default_rng(0).normal(size=(2, 2000))
    path = np.column_stack([along**2 + 0.05 * across, along])
    assert fit(path, np.eye(2), np.ones(2)).log_volume == pytest.approx(np.log(0.05), abs=0.2)


@given(st.floats(0.01, 50), st.floats(1.01, 6), st.floats(0.5, 10))
def test_allowances_invert_the_tsallis_and_metropolis_rules(worsening, h, temperature):
    tsallis = (1 - (1 - h) * worsening / temperature) ** (1 / (1 - h))
    assert tsallis_allowance(tsallis, h, temperature) == pytest.approx(worsening)
    metropolis = np.exp(-worsening / temperature)
    assert tsallis_allowance(metropolis, 1, temperature) == pytest.approx(worsening)
