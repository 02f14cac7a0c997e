"""The units and calendar of a model. The programs themselves work in any consistent units."""

import pandas as pd

from ...site.features import Time
from ...site.units import Clock, as_dates, factor, mass_units


class DeckUnits:
    """Each is "" where neither the files nor the user say.

    Attributes:
        mass: The unit of released totals.
        mass_per_volume: The mass of a unit of volume at a unit of concentration.
    """

    def __init__(self, concentration: str, length: str, time: str, start: Time | None) -> None:
        self.concentration, self.length = concentration, length
        for unit, like in ((length, "m"), (time, "d")):
            factor(unit or like, like)
        if start is not None and not time:
            raise ValueError(
                "The model has no unit of time, so dates need time_unit=, such as 'd'."
            )
        date: pd.Timestamp | None = None if start is None else as_dates(start).tz_localize(None)
        self.clock = Clock(time, date)
        try:
            self.mass, self.mass_per_volume = mass_units(concentration, self.length)
            self._known = True
        except ValueError:  # relative concentrations, say, or a model without a length unit
            self.mass = f"{concentration}·{self.length or 'length'}³"
            self.mass_per_volume, self._known = 1.0, False

    def label(self, pattern: str) -> str:
        """A unit such as ``"{length}/{time}"`` in the model's own; "" if one is not known."""
        names = {"length": self.length, "time": self.clock.unit, "content": self.concentration}
        known = all(unit for name, unit in names.items() if name in pattern)
        return pattern.format(**names) if known else ""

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
