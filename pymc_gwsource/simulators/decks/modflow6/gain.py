"""The same transport model in a far smaller unit of concentration.

Tolerances alone cannot make MODFLOW solve for small numbers: its linear solver adds an absolute
2e-16 to squared residuals, and stalls below it. Where transport is proportional to its sources,
we multiply every source by `GAIN` and divide the results.
"""

from collections.abc import Container

from ..fortran import joined, number
from ..layers import Layers
from .blocks import Block, binary_array, parse, series_file
from .deck import Package
from .inflow import ArraySeries, Inflow, is_misplaced
from .models import FEATURES, SERIES_PREFIX, Models, feature_tables, is_label, list_rows

#: A power of two, so that nothing is rounded.
GAIN = 2.0**50
_PROPORTIONAL = {"dis", "disv", "ic", "adv", "dsp", "mst", "ssm", "src", "cnc", "fmi", "oc", "mvt"}


def amplify(
    models: Models, grid: Layers, rewired: Container[str], has_bound_start: bool
) -> list[ArraySeries] | None:
    """Multiply the model's own sources by `GAIN`; None if that would change the answer.

    Returns the recharge series, other than those `rewired` already, that each run must write.
    """
    transport = models.transport
    if not _is_proportional(models):
        return None
    series = []
    if mixing := transport.package("ssm"):
        outflows = models.flow.packages("drn", "evt") if models.flow else {}
        for row in mixing.rows("sources") + mixing.rows("fileinput"):
            name = row[0].lower()
            if name in rewired or (name in outflows and "mixed" not in " ".join(row).lower()):
                continue
            try:
                inflow = Inflow(models, grid, name)
            except ValueError:
                return None  # a source that we cannot read, we cannot multiply
            if inflow.size():
                if is_misplaced(models, grid, name):
                    return None
                inflow.rewire({})
                series += [inflow.array_series()] if inflow.is_array else []
        for row in mixing.rows("fileinput"):
            package = transport.deck.packages[row[3]]
            if package.setting("readasarrays") is None:
                _multiply(package, [(b, package.rows(b), 2) for b in package.periods().values()])
    indices = len(grid.shape)
    for package in transport.packages("src", "cnc").values():
        blocks = package.periods().values()
        _multiply(package, [(b, list_rows(package, b, indices), indices) for b in blocks])
    for package in transport.packages(*FEATURES).values():
        _multiply(package, feature_tables(package))
    start = transport.required("ic")
    if not has_bound_start and (initial := start.array("strt", grid.size)).any():
        transport.deck.data[start.externalize("strt")] = binary_array(initial * GAIN)
    return series


def _is_proportional(models: Models) -> bool:
    transport = models.transport
    kinds = {transport.deck.packages[row[1]].kind for row in transport.names.rows("packages")}
    storage = transport.required("mst")
    return (
        kinds <= _PROPORTIONAL.union(FEATURES)
        and storage.setting("zero_order_decay") is None
        and storage.setting("sorption") in (None, [], ["linear"])
        and not any(
            each.kind in ("buy", "vsc", "gwt6-gwt") for each in transport.deck.packages.values()
        )
    )


def _multiply(package: Package, tables: list[tuple[Block, list[list[str]], int]]) -> None:
    """Multiply one column of each block's rows, whether it holds numbers or time series."""
    for block, rows, column in tables:
        for row in rows:
            word = row[column]
            if is_label(row) or word.startswith(SERIES_PREFIX):
                continue
            value = number(word)
            row[column] = f"g.{word}" if value is None else str(value * GAIN)
        block.lines = list(map(joined, rows))
    # Copies under new names, because other columns may use the same series.
    for series in package.time_series():
        times, named = series.series()
        methods, columns = zip(*named.values(), strict=True)
        table = zip(times, *(column * GAIN for column in columns), strict=True)
        content = series_file([f"g.{name}" for name in named], list(methods), table)
        copy = package.deck.add("ts", parse(content))
        package.block("options").lines.append(f"TS6 FILEIN {copy.file}")
