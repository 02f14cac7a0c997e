"""The steps that the two papers' studies share."""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

pd.options.display.width, pd.options.display.max_columns = 160, 20


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--engine", default="builtin", choices=["builtin", "modflow6"])
    parser.add_argument("--runs", type=int, default=400, help="training runs; a quarter more test")
    parser.add_argument("--draws", type=int, default=20_000, help="iterations of each chain")
    parser.add_argument("--output", type=Path, default=Path("output"))
    options = parser.parse_args()
    options.output.mkdir(exist_ok=True)
    return options


def ablations(kind):
    """A network as the papers train it, and with each of its ingredients taken away."""
    name = kind.__name__
    return {
        name: kind(),
        f"{name}, one member": kind(members=1),
        "one member, no pre-training": kind(members=1, pretrain=False),
        "one member, Adam": kind(members=1, optimiser="adam"),
        "one member, Adam, no pre-training": kind(members=1, optimiser="adam", pretrain=False),
    }


def surrogate_study(case, surrogates, runs, path):
    """Prints the accuracy table, and plots and returns the first surrogate."""
    train = gw.run_design(case.simulator, case.bounds, runs, random_seed=0)
    test = gw.run_design(case.simulator, case.bounds, runs // 4, random_seed=1)
    fitted, table = gw.compare_surrogates(train, surrogates, test=test)
    print(table.round(4))
    label, surrogate = next(iter(fitted.items()))
    predicted = np.array(
        [surrogate.run(**{name: test[name][i] for name in case.bounds}) for i in test["run"].values]
    )
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
    for ax, (well, rows) in zip(axes, case.observations.groupby("well"), strict=True):
        ax.plot(test["output"][:, rows.index], predicted[:, rows.index], "C0.", ms=3)
        ax.axline((0, 0), slope=1, color="black", lw=0.7)
        ax.set(title=well, xlabel="simulator (mg/L)", ylabel=f"{label} (mg/L)")
    figure.savefig(path)
    return surrogate


def sample(model, step, iterations, **options):
    """Five chains, whose first quarter is tuning."""
    return pm.sample(
        iterations - iterations // 4,
        tune=iterations // 4,
        step=step,
        chains=5,
        model=model,
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
        **options,
    )


def by_unknown(case, values):
    """Arrays of draws, or of true values, under the papers' names: K1, K2, ..., P1, ..."""
    return {
        f"{name}{i + 1}" if np.ndim(truth) else name: np.asarray(values[name])[..., i]
        if np.ndim(truth)
        else np.asarray(values[name])
        for name, truth in case.truth.items()
        for i in range(np.size(truth))
    }


def peaks(case, result):
    """The papers' point estimate: the peak of each marginal density."""
    densities = {
        name: az.kde(draws.ravel()) for name, draws in by_unknown(case, result.posterior).items()
    }
    return pd.Series(
        {name: grid[density.argmax()] for name, (grid, density, _) in densities.items()}
    )


def sampler_study(case, results, published, path):
    """Prints the point estimates, and plots the marginal densities and the scale reduction."""
    truth = pd.Series(by_unknown(case, case.truth), dtype=float)
    estimates = pd.DataFrame({label: peaks(case, result) for label, result in results.items()})
    estimates["paper"] = pd.Series(published)
    errors = estimates.div(truth, axis=0).sub(1).abs().mul(100).add_suffix(", error %")
    print(pd.concat([truth.rename("truth"), estimates, errors], axis=1).round(2))

    figure, axes = plt.subplots(3, len(truth) // 3 + 1, figsize=(12, 8), layout="constrained")
    *panels, last = axes.ravel()
    for label, result in results.items():
        draws = by_unknown(case, result.posterior)
        for ax, (name, values) in zip(panels, draws.items(), strict=False):
            grid, density, _ = az.kde(values.ravel())
            ax.plot(grid, density / density.max())
            ax.axvline(truth[name], color="black", lw=0.8)
            ax.set(title=name, yticks=[])
        ends = np.linspace(0, result.posterior.sizes["draw"], 21)[1:].astype(int)
        worst = [max(az.rhat(values[:, :end]) for values in draws.values()) for end in ends]
        last.plot(ends, worst, label=label)
        print(f"{label}: the largest R-hat is {worst[-1]:.3f}")
    for ax in panels[len(truth) :]:
        ax.remove()
    last.axhline(1.2, color="black", lw=0.8, ls=":")
    last.set(title="largest scale reduction", xlabel="kept iterations")
    last.legend(fontsize="small")
    figure.suptitle("Marginal densities; the line is the truth")
    figure.savefig(path)
