"""When a source, well or boundary is on: between `times`, or from `start` to `stop`."""

from collections.abc import Mapping
from datetime import timedelta

import numpy as np

from .features import FixedHead, Source, Well
from .slots import Slot
from .units import Clock


def schedule_slots(
    label: str, feature: Source | Well | FixedHead, clock: Clock
) -> tuple[dict[str, Slot], tuple[tuple[int, ...], ...]]:
    """The slots that say when a feature is on, and the shapes that its strength may have."""
    names = ("times", "start", "stop", "duration")
    given = {n: value for n in names if (value := getattr(feature, n, None)) is not None}
    if ("times" in given and len(given) > 1) or {"stop", "duration"} <= set(given):
        raise ValueError(
            f"{label} has {list(given)}. Give times, or start with one of stop and duration."
        )
    if "times" in given and (np.ndim(given["times"]) != 1 or len(given["times"]) < 2):
        raise ValueError(f"{label}: times must list the n + 1 edges of n intervals.")
    if "times" not in given and (isinstance(feature, Source) or "duration" in given):
        given.setdefault("start", 0.0)
    if isinstance(given.get("duration"), timedelta | np.timedelta64):
        given["duration"] = clock.elapsed(np.timedelta64(given["duration"]))
    slots = {
        name: Slot(
            f"{name} of {label}",
            value,
            ((len(value),) if name == "times" else (),),
            clock.unit,
            "0 or more" if name == "duration" else "finite",
            clock=None if name == "duration" else clock,
        )
        for name, value in given.items()
    }
    return slots, (((len(given["times"]) - 1,), ()) if "times" in given else ((),))


def interval_edges(label: str, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
    """The n + 1 edges of the intervals in which it is on, from the numbers in those slots."""
    start = numbers.get("start", -np.inf)
    stop = start + numbers["duration"] if "duration" in numbers else numbers.get("stop", np.inf)
    times = numbers.get("times", np.array([start, stop]))
    if (times[1:] < times[:-1]).any():
        raise ValueError(
            f"{label} stops before it starts: its times are {times}. Put them in order; if both "
            "are unknown, give start and duration instead."
        )
    return times
