"""Is the answer right in a patchy aquifer? Studies on the truths of patchy.py.

Run: python benchmarks/patchy_study.py STUDY [first seed] [last seed]

Each truth's row is added to output/patchy/STUDY.jsonl as it ends, and is not made again. Seeds
from 100 up were used for tuning.

| Study | Truths | Inverted by |
|---|---|---|
| family, rough, innocent | That kind | Short chains, with a field; the last two have switches |
| rough_quick | Rough | The quick look, with a field |
| wrong | Rough | The defaults, with uniform K for even seeds and six zones for odd ones |
| uniform | Uniform | The defaults, with uniform K |
| wrong_deck | As wrong | The same with the adjoint and the finer grid hidden, as in a deck |
| methods | In family | NUTS, the quick look, the ensemble method and ES-MDA |
| ensemble_innocent | Innocent | The ensemble method, with a switch |
| default | Innocent | The defaults, with a field and a switch |
"""

import json
import sys
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import patchy
import xarray as xr

import pymc_gwsource as gw

OUTPUT = Path("output/patchy")
SHORT_DRAWS = 50  # a chain; too few for the checks of convergence, which therefore fail
UNSAMPLED = pd.DataFrame(
    [
        (x, y, years * patchy.YEAR)
        for x in (310, 410, 510, 610)
        for y in (150, 210, 270)
        for years in (7, 9, 11)
    ],
    columns=["x", "y", "time"],
)


def inverted(model, **settings):
    """The result, whether or not it was refused, and a row about it."""
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        result = gw.invert(model, random_seed=0, **settings)
    except gw.InversionError as error:
        result = error.result
    checks = result["checks"].to_dataset()
    return result, {
        "runs": int(result.attrs["simulator_runs"]),
        "seconds": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "failed": " ".join(checks["check"][~checks["passed"]].values),
        "structure": checks["message"].sel(check="structure").item(),
    }


def against_truth(result, truth):
    draws = patchy.answers(result)
    true = truth.totals | {"share": truth.totals["B"] / sum(truth.totals.values())}
    row = {"true share": true["share"]} | {f"P({n})": (draws[n] > 0).mean() for n in "AB"}
    for percent, tail in ((90, 0.05), (95, 0.025)):
        for name, value in true.items():
            low, high = draws[name].quantile([tail, 1 - tail])
            row[f"{name} in {percent}"] = bool(low <= value <= high)
    return row


def effective_sizes(result):
    draws = patchy.answers(result)
    return {
        f"ESS {n}": float(az.ess(draws[n].to_numpy().reshape(4, -1))) for n in ("A", "B", "share")
    }


def with_field(kind, seed, switches):
    truth = patchy.truth(kind, seed)
    model, simulator = patchy.model(truth.table, switches=switches)
    result, row = inverted(model, draws=SHORT_DRAWS)
    if kind == "rough":
        bands = gw.Answers(result, simulator, truth.table).forecast(UNSAMPLED)
        exact = truth.simulator.at(UNSAMPLED).run(**truth.inputs)
        inside = ((bands["lower"] <= exact) & (exact <= bands["upper"])).to_numpy()
        row |= {"forecast": inside.mean(), "forecast in plume": inside[exact > patchy.LIMIT].mean()}
    return row | against_truth(result, truth)


def rough_quick(seed):
    truth = patchy.truth("rough", seed)
    result, row = inverted(patchy.model(truth.table)[0], quick=True)
    return row | against_truth(result, truth)


def without_field(kind, seed, as_deck=False):
    truth = patchy.truth(kind, seed)
    model, simulator = patchy.model(
        truth.table, "zones" if kind == "rough" and seed % 2 else "uniform"
    )
    if as_deck:

        class Deck(type(simulator)):
            linearise = property()

            def halved(self):
                return None

        simulator.__class__, simulator.differentiable = Deck, False
    result, row = inverted(model, draws=500)
    return row | against_truth(result, truth)


def hidden_gradient(table):
    simulator = patchy.aquifer().simulator(table)
    inputs = {"K": gw.Input(positive=True)} | {n: gw.Input(rate_of=n) for n in patchy.SUSPECTS}
    return gw.Simulator(lambda **values: simulator.run(**values), points=table, inputs=inputs)


def es_mda(truth, members=100, steps=11):
    """`iterative_ensemble_smoother` on ln K and the log rates, with the true error model."""
    from iterative_ensemble_smoother import ESMDA

    table, simulator = truth.table, patchy.aquifer().simulator(truth.table)
    heads, censored = (table["quantity"] == "head").to_numpy(), table["censored"].to_numpy()

    def stretched(y):
        return np.where(
            heads, y, np.arcsinh(np.where(censored, y.clip(patchy.LIMIT), y) / patchy.KNEE)
        )

    def predict(member):
        K, A, B = np.split(np.exp(member), [-32, -16])
        return stretched(simulator.run(K=K.reshape(20, 40), A=A, B=B))

    rng = np.random.default_rng(0)
    priors = (patchy.drawn_inputs("family", rng).values() for _ in range(members))
    ensemble = np.log([np.concatenate([each.ravel() for each in prior]) for prior in priors]).T
    variances = np.where(heads, patchy.HEAD_NOISE, patchy.NOISE) ** 2
    smoother = ESMDA(variances, stretched(table["value"].to_numpy()), alpha=steps, seed=0)
    for _ in range(steps):
        smoother.prepare_assimilation(Y=np.array([predict(each) for each in ensemble.T]).T)
        ensemble = smoother.assimilate_batch(X=ensemble)
    return patchy.answers_of({"A": np.exp(ensemble[-32:-16].T), "B": np.exp(ensemble[-16:].T)})


def reference(model, seed):
    """The gradient method on a truth in family, which has no grid error. It is made once."""
    saved = OUTPUT / f"family_{seed}.nc"
    if not saved.exists():
        result, row = inverted(model, grid_error=False)
        result.attrs["row"] = json.dumps(row | effective_sizes(result))
        OUTPUT.mkdir(parents=True, exist_ok=True)
        result.to_netcdf(saved)
    result = xr.load_datatree(saved)
    return result, json.loads(result.attrs["row"])


def methods(seed):
    """The worst error of five means, in sd, and the range of their widths, against NUTS."""

    def compared(draws):
        logs = {name: np.log(draws[name]) for name in "AB"}
        return draws.assign(**logs, share=logs["B"] - logs["A"])

    truth = patchy.truth("family", seed)
    model, _ = patchy.model(truth.table)
    hidden, _ = patchy.model(truth.table, simulator=hidden_gradient(truth.table))
    result, row = reference(model, seed)
    exact, found = compared(patchy.answers(result)), {"ES-MDA": es_mda(truth)}
    for name, each, settings in (
        ("quick", model, {"quick": True, "grid_error": False}),
        ("ensemble", hidden, {}),
    ):
        result, own = inverted(each, progressbar=False, **settings)
        found[name] = patchy.answers(result)
        row |= {f"{name} {key}": own[key] for key in ("runs", "cpu", "failed")}
    for name, draws in found.items():
        draws = compared(draws)
        errors, widths = (draws.mean() - exact.mean()) / exact.std(), draws.std() / exact.std()
        row[f"{name} error"] = errors.abs().max()
        row[f"{name} widths"] = " ".join(f"{width:.2f}" for width in widths)
        row |= {f"{name} narrowest": widths.min(), f"{name} widest": widths.max()}
    return row


def ensemble_innocent(seed):
    truth = patchy.truth("innocent", seed)
    model, _ = patchy.model(truth.table, switches="B", simulator=hidden_gradient(truth.table))
    result, row = inverted(model, draws=50)  # the probability does not depend on the chains
    return row | against_truth(result, truth)


def default(seed):
    truth = patchy.truth("innocent", seed)
    result, row = inverted(patchy.model(truth.table, switches="B")[0])
    return row | against_truth(result, truth) | effective_sizes(result)


STUDIES = {
    "family": (30, lambda seed: with_field("family", seed, "")),
    "rough": (20, lambda seed: with_field("rough", seed, "AB")),
    "innocent": (10, lambda seed: with_field("innocent", seed, "B")),
    "rough_quick": (60, rough_quick),
    "wrong": (20, lambda seed: without_field("rough", seed)),
    "wrong_deck": (10, lambda seed: without_field("rough", seed, as_deck=True)),
    "uniform": (20, lambda seed: without_field("uniform", seed)),
    "methods": (5, methods),
    "ensemble_innocent": (10, ensemble_innocent),
    "default": (1, default),
}


def main(study, first=0, last=None):
    count, make = STUDIES[study]
    seeds = range(int(first), count if last is None else int(last) + 1)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    (path := OUTPUT / f"{study}.jsonl").touch()

    def rows():
        return {row["seed"]: row for row in map(json.loads, path.read_text().splitlines())}

    for seed in seeds:
        if seed not in rows():
            line = json.dumps({"seed": seed} | make(seed), default=float)
            with path.open("a") as file:
                print(line, file=file)
    table = pd.DataFrame(map(rows().get, seeds)).set_index("seed")
    table["structure"] = table["structure"].str.slice(0, 60)
    print(table.round(2).to_string())
    print(table.mean(numeric_only=True).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
