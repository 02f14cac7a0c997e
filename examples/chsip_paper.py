"""The SAE paper's study on three_zones: an SAE and a GP from 400 runs, then CHSIP."""

import paper_study as study

import pymc_gwsource as gw

PUBLISHED = {
    "K1": 140.5, "K2": 36.8, "K3": 13.1, "P1": 29.7, "P2": 20.7, "P3": 13.2, "aL": 20.5, "aT": 3.85,
}  # fmt: skip

if __name__ == "__main__":
    options = study.arguments(__doc__)
    case = gw.cases.three_zones(options.engine)
    surrogates = study.ablations(gw.SAE) | {"GP": gw.GP()}
    sae = study.surrogate_study(
        case, surrogates, options.runs, options.output / "chsip_scatter.png"
    )
    print("The paper's SAE, on its own site: correlation 0.991-0.995, mean relative error 3.6-4.2%")
    print("The paper's GP: correlation 0.883-0.894, mean relative error 14-17%")

    model = case.model(sae)
    result = study.sample(model, gw.CHSIP(model=model, moves=20), options.draws)
    study.sampler_study(case, {"CHSIP": result}, PUBLISHED, options.output / "chsip_posterior.png")
    print(gw.check(result, model, case.simulator, random_seed=0))
