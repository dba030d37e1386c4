"""The layout of a scene: the mean of its maps, as covariates that depend on position."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from automodels.data.layout import LAYOUT_PREFIX
from automodels.data.model_data import ModelData
from automodels.families import Family
from automodels.generators.families import list_location_rows

MAX_FOLDS = 12
_MIN_FRACTION = 0.01


class Layout:
    """The means over the fields of the statistics of a family, at each site.

    A field would predict itself if its own values entered its covariates. The fields are therefore
    split into consecutive folds, and each is fitted with the means of the other folds.
    """

    def __init__(self, data: ModelData, values: np.ndarray, family: Family) -> None:
        """Average `values` (fields, y, x), which are some or all of the fields of `data`."""
        self._data, self._rows = data, list_location_rows(family)
        self._folds = np.arange(len(values)) * min(len(values), MAX_FOLDS) // len(values)
        statistics = np.nan_to_num(family.evaluate_statistics(values)[list(self._rows.values())])
        summands = np.concatenate([~np.isnan(values)[None], statistics], dtype=np.float32)
        # Shape (1 + rows, folds, y, x): the counts of the observed values, then the sums.
        self._sums = np.add.reduceat(summands, np.unique(self._folds, return_index=True)[1], axis=1)
        self._cache: dict[float, np.ndarray] = {}

    def list_terms(self, bandwidths: tuple[float, ...]) -> list[str]:
        """Return the names of the covariates that are smoothed over each number of sites."""
        return [f"{LAYOUT_PREFIX}{name}_{width:g}" for width in bandwidths for name in self._rows]

    def compute_covariates(self, bandwidths: tuple[float, ...]) -> dict[str, object]:
        """Return the means of all fields, labeled like a field of the user's data."""
        dimensions = self._data.dimensions.drop_dims(self._data.dimensions.batch_dims)
        maps = (means[-1] for width in bandwidths for means in self._get_means(width))
        arrays = (dimensions.to_input_dataarray(values.astype(float)) for values in maps)
        return dict(zip(self.list_terms(bandwidths), arrays, strict=True))

    def cross_validate(self, data: ModelData, bandwidths: tuple[float, ...]) -> ModelData:
        """Give each of the averaged fields, in `data`, the means of the other folds."""
        if not (bandwidths and data.covariates):
            return data
        maps = (means[self._folds] for width in bandwidths for means in self._get_means(width))
        arrays = (values.reshape(data.dimensions.shape) for values in maps)
        columns = data.covariates.columns | dict(
            zip(self.list_terms(bandwidths), arrays, strict=True)
        )
        return replace(data, covariates=replace(data.covariates, columns=columns))

    def _get_means(self, bandwidth: float) -> np.ndarray:
        """Return centered means (rows, folds + 1, y, x): without each fold, then of all folds."""
        if bandwidth not in self._cache:
            sums = ndimage.gaussian_filter(self._sums, bandwidth, axes=(2, 3), truncate=3)
            total = sums.sum(axis=1, keepdims=True)
            sums = np.concatenate([total - sums, total], axis=1)
            # A site without data nearby gets the mean of the scene.
            overall = total.sum(axis=(2, 3), keepdims=True)
            sums += 1e-2 * overall / overall[0]
            self._cache[bandwidth] = means = sums[1:] / sums[0]
            if "nonzero" in self._rows:
                # On the scale of the conditional, so that a still background stays still.
                means[0] = special.logit((means[0] + _MIN_FRACTION) / (1 + 2 * _MIN_FRACTION))
            # The overall mean without a fold would reveal that fold's own mean.
            means -= means.mean(axis=(2, 3), keepdims=True)
        return self._cache[bandwidth]
