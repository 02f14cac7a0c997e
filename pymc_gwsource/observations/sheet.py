"""A CSV file, workbook or DataFrame as a table of trimmed text, indexed by row number."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from .cells import EITHER_MARK, TEXT
from .columns import key, keys_of
from .gis import as_table, is_spatial
from .stated_units import split_unit
from .vocabulary import VOCABULARY

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

type TableSource = str | Path | pd.DataFrame
MAX_BYTES = 10**9
MAX_CELLS = 2 * 10**8
_TOP_ROWS = 100  # the header is looked for in these, after any block of comments
_FOOT_ROWS = 30
_COMMENTS = re.compile(
    r'(?:"?#(?: .*|[\t,;#"]*)\n\s*+(?="?#))*+'
)  # bar the last: it may be a header
_IMPLIED_UNITS = {
    name: unit for unit, names in VOCABULARY["implied_units"].items() for name in names.split()
}


@dataclass
class Sheet:
    """The rows below the header, with the unit that the header gives each column, or ''."""

    cells: pd.DataFrame
    units: dict[str, str]
    semicolons: bool
    #: Titles, comments and footnotes.
    notes: list[str]

    def unit_of(self, heading: str, in_cells: pd.Series) -> str:
        """The one unit of a column, from the units that its cells state or else its heading."""
        units = [unit for unit in in_cells.unique() if unit]
        if len({unit.casefold() for unit in units}) > 1:
            raise ValueError(f"{heading!r} mixes the units {units}. Convert it to one of them.")
        return units[0] if units else self.units[heading]


def read_sheet(
    source: TableSource,
    wanted: Sequence[Iterable[str]],
    sheet: str | None,
    encoding: str,
    crs: str | None,
) -> Sheet:
    """Read the table whose header has the most of `wanted`, each a set of alternative keys."""

    def header(rows: Iterable[Sequence[str]]) -> tuple[int, int, int]:
        """How well the best row fits, how many cells it fills, and minus its position."""
        fits = []
        for position, row in enumerate(islice(rows, _TOP_ROWS)):
            keys = set().union(*(keys_of(cell.strip()) for cell in row))
            fit = sum(not keys.isdisjoint(names) for names in wanted)
            fits.append((fit, sum(bool(cell.strip()) for cell in row), -position))
            if fit == len(wanted):
                break
        return max(fits, default=(0, 0, 0))

    separator, comments, point_unit = "", [], ""
    if is_spatial(source):
        source, point_unit = as_table(source, crs)
    if isinstance(source, pd.DataFrame):
        rows = [list(map(_as_text, row)) for row in [source.columns, *source.to_numpy(object)]]
        grid, position = _grid(rows), 0
    elif Path(source).suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise ValueError("This spreadsheet format is not read. Save it as .xlsx or .csv.")
    elif Path(source).suffix.lower() in (".xlsx", ".xlsm"):
        sheets = _workbook(Path(source), sheet)
        fits = {name: header(rows) for name, rows in sheets.items()}
        best = [name for name in fits if fits[name][0] == max(fits.values())[0]]
        if len(best) > 1:
            raise ValueError(f"The sheets {best} fit equally well. Choose one with sheet=.")
        grid, position = _grid(sheets[best[0]]), -fits[best[0]][2]
    else:
        text = _text(Path(source), encoding)
        start = _COMMENTS.match(text).end()  # type: ignore[union-attr]
        comments, text = text[:start].split("\n")[:-1], text[start:]
        tops = {
            mark: _top_rows(text, mark) for mark in ",;\t|" if mark == "," or mark in text[:10_000]
        }
        fits = {mark: header(rows) for mark, rows in tops.items()}
        separator = max(fits, key=lambda mark: fits[mark][:2])
        width = max(map(len, tops[separator]), default=0)
        grid, position = _delimited(text, separator, width, len(comments)), -fits[separator][2]
    cells, units = _below_header(grid, position)
    if point_unit:
        units |= {"x": point_unit, "y": point_unit}
    titles = grid.iloc[:position].to_numpy().tolist()
    feet = [row for row in cells.iloc[-_FOOT_ROWS:].to_numpy().tolist() if sum(map(bool, row)) == 1]
    notes = comments + [" ".join(row).strip() for row in titles + feet]
    return Sheet(cells, units, separator == ";", notes)


def _refuse_above(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise ValueError(f"The table has more than {limit:,} {what}. Export a part of it.")


def _text(path: Path, encoding: str) -> str:
    _refuse_above(path.stat().st_size, MAX_BYTES, "bytes")
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding))
    except UnicodeError as error:
        raise ValueError(
            f"The file is not {encoding} text ({error}). Save it as UTF-8, or give its encoding, "
            "such as encoding='cp1252' or 'utf-16'."
        ) from None


def _top_rows(text: str, separator: str) -> list[list[str]]:
    # The csv module refuses a field longer than this, and a wrong separator can make one.
    top = io.StringIO(text[: csv.field_size_limit()])
    return list(islice(csv.reader(top, delimiter=separator, skipinitialspace=True), _TOP_ROWS))


def _delimited(text: str, separator: str, width: int, rows_above: int) -> pd.DataFrame:
    if not text.strip():
        return pd.DataFrame()
    _refuse_above(text.count("\n") * width, MAX_CELLS, "cells")
    if '"' in text and f'{separator} "' in text:  # Arrow sees no quote after a space
        text = re.sub(f'("[^"]*")|({re.escape(separator)}) +(?=")', r"\1\2", text)
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [str(column) for column in range(width)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer((text if text.endswith("\n") else text + "\n").encode()),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )  # fmt: skip
    grid = table.to_pandas(types_mapper=lambda _: TEXT).set_axis(range(width), axis=1)
    # An open quote swallows the rest of the file, down to its last line end.
    last = len(grid) + len(uneven)
    suspect = '"' in uneven[last] if last in uneven else "\n" in grid.iloc[-1, -1]
    if suspect and text.count('"') % 2:
        raise ValueError(f"Row {last + rows_above} opens a quote that is never closed.")
    grid.index = pd.RangeIndex(1, last + 1).difference(list(uneven))
    if uneven:
        _refuse_above(max(map(len, uneven.values())), csv.field_size_limit(), "characters in a row")
        rows = [next(csv.reader([row], delimiter=separator)) for row in uneven.values()]
        _refuse_above(last * max(map(len, rows)), MAX_CELLS, "cells")
        grid = pd.concat([grid, _grid(rows).set_axis(list(uneven))])
        grid = grid.sort_index(kind="stable").fillna("")
    return grid.set_axis(grid.index + rows_above)


def _workbook(path: Path, sheet: str | None) -> dict[str, list[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_above(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes")
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise ValueError("The file is not an Excel workbook. Save it again as .xlsx.") from None
    try:
        if sheet is not None and sheet not in book.sheetnames:
            raise ValueError(f"There is no sheet {sheet!r}; there are {book.sheetnames}.")
        sheets: dict[str, list[list[str]]] = {}
        for page in book.worksheets if sheet is None else [book[sheet]]:
            page.reset_dimensions()  # some programs record a wrong size
            rows = sheets[page.title] = []
            for row in page.iter_rows():
                rows.append([_shown(cell) for cell in row])
                _refuse_above(len(rows) * len(row), MAX_CELLS, "cells")
        return sheets
    finally:
        book.close()


def _shown(cell: "ReadOnlyCell") -> str:
    """Some laboratories store a non-detect as its limit, with the < in the cell's format."""
    marked = isinstance(cell.value, int | float) and cell.number_format.lstrip('"\\ ')[:1] == "<"
    return ("<" if marked else "") + _as_text(cell.value)


def _as_text(value: object) -> str:
    text = "" if pd.isna(value) is True else unicodedata.normalize("NFC", str(value))
    if isinstance(value, float):  # a stored number has no doubtful decimal mark
        return text + "0" if re.fullmatch(EITHER_MARK, text) else text.removesuffix(".0")
    return text


def _grid(rows: list[list[str]]) -> pd.DataFrame:
    width = max(map(len, rows), default=0)
    _refuse_above(len(rows) * width, MAX_CELLS, "cells")
    padded = [row + [""] * (width - len(row)) for row in rows]
    return pd.DataFrame(padded, range(1, len(rows) + 1), dtype=TEXT)


def _below_header(grid: pd.DataFrame, position: int) -> tuple[pd.DataFrame, dict[str, str]]:
    if len(grid) < position + 2 or grid.empty:
        raise ValueError("The table has no rows of data.")
    grid = pd.DataFrame({column: grid[column].str.strip() for column in grid})
    headings = [" ".join(heading.split()) for heading in grid.iloc[position]]
    cells = grid.iloc[position + 1 :]
    units = [split_unit(name)[1] or _IMPLIED_UNITS.get(key(name), "") for name in headings]
    if len(cells) > 1 and re.fullmatch(r"(\d+[sdn] +){2,}", " ".join(cells.iloc[0]).lower() + " "):
        cells = cells.iloc[1:]  # the widths and types of the columns, in the USGS's RDB files
    second = [cell.strip("()[]") for cell in cells.iloc[0]]
    if any(split_unit(f"x ({cell})")[1] for cell in second) and not any(
        re.match(r"(?i)(nd)?[<>\s+-]*[.,]?\d", cell) for cell in second
    ):  # a row with units and no numbers
        cells, units = (
            cells.iloc[1:],
            [own or below for own, below in zip(units, second, strict=True)],
        )
    # Cells past the last heading mean that a separator inside a value has shifted its row.
    end = max(column for column, heading in enumerate(headings) if heading or not column) + 1
    if end < len(headings) and (spilled := (cells.iloc[:, end:] != "").any(axis=1)).any():
        raise ValueError(
            f"Row {spilled.idxmax()} has more cells than the header. Name every column, and put "
            "quotes round a value that holds the separator."
        )
    seen: Counter[str] = Counter()
    for column, heading in enumerate(headings):
        seen[heading] += 1
        # Repeats differ by underscores only, so that they keep their key.
        headings[column] = (
            (heading + "_" * (seen[heading] - 1)) if heading else f"column {column + 1}"
        )
    cells = cells.set_axis(headings, axis=1).iloc[:, :end]
    return cells, dict(zip(headings, units, strict=True))
