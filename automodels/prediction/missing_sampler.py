"""Sampling the missing sites as a field on their subgraph, so that a sweep visits no other site."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from automodels.conditionals.field_distribution import build_field_distribution
from automodels.data.axis_names import TIME
from automodels.exceptions import ConvergenceError, DegeneracyError
from automodels.graphs import Graph
from automodels.prediction.missing_sites import MissingSites, group_indices
from automodels.simulation import FieldLaw, SamplerMethod, draw_fields
from automodels.utils.validation import validate_integer

# Larger components are sampled separately. They need more sweeps, which would be wasted on the
# many small ones, and the small ones would dilute the convergence test.
_MAX_SMALL_COMPONENT_SIZE = 32
_ISOLATED, _SMALL, _LARGE, _OVERSIZED = _SIZE_CLASSES = range(4)
_BURN_IN_REUSES = 64
_DRAWS_PER_CHAIN = 10
_STATES_PER_BURN_IN = 16


class SamplingOptions(NamedTuple):
    """The settings of a simulation.

    Attributes
    ----------
    is_averaged
        Whether the draws are only averaged. They may then be dependent, and they are NaN in a
        component that does not converge, is a whole field, or exceeds `max_component_size`.
    check_components
        Receives the missing sites, the indices of some large components and their converged draws.
        It may raise `DegeneracyError`, which is handled like a failure to converge.
    starts_from_zero
        Whether the first field of an ordered series has no previous field, as in a simulation.
        Otherwise it follows an unobserved one, like the data of a fit.
    """

    draws: int
    sweeps: int | None
    rng: np.random.Generator
    is_averaged: bool = False
    max_component_size: float = math.inf
    check_components: Callable[[MissingSites, np.ndarray, np.ndarray], None] | None = None
    starts_from_zero: bool = False

    @classmethod
    def from_arguments(cls, draws: Any, sweeps: Any, random_seed: Any) -> SamplingOptions:
        """Validate the user's arguments."""
        draws = validate_integer("draws", draws, 1)
        sweeps = None if sweeps is None else validate_integer("sweeps", sweeps, 0)
        return cls(draws, sweeps, np.random.default_rng(random_seed))

    @property
    def chain_count(self) -> int:
        """The number of chains that produce the draws, if each needs a burn-in."""
        is_thinned = self.is_averaged and self.sweeps is None
        return math.ceil(self.draws / _DRAWS_PER_CHAIN) if is_thinned else self.draws


def collect_states(
    state: np.ndarray, advance_state: Callable[[np.ndarray], np.ndarray], draws: int, axis: int
) -> np.ndarray:
    """Concatenate successive states of the converged chains along `axis`, up to `draws` entries."""
    states = [state]
    while len(states) * state.shape[axis] < draws:
        states.append(advance_state(states[-1]))
    return np.concatenate(states, axis)[(slice(None),) * axis + (slice(draws),)]


@dataclass
class _Subgraph:
    """Missing sites that are sampled together, and the burn-in last estimated for them."""

    graph: Graph
    is_small: bool
    burn_in: int = 0
    remaining_reuses: int = 0


class MissingSiteSampler:
    """Draws missing sites conditional on their field and, with lagged terms, on earlier fields.

    ``members`` are indices into ``missing.sites`` throughout.
    """

    def __init__(self, missing: MissingSites, vector: np.ndarray, options: SamplingOptions) -> None:
        self.missing, self.vector, self.options = missing, vector, options
        self.known_theta = missing.compute_known_theta(vector)
        self._is_omitted = missing.excluded_mask[:, missing.sites] | missing.find_undefined(
            vector, self.known_theta[:, missing.sites]
        )
        self._subgraphs: dict[bytes, _Subgraph] = {}

    def draw_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values (layers, missing sites, draws) and their statistics (K, ...)."""
        missing, structure = self.missing, self.missing.structure
        shape = (len(missing.sites), self.options.draws)
        values = np.full((len(structure.layers), *shape), np.nan)
        statistics = np.full((structure.n_statistics, *shape), np.nan)
        keys = self._size_classes
        if structure.is_autoregressive:
            times = missing.field_indices % missing.data.dimensions.sizes[TIME]
            keys = keys + len(_SIZE_CLASSES) * times
        for members in self._group_members(keys):
            drawn = self._draw_components(members, self._compute_alpha(members, statistics))
            values[:, members] = drawn
            statistics[:, members] = self._evaluate_statistics(members, drawn)
        return values, statistics

    def draw_held_out_theta(
        self, layer_index: int, sites: np.ndarray, statistics: np.ndarray
    ) -> np.ndarray:
        """Return theta (K, sites, draws), with the adjacent components redrawn without `sites`.

        `statistics` are a result of `draw_sites`, and supply the missing values of earlier times.
        """
        data, values = self.missing.data, self.missing.values.copy()
        values[layer_index, sites] = np.nan
        missing = MissingSites(data.with_values(values.reshape(-1, *data.dimensions.shape)))
        sampler = MissingSiteSampler(missing, self.vector, self.options)
        held_out = np.searchsorted(missing.sites, sites)
        state = np.empty((len(statistics), len(missing.sites), self.options.draws))
        observed = self.missing.values[:, sites, None]
        state[:, held_out] = sampler._evaluate_statistics(held_out, observed)
        state[:, np.searchsorted(missing.sites, self.missing.sites)] = statistics
        is_redrawn = np.isin(missing.components, missing.components[held_out])
        groups = sampler._group_members(sampler._size_classes, is_redrawn)
        held_out_alpha, *alphas = (sampler._compute_alpha(m, state) for m in (held_out, *groups))
        for members, alpha in zip(groups, alphas, strict=True):
            drawn = sampler._draw_components(members, alpha)
            state[:, members] = sampler._evaluate_statistics(members, drawn)
        return held_out_alpha + missing.compute_effect(self.vector, sites, state, lag=0)

    def _group_members(self, keys: np.ndarray, mask: np.ndarray | bool = True) -> list[np.ndarray]:
        members = np.flatnonzero(mask & ~self._is_omitted.all(axis=0))
        return [members[indices] for indices in group_indices(keys[members])]

    def _compute_alpha(self, members: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """Return theta (K, members, 1 or draws) without the missing sites of the same time."""
        sites = self.missing.sites[members]
        alpha = self.known_theta[:, sites, None]
        if not self.missing.structure.is_autoregressive:
            return alpha
        # After a component that did not converge, the series restarts from statistics of 0.
        return alpha + np.nan_to_num(self.missing.compute_effect(self.vector, sites, statistics, 1))

    def _evaluate_statistics(self, members: np.ndarray, values: np.ndarray) -> np.ndarray:
        missing, structure = self.missing, self.missing.structure
        statistics = structure.evaluate_statistics(values)
        statistics[missing.excluded_mask[:, missing.sites[members]][structure.layer_indices]] = 0
        return statistics

    def _draw_components(self, members: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Draw whole components of one size class: (layers, members, draws), or NaN of 1 draw."""
        missing, options, subgraph = self.missing, self.options, self._get_subgraph(members)
        observed = missing.values[:, missing.sites[members], None]
        alpha = alpha[..., :1] if (alpha == alpha[..., :1]).all() else alpha
        distribution = build_field_distribution(
            missing.data, self.vector, alpha.swapaxes(1, 2), subgraph=subgraph.graph
        )
        has_edges = distribution.beta.any()
        is_skipped = options.is_averaged and self._size_classes[members[0]] == _OVERSIZED
        is_free = missing.is_missing[:, members] & ~self._is_omitted[:, members]
        if (is_skipped and has_edges) or not is_free.any():
            return observed
        conditions: dict[str, Any] = {}
        if len(observed) > 1:
            conditions = {"fixed": observed.swapaxes(1, 2), "outside": self._is_omitted[:, members]}
        try:
            values = self._run_chains(subgraph, distribution, conditions).swapaxes(1, 2)
            is_joint = options.sweeps is None and has_edges and not subgraph.is_small
            if is_joint and options.check_components:
                options.check_components(missing, members, values)
        except ConvergenceError, DegeneracyError:
            if options.is_averaged:
                return observed
            raise
        return values

    def _run_chains(
        self, subgraph: _Subgraph, distribution: FieldLaw, conditions: dict[str, Any]
    ) -> np.ndarray:
        draws, sweeps, rng, *_ = self.options
        draw: Callable[..., Any] = partial(draw_fields, distribution, rng=rng, **conditions)
        if sweeps is not None:
            return draw(draws, sweeps=sweeps)[0]
        is_exact = distribution.is_independent or (
            distribution.is_indicator_only and subgraph.is_small
        )
        count = draws if is_exact or distribution.alpha.shape[1] > 1 else self.options.chain_count
        values, record = draw(count, sweeps=subgraph.burn_in if subgraph.remaining_reuses else None)
        subgraph.remaining_reuses = max(subgraph.remaining_reuses - 1, 0)
        # The same sites are often missing at every time, and estimating their burn-in costs far
        # more than drawing them.
        if record["method"] == SamplerMethod.VERIFIED_GIBBS and subgraph.is_small:
            subgraph.burn_in = max(record["sweeps"], subgraph.burn_in)
            subgraph.remaining_reuses = _BURN_IN_REUSES
        interval = math.ceil(record["sweeps"] / _STATES_PER_BURN_IN)
        return collect_states(
            values, lambda state: draw(count, sweeps=interval, init=state)[0], draws, axis=1
        )

    @cached_property
    def _size_classes(self) -> np.ndarray:
        missing = self.missing
        limits = [1, _MAX_SMALL_COMPONENT_SIZE, self.options.max_component_size]
        classes = np.digitize(np.bincount(missing.components), limits, right=True)
        classes = classes[missing.components]
        by_field = missing.values.reshape(len(missing.values), -1, missing.field_size)
        is_in_empty_field = np.isnan(by_field).all(axis=(0, 2))[missing.field_indices]
        return np.where((classes == _LARGE) & is_in_empty_field, _OVERSIZED, classes)

    def _get_subgraph(self, members: np.ndarray) -> _Subgraph:
        missing, size_class = self.missing, self._size_classes[members[0]]
        first_site = missing.field_indices[members[0]] * missing.field_size
        if (key := (missing.sites[members] - first_site).tobytes()) not in self._subgraphs:
            graph = Graph.isolated(len(members))
            if size_class != _ISOLATED:
                directions = zip(missing.structure.graph.directions, missing.edges, strict=True)
                edges = {name: matrix[members][:, members] for name, matrix in directions}
                graph = Graph(edges, oriented=True)
            self._subgraphs[key] = _Subgraph(graph, is_small=size_class <= _SMALL)
        return self._subgraphs[key]
