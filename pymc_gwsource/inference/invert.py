"""`gw.invert`: choose a method, find the modes, test the model, sample, and check the answer."""

import sys
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Apply, Constant
from threadpoolctl import threadpool_limits

from ..checks.structure.verdict import STRUCTURE_RUNS, grid_change, structure
from ..checks.tolerance import solver_tolerance
from ..checks.verdicts import Verdict
from ..forward import Input
from ..likelihood.error_model import error_model
from ..ops import SimulatorOp, draw_values
from ..runs.dataset import check_names
from ..runs.runner import Runner
from ..simulators.base import BaseSimulator
from ..surrogates.base import Surrogate
from . import switches
from .cut_model import CutModel, forward_call, prior_inputs
from .ensemble.method import ENSEMBLE_RUNS, EnsembleMethod
from .gradient.method import GradientMethod
from .ledger import Ledger
from .method import InversionError, Method, Task
from .result import assemble
from .surrogate.method import SurrogateMethod
from .switches import MAX_SWITCHES

METHODS = ("surrogate", "gradient", "ensemble")
MAX_UNKNOWNS, MAX_POINTS = 200_000, 20_000
# Past this many varying inputs a surrogate needs thousands of runs.
_MOST_FOR_A_SURROGATE = 50
_DESIGN_DRAWS, _FEWEST_DESIGN_DRAWS, _DESIGN_VALUES = 300, 20, 200_000
# A function without points shows its length in the first of these runs that succeeds.
_FIRST_RUNS = 12
# A search that has taken the first of these is long; the second leaves it room for a last batch.
_LONG_SEARCH, _PAUSE_RUNS = 250, 330
_MISFITS = ["misfit", "structure"]


def invert(
    model: pm.Model | None = None,
    *,
    method: str | None = None,
    quick: bool = False,
    random_seed: int | None = None,
    max_runs: int | None = None,
    store: str | Path | None = None,
    surrogate: str | Surrogate | None = None,
    sampler: str | type | None = None,
    draws: int | None = None,
    chains: int = 4,
    batch_size: int | None = None,
    executor: Executor | None = None,
    grid_error: bool | None = None,
    allow_misfit: bool = False,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample a model that calls a simulator, and check the answer.

    Args:
        model: Calls one simulator once. Its unknowns are continuous, with proper priors, or
            `pm.Bernoulli` switches.
        method: ``"surrogate"``, ``"gradient"`` or ``"ensemble"``. By default a surrogate serves
            up to 50 varying input values; for more, the gradient method if the simulator has a
            gradient, and otherwise the ensemble method.
        quick: Return the normal approximation at the modes, which is labelled approximate.
        random_seed: Makes the result repeatable.
        max_runs: The most simulator runs that this call may make, not counting those found in
            the store. By default 60 for each input value and at least 1,000 for a surrogate,
            1,100 for an ensemble, and no limit for the gradient method. Each switch adds as
            many again.
        store: A folder that keeps every run, so that a stopped job resumes. A surrogate learns
            from all of them, whatever the priors and likelihood. The gradient method's runs take
            milliseconds, and are not kept.
        surrogate: For that method: ``"gp"`` (the default), ``"dcn"``, ``"sae"``, or an instance
            such as ``gw.DCN((64, 64))``.
        sampler: For a surrogate: ``"nuts"`` (the default), ``"isic"``, ``"chsip"``, or a PyMC
            step method class.
        draws: Draws per chain; longer chains are thinned to this. By default 1,000 from a
            surrogate, and otherwise 250 or as many more as convergence takes.
        chains: The number of chains.
        batch_size: Runs per round; by default half the number of input values and at least 6 for
            a surrogate, and 50 for an ensemble. More keeps more workers busy.
        executor: A `concurrent.futures.Executor` or a Dask client, for the runs.
        grid_error: Whether the estimated error of a `gw.Aquifer`'s grid widens the answer. By
            default it does if the likelihood is `gw.Measurements` with a model error.
        allow_misfit: Record, instead of raising, that the model cannot explain the data, or
            that they favour something that it lacks.
        progressbar: Whether to print a line per round.

    Returns:
        ArviZ's usual groups, and ``checks``, ``rounds``, ``simulator_inputs`` and
        ``simulator_output``. Its ``attrs`` give the ``method``, whether it is ``approximate``,
        the ``log_evidence``, and every run in ``simulator_runs``.

    Raises:
        InversionError: A check failed, or the runs ran out before all passed.
    """
    model = pm.modelcontext(model)
    node = _simulator_call(model)
    if chains < 2 or (draws is not None and draws < 10):
        raise ValueError(f"chains is {chains} and draws {draws}; the checks need 2 and 10.")
    simulator, seed = node.op.simulator, np.random.SeedSequence(random_seed).entropy
    assert isinstance(seed, int)
    inputs, design, switch_count = _design(model, node, seed)
    varying = int((np.ptp(design, axis=0) > 0).sum())
    if varying == 0:
        raise ValueError("No input of the simulator depends on a variable of the model.")
    method = _method(method, simulator, varying, wants_surrogate=bool(surrogate or sampler))
    make: Callable[[Task], Method]
    if method == "surrogate":
        make = partial(SurrogateMethod, surrogate=surrogate or "gp", sampler=sampler or "nuts")
        budget = max(1000, 60 * varying)
    elif method == "gradient":
        make, budget, store = GradientMethod, sys.maxsize, None
    else:
        make, budget = EnsembleMethod, ENSEMBLE_RUNS
    max_runs = budget * (1 + switch_count) if max_runs is None else max_runs
    if grid_error is None:
        grid_error = _expects_model_error(model)
    grid_error = grid_error and simulator.halved() is not None

    with (
        Runner(
            simulator, inputs, store=store, executor=executor, progressbar=progressbar
        ) as runner,
        Ledger(runner, max_runs, progressbar, executor) as ledger,
        threadpool_limits(1),  # the matrices are small, and the runs need the cores
    ):
        # Seeded by what is stored too, so that a repeated call checks on new draws.
        rng = np.random.default_rng([seed, 1, len(runner.store.finished())])
        engine = make(Task(ledger, design, rng, draws, chains, batch_size))
        cut = CutModel(model, node.op.size or _output_size(ledger, design), grid_error)
        impatient = method == "surrogate" and hasattr(simulator, "linearise") and not allow_misfit
        branches, tested = _survey(engine, cut, ledger, rng, impatient)
        verdicts = [tested]
        if quick or not (tested.passed or allow_misfit):
            posteriors = [branch.fit.glance() for branch in branches]
        else:
            ledger.reserved = int(simulator.tightened() is not None)
            posteriors = [branch.fit.sample() for branch in branches]
            ledger.reserved = 0
        verdicts += solver_tolerance(branches[-1].cut, posteriors[-1], ledger)
        ledger.doing = "result"
        result = assemble(cut, ledger, *switches.mixture(branches, posteriors, rng), verdicts, rng)
        checks = result["checks"].to_dataset()
        for message in checks["message"][~checks["checked"]].to_numpy():
            ledger.say(message)
    result.attrs |= {
        "method": method,
        "random_seed": str(seed),
        "sampler": "none" if result.attrs["approximate"] else _name(sampler or "nuts"),
    }
    _raise_failures(result, allow_misfit, resumable=store is not None)
    return result


def _survey(
    method: Method, cut: CutModel, ledger: Ledger, rng: np.random.Generator, impatient: bool
) -> tuple[list[switches.Branch], Verdict]:
    """The modes of each setting of the switches that matters, and the test of structure.

    A wrong model can stall a surrogate's search. If `impatient`, a long one pauses for that test.
    """
    held = STRUCTURE_RUNS if ledger.runner.simulator.halved() else 0
    pause = max(held, ledger.max_runs - _PAUSE_RUNS) if impatient else held
    fit = method.start(cut := switches.first_setting(cut, rng))

    def surveyed(reserved: int) -> switches.Branch:
        ledger.reserved = reserved
        sketch, ledger.reserved = fit.survey(-np.inf), 0
        if sketch is None:
            raise ValueError(
                "The model's log density is not finite at any prior draw. Check the observed "
                "values and the likelihood; it must stay finite for predictions at or a little "
                "below zero."
            )
        return switches.Branch(cut, fit, sketch)

    def tested(branch: switches.Branch) -> Verdict:
        ledger.doing = "structure"
        verdict = structure(branch.cut, branch.sketch, ledger, rng)
        ledger.record("structure")
        return verdict

    first = surveyed(pause)
    if cut.has_grid_error and not isinstance(
        change := grid_change(cut, first.sketch.centre, ledger), str
    ):
        cut.grid_change = change
        first = surveyed(pause)
    if pause > held and ledger.spent >= _LONG_SEARCH:
        if not (verdict := tested(first)).passed:
            return [first], verdict
        first = surveyed(held)
    ledger.reserved = held
    branches, ledger.reserved = switches.weighty_branches(method, first, rng), 0
    return branches, tested(branches[0])


def _design(model: pm.Model, node: Apply, seed: int) -> tuple[dict[str, Input], np.ndarray, int]:
    """The simulator's inputs, prior draws of them, and the number of switches."""
    sizes = [each.size for each in draw_values(model.free_RVs, 1, 0)]
    count = sum(n for n, rv in zip(sizes, model.free_RVs, strict=True) if "float" not in rv.dtype)
    if sum(sizes) > MAX_UNKNOWNS or count > MAX_SWITCHES or (node.op.size or 0) > MAX_POINTS:
        raise ValueError(
            f"The model has {sum(sizes):,} unknowns, {count} switches and {node.op.size} points; "
            f"gw.invert takes up to {MAX_UNKNOWNS:,}, {MAX_SWITCHES} and {MAX_POINTS:,}. Give a "
            "field fewer terms, join suspects, or thin the samples."
        )
    values = prior_inputs(node, 1, np.random.default_rng(seed))[1].size
    draws = int(np.clip(_DESIGN_VALUES // values, _FEWEST_DESIGN_DRAWS, _DESIGN_DRAWS))
    inputs, design = prior_inputs(node, draws, np.random.default_rng(seed))
    check_names(inputs)
    return inputs, design, count


def _method(
    given: str | None, simulator: BaseSimulator, varying: int, wants_surrogate: bool
) -> str:
    if given is None:
        if wants_surrogate or varying <= _MOST_FOR_A_SURROGATE:
            return "surrogate"
        return "gradient" if getattr(simulator, "differentiable", False) else "ensemble"
    if given not in METHODS:
        raise ValueError(f"method is {given!r}. Choose one of {list(METHODS)}.")
    if wants_surrogate and given != "surrogate":
        raise ValueError(f"surrogate= and sampler= are not for method={given!r}. Leave them out.")
    return given


def _expects_model_error(model: pm.Model) -> bool:
    found = (error_model(variable, model) for variable in model.observed_RVs)
    return any(each and not isinstance(each.share, Constant) for each in found)


def _name(sampler: str | type) -> str:
    return getattr(sampler, "__name__", str(sampler))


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
    if failed.index.isin(["simulator", "modes", "halves"]).any():
        lines.append("Call again to go on." if resumable else "Raise max_runs; store= keeps runs.")
    elif failed.index.isin(_MISFITS).any():
        lines.append("Revise the model or its errors, or accept this with allow_misfit=True.")
    raise InversionError("\n".join([*lines, "This error's `result` holds the draws."]), result)
