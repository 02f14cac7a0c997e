"""`gw.check`: verdicts on any posterior."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..forward import flatten, unflatten
from ..ops import SimulatorOp
from ..runs.runner import Runner
from ..runs.store import Run
from ..simulators.base import BaseSimulator
from ..surrogates.files import load_surrogate
from . import verdicts
from .graph import CutModel, forward_call, prior_inputs
from .misfit import misfit
from .verdicts import CHECK_DRAWS, Verdict, Verdicts

_MAX_DRAWS_PER_CHAIN = 250


def log_weights(cut: CutModel, u: np.ndarray, runs: list[Run], y: np.ndarray) -> np.ndarray:
    """The simulator's log density at each row of `u`, less that given predictions `y`."""
    weights = np.full(len(runs), np.nan)
    if good := [i for i, run in enumerate(runs) if run.output is not None]:
        simulated = np.array([runs[i].output for i in good])
        if simulated.shape[1] != y.shape[1]:
            raise ValueError(
                f"The simulator gives {simulated.shape[1]} values and the surrogate "
                f"{y.shape[1]}. Give the simulator that the surrogate was trained on."
            )
        weights[good] = cut.logp_at(u[good], simulated) - cut.logp_at(u[good], y[good])
    return weights


def fit_verdict(idata: xr.DataTree, model: pm.Model, y: np.ndarray, points: Any) -> list[Verdict]:
    wells = misfit(idata, model, y, points)
    return [] if wells is None else [verdicts.fit(wells)]


def check(
    idata: xr.DataTree,
    model: pm.Model | None = None,
    simulator: BaseSimulator | None = None,
    *,
    random_seed: int | None = None,
    executor: Any = None,
    progressbar: bool = True,
) -> Verdicts:
    """Judge a posterior: converged, inside the trained range, true to the simulator and the data.

    Args:
        idata: The result of `pm.sample` or `gw.invert`.
        model: The model that it came from.
        simulator: If given, 40 fresh runs at posterior draws test the surrogate. A model
            that calls a simulator supplies its own.
        random_seed: Picks those draws.
        executor: A `concurrent.futures.Executor` or a Dask client, for the runs.
        progressbar: Whether to show progress.
    """
    model = pm.modelcontext(model)
    if not (isinstance(idata, xr.DataTree) and "posterior" in idata.children):
        raise TypeError("idata has no posterior. Give the result of pm.sample or gw.invert.")
    posterior = idata["posterior"].to_dataset()
    if missing := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(f"The posterior lacks {missing}. Give the model that it came from.")
    stats = idata["sample_stats"].to_dataset() if "sample_stats" in idata.children else None
    found = verdicts.convergence(posterior[[rv.name for rv in model.free_RVs]], stats)
    if (node := forward_call(model)) is None:
        if simulator is not None:
            raise ValueError("The model calls no surrogate to compare with the simulator.")
        return Verdicts(found)

    rng = np.random.default_rng(random_seed)
    if isinstance(node.op, SimulatorOp):
        simulator = simulator or node.op.simulator
        surrogate = load_surrogate(idata) if "surrogate" in idata.children else None
    else:
        surrogate = node.op.fitted.surrogate
    # Without a surrogate, every draw that is looked at costs a run.
    kept = _MAX_DRAWS_PER_CHAIN if surrogate else -(-CHECK_DRAWS // posterior.sizes["chain"])
    idata = idata.isel(draw=slice(None, None, max(1, posterior.sizes["draw"] // kept)))
    posterior = idata["posterior"].to_dataset()
    shape = (posterior.sizes["chain"], posterior.sizes["draw"], -1)

    if surrogate is None:
        assert simulator is not None
        inputs, x = prior_inputs(node, 1, rng)
        size = node.op.size or simulator.run(**unflatten(inputs, x[0])).size
        cut = CutModel(model, size)
        with Runner(simulator, inputs, executor=executor, progressbar=progressbar) as runner:
            runs = runner.run(cut.inputs_at(cut.unconstrained(posterior)))
        found.append(verdicts.failing_region(runs))
        if all(run.output is not None for run in runs):
            y = np.array([run.output for run in runs])
            found += fit_verdict(idata, model, y.reshape(shape), simulator.points)
        return Verdicts(found)

    cut = CutModel(model, len(surrogate.points))
    u = cut.unconstrained(posterior)
    x = cut.inputs_at(u)
    y = surrogate.predict(x)
    found.append(verdicts.trained_range(surrogate, x))
    if simulator is not None:
        rows = rng.choice(len(u), min(len(u), CHECK_DRAWS), replace=False)
        inputs = {name: surrogate.inputs[name] for name in simulator.input_names(surrogate.inputs)}
        with Runner(simulator, inputs, executor=executor, progressbar=progressbar) as runner:
            runs = runner.run(flatten(inputs, unflatten(surrogate.inputs, x[rows])))
        weights = log_weights(cut, u[rows], runs, y[rows])
        found += verdicts.agreement(runs, weights, np.ones(len(rows)))
    return Verdicts(found + fit_verdict(idata, model, y.reshape(shape), surrogate.points))
