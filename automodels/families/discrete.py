"""Families of counts and of labels."""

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
from automodels.families.compiled import log_sum_exp
from automodels.families.support import REAL_LINE, Counts, Polyhedron, clip_probability
from automodels.utils.validation import validate_integer, validate_probabilities, validate_range

_MAX_COUNT = 100_000
_MAX_CATEGORIES = 32


class Binomial(Family):
    """The number of successes in `n` trials: statistic x, familiar parameter ``p``."""

    statistic_names = ("x",)

    def __init__(self, n: int) -> None:
        self.n = validate_integer("n", n, 1, _MAX_COUNT, allow_float=True)
        self.support = Counts(0, self.n)
        self.polyhedron = Polyhedron([[0], [self.n]], [None], [REAL_LINE])

    def statistics(self, x: Any) -> list[Any]:
        return [x]

    def log_base_measure(self, x: Any) -> Any:
        x = pt.cast(x, "float64")
        return math.lgamma(self.n + 1) - pt.gammaln(x + 1) - pt.gammaln(self.n - x + 1)

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return self.n * pt.softplus(theta[0])

    def natural(self, p: ArrayLike) -> np.ndarray:
        return self._stack_theta(special.logit(validate_range("p", p, 0, 1)))

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        return {"p": special.expit(self.check_theta(theta)[0])}

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.betainc(self.n - x, x + 1, special.expit(-theta[0]))

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _invert_cdf(self, q, theta, np.full(q.shape, float(self.n)))

    def _estimate_theta(self, means: np.ndarray) -> Any:
        return special.logit(clip_probability(means / self.n))


class Bernoulli(Binomial):
    """A value of 0 or 1: statistic x, familiar parameter ``p``."""

    is_two_state = True

    def __init__(self) -> None:
        super().__init__(1)

    def log_base_measure(self, x: Any) -> Any:
        return Family.log_base_measure(self, x)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        return pt.switch(noise.uniform() < pt.sigmoid(theta[0]), 1.0, 0.0)

    def indicator_logit(self, theta: ArrayLike) -> np.ndarray:
        return self._to_theta_array(theta)[0].copy()

    def sample_given_indicator(
        self, indicator: ArrayLike, theta: ArrayLike, key: int, first: int = 0
    ) -> np.ndarray:
        return np.array(indicator, float)


class Categorical(Family):
    """A label from 0 to ``n_categories - 1``.

    The statistics are the indicators of the labels other than 0. The familiar parameter ``p`` has
    the probabilities of all labels along its first axis.

    Parameters
    ----------
    n_categories
        From 2 to 32.
    mark_first_category
        Give label 0 an indicator too, so that a template can treat all labels alike. Without it
        label 0 is a background: in an uncentered model, a neighbour that does not exist acts like
        one with that label. The indicators add up to 1, so fix one entry of alpha.
    """

    measurement_scale = "nominal"

    def __init__(self, n_categories: int, mark_first_category: bool = False) -> None:
        self.n_categories = validate_integer(
            "n_categories", n_categories, 2, _MAX_CATEGORIES, allow_float=True
        )
        self.mark_first_category = bool(mark_first_category)
        self._marked_labels = range(0 if mark_first_category else 1, self.n_categories)
        self.support = Counts(0, self.n_categories - 1)
        self.statistic_names = tuple(f"1{{x = {label}}}" for label in self._marked_labels)
        vertices = np.eye(self.n_categories)[:, self._marked_labels]
        self.polyhedron = Polyhedron(vertices, [None] * self.size, [REAL_LINE] * self.size)

    @property
    def is_enumerated(self) -> bool:
        # The graph of the Hessian grows with the square of the number of labels.
        return self.n_categories > 5

    def statistics(self, x: Any) -> list[Any]:
        return [pt.eq(x, label).astype("float64") for label in self._marked_labels]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return log_sum_exp(list(theta) if self.mark_first_category else [0.0, *theta])

    def natural(self, p: ArrayLike) -> np.ndarray:
        p = validate_probabilities("p", p, self.n_categories)
        return np.log(p[self._marked_labels] / p[0])

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        theta = self.check_theta(theta)
        log_weights = theta if self.mark_first_category else np.insert(theta, 0, 0, axis=0)
        return {"p": special.softmax(log_weights, axis=0)}

    def _estimate_theta(self, means: np.ndarray) -> Any:
        first_fraction = means[0] if self.mark_first_category else 1 - means.sum(axis=0)
        return np.log(clip_probability(means) / clip_probability(first_fraction))


class _PoissonBase(Family):
    """Counts with weights rate^x / x!."""

    statistic_names = ("x",)

    def statistics(self, x: Any) -> list[Any]:
        return [x]

    def log_base_measure(self, x: Any) -> Any:
        return -pt.gammaln(pt.cast(x, "float64") + 1)

    def natural(self, rate: ArrayLike) -> np.ndarray:
        return self._stack_theta(np.log(validate_range("rate", rate, 0)))

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        return {"rate": np.exp(self.check_theta(theta)[0])}

    def _estimate_theta(self, means: np.ndarray) -> Any:
        return np.log(np.maximum(means, 1e-9))


class Poisson(_PoissonBase):
    """The Poisson family: statistic x, familiar parameter ``rate``."""

    support = Counts(0)
    polyhedron = Polyhedron([[0]], ["up"], [REAL_LINE])

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return pt.exp(theta[0])

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        rate, uniform = pt.exp(theta[0]), noise.uniform()
        # Below a rate of 10, inversion; counts above 46 are below the resolution of the generator.
        term = pt.exp(-rate)
        residual, inverted = uniform - term, 0.0
        for count in range(1, 47):
            inverted = inverted + (residual > 0)
            term = term * (rate * (1 / count))
            residual = residual - term
        # From a rate of 10, Hormann's transformed rejection (PTRS).
        b = 0.931 + 2.53 * pt.sqrt(rate)
        a, centered = 0.02483 * b - 0.059, uniform - 0.5
        margin = 0.5 - abs(centered)
        x = pt.floor((2 * a / margin + b) * centered + rate + 0.43)
        log_u = pt.log(noise.uniform() * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
        accepted = (x >= 0) & (log_u <= x * theta[0] - rate - pt.gammaln(x + 1))
        # Above this rate, cancellation makes that test inaccurate.
        accepted &= rate < 1e12
        return pt.switch(rate < 10, inverted, x), pt.switch(rate < 10, residual <= 0, accepted)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return special.gammaincc(x + 1, np.exp(theta[0]))

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        rate = np.exp(theta[0])
        return _invert_cdf(self, q, theta, np.ceil(rate + 10 * np.sqrt(rate) + 30))


class TruncatedPoisson(_PoissonBase):
    """The Poisson family conditioned on x <= `upper`: statistic x, familiar parameter ``rate``."""

    def __init__(self, upper: int) -> None:
        self.upper = validate_integer("upper", upper, 1, _MAX_COUNT, allow_float=True)
        self.support = Counts(0, self.upper)
        self.polyhedron = Polyhedron([[0], [self.upper]], [None], [REAL_LINE])


def _invert_cdf(family: Family, q: np.ndarray, theta: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Bisect for the smallest count up to `high` whose closed-form CDF reaches `q`."""
    low = np.full(q.shape, -1.0)
    for _ in range(int(min(high.max(initial=0), 2.0**64) + 1).bit_length()):
        middle = np.ceil((low + high) / 2)
        is_reached = (middle == high) | (family._compute_cdf(middle, theta) >= q)
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    return high + 0.0  # The ceiling of -0.5 is -0.0.
