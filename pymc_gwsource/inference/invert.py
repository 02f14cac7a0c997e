"""`gw.invert`: run, train, sample, and check the answer against the simulator."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from ..ops import SimulatorOp
from ..runs.dataset import check_names
from ..runs.runner import Runner
from ..steps.chsip import CHSIP
from ..steps.isic import ISIC
from ..surrogates.base import MIN_RUNS, Surrogate
from ..surrogates.files import KINDS
from .graph import forward_call, prior_inputs, refuse_unsupported
from .learning import Learner
from .numerics import numerical_verdicts
from .result import assemble
from .rounds import Ledger, Rounds

MAX_INPUTS, MAX_POINTS = 200, 20_000
# The modes are already found, so the step methods need no search of their own.
_SAMPLERS = {"nuts": None, "isic": partial(ISIC, walkers=1), "chsip": partial(CHSIP, walkers=1)}
_MISFITS = ["misfit", "grid"]


class InversionError(RuntimeError):
    """`gw.invert` could not vouch for its posterior.

    Attributes:
        result: The posterior as it stood, with the failed checks in its ``checks`` group.
    """

    def __init__(self, message: str, result: xr.DataTree | None = None) -> None:
        super().__init__(message)
        self.result = result


def invert(
    model: pm.Model | None = None,
    *,
    random_seed: int | None = None,
    max_runs: int | None = None,
    store: str | Path | None = None,
    surrogate: str | Surrogate = "gp",
    sampler: Any = "nuts",
    draws: int = 1000,
    chains: int = 4,
    batch_size: int | None = None,
    executor: Any = None,
    allow_misfit: bool = False,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample a model that calls a simulator, through a surrogate checked on fresh runs.

    Args:
        model: Has continuous unknowns with proper priors, and calls one simulator once.
        random_seed: Makes the result repeatable.
        max_runs: The most simulator runs that this call may make; by default 60 for each
            input value, and at least 1,000. Runs found in the store do not count.
        store: A folder that keeps every run. A later call learns from all of them, whatever
            its priors and likelihood, so a stopped job resumes.
        surrogate: ``"gp"``, ``"dcn"``, ``"sae"``, or an instance such as ``gw.DCN((64, 64))``.
        sampler: ``"nuts"``, ``"isic"``, ``"chsip"``, or a PyMC step method class.
        draws: Draws per chain. Chains that need longer to converge are thinned to this.
        chains: The number of chains.
        batch_size: Runs per round; by default half the number of input values, and at least 6.
            More keeps more workers busy, and costs more runs in all.
        executor: A `concurrent.futures.Executor` or a Dask client, for the runs.
        allow_misfit: Record, instead of raising, that the model cannot explain the data, or
            that they call for a finer grid.
        progressbar: Whether to print a line per round.

    Returns:
        ArviZ's usual groups, and ``checks``, ``check_runs``, ``rounds``, ``simulator_inputs``,
        ``simulator_output`` and ``surrogate``. ``attrs["simulator_runs"]`` counts every run.

    Raises:
        InversionError: A check failed, or the runs ran out before all passed.
    """
    model = pm.modelcontext(model)
    node = forward_call(model)
    if node is None or not isinstance(node.op, SimulatorOp):
        raise ValueError(
            "The model calls no simulator. Pass its variables to one, as in "
            "`c = simulator(K=K, ...)`; a model on a fitted surrogate is for pm.sample."
        )
    refuse_unsupported(model)
    if chains < 2 or draws < 10:
        raise ValueError(f"chains is {chains} and draws {draws}; the checks need 2 and 10.")
    step = _choose("sampler", sampler, _SAMPLERS) if isinstance(sampler, str) else sampler
    if isinstance(surrogate, str):
        surrogate = _choose("surrogate", surrogate, {k.lower(): v for k, v in KINDS.items()})
    surrogate = surrogate() if isinstance(surrogate, type) else copy.copy(surrogate)
    assert isinstance(surrogate, Surrogate)

    seed: Any = np.random.SeedSequence(random_seed).entropy
    inputs, design = prior_inputs(node, 1000, np.random.default_rng(seed))
    check_names(inputs)
    if design.shape[1] > MAX_INPUTS or (node.op.size or 0) > MAX_POINTS:
        raise ValueError(
            f"The simulator has {design.shape[1]} input values and {node.op.size} points; "
            f"gw.invert takes up to {MAX_INPUTS} and {MAX_POINTS:,}. Use zones in place of cells, "
            "or thin the samples."
        )
    varying = int((np.ptp(design, axis=0) > 0).sum())
    if varying == 0:
        raise ValueError("No input of the simulator depends on a variable of the model.")
    max_runs = max(1000, 60 * varying) if max_runs is None else max_runs
    batch_size = max(6, varying // 2) if batch_size is None else batch_size
    if max_runs < MIN_RUNS or batch_size < 4:
        raise ValueError(
            f"max_runs is {max_runs} and batch_size {batch_size}. Give at least {MIN_RUNS} and 4; "
            "an answer seldom takes under 70 runs, since its check alone takes 40."
        )

    with (
        Runner(
            node.op.simulator, inputs, store=store, executor=executor, progressbar=progressbar
        ) as runner,
        threadpool_limits(1),  # the matrices are small, and the runs need the cores
    ):
        # Seeded by what is stored too, so that a repeated call checks on new draws.
        rng = np.random.default_rng([seed, 1, len(runner.store.finished())])
        ledger = Ledger(runner, max_runs, progressbar)
        _first_runs(ledger, design, max(12, 4 * varying))
        learner = Learner(model, runner, rng)
        rounds = Rounds(
            learner, ledger, batch_size, surrogate, step=step, draws=draws, chains=chains
        )
        outcome = rounds.run()
        outcome.verdicts.extend(numerical_verdicts(learner, ledger, outcome))
        result = assemble(learner, ledger, outcome)
    result.attrs |= {
        "random_seed": str(seed),
        "sampler": getattr(sampler, "__name__", str(sampler)),
    }

    checks = result["checks"].to_dataset()[["passed", "message"]].to_dataframe()
    failed = checks["message"][~checks["passed"]].drop(_MISFITS * allow_misfit, errors="ignore")
    if len(failed):
        lines = [
            f"gw.invert cannot vouch for the posterior after {result.attrs['simulator_runs']} runs."
        ]
        lines += [f"- {message}" for message in failed]
        if "simulator" in failed or "modes" in failed:
            lines.append("Call again to go on." if store else "Raise max_runs; store= keeps runs.")
        elif failed.index.isin(_MISFITS).any():
            lines.append("Revise the model or its errors, or accept this with allow_misfit=True.")
        raise InversionError("\n".join([*lines, "This error's `result` holds the draws."]), result)
    return result


def _choose(what: str, name: str, options: dict[str, Any]) -> Any:
    if name.lower() not in options:
        raise ValueError(f"{what} is {name!r}. Choose one of {list(options)}.")
    return options[name.lower()]


def _first_runs(ledger: Ledger, design: np.ndarray, wanted: int) -> None:
    """Finish what a stopped job had planned, then run prior draws until enough have succeeded."""
    runner, store = ledger.runner, ledger.runner.store
    runner.run(np.array(store.unfinished()[: ledger.left]))
    stored = np.array([run.inputs for run in store.finished() if run.output is not None])
    if len(stored):
        # Stored runs stand in for the first design only if they span these priors.
        low, high = np.quantile(design, [0.02, 0.98], axis=0)
        if (np.ptp(stored.clip(low, high), axis=0) < (high - low) / 2).any():
            wanted += len(stored)
    design = np.array([x for x in design if store.find(x) is None])
    successes = len(stored)
    while (count := min(wanted - successes, ledger.left, len(design))) > 0:
        batch, design = np.split(design, [count])
        successes += sum(run.output is not None for run in runner.run(batch))
    if successes < MIN_RUNS:
        reason = next(run.message for run in store.finished() if run.output is None)
        raise InversionError(f"Only {successes} runs from the prior succeeded. One said: {reason}")
    ledger.record("prior")
