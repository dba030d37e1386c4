"""How often the 95% intervals of ``fit`` cover, on fields from the models and on others.

Run ``python tests/benchmarks/study_coverage.py [model | foreign] [part of a case's name]``.
"""

import sys

import numpy as np
from study_fields import foreign_cases, foreign_fields, from_model, model_cases, print_table

import automodels as am

FIELDS = 2000
SEED = 2


def format_coverage(fit, truth):
    """Return the cells of a table row; a field without an estimate has no interval."""
    table = fit.summary().reset_index()
    table["truth"] = np.tile(truth, len(table) // len(truth))
    given = table.dropna(subset="lower")
    covers = given.truth.between(given.lower, given.upper).groupby(given.parameter, sort=False)
    percent, fewest = 100 * covers.mean(), covers.size().min()
    by_parameter = ", ".join(f"{value:.1f}" for value in percent)
    span = f"{percent.min():.1f} to {percent.max():.1f}"
    return f"{fewest:,}", by_parameter if len(percent) <= 10 else span


def model_rows(name_filter):
    for name, (model, truth, shape, sweeps) in model_cases().items():
        if name_filter in name:
            fit = model.fit(from_model(model, truth, shape, sweeps, FIELDS, SEED), by="draw")
            yield name, *format_coverage(fit, fit.model_data.structure.parameters.to_vector(truth))


def foreign_rows(name_filter):
    model = am.positive_gaussian()
    for name, draw_one in foreign_cases().items():
        if name_filter in name:
            fields = foreign_fields(draw_one, FIELDS // 2, SEED)
            yield name, *format_coverage(model.fit(fields, by="draw"), model.fit(fields).vector)


def moment_rows():
    model, truth, shape, sweeps = model_cases()["positive Gaussian, weak, 64x64"]
    table = model.fit(from_model(model, truth, shape, sweeps, FIELDS, SEED), by="draw").summary()
    for label, part in table.groupby("parameter", sort=False):
        figures = part.estimate.mean(), part.estimate.std(), part.stderr.mean()
        yield label, *(f"{figure:.3f}" for figure in figures)


if __name__ == "__main__":
    kind, name_filter = [*sys.argv[1:], "", ""][:2]
    if kind != "foreign":
        print_table(["Model", "Fields", "Coverage (%)"], model_rows(name_filter))
        print_table(["Parameter", "Mean", "Standard deviation", "Mean stderr"], moment_rows())
    if kind != "model":
        print_table(["Data", "Fields", "Coverage (%) of a, b, c, c"], foreign_rows(name_filter))
