"""How often the 95% intervals of ``sample`` cover, and how its spread compares with the fit's.

Run ``python tests/benchmarks/study_posterior.py [keys of CASES ...]``.
"""

import sys

import numpy as np
from study_fields import from_model, model_cases, print_table

SEED = 2
# The number of fields of each case; a chain whose steps visit every site takes seconds.
CASES = {
    "weak, 64x64": 600,
    "near-critical": 600,
    "mixed Gamma": 300,
    "4,000 sites": 300,
    "Beta, 4 neighbours": 300,
    "Beta, 8 neighbours": 200,
    "10 parameters": 200,
}
SHORT = {"draws": 300, "tune": 100, "chains": 1, "quiet": True, "compute_convergence_checks": False}


def row(name, n_fields):
    model, truth, shape, sweeps = model_cases()[name]
    if name.startswith("10 parameters"):
        # Each step of its chains visits every site, and near the edge they take many steps.
        name, shape = name.replace("64x64", "32x32"), (32, 32)
    fields = from_model(model, truth, shape, sweeps, n_fields, SEED)
    covers, ratios, divergences = [], [], 0
    for number, field in enumerate(fields):
        fit, idata = model.fit(field), model.sample(field, random_seed=number, **SHORT)
        parameters = fit.model_data.structure.parameters
        draws = parameters.to_vectors(idata.posterior.to_dataset()).values[0]
        # These order statistics hold 95% on average, however short the chain.
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0, method="weibull")
        covers.append(
            (lower <= parameters.to_vector(truth)) & (parameters.to_vector(truth) <= upper)
        )
        ratios.append(draws.std(axis=0) / fit.summary().stderr.to_numpy())
        divergences += int(idata.sample_stats.diverging.sum())
    percent, ratio = 100 * np.mean(covers, axis=0), np.nanmean(ratios, axis=0)
    return (
        name,
        n_fields,
        ", ".join(f"{value:.1f}" for value in percent),
        f"{ratio.min():.2f} to {ratio.max():.2f}",
        divergences,
    )


if __name__ == "__main__":
    parts = sys.argv[1:] or CASES
    sizes = {name: CASES[part] for part in parts for name in model_cases() if part in name}
    header = ["Model", "Fields", "Coverage (%)", "Mean sd / stderr", "Divergences"]
    print_table(header, (row(*case) for case in sizes.items()))
