"""The model of a field without observations: the climate, and the nearest observed times."""

from dataclasses import replace

import numpy as np

from automodels.interpolation.effects import estimate_site_means
from automodels.interpolation.neighbors import Covariance, Neighbors
from automodels.interpolation.network import TRANSFORMED, Network, Targets
from automodels.interpolation.regression import Design, Distribution, fit_regression
from automodels.interpolation.series import estimate_autocorrelation, interpolate_series


class EmptyFieldModel:
    """A regression on a target's interpolated anomaly, fitted to series with artificial gaps.

    Attributes
    ----------
    autocorrelation
        That of the anomalies of the transformed values.
    shared_fraction
        The fraction of their variance that is common to all sites, beyond the covariance function.
    """

    def __init__(self, training: Network, covariance: Covariance) -> None:
        self._covariance, mask = covariance, training.is_observed.any(axis=1)
        statistics, terms = training.statistics, _build_season_terms(training)
        site_means = np.column_stack([estimate_site_means(part.T) for part in statistics.T])
        counts = training.is_observed.sum(axis=0)[:, None]
        self._offsets = (site_means - np.nanmean(statistics, (0, 1))) * counts / (counts + 1)
        means = np.nanmean(statistics[mask] - self._offsets, axis=1)
        self._coefficients = np.linalg.lstsq(terms[mask], means)[0]
        anomalies = training.statistics - (terms @ self._coefficients)[:, None] - self._offsets
        self.shared_fraction = _estimate_shared_fraction(
            anomalies[..., TRANSFORMED], training.sites.points, covariance
        )
        self.autocorrelation = estimate_autocorrelation(anomalies.T[TRANSFORMED], training.times)
        # The fraction of removed fields cycles from 0 to 1, so that gaps of all lengths occur.
        fractions = np.abs(np.sin(np.arange(len(mask)) / 40)) ** 0.5
        rng, designs, values = np.random.default_rng(0), [], []
        for targets in training.iter_training_targets():
            is_removed = rng.random((len(targets.sites), len(mask))) < fractions
            neighbors = training.find_neighbors(targets, covariance)
            designs.append(self._build_design(training, targets, neighbors, is_removed))
            values.append(training.values.T[targets.sites].ravel())
        self._regression = fit_regression(
            training.support, Design.concatenate_rows(designs), np.concatenate(values)
        )

    def predict_distribution(
        self, network: Network, targets: Targets, neighbors: Neighbors, rows: np.ndarray
    ) -> Distribution:
        """Return the distributions of some `rows` without neighbors."""
        design = self._build_design(network, targets, neighbors, np.False_)
        return self._regression.predict_distribution(design.select_rows(rows))

    def _build_design(
        self,
        network: Network,
        targets: Targets,
        neighbors: Neighbors,
        is_removed: np.ndarray | np.bool_,
    ) -> Design:
        known = replace(network, values=self._offsets[None, :, 0])
        kriged = known.find_neighbors(targets, self._covariance).krige_values(self._offsets[None])
        offsets = np.where(targets.sites >= 0, self._offsets[targets.sites].T, np.nan)
        offsets = np.where(np.isnan(offsets), kriged, offsets)
        climate = (_build_season_terms(network) @ self._coefficients).T[:, None] + offsets[
            ..., None
        ]
        series = network.get_target_statistics(targets)
        series = np.where(np.isnan(series), neighbors.krige_values(network.statistics), series)
        anomalies = np.where(is_removed, np.nan, series.reshape(climate.shape) - climate)
        means, stds = interpolate_series(
            anomalies[TRANSFORMED:], network.times, self.autocorrelation
        )
        features = np.concatenate([climate[TRANSFORMED:], means[1:], stds[:1]]).reshape(4, -1)
        return Design((climate[TRANSFORMED] + means[0]).ravel(), stds[0].ravel(), features)


def _estimate_shared_fraction(
    anomalies: np.ndarray, points: np.ndarray, covariance: Covariance
) -> float:
    """Return the fraction that reproduces the mean correlation of `anomalies` (fields, sites)."""
    counts, squares = (~np.isnan(anomalies)).sum(axis=1), np.nansum(anomalies**2, axis=1)
    products = np.sum(np.nansum(anomalies, axis=1) ** 2 - squares)
    actual = products / (squares @ (counts - 1) or 1)
    matrix = covariance.build_matrix(points[:: len(points) // 500 + 1]) / (1 + covariance.nugget)
    expected = (matrix.sum() - len(matrix)) / max(matrix.size - len(matrix), 1)
    return float(np.clip((actual - expected) / (1 - expected), 0, 1))


def _build_season_terms(network: Network) -> np.ndarray:
    return np.vstack([np.ones(len(network.times)), network.seasons]).T
