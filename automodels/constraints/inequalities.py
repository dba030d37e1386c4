"""The representation of an inequality: an affine form plus a sum of terms must be positive.

A *form* is an affine function of the parameter vector, stored as p coefficients and a constant.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from automodels.families import Family
from automodels.graphs.eigenvalues import LargestEigenvalue
from automodels.specification.structure import FIXED

_MAX_PRUNED_FORM_COUNT = 64
_MAX_HULL_RANK = 5
_MAX_HULL_COUNT = 1000


@dataclass(frozen=True, eq=False)
class Term:
    """A weighted non-linear function of ``forms``. A non-empty ``label`` is printed instead."""

    weight: float
    forms: np.ndarray
    label: str = field(default="", kw_only=True)


class Minimum(Term):
    """``weight * min(forms)``."""


@dataclass(frozen=True, eq=False)
class Infimum(Term):
    """``weight * min(0, inf_x forms . B(x))``, where 0 is the value of an absent neighbor."""

    family: Family


@dataclass(frozen=True, eq=False)
class Eigenvalue(Term):
    """``-weight * function(forms)``, for a largest eigenvalue that is solved for each vector."""

    function: LargestEigenvalue


@dataclass(frozen=True, eq=False)
class Centering(Term):
    """``-weight * max(forms . E[B])`` over the sites: the only term that is not concave.

    The means are evaluated at ``theta = alpha @ row``, for the forms ``alpha`` (k, C, p + 1) and
    each row of ``design`` (n, C).
    """

    family: Family
    alpha: np.ndarray
    design: np.ndarray


@dataclass(frozen=True, eq=False)
class Inequality:
    """``form + sum(terms) > 0``.

    Attributes
    ----------
    intercept
        The index of the parameter that alone can satisfy the inequality, or ``FIXED``.
    intercept_limit
        A bound on that parameter which the inequality implies.
    is_closed
        Whether equality is admissible.
    is_necessary
        Whether a negative left side implies that there is no joint distribution.
    """

    form: np.ndarray
    terms: tuple[Term, ...] = ()
    intercept: int = FIXED
    intercept_limit: float | None = None
    is_closed: bool = False
    is_necessary: bool = False

    @property
    def term_mask(self) -> np.ndarray:
        """Whether each parameter occurs in ``terms``."""
        forms = [np.zeros((1, len(self.form))), *(term.forms for term in self.terms)]
        forms += [term.alpha.any(axis=1) for term in self.terms if isinstance(term, Centering)]
        return np.concatenate(forms)[:, :-1].any(axis=0)

    @property
    def parameter_mask(self) -> np.ndarray:
        """Whether each parameter occurs in ``form`` or ``terms``."""
        return self.term_mask | (self.form[:-1] != 0)

    @property
    def is_bound(self) -> bool:
        """Whether the inequality compares one parameter with a constant."""
        return not self.terms and np.count_nonzero(self.form[:-1]) == 1

    def to_bound(self) -> tuple[int, int, float]:
        """Return the arguments (index, sign, limit) of `make_bound`."""
        index = int(np.flatnonzero(self.form)[0])
        coefficient = self.form[index]
        return index, int(np.sign(coefficient)), float(-self.form[-1] / coefficient) + 0.0


def make_bound(size: int, index: int, sign: int, limit: float, **attributes: Any) -> Inequality:
    """Return ``sign * (vector[index] - limit) > 0`` for vectors of length ``size``."""
    form = np.zeros(size + 1)
    form[[index, -1]] = sign, -sign * limit
    return Inequality(form, **attributes)


def collect_bounds(inequalities: Iterable[Inequality], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each parameter's lower and upper limit under the inequalities that are bounds."""
    lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
    for index, sign, limit in (item.to_bound() for item in inequalities if item.is_bound):
        if sign > 0:
            lower[index] = max(lower[index], limit)
        else:
            upper[index] = min(upper[index], limit)
    return lower, upper


def simplify_inequality(inequality: Inequality, signs: np.ndarray) -> Inequality:
    """Drop the forms that cannot be minimal under the parameters' ``signs``; sum equal terms."""
    form = inequality.form.copy()
    merged: dict[tuple, Term] = {}
    for term in inequality.terms:
        if isinstance(term, Minimum):
            term = replace(term, forms=_drop_dominated_forms(term.forms, signs))
            if len(term.forms) == 1:
                form += term.weight * term.forms[0]
                continue
        label = term.family if isinstance(term, Infimum | Centering) else term.label
        alpha = term.alpha.tobytes() if isinstance(term, Centering) else None
        key = (type(term), label, alpha, (term.forms + 0.0).tobytes())
        previous_weight = merged[key].weight if key in merged else 0.0
        merged[key] = replace(term, weight=term.weight + previous_weight)
    return replace(inequality, form=form, terms=tuple(merged.values()))


def _drop_dominated_forms(forms: np.ndarray, signs: np.ndarray) -> np.ndarray:
    if len(forms) > _MAX_PRUNED_FORM_COUNT:
        return forms
    forms = np.unique(forms + 0.0, axis=0)
    differences = forms[:, None] - forms
    is_never_smaller = ((differences == 0) | (differences * np.append(signs, 1) > 0)).all(axis=-1)
    return forms[is_never_smaller.sum(axis=1) == 1]


def drop_duplicate_rows(rows: np.ndarray) -> np.ndarray:
    """Return the distinct rows, in the order of their first occurrence."""
    import pandas as pd

    return pd.DataFrame(rows).drop_duplicates().to_numpy()


def find_extreme_rows(rows: np.ndarray) -> np.ndarray:
    """Return distinct rows that include every vertex of the convex hull of ``rows``."""
    import pandas as pd

    is_dummy = ((rows == 0) | (rows == 1)).all(axis=0)
    if not is_dummy.any():
        return _find_hull_vertices(rows)
    # One hull per level keeps the dummy columns from increasing the dimension.
    groups = pd.DataFrame(rows).groupby(np.flatnonzero(is_dummy).tolist()).indices
    if len(groups) > _MAX_HULL_COUNT:
        return drop_duplicate_rows(rows)
    return np.concatenate([_find_hull_vertices(rows[indices]) for indices in groups.values()])


def _find_hull_vertices(rows: np.ndarray) -> np.ndarray:
    ranges = np.ptp(rows, axis=0)
    varying = rows[:, ranges > 0]
    rank = varying.shape[1]
    if rank == 0:
        return rows[:1]
    if rank == 1:
        return rows[[varying.argmin(), varying.argmax()]]
    if rank > _MAX_HULL_RANK or len(rows) <= 4 * rank:
        return drop_duplicate_rows(rows)

    from scipy.spatial import ConvexHull, QhullError

    try:
        return rows[ConvexHull((varying - varying[0]) / ranges[ranges > 0]).vertices]
    except QhullError:  # collinear columns make the hull degenerate
        return drop_duplicate_rows(rows)
