"""One run of a simulator, and whether its failure says anything about its inputs."""

import re
import subprocess
from typing import NamedTuple

import numpy as np

from ..forward import Inputs, unflatten
from ..simulators.base import BaseSimulator, SimulationError

_OUTAGES = (OSError, subprocess.TimeoutExpired, ImportError)
# For failures that are known only by their text: another program's, and those in old stores.
_OUTAGE_WORDS = re.compile(
    r"^(OS|Timeout|FileNotFound|Permission|Connection\w*|BrokenPipe|Import|ModuleNotFound)Error: "
    r"|^TimeoutExpired: |was stopped after|No space left on device|Disk quota exceeded|SIGKILL"
)


class Run(NamedTuple):
    """Flattened inputs with their predictions, or with None and the reason for the failure."""

    inputs: np.ndarray
    output: np.ndarray | None
    message: str = ""
    #: The failure was the machine's, such as a full disk or a time-out, and not the inputs'.
    outage: bool = False


def attempt(simulator: BaseSimulator, inputs: Inputs, vector: np.ndarray) -> Run:
    """One run, with a failure as a record instead of an exception."""
    try:
        return Run(vector, simulator.run(**unflatten(inputs, vector)))
    except MemoryError:
        raise  # the next run would fare no better
    except Exception as error:
        message = describe(error)
        return Run(vector, None, message, _has_outage(error) or tells_of_outage(message))


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, SimulationError) else f"{type(error).__name__}: {error}"


def tells_of_outage(message: str) -> bool:
    return _OUTAGE_WORDS.search(message) is not None


def _has_outage(error: BaseException | None) -> bool:
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(each, _OUTAGES) for each in seen)
