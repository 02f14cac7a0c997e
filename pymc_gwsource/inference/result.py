"""Assembles the `DataTree` that `gw.invert` returns."""

from importlib.metadata import version

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from ..ops import INTERPRETED
from ..runs.dataset import input_variables
from ..site.points import points_to_coords
from ..surrogates.base import Surrogate
from .graph import INPUTS, PREDICTIONS, CutModel
from .sampling import Draws

_QUIETLY = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
_STAT_NAMES = {"logp": "lp", "depth": "tree_depth", "mean_tree_accept": "acceptance_rate"}


def named_draws(cut: CutModel, u: np.ndarray, y: np.ndarray) -> xr.Dataset:
    """The model's free variables, labelled, from `u` and `y` as (chain, draw, ...)."""
    values = cut.named(u.reshape(-1, u.shape[-1]), y.reshape(-1, y.shape[-1]))
    coords, dims = coords_and_dims_for_inferencedata(cut.original)
    return dict_to_dataset(
        {name: value.reshape(u.shape[:2] + value.shape[1:]) for name, value in values.items()},
        coords=coords,
        dims=dims,
        inference_library=pm,
    )


def assemble(
    cut: CutModel,
    surrogate: Surrogate,
    draws: Draws,
    posterior: xr.Dataset,
    x: np.ndarray,
    prior: np.ndarray,
    rng: np.random.Generator,
) -> xr.DataTree:
    """Every group but the record of the checks; `x` holds the simulator's inputs for each draw."""
    sample = ("chain", "draw")
    labels = {name: posterior[name] for name in sample}
    y = surrogate.predict(x)
    given = posterior.assign({PREDICTIONS: ((*sample, "point"), y)})
    tree = xr.DataTree.from_dict({"posterior": given})
    if cut.model.observed_RVs:
        pm.compute_log_likelihood(tree, model=cut.model, **_QUIETLY)
        pm.sample_posterior_predictive(
            tree, model=cut.model, random_seed=rng, extend_inferencedata=True, **_QUIETLY
        )
    if derived := [var.name for var in cut.model.deterministics if var.name != INPUTS]:
        values = pm.compute_deterministics(given, var_names=derived, model=cut.model, **_QUIETLY)
        posterior = posterior.merge(values).assign_attrs(posterior.attrs)
    tree["posterior"] = posterior
    stats = draws.stats.rename({old: new for old, new in _STAT_NAMES.items() if old in draws.stats})
    tree["sample_stats"] = stats.drop_attrs().assign(mode=(sample, draws.mode))
    tree["prior"] = named_draws(
        cut, prior[None], np.broadcast_to(y[0, 0], (1, len(prior), y.shape[-1]))
    )
    tree["simulator_inputs"] = xr.Dataset(input_variables(surrogate.inputs, x, sample), labels)
    tree["simulator_prior_inputs"] = xr.Dataset(
        input_variables(surrogate.inputs, cut.inputs_at(prior)[None], sample)
    )
    tree["simulator_output"] = xr.Dataset(
        {"output": ((*sample, "point"), y)}, labels | points_to_coords(surrogate.points)
    )
    tree["surrogate"] = surrogate.to_dataset()
    tree.attrs = {"pymc_gwsource_version": version("pymc-gwsource"), "format_version": 1}
    return tree
