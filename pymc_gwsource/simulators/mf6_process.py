"""Finding the MODFLOW 6 program, running it, and judging how it ended."""

import os
import re
import shutil
import subprocess
import threading
from functools import cache
from pathlib import Path

from .base import SimulationError

_LONGEST_MESSAGE = 1500


def find_mf6(executable: str | os.PathLike[str] | None = None) -> str:
    """The absolute path of `executable`, or of the ``mf6`` on PATH."""
    name = os.path.expanduser(executable or "mf6")
    found = shutil.which(name)
    if found is None:
        raise FileNotFoundError(
            f"The MODFLOW 6 program {name!r} was not found. Install conda-forge's modflow6 "
            "(conda install -c conda-forge modflow6), then put mf6 on PATH or give its path "
            "as executable=."
        )
    return os.path.abspath(found)


@cache
def mf6_version(executable: str) -> str:
    """What the program calls its version, for fingerprints."""
    printed = subprocess.run([executable, "--version"], capture_output=True, text=True, timeout=60)
    return printed.stdout.partition(":")[2].strip()


def run_mf6(folder: str | os.PathLike[str], executable: str, timeout: float | None) -> str:
    """Run the simulation in `folder` for at most `timeout` seconds, and return what it printed.

    Raises:
        SimulationError: It failed, hung or did not converge, even if it then went on.
    """
    # A file, because a pipe would wake this process at every time step.
    with open(Path(folder, "mf6.stdout"), "w+", encoding="utf-8", errors="replace") as screen:
        process = subprocess.Popen(
            [executable], cwd=folder, stdin=subprocess.DEVNULL, stdout=screen, stderr=screen
        )
        status = _wait(process, timeout)
        screen.seek(0)
        printed = screen.read()
    if status is None:
        fault = f"was stopped after {timeout:g} s (raise timeout= if it needs longer)"
    elif "convergence failure" in printed.lower():
        fault = "did not converge"
    elif status or "Normal termination" not in printed:
        fault = f"failed with exit status {status}"
    else:
        return printed
    raise SimulationError(f"MODFLOW 6 {fault}. It said: {_last_words(printed)}")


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


def _last_words(printed: str) -> str:
    """The last time step and whatever follows it, without the banner and the run times."""
    start = max(printed.rfind("Run start date"), printed.rfind("Solving:"), 0)
    words = re.sub(r"(Run (start|end) date|Elapsed run time).*", "", printed[start:])
    if "ERROR REPORT" in words:
        words = re.sub(r"WARNING REPORT.*?(?=ERROR REPORT)", "", words, flags=re.DOTALL)
    return " ".join(words.split())[:_LONGEST_MESSAGE] or "nothing"
