"""Values at scattered sites, and the features that they give to any target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from automodels.data.chunks import split_range
from automodels.interpolation.effects import estimate_site_means
from automodels.interpolation.neighbors import Covariance, Neighbors, find_neighbors
from automodels.interpolation.regression import Design, Support
from automodels.interpolation.series import shift_series

# The indices of the statistics.
VALUE, TRANSFORMED, INDICATOR = range(3)
_MAX_BLOCK_ROWS = 1 << 15
_MAX_TRAINING_ROWS, _MIN_TRAINING_SITES = 500_000, 64
# These pseudo-fields keep the ratio of a short record near 1.
_LEVEL_PRIOR_FIELDS = 10


class Targets(NamedTuple):
    """Positions to predict at.

    Attributes
    ----------
    sites
        The index of each target among the sites of the network, or -1.
    covariates
        Shape (fields or 1, targets, covariates).
    """

    points: np.ndarray
    sites: np.ndarray
    covariates: np.ndarray

    def select_targets(self, indices: np.ndarray) -> Targets:
        """Return the targets at `indices`."""
        return Targets(self.points[indices], self.sites[indices], self.covariates[:, indices])


@dataclass(frozen=True, eq=False)
class Network:
    """The `values` (fields, sites) at the `sites`. A row is a pair of a target and a field.

    Attributes
    ----------
    times
        The time of each field, in steps; independent fields are far apart.
    seasons
        The terms of an annual cycle, of shape (terms, fields).
    is_seasonal
        Which sites have a record in the fit that determines those terms.
    levels
        If given, `statistics` are those of the values relative to the level of their site.
    """

    support: Support
    sites: Targets
    values: np.ndarray
    times: np.ndarray
    seasons: np.ndarray
    is_seasonal: np.ndarray
    levels: np.ndarray | None = None

    @cached_property
    def is_observed(self) -> np.ndarray:
        """Which values are not missing."""
        return ~np.isnan(self.values)

    @cached_property
    def statistics(self) -> np.ndarray:
        """The value, its transform and the indicator of a non-zero value, along a last axis."""
        values = self.values
        if self.levels is not None:
            values = values / self.levels if self.support.is_positive else values - self.levels
        indicators = np.sign(np.abs(self.values))
        return np.stack([values, self.support.transform_values(values), indicators], axis=-1)

    def normalize_levels(self) -> Network:
        """Return the network with each site's ratio to, or difference from, the overall mean."""
        counts, mean = self.is_observed.sum(axis=0), np.nanmean(self.values)
        means = np.nan_to_num(estimate_site_means(self.values, self.support.is_positive))
        if self.support.is_positive:
            levels = (counts * means / mean + _LEVEL_PRIOR_FIELDS) / (counts + _LEVEL_PRIOR_FIELDS)
        else:
            levels = counts * (means - mean) / (counts + 1)
        return replace(self, levels=levels)

    def estimate_slopes(self) -> np.ndarray:
        """Regress signed values on the covariates within each field; for amounts, return 0."""
        covariates = self.sites.covariates
        mask = self.is_observed & ~np.isnan(covariates).any(axis=-1)
        if self.support.is_positive or not covariates.size:
            return np.zeros(covariates.shape[-1])
        weights = mask[..., None] / mask.sum(axis=1).clip(1)[:, None, None]
        centered = (covariates - np.nansum(weights * covariates, axis=1, keepdims=True))[mask]
        return np.linalg.lstsq(centered, self.values[mask])[0]

    def find_neighbors(self, targets: Targets, covariance: Covariance) -> Neighbors:
        """Return the neighbors of all rows of `targets`."""
        points = self.sites.points
        return find_neighbors(points, self.is_observed, targets.points, targets.sites, covariance)

    def split_targets(self, indices: np.ndarray) -> list[np.ndarray]:
        """Split the `indices` of targets into blocks of bounded memory."""
        # The distances from a target to all sites take memory too.
        size = max(len(self.values), len(self.sites.points) // 64)
        return [indices[part] for part in split_range(range(len(indices)), size, _MAX_BLOCK_ROWS)]

    def iter_training_targets(self) -> Iterator[Targets]:
        """Yield blocks of the observed sites, or of a random sample of them."""
        sites = np.random.default_rng(0).permutation(np.flatnonzero(self.is_observed.any(axis=0)))
        count = max(_MAX_TRAINING_ROWS // len(self.values), _MIN_TRAINING_SITES)
        return map(self.sites.select_targets, self.split_targets(sites[:count]))

    def get_target_statistics(self, targets: Targets) -> np.ndarray:
        """Return the statistics (3, rows) of the targets themselves; NaN at new sites."""
        observed = np.where(
            targets.sites[:, None] >= 0, self.statistics[:, targets.sites].T, np.nan
        )
        return observed.reshape(3, -1)

    def build_design(self, neighbors: Neighbors) -> Design:
        """Return the kriged transform, and the features of the other sites in the same field."""
        _, estimates, indicator = neighbors.krige_values(self.statistics)
        is_present = neighbors.indices >= 0
        uniform = is_present / is_present.sum(axis=1, keepdims=True).clip(1)
        regional = neighbors._replace(weights=uniform).krige_values(self.statistics)
        terciles = neighbors.compute_tercile_means(self.statistics[..., TRANSFORMED])
        estimates = np.maximum(estimates, 0) if self.support.is_positive else estimates
        features = [terciles - estimates, regional[TRANSFORMED] - estimates]
        if self.support.has_atom:
            features += [indicator, regional[INDICATOR]]
        return Design(estimates, np.sqrt(neighbors.variances), np.vstack(features))

    def build_pooled_design(
        self, targets: Targets, neighbors: Neighbors, slopes: np.ndarray
    ) -> Design:
        """Extend `build_design` by the adjacent times, and by covariates with the `slopes`."""
        estimates, errors, features = self.build_design(neighbors)
        field_count = len(self.values)
        series = estimates.reshape(-1, field_count)
        changes = np.reshape(
            [shift_series(series, self.times, lag) - series for lag in (1, -1)], (2, -1)
        )
        sources, covariates = (
            np.broadcast_to(array, (field_count, *array.shape[1:]))
            for array in (self.sites.covariates, targets.covariates)
        )
        differences = covariates.T.reshape(-1, len(estimates)) - neighbors.krige_values(sources)
        # The effect of elevation grows with the amount of rain, and depends on the season.
        effects = differences * estimates if self.support.is_positive else differences
        seasonal = [effects * season[neighbors.fields] for season in self.seasons[:2]]
        extension = np.vstack(
            [changes, np.abs(changes), differences, differences * estimates, *seasonal]
        )
        extension[np.isnan(extension)] = 0
        estimates = estimates + slopes @ np.nan_to_num(differences)
        return Design(estimates, errors, np.vstack([features, extension]))
