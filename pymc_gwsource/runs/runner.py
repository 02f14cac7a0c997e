"""Runs a simulator at many inputs, in parallel, through a store."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import loky
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ..forward import Inputs, unflatten
from ..simulators.base import BaseSimulator, SimulationError, digest
from .store import Run, Store, key

# A function quicker than this is done before worker processes could start.
_WORTH_A_PROCESS_SECONDS = 0.02


def attempt(simulator: BaseSimulator, inputs: Inputs, vector: np.ndarray) -> Run:
    """One run, with a failure as a record instead of an exception."""
    try:
        return Run(vector, simulator.run(**unflatten(inputs, vector)))
    except MemoryError:
        raise  # says nothing about these inputs
    except Exception as error:
        kind = "" if isinstance(error, SimulationError) else f"{type(error).__name__}: "
        return Run(vector, None, f"{kind}{error}")


class Runner:
    """A context manager that answers each input vector from the store, or else by a run."""

    def __init__(
        self,
        simulator: BaseSimulator,
        inputs: Inputs,
        *,
        store: str | Path | None = None,
        executor: Any = None,
        progressbar: bool = True,
    ) -> None:
        self.simulator, self.inputs, self._progressbar = simulator, dict(inputs), progressbar
        layout = [(name, spec.shape) for name, spec in inputs.items()]
        self.store = Store(store, "" if store is None else digest(simulator.fingerprint, layout))
        self._resources = ExitStack()
        self._resources.enter_context(closing(self.store))
        # A Dask client is not an Executor itself, but hands one out.
        self._executor: Executor | None = getattr(executor, "get_executor", lambda: executor)()
        if executor is None and simulator.runs_in_threads:
            self._executor = self._resources.enter_context(ThreadPoolExecutor(loky.cpu_count()))
        self._ever_succeeded = False
        #: Runs made by this runner, as opposed to found in the store.
        self.new_runs = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def run(self, vectors: np.ndarray) -> list[Run]:
        """A run for each row. If the simulator has only ever failed, raises its message."""
        runs = {key(vector): self.store.find(vector) for vector in vectors}
        due = {key(vector): vector for vector in vectors if runs[key(vector)] is None}
        self.store.plan(due.values())
        console = Console(stderr=True)
        with Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=console,
            transient=True,
            disable=not (self._progressbar and (console.is_terminal or console.is_jupyter)),
        ) as progress:
            task = progress.add_task("Simulator runs", total=len(due))
            for run in self._execute(list(due.values())):
                self.store.add([run])
                runs[key(run.inputs)] = run
                self.new_runs += 1
                progress.advance(task)
        result = [found for vector in vectors if (found := runs[key(vector)]) is not None]
        self._ever_succeeded |= any(run.output is not None for run in result)
        if result and not self._ever_succeeded:
            self._ever_succeeded = any(run.output is not None for run in self.store.finished())
            if not self._ever_succeeded:
                self.store.forget(vectors)  # the fault lies in the set-up, not in these inputs
                raise SimulationError(
                    f"All {len(result)} runs failed. The first said: {result[0].message}"
                )
        return result

    def _execute(self, vectors: list[np.ndarray]) -> Iterator[Run]:
        slow_runs = 0
        while vectors and self._executor is None:
            start = time.perf_counter()
            run = attempt(self.simulator, self.inputs, vectors.pop(0))
            seconds = time.perf_counter() - start
            slow_runs += seconds > _WORTH_A_PROCESS_SECONDS
            yield run
            # One slow run may only have been importing or compiling.
            if (slow_runs > 2 or seconds > 10) and loky.cpu_count() > 1:
                self._executor = loky.get_reusable_executor(timeout=120)
        if self._executor is None:
            return
        futures = [
            self._executor.submit(attempt, self.simulator, self.inputs, vector)
            for vector in vectors
        ]
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            for future in futures:
                future.cancel()
