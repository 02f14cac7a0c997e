"""Finished and planned runs on disk, so that none is paid for twice."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

FORMAT_VERSION = 1


class Run(NamedTuple):
    """Flattened inputs with their predictions, or with None and the reason for the failure."""

    inputs: np.ndarray
    output: np.ndarray | None
    message: str = ""


def key(vector: np.ndarray) -> bytes:
    return np.asarray(vector, dtype="<f8").tobytes()


class Store:
    """The runs of one model, in ``runs.sqlite`` inside `folder`; in memory if that is None.

    A row with neither output nor message is planned, and has not finished.
    """

    def __init__(self, folder: str | Path | None, fingerprint: str) -> None:
        path: str | Path = ":memory:"
        if folder is not None:
            if Path(folder).is_file():
                raise ValueError(f"The store {str(folder)!r} is a file. Name a folder instead.")
            Path(folder).mkdir(parents=True, exist_ok=True)
            path = Path(folder) / "runs.sqlite"
        self._db = sqlite3.connect(path, timeout=60)
        try:
            self._open(str(folder), fingerprint)
        except ValueError:
            self.close()
            raise

    def _open(self, folder: str, fingerprint: str) -> None:
        try:
            with self._db as db:
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("CREATE TABLE IF NOT EXISTS model (version INTEGER, fingerprint TEXT)")
                db.execute(
                    "CREATE TABLE IF NOT EXISTS runs "
                    "(inputs BLOB PRIMARY KEY, output BLOB, message TEXT)"
                )
                db.execute(
                    "INSERT INTO model SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM model)",
                    (FORMAT_VERSION, fingerprint),
                )
                version, owner = db.execute("SELECT version, fingerprint FROM model").fetchone()
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"The store {folder!r} cannot be opened: {error}. Restore it, or name a new folder."
            ) from None
        if version > FORMAT_VERSION:
            raise ValueError(
                f"The store {folder!r} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade pymc_gwsource."
            )
        if owner != fingerprint:
            raise ValueError(
                f"The store {folder!r} holds runs of a different model: the site, the unknowns, "
                "the points or the engine differ. Name a new folder; this one is unchanged."
            )

    def plan(self, vectors: Iterable[np.ndarray]) -> None:
        with self._db as db:
            db.executemany(
                "INSERT OR IGNORE INTO runs (inputs) VALUES (?)", [(key(v),) for v in vectors]
            )

    def add(self, runs: Iterable[Run]) -> None:
        with self._db as db:
            db.executemany(
                "UPDATE runs SET output = ?, message = ? WHERE inputs = ?",
                [
                    (None if run.output is None else key(run.output), run.message, key(run.inputs))
                    for run in runs
                ],
            )

    def forget(self, vectors: Iterable[np.ndarray]) -> None:
        with self._db as db:
            db.executemany("DELETE FROM runs WHERE inputs = ?", [(key(v),) for v in vectors])

    def find(self, vector: np.ndarray) -> Run | None:
        return next(iter(self._select("message IS NOT NULL AND inputs = ?", key(vector))), None)

    def finished(self) -> list[Run]:
        return self._select("message IS NOT NULL")

    def unfinished(self) -> list[np.ndarray]:
        return [run.inputs for run in self._select("message IS NULL")]

    def _select(self, condition: str, *arguments: bytes) -> list[Run]:
        rows = self._db.execute(
            f"SELECT inputs, output, message FROM runs WHERE {condition} ORDER BY rowid", arguments
        )
        return [
            Run(np.frombuffer(inputs, "<f8"), output and np.frombuffer(output, "<f8"), message)
            for inputs, output, message in rows
        ]

    def close(self) -> None:
        self._db.close()
