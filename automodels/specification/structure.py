"""A declaration in numeric form: alpha and a list of interaction terms over a parameter vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from automodels.exceptions import InputError
from automodels.families import Family
from automodels.graphs import Neighborhood
from automodels.graphs.base import Edges, NeighborSumPlan
from automodels.specification.parameters import Parameters

INTERCEPT = "Intercept"
FIXED = UNWEIGHTED = -1
FORWARD, BACKWARD, SAME_SITE = 1, -1, 0


@dataclass(frozen=True)
class Layer:
    """One variable of every site, and its rows among the site's statistics."""

    name: str
    family: Family
    rows: slice


class Source(NamedTuple):
    """A statistic, summed over some neighbors of a site.

    Attributes
    ----------
    direction, side
        The neighbors: the targets of the site's ``FORWARD`` edges in this direction, the sources
        of its ``BACKWARD`` edges, or the ``SAME_SITE``.
    lag
        1 for the statistic of the previous time step, otherwise 0.
    weight_index
        An index into ``ModelStructure.edge_weights``, or ``UNWEIGHTED``.
    """

    statistic: int
    direction: int = 0
    side: int = SAME_SITE
    lag: int = 0
    weight_index: int = UNWEIGHTED


class InteractionTerm(NamedTuple):
    """``theta[row] += coefficient * source``.

    The coefficient is the parameter at ``index``, or the constant ``fixed`` if that is ``FIXED``.
    A term acts one way. An undirected interaction is a term together with its reverse.
    """

    row: int
    source: Source
    index: int  # type: ignore[assignment]
    fixed: float = 0.0

    def get_coefficient(self, vector: np.ndarray) -> float:
        """Return the coefficient under a parameter vector."""
        return self.fixed if self.index == FIXED else float(vector[self.index])

    def get_reverse(self) -> InteractionTerm:
        """Return the term by which the site acts on its neighbor, with the same coefficient."""
        statistic, direction, side, lag, weight_index = self.source
        source = Source(self.row, direction, -side, -lag, weight_index)
        return InteractionTerm(statistic, source, self.index, self.fixed)


@dataclass(frozen=True, eq=False)
class ParameterizedArray:
    """An array in which every entry is one free parameter or one constant.

    Attributes
    ----------
    index
        The index in the parameter vector, or ``FIXED``.
    fixed
        The constant at fixed entries, and 0 at free ones.
    """

    index: np.ndarray
    fixed: np.ndarray

    @classmethod
    def zeros(cls, *shape: int) -> ParameterizedArray:
        """Return an array that is fixed at zero."""
        return cls(np.full(shape, FIXED), np.zeros(shape))

    def __getitem__(self, key: object) -> ParameterizedArray:
        return ParameterizedArray(self.index[key], self.fixed[key])  # type: ignore[call-overload]

    @property
    def nonzero_mask(self) -> np.ndarray:
        """The entries that can differ from zero."""
        return (self.index != FIXED) | (self.fixed != 0)

    @property
    def T(self) -> ParameterizedArray:
        """The transpose."""
        return ParameterizedArray(self.index.T, self.fixed.T)

    def to_linear_forms(self, size: int) -> np.ndarray:
        """Return the array ``(*shape, size + 1)`` that maps ``[*vector, 1]`` to the entries."""
        indicators = self.index[..., None] == np.arange(size)
        return np.concatenate([indicators, self.fixed[..., None]], axis=-1)

    def resolve_entries(self, vector: np.ndarray) -> np.ndarray:
        """Substitute parameter vectors ``(..., p)``, giving ``(..., *shape)``."""
        if not vector.shape[-1]:
            return np.broadcast_to(self.fixed, vector.shape[:-1] + self.fixed.shape)
        return np.where(self.index == FIXED, self.fixed, vector[..., self.index])


@dataclass(frozen=True, eq=False)
class ModelStructure:
    """The natural parameter of every site as a function of one parameter vector.

    With ``B`` the K statistics of all layers, concatenated, and ``X_i`` the covariates::

        theta_i = alpha X_i + sum over terms of coefficient * sum over j of w_ij B_j(t - lag)

    A centered model replaces each ``B`` of lag 0 by ``B - E[B | theta = alpha X]``.

    Attributes
    ----------
    alpha
        Shape (K, C). Column 0 multiplies the constant 1, the others the covariate ``columns``.
    terms
        All interactions. `beta`, `coupling`, `previous` and `previous_neighbors` are derived.
    nonpositive_indices
        The indices of the parameters that are declared ``<= 0``.
    edge_weights
        The arrays that ``Source.weight_index`` refers to. Each has one factor per edge of the
        source's direction in a whole field, in the order of ``graph.edges``.
    """

    layers: tuple[Layer, ...]
    graph: Neighborhood
    parameters: Parameters
    columns: tuple[str, ...]
    alpha: ParameterizedArray
    terms: tuple[InteractionTerm, ...]
    centered: bool
    nonpositive_indices: tuple[int, ...] = ()
    edge_weights: tuple[np.ndarray, ...] = ()

    @property
    def families(self) -> tuple[Family, ...]:
        """The family of each layer."""
        return tuple(layer.family for layer in self.layers)

    @property
    def n_statistics(self) -> int:
        """K, the number of statistics at a site."""
        return self.layers[-1].rows.stop

    @property
    def class_structures(self) -> tuple[ModelStructure, ...]:
        """The structure of each class of sites; only an ordered model has several."""
        return (self,)

    @cached_property
    def layer_indices(self) -> np.ndarray:
        """The index of the layer of each statistic."""
        return np.repeat(np.arange(len(self.layers)), [family.size for family in self.families])

    @cached_property
    def max_lag(self) -> int:
        """The number of earlier time steps that a field depends on."""
        return max((term.source.lag for term in self.terms), default=0)

    @property
    def is_autoregressive(self) -> bool:
        """Whether a field depends on the previous one."""
        return self.max_lag > 0

    @cached_property
    def has_edge_weights(self) -> bool:
        """Whether any term has edge weights, so that neighbor sums need whole fields."""
        return any(term.source.weight_index != UNWEIGHTED for term in self.terms)

    @cached_property
    def directed_terms(self) -> frozenset[InteractionTerm]:
        """The terms whose reverse is absent. Every lagged term is one."""
        terms = set(self.terms)
        return frozenset(term for term in terms if term.get_reverse() not in terms)

    @property
    def is_markov_field(self) -> bool:
        """Whether a field, given the previous one, is a Markov random field."""
        return all(term.source.lag for term in self.directed_terms)

    @cached_property
    def beta(self) -> ParameterizedArray:
        """The interactions along edges, (D, K, K); rows belong to the source of an edge."""
        return self._interaction_matrices[0, : len(self.graph.directions), FORWARD]

    @cached_property
    def coupling(self) -> ParameterizedArray:
        """The interactions between layers at one site: (K, K), symmetric, zero diagonal blocks."""
        return self._interaction_matrices[0, 0, SAME_SITE]

    @property
    def previous(self) -> ParameterizedArray:
        """The effect of the same site at the previous time step, (K, K)."""
        return self._interaction_matrices[1, 0, SAME_SITE]

    @property
    def previous_neighbors(self) -> ParameterizedArray:
        """The effect of the forward, then backward neighbors at that time step, (D, 2, K, K)."""
        return self._interaction_matrices[1, : len(self.graph.directions), FORWARD:]

    @cached_property
    def _interaction_matrices(self) -> ParameterizedArray:
        """The terms by lag, direction, side, row and statistic."""
        self.check_undirected()
        if self.has_edge_weights:
            raise InputError(
                "this operation needs one interaction matrix per direction, but the model has "
                "terms with edge weights",
                "unsupported_model",
            )
        size = self.n_statistics
        matrices = ParameterizedArray.zeros(2, len(self.graph.directions) or 1, 3, size, size)
        for row, source, index, fixed in self.terms:
            key = source.lag, source.direction, source.side, row, source.statistic
            matrices.index[key], matrices.fixed[key] = index, fixed
        return matrices

    def check_undirected(self) -> None:
        """Raise ValueError if a term of lag 0 is directed."""
        if not self.is_markov_field:
            raise InputError(
                "this operation needs undirected interactions within a field, but the model has "
                "a directed term of lag 0",
                "unsupported_model",
            )

    def list_energy_terms(self) -> list[tuple[InteractionTerm, float]]:
        """Return (term, weight) pairs that count every interaction once in the energy.

        An undirected interaction is two terms. An edge is counted at its source, and a pair within
        a site half at each of its layers. A lagged term has no reverse, so it counts in full.
        """
        self.check_undirected()
        return [
            (term, 0.5 if term.source.side == SAME_SITE and not term.source.lag else 1.0)
            for term in self.terms
            if term.source.lag or term.source.side != BACKWARD
        ]

    def evaluate_statistics(self, values: np.ndarray) -> np.ndarray:
        """Map values ``(layers, ...)`` to statistics ``(K, ...)``, NaN where missing."""
        parts = [
            family.evaluate_statistics(x) for family, x in zip(self.families, values, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def build_sum_plan(
        self, count: int, summands: Iterable[tuple[int, Source, float]]
    ) -> NeighborSumPlan:
        """Pack (output index, source, coefficient) triples for ``graph.sum_neighbors``.

        The plan reads the statistics of lag 0, followed by those of lag 1.
        """
        rows = [(output, *source, coefficient) for output, source, coefficient in summands]
        table = np.array(rows, float).reshape(-1, len(Source._fields) + 2).T
        outputs, statistics, directions, sides, lags, weight_indices = table[:-1].astype(int, "C")
        statistics += lags * self.n_statistics
        weights = []
        if self.has_edge_weights:
            weights = [None if i == UNWEIGHTED else self.edge_weights[i] for i in weight_indices]
        return NeighborSumPlan(
            count, outputs, statistics, directions, sides, table[-1].copy(), weights
        )

    def list_site_pairs(self, source: Source, edges: Sequence[Edges], site_count: int) -> Edges:
        """Return the sites, neighbors and weights of a source, from ``graph.list_edges``."""
        if source.side == SAME_SITE:
            return np.arange(site_count), np.arange(site_count), np.ones(site_count)
        starts, ends, weights = edges[source.direction]
        if source.weight_index != UNWEIGHTED:
            weights = weights * self.edge_weights[source.weight_index]
        return (starts, ends, weights) if source.side == FORWARD else (ends, starts, weights)
