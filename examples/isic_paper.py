"""The ISIC paper's study on six_zones: a DCN from 400 runs, then five chains of 20,000."""

import paper_study as study

import pymc_gwsource as gw

PUBLISHED = {
    "K1": 139.6, "K2": 37.2, "K3": 13.7, "K4": 216.8, "K5": 58.4, "K6": 7.4,
    "P1": 28.7, "P2": 20.8, "P3": 12.5, "aL": 20.7, "aT": 3.87,
}  # fmt: skip

if __name__ == "__main__":
    options = study.arguments(__doc__)
    case = gw.cases.six_zones(options.engine)
    scatter = options.output / "isic_scatter.png"
    dcn = study.surrogate_study(case, study.ablations(gw.DCN), options.runs, scatter)
    print("The paper's correlations, on its own site: 0.9912, 0.9927, 0.9935")

    model = case.model(dcn)
    with model:
        steps = {"ISIC": gw.ISIC(moves=20), "as published": gw.ISIC.as_published()}
    results = {label: study.sample(model, step, options.draws) for label, step in steps.items()}
    study.sampler_study(case, results, PUBLISHED, options.output / "isic_posterior.png")
    print(gw.check(results["ISIC"], model, case.simulator, random_seed=0))
