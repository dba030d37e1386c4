"""Coverage of 95% intervals near the admissible region's boundary, and with competing maxima.

Run ``python tests/benchmarks/study_intervals.py [boundary | centered]``.
"""

import sys

import numpy as np
from scipy import ndimage, special
from study_fields import print_table

import automodels as am

BOUNDARY_FIELD_COUNT = 1000
CENTERED_FIELD_COUNT = 200


def list_boundary_cases():
    poisson, normal = am.autopoisson(isotropic=True), am.autonormal()
    for c in (-0.1, -0.02, 0.0):
        yield f"auto-Poisson, 24x24, c = {c}", poisson, {"a": 1.0, "c": c}, 24, {}
    yield "auto-Poisson, 24x24, c = 0, 0", am.autopoisson(), {"a": 1.0, "c": [0, 0]}, 24, {}
    yield (
        "the same by coding",
        am.autopoisson(),
        {"a": 1.0, "c": [0, 0]},
        24,
        {"likelihood": "coding"},
    )
    for c in (0.2, 0.245, 0.251):
        yield (
            f"auto-normal, 24x24, b = 0.5, c = {c}, {c}",
            normal,
            {"a": 0, "b": 0.5, "c": c},
            24,
            {},
        )
    prior = {"priors": {"c": am.Prior("Uniform", lower=0, upper=2)}}
    for c in (0.0, 0.1):
        name = f"autologistic, 24x24, c = {c}, uniform prior on [0, 2]"
        yield name, am.autologistic(isotropic=True), {"a": -0.3, "c": c}, 24, prior


def format_percentages(is_covered):
    return ", ".join(f"{value:.1f}" for value in 100 * is_covered.mean(axis=0))


def check_coverage(fit, truth):
    """Return whether the summary's intervals hold the truth; a fit with no estimate fails."""
    vector, table = fit.model_data.structure.parameters.to_vector(truth), fit.summary()
    lower, upper = (table[end].to_numpy().reshape(-1, len(vector)) for end in ("lower", "upper"))
    return (lower <= vector) & (vector <= upper)


def generate_boundary_rows():
    for seed, (name, model, truth, side, options) in enumerate(list_boundary_cases()):
        fields = model.simulate(truth, (side, side), draws=BOUNDARY_FIELD_COUNT, random_seed=seed)
        fit = model.fit(fields, by="draw", **options)
        share = f"{100 * float((fit.edge != '').mean()):.0f}"
        yield name, share, format_percentages(check_coverage(fit, truth))


def generate_centered_rows(side=40):
    model = am.autologistic(formula="1 + x", isotropic=True, centered=True)
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(side, side)), 5)
    covariates = {"x": (smooth - smooth.mean()) / smooth.std()}
    for seed, (intercept, slope, c) in enumerate(
        [
            (-1, 0.5, 0.6),
            (-1, 0.5, 1.0),
            (-1, 0.5, 1.3),
            (0, 0.5, 1.3),
            (-1.5, -0.5, 1.5),
            (0, 1, 1.5),
        ]
    ):
        truth = {"a": [intercept, slope], "c": c}
        fields = model.simulate(
            truth,
            (side, side),
            draws=CENTERED_FIELD_COUNT,
            sweeps=1000,
            covariates=covariates,
            random_seed=seed,
        )
        fit = model.fit(fields, by="draw", covariates=covariates)
        estimates, quantile = fit.estimates, special.ndtri(0.975)
        errors = np.sqrt(np.diagonal(estimates.local_covariance, axis1=1, axis2=2))
        is_in_wald = np.abs(estimates.vectors - [intercept, slope, c]) <= quantile * errors
        share = 100 * (estimates.competing_z_scores < quantile).any(axis=1).mean()
        coverages = map(format_percentages, (is_in_wald, check_coverage(fit, truth)))
        yield f"{intercept}, {slope}, {c}", f"{share:.0f}", *coverages


if __name__ == "__main__":
    if sys.argv[1:] != ["centered"]:
        print_table(["Truth", "On the boundary (%)", "Coverage (%)"], generate_boundary_rows())
    if sys.argv[1:] != ["boundary"]:
        headings = ["Intercept, slope, c", "With competing maxima (%)", "Best maximum alone (%)"]
        print_table([*headings, "`summary` (%)"], generate_centered_rows())
