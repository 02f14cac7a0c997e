"""Runs a MODFLOW 6 model at its own values, as it stands and as rewritten, and compares them."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...mf6_process import find_mf6, run_mf6
from ..fortran import write_files
from ..layers import Layers
from ..programs import RunSettings
from ..rehearsal import require_agreement
from ..sources import equivalents
from .accuracy import ImsFile, size_of_sources
from .blocks import Block, parse
from .flow_model import FlowModel
from .gain import GAIN
from .models import Models
from .output_control import OutputControl
from .prepared import SMALL, PreparedModflow6, copy_flows
from .source_packages import own_sources_like, potency_of_loading, switch_by_period

#: A trial loading brings concentrations to about this many times the solver's tolerance.
_TRIAL_SIZE = 1e4


def compare_with_untouched(
    models: Models,
    deck: PreparedModflow6,
    settings: RunSettings,
    round_trip: Callable[[Models], Models],
) -> None:
    """`deck` was made from `models`. `round_trip` copies models as a run does."""
    plain, grid, settings = copy.deepcopy(models), deck.grid, settings._replace(strictness=1.0)
    _give_a_plume(plain, grid)
    sources = equivalents(deck.sources, lambda source: own_sources_like(plain, grid, source))
    changed = round_trip(plain)
    switch_by_period(changed, deck.sources)
    rewritten = PreparedModflow6(changed, replace(deck.given, sources=sources))
    times = np.linspace(0, deck.end, 5)[1:]
    rewritten.save_at(times, times)

    output = OutputControl(plain.transport, grid, "concentration", False)
    edges = output.timing.edges
    flow = FlowModel(plain.flow, grid, edges, plain.separate) if plain.flow else None
    program = find_mf6(settings.transport_program)
    with tempfile.TemporaryDirectory(prefix="gwsource-", ignore_cleanup_errors=True) as name:
        folder = flow_folder = Path(name)
        files = plain.transport.deck.files() | output.files(times)
        if flow and plain.separate:  # what it saves is part of the model, so that stays as it is
            (flow_folder := folder / "the flow").mkdir()
            write_files(plain.decks[0].files(), flow_folder)
            run_mf6(flow_folder, program, settings.timeout)
            copy_flows(plain.transport.deck.links, flow_folder, folder)
        elif flow:
            files |= flow.control_files(times, [])
        write_files(files, folder)
        run_mf6(folder, program, settings.timeout)
        expected = output.read(folder)
        tolerance = max(rewritten.solver.outer, 1e-10 * expected.highest())  # within reach
        # Below SMALL, the untouched run may be the one that is wrong.
        gain = GAIN if rewritten.can_amplify and expected.highest() > SMALL else 1.0
        with rewritten.staged(None, settings) as stage:
            schedules = rewritten.schedules({})
            found = rewritten.run_transport(stage, schedules, settings, tolerance, 1, gain)
            saves_heads = flow and any(f.stat().st_size for f in flow_folder.glob(flow.output.file))
            if flow and rewritten.flow and saves_heads:
                heads, others = flow.heads(flow_folder), rewritten.flow.heads(stage.flow_folder)
                require_agreement("head", heads, others, heads.times[-1:], flow.solver.outer)
                del heads, others
            require_agreement("concentration", expected, found, times, tolerance)
            del expected, found


def _give_a_plume(models: Models, grid: Layers) -> None:
    """Add a loading to a model without sources, whose zeros would agree with anything."""
    transport, potency = models.transport, potency_of_loading(models, grid)
    initial = transport.required("ic").array("strt", grid.size)[grid.active.ravel()]
    if size_of_sources(models, grid) or initial.any() or not potency.any():
        return
    solver = ImsFile(transport.solver())
    patient = solver.files(solver.outer, shrinkage=2)[solver.file]  # only allows more iterations
    transport.solver().blocks = parse(patient)
    usable = np.flatnonzero(potency)
    deepest = usable[usable // grid.columns == usable[-1] // grid.columns]  # least likely dry
    cell = np.random.default_rng(0).choice(deepest, 3)
    rates = _TRIAL_SIZE * solver.outer / potency[cell]
    rows = [
        " ".join(map(str, [*at, rate])) for at, rate in zip(grid.indices(cell), rates, strict=True)
    ]
    blocks = [Block("dimensions", [f"MAXBOUND {len(rows)}"]), Block("period", rows, "1")]
    transport.add("src", "gwsource_trial", [Block("options"), *blocks])
