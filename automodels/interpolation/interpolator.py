"""The distribution of a target given the observed sites, as if it were the last of the order.

The parameters of that position are fitted to each observed site given the others. One regression
serves any position; a site with a record has its own, and so do the fields without observations.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from automodels.graphs.kriging import MIN_SITE_FIELDS
from automodels.interpolation.empty_fields import EmptyFieldModel
from automodels.interpolation.neighbors import Neighbors, fit_covariance
from automodels.interpolation.network import TRANSFORMED, Network, Targets
from automodels.interpolation.records import MIN_RECORD_VALUES, Bias, RecordModel
from automodels.interpolation.regression import Design, Distribution, Regression, fit_regression
from automodels.interpolation.series import (
    correlate_scores,
    estimate_autocorrelation,
    interpolate_series,
)

# With fewer non-zero values that have a neighbor, all fields are treated as empty.
_MIN_POOLED_VALUES = 10


class Prediction(NamedTuple):
    """The distributions of some rows, in the order of their `targets` and then of their fields."""

    targets: np.ndarray
    neighbors: Neighbors
    distribution: Distribution
    autocorrelation: float

    @property
    def array_index(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of the rows in an array (fields, targets)."""
        return self.neighbors.fields, self.targets

    @property
    def has_neighbors(self) -> bool:
        """Whether all rows have neighbors; otherwise none has."""
        return bool(self.neighbors.has_neighbors[0])


class Interpolator:
    """Predicts from networks on the sites of `training`. Each model is fitted at its first use."""

    def __init__(self, training: Network) -> None:
        self._training, transformed = training, training.statistics[..., TRANSFORMED]
        self._slopes = training.estimate_slopes()
        trend = np.nan_to_num(training.sites.covariates) @ self._slopes
        self._covariance = fit_covariance(training.sites.points, transformed - trend)
        has_neighbors = training.is_observed.sum(axis=1) > 1
        self._nonzero_counts = (np.abs(training.values[has_neighbors]) > 0).sum(axis=0)
        self._is_usable = training.is_observed & has_neighbors[:, None]
        self._record_models: dict[int, RecordModel] = {}
        self._biases: dict[int, Bias] = {}

    def iter_predictions(
        self, network: Network, targets: Targets, mask: np.ndarray
    ) -> Iterator[Prediction]:
        """Yield the leave-one-out distributions where `mask` (fields, targets) is set."""
        has_record = (targets.sites >= 0) & (
            self._nonzero_counts[targets.sites] >= MIN_RECORD_VALUES
        )
        blocks = network.split_targets(np.flatnonzero(mask.any(axis=0) & ~has_record))
        if len(recorded := np.flatnonzero(mask.any(axis=0) & has_record)):
            blocks += list(recorded[:, None])
            normalized = replace(network, levels=self._normalized_training.levels)
        for block in blocks:
            selected, is_requested = targets.select_targets(block), mask.T[block].ravel()
            neighbors = network.find_neighbors(selected, self._covariance)
            if self._nonzero_counts.sum() < _MIN_POOLED_VALUES:
                neighbors.variances[:] = np.inf
            indices = block.repeat(len(mask))
            if (rows := is_requested & neighbors.has_neighbors).any():
                if has_record[block[0]]:
                    model = self._get_record_model(int(selected.sites[0]))
                    distribution = model.predict_distribution(normalized, neighbors)
                    distribution = distribution.select_rows(rows[neighbors.has_neighbors])
                    autocorrelation = model.autocorrelation
                else:
                    regression, autocorrelation = self._pooled_model
                    design = network.build_pooled_design(selected, neighbors, self._slopes)
                    distribution = regression.predict_distribution(design.select_rows(rows))
                    biases = np.repeat(list(map(self._get_bias, selected.sites)), len(mask), 0)
                    distribution = distribution.correct_bias(*biases[rows].T)
                yield Prediction(
                    indices[rows], neighbors.select_rows(rows), distribution, autocorrelation
                )
            if (rows := is_requested & ~neighbors.has_neighbors).any():
                empty = self._empty_model
                distribution = empty.predict_distribution(network, selected, neighbors, rows)
                yield Prediction(
                    indices[rows], neighbors.select_rows(rows), distribution, empty.autocorrelation
                )

    def draw_values(
        self, network: Network, mask: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return copies (fields, sites, draws) of the values, drawn jointly where `mask` is set.

        The distributions are joined by a Gaussian copula. Its scores are the kriging errors of a
        simulated field, and follow a first-order autoregression through each gap.
        """
        result = np.repeat(network.values[..., None], draws, axis=-1)
        fields = np.flatnonzero(mask.any(axis=1))
        factor = np.linalg.cholesky(self._covariance.build_matrix(network.sites.points))
        noise = factor @ rng.standard_normal((len(fields), len(factor), draws))
        shared_noise = rng.standard_normal((len(fields), draws))
        for prediction in self.iter_predictions(network, network.sites, mask):
            targets, neighbors, distribution, autocorrelation = prediction
            indices = np.searchsorted(fields, neighbors.fields)
            scores = noise[indices, targets]
            if prediction.has_neighbors:
                scores -= neighbors._replace(fields=indices).krige_values(noise).T
                scores /= np.sqrt(neighbors.variances)[:, None]
            else:
                fraction = self._empty_model.shared_fraction
                scores *= np.sqrt((1 - fraction) / (1 + self._covariance.nugget))
                scores += np.sqrt(fraction) * shared_noise[indices]
            times = network.times[neighbors.fields]
            is_linked = np.append(False, (np.diff(targets) == 0) & (np.diff(times) == 1))
            correlate_scores(scores, autocorrelation * is_linked)
            result[prediction.array_index] = distribution.compute_quantiles(special.ndtr(scores))
        return result

    def find_predictable_fields(self, network: Network) -> np.ndarray:
        """Return the fields of which the other times explain at least half of the variance."""
        series = np.where(network.is_observed.any(axis=1), 0.0, np.nan)
        _, stds = interpolate_series(series, network.times, self._empty_model.autocorrelation)
        return stds**2 <= 0.5

    def _get_bias(self, site: int) -> Bias:
        if site < 0 or (rows := self._is_usable[:, site]).sum() < MIN_SITE_FIELDS:
            return Bias()
        if site not in self._biases:
            training = self._training
            target = training.sites.select_targets(np.array([site]))
            neighbors = training.find_neighbors(target, self._covariance)
            design = training.build_pooled_design(target, neighbors, self._slopes)
            distribution = self._pooled_model[0].predict_distribution(design.select_rows(rows))
            self._biases[site] = Bias.estimate(distribution, training.values[rows, site])
        return self._biases[site]

    @cached_property
    def _normalized_training(self) -> Network:
        return self._training.normalize_levels()

    def _get_record_model(self, site: int) -> RecordModel:
        if site not in self._record_models:
            self._record_models[site] = RecordModel(
                self._normalized_training, site, self._covariance
            )
        return self._record_models[site]

    @cached_property
    def _empty_model(self) -> EmptyFieldModel:
        return EmptyFieldModel(self._training, self._covariance)

    @cached_property
    def _pooled_model(self) -> tuple[Regression, float]:
        """The regression for any position, and the autocorrelation of the kriging errors."""
        training, designs, blocks = self._training, [], []
        for targets in training.iter_training_targets():
            neighbors = training.find_neighbors(targets, self._covariance)
            designs.append(training.build_pooled_design(targets, neighbors, self._slopes))
            observed = training.values.T[targets.sites].ravel()
            blocks.append(np.where(neighbors.has_neighbors, observed, np.nan))
        design, values = Design.concatenate_rows(designs), np.concatenate(blocks)
        errors = training.support.transform_values(values) - design.estimates
        errors = errors.reshape(-1, len(training.times))
        regression = fit_regression(training.support, design, values)
        return regression, estimate_autocorrelation(errors, training.times)
