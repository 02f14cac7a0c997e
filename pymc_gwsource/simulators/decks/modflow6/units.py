"""The units and calendar of a model. MODFLOW itself works in any consistent units."""

from typing import Any

import pandas as pd

from ....site.units import Clock, as_dates, factor, mass_units
from .timing import Timing

_SHORT = {"meters": "m", "feet": "ft", "centimeters": "cm", "seconds": "s", "minutes": "min",
          "hours": "h", "days": "d", "years": "y"}  # fmt: skip


class Units:
    """What the files say, overridden by what the user says; "" where neither does.

    Attributes:
        mass: The unit of released totals.
        mass_per_volume: The mass of a unit of volume at a unit of concentration.
    """

    def __init__(
        self, timing: Timing, concentration: str, length: str, time: str | None, start: Any
    ) -> None:
        self.concentration, self.length = concentration, _SHORT.get(length, length)
        time = time or _SHORT.get(timing.unit, timing.unit)
        for unit, like in ((self.length, "m"), (time, "d")):
            factor(unit or like, like)
        if start is None:  # MODFLOW takes any text here, so it may be no date
            start = pd.to_datetime(timing.start, format="ISO8601", errors="coerce")
            start = None if pd.isna(start) or not time else start
        elif not time:
            raise ValueError("The model has no TIME_UNITS, so dates need time_unit=, such as 'd'.")
        self.clock = Clock(time, None if start is None else as_dates(start).tz_localize(None))
        try:
            self.mass, self.mass_per_volume = mass_units(concentration, self.length)
            self._known = True
        except ValueError:  # relative concentrations, say, or a model without a length unit
            self.mass = f"{concentration}·{self.length or 'length'}³"
            self.mass_per_volume, self._known = 1.0, False

    def content(self, unit: str | None) -> tuple[str, float]:
        """The name of a source's concentration unit, and the factor to the model's."""
        if unit in (None, self.concentration):
            return self.concentration, 1.0
        return str(unit), factor(str(unit), self.concentration)

    def rate(self, unit: str | None) -> tuple[str, float]:
        """The name of a source's rate unit, and the factor to the model's."""
        if unit is None:
            return f"{self.concentration}·{self.length or 'length'}³/{self.clock.unit or 'time'}", 1
        if not (self._known and self.clock.unit):
            raise ValueError(
                f"A rate in {unit!r} needs the model's units. Give length_unit=, time_unit= and "
                "a concentration_unit= such as 'mg/L'."
            )
        return unit, factor(unit, f"{self.mass}/{self.clock.unit}") / self.mass_per_volume
