"""The adjusted log pseudo-likelihood as a term of a PyMC model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm

from automodels.conditionals.design import get_designs
from automodels.data.model_data import ModelData
from automodels.posterior.calibration import Adjustment
from automodels.posterior.graphs import ParameterizedGraph, multiply_matrix
from automodels.symbolic.evaluation import build_log_pseudolikelihood
from automodels.symbolic.ordered_rows import list_factor_designs
from automodels.symbolic.row_likelihood import RowArrays, extend_vectors


@dataclass(frozen=True, eq=False)
class LikelihoodTerm:
    """The term for ``sample`` and ``to_pymc``.

    ``rows`` has the weighted rows of each layer, or of each factor of an ordered model. It is empty
    for a graph with one term per site.
    """

    data: ModelData
    adjustment: Adjustment
    rows: Sequence[RowArrays]

    def build_graph(self, vector: Any) -> Any:
        """Return the term at a vector (p,), and add `collect_arrays` to the enclosing model."""
        reference, matrix, coefficients = (
            _add_data("adjustment", name, value, shape=value.shape)
            for name, value in self.adjustment._asdict().items()
        )
        step = vector - reference
        vector, total = reference + multiply_matrix(matrix, step), (coefficients * step).sum()
        if self.site_graph:
            return total + self.site_graph(vector)[0]
        structure = self.data.structure
        list_designs: Any = list_factor_designs if structure.graph.is_ordered else get_designs
        designs, vector = list_designs(structure), extend_vectors(structure, vector)
        for index, (design, rows) in enumerate(zip(designs, self.rows, strict=True)):
            add_data = partial(_add_data, f"layer_{index}")
            total += rows.build_log_pseudolikelihood(design, vector, add_data)
        return total

    @cached_property
    def site_graph(self) -> ParameterizedGraph | None:
        """Without ``rows``, the unadjusted sum over the sites as a function of a vector."""
        if self.rows:
            return None
        return ParameterizedGraph(
            lambda vector: [build_log_pseudolikelihood(self.data, list(vector))],
            self.data.structure.parameters.size,
        )

    def collect_arrays(self) -> dict[str, np.ndarray]:
        """Return the value of each ``pm.Data`` by name."""
        parts = {"adjustment": self.adjustment._asdict()}
        parts |= {f"layer_{index}": rows.to_dict() for index, rows in enumerate(self.rows)}
        return {
            f"{prefix}_{name}": value
            for prefix, arrays in parts.items()
            for name, value in arrays.items()
        }


def _add_data(prefix: str, name: str, value: np.ndarray, shape: tuple[int | None, ...]) -> Any:
    return pm.Data(f"{prefix}_{name}", value, shape=shape)
