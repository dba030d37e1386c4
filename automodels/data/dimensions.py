"""The canonical dimensions of the data, and their relation to the user's input."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.axis_names import TIME, is_longitude
from automodels.data.containers import convert_container
from automodels.data.grid import find_nearest_inputs
from automodels.data.labels import as_index, compute_offsets, find_label_indices
from automodels.exceptions import InputError

# Months differ in length by a tenth, and count as regular.
_TIME_STEP_TOLERANCE = 0.15

type Index = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class InputOrder:
    """How the user's input differs from the canonical order. All keys are canonical names.

    Attributes
    ----------
    dims
        The dimensions in the input's order.
    names
        The input's name of each dimension that was renamed.
    indices
        For each reordered or expanded dimension, the canonical index of every input index.
    is_unlabeled
        Whether the input had no site labels, and was taken to be in the graph's order.
    """

    dims: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    indices: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_unlabeled: bool = False

    def drop_dims(self, dims: Collection[str]) -> InputOrder:
        """Return the order of the input without ``dims``."""
        names = {dim: name for dim, name in self.names.items() if dim not in dims}
        kept = tuple(dim for dim in self.dims if dim not in dims)
        return replace(self.drop_indices(dims), dims=kept, names=names)

    def drop_indices(self, dims: Collection[str]) -> InputOrder:
        """Return the order of an input that is in canonical order along ``dims``."""
        return replace(self, indices={d: i for d, i in self.indices.items() if d not in dims})

    def is_reversed(self, dim: str) -> bool:
        """Return whether the input reverses the canonical order along ``dim``."""
        return dim in self.indices and bool(np.median(np.diff(self.indices[dim])) < 0)

    def restore_index(self, index: Mapping[str, slice]) -> dict[str, slice | np.ndarray]:
        """Return the indexers that select from the input what ``index`` selects, in its order."""
        return {
            self.names.get(dim, dim): (
                find_nearest_inputs(self.indices[dim])[part] if dim in self.indices else part
            )
            for dim, part in index.items()
        }

    def restore_labels[T: (xr.DataArray, xr.Dataset)](self, result: T) -> T:
        """Return a result with the dimension names and the label order of the input."""
        result = result.isel(self.indices, missing_dims="ignore") if self.indices else result
        names = {dim: name for dim, name in self.names.items() if dim in result.dims}
        return result.drop_vars(names.values(), errors="ignore").rename(names) if names else result


@dataclass(frozen=True, eq=False)
class Dimensions:
    """The labeled axes of a batch of fields: the batch dimensions, then the site dimensions.

    Attributes
    ----------
    time_step
        The interval at which times are neighbors, or None if all successive times are.
    """

    batch_dims: tuple[str, ...]
    site_dims: tuple[str, ...]
    sizes: Mapping[str, int]
    coords: Mapping[Any, Any]
    input_order: InputOrder = InputOrder()
    time_step: Any = None

    @property
    def dims(self) -> tuple[str, ...]:
        """All dimensions, in order."""
        return self.batch_dims + self.site_dims

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return tuple(self.sizes[dim] for dim in self.dims)

    @property
    def site_shape(self) -> tuple[int, ...]:
        """The shape of one field."""
        return self.shape[len(self.batch_dims) :]

    @property
    def size(self) -> int:
        """The number of sites in all fields together."""
        return math.prod(self.shape)

    @property
    def has_time_axis(self) -> bool:
        """Whether time is the first axis of a three-dimensional lattice."""
        return self.site_dims[-3:-2] == (TIME,)

    @property
    def consecutive_mask(self) -> np.ndarray:
        """Whether each time is one regular step after the preceding time."""
        mask = np.arange(self.sizes[TIME]) > 0
        if self.time_step is not None and TIME in self.coords:
            mask[1:] = np.abs(self.measure_time_intervals() - 1) < _TIME_STEP_TOLERANCE
        return mask

    def measure_time_intervals(self) -> np.ndarray:
        """Return the intervals between successive times, in units of ``time_step``."""
        return np.diff(np.asarray(compute_offsets(self.coords[TIME]))) / self.time_step

    def to_dataarray(self, values: np.ndarray, name: str | None = None) -> xr.DataArray:
        """Attach the dimensions and coordinates to an array of this shape."""
        return xr.DataArray(values, dims=self.dims, coords=self.coords, name=name)

    def to_input_dataarray(self, values: np.ndarray) -> xr.DataArray:
        """Label an array of this shape, and restore the order and the dimensions of the input."""
        labeled = self.to_dataarray(values).transpose(*self.input_order.dims, ...)
        return self.input_order.restore_labels(labeled)

    def find_flat_input_indices(self) -> np.ndarray:
        """Return the flat index in the input of each value, or -1 where one was inserted."""
        canonical_indices = self.to_input_dataarray(np.arange(self.size).reshape(self.shape)).values
        input_indices = np.full(self.size, -1)
        input_indices[canonical_indices.ravel()] = np.arange(canonical_indices.size)
        return input_indices.reshape(self.shape)

    def drop_dims(self, dims: Collection[str]) -> Dimensions:
        """Drop some batch dimensions."""
        kept = {
            name: coord
            for name, coord in self.coords.items()
            if not set(getattr(coord, "dims", (name,))) & set(dims)
        }
        batch_dims = tuple(dim for dim in self.batch_dims if dim not in dims)
        input_order = self.input_order.drop_dims(dims)
        return replace(self, batch_dims=batch_dims, coords=kept, input_order=input_order)

    def drop_input_order(self) -> Dimensions:
        """Return the dimensions of an input that is already in canonical order."""
        return replace(self, input_order=InputOrder())

    def select_slices(self, index: Mapping[str, slice]) -> Dimensions:
        """Slice some dimensions."""
        sizes = {dim: len(range(n)[index.get(dim, slice(None))]) for dim, n in self.sizes.items()}
        coords = xr.Dataset(coords=self.coords).isel(index, missing_dims="ignore").coords
        input_order = self.input_order.drop_indices(index)
        return replace(self, sizes=sizes, coords=coords, input_order=input_order)

    def reshape_site_mask(self, mask: np.ndarray | None) -> np.ndarray | None:
        """Reshape one site mask per layer so that it broadcasts against (layers, *shape)."""
        shape = (-1, *(1,) * len(self.batch_dims), *self.site_shape)
        return None if mask is None else mask.reshape(shape)

    def format_position(self, position: Sequence[int]) -> str:
        """Format an index as in ``y=3, x=7``, with labels along the dimensions that have them."""
        labels = [
            np.asarray(self.coords[dim])[index] if dim in self.coords else index
            for dim, index in zip(self.dims, position, strict=True)
        ]
        return ", ".join(f"{dim}={label}" for dim, label in zip(self.dims, labels, strict=True))

    def align_input(self, values: Any, subject: str) -> np.ndarray:
        """Align a user's covariate or mask: by label, or else in the order of the input data."""
        order = self.input_order
        values = convert_container(values, self.site_dims, is_series=TIME in self.dims)
        if not isinstance(values, xr.DataArray):
            return self.align(self.reorder_unlabeled(values, subject), subject)
        values = values.rename({name: d for d, name in order.names.items() if name in values.dims})
        for dim in (order.indices.keys() & set(values.dims)) - values.indexes.keys():
            values = values.isel({dim: self._find_input_indices(dim, values.sizes[dim], subject)})
        if order.is_unlabeled and "site" in values.indexes:
            sites = np.asarray(self.coords.get("site", np.arange(self.sizes["site"])))
            if len(sites) == values.sizes["site"] and list(values.indexes["site"]) != list(sites):
                raise InputError(
                    f"{subject} is not in the graph's order, and the data has no labels to show "
                    "its order; give both with labels",
                    "label_mismatch",
                    dim="site",
                )
        return self.align(values, subject)

    def reorder_unlabeled(self, values: Any, subject: str) -> Any:
        """Reorder an array or tensor whose last axes are those of the user's input."""
        dims = self.dims[max(len(self.dims) - values.ndim, 0) :]
        input_dims = self.input_order.dims[::-1]
        shape = values.shape if isinstance(values, np.ndarray) else values.type.shape
        for axis, (dim, input_dim) in enumerate(zip(dims[::-1], input_dims, strict=False), 1):
            if shape[-axis] == 1:
                continue
            if dim != input_dim:
                raise _make_order_error(subject)
            if dim in self.input_order.indices:
                indices = self._find_input_indices(dim, shape[-axis], subject)
                values = values[(..., indices, *[slice(None)] * (axis - 1))]
        return values

    def align(self, values: Any, subject: str) -> np.ndarray:
        """Return an array that broadcasts against ``shape``, aligned by label if it has any."""
        if isinstance(values, xr.DataArray):
            if extra := set(values.dims) - set(self.dims):
                dim = extra.pop()
                message = f"{subject} has the dimension {dim!r}, not in {self.dims}"
                raise InputError(message, "unknown_name", name=dim, available=self.dims)
            for dim in values.indexes.keys() & set(values.dims):
                values = self._select_labels(values, str(dim), subject)
            array = values.variable.set_dims(self.dims).values
        else:
            array = np.asarray(values)
            array = array.reshape((1,) * (len(self.dims) - array.ndim) + array.shape)
        pairs = zip(array.shape, self.shape, strict=False)
        if array.ndim != len(self.dims) or any(size not in (1, full) for size, full in pairs):
            message = f"{subject} has shape {np.shape(values)}, the data {self.shape}"
            raise InputError(
                message, "shape_mismatch", expected=self.shape, actual=np.shape(values)
            )
        return array

    def find_indices(self, labels: Any, dim: str, subject: str) -> np.ndarray:
        """Return the index in ``labels`` of every label along ``dim``, or -1."""
        coordinate = self.coords[dim]
        is_circular = is_longitude(dim, coordinate)
        description = f"{subject} has {dim}"
        indices = find_label_indices(labels, coordinate, description, is_longitude=is_circular)
        if len(grid_indices := self.input_order.indices.get(dim, indices)) < len(indices):
            # An inserted row or column that has no value takes that of the nearest input.
            nearest = grid_indices[find_nearest_inputs(grid_indices)]
            return np.where(indices < 0, indices[nearest], indices)
        return indices

    def _find_input_indices(self, dim: str, size: int | None, subject: str) -> np.ndarray:
        indices = self.input_order.indices[dim]
        if dim == "site":
            # Both the data's order and the graph's are plausible.
            raise _make_order_error(subject)
        if size not in (None, len(indices)):
            message = f"{subject} has {size} values along {dim!r}, the data {len(indices)}"
            raise InputError(message, "shape_mismatch", dim=dim, expected=len(indices), actual=size)
        return find_nearest_inputs(indices)

    def _select_labels(self, values: xr.DataArray, dim: str, subject: str) -> xr.DataArray:
        if dim not in self.coords:
            return values
        indices = self.find_indices(values[dim], dim, subject)
        if (indices < 0).any():
            label = as_index(self.coords[dim])[indices < 0].tolist()[0]
            message = f"{subject} has no value at {dim}={label!r}"
            raise InputError(message, "label_mismatch", dim=dim, label=label)
        is_identity = np.array_equal(indices, np.arange(values.sizes[dim]))
        return values if is_identity else values.isel({dim: indices})


def _make_order_error(subject: str) -> InputError:
    return InputError(
        f"{subject} has no labels, but the data was reordered by its labels; "
        "give both with labels, or both without",
        "label_mismatch",
    )


def slice_broadcastable(array: np.ndarray, index: Sequence[slice]) -> np.ndarray:
    """Slice the first axes of an array that broadcasts against the data."""
    sizes = array.shape[: len(index)]
    return array[tuple(s if n > 1 else slice(None) for s, n in zip(index, sizes, strict=True))]
