"""Assembles the `DataTree` that `gw.invert` returns."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from ..ops import INTERPRETED
from ..runs.dataset import input_variables
from ..site.points import points_to_coords
from .check import fit_verdict
from .graph import INPUTS, PREDICTIONS, CutModel
from .learning import Learner
from .rounds import Ledger, Outcome
from .verdicts import Verdicts

FORMAT_VERSION = 1
_SAMPLE = ("chain", "draw")
_STAT_NAMES = {"logp": "lp", "depth": "tree_depth", "mean_tree_accept": "acceptance_rate"}


def assemble(learner: Learner, ledger: Ledger, outcome: Outcome) -> xr.DataTree:
    cut, surrogate, draws = learner.cut, outcome.surrogate, outcome.draws
    x = outcome.x.reshape(*draws.mode.shape, -1)
    y = surrogate.predict(x)
    tree = _standard_groups(cut, draws.u, y, learner.rng)
    labels = {name: tree["posterior"][name] for name in _SAMPLE}
    stats = draws.stats.rename({old: new for old, new in _STAT_NAMES.items() if old in draws.stats})
    tree["sample_stats"] = stats.drop_attrs().assign(mode=(_SAMPLE, draws.mode))
    prior = learner.prior[None]
    tree["prior"] = _named(cut, prior, np.broadcast_to(y[0, 0], (*prior.shape[:2], y.shape[-1])))
    tree["simulator_inputs"] = xr.Dataset(input_variables(surrogate.inputs, x, _SAMPLE), labels)
    tree["simulator_prior_inputs"] = xr.Dataset(
        input_variables(surrogate.inputs, learner.density.inputs_at(learner.prior)[None], _SAMPLE)
    )
    tree["simulator_output"] = xr.Dataset(
        {"output": ((*_SAMPLE, "point"), y)}, labels | points_to_coords(surrogate.points)
    )
    tree["surrogate"] = surrogate.to_dataset()

    found = Verdicts(outcome.verdicts + fit_verdict(tree, cut.original, y, surrogate.points))
    tree["checks"] = _as_dataset(found.table)
    tested = np.reshape([run.inputs for run in outcome.runs], (-1, x.shape[-1]))
    tree["check_runs"] = xr.Dataset(input_variables(surrogate.inputs, tested, ("run",))).assign(
        log_weight=("run", outcome.log_weights)
    )
    tree["rounds"] = _as_dataset(pd.DataFrame(ledger.rounds).rename_axis("round"))
    tree.attrs = {
        "pymc_gwsource_version": version("pymc-gwsource"),
        "pymc_version": pm.__version__,
        "arviz_version": version("arviz"),
        "format_version": FORMAT_VERSION,
        "model": cut.original.str_repr(),
        "simulator_runs": ledger.total,
        "new_simulator_runs": ledger.max_runs - ledger.left,
        "failed_runs": sum(run.output is None for run in ledger.runner.store.finished()),
    }
    return tree


def _as_dataset(table: pd.DataFrame) -> xr.Dataset:
    dim = table.index.name
    columns = {name: (dim, np.array(table[name].tolist())) for name in table.columns}
    return xr.Dataset(columns, {dim: table.index.tolist()})


def _named(cut: CutModel, u: np.ndarray, y: np.ndarray) -> xr.Dataset:
    """The model's free variables, labelled, from `u` and `y` as (chain, draw, ...)."""
    values = cut.named(u.reshape(-1, u.shape[-1]), y.reshape(-1, y.shape[-1]))
    coords, dims = coords_and_dims_for_inferencedata(cut.original)
    return dict_to_dataset(
        {name: value.reshape(u.shape[:2] + value.shape[1:]) for name, value in values.items()},
        coords=coords,
        dims=dims,
        inference_library=pm,
    )


def _standard_groups(
    cut: CutModel, u: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> xr.DataTree:
    """The groups that PyMC computes, with the predictions `y` handed to it as known draws."""
    posterior = _named(cut, u, y)
    given = posterior.assign({PREDICTIONS: ((*_SAMPLE, f"{PREDICTIONS}_dim_0"), y)})
    tree = xr.DataTree.from_dict({"posterior": given})
    options = {"model": cut.model, "progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
    if cut.model.observed_RVs:
        pm.compute_log_likelihood(tree, **options)
        with _silenced():
            pm.sample_posterior_predictive(
                tree,
                freeze_vars=list(given.data_vars),
                random_seed=rng,
                extend_inferencedata=True,
                **options,
            )
    if derived := [
        variable.name for variable in cut.model.deterministics if variable.name != INPUTS
    ]:
        values = pm.compute_deterministics(given, var_names=derived, **options)
        posterior = posterior.assign(values.data_vars)
    tree["posterior"] = posterior
    return tree


@contextmanager
def _silenced() -> Iterator[None]:
    """Predictive sampling has no option against its log line."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
