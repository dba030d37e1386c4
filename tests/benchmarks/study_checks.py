"""Size and power of the goodness-of-fit test, and how often `compare` finds the generating model.

Run `python tests/benchmarks/study_checks.py [number of fields]`.
"""

import sys

import numpy as np

import automodels as am

SHAPE = (64, 64)
WEAK = {"a": -0.4, "b": 3, "c": 0.5}


def get_reject_rate(source, truth, model, n_fields, shape=SHAPE):
    fields = source.simulate(truth, shape, draws=n_fields, sweeps=200, random_seed=1).values
    pvalues = [
        model.fit(field).check(simulate=False, random_seed=seed).pvalue
        for seed, field in enumerate(fields)
    ]
    return np.mean(np.array(pvalues) < 0.05)


def count_selections(models, name, truth, criterion, n_fields):
    fields = models[name].simulate(truth, SHAPE, draws=n_fields, sweeps=200, random_seed=2).values
    return np.mean([am.compare(models, x, criterion=criterion).index[0] == name for x in fields])


def main(n_fields=500):
    gaussian, wide = am.positive_gaussian(), am.positive_gaussian(neighbors=8)
    beta, logistic = am.cooperative_beta(), am.autologistic()
    print("| Fields from | Fitted | Rejected at 5% |\n|---|---|---|")
    for label, source, truth, model, shape in [
        ("positive Gaussian", gaussian, WEAK, gaussian, SHAPE),
        ("positive Gaussian, 20x20", gaussian, WEAK, gaussian, (20, 20)),
        ("positive Gaussian, 8 neighbours", wide, WEAK | {"c": 0.2}, wide, SHAPE),
        ("autologistic", logistic, {"a": -2, "c": 1}, logistic, SHAPE),
        ("cooperative Beta", beta, {"a": 16.6, "b": 18.9, "d": -4.5}, beta, SHAPE),
        ("mixed Gamma of shape 1", am.mixed_gamma(), WEAK | {"s": 0}, gaussian, SHAPE),
        ("mixed Gamma of shape 3", am.mixed_gamma(), WEAK | {"s": 2, "a": 1}, gaussian, SHAPE),
        ("mixed Gamma of shape 1.5", am.mixed_gamma(), WEAK | {"s": 0.5}, gaussian, SHAPE),
    ]:
        fitted = "the same" if source is model else "positive Gaussian"
        print(
            f"| {label} | {fitted} | {get_reject_rate(source, truth, model, n_fields, shape):.1%} |"
        )

    models = {"isotropic": am.positive_gaussian(isotropic=True), "4": gaussian, "8": wide}
    truths = {
        "isotropic": {"a": -1, "b": 3, "c": 0.8},
        "4": {"a": -1, "b": 3, "c": [1.2, 0.4]},
        "8": {"a": -1.4, "b": 3, "c": [0.6, 0.6, 0.5, 0]},
    }
    print("\n| Generating model | bic | aic | cv |\n|---|---|---|---|")
    for name, truth in truths.items():
        rates = [
            count_selections(models, name, truth, kind, n_fields) for kind in ("bic", "aic", "cv")
        ]
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
