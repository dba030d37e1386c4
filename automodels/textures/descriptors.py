"""The descriptors of a patch: its marginal moments, and auto-normal estimates."""

from functools import cache

import numpy as np
import xarray as xr

from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.estimation.problem import fit_independent_sites
from automodels.model import AutoModel
from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import add_objectives
from automodels.presets.standard import autonormal
from automodels.priors.resolution import resolve_priors
from automodels.pseudolikelihood.objective import PseudoLikelihood

BLOCK_SIDE = 3
# Variance below this, in units of the median root magnitude, is treated as noise.
_NOISE_VARIANCE = 4e-4
_MAX_BATCH_PATCHES, _MAX_BATCH_PIXELS = 64, 1 << 21


def compute_descriptors(patches: np.ndarray) -> np.ndarray:
    """Return the descriptors of patches (n, frames, y, x) whose median magnitude is about 1.

    Auto-normal models are fitted to the root magnitudes, pixel by pixel and on blocks. Their
    weights do not depend on the intensity of motion, which varies most with position and time.
    """
    batch_size = min(max(_MAX_BATCH_PIXELS // patches[0].size, 1), _MAX_BATCH_PATCHES)
    if len(patches) > batch_size:
        cuts = range(batch_size, len(patches), batch_size)
        return np.vstack([compute_descriptors(part) for part in np.split(patches, cuts)])
    roots = np.sqrt(patches)
    rows, columns = (side // BLOCK_SIDE for side in roots.shape[2:])
    cropped = roots[..., : rows * BLOCK_SIDE, : columns * BLOCK_SIDE]
    blocks = np.ma.masked_invalid(
        cropped.reshape(*roots.shape[:2], rows, BLOCK_SIDE, columns, BLOCK_SIDE)
    )
    coarse = blocks.mean(axis=(3, 5)).filled(np.nan)
    std = np.nanstd(roots, axis=(1, 2, 3))
    return np.column_stack(
        [
            np.arcsin(np.sqrt(np.nanmean(np.sign(roots), axis=(1, 2, 3)))),
            np.nanmean(roots, axis=(1, 2, 3)),
            std,
            np.nanstd(coarse, axis=(1, 2, 3)) / (std + _NOISE_VARIANCE),
            _estimate_interactions(_get_autonormal(8), roots),
            _estimate_interactions(_get_autonormal(4), coarse),
        ]
    )


@cache
def _get_autonormal(neighbors: int) -> AutoModel:
    return autonormal(neighbors=neighbors, boundary="fixed", centered=False)


def _estimate_interactions(model: AutoModel, fields: np.ndarray) -> np.ndarray:
    """Return the log ratio of marginal to conditional variance, and the weights; 0 if constant."""
    variance = np.nanvar(fields, axis=(1, 2, 3))
    result = np.zeros((len(fields), 1 + len(model.graph.directions)))
    if (is_varying := variance > 1e-12).any():
        vectors = _fit_patches(model, fields[is_varying])
        precision = 2 * vectors[:, 1]
        variance_ratio = precision * (variance[is_varying] + _NOISE_VARIANCE)
        result[is_varying, 0] = np.log(variance_ratio).clip(-1, 5)
        result[is_varying, 1:] = (vectors[:, 2:] / precision[:, None]).clip(-1, 1)
    return np.nan_to_num(result)


def _fit_patches(model: AutoModel, patches: np.ndarray) -> np.ndarray:
    """Return MAP vectors (patches, p), NaN for a patch without a complete neighbourhood.

    Descriptors need no joint distribution or standard errors. Smooth magnitudes lie just outside
    the admissible set, and constraining them to it would take most of the time.
    """
    labeled = xr.DataArray(patches, dims=("patch", "field", "y", "x"))
    data = prepare_data(model.declaration, labeled, by=["patch"])
    pseudolikelihood = PseudoLikelihood(data, make_groups(data, 1))
    starts = fit_independent_sites(pseudolikelihood)
    objective = add_objectives(pseudolikelihood, resolve_priors({}, data, starts))
    vectors = maximize_newton(objective, starts).vectors
    return np.where(pseudolikelihood.site_counts[:, None] > 0, vectors, np.nan)
