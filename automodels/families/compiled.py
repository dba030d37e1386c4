"""The compiled functions of a family, each built once, and the subgraphs that they share."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from automodels.compiler.elementwise import ElementwiseFunction
from automodels.compiler.noise import Noise
from automodels.compiler.rejection import RandomFunction
from automodels.exceptions import InputError
from automodels.families.support import Interval

if TYPE_CHECKING:
    from automodels.families.base import Family


def compute_dot_product(theta: Any, statistics: Any) -> Any:
    """Return the inner product of two sequences of tensors, arrays or numbers."""
    return sum(left * right for left, right in zip(theta, statistics, strict=True))


def log_sum_exp(terms: Sequence[Any]) -> Any:
    """Return log(sum(exp(terms))) elementwise, with finite derivatives."""
    largest = disconnected_grad(reduce(pt.maximum, terms))
    return largest + pt.log(sum(pt.exp(term - largest) for term in terms))


def draw_categorical(log_weights: Sequence[Any], values: Any, uniform: Any) -> Any:
    """Return one of `values`, with probabilities proportional to exp(log_weights)."""
    largest = reduce(pt.maximum, log_weights)
    totals = list(accumulate(pt.exp(log_weight - largest) for log_weight in log_weights))
    target = uniform * totals[-1]
    return select_last([target > total for total in totals[:-1]], values)


def select_last(conditions: Sequence[Any], values: Any) -> Any:
    """Return ``values[i + 1]`` for the last true ``conditions[i]``, or else ``values[0]``."""
    selected = values[0]
    for condition, value in zip(conditions, values[1:], strict=True):
        selected = pt.switch(condition, value, selected)
    return selected


def build_attempt(family: Family, theta: Sequence[Any], noise: Noise) -> tuple[Any, Any]:
    """Return a symbolic draw and whether it is accepted, whichever form `Family.draw` returns."""
    result = family.draw(theta, noise)
    return result if isinstance(result, tuple) else (result, pt.as_tensor(np.array(True)))


def move_off_bounds(family: Family, x: Any) -> Any:
    """Replace a continuous draw that rounded onto a finite bound by the nearest interior value."""
    if isinstance(support := family.support, Interval):
        for bound, inner in zip((support.lower, support.upper), support.inner, strict=True):
            if math.isfinite(bound):
                # A draw far beyond the bound is a bug, which clipping would hide.
                is_rounded = abs(x - np.float64(bound)) <= 4 * abs(np.float64(inner) - bound)
                x = pt.switch(is_rounded, np.float64(inner), x)
    return x


def is_in_support(family: Family, x: Any) -> Any:
    """Return the symbolic test that `x` is in the support."""
    is_inside = family.support.includes(x) & (abs(x) < np.inf)
    for bound in _find_open_bounds(family):
        is_inside &= pt.neq(x, np.float64(bound))
    return is_inside


def _is_in_domain(family: Family, theta: Sequence[Any]) -> Any:
    """Return `Polyhedron.in_domain` for a finite `theta`, without the tests against infinity."""
    is_inside = pt.as_tensor(np.array(True))
    for value, (lower, upper) in zip(theta, family.polyhedron.domain, strict=True):
        if math.isfinite(lower):
            is_inside &= value > np.float64(lower)
        if math.isfinite(upper):
            is_inside &= value < np.float64(upper)
    return is_inside


@cache
def _find_open_bounds(family: Family) -> tuple[float, ...]:
    """Return the finite bounds of the support at which the density is undefined."""
    bounds = np.array([family.support.lower, family.support.upper], float)
    is_defined = np.isfinite(get_terms_function(family)(bounds[None])).all(axis=0)
    return tuple(bounds[np.isfinite(bounds) & ~is_defined])


@cache
def get_terms_function(family: Family) -> ElementwiseFunction:
    """Map x to the statistics and the log base measure, without a test of the support."""
    return ElementwiseFunction(lambda x: [*family.statistics(*x), family.log_base_measure(*x)], 1)


def _mask_by_support(family: Family, build_terms: Callable[[Any], list]) -> ElementwiseFunction:
    return ElementwiseFunction(
        lambda x: [pt.switch(is_in_support(family, *x), term, np.nan) for term in build_terms(*x)],
        1,
    )


@cache
def get_statistics_function(family: Family) -> ElementwiseFunction:
    """Map x to the statistics, NaN outside the support."""
    return _mask_by_support(family, family.statistics)


@cache
def get_base_measure_function(family: Family) -> ElementwiseFunction:
    """Map x to the log base measure, NaN outside the support."""
    return _mask_by_support(family, lambda x: [family.log_base_measure(x)])


@cache
def get_cumulant_function(family: Family, order: int) -> ElementwiseFunction:
    """Map theta to the log-partition, its gradient and its flattened Hessian, up to `order`."""
    differentiate = partial(pytensor.grad, disconnected_inputs="ignore")

    def build_outputs(theta: list[Any]) -> list[Any]:
        psi, size = family.log_partition(theta), len(theta)
        mean = differentiate(psi, theta) if order >= 1 else []
        outputs = [pt.switch(family.polyhedron.in_domain(theta), psi, np.inf), *mean]
        if order == 2:
            lower = [differentiate(mean[row], theta[: row + 1]) for row in range(size)]
            outputs += [lower[max(pair)][min(pair)] for pair in np.ndindex(size, size)]
        return outputs

    return ElementwiseFunction(build_outputs, family.size)


@cache
def get_random_function(family: Family) -> RandomFunction:
    """Map theta to a draw and its statistics."""

    def build_outputs(theta: list[Any], flag: Any, noise: Noise) -> tuple[list[Any], Any]:
        x, statistics, accepted = family._draw_with_statistics(theta, noise)
        accepted &= _is_in_domain(family, theta) & family.support.includes(x)
        return [x, *statistics], accepted

    return RandomFunction(build_outputs, family.size)


def draw_or_raise(
    family: Family, function: RandomFunction, theta: np.ndarray, *arguments: Any
) -> np.ndarray:
    """Return the outputs of ``function.draw(theta, *arguments)``; raise ValueError if one fails."""
    outputs, failed_index = function.draw(theta, *arguments)
    if failed_index >= 0:
        column = family.check_theta(theta)[:, failed_index % theta.shape[1]]
        message = (
            f"{family!r} gave no draw with finite statistics at theta = {column.tolist()}; "
            "the parameters are too extreme, or the acceptance rate of its draw method is too low"
        )
        raise InputError(message, "numerical_failure", family=family, theta=column.tolist())
    return outputs
