"""The operations that differ between NumPy and PyTensor, so that each formula is written once."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, override

import numpy as np
import pytensor
import pytensor.tensor as pt

from automodels.compiler.elementwise import MIN_COMPILED_SIZE, ElementwiseFunction
from automodels.families import Family
from automodels.specification.sign_rules import Rays, get_rays

# A NumPy array or a PyTensor variable, according to the backend.
type Array = Any


class Backend:
    """Computes on NumPy arrays. ``xp`` has the functions that both libraries name identically."""

    xp: Any = np
    # The number of iterations of a bracketing root search, and of subintervals in each.
    root_search = (53, 2)

    def apply_softplus(self, values: Array) -> Array:
        """Return ``log(1 + exp(values))``."""
        return np.logaddexp(0, values)

    def stop_gradient(self, values: Array) -> Array:
        """Return ``values`` as a constant for differentiation."""
        return values

    def apply_function(self, function: Callable[[np.ndarray], np.ndarray], vectors: Array) -> Array:
        """Apply a shape-preserving NumPy function; the result is constant for differentiation."""
        return function(vectors)

    def apply_matrix(self, matrix: np.ndarray, vectors: Array) -> Array:
        """Multiply ``vectors`` (..., n) by ``matrix`` (m, n), giving (..., m)."""
        return vectors @ matrix.T

    def evaluate_forms(self, forms: np.ndarray, vectors: Array, scale: Array = 1.0) -> Array:
        """Evaluate ``forms`` (m, p + 1) at ``vectors`` (..., p), with constants times ``scale``."""
        return self.apply_matrix(forms[:, :-1], vectors) + scale * forms[:, -1]

    def sum_terms(self, weights: np.ndarray, values: Array) -> Array:
        """Multiply ``values``, which may be -inf, by the non-negative matrix ``weights``."""
        if not (is_infinite := values == -np.inf).any():
            return values @ weights.T
        sums = np.where(is_infinite, 0, values) @ weights.T
        return np.where(is_infinite @ weights.T > 0, -np.inf, sums)

    def compute_infimum(self, family: Family, weights: Sequence[Array]) -> Array:
        """Return ``inf_x weights . B(x)``, given one array of weights per statistic."""
        return compute_infimum(family, np.stack(np.broadcast_arrays(*weights), axis=-1))

    def refine_root(self, function: Callable[[Array], Array], root: Array) -> Array:
        """Make the ``root`` of an increasing, concave ``function`` differentiable."""
        return root


class TensorBackend(Backend):
    """Builds PyTensor graphs."""

    xp = pt
    # Few iterations keep the graph small without a scan, which would call a C compiler.
    root_search = (4, 64)

    @override
    def apply_softplus(self, values: Array) -> Array:
        return pt.softplus(values)

    @override
    def stop_gradient(self, values: Array) -> Array:
        return pytensor.gradient.disconnected_grad(values)

    @override
    def apply_function(self, function: Callable[[np.ndarray], np.ndarray], vectors: Array) -> Array:
        from automodels.constraints.ops import VectorMap

        return self.stop_gradient(VectorMap(function)(self.stop_gradient(vectors)))

    @override
    def apply_matrix(self, matrix: np.ndarray, vectors: Array) -> Array:
        if np.array_equal(matrix, np.eye(len(matrix))):
            return vectors
        return pt.dot(vectors, np.ascontiguousarray(matrix.T, float))

    sum_terms = apply_matrix  # type: ignore[assignment]

    @override
    def compute_infimum(self, family: Family, weights: Sequence[Array]) -> Array:
        return family.infimum([pt.as_tensor(weight, dtype="float64") for weight in weights])

    @override
    def refine_root(self, function: Callable[[Array], Array], root: Array) -> Array:
        # One Newton step from the root has the derivative of the implicit function.
        start = self.stop_gradient(root)
        value = function(start)
        return start - value / self.stop_gradient(pt.grad(value.sum(), start))


NUMPY = Backend()
TENSOR = TensorBackend()


def compute_infimum(family: Family, weights: np.ndarray) -> np.ndarray:
    """Return ``inf_x weights . B(x)`` for ``weights`` (..., k), or -inf where it is unbounded."""
    values = _evaluate_infimum(family, weights, gradient=False)[..., 0]
    return np.where(_is_bounded(get_rays(family), weights) & ~np.isnan(values), values, -np.inf)


def find_minimizers(family: Family, weights: np.ndarray) -> np.ndarray:
    """Return statistics (..., k) that attain the infimum, or a very low value where it is -inf.

    They are its gradient at ``weights`` perturbed away from the non-differentiable points. Every
    gradient lies in the convex hull of the statistics, so it bounds the infimum for all weights.
    """
    rays = get_rays(family)
    scale = np.abs(weights).max(axis=-1, keepdims=True)
    step = np.where(_is_bounded(rays, weights), 1e-13, 1e-3)[..., None] * (scale + (scale == 0))
    factors = np.sqrt(np.arange(2, family.size + 2))  # distinct, to break ties
    perturbed = weights + factors * np.where(weights != 0, 1e-13 * weights, step)
    perturbed = np.where(rays.recession != 0, rays.recession * np.abs(perturbed), perturbed)
    # An undominated statistic that is unbounded in both directions must have the weight 0.
    perturbed = np.where(rays.is_unbounded & ~rays.dominators.any(axis=1), 0.0, perturbed)
    return np.nan_to_num(_evaluate_infimum(family, perturbed, gradient=True))


def _is_bounded(rays: Rays, weights: np.ndarray) -> np.ndarray:
    is_increasing = weights * rays.recession > 0
    is_dominated = rays.dominators.any(axis=1) & (~is_increasing @ rays.dominators.T == 0)
    return ((weights == 0) | rays.is_bounded_below(weights) | is_dominated).all(axis=-1)


def _evaluate_infimum(family: Family, weights: np.ndarray, *, gradient: bool) -> np.ndarray:
    rows, function = weights.reshape(-1, family.size), _build_infimum_function(family, gradient)
    # Short chunks are evaluated by NumPy, which avoids the latency of compiling a kernel.
    chunks = np.array_split(rows, 1 + 2 * len(rows) // MIN_COMPILED_SIZE)
    outputs = np.concatenate([function(chunk.T).T for chunk in chunks])
    return outputs.reshape(*weights.shape[:-1], outputs.shape[1])


@cache
def _build_infimum_function(family: Family, gradient: bool) -> ElementwiseFunction:
    def build_outputs(weights: list[Any]) -> list[Any]:
        value = family.infimum(weights)
        return pt.grad(value, weights, disconnected_inputs="ignore") if gradient else [value]

    return ElementwiseFunction(build_outputs, family.size)
