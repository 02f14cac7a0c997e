"""What the columns of an export mean."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from .stated_units import split_unit
from .vocabulary import VOCABULARY

ROLES = {role: names.split() for role, names in VOCABULARY["columns"].items()}
#: The columns that the reader writes, besides coordinates.
OWN_COLUMNS = ("well", "time", "value", "censored", "sigma", "quantity", "unit")
PLACE = ("x", "y", "z", "depth", "screen_top", "screen_bottom")
UNIT_COLUMNS = ("xy_unit", "z_unit", "time_unit")
#: The roles that describe one result; a wide table has them once per analyte.
RESULT = ("value", "unit", "qualifier", "censored", "detected", "limit", "limit_unit", "sigma")


@lru_cache(maxsize=4096)
def key(text: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def keys_of(heading: str) -> set[str]:
    """The keys that a heading answers to: with and without its unit."""
    return {key(heading), key(split_unit(heading)[0])} - {""}


class Names:
    """Finds the columns for a role: those that the user named, or else the usual ones."""

    def __init__(self, named: Mapping[str, str | Sequence[str] | None]) -> None:
        if unknown := [role for role in named if role not in ROLES]:
            raise ValueError(f"columns= has the unknown role(s) {unknown}; use {list(ROLES)}.")
        self.named = {
            role: [names] if isinstance(names, str) else list(names or ())
            for role, names in named.items()
        }
        taken = {key(name) for names in self.named.values() for name in names}
        self.keys = {
            role: [key(name) for name in self.named[role]]
            if role in self.named
            else [name for name in usual if name not in taken]
            for role, usual in ROLES.items()
        }

    def all(self, role: str, headings: Iterable[str], prefix: str = "") -> list[str]:
        """The headings that fit `role`, best first; `prefix` is the key of an analyte."""
        rank = {prefix + name: place for place, name in enumerate(self.keys[role])}
        ranks = {
            heading: min(rank[name] for name in fitting)
            for heading in headings
            if (fitting := keys_of(heading) & rank.keys())
        }
        return sorted(ranks, key=ranks.__getitem__)

    def first(self, role: str, headings: Iterable[str]) -> str | None:
        return next(iter(self.all(role, headings)), None)
