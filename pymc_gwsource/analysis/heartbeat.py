"""Shows that a long job is alive even where no progress bar is drawn, as in a log file."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS = 8.0


@contextmanager
def heartbeat(done: Callable[[], int], total: int, seconds: float = _SECONDS) -> Iterator[None]:
    """Print how many of `total` runs are `done`, every `seconds`."""
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(seconds):
            print(f"{done()} of {total} simulator runs", file=sys.stderr, flush=True)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
