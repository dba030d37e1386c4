"""The choice among candidate generators, by the likelihood of held-out sites."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from automodels.conditionals.numeric import iter_natural_parameters
from automodels.data.covariates import read_covariates
from automodels.data.formulas import parse_formula
from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData, read_observations
from automodels.exceptions import AutoModelsWarning, InputError
from automodels.families import Family, Normal
from automodels.generators.estimation import (
    DEFAULT_RIDGE,
    compute_log_densities,
    estimate_generator,
    estimate_vector,
)
from automodels.generators.families import MIN_VALUES, declare_model
from automodels.generators.sites import SiteSample, sample_sites
from automodels.graphs import Neighborhood
from automodels.model import AutoModel
from automodels.prediction.fitted import GENERATOR_METHOD
from automodels.results import Fit
from automodels.specification.parameters import MAX_PARAMETER_COUNT

UNSTABLE_MESSAGE = "the draws of every candidate diverge or have other means than the data"


class Request(NamedTuple):
    """The arguments of `fit_generator`."""

    data: Any
    graph: Neighborhood | None
    temporal: bool
    formula: str | None
    covariates: Any
    outside: Any

    @property
    def terms(self) -> list[str]:
        """The user's formula, as a list of summands for `declare_model`."""
        if self.formula is None:
            return []
        parse_formula(self.formula)
        return [f"({self.formula} - 1)"]

    def read_data(self, graph: Neighborhood) -> ModelData:
        """Arrange the data on the sites of `graph`, before the family is known."""
        previous = [["p", 0], [0, 0]] if self.temporal else 0
        declaration = AutoModel(Normal(), graph, beta=0, previous=previous).declaration
        return read_observations(
            declaration, self.data, outside=self.outside, covariates=self.covariates
        ).copy()

    def bind_model(self, data: ModelData, model: AutoModel, **covariates: Any) -> ModelData:
        """Bind the result of `read_data` to `model`, with the user's and further covariates."""
        data = data.with_declaration(model.declaration)
        if not model.declaration.formulas:
            return data
        by_name = read_covariates(self.covariates, model.graph, data.dimensions.site_dims)
        return data.with_covariates({**by_name, **covariates})

    def list_site_terms(self, data: ModelData, family: Family) -> list[str]:
        """Return the columns of the user's formula that differ between the sites of `data`."""
        model = declare_model(family, data.declaration.graph, self.terms)
        covariates, axes = self.bind_model(data, model).covariates, data.dimensions.site_dims
        columns = covariates.columns if covariates else {}
        return [name for name, column in columns.items() if max(column.shape[-len(axes) :]) > 1]


class Candidate(NamedTuple):
    """A model with the data of its fit, and the data that its parameters are estimated from.

    `training` may have fewer fields, and covariates that were computed without each field itself.
    `class_fractions` is passed to `sample_sites` in the final fit, and `vector_offset` is added to
    the estimate.
    """

    model: AutoModel
    data: ModelData
    training: ModelData
    ridge: float = DEFAULT_RIDGE
    class_fractions: np.ndarray | None = None
    vector_offset: np.ndarray | float = 0.0


class Search(NamedTuple):
    """The candidates ``build_candidate(**choices)``, with one choice from each of `options`.

    Attributes
    ----------
    options
        For each keyword, its values by description. The first value is the default, and the
        keywords are optimized one after the other.
    site_counts
        The numbers of sites to sample for the comparison of candidates, and for the final fit.
    calibrate
        Maps a candidate and its estimate to the final candidate, or to None to reject it in favour
        of the next best.
    sample_ratio
        The fraction of the sites of the final fit that the fit of a candidate has. Below 1, the
        scores are extrapolated to the final fit.
    """

    options: Mapping[str, Mapping[str, Any]]
    build_candidate: Callable[..., Candidate]
    site_counts: tuple[int, int]
    calibrate: Callable[[Candidate, np.ndarray], Candidate | None] = lambda candidate, _: candidate
    sample_ratio: float = 1.0


def fit_best_candidate(search: Search) -> Fit:
    """Optimize each option in turn by the held-out likelihood, then fit the best candidate."""

    def evaluate_choices(choices: dict[str, str]) -> tuple[float, Candidate, dict[str, str]]:
        values = {name: search.options[name][choice] for name, choice in choices.items()}
        candidate = search.build_candidate(**values)
        return _score_candidate(candidate, search), candidate, choices

    trials = [
        evaluate_choices({name: next(iter(values)) for name, values in search.options.items()})
    ]
    for name, values in search.options.items():
        trials += [evaluate_choices(trials[0][2] | {name: choice}) for choice in list(values)[1:]]
        trials.sort(key=lambda trial: -trial[0])
    rejected = []
    for score, candidate, choices in trials[:1] + [t for t in trials[1:] if t[0] > -np.inf]:
        sample = _sample_enough(
            candidate.training, search.site_counts[1], candidate.class_fractions
        )
        estimates = estimate_generator(candidate.training, sample, candidate.ridge)
        del sample  # It is the largest array of the fit.
        if calibrated := search.calibrate(candidate, estimates.vectors[0]):
            candidate = calibrated
            break
        rejected.append((score, candidate, choices, estimates))
    else:
        hint = "compare them by fit.check(), and fit more data if they differ"
        warnings.warn(
            AutoModelsWarning(UNSTABLE_MESSAGE, "unstable_generator", [hint]), stacklevel=3
        )
        score, candidate, choices, estimates = rejected[0]
    model, data = candidate.model, candidate.data
    estimates = replace(estimates, vectors=estimates.vectors + candidate.vector_offset)
    log_likelihood, site_count = 0.0, 0
    for chunk, theta in iter_natural_parameters(data, estimates.vectors[0]):
        is_included = ~np.isnan(chunk.values[0] + theta[0])
        densities = data.structure.families[0].logp(
            chunk.values[0, is_included], theta[:, is_included]
        )
        log_likelihood, site_count = log_likelihood + densities.sum(), site_count + len(densities)
    estimates = replace(
        estimates, log_likelihood=np.array([log_likelihood]), site_counts=np.array([site_count])
    )
    method = (
        f"{GENERATOR_METHOD} ({'; '.join(choices.values())}; {data.structure.parameters.size:,} "
        f"parameters; mean held-out log conditional {score:.4g})"
    )
    return Fit(model, data, make_groups(data), estimates, method)


def _sample_enough(
    data: ModelData, site_count: int, class_fractions: np.ndarray | None = None
) -> SiteSample:
    sample = sample_sites(data, site_count, class_fractions)
    if min(sample.is_held_out.sum(), (~sample.is_held_out).sum()) < 2:
        requirement = " at a time that directly follows another" * data.structure.is_autoregressive
        message = (
            f"a generator needs at least {MIN_VALUES} values with all covariates{requirement}, in "
            "several parts of the data"
        )
        raise InputError(message, "insufficient_data", count=len(sample.values))
    return sample


def _score_candidate(candidate: Candidate, search: Search) -> float:
    """Return the mean log conditional of the held-out sites.

    On a lattice each stage has the same weight, whatever its number of sites. The finest stages
    would otherwise decide alone, while the coarse ones determine how a field looks.
    """
    structure = candidate.training.structure
    if structure.parameters.size > MAX_PARAMETER_COUNT:
        return -np.inf
    sample = _sample_enough(candidate.training, search.site_counts[0])
    mask = sample.is_held_out
    vector = estimate_vector(structure, sample, ~mask, candidate.ridge)
    densities = compute_log_densities(structure, sample, vector, mask)
    # Estimating p parameters from n sites lowers the held-out mean by about p / 2n.
    estimation_loss = structure.parameters.size / (2 * np.count_nonzero(~mask))
    return float(densities.mean() + (1 - search.sample_ratio) * estimation_loss)
