"""Derives from a model's structure the inequalities that certify its joint distribution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np

from automodels.constraints.backends import compute_infimum
from automodels.constraints.inequalities import (
    Centering,
    Eigenvalue,
    Inequality,
    Infimum,
    Minimum,
    Term,
    drop_duplicate_rows,
    find_extreme_rows,
    make_bound,
    simplify_inequality,
)
from automodels.constraints.printing import make_covariate_label, make_eigenvalue_label
from automodels.exceptions import InputError
from automodels.families import Family, MixedState
from automodels.graphs import Lattice
from automodels.graphs.eigenvalues import EigenvalueBound, LargestEigenvalue
from automodels.specification.sign_rules import (
    Facet,
    derive_sign_rule,
    get_domain_rays,
    get_rays,
    list_facets,
)
from automodels.specification.structure import FIXED, Layer, ModelStructure, ParameterizedArray


class InfeasibleError(ValueError):
    """No parameter vector satisfies the conditions, which are necessary if ``is_necessary``."""

    def __init__(self, reason: str, is_necessary: bool = False) -> None:
        super().__init__(reason)
        self.is_necessary = is_necessary


class CovariateRows:
    """The covariate rows at which the inequalities must be satisfied, reduced on demand."""

    def __init__(
        self, rows: np.ndarray | Callable[[], Any] | None, columns: tuple[str, ...]
    ) -> None:
        self.rows, self.columns = rows, columns
        self._cache: dict[tuple[bytes, bool], np.ndarray] = {}

    def reduce_rows(self, column_mask: np.ndarray, *, extreme: bool) -> np.ndarray:
        """Return the ``extreme`` or else the distinct rows of the columns in ``column_mask``."""
        if not column_mask.any():
            return np.zeros((1, 0))
        key = (column_mask.tobytes(), extreme)
        if key not in self._cache:
            rows = self.rows() if callable(self.rows) else self.rows
            rows = np.zeros((0, 0)) if rows is None else np.asarray(rows)[:, column_mask]
            rows = rows[np.isfinite(rows).all(axis=1)].astype(float, copy=False)
            if not len(rows):
                name = self.columns[int(column_mask.argmax())]
                message = f"admissibility depends on the covariate {name!r}; pass its values"
                raise InputError(message, "missing_argument", name="covariates", covariate=name)
            self._cache[key] = find_extreme_rows(rows) if extreme else drop_duplicate_rows(rows)
        return self._cache[key]


@dataclass(eq=False)
class _Block:
    """The effect on the natural parameters of ``target`` of ``source`` at ``degree`` sites."""

    target: Layer
    source: Layer
    entries: ParameterizedArray
    degree: float
    direction: int | None
    is_lagged: bool

    def __post_init__(self) -> None:
        target, source = self.target.family, self.source.family
        self.row_rays = get_domain_rays(target) if self.is_lagged else get_rays(target)
        self.column_rays, self.nonzero_mask = get_rays(source), self.entries.nonzero_mask
        self.rule = derive_sign_rule(self.row_rays, self.column_rays, self.nonzero_mask)
        self.cross_term_mask = self.rule.is_cross_term & self.nonzero_mask
        self.has_cross_term = bool(self.cross_term_mask.any())
        # The cross term is 0 where the source is at an atom, so its bound can be added to the entry
        # between the target's square and the source's indicator.
        self.is_bounded_by_indicator = (
            self.has_cross_term
            and isinstance(source, MixedState)
            and self.nonzero_mask[_get_square_row(target), 0]
        )

    def bound_cross_term(self, size: int) -> np.ndarray:
        """Bound ``h y_i y_j`` by ``|h| (y_i^2 + y_j^2) / 2``, for the coefficient of ``-y^2``.

        Return two forms whose minimum is ``-|h| / 2``, or ``-max(h, 0) / 2`` for non-negative y.
        """
        (form,) = self.entries[self.cross_term_mask].to_linear_forms(size)
        rays = (self.row_rays, self.column_rays)
        is_signed = any(end.down[end.has_square].any() for end in rays)
        return np.stack([-form, form * is_signed]) / 2

    def is_sign_necessary(self, row: int, column: int) -> bool:
        """Return whether the wrong sign makes a conditional, or a pair of counts, improper."""
        ends = ((self.target.family, row), (self.source.family, column))
        has_facet = any(get_domain_rays(family).recession[index] for family, index in ends)
        are_counts = all(family.is_discrete for family, _ in ends)
        is_unbounded = self.row_rays.recession[row] and self.column_rays.recession[column]
        return bool(is_unbounded and (has_facet or are_counts))

    def describe_entry(self, labels: tuple[str, ...], row: int, column: int) -> str:
        """Name an entry and its two statistics, for an error message."""
        index, value = self.entries.index[row, column], self.entries.fixed[row, column]
        entry = f"the fixed entry {value:g}" if index == FIXED else labels[index]
        lag = " of an earlier site or time" if self.is_lagged else ""
        return f"{entry}, which joins the statistics {self._name_statistics(row, column)}{lag},"

    def describe_missing_dominator(self, row: int, column: int) -> str:
        """Name the absent entry that would permit a non-zero entry, if there is one."""
        rows, columns = self.row_rays, self.column_rays
        is_missing = np.outer(rows.dominators[row], columns.dominators[column]) & ~self.nonzero_mask
        if not (is_missing.any() and rows.has_infimum and columns.has_infimum):
            return ""
        return f" while the entry between {self._name_statistics(*np.argwhere(is_missing)[0])} is 0"

    def _name_statistics(self, row: int, column: int) -> str:
        target, source = self.target.family, self.source.family
        return f"{target.statistic_names[row]} and {source.statistic_names[column]}"


class Derivation:
    """Derives the inequalities of one structure.

    Parameters
    ----------
    spectral
        Bound the cross terms within a layer by the graph's eigenvalues instead of its degrees. By
        default this is done unless a cross term can be bounded through an indicator.
    convex
        Replace the bounded means of a centered model by their worst-case values.
    """

    def __init__(
        self,
        structure: ModelStructure,
        shape: tuple[int, ...] | None,
        covariates: CovariateRows,
        *,
        spectral: bool | None = None,
        convex: bool = True,
    ) -> None:
        self.structure, self.shape, self.covariates = structure, shape, covariates
        self.size, self.convex = structure.parameters.size, convex
        self.blocks = list(_iter_blocks(structure))
        if spectral is None:
            spectral = not any(block.is_bounded_by_indicator for block in self.blocks)
        self.spectral = spectral

    def derive_inequalities(self) -> list[Inequality]:
        """Return the sign constraints of the interactions, then one inequality per facet."""
        bounds = self._derive_sign_bounds()
        signs = sum((bound.form[:-1] for bound in bounds), np.zeros(self.size))
        return bounds + [
            simplify_inequality(self._derive_facet_inequality(layer, facet), signs)
            for layer in self.structure.layers
            for facet in list_facets(layer.family)
        ]

    def _derive_sign_bounds(self) -> list[Inequality]:
        bounds: dict[int, Inequality] = {}
        for block in self.blocks:
            entries, rule = block.entries, block.rule
            is_constrained = block.nonzero_mask & (rule.must_be_zero | (rule.signs != 0))
            for row, column in np.argwhere(is_constrained):
                index, sign = int(entries.index[row, column]), int(rule.signs[row, column])
                entry = block.describe_entry(self.structure.parameters.labels, row, column)
                is_necessary = block.is_sign_necessary(row, column)
                if rule.must_be_zero[row, column]:
                    condition = block.describe_missing_dominator(row, column)
                    raise InfeasibleError(f"{entry} must be 0{condition}")
                if index == FIXED:
                    if sign * entries.fixed[row, column] < 0:
                        relation = ">=" if sign > 0 else "<="
                        raise InfeasibleError(f"{entry} must be {relation} 0", is_necessary)
                    continue
                bound = bounds.get(index) or make_bound(self.size, index, sign, 0.0, is_closed=True)
                if bound.form[index] != sign:
                    raise InfeasibleError(f"{entry} is tied to an entry of the opposite sign")
                bounds[index] = replace(
                    bound,
                    is_closed=bound.is_closed and not rule.is_strict[row, column],
                    is_necessary=bound.is_necessary or is_necessary,
                )
        return [bounds[index] for index in sorted(bounds)]

    def _derive_facet_inequality(self, layer: Layer, facet: Facet) -> Inequality:
        row, sign, limit = facet
        alpha = self.structure.alpha[layer.rows.start + row]
        forms = sign * alpha.to_linear_forms(self.size)
        forms[0, -1] -= sign * limit
        terms: list[Term] = []
        column_mask = alpha.nonzero_mask[1:]
        if has_covariates := column_mask.any():
            rows = self.covariates.reduce_rows(column_mask, extreme=True)
            label = make_covariate_label(alpha, sign)
            terms.append(Minimum(1.0, rows @ forms[1:][column_mask], label=label))

        layer_blocks = [block for block in self.blocks if block.target is layer]
        row_blocks = [block for block in layer_blocks if block.nonzero_mask[row].any()]
        for block in row_blocks:
            terms += self._bound_neighbor_term(block, row, sign)
        is_square = row == _get_square_row(layer.family)
        cross_blocks = [block for block in layer_blocks if is_square and block.has_cross_term]
        terms += self._bound_cross_terms(layer, cross_blocks)

        is_sharp = all(block.source.family.has_infimum for block in row_blocks)
        is_attained = self._has_complete_site and not (has_covariates or self.structure.centered)
        return Inequality(
            forms[0],
            tuple(terms),
            intercept=int(alpha.index[0]),
            intercept_limit=None if has_covariates else limit,
            is_necessary=not cross_blocks and (not row_blocks or (is_sharp and is_attained)),
        )

    @cached_property
    def _has_complete_site(self) -> bool:
        """Whether some site is known to have all its neighbors, none of them conditioned on."""
        graph = self.structure.graph
        if not isinstance(graph, Lattice):
            return not graph.directions
        return self.shape is None or bool((np.array(self.shape) > 4 * np.array(graph.reach)).all())

    def _bound_neighbor_term(self, block: _Block, row: int, sign: int) -> list[Term]:
        """Return the minimum over the neighbors' values, and the term that centering adds."""
        family, rays, degree = block.source.family, block.column_rays, block.degree
        forms = sign * block.entries[row].to_linear_forms(self.size)
        nonzero_mask = block.nonzero_mask[row]
        vertex_forms = family.polyhedron.vertices @ forms
        is_bounded = rays.is_bounded_below(sign * block.rule.signs[row])[nonzero_mask].all()
        is_square = row == _get_square_row(block.target.family)
        term: Term = Infimum(degree, forms, family)
        if is_square and block.is_bounded_by_indicator and not self.spectral:
            bounds = family.polyhedron.vertices[:, :1] * block.bound_cross_term(self.size)[:, None]
            term = Minimum(degree, np.concatenate(vertex_forms + bounds))
        elif not family.has_infimum or (is_bounded and _is_polyhedral(family, tuple(nonzero_mask))):
            term = Minimum(degree, vertex_forms)
        if block.is_lagged or not self.structure.centered:
            return [term]
        if self.convex and not rays.is_unbounded[nonzero_mask].any():
            return [term, Minimum(degree, -vertex_forms)]
        alpha = self.structure.alpha[block.source.rows]
        column_mask = alpha.nonzero_mask[:, 1:].any(axis=0)
        design = np.insert(self.covariates.reduce_rows(column_mask, extreme=False), 0, 1.0, axis=1)
        alpha_forms = alpha.to_linear_forms(self.size)[:, np.append(True, column_mask)]
        return [term, Centering(degree, forms, family, alpha_forms, design)]

    def _bound_cross_terms(self, layer: Layer, blocks: list[_Block]) -> Iterator[Term]:
        """Yield the terms that the cross terms of ``blocks`` add to the square of ``layer``."""
        graph = self.structure.graph
        forms = np.zeros((len(graph.directions), self.size + 1))
        for block in blocks:
            if self.spectral and block.source is layer:
                entries = block.entries[block.cross_term_mask]
                (forms[block.direction],) = entries.to_linear_forms(self.size)
            elif self.spectral or not block.is_bounded_by_indicator:
                yield Minimum(block.degree / 2, 2 * block.bound_cross_term(self.size))
        if not forms.any():
            return
        rays = get_rays(layer.family)
        if rays.down[rays.has_square].any():
            mask = forms.any(axis=0)
            bound = graph.bound_largest_eigenvalue(forms[:, mask], self.shape)
            couplings = np.flatnonzero(mask)[:, None] == np.arange(self.size + 1)
            yield from _make_eigenvalue_terms(bound, couplings.astype(float))
            return
        # For non-negative statistics only positive couplings count, each at its largest eigenvalue.
        eigenvalues = sum(rows.max(axis=0) for rows in graph.spectrum(self.shape))
        eigenvalues = np.minimum(eigenvalues, graph.max_degrees.sum(axis=1))
        for eigenvalue, form in zip(eigenvalues, forms, strict=True):
            yield Minimum(eigenvalue / 2, np.stack([-form, 0 * form]))


def _get_square_row(family: Family) -> int | None:
    return family.polyhedron.root[1] if family.polyhedron.root else None


@cache
def _is_polyhedral(family: Family, nonzero_mask: tuple[bool, ...]) -> bool:
    """Return whether the vertices attain the infimum for all weights within ``nonzero_mask``.

    The vertices always give a valid bound, a smoother transform and a simpler formula. Random
    weights therefore suffice: a false positive would only make the set smaller.
    """
    rays, rng = get_rays(family), np.random.default_rng(0)
    shape = (256, family.size)
    weights = rng.normal(size=shape) * rng.lognormal(size=shape) * nonzero_mask
    weights = np.where(rays.is_unbounded, np.where(rays.up, 1, -1) * np.abs(weights), weights)
    vertex_minima = (weights @ family.polyhedron.vertices.T).min(axis=1)
    return bool((np.minimum(compute_infimum(family, weights), 0) <= vertex_minima + 1e-10).all())


def _make_eigenvalue_terms(bound: EigenvalueBound, couplings: np.ndarray) -> list[Term]:
    label = make_eigenvalue_label(couplings)
    if isinstance(bound, LargestEigenvalue):
        return [Eigenvalue(0.5, couplings, bound, label=label)]
    terms = []
    for rows in bound:
        forms = -rows @ couplings
        # The hull of thousands of frequencies is worth computing only if it is a line segment.
        is_segment = np.count_nonzero(np.ptp(forms, axis=0)) <= 1
        reduce_rows = find_extreme_rows if is_segment else drop_duplicate_rows
        terms.append(Minimum(0.5, reduce_rows(forms)))
    if all(len(term.forms) <= 2 for term in terms):
        return list(map(_normalize_term, terms))
    return [replace(term, label=label) for term in terms]


def _normalize_term(term: Minimum) -> Minimum:
    """Scale the forms in one parameter to 1, so that the terms of unequal sides can be summed."""
    if np.count_nonzero(term.forms.any(axis=0)) != 1:
        return term
    scale = np.abs(term.forms).max()
    return Minimum(term.weight * scale, np.round(term.forms / scale, 14))


def _iter_parent_blocks(structure: ModelStructure) -> Iterator[_Block]:
    """Yield a block per slot of one class of an ordered model.

    As for the previous field, theta only has to be in its domain for all values of the parents.
    """
    (layer,), size = structure.layers, structure.n_statistics
    constrained_rows = {facet.row for facet in list_facets(layer.family)}
    by_slot: dict[int, ParameterizedArray] = {}
    for row, source, index, fixed in structure.terms:
        if row in constrained_rows:
            entries = by_slot.setdefault(source.direction, ParameterizedArray.zeros(size, size))
            entries.index[row, source.statistic] = index
            entries.fixed[row, source.statistic] = fixed
    for slot, entries in by_slot.items():
        yield _Block(layer, layer, entries, 1.0, slot, True)


def _iter_blocks(structure: ModelStructure) -> Iterator[_Block]:
    unbounded = [family for family in structure.families if get_rays(family).is_unbounded.any()]
    if not unbounded:
        # The natural domain is then all of R^k, so no interaction of any kind is constrained.
        return
    if structure.graph.is_ordered:
        yield from _iter_parent_blocks(structure)
        return
    if structure.has_edge_weights or not structure.is_markov_field:
        message = (
            "the admissible set of a model with edge weights or with a directed term of lag 0 is "
            f"known only for bounded statistics, but those of {unbounded[0]!r} are unbounded"
        )
        raise InputError(message, "unsupported_model", family=unbounded[0])
    matrices: list[tuple[ParameterizedArray, float, int | None, bool]] = [
        (structure.coupling, 1.0, None, False),
        (structure.previous, 1.0, None, True),
    ]
    for direction, degrees in enumerate(structure.graph.max_degrees):
        beta = structure.beta[direction]
        for side, matrix in enumerate((beta, beta.T)):
            matrices += [
                (matrix, degrees[side], direction, False),
                (structure.previous_neighbors[direction, side], degrees[side], direction, True),
            ]
    for matrix, degree, index, is_lagged in matrices:
        for target, source in product(structure.layers, repeat=2):
            entries = matrix[target.rows, source.rows]
            if degree > 0 and entries.nonzero_mask.any():
                yield _Block(target, source, entries, float(degree), index, is_lagged)
