"""The normal family, on the real line and on the half-line, and its powers."""

# ruff: noqa: D102 - the methods are documented in Family

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from automodels.compiler.noise import Noise
from automodels.families.base import Family
from automodels.families.support import POSITIVE, REAL_LINE, Interval, Polyhedron
from automodels.utils.validation import validate_choice, validate_integer, validate_range

_MAX_ROOT = 8
# For mu below this many sigma, the forward recurrence of the moments suffers cancellation.
_MIN_FORWARD_Z_SCORE = -3.0
_CONTINUED_FRACTION_DEPTH = 80


def _minimize_quadratic(linear: Any, quadratic: Any) -> Any:
    """Return the infimum of ``linear * y + quadratic * y**2`` over the real line."""
    is_convex = quadratic > 0
    minimum = -linear * linear / (4 * pt.switch(is_convex, quadratic, 1.0))
    is_zero = pt.eq(linear, 0) & pt.eq(quadratic, 0)
    return pt.switch(is_convex, minimum, pt.switch(is_zero, 0.0, -np.inf))


class _Gaussian(Family):
    """Statistics (y, square_sign y^2), with the ``mu`` and ``sigma`` of the untruncated normal."""

    square_sign = -1.0

    def statistics(self, x: Any) -> list[Any]:
        return [x, self.square_sign * x * x]

    def _get_precision(self, theta: Any) -> Any:
        return -2 * self.square_sign * theta[1]

    def natural(self, mu: ArrayLike, sigma: ArrayLike) -> np.ndarray:
        precision = validate_range("sigma", sigma, 0) ** -2
        mu = validate_range("mu", mu)
        return self._stack_theta(mu * precision, -self.square_sign * precision / 2)

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        theta = self.check_theta(theta)
        precision = self._get_precision(theta)
        return {"mu": theta[0] / precision, "sigma": precision**-0.5}

    def _estimate_theta(self, means: np.ndarray) -> Any:
        precision = 1 / (self.square_sign * means[1] - means[0] ** 2)
        return means[0] * precision, -self.square_sign * precision / 2


class Normal(_Gaussian):
    """The normal family, with familiar parameters ``mu`` and ``sigma``.

    Parameters
    ----------
    square_sign
        The statistics are (x, x^2) with +1 and (x, -x^2) with -1. Inside `MixedState` they are
        always the latter.
    """

    support = Interval()

    def __init__(self, square_sign: int = 1) -> None:
        validate_choice("square_sign", square_sign, (1, -1))
        self.square_sign = float(square_sign)
        name, side, domain = (
            ("x^2", "up", (-math.inf, 0.0)) if square_sign > 0 else ("-x^2", "down", POSITIVE)
        )
        self.statistic_names = ("x", name)
        self.polyhedron = Polyhedron(
            [[0, 0]], ["both", side], [REAL_LINE, domain], root=(0, 1), dominated={0: 1}
        )

    def log_partition(self, theta: Sequence[Any]) -> Any:
        precision = self._get_precision(theta)
        return (theta[0] * (theta[0] / precision) - pt.log(precision / math.tau)) / 2

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        variance = 1 / self._get_precision(theta)
        return theta[0] * variance + pt.sqrt(variance) * noise.normal()

    def infimum(self, weights: Sequence[Any]) -> Any:
        return _minimize_quadratic(weights[0], self.square_sign * weights[1])

    def under_atoms(self) -> Family:
        return Normal(square_sign=-1)

    def logp(self, x: ArrayLike, theta: ArrayLike) -> np.ndarray:
        # theta . B(x) - psi would lose precision by a factor of (mu / sigma)^2.
        mu, sigma = self.familiar(theta).values()
        z_score = (np.asarray(x, float) - mu) / sigma
        return -(z_score**2 + math.log(math.tau)) / 2 - np.log(sigma)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        mu, sigma = self.familiar(theta).values()
        return special.ndtr((x - mu) / sigma)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        mu, sigma = self.familiar(theta).values()
        return mu + sigma * special.ndtri(q)


class HalfNormal(Family):
    """The absolute value of a centered normal: statistic -x^2, familiar parameter ``sigma``."""

    support = Interval(0)
    statistic_names = ("-x^2",)
    polyhedron = Polyhedron([[0]], ["down"], [POSITIVE])

    def statistics(self, x: Any) -> list[Any]:
        return [-(x * x)]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return 0.5 * (math.log(math.pi / 4) - pt.log(theta[0]))

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        return abs(noise.normal()) * pt.sqrt(0.5 / theta[0])

    def infimum(self, weights: Sequence[Any]) -> Any:
        return pt.switch(weights[0] <= 0, np.float64(0), -np.inf)

    def natural(self, sigma: ArrayLike) -> np.ndarray:
        return self._stack_theta(0.5 / validate_range("sigma", sigma, 0) ** 2)

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        return {"sigma": np.sqrt(0.5 / self.check_theta(theta)[0])}

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.erf(x * np.sqrt(theta[0]))

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.erfinv(q) / np.sqrt(theta[0])

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(np.pi * theta[0])

    def _estimate_theta(self, means: np.ndarray) -> Any:
        return -0.5 / means


class _PositiveGaussian(_Gaussian):
    """The implementation of `TruncatedNormal`, which `RootNormal` applies to the root of x."""

    support = Interval(0)
    statistic_names = ("x", "-x^2")
    polyhedron = Polyhedron(
        [[0, 0]], ["up", "down"], [REAL_LINE, POSITIVE], root=(0, 1), dominated={0: 1}
    )

    def log_partition(self, theta: Sequence[Any]) -> Any:
        # An unused branch gets safe arguments, or its gradient would be NaN.
        is_tail = (theta[0] < 0) & (theta[0] * theta[0] > 400 * theta[1])
        rate, curvature = pt.switch(is_tail, -theta[0], 1.0), pt.switch(is_tail, theta[1], 0.0)
        # In the far tail the derivatives of erfcx cancel; those of its asymptotic series do not.
        ratio, series = 2 * curvature / rate / rate, 1.0
        for odd in range(21, 0, -2):
            series = 1 - odd * ratio * series
        asymptotic = pt.log(series) - pt.log(rate)

        curvature = pt.switch(is_tail, 1.0, theta[1])
        cutoff = pt.switch(is_tail, 0.0, -theta[0]) / (2 * pt.sqrt(curvature))
        # Below -7 the truncated mass is less than the machine epsilon.
        log_mass = pt.log(pt.erfc(pt.switch(cutoff < -7, -7.0, cutoff)))
        direct = cutoff * cutoff + log_mass + 0.5 * (math.log(math.pi / 4) - pt.log(curvature))
        return pt.switch(is_tail, asymptotic, direct)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        # A normal proposal while the cutoff is below the mode; otherwise Robert's exponential
        # proposal, measured from the cutoff so that a far tail loses no precision.
        sigma = pt.sqrt(0.5 / theta[1])
        cutoff, normal = -theta[0] * sigma, noise.normal()
        rate = (cutoff + pt.sqrt(cutoff * cutoff + 4)) / 2
        excess = -pt.log(noise.uniform()) / rate
        accepted = -2 * pt.log(noise.uniform()) >= (excess - 1 / rate) ** 2
        uses_normal = cutoff < -0.5
        x = sigma * pt.switch(uses_normal, normal - cutoff, excess)
        return x, pt.switch(uses_normal, normal > cutoff, accepted)

    def infimum(self, weights: Sequence[Any]) -> Any:
        return _minimize_quadratic(pt.minimum(weights[0], 0.0), -weights[1])

    def _compute_log_survival(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        factor = np.sqrt(theta[1])
        cutoff = -theta[0] / (2 * factor)
        tail = np.log(special.erfcx(cutoff + factor * x) / special.erfcx(cutoff))
        body = special.log_ndtr(-math.sqrt(2) * (cutoff + factor * x))
        body -= special.log_ndtr(-math.sqrt(2) * cutoff)
        return np.where(cutoff > 0, tail + x * (theta[0] - theta[1] * x), body)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return -np.expm1(self._compute_log_survival(x, theta))

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        mu, sigma = self.familiar(theta).values()
        target = np.log1p(-q)
        closed_form = mu - sigma * special.ndtri_exp(target + special.log_ndtr(mu / sigma))
        # In a far tail that difference cancels: refine the exponential limit by Newton's method.
        x = target / theta[0]
        for _ in range(4):
            mills_ratio = math.sqrt(math.pi / 2) * special.erfcx((x - mu) / (math.sqrt(2) * sigma))
            x = x + (self._compute_log_survival(x, theta) - target) * sigma * mills_ratio
        return np.maximum(np.where(mu < -30 * sigma, x, closed_form), 0)


class TruncatedNormal(_PositiveGaussian):
    """A normal restricted to x >= 0, with statistics (x, -x^2).

    The familiar parameters ``mu`` and ``sigma`` are those of the normal before truncation.
    """


class RootNormal(_PositiveGaussian):
    """Positive values x whose root ``y = x^(1/root)`` is a normal restricted to y > 0.

    The statistics are (y, -y^2), so neighbouring values can cooperate as Gaussian values do.
    Densities, draws, quantiles and means are those of x. The familiar parameters ``mu`` and
    ``sigma`` are those of y before truncation.

    Parameters
    ----------
    root
        An integer from 2 to 8. A higher root gives a more skewed distribution.

    Examples
    --------
    >>> family = RootNormal(2)
    >>> theta = family.natural(mu=3, sigma=0.1)
    >>> family.quantile(0.5, theta).round(6).item(), family.mean(theta).round(6).item()
    (9.0, 9.01)
    """

    def __init__(self, root: int = 4) -> None:
        self.root = validate_integer("root", root, 2, _MAX_ROOT, allow_float=True)
        square = {2: "x", 4: "x^(1/2)", 6: "x^(1/3)", 8: "x^(1/4)"}.get(root, f"x^(2/{self.root})")
        self.statistic_names = (f"x^(1/{self.root})", f"-{square}")

    def statistics(self, x: Any) -> list[Any]:
        # Square roots cost a fraction of a logarithm and an exponential.
        y, degree = x, self.root
        while degree % 2 == 0:
            y, degree = pt.sqrt(y), degree // 2
        return super().statistics(y if degree == 1 else pt.exp(pt.log(y) / degree))

    def log_base_measure(self, x: Any) -> Any:
        return np.float64(1 / self.root - 1) * pt.log(x) - np.log(self.root)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        y, accepted = super().draw(theta, noise)
        return pt.mul(*[y] * self.root), accepted

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return super()._compute_cdf(x ** (1 / self.root), theta)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return super()._compute_quantile(q, theta) ** self.root

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        # The ratios r[k] = E y^k / E y^(k-1) satisfy r[k+1] = mu + k sigma^2 / r[k].
        mu, sigma = map(np.ravel, self.familiar(theta).values())
        ratios = np.empty((self.root, len(mu)))
        ratios[0] = np.ravel(self.cumulants(theta, 1)[1][0])
        is_tail = mu < _MIN_FORWARD_Z_SCORE * sigma
        for k in range(1, self.root):
            ratios[k] = np.where(is_tail, 1.0, mu + k * sigma**2 / ratios[k - 1])
        mu, variance, ratio = mu[is_tail], sigma[is_tail] ** 2, 0.0
        for k in range(_CONTINUED_FRACTION_DEPTH, 0, -1):
            ratio = k * variance / (ratio - mu)
            if k <= self.root:
                ratios[k - 1, is_tail] = ratio
        return ratios.prod(axis=0).reshape(theta.shape[1:])
