"""New motion maps from a generator that is fitted to the maps of a clip."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.checks.generated import compare_generated
from automodels.data.dimensions import Dimensions
from automodels.exceptions import InputError
from automodels.generators import fit_generator
from automodels.generators.maps import MAX_TRAINING_SITES
from automodels.graphs import Lattice
from automodels.results import Fit
from automodels.textures.sampling import sample_maps
from automodels.utils.validation import validate_integer


@dataclass(frozen=True, eq=False, repr=False)
class Synthesis:
    """New motion maps, their model and its errors; made by `synthesize`.

    Attributes
    ----------
    maps
        (draw, y, x). Each axis runs in the same direction as the input's.
    fit
        The generator, from ``fit_generator``. Its rows and columns are in ascending order.
    candidates
        One row, for the generator, with its summaries. ``misfit`` is the largest deviation from
        the data in units of its tolerance; up to 1, the generator ``reproduces``.
    comparison
        The summaries of the data beside those of generated maps, with the tolerances.
    verdict
        The outcome in words.
    """

    maps: xr.DataArray
    fit: Fit
    candidates: pd.DataFrame
    comparison: pd.DataFrame
    verdict: str

    @property
    def params(self) -> xr.Dataset:
        """The parameters that drew the maps."""
        return self.fit.params

    @property
    def reproduces(self) -> bool:
        """Whether every summary of generated maps is within its tolerance of the data's."""
        return bool(self.candidates["reproduces"].item())

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.comparison.to_string(float_format='{:.3f}'.format)}"


def synthesize(
    motion: Any,
    shape: Sequence[int] | None = None,
    *,
    draws: int = 1,
    neighborhoods: Any = None,
    sweeps: Any = None,
    random_seed: Any = None,
) -> Synthesis:
    """Draw new maps with the texture of the given ones, and measure how close they come.

    The model is that of ``fit_generator``. Replicates of the data are compared with the data by
    the fraction of zeros, quantiles of the other values, and correlations at lags 1, 4 and 10.

    Parameters
    ----------
    motion
        Non-negative maps (y, x) or (time, y, x), with NaN where unobserved. Every map is read once.
        Beyond four million pixels in all, a random sample of the maps is fitted.
    shape
        The size of the new maps; by default that of the data.
    draws
        The number of maps. They are independent, not consecutive frames.
    neighborhoods, sweeps
        Deprecated, and without effect: the generator selects its graph, and its draws are exact.
    random_seed
        An integer or a Generator.
    """
    draws = validate_integer("draws", draws, 1)
    if neighborhoods is not None or sweeps is not None:
        message = "neighborhoods= and sweeps= have no effect on synthesize; remove them"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    if shape is not None:
        Lattice().check_shape(shape := tuple(np.atleast_1d(shape).tolist()))
    sample = sample_maps(motion, MAX_TRAINING_SITES)
    if sample.minimum < 0:
        message = f"the maps contain {sample.minimum:.4g}, but synthesis needs magnitudes"
        hints = ["am.fit_generator and the command generate take signed values"]
        raise InputError(message, "outside_support", hints, value=sample.minimum)
    fit = fit_generator(sample.values.reshape(-1, *sample.dimensions.site_shape), quiet=True)
    rng = np.random.default_rng(random_seed)
    maps = fit.simulate(shape, draws=draws, random_seed=rng)
    maps = _orient_as_input(maps, sample.dimensions)  # type: ignore[arg-type]
    comparison = compare_generated(fit, rng)
    row = {"reproduces": comparison.is_close, "misfit": comparison.misfits.iloc[0]}
    candidates = pd.DataFrame(
        [row | comparison.table["simulated"].to_dict()], pd.Index([fit.method], name="candidate")
    )
    outcome = "reproduces" if comparison.is_close else "does not reproduce"
    verdict = f"The generator {outcome} the texture. {comparison.describe_errors()}"
    maps = maps.rename("motion").assign_attrs(model=fit.method, synthetic=1)
    return Synthesis(maps, fit, candidates, comparison.table, verdict)


def _orient_as_input(maps: xr.DataArray, dimensions: Dimensions) -> xr.DataArray:
    """Give `y` and `x` the input's directions, with pixel indices as labels if it has labels."""
    for dim, input_dim in zip(maps.dims[-2:], dimensions.site_dims, strict=True):
        if input_dim in dimensions.coords:
            maps = maps.assign_coords({dim: np.arange(maps.sizes[dim])})
        if np.median(np.diff(dimensions.input_order.indices.get(input_dim, [0, 1]))) < 0:
            maps = maps.isel({dim: slice(None, None, -1)})
    return maps
