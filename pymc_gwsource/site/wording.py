"""A site's fixed inputs in words, for reports and to tell one site from another."""

import numpy as np

from .aquifer import Part, Site
from .slots import Slot

_LISTED = 8  # longer arrays are summarised


def site_properties(site: Site) -> dict[str, str]:
    grid, (width, height) = site.grid, site.grid.cell_size
    layout = (
        f"{grid.rows} rows and {grid.columns} columns of {width:g} by {height:g} "
        f"{site.length_unit}, from ({grid.origin[0]:.10g}, {grid.origin[1]:.10g})"
    )
    if grid.rotation:
        layout += f", turned {grid.rotation:g}° anticlockwise"
    if not grid.active.all():
        layout += f"; {grid.active.sum()} cells are active"
    zones = {} if site.zones is None else {"zones": str(site.zone_index.max() + 1)}
    slots = {name.replace("_", " "): slot_words(slot) for name, slot in site.slots.items()}
    return {"grid": layout} | zones | slots


def site_stresses(site: Site) -> dict[str, str]:
    parts = site.source_parts + site.well_parts + site.head_parts
    return {part.label: _part_words(part, site) for part in parts}


def _part_words(part: Part, site: Site) -> str:
    words = [] if part.mask is None else [f"{part.mask.sum()} cells"]
    for name, slot in part.slots.items():
        if name in ("start", "stop", "times") and not slot.unknowns and site.start is not None:
            dates = np.atleast_1d(site.clock.labels(slot.known)).astype("datetime64[D]")
            words.append(f"{name} {' to '.join(map(str, np.unique(dates[[0, -1]])))}")
        elif name == "times" and not slot.unknowns:
            first, last = slot.known[[0, -1]]
            words.append(f"{len(slot.known) - 1} periods from {first:g} to {last:g} {slot.unit}")
        elif name != "size" or slot.known.any():
            words.append(f"{name} {slot_words(slot)}")
    return "; ".join(words)


def slot_words(slot: Slot) -> str:
    if any(index is ... for _, index in slot.unknowns):
        return f"estimated as {slot.unknowns[0][0]}" + (f" ({slot.unit})" if slot.unit else "")
    values = slot.known.ravel()
    if slot.unknowns or values.size <= _LISTED:
        entries = [f"{value:.10g}" for value in values]
        for name, index in slot.unknowns:
            entries[index] = f"estimated as {name}"
        text = ", ".join(entries)
    else:
        text = f"{values.size} values from {values.min():.6g} to {values.max():.6g}"
    return f"{text} {slot.unit}".strip()
