"""Points as breakthrough curves, so that a network can take the time as an input.

A faster aquifer looks like a later time. Such a network learns that from every run, which one
with an output for each time cannot.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

_FEWEST_TIMES, _MOST_ROWS = 3, 8000
_TIME_GAIN = 0.7


class Series(NamedTuple):
    """`points` holds the number of each point, as (time, curve); `feature` stands for each time."""

    points: np.ndarray
    feature: np.ndarray

    @classmethod
    def of(cls, points: pd.DataFrame, runs: int) -> "Series | None":
        """None unless all wells are sampled at the same times, and few enough to train on."""
        if "time" not in points:
            return None
        times, when = np.unique(points["time"], return_inverse=True)
        curve = points.groupby(["well", "quantity"], dropna=False).ngroup().to_numpy()
        index = np.full((len(times), curve.max() + 1), -1)
        index[when, curve] = np.arange(len(points))
        complete = index.size == len(points) and index.min() == 0
        if not (complete and _FEWEST_TIMES <= len(times) <= _MOST_ROWS / runs):
            return None
        age = np.log1p((times - times[0]) / (times[1] - times[0]))
        return cls(index, _TIME_GAIN * (age - age.mean()) / age.std())

    def inputs(
        self, features: np.ndarray, rates: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A row for each run and time."""
        count = len(self.feature)
        timed = np.c_[np.tile(self.feature, len(features)), features.repeat(count, axis=0)]
        return timed, None if rates is None else rates.repeat(count, axis=0)

    def by_time(self, y: np.ndarray) -> np.ndarray:
        return y[:, self.points].reshape(-1, self.points.shape[1])

    def by_run(self, y: np.ndarray) -> np.ndarray:
        return y.reshape(-1, self.points.size)[:, np.argsort(self.points, axis=None)]
