"""Weakly informative default priors, which are equivariant under a change of the data's units.

They are Student's t distributions, whose heavy tails let the data dominate: a smooth field has a
conditional precision far above its marginal one, and a normal prior scaled by the latter would bias
it. Scales come from a reference distribution of independent sites. The prior of an intercept is on
theta at the mean covariates and neighbors, in a basis of uncorrelated reference statistics.
"""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from automodels.data.model_data import ModelData
from automodels.families import Family, MixedState
from automodels.graphs import Lattice
from automodels.graphs.ordered import OrderedNeighborhood
from automodels.specification.parameters import Parameter, Parameters
from automodels.specification.structure import FIXED, SAME_SITE, ModelStructure, ParameterizedArray

DEGREES_OF_FREEDOM = 4
ALPHA_SCALE = 2.5
INTERACTION_SCALE = 1.25
# That of Bernoulli(1/2). It applies to every statistic that has no units.
_UNITLESS_STD = 0.5


class DefaultPriors(NamedTuple):
    """For G groups, ``(mixing @ vector - location) / scale`` has independent Student's t entries.

    ``mixing`` (G, p, p) is unit triangular after a permutation of the entries.
    """

    mixing: np.ndarray
    location: np.ndarray
    scale: np.ndarray

    def describe(self, parameters: Parameters, parameter: Parameter) -> list[str]:
        """Return the first group's priors of ``parameter``; one line if they are all equal."""
        texts = {
            parameters.labels[index]: _format_student(
                self._format_mean(parameters, index), f"{self.scale[0, index]:.4g}"
            )
            for index in range(parameter.start, parameter.start + parameter.size)
        }
        if len(distinct := set(texts.values())) == 1:
            texts = {parameter.name: distinct.pop()}
        return [f"{label} ~ {text}" for label, text in texts.items()]

    def _format_mean(self, parameters: Parameters, index: int) -> str:
        weights = np.eye(1, parameters.size, index)[0] - self.mixing[0, index]
        text = f"{self.location[0, index]:.4g}"
        for parameter in parameters:
            entries = slice(parameter.start, parameter.start + parameter.size)
            if not weights[entries].any():
                continue
            terms = dict(zip(parameters.labels[entries], weights[entries], strict=True))
            if parameter.size > 1 and len(set(terms.values())) == 1:
                terms = {f"sum({parameter.name})": weights[parameter.start]}
            for label, weight in terms.items():
                text += f" {'-' if weight < 0 else '+'} {abs(weight):.4g} {label}" if weight else ""
        return text


class _Term(NamedTuple):
    """A summand of ``theta[row]``: its coefficient, and the mean and scale (G,) of its feature."""

    row: int
    entry: int
    fixed: float
    mean: Any
    unit_scale: Any


def build_default_priors(model_data: ModelData, independent: np.ndarray) -> DefaultPriors:
    """Scale the priors by the fits (G, p) of ``independent`` sites."""
    structures, (group_count, size) = model_data.structure.class_structures, independent.shape
    # All classes of an ordered model have the same intercepts in ``independent``.
    theta, means, stds, factor = _compute_reference(
        structures[0], structures[0].alpha.resolve_entries(independent)[..., 0]
    )
    terms_by_class = list(_iter_class_terms(model_data, means, stds))
    scale, use_counts = np.zeros(independent.shape), np.zeros(size, int)
    for row, index, _, _, unit_scale in chain(*terms_by_class):
        if index != FIXED:
            scale[:, index] = np.maximum(scale[:, index], unit_scale / stds[:, row])
            use_counts[index] += 1

    mixing, location = np.tile(np.eye(size), (group_count, 1, 1)), np.zeros(independent.shape)
    for structure, terms in zip(structures, terms_by_class, strict=True):
        # Theta at the mean covariates and neighbors, as a linear function of (vector, 1).
        mean_theta = np.zeros((group_count, structure.n_statistics, size + 1))
        for row, index, fixed, mean, _ in terms:
            mean_theta[:, row, index] += mean * (fixed if index == FIXED else 1)
        forms, center = factor.mT @ mean_theta, np.vecmat(theta, factor)
        for row, index in enumerate(structure.alpha.index[:, 0]):
            if index != FIXED and use_counts[index] == 1:
                mixing[:, index] = forms[:, row, :size]
                location[:, index] = center[:, row] - forms[:, row, size]
            elif index != FIXED:
                location[:, index] = theta[:, row]
    return DefaultPriors(mixing, location, scale)


def _iter_class_terms(
    model_data: ModelData, means: np.ndarray, stds: np.ndarray
) -> Iterator[list[_Term]]:
    """Yield the terms of each class, given the moments (G, K) of the reference statistics."""
    structure: Any = model_data.structure
    covariates = [(1.0, 1.0), *map(_compute_mean_and_std, model_data.covariate_columns)]
    weights = compute_mean_weights(model_data)

    def iter_covariate_terms(entries: ParameterizedArray, first: int = 0) -> Iterator[_Term]:
        for row, column in np.argwhere(entries.nonzero_mask):
            mean, std = np.array(covariates[first + column])
            index, fixed = entries.index[row, column], entries.fixed[row, column]
            yield _Term(row, index, fixed, mean, ALPHA_SCALE / std)

    for site_class, part in enumerate(structure.class_structures):
        terms = list(iter_covariate_terms(part.alpha))
        for row, source, index, fixed in part.terms:
            by_site, by_edge = (1.0, 1.0) if source.side == SAME_SITE else weights[source.direction]
            mean = means[:, source.statistic] * by_site * (source.lag > 0 or not part.centered)
            unit_scale = INTERACTION_SCALE / (by_edge * stds[:, source.statistic])
            terms.append(_Term(row, index, fixed, mean, unit_scale))
        if structure.graph.is_ordered:
            # The means of the first covariates over the parents end the first slot.
            start, stop = structure.layout.starts[:2]
            features = slice(start + len(structure.source_statistics), stop)
            terms += iter_covariate_terms(structure.coefficients[site_class, :, features], 1)
        yield terms


def describe_default_priors(structure: ModelStructure) -> list[str]:
    """Return a line for each parameter's default prior, as far as it is known without data."""
    names = [name for family in structure.families for name in family.statistic_names]
    is_unitless = [flag for family in structure.families for flag in family.unitless]

    def format_scale(scale: float, *rows: int) -> str:
        scale /= _UNITLESS_STD ** sum(is_unitless[row] for row in rows)
        return f"{scale:g}" + "".join(
            f" / sd({names[row]})" for row in rows if not is_unitless[row]
        )

    texts = {
        index: _format_student("0", format_scale(INTERACTION_SCALE, row, source.statistic))
        for part in structure.class_structures
        for row, source, index, _ in reversed(part.terms)
    }
    for part in structure.class_structures:
        for (row, column), index in np.ndenumerate(part.alpha.index):
            mu, divisor = ("0", " / sd(term)") if column else ("from the data", "")
            texts[index] = _format_student(mu, format_scale(ALPHA_SCALE, row) + divisor)
    return [f"{parameter.name} ~ {texts[parameter.start]}" for parameter in structure.parameters]


def compute_student_log_density(xp: Any, standardized: Any) -> Any:
    """Return the log density up to a constant; ``xp`` is NumPy or PyTensor."""
    return -(DEGREES_OF_FREEDOM + 1) / 2 * xp.log1p(standardized**2 / DEGREES_OF_FREEDOM)


def compute_mean_weights(model_data: ModelData) -> list[tuple[float, float]]:
    """Return for each direction the mean weight of one side of a site, and of one edge."""
    graph, shape = model_data.structure.graph, model_data.dimensions.site_shape
    if isinstance(graph, OrderedNeighborhood):
        return [(1.0, 1.0)] * len(graph.slots)
    if isinstance(graph, Lattice):
        return [(1.0, 1.0)] * len(graph.directions)
    return [
        (weights.sum() / math.prod(shape), np.abs(weights).mean() if len(weights) else 1.0)
        for _, _, weights in graph.list_edges(shape)
    ]


def _format_student(mu: str, sigma: str) -> str:
    return f"StudentT(nu={DEGREES_OF_FREEDOM}, mu={mu}, sigma={sigma})"


def _compute_reference(structure: ModelStructure, fitted: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the reference theta, and its statistics' means, standard deviations and regressions.

    The statistics' covariance is ``factor @ diag(stds**2) @ factor.T``, with ``factor`` lower
    triangular, except that the standard deviations without units are constant.
    """
    theta, means, stds = np.empty((3, *fitted.shape))
    factor = np.zeros((*fitted.shape, fitted.shape[1]))
    blocks = (
        (family, slice(layer.rows.start + rows.start, layer.rows.start + rows.stop), rows.start > 0)
        for layer in structure.layers
        for family, rows in layer.family.factors
    )
    for family, rows, is_conditional in blocks:
        layer_theta = _neutralize_theta(family, fitted[:, rows].T)
        _, mean, covariance = family.cumulants(layer_theta)
        covariance = np.moveaxis(covariance, -1, 0) * (1 + 1e-12 * np.eye(family.size))
        cholesky = np.linalg.cholesky(covariance)
        std = cholesky.diagonal(0, 1, 2)
        # A later factor applies at half of the reference sites.
        theta[:, rows], means[:, rows] = layer_theta.T, mean.T / (1 + is_conditional)
        factor[:, rows, rows] = cholesky / std[:, None]
        stds[:, rows] = np.where(family.unitless, _UNITLESS_STD, std)
    return theta, means, stds, factor


def _neutralize_theta(family: Family, theta: np.ndarray) -> np.ndarray:
    """Keep only the fit's information on units, so that a degenerate field has a typical prior."""
    is_usable = family.polyhedron.in_domain(theta) & (not family.is_discrete)
    theta = np.where(is_usable, theta, family.polyhedron.interior_point[:, None])
    if isinstance(family, MixedState) and not family.is_discrete:
        theta[: family.n_indicators] = 0
        theta[0] = -family.base.cumulants(theta[family.n_indicators :], 0)[0]
    return theta


def _compute_mean_and_std(column: np.ndarray) -> tuple[float, float]:
    mean, is_constant = float(np.nanmean(column)), np.nanmin(column) == np.nanmax(column)
    return mean, (abs(mean) or 1.0) if is_constant else float(np.nanstd(column))
