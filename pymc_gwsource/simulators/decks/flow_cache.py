"""The last few flow solutions of this process, kept on disk for runs that change only transport."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from functools import lru_cache
from multiprocessing.util import Finalize
from pathlib import Path


class FlowSolution:
    """A folder that is filled once, and removed when nothing refers to this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gwsource-flow-"))
        self._lock, self._solved = threading.Lock(), False
        # Unlike weakref.finalize, this runs when a worker process ends, and never in a fork.
        Finalize(self, shutil.rmtree, (self.folder, True), exitpriority=0)

    def ensure(self, solve: Callable[[Path], None]) -> None:
        with self._lock:
            if not self._solved:
                solve(self.folder)
                self._solved = True


_LOOKUP = threading.Lock()


def flow_solution(key: str) -> FlowSolution:
    with _LOOKUP:  # or two threads could each make their own
        return _kept(key, os.getpid())


@lru_cache(maxsize=4)
def _kept(key: str, process: int) -> FlowSolution:
    return FlowSolution()
