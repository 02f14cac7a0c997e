"""The networks' accuracy, fitting time beside mf6, and the Op's speed beside wrap_jax.

python benchmarks/surrogates.py [FOLDER]     # FOLDER gets the DCNs, for samplers.py
"""

import sys
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt

import pymc_gwsource as gw


def microseconds(*models):
    """For each model's log density and gradient: the median of 31 timings, taken in turns."""
    calls = []
    for model in models:
        function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
        function.trust_input = True
        at = np.concatenate([value.ravel() for value in model.initial_point().values()])
        calls.append(partial(function, at))
    return np.median([[timeit.timeit(c, number=1000) * 1e3 for c in calls] for _ in range(31)], 0)


def through_jax(dcn):
    network = pytensor.wrap_jax(jax.jit(lambda x: dcn.evaluate(jnp, dcn.weights, x)))
    size = dcn.trained_on.shape[1]
    return lambda **inputs: network(
        pt.specify_shape(pt.concatenate([inputs[name].ravel() for name in dcn.inputs]), size)
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Numba will use object mode")
    for name in ("three_zones", "six_zones"):
        case = getattr(gw.cases, name)()
        train = gw.run_design(case.simulator, case.bounds, 400, random_seed=0)
        test = gw.run_design(case.simulator, case.bounds, 100, random_seed=1)
        kinds = {"DCN": gw.DCN(), "SAE": gw.SAE(), "GP": gw.GP()}
        fitted, table = gw.compare_surrogates(train, kinds, test=test, threshold=10)
        print(name, table.round(4).to_string(), sep="\n")
        others = (
            gw.run_design(case.simulator, case.bounds, 100, random_seed=s) for s in range(2, 32)
        )
        worst = [fitted["DCN"].accuracy(runs)["correlation"].min() for runs in others]
        print(f"{sum(r >= 0.99 for r in worst)} of 30 more test sets reach 0.99; {min(worst)=:.3f}")
        if len(sys.argv) > 1:
            fitted["DCN"].save(Path(sys.argv[1]) / f"{name}.nc")
        start = time.perf_counter()
        gw.run_design(getattr(gw.cases, name)("modflow6").simulator, case.bounds, 40)
        print(f"400 mf6 runs on all cores, from 40: {10 * (time.perf_counter() - start):.0f} s")
        with jax.enable_x64(True):
            ours, theirs = microseconds(
                *map(case.model, (fitted["DCN"], through_jax(fitted["DCN"])))
            )
        print(
            f"logp and gradient: {ours:.1f} us; by wrap_jax {theirs:.0f} us; {theirs / ours:.1f}x",
            flush=True,
        )
