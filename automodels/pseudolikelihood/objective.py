"""The log pseudo-likelihood of a data set, as a function of the parameter vectors of G fits."""

from functools import cached_property, reduce

import numpy as np

from automodels.conditionals.design import get_designs, has_site_means, list_centering_shifts
from automodels.conditionals.ordered import get_class_designs
from automodels.covariance.score_clusters import get_score_clusters
from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.exceptions import EstimateError
from automodels.optimization.newton import are_well_conditioned
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.class_rows import ClassRows
from automodels.pseudolikelihood.shared_means import SharedMeans
from automodels.pseudolikelihood.site_means import CenteredSiteRows
from automodels.pseudolikelihood.site_rows import SiteRows
from automodels.pseudolikelihood.spill_cache import SpillCache
from automodels.pseudolikelihood.tables import TableRows
from automodels.specification.parameters import validate_parameter_count


def make_no_sites_error() -> EstimateError:
    """Return the error for a fit whose pseudo-likelihood has no term."""
    return EstimateError(
        "no site is observed together with all its neighbours", "no_complete_neighborhood"
    )


class PseudoLikelihood:
    """The sum of the log conditionals of the sites in the likelihood mask with observed neighbors.

    An instance is an ``Objective``. The base measure is omitted.

    Attributes
    ----------
    clusters
        The clusters of sites over which scores and log ratios are summed.
    """

    def __init__(self, data: ModelData, groups: Groups) -> None:
        structure = data.structure
        validate_parameter_count(structure.parameters.size, "the model")
        self.data, self.groups, self.clusters = data, groups, get_score_clusters(groups)
        self._shared_means = SharedMeans(structure) if list_centering_shifts(structure) else None

    @cached_property
    def parts(self) -> list[TableRows | SiteRows]:
        """The rows of each layer, or of each class and factor of an ordered model.

        The data is read on first use.

        A part has a ``design``, ``site_counts`` (G,), ``statistic_totals`` (k, G) and ``get_rows``.
        """
        data, groups = self.data, self.groups
        parts: list[TableRows | SiteRows]
        if data.structure.graph.is_ordered:
            cache = SpillCache()
            parts = [
                ClassRows(item, data, groups, cache) for item in get_class_designs(data.structure)
            ]
        else:
            site_rows = CenteredSiteRows if has_site_means(data.structure) else SiteRows
            parts = [
                site_rows(design, data, groups)
                if design.levels is None
                else TableRows(design, data, groups)
                for design in get_designs(data.structure)
            ]
        has_shifts = self._shared_means is not None
        for chunk in data.iter_chunks(groups.by_slices, with_presence=has_shifts):
            for part in parts:
                part.add_chunk(chunk)
        for part in parts:
            part.finalize_rows()
        return parts

    @cached_property
    def site_counts(self) -> np.ndarray:
        """The number of conditionals in each fit."""
        return np.sum([part.site_counts for part in self._first_factors], axis=0)

    @cached_property
    def _first_factors(self) -> list[TableRows | SiteRows]:
        """The parts in which every site occurs once per layer."""
        starts = {layer.rows.start for layer in self.data.structure.layers}
        return [part for part in self.parts if part.design.layer.rows.start in starts]

    @cached_property
    def _class_parts(self) -> list[ClassRows]:
        """All parts of an ordered model, and none of any other."""
        return [part for part in self.parts if isinstance(part, ClassRows)]

    @property
    def has_subsample(self) -> bool:
        """Whether ``subsample=True`` makes an evaluation much cheaper."""
        return all(isinstance(part, SiteRows) and part.has_subsample for part in self.parts)

    def __call__(
        self,
        vectors: np.ndarray,
        groups: np.ndarray,
        *,
        subsample: bool = False,
        observed: bool = False,
        fixed_means: np.ndarray | None = None,
    ) -> Derivatives:
        """Return the derivatives for the fits ``groups`` at ``vectors``, one row for each.

        For a centered model the information is the expected one, which a score test needs, unless
        ``observed`` is set, and ``fixed_means`` (G, K) replaces the means that alpha implies.
        """

        def compute_linear(vectors: np.ndarray) -> Derivatives:
            return Derivatives.sum_terms(
                part.compute_derivatives(vectors, groups, subsample) for part in self.parts
            )

        if self._class_parts:
            total = Derivatives.zeros(*vectors.shape)
            for part in self._class_parts:
                block = part.compute_derivatives(vectors, groups, subsample)
                with np.errstate(invalid="ignore"):
                    total.add_block(block, part.parameter_indices)
            return total
        site_parts = [part for part in self.parts if isinstance(part, CenteredSiteRows)]
        if not (self._shared_means or site_parts):
            return compute_linear(vectors)
        means = None if fixed_means is None else fixed_means[groups]
        with np.errstate(all="ignore"):
            if self._shared_means:
                expected, excess = self._shared_means.apply_chain_rule(
                    compute_linear, vectors, means
                )
            else:
                results = [
                    p.apply_chain_rule(vectors, groups, subsample, means) for p in site_parts
                ]
                expected = Derivatives.sum_terms(result[0] for result in results)
                excess = np.sum([result[1] for result in results], axis=0)
            return _select_information(expected, observed * excess)

    def extend_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Append any centering shifts to vectors (G, p), so that theta is linear in the result."""
        return self._shared_means.extend_vectors(vectors)[0] if self._shared_means else vectors

    def compute_cluster_scores(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (G, *clusters, p) and the numbers of conditionals (G, *clusters)."""
        extended, counts = self.extend_vectors(vectors), self._count_cluster_sites()
        if self._class_parts:
            scores = np.zeros((self.groups.size, self.clusters.size, vectors.shape[1]))
            for part in self._class_parts:
                scores[..., part.parameter_indices] += part.compute_cluster_scores(vectors)
        else:
            scores = reduce(np.add, (part.compute_cluster_scores(extended) for part in self.parts))
        if self._shared_means:
            scores = scores @ self._shared_means.extend_vectors(vectors)[1]
        return scores.reshape(*counts.shape, -1), counts

    def compute_cluster_log_ratios(
        self, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compare the conditionals under two arrays of vectors (G, p).

        Return their log ratios and numbers (G, *clusters), and their symmetric divergence (G,).
        """
        first, second = self.extend_vectors(first), self.extend_vectors(second)
        by_part = [part.compute_cluster_log_ratios(first, second) for part in self.parts]
        ratios, divergence = (np.sum(arrays, axis=0) for arrays in zip(*by_part, strict=True))
        counts = self._count_cluster_sites()
        return ratios.reshape(counts.shape), counts, divergence

    def _count_cluster_sites(self) -> np.ndarray:
        counts = np.sum([part.cluster_counts for part in self._first_factors], axis=0)
        return counts.reshape(self.groups.size, *self.clusters.shape)


def _select_information(expected: Derivatives, excess: np.ndarray) -> Derivatives:
    """Use the observed information where it is positive definite, elsewhere the expected one."""
    value, gradient, fisher = expected
    observed = fisher - excess
    is_finite = np.isfinite(value + observed.sum(axis=(1, 2)))
    is_concave = are_well_conditioned(observed, 1e-9)[:, None, None]
    return Derivatives(
        np.where(is_finite, value, -np.inf), gradient, np.where(is_concave, observed, fisher)
    )
