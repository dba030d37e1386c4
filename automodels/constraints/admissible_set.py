"""The admissible set of a model: its inequalities, membership, interior points and transform."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from automodels.constraints.backends import TENSOR
from automodels.constraints.bijections import ConvexBijection, EmptyInteriorError
from automodels.constraints.derivation import CovariateRows, Derivation, InfeasibleError
from automodels.constraints.evaluation import ConstraintSystem
from automodels.constraints.inequalities import (
    Centering,
    Eigenvalue,
    Inequality,
    collect_bounds,
    make_bound,
)
from automodels.constraints.printing import InequalityFormatter
from automodels.constraints.transform import ConstraintTransform
from automodels.exceptions import InputError
from automodels.specification.sign_rules import list_facets
from automodels.specification.structure import FIXED, ModelStructure

_MAX_PRINTED_VALUES = 8
_RELATIVE_MARGIN = 0.1
_LINE_SEARCH_FRACTIONS = np.geomspace(1e-5, 1, 234)  # 5% apart
_MAX_HALVINGS = 60


class AdmissibleSet:
    """The parameter vectors that are certified to define a joint distribution.

    Parameters
    ----------
    structure
        The bound declaration.
    shape
        The shape of one field, or None for a set that is valid at every size.
    covariate_rows
        The values ``(n, len(structure.columns))`` at which the set must be valid. Incomplete rows
        are ignored. They are read only if a constrained natural parameter has covariates.

    Attributes
    ----------
    is_convex
        False only if a constrained natural parameter is centered on an unbounded mean.
    has_eigenvalue_terms
        Whether each evaluation solves an eigenvalue problem, which `localize_eigenvalues` avoids.
    convex_bijection
        The map onto the set without its centering terms, which is the whole set if it is convex.

    Raises
    ------
    ValueError
        If the set has an empty interior.
    """

    def __init__(
        self,
        structure: ModelStructure,
        shape: Sequence[int] | None = None,
        covariate_rows: np.ndarray | Callable[[], Any] | None = None,
    ) -> None:
        self.structure, self.size = structure, structure.parameters.size
        self.shape = None if shape is None else tuple(shape)
        self._covariates = CovariateRows(covariate_rows, structure.columns)
        self._formatter = InequalityFormatter(structure)
        self._explicit_bounds = [
            make_bound(self.size, index, -1, 0.0, is_closed=True)
            for index in structure.nonpositive_indices
        ]
        try:
            derived = self._derive_inequalities(structure.class_structures)
            self._set_inequalities(derived + self._explicit_bounds)
        except InfeasibleError as error:
            status = "admissible" if error.is_necessary else "certified as admissible"
            message = f"the template can never be {status}: {error}"
            raise InputError(message, "invalid_template", is_necessary=error.is_necessary) from None

    def _derive_inequalities(
        self, structures: Iterable[ModelStructure], **options: Any
    ) -> list[Inequality]:
        derivations = (
            Derivation(part, self.shape, self._covariates, **options) for part in structures
        )
        return [item for derivation in derivations for item in derivation.derive_inequalities()]

    def _set_inequalities(self, inequalities: list[Inequality]) -> None:
        """Store the distinct, non-constant inequalities, or raise `InfeasibleError`."""
        distinct: dict[object, Inequality] = {}
        for item in inequalities:
            if item.parameter_mask.any():
                distinct.setdefault(item if item.terms else (item.form + 0.0).tobytes(), item)
                continue
            (slack,) = ConstraintSystem([item], self.size).compute_slacks(np.zeros(self.size))
            if not slack > 0:
                reason = f"its fixed entries violate {self._formatter.format_inequality(item)}"
                raise InfeasibleError(reason, _proves_inadmissible(item, slack))
        self._inequalities = list(distinct.values())
        self._system = ConstraintSystem(self._inequalities, self.size)
        self._transform: ConstraintTransform | None = None
        terms = [term for item in self._inequalities for term in item.terms]
        self.is_convex = not any(isinstance(term, Centering) for term in terms)
        self.has_eigenvalue_terms = any(isinstance(term, Eigenvalue) for term in terms)
        try:
            concave = list(map(_drop_centering, self._inequalities))
            self.convex_bijection = ConvexBijection(concave, self.size)
        except EmptyInteriorError as error:
            (conflicting,) = error.args
            text = " and ".join(self._formatter.format_conditions(conflicting))
            is_necessary = all(item.is_necessary for item in conflicting)
            raise InfeasibleError(f"no values satisfy {text} strictly", is_necessary) from None

    def with_bounds(self, lower: ArrayLike, upper: ArrayLike) -> AdmissibleSet:
        """Return the intersection with a box, such as a prior's support. Limits may be infinite."""
        added = [
            make_bound(self.size, index, sign, float(limit), is_closed=True)
            for sign, limits, current in zip((1, -1), (lower, upper), self.bounds, strict=True)
            for index, limit in enumerate(np.broadcast_to(limits, self.size))
            if sign * limit > sign * current[index]
        ]
        subset = copy.copy(self)
        subset._explicit_bounds = self._explicit_bounds + added
        try:
            subset._set_inequalities(self._inequalities + added)
        except InfeasibleError as error:
            message = f"the bounds leave no admissible parameters: {error}"
            raise InputError(message, "invalid_prior", lower=lower, upper=upper) from None
        return subset

    def without_interactions(self) -> AdmissibleSet:
        """Return the set of the model with independent sites."""
        structure = replace(self.structure, terms=(), centered=False)
        return AdmissibleSet(structure, self.shape, self._covariates.rows)

    def localize_eigenvalues(self, mean: np.ndarray, covariance: np.ndarray) -> AdmissibleSet:
        """Return a subset for a sampler, in which polyhedra replace the eigenvalue terms.

        A term is kept if its polyhedron would exclude more than 0.5% of the admissible mass of
        N(mean, covariance). The subset may have more inequalities.
        """
        # scipy.spatial is slow to import.
        from automodels.constraints.localization import localize_inequality

        subset = copy.copy(self)
        parts = (localize_inequality(item, mean, covariance) for item in self._inequalities)
        subset._set_inequalities([inequality for part in parts for inequality in part])
        return subset

    @property
    def inequalities(self) -> tuple[str, ...]:
        """The text of each strict inequality, in the order of the slacks."""
        return tuple(map(self._formatter.format_inequality, self._inequalities))

    def format_conditions(self, *, latex: bool = False) -> tuple[str, ...]:
        """Return the conditions for display, with one line for a sign that all directions share."""
        return self._formatter.format_conditions(self._inequalities, latex=latex)

    @property
    def incidence_matrix(self) -> np.ndarray:
        """Booleans (m, p): whether each parameter occurs in each inequality."""
        rows = [inequality.parameter_mask for inequality in self._inequalities]
        return np.array(rows, bool).reshape(len(rows), self.size)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits of each parameter that do not depend on the others."""
        return collect_bounds(self._inequalities, self.size)

    def compute_slacks(self, vectors: ArrayLike) -> np.ndarray:
        """Return the left side (..., m) of each inequality at ``vectors`` (..., p)."""
        return self._system.compute_slacks(np.asarray(vectors, float))

    def compute_cuts(self, vector: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return finite ``(normals, offsets)`` with ``compute_slacks(u) <= normals @ u + offsets``.

        They are tight at ``vector`` where its slacks are finite. If the set is not convex, they are
        only tangents at ``vector``.
        """
        tangents = self._system.compute_tangents(np.asarray(vector, float))
        return tangents[:, :-1], tangents[:, -1]

    def is_interior(self, vectors: ArrayLike) -> np.ndarray:
        """Return whether all slacks of each of ``vectors`` (..., p) are positive."""
        return self._system.is_interior(np.asarray(vectors, float))

    def is_admissible(self, vector: ArrayLike) -> bool:
        """Return whether ``vector`` is certified, in the interior or on a face such as e = 0."""
        return self._find_violation(np.asarray(vector, float)) is None

    def check_admissible(self, vector: ArrayLike) -> None:
        """Raise a ValueError that names the violated inequality if ``vector`` is not admissible."""
        if message := self._find_violation(np.asarray(vector, float)):
            raise InputError(message, "inadmissible_parameters", vector=vector)

    def build_membership_test(self, vectors: Any) -> Any:
        """Test tensors (..., p) for the interior and, in a convex set, for the closed faces."""
        if not self.is_convex:
            from automodels.constraints.ops import VectorPredicate

            return VectorPredicate(self.is_interior)(vectors)
        slacks = self._system.compute_slacks(pt.as_tensor(vectors), TENSOR)
        is_closed = np.array([inequality.is_closed for inequality in self._inequalities], bool)
        return pt.switch(is_closed, slacks >= 0, slacks > 0).all(axis=-1)

    def _find_violation(self, vector: np.ndarray) -> str | None:
        if vector.shape != (self.size,):
            raise InputError(
                f"the vector has shape {vector.shape}, not ({self.size},)",
                "shape_mismatch",
                expected=(self.size,),
                actual=vector.shape,
            )
        if not (is_finite := np.isfinite(vector)).all():
            return f"parameters must be finite: {self._format_values(vector, ~is_finite)}"
        if self.is_interior(vector):
            return None
        for bound in self._explicit_bounds:
            if bound.form @ np.append(vector, 1.0) < 0:
                text = self._formatter.format_inequality(bound, allow_equality=True)
                values = self._format_values(vector, bound.parameter_mask)
                return f"the parameters violate the bound {text}: {values}"
        message = self._find_submodel_violation(vector, spectral=True)
        # An eigenvalue bound that is valid at every size can be weaker than the degree bound.
        return message and self._find_submodel_violation(vector, spectral=False) and message

    def _find_submodel_violation(self, vector: np.ndarray, *, spectral: bool) -> str | None:
        """Check ``vector`` in the model that lacks the interactions at which it is 0."""
        submodels = (
            replace(part, terms=tuple(term for term in part.terms if term.get_coefficient(vector)))
            for part in self.structure.class_structures
        )
        try:
            inequalities = self._derive_inequalities(submodels, spectral=spectral, convex=False)
        except InfeasibleError as error:
            return f"the parameters are not certified as admissible: {error}"
        slacks = ConstraintSystem(inequalities, self.size).compute_slacks(vector)
        for inequality, slack in zip(inequalities, slacks, strict=True):
            if slack > 0:
                continue
            status = "certified as admissible: they violate the sufficient condition"
            if _proves_inadmissible(inequality, slack):
                status = "admissible: they violate"
            text = self._formatter.format_inequality(inequality, allow_equality=True)
            if not inequality.is_bound:
                text += f", whose left side is {slack:.6g}"
            values = self._format_values(vector, inequality.parameter_mask)
            return f"the parameters are not {status} {text}" + (values and f" ({values})")
        return None

    def _format_values(self, vector: np.ndarray, mask: np.ndarray) -> str:
        labels, indices = self.structure.parameters.labels, np.flatnonzero(mask)
        texts = [f"{labels[i]} = {vector[i]:.6g}" for i in indices[:_MAX_PRINTED_VALUES]]
        return ", ".join(texts + ["..."] * (len(indices) > _MAX_PRINTED_VALUES))

    def find_interior_point(self) -> np.ndarray:
        """Return an interior vector that is not close to the boundary."""
        vector, _ = self.convex_bijection.constrain_vectors(np.zeros(self.size))
        return self.move_to_interior(vector)

    def move_to_interior(self, vector: ArrayLike) -> np.ndarray:
        """Return a copy of ``vector`` if it is interior, and otherwise a nearby interior vector."""
        vector = np.array(vector, float)
        if not np.isfinite(vector).all():
            message = f"the parameters {vector} must be finite"
            raise InputError(message, "invalid_values", value=vector)
        if self.is_interior(vector):
            return vector
        scales = [_estimate_scales(part, vector) for part in self.structure.class_structures]
        margins = _RELATIVE_MARGIN * np.min(scales, axis=0)
        target = self.convex_bijection.enforce_margins(vector, margins)
        if not self.is_convex:
            target = self._shrink_interactions(target)
        path = target + (1 - _LINE_SEARCH_FRACTIONS[:, None]) * (vector - target)
        # The second interior point, because the first may be arbitrarily close to the boundary.
        return path[self.is_interior(path)][:2][-1]

    def _shrink_interactions(self, vector: np.ndarray) -> np.ndarray:
        """Halve the interactions and double the constrained intercepts until all slacks are > 0."""
        alpha = self.structure.alpha
        factors = np.where(np.isin(np.arange(self.size), alpha.index), 1, 0.5)
        for layer in self.structure.layers:
            for row, sign, _ in list_facets(layer.family):
                index = alpha.index[layer.rows.start + row, 0]
                if index != FIXED and sign * vector[index] > 0:
                    factors[index] = 2
        for _ in range(_MAX_HALVINGS):
            if self.is_interior(vector):
                return vector
            vector = self.convex_bijection.enforce_margins(vector * factors, np.abs(vector) / 10)
        message = "found no admissible parameters for this centered model; free its fixed entries"
        raise InputError(message, "invalid_template")

    @property
    def transform(self) -> ConstraintTransform:
        """The map from unconstrained space onto the interior."""
        self._transform = self._transform or ConstraintTransform(self)
        return self._transform

    def constrain_values(self, free: ArrayLike) -> np.ndarray:
        """Map unconstrained arrays (..., p) onto the interior."""
        return self.transform.constrain_values(free)[0]

    def unconstrain_values(self, vector: ArrayLike) -> np.ndarray:
        """Invert `constrain_values`. The result is not finite outside the interior."""
        return self.transform.unconstrain_values(vector)


def _proves_inadmissible(inequality: Inequality, slack: float) -> bool:
    """Return whether there is certainly no joint distribution; at a slack of 0 there may be one."""
    return inequality.is_necessary and bool(slack < 0 or inequality.parameter_mask.sum() <= 1)


def _drop_centering(inequality: Inequality) -> Inequality:
    terms = tuple(term for term in inequality.terms if not isinstance(term, Centering))
    return replace(inequality, terms=terms)


def _estimate_scales(structure: ModelStructure, vector: np.ndarray) -> np.ndarray:
    """Return the larger of each entry's magnitude and the scale that the intercepts imply."""
    intercepts = np.abs(structure.alpha.resolve_entries(vector)[:, 0])
    rates = np.ones(structure.n_statistics)
    for layer in structure.layers:
        layer_rates, layer_intercepts = rates[layer.rows], intercepts[layer.rows]
        for row, _, limit in list_facets(layer.family):
            if limit == 0 and layer_intercepts[row] > 0:
                layer_rates[row] = layer_intercepts[row]
        if (pair := layer.family.polyhedron.root) is not None:
            layer_rates[pair[0]] = np.sqrt(layer_rates[pair[1]])
    scales = np.full(len(vector) + 1, np.inf)  # the last element receives the fixed entries
    np.minimum.at(scales, structure.alpha.index, rates[:, None])
    graph = structure.graph
    degree = len(graph.directions) if graph.is_ordered else graph.max_degrees.sum()
    products = np.outer(rates, rates) / max(degree, 1)
    for row, source, index, _ in structure.terms:
        scales[index] = min(scales[index], products[row, source.statistic])
    return np.maximum(np.abs(vector), scales[:FIXED])
