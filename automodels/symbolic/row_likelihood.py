"""The pseudo-likelihood of weighted rows as a PyTensor graph whose compiled code has no data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType

from automodels.compiler.elementwise import MIN_COMPILED_SIZE
from automodels.compiler.numpy_op import NumPyOp
from automodels.conditionals.design import Design, get_designs, list_centering_shifts
from automodels.data.model_data import ModelData
from automodels.families import Family
from automodels.pseudolikelihood.objective import make_no_sites_error
from automodels.pseudolikelihood.site_rows import SiteRows
from automodels.pseudolikelihood.tables import TableRows
from automodels.specification.structure import ModelStructure
from automodels.symbolic.conditionals import (
    check_site_memory,
    compute_log_partition,
    compute_means,
    select_entries,
    select_entry,
)
from automodels.utils.threads import run_threaded

# From this size, the families' vectorized kernels outweigh the overhead of a call to Python.
MIN_KERNEL_ROWS = MIN_COMPILED_SIZE
CHUNK_ROWS = 1 << 14


def check_row_memory(data: ModelData) -> None:
    """Raise InputError if the rows do not collapse to a table and would not fit in memory."""
    structure: Any = data.structure
    if structure.graph.is_ordered:
        row_size = structure.layout.starts[-1] + structure.n_statistics
        check_site_memory(data, len(structure.family.factors) * row_size)
        return
    designs = [design for design in get_designs(structure) if design.levels is None]
    check_site_memory(data, sum(design.n_features + design.layer.family.size for design in designs))


def extend_vectors(structure: ModelStructure, vectors: Any) -> Any:
    """Append any centering shifts to vectors (..., p), so that theta is linear in the result."""
    if not (shifts := list_centering_shifts(structure)):
        return vectors
    entries = [vectors[..., index] for index in range(structure.parameters.size)]
    means = compute_means(structure, select_entries(entries, structure.alpha[:, 0]))
    values = [-select_entry(entries, index, fixed) * means[row] for index, fixed, row in shifts]
    zeros = pt.zeros_like(vectors[..., 0])
    return pt.concatenate([vectors, pt.stack([zeros + x for x in values], axis=-1)], axis=-1)


def make_shared(name: str, value: np.ndarray, shape: tuple[int | None, ...]) -> Any:
    """Wrap an array like ``pm.Data``, outside a model."""
    return pytensor.shared(value, shape=shape)


class RowArrays(NamedTuple):
    """The data of one layer's graph.

    Attributes
    ----------
    features, counts
        Shapes (F, R) and (R,).
    moments
        The sums of statistics times features: (k, F), or (G, k, F) with groups.
    groups
        Shape (R,): the group of each row, or None for a single fit.
    """

    features: np.ndarray
    counts: np.ndarray
    moments: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def from_part(cls, part: TableRows | SiteRows) -> RowArrays:
        """Concatenate the distinct rows of all groups of a part of a ``PseudoLikelihood``."""
        if not len(groups := np.flatnonzero(part.site_counts)):
            raise make_no_sites_error()
        by_group = [part.get_rows(group) for group in groups.tolist()]
        moments = np.zeros((part.groups.size, *part.design.offsets.shape))
        moments[groups] = [rows.statistics[:, 0] @ rows.features.T for rows in by_group]
        features = np.concatenate([rows.features for rows in by_group], axis=1)
        counts = np.concatenate([rows.counts[0] for rows in by_group])  # type: ignore[index]
        if not part.groups.dims:
            return cls(features, counts, moments[0])
        return cls(features, counts, moments, np.repeat(groups, [rows.size for rows in by_group]))

    @property
    def uses_kernel(self) -> bool:
        """Whether the graph evaluates the rows with the family's compiled kernel."""
        return self.groups is None and len(self.counts) >= MIN_KERNEL_ROWS

    def to_dict(self) -> dict[str, np.ndarray]:
        """Return the arrays by name."""
        return {name: array for name, array in self._asdict().items() if array is not None}

    def build_log_pseudolikelihood(
        self, design: Design, vectors: Any, make_variable: Callable[..., Any] = make_shared
    ) -> Any:
        """Return the layer's sum, less the base measure, at a vector (p,) or at one per group.

        ``make_variable(name, array, shape=...)`` wraps each array. The number of rows is not part
        of the static shape, so that the graph serves any data.
        """
        matrix = (vectors[..., None, None, :] * design.loadings).sum(axis=-1) + design.offsets
        return self.sum_rows(design.layer.family, matrix, make_variable)

    def sum_rows(self, family: Family, matrix: Any, make_variable: Callable[..., Any]) -> Any:
        """Return the sum for the coefficients ``matrix``, which has the shape of ``moments``."""
        features = make_variable("features", self.features, shape=(len(self.features), None))
        counts = make_variable("counts", self.counts, shape=(None,))
        moments = make_variable("moments", self.moments, shape=self.moments.shape)
        groups = [] if self.groups is None else [make_variable("groups", self.groups, (None,))]
        linear_term = (matrix * moments).sum()
        if self.uses_kernel:
            return linear_term - SummedLogPartition(family)(matrix, features, counts, *groups)[0]
        theta = _build_theta(family, matrix, features, *groups)
        return linear_term - (counts * compute_log_partition(family, theta)).sum()


def _build_theta(family: Family, matrix: Any, features: Any, groups: Any = None) -> list[Any]:
    matrix = matrix if groups is None else matrix[groups]
    return [(matrix[..., row, :] * features.T).sum(axis=-1) for row in range(family.size)]


class SummedLogPartition(NumPyOp):
    """Maps a matrix, features and counts to the sum of psi over the rows, and its gradient.

    With the sorted group of each row as a fourth input, there is a matrix for each group.
    """

    __props__ = ("family",)

    def __init__(self, family: Family) -> None:
        self.family = family

    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:  # noqa: D102
        return pt.dscalar, pt.TensorType("float64", [None] * inputs[0].ndim)

    def compute_outputs(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """Sum chunks of rows on several threads."""
        matrix, features, counts, *groups = inputs
        matrices = matrix.reshape(-1, *matrix.shape[-2:])
        bounds = np.array([0, len(counts)])
        if groups:
            bounds = np.searchsorted(groups[0], np.arange(len(matrices) + 1))

        @np.errstate(all="ignore")
        def sum_chunk(start: int) -> tuple[float, np.ndarray]:
            rows = slice(start, start + CHUNK_ROWS)
            chunk, edges = features[:, rows], np.clip(bounds - start, 0, CHUNK_ROWS)
            parts = {i: slice(*edges[i : i + 2]) for i in np.flatnonzero(np.diff(edges)).tolist()}
            theta, gradient = np.empty((self.family.size, chunk.shape[1])), np.zeros(matrices.shape)
            for group, part in parts.items():
                np.matmul(matrices[group], chunk[:, part], out=theta[:, part])
            psi, means = self.family.cumulants(theta, 1)
            means = means * counts[rows]
            for group, part in parts.items():
                gradient[group] = means[:, part] @ chunk[:, part].T
            return psi @ counts[rows], gradient.reshape(matrix.shape)

        results = run_threaded(sum_chunk, [(start,) for start in range(0, len(counts), CHUNK_ROWS)])
        with np.errstate(all="ignore"):
            return [np.asarray(sum(terms)) for terms in zip(*results, strict=True)]

    def connection_pattern(self, node: Any) -> list[list[bool]]:  # noqa: D102
        return [[True, True], *([False, False] for _ in node.inputs[1:])]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:  # noqa: D102
        (matrix, features, counts, *groups), (value_cotangent, gradient_cotangent) = (
            inputs,
            cotangents,
        )
        result = 0
        if not isinstance(value_cotangent.type, DisconnectedType):
            result += value_cotangent * outputs[1]
        if not isinstance(gradient_cotangent.type, DisconnectedType):
            # Second derivatives are rarely needed, so they use the symbolic log partition.
            theta = _build_theta(self.family, matrix, features, *groups)
            gradient = pytensor.grad((counts * self.family.log_partition(theta)).sum(), matrix)
            product = (gradient * gradient_cotangent).sum()
            result += pytensor.grad(product, matrix, consider_constant=[gradient_cotangent])
        return [result, *(DisconnectedType()() for _ in inputs[1:])]
