"""Sources that a user's own code applies, described so that they get totals and shares."""

from collections.abc import Sequence

import numpy as np

from ...forward import Input, Inputs
from ...site.features import Source
from ...site.slots import Values, inputs_of
from ..base import Release
from .sources import LOADING, bind_sources
from .units import DeckUnits


class DescribedSources:
    def __init__(self, given: Sequence[Source], units: DeckUnits, end: float = np.inf) -> None:
        self._sources, self._units, self._end = bind_sources(given, units, end), units, end
        self.names = [source.name for source in self._sources]
        for source in self._sources:
            if source.kind != LOADING or source.edges(None)[-1] == np.inf:
                raise ValueError(
                    f"The mass of {source.name} cannot be told from its description. Give it a "
                    "rate, and times or a stop."
                )

    def completed(self, inputs: Inputs, stated: Inputs) -> dict[str, Input]:
        """A function's `inputs`, with the shapes and units of the sources' where not `stated`."""
        own = inputs_of(slot for source in self._sources for slot in source.slots)
        if others := [name for name in own if name not in inputs]:
            raise ValueError(
                f"A described source has the unknown {others[0]!r}, but the function's inputs are "
                f"{list(inputs)}. Name each unknown as the parameter that takes it."
            )
        return {
            name: spec if name in stated else own.get(name, spec) for name, spec in inputs.items()
        }

    def releases(self, values: Values) -> dict[str, Release]:
        releases = {}
        for source in self._sources:
            times = source.edges(values).clip(0, self._end)
            rate = source.strength.fill(values) * source.conversion * self._units.mass_per_volume
            x, y, *_ = [slot.fill(values) for slot in source.position.values()] or np.full(
                2, np.nan
            )
            releases[source.name] = Release(times, rate * np.diff(times), float(x), float(y))
        return releases
