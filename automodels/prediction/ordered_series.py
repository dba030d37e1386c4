"""The split of the fields of an ordered model into windows of bounded size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from automodels.data.chunks import split_range
from automodels.data.dimensions import Index
from automodels.data.model_data import ModelData
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.ordered_windows import Window, draw_forward

# A window also reads later fields, up to a complete one: a quarter of its length, within limits.
_LOOKAHEAD_RANGE = (2, 64)
_MAX_OUTAGE_VALUES = 1 << 23


@dataclass(frozen=True)
class Outage:
    """Consecutive empty fields of a model with derived planes, drawn given the earlier fields.

    The attributes are those of `Window`, whose linear approximation is poor for such fields.
    """

    index: Index
    values: np.ndarray
    is_latent: np.ndarray
    draws: np.ndarray
    sweep_count: int = 0
    unconverged_count: int = 0


def iter_windows(
    data: ModelData,
    vectors: np.ndarray,
    options: SamplingOptions,
    missing_counts: np.ndarray,
    field_mask: np.ndarray,
) -> Iterator[Window | Outage]:
    """Cover the fields in `field_mask`, which like `missing_counts` has ``data.leading_shape``.

    Each window continues the draws of the one before, if their fields are consecutive.
    """
    structure: Any = data.structure
    if not structure.is_autoregressive:
        for index, _, _ in data.iter_time_chunks(
            field_mask, missing_counts, draws=options.draws // 4 + 1
        ):
            yield Window(data, index, 0, 0, None, vectors, options)
        return
    starts = np.flatnonzero(~data.dimensions.consecutive_mask[1:]) + 1
    site_count = math.prod(data.dimensions.site_shape)
    site_count -= 0 if data.excluded_mask is None else int(data.excluded_mask.sum())
    for position in np.ndindex(missing_counts.shape[:-1]):
        prefix, counts = tuple(slice(i, i + 1) for i in position), missing_counts[position]
        for start, stop in pairwise([0, *starts.tolist(), len(counts)]):
            is_empty = (counts[start:stop] == site_count) & (structure.plane_count > 1)
            padded = np.concatenate([[False], is_empty, [True]])
            is_outage = is_empty & (padded[:-2] | padded[2:])
            for first, last in pairwise(
                [0, *(np.flatnonzero(np.diff(is_outage)) + 1).tolist(), stop - start]
            ):
                index = (*prefix, slice(start + first, start + last))
                if field_mask[index].any() and is_outage[first]:
                    yield from _iter_outages(data, index, start, vectors, options)
                elif field_mask[index].any():
                    mask = np.zeros(field_mask.shape, bool)
                    mask[index] = field_mask[index]
                    yield from _iter_linked_windows(
                        data, range(start, start + last), vectors, options, missing_counts, mask
                    )


def _iter_linked_windows(
    data: ModelData,
    series: range,
    vectors: np.ndarray,
    options: SamplingOptions,
    missing_counts: np.ndarray,
    field_mask: np.ndarray,
) -> Iterator[Window]:
    """Cover the fields in `field_mask`, which lie among the consecutive times `series`."""
    carried, carried_stop = None, None
    for index, _, _ in data.iter_time_chunks(
        field_mask, missing_counts, draws=options.draws // 4 + 1
    ):
        *prefix, times = index
        limit = np.clip((times.stop - times.start) // 4, *_LOOKAHEAD_RANGE)
        later = missing_counts[*prefix, times.stop : min(times.stop + limit, series.stop)].ravel()
        lookahead = min(int(np.append(later, 0).argmin()) + 1, len(later))
        carried = carried if times.start == carried_stop else None
        yield (window := Window(data, index, series.start, lookahead, carried, vectors, options))
        carried, carried_stop = window.get_last_field(), times.stop


def _iter_outages(
    data: ModelData, index: Index, start: int, vectors: np.ndarray, options: SamplingOptions
) -> Iterator[Outage]:
    """Cover the empty fields at `index`, in a series whose first time is `start`."""
    (*prefix, times), site_shape = index, data.dimensions.site_shape
    length = data.structure.history_length  # type: ignore[attr-defined]
    earlier = data.select_slices((*prefix, slice(max(times.start - length, start), times.start)))
    history, size = earlier.load_values().reshape(1, -1, *site_shape), math.prod(site_shape)
    for part in split_range(
        range(times.start, times.stop), size * options.draws, _MAX_OUTAGE_VALUES
    ):
        values = draw_forward(data.select_slices((*prefix, part)), vectors, options, history)
        history = np.hstack([np.broadcast_to(history, (len(values), *history.shape[1:])), values])[
            :, -length:
        ]
        is_drawn = ~np.isnan(values[0]).reshape(-1, size)
        draws = values.reshape(options.draws, -1)[:, is_drawn.ravel()].T
        yield Outage((*prefix, part), np.full(is_drawn.shape, np.nan), is_drawn, draws)
