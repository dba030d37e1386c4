"""How often the 95% intervals of ordered models cover, on data from the models.

Run ``python tests/benchmarks/study_ordered.py [fit | posterior] [part of a case's name]``.
"""

import sys
from itertools import product

import numpy as np
from study_fields import print_table

import automodels as am

FIT_COUNT, POSTERIOR_COUNT = 1000, 100
MISSING_FRACTION = 0.05
# For each family: the rest of alpha, its values, and those of the intercept and the interaction.
FAMILIES = {
    "Bernoulli": (am.Bernoulli(), {}, -1.0, 1.6),
    "Normal": (am.Normal(), {"b": -0.5}, 0.2, 0.6),
    "Poisson": (am.Poisson(), {}, 1.0, -0.2),
    "MixedState(Gamma)": (am.MixedState(am.Gamma()), {"b": 1.5, "s": 1.0}, -0.2, 1.6),
    "Hurdle(Gamma)": (am.Hurdle(am.Gamma()), {"b": 1.5, "s": 1.0}, -1.0, 1.6),
}
POSTERIOR_CASES = (
    "Bernoulli, lattice, plain",
    "Normal, graph, plain",
    "Hurdle(Gamma), graph, extended",
)


def build_case(family_name, graph_name, variant):
    """Return a model, its parameters, and the keywords of ``simulate`` and ``fit``.

    The variant "extended" has a covariate, ``previous=`` and missing values.
    """
    family, params, intercept, interaction = FAMILIES[family_name]
    rng, is_extended = np.random.default_rng(0), variant == "extended"
    if graph_name == "lattice":
        graph, shape = am.MultiscaleLattice(3), (32, 32) if is_extended else (64, 64)
    else:
        shape = (200 if is_extended else 2000,)
        graph = am.OrderedGraph(rng.random((*shape, 2)), parent_count=4)

    def make_template(name):
        template = np.zeros((family.size, family.size), object)
        template[0, 0] = name
        return template

    alpha = ["a ~ 1 + u" if is_extended else "a", *params]
    previous = make_template("p") if is_extended else 0
    model = am.AutoModel(family, graph, alpha, make_template("c"), previous=previous)
    params = {**params, "a": intercept, "c": interaction / len(graph.directions)}
    if not is_extended:
        return model, params, {"shape": shape}, {}
    params |= {"a": [intercept, 0.3] * len(graph.class_labels), "p": interaction / 4}
    keywords = {"covariates": {"u": rng.normal(size=shape)}}
    return model, params, {"shape": shape, "steps": 12, **keywords}, keywords


def iter_cases(name_filter, count):
    """Yield the name, model, parameters, data sets and keywords of each case."""
    for parts in product(FAMILIES, ("lattice", "graph"), ("plain", "extended")):
        if name_filter(name := ", ".join(parts)):
            model, params, arguments, keywords = build_case(*parts)
            data = model.simulate(params, draws=count, random_seed=1, **arguments)
            if keywords:
                data = data.where(np.random.default_rng(2).random(data.shape) > MISSING_FRACTION)
            yield name, model, params, data, keywords


def format_coverage(is_covered):
    """Return the cells of a table row, for booleans (data sets, parameters)."""
    percent = 100 * np.mean(is_covered, axis=0)
    span = f"{percent.min():.1f} to {percent.max():.1f}"
    return f"{len(is_covered):,}", str(len(percent)), f"{percent.mean():.1f}", span


def iter_fit_rows(name_filter):
    for name, model, params, data, keywords in iter_cases(lambda x: name_filter in x, FIT_COUNT):
        fit = model.fit(data, by="draw", **keywords)
        truth, table = fit.model_data.structure.parameters.to_vector(params), fit.summary()
        lower, upper = (table[key].to_numpy().reshape(FIT_COUNT, -1) for key in ("lower", "upper"))
        is_covered = (lower <= truth) & (truth <= upper)
        yield name, *format_coverage(is_covered[fit.estimates.is_fitted])


def iter_posterior_rows(name_filter):
    options = {"draws": 600, "chains": 1, "quiet": True, "compute_convergence_checks": False}
    cases = iter_cases(lambda x: x in POSTERIOR_CASES and name_filter in x, POSTERIOR_COUNT)
    for (name, model, params, data, keywords), likelihood in product(
        cases, ("exact", "calibrated")
    ):
        parameters = model.fit(data[0], **keywords).model_data.structure.parameters
        truth, is_covered = parameters.to_vector(params), []
        for seed, values in enumerate(data):
            idata = model.sample(values, None, likelihood, random_seed=seed, **keywords, **options)
            draws = parameters.to_vectors(idata.posterior.to_dataset()).values[0]
            lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
            is_covered.append((lower <= truth) & (truth <= upper))
        yield f"{name}, {likelihood}", *format_coverage(is_covered)


if __name__ == "__main__":
    kind, name_filter = [*sys.argv[1:], "", ""][:2]
    header = ["Case", "Data sets", "Parameters", "Mean coverage (%)", "Range over parameters"]
    if kind != "posterior":
        print_table(header, iter_fit_rows(name_filter))
    if kind != "fit":
        print_table(header, iter_posterior_rows(name_filter))
