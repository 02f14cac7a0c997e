"""The public face of a user's MODFLOW 6 model."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ....forward import Inputs
from ....site.features import Source, Time
from ....site.slots import Values
from ...base import Release, digest
from ...function import Simulator
from ...mf6_process import find_mf6, mf6_version
from ..arrays import Binding
from ..described import DescribedSources
from ..prepared import Description
from ..programs import PathLike, RunSettings
from ..simulator import DeckSimulator
from ..sources import listed
from .own_values import compare_with_untouched
from .pairing import edited, read_models
from .prepared import PreparedModflow6

if TYPE_CHECKING:
    from flopy.mf6 import MFSimulation


class Modflow6(DeckSimulator[PreparedModflow6]):
    """A simulator over an existing MODFLOW 6 model, which is read once and never changed.

    Plain numbers are in the model's own units. Cells and layers count from 0, as in FloPy.

    Args:
        folder: The folder with ``mfsim.nam``, or a FloPy simulation. For separate flow and
            transport simulations: the folder that holds both, or a list of the two.
        points: A table with ``well``, ``x``, ``y``, ``time`` and a height: ``z`` (an elevation),
            ``depth`` (below the model's top), or ``screen_top`` and ``screen_bottom``
            (elevations). Rows whose ``quantity`` is ``"head"`` give heads. Those with ``"flow"``
            give what enters the aquifer through the package or BOUNDNAME named as their ``well``.
        concentration_unit: The unit of the model's concentrations, such as ``"mg/L"``.
        sources: One `gw.Source`, or a list of them.
        recharge: A binding, as of an array, of all RCH packages in all periods.
        boundaries: Bindings by package and column, such as ``{"riv": {"stage": ...}}``.
        start_date: The date of model time 0, if the files lack it.
        origin: Map position of the grid's lower left corner, if the files lack it.
        rotation: Of the grid about its origin, in degrees anticlockwise.
        length_unit: If the files lack it.
        time_unit: If the files lack it.
        interpolate: False gives each point, and each source at a known position, its own cell.
        model: The name of the transport model, if there are several.
        edit: A function ``edit(flow, transport, a, b, ...)`` that changes the two FloPy models
            before each run. Its further parameters become inputs.
        edit_sources: The mass loadings that `edit` applies, described for `gw.Answers`.
        inputs: A `gw.Input` for some or all inputs of `edit`.
        version: Any text. A store needs it with `edit`; change it whenever `edit` changes.
        executable: The ``mf6`` program, if it is not on PATH.
        timeout: Seconds after which an ``mf6`` process counts as hung.
        **arrays: Grid arrays by their MODFLOW names, such as ``k``, ``porosity`` or ``alh``. Each
            is a number, a `gw.Unknown`, a `Modflow6.Array`, or a list of those, applied in turn.
    """

    def __init__(
        self,
        folder: "PathLike | MFSimulation | Sequence[PathLike | MFSimulation]",
        *,
        points: pd.DataFrame,
        concentration_unit: str,
        sources: Source | Iterable[Source] = (),
        recharge: Binding | None = None,
        boundaries: Mapping[str, Mapping[str, Binding]] | None = None,
        start_date: Time | None = None,
        origin: tuple[float, float] | None = None,
        rotation: float | None = None,
        length_unit: str | None = None,
        time_unit: str | None = None,
        interpolate: bool = True,
        model: str | None = None,
        edit: Callable[..., Any] | None = None,
        edit_sources: Source | Iterable[Source] = (),
        inputs: Inputs | None = None,
        version: str | None = None,
        executable: PathLike | None = None,
        timeout: float | None = 6 * 3600,
        **arrays: Binding,
    ) -> None:
        found = find_mf6(executable)
        program = None if executable is None else found
        given = Description(
            concentration_unit=concentration_unit,
            length_unit=length_unit,
            time_unit=time_unit,
            start_date=start_date,
            origin=origin,
            rotation=rotation,
            interpolate=interpolate,
            arrays=arrays,
            sources=listed(sources),
            boundaries=boundaries or {},
            recharge=recharge,
        )
        self._models, self._edit = read_models(folder, model), edit
        self._set_up(given, points, RunSettings(program, program, timeout))
        self._described = DescribedSources(listed(edit_sources), self._deck.units, self._deck.end)
        if set(self._described.names) & {source.name for source in self._deck.sources}:
            raise ValueError("sources and edit_sources share a name. Give each source its own.")
        self._function: Simulator | None = None
        if edit is not None:
            if len(inspect.signature(edit).parameters) < 2:
                raise TypeError(
                    "edit must take the two FloPy models first: edit(flow, transport, ...)."
                )
            self._function = Simulator(partial(edit, None, None), inputs=inputs, version=version)
            self.version, self._edit_was_tried = version, False
            self._given = given  # its masks follow the edited arrays
        edits = self._function.inputs if self._function else {}
        self.inputs = self._described.completed(edits, inputs or {}) | self.inputs

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        edit = self._function.fingerprint if self._function else ""
        version = mf6_version(find_mf6(self._settings.transport_program))
        strictness = self._settings.strictness
        return digest(self._deck.fingerprint(), self.points, edit, version, strictness)

    def releases(self, /, **numbers: object) -> dict[str, Release]:
        return super().releases(**numbers) | self._described.releases(self.checked(numbers))

    @property
    def releases_cost_runs(self) -> bool:
        # An edit may move the sources that bindings take over, and costs as much as a run.
        return super().releases_cost_runs or bool(self._edit and self._deck.sources)

    def _prepare(self, given: Description) -> PreparedModflow6:
        return PreparedModflow6(copy.deepcopy(self._models), given)

    def _rehearse(self) -> None:
        round_trip = partial(edited, edit=lambda *models: None) if self._edit else copy.deepcopy
        compare_with_untouched(self._models, self._deck, self._settings, round_trip)

    def _deck_for(self, values: Values) -> PreparedModflow6:
        if self._edit is None or self._function is None:
            return self._deck
        edit, names = self._edit, list(self._function.inputs)

        def after_edit(values: Values) -> PreparedModflow6:
            arguments = {name: np.array(values[name])[()] for name in names}
            models = edited(self._models, partial(edit, **arguments))
            return PreparedModflow6(
                models, replace(self._given, k_factor=self._deck.given.k_factor)
            )

        deck = after_edit(values)
        if not self._edit_was_tried:
            # Inputs have no values until the first run, so only now can they be tried.
            written = deck.written(values)
            for name in names:
                value = values[name]
                others = ({**values, name: new} for new in (value * 0.9, value + 1, value - 1))
                if all(after_edit(other).written(values) == written for other in others):
                    raise ValueError(
                        f"The input {name!r} of edit changes nothing in the model. Change FloPy "
                        "data with set_data, and do not bind the same cells again."
                    )
            self._edit_was_tried = True
        return deck.at(self.points, needs_height=False)
