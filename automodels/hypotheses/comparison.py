"""Comparing models on the same data, by an information criterion or by cross-validation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from automodels.conditionals.numeric import compute_log_conditionals
from automodels.covariance.sandwich import compute_student_factor, estimate_score_variance
from automodels.covariance.score_clusters import (
    get_cluster_offsets,
    get_score_clusters,
    grow_clusters,
)
from automodels.data.groups import Groups, make_groups
from automodels.data.model_data import ModelData, prepare_data
from automodels.estimation.estimates import Estimates
from automodels.estimation.fitting import estimate_parameters
from automodels.estimation.origin import find_shift
from automodels.exceptions import EstimateError, InputError, UnsupportedError
from automodels.graphs import Lattice, MultiscaleLattice
from automodels.hypotheses.graph_kinds import check_same_kind
from automodels.hypotheses.recorded_settings import check_same_settings
from automodels.model import AutoModel
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.results import Fit
from automodels.utils.linalg import compute_whitening
from automodels.utils.validation import validate_choice, validate_size

MAX_SITES = 1 << 27
FOLD_COUNT = 5


class _Candidate:
    """A model's fit, with the penalty of a criterion.

    The penalty is a weighted sum of the eigenvalues of ``H^-1 J``: the factors by which the
    pseudo-likelihood overstates the information along its principal axes.
    """

    def __init__(self, name: str, data: ModelData, criterion: str) -> None:
        self.data, self.groups = data, make_groups(data)
        self.estimates = estimates = _estimate_parameters(name, data)
        whiten = compute_whitening(estimates.information[0]).whiten
        variance = estimates.score_variance[0] / compute_student_factor(estimates.dof)[0]
        eigenvalues, axes = np.linalg.eigh(whiten @ variance @ whiten.T)
        weights = np.full(len(eigenvalues), float(criterion != "cv"))
        if criterion == "bic":
            # The ratio is the effective number of independent sites along an axis.
            weights = np.maximum(np.log(estimates.site_counts[0] / eigenvalues) / 2, 1)
        self.penalty, self.effective_parameters = weights @ eigenvalues, eigenvalues.sum()
        self._score_weights = whiten.T @ axes * np.sqrt(weights)
        self._cluster_penalties: dict[Groups, np.ndarray] = {}

    def split_penalty(self, groups: Groups) -> np.ndarray | float:
        """Return the contribution to the penalty of every score cluster of `groups`."""
        if self.penalty and groups not in self._cluster_penalties:
            likelihood = PseudoLikelihood(self.data, groups)
            scores, _ = likelihood.compute_cluster_scores(self.estimates.vectors)
            self._cluster_penalties[groups] = np.square(scores @ self._score_weights).sum(axis=-1)
        return self._cluster_penalties.get(groups, 0.0)


def compare(
    models: Mapping[str, Any],
    data: Any = None,
    *,
    criterion: str = "bic",
    covariates: Any = None,
    outside: Any = None,
) -> pd.DataFrame:
    """Rank models by how well their conditionals predict the same data.

    All are refitted by pseudo-likelihood, and scored, on the sites that all of them can use. For
    ordered models that is the likelihood, so they cannot be ranked with undirected ones.

    Parameters
    ----------
    models
        By name: models, or fits to the same data.
    data, covariates, outside
        As for ``AutoModel.fit``, if `models` are not fits. Covariates are passed to the models
        with formulas.
    criterion
        ``"bic"`` or ``"aic"`` for the composite-likelihood criteria, whose penalty per effective
        parameter is half the log of the effective number of sites, or 1; ``"cv"`` for five-fold
        cross-validation on spatial blocks. ``"bic"`` finds the generating model most often; the
        others optimize prediction.

    Returns
    -------
    DataFrame
        Best first, with the ``score`` (a log pseudo-likelihood; higher is better), its
        ``difference`` from the best with a ``difference_stderr`` that allows for dependence, the
        ``effective_parameters``, and the ``n_sites`` compared.
    """
    validate_choice("criterion", criterion, ("bic", "aic", "cv"))
    if not isinstance(models, Mapping) or len(models) < 2:
        message = "compare takes a dict of at least two models or fits, keyed by name"
        raise InputError(message, "invalid_argument", name="models")
    datasets = {name: _get_data(name, models[name], data, covariates, outside) for name in models}
    if covariates is not None and not any(dataset.covariates for dataset in datasets.values()):
        message = "covariates= has no effect, since none of the models has a formula"
        raise InputError(message, "conflicting_arguments", names=["covariates", "models"])
    _check_comparable(datasets)
    datasets = {name: _remove_offsets(dataset) for name, dataset in datasets.items()}
    is_unusable = np.isnan([_score_sites(name, datasets[name], datasets[name]) for name in models])
    is_common = (is_unusable.any(axis=0) == is_unusable.all(axis=0)).all(axis=0)
    datasets = {name: dataset.with_likelihood_mask(is_common) for name, dataset in datasets.items()}
    candidates = {name: _Candidate(name, dataset, criterion) for name, dataset in datasets.items()}
    if criterion == "cv":
        terms = _cross_validate(datasets)
    else:
        terms = {
            name: compute_log_conditionals(candidate.data, candidate.estimates.vectors[0])
            for name, candidate in candidates.items()
        }
    score = pd.Series({name: np.nansum(terms[name]) - candidates[name].penalty for name in models})
    best_name = score.idxmax()
    best = candidates[best_name]

    def compute_stderr(name: str) -> float:
        if name == best_name:
            return 0.0
        with np.errstate(invalid="ignore"):
            differences, other = terms[name] - terms[best_name], candidates[name]
        # The dependence may follow the graph of either model, so the larger error is used.
        return max(
            _estimate_stderr(
                groups, differences, other.split_penalty(groups) - best.split_penalty(groups)
            )
            for groups in (other.groups, best.groups)
        )

    return (
        score.to_frame("score")
        .assign(
            difference=score - score[best_name],
            difference_stderr=list(map(compute_stderr, models)),
            effective_parameters=[candidates[name].effective_parameters for name in models],
            n_sites=int(best.estimates.site_counts[0]),
        )
        .sort_values("score", ascending=False)
    )


def prepare_shared_data(model: AutoModel, data: Any, covariates: Any, outside: Any) -> ModelData:
    """Prepare the data of one of several models, which may not use `covariates`."""
    covariates = covariates if model.declaration.formulas else None
    return prepare_data(model.declaration, data, covariates=covariates, outside=outside)


def _get_data(name: str, model: Any, data: Any, covariates: Any, outside: Any) -> ModelData:
    if isinstance(model, Fit):
        if any(value is not None for value in (data, covariates, outside)) or model.groups.dims:
            raise InputError(
                f"{name!r} is a fit: it takes no data, covariates= or outside=, and must be a "
                "single fit, not one by field or by block",
                "invalid_argument",
                name="models",
                value=name,
            )
        if model.is_generator:
            raise UnsupportedError(
                f"{name!r} is a result of fit_generator, whose penalty and family were chosen from "
                "the data, so compare cannot refit it",
                "unsupported_model",
                ["its attribute method has the held-out score that selected it"],
                name=name,
            )
        return model.model_data
    if data is None:
        raise InputError(
            f"{name!r} is not a fit, so compare needs the data", "missing_argument", name="data"
        )
    return prepare_shared_data(model, data, covariates, outside)


def _check_comparable(datasets: dict[str, ModelData]) -> None:
    def describe_measure(data: ModelData) -> list[Any]:
        families = data.structure.families
        return [family.is_discrete or family.step or sorted(family.atoms) for family in families]

    check_same_kind("compare", [data.structure.graph for data in datasets.values()])
    (first_name, first), *others = datasets.items()
    validate_size("the data to compare have", first.dimensions.size, MAX_SITES, "sites")
    values = first.load_values()
    for name, other in others:
        if describe_measure(other) != describe_measure(first):
            raise InputError(
                f"{first_name!r} and {name!r} have their point masses at different values, and a "
                "probability cannot be compared with a density",
                "incomparable_models",
                names=[first_name, name],
            )
        check_same_settings(first.variables[0].attrs, other.variables[0].attrs)
        if not np.array_equal(values, other.load_values(), equal_nan=True):
            message = f"{first_name!r} and {name!r} do not have the same data, site by site"
            raise InputError(message, "incomparable_data", names=[first_name, name])


def _remove_offsets(data: ModelData) -> ModelData:
    """Return the same model at an origin where its log conditionals keep their precision."""
    shift = find_shift(PseudoLikelihood(data, make_groups(data)), None)
    return data if shift is None else shift.model_data


def _estimate_parameters(name: str, data: ModelData) -> Estimates:
    try:
        return estimate_parameters(data, make_groups(data))
    except EstimateError as error:
        message = t"{name!r} has no estimate: {error.message}"
        raise EstimateError(message, error.code, error.hints, model=name, **error.fields) from None


def _score_sites(name: str, training: ModelData, validation: ModelData) -> np.ndarray:
    """Return the log conditionals of `validation` at the estimate from `training`."""
    return compute_log_conditionals(validation, _estimate_parameters(name, training).vectors[0])


def _cross_validate(datasets: dict[str, ModelData]) -> dict[str, np.ndarray]:
    first = datasets[min(datasets, key=str)]
    folds, graphs = _assign_folds(first), [data.structure.graph for data in datasets.values()]
    shape = (len(first.structure.layers), *first.dimensions.shape)
    terms = {name: np.full(shape, np.nan) for name in datasets}
    for fold in np.unique(folds):
        is_held_out = folds == fold
        # No training conditional may involve a held-out value, even as a neighbor.
        # An ordered model's conditionals have uncorrelated scores, so it needs no such margin.
        margins = [graph.dilate_mask(is_held_out) for graph in graphs if not graph.is_ordered]
        is_training = ~np.any([is_held_out, *margins], axis=0)
        for name, data in datasets.items():
            training = data.with_likelihood_mask(is_training)
            fold_terms = _score_sites(f"{name}, without fold {fold}", training, data)
            terms[name][..., is_held_out] = fold_terms[..., is_held_out]
    return terms


def _assign_folds(data: ModelData) -> np.ndarray:
    """Assign 25 blocks of sites to folds; on a lattice, no two blocks of a fold are adjacent."""
    graph, shape = data.structure.graph, data.dimensions.site_shape
    if not isinstance(graph, Lattice | MultiscaleLattice):
        adjacency = graph.to_adjacency(shape)
        blocks = (
            grow_clusters(adjacency, FOLD_COUNT**2) if adjacency.nnz else np.arange(np.prod(shape))
        )
        return blocks.reshape(shape) % FOLD_COUNT
    side = np.sqrt(shape[-2] * shape[-1]) / FOLD_COUNT
    rows, columns = (np.arange(size) * max(round(size / side), 1) // size for size in shape[-2:])
    return np.broadcast_to((2 * rows[:, None] + columns) % FOLD_COUNT, shape)


def _estimate_stderr(groups: Groups, terms: np.ndarray, penalties: np.ndarray | float) -> float:
    """Return the standard error of the sum of site `terms` minus cluster `penalties`."""
    is_defined, clusters = ~np.isnan(terms), get_score_clusters(groups)
    indices = np.broadcast_to(sum(get_cluster_offsets(groups)), terms.shape)[is_defined]
    if not np.isfinite(values := terms[is_defined]).all():
        return np.nan
    if not (independent_variance := values.var() * len(values)):
        return 0.0
    sums, counts = (
        np.bincount(indices, weights, clusters.size).reshape(1, *clusters.shape)
        for weights in (values, np.ones(len(values)))
    )
    information = np.full((1, 1, 1), independent_variance)
    variance = estimate_score_variance((sums - penalties)[..., None], counts, information, clusters)
    return float(np.sqrt(variance.matrix.item()))
