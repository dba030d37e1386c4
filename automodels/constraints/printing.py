"""Formats inequalities as plain text and as LaTeX.

A formula is first built as a pattern with placeholders, so that user labels are never parsed:
``<L3>`` is entry 3 of the vector, ``<K3>`` its parameter at a running index k, ``<N3>`` the name of
that parameter, and ``<C0>`` the first covariate.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from automodels.constraints.inequalities import Centering, Inequality, Infimum, Term
from automodels.specification.latex import format_formula, format_symbol, format_words
from automodels.specification.structure import ModelStructure, ParameterizedArray

# A coefficient and a pattern.
type Summand = tuple[float, str]

_PLACEHOLDER = re.compile(r"<([LKNC])(\d+)>")
_MAX_EXPANDED_SUM_LENGTH = 32  # characters of the pattern


def make_covariate_label(alpha: ParameterizedArray, sign: int) -> str:
    """Return the pattern of the minimum over sites of the covariate terms in a row of alpha."""
    columns = np.flatnonzero(alpha.nonzero_mask[1:])
    products = " + ".join(f"<L{alpha.index[column + 1]}> <C{column}>_i" for column in columns)
    return f"min_i({products})" if sign > 0 else f"-max_i({products})"


def make_eigenvalue_label(couplings: np.ndarray) -> str:
    """Return the pattern of the largest eigenvalue of the adjacency weighted by ``couplings``."""
    indices = np.flatnonzero(couplings[:, :-1].any(axis=0))
    return f"-lambda_max({', '.join(f'<N{index}>' for index in indices)})"


_INDEXED_DIMS = ("direction", "source", "site_class")


class InequalityFormatter:
    """Formats the inequalities of one structure."""

    def __init__(self, structure: ModelStructure) -> None:
        self._columns = structure.columns
        # The parameter to which each entry of the vector belongs.
        self._parameters = [item for item in structure.parameters for _ in range(item.size)]

    def format_inequality(self, inequality: Inequality, *, allow_equality: bool = False) -> str:
        """Format one inequality; with ``allow_equality``, a closed one has ``<=`` or ``>=``."""
        return self._substitute_names(self._build_pattern(inequality, allow_equality), latex=False)

    def format_conditions(
        self, inequalities: Sequence[Inequality], *, latex: bool = False
    ) -> tuple[str, ...]:
        """Format all inequalities, with one line for a bound that applies in every direction."""
        patterns = [(1.0, self._build_pattern(item, allow_equality=True)) for item in inequalities]
        merged = self._merge_directions(patterns, "", 0)
        return tuple(self._substitute_names(pattern, latex) for _, pattern in merged)

    def _build_pattern(self, inequality: Inequality, allow_equality: bool) -> str:
        equal = "=" if allow_equality and inequality.is_closed else ""
        if inequality.is_bound:
            index, sign, limit = inequality.to_bound()
            return f"<L{index}> {'>' if sign > 0 else '<'}{equal} {limit:.6g}"
        summands = _list_summands(inequality.form)
        summands.sort(key=lambda item: (bool(item[1]), item[1] != f"<L{inequality.intercept}>"))
        summands += dict.fromkeys(map(_format_term, inequality.terms))
        summands = self._merge_directions(summands, "sum_k ", _MAX_EXPANDED_SUM_LENGTH)
        return f"{_format_sum(summands)} >{equal} 0"

    def _merge_directions(
        self, summands: list[Summand], prefix: str, max_length: int
    ) -> list[Summand]:
        """Replace the summands that differ only in their direction by one with a running index."""
        groups: dict[Summand, list[Summand]] = defaultdict(list)
        for weight, pattern in summands:
            groups[weight, _PLACEHOLDER.sub(self._to_running_index, pattern)] += [(weight, pattern)]
        merged = []
        for (weight, indexed), members in groups.items():
            sizes = {self._parameters[int(index)].size for index in re.findall(r"<K(\d+)", indexed)}
            is_complete = sizes == {len(set(members))} == {len(members)} != {1}
            is_long = sum(len(pattern) + 3 for _, pattern in members) > max_length
            merged += [(weight, prefix + indexed)] if is_complete and is_long else members
        return merged

    def _to_running_index(self, match: re.Match[str]) -> str:
        if match[1] != "L":
            return match[0]
        parameter = self._parameters[int(match[2])]
        return f"<K{parameter.start}>" if parameter.dim in _INDEXED_DIMS else match[0]

    def _substitute_names(self, pattern: str, latex: bool) -> str:
        pattern = re.sub(r"\(<N\d+>(, <N\d+>)*\)", self._deduplicate_names, pattern)
        if latex:
            pattern = format_formula(pattern).replace("> <C", r">\,<C")
        return _PLACEHOLDER.sub(lambda match: self._format_name(match, latex), pattern)

    def _deduplicate_names(self, match: re.Match[str]) -> str:
        starts = (self._parameters[int(index)].start for _, index in _PLACEHOLDER.findall(match[0]))
        return f"({', '.join(f'<N{start}>' for start in dict.fromkeys(starts))})"

    def _format_name(self, match: re.Match[str], latex: bool) -> str:
        kind, index = match[1], int(match[2])
        if kind == "C":
            return format_words(self._columns[index]) if latex else self._columns[index]
        parameter = self._parameters[index]
        name = format_symbol(parameter.name) if latex else parameter.name
        if kind == "N" or not parameter.dim:
            return name
        label = "k" if kind == "K" else parameter.labels[index - parameter.start]
        if not latex:
            return f"{name}[{label}]"
        return f"{{{name}}}_{{{label if kind == 'K' else format_words(label)}}}"


def _format_term(term: Term) -> Summand:
    if isinstance(term, Infimum | Centering):
        statistics = [
            name if re.fullmatch(r"[\w^]+|1\{.*\}|log\S*", name) else f"({name})"
            for name in term.family.statistic_names
        ]
        products = [
            (weight, f"{pattern} {statistic}".strip())
            for form, statistic in zip(term.forms, statistics, strict=True)
            for weight, pattern in _list_summands(form)
        ]
        if isinstance(term, Infimum):
            return term.weight, f"inf_x({_format_sum(products)})"
        return -term.weight, f"{'max_i ' * (len(term.design) > 1)}E({_format_sum(products)})"
    if term.label:
        return -term.weight if term.label[0] == "-" else term.weight, term.label.lstrip("-")
    indices = np.flatnonzero(term.forms.any(axis=0))
    if len(term.forms) == 2 and len(indices) == 1:
        name, (low, high) = f"<L{indices[0]}>", np.sort(term.forms[:, indices[0]])
        if np.isclose(low, -high, rtol=1e-9, atol=0):
            return -term.weight * high, f"|{name}|"
        if low == 0 or high == 0:
            return term.weight * (low + high), f"{'min' if high else 'max'}(0, {name})"
    patterns = sorted((_format_sum(_list_summands(form)) for form in term.forms), key=len)
    return term.weight, f"min({', '.join(patterns)})"


def _list_summands(form: np.ndarray) -> list[Summand]:
    return [
        (float(form[index]), f"<L{index}>" if index < len(form) - 1 else "")
        for index in np.flatnonzero(form)
    ]


def _format_sum(summands: list[Summand]) -> str:
    text = ""
    for weight, pattern in summands:
        magnitude = f"{abs(weight):.4g}"
        product = pattern if magnitude == "1" and pattern else f"{magnitude} {pattern}".strip()
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[int(weight < 0)] + product
    return text or "0"
