"""Assembles the `DataTree` that `gw.invert` returns."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from ..checks.misfit import fit_verdict
from ..checks.verdicts import Verdict, Verdicts
from ..forward import Inputs, inputs_to_json
from ..likelihood.error_model import measurements_group
from ..ops import INTERPRETED
from ..runs.dataset import input_variables, points_or_default
from ..site.points import points_to_coords
from .cut_model import GRID_ERROR, PREDICTIONS, CutModel
from .ledger import Ledger
from .method import Posterior

FORMAT_VERSION = 1
_SAMPLE = ("chain", "draw")
_STAT_NAMES = {"logp": "lp", "depth": "tree_depth", "mean_tree_accept": "acceptance_rate"}
_PRIOR_DRAWS, _FEWEST_DRAWS = 500, 100
# Draws are thinned until the unknowns and inputs of all of them are this many numbers, and a
# variable with over `_LARGE` elements is kept in single precision. A result stays near 100 MB.
_MOST_VALUES, _LARGE = 15_000_000, 200


def assemble(
    cut: CutModel,
    ledger: Ledger,
    posterior: Posterior,
    settings: np.ndarray,
    verdicts: list[Verdict],
    rng: np.random.Generator,
) -> xr.DataTree:
    """`settings` has the switches of each draw; `verdicts` are added to the method's own."""
    simulator, inputs = ledger.runner.simulator, ledger.runner.inputs
    points = points_or_default(simulator.points, cut.size)
    chains, draws, unknowns = posterior.u.shape
    room = max(_MOST_VALUES // (unknowns + sum(i.size for i in inputs.values())), _FEWEST_DRAWS)
    kept = slice(None, None, -(-chains * draws // room))
    u, y = posterior.u[:, kept], posterior.y[:, kept]
    labels = {"chain": np.arange(chains), "draw": np.arange(u.shape[1])}
    stats = posterior.stats.isel(draw=kept).drop_attrs().assign_coords(labels)
    stats = stats.rename({old: new for old, new in _STAT_NAMES.items() if old in stats})

    at_draws = cut.given(settings[:, kept].reshape(u[..., 0].size, len(cut.setting)))
    tree = _standard_groups(at_draws, u, y, rng)
    tree["simulator_inputs"] = _inputs(at_draws, inputs, u).assign_coords(labels)
    tree["simulator_inputs"].attrs = {"inputs": inputs_to_json(inputs)} | simulator.description()
    prior, prior_settings = cut.joint_prior(y[0, 0], min(_PRIOR_DRAWS, room // 2), rng)
    at_prior = cut.given(prior_settings)
    typical = np.broadcast_to(y[0, 0], (1, len(prior), cut.size))
    tree["prior"] = _stored(_named(at_prior, prior[None], typical))
    tree["simulator_prior_inputs"] = _inputs(at_prior, inputs, prior[None])

    y = cut.corrected(u, y)
    output = xr.Dataset({"output": ((*_SAMPLE, "point"), y)}, labels | points_to_coords(points))
    if cut.has_grid_error:
        stats[GRID_ERROR] = _SAMPLE, u[..., -1]
        output["grid_change"] = "point", cut.grid_change
    tree["sample_stats"], tree["simulator_output"] = stats, output
    for name, group in (
        posterior.groups | {"measurements": measurements_group(cut.original)}
    ).items():
        if group is not None:
            tree[name] = group

    misfit = fit_verdict(tree, cut.original, y, points)
    tree["checks"] = _as_dataset(Verdicts([*posterior.verdicts, *verdicts, misfit]).table)
    tree["rounds"] = _as_dataset(pd.DataFrame(ledger.rounds).rename_axis("round"))
    failed = sum(run.output is None for run in ledger.runner.store.finished())
    tree.attrs = {
        "pymc_gwsource_version": version("pymc-gwsource"),
        "pymc_version": pm.__version__,
        "arviz_version": version("arviz"),
        "format_version": FORMAT_VERSION,
        "model": cut.original.str_repr(),
        "approximate": int(posterior.approximate),
        "simulator_runs": ledger.total,
        "new_simulator_runs": ledger.spent + ledger.runner.repeated_runs,
        "failed_runs": failed + ledger.other_failures,
    }
    if np.isfinite(posterior.log_evidence):
        tree.attrs["log_evidence"] = float(posterior.log_evidence)
    return tree


def _as_dataset(table: pd.DataFrame) -> xr.Dataset:
    dim = table.index.name
    columns = {name: (dim, np.array(table[name].tolist())) for name in table.columns}
    return xr.Dataset(columns, {dim: table.index.tolist()})


def _stored(draws: xr.Dataset) -> xr.Dataset:
    """The user's own variables, with the large ones in single precision."""
    draws = draws.drop_vars(GRID_ERROR, errors="ignore")
    large = [n for n, v in draws.data_vars.items() if v[0, 0].size > _LARGE and v.dtype == float]
    return draws.assign({name: draws[name].astype(np.float32) for name in large})


def _inputs(cut: CutModel, inputs: Inputs, u: np.ndarray) -> xr.Dataset:
    x = cut.inputs_at(u.reshape(-1, u.shape[-1])).reshape(*u.shape[:2], -1)
    return _stored(xr.Dataset(input_variables(inputs, x, _SAMPLE)))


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
    if "constant_data" in tree.children:
        own = [name for name in tree["constant_data"].data_vars if name in cut.original.named_vars]
        tree["constant_data"] = tree["constant_data"].to_dataset()[own]
    if derived := [variable.name for variable in cut.original.deterministics]:
        values = pm.compute_deterministics(given, var_names=derived, **options)
        posterior = posterior.assign(values.data_vars)
    tree["posterior"] = _stored(posterior)
    return tree


@contextmanager
def _silenced() -> Iterator[None]:
    """Predictive sampling has no option against its log line. A potential, of which it warns,
    has already acted on the draws."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The effect of Potentials")
            yield
    finally:
        logger.setLevel(level)
