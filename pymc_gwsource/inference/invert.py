"""`gw.invert`: choose a method, find the modes, test the model, sample, and check the answer."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Apply
from threadpoolctl import threadpool_limits

from ..checks.tolerance import solver_tolerance
from ..ops import SimulatorOp
from ..runs.dataset import check_names
from ..runs.runner import Runner
from ..surrogates.base import Surrogate
from . import switches
from .cut_model import CutModel, forward_call, prior_inputs
from .ledger import Ledger
from .method import InversionError, Method, Task
from .result import assemble
from .surrogate.method import SurrogateMethod

MAX_INPUTS, MAX_POINTS = 200, 20_000
_DESIGN_DRAWS, _DESIGN_VALUES = 1000, 5_000_000
# A function without points shows its length in the first of these runs that succeeds.
_FIRST_RUNS = 12
_MISFITS = ["misfit", "structure"]


def invert(
    model: pm.Model | None = None,
    *,
    random_seed: int | None = None,
    max_runs: int | None = None,
    store: str | Path | None = None,
    surrogate: str | Surrogate = "gp",
    sampler: str | type = "nuts",
    draws: int | None = None,
    chains: int = 4,
    batch_size: int | None = None,
    executor: Executor | None = None,
    allow_misfit: bool = False,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample a model that calls a simulator, through a surrogate checked on fresh runs."""
    model = pm.modelcontext(model)
    node = _simulator_call(model)
    if chains < 2 or (draws is not None and draws < 10):
        raise ValueError(f"chains is {chains} and draws {draws}; the checks need 2 and 10.")
    seed = np.random.SeedSequence(random_seed).entropy
    assert isinstance(seed, int)
    inputs, design = prior_inputs(node, _DESIGN_DRAWS, np.random.default_rng(seed))
    check_names(inputs)
    varying = int((np.ptp(design, axis=0) > 0).sum())
    if varying == 0:
        raise ValueError("No input of the simulator depends on a variable of the model.")
    max_runs = max(1000, 60 * varying) if max_runs is None else max_runs
    make: Callable[[Task], Method] = partial(SurrogateMethod, surrogate=surrogate, sampler=sampler)

    simulator = node.op.simulator
    with (
        Runner(
            simulator, inputs, store=store, executor=executor, progressbar=progressbar
        ) as runner,
        Ledger(runner, max_runs, progressbar) as ledger,
        threadpool_limits(1),  # the matrices are small, and the runs need the cores
    ):
        # Seeded by what is stored too, so that a repeated call checks on new draws.
        rng = np.random.default_rng([seed, 1, len(runner.store.finished())])
        method = make(Task(ledger, design, rng, draws, chains, batch_size))
        cut = CutModel(model, node.op.size or _output_size(ledger, design))
        cut = switches.first_setting(cut, rng)
        fit = method.start(cut)
        sketch = fit.survey(-np.inf)
        assert sketch is not None
        branches = switches.weighty_branches(method, switches.Branch(cut, fit, sketch), rng)
        posteriors = [branch.fit.sample() for branch in branches]
        verdicts = solver_tolerance(branches[-1].cut, posteriors[-1], ledger)
        posterior, settings = switches.mixture(branches, posteriors, rng)
        result = assemble(cut, ledger, posterior, settings, verdicts, rng)
    result.attrs |= {
        "method": "surrogate",
        "random_seed": str(seed),
        "sampler": getattr(sampler, "__name__", str(sampler)),
    }
    _raise_failures(result, allow_misfit, resumable=store is not None)
    return result


def _simulator_call(model: pm.Model) -> Apply:
    """The model's one call of a simulator; refuses a model that no method takes."""
    node = forward_call(model)
    if node is None or not isinstance(node.op, SimulatorOp):
        raise ValueError(
            "The model calls no simulator. Pass its variables to one, as in "
            "`c = simulator(K=K, ...)`; a model on a fitted surrogate is for pm.sample."
        )
    discrete = [rv for rv in model.free_RVs if not rv.dtype.startswith("float")]
    if others := [rv.name for rv in discrete if not isinstance(rv.owner.op, pm.Bernoulli)]:
        raise ValueError(
            f"The variable(s) {others} are discrete, and gw.invert takes continuous ones and "
            "pm.Bernoulli switches. Sum them out, or invert each alternative separately."
        )
    if flat := [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]:
        raise ValueError(
            f"The prior(s) of {flat} are improper, and gw.invert starts from draws of the "
            "priors. Give proper ones, such as pm.Uniform or pm.LogNormal."
        )
    return node


def _output_size(ledger: Ledger, design: np.ndarray) -> int:
    runner = ledger.runner
    runs = runner.store.finished()
    if all(run.output is None for run in runs):
        runs = runner.run(design[: min(_FIRST_RUNS, ledger.left)])
    return next(run.output.size for run in runs if run.output is not None)


def _raise_failures(result: xr.DataTree, allow_misfit: bool, resumable: bool) -> None:
    checks = result["checks"].to_dataset()[["passed", "message"]].to_dataframe()
    failed = checks["message"][~checks["passed"]]
    if allow_misfit:
        failed = failed.drop(_MISFITS, errors="ignore")
    if failed.empty:
        return
    lines = [
        f"gw.invert cannot vouch for the posterior after {result.attrs['simulator_runs']} runs.",
        *(f"- {message}" for message in failed),
    ]
    if "simulator" in failed or "modes" in failed:
        lines.append("Call again to go on." if resumable else "Raise max_runs; store= keeps runs.")
    elif failed.index.isin(_MISFITS).any():
        lines.append("Revise the model or its errors, or accept this with allow_misfit=True.")
    raise InversionError("\n".join([*lines, "This error's `result` holds the draws."]), result)
