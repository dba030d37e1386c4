"""The partition of the data into separate fits, as requested by ``by=`` and ``blocks=``."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from automodels.data.dimensions import Dimensions, Index
from automodels.data.grid import find_nearest_inputs
from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, InputError
from automodels.graphs import Lattice, Neighborhood

BLOCK_DIMS = ("block_y", "block_x")


@dataclass(frozen=True, eq=False)
class Groups:
    """The separate fits of one ModelData, in C order over ``dims``.

    Attributes
    ----------
    graph, dimensions
        Those of the data.
    by_slices
        For each of the dimensions ``by``, which are the first, the slice that the groups cover.
    field_shape
        The shape of one field of one group: the site shape, or the shape of a block.
    block_slices
        For the row and the column dimension, the slice of every block, in the order of the
        user's input. Empty without blocks.
    coords
        The labels of ``dims``.
    """

    graph: Neighborhood
    dimensions: Dimensions
    by_slices: Index
    field_shape: tuple[int, ...]
    block_slices: dict[str, list[slice]]
    coords: dict[Any, Any]

    @property
    def by_dims(self) -> tuple[str, ...]:
        """The dimensions ``by``."""
        return self.dimensions.batch_dims[: len(self.by_slices)]

    @property
    def by_ranges(self) -> tuple[range, ...]:
        """The indices that the groups cover along each of the dimensions ``by``."""
        pairs = zip(self.dimensions.shape, self.by_slices, strict=False)
        return tuple(range(size)[part] for size, part in pairs)

    @property
    def pooled_sizes(self) -> dict[str, int]:
        """The sizes of the batch dimensions over which a group is pooled."""
        pooled_dims = self.dimensions.batch_dims[len(self.by_slices) :]
        return {dim: self.dimensions.sizes[dim] for dim in pooled_dims}

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions ``by``, followed by those of the blocks."""
        return self.by_dims + BLOCK_DIMS[: len(self.block_slices)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of groups along each of ``dims``."""
        return (*map(len, self.by_ranges), *map(len, self.block_slices.values()))

    @property
    def size(self) -> int:
        """The number of groups."""
        return math.prod(self.shape)

    @property
    def block_shape(self) -> list[int] | None:
        """The numbers of rows and columns of a block, or None without blocks."""
        return list(self.field_shape[-2:]) if self.block_slices else None

    @property
    def reversed_axes(self) -> tuple[bool, ...]:
        """For each site axis, whether the blocks are listed from its last index to its first."""
        order, site_dims = self.dimensions.input_order, self.dimensions.site_dims
        return tuple(dim in self.block_slices and order.is_reversed(dim) for dim in site_dims)


def make_groups(
    data: ModelData, by_count: int = 0, blocks: Any = None, by_slices: Index = ()
) -> Groups:
    """Partition the data along its first ``by_count`` dimensions, and into blocks."""
    dimensions, field_shape = data.dimensions, _get_field_shape(data, blocks)
    by_dims = set(dimensions.batch_dims[:by_count])
    coords = {
        name: coord
        for name, coord in (dimensions.coords.items() if by_dims else ())
        if getattr(coord, "dims", ()) and set(coord.dims) <= by_dims
    }
    block_slices = {}
    for axis in (-2, -1) if blocks is not None else ():
        dim, size, side = dimensions.site_dims[axis], dimensions.shape[axis], field_shape[axis]
        slices = [slice(start, start + side) for start in range(0, size - side + 1, side)]
        # Blocks are listed and labeled in the order of the user's input.
        block_slices[dim] = slices[:: -1 if dimensions.input_order.is_reversed(dim) else 1]
        grid_indices = dimensions.input_order.indices.get(dim, np.arange(size))
        input_indices = find_nearest_inputs(grid_indices)
        coords[BLOCK_DIMS[axis]] = np.array([input_indices[s].min() for s in block_slices[dim]])
    by_slices += (slice(None),) * (by_count - len(by_slices))
    return Groups(data.declaration.graph, dimensions, by_slices, field_shape, block_slices, coords)


def _get_field_shape(data: ModelData, blocks: Any) -> tuple[int, ...]:
    shape = data.dimensions.site_shape
    if blocks is None:
        return shape
    sides, argument = np.asarray(blocks), Argument("blocks", repr(blocks))
    if not isinstance(data.structure.graph, Lattice):
        cause = "needs an am.Lattice, and this model lies on another graph"
    elif sides.dtype.kind not in "iu" or sides.shape not in ((), (2,)) or (sides < 1).any():
        cause = "must be a side or (rows, columns), in sites"
    elif (sides > shape[-2:]).any():
        cause = f"is larger than the field, which is {shape[-2:]}"
    else:
        return (*shape[:-2], *np.broadcast_to(sides, 2).tolist())
    raise InputError(t"{argument} {cause}", "invalid_blocks", blocks=blocks)
