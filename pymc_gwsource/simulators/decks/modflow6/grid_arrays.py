"""Where MODFLOW 6 keeps each grid array, and how a run replaces it."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..arrays import OF_FLOW, Stated
from ..fortran import Files
from ..layers import Layers
from .blocks import binary_array
from .boundaries import RowTemplate, Terms
from .deck import Package
from .discretisation import active_in
from .models import Model
from .timing import Timing, steady_periods

_PACKAGES = {
    **dict.fromkeys(("k", "k22", "k33"), "npf"),
    **dict.fromkeys(("ss", "sy"), "sto"),
    **dict.fromkeys(
        ("porosity", "decay", "decay_sorbed", "bulk_density", "distcoef", "sp2"), "mst"
    ),
    **dict.fromkeys(("diffc", "alh", "alv", "ath1", "ath2", "atv"), "dsp"),
    "strt": "ic",
}
#: The array that MODFLOW uses in the place of one that is not given.
_DEFAULTS = {"k22": "k", "k33": "k", "alv": "alh", "ath2": "ath1", "atv": "ath2"}


class GridArrays:
    """The `ArrayFiles` of a flow and a transport model."""

    names: Sequence[str] = list(_PACKAGES)

    def __init__(self, flow: Model | None, transport: Model | None, grid: Layers) -> None:
        self.flow, self.transport, self.grid = flow, transport, grid

    def read(self, name: str) -> Stated:
        model, package = self.owner(name)
        is_ratio = package.setting(f"{name}overk") is not None
        return Stated(_read(package, name, self.grid.size), active_in(model), is_ratio)

    def followers(self, bound: Sequence[str]) -> list[str]:
        _, package = self.owner("k")
        apart = [name for name in ("k22", "k33") if name in bound or name in package.arrays()]
        return [name for name in apart if package.setting(f"{name}overk") is None]

    def owner(self, name: str, bound: bool = False) -> tuple[Model, Package]:
        """The model and package that hold an array; refuses one that the model does not use."""
        model = self.flow if name in OF_FLOW else self.transport
        package = model.package(_PACKAGES[name]) if model else None
        if model is None:
            reason = "only the flow model's output was found. Give the flow simulation too"
        elif package is None:
            reason = f"the model has no {_PACKAGES[name].upper()} package. Add one"
        elif not bound or not (reason := _why_unused(model, package, self.grid, name)):
            return model, package
        raise ValueError(f"Binding {name} changes nothing: {reason}.")

    def refuse_unused(self, name: str) -> None:
        self.owner(name, bound=True)


class ArrayWriter:
    """Rewires the models to read these arrays from files, and writes those for each run."""

    def __init__(self, arrays: GridArrays, names: Iterable[str]) -> None:
        packages = {name: arrays.owner(name)[1] for name in names}
        self._files = {name: package.externalize(name) for name, package in packages.items()}
        indices = len(arrays.grid.shape)

        def columns(row: list[str]) -> dict[str, int]:
            name = row[indices].lower()
            return {name: indices + 1} if name in packages else {}

        #: TVK and TVS files set values anew by period, so their rows are bound as well.
        self.varying: list[RowTemplate] = []
        for package in {package.file: package for package in packages.values()}.values():
            for row in package.rows("options"):
                if row[0].lower() in ("tvk6", "tvs6"):
                    template = RowTemplate(package.deck.packages[row[2]], arrays.grid, columns)
                    self.varying += [template] if template.cells.size else []

    def files(self, arrays: Mapping[str, np.ndarray], of_flow: bool) -> Files:
        return {
            file: binary_array(arrays[name])
            for name, file in self._files.items()
            if (name in OF_FLOW) == of_flow
        }

    def flow_files(self, arrays: Mapping[str, np.ndarray], terms: Terms) -> Files:
        files = self.files(arrays, of_flow=True)
        for template in self.varying:
            files |= template.files(terms)
        return files


def _read(package: Package, name: str, size: int) -> np.ndarray:
    if name not in package.arrays() and name in _DEFAULTS:
        return _read(package, _DEFAULTS[name], size)
    if name == "diffc" and name not in package.arrays():
        return np.zeros(size)
    return package.array(name, size)


def _why_unused(model: Model, package: Package, grid: Layers, name: str) -> str:
    def has(*options: str) -> bool:
        return any(package.setting(option) is not None for option in options)

    arrays = package.arrays()
    if name.startswith("decay") and not has("first_order_decay", "zero_order_decay"):
        return "decay is off. Set FIRST_ORDER_DECAY in the MST package"
    if name in ("decay_sorbed", "bulk_density", "distcoef", "sp2") and not has("sorption"):
        return "sorption is off. Set SORPTION in the MST package"
    if name == "sp2" and package.setting("sorption") in ([], ["linear"]):
        return "linear sorption does not use it. Bind distcoef"
    if name in ("k33", "alv", "ath2", "atv") and grid.layers == 1 and "angle2" not in arrays:
        return "the model has one layer, so nothing moves vertically. Remove the binding"
    if package.kind == "sto":
        if steady_periods(model, len(Timing(model.deck).steps)).all():
            return "flow is steady in every period. Remove the binding"
        if name == "sy" and not package.array("iconvert", grid.size, stored_as="<i4").any():
            return "no cell is convertible (ICONVERT). Bind ss"
    if name not in arrays and name != "diffc" and name not in _DEFAULTS:
        return f"{package.file} has no such array. Give it a value there"
    return ""
