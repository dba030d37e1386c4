"""Keeping the `limit` of an advected lattice from acting on observed values."""

from dataclasses import replace
from typing import Any

import numpy as np

from automodels.data.model_data import ModelData
from automodels.graphs import AdvectedLattice

# The limit is at least this multiple of the largest observed statistic.
_LIMIT_FACTOR = 1.1


def raise_limit(target: ModelData, observed: ModelData) -> ModelData:
    """Return `target` on a graph whose `limit` exceeds the statistics of `observed`."""
    structure: Any = target.structure
    if not isinstance(graph := structure.graph, AdvectedLattice) or graph.limit is None:
        return target
    limit = 0.0
    for chunk in observed.iter_time_chunks():
        statistics = structure.family.evaluate_statistics(chunk.data.load_values())
        largest = np.nanmax(abs(statistics[structure.source_statistics]), initial=0)
        limit = max(limit, _LIMIT_FACTOR * largest)
    if limit <= graph.limit:
        return target
    graph = graph.replace_arguments(limit=limit)
    return target.with_declaration(replace(target.declaration, graph=graph))
