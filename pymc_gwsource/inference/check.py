"""`gw.check`: verdicts on any posterior."""

from concurrent.futures import Executor

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ..checks.agreement import CHECK_DRAWS, agreement, failing_region, log_weights, trained_range
from ..checks.convergence import convergence
from ..checks.misfit import fit_verdict, gross_error, some_residuals
from ..checks.verdicts import Verdict, Verdicts, not_checked
from ..forward import flatten, unflatten
from ..ops import SimulatorOp
from ..runs.runner import Runner
from ..simulators.base import BaseSimulator
from ..surrogates.files import load_surrogate
from .cut_model import GRID_ERROR, CutModel, forward_call, prior_inputs

_MAX_DRAWS_PER_CHAIN = 250


def check(
    idata: xr.DataTree,
    model: pm.Model | None = None,
    simulator: BaseSimulator | None = None,
    *,
    random_seed: int | None = None,
    executor: Executor | None = None,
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
    stats = idata["sample_stats"].to_dataset() if "sample_stats" in idata.children else xr.Dataset()
    # A switch that the data have settled never moves, and that is no fault.
    continuous = [rv.name for rv in model.free_RVs if rv.dtype.startswith("float")]
    found = convergence(posterior[continuous], stats)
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
    if grid_error := GRID_ERROR in stats:
        posterior[GRID_ERROR] = stats[GRID_ERROR]
    # Without a surrogate, every draw that is looked at costs a run.
    kept = _MAX_DRAWS_PER_CHAIN if surrogate else -(-CHECK_DRAWS // posterior.sizes["chain"])
    posterior = posterior.isel(draw=slice(None, None, max(1, posterior.sizes["draw"] // kept)))

    if surrogate is None:
        assert simulator is not None
        inputs, x = prior_inputs(node, 1, rng)
        size, points = (
            node.op.size or simulator.run(**unflatten(inputs, x[0])).size,
            simulator.points,
        )
    else:
        inputs, size, points = surrogate.inputs, len(surrogate.points), surrogate.points
    cut = CutModel(model, size, grid_error)
    if grid_error:
        cut.grid_change = idata["simulator_output"]["grid_change"].to_numpy()
    u, settings = cut.unconstrained(posterior)
    x = cut.given(settings).inputs_at(u)

    rows, runs = np.arange(len(u)), []
    if surrogate is not None:
        rows = rng.choice(rows, min(len(u), CHECK_DRAWS), replace=False)
    if simulator is not None:
        own = {name: inputs[name] for name in simulator.input_names(inputs)}
        with Runner(simulator, own, executor=executor, progressbar=progressbar) as runner:
            runs = runner.run(flatten(own, unflatten(inputs, x[rows])))

    if surrogate is None:
        found.append(failing_region(runs))
        if any(run.output is None for run in runs):
            return Verdicts([*found, not_checked("misfit", "some of its runs failed.")])
        y = np.array([run.output for run in runs])
    else:
        y = surrogate.predict(x)
        found.append(trained_range(surrogate, x))
        if runs:
            weights = log_weights(cut.given(settings[rows]), u[rows], runs, y[rows])
            found += agreement(runs, weights, np.ones(len(rows)))
        else:
            found.append(not_checked("simulator", "give gw.check the simulator too."))
    y = cut.corrected(u, y).reshape(posterior.sizes["chain"], posterior.sizes["draw"], size)
    judged = xr.DataTree.from_dict({"posterior": posterior}), model, y, points
    return Verdicts([*found, _structure(idata, some_residuals(*judged)), fit_verdict(*judged)])


def _structure(idata: xr.DataTree, rows: pd.DataFrame | None) -> Verdict:
    """Only `gw.invert` tests it, so its verdict stands."""
    if "checks" in idata.children and "structure" in idata["checks"]["check"]:
        row = idata["checks"].to_dataset().sel(check="structure")
        return Verdict(*(row[field].item() for field in Verdict._fields))
    if reason := gross_error(rows):
        return Verdict("structure", False, np.nan, np.nan, reason)
    return not_checked("structure", "whether the model lacks something. gw.invert tests that.")
