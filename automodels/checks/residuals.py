"""Randomized conditional-CDF residuals, and a test of their uniformity within color classes."""

import numpy as np
from scipy import special

from automodels.conditionals.numeric import compute_natural_parameters
from automodels.data.model_data import ModelData
from automodels.families import Family, scales

_MIN_CLASS_SITES = 40
_NULL_DRAWS = 2000


def compute_residuals(data: ModelData, vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the conditional CDF at every value, uniform over the jump at an atom or a count."""
    values, theta = data.load_values(), compute_natural_parameters(data, vector)
    for layer_values, layer in zip(values, data.structure.layers, strict=True):
        mask = ~np.isnan(layer_values + theta[layer.rows.start])
        cdf, jump = _compute_cdf(layer.family, layer_values[mask], theta[layer.rows, mask])
        layer_values[mask] = np.clip(cdf - jump * rng.random(len(cdf)), 0, 1)
        layer_values[~mask] = np.nan
    return values


def _compute_cdf(family: Family, x: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the CDF at `x` and its jump there, in an order that is independent of the encoding.

    Labels are ordered by decreasing probability. Angles follow the atoms, and start opposite their
    conditional mean.
    """
    mass = family.mass(x, theta)
    if family.measurement_scale == "nominal":
        cdf, jump = np.zeros((2, len(x)))
        for label in family.support.grid():
            label_mass = family.mass(label, theta)
            is_tied = np.isclose(label_mass, mass, rtol=1e-9, atol=0)
            cdf += label_mass * (is_tied | (label_mass > mass))
            jump += label_mass * is_tied
        return cdf, jump
    if family.measurement_scale == "linear":
        return family.cdf(x, theta), mass
    angular, angular_theta = family.exclude_atoms(theta)
    start = scales.find_antipode(family, scales.compute_resultant(angular, angular_theta))
    # The second term accounts for wrapping around the upper end of the support.
    ranks = angular.cdf(x, angular_theta) + (x <= start) - angular.cdf(start, angular_theta)
    atoms = np.array(family.atoms, dtype=float)[:, None]
    masses = family.mass(atoms, theta[:, None])
    angle_cdf = masses.sum(axis=0) + (1 - masses.sum(axis=0)) * ranks
    return np.where(np.isin(x, atoms), np.sum(masses * (atoms <= x), axis=0), angle_cdf), mass


def assess_uniformity(
    data: ModelData,
    vector: np.ndarray,
    information: np.ndarray,
    residuals: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the Kolmogorov distance of `residuals` from the uniform distribution, and a p-value.

    The p-value combines tests of the color classes, whose residuals are independent under the
    model; all sites of an ordered model form one class. It is NaN if no class has
    `_MIN_CLASS_SITES` sites.
    """
    structure, values = data.structure, data.load_values()
    theta, masks, pvalues = compute_natural_parameters(data, vector), ~np.isnan(residuals), []
    if structure.graph.is_ordered:
        colors = np.zeros(residuals.shape[1:], int)
        scores = [
            _compute_intercept_scores(structure.families[0], values[masks], theta[:, masks[0]])
        ]
    else:
        colors = structure.graph.compute_colors(data.dimensions.site_shape)
        colors = np.broadcast_to(colors, residuals.shape[1:])
        scores = _compute_scores(data, vector, information, theta, masks)
    for index, (layer, mask) in enumerate(zip(structure.layers, masks, strict=True)):
        variants = [residuals[index, mask]]
        if layer.family.atoms and layer.family.measurement_scale != "nominal":
            # The randomization at the atoms would hide a misfit of the other values.
            x, layer_theta = values[index, mask], theta[layer.rows, mask]
            variants.append(_condition_off_atoms(layer.family, x, layer_theta, variants[0]))
        for color in np.unique(colors[mask]):
            is_in_class = colors[mask] == color
            pvalues += [
                _compute_kolmogorov_pvalue(variant[is_in_class], scores[index][is_in_class], rng)
                for variant in variants
                if np.count_nonzero(~np.isnan(variant[is_in_class])) >= _MIN_CLASS_SITES
            ]
    ordered = np.sort(residuals[masks])
    distance = float(np.abs(ordered - (np.arange(len(ordered)) + 0.5) / len(ordered)).max())
    if not pvalues:
        return distance, np.nan
    # The bins do not resolve the far tails, where a single value can reject the model.
    pvalues.append(-np.expm1(-2 * len(ordered) * min(ordered[0], 1 - ordered[-1])))
    # Simes' rule, since the classes are slightly dependent.
    return distance, float(min(np.sort(pvalues) * len(pvalues) / np.arange(1, len(pvalues) + 1)))


def _condition_off_atoms(
    family: Family, x: np.ndarray, theta: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the residuals conditional on `x` not being an atom, and NaN where it is one."""
    atoms = np.array(family.atoms, dtype=float)[:, None]
    masses = family.mass(atoms, theta[:, None])
    precedes = (atoms < x) | (family.measurement_scale == "circular")
    off_atom_mass = np.maximum(1 - masses.sum(axis=0), 1e-300)
    rescaled = (residuals - np.sum(masses * precedes, axis=0)) / off_atom_mass
    return np.where(np.isin(x, atoms), np.nan, rescaled.clip(0, 1))


def _compute_intercept_scores(family: Family, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return the scores (sites, K) of a shift of `theta` at all sites.

    They replace the thousands of scores of an ordered model, which makes the test conservative.
    """
    statistics = family.evaluate_statistics(x)
    scores = [
        (statistics[rows] - factor.cumulants(theta[rows], 1)[1]) * (statistics[0] if index else 1)
        for index, (factor, rows) in enumerate(family.factors)
    ]
    return np.concatenate(scores).T


def _compute_scores(
    data: ModelData,
    vector: np.ndarray,
    information: np.ndarray,
    theta: np.ndarray,
    masks: np.ndarray,
) -> list[np.ndarray]:
    """Return every layer's scores (sites, p) under `masks`, up to scale, by finite differences."""
    structure, steps = data.structure, 1e-4 / np.sqrt(1e-300 + np.diagonal(information))
    statistics = structure.evaluate_statistics(data.load_values())
    indices = [(layer.rows, mask) for layer, mask in zip(structure.layers, masks, strict=True)]
    deviations = [
        statistics[index] - family.cumulants(theta[index], 1)[1]
        for index, family in zip(indices, structure.families, strict=True)
    ]
    changes = (compute_natural_parameters(data, vector + step) - theta for step in np.diag(steps))
    by_parameter = [
        [np.sum(d * change[index], axis=0) for d, index in zip(deviations, indices, strict=True)]
        for change in changes
    ]
    return [np.column_stack(columns) for columns in zip(*by_parameter, strict=True)]


def _compute_kolmogorov_pvalue(
    residuals: np.ndarray, scores: np.ndarray, rng: np.random.Generator
) -> float:
    """Test the largest standardized excess of the empirical CDF, with estimated parameters.

    Regressing out the `scores` removes the effect of any estimate to first order. That avoids a
    parametric bootstrap, which is unreliable for a degenerate fit to real data.
    """
    is_included = ~np.isnan(residuals)
    bin_count = int(np.clip(is_included.sum() // 40, 3, 32))
    grid = np.arange(1, bin_count) / bin_count
    bins = np.minimum((residuals[is_included] * bin_count).astype(int), bin_count - 1)
    deviations = (np.arange(bin_count)[:, None] < np.arange(1, bin_count)) - grid
    scores = scores / (np.linalg.norm(scores, axis=0) + 1e-300)
    bin_scores = [np.bincount(bins, column[is_included], bin_count) for column in scores.T]
    cross_products = np.array(bin_scores) @ deviations
    inverse = np.linalg.pinv(scores.T @ scores, 1e-10, hermitian=True)
    coefficients = inverse @ cross_products
    counts = np.bincount(bins, minlength=bin_count)
    excess = counts @ deviations - scores.sum(axis=0) @ coefficients

    # The regression estimates the residual fraction of the variance; the variance is known.
    squares = deviations.T * counts @ deviations
    eigenvalues, axes = np.linalg.eigh(squares - cross_products.T @ coefficients)
    # If a few sites determine a parameter, their leverage deflates the residual variance.
    leverage = np.vecdot(scores @ inverse, scores)
    deflation = min(leverage @ leverage / max(leverage.sum(), 1), 0.5)
    variance_ratios = counts.sum() * grid * (1 - grid) / (1 - deflation) ** 2 / squares.diagonal()
    factor = axes * np.sqrt(np.maximum(eigenvalues, 1e-12) * variance_ratios[:, None])
    std = np.linalg.norm(factor, axis=1)
    statistic = np.abs(excess / std).max()
    null = np.abs(rng.standard_normal((_NULL_DRAWS, len(grid))) @ factor.T / std).max(axis=1)
    simulated = (1 + np.sum(null >= statistic)) / (1 + _NULL_DRAWS)
    return float(min(simulated, 2 * len(grid) * special.ndtr(-statistic)))
