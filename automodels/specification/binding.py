"""Binding of a declaration: each name gets its indices in the parameter vector."""

from collections.abc import Iterator, Mapping, Sequence

from automodels.exceptions import InputError
from automodels.specification.declaration import Declaration, LayerPair
from automodels.specification.ordered import OrderedStructure
from automodels.specification.parameters import Parameter, Parameters
from automodels.specification.structure import (
    BACKWARD,
    FIXED,
    FORWARD,
    INTERCEPT,
    SAME_SITE,
    InteractionTerm,
    ModelStructure,
    ParameterizedArray,
    Source,
)
from automodels.specification.templates import Matrix, has_upper_bound, split_formula
from automodels.utils.validation import validate_memory

# Measured: the derivation of the admissible set keeps several float64 copies of each linear form.
_BYTES_PER_FORM_ENTRY = 32


def bind_declaration(
    declaration: Declaration, formula_terms: Mapping[str, Sequence[str]] | None = None
) -> ModelStructure:
    """Index the parameters, given the labels of each formula's terms.

    Without ``formula_terms`` each formula counts as an intercept, which is enough to validate and
    print a model without covariates.
    """
    formula_terms = formula_terms or dict.fromkeys(declaration.formulas, (INTERCEPT,))
    if declaration.graph.is_ordered:
        return OrderedStructure(declaration, formula_terms)
    binder = _Binder(declaration)
    columns, alpha = binder.bind_alpha(formula_terms)
    undirected = [*binder.bind_beta(), *binder.bind_coupling()]
    terms = [*undirected, *(term.get_reverse() for term in undirected), *binder.bind_lagged()]
    nonpositive_indices = {
        binder.parameters[split_formula(str(entry))[0]].start
        for entries in declaration.alpha.values()
        for entry in entries
        if has_upper_bound(entry)
    }
    structure = ModelStructure(
        layers=declaration.layers,
        graph=declaration.graph,
        parameters=Parameters(tuple(binder.parameters.values())),
        columns=columns,
        alpha=alpha,
        terms=tuple(sorted(terms, key=_get_sort_key)),
        centered=declaration.centered,
        nonpositive_indices=tuple(sorted(nonpositive_indices)),
    )
    _check_constraint_memory(structure)
    return structure


def _check_constraint_memory(structure: ModelStructure) -> None:
    """Raise InputError if the dense linear forms of the admissible set would exhaust memory.

    There is one for each entry of alpha and each term that involves an unbounded statistic.
    """
    is_unbounded = [None in family.levels for family in structure.families for _ in family.levels]
    form_count = structure.alpha.index[is_unbounded].size + sum(
        is_unbounded[term.row] or is_unbounded[term.source.statistic] for term in structure.terms
    )
    size = structure.parameters.size
    validate_memory(
        f"the admissible set of {size:,} free parameters",
        _BYTES_PER_FORM_ENTRY * form_count * size,
        "use fewer terms, levels or directions, or tie parameters",
    )


def _get_sort_key(term: InteractionTerm) -> tuple[int, ...]:
    statistic, direction, side, lag, _ = term.source
    return side != SAME_SITE, direction, lag, -side, term.row, statistic


class _Binder:
    """Converts templates to arrays and terms, and indexes the names in order of first use."""

    def __init__(self, declaration: Declaration) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._symmetric_pairs: set[tuple[LayerPair, Source]] = set()
        self._declaration, self._graph, self._size = declaration, declaration.graph, 0
        self._first_rows = {layer.name: layer.rows.start for layer in declaration.layers}

    def bind_alpha(
        self, formula_terms: Mapping[str, Sequence[str]]
    ) -> tuple[tuple[str, ...], ParameterizedArray]:
        labels = dict.fromkeys(term for terms in formula_terms.values() for term in terms)
        columns = {label: column for column, label in enumerate({INTERCEPT: None} | labels)}
        entries = [entry for vector in self._declaration.alpha.values() for entry in vector]
        alpha = ParameterizedArray.zeros(len(entries), len(columns))
        for row, entry in enumerate(entries):
            if not isinstance(entry, str):
                alpha.fixed[row, 0] = entry
            elif (name := split_formula(entry)[0]) in formula_terms:
                terms = formula_terms[name]
                start = self._register_name(name, f"{name}_term", terms, accepts_scalar=False)
                for index, term in enumerate(terms, start):
                    alpha.index[row, columns[term]] = index
            else:
                alpha.index[row, 0] = self._register_name(name)
        return tuple(columns)[1:], alpha

    def bind_beta(self) -> Iterator[InteractionTerm]:
        """Yield the terms along forward edges."""
        graph = self._graph
        is_plain_graph = not graph.is_grid and len(graph.directions) == 1
        dim = None if self._declaration.isotropic or is_plain_graph else "direction"
        for pair, template in self._declaration.beta.items():
            for direction, name in enumerate(graph.directions):
                source = Source(0, direction, FORWARD)
                matrix = template[name] if isinstance(template, dict) else template
                name_dim = None if isinstance(template, dict) else dim
                terms = self._bind_matrix(matrix, pair, source, name_dim, graph.directions, name)
                yield from terms
                if graph.oriented[direction]:
                    continue
                if pair[0] != pair[1]:
                    self._record_symmetric_pair(pair, source, terms)
                    # Either layer can be at the source of an edge without orientation.
                    yield from (
                        term._replace(source=term.source._replace(side=BACKWARD)).get_reverse()
                        for term in terms
                    )
                elif matrix != tuple(zip(*matrix, strict=True)):
                    message = (
                        f"the edges {name!r} have no orientation, so their beta must be symmetric; "
                        "tie the entries across its diagonal, or build the graph with oriented=True"
                    )
                    raise InputError(message, "invalid_template", direction=name)

    def bind_coupling(self) -> Iterator[InteractionTerm]:
        """Yield the terms by which the second layer of a pair acts on the first."""
        for pair, matrix in self._declaration.coupling.items():
            yield from (terms := self._bind_matrix(matrix, pair, Source(0)))
            self._record_symmetric_pair(pair, Source(0), terms)

    def bind_lagged(self) -> Iterator[InteractionTerm]:
        """Yield the terms of lag 1."""
        declaration, graph = self._declaration, self._graph
        for pair, matrix in declaration.previous.items():
            yield from self._bind_matrix(matrix, pair, Source(0, lag=1))
        # Lagged terms are directed, so opposite neighbors have separate parameters (advection).
        source_labels = {
            Source(0, direction, side, lag=1): sign + name if graph.oriented[direction] else name
            for direction, name in enumerate(graph.directions)
            for side, sign in ((FORWARD, "+"), (BACKWARD, "-"))
        }
        labels = list(dict.fromkeys(source_labels.values()))
        dim = "source" if len(labels) > 1 and not declaration.isotropic else None
        for pair, matrix in declaration.previous_neighbors.items():
            for source, label in source_labels.items():
                yield from self._bind_matrix(matrix, pair, source, dim, labels, label)

    def _bind_matrix(
        self,
        matrix: Matrix,
        pair: LayerPair,
        source: Source,
        dim: str | None = None,
        labels: Sequence[str] = (),
        label: str = "",
    ) -> list[InteractionTerm]:
        """Return a term per non-zero entry. With ``dim``, a name stands for its value ``label``."""
        offset, terms = labels.index(label) if dim else 0, []
        for row, entries in enumerate(matrix, self._first_rows[pair[0]]):
            for statistic, entry in enumerate(entries, self._first_rows[pair[1]]):
                entry_source = source._replace(statistic=statistic)
                if isinstance(entry, str):
                    start = self._register_name(entry, dim, labels if dim else ())
                    terms.append(InteractionTerm(row, entry_source, start + offset))
                elif entry != 0:
                    terms.append(InteractionTerm(row, entry_source, FIXED, entry))
        return terms

    def _register_name(
        self,
        name: str,
        dim: str | None = None,
        labels: Sequence[str] = (),
        *,
        accepts_scalar: bool = True,
    ) -> int:
        """Return the first index of a name, which is appended to the vector if it is new."""
        if name not in self.parameters:
            self.parameters[name] = Parameter(name, self._size, dim, tuple(labels), accepts_scalar)
            self._size += self.parameters[name].size
        parameter = self.parameters[name]
        if parameter.dim != dim:
            uses = [f"one value per {d}" if d else "one value" for d in (parameter.dim, dim)]
            message = f"{name!r} cannot be tied: it has {uses[0]} and also {uses[1]}"
            raise InputError(message, "invalid_template", name=name)
        return parameter.start

    def _record_symmetric_pair(
        self, pair: LayerPair, source: Source, terms: list[InteractionTerm]
    ) -> None:
        if (pair[::-1], source) in self._symmetric_pairs:
            message = f"beta joins {pair[0]!r} and {pair[1]!r} twice; give one order only"
            raise InputError(message, "invalid_template", layers=pair)
        if terms:
            self._symmetric_pairs.add((pair, source))
