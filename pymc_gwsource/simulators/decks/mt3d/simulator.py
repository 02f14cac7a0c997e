"""The public face of a user's MT3DMS or MT3D-USGS model."""

import copy
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ....site.features import Source, Time
from ...base import digest
from ...mf6_process import find_mf6
from ..arrays import Binding
from ..prepared import Description
from ..programs import PathLike, RunSettings, find_program
from ..rehearsal import require_agreement
from ..simulator import DeckSimulator
from ..sources import equivalents, listed
from .flow_sources import ADVICE, Modflow6Flow, Modflow2005Flow, SavedFlow
from .name_file import NameFile
from .pairing import find_models
from .prepared import PreparedMt3d
from .transport_model import TransportModel

_ONLY_USGS = {"ft6", "sft", "lkt", "uzt", "cts"}


def read_models(
    given: PathLike | Sequence[PathLike], model: str | None, species: int | None
) -> tuple[TransportModel, SavedFlow]:
    transport_file, flow_file = find_models(given, model)
    transport = TransportModel(NameFile(transport_file), species)
    if flow_file is None:
        return transport, SavedFlow(transport)
    if "ft6" in transport.model.units:
        return transport, Modflow6Flow(flow_file, transport)
    return transport, Modflow2005Flow(NameFile(flow_file), transport)


class Mt3d(DeckSimulator[PreparedMt3d]):
    """A simulator over an existing MT3DMS or MT3D-USGS model, which is read once and never changed.

    It works as `gw.Modflow6` does, and the arguments that they share mean the same.

    Args:
        folder: The folder with the name files of flow and transport, or the one that holds their
            folders, or a list of folders or name files. MT3D's name file alone means saved flows.
        model: The name of MT3D's name file, if there are several.
        species: Which to bind and predict, counted from 1, if there are several.
        executable: By default ``mt3dusgs`` for a deck that says so or needs it, else ``mt3dms``.
        flow_executable: By default ``mf2005``, ``mfnwt`` or ``mf6``, as the flow model needs.
        **arrays: ``k``, ``k33``, ``ss``, ``sy``, ``porosity``, ``strt``, ``alh``, ``trpt``,
            ``trpv``, ``diffc``, ``bulk_density``, ``distcoef``, ``sp2``, ``decay`` and
            ``decay_sorbed``.
    """

    def __init__(
        self,
        folder: PathLike | Sequence[PathLike],
        *,
        points: pd.DataFrame,
        concentration_unit: str,
        sources: Source | Iterable[Source] = (),
        start_date: Time | None = None,
        origin: tuple[float, float] | None = None,
        rotation: float | None = None,
        length_unit: str | None = None,
        time_unit: str | None = None,
        interpolate: bool = True,
        model: str | None = None,
        species: int | None = None,
        executable: PathLike | None = None,
        flow_executable: PathLike | None = None,
        timeout: float | None = 6 * 3600,
        **arrays: Binding,
    ) -> None:
        self._model, self._flow = transport, flow = read_models(folder, model, species)
        names = transport.model
        says_usgs = b"mt3d-usgs" in names.path.read_bytes().lower()
        is_usgs = says_usgs or bool(transport.keywords or names.units.keys() & _ONLY_USGS)
        found = [
            find_program(
                executable or ("mt3dusgs" if is_usgs else "mt3dms"), ADVICE.format("executable")
            )
        ]
        if flow.program == "mf6":
            found.append(find_mf6(flow_executable))
        elif flow.program:
            found.append(
                find_program(flow_executable or flow.program, ADVICE.format("flow_executable"))
            )
        contents = [Path(program).read_bytes() for program in found]
        is_usgs = b"MT3D-USGS" in contents[0] or "usgs" in Path(found[0]).name.lower()
        self._program, self._builds = "mt3dusgs" if is_usgs else "mt3dms", digest(contents)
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
        )
        settings = RunSettings(
            found[-1] if flow_executable else None, found[0] if executable else None, timeout
        )
        self._set_up(given, points, settings)
        if transport.has_particles:
            warnings.warn(
                "The model tracks particles (MIXELM above 0), so its results jump as inputs "
                "change, and it does not conserve mass. An inversion may then fail its checks "
                "after many runs. Set MIXELM to -1 (TVD) in the ADV package if you can.",
                stacklevel=2,
            )

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(
            self._deck.fingerprint(), self.points, self._builds, self._settings.strictness
        )

    def _prepare(self, given: Description) -> PreparedMt3d:
        return PreparedMt3d(self._model, copy.deepcopy(self._flow), given, self._program)

    def _rehearse(self) -> None:
        model, settings = self._model, self._settings._replace(strictness=1.0)
        sources = self._deck.sources
        own = equivalents(sources, self._deck.sink_source().own_like) if sources else []
        deck = self._prepare(replace(self._deck.given, sources=own))
        trial = {}
        if not own and not model.initial[model.species].any():  # or zeros might agree with anything
            trial["strt"] = np.random.default_rng(0).random(deck.grid.size)
        btn = model.packages["btn"]
        files = model.model.files | {btn.file: btn.render(trial, model.active, model.own_ending)}
        with tempfile.TemporaryDirectory(prefix="gwsource-", ignore_cleanup_errors=True) as name:
            (flows := Path(name, "flows")).mkdir()
            deck.flow.run(deck.flow.untouched, flows, settings)
            plain = deck.run(files, model.periods, flows, Path(name), settings)
            with deck.solved(
                deck.arrays.base | trial, None, deck.schedules({}), settings
            ) as outcome:
                times = model.edges[1:][:: -max(len(model.periods) // 4, 1)]
                tolerance = model.closure[1] * plain.highest()
                require_agreement("concentration", plain, outcome.concentrations, times, tolerance)
                del plain, outcome
