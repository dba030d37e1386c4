"""The exponential, gamma and beta families."""

# ruff: noqa: D102 - the methods are documented in Family

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from automodels.compiler.noise import Noise
from automodels.families.base import Family
from automodels.families.support import POSITIVE, REAL_LINE, Interval, Polyhedron, clip_probability
from automodels.utils.validation import validate_range

_SHAPE_MINUS_ONE = (-1.0, math.inf)
_LOG_2 = math.log(2)


def _x_log_ratio(x: Any, y: Any) -> Any:
    """Return x log(x / y), which is 0 with a finite gradient where x or y is not positive."""
    is_positive = (x > 0) & (y > 0)
    return x * (pt.log(pt.switch(is_positive, x, 1.0)) - pt.log(pt.switch(is_positive, y, 1.0)))


class _GammaProposal(NamedTuple):
    """The number ``cube / divisor * exp(log_factor)``, in parts so that callers divide once."""

    cube: Any
    divisor: Any
    log_factor: Any


def _propose_gammas(shapes: Sequence[Any], noise: Noise) -> tuple[list[_GammaProposal], Any]:
    """Propose independent standard gamma numbers by Marsaglia and Tsang's method.

    Also returns whether all are accepted. A shape below 1 is increased by 1, and its factor
    corrects for that; the factor of any other is 1.
    """
    (uniform, bound), proposals = noise.lazy_uniform(), []
    is_positive: Any = np.array(True)
    log_acceptance, squeeze, denominator = 0.0, 1.0, 1.0
    for shape in shapes:
        is_small = shape < 1
        center = noise.rarely(is_small, shape + 2 / 3, shape - 1 / 3)
        scale, shift = pt.sqrt(center), noise.normal() * (1 / 3)
        root, step = scale + shift, shift / scale
        log_factor = noise.rarely(is_small, pt.log(noise.uniform()) / shape, 0.0)
        proposals.append(_GammaProposal(root * root * root, scale, log_factor))
        is_positive = (root > 0) & is_positive
        log_acceptance += center * (3 * (pt.log1p(step) - step) + step * step * (1.5 - step))
        # That term is -3 center times the integral of s^3 / (1 + s) from 0 to the step. A lower
        # bound on it avoids the logarithms for all but a few percent of the draws.
        minimum, square = scale * pt.switch(root < scale, root, scale), shift * shift
        squeeze = squeeze * minimum - 0.75 * (square * square) * denominator
        denominator *= minimum
    needs_exact_test = bound * denominator > squeeze
    accepted = noise.rarely(needs_exact_test, pt.log(uniform) <= log_acceptance, np.array(True))
    return proposals, is_positive & accepted


class _ExponentialBase(Family):
    """The statistic -x, whose natural parameter is the ``rate``."""

    statistic_names = ("-x",)

    def statistics(self, x: Any) -> list[Any]:
        return [-x]

    def natural(self, rate: ArrayLike) -> np.ndarray:
        return self._stack_theta(validate_range("rate", rate, *self.polyhedron.domain[0]))

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        return {"rate": self.check_theta(theta)[0]}


class Exponential(_ExponentialBase):
    """The exponential family: statistic -x, familiar parameter ``rate``."""

    support = Interval(0)
    polyhedron = Polyhedron([[0]], ["down"], [POSITIVE])

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return -pt.log(theta[0])

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        return -pt.log(noise.uniform()) / theta[0]

    def infimum(self, weights: Sequence[Any]) -> Any:
        return pt.switch(weights[0] <= 0, np.float64(0), -np.inf)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return -np.expm1(-theta[0] * x)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return -np.log1p(-q) / theta[0]

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return 1 / theta[0]

    def _estimate_theta(self, means: np.ndarray) -> Any:
        return -1 / means


class TruncatedExponential(_ExponentialBase):
    """The exponential restricted to [0, upper]: statistic -x, and a ``rate`` of either sign."""

    def __init__(self, upper: float) -> None:
        self.upper = validate_range("upper", upper, 0)[()]
        self.support = Interval(0, float(upper))
        self.polyhedron = Polyhedron([[0], [-upper]], [None], [REAL_LINE])

    def log_partition(self, theta: Sequence[Any]) -> Any:
        scaled = theta[0] * self.upper
        is_small = abs(scaled) < 0.1
        small, large = pt.switch(is_small, scaled, 0.0), pt.switch(is_small, 1.0, abs(scaled))
        square = small * small
        series = square * (1 / 24 - square * (1 / 2880 - square * (1 / 181440 - square / 9676800)))
        direct = pt.switch(scaled < 0, large, 0.0) + pt.log1p(-pt.exp(-large)) - pt.log(large)
        return np.log(self.upper) + pt.switch(is_small, series - small / 2, direct)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        scaled_rate = pt.maximum(abs(theta[0]) * self.upper, 1e-100)
        fraction = -pt.log1p(noise.uniform() * pt.expm1(-scaled_rate)) / scaled_rate
        return self.upper * pt.switch(theta[0] < 0, 1 - fraction, fraction)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        rate = abs(theta[0])
        decreasing = x / self.upper * special.exprel(-rate * x) / special.exprel(-rate * self.upper)
        return decreasing * np.exp(np.minimum(theta[0], 0) * (self.upper - x))

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        scaled = np.where(abs(theta[0]) * self.upper < 1e-100, 1e-100, theta[0] * self.upper)
        overflowing = np.logaddexp(np.log1p(-q), np.log(q) - scaled)
        log_term = np.where(scaled < -700, overflowing, np.log1p(q * np.expm1(-scaled)))
        return -self.upper * log_term / scaled

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return -self.cumulants(theta, 1)[1][0]

    def _estimate_theta(self, means: np.ndarray) -> Any:
        # Cohen's approximation to the inverse of the Langevin function, within 5%.
        tilt = 1 - 2 * clip_probability(-means / self.upper)
        return 2 * tilt * (3 - tilt**2) / (1 - tilt**2) / self.upper


class _GammaBase(Family):
    """The statistics (offset - x, log x), whose natural parameters are (rate, shape - 1)."""

    offset: Any = 0.0

    def natural(self, shape: ArrayLike, rate: ArrayLike) -> np.ndarray:
        rate, min_shape = validate_range("rate", rate, 0), self.polyhedron.domain[1][0] + 1
        return self._stack_theta(rate, validate_range("shape", shape, min_shape) - 1)

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        theta = self.check_theta(theta)
        return {"shape": theta[1] + 1, "rate": theta[0]}

    def _estimate_theta(self, means: np.ndarray) -> Any:
        # Minka's closed form for the shape, within 1.5%.
        mean = self.offset - means[0]
        log_ratio = np.log(mean) - means[1]
        shape = (3 - log_ratio + np.sqrt((log_ratio - 3) ** 2 + 24 * log_ratio)) / (12 * log_ratio)
        return shape / mean, shape - 1


class Gamma(_GammaBase):
    """The gamma family, with familiar parameters ``shape`` and ``rate``.

    The natural parameters are (rate, shape - 1).

    Parameters
    ----------
    offset
        The statistics are (offset - x, log x), so with the default both vanish at x = 1. Inside
        `MixedState` the offset is always 0.
    """

    support = Interval(0)

    def __init__(self, offset: float = 1) -> None:
        self.offset = validate_range("offset", offset)[()]
        self.statistic_names = (f"{offset:g}-x" if offset else "-x", "log(x)")
        self.polyhedron = Polyhedron(
            [[offset, 0]],
            ["down", "both"],
            [POSITIVE, _SHAPE_MINUS_ONE],
            dominated={1: 0},
            recession=(-1, -1),
        )

    def statistics(self, x: Any) -> list[Any]:
        return [self.offset - x, pt.log(x)]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        rate, shape = theta[0], theta[1] + 1
        return self.offset * rate + pt.gammaln(shape) - shape * pt.log(rate)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        (gamma,), accepted = _propose_gammas([theta[1] + 1], noise)
        return gamma.cube * pt.exp(gamma.log_factor) / (gamma.divisor * theta[0]), accepted

    def infimum(self, weights: Sequence[Any]) -> Any:
        linear, logarithmic = -weights[0], -weights[1]
        is_bounded = (logarithmic >= 0) & (linear >= 0) & ((linear > 0) | pt.eq(logarithmic, 0))
        minimum = logarithmic - _x_log_ratio(logarithmic, linear) - self.offset * linear
        return pt.switch(is_bounded, minimum, -np.inf)

    def under_atoms(self) -> Family:
        return Gamma(offset=0)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.gammainc(theta[1] + 1, theta[0] * x)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.gammaincinv(theta[1] + 1, q) / theta[0]

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return (theta[1] + 1) / theta[0]


class Beta(Family):
    """The beta family, with statistics (log 2x, log 2(1-x)), which vanish at x = 1/2.

    The familiar parameters are the shapes ``p`` and ``q``; the natural ones are (p - 1, q - 1).
    """

    support = Interval(0, 1)
    statistic_names = ("log(2x)", "log(2(1-x))")
    polyhedron = Polyhedron([[_LOG_2, _LOG_2]], ["down", "down"], [_SHAPE_MINUS_ONE] * 2)

    def statistics(self, x: Any) -> list[Any]:
        return [pt.log(2 * x), pt.log(2 * (1 - x))]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        p, q = theta[0] + 1, theta[1] + 1
        return (theta[0] + theta[1]) * _LOG_2 + pt.gammaln(p) + pt.gammaln(q) - pt.gammaln(p + q)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        (left, right), accepted = _propose_gammas([theta[0] + 1, theta[1] + 1], noise)
        # Only the ratio of the factors is taken, since at small shapes both may underflow.
        ratio, numerator = pt.exp(right.log_factor - left.log_factor), left.cube * right.divisor
        return numerator / (numerator + right.cube * left.divisor * ratio), accepted

    def infimum(self, weights: Sequence[Any]) -> Any:
        left, right = -weights[0], -weights[1]
        middle = (left + right) / 2
        minimum = -_x_log_ratio(left, middle) - _x_log_ratio(right, middle)
        return pt.switch((left >= 0) & (right >= 0), minimum, -np.inf)

    def natural(self, p: ArrayLike, q: ArrayLike) -> np.ndarray:
        return self._stack_theta(validate_range("p", p, 0) - 1, validate_range("q", q, 0) - 1)

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        return dict(zip("pq", self.check_theta(theta) + 1, strict=True))

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.betainc(*(theta + 1), x)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.betaincinv(*(theta + 1), q)

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return (theta[0] + 1) / (theta[0] + theta[1] + 2)

    def _estimate_theta(self, means: np.ndarray) -> Any:
        # The likelihood equations with digamma(s) approximated by log(s - 1/2).
        geometric = np.exp(means) / 2
        return geometric / (2 * (1 - geometric.sum(axis=0))) - 0.5
