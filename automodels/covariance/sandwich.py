"""A kernel (HAC) estimate of the variance of the total score.

The scores are whitened by the information, so that the estimate does not depend on the units or
the order of the parameters.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from automodels.covariance.bandwidth import compute_dof, multiply_along_axes
from automodels.covariance.score_clusters import ScoreClusters
from automodels.utils.linalg import compute_whitening

# The number of standard errors by which a larger bandwidth must raise the variance to be selected:
# if the variance is far above what the model implies, and if it is not.
BANDWIDTH_PENALTIES = (2.8, 5.0)
# A bandwidth with fewer degrees of freedom is never selected; the variance floor applies instead.
MIN_DOF = 4.0
FLOOR_DOF = 5.0
# A kernel almost as wide as a block would attribute differences between blocks to dependence.
MIN_BLOCK_DOF = 16.0
MAX_BATCH_VALUES = 1 << 16


class ScoreVariance(NamedTuple):
    """The variance of the total score of G fits.

    Attributes
    ----------
    matrix
        Shape (G, p, p), multiplied by ``compute_student_factor(dof)``.
    dof
        Its degrees of freedom.
    bandwidth
        Shape (G, axes): the width of the kernel, in positions along each axis of the clusters.
    """

    matrix: np.ndarray
    dof: np.ndarray
    bandwidth: np.ndarray


class _KernelEstimate(NamedTuple):
    """Per fit, the kernel-weighted products of whitened scores, and the kernel's properties."""

    products: np.ndarray
    overlap: np.ndarray
    dof: np.ndarray
    captured: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The products, corrected for the fraction ``overlap`` that centering removes."""
        return self.products / np.maximum(1 - self.overlap, 1e-9)[:, None, None]


def estimate_score_variance(
    scores: np.ndarray, counts: np.ndarray, information: np.ndarray, clusters: ScoreClusters
) -> ScoreVariance:
    """Estimate the variance of the total score of each fit, calibrated for interval coverage.

    Parameters
    ----------
    scores, counts
        Shapes (G, *clusters.shape, p) and (G, *clusters.shape): sums over each cluster's sites.
    information
        Shape (G, p, p): the negative Hessian of the log pseudo-likelihood.
    """
    batch_size = max(MAX_BATCH_VALUES // scores[0].size, 1)
    if len(scores) > batch_size:
        batches = (slice(start, start + batch_size) for start in range(0, len(scores), batch_size))
        results = [
            estimate_score_variance(scores[batch], counts[batch], information[batch], clusters)
            for batch in batches
        ]
        return ScoreVariance(*map(np.concatenate, zip(*results, strict=True)))
    whiten, color, _ = compute_whitening(information)
    centered = _center_scores(scores, counts, whiten)
    selection = _select_bandwidth(centered, clusters, is_pooled=False)
    estimate = _apply_kernel(centered, clusters, selection)
    increment = _compute_last_increment(estimate, centered, clusters, selection)
    site_counts = counts.reshape(len(counts), -1).sum(axis=1)
    factor = color @ _factor_corrected_variance(estimate, centered, site_counts, increment)
    dof = np.maximum(estimate.dof, MIN_DOF)
    matrix = factor @ factor.mT * compute_student_factor(dof)[:, None, None]
    indices = np.unravel_index(selection, clusters.bandwidth_counts)
    axes = zip(clusters.grids, indices, clusters.labels, strict=True)
    bandwidth = np.array([grid.overlap[index] * len(labels) for grid, index, labels in axes]).T
    return ScoreVariance(matrix, dof, bandwidth)


def estimate_pooled_variance(
    scores: np.ndarray, counts: np.ndarray, information: np.ndarray, clusters: ScoreClusters
) -> tuple[np.ndarray, float]:
    """Estimate one variance for the total scores of G blocks with mean ``information``.

    Only the variation within blocks counts. Returns the matrix, without Student's factor, and its
    degrees of freedom.
    """
    whiten, color, _ = compute_whitening(information)
    centered = _center_scores(scores, counts, whiten)
    selection = _select_bandwidth(centered, clusters, is_pooled=True)
    by_block = _apply_kernel(centered, clusters, selection)
    estimate = _KernelEstimate(*(array.mean(axis=0, keepdims=True) for array in by_block))
    estimate = estimate._replace(dof=estimate.dof * len(counts))
    estimate = _correct_negative_covariance(estimate, centered, clusters)
    pooled = np.concatenate(centered, axis=-1)[None]
    pooled[:, -1] /= len(centered)
    mean_count = np.array([counts.sum() / len(counts)])
    factor = color @ _factor_corrected_variance(estimate, pooled, mean_count)[0]
    return factor @ factor.T, max(float(estimate.dof[0]), MIN_DOF)


def compute_student_factor(dof: np.ndarray) -> np.ndarray:
    """Return the factor on a variance that turns a normal 95% interval into Student's."""
    return (special.stdtrit(dof, 0.975) / special.ndtri(0.975)) ** 2


def _center_scores(scores: np.ndarray, counts: np.ndarray, whiten: np.ndarray) -> np.ndarray:
    """Return (G, p + 1, clusters): whitened scores that sum to 0, then the fractions of sites."""
    counts = counts.reshape(len(counts), 1, -1)
    centered = np.empty((len(counts), scores.shape[-1] + 1, counts.shape[-1]))
    whitened, fractions = centered[:, :-1], centered[:, -1:]
    np.divide(counts, counts.sum(axis=-1, keepdims=True), out=fractions)
    np.matmul(whiten, scores.reshape(len(scores), -1, scores.shape[-1]).mT, out=whitened)
    whitened -= whitened.sum(axis=-1, keepdims=True) * fractions
    return centered


def _to_eigenbasis(values: np.ndarray, clusters: ScoreClusters) -> np.ndarray:
    bases = [grid.eigenvectors for grid in clusters.grids]
    return multiply_along_axes(values.reshape(-1, *clusters.shape), bases).reshape(values.shape)


def _select_bandwidth(
    centered: np.ndarray, clusters: ScoreClusters, *, is_pooled: bool
) -> np.ndarray:
    """Return the flat index of the bandwidths with the highest lower bound on the variance.

    Too small a bandwidth omits covariance, and too large a one only adds noise.
    """
    fit_count, parameter_count = len(centered), centered.shape[1] - 1
    spectrum = _to_eigenbasis(centered, clusters)
    power = np.empty((2, fit_count, spectrum.shape[-1]))
    np.einsum("gpc,gpc->gc", spectrum[:, :-1], spectrum[:, :-1], out=power[0])
    np.square(spectrum[:, -1], out=power[1])
    gains = [grid.gains.T for grid in clusters.grids]
    filtered = multiply_along_axes(power.reshape(-1, *clusters.shape), gains)
    observed, removed = filtered.reshape(2, fit_count, -1)
    fractions = centered[:, -1].reshape(-1, *clusters.shape)
    diagonals = [grid.diagonals.T for grid in clusters.grids]
    trace = multiply_along_axes(fractions, diagonals).reshape(fit_count, -1)

    dof, _ = compute_dof(removed / trace, clusters.l2_ratio, clusters.truncation_bias)
    expected, is_allowed = trace - removed, dof >= MIN_DOF
    if is_pooled:
        observed, expected, dof = (x.sum(axis=0, keepdims=True) for x in (observed, expected, dof))
        dependent_fields_dof = dof.reshape(-1, *clusters.bandwidth_counts[-2:])[-1, 0, 0]
        is_allowed = dof >= min(MIN_BLOCK_DOF * fit_count, dependent_fields_dof)
    variance = observed / np.maximum(expected, 1e-12) / parameter_count
    penalty = np.interp(2 / np.maximum(variance[:, :1], 2), (0, 1), BANDWIDTH_PENALTIES)
    relative_error = np.sqrt(2 / parameter_count / np.maximum(dof, MIN_DOF))
    return np.argmax(is_allowed * variance * np.exp(-penalty * relative_error), axis=-1)


def _apply_kernel(
    centered: np.ndarray, clusters: ScoreClusters, selection: np.ndarray
) -> _KernelEstimate:
    indices = np.unravel_index(selection, clusters.bandwidth_counts)
    scale = gains = np.ones((len(selection), 1, 1))
    for grid, index in zip(clusters.grids, indices, strict=True):
        scale = (scale.mT * grid.diagonals[index, None] ** -0.5).reshape(len(selection), 1, -1)
        gains = (gains.mT * grid.gains[index, None]).reshape(len(selection), 1, -1)
    spectrum = _to_eigenbasis(centered * scale, clusters)
    products = (spectrum * gains) @ spectrum.mT
    overlap = products[:, -1, -1]
    l2_ratio, bias = clusters.l2_ratio[selection], clusters.truncation_bias[selection]
    return _KernelEstimate(products[:, :-1, :-1], overlap, *compute_dof(overlap, l2_ratio, bias))


def _compute_last_increment(
    estimate: _KernelEstimate, centered: np.ndarray, clusters: ScoreClusters, selection: np.ndarray
) -> np.ndarray | None:
    """Return the variance added by the last doubling of the bandwidth, or None without any."""
    if not selection.any():
        return None
    counts = clusters.bandwidth_counts
    indices = np.array(np.unravel_index(selection, counts))
    # A kernel that spans a whole axis omits no covariance along it.
    indices -= (indices > 0) & (indices < np.array(counts)[:, None] - 1)
    previous = _apply_kernel(centered, clusters, np.ravel_multi_index(tuple(indices), counts))
    return estimate.variance - previous.variance


def _correct_negative_covariance(
    estimate: _KernelEstimate, centered: np.ndarray, clusters: ScoreClusters
) -> _KernelEstimate:
    """Add the negative covariance of neighbors that the kernel of a pooled estimate omits.

    A variance below the information may also come from single sites, so the correction is limited
    by the trend from the identity kernel to the selected one. In one field that is too noisy.
    """
    captured = estimate.captured.item()
    gained = captured - math.prod(1 - grid.cut_fraction for grid in clusters.grids)
    if gained <= 0:
        return estimate
    variances, axes = np.linalg.eigh(estimate.variance[0])
    unsmoothed = np.square(axes.T @ centered[:, :-1]).sum(axis=-1).mean(axis=0)
    model_bound = np.clip((1 - variances) * (1 / captured - 1), 0, variances / 2)
    variances -= np.clip((unsmoothed - variances) * (1 - captured) / gained, 0, model_bound)
    return estimate._replace(products=(1 - estimate.overlap) * (axes * variances @ axes.T)[None])


def _factor_corrected_variance(
    estimate: _KernelEstimate,
    centered: np.ndarray,
    site_counts: np.ndarray,
    last_increment: np.ndarray | None = None,
) -> np.ndarray:
    """Correct a whitened variance along its principal axes, and return a matrix square root."""
    overlap, dof, captured = (array[:, None] for array in estimate[1:])
    variances, axes = np.linalg.eigh(estimate.variance)

    # Variance above 1 is covariance between sites, of which the kernel captured a fraction.
    # Neighbors can at most double the variance. Above 2 it counts correlated sites, and the kernel
    # omits about the fraction of its area that they occupy.
    long_range = np.clip((variances - 2) / (overlap * site_counts[:, None]), 0, 0.5)
    omitted = np.maximum(variances - 1, 0) * (1 / captured - 1 + long_range * (captured < 1))
    if last_increment is not None:
        # Weak dependence has a longer range. The omitted part halves with each doubling of the
        # bandwidth, so it equals the last increment.
        omitted = np.maximum(omitted, np.vecdot(axes.mT, axes.mT @ last_increment))
    variances += omitted

    # If a few clusters have all of the score, the fit absorbs it and `dof` is too high. Scores
    # that are all zero count as one cluster.
    squares = np.square(axes.mT @ centered[:, :-1])
    concentration = (np.vecdot(squares, squares) + 1e-12) / (squares.sum(axis=-1) ** 2 + 1e-12)
    normal_concentration = 3 * np.vecdot(centered[:, -1:], centered[:, -1:])
    sparsity = np.maximum(concentration - normal_concentration, 0) / 2
    floor = np.minimum((FLOOR_DOF + variances.shape[-1]) * (1 / dof + sparsity), 1)
    # Student's factor grows by 2.4 per unit of 1 / dof.
    return axes * np.sqrt(np.maximum(variances, floor) * (1 + 2.4 * sparsity))[:, None]
