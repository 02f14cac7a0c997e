"""Any Python function as a simulator."""

import inspect
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..forward import Input, Inputs
from ..site.features import Source, Time
from .base import BaseSimulator, Release, digest
from .decks.described import DescribedSources
from .decks.sources import listed
from .decks.units import DeckUnits


class Simulator(BaseSimulator):
    """Makes a function of named inputs a simulator.

    Slow functions run in several processes at once, so one that writes files must write them
    to a folder of its own, such as a `tempfile.TemporaryDirectory`.

    Args:
        fn: Takes floats or NumPy arrays by keyword, and returns one value per point. If it has
            a parameter named ``points`` it is given that table, which allows forecasts.
        points: A table with a row per value: ``well``, ``x``, ``y``, ``time``, as far as known.
        inputs: A `gw.Input` for some or all inputs. Surrogates learn faster with them.
        version: Any text. A store needs it; change it whenever `fn` changes its results.
        sources: The mass loadings that `fn` applies, as `gw.Source`, so that `gw.Answers` can give
            their totals and shares. Their unknowns are named as the parameters of `fn`.
        concentration_unit: Of its predictions. Sources in Bq or Ci need it.
        length_unit: Of places and heads.
        time_unit: Of times that are numbers. Defaults to days with `sources` or `start_date`.
        start_date: The date of time 0.
    """

    def __init__(
        self,
        fn: Callable[..., ArrayLike],
        *,
        points: pd.DataFrame | None = None,
        inputs: Inputs | None = None,
        version: str | None = None,
        sources: Source | Iterable[Source] = (),
        concentration_unit: str = "",
        length_unit: str = "",
        time_unit: str = "",
        start_date: Time | None = None,
    ) -> None:
        self.fn, self.version = fn, version
        self.concentration_unit, self.length_unit = concentration_unit, length_unit
        sources = listed(sources)
        if any(getattr(source, "unit", "") is None for source in sources):
            raise ValueError("Each of sources needs the unit of its rate, such as unit='kg/d'.")
        units = DeckUnits(
            concentration_unit or "mg/L", length_unit or "m", time_unit or "d", start_date
        )
        if sources or time_unit or start_date is not None:
            self.clock, self.mass_unit = units.clock, units.mass
        self._sources = DescribedSources(sources, units)
        self.points = None if points is None else self.read_points(points)
        self.inputs = dict(inputs or {})
        self._signature = inspect.signature(fn)
        self._given_points = "points" in self._signature.parameters
        if self._given_points and points is None:
            raise ValueError("fn has a parameter 'points', so give gw.Simulator points= too.")
        for name, parameter in self._signature.parameters.items():
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name != "points" and parameter.default is parameter.empty and not variadic:
                self.inputs.setdefault(name, Input())
        self.inputs = self._sources.completed(self.inputs, inputs or {})

    def releases(self, /, **numbers: object) -> dict[str, Release]:
        return self._sources.releases(self.checked(numbers))

    def input_names(self, given: Iterable[str]) -> list[str]:
        given = list(given)
        parameters = self._signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        optional = sorted(
            name for name in given if name not in self.inputs and (takes_any or name in parameters)
        )
        return super().input_names(name for name in given if name not in optional) + optional

    def simulate(self, values: dict[str, np.ndarray]) -> ArrayLike:
        # Copies, so that a function that edits its arguments cannot corrupt the record of runs.
        arguments = {name: value.copy()[()] for name, value in values.items()}
        return self.fn(**arguments, **({"points": self.points} if self._given_points else {}))

    def at(self, points: pd.DataFrame) -> Self:
        if not self._given_points:
            raise ValueError(
                "This function predicts at fixed points only. Give it a parameter named "
                "'points', and it is passed the table of places and times to predict."
            )
        return self._copy(points=self.read_points(points))

    @property
    def fingerprint(self) -> str:
        if self.version is None:
            raise ValueError(
                "A store cannot tell when your function changes. Pass gw.Simulator(fn, "
                "version='1'), and change the version whenever its results change."
            )
        return digest(getattr(self.fn, "__name__", ""), self.version, self.points)
