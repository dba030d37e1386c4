"""The means that a centered model subtracts from the statistics, and their derivatives by alpha."""

import numpy as np

from automodels.specification.structure import ModelStructure


def compute_moments(
    structure: ModelStructure, alpha: np.ndarray, order: int = 2
) -> tuple[np.ndarray, ...]:
    """Return the moments of the statistics of independent sites with natural parameter ``alpha``.

    These are the means (K, ...), NaN outside the domain, and for ``order`` 2 the covariance
    (K, K, ...), which is their Jacobian.
    """
    by_layer = []
    for layer in structure.layers:
        psi, *moments = layer.family.cumulants(alpha[layer.rows], order)
        moments[0][:, np.isinf(psi)] = np.nan
        by_layer.append(tuple(moments))
    if len(by_layer) == 1:
        return by_layer[0]
    stacked = tuple(np.zeros((len(alpha),) * rank + alpha.shape) for rank in range(order))
    for layer, layer_moments in zip(structure.layers, by_layer, strict=True):
        for rank, (target, moment) in enumerate(zip(stacked, layer_moments, strict=True), 1):
            target[(layer.rows,) * rank] = moment
    return stacked


def compute_mean_hessian(
    structure: ModelStructure, alpha: np.ndarray, covariance: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the Hessian (K, K, n) of ``weights . means`` by alpha, by a finite difference."""
    squared_norm = (np.einsum("kln,ln->kn", covariance, weights) * weights).sum(axis=0)
    step = 1e-6 / np.sqrt(np.maximum(squared_norm, 1))
    _, hessian = compute_moments(structure, alpha + step * weights)
    hessian -= covariance
    hessian /= step
    return hessian
