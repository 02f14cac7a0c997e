"""From draws to intervals, and to a word on what the data did to the prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

ENDS = ("lower", "median", "upper")
CANNOT_TELL, CONTRADICTED = "the data cannot tell", "the data contradict the prior"
#: An interval that keeps this much of the prior's width has taught next to nothing...
UNINFORMED_WIDTH = 0.75
# ...unless it has moved, so that it holds less than this part of the prior mass that it would.
_UNMOVED = 0.7
_PRIOR_RANGE = 0.99  # a median outside this much of the prior contradicts it


def levels(prob: float) -> list[float]:
    return [(1 - prob) / 2, 0.5, (1 + prob) / 2]


def interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """Lower end, median and upper end along the first axis, without the draws that are NaN."""
    missing = np.isnan(draws)
    if not missing.any():
        return np.quantile(draws, levels(prob), axis=0)  # a hundred times as fast
    empty = missing.all(axis=0)
    ends = np.nanquantile(np.where(empty, 0, draws), levels(prob), axis=0)
    return np.where(empty, np.nan, ends)


def bands(
    draws: np.ndarray, prob: float, dims: tuple[str, ...], unit: str, coords: Mapping[str, Any]
) -> xr.Dataset:
    ends = zip(ENDS, interval(draws, prob), strict=True)
    variables = {name: (dims, values, {"units": unit}) for name, values in ends}
    return xr.Dataset(variables, coords, {"prob": prob})


def compared(posterior: np.ndarray, prior: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """For each column of draws: both intervals, the ratio of their widths, and a note."""
    (low, _, high), (lower, median, upper) = interval(prior, prob), interval(posterior, prob)
    ratio = (upper - lower) / np.where(high > low, high - low, np.nan)
    least, _, most = interval(prior, _PRIOR_RANGE)
    inside = ((prior >= lower) & (prior <= upper)).sum(axis=0)
    unmoved = inside > _UNMOVED * prob * np.isfinite(prior).sum(axis=0)
    note = np.select(
        [(median < least) | (median > most), (ratio > UNINFORMED_WIDTH) & unmoved],
        [CONTRADICTED, CANNOT_TELL],
        "",
    )
    ends = dict(prior_lower=low, prior_upper=high, lower=lower, median=median, upper=upper)
    return ends | {"width_ratio": ratio, "note": note}
