"""The packages of an MT3D model, bar its sources: the grid, the arrays and the stress periods."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..fortran import Files, free_values
from .name_file import NameFile
from .records import Records, field, fields

#: These packages read data in every stress period, so theirs cannot be split.
_BY_PERIOD = ("sft", "lkt", "uzt", "cts", "tso")
_MOST_SAVED_TIMES = 1000
#: Times closer than this share of the simulation are one time in single precision.
_RESOLUTION = 1e-6


class Period(NamedTuple):
    """A stress period of a run, which is all or part of the model's period `own`."""

    own: int
    #: Its start, and the end of each of its flow steps.
    times: np.ndarray
    #: For each of those, the model's flow step, counted from 0 within `own`.
    steps: np.ndarray


class TransportModel:
    """Only the arrays of `species`, counted from 1, get names and so can be bound."""

    def __init__(self, model: NameFile, species: int | None) -> None:
        self.model, btn = model, Records(model, "btn")
        next(btn), next(btn)
        self.keywords = next(btn).lower().split() if btn.peek().strip()[:1].isalpha() else []
        btn.modflow_style = "modflowstylearrays" in self.keywords
        layers, rows, columns, periods, count, mobile = map(int, fields(btn.peek(), 6))
        self._sizes = next(btn)
        self.shape = btn.shape = layers, rows, columns
        self.count, self.species = max(count, 1), (species or 1) - 1
        if (species is None and count > 1) or species not in (None, *range(1, self.count + 1)):
            raise ValueError(f"The model has {self.count} species. Give species=, counted from 1.")
        labels = next(btn).lower()
        self.time_label, self.length_label = labels[:4].strip(), labels[4:8].strip()
        next(btn)
        self.unconfined = np.array(btn.fixed(layers, 40, 2)) != 0
        self.widths, self.heights = btn.array("", None, columns), btn.array("", None, rows)
        top, thickness = btn.array("", 0), btn.layers("")
        self.bottom = top - thickness.cumsum(axis=0)
        self.top = self.bottom + thickness
        porosity, self.icbund = btn.layers("porosity"), btn.layers("icbund")
        self.active = (self.icbund != 0) & (porosity > 0)
        #: By species and cell.
        self.initial = np.array([btn.layers(name).ravel() for name in self._each("strt")])
        self.blank = btn.fixed(1, 1)[0]
        self._read_times(btn, periods)
        self.packages = {"btn": btn}
        for kind, read in (("dsp", self._read_dispersion), ("rct", self._read_reactions)):
            if kind in model.units:
                self.packages[kind] = self.records(kind)
                read(self.packages[kind], max(mobile, 1))
        self.has_particles = "adv" in model.units and self.records("adv").fixed(1, 1)[0] > 0
        solver = self.records("gcg")
        self.iterations, self.closure = free_values(solver, 4), free_values(solver, 3)

    def records(self, kind: str) -> Records:
        if kind not in self.model.units:
            raise ValueError(f"{self.model.path} lists no {kind.upper()} package. Add one.")
        records = Records(self.model, kind, self.shape)
        records.modflow_style = "modflowstylearrays" in self.keywords
        return records

    def _each(self, name: str, count: int | None = None) -> list[str]:
        return [name if index == self.species else "" for index in range(count or self.count)]

    def _read_times(self, btn: Records, count: int) -> None:
        start = len(btn.pieces)
        next(btn)
        self.saved_times = np.array(btn.fixed(max(int(btn.fixed(1, 1)[0]), 0), 8))
        for _ in range(int(btn.fixed(1, 1)[0]) + 1):  # observation cells, and the mass summary
            next(btn)
        self.periods: list[Period] = []
        self._texts: list[tuple[str, str]] = []
        self._can_split = not self.model.units.keys() & _BY_PERIOD
        for own in range(count):
            first, line = len(btn.pieces), next(btn)
            length, steps, growth = fields(line, 3)
            shares = (
                np.array(btn.fixed(int(steps), 8)) if growth <= 0 else growth ** np.arange(steps)
            )
            lengths = shares if growth <= 0 else length * shares / shares.sum()
            begins = self.periods[-1].times[-1] if own else 0.0
            self.periods.append(
                Period(own, begins + np.r_[0, lengths.cumsum()], np.arange(int(steps)))
            )
            self._texts.append(("".join(map(str, btn.pieces[first:])), next(btn).ljust(20)))
            self._can_split &= "sstate" not in line.lower()
        self.edges = np.array([0, *(period.times[-1] for period in self.periods)])
        #: The rest of the file as it stands, but sure to save concentrations.
        flags, _, rest = btn.cut(start).partition("\n")
        self.own_ending = f"{flags[:40]:40}{'T':>10}\n{rest}"

    def _read_dispersion(self, dsp: Records, mobile: int) -> None:
        by_cell = dsp.peek().startswith("$") and "multidiffusion" in next(dsp).lower()
        dsp.layers("alh")
        for name in ("trpt", "trpv"):
            dsp.array(name, None, self.shape[0])
        for name in self._each("diffc", mobile) if by_cell else ["diffc"]:
            dsp.layers(name) if by_cell else dsp.array(name, None, self.shape[0])

    def _read_reactions(self, rct: Records, mobile: int) -> None:
        sorption, decay, by_cell, has_initial = rct.fixed(4, 4)
        names = ["bulk_density"] if sorption not in (0, 5) else []
        names += [""] if abs(sorption) in (5, 6) else []
        names += self._each("") if has_initial and sorption else []
        if sorption:
            names += self._each("distcoef" if sorption != 5 else "")
            names += self._each("") if sorption == -6 else []
            names += self._each("sp2" if sorption != 1 else "")
        names += (
            self._each("decay") + self._each("decay_sorbed" if sorption else "") if decay else []
        )
        for name in names:
            rct.layers(name) if by_cell >= 2 else rct.array(name, None, self.shape[0])

    def _new(self, times: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Those of `times` within the simulation that differ from each other and from `known`."""
        close, times = _RESOLUTION * self.edges[-1], np.unique(times)
        times = times[
            (times > close) & (times < self.edges[-1]) & (np.diff(times, prepend=0) > close)
        ]
        return times[np.abs(times[:, None] - known).min(axis=1) > close]

    def split(self, times: np.ndarray) -> list[Period]:
        """The periods of a run in which one starts at each of `times`."""
        if not (cuts := self._new(times, self.edges)).size:
            return self.periods
        if not self._can_split:
            raise ValueError(
                f"A source changes at time {cuts[0]:g}, within a stress period, and this model's "
                f"cannot be split: it has steady transport or one of {_BY_PERIOD}. Give the source "
                "times at which periods end."
            )
        periods = []
        for own, ends, _ in self.periods:
            inside = cuts[(cuts > ends[0]) & (cuts < ends[-1])]
            every = np.sort(np.r_[ends, self._new(inside, ends)])
            steps = np.searchsorted(ends, every[1:]).clip(1) - 1
            marks = np.unique([0, len(steps), *np.abs(every - inside[:, None]).argmin(axis=1)])
            periods += [Period(own, every[a : b + 1], steps[a:b]) for a, b in pairwise(marks)]
        return periods

    def times_to_save(self, wanted: np.ndarray) -> np.ndarray:
        """The model's own are kept, because a transport step ends at each."""
        times = np.sort(
            np.r_[self.saved_times, self._new(wanted, np.r_[self.edges, self.saved_times])]
        )
        if len(times) > max(_MOST_SAVED_TIMES, len(self.saved_times)):
            raise ValueError(
                f"With those of points, MT3D would save {len(times)} times, and it can save "
                f"{_MOST_SAVED_TIMES}. Round the times to weeks or months."
            )
        return times

    def files(
        self,
        arrays: Mapping[str, np.ndarray],
        periods: list[Period],
        saved: np.ndarray,
        strictness: float,
    ) -> Files:
        ending = [
            f"{0:10}" * 4 + f"{'T':>10}\n{len(saved):10}\n",
            _listed(saved),
            f"{0:10}\n{'F':>10}\n",
        ]
        for own, times, _ in periods:
            text, stepping = self._texts[own]
            if not np.array_equal(times, self.periods[own].times):
                text = f"{field(np.ptp(times))}{len(times) - 1:10}{0:10}\n{_listed(np.diff(times))}"
            # Faster flow and more saved times both take more steps than the model allowed for.
            most = min(100 * int(fields(stepping, 2)[1]) + len(saved), 10**9)
            ending.append(f"{text}{stepping[:10]}{most:10}{stepping[20:]}\n")
        files = {
            each.file: each.render(arrays, self.active, "".join(ending) if kind == "btn" else None)
            for kind, each in self.packages.items()
        }
        sizes = f"{self._sizes[:30]}{len(periods):10}{self._sizes[40:]}"
        name = self.packages["btn"].file
        files[name] = files[name].replace(self._sizes.encode("latin-1"), sizes.encode("latin-1"), 1)
        if strictness != 1:
            (outer, inner, *method), (relaxation, closure, _) = self.iterations, self.closure
            closure = max(closure * strictness, min(closure, 1e-7))  # single precision's limit
            counts = " ".join(f"{each:.0f}" for each in (outer, 10 * inner, *method))
            files[self.model.file("gcg")] = f"{counts}\n{relaxation} {closure} 0\n".encode()
        return files


def _listed(values: np.ndarray) -> str:
    return "".join("".join(map(field, values[i : i + 8])) + "\n" for i in range(0, len(values), 8))
