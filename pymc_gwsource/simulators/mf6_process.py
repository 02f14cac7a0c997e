"""Finding the MODFLOW 6 program, running it, and judging how it ended."""

import re
import subprocess
from functools import cache

from .base import SimulationError
from .decks.programs import LONGEST_MESSAGE, PathLike, find_program, run_program

#: The tests run on 6.8.1; later patches of it are taken on trust.
_SUPPORTED = re.compile(r"6\.8\.[1-9]")
_ADVICE = (
    'Install MODFLOW 6.8 (conda install -c conda-forge "modflow6>=6.8.1,<6.9"), then put mf6 on '
    "PATH or give its path as executable=."
)


def find_mf6(executable: PathLike | None = None) -> str:
    """The absolute path of `executable`, or of the ``mf6`` on PATH, if its version is supported."""
    found = find_program(executable or "mf6", _ADVICE)
    if not _SUPPORTED.match(version := mf6_version(found)):
        # An OSError, because it says nothing about a run's inputs.
        raise OSError(
            f"{found} is MODFLOW version {version or 'unknown'!r}, and only 6.8.1 with its patches "
            "is supported: 6.7.0 disperses wrongly in some directions, and 6.6.3 releases too "
            f"much mass over several cells. {_ADVICE}"
        )
    return found


@cache
def mf6_version(executable: str) -> str:
    """What the program calls its version."""
    printed = subprocess.run(
        [executable, "--version"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    return printed.stdout.partition(":")[2].strip()


def run_mf6(folder: PathLike, executable: str, timeout: float | None) -> str:
    """Run the simulation in `folder` for at most `timeout` seconds, and return what it printed.

    Raises:
        SimulationError: It failed, hung or did not converge, even if it then went on.
    """
    status, printed = run_program("MODFLOW 6", [executable], folder, timeout)
    if "convergence failure" in printed.lower():
        fault = "did not converge"
    elif status or "Normal termination" not in printed:
        fault = f"failed with exit status {status}"
    else:
        return printed
    raise SimulationError(f"MODFLOW 6 {fault}. It said: {_last_words(printed)}")


def _last_words(printed: str) -> str:
    """The last time step and whatever follows it, without the banner and the run times."""
    start = max(printed.rfind("Run start date"), printed.rfind("Solving:"), 0)
    words = re.sub(r"(Run (start|end) date|Elapsed run time).*", "", printed[start:])
    if "ERROR REPORT" in words:
        words = re.sub(r"WARNING REPORT.*?(?=ERROR REPORT)", "", words, flags=re.DOTALL)
    return " ".join(words.split())[:LONGEST_MESSAGE] or "nothing"
