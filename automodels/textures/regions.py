"""The likelihood of each pixel under the auto-model of each region."""

from functools import cache
from typing import Any

import numpy as np

from automodels.conditionals.numeric import compute_log_density
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.estimation.problem import EstimationProblem
from automodels.exceptions import EstimateError
from automodels.model import AutoModel
from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import add_objectives
from automodels.presets.standard import mixed_gaussian
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.pseudolikelihood.rows import Rows, compute_derivatives

# Each edge enters two conditionals, and neighbouring pixels repeat each other's marginal evidence.
_CONDITIONAL_WEIGHT, _MARGINAL_WEIGHT = 0.5, 0.1
# The limit in nats on the log-likelihood ratio of one pixel, such as an outlying magnitude.
_MAX_PIXEL_EVIDENCE = 4.0
# Indices into the result of `compute_marginal_terms`.
COUNT, MOVING, ROOT = 0, 1, 2


@cache
def get_region_model() -> AutoModel:
    """Return the model that is fitted to each region."""
    return mixed_gaussian(neighbors=8, boundary="fixed")


def compute_marginal_terms(values: np.ndarray) -> np.ndarray:
    """Return 1 and the sufficient statistics of each pixel, as (4, y, x); all are 0 where NaN."""
    is_observed = ~np.isnan(values)
    family: Any = get_region_model().family
    statistics = family.evaluate_statistics(np.where(is_observed, values, 0))
    return np.concatenate([is_observed[None], statistics])


def get_centers(blocks: np.ndarray, stride: int) -> np.ndarray:
    """Return the centre pixel of each `stride` by `stride` block of (frames, y, x)."""
    return blocks[:, stride // 2 :: stride, stride // 2 :: stride]


class RegionModels:
    """Maps (frames, y, x) as rows of a regression, built once for all their labellings.

    With `stride` 3, each 3x3 block of `blocks` is one pixel and its neighbours. `totals` (4, y, x)
    are the sums of `compute_marginal_terms` over the clip, weighted as a number of frames.
    """

    def __init__(self, blocks: np.ndarray, totals: np.ndarray, stride: int = 1) -> None:
        maps, declaration = get_centers(blocks, stride), get_region_model().declaration
        data = prepare_data(declaration, maps)
        pseudolikelihood = PseudoLikelihood(data, make_groups(data))
        if not pseudolikelihood.site_counts.any():
            message = "no pixel is observed together with all 8 of its neighbours"
            raise EstimateError(message, "no_complete_neighborhood")
        problem = EstimationProblem(pseudolikelihood, priors={})
        self.start, self._prior = problem.independent, problem.prior
        self._design = pseudolikelihood.parts[0].design
        self._family = self._design.layer.family
        features = np.ones((self._design.n_features, *maps.shape))
        for chunk in prepare_data(declaration, blocks).iter_chunks():
            frames, rows = chunk.index
            skipped = (stride // 2 - rows.start) % stride
            sums = chunk.compute_neighbor_sums(self._design.sum_plan)
            sums = sums[:, :, skipped::stride, stride // 2 :: stride]
            first_row = (rows.start + skipped) // stride
            features[1:, frames, first_row : first_row + sums.shape[2]] = sums
        is_complete = ~np.isnan(features.sum(axis=0) + maps)
        is_complete[:, [0, -1]] = is_complete[..., [0, -1]] = False
        indices = np.flatnonzero(is_complete)
        self._features = features.reshape(len(features), -1).take(indices, axis=1)
        self._statistics = self._family.evaluate_statistics(maps.ravel().take(indices))
        self._row_pixels = indices % maps[0].size
        self._counts, self._totals = totals[0].ravel(), totals[1:].reshape(len(totals) - 1, -1)
        self._uniform_draws = np.random.default_rng(0).random(len(indices), np.float32)

    def fit_regions(self, labels: np.ndarray, starts: np.ndarray, max_rows: int) -> np.ndarray:
        """Return MAP vectors (regions, p), each from about `max_rows` rows; NaN without any."""
        row_labels, vectors = labels.take(self._row_pixels), np.full_like(starts, np.nan)
        for region, start in enumerate(starts):
            is_member = row_labels == region
            if count := np.count_nonzero(is_member):
                indices = np.flatnonzero(is_member & (self._uniform_draws < max_rows / count))
                start = self.start if np.isnan(start).any() else start[None]
                vectors[region] = self._fit_rows(indices, start)
        return vectors

    def _fit_rows(self, indices: np.ndarray, start: np.ndarray) -> np.ndarray:
        # The estimates only evaluate conditionals, so they need not be admissible.
        features, statistics = self._features.take(indices, 1), self._statistics.take(indices, 1)
        rows = Rows(features, None, statistics[:, None])
        objective = add_objectives(
            lambda vectors, _: compute_derivatives(self._design, rows, vectors), self._prior
        )
        return maximize_newton(objective, start).vectors[0]

    def compute_log_conditionals(self, vector: np.ndarray) -> np.ndarray:
        """Return the log density of each row, less the base measure."""
        theta = (self._design.compute_matrix(vector[None]) @ self._features)[:, 0]
        return compute_log_density(self._family, theta, self._statistics)

    def compute_evidence(self, labels: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return every pixel's weighted log-likelihood under each region: (regions, y, x)."""
        conditional = np.full((len(vectors), len(self._row_pixels)), -np.inf)
        marginal = np.full((len(vectors), labels.size), -np.inf)
        for region in np.flatnonzero(~np.isnan(vectors).any(axis=1)):
            conditional[region] = self.compute_log_conditionals(vectors[region])
            is_member = labels.ravel() == region
            means = self._totals @ is_member / (self._counts @ is_member)
            theta = np.array(self._family.guess(means))
            log_normalizer = self._family.cumulants(theta, 0)[0]
            marginal[region] = theta @ self._totals - self._counts * log_normalizer
        for densities, counts in ((conditional, 1), (marginal, self._counts)):
            floor = densities.max(axis=0) - _MAX_PIXEL_EVIDENCE * counts
            np.maximum(densities, floor, out=densities)
            # A constant region has no marginal estimate; then that term is 0 for all regions.
            densities[np.isnan(densities)] = 0
        total = _MARGINAL_WEIGHT * marginal
        for region_total, row in zip(total, conditional, strict=True):
            region_total += _CONDITIONAL_WEIGHT * np.bincount(self._row_pixels, row, labels.size)
        return total.reshape(-1, *labels.shape)
