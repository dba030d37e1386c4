"""The map from unconstrained space onto an admissible set, whether or not the set is convex."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from automodels.constraints.backends import NUMPY, TENSOR, Array, Backend
from automodels.specification.structure import FIXED

if TYPE_CHECKING:
    from automodels.constraints.admissible_set import AdmissibleSet


class ConstraintTransform:
    """Maps unconstrained vectors onto a convex base set, and from there onto the admissible set.

    A convex set is its own base. Otherwise the base constrains only alpha and the signs of the
    interactions. At fixed alpha, each slack is then its value without interactions times
    ``1 - g``, where the gauge g is proportional to the interactions. Dividing them by ``1 + g``,
    for the largest g, maps the base onto the set.

    Attributes
    ----------
    base
        The bijection onto the base set.
    scaled_mask
        True for the parameters that are divided by ``1 + g``.
    needs_rejection
        Whether a fixed interaction or a bound breaks the proportionality. The map is then onto the
        base, and a sampler must reject the vectors outside ``admissible_set``.
    """

    def __init__(self, admissible_set: AdmissibleSet) -> None:
        self.admissible_set, self.base = admissible_set, admissible_set.convex_bijection
        self.scaled_mask, self.needs_rejection = np.zeros(admissible_set.size, bool), False
        if admissible_set.is_convex:
            return
        structure, incidence = admissible_set.structure, admissible_set.incidence_matrix
        point = admissible_set.find_interior_point()
        is_alpha = np.isin(np.arange(admissible_set.size), structure.alpha.index)
        slacks = admissible_set.compute_slacks(point * is_alpha)
        self._is_inactive, is_sign = slacks > 0, (slacks == 0) & (incidence.sum(axis=1) == 1)
        self.needs_rejection = not (self._is_inactive | is_sign).all() or any(
            term.index == FIXED or is_alpha[term.index] for term in structure.terms
        )
        if not self.needs_rejection:
            self.scaled_mask = incidence[self._is_inactive].any(axis=0) & ~is_alpha
        signs = np.sign(point) * (incidence[is_sign].any(axis=0) & ~is_alpha)
        lower, upper = admissible_set.bounds
        lower[self.scaled_mask], upper[self.scaled_mask] = -np.inf, np.inf
        lower = np.where(signs > 0, np.maximum(lower, 0), lower)
        upper = np.where(signs < 0, np.minimum(upper, 0), upper)
        self.base = admissible_set.without_interactions().with_bounds(lower, upper).convex_bijection

    @np.errstate(all="ignore")
    def constrain_values(self, inputs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Map arrays (..., p) into the set; also return the log-Jacobian, ignoring rejection."""
        vectors, log_jacobian = self.base.constrain_vectors(np.asarray(inputs, float))
        vectors, log_factor = self.scale_interactions(vectors, self.compute_gauge(vectors))
        return vectors, log_jacobian + log_factor

    @np.errstate(all="ignore")
    def unconstrain_values(self, vectors: ArrayLike) -> np.ndarray:
        """Invert `constrain_values`. The result is not finite outside the interior."""
        vectors = np.asarray(vectors, float)
        vectors, _ = self.scale_interactions(vectors, -self.compute_gauge(vectors))
        return self.base.unconstrain_vectors(vectors)

    @np.errstate(all="ignore")
    def compute_jacobian(self, inputs: np.ndarray) -> np.ndarray:
        """Return the Jacobian (p, p) of `constrain_values` at one unconstrained vector."""
        vector, _ = self.base.constrain_vectors(inputs)
        divisors = 1 + self.scaled_mask * self.compute_gauge(vector)
        rates = self.scaled_mask * vector / divisors**2
        jacobian = np.diag(1 / divisors) - np.outer(rates, self.compute_gauge_gradient(vector))
        return jacobian @ self._base_jacobian_function(np.tile(inputs, (len(inputs), 1)))

    def scale_interactions(
        self, vectors: Array, gauge: Array, backend: Backend = NUMPY
    ) -> tuple[Array, Array]:
        """Divide the interactions by ``1 + gauge``; also return the log-Jacobian."""
        log_jacobian = -(self.scaled_mask.sum() + 1) * backend.xp.log1p(gauge)
        return vectors / (1 + gauge[..., None] * self.scaled_mask), log_jacobian

    def compute_gauge(self, vectors: np.ndarray) -> np.ndarray:
        """Return the largest g of each vector; it is below 1 exactly in the interior."""
        if not self.scaled_mask.any():
            return np.zeros(vectors.shape[:-1])
        slacks, independent_slacks = self._compute_slack_pairs(vectors)
        return np.maximum(1 - (slacks / independent_slacks).min(axis=-1), 0)

    def compute_gauge_gradient(self, vector: np.ndarray) -> np.ndarray:
        """Return the gradient of `compute_gauge` at one vector."""
        if not self.scaled_mask.any() or not np.isfinite(vector).all():
            return np.zeros(len(vector))
        slacks, independent_slacks = self._compute_slack_pairs(vector)
        ratios, is_unscaled = slacks / independent_slacks, ~self.scaled_mask
        row = ratios.argmin()
        normal, independent_normal = (
            self.admissible_set.compute_cuts(point)[0][self._is_inactive][row]
            for point in (vector, vector * is_unscaled)
        )
        return (ratios[row] * independent_normal * is_unscaled - normal) / independent_slacks[row]

    def _compute_slack_pairs(self, vectors: np.ndarray) -> np.ndarray:
        """Return the slacks with and without the scaled interactions."""
        pairs = np.stack([vectors, vectors * ~self.scaled_mask])
        return self.admissible_set.compute_slacks(pairs)[..., self._is_inactive]

    @cached_property
    def _base_jacobian_function(self) -> Any:
        # With one copy of the input per output, one backward pass gives every row.
        size = self.admissible_set.size
        copies = pt.tensor(dtype="float64", shape=(size, size))
        vectors, _ = self.base.constrain_vectors(copies, TENSOR)
        rows = pt.grad((vectors * np.eye(size)).sum(), copies)
        return pytensor.function([copies], rows, mode="FAST_COMPILE")
