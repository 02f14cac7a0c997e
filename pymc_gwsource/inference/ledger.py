"""Makes an inversion's runs within its budget, and reports its progress."""

import threading
import time
from concurrent.futures import Executor
from typing import NamedTuple, Self

import numpy as np
from rich.console import Console

from ..runs.heartbeat import heartbeat
from ..runs.runner import Runner

_LONGEST_SILENCE = 8.0  # seconds


class Round(NamedTuple):
    purpose: str
    runs: int
    modes: int
    efficiency: float
    seconds: float


class Ledger:
    """A context manager that counts runs against `max_runs`, and records and prints each round."""

    def __init__(
        self, runner: Runner, max_runs: int, progressbar: bool, executor: Executor | None = None
    ) -> None:
        self.runner, self.max_runs = runner, max_runs
        #: The user's, for runs of a variant of the simulator.
        self.executor = executor
        self.rounds: list[Round] = []
        #: Runs that `left` holds back for checks that come later.
        self.reserved = 0
        #: What is being done, for the line that is printed during a long round.
        self.doing = "preparing"
        #: Runs made outside the runner and its store, and those of them that failed.
        self.other_runs = self.other_failures = 0
        self._stored = len(runner.store.finished())
        self._console = Console(stderr=True, quiet=not progressbar, highlight=False)
        self._started = self._printed = time.perf_counter()
        self._lock, self._heartbeat = threading.Lock(), heartbeat(self._sign_of_life, 1.0)

    def __enter__(self) -> Self:
        self._heartbeat.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._heartbeat.__exit__(None, None, None)

    @property
    def spent(self) -> int:
        return self.runner.new_runs + self.other_runs

    @property
    def left(self) -> int:
        return self.max_runs - self.reserved - self.spent

    @property
    def total(self) -> int:
        """All runs, with those that the store held and those repeated to verify a worker."""
        return self._stored + self.spent + self.runner.repeated_runs

    def count(self, failed: bool = False) -> None:
        """Note one run made outside the runner. Any thread may call it."""
        with self._lock:
            self.other_runs += 1
            self.other_failures += int(failed)

    def record(self, purpose: str, modes: int = 0, efficiency: float = np.nan) -> None:
        seconds = time.perf_counter() - self._started
        self.rounds.append(Round(purpose, self.total, modes, efficiency, seconds))
        notes = [f"{modes} modes"] if modes > 1 else []
        if np.isfinite(efficiency):
            notes.append(f"efficiency {efficiency:.3f}")
        self.say(self._line(f"round {len(self.rounds):2d}", purpose, *notes))

    def say(self, message: str) -> None:
        self._console.print(message, markup=False, soft_wrap=True)

    def _line(self, label: str, purpose: str, *notes: str) -> str:
        self._printed = time.perf_counter()
        seconds = self._printed - self._started
        return "  ".join(
            [f"{label:8s}  {purpose:9s} {self.total:6,d} runs {seconds:4.0f} s", *notes]
        )

    def _sign_of_life(self) -> str:
        silent = time.perf_counter() - self._printed > _LONGEST_SILENCE
        return self._line("", self.doing) if silent and not self._console.quiet else ""
