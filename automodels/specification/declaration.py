"""The validated arguments of an auto-model: families, a graph and templates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

from automodels.exceptions import InputError
from automodels.families import Categorical, Family
from automodels.graphs import Neighborhood
from automodels.specification import templates
from automodels.specification.structure import Layer
from automodels.specification.templates import Entry, Matrix
from automodels.utils.validation import validate_memory

SINGLE_LAYER = "x"
ACROSS_EDGES = "neighbors"
# The Python objects of one free entry: its name, its Parameter and its two interaction terms.
_BYTES_PER_ENTRY = 2_000

type LayerPair = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Declaration:
    """Validated templates, keyed by layer or by pair of layers.

    Attributes
    ----------
    has_named_layers
        Whether the families are a dict, so that the data is a Dataset.
    beta
        Interactions along edges; the first layer of a pair is at the edge's source.
    coupling
        Interactions between two layers at one site.
    previous, previous_neighbors
        The effect on the first layer of a pair of the second one, one time step earlier.
    """

    layers: tuple[Layer, ...]
    has_named_layers: bool
    graph: Neighborhood
    alpha: dict[str, tuple[Entry, ...]]
    beta: dict[LayerPair, Matrix | dict[str, Matrix]]
    coupling: dict[LayerPair, Matrix]
    previous: dict[LayerPair, Matrix]
    previous_neighbors: dict[LayerPair, Matrix]
    isotropic: bool
    centered: bool
    formulas: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        formulas: dict[str, str | None] = {}
        for entry in (entry for vector in self.alpha.values() for entry in vector):
            if isinstance(entry, str):
                name, formula = templates.split_formula(entry)
                if formulas.setdefault(name, formula) != formula:
                    message = f"{name!r} is tied in alpha, so it needs the same formula everywhere"
                    raise InputError(message, "invalid_template", name=name)
        explicit = {name: formula for name, formula in formulas.items() if formula is not None}
        object.__setattr__(self, "formulas", explicit)

    @cached_property
    def families(self) -> dict[str, Family]:
        """The family of each layer, by name."""
        return {layer.name: layer.family for layer in self.layers}

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments from which `make_declaration` rebuilds this declaration."""
        beta: dict[Any, Any] = {
            first if first == second else (first, second, ACROSS_EDGES): template
            for (first, second), template in self.beta.items()
        }
        by_layer: dict[str, Any] = {
            "family": dict(self.families),
            "alpha": self.alpha,
            "beta": beta | self.coupling,
            "previous": self.previous,
            "previous_neighbors": self.previous_neighbors,
        }
        if not self.has_named_layers:
            by_layer = {key: next(iter(value.values()), 0) for key, value in by_layer.items()}
        flags = {"isotropic": self.isotropic, "centered": self.centered}
        return {**by_layer, "graph": self.graph, **flags}


def make_declaration(
    family: Family | Mapping[str, Family],
    graph: Neighborhood,
    alpha: Any = None,
    beta: Any = None,
    *,
    previous: Any = 0,
    previous_neighbors: Any = 0,
    isotropic: bool = False,
    centered: bool | None = None,
) -> Declaration:
    """Validate the arguments of ``AutoModel``, and use defaults for the omitted templates."""
    if not isinstance(graph, Neighborhood):
        message = f"the graph must be an am.Lattice or an am.Graph, not {graph!r}"
        raise InputError(message, "invalid_type", name="graph", value=graph)
    if centered is None:
        is_reference_coded = isinstance(family, Categorical) and not family.mark_first_category
        centered = is_reference_coded and alpha is None and beta is None and not graph.is_ordered
    is_named = isinstance(family, Mapping)
    families = dict(family) if isinstance(family, Mapping) else {SINGLE_LAYER: family}
    layers = _stack_layers(families)
    _check_graph_kind(families, graph, bool(centered))

    def key_by_layer(template: Any, argument: str) -> dict[Any, Any]:
        if not is_named:
            return {SINGLE_LAYER: template}
        if isinstance(template, int) and template == 0:
            return {}
        if not isinstance(template, Mapping):
            message = f"with several families, {argument} is a dict keyed by {list(families)}"
            raise InputError(message, "invalid_template", argument=argument, layers=list(families))
        return dict(template)

    def read_pairs(by_key: dict[Any, Any], argument: str) -> dict[LayerPair, Matrix]:
        pairs = _key_by_pair(by_key, families, argument)
        return {
            (first, second): templates.read_matrix(
                value, families[first], families[second], argument
            )
            for (first, second), value in pairs.items()
        }

    vectors = {
        name: templates.make_default_vector(layer_family, f"{name}_" if is_named else "")
        for name, layer_family in families.items()
    }
    if alpha is not None:
        vectors |= key_by_layer(alpha, "alpha")
    if unknown := set(vectors) - set(families):
        key = unknown.pop()
        message = f"alpha has the key {key!r}; the layers are {list(families)}"
        raise InputError(message, "unknown_name", name=key, available=list(families))

    if beta is None:
        interactions = _make_default_beta(families, graph, is_named)
    else:
        interactions = key_by_layer(beta, "beta")
    couplings = {
        key: interactions.pop(key)
        for key in list(interactions)
        if isinstance(key, tuple) and len(key) == 2 and key[0] != key[1]
    }
    edge_templates = {
        key[:2] if isinstance(key, tuple) and key[2:] == (ACROSS_EDGES,) else key: template
        for key, template in interactions.items()
    }
    return Declaration(
        layers=layers,
        has_named_layers=is_named,
        graph=graph,
        alpha={name: templates.read_vector(vectors[name], families[name]) for name in families},
        beta={
            (first, second): templates.read_by_direction(
                template, families[first], families[second], graph.directions
            )
            for (first, second), template in _key_by_pair(edge_templates, families, "beta").items()
        },
        coupling=read_pairs(couplings, "beta"),
        previous=read_pairs(key_by_layer(previous, "previous"), "previous"),
        previous_neighbors=read_pairs(
            key_by_layer(previous_neighbors, "previous_neighbors"), "previous_neighbors"
        ),
        isotropic=bool(isotropic),
        centered=bool(centered),
    )


def _check_graph_kind(families: dict[str, Family], graph: Neighborhood, centered: bool) -> None:
    """Raise if the model needs an ordered graph and has an undirected one, or the reverse."""
    if graph.is_ordered and (centered or list(families) != [SINGLE_LAYER]):
        message = "a model on an ordered graph takes a single family, and cannot be centered"
        raise InputError(message, "unsupported_model")
    for family in () if graph.is_ordered else families.values():
        if len(family.factors) > 1:
            raise InputError(
                f"{family!r} is not an exponential family, so it defines no undirected model",
                "unsupported_model",
                ["use am.MixedState, or an am.MultiscaleLattice or am.OrderedGraph"],
            )


def _stack_layers(families: dict[str, Family]) -> tuple[Layer, ...]:
    if not families:
        raise InputError("the dict of families is empty", "invalid_family")
    layers, start = [], 0
    for name, family in families.items():
        if not isinstance(family, Family):
            message = f"a family is an object such as am.Normal(), not {family!r}"
            raise InputError(message, "invalid_type", name="family", value=family)
        layers.append(Layer(name, family, slice(start, start + family.size)))
        start += family.size
    return tuple(layers)


def _key_by_pair(by_key: dict[Any, Any], families: dict[str, Family], argument: str) -> dict:
    pairs = {}
    for key, template in by_key.items():
        pair = key if isinstance(key, tuple) else (key, key)
        if len(pair) != 2 or not set(pair) <= set(families):
            message = f"{argument} has the key {key!r}; the layers are {list(families)}"
            raise InputError(message, "unknown_name", name=key, available=list(families))
        pairs[pair] = template
    return pairs


def _make_default_beta(
    families: dict[str, Family], graph: Neighborhood, is_named: bool
) -> dict[Any, Any]:
    beta: dict[Any, Any] = {}
    if graph.directions:
        for name, family in families.items():
            beta[name] = templates.make_default_matrix(
                family,
                family,
                symmetric=not all(graph.oriented),
                prefix=f"{name}_" * is_named,
                is_ordered=graph.is_ordered,
            )
    # The number of couplings is quadratic in the number of layers.
    coupling_count = math.comb(sum(family.size for family in families.values()), 2)
    validate_memory(
        f"the default beta of {len(families):,} layers",
        _BYTES_PER_ENTRY * coupling_count,
        "pass a beta that couples fewer layers",
    )
    for first, second in combinations(families, 2):
        beta[first, second] = templates.make_default_matrix(
            families[first], families[second], symmetric=False, prefix=f"{first}_{second}_"
        )
    return beta
