"""The layout covariates of a generator, extended to a field of another shape."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.covariates import read_covariates
from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData
from automodels.utils.validation import validate_memory

# Names the covariates that a generator derives from the mean of its maps.
LAYOUT_PREFIX = "layout_"
_LAYOUT_NAME = re.compile(LAYOUT_PREFIX + r"(nonzero|amount)_\d+")


def resize_layout(fitted: ModelData, shape: Any, covariates: Any) -> tuple[ModelData, Any, Any]:
    """Return the three arguments, changed so that the layout of the fit covers the new `shape`.

    If no other covariate depends on position, an ordered fit moves to that shape, which becomes
    None. That saves evaluating the formulas, with their several copies of each covariate.
    """
    old, dimensions, graph = fitted.covariates, fitted.dimensions, fitted.declaration.graph
    if shape is None or not (graph.is_ordered and graph.is_grid):
        return fitted, shape, covariates
    site_dims, shape = dimensions.site_dims, tuple(np.atleast_1d(shape).tolist())
    graph.check_shape(shape)
    resized = ModelData(fitted.declaration, _resize_dimensions(dimensions, shape), fitted.structure)
    if old is None:
        return resized, None, covariates
    names = [name for name in fitted.structure.columns if _LAYOUT_NAME.fullmatch(name)]
    validate_memory(f"a field of shape {shape}", (4 * len(names) + 8) * np.prod(shape, dtype=float))
    grid = np.ix_(*map(_repeat_axis, dimensions.site_shape, shape, strict=True))
    layouts = {
        name: old.source[name].values.reshape(dimensions.site_shape).astype(np.float32)[grid]
        for name in names
    }
    others = old.source.drop_vars([*names, *site_dims], errors="ignore")
    if set(others.dims) & set(site_dims):
        return fitted, shape, layouts | dict(read_covariates(covariates, graph, graph.dims))
    dimensions = resized.dimensions
    # The columns of one formula are broadcast together, and are NaN at the excluded sites.
    columns = {
        name: dimensions.align(layouts[name], name)
        if name in layouts
        else np.fmax.reduce(column, (-2, -1), keepdims=True)
        for name, column in old.columns.items()
    }
    coords = {dim: dimensions.coords[dim] for dim in site_dims if dim in dimensions.coords}
    source = others.assign({name: xr.DataArray(layouts[name], coords, site_dims) for name in names})
    new = replace(old, columns=columns, source=source, skips_excluded=False)
    return replace(resized, covariates=new), None, covariates


def _resize_dimensions(old: Dimensions, shape: tuple[int, ...]) -> Dimensions:
    """Resize the site axes. One that descends in the input gets descending indices as labels."""
    sizes = dict(zip(old.site_dims, shape, strict=True))
    new = old.drop_dims(old.site_dims)
    labels = {dim: np.arange(sizes[dim]) for dim in filter(old.input_order.is_reversed, sizes)}
    indices = {**new.input_order.indices, **{dim: values[::-1] for dim, values in labels.items()}}
    return replace(
        new,
        sizes={**old.sizes, **sizes},
        coords={**new.coords, **{dim: xr.DataArray(v, {dim: v}, dim) for dim, v in labels.items()}},
        input_order=replace(old.input_order, indices=indices),
    )


def _repeat_axis(old_size: int, new_size: int) -> np.ndarray:
    """Return indices that cover an axis with a whole number of mirrored, rescaled copies.

    Every part of the scene then keeps its share of the field.
    """
    length = max(round(new_size / old_size), 1) * old_size
    indices = (2 * np.arange(new_size) + 1) * length // (2 * new_size) % (2 * old_size)
    return np.minimum(indices, 2 * old_size - 1 - indices)
