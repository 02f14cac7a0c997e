"""Finding a program, and running it in a folder for a limited time."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base import SimulationError

type PathLike = str | os.PathLike[str]

#: In a run's folder: what the program printed.
SCREEN = "program.stdout"
LONGEST_MESSAGE = 1500


class RunSettings(NamedTuple):
    """How to run a deck. A program that is None is looked up on each worker's PATH."""

    flow_program: str | None
    transport_program: str | None
    timeout: float | None
    #: Multiplies the solver tolerances.
    strictness: float = 1.0


def find_program(name: PathLike, advice: str) -> str:
    """The absolute path of a program, which is named or on PATH."""
    found = shutil.which(os.path.expanduser(name))
    if found is None:
        raise FileNotFoundError(f"The program {os.fspath(name)!r} was not found. {advice}")
    return os.path.abspath(found)


def run_program(
    title: str, command: Sequence[str], folder: PathLike, timeout: float | None
) -> tuple[int, str]:
    """The exit status, and what it printed.

    Raises:
        SimulationError: It ran out of time or was killed. Its cause marks that as an outage.
    """
    # A file, because a pipe would wake this process at every time step.
    with open(Path(folder, SCREEN), "w+", encoding="utf-8", errors="replace") as screen:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=screen, stderr=screen
        )
        status = _wait(process, timeout)
        screen.seek(0)
        printed = screen.read()
    if status is None:
        raise SimulationError(
            f"{title} was stopped after {timeout:g} s (raise timeout= if it needs longer). It "
            f"last said: {' '.join(printed[-200:].split()) or 'nothing'}"
        ) from TimeoutError()
    # From outside, or by a limit on file size. A crash ends with another signal.
    if -status in [getattr(signal, f"SIG{n}", None) for n in ("KILL", "TERM", "INT", "XFSZ")]:
        raise SimulationError(f"{title} was killed by signal {-status}.") from OSError()
    return status, printed


def _wait(process: subprocess.Popen[bytes], timeout: float | None) -> int | None:
    """The exit status, or None if time ran out. Popen's own timeout polls, up to 50 ms late."""
    expired = threading.Event()

    def stop() -> None:
        expired.set()
        process.kill()

    timer = threading.Timer(min(timeout or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), stop)
    timer.daemon = True
    try:
        timer.start()
        status = process.wait()
    finally:
        timer.cancel()
        process.kill()  # only does anything after an interrupt
        process.wait()
    return None if expired.is_set() else status


def check_balance(
    title: str, what: str, came: float, went: float, negligible: float, limit: float = 0.01
) -> None:
    """Refuse a run whose cumulative budget is off by more than the share `limit`."""
    gap, mean = abs(came - went), (came + went) / 2
    if not gap <= max(limit * mean, negligible):
        raise SimulationError(
            f"{title} ended normally, but its {what} balance is off by {gap / mean:.1%} "
            f"(in {came:.6g}, out {went:.6g}). Tighten the model's solver settings."
        )
