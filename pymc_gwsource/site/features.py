"""What drives a site: sources, wells and boundary heads.

Any number here may be a `gw.Unknown`, and so may any entry of a list. A time is a number in the
site's time unit, or a date; an unknown time is a number.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Source:
    """A release of pollutant, as a mass loading (`rate`) or a fixed `concentration`.

    Args:
        x: Map position of its centre.
        y: Map position of its centre.
        rate: Mass or activity per time, in `unit`; with `times`, one per interval.
        concentration: Held while the source is on; with `times`, one per interval.
        unit: Such as ``"kg/d"``. Needed for a rate; a concentration defaults to the site's unit.
        times: The n + 1 edges of n intervals. The source is off before and after them.
        start: When one constant release begins. Defaults to the start of the simulation.
        stop: When it ends. Defaults to the end of the simulation.
        duration: Instead of `stop`, which must never come before `start`.
        size: Its side, or its (width, height) along the grid. By default a loading is a point,
            and a fixed concentration is as large as one cell of the unrefined grid.
        name: For results. Defaults to ``"source 1"``, ``"source 2"`` and so on.
    """

    x: Any
    y: Any
    _: KW_ONLY
    rate: Any = None
    concentration: Any = None
    unit: str | None = None
    times: Any = None
    start: Any = None
    stop: Any = None
    duration: Any = None
    size: Any = None
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Well:
    """A well that injects or pumps water. Places that are only sampled need no `Well`.

    Args:
        x: Map position.
        y: Map position.
        rate: Volume per time in the site's units: positive injects, negative pumps. With
            `times`, one per interval.
        concentration: Of injected water, in the site's unit. Defaults to the background.
        times: The n + 1 edges of n intervals. The well is off before and after them.
        start: When one constant rate begins. By default the well has always been on.
        stop: When it ends. By default it never does.
        duration: Instead of `stop`.
        name: For results. Defaults to ``"well 1"``, ``"well 2"`` and so on.
    """

    x: Any
    y: Any
    _: KW_ONLY
    rate: Any
    concentration: Any = None
    times: Any = None
    start: Any = None
    stop: Any = None
    duration: Any = None
    name: str | None = None


@dataclass(frozen=True, eq=False)
class FixedHead:
    """Cells whose head is given. Water that enters there has the background concentration.

    Args:
        cells: ``"west"``, ``"east"``, ``"north"`` or ``"south"`` for that edge of the grid, a
            list of (row, column) counted from 0, or a (rows, columns) array of booleans.
        head: In the site's length unit: a number, one per interval of `times`, or a
            (rows, columns) array.
        times: The n + 1 edges of n intervals, which must cover the simulation.
    """

    cells: Any
    head: Any
    _: KW_ONLY
    times: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class RegionalFlow:
    """Holds the heads on the aquifer's outer edge to a sloping plane.

    Args:
        gradient: The fall in head per unit of length.
        azimuth: Where the water flows to, in degrees clockwise from the map's north.
        head: The plane's height at the centre of the grid.
    """

    gradient: Any
    azimuth: Any
    head: Any = 0.0
