"""The masks of the sites that do not exist, and of the sites that enter the likelihood."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.containers import check_table_indexes
from automodels.data.dimensions import Dimensions
from automodels.exceptions import InputError
from automodels.graphs import Neighborhood
from automodels.specification.declaration import Declaration

if TYPE_CHECKING:
    from automodels.data.model_data import ModelData


def read_excluded_mask(
    declaration: Declaration, dimensions: Dimensions, outside: Any
) -> np.ndarray | None:
    """Convert ``outside=``, a mask or a dict of masks by layer, to ``ModelData.excluded_mask``."""
    if outside is None:
        return None
    check_table_indexes(declaration.graph, outside)
    names = [layer.name for layer in declaration.layers]
    by_layer = outside if isinstance(outside, Mapping) else dict.fromkeys(names, outside)
    if unknown := set(by_layer) - set(names):
        name = unknown.pop()
        message = f"outside has the key {name!r}; the layers are {names}"
        raise InputError(message, "unknown_name", name=name, available=names)
    aligned = [dimensions.align_input(by_layer.get(name, False), "outside") for name in names]
    masks = np.stack(np.broadcast_arrays(*aligned))
    if masks.dtype != bool:
        actual = "missing" if pd.isna(masks).any() else f"of type {masks.dtype}"
        message = f"outside must be True or False at each site, not {actual}"
        raise InputError(message, "invalid_type", name="outside", dtype=masks.dtype)
    batch_shape = masks.shape[1 : 1 + len(dimensions.batch_dims)]
    if any(size > 1 for size in batch_shape):
        message = f"outside may vary only along {dimensions.site_dims}"
        raise InputError(message, "shape_mismatch", name="outside", dims=dimensions.site_dims)
    return np.broadcast_to(masks, (len(masks), *batch_shape, *dimensions.site_shape))


def transfer_excluded_mask(fitted: ModelData, new: Dimensions) -> np.ndarray | None:
    """Return the excluded mask of a fit as it applies to the dimensions ``new``.

    An axis is matched by label if both have labels, and otherwise by position; unlabeled data of
    another shape has no mask. A time that was not fitted excludes the always excluded sites.
    """
    mask, graph, old = fitted.excluded_mask, fitted.declaration.graph, fitted.dimensions
    if mask is None or not mask.any():
        return None
    masks, dims = mask.reshape(-1, *old.site_shape), old.site_dims
    if set(dims) == set(new.site_dims):
        masks = masks.transpose(0, *(1 + dims.index(dim) for dim in new.site_dims))
        dims = new.site_dims
    # Data on a graph is already in the graph's order.
    is_in_order = not graph.is_grid and graph.n_sites is not None
    for axis, (old_dim, dim) in enumerate(zip(dims, new.site_dims, strict=True), start=1):
        if old_dim in old.coords and dim in new.coords and not is_in_order:
            indices = new.find_indices(old.coords[old_dim], dim, "the fit's outside= mask")
        elif old.sizes[old_dim] == new.sizes[dim]:
            continue
        elif dim == TIME:
            indices = np.full(new.sizes[dim], -1)
        else:
            return None
        if dim == TIME:
            # The index -1 selects this last entry.
            masks = np.concatenate([masks, masks.all(axis, keepdims=True)], axis)
            if (masks == masks[:, :1]).all():
                indices = np.array([0])
        elif (indices < 0).any():
            label = np.asarray(new.coords[dim])[indices < 0][0]
            message = (
                f"the fit's outside= mask has no {dim}={label}, so it cannot be aligned with the "
                "new data; pass data on a subset of the fitted coordinates, or fit again with a "
                "mask for the new ones"
            )
            raise InputError(message, "label_mismatch", dim=dim, label=label)
        masks = masks.take(indices, axis)
    masks = np.expand_dims(masks, tuple(range(1, 1 + len(new.batch_dims))))
    return np.broadcast_to(masks, masks.shape[: -len(dims)] + new.site_shape)


def build_likelihood_mask(
    graph: Neighborhood, dimensions: Dimensions, is_autoregressive: bool
) -> np.ndarray | None:
    """Exclude a fixed boundary, and the times whose temporal neighbors are not in the data."""
    boundary_mask = graph.get_conditioning_mask(dimensions.site_shape)
    mask = None if boundary_mask is None else dimensions.align(~boundary_mask, "the boundary")
    if is_autoregressive:
        time_mask = dimensions.consecutive_mask
    elif dimensions.has_time_axis:
        time_mask, width = np.ones(dimensions.sizes[TIME], bool), graph.halo_width or 0
        for index in np.flatnonzero(~dimensions.consecutive_mask)[1:]:
            time_mask[max(index - width, 0) : index + width] = False
    else:
        return mask
    time_mask = dimensions.align(xr.DataArray(time_mask, dims=TIME), TIME)
    return time_mask if mask is None else mask & time_mask


def check_drawable(data: ModelData, is_undefined: np.ndarray, cause: str) -> None:
    """Raise if the mask `is_undefined` (layers, *data) is True at a site that is not excluded."""
    if data.excluded_mask is not None:
        is_undefined = is_undefined & ~data.excluded_mask
    if is_undefined.any():
        position = data.dimensions.format_position(np.argwhere(is_undefined.any(axis=0))[0])
        message = f"{cause} at {position}, so that site cannot be drawn"
        raise InputError(message, "invalid_values", position=position)
