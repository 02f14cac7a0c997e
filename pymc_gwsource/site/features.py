"""What drives a site: sources, wells and boundary heads.

Any number here may be a `gw.Unknown`, and so may any entry of a list. A time is a number in the
site's time unit, or a date; an unknown time is a number.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, timedelta

import numpy as np
from numpy.typing import ArrayLike

from .unknown import Unknown

type Number = float | Unknown
type Numbers = Number | Sequence[Number] | np.ndarray
type Time = Number | str | date | np.datetime64
type Times = Sequence[Time] | np.ndarray
type Duration = Number | timedelta | np.timedelta64


@dataclass(frozen=True, eq=False)
class Source:
    """A release of pollutant, as a mass loading (`rate`) or a fixed `concentration`.

    In your own model it takes the place of the model's source of the same kind in its cells.
    With neither a position nor `cells`, it is where that source is.

    Args:
        x: Map position of its centre.
        y: Map position of its centre.
        rate: Mass or activity per time, in `unit`; with `times`, one per interval.
        concentration: Held while the source is on; with `times`, one per interval.
        unit: Such as ``"kg/d"``. A rate in a `gw.Aquifer` needs it; otherwise it defaults to the
            model's own unit.
        times: The n + 1 edges of n intervals. The source is off before and after them.
        start: When one constant release begins. Defaults to the start of the simulation.
        stop: When it ends. Defaults to the end of the simulation.
        duration: Instead of `stop`, which must never come before `start`.
        size: Its side, or its (width, height) along the grid. By default a loading is a point,
            and a fixed concentration is as large as one cell of the unrefined grid.
        name: For results. Defaults to ``"source 1"``, ``"source 2"`` and so on.
        z: In your own model: its elevation. Without it, the source is in the uppermost cell.
        cells: In your own model, instead of a position: zero-based cell ids, as in FloPy, or a
            mask on the grid. A mask on one layer means the uppermost active cells or, with
            `package`, its cells in any layer.
        package: In your own model: the flow package, such as a well or recharge, whose inflow has
            this `concentration`. Without it, a concentration is held in the cells.
        replaces: In your own model, for a rate at an unknown position: whether it takes the place
            of the model's own loading, or acts beside it.
    """

    x: Number | None = None
    y: Number | None = None
    _: KW_ONLY
    rate: Numbers | None = None
    concentration: Numbers | None = None
    unit: str | None = None
    times: Times | None = None
    start: Time | None = None
    stop: Time | None = None
    duration: Duration | None = None
    size: Numbers | None = None
    name: str | None = None
    z: float | None = None
    cells: ArrayLike | None = None
    package: str | None = None
    replaces: bool | None = None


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

    x: Number
    y: Number
    _: KW_ONLY
    rate: Numbers
    concentration: Numbers | None = None
    times: Times | None = None
    start: Time | None = None
    stop: Time | None = None
    duration: Duration | None = None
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

    cells: str | ArrayLike
    head: Numbers
    _: KW_ONLY
    times: Times | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class RegionalFlow:
    """Holds the heads on the aquifer's outer edge to a sloping plane.

    Args:
        gradient: The fall in head per unit of length.
        azimuth: Where the water flows to, in degrees clockwise from the map's north.
        head: The plane's height at the centre of the grid.
    """

    gradient: Number
    azimuth: Number
    head: Number = 0.0
