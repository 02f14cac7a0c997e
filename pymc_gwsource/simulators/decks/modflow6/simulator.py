"""The public face of a user's MODFLOW 6 model."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ....forward import Inputs
from ....site.points import as_points
from ....site.slots import Values
from ...base import BaseSimulator, PlanView, Release, digest
from ...function import Simulator
from ...mf6_process import find_mf6, mf6_version
from .arrays import Array
from .job import Description, Engine, Job
from .models import edited, read_models
from .sources import Source

_COLUMNS = ("x", "y", "time")


class Modflow6(BaseSimulator):
    """A simulator over an existing MODFLOW 6 model, which is read once and never changed.

    Plain numbers are in the model's own units. Cells and layers count from 0, as in FloPy.

    Args:
        folder: The folder with ``mfsim.nam``, or a FloPy simulation. For separate flow and
            transport simulations: the folder that holds both, or a list of the two.
        points: A table with ``well``, ``x``, ``y``, ``time`` and a height: ``z`` (an elevation),
            ``depth`` (below the model's top), or ``screen_top`` and ``screen_bottom``
            (elevations). Rows whose ``quantity`` is ``"head"`` give heads.
        concentration_unit: The unit of the model's concentrations, such as ``"mg/L"``.
        sources: One `Modflow6.Source`, or a list of them.
        start_date: The date of model time 0, if the files lack it.
        origin: Map position of the grid's lower left corner, if the files lack it.
        rotation: Of the grid about its origin, in degrees anticlockwise.
        length_unit: If the files lack it.
        time_unit: If the files lack it.
        model: The name of the transport model, if there are several.
        edit: A function ``edit(flow, transport, a, b, ...)`` that changes the two FloPy models
            before each run. Its further parameters become inputs.
        inputs: A `gw.Input` for some or all inputs of `edit`.
        version: Any text. A store needs it with `edit`; change it whenever `edit` changes.
        executable: The ``mf6`` program, if it is not on PATH.
        timeout: Seconds after which an ``mf6`` process counts as hung.
        **arrays: Grid arrays by their MODFLOW names, such as ``k``, ``porosity`` or ``alh``. Each
            is a number, a `gw.Unknown`, a `Modflow6.Array`, or a list of those, applied in turn.
    """

    Array = Array
    Source = Source
    runs_in_threads = True

    def __init__(
        self,
        folder: Any,
        *,
        points: Any,
        concentration_unit: str,
        sources: Any = (),
        start_date: Any = None,
        origin: tuple[float, float] | None = None,
        rotation: float | None = None,
        length_unit: str | None = None,
        time_unit: str | None = None,
        model: str | None = None,
        edit: Callable[..., Any] | None = None,
        inputs: Inputs | None = None,
        version: str | None = None,
        executable: str | os.PathLike[str] | None = None,
        timeout: float | None = 6 * 3600,
        **arrays: Any,
    ) -> None:
        found = find_mf6(executable)
        # A program on PATH is looked up anew on each worker, where it may lie elsewhere.
        self._executable = None if executable is None else found
        self._timeout, self._strictness = timeout, 1.0
        self.points = as_points(points, _COLUMNS)
        sources = list(sources) if isinstance(sources, Iterable) else [sources]
        given = Description(
            concentration_unit,
            length_unit,
            time_unit,
            start_date,
            origin,
            rotation,
            arrays,
            sources,
        )
        models = read_models(folder, model)
        self._editor = None if edit is None else _Editor(edit, models, given, inputs, version)
        self._job = Job(models, given).at(self.points, needs_height=True)
        self.inputs = (self._editor.function.inputs if self._editor else {}) | self._job.inputs
        units = self._job.units
        self.clock, self.concentration_unit = units.clock, concentration_unit
        self.length_unit, self.mass_unit = units.length, units.mass

    def simulate(self, values: dict[str, np.ndarray]) -> np.ndarray:
        return self._job_for(values).predict(values, self._engine())

    def at(self, points: Any) -> Self:
        """The same model at other points. One without a height gives its column's mean."""
        points = as_points(points, _COLUMNS)
        return self._copy(points=points, _job=self._job.at(points, needs_height=False))

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        edit = self._editor.function.fingerprint if self._editor else ""
        version = mf6_version(find_mf6(self._executable))
        return digest(self._job.fingerprint(), self.points, edit, version, self._strictness)

    def tightened(self) -> Self:
        """The same model with solver tolerances a hundredth as large."""
        return self._copy(_strictness=self._strictness / 100)

    def releases(self, /, **numbers: Any) -> dict[str, Release]:
        values = self.checked(numbers)
        return self._job_for(values).releases(values, self._engine())

    @property
    def releases_cost_runs(self) -> bool:
        return any(source.kind != "src" for source in self._job.sources.each)

    def plan_view(self) -> PlanView:
        grid, zones = self._job.grid, self._job.arrays.zones
        columns = np.flatnonzero(grid.active.any(axis=0))
        corners = grid.corners[columns]
        if zones is not None:
            zones = zones.reshape(grid.layers, -1) * grid.active
            zones = zones[(zones != 0).argmax(axis=0)[columns], columns].astype(int)
        return PlanView(list(np.stack([corners.real, corners.imag], axis=-1)), zones)

    def _engine(self) -> Engine:
        return Engine(find_mf6(self._executable), self._timeout, self._strictness)

    def _job_for(self, values: Values) -> Job:
        if self._editor is None:
            return self._job
        return self._editor.job(values).at(self._job.points, needs_height=False)


class _Editor:
    """Applies a user's function to the model as it was read, before any other binding."""

    def __init__(
        self,
        edit: Callable[..., Any],
        models: Any,
        given: Description,
        inputs: Inputs | None,
        version: str | None,
    ) -> None:
        if len(inspect.signature(edit).parameters) < 2:
            raise TypeError(
                "edit must take the two FloPy models first: edit(flow, transport, ...)."
            )
        self.edit, self.models, self.given = edit, copy.deepcopy(models), given
        self.function = Simulator(partial(edit, None, None), inputs=inputs, version=version)
        self._has_effect = False

    def job(self, values: Values) -> Job:
        job = self._edited(values)
        if not self._has_effect:
            # Inputs have no values until the first run, so only now can they be tried.
            written = job.written(values)
            for name in self.function.inputs:
                value = values[name]
                others = ({**values, name: new} for new in (value * 0.9, value + 1, value - 1))
                if all(self._edited(other).written(values) == written for other in others):
                    raise ValueError(
                        f"The input {name!r} of edit changes nothing in the model. Change FloPy "
                        "data with set_data, and do not bind the same cells again."
                    )
            self._has_effect = True
        return job

    def _edited(self, values: Values) -> Job:
        arguments = {name: np.array(values[name])[()] for name in self.function.inputs}
        return Job(edited(self.models, partial(self.edit, **arguments)), self.given)
