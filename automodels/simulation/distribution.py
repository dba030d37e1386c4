"""The joint distribution of a field, with numeric parameters."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from automodels.families import Family
from automodels.graphs import Neighborhood, NeighborSumPlan


@dataclass(frozen=True, eq=False)
class FieldLaw:
    """The joint distribution of a field. The caller must ensure that it is admissible.

    A site has one variable per layer. K counts the statistics of all layers, one layer
    after another.

    Parameters
    ----------
    families
        The conditional family of each layer.
    graph
        The edges between the sites.
    shape
        The shape of one field.
    alpha
        Shape (K, 1 or draws, 1 or sites).
    beta
        Shape (directions, K, K). Rows belong to the source of an edge.
    coupling
        Shape (K, K), symmetric with zero diagonal blocks. It couples the layers of one site.
    """

    families: tuple[Family, ...]
    graph: Neighborhood
    shape: tuple[int, ...]
    alpha: np.ndarray
    beta: np.ndarray
    coupling: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(side) for side in self.shape))
        for name in ("alpha", "beta", "coupling"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype=np.float64))

    @property
    def n_sites(self) -> int:
        """The number of sites of one field."""
        return math.prod(self.shape)

    @cached_property
    def layers(self) -> list[slice]:
        """The statistics that belong to each layer."""
        ends = accumulate((family.size for family in self.families), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def link_matrices(self) -> np.ndarray:
        """The interaction matrix of each link from a site to a neighbour.

        Link 2d is forward in direction d, link 2d + 1 is backward, and the last is the site itself.
        """
        matrices = [matrix for beta in self.beta for matrix in (beta, beta.T)]
        return np.array([*matrices, self.coupling])

    @cached_property
    def is_independent(self) -> bool:
        """Whether nothing interacts, so that one sweep is an exact draw."""
        return not (self.beta.any() or self.coupling.any())

    @cached_property
    def is_indicator_only(self) -> bool:
        """Whether sites interact through a 0/1 statistic alone."""
        return (
            len(self.families) == 1
            and self.families[0].is_two_state
            and np.count_nonzero(self.beta) == np.count_nonzero(self.beta[:, 0, 0])
        )

    def compute_neighbor_term(self, statistics: np.ndarray) -> np.ndarray:
        """Return ``theta - alpha`` for `statistics` of shape (k, fields, sites).

        The k leading statistics must include all that interact.
        """
        size, matrices = len(statistics), self.link_matrices
        link, output, statistic = np.nonzero(matrices)
        side = np.where(link == len(matrices) - 1, 0, 1 - 2 * (link % 2))
        coefficients = matrices[link, output, statistic]
        plan = NeighborSumPlan(size, output, statistic, link // 2 * abs(side), side, coefficients)
        sums = self.graph.sum_neighbors(statistics.reshape(size, -1, *self.shape), plan)
        return sums.reshape(statistics.shape)
