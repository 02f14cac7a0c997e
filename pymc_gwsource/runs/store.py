"""Finished and planned runs, so that none is paid for twice."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .attempt import Run
from .store_file import Row, StoreFile

__all__ = ["Run", "Store", "key"]


def key(vector: np.ndarray) -> bytes:
    return np.asarray(vector, dtype="<f8").tobytes()


class Store:
    """The runs of one model, in the order of their planning, with read-only arrays.

    They are held in memory, and written to `folder` unless that is None. Outages are not written.
    """

    def __init__(self, folder: str | Path | None, fingerprint: str) -> None:
        self._runs: dict[bytes, Run | None] = {}  # None is planned
        self._numbers: dict[bytes, int] = {}  # of the rows in the file
        self._file = None if folder is None else StoreFile(Path(folder), fingerprint)
        for number, row in self._file.rows.items() if self._file else ():
            if self._runs.get(row.inputs) is None:  # two jobs may have planned the same run
                self._runs[row.inputs], self._numbers[row.inputs] = _as_run(row), number

    def plan(self, vectors: Iterable[np.ndarray]) -> None:
        new = dict.fromkeys(each for each in map(key, vectors) if each not in self._runs)
        self._write([Row(each) for each in new])
        self._runs |= new

    def add(self, run: Run) -> None:
        output = None if run.output is None else key(run.output)
        row = Row(key(run.inputs), output, run.message.encode(errors="replace"))
        if run.outage:
            self._erase([row.inputs])
        else:
            self._write([row])
        self._runs[row.inputs] = _as_run(row, run.outage)

    def forget(self, vectors: Iterable[np.ndarray]) -> None:
        keys = list(map(key, vectors))
        self._erase(keys)
        for each in keys:
            self._runs.pop(each, None)

    def find(self, vector: np.ndarray) -> Run | None:
        return self._runs.get(key(vector))

    def finished(self) -> list[Run]:
        return [run for run in self._runs.values() if run is not None]

    def unfinished(self) -> list[np.ndarray]:
        return [np.frombuffer(each, "<f8") for each, run in self._runs.items() if run is None]

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, rows: list[Row]) -> None:
        if self._file:
            numbers = self._file.write((self._numbers.get(row.inputs), row) for row in rows)
            self._numbers.update(zip((row.inputs for row in rows), numbers, strict=True))

    def _erase(self, keys: list[bytes]) -> None:
        if self._file:
            self._file.delete([self._numbers.pop(each) for each in keys if each in self._numbers])


def _as_run(row: Row, outage: bool = False) -> Run | None:
    if row.message is None:
        return None
    output = None if row.output is None else np.frombuffer(row.output, "<f8")
    return Run(
        np.frombuffer(row.inputs, "<f8"), output, row.message.decode(errors="replace"), outage
    )
