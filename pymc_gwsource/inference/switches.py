"""`pm.Bernoulli` switches: each setting is a posterior of its own, weighted by its evidence."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from ..checks.verdicts import Verdict, not_checked
from .cut_model import CutModel
from .method import Fit, Method, Posterior, Sketch

MAX_SWITCHES = 12
#: A setting whose rough log evidence lies this far below the best has a weight under 0.2%.
NEGLIGIBLE = 6.2
# Prior draws at which a constraint must forbid a setting, for it to count as ruled out.
_TRIAL_DRAWS = 50


class Branch(NamedTuple):
    """One setting of the switches, which `cut` holds."""

    cut: CutModel
    fit: Fit
    sketch: Sketch


def first_setting(cut: CutModel, rng: np.random.Generator) -> CutModel:
    """As many switches on as the priors allow, which is the setting best able to fit."""
    if not len(cut.setting):
        return cut
    settings = sorted(product((1, 0), repeat=len(cut.setting)), key=sum, reverse=True)
    return next((each for each in map(cut.given, settings) if _allowed(each, rng)), cut)


def weighty_branches(method: Method, first: Branch, rng: np.random.Generator) -> list[Branch]:
    """Survey the neighbours of every setting that matters, and return those, best first."""
    branches, seen, expanded = [first], {tuple(first.cut.setting)}, set()
    while True:
        branches.sort(key=lambda branch: -branch.sketch.log_evidence)
        floor = branches[0].sketch.log_evidence - NEGLIGIBLE
        branches = [branch for branch in branches if branch.sketch.log_evidence >= floor]
        parent = next((b.cut for b in branches if tuple(b.cut.setting) not in expanded), None)
        if parent is None:
            return branches
        expanded.add(tuple(parent.setting))
        for setting in sorted(_neighbours(parent.setting) - seen):
            seen.add(setting)
            if _allowed(cut := parent.given(setting), rng):
                fit = method.start(cut)
                if sketch := fit.survey(floor):
                    branches.append(Branch(cut, fit, sketch))
                    floor = max(floor, sketch.log_evidence - NEGLIGIBLE)


def _neighbours(setting: np.ndarray) -> set[tuple[int, ...]]:
    """One switch flipped, or one turned off and another on."""
    flips = np.eye(len(setting), dtype=setting.dtype)
    swaps = [on + off for on in flips[setting == 1] for off in flips[setting == 0]]
    return {tuple(setting ^ change) for change in [*flips, *swaps]}


def _allowed(cut: CutModel, rng: np.random.Generator) -> bool:
    y = np.ones(cut.size)
    u = cut.prior(y, _TRIAL_DRAWS, rng)
    return any(np.isfinite(cut.logp_at(row[None], y[None])[0]) for row in u)


def mixture(
    branches: list[Branch], posteriors: list[Posterior], rng: np.random.Generator
) -> tuple[Posterior, np.ndarray]:
    """One posterior with each branch at its weight, and the setting of each of its draws."""
    evidence = np.array([posterior.log_evidence for posterior in posteriors])
    if rough := np.isnan(evidence).any():
        evidence = np.array([branch.sketch.log_evidence for branch in branches])
    weights = softmax(evidence)
    verdicts = (
        _worst(branches, posteriors, weights) if len(branches) > 1 else posteriors[0].verdicts
    )
    if rough:
        reason = (
            "the log evidence, and with it the probability of any switch, is that of a normal "
            "approximation at the mode. The posterior is too curved for bridge sampling."
        )
        verdicts = [*verdicts, not_checked("evidence", reason)]
    leader = posteriors[weights.argmax()]
    leader = replace(leader, verdicts=verdicts, log_evidence=float(logsumexp(evidence)))
    chains, draws = leader.u.shape[:2]
    if len(branches) == 1:
        return leader, np.tile(branches[0].cut.setting, (chains, draws, 1))
    # Evenly spaced levels give each branch its weight to within one draw.
    levels = (rng.permutation(chains * draws) + 0.5) / (chains * draws)
    chosen = np.searchsorted(weights.cumsum(), levels).reshape(chains, draws)

    def pick(arrays: list[np.ndarray]) -> np.ndarray:
        spread = [each[:, np.arange(draws) * each.shape[1] // draws] for each in arrays]
        return np.stack(spread)[chosen, np.arange(chains)[:, None], np.arange(draws)]

    stats = {
        name: (each.dims, pick([posterior.stats[name].to_numpy() for posterior in posteriors]))
        for name, each in leader.stats.data_vars.items()
        if all(name in posterior.stats for posterior in posteriors)
    }
    mixed = replace(
        leader,
        u=pick([posterior.u for posterior in posteriors]),
        y=pick([posterior.y for posterior in posteriors]),
        stats=xr.Dataset(stats),
        groups=posteriors[-1].groups,  # only the last has learned from every setting's runs
        approximate=any(posterior.approximate for posterior in posteriors),
    )
    return mixed, np.array([branch.cut.setting for branch in branches])[chosen]


def _worst(
    branches: list[Branch], posteriors: list[Posterior], weights: np.ndarray
) -> list[Verdict]:
    """Each check's verdict on the leading branch, unless it failed on another that matters."""
    found: dict[str, Verdict] = {}
    for k in np.argsort(-weights):
        if weights[k] < np.exp(-NEGLIGIBLE):
            break
        cut = branches[k].cut
        held = ", ".join(
            f"{name} at {' '.join(map(str, cut.setting[cut.switch_owners == name]))}"
            for name in dict.fromkeys(cut.switch_owners)
        )
        for verdict in posteriors[k].verdicts:
            if found.setdefault(verdict.check, verdict).passed and not verdict.passed:
                found[verdict.check] = verdict._replace(message=f"With {held}: {verdict.message}")
    return list(found.values())
