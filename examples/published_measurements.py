"""Invert the 24 measurements that the SAE paper prints, and compare with its estimates.

Our site is a reconstruction, which misses them by 2-5% of each well's peak. They carry no stated
error, so that figure is the error here.
"""

import numpy as np
import pandas as pd
from chsip_paper import PUBLISHED
from paper_study import by_unknown, peaks

import pymc_gwsource as gw

case = gw.cases.three_zones()
data = case.published.assign(sigma=0.04 * case.published.groupby("well")["value"].transform("max"))
result = gw.invert(case.model(observations=data), random_seed=0)

draws = by_unknown(case, result.posterior)
table = {
    "paper's truth": by_unknown(case, case.truth),
    "paper's estimate": PUBLISHED,
    "our estimate": peaks(case, result),
    "5%": {name: np.quantile(values, 0.05) for name, values in draws.items()},
    "95%": {name: np.quantile(values, 0.95) for name, values in draws.items()},
}
print(pd.DataFrame(table).astype(float).round(2))
