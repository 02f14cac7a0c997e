"""Every private or undocumented name of PyMC, PyTensor and nutpie that the package uses.

Each has a test in tests/test_internals.py, which is where an upgrade should break first.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pyarrow
import pymc as pm
import xarray as xr
from pytensor.compile import Function

_STATS = ("logp", "diverging", "depth", "n_steps", "energy", "step_size", "mean_tree_accept")


def nuts(
    density: Callable[[np.ndarray], tuple[float, np.ndarray]],
    starts: np.ndarray,
    *,
    draws: int,
    tune: int,
    seed: int,
    cores: int = 1,
    target_accept: float = 0.8,
    maxdepth: int = 8,
    **nutpie_options: object,
) -> tuple[np.ndarray, xr.Dataset]:
    """Draws as (chain, draw, unknown) by nutpie's NUTS, and their statistics.

    ``left_support`` marks those of the ``diverging`` whose trajectory met a density of zero.

    Args:
        density: Gives the log density and its gradient, and may be called from `cores` threads.
            A value that is not finite ends the trajectory. What it raises comes out as itself.
        starts: A row per chain. Standard normal draws replace one that nutpie cannot use.
    """
    import nutpie  # which takes a second or two
    from nutpie.compiled_pyfunc import from_pyfunc

    size = starts.shape[1]
    errors: list[BaseException] = []

    def guarded(z: np.ndarray) -> tuple[float, np.ndarray]:
        if errors:
            raise RuntimeError("Sampling was stopped.")
        try:
            logp, gradient = density(z)
        except BaseException as error:
            errors.append(error)
            raise
        return float(logp), gradient

    # A call of nutpie for each chain, since it cannot give each its own start; and none from the
    # main thread, where it would answer Ctrl-C with the draws so far.
    def chain(start: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        untried = [np.array(start, float)]
        target = from_pyfunc(
            size,
            lambda: guarded,
            lambda *seeds: lambda z: {"z": z.copy()},
            [np.dtype(float)],
            [(size,)],
            ["z"],
            make_initial_point_fn=lambda _: untried.pop() if untried else rng.normal(size=size),
        )
        trace = nutpie.sample(
            target, draws=draws, tune=tune, chains=1, cores=1, seed=int(rng.integers(2**31)),
            target_accept=target_accept, maxdepth=maxdepth, progress_bar=False,
            return_raw_trace=True, **nutpie_options,
        )  # fmt: skip
        (values,), (stats,) = trace.get_arrow_trace()
        z = np.array(pyarrow.array(values.column("z")).flatten()).reshape(-1, size)
        messages = stats.column("divergence_message").to_pylist()
        found = {"z": z, "left_support": np.array(["-inf" in (text or "") for text in messages])}
        return found | {name: np.array(stats.column(name).to_pylist()) for name in _STATS}

    with ThreadPoolExecutor(cores) as pool:
        try:
            chains = list(pool.map(chain, starts, np.random.default_rng(seed).spawn(len(starts))))
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors[0]
    kept = {name: np.array([each[name][tune:] for each in chains]) for name in chains[0]}
    labels = {"chain": np.arange(len(starts)), "draw": np.arange(draws)}
    return kept.pop("z"), xr.Dataset({name: (tuple(labels), kept[name]) for name in kept}, labels)


def jitted(function: Function) -> Callable[..., tuple[np.ndarray, ...]] | None:
    """The numba function inside `function`, which takes its inputs and nothing else.

    None under another backend, or if the graph has shared variables.
    """
    native = getattr(function.vm, "jit_fn", None)
    stateless = not any(each.implicit for each in function.maker.inputs)
    return native if stateless and numba.extending.is_jitted(native) else None


def without_initvals(model: pm.Model) -> pm.Model:
    """A view of `model` that PyMC can copy, which it refuses to do with starting values."""
    plain = object.__new__(type(model))
    vars(plain).update(vars(model))
    plain.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    return plain
