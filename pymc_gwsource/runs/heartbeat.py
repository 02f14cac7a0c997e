"""Shows that a long job is alive even where no progress bar is drawn, as in a log file."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS = 8.0


@contextmanager
def heartbeat(line: Callable[[], str], seconds: float = _SECONDS) -> Iterator[None]:
    """Print what `line` gives every `seconds`, unless that is empty."""
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(seconds):
            if text := line():
                print(text, file=sys.stderr, flush=True)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
