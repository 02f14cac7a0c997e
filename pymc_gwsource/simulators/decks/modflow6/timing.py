"""Stress periods and time steps."""

import numpy as np

from ..fortran import number
from .deck import Deck
from .models import Model, Models


class Timing:
    """The periods of a simulation.

    Attributes:
        edges: The n + 1 times at which n periods start and end.
        ends: When each time step ends, and `period` is the zero-based period of each.
        adaptive: MODFLOW chooses the steps as it goes, so `ends` is only a guide.
    """

    def __init__(self, deck: Deck) -> None:
        package = deck.packages[deck.root.rows("timing")[0][1]]
        self.file = package.file
        count = int((package.setting("nper", "dimensions") or ["1"])[0])
        rows = package.rows("perioddata")[:count]
        table = np.array([[number(word) for word in row[:3]] for row in rows], float)
        self.steps, self.growth = table[:, 1].astype(int), table[:, 2]
        self.edges = np.r_[0, np.cumsum(table[:, 0])]
        shares = [
            np.cumsum(growth ** np.arange(steps))
            for steps, growth in zip(self.steps, self.growth, strict=True)
        ]
        self.period = np.repeat(np.arange(count), self.steps)
        fraction = np.concatenate([share / share[-1] for share in shares])
        self.ends = self.edges[self.period] + fraction * table[self.period, 0]
        self.end = float(self.edges[-1])
        self.adaptive = package.setting("ats6") is not None
        unit = (package.setting("time_units") or [""])[0]
        self.unit = "" if unit in ("unknown", "undefined") else unit
        self.start = (package.setting("start_date_time") or [""])[0].upper()

    def nearest_step(self, time: float) -> int:
        """How many steps have passed at the step boundary nearest to `time`."""
        return int(np.abs(np.r_[0, self.ends] - time).argmin())

    def first_steps(self) -> np.ndarray:
        """How many steps have passed at each of `edges`."""
        return np.r_[0, np.cumsum(self.steps)]


def steady_periods(flow: Model, count: int) -> np.ndarray:
    storage = flow.package("sto")
    steady = np.full(count, storage is None)
    for period, block in storage.periods().items() if storage else ():
        if block.lines:
            steady[period:] = block.lines[0].lower().startswith("steady")
    return steady


def start_period_at(models: Models, time: float) -> None:
    """Split a stress period at the step boundary nearest to `time`; no step changes."""
    timing = Timing(models.transport.deck)
    passed = timing.nearest_step(time)
    if timing.adaptive and not np.isclose(timing.edges, min(max(time, 0), timing.end)).any():
        raise ValueError(
            f"A fixed concentration cannot start or stop at time {time:g}, within a period of a "
            "model with adaptive time steps (ATS). Start a stress period there."
        )
    if passed in timing.first_steps():
        return
    period = int(timing.period[passed])
    before = passed - int(timing.first_steps()[period])
    start, stop = timing.edges[period : period + 2]
    share = (timing.ends[passed - 1] - start) / (stop - start)
    steps = (before, timing.steps[period] - before)
    _split(models.transport.deck, period, share, steps)
    if models.flow and models.separate:
        flow = Timing(models.flow.deck)
        count = len(flow.steps)
        if period >= count - 1 and flow.steps[-1] == 1:
            return  # transport keeps using the last flows that it read
        if flow.steps[period] == 1 and not steady_periods(models.flow, count)[period]:
            raise ValueError(
                f"A fixed concentration cannot start or stop at time {time:g}, within a single "
                "step of transient flow. Start a stress period there in both simulations."
            )
        _split(models.flow.deck, period, share, (1, 1) if flow.steps[period] == 1 else steps)


def _split(deck: Deck, period: int, share: float, steps: tuple[int, int]) -> None:
    timing = Timing(deck)
    package = deck.packages[timing.file]
    length, growth = np.diff(timing.edges)[period], timing.growth[period]
    lines = [" ".join(row) for row in package.rows("perioddata")]
    lines[period : period + 1] = [
        f"{length * part} {count} {growth}"
        for part, count in zip((share, 1 - share), steps, strict=True)
    ]
    package.block("perioddata").lines = lines
    package.block("dimensions").lines = [f"NPER {len(timing.steps) + 1}"]
    for each in deck.packages.values():
        for later, block in each.periods().items():
            block.label = str(later + 1 + (later > period))
