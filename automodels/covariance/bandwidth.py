"""Diffusion kernels on a row or a graph of score clusters.

The kernel ``K[i, j]`` weights the covariance of clusters i and j. It is the heat kernel of the
clusters' Laplacian, scaled to a unit diagonal, so it is positive semi-definite on any graph.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

MIN_DIFFUSION_TIME = 0.3
MAX_DOUBLINGS = 14


@dataclass(frozen=True, eq=False)
class BandwidthGrid:
    """Diffusion kernels of increasing bandwidth on the n clusters of one axis.

    Attributes
    ----------
    eigenvectors
        Shape (n, n), those of the Laplacian; None for independent clusters.
    gains
        Shape (bandwidths, n): the eigenvalues of each heat kernel.
    diagonals
        Shape (bandwidths, n): the diagonal of each heat kernel.
    overlap
        Per bandwidth, the mean of ``K`` over all pairs of sites: the fraction of the axis covered.
    l2_ratio
        Per bandwidth, the mean of ``K ** 2`` over that of ``K``; 1 for a block-diagonal kernel.
    truncation_bias
        Per bandwidth, the fraction of the covariance of neighboring sites that ``K`` omits.
    cut_fraction
        The fraction of the model's edges that join two clusters.
    """

    eigenvectors: np.ndarray | None
    gains: np.ndarray
    diagonals: np.ndarray
    overlap: np.ndarray
    l2_ratio: np.ndarray
    truncation_bias: np.ndarray
    cut_fraction: float = 0.0

    @classmethod
    def for_independent_clusters(cls, sizes: np.ndarray) -> BandwidthGrid:
        """Return the identity kernel alone, for clusters with these numbers of sites."""
        ones, overlap = np.ones((1, len(sizes))), np.sum((sizes / sizes.sum()) ** 2, keepdims=True)
        return cls(None, ones, ones, overlap, np.ones(1), np.zeros(1))

    @classmethod
    def from_adjacency(
        cls, adjacency: np.ndarray, sizes: np.ndarray, cut_fraction: float
    ) -> BandwidthGrid:
        """Double the diffusion time from 0 until the kernel is constant on each component."""
        if not adjacency.any():
            return cls.for_independent_clusters(sizes)
        degrees = adjacency.sum(axis=1)
        laplacian = (np.diag(degrees) - adjacency) * 2 / degrees[degrees > 0].mean()
        rates, eigenvectors = np.linalg.eigh(laplacian)
        is_null = rates < 1e-10
        times = MIN_DIFFUSION_TIME * 2.0 ** np.arange(MAX_DOUBLINGS)
        times = times[times * rates[~is_null].min() < 1]
        gains = np.exp(-np.outer([0, *times], np.where(is_null, 0, rates)))
        # Subnormal gains would slow down every later product.
        gains = np.vstack([np.where(gains > 1e-12, gains, 0), is_null])
        diagonals, fractions = gains @ eigenvectors.T**2, sizes / sizes.sum()
        overlap, mean_squares, neighbor_means = np.empty((3, len(gains)))
        for index, (gain, diagonal) in enumerate(zip(gains, diagonals, strict=True)):
            factor = eigenvectors[:, gain > 0] * np.sqrt(gain[gain > 0] / diagonal[:, None])
            kernel = factor @ factor.T
            overlap[index] = fractions @ kernel @ fractions
            mean_squares[index] = fractions @ kernel**2 @ fractions
            neighbor_means[index] = np.vdot(kernel, adjacency) / adjacency.sum()
        l2_ratio, bias = mean_squares / overlap, cut_fraction * (1 - neighbor_means).clip(0)
        return cls(eigenvectors, gains, diagonals, overlap, l2_ratio, bias, cut_fraction)

    def drop_first(self, count: int) -> BandwidthGrid:
        """Remove the ``count`` smallest bandwidths."""
        names = ("gains", "diagonals", "overlap", "l2_ratio", "truncation_bias")
        return replace(self, **{name: getattr(self, name)[count:] for name in names})


def compute_dof(
    overlap: np.ndarray, l2_ratio: np.ndarray, truncation_bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a kernel's degrees of freedom, and the fraction of neighbor covariance it captures.

    Both account for the centering of the scores.
    """
    complement = np.maximum(1 - overlap, 1e-9)
    captured = np.maximum(1 - truncation_bias / complement, 0.1)
    # The bias correction also scales the noise; neighbors are assumed to give half the variance.
    return complement / (overlap * l2_ratio) * (2 * captured / (1 + captured)) ** 2, captured


def multiply_along_axes(values: np.ndarray, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
    """Multiply each of the last axes by its matrix (old length, new length), unless it is None."""
    shape = list(values.shape)
    for axis, matrix in enumerate(matrices, start=len(shape) - len(matrices)):
        if matrix is None:
            continue
        if (trailing_size := math.prod(shape[axis + 1 :])) == 1:
            values = values.reshape(-1, shape[axis]) @ matrix
        else:
            values = matrix.T @ values.reshape(-1, shape[axis], trailing_size)
        shape[axis] = matrix.shape[1]
    return values.reshape(shape)
