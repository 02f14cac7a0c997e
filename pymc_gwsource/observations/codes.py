"""What a qualifier, a flag or a sample's type says about a result."""

import re
from collections.abc import Mapping
from enum import IntEnum

import numpy as np
import pandas as pd

from .columns import key
from .vocabulary import VOCABULARY, warn


class Meaning(IntEnum):
    """Of several on one result, the highest counts."""

    KEEP = 0
    ABOVE = 1
    NON_DETECT = 2
    NO_RESULT = 3
    REJECTED = 4
    NOT_REPORTABLE = 5
    OMITTED = 6
    CONTROL = 7
    BLANK = 8


_REASONS = {
    Meaning.ABOVE: "above the measuring range",
    Meaning.NO_RESULT: "no result",
    Meaning.REJECTED: "rejected by the laboratory",
    Meaning.NOT_REPORTABLE: "not reportable",
    Meaning.OMITTED: "marked to be omitted",
    Meaning.CONTROL: "quality control",
    Meaning.BLANK: "blank or spike",
}
_CHOICES = {"keep": Meaning.KEEP, "non-detect": Meaning.NON_DETECT, "leave out": Meaning.OMITTED}
_LONGEST_CODE = 200


def exclusions(meanings: np.ndarray) -> dict[str, np.ndarray]:
    """For each reason to leave a row out, the rows that have it."""
    return {reason: meanings == meaning for meaning, reason in _REASONS.items()}


class Codes:
    """The vocabulary's codes, and the user's `own`."""

    def __init__(self, own: Mapping[str, str]) -> None:
        if wrong := {code: what for code, what in own.items() if what not in _CHOICES}:
            raise ValueError(f"codes= has {wrong}. Give each code one of {list(_CHOICES)}.")
        self._own = {_tidy(str(code)): _CHOICES[what] for code, what in own.items()}

    def read(self, column: pd.Series, role: str, unknown: str | None = None) -> np.ndarray:
        """The `Meaning` of each cell. `unknown` overrides what is done with other codes."""
        tables = _tables(role, str(column.name))
        positions, texts = pd.factorize(column)
        meanings = [self._meaning(_tidy(text), role, tables) for text in texts]
        strange = [text for text, meaning in zip(texts, meanings, strict=True) if meaning is None]
        unknown = unknown or next((t["unknown"] for t in tables if "unknown" in t), "refuse")
        if strange and unknown != "keep":
            message = (
                f"The code(s) {strange[:20]} under {column.name!r}, first in row "
                f"{(column == strange[0]).idxmax()}, are not understood"
                f"{' and were ignored' if unknown == 'warn' else ''}. Say what each means, as in "
                f"codes={{{strange[0]!r}: ...}}, with one of {list(_CHOICES)}."
            )
            if unknown == "refuse":
                raise ValueError(message)
            warn(message)
        return np.array([meaning or Meaning.KEEP for meaning in meanings], np.int8)[positions]

    def understands(self, column: pd.Series) -> bool:
        """Whether each cell is a known qualifier."""
        tables = _tables("qualifier", str(column.name))
        return None not in (self._meaning(_tidy(t), "qualifier", tables) for t in column.unique())

    def _meaning(self, text: str, role: str, tables: list[dict]) -> Meaning | None:
        if not text:
            return Meaning.KEEP
        known, own = _look_up(text, tables), self._own.get(text)
        # A user who redefines the qualifier N does not mean the N of a yes-or-no column.
        if own is not None and (known is None or role in ("qualifier", "value")):
            return own
        parts = re.split(r"[\s,;|/]+", text)
        if known is None and len(parts) > 1 and len(text) < _LONGEST_CODE:
            meanings = [self._meaning(part, role, tables) for part in parts]
            return None if None in meanings else max(each or Meaning.KEEP for each in meanings)
        return known


def _tidy(text: str) -> str:
    return " ".join(text.casefold().split())


def _tables(role: str, heading: str) -> list[dict]:
    return [
        table
        for table in VOCABULARY["codes"]
        if role in table["roles"] and re.fullmatch(table.get("headings", ".*"), key(heading))
    ]


def _look_up(text: str, tables: list[dict]) -> Meaning | None:
    for table in tables if len(text) < _LONGEST_CODE else ():
        names = [name for name, words in table.get("words", {}).items() if text in words.split()]
        names += [
            name
            for name, patterns in table.get("patterns", {}).items()
            if re.fullmatch("|".join(patterns), text)
        ]
        if names:
            return None if names[0] == "unclear" else Meaning[names[0].upper().replace("-", "_")]
    return None
