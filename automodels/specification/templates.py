"""The user's templates: a name is free, a number is fixed, a repeated name is tied."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from automodels.exceptions import InputError
from automodels.families import Family
from automodels.specification.sign_rules import find_admissible_entries

type Entry = str | float
type Matrix = tuple[tuple[Entry, ...], ...]

RESERVED_NAMES = frozenset(
    {"chain", "draw", "direction", "source", "parameter", "site", "site_class", "time"}
)
_PAPER_NAMES = {1: [["c"]], 2: [["c", "d"], ["d_star", "e"]]}


def split_formula(entry: str) -> tuple[str, str | None]:
    """Split ``"a ~ 1 + altitude"`` into the name and the formula, which may be absent."""
    name, tilde, formula = entry.partition("~")
    if has_upper_bound(entry):
        name = name.partition("<=")[0]
    return name.strip(), formula.strip() if tilde else None


def has_upper_bound(entry: Entry) -> bool:
    """Whether an entry of alpha is a name with the upper bound 0, such as ``"m <= 0"``."""
    return isinstance(entry, str) and bool(re.fullmatch(r"[^~]*<=\s*0\s*", entry))


def read_vector(template: Any, family: Family) -> tuple[Entry, ...]:
    """Validate a template for alpha."""
    entries = [template] if isinstance(template, str | Real) else list(template)
    if len(entries) != family.size:
        message = (
            f"alpha has {len(entries)} entries, but {family!r} has {family.size} "
            f"statistics: {', '.join(family.statistic_names)}"
        )
        raise InputError(
            message, "invalid_template", argument="alpha", expected=family.size, actual=len(entries)
        )
    return tuple(_read_entry(entry, "alpha") for entry in entries)


def read_matrix(template: Any, rows: Family, columns: Family, argument: str) -> Matrix:
    """Validate a template for an interaction; a scalar 0 is a matrix of zeros."""
    shape = (rows.size, columns.size)
    entries = np.array(template, dtype=object)
    if entries.size == 1 and (shape == (1, 1) or (entries.ndim == 0 and template == 0)):
        entries = np.full(shape, entries.item(), dtype=object)
    if entries.shape != shape:
        message = (
            f"{argument} must be {shape[0]} by {shape[1]}, with a row for each of "
            f"{', '.join(rows.statistic_names)}, but is {template!r}"
        )
        raise InputError(
            message, "invalid_template", argument=argument, expected=shape, actual=entries.shape
        )
    return tuple(tuple(_read_entry(entry, argument) for entry in row) for row in entries)


def read_by_direction(
    template: Any, rows: Family, columns: Family, directions: tuple[str, ...]
) -> Matrix | dict[str, Matrix]:
    """Validate one beta template for all directions, or a dict with a template for each."""
    if not isinstance(template, Mapping):
        return read_matrix(template, rows, columns, "beta")
    if set(template) != set(directions):
        message = (
            f"beta has the keys {list(template)}, but the graph's directions are "
            f"{list(directions)}; give 0 for a direction without interaction"
        )
        raise InputError(
            message, "label_mismatch", name="beta", expected=list(directions), actual=list(template)
        )
    return {
        direction: read_matrix(template[direction], rows, columns, f"beta[{direction!r}]")
        for direction in directions
    }


def make_default_vector(family: Family, prefix: str = "") -> list[str]:
    """Return a template for alpha in which every entry is free."""
    if family.size <= 2:
        return [prefix + name for name in "ab"[: family.size]]
    return [f"{prefix}a{row + 1}" for row in range(family.size)]


def make_default_matrix(
    rows: Family, columns: Family, *, symmetric: bool, prefix: str = "", is_ordered: bool = False
) -> list[list[Entry]]:
    """Return a template for an interaction in which every entry that can be admissible is free."""
    admissible_mask = find_admissible_entries(rows, columns)
    if is_ordered and rows.polyhedron.root:
        # A parent's square would make the values grow without bound from one site to the next.
        square = np.arange(rows.size) == rows.polyhedron.root[1]
        admissible_mask = ~np.logical_or.outer(square, square)
    paper_names = _PAPER_NAMES.get(rows.size) if rows.size == columns.size else None
    separator = "_" if max(admissible_mask.shape) > 9 else ""

    def make_name(row: int, column: int) -> str:
        if symmetric:
            row, column = sorted((row, column))
        return paper_names[row][column] if paper_names else f"b{row + 1}{separator}{column + 1}"

    return [
        [prefix + make_name(row, column) if is_free else 0 for column, is_free in enumerate(flags)]
        for row, flags in enumerate(admissible_mask)
    ]


def _read_entry(entry: Any, argument: str) -> Entry:
    if isinstance(entry, Real) and math.isfinite(entry):
        return float(entry)
    if not isinstance(entry, str):
        message = f"{argument} contains {entry!r}; an entry is a name or a finite number"
        raise InputError(message, "invalid_template", argument=argument, entry=entry)
    name, formula = split_formula(entry)
    if formula is not None and argument != "alpha":
        message = f"{argument} contains the formula {entry!r}; only alpha takes formulas"
        raise InputError(message, "invalid_template", argument=argument, entry=entry)
    if has_upper_bound(entry) and argument != "alpha":
        message = f"{argument} contains {entry!r}; only alpha takes a bound"
        raise InputError(message, "invalid_template", argument=argument, entry=entry)
    if not name.isidentifier() or name.startswith("_") or name.endswith("__"):
        message = f"{argument} contains {entry!r}; a name is an identifier such as 'c' or 'd_star'"
        raise InputError(message, "invalid_template", argument=argument, entry=entry)
    if name in RESERVED_NAMES:
        message = f"{argument} contains {name!r}, which names a dimension; choose another name"
        raise InputError(message, "invalid_template", argument=argument, entry=entry)
    if has_upper_bound(entry):
        return f"{name} <= 0"
    return name if formula is None else f"{name} ~ {formula}"
