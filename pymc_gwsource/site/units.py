"""Units of length, time, mass and activity, and the calendar."""

import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# Sizes in metres, days, grams and becquerels. Names are matched without regard to case,
# because laboratories write "MG/L" for mg/L.
_US_FOOT = 1200 / 3937
_SIZES = {
    "length": {"m": 1, "meter": 1, "metre": 1, "cm": 0.01, "centimeter": 0.01, "mm": 1e-3,
               "km": 1e3, "ft": 0.3048, "feet": 0.3048, "foot": 0.3048, "ftus": _US_FOOT},
    "volume": {"m3": 1, "l": 1e-3, "liter": 1e-3, "litre": 1e-3, "dm3": 1e-3, "ml": 1e-6,
               "cm3": 1e-6, "ft3": 0.3048**3},
    "time": {"s": 1 / 86400, "second": 1 / 86400, "min": 1 / 1440, "minute": 1 / 1440,
             "h": 1 / 24, "hr": 1 / 24, "hour": 1 / 24, "d": 1, "day": 1, "week": 7,
             "month": 365.25 / 12, "y": 365.25, "yr": 365.25, "year": 365.25},
    "mass": {"pg": 1e-12, "ng": 1e-9, "ug": 1e-6, "mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6,
             "lb": 453.59237},
    "activity": {"mbq": 1e-3, "bq": 1, "kbq": 1e3, "megabq": 1e6, "gbq": 1e9, "tbq": 1e12,
                 "pci": 0.037, "nci": 37, "uci": 3.7e4, "ci": 3.7e10, "tulitre": 0.119},
}  # fmt: skip
# Other spellings, as patterns on lower case without spaces. A tritium unit is 0.119 Bq/L.
_SPELLINGS = {
    "^ppm$": "mg/l", "^ppb$": "ug/l", "^ppt$": "ng/l", "^ppq$": "pg/l",
    "^(tu|tritiumunits?)$": "tulitre/l", "per": "/", "[.·*]?(l|d)-1$": r"/\1",
    "[.·*]?(d?m)-3$": r"/\g<1>3", "^mcg": "ug", "^milligrams?": "mg", "^micrograms?": "ug",
    "^nanograms?": "ng", "^picograms?": "pg", "^picocuries?": "pci", "^becquerels?": "bq",
    r"^(u\.?s\.?-?(survey)?|survey)(ft|foot|feet)$|^(ft|foot|feet)[_(]?us\)?$": "ftus",
}  # fmt: skip
_TYPOGRAPHY = str.maketrans("µμ³¹⁻−–", "uu31---")
# A concentration may be given as that of an element, or of a compound that holds one atom of it.
_MOLAR_MASSES = {
    "nitrogen": {"n": 14.007, "no3": 62.004, "no2": 46.005, "nh4": 18.039, "nh3": 17.031},
    "phosphorus": {"p": 30.974, "po4": 94.971},
    "sulfur": {"s": 32.06, "so4": 96.06},
}
_SPECIES = {"nitrogen": "n", "nitrate": "no3", "nitrite": "no2", "phosphorus": "p", "sulfur": "s"}
# What follows the unit in "mg/L as N" and "ft amsl", or interrupts it in "mg NO3-N/L".
_BASIS = re.compile(
    r"\s+\(?as (?P<after>\w+)\)?$|\s+(?P<datum>a?msl|asl|aod|ahd|n[ag]vd ?\d*)$"
    r"|(?<=g)[ -]?(?:n[oh]\d-|[ps]o4-)?(?P<within>n[oh]\d|[ps]o4|[nps])(?= ?/| l[-⁻−])"
    r"|(?<=l)[ -](?:n[oh]\d-)?(?P<last>n[oh]\d|[ps]o4|[np])$",
    re.IGNORECASE,
)


def basis_of(unit: str) -> str:
    """What a concentration is expressed as, or a level's datum, in lower case; empty if none."""
    match = _BASIS.search(unit)
    basis = match[match.lastgroup or 0].lower().replace(" ", "") if match else ""
    return _SPECIES.get(basis, basis)


@lru_cache(maxsize=1024)
def _parse(unit: str) -> tuple[tuple[str, ...], float]:
    text = re.sub(r"[\s^]", "", _BASIS.sub("", unit).lower()).translate(_TYPOGRAPHY)
    if "MBq" in unit:  # the one prefix whose case matters in practice
        text = text.replace("mbq", "megabq")
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    kinds, size = [], 1.0
    for position, part in enumerate(text.split("/")):
        name = part.removesuffix("s") if len(part) > 3 and part != "ftus" else part
        kind = next((kind for kind, sizes in _SIZES.items() if name in sizes), None)
        if kind is None:
            known = ", ".join(name for sizes in _SIZES.values() for name in sizes)
            raise ValueError(
                f"The unit {unit!r} is not known. Write it as one of these, or a ratio of "
                f"them such as 'mg/L': {known.replace('tulitre', 'TU')}."
            )
        kinds.append(kind)
        size *= _SIZES[kind][name] ** (-1 if position else 1)
    return tuple(kinds), size


def kind_of(unit: str) -> str:
    """What a unit measures, such as ``"mass/volume"`` for mg/L."""
    return "/".join(_parse(str(unit))[0])


def factor(unit: str, to: str) -> float:
    """The number that turns a value in `unit` into one in `to`."""
    (kinds, size), (to_kinds, to_size) = _parse(str(unit)), _parse(str(to))
    if kinds != to_kinds:
        raise ValueError(
            f"Cannot convert {unit!r} ({kind_of(unit)}) to {to!r} ({kind_of(to)}). "
            "Use units of the same kind."
        )
    basis, to_basis = basis_of(unit), basis_of(to)
    if basis == to_basis or not (basis and to_basis):
        return size / to_size
    for masses in _MOLAR_MASSES.values():
        if basis in masses and to_basis in masses:
            return size / to_size * masses[to_basis] / masses[basis]
    raise ValueError(f"The units {unit!r} and {to!r} have different bases. Keep to one.")


def conversion(unit: str, to: str) -> float:
    """`factor` for units as tables state them, which may be unknown if they are the same.

    A model in feet is taken to be in its map's feet, US survey or international. The 2 parts in
    a million between them would only move wells in State Plane coordinates, by several metres.
    """
    if unit == to or (unit.casefold() == to.casefold() and "MBq" not in unit + to):
        return 1.0
    ratio = factor(unit, to)
    return 1.0 if {_parse(unit)[1], _parse(to)[1]} == {0.3048, _US_FOOT} else ratio


def mass_units(concentration: str, length: str, mass: str = "") -> tuple[str, float]:
    """The unit of released totals, and how much of it a cubic `length` at `concentration` holds."""
    activity = "Ci" if "ci" in concentration.lower() else "Bq"
    mass = mass or (activity if kind_of(concentration).startswith("activity") else "kg")
    return mass, factor(concentration, f"{mass}/m3") * factor(length, "m") ** 3


@dataclass(frozen=True)
class Clock:
    """Links a simulator's elapsed time, in `unit`, to the calendar, if it has a `start` date."""

    unit: str = "d"
    start: pd.Timestamp | None = None

    def elapsed(self, times: ArrayLike | date) -> np.ndarray:
        """Time since the start, in the clock's unit, of dates or of plain numbers."""
        given = np.asarray(times)
        if given.dtype.kind in "iuf":
            return given.astype(float)
        if given.dtype.kind == "m":
            return given / np.timedelta64(1, "D") * factor("d", self.unit)
        flat = np.asarray(times, dtype=object if given.dtype.kind != "M" else None).ravel()
        if flat.dtype == object:
            dated = np.array([isinstance(time, str | date | np.datetime64) for time in flat], bool)
        else:
            dated = np.ones(flat.size, bool)
        result = np.empty(flat.size)
        result[~dated] = flat[~dated].astype(float)
        if dated.any():
            if self.start is None:
                raise ValueError(
                    f"The time {str(flat[dated][0])!r} is a date, but the model has no start "
                    f"date. Give it one, or give times as numbers in {self.unit!r}."
                )
            days = (as_dates(flat[dated]) - self.start) / pd.Timedelta(days=1)
            result[dated] = np.asarray(days) * factor("d", self.unit)
        return result.reshape(given.shape)

    def labels(self, elapsed: ArrayLike) -> np.ndarray:
        """Elapsed times as a user reads them: dates if there is a start date, else unchanged."""
        elapsed = np.asarray(elapsed, dtype=float)
        if self.start is None:
            return elapsed
        seconds = np.round(elapsed * factor(self.unit, "s")).astype("timedelta64[s]")
        return self.start.to_datetime64().astype("datetime64[s]") + seconds


def as_dates(dates: object) -> pd.Timestamp | pd.Series | pd.DatetimeIndex:
    """Timestamps from date objects or year-first text; 01/02/2024 is ambiguous and refused."""
    try:
        return pd.to_datetime(dates, format="ISO8601")
    except ValueError as error:
        raise ValueError(
            f"A date could not be read ({str(error).split('. ')[0]}). Write dates as YYYY-MM-DD."
        ) from None
