"""Space-filling designs."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.stats import qmc

from ..forward import Input, flatten, labels
from ..simulators.base import BaseSimulator
from .dataset import check_names, to_dataset
from .runner import Runner
from .workers import DaskClient

MAX_RUNS = 1_000_000
Bounds = Mapping[str, tuple[ArrayLike, ArrayLike]]


def run_design(
    simulator: BaseSimulator,
    bounds: Bounds,
    n: int = 400,
    *,
    random_seed: int | None = None,
    store: str | Path | None = None,
    executor: Executor | DaskClient | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Run a simulator on a Latin hypercube, on all cores.

    Args:
        simulator: What to run.
        bounds: ``(lower, upper)`` for each input, as numbers or arrays. Equal bounds fix one.
        n: The number of runs.
        random_seed: Fixes the design. With a store it defaults to 0, so that a repeated call
            finds its runs.
        store: A folder that keeps each run as it ends. Runs found there are not made again,
            bar up to four that show a function to be unchanged. A run that was lost to an
            outage, such as a time-out or a full disk, is not kept.
        executor: A `concurrent.futures.Executor` or a Dask client.
        progressbar: Whether to show progress.

    Returns:
        The inputs by ``run``, ``output`` by ``run`` and ``point``, and ``failed`` and
        ``message`` by ``run``. A failed run's output is NaN, and no surrogate trains on it.
    """
    if not isinstance(simulator, BaseSimulator):
        raise TypeError(
            f"simulator is a {type(simulator).__name__}. Wrap a function as gw.Simulator(fn)."
        )
    if not (isinstance(n, int | np.integer) and 1 <= n <= MAX_RUNS):
        raise ValueError(f"n must be a whole number from 1 to {MAX_RUNS:,}, not {n!r}.")
    inputs, lower, upper = _ranges(simulator, bounds)
    if random_seed is None and store is not None:
        random_seed = 0
    unit = _latin_hypercube(n, lower.size, np.random.default_rng(random_seed))
    vectors = lower + unit * (upper - lower)
    with Runner(
        simulator, inputs, store=store, executor=executor, progressbar=progressbar
    ) as runner:
        runs = runner.run(vectors)
    if failed := [run for run in runs if run.output is None]:
        outages = sum(run.outage for run in failed)
        retry = f"{outages} met an outage, and another call retries them. " if outages else ""
        warnings.warn(
            f"{len(failed)} of {n} runs failed and will not be trained on; see runs['message']. "
            f"{retry}The first said: {failed[0].message}",
            stacklevel=2,
        )
    return to_dataset(inputs, simulator.points, runs)


def _latin_hypercube(n: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Strata paired as in a Sobol' sequence, which covers each pair of inputs evenly too."""
    sobol = qmc.Sobol(size, rng=rng).random_base2(int(n - 1).bit_length())[:n]
    return (sobol.argsort(axis=0).argsort(axis=0) + rng.random((n, size))) / n


def _ranges(
    simulator: BaseSimulator, bounds: Bounds
) -> tuple[dict[str, Input], np.ndarray, np.ndarray]:
    inputs, lows, highs = {}, {}, {}
    for name in simulator.input_names(bounds):
        spec = simulator.inputs.get(name, Input())
        try:
            low, high = np.broadcast_arrays(*(np.asarray(end, float) for end in bounds[name]))
            shape = low.shape if spec.shape is None else spec.shape
            lows[name], highs[name] = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds[{name!r}] is {bounds[name]!r}. Give (lower, upper), each a number or an "
                f"array of the input's shape{'' if spec.shape is None else f', {spec.shape}'}."
            ) from None
        inputs[name] = replace(spec, shape=shape)
    if not inputs:
        raise ValueError("The simulator has no inputs to vary. Mark some with gw.Unknown.")
    check_names(inputs)
    lower, upper = flatten(inputs, lows), flatten(inputs, highs)
    for label, low, high in zip(labels(inputs), lower, upper, strict=True):
        if not (np.isfinite([low, high]).all() and low <= high):
            raise ValueError(
                f"The bounds of {label} are ({low}, {high}). Give finite numbers, lower first."
            )
    return inputs, lower, upper
