"""Fields in the layout that the kernels of ordered graphs read."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from automodels.data.dimensions import Index, slice_broadcastable
from automodels.graphs.ordered import ParentTable
from automodels.graphs.ordered_kernels import compute_features
from automodels.specification.ordered import OrderedStructure
from automodels.utils.validation import validate_memory

if TYPE_CHECKING:
    from automodels.data.model_data import ModelData


class OrderedState:
    """Some consecutive fields, after the `structure.history_length` fields that precede them.

    Field 0 is the first after that history, whose own fields have negative indices. All sites are
    absent at first.

    Attributes
    ----------
    array
        Shape (planes, rows, columns, channels), as described in ``graphs.ordered_kernels``.
    planes
        The index in `array` of each field from 0 on.
    """

    def __init__(self, structure: Any, site_shape: tuple[int, ...], field_count: int) -> None:
        self.structure: OrderedStructure = structure
        self.site_shape, self.plane_shape = site_shape, (1, *site_shape)[-2:]
        self._first, self._source_stop = (
            structure.history_length,
            1 + len(structure.source_statistics),
        )
        channel_count = self._source_stop + len(structure.columns)
        shape = self._first + field_count, structure.plane_count, *self.plane_shape, channel_count
        validate_memory(f"a field of shape {site_shape}", 8 * math.prod(shape))
        self._fields = np.zeros(shape)
        self.array = self._fields.reshape(-1, *shape[2:])
        self.planes = (self._first + np.arange(field_count)) * structure.plane_count

    def store_covariates(self, data: ModelData, index: Index) -> None:
        """Store the covariates of the fields at `index` of the batch axes of `data`."""
        for channel, column in enumerate(data.covariate_columns, self._source_stop):
            part = slice_broadcastable(column, index)
            part = part.reshape(-1, *(1, *part.shape[-len(self.site_shape) :])[-2:])
            self._fields[self._first :, 0, :, :, channel] = part

    def store_statistics(self, first: int, statistics: Any, is_present: Any) -> None:
        """Store statistics (K, n, *site_shape) from the field `first` on, or only their presence.

        `is_present` has the shape (n, *site_shape). With None, the statistics are left as they are.
        """
        start = self._first + first
        fields = self._fields[start : start + len(is_present), 0]
        fields[..., 0] = is_present.reshape(fields.shape[:-1])
        for channel, row in enumerate(
            () if statistics is None else self.structure.source_statistics, 1
        ):
            fields[..., channel] = statistics[row].reshape(fields.shape[:-1])

    def derive_planes(
        self, fields: Sequence[int], velocity: np.ndarray | None = None, counts: Any = None
    ) -> None:
        """Compute the derived planes of `fields` from the fields before each.

        `counts` has the number of consecutive times before each field, if the times have gaps.
        """
        for field in fields if self.structure.plane_count > 1 else ():
            history = self._fields[field : field + self._first, 0, :, :, : self._source_stop]
            history = history if counts is None else history[max(self._first - counts[field], 0) :]
            derived = self.structure.graph.derive_planes(history, velocity)
            self._fields[field + self._first, 1:, :, :, : self._source_stop] = derived

    def link_planes(self, fields: Sequence[int]) -> sparse.csr_array | None:
        """Return the graph's `link_planes` of `fields` as one array over all sites, if any."""
        if self.structure.plane_count == 1 or not len(fields):
            return None
        size, entries = math.prod(self.plane_shape), []
        for field in fields:
            history = self._fields[field : field + self._first, 0, :, :, : self._source_stop]
            links, plane = self.structure.graph.link_planes(history), self.planes[field]
            first_source = (plane - self.structure.plane_count) * size
            entries.append((links.data, (plane + 1) * size + links.row, first_source + links.col))
        weights, *indices = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((weights, indices), (len(self.array) * size,) * 2)

    def copy_history(self, earlier: OrderedState) -> None:
        """Use the last fields of another state as the history."""
        self._fields[: self._first, 0] = earlier._fields[len(earlier._fields) - self._first :, 0]

    def iter_tables(self, fields: np.ndarray) -> Iterator[tuple[ParentTable, np.ndarray]]:
        """Partition the indices `fields` by the table of their parents."""
        presence, first = self._fields[:, 0, :, :, 0], self._first
        for table, part in self.structure.graph.iter_tables(
            self.site_shape, presence, fields + first
        ):
            yield table, part - first

    def compute_features(
        self, fields: np.ndarray, positions: np.ndarray, stages: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features (F, n) and classes (n,) of the sites at flat `positions` of `fields`.

        With `stages`, the sites are treated as if they belonged to those.
        """
        layout = self.structure.layout
        stages = (
            self.structure.graph.get_stages(self.site_shape)[positions]
            if stages is None
            else stages
        )
        sites = np.stack([stages, self.planes[fields], *np.divmod(positions, self.plane_shape[1])])
        used_fields, by_field = np.flatnonzero(np.bincount(fields, minlength=1)), None
        features, classes = np.empty((layout.starts[-1], len(fields))), np.empty(len(fields), int)
        # Every field may have a table of its own, so only one is held at a time.
        for table, group in self.iter_tables(used_fields):
            if len(group) == len(used_fields):
                return compute_features(table, layout, self.array, sites)
            by_field = by_field or group_indices(fields, len(self.planes))
            part = np.concatenate([by_field[field] for field in group])
            results = compute_features(table, layout, self.array, sites.take(part, axis=1))
            features[:, part], classes[part] = results
        return features, classes


def stack_history(statistics: np.ndarray) -> np.ndarray:
    """Arrange source statistics (K, n, rows, columns) as the argument of ``derive_planes``."""
    return np.stack([~np.isnan(statistics[0]), *statistics], axis=-1)


def group_indices(labels: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the indices at which `labels` is 0, 1, ... `count` - 1. Labels of -1 are omitted."""
    # NumPy sorts 16-bit integers in linear time.
    order = np.argsort(labels.astype(np.int16) if count < 2**15 else labels, kind="stable")
    return np.split(order, np.bincount(labels + 1, minlength=count + 1).cumsum()[:-1])[1:]


def load_state(
    data: ModelData, index: Index, fields: Any = None
) -> tuple[OrderedState, np.ndarray, np.ndarray]:
    """Read the fields at `index` of the batch axes, which selects along the last of them only.

    Return their state, values (n, *site_shape) and statistics (K, n, *site_shape). With `fields`,
    only those of the n get their derived planes.
    """
    structure: Any = data.structure
    site_shape, history_count, padded = data.dimensions.site_shape, 0, index
    if index:
        history_count = min(structure.history_length, index[-1].start)
        padded = (*index[:-1], slice(index[-1].start - history_count, index[-1].stop))
    part = data.select_slices(padded)
    values = part.load_values().reshape(1, -1, *site_shape)
    statistics = structure.evaluate_statistics(values)
    is_present = ~np.isnan(values[0]) | structure.graph.skip_missing
    if part.excluded_mask is not None:
        is_present &= ~part.excluded_mask.reshape(site_shape)
    state = OrderedState(structure, site_shape, len(is_present) - history_count)
    state.store_covariates(data, index)
    state.store_statistics(-history_count, statistics, is_present)
    if structure.plane_count > 1:
        times = np.arange(index[-1].stop)
        starts = np.maximum.accumulate(times * ~data.dimensions.consecutive_mask[times])
        fields = range(len(state.planes)) if fields is None else fields
        state.derive_planes(fields, counts=(times - starts)[index[-1]])
    return state, values[0, history_count:], statistics[:, history_count:]
