"""A model's conditionals, energy and admissibility conditions in plain text and in LaTeX."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from automodels.families import Family
from automodels.specification.declaration import Declaration, LayerPair
from automodels.specification.latex import format_formula, format_symbol, format_words
from automodels.specification.parameters import Parameter, Parameters
from automodels.specification.templates import Entry, Matrix, split_formula

_MAX_PRINTED_LABELS = 4


def format_text(
    declaration: Declaration, parameters: Parameters, inequalities: Sequence[str], priors: list[str]
) -> str:
    """Return the model as plain text, with its parameters and the lines of its default priors."""
    labels = [_format_parameter(declaration, parameter) for parameter in parameters]
    formatter = _Formatter(declaration, is_latex=False)
    sections = {
        "Conditionals": formatter.format_conditionals(),
        "Energy": formatter.format_energy(),
        "Admissible if": list(inequalities) or ["always"],
        "Parameters": [", ".join(labels) or "none"],
        "Default priors": priors,
    }
    lines = [f"Auto-model on {declaration.graph.description}"]
    for title, body in sections.items():
        lines += [title, *(f"  {line}" for line in body)]
    return "\n".join(lines)


def _format_parameter(declaration: Declaration, parameter: Parameter) -> str:
    if not parameter.dim or parameter.name in declaration.formulas:
        return parameter.name
    if declaration.graph.is_ordered and parameter.size > _MAX_PRINTED_LABELS:
        return f"{parameter.name}[{parameter.size} values]"
    return f"{parameter.name}[{', '.join(parameter.labels)}]"


def format_latex(declaration: Declaration, inequalities: Sequence[str]) -> str:
    """Return the model as one LaTeX display."""
    formatter = _Formatter(declaration, is_latex=True)
    lines = [
        format_words(f"Auto-model on {declaration.graph.description}"),
        *formatter.format_conditionals(),
        *formatter.format_energy(),
        format_words("admissible if " if inequalities else "always admissible")
        + r",\quad ".join(inequalities),
    ]
    body = " \\\\\n".join("& " + re.sub("^  ", r"\\quad ", line) for line in lines)
    return f"$$\\begin{{aligned}}\n{body}\n\\end{{aligned}}$$"


@dataclass(frozen=True)
class _Formatter:
    """Formats the equations of a declaration. A ``layer`` is the name of one."""

    declaration: Declaration
    is_latex: bool

    def format_conditionals(self) -> list[str]:
        declaration, lines = self.declaration, []
        graph: Any = declaration.graph
        condition = "parents" if graph.is_ordered else "rest"
        bar, tilde = (r"\mid", r"\sim") if self.is_latex else ("|", "~")
        for layer in declaration.layers:
            name, rows = layer.name, range(layer.rows.start + 1, layer.rows.stop + 1)
            thetas = [rf"\theta_{{i,{row}}}" if self.is_latex else f"theta{row}_i" for row in rows]
            exponent = " + ".join(
                f"{theta} {self._format_statistic(name, row, 'i')}"
                for row, theta in enumerate(thetas)
            )
            lines.append(
                f"{self._format_name(name)}_i {bar} {self._format_words(condition)} {tilde} "
                f"{self._format_words(f'{layer.family!r}, with exponent ')}{exponent}"
            )
            for row, entry in enumerate(declaration.alpha[name]):
                terms = [self._format_coefficient(entry)] if entry != 0 else []
                terms += self._format_interactions(name, row)
                lines.append(f"{thetas[row]} = {' + '.join(terms) or 0}")
        notes = [f"X_i for {name}: {formula}" for name, formula in declaration.formulas.items()]
        if graph.is_ordered and (class_count := len(graph.class_labels)) > 1:
            notes.append(f"each name has its own values in each of {class_count} classes of sites")
        if declaration.centered:
            notes.append("centred: each neighbour's statistic less its mean under alpha alone")
        return lines + [self._format_words(note) for note in notes]

    def format_energy(self) -> list[str]:
        declaration, log = self.declaration, r"\log" if self.is_latex else "log"
        if declaration.graph.is_ordered:
            return [f"Q = {self._format_sum('i')} {log} p(x_i | {self._format_words('parents')})"]
        site_terms = [
            f"{self._format_coefficient(entry)} {self._format_statistic(layer, row, 'i')}"
            for layer, entries in declaration.alpha.items()
            for row, entry in enumerate(entries)
            if entry != 0
        ]
        site_terms += [
            f"{log} h({self._format_variable(layer.name, 'i')})"
            for layer in declaration.layers
            if _has_base_measure(layer.family)
        ]
        for pair, matrix in declaration.coupling.items():
            site_terms += self._format_products(pair, matrix, "i", "")
        sums = [("i", site_terms)] + [
            (f"i->j{scope}", list(self._format_products(pair, matrix, "j", index)))
            for pair, matrix, index, scope in self._iter_edge_templates()
        ]
        lines = [
            f"{self._format_sum(sites)} [{' + '.join(terms)}]" for sites, terms in sums if terms
        ]
        return [f"Q = {(lines or ['0'])[0]}", *(f"  + {line}" for line in lines[1:])]

    def _format_interactions(self, layer: str, row: int) -> Iterator[str]:
        """Yield the summands of one row of a layer's theta."""
        declaration = self.declaration

        def format_row(
            entries: Sequence[Entry], other: str, sites: str = "", index: str = "", time: str = ""
        ) -> Iterator[str]:
            prefix, site = (f"{self._format_sum(sites)} ", "j") if sites else ("", "i")
            for column, entry in enumerate(entries):
                if entry != 0:
                    statistic = self._format_statistic(other, column, site)
                    yield f"{prefix}{self._format_coefficient(entry, index)} {statistic}{time}"

        for (first, second), matrix, index, scope in self._iter_edge_templates():
            columns = tuple(zip(*matrix, strict=True))
            if declaration.graph.is_ordered:
                yield from format_row(matrix[row], second, f"j->i{scope}", index)
                continue
            if first == second == layer and matrix[row] == columns[row]:
                yield from format_row(matrix[row], second, f"j~i{scope}", index)
                continue
            if first == layer:
                yield from format_row(matrix[row], second, f"i->j{scope}", index)
            if second == layer:
                yield from format_row(columns[row], first, f"j->i{scope}", index)
        for (first, second), matrix in declaration.coupling.items():
            if first == layer:
                yield from format_row(matrix[row], second)
            if second == layer:
                yield from format_row([entries[row] for entries in matrix], first)
        source_index = "" if declaration.isotropic or not any(declaration.graph.oriented) else "ij"
        for templates, sites, index in (
            (declaration.previous, "", ""),
            (
                declaration.previous_neighbors,
                "j->i" if declaration.graph.is_ordered else "j~i",
                source_index,
            ),
        ):
            for (first, second), matrix in templates.items():
                if first == layer:
                    yield from format_row(matrix[row], second, sites, index, "(t-1)")

    def _format_products(
        self, pair: LayerPair, matrix: Matrix, site: str, index: str
    ) -> Iterator[str]:
        for row, entries in enumerate(matrix):
            first = self._format_statistic(pair[0], row, "i")
            for column, entry in enumerate(entries):
                if entry != 0:
                    second = self._format_statistic(pair[1], column, site)
                    yield f"{self._format_coefficient(entry, index)} {first} {second}"

    def _iter_edge_templates(self) -> Iterator[tuple[LayerPair, Matrix, str, str]]:
        """Yield the layers, the matrix, the index of its names and the direction of its sum."""
        declaration, directions = self.declaration, self.declaration.graph.directions
        for pair, template in declaration.beta.items():
            if isinstance(template, dict):
                for name, matrix in template.items():
                    yield pair, matrix, "", f", {re.sub(r'[^\w+-]', ' ', name)}"
            elif directions:
                is_scalar = declaration.isotropic or len(directions) == 1
                yield pair, template, "" if is_scalar else "ij", ""

    def _format_words(self, words: str) -> str:
        return format_words(words) if self.is_latex else words

    def _format_name(self, name: str) -> str:
        return format_symbol(name) if self.is_latex else name

    def _format_sum(self, sites: str) -> str:
        # Parents have weights, which add up to 1 within a direction.
        if self.declaration.graph.is_ordered and sites != "i":
            return self._format_plain_sum(sites) + (" w_{ij}" if self.is_latex else " w_ij")
        return self._format_plain_sum(sites)

    def _format_plain_sum(self, sites: str) -> str:
        if self.is_latex:
            return rf"\sum_{{{sites}}}".replace("->", r"\to ").replace("~", r"\sim ")
        return f"sum_{{{sites}}}" if len(sites) > 1 else f"sum_{sites}"

    def _format_variable(self, layer: str, site: str) -> str:
        name = self._format_name(layer)
        return f"{{{name}}}_{site}" if self.is_latex and "_" in name else f"{name}_{site}"

    def _format_statistic(self, layer: str, row: int, site: str) -> str:
        formula = self.declaration.families[layer].statistic_names[row]
        formula = format_formula(formula) if self.is_latex else formula
        variable = self._format_variable(layer, site)
        formula = re.sub(r"(?<![A-Za-z])x(?![A-Za-z])", lambda _: variable, formula)
        is_sum = re.search(r"[+-]", re.sub(r"\([^()]*\)|\{[^{}]*\}", "", formula))
        return f"({formula})" if is_sum else formula

    def _format_coefficient(self, entry: Entry, index: str = "") -> str:
        if not isinstance(entry, str):
            return f"{entry:g}"
        name, formula = split_formula(entry)
        if formula is not None:
            return self._format_name(name) + (r"^\top X_i" if self.is_latex else "'X_i")
        return self._format_name(name) + (f"[{index}]" if index else "")


def _has_base_measure(family: Family) -> bool:
    """Whether log h varies over the support, by more than rounding."""
    values = family.evaluate_base_measure(np.union1d(family.support.grid(), family.atoms))
    values = values[np.isfinite(values)]
    return not np.allclose(values, values[:1], rtol=0, atol=1e-12)
