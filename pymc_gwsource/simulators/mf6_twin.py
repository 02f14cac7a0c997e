"""A discrete problem as a MODFLOW 6 simulation.

The files are written directly, because building them through FloPy takes longer than MODFLOW
takes to run a small site. An export loads these same files into FloPy.
"""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..site.aquifer import Site
from ..site.units import factor
from .builtin.engine import solve
from .decks.fortran import write_files
from .decks.modflow6.accuracy import Budget
from .decks.modflow6.blocks import Block, render, saved_arrays
from .decks.programs import PathLike
from .discrete import Probes, Problem, Stress, divided, strictness
from .mf6_process import run_mf6

if TYPE_CHECKING:
    from flopy.mf6 import MFSimulation

# MODFLOW saves no state for time 0, so a step this short, as a share of the others, stands in.
_INSTANT = 1e-7
_LENGTH_UNITS = ("meters", "feet", "centimeters")
_TIME_UNITS = ("seconds", "minutes", "hours", "days", "years")


def run_twin(
    problem: Problem, probes: Probes, mf6: str, timeout: float, tolerance: float
) -> np.ndarray:
    """The probed values of a problem whose concentrations are of order 1, from MODFLOW 6."""
    first = _first_step(problem)
    saved, record = np.unique(probes.steps.clip(first), return_inverse=True)
    probed = np.empty(probes.cells.size)
    datum = float(_strength(problem.heads, 0).mean())  # so that differences lose no digits
    with tempfile.TemporaryDirectory(prefix="gwsource-") as folder:
        _write(problem, Path(folder), tolerance, saved=saved, datum=datum)
        run_mf6(folder, mf6, timeout)
        pores = problem.porosity.min() * problem.dx * problem.dy * problem.thickness
        for model, what in (("flow", "water"), ("transport", "solute")):
            Budget(Path(folder, f"{model}.lst"), what).check(negligible=1e-6 * pores)
        for name, wanted in (("flow.hds", probes.is_head), ("transport.ucn", ~probes.is_head)):
            values = saved_arrays(Path(folder, name), 1, problem.active.size)["values"]
            probed[wanted] = values[record[wanted], 0, probes.cells[wanted]]
            del values  # an open map would keep Windows from removing the folder
    probed[(probes.steps == 0) & ~probes.is_head] = problem.background
    return probed + datum * probes.is_head


def _first_step(p: Problem) -> int:
    """0 if the heads before the start differ from those of step 1, and so need a step; else 1."""
    return int(all((each.series[0] == each.series[1]).all() for each in (p.heads, p.wells)))


def export_twin(
    problem: Problem, site: Site, folder: PathLike, mf6: PathLike | None, tolerance: float
) -> "MFSimulation":
    """The problem as a FloPy simulation that belongs in `folder`, and is not yet written."""
    import flopy

    def named(unit: str, names: tuple[str, ...]) -> str:
        return next((n for n in names if np.isclose(factor(unit, n), 1)), "unknown")

    (x, y), start = site.grid.origin.tolist(), site.clock.start
    dis_options = [f"XORIGIN {x}", f"YORIGIN {y}", f"ANGROT {site.grid.rotation}"]
    dis_options.append(f"LENGTH_UNITS {named(site.length_unit, _LENGTH_UNITS)}")
    tdis_options = [f"TIME_UNITS {named(site.time_unit, _TIME_UNITS)}"]
    tdis_options += [] if start is None else [f"START_DATE_TIME {start.isoformat()}"]
    with tempfile.TemporaryDirectory(prefix="gwsource-") as draft:
        _write(problem, Path(draft), tolerance, dis_options=dis_options, tdis_options=tdis_options)
        simulation = flopy.mf6.MFSimulation.load(
            sim_ws=draft, exe_name=mf6 or "mf6", verbosity_level=0
        )
        simulation.set_sim_path(folder)
    # FloPy would otherwise round to nine digits.
    simulation.simulation_data.float_precision = 16
    simulation.simulation_data.float_characters = 24
    simulation.simulation_data.set_sci_note_upper_thres(0)
    return simulation


def _write(
    p: Problem,
    folder: Path,
    tolerance: float,
    *,
    saved: np.ndarray | None = None,
    datum: float = 0.0,
    dis_options: Iterable[str] = (),
    tdis_options: Iterable[str] = (),
) -> None:
    """Write the simulation, to be solved to `tolerance` in units of concentration.

    Heads, counted from `datum`, and concentrations are saved at the steps `saved`; by default at
    all steps, with budgets.
    """
    exchange = _exchange_rates(p)
    stresses = (p.heads, p.wells, p.loads, p.held)
    state = np.hstack([exchange, *(table for s in stresses for table in (s.series, s.extra))])
    changes = np.flatnonzero((state[2:] != state[1:-1]).any(axis=1)) + 2
    # Each stress period is a run of steps that share their stresses. The first one is steady.
    starts = np.r_[np.arange(_first_step(p), 2), changes]
    periods = [range(a, b) for a, b in zip(starts, [*starts[1:], p.steps + 1], strict=True)]
    dis = _grid(p, dis_options)
    models = {
        "flow": {"dis": dis} | _flow_packages(p, starts, exchange, datum),
        "transport": {"dis": dis} | _transport_packages(p, starts, exchange),
    }
    files: dict[str, list[Block]] = {}
    for model, quantity, suffix in (("flow", "HEAD", "hds"), ("transport", "CONCENTRATION", "ucn")):
        outputs = [f"{quantity} FILEOUT {model}.{suffix}"]
        if saved is None:
            outputs.append(f"BUDGET FILEOUT {model}.cbc")
            requests = [[f"SAVE {quantity} ALL", "SAVE BUDGET LAST", "PRINT BUDGET LAST"]]
        else:
            steps = [saved[(saved >= k.start) & (saved < k.stop)] - k.start + 1 for k in periods]
            requests = [[f"SAVE {quantity} STEPS {step}" for step in each] for each in steps]
        packages = models[model] | {"oc": [Block("options", outputs), *_periods(requests)]}
        files |= {f"{model}.{kind}": blocks for kind, blocks in packages.items()}
        files[f"{model}.nam"] = [
            Block("options", ["SAVE_FLOWS"] if saved is None else []),
            Block("packages", [f"{kind.upper()}6 {model}.{kind} {kind}" for kind in packages]),
        ]
    lengths = [f"{(len(k) if k.start else _INSTANT) * p.dt!r} {len(k)} 1.0" for k in periods]
    files["site.tdis"] = [
        Block("options", list(tdis_options)),
        Block("dimensions", [f"NPER {len(periods)}"]),
        Block("perioddata", lengths),
    ]
    files["site.gwfgwt"] = []
    files["mfsim.nam"] = [
        Block("options"),
        Block("timing", ["TDIS6 site.tdis"]),
        Block("models", ["GWF6 flow.nam flow", "GWT6 transport.nam transport"]),
        Block("exchanges", ["GWF6-GWT6 site.gwfgwt flow transport"]),
        Block("solutiongroup", ["IMS6 flow.ims flow", "IMS6 transport.ims transport"], "1"),
    ]
    files["flow.ims"] = _solver(_head_tolerance(p, datum), "CG")
    files["transport.ims"] = _solver(tolerance / min(strictness(p), 1e5), "BICGSTAB")
    write_files({name: render(blocks) for name, blocks in files.items()}, folder)


def _exchange_rates(p: Problem) -> np.ndarray:
    """See `Solution.exchange`. They depend on the flow alone, so the solute is left out."""
    covered = p.held.weights * p.held.extra[:, p.held.owners]
    if ((covered == 0) | (covered == 1)).all():
        return np.where(covered == 1, np.inf, 0.0)
    return solve(divided(p, np.inf)).exchange


def _grid(p: Problem, options: Iterable[str]) -> list[Block]:
    rows, columns = p.active.shape
    arrays = {"delr": p.dx, "delc": p.dy, "top": p.thickness, "botm": 0.0, "idomain": p.active * 1}
    sizes = ["NLAY 1", f"NROW {rows}", f"NCOL {columns}"]
    return [Block("options", list(options)), Block("dimensions", sizes), _arrays(arrays)]


def _flow_packages(
    p: Problem, starts: np.ndarray, exchange: np.ndarray, datum: float
) -> dict[str, list[Block]]:
    heads, wells = [], []
    for k in starts:
        heads.append(_rows(p, p.heads.cells, _strength(p.heads, k) - datum, p.background))
        # A cell that is held in part has its water swapped by a pair of wells.
        swapped = (exchange[k] > 0) & (exchange[k] < np.inf)
        cells, rates = p.held.cells[swapped], exchange[k, swapped]
        wells.append(
            _rows(p, p.wells.cells, _strength(p.wells, k), p.wells.extra[k, p.wells.owners])
            + _rows(p, cells, rates, p.held.series[k, p.held.owners[swapped]])
            + _rows(p, cells, -rates, 0.0)
        )
    carried = ["AUXILIARY concentration"]
    packages = {
        "ic": [_arrays({"strt": _strength(p.heads, 0).mean() - datum})],
        "npf": [Block("options", ["SAVE_SPECIFIC_DISCHARGE"]), _arrays({"icelltype": 0, "k": p.K})],
        "chd": _list_package(heads, carried),
    }
    if any(wells):
        packages["wel"] = _list_package(wells, carried)
    if p.recharge[p.active].any():
        rain = _arrays({"recharge": p.recharge, "concentration": p.background}, "period", "1")
        packages["rch"] = [Block("options", ["READASARRAYS", *carried]), rain]
    if p.specific_storage[p.active].any():
        packages["sto"] = [
            _arrays({"iconvert": 0, "ss": p.specific_storage, "sy": 0.0}),
            *_periods([["STEADY-STATE"], ["TRANSIENT"]][: len(starts)]),
        ]
    return packages


def _transport_packages(
    p: Problem, starts: np.ndarray, exchange: np.ndarray
) -> dict[str, list[Block]]:
    options = []
    medium: dict[str, ArrayLike] = {"porosity": p.porosity}
    if sorbs := (p.retardation > 1).any():
        options.append("SORPTION LINEAR")
        medium |= {"bulk_density": 1.0, "distcoef": (p.retardation - 1) * p.porosity}
    if p.decay.any():
        options.append("FIRST_ORDER_DECAY")
        medium |= {"decay": p.decay} | ({"decay_sorbed": p.decay} if sorbs else {})
    spreading = {
        "diffc": p.diffusion,
        "alh": p.longitudinal_dispersivity,
        "ath1": p.transverse_dispersivity,
    }
    loads, held = [], []
    for k in starts:
        loads.append(_rows(p, p.loads.cells, _strength(p.loads, k)))
        highest = np.full(p.active.size, -1.0)
        whole = exchange[k] == np.inf
        np.maximum.at(highest, p.held.cells[whole], p.held.series[k, p.held.owners[whole]])
        held.append(_rows(p, np.flatnonzero(highest >= 0), highest[highest >= 0]))
    partly_held = ((exchange > 0) & (exchange < np.inf)).any()
    inflows = {
        "chd": True,
        "wel": p.wells.cells.size or partly_held,
        "rch": p.recharge[p.active].any(),
    }
    return {
        "ic": [_arrays({"strt": p.background})],
        "mst": [Block("options", options), _arrays(medium)],
        "adv": [Block("options", [f"SCHEME {p.advection.upper()}"])],
        "dsp": [_arrays(spreading)],
        "ssm": [
            Block("sources", [f"{n} AUX concentration" for n, used in inflows.items() if used])
        ],
    } | {
        kind: _list_package(rows, []) for kind, rows in (("src", loads), ("cnc", held)) if any(rows)
    }


def _head_tolerance(p: Problem, datum: float) -> float:
    """MODFLOW's tolerances are absolute, so this one follows the size of the heads."""
    K, levels = p.K[p.active], _strength(p.heads, 0) - datum
    supply = np.abs(p.wells.series).max(initial=0) + p.recharge[p.active].sum() * p.dx * p.dy
    swing = np.ptp(p.heads.series, axis=0).max()
    spread = np.ptp(levels) + swing + supply / (K.max() * p.thickness)
    # Rounding errors in the heads grow with the contrast in K, and no solver gets below them.
    rounding = 1e-13 * np.abs(levels).max()
    contrast = min(1e-14 * K.max() / K.min(), 1e-7)
    return max(1e-10 * spread, contrast * spread, rounding, 1e-30)


def _solver(change: float, method: str) -> list[Block]:
    outer = [f"OUTER_DVCLOSE {change:.3e}", "OUTER_MAXIMUM 1000"]
    inner = [f"INNER_DVCLOSE {change / 10:.3e}", "INNER_MAXIMUM 1000", "INNER_RCLOSE 1e30"]
    return [Block("nonlinear", outer), Block("linear", [*inner, f"LINEAR_ACCELERATION {method}"])]


def _strength(stress: Stress, step: int) -> np.ndarray:
    return stress.weights * stress.series[step, stress.owners]


def _rows(p: Problem, cells: np.ndarray, *values: ArrayLike) -> list[str]:
    row, column = np.divmod(cells, p.active.shape[1])
    table = np.broadcast_arrays(1, row + 1, column + 1, *values)
    return [
        " ".join(map(repr, line)) for line in zip(*(each.tolist() for each in table), strict=True)
    ]


def _list_package(periods: list[list[str]], options: list[str]) -> list[Block]:
    size = Block("dimensions", [f"MAXBOUND {max(map(len, periods))}"])
    return [Block("options", options), size, *_periods(periods)]


def _periods(periods: list[list[str]]) -> list[Block]:
    """A block for each period that differs from the one before."""
    return [
        Block("period", lines, str(number + 1))
        for number, lines in enumerate(periods)
        if lines != (periods[number - 1] if number else [])
    ]


def _arrays(arrays: Mapping[str, ArrayLike], block: str = "griddata", label: str = "") -> Block:
    lines = []
    for name, given in arrays.items():
        values = np.asarray(given)
        if values.min() == values.max():
            lines += [name, f"CONSTANT {values.min().item()!r}"]
        else:
            lines += [name, "INTERNAL", *(" ".join(map(repr, row)) for row in values.tolist())]
    return Block(block, lines, label)
