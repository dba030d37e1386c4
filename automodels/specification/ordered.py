"""A declaration on an ordered graph in numeric form: a matrix of coefficients for each class."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from automodels.exceptions import InputError, UnsupportedError
from automodels.families import Family
from automodels.graphs.ordered import OrderedNeighborhood
from automodels.graphs.ordered_kernels import FeatureLayout
from automodels.specification.declaration import Declaration
from automodels.specification.parameters import Parameter, Parameters
from automodels.specification.sign_rules import list_facets
from automodels.specification.structure import (
    FORWARD,
    INTERCEPT,
    InteractionTerm,
    ModelStructure,
    ParameterizedArray,
    Source,
)
from automodels.specification.templates import Entry, Matrix, has_upper_bound, split_formula

CLASS_DIM = "site_class"
_DIMS = {"beta": "direction", "previous": "previous_source", "previous_neighbors": "source"}


class _Coefficient(NamedTuple):
    """A template's entry at one position of the matrices, with its dimension and label."""

    position: tuple[int, int, int]
    entry: Entry
    dim: str
    label: str


class OrderedStructure(ModelStructure):
    """``theta_i = coefficients[class_i] @ features_i``, for one family on an ordered graph.

    It has no `alpha` or `terms` that all sites share. Reading them raises, so that code for
    undirected models cannot return a wrong result.

    Attributes
    ----------
    columns
        The covariate columns, with the graph's ``parent_covariates`` first.
    source_statistics
        The indices of the statistics that are read at the parents.
    layout
        The positions of the features: 1, the `columns`, and for each slot in use the mean of each
        source statistic. In the first slot the means of the parent covariates follow.
    coefficients
        Shape (classes, K, F).
    """

    graph: OrderedNeighborhood
    source_statistics: np.ndarray
    layout: FeatureLayout
    coefficients: ParameterizedArray

    def __init__(
        self, declaration: Declaration, formula_terms: Mapping[str, Sequence[str]]
    ) -> None:
        graph: Any = declaration.graph
        terms = dict.fromkeys(term for terms in formula_terms.values() for term in terms)
        parent_terms = [term for term in graph.parent_covariates if term in terms]
        columns = tuple(
            term for term in dict.fromkeys([*parent_terms, *terms]) if term != INTERCEPT
        )
        if columns and (unknown := set(graph.parent_covariates) - set(columns)):
            name = unknown.pop()
            message = f"parent_covariates has {name!r}, which is not among the terms {columns}"
            raise InputError(message, "unknown_name", name=name, available=columns)
        # The base class is frozen.
        attributes = vars(self)
        attributes.update(layers=declaration.layers, graph=graph, columns=columns, centered=False)
        templates = list(_iter_slot_templates(declaration))
        attributes.update(self._build_layout(templates, len(parent_terms)))
        coefficients = [
            *self._iter_alpha(declaration, formula_terms, parent_terms),
            *self._iter_interactions(declaration, templates),
        ]
        attributes.update(self._index_parameters(coefficients, formula_terms))

    def __repr__(self) -> str:
        return f"OrderedStructure({self.family!r}, {self.graph!r})"

    @property
    def alpha(self) -> NoReturn:
        """Raise, since alpha depends on the class."""
        self.check_undirected()

    @property
    def terms(self) -> NoReturn:
        """Raise, since the interactions depend on the class."""
        self.check_undirected()

    def check_undirected(self) -> NoReturn:
        """Raise UnsupportedError."""
        message = f"this operation needs an undirected model, not one on a {self.graph.description}"
        raise UnsupportedError(message, "unsupported_model")

    @property
    def family(self) -> Family:
        """The family of every site."""
        return self.layers[0].family

    @cached_property
    def max_lag(self) -> int:
        """1 if a field depends on earlier ones, otherwise 0."""
        widths = np.diff(self.layout.starts)
        pairs = zip(self.graph.slots, widths, strict=True)
        return int(any(slot.is_lagged and width for slot, width in pairs))

    @property
    def history_length(self) -> int:
        """The number of earlier fields that a state has before its first field."""
        return self.max_lag * self.graph.history_length

    @property
    def plane_count(self) -> int:
        """The number of planes of each field in a state."""
        return 1 + self.max_lag * self.graph.derived_count

    @cached_property
    def class_structures(self) -> tuple[ModelStructure, ...]:
        """The alpha and terms of each class, without the parent covariates.

        The direction of a term is the index of its slot.
        """
        starts, structures = self.layout.starts, []
        sources = {
            starts[index] + offset: Source(int(statistic), index, FORWARD, int(slot.is_lagged))
            for index, slot in enumerate(self.graph.slots)
            for offset, statistic in enumerate(self.source_statistics)
            if starts[index + 1] > starts[index]
        }
        for site_class in range(len(self.graph.class_labels)):
            matrix = self.coefficients[site_class]
            terms = tuple(
                InteractionTerm(row, sources[feature], int(index), float(fixed))
                for row, feature in np.argwhere(matrix.nonzero_mask).tolist()
                if feature in sources
                for index, fixed in [(matrix.index[row, feature], matrix.fixed[row, feature])]
            )
            shared = self.layers, self.graph, self.parameters, self.columns
            structures.append(ModelStructure(*shared, matrix[:, : starts[0]], terms, False))
        return tuple(structures)

    def _build_layout(
        self, templates: list[tuple[int, Matrix, bool]], parent_term_count: int
    ) -> dict[str, Any]:
        graph, names = self.graph, [slot.name for slot in self.graph.slots]
        slots = {0, *(slot for slot, _, _ in templates)}
        statistics = {
            statistic
            for _, matrix, _ in templates
            for entries in matrix
            for statistic, entry in enumerate(entries)
            if entry != 0
        }
        for name, statistic, _ in graph.regimes:
            if not 0 <= statistic < self.family.size:
                message = (
                    f"regimes has the statistic index {statistic}, but {self.family!r} has "
                    f"{self.family.size} statistics"
                )
                raise InputError(message, "invalid_graph", name="regimes", value=graph.regimes)
            slots.add(names.index(name))
            statistics.add(statistic)
        for index in reversed(range(len(names))):
            if index in slots:
                slots.add(max(graph.slots[index].fallback, 0))
        sources = sorted(statistics or {0})
        widths = [len(sources) * (index in slots) for index in range(len(names))]
        widths[0] += parent_term_count
        starts = np.cumsum([1 + len(self.columns), *widths])
        sizes = [len(thresholds) for _, _, thresholds in graph.regimes]
        padded = np.full((len(sizes), max(sizes, default=0)), np.inf)
        for row, (_, _, thresholds) in zip(padded, graph.regimes, strict=True):
            row[: len(thresholds)] = thresholds
        features = [starts[names.index(name)] + sources.index(i) for name, i, _ in graph.regimes]
        strides = [math.prod(size + 1 for size in sizes[i + 1 :]) for i in range(len(sizes))]
        regimes = list(dict.fromkeys(graph.regime_labels))
        layout = FeatureLayout(
            starts,
            np.array([slot.fallback for slot in graph.slots]),
            np.array(features, np.int64),
            padded,
            np.array(strides, np.int64),
            np.array([regimes.index(label) for label in graph.regime_labels]),
            graph.regime_count,
            len(graph.class_labels) - 1 if graph.root_class else -1,
        )
        return {"layout": layout, "source_statistics": np.array(sources)}

    def _iter_alpha(
        self,
        declaration: Declaration,
        formula_terms: Mapping[str, Sequence[str]],
        parent_terms: list[str],
    ) -> Iterator[_Coefficient]:
        features = {term: index for index, term in enumerate((INTERCEPT, *self.columns))}
        first = self.layout.starts[1] - len(parent_terms)
        constrained_rows = {facet.row for facet in list_facets(self.family)}
        for row, entry in enumerate(declaration.alpha[self.layers[0].name]):
            name = split_formula(entry)[0] if isinstance(entry, str) else ""
            for site_class, label in enumerate(self.graph.class_labels):
                if name not in formula_terms:
                    yield _Coefficient((site_class, row, 0), entry, CLASS_DIM, label)
                    continue
                terms = {term: features[term] for term in formula_terms[name]}
                if row not in constrained_rows and site_class != self.layout.root_class:
                    terms |= {
                        f"{term} of parents": feature
                        for feature, term in enumerate(parent_terms, first)
                        if term in terms
                    }
                for term, feature in terms.items():
                    position = site_class, row, feature
                    yield _Coefficient(position, entry, f"{name}_term", _join_labels(label, term))

    def _iter_interactions(
        self, declaration: Declaration, templates: list[tuple[int, Matrix, bool]]
    ) -> Iterator[_Coefficient]:
        graph, layout, sources = self.graph, self.layout, self.source_statistics.tolist()
        kinds = [slot.template for slot in graph.slots]
        constrained_rows = {facet.row for facet in list_facets(self.family)}
        for site_class, class_label in enumerate(graph.class_labels):
            for index, matrix, is_by_slot in templates:
                slot = graph.slots[index]
                if site_class == layout.root_class:
                    if slot.template != "previous":
                        continue
                elif not graph.has_slot(site_class // graph.regime_count, index):
                    continue
                dim, label = _DIMS[str(slot.template)], _join_labels(class_label, slot.name)
                if is_by_slot or declaration.isotropic or kinds.count(slot.template) == 1:
                    dim, label = CLASS_DIM, class_label
                for (row, statistic), entry in np.ndenumerate(np.array(matrix, object)):
                    if entry == 0:
                        continue
                    if slot.is_signed and row in constrained_rows:
                        message = (
                            f"the weights of {slot.name!r} may be negative, so the entry {entry!r} "
                            f"for the bounded parameter of {self.family.statistic_names[row]} "
                            "must be 0"
                        )
                        raise InputError(message, "invalid_template", name=entry)
                    feature = layout.starts[index] + sources.index(statistic)
                    yield _Coefficient((site_class, row, feature), entry, dim, label)

    def _index_parameters(
        self, coefficients: list[_Coefficient], formula_terms: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        shape = len(self.graph.class_labels), self.family.size, self.layout.starts[-1]
        matrices, by_name = ParameterizedArray.zeros(*shape), {}  # type: ignore[var-annotated]
        for coefficient in coefficients:
            if isinstance(coefficient.entry, str):
                by_name.setdefault(split_formula(coefficient.entry)[0], []).append(coefficient)
            else:
                matrices.fixed[coefficient.position] = coefficient.entry
        items: list[Parameter] = []
        labels_by_dim: dict[str, tuple[str, ...]] = {}
        start, nonpositive_indices = 0, set()
        for name, uses in by_name.items():
            if len(dims := {use.dim for use in uses}) > 1:
                message = f"{name!r} cannot be tied: it has values per {' and per '.join(dims)}"
                raise InputError(message, "invalid_template", name=name)
            dim, labels = dims.pop(), tuple(dict.fromkeys(use.label for use in uses))
            # A Dataset has one set of labels per dimension.
            dim = dim if labels_by_dim.setdefault(dim, labels) == labels else f"{name}_{dim}"
            if labels == ("",):
                items.append(Parameter(name, start))
            else:
                items.append(Parameter(name, start, dim, labels, name not in formula_terms))
            indices = {label: index for index, label in enumerate(labels, start)}
            for use in uses:
                matrices.index[use.position] = indices[use.label]
                if has_upper_bound(use.entry):
                    nonpositive_indices.add(indices[use.label])
            start += len(labels)
        return {
            "coefficients": matrices,
            "parameters": Parameters(tuple(items)),
            "nonpositive_indices": tuple(sorted(nonpositive_indices)),
        }

    @property
    def has_edge_weights(self) -> bool:
        """False: the weights of parents belong to the graph."""
        return False


def _iter_slot_templates(declaration: Declaration) -> Iterator[tuple[int, Matrix, bool]]:
    """Yield the index and non-zero matrix of each slot, and whether the matrix is its own."""
    graph: Any = declaration.graph
    for index, slot in enumerate(graph.slots):
        for template in getattr(declaration, slot.template).values() if slot.template else ():
            is_by_slot = isinstance(template, dict)
            matrix = template[slot.name] if is_by_slot else template
            if any(entry != 0 for entries in matrix for entry in entries):
                yield index, matrix, is_by_slot


def _join_labels(*labels: str) -> str:
    return ": ".join(filter(None, labels))
