"""The missing values of an ordered model: joint draws, and point estimates."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from automodels.data.dimensions import Index
from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, AutoModelsWarning
from automodels.prediction.matching import MIN_GROUP_SIZE, reduce_draws
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.ordered_sampler import MAX_SWEEPS
from automodels.prediction.ordered_series import iter_windows
from automodels.utils.validation import validate_memory


def draw_ordered_completions(
    data: ModelData, vectors: np.ndarray, options: SamplingOptions
) -> tuple[np.ndarray, int]:
    """Return copies (draws, *data) with the missing values drawn, and the most sweeps taken."""
    dimensions, draws, counts = data.dimensions, options.draws, data.count_missing()
    validate_memory(f"{draws:,} draws of shape {dimensions.shape}", 8 * draws * dimensions.size)
    copies, sweep_count, unconverged_count = data.load_values().repeat(draws, axis=0), 0, 0
    for window in iter_windows(data, vectors, options, counts, counts > 0):
        target = copies[:, *window.index]
        target[:, window.is_latent.reshape(target.shape[1:])] = window.draws.T
        sweep_count = max(sweep_count, window.sweep_count)
        unconverged_count += window.unconverged_count
    warn_if_unconverged(unconverged_count)
    return copies, sweep_count


def iter_ordered_fills(
    data: ModelData,
    vector: np.ndarray,
    statistic: str,
    options: SamplingOptions,
    missing_counts: np.ndarray,
    field_mask: np.ndarray | np.bool_,
) -> Iterator[tuple[Index, np.ndarray]]:
    """Yield the index and the filled values (1, ...) of chunks of the fields in `field_mask`."""
    mask, unconverged_count = (missing_counts > 0) & field_mask, 0
    for window in iter_windows(data, vector[None], options, missing_counts, mask):
        values, (fields, positions) = window.values.copy(), np.nonzero(window.is_latent)
        if len(fields):
            groups = _label_groups(window.is_latent, data.dimensions.site_shape)
            estimates = reduce_draws(data.structure.families[0], window.draws, statistic, groups)
            values[fields, positions] = np.where(
                mask[window.index].ravel()[fields], estimates, np.nan
            )
        unconverged_count += window.unconverged_count
        yield (
            window.index,
            values.reshape(1, *mask[window.index].shape, *data.dimensions.site_shape),
        )
    warn_if_unconverged(unconverged_count)


def _label_groups(is_latent: np.ndarray, site_shape: tuple[int, ...]) -> np.ndarray:
    """Label the sets of latent sites that each keep their histogram.

    They are the series of a scattered site, the large connected regions of a map, and its rest.
    """
    fields, positions = np.nonzero(is_latent)
    if len(site_shape) == 1:
        return positions
    mask, adjacency = is_latent.reshape(-1, *site_shape), np.zeros((3, 3, 3), bool)
    adjacency[1] = ndimage.generate_binary_structure(2, 1)
    labels = ndimage.label(mask, adjacency)[0][mask]
    return np.where(np.bincount(labels)[labels] >= MIN_GROUP_SIZE, -labels, fields)


def warn_if_unconverged(count: int) -> None:
    """Warn about `count` missing sites whose chains did not pass the test of convergence."""
    if count:
        message = f"the draws of {count:,} missing values still drift after {MAX_SWEEPS} sweeps"
        hints = [t"pass {Argument('sweeps', 'N')} to run N sweeps without this test"]
        warnings.warn(AutoModelsWarning(message, "burn_in_limit", hints, count=count), stacklevel=5)
