"""The outcome of a check, as data."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd


class Verdict(NamedTuple):
    """`passed` means that it did not fail, which also holds if it was not `checked`."""

    check: str
    passed: bool
    value: float
    limit: float
    message: str
    checked: bool = True


def not_checked(check: str, reason: str) -> Verdict:
    return Verdict(check, True, np.nan, np.nan, f"Not checked: {reason}", checked=False)


class Verdicts:
    """The outcome of `gw.check`. It is true only if no check failed.

    Attributes:
        table: A row per check, with ``passed``, ``value``, ``limit``, ``message`` and
            ``checked``, which is false for a check that could not be run.
    """

    def __init__(self, verdicts: Iterable[Verdict]) -> None:
        self.table = pd.DataFrame(list(verdicts), columns=Verdict._fields).set_index("check")

    @property
    def passed(self) -> bool:
        return bool(self.table["passed"].all())

    @property
    def failures(self) -> list[str]:
        """The messages of the checks that failed."""
        return self.table["message"][~self.table["passed"]].tolist()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        marks = np.select([~self.table["checked"], self.table["passed"]], ["----", "pass"], "FAIL")
        return "\n".join(
            f"{mark}  {row.Index}: {row.message}"
            for mark, row in zip(marks, self.table.itertuples(), strict=True)
        )
