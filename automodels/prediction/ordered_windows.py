"""The missing sites of an ordered model in a window of consecutive fields."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from automodels.compiler.intrinsics import LANE_COUNT
from automodels.conditionals.ordered import build_ordered_distribution
from automodels.data.dimensions import Index
from automodels.data.model_data import ModelData
from automodels.data.ordered_state import OrderedState
from automodels.families import Family, Hurdle, WarpedNormal
from automodels.prediction.factor_graph import Conditionals, FactorGraph
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.ordered_sampler import GROUP_COUNT, OrderedSampler
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.utils.validation import validate_memory

# The limit on latent sites times chains that are simulated together.
_MAX_CHAIN_SITES = 1 << 21
# Few latent sites get more chains than draws, which gives the test of convergence power.
_MIN_CHAIN_SITES, _MAX_EXTRA_CHAINS = 1 << 12, 64
_REFERENCE_DRAWS = 8
_BYTES_PER_LATENT_SITE = 3000


class ScoreSpace(NamedTuple):
    """A family with the statistics of the model's, and the map from its values to the model's.

    Chains of a warped family run on its scores, which is faster and needs no kernel for each warp.
    """

    family: Family
    to_values: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def from_family(cls, family: Family) -> ScoreSpace:
        """Return the space of the scores of `family`, or of its values if it has no scores."""
        if isinstance(family, WarpedNormal):
            return cls(family.score_family, family.from_scores)
        if isinstance(family, Hurdle) and isinstance(base := family.base, WarpedNormal):
            return cls(Hurdle(base.score_family), lambda y: base.from_scores(y) * (y != 0))
        return cls(family, np.asarray)


class Window:
    """The fields at `index`, with the fields before them and `lookahead` fields after them.

    Sites are numbered as in `FactorGraph`. A missing site is latent, unless it lacks a covariate.

    Parameters
    ----------
    start
        The first time of the series; earlier fields are absent.
    carried
        The draws (sites of a field, draws) of the field before `index`, in the `ScoreSpace`.
        Without them, its missing sites are absent.
    """

    def __init__(
        self,
        data: ModelData,
        index: Index,
        start: int,
        lookahead: int,
        carried: np.ndarray | None,
        vectors: np.ndarray,
        options: SamplingOptions,
    ) -> None:
        structure: Any = data.structure
        self.index, self.options, self._vectors = index, options, vectors
        self.space, site_shape = (
            ScoreSpace.from_family(structure.family),
            data.dimensions.site_shape,
        )
        self._history_count, self._length, outer, padded = 0, 1, index, index
        if index:
            *prefix, times = index
            self._history_count = min(structure.history_length, times.start - start)
            self._length = times.stop - times.start
            outer = (*prefix, slice(times.start, times.stop + lookahead))
            padded = (*prefix, slice(times.start - self._history_count, times.stop + lookahead))
        self.data = data.select_slices(padded)
        self._values = self.data.load_values().reshape(-1, math.prod(site_shape))
        self._statistics = structure.evaluate_statistics(self._values[None])
        if (np.isnan(self._statistics[0]) != np.isnan(self._values)).any():
            data.check_support()
        self._state = OrderedState(structure, site_shape, len(self._values) - self._history_count)
        self._state.store_covariates(data, outer)
        planes = self._state.planes[0] + structure.plane_count * np.arange(
            -self._history_count, len(self._state.planes)
        )
        self._sites = planes[:, None] * self._values.shape[1] + np.arange(self._values.shape[1])
        self._inner = slice(self._history_count, self._history_count + self._length)
        self._is_latent, self._initial = self._find_latent(), np.empty((0, options.draws))
        if self._history_count and carried is not None:
            self._is_latent[self._history_count - 1] = mask = ~np.isnan(carried[:, 0])
            self._initial = carried[mask]
        self.unconverged_count = self.sweep_count = 0
        self._store_reference(data.select_slices(outer))

    @property
    def values(self) -> np.ndarray:
        """The values (fields, sites of a field) at `index`."""
        return self._values[self._inner]

    @property
    def sites(self) -> np.ndarray:
        """The number of each site of `values`."""
        return self._sites[self._inner]

    @property
    def is_latent(self) -> np.ndarray:
        """The mask of the `values` that are drawn."""
        return self._is_latent[self._inner]

    @cached_property
    def latent(self) -> np.ndarray:
        """All latent sites, in ascending order."""
        return self._sites[self._is_latent]

    @cached_property
    def states(self) -> LatentStates:
        """The draws of all latent sites."""
        return self.draw_states(self.latent)

    @property
    def draws(self) -> np.ndarray:
        """The values (sites, draws) that were drawn where `is_latent`."""
        start = np.count_nonzero(self._is_latent[: self._history_count])
        scores = self.states.scores[start : start + np.count_nonzero(self.is_latent)]
        return self.space.to_values(scores)

    def get_last_field(self) -> np.ndarray | None:
        """Return the argument `carried` of the next window."""
        if not (mask := self.is_latent[-1]).any():
            return None
        scores = np.full((len(mask), self.options.draws), np.nan)
        scores[mask] = self.states.scores[np.searchsorted(self.latent, self.sites[-1, mask])]
        return scores

    def build_graph(self, latent: np.ndarray, targets: np.ndarray) -> FactorGraph:
        """Return the factors of `targets`."""
        statistics = self._statistics[:, self._history_count :]
        return FactorGraph(self._state, statistics, latent, targets, self._plane_links)

    def get_conditionals(self, chains: np.ndarray) -> Conditionals:
        """Return the conditionals of some chains, which are split among the parameter vectors."""
        indices = chains % self.options.draws * len(self._vectors) // self.options.draws
        offsets = indices * (len(self._matrices) // len(self._vectors))
        return Conditionals(self.space.family, self._matrices, offsets)

    def draw_states(self, latent: np.ndarray) -> LatentStates:
        """Draw the sites `latent`: those of the attribute, and any observed ones to hold out."""
        draws, sweeps, rng, *_ = self.options
        scores = np.empty((len(latent), draws))
        scores[: len(self._initial)] = self._initial
        if len(latent) == len(self._initial):
            return LatentStates(latent, scores, latent[:0])
        validate_memory(
            f"sampling {len(latent):,} missing values", len(latent) * _BYTES_PER_LATENT_SITE
        )
        graph = self.build_graph(latent, latent[len(self._initial) :])
        sampler = OrderedSampler(graph, self._compute_stage_levels(), rng)
        min_count = np.clip(_MIN_CHAIN_SITES // len(latent), GROUP_COUNT, _MAX_EXTRA_CHAINS)
        chain_count = min(max(self.options.chain_count, 2 * GROUP_COUNT), draws)
        batch_count = -(-chain_count // max(_MAX_CHAIN_SITES // len(latent), 2 * GROUP_COUNT))
        for columns in np.array_split(np.arange(draws), batch_count):
            count = -(-len(columns) * chain_count // draws)
            count = max(count, min_count if sweeps is None else 1)
            chains = np.resize(columns, count + -count % LANE_COUNT)
            arguments = self.get_conditionals(chains), self._initial[:, chains], sweeps
            scores[:, columns] = sampler.draw_states(*arguments, len(columns))
        self.unconverged_count = max(self.unconverged_count, int(sampler.is_unconverged.sum()))
        self.sweep_count = max(self.sweep_count, sampler.sweep_count)
        return LatentStates(latent, scores, graph.sites[sampler.factor_levels < 0])

    @cached_property
    def _matrices(self) -> np.ndarray:
        structure = self.data.structure
        return np.concatenate(
            [build_ordered_distribution(structure, v).matrices for v in self._vectors]
        )

    @cached_property
    def _plane_links(self) -> Any:
        fields = np.flatnonzero(self._is_latent.any(axis=1)) + 1 - self._history_count
        return self._state.link_planes(
            [int(field) for field in fields if 0 <= field < len(self._state.planes)]
        )

    def _compute_stage_levels(self) -> np.ndarray:
        """Return a level for each stage, such that the sites up to level k are 4**-k of all."""
        stages = self._state.structure.graph.get_stages(self._state.site_shape)
        counts = np.bincount(stages).cumsum().clip(1)
        return np.floor(np.log2(len(stages) / counts) / 2 + 0.25).astype(np.int64)

    def _find_latent(self) -> np.ndarray:
        is_latent = np.isnan(self._values)
        is_latent[: self._history_count] = False
        if self.data.excluded_mask is not None:
            is_latent &= ~self.data.excluded_mask.ravel()
        if any(np.isnan(column).any() for column in self.data.covariate_columns):
            # A site also needs the parent covariates of its observed parents.
            shape = self.data.dimensions.shape
            is_undefined = np.isnan(sum(self.data.covariate_columns))
            is_latent &= ~np.broadcast_to(is_undefined, shape).reshape(is_latent.shape)
            self._store_state(np.nan_to_num(self._statistics), is_latent)
            fields, positions = np.nonzero(is_latent[self._history_count :])
            features, _ = self._state.compute_features(fields, positions)
            is_latent[is_latent] = ~np.isnan(features).any(axis=0)
        return is_latent

    def _store_state(self, statistics: np.ndarray, is_latent: np.ndarray) -> None:
        is_present = ~np.isnan(self._values) | is_latent
        self._state.store_statistics(-self._history_count, statistics, is_present)

    def _store_reference(self, outer: ModelData) -> None:
        """Store the statistics at which the features are computed; those of latent sites are 0.

        Derived planes are not linear in them, so there they are the means of some forecasts.
        """
        reference, count = np.nan_to_num(self._statistics), self._history_count
        state, previous = self._state, self._estimate_previous_field()
        if state.structure.plane_count > 1 and self._is_latent.any():
            history = self._values[:count] if previous is None else previous
            history = history.reshape(len(history), *state.site_shape)
            options = self.options._replace(draws=_REFERENCE_DRAWS)
            values = draw_forward(outer, self._vectors[:1], options, history[None])
            values = values.reshape(_REFERENCE_DRAWS, -1)[:, self._is_latent[count:].ravel()]
            parts = (
                self.space.family.evaluate_statistics(self._initial),
                self.data.structure.evaluate_statistics(values.T[None]),
            )
            reference[:, self._is_latent] = np.hstack([part.mean(axis=2) for part in parts])
        self._store_state(reference, self._is_latent)
        state.derive_planes(range(len(state.planes)))
        if previous is not None:
            statistics = state.structure.evaluate_statistics(previous[None])
            state.store_statistics(-1, statistics, ~np.isnan(previous))
            state.derive_planes([0])

    def _estimate_previous_field(self) -> np.ndarray | None:
        """Return a substitute (1, sites) for an unobserved field before the first, if needed.

        The fit only conditioned on such a first field, and statistics of 0 before it would bias its
        draws. Each site takes its earliest observed value instead.
        """
        count, structure = self._history_count, self._state.structure
        is_observed = ~np.isnan(values := self._values[count:])
        has_previous = count and (len(self._initial) or not np.isnan(self._values[count - 1]).all())
        if (
            has_previous
            or self.options.starts_from_zero
            or not (structure.max_lag and is_observed.any())
        ):
            return None
        previous = np.take_along_axis(values, is_observed.argmax(axis=0)[None], axis=0)
        if structure.plane_count == 1:
            # Derived planes interpolate absent sites themselves.
            median = np.quantile(values[is_observed], 0.5, method="lower")
            previous[np.isnan(previous) & self._is_latent[count]] = median
        return previous


class LatentStates(NamedTuple):
    """The `scores` (sites, draws) of `sites`; the `barren` sites have no observed descendant."""

    sites: np.ndarray
    scores: np.ndarray
    barren: np.ndarray


def draw_forward(
    data: ModelData, vectors: np.ndarray, options: SamplingOptions, history: np.ndarray
) -> np.ndarray:
    """Draw one series (draws, fields, *sites) after `history` (1 or draws, fields, *sites)."""
    values, site_shape = data.load_values(), data.dimensions.site_shape
    # A site without a covariate cannot be drawn, so any value stands in for it.
    is_undefined = np.isnan(values) & np.isnan(sum(data.covariate_columns))
    data = data.with_values(
        np.where(is_undefined, data.structure.families[0].support.grid()[0], values)
    )
    shape = (
        options.draws,
        *data.dimensions.shape[: len(data.dimensions.batch_dims) - 1],
        *history.shape[1:],
    )
    history = np.broadcast_to(history.reshape(len(history), *shape[1:]), shape)
    parts = [
        draw_ordered_values(data, vector, len(part), options.rng, part if part.size else None)
        for vector, part in zip(vectors, np.split(history, len(vectors)), strict=True)
    ]
    return np.where(is_undefined, np.nan, np.concatenate(parts)).reshape(
        options.draws, -1, *site_shape
    )
