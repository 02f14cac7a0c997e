"""Runs a simulator at many inputs, in parallel, through a store."""

import time
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

import loky
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ..forward import Inputs
from ..simulators.base import BaseSimulator, SimulationError, digest
from .attempt import Run, attempt
from .heartbeat import heartbeat
from .reference import Reference, detail
from .store import Store, key
from .workers import DaskClient, UnfitWorkers, Workers, as_they_end

__all__ = ["Runner", "attempt"]

# Processes repay their start if runs take longer than the first, and all together the second.
_SLOW_RUN_SECONDS, _START_SECONDS = 0.02, 2.0
# One slow run may only have been importing or compiling, unless it was this slow.
_FEW_RUNS, _LONG_RUN_SECONDS = 3, 10.0
# A batch this large that meets nothing but outages stops the job. One time-out does not.
_LASTING_OUTAGE_RUNS = 4


class Runner:
    """A context manager that answers each input vector from the store, or else by a run."""

    def __init__(
        self,
        simulator: BaseSimulator,
        inputs: Inputs,
        *,
        store: str | Path | None = None,
        executor: Executor | DaskClient | None = None,
        progressbar: bool = True,
    ) -> None:
        self.simulator, self.inputs, self._progressbar = simulator, dict(inputs), progressbar
        #: Runs made by this runner, as opposed to found in the store.
        self.new_runs = 0
        self._repeats = 0
        self._executor, self._workers_unfit, self._answered = executor, False, False
        self._workers: Workers | None = None
        self._reference: Reference | None = None
        self._seconds: list[float] = []  # of the runs made in this thread
        layout = [(name, spec.shape) for name, spec in inputs.items()]
        self.store = Store(store, "" if store is None else digest(simulator.fingerprint, layout))
        with ExitStack() as resources:
            resources.enter_context(closing(self.store))
            if executor is None and simulator.runs_in_threads:
                self._executor = resources.enter_context(ThreadPoolExecutor(loky.cpu_count()))
            if getattr(simulator, "version", None) is not None:
                self._verify_store(str(store))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @property
    def repeated_runs(self) -> int:
        """Runs made a second time to verify the store or a worker; `new_runs` leaves them out."""
        return self._repeats + (self._workers.repeated_runs if self._workers else 0)

    def run(self, vectors: np.ndarray) -> list[Run]:
        """A run for each row. Raises the simulator's message if it cannot run at all."""
        due = {
            key(vector): vector
            for vector in vectors
            if (found := self.store.find(vector)) is None or found.outage
        }
        self.store.plan(due.values())
        console, before, total = Console(stderr=True), self.new_runs, len(due)
        drawn = self._progressbar and (console.is_terminal or console.is_jupyter)

        def line() -> str:
            wanted = self._progressbar and not drawn
            return f"{self.new_runs - before} of {total} simulator runs" if wanted else ""

        with (
            Progress(
                *Progress.get_default_columns(),
                MofNCompleteColumn(),
                console=console,
                transient=True,
                disable=not drawn,
            ) as progress,
            heartbeat(line),
            closing(self._execute(due)) as made,
        ):
            task = progress.add_task("Simulator runs", total=total)
            for run in made:
                self.store.add(run)
                self.new_runs += 1
                progress.advance(task)
        runs = [found for found in map(self.store.find, vectors) if found is not None]
        if any(run.output is not None for run in runs):
            self._answered = True
        elif runs:
            self._judge_failures(runs)
        return runs

    def _judge_failures(self, runs: list[Run]) -> None:
        said = f"All {len(runs)} runs failed. The first said: {runs[0].message}"
        if self._executor is not None and not isinstance(self._executor, ThreadPoolExecutor):
            said += " (Workers are used once a run has succeeded in this process.)"
        if all(run.output is None for run in self.store.finished()):
            self.store.forget(run.inputs for run in runs)  # the fault lies in the set-up
            raise SimulationError(said)
        lasting = len(runs) >= _LASTING_OUTAGE_RUNS or not self._answered
        if lasting and all(run.outage for run in runs):
            raise SimulationError(f"{said}\nThat is no fault of their inputs: call again to retry.")

    def _verify_store(self, folder: str) -> None:
        """The fingerprint takes the user's `version` on trust, so repeat some stored runs."""
        stored = self.store.finished()
        good = [run for run in stored if run.output is not None]
        chosen = [max(good, key=detail), good[0], good[-1]] if good else []
        for old in {id(run): run for run in chosen}.values():
            new = self._repeat(old.inputs)
            if new.outage:
                raise SimulationError(f"A run to verify the store {folder!r} failed: {new.message}")
            if new.output is None:
                difference: str | None = f"a result where it now fails ({new.message})"
            else:
                difference = Reference(new, self._repeat).difference(old)
            if difference:
                raise ValueError(
                    f"The function has changed, though its version= has not: the store {folder!r} "
                    f"holds {difference}. Undo the change to it or to the data that it reads, or "
                    "give it a new version= and name a new folder; this one is unchanged."
                )
            if sum(self._seconds) > _START_SECONDS:
                break
        failed = [run.inputs for run in stored if run.output is None]
        if failed and self._repeat(failed[0]).output is not None:
            self.store.forget(failed)  # the function has been mended

    def _repeat(self, vector: np.ndarray) -> Run:
        self._repeats += 1
        return self._run_here(vector)

    def _run_here(self, vector: np.ndarray) -> Run:
        start = time.perf_counter()
        run = attempt(self.simulator, self.inputs, vector)
        self._seconds.append(time.perf_counter() - start)
        best = detail(self._reference.run) if self._reference else -1
        if run.output is not None and self._workers is None and detail(run) > best:
            self._reference = Reference(run, self._repeat)
        return run

    def _execute(self, due: dict[bytes, np.ndarray]) -> Generator[Run, None, None]:
        if isinstance(self._executor, ThreadPoolExecutor):  # threads share this process's model
            pool, task = self._executor, partial(attempt, self.simulator, self.inputs)
            with closing(
                as_they_end(lambda x: pool.submit(task, x), list(due.values()))
            ) as futures:
                yield from (future.result() for _, future in futures)
            return
        for name in list(due):
            if name in due and self._workers_pay(len(due)):
                yield from self._run_on_workers(due)
            if name in due:
                yield self._run_here(due.pop(name))

    def _workers_pay(self, runs: int) -> bool:
        if self._workers_unfit or self._reference is None:
            return False
        recent = self._seconds[-_FEW_RUNS:]
        if self._workers or self._executor is not None:
            return (
                detail(self._reference.run) > 0 or len(recent) == _FEW_RUNS or bool(self._workers)
            )
        slow = min(recent) > (_SLOW_RUN_SECONDS if len(recent) == _FEW_RUNS else _LONG_RUN_SECONDS)
        # The time spent so far stands for that of the batches to come.
        long_job = slow and sum(self._seconds) + runs * min(recent) > _START_SECONDS
        return long_job and runs > 1 and loky.cpu_count() > 1

    def _run_on_workers(self, due: dict[bytes, np.ndarray]) -> Iterator[Run]:
        """Takes from `due` the runs that it yields."""
        assert self._reference is not None
        try:
            if self._workers is None:
                self._workers = Workers(
                    self._executor, self.simulator, self.inputs, self._reference
                )
                self._resources.callback(self._workers.close)
            with closing(self._workers.run(list(due.values()))) as runs:
                for run in runs:
                    del due[key(run.inputs)]
                    yield run
        except UnfitWorkers as reason:
            self._workers_unfit = True
            if self._workers:
                self._workers.close()
            warnings.warn(f"{reason}. Runs go on in this process, one at a time.", stacklevel=2)
