"""The interface of every function that is maximized: likelihoods, priors and their sums."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np


class Derivatives(NamedTuple):
    """The value (n,), gradient (n, p) and negative Hessian (n, p, p) of an objective."""

    value: np.ndarray
    gradient: np.ndarray
    information: np.ndarray

    @classmethod
    def zeros(cls, group_count: int, parameter_count: int) -> Derivatives:
        """Return the derivatives of the constant 0."""
        shape = (group_count, parameter_count, parameter_count)
        return cls(np.zeros(shape[:1]), np.zeros(shape[:2]), np.zeros(shape))

    @staticmethod
    def sum_terms(terms: Iterable[Derivatives]) -> Derivatives:
        """Sum ``terms`` into the arrays of the first one."""
        total, *others = terms
        for other in others:
            with np.errstate(invalid="ignore"):
                total.add_rows(other)
        return total

    def add_block(self, other: Derivatives, indices: np.ndarray) -> None:
        """Add in place the derivatives ``other`` by the distinct parameters ``indices``."""
        self.value[:] += other.value
        self.gradient[:, indices] += other.gradient
        self.information[:, indices[:, None], indices] += other.information

    def add_rows(self, other: Derivatives, index: int | slice = slice(None)) -> None:
        """Add ``other`` in place to the rows ``index``."""
        rows = index if isinstance(index, slice) else slice(index, index + 1)
        for array, term in zip(self, other, strict=True):
            array[rows] += term


# Takes parameter vectors (n, p) and the index (n,) of the group that each belongs to. Returns new
# arrays, with the value -inf outside the domain.
type Objective = Callable[[np.ndarray, np.ndarray], Derivatives]


def add_objectives(*objectives: Objective | None) -> Objective:
    """Return the sum of the ``objectives`` that are not None."""
    terms = [objective for objective in objectives if objective is not None]
    if len(terms) == 1:
        return terms[0]
    return lambda vectors, groups: Derivatives.sum_terms(term(vectors, groups) for term in terms)
