"""What the data taught about the model's own variables, however many they are."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from .intervals import UNINFORMED_WIDTH, compared
from .inversion import at_rows, evenly

_MAX_LISTED = 50  # a variable with more values is a field, and nobody reads it value by value
_FIELD_DRAWS = 1000
MAX_CORRELATED = 3000


def _chosen(result: xr.DataTree, var_names: str | Sequence[str] | None) -> list[str]:
    known = [str(name) for name in result["prior"].data_vars]
    names = [var_names] if isinstance(var_names, str) else list(var_names or known)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"var_names holds {unknown}, but the model's unknowns are {known}.")
    return names


def is_field(variable: xr.DataArray | xr.DataTree) -> bool:
    """Whether only all its values together mean something, as the terms of `gw.Field` do."""
    size = np.prod([n for dim, n in variable.sizes.items() if dim not in ("chain", "draw")])
    return bool(size > _MAX_LISTED) or str(variable.name).endswith("_terms")


def _columns(result: xr.DataTree, group: str, name: str) -> pd.DataFrame:
    """A row per draw and a column per value, named as ArviZ names them."""
    variable = result[group][name]
    rows = evenly(variable, _FIELD_DRAWS) if is_field(variable) else slice(None)
    values = at_rows(variable, rows).astype(float)
    return pd.DataFrame(values.reshape(len(values), -1), columns=_labels(variable))


def _labels(variable: xr.DataArray | xr.DataTree) -> list[str]:
    name = str(variable.name)
    axes = [
        np.asarray(variable[dim]) for dim in map(str, variable.dims) if dim not in ("chain", "draw")
    ]
    return [f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*axes)]


def learning_table(
    result: xr.DataTree, prob: float, var_names: str | Sequence[str] | None
) -> pd.DataFrame:
    tables = []
    for name in _chosen(result, var_names):
        posterior, prior = _columns(result, "posterior", name), _columns(result, "prior", name)
        found = compared(posterior.to_numpy(), prior.to_numpy(), prob)
        table = pd.DataFrame(found, posterior.columns)
        if var_names is None and is_field(result["prior"][name]):
            ratio = table["width_ratio"]
            note = f"{(ratio <= UNINFORMED_WIDTH).sum():,} of {len(table):,} values were narrowed"
            table = pd.DataFrame({"width_ratio": ratio.median(), "note": note}, [name])
        elif np.isin(prior, (0, 1)).all():
            table["note"] = [
                f"1 in {after:.0%} of draws; {before:.0%} in the prior"
                for after, before in zip(posterior.mean(), prior.mean(), strict=True)
            ]
        tables.append(table.reindex(columns=list(found)))
    return pd.concat(tables).rename_axis("unknown")


def trade_off_table(
    result: xr.DataTree, threshold: float, var_names: str | Sequence[str] | None
) -> pd.DataFrame:
    posterior, names, draws = result["posterior"], [], []
    chosen = [n for n in _chosen(result, var_names) if var_names or not is_field(posterior[n])]
    for name in chosen:
        names += _labels(posterior[name])
        if len(names) > MAX_CORRELATED:
            raise ValueError(
                f"With {name!r} there are over {MAX_CORRELATED:,} values to pair. Name fewer in "
                "var_names; answers.field maps a field."
            )
        values = at_rows(posterior[name], slice(None))
        draws.append(values.reshape(len(values), -1))
    ranks = pd.DataFrame(np.hstack(draws) if draws else [[]]).rank().to_numpy()
    ranks = ranks - ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(min=1e-12)  # a constant correlates with nothing
    matrix, labels = ranks.T @ ranks, np.array(names, str)
    first, second = np.nonzero(np.triu(np.abs(matrix) >= threshold, 1))
    table = pd.DataFrame(
        {"first": labels[first], "second": labels[second], "correlation": matrix[first, second]}
    )
    return table.sort_values("correlation", key=abs, ascending=False, ignore_index=True)
