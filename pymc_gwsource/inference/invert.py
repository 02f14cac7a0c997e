"""`gw.invert`: run, train, sample, and check the answer against the simulator."""

import copy
import time
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from rich.console import Console
from threadpoolctl import threadpool_limits

from ..ops import SimulatorOp
from ..runs.dataset import check_names
from ..runs.runner import Runner, attempt
from ..runs.store import Run, key
from ..steps.chsip import CHSIP
from ..steps.isic import ISIC
from ..surrogates.base import MIN_RUNS, Surrogate
from ..surrogates.files import KINDS
from ..surrogates.gp import GP
from . import verdicts
from .check import fit_verdict, log_weights
from .density import Density
from .graph import forward_call, prior_inputs, refuse_unsupported
from .learning import Learner
from .result import assemble, named_draws
from .sampling import Draws, Sampler
from .verdicts import CHECK_DRAWS, MIN_EFFICIENCY, Verdict, Verdicts

MAX_INPUTS, MAX_POINTS = 200, 20_000
_SAMPLERS = {"nuts": None, "isic": ISIC, "chsip": CHSIP}
# The variance of the log importance weights below which draws beat the normal approximation
# as a design, and below which a check is worth its runs.
_WORTH_SAMPLING, _WORTH_CHECKING = 9.0, 0.15
# The most runs that may go to rival modes once the leading one is known, per run before that.
_PATIENCE = 1.0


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
            input value, and at least 600. Runs found in the store do not count.
        store: A folder that keeps every run. A later call learns from all of them, whatever
            its priors and likelihood, so a stopped job resumes.
        surrogate: ``"gp"``, ``"dcn"``, ``"sae"``, or an instance such as ``gw.DCN((64, 64))``.
        sampler: ``"nuts"``, ``"isic"``, ``"chsip"``, or a PyMC step method class.
        draws: Draws per chain; raised if the chains need more to converge.
        chains: The number of chains.
        batch_size: Runs per round; by default the number of input values, and at least 8.
            More keeps more workers busy, and costs more runs in all.
        executor: A `concurrent.futures.Executor` or a Dask client, for the runs.
        allow_misfit: Record, instead of raising, that the model cannot explain the data.
        progressbar: Whether to print a line per round.

    Returns:
        ArviZ's usual groups, and ``checks``, ``rounds``, ``simulator_inputs``,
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

    seed = np.random.SeedSequence(random_seed).entropy
    inputs, design = prior_inputs(node, 1000, np.random.default_rng(seed))
    check_names(inputs)
    size = design.shape[1]
    if size > MAX_INPUTS or (node.op.size or 0) > MAX_POINTS:
        raise ValueError(
            f"The simulator has {size} input values and {node.op.size} points; gw.invert takes "
            f"up to {MAX_INPUTS} and {MAX_POINTS:,}. Use zones for cells, or thin the samples."
        )
    varying = int((np.ptp(design, axis=0) > 0).sum())
    if varying == 0:
        raise ValueError("No input of the simulator depends on a variable of the model.")
    first, batch = max(12, 4 * varying), batch_size or max(8, varying)
    max_runs = max(600, 60 * varying) if max_runs is None else max_runs
    if max_runs < MIN_RUNS:
        raise ValueError(f"max_runs is {max_runs}; a surrogate needs {MIN_RUNS}, a check 40 more.")

    with Runner(
        node.op.simulator, inputs, store=store, executor=executor, progressbar=progressbar
    ) as runner:
        # Seeded by what is stored too, so that a repeated call checks on new draws.
        rng = np.random.default_rng([seed, 1, len(runner.store.finished())])  # type: ignore[list-item]
        job = _Job(runner, max_runs, batch, progressbar)
        job.first_runs(design, first)
        learner = Learner(model, runner, rng)
        with threadpool_limits(1 if first < 60 else None):
            result, found = job.converge(learner, surrogate, step, draws, chains)
    result.attrs |= {"random_seed": str(seed), "sampler": getattr(step, "__name__", "NUTS")}
    failed = [v for v in found if not (v.passed or (allow_misfit and v.check == "misfit"))]
    if failed:
        _refuse(failed, result, store)
    return result


def _choose(what: str, name: str, options: dict[str, Any]) -> Any:
    if name.lower() not in options:
        raise ValueError(f"{what} is {name!r}. Choose one of {list(options)}.")
    return options[name.lower()]


def _refuse(failed: list[Verdict], result: xr.DataTree, store: Any) -> NoReturn:
    lines = [
        f"gw.invert cannot vouch for the posterior after {result.attrs['simulator_runs']} runs."
    ]
    lines += [f"- {verdict.message}" for verdict in failed]
    if any(verdict.check in ("simulator", "modes") for verdict in failed):
        lines.append(
            "Call again to go on." if store else "Raise max_runs, and keep runs with store=."
        )
    lines.append("The unchecked result is this error's `result`.")
    raise InversionError("\n".join(lines), result)


class _Job:
    """The rounds of one inversion, within its budget of runs."""

    def __init__(self, runner: Runner, max_runs: int, batch: int, progressbar: bool) -> None:
        self.runner, self.max_runs, self.batch = runner, max_runs, batch
        self.rounds: list[dict[str, Any]] = []
        self._console = Console(stderr=True, quiet=not progressbar, highlight=False)
        self._started = time.perf_counter()
        self._other_runs = 0

    @property
    def left(self) -> int:
        return self.max_runs - self.runner.new_runs - self._other_runs

    def _record(self, purpose: str, modes: int = 0, efficiency: float = np.nan) -> None:
        runs = len(self.runner.store.finished()) + self._other_runs
        seconds = time.perf_counter() - self._started
        self.rounds.append(
            {
                "purpose": purpose,
                "runs": runs,
                "modes": modes,
                "efficiency": efficiency,
                "seconds": seconds,
            }
        )
        self._console.print(
            f"round {len(self.rounds):2d}  {purpose:7s} {runs:4d} runs {seconds:5.0f} s"
            + f"  {modes} mode(s)  efficiency {efficiency:.3f}" * bool(modes)
        )

    def first_runs(self, design: np.ndarray, wanted: int) -> None:
        """Finish what a stopped job had planned, then run prior draws until enough succeed."""
        store = self.runner.store
        self.runner.run(np.array(store.unfinished()[: self.left]))
        # Stored runs stand in for the first design only where they span these priors.
        low, high = np.quantile(design, [0.02, 0.98], axis=0)
        while True:
            good = np.array([run.inputs for run in store.finished() if run.output is not None])
            due = wanted - len(good)
            if due <= 0 and (np.ptp(good.clip(low, high), axis=0) < 0.5 * (high - low)).any():
                due, low, high = wanted // 2, low * 0, high * 0
            if due <= 0 or self.left <= 0 or not len(design):
                break
            design = np.array([x for x in design if store.find(x) is None])
            batch, design = np.split(design, [min(due, self.left)])
            self.runner.run(batch)
        if len(good) < MIN_RUNS:
            reason = next(run.message for run in store.finished() if run.output is None)
            raise InversionError(
                f"Only {len(good)} runs from the prior succeeded. One said: {reason}"
            )
        self._record("prior")

    def converge(
        self, learner: Learner, surrogate: Surrogate, step: Any, draws: int, chains: int
    ) -> tuple[xr.DataTree, list[Verdict]]:
        rng = learner.rng
        scout = Sampler(learner.density)
        final = scout if step is None else Sampler(learner.density, step)
        miss, patience, failing, effort = np.inf, None, 0, 0
        while True:
            learner.update()
            modes, rivals = learner.weighty_modes(), learner.rivals()
            import os

            if os.environ.get("GWDEBUG"):
                g = learner.guide
                print(
                    "   miss %.3g" % miss,
                    "bend %.0e" % (g.weights["bend"][0] / learner.noise[0]),
                    [
                        (round(m.height, 1), round(m.log_mass, 1), float("%.2g" % m.doubt))
                        for m in learner.modes
                    ],
                    np.round(learner.density(modes[0].centre)[3], 1)[:11],
                    flush=True,
                )
            if miss < _WORTH_SAMPLING and patience is None:
                patience = _PATIENCE * len(self.runner.store.finished())
            if patience is not None and patience <= 0:
                rivals = []
            last = self.left < self.batch + CHECK_DRAWS or failing >= 3
            if not last and (rivals or miss > _WORTH_CHECKING):
                extra = min(self.batch // 2, 3 * len(rivals))
                own = self.batch - extra
                if miss > _WORTH_SAMPLING:
                    u = learner.probes(modes[:1], own)
                else:
                    trial = scout.sample(modes, rng, draws=100, tune=150, chains=2)
                    u = trial.u.reshape(-1, learner.cut.size)[
                        _spread_over_modes(trial.mode, own, rng)[0][:own]
                    ]
                points = np.concatenate([u, learner.probes(rivals, extra)]) if rivals else u
                runs = learner.run(points)[:own]
                y = learner.guide.predict(learner.density.inputs_at(u))
                weights = log_weights(learner.cut, u, runs, y)
                good = weights[~np.isnan(weights)]
                failing = failing + 1 if len(good) < own / 4 else 0
                purpose = "search" if miss > _WORTH_SAMPLING else "refine"
                miss = _variance(good)
                patience = patience and patience - extra
                self._record(purpose, len(modes), verdicts.efficiency(good))
                continue

            if not isinstance(surrogate, GP):
                learner.train(surrogate)
                if final.density.surrogate is not surrogate:
                    final = Sampler(Density(learner.cut, surrogate), step)
                final.density.refill()
            fitted = final.density.surrogate
            while True:
                longer = 2**effort
                sample = final.sample(
                    modes,
                    rng,
                    draws=draws * longer,
                    tune=400 * longer,
                    chains=chains,
                    target_accept=1 - 0.15 / 3**effort,
                )
                u = sample.u.reshape(-1, learner.cut.size)
                x = learner.density.inputs_at(u)
                y = fitted.predict(x)
                posterior = named_draws(learner.cut, sample.u, y.reshape(chains, -1, y.shape[1]))
                found = verdicts.convergence(posterior, sample.stats)
                if all(v.passed for v in found) or effort == 2:
                    break
                effort += 1
            rows, runs, weights, shares = self._fresh_runs(learner, sample, x, y, last)
            good = weights[~np.isnan(weights)]
            found += verdicts.agreement(runs, weights, shares)
            agreed = next(v for v in found if v.check == "simulator")
            self._record("check", len(modes), agreed.value)
            pressing = agreed.value >= MIN_EFFICIENCY and not found[-1].passed
            if agreed.passed or last or pressing:
                break
            miss = _variance(good)
            failing = failing + 1 if len(good) < len(runs) / 4 else 0

        found.append(_modes_verdict(sample, learner.rivals(), patience))
        found += self._tolerances(learner, u, x, y, runs)
        shape = (chains, -1, x.shape[1])
        result = assemble(
            learner.cut, fitted, sample, posterior, x.reshape(shape), learner.prior, rng
        )
        found += fit_verdict(
            result,
            learner.cut.original,
            result["simulator_output/output"].to_numpy(),
            fitted.points,
        )
        result["checks"] = (
            Verdicts(found)
            .table.to_xarray()
            .assign(log_weight=("check_run", weights), check_draw=("check_run", rows))
        )
        result["rounds"] = pd.DataFrame(self.rounds).rename_axis("round").to_xarray()
        finished = self.runner.store.finished()
        result.attrs |= {
            "simulator_runs": len(finished) + self._other_runs,
            "new_simulator_runs": self.max_runs - self.left,
            "failed_runs": sum(run.output is None for run in finished),
        }
        return result, found

    def _fresh_runs(
        self, learner: Learner, sample: Draws, x: np.ndarray, y: np.ndarray, last: bool
    ) -> tuple[np.ndarray, list[Run], np.ndarray, np.ndarray]:
        """Runs at posterior draws, stopping early once the check is sure to fail."""
        u = sample.u.reshape(len(x), -1)
        order, needed = _spread_over_modes(sample.mode, CHECK_DRAWS, learner.rng)
        seen = {key(run.inputs) for run in self.runner.store.finished()}
        order = np.array(
            [r for r in order[: 20 * needed] if not (key(x[r]) in seen or seen.add(key(x[r])))]
        )
        runs: list[Run] = []
        weights, successes = np.zeros(0), 0
        while successes < needed and len(runs) < min(2 * needed, len(order)):
            count = min(needed - successes, self.left, needed if runs else max(self.batch, 12))
            if count <= 0:
                break
            rows = order[len(runs) : len(runs) + count]
            runs += self.runner.run(x[rows])
            weights = np.r_[weights, log_weights(learner.cut, u[rows], runs[-len(rows) :], y[rows])]
            good = weights[~np.isnan(weights)]
            successes = len(good)
            if not last and verdicts.efficiency(good) < MIN_EFFICIENCY - 0.01:
                break
        rows = order[: len(runs)]
        mode = sample.mode.ravel()
        shares = np.bincount(mode)[mode[rows]] / np.bincount(mode[rows], minlength=1)[mode[rows]]
        return rows, runs, weights, shares

    def _tolerances(
        self, learner: Learner, u: Any, x: Any, y: Any, runs: list[Run]
    ) -> list[Verdict]:
        """Whether stricter solver tolerances would move the posterior."""
        strict = self.runner.simulator.tightened()
        usual = next((run for run in runs if run.output is not None), None)
        if strict is None or usual is None:
            return []
        self._other_runs += 1
        tight = attempt(strict, self.runner.inputs, usual.inputs)
        value, message = 0.0, f"A run with tighter solver tolerances failed: {tight.message}"
        if tight.output is not None:
            rows = learner.rng.choice(len(u), min(len(u), 200), replace=False)
            moved = [tight._replace(output=y[row] + tight.output - usual.output) for row in rows]
            value = verdicts.efficiency(log_weights(learner.cut, u[rows], moved, y[rows]))
            message = (
                f"Tighter solver tolerances move the predictions by up to "
                f"{np.abs(tight.output - usual.output).max():.3g}, an efficiency of {value:.3f}."
            ) + " Tighten the model's solver settings." * (value < MIN_EFFICIENCY)
        return [
            Verdict("solver_tolerance", value >= MIN_EFFICIENCY, value, MIN_EFFICIENCY, message)
        ]


def _variance(log_weights: np.ndarray) -> float:
    finite = len(log_weights) > 2 and np.isfinite(log_weights).all()
    return float(np.var(log_weights, ddof=1)) if finite else np.inf


def _modes_verdict(sample: Draws, rivals: list[Any], patience: float | None) -> Verdict:
    shares = np.bincount(sample.mode.ravel()) / sample.mode.size
    message = f"The posterior has modes of weight {', '.join(f'{s:.2f}' for s in shares)}."
    if rivals:
        message += f" The surrogate could not rule out {len(rivals)} more."
    passed = not rivals or (patience is not None and patience <= 0)
    return Verdict("modes", passed, len(rivals), np.nan, message)


def _spread_over_modes(
    mode: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Draws in random order, but with a few of every mode first; and how many to use."""
    mode = mode.ravel()
    order = rng.permutation(mode.size)
    own = [order[mode[order] == k][: max(1, count // 10)] for k in np.unique(mode)]
    leading = np.concatenate(own)
    return np.r_[leading, order[~np.isin(order, leading)]], max(count, len(leading))
