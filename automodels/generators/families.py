"""The families that suit the support of some values, and the model that a generator declares."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from automodels.exceptions import InputError
from automodels.families import Bernoulli, Binned, Family, Hurdle, WarpedNormal
from automodels.graphs import Neighborhood
from automodels.model import AutoModel
from automodels.specification.templates import Entry

MIN_VALUES = 50
MIN_NONZERO_VALUES = 20
# Whole numbers with a larger median are treated as measurements, and simulated without rounding.
MAX_MEDIAN_COUNT = 20
_MAX_BINS = 8
_KNOT_COUNTS = (12, 3)
# Signed values have an atom at 0 if at least this fraction of them is 0.
_MIN_ATOM_FRACTION = 0.02


def list_families(values: np.ndarray) -> dict[str, Family]:
    """Return the candidate families of `values` by description, the most flexible first."""
    values = values[~np.isnan(values)]
    nonzero = values[values != 0]
    _check_values(values, nonzero)
    if (nonzero == 1).all():
        return {"binary": Bernoulli()}
    is_positive = nonzero.min() > 0
    if (
        is_positive
        and (nonzero == nonzero.round()).all()
        and np.median(nonzero) <= MAX_MEDIAN_COUNT
    ):
        return {"counts in bins": Hurdle(_bin_counts(nonzero))}
    zero_fraction = 1 - len(nonzero) / len(values)
    has_atom = zero_fraction > (0 if is_positive else _MIN_ATOM_FRACTION)
    families: dict[str, Family] = {}
    for knot_count in _KNOT_COUNTS:
        base = WarpedNormal.for_values(nonzero if has_atom else values, knot_count)
        description = f"normal scores with {len(base.arguments['values'])} knots"
        families[f"zero or {description}" if has_atom else description] = (
            Hurdle(base) if has_atom else base
        )
    return families


def _check_values(values: np.ndarray, nonzero: np.ndarray) -> None:
    if np.isinf(values).any():
        raise InputError("the data has an infinite value; mark it as NaN", "invalid_values")
    if len(values) < MIN_VALUES or len(nonzero) < MIN_NONZERO_VALUES:
        message = (
            f"a generator needs at least {MIN_VALUES} observed values, {MIN_NONZERO_VALUES} of "
            f"them non-zero, but the data has {len(values):,}, with {len(nonzero):,} non-zero"
        )
        raise InputError(
            message, "insufficient_data", count=len(values), nonzero_count=len(nonzero)
        )
    if values.min() == values.max():
        message = f"a generator needs at least 2 distinct values, but all are {values[0]:g}"
        raise InputError(message, "insufficient_data", count=len(values), value=values[0])
    low, high = values.min(), values.max()
    if (low, high) != (0, 1) and ((values == low) | (values == high)).all():
        message = f"the data has only the values {low:g} and {high:g}; binary data must be 0 and 1"
        raise InputError(message, "invalid_values", [f"pass data == {high:g}"], values=(low, high))


def _bin_counts(counts: np.ndarray) -> Binned:
    """Return bins that have fewer of the positive `counts` the higher they lie."""
    survival = np.geomspace(0.7, max(0.005, 10 / len(counts)), _MAX_BINS - 1)
    edges = np.quantile(counts, 1 - survival, method="lower")
    edges = np.unique(np.append(np.minimum(edges, counts.max() - 1), counts.min() - 1))
    edges = edges[edges > 0]
    mean_excess = (counts[counts > edges[-1]] - edges[-1] - 1).mean()
    # The scale of the geometric distribution with that mean.
    return Binned(edges.tolist(), 1 / np.log1p(1 / max(mean_excess, 1e-6)), step=1)


def has_indicator(family: Family) -> bool:
    """Return whether statistic 0 of a family of `list_families` indicates a non-zero value."""
    return isinstance(family, Bernoulli | Hurdle)


def list_location_rows(family: Family) -> dict[str, int]:
    """Return by name the statistics that depend on covariates and parents, and act on children."""
    base = family.base if isinstance(family, Hurdle) else family
    rows = {"nonzero": 0} if has_indicator(family) else {}
    if isinstance(base, Binned):
        rows["amount"] = family.size - 1
    elif isinstance(base, WarpedNormal):
        rows["amount"] = family.size - 2
    return rows


def declare_model(
    family: Family,
    graph: Neighborhood,
    terms: Iterable[str] = (),
    templates: Iterable[str] = ("beta",),
) -> AutoModel:
    """Return the model in which the location rows depend on `terms` and on each other.

    `templates` names the arguments of ``AutoModel`` that are not 0. The other natural parameters
    are constant within a class, so that any coefficients are admissible.
    """
    rows, terms = list_location_rows(family), list(terms)
    is_binned = isinstance(getattr(family, "base", None), Binned)
    alpha: list[Entry] = [f"bin{row}" if is_binned else "precision" for row in range(family.size)]
    for name, row in rows.items():
        # The intercepts of the bins already determine the location.
        has_intercept = not (is_binned and name == "amount")
        formula = " + ".join([str(int(has_intercept)), *terms])
        alpha[row] = f"{name} ~ {formula}" if terms else name if has_intercept else 0
    suffixes = {"beta": "", "previous": "_previous", "previous_neighbors": "_previous_parents"}
    matrices: dict[str, Any] = {
        key: np.zeros((family.size, family.size), object) for key in suffixes
    }
    for key in templates:
        for name, row in rows.items():
            for source, column in rows.items():
                matrices[key][row, column] = f"{name}_on_{source}{suffixes[key]}"
    return AutoModel(family, graph, alpha, **matrices)
