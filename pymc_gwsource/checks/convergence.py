"""The one rule for whether chains have converged."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from arviz_stats import ess, rhat

from .verdicts import Verdict

MAX_RHAT, MIN_ESS, MAX_DIVERGENT = 1.01, 400, 0.002
#: Among more unknowns than this, some miss those limits by chance. An array must then meet them
#: in its median element, and in every element those below.
MANY_UNKNOWNS = 50
_LOOSE_RHAT, _LOOSE_ESS = 1.05, 100
_MOST_AT_LONG_STEPS = 0.03


def convergence(posterior: xr.Dataset, stats: xr.Dataset | None) -> list[Verdict]:
    """R-hat, effective sample size and divergences. An undefined R-hat fails."""
    count = sum(each.size for each in posterior.isel(chain=0, draw=0).data_vars.values())

    def worst(
        values: xr.Dataset, pick: Callable, undefined: float, loose: float
    ) -> tuple[float, str]:
        found = []
        for name, each in values.data_vars.items():
            elements = each.fillna(undefined).to_numpy().ravel()
            value = pick(elements)
            if count > MANY_UNKNOWNS and pick(value, loose) == loose:
                value = np.median(elements)
            found.append((float(value), str(name)))
        return pick(found)

    with np.errstate(all="ignore"):
        r, r_name = worst(rhat(posterior), max, np.inf, _LOOSE_RHAT)
        n, n_name = min(
            worst(ess(posterior, method=method), min, 0, _LOOSE_ESS) for method in ("bulk", "tail")
        )
    longer = "Take more draws, in two or more chains."
    verdicts = [
        _judged(
            "r_hat",
            r <= MAX_RHAT,
            r,
            MAX_RHAT,
            f"The largest R-hat is {r:.3f}, for {r_name}.",
            longer,
        ),
        _judged(
            "ess", n >= MIN_ESS, n, MIN_ESS, f"The smallest ESS is {n:.0f}, for {n_name}.", longer
        ),
    ]
    if stats is not None and "diverging" in stats:
        verdicts.append(_divergences(stats))
    return verdicts


def _divergences(stats: xr.Dataset) -> Verdict:
    """They warn of a region that the chains cannot enter."""
    diverging = stats["diverging"].to_numpy()
    if "left_support" in stats:  # a trajectory that ends at a hard constraint does no harm
        diverging = diverging & ~stats["left_support"].to_numpy()
    message = f"{diverging.sum()} draws diverged."
    # Where the step varies from draw to draw, the short ones enter what the long ones cannot.
    if "short_step" in stats and 0 < diverging.mean() <= _MOST_AT_LONG_STEPS:
        diverging = diverging[stats["short_step"].to_numpy()]
        message = (
            f"{message[:-1]}, {diverging.sum()} of them among the {diverging.size} short steps."
        )
    share = float(diverging.mean())
    advice = "Write hierarchical priors non-centred, or sample a surrogate with ISIC."
    return _judged("divergences", share <= MAX_DIVERGENT, share, MAX_DIVERGENT, message, advice)


def by_variable(u: np.ndarray, owners: np.ndarray) -> xr.Dataset:
    """Unconstrained draws by name. R-hat and ESS use ranks, which a transform leaves alone."""
    return xr.Dataset(
        {
            name: (("chain", "draw", f"{name}_"), u[..., owners == name])
            for name in np.unique(owners).tolist()
        }
    )


def _judged(
    check: str, passed: bool, value: float, limit: float, fact: str, advice: str
) -> Verdict:
    return Verdict(check, passed, value, limit, fact if passed else f"{fact} {advice}")
