"""Run several samplers on one model, and tabulate what each cost and achieved."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.smc.kernels import IMH
from pymc.step_methods.compound import BlockedStep, CompoundStep

from ..checks.convergence import convergence
from .chsip import CHSIP
from .isic import ISIC

BASELINE = "NUTS on the simulator"
COLUMNS = (
    *("status", "rank", "seconds", "sampling_seconds", "evaluations"),
    *("ess_bulk", "ess_tail", "ess_per_second", "r_hat", "divergences"),
)

_STEPS = {"ISIC": ISIC, "CHSIP": CHSIP, "DEMetropolisZ": pm.DEMetropolisZ}
_NUTS = {"NUTS": "pymc", "nutpie": "nutpie"}
_NAMES = (*_STEPS, *_NUTS, "SMC")


type Step = BlockedStep | CompoundStep | list[BlockedStep]
type Sampler = str | Step | Callable[[], Step]
type Entry = Sampler | tuple[Sampler, dict[str, Any]]


class Comparison(NamedTuple):
    """What `compare_samplers` returns: each sampler's result, and a table with a row for each."""

    results: dict[str, xr.DataTree]
    table: pd.DataFrame


class _Plan(NamedTuple):
    model: pm.Model
    sampler: Sampler
    #: The sampler's own arguments.
    options: dict[str, Any]


class _Run(NamedTuple):
    result: xr.DataTree
    sampling_seconds: float
    evaluations: float


def compare_samplers(
    model: pm.Model | Mapping[str, pm.Model],
    samplers: Sequence[Entry] | Mapping[str, Entry] = ("ISIC", "CHSIP", "NUTS", "DEMetropolisZ"),
    *,
    draws: int = 1000,
    chains: int = 4,
    cores: int = 1,
    random_seed: int | None = None,
    reference: xr.DataTree | xr.Dataset | None = None,
    truth: Mapping[str, ArrayLike] | None = None,
    baseline: pm.Model | tuple[pm.Model, dict[str, Any]] | None = None,
    **sample_kwargs: Any,
) -> Comparison:
    """Sample `model` with each of `samplers`, one after another.

    Args:
        model: Its free variables are the ones judged. With a dict of models, such as one on each
            surrogate, every sampler runs on every model, and rows read ``"ISIC on GP"``.
        samplers: A list of samplers, or a dict of them by label. A sampler is ``"ISIC"``,
            ``"CHSIP"``, ``"NUTS"`` (PyMC's), ``"nutpie"``, ``"DEMetropolisZ"``, ``"SMC"``, a step
            method, or a class or function that makes one inside the model. A pair
            ``(sampler, dict)`` gives that sampler its own arguments for ``pm.sample``, or for
            ``pm.sample_smc``.
        draws: Kept draws in each chain.
        chains: At least two, for R-hat.
        cores: Chains run at once.
        random_seed: Given to every sampler.
        reference: Draws from a trusted posterior.
        truth: The true value of some variables.
        baseline: The model on the simulator itself, which must have a gradient. NUTS samples it
            first, and if that converges its draws are the default `reference`. A pair
            ``(model, dict)`` gives it its own arguments.
        **sample_kwargs: Passed to ``pm.sample``, such as ``tune``. SMC does not get them.

    Returns:
        ``(results, table)``. The table's columns are described in ``docs/samplers.md``. A sampler
        that has not converged has no rank. One that raises has no result, and its error as status.
    """
    plans = _plans(model, samplers)
    if baseline is not None:
        if plans.pop(BASELINE, None):
            raise ValueError(f"{BASELINE!r} is the baseline's label. Give the other one another.")
        exact, own = baseline if isinstance(baseline, tuple) else (baseline, {})
        plans = {BASELINE: _Plan(exact, "NUTS", own)} | plans
    shared = {"draws": draws, "chains": chains, "cores": cores, "random_seed": random_seed}
    if min(plan.options.get("chains", chains) for plan in plans.values()) < 2:
        raise ValueError("chains must be 2 or more, because R-hat compares chains.")
    if isinstance(reference, xr.DataTree):
        reference = reference["posterior"].to_dataset()
    for each in dict.fromkeys(plan.model for plan in plans.values()):
        _check_targets(each, reference, truth)

    results = {}
    rows: dict[str, dict[str, Any]] = {}
    for label, (each, sampler, own) in plans.items():
        options = shared | {"progressbar": False, "compute_convergence_checks": False}
        start = time.perf_counter()
        try:
            with each:
                if sampler == "SMC":
                    run = _run_smc(options | own)
                else:
                    run = _run_mcmc(each, sampler, options | sample_kwargs | own)
        except Exception as error:  # the other samplers' results may have taken hours
            warnings.warn(f"Sampler {label!r} failed: {error!r}", stacklevel=2)
            rows[label] = {"status": f"failed: {error!r}"}
            continue
        seconds, posterior = time.perf_counter() - start, run.result["posterior"].to_dataset()
        results[label] = run.result
        rows[label] = {"seconds": seconds} | _diagnostics(run, [rv.name for rv in each.free_RVs])
        rows[label] |= _errors(posterior, reference, truth)
        if label == BASELINE and baseline is not None and reference is None:
            if rows[label]["status"] == "converged":
                reference = posterior
            else:
                advice = "Take more draws, or give a reference."
                warnings.warn(
                    f"The baseline did not converge, so it is no reference. {advice}", stacklevel=2
                )

    table = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="sampler"))
    table = table.reindex(columns=[*COLUMNS, *table.columns.difference(COLUMNS)])
    ranked = table["ess_per_second"].where(table["status"] == "converged")
    table["rank"] = ranked.rank(ascending=False, method="min")
    counts = dict.fromkeys(["rank", "evaluations", "divergences"], "Int64")
    return Comparison(results, table.astype(counts))


def _plans(
    model: pm.Model | Mapping[str, pm.Model], samplers: Sequence[Entry] | Mapping[str, Entry]
) -> dict[str, _Plan]:
    labelled = _labelled(samplers)
    if not isinstance(model, Mapping):
        return {label: _Plan(model, *entry) for label, entry in labelled.items()}
    if not model:
        raise ValueError("model is an empty dict. Give a model, or one for each label.")
    for label, (sampler, _) in labelled.items():
        if len(model) > 1 and not (isinstance(sampler, str) or callable(sampler)):
            raise ValueError(
                f"The step method {label!r} belongs to one model. Give its class, or a function "
                "that makes it."
            )
    return {
        f"{label} on {name}": _Plan(each, *entry)
        for name, each in model.items()
        for label, entry in labelled.items()
    }


def _labelled(
    samplers: Sequence[Entry] | Mapping[str, Entry],
) -> dict[str, tuple[Sampler, dict[str, Any]]]:
    if isinstance(samplers, str):
        samplers = [samplers]
    plans = {}
    for label, entry in samplers.items() if isinstance(samplers, Mapping) else enumerate(samplers):
        sampler, own = entry if isinstance(entry, tuple) else (entry, {})
        is_step = isinstance(sampler, BlockedStep | CompoundStep | list) or callable(sampler)
        if not is_step and sampler not in _NAMES:
            raise ValueError(f"Unknown sampler {sampler!r}. Give a step method or one of {_NAMES}.")
        if not isinstance(samplers, Mapping):
            name = getattr(sampler, "__name__", type(sampler).__name__)
            label = name if is_step else str(sampler)
        if str(label) in plans:
            raise ValueError(f"Two samplers are called {label!r}. Give a dict, with a label each.")
        plans[str(label)] = sampler, own
    if not plans:
        raise ValueError(f"samplers is empty. Give step methods or some of {_NAMES}.")
    return plans


def _check_targets(
    model: pm.Model, reference: xr.Dataset | None, truth: Mapping[str, ArrayLike] | None
) -> None:
    """Refuse now what could otherwise fail only after sampling."""
    known = [variable.name for variable in model.free_RVs + model.deterministics]
    given = {name: np.shape(value) for name, value in (truth or {}).items()}
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"truth names {unknown}, but the model's variables are {known}.")
    shapes = list(given.items())
    if reference is not None:
        if not isinstance(reference, xr.Dataset) or not set(known) & set(reference):
            raise ValueError(f"reference must be a result with posterior draws of some of {known}.")
        shapes += [(name, reference[name].shape[2:]) for name in known if name in reference]
    for name, shape in shapes:
        if shape != (wanted := tuple(model[name].shape.eval(mode="FAST_COMPILE").tolist())):
            raise ValueError(f"{name!r} has shape {wanted}, but {shape} in truth or reference.")


def _run_mcmc(model: pm.Model, sampler: Sampler, options: dict[str, Any]) -> _Run:
    step: Any = None
    if isinstance(sampler, str) and sampler in _NUTS:
        model.dlogp()  # with no gradient, PyMC would quietly choose another method
        options = {"nuts_sampler": _NUTS[sampler]} | options
    else:
        step = _STEPS[sampler] if isinstance(sampler, str) else sampler
        step = step() if callable(step) else step
    # Numba compiles at the first call, so the clock runs from the first draw to the last.
    clock = _Clock(options.get("callback"))
    if options.get("nuts_sampler", "pymc") == "pymc":
        options = options | {"callback": clock}
    result = pm.sample(**{"step": step, "discard_tuned_samples": False} | options)
    seconds = clock.last - clock.first or result["posterior"].attrs["sampling_time"]
    sampled = model.continuous_value_vars if step is None else getattr(step, "vars", [])
    alone = not isinstance(step, CompoundStep) and len(sampled) == len(model.value_vars)
    return _Run(result, seconds, _evaluations(result, step) if alone else np.nan)


class _Clock:
    def __init__(self, callback: Callable[..., None] | None) -> None:
        self.first = self.last = 0.0
        self.callback = callback

    def __call__(self, **kwargs: Any) -> None:
        self.last = time.perf_counter()
        self.first = self.first or self.last
        if self.callback:
            self.callback(**kwargs)


def _evaluations(result: xr.DataTree, step: Any) -> float:
    """Log densities computed, tuning included; NaN if a step's statistics do not tell."""
    groups = [result[name] for name in ("warmup_sample_stats", "sample_stats") if name in result]
    for name in ("evaluations", "n_steps"):
        if name in groups[0]:
            return sum(float(group[name].sum()) for group in groups)
    if isinstance(step, pm.DEMetropolisZ | pm.DEMetropolis):
        return 2 * sum(group["accept"].size for group in groups)  # at the old point and the new
    return np.nan


class _MeteredSMC(IMH):
    """PyMC's default kernel, reporting the cost of each stage."""

    stats_dtypes_shapes = IMH.stats_dtypes_shapes | {
        "seconds": (float, []),
        "evaluations": (int, []),
    }

    def step(self) -> dict[str, Any]:
        start = time.perf_counter()
        stats = super().step()
        sweeps = self.n_steps - (
            self.iteration > 1
        )  # it counts from 1; the first stage adds the start
        return stats | {"seconds": time.perf_counter() - start, "evaluations": sweeps * self.draws}


def _run_smc(options: dict[str, Any]) -> _Run:
    result = pm.sample_smc(kernel=_MeteredSMC, **options)
    seconds, evaluations = (
        np.hstack(list(result["sample_stats"][name].values)).sum()
        for name in ("seconds", "evaluations")
    )
    return _Run(result, seconds / min(options["cores"], options["chains"]), evaluations)


def _values(dataset: xr.Dataset) -> np.ndarray:
    return np.concatenate([array.values for array in dataset.values()], axis=None)


def _diagnostics(run: _Run, names: list[str]) -> dict[str, Any]:
    posterior, stats = run.result["posterior"].to_dataset(), run.result["sample_stats"]
    posterior = posterior[
        [name for name in names if name in posterior] or list(map(str, posterior))
    ]
    with np.errstate(all="ignore"):  # a chain that never moved gives NaN, and so fails below
        bulk, tail = (_values(az.ess(posterior, method=kind)).min() for kind in ("bulk", "tail"))
        r_hat = _values(az.rhat(posterior)).max()
    ess = np.minimum(bulk, tail)
    converged = all(verdict.passed for verdict in convergence(posterior, stats.to_dataset()))
    return {
        "status": "converged" if converged else "not converged",
        "sampling_seconds": run.sampling_seconds,
        "evaluations": run.evaluations,
        "ess_bulk": bulk,
        "ess_tail": tail,
        "ess_per_second": ess / run.sampling_seconds,
        "r_hat": r_hat,
        "divergences": int(stats["diverging"].sum()) if "diverging" in stats else np.nan,
    }


def _errors(
    posterior: xr.Dataset, reference: xr.Dataset | None, truth: Mapping[str, ArrayLike] | None
) -> dict[str, float]:
    errors, samples = {}, ("chain", "draw")
    if reference is not None:
        names = [name for name in posterior if name in reference]
        (mean, sd), (wanted_mean, wanted_sd) = (
            (_values(draws[names].mean(samples)), _values(draws[names].std(samples)))
            for draws in (posterior, reference)
        )
        varies = wanted_sd > 0
        errors["mean_error"] = np.max(np.abs(mean - wanted_mean)[varies] / wanted_sd[varies])
        errors["sd_error"] = np.max(np.abs(sd[varies] / wanted_sd[varies] - 1))
    if truth:
        true = np.concatenate(list(truth.values()), axis=None)
        miss = np.abs(_values(posterior[list(truth)].mean(samples)) - true)
        errors["truth_error"] = np.max(miss / np.where(true == 0, 1, np.abs(true)))
    return errors
