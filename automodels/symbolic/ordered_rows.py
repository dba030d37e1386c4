"""The likelihood of the rows of all classes of an ordered model, in a graph of constant size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from automodels.conditionals.design import Design
from automodels.conditionals.ordered import get_class_designs
from automodels.families import Family
from automodels.pseudolikelihood.objective import PseudoLikelihood, make_no_sites_error
from automodels.specification.structure import ParameterizedArray
from automodels.symbolic.row_likelihood import (
    MIN_KERNEL_ROWS,
    RowArrays,
    make_shared,
)

type RowReducer = Callable[[Design, RowArrays, np.ndarray], RowArrays]


class FactorDesign(NamedTuple):
    """One factor of the family, and its coefficients (classes, k, F)."""

    family: Family
    coefficients: ParameterizedArray


def list_factor_designs(structure: Any) -> list[FactorDesign]:
    """Return the design of each factor of an `OrderedStructure`."""
    factors = structure.family.factors
    return [FactorDesign(family, structure.coefficients[:, rows]) for family, rows in factors]


class FactorArrays(RowArrays):
    """The rows of one factor, whose ``groups`` are the classes, in increasing order."""

    @property
    def uses_kernel(self) -> bool:
        """Whether the graph evaluates the rows with the family's compiled kernel."""
        return len(self.counts) >= MIN_KERNEL_ROWS

    def build_log_pseudolikelihood(
        self, design: Any, vectors: Any, make_variable: Callable[..., Any] = make_shared
    ) -> Any:
        """Return the sum of a `FactorDesign`, less the base measure, at a vector (p,)."""
        index, fixed = design.coefficients.index, design.coefficients.fixed
        # The index FIXED selects the appended 0.
        free = pt.concatenate([vectors, np.zeros(1)])[index.ravel()].reshape(index.shape)
        return self.sum_rows(design.family, free + fixed, make_variable)


def collect_factor_arrays(
    likelihood: PseudoLikelihood, reduce_rows: RowReducer | None = None
) -> list[FactorArrays]:
    """Concatenate the rows of the classes, for each factor.

    ``reduce_rows(design, rows, parameter_indices)`` replaces the rows of a class by fewer.
    """
    if not likelihood.site_counts.any():
        raise make_no_sites_error()
    by_factor: dict[int, list[RowArrays]] = {}
    class_designs = get_class_designs(likelihood.data.structure)
    for (_, design, indices), part in zip(class_designs, likelihood.parts, strict=True):
        rows = RowArrays(np.empty((design.n_features, 0)), np.empty(0), 0 * design.offsets)
        if part.site_counts.any():
            rows = RowArrays.from_part(part)
            rows = reduce_rows(design, rows, indices) if reduce_rows else rows
        by_factor.setdefault(design.layer.rows.start, []).append(rows)
    return list(map(_concatenate_classes, by_factor.values()))


def _concatenate_classes(parts: Sequence[RowArrays]) -> FactorArrays:
    features, counts, moments, _ = zip(*parts, strict=True)
    classes = np.repeat(np.arange(len(parts)), list(map(len, counts)))
    return FactorArrays(np.hstack(features), np.concatenate(counts), np.array(moments), classes)
