"""The SQLite file of a store: its format, its checksums, and what a damaged one still holds."""

import hashlib
import os
import shutil
import sqlite3
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .attempt import tells_of_outage

FORMAT_VERSION = 2
# The last of the 4 kB pages that a long row spills into holds at least this many of its bytes.
_SPILLED_BYTES = 3500
_PAGE_BYTES = 4096


class Row(NamedTuple):
    """A run as bytes. One that is planned, and has not finished, has no message."""

    inputs: bytes
    output: bytes | None = None
    message: bytes | None = None


class StoreFile:
    """``runs.sqlite`` in `folder`. Opening it migrates an older format, and mends damage."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        if folder.is_file():
            raise ValueError(f"The store {str(folder)!r} is a file. Name a folder instead.")
        folder.mkdir(parents=True, exist_ok=True)
        self._name, self._fingerprint = f"The store {str(folder)!r}", fingerprint
        self._path = folder.resolve() / "runs.sqlite"
        #: The sound rows that the file held when it was opened, by their number.
        self.rows: dict[int, Row] = {}
        with self._reporting():
            if not self._path.exists() or self._path.stat().st_size == 0:
                self._fill(self._path)
            self._load()
            self._db = _connect(self._path)

    def write(self, rows: Iterable[tuple[int | None, Row]]) -> list[int]:
        """Put each row under its number, or under a new one for None; returns the numbers."""
        with self._reporting(), self._db as db:
            return [self._insert(db, number, row) for number, row in rows]

    def delete(self, numbers: Iterable[int]) -> None:
        with self._reporting(), self._db as db:
            db.executemany("DELETE FROM runs WHERE id = ?", [(number,) for number in numbers])

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(
                f"{self._name} cannot be used: {error}. Its finished runs are kept. See that its "
                "disk is there, has room and can be written to, then call again."
            ) from None

    def _checksum(self, row: Row) -> bytes:
        """It covers the fingerprint, so a row shows its owner even if the file forgets."""
        lengths = [None if part is None else len(part) for part in row]
        checksum = hashlib.sha256(f"{self._fingerprint}{lengths}".encode())
        for part in row:
            checksum.update(part or b"")
        return checksum.digest()

    def _insert(self, db: sqlite3.Connection, number: int | None, row: Row) -> int:
        values = (number, *row, self._checksum(row))
        sql = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, CAST(? AS TEXT), ?)"
        return db.execute(sql, values).lastrowid or 0

    def _fill(self, path: Path) -> None:
        with closing(_connect(path)) as db, db:
            db.execute("BEGIN IMMEDIATE")  # another job may be creating it too
            db.execute("CREATE TABLE IF NOT EXISTS model (version INTEGER, fingerprint TEXT)")
            db.execute(
                "CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY AUTOINCREMENT, "
                "inputs BLOB, output BLOB, message TEXT, checksum BLOB)"
            )
            db.execute(
                "INSERT INTO model SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM model)",
                (FORMAT_VERSION, self._fingerprint),
            )
            for number, row in self.rows.items():
                self._insert(db, number, row)

    def _load(self) -> None:
        with closing(_connect(self._path)) as db:
            db.text_factory = bytes  # damaged text need not be UTF-8
            db.execute("PRAGMA writable_schema = ON")  # or a file cut short does not open at all
            db.execute("BEGIN")  # one view of it, even if another job is writing
            version, owner = _first(db, "SELECT version, fingerprint FROM model") or (None, None)
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ValueError(
                    f"{self._name} has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade pymc_gwsource."
                )
            size, owned = self._path.stat().st_size, owner == self._fingerprint.encode()
            pages = _first(db, "PRAGMA page_size") or (_PAGE_BYTES,)
            intact = size % pages[0] == 0 and _first(db, "PRAGMA quick_check(1)") == (b"ok",)
            records = dict(_records(db, size))
        unchecked = {n: Row(*record) for n, record in records.items() if len(record) == 3}
        if unchecked and owned:
            self.rows = _trusted(unchecked, intact, self._path)
        for number, record in records.items():
            row = Row(*record[1:4]) if len(record) == 5 else None
            if row and _is_bytes(row) and self._checksum(row) == record[4]:
                self.rows[number] = row
        if not owned and not self.rows:
            raise ValueError(
                f"{self._name} is damaged beyond repair, or is not a store. Restore it, or name "
                "a new folder; this one is unchanged."
                if owner is None
                else f"{self._name} holds runs of a different model: the site, the unknowns, the "
                "points or the engine differ. Name a new folder; this one is unchanged. (If "
                "release 0.1.0 made it, try advection='tvd' or interpolate=False.)"
            )
        damaged = not (intact and owned and len(self.rows) == len(records))
        if damaged or version != FORMAT_VERSION:
            self._rewrite(damaged)

    def _rewrite(self, damaged: bool) -> None:
        """The old file stays until the new one is whole."""
        self.rows = {  # format 1 kept outages
            number: row
            for number, row in self.rows.items()
            if not tells_of_outage((row.message or b"").decode(errors="replace"))
        }
        tag = uuid.uuid4().hex[:8]
        new, copy = (self._path.with_name(f"{kind}-{tag}.sqlite") for kind in ("new", "damaged"))
        try:
            self._fill(new)
            shutil.copymode(self._path, new)
            if damaged:
                shutil.copyfile(self._path, copy)
            os.replace(new, self._path)
        finally:
            new.unlink(missing_ok=True)
        if damaged:
            kept = sum(row.message is not None for row in self.rows.values())
            warnings.warn(
                f"{self._name} was damaged. Its {kept} sound runs are kept, and others will be "
                f"made again. The damaged file is now {copy.name}, and may be deleted.",
                stacklevel=2,
            )


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=60)
    _first(db, "PRAGMA synchronous = NORMAL")
    return db


def _first(db: sqlite3.Connection, query: str, *arguments: int) -> tuple | None:
    """The query's first row; () if it has none, and None if damage prevents an answer."""
    try:
        with suppress(UnicodeDecodeError, MemoryError):  # from a garbled name or length
            return db.execute(query, arguments).fetchone() or ()
    except sqlite3.DatabaseError as error:
        # A busy or unreadable file may well be whole.
        if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
            raise
    return None


def _records(db: sqlite3.Connection, size: int) -> Iterator[tuple[int, tuple]]:
    """The rows that can be read, each sought by itself so that a bad page loses only its own."""
    query = "SELECT rowid, * FROM runs WHERE rowid >= ? ORDER BY rowid LIMIT 1"
    number = misses = 0
    while number < size:  # there are fewer rows than bytes
        found = _first(db, query, number)
        if found == ():
            return
        if found is not None and found[0] >= number:
            yield found[0], found[1:]
            number, misses = found[0] + 1, 0
        else:
            misses += 1
            number += 1 + (misses // 200) ** 2  # quicker across a long gap


def _is_bytes(row: Row) -> bool:
    return isinstance(row.inputs, bytes) and all(isinstance(part, bytes | None) for part in row)


def _trusted(rows: dict[int, Row], intact: bool, path: Path) -> dict[int, Row]:
    """The rows of format 1, which has no checksums, that damage cannot have changed unseen.

    SQLite reads what a file has lost as zeros. It notices, unless they fall at the end of a row:
    in the file's cut last page, or in a blank page that the row spills into.
    """
    with path.open("rb") as file:
        blank_page = bytes(_PAGE_BYTES) in iter(lambda: file.read(_PAGE_BYTES), b"")

    def is_sound(row: Row) -> bool:
        numbers = row.inputs + (row.output or b"")
        if not row.inputs or len(row.inputs) % 8 or len(numbers) % 8:
            return False
        whole = numbers + (row.message or b"")
        zeros = len(whole) - len(whole.rstrip(b"\0"))
        suspect = (zeros > 0 and not intact) or (zeros >= _SPILLED_BYTES and blank_page)
        return not suspect and bool(np.isfinite(np.frombuffer(numbers, "<f8")).all())

    return {number: row for number, row in rows.items() if _is_bytes(row) and is_sound(row)}
