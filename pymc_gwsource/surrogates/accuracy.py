"""How closely predictions follow the simulator."""

import numpy as np
import pandas as pd


def small_values(points: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """For each point, the size below which its relative error in `y` (run, point) is no matter."""
    small = np.empty(len(points))
    for rows in points.groupby("quantity").indices.values():
        peaks = np.abs(y[:, rows]).max(axis=1)
        small[rows] = 0.01 * max(np.median(peaks), peaks.mean() / 10) or 1.0
    return small


def accuracy_table(
    points: pd.DataFrame, true: np.ndarray, predicted: np.ndarray, threshold: float | None
) -> pd.DataFrame:
    """One row per well, and a second for its heads, pooled over runs and times."""
    rows, small = {}, small_values(points, true)
    for (well, quantity), group in points.groupby(["well", "quantity"], sort=False):
        floor = small[group.index[0]] if threshold is None or quantity == "head" else threshold
        wanted, got = true[:, group.index].ravel(), predicted[:, group.index].ravel()
        counted = (np.abs(wanted) >= floor) & (wanted != 0)
        relative = pd.Series(np.abs(got[counted] / wanted[counted] - 1))
        varies = np.ptp(wanted) > 0 and np.ptp(got) > 0
        rows[f"{well} (head)" if quantity == "head" else well] = {
            "correlation": np.corrcoef(wanted, got)[0, 1] if varies else np.nan,
            "rmse": np.sqrt(np.mean((got - wanted) ** 2)),
            "mean_relative_error": relative.mean(),
            "max_relative_error": relative.max(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("well")
