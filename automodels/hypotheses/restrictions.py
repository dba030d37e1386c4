"""Linear restrictions: parsed from text or a matrix, or derived from the symmetry of a lattice."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from automodels.exceptions import InputError
from automodels.graphs import Lattice
from automodels.specification.parameters import Parameters
from automodels.specification.structure import ModelStructure

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


class Restrictions(NamedTuple):
    """The independent equations ``matrix @ vector = values``, labeled by their residuals."""

    matrix: np.ndarray
    values: np.ndarray
    labels: tuple[str, ...]


def parse_restrictions(hypothesis: Any, values: Any, parameters: Parameters) -> Restrictions:
    """Parse equations in the parameters' labels, or a matrix with one column per parameter."""
    equations = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(equations, Sequence) and equations and all(isinstance(e, str) for e in equations):
        if values is not None:
            message = "values= applies only to a matrix; include the constants in the equations"
            raise InputError(message, "conflicting_arguments", names=["hypothesis", "values"])
        rows = np.concatenate([_parse_equations(text, parameters) for text in equations])
    else:
        rows = _parse_matrix(hypothesis, 0 if values is None else values, parameters)
    if not np.isfinite(rows).all():
        message = f"the hypothesis contains {rows[~np.isfinite(rows)][0]}; it must be finite"
        raise InputError(message, "invalid_hypothesis")
    restrictions = _remove_redundant(rows, parameters.labels, "the equations of the hypothesis")
    if not restrictions.labels:
        message = "the hypothesis is true for all parameters, so there is nothing to test"
        raise InputError(message, "invalid_hypothesis")
    return restrictions


def derive_isotropy_restrictions(structure: ModelStructure) -> Restrictions:
    """Return the restrictions under which an interaction depends only on its offset's length.

    A rotation by 180 degrees swaps the ends of an edge, so beta must also be symmetric
    (``d = d_star``). The time axis is not rotated.
    """
    lattice, size = structure.graph, structure.parameters.size
    if not isinstance(lattice, Lattice):
        message = "isotropy needs a lattice; compare a graph's classes with linear_test"
        raise InputError(message, "unsupported_model")
    beta = structure.beta.to_linear_forms(size)
    previous = structure.previous_neighbors.to_linear_forms(size)
    forward, backward = defaultdict(list), defaultdict(list)
    for direction, (*time, rows, columns) in enumerate(lattice.offsets):
        step, length = sum(time), rows**2 + columns**2
        ends = [np.stack([beta[direction], previous[direction, 0]])]
        ends.append(np.stack([beta[direction].swapaxes(0, 1), previous[direction, 1]]))
        forward[abs(step), length].append(ends[step < 0])
        if step == 0:
            backward[0, length].append(ends[1])

    def iter_differences(classes: dict[tuple[int, int], list[np.ndarray]]) -> Iterator[np.ndarray]:
        for key, others in classes.items():
            yield from ((forward[key][0] - other).reshape(-1, size + 1) for other in others)

    between = np.concatenate(list(iter_differences(forward)))
    if not between.any():
        raise InputError(
            "isotropy cannot be tested: no two directions of equal length have separate "
            "parameters; use a model with isotropic=False",
            "unsupported_model",
        )
    labels = structure.parameters.labels
    equations = np.concatenate([between, *iter_differences(backward)])
    return _remove_redundant(equations, labels, "isotropy and the model's fixed values")


def _parse_matrix(matrix: Any, values: Any, parameters: Parameters) -> np.ndarray:
    try:
        matrix = np.atleast_2d(np.asarray(matrix, float))
        rows = np.column_stack([matrix, -np.broadcast_to(np.asarray(values, float), len(matrix))])
    except TypeError, ValueError:
        raise InputError(
            "a hypothesis is text, or a matrix with one value for each row", "invalid_hypothesis"
        ) from None
    if matrix.shape[1] != parameters.size:
        raise InputError(
            f"the hypothesis has shape {matrix.shape}, but needs one column for each of "
            f"{', '.join(parameters.labels)}",
            "shape_mismatch",
            expected=(len(matrix), parameters.size),
            actual=matrix.shape,
        )
    return rows


def _parse_equations(text: str, parameters: Parameters) -> np.ndarray:
    """Return one row per equation: the coefficients and the constant of its residual."""
    # A name expands to all its labels. Labels may contain + and -, so they are matched literally.
    unit = np.eye(parameters.size + 1)
    rows_by_name = {item.name: np.atleast_2d(unit[item.position]) for item in parameters}
    rows_by_name |= {label: unit[[index]] for index, label in enumerate(parameters.labels)}
    names = "|".join(map(re.escape, sorted(rows_by_name, key=len, reverse=True)))
    term = re.compile(
        rf"\s*(?P<sign>[+-]?)\s*(?:(?:(?P<factor>{_NUMBER})\s*\*?\s*)?(?P<name>{names})(?![\w\[])"
        rf"|(?P<constant>{_NUMBER}))\s*(?:/\s*(?P<divisor>{_NUMBER})\s*)?"
        r"(?:(?P<end>==?|[,;]|$)|(?=[+-]))"
    )
    equations: list[list[list[np.ndarray]]] = [[[]]]
    position, end = 0, None
    while end != "":
        if not (match := term.match(text, position)) or float(match["divisor"] or 1) == 0:
            raise InputError(
                f"cannot parse {text[position:].strip()!r} in the hypothesis {text!r}; write "
                "equations between sums of numbers and multiples of "
                + ", ".join(parameters.labels),
                "invalid_hypothesis",
                text=text,
                position=position,
            )
        number = float(match["sign"] + (match["factor"] or match["constant"] or "1"))
        coefficient = number / float(match["divisor"] or 1)
        with np.errstate(invalid="ignore"):
            equations[-1][-1].append(coefficient * rows_by_name.get(match["name"], unit[-1:]))
        position, end = match.end(), match["end"]
        if end in ("=", "=="):
            equations[-1].append([])
        elif end in (",", ";"):
            equations.append([[]])
    if any(len(sides) < 2 for sides in equations):
        message = f"the hypothesis {text!r} has a part without '='; write equations"
        raise InputError(message, "invalid_hypothesis", text=text)
    try:
        sums = [[sum(terms, 0 * unit[-1:]) for terms in sides] for sides in equations]
        return np.concatenate([left - right for sides in sums for left, right in pairwise(sides)])
    except ValueError:
        message = f"the hypothesis {text!r} combines parameters of different sizes"
        raise InputError(message, "invalid_hypothesis", text=text) from None


def _remove_redundant(rows: np.ndarray, labels: Sequence[str], subject: str) -> Restrictions:
    """Drop the equations that follow from earlier ones, by Gaussian elimination."""
    kept: list[np.ndarray] = []
    reduced: list[tuple[int, np.ndarray]] = []
    for row in rows[rows.any(axis=1)]:
        residual = row
        for pivot, earlier in reduced:
            if residual[pivot]:
                multiple = residual[pivot] * earlier
                is_cancelled = np.isclose(residual, multiple, rtol=1e-10, atol=0)
                residual = np.where(is_cancelled, 0, residual - multiple)
        if residual[:-1].any():
            pivot = int(np.argmax(np.abs(residual[:-1])))
            reduced.append((pivot, residual / residual[pivot]))
            kept.append(row)
        elif residual[-1]:
            raise InputError(f"{subject} contradict each other", "invalid_hypothesis")
    table = np.reshape(kept, (len(kept), len(labels) + 1))
    return Restrictions(
        table[:, :-1], -table[:, -1], tuple(_format_equation(row, labels) for row in table)
    )


def _format_equation(row: np.ndarray, labels: Sequence[str]) -> str:
    terms = [(number, label) for number, label in zip(row, [*labels, ""], strict=True) if number]
    parts = [
        f"{'+' if number > 0 else '-'} "
        + (label if label and abs(number) == 1 else f"{abs(number):g} {label}".strip())
        for number, label in sorted(terms, key=lambda term: (not term[1], term[0] < 0))
    ]
    return " ".join(parts).removeprefix("+ ")
